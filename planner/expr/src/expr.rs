//! Typed scalar expressions, as both logical and sliced plans hold them.

use damson_types::ids::{ColumnId, Oid};
use damson_types::{Error, Type, Value};

use crate::Arithmetic;
use crate::function::FunctionId;

#[derive(Clone, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
#[rkyv(serialize_bounds(__S: rkyv::ser::Writer + rkyv::ser::Allocator, __S::Error: rkyv::rancor::Source))]
#[rkyv(deserialize_bounds(__D::Error: rkyv::rancor::Source))]
#[rkyv(bytecheck(bounds(__C: rkyv::validation::ArchiveContext, __C::Error: rkyv::rancor::Source)))]
pub struct Expr {
    pub kind: ExprKind,
    #[rkyv(omit_bounds)]
    pub args: Vec<Expr>,
    pub ty: Type,
}

/// Where arguments must have "one type", they may still differ in length, precision and scale.
#[derive(Clone, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum ExprKind {
    Column(ColumnId),
    Constant(Value),
    /// Counted from 0. The client's parameters come first, then those that the plan sets.
    Parameter(u32),
    /// Any number of arguments. A later one raises no error in rows that an earlier one decided.
    And,
    Or,
    Not,
    IsNull,
    /// Two arguments of one type.
    Compare(Comparison),
    /// The first argument equals one of the others. All have one type.
    InList,
    /// Text and a pattern whose escape character is the backslash.
    Like {
        ignore_case: bool,
    },
    /// Two integers, floats or numerics of the result's type. Other operators are functions.
    Arithmetic(Arithmetic),
    /// Condition and result pairs, then the `ELSE` result. Results have the expression's layout.
    Case,
    /// Arguments have the expression's layout.
    Coalesce,
    Cast(CastKind),
    Call(FunctionId),
    /// Evaluated by the master, a batch at a time.
    SessionCall(SessionFunction),
    /// Fails if any row reaches it, with this SQLSTATE. Its arguments are those of `Error::from_texts`.
    Raise(damson_types::SqlState),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// `IS NOT DISTINCT FROM`.
    Same,
}

/// Only an explicit cast may cut a string that is too long.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub enum CastKind {
    Implicit,
    Assignment,
    Explicit,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub enum Volatility {
    Immutable,
    /// The same throughout a statement.
    Stable,
    Volatile,
}

/// A function that needs the catalog or the session.
#[derive(Clone, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct SessionFunction {
    pub name: String,
    /// Set for a function that a user created.
    pub oid: Option<Oid>,
    pub volatility: Volatility,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Comparison {
    /// The comparison that holds with the sides swapped.
    pub fn mirrored(self) -> Comparison {
        match self {
            Comparison::Less => Comparison::Greater,
            Comparison::LessOrEqual => Comparison::GreaterOrEqual,
            Comparison::Greater => Comparison::Less,
            Comparison::GreaterOrEqual => Comparison::LessOrEqual,
            symmetric => symmetric,
        }
    }

    pub fn holds(self, order: std::cmp::Ordering) -> bool {
        match self {
            Comparison::Equal | Comparison::Same => order.is_eq(),
            Comparison::NotEqual => order.is_ne(),
            Comparison::Less => order.is_lt(),
            Comparison::LessOrEqual => order.is_le(),
            Comparison::Greater => order.is_gt(),
            Comparison::GreaterOrEqual => order.is_ge(),
        }
    }
}

impl Expr {
    pub fn new(kind: ExprKind, args: Vec<Expr>, ty: Type) -> Expr {
        Expr { kind, args, ty }
    }

    pub fn column(id: ColumnId, ty: Type) -> Expr {
        Expr::new(ExprKind::Column(id), vec![], ty)
    }

    pub fn constant(value: Value, ty: Type) -> Expr {
        Expr::new(ExprKind::Constant(value), vec![], ty)
    }

    pub fn null(ty: Type) -> Expr {
        Expr::constant(Value::Null, ty)
    }

    pub fn boolean(value: bool) -> Expr {
        Expr::constant(Value::Bool(value), Type::Bool)
    }

    pub fn bigint(value: i64) -> Expr {
        Expr::constant(Value::Int(value), Type::Int8)
    }

    pub fn text(value: impl Into<String>) -> Expr {
        Expr::constant(Value::Text(value.into()), Type::Text)
    }

    /// An expression of type `ty` that fails with this error's state and message.
    pub fn raise(error: &Error, ty: Type) -> Expr {
        let mut texts = Vec::from(error.texts());
        while texts.pop_if(|text| text.is_null()).is_some() {}
        let args = texts.into_iter().map(|text| Expr::constant(text, Type::Text));
        Expr::new(ExprKind::Raise(error.state), args.collect(), ty)
    }

    pub fn compare(self, comparison: Comparison, other: Expr) -> Expr {
        Expr::new(ExprKind::Compare(comparison), vec![self, other], Type::Bool)
    }

    pub fn negated(self) -> Expr {
        Expr::new(ExprKind::Not, vec![self], Type::Bool)
    }

    pub fn null_test(self) -> Expr {
        Expr::new(ExprKind::IsNull, vec![self], Type::Bool)
    }

    pub fn cast(self, ty: Type, kind: CastKind) -> Expr {
        if self.ty == ty { self } else { Expr::new(ExprKind::Cast(kind), vec![self], ty) }
    }

    pub fn all(terms: impl IntoIterator<Item = Expr>) -> Expr {
        Expr::connect(ExprKind::And, terms.into_iter().collect(), true)
    }

    pub fn any(terms: impl IntoIterator<Item = Expr>) -> Expr {
        Expr::connect(ExprKind::Or, terms.into_iter().collect(), false)
    }

    fn connect(kind: ExprKind, mut terms: Vec<Expr>, when_empty: bool) -> Expr {
        match terms.len() {
            0 => Expr::boolean(when_empty),
            1 => terms.remove(0),
            _ => Expr::new(kind, terms, Type::Bool),
        }
    }

    /// The terms of nested `AND`s, without those that are the constant true.
    pub fn into_conjuncts(self) -> Vec<Expr> {
        match self.kind {
            ExprKind::And => self.args.into_iter().flat_map(Expr::into_conjuncts).collect(),
            ExprKind::Constant(Value::Bool(true)) => vec![],
            _ => vec![self],
        }
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        if let ExprKind::Column(id) = self.kind { Some(id) } else { None }
    }

    pub fn as_constant(&self) -> Option<&Value> {
        if let ExprKind::Constant(value) = &self.kind { Some(value) } else { None }
    }

    /// This expression and all within it, parents first.
    pub fn walk(&self) -> impl Iterator<Item = &Expr> {
        let (mut first, mut pending) = (Some(self), vec![]);
        std::iter::from_fn(move || {
            let next = first.take().or_else(|| pending.pop())?;
            pending.extend(next.args.iter().rev());
            Some(next)
        })
    }

    /// The columns that it reads, with repeats.
    pub fn columns(&self) -> impl Iterator<Item = ColumnId> {
        self.walk().filter_map(Expr::as_column)
    }

    /// The columns that it reads, each once.
    pub fn distinct_columns(&self) -> Vec<ColumnId> {
        let mut columns: Vec<ColumnId> = self.columns().collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// Rewrites each expression within this one, children first.
    pub fn rewrite(&mut self, rule: &mut dyn FnMut(&mut Expr)) {
        self.args.iter_mut().for_each(|arg| arg.rewrite(rule));
        rule(self);
    }

    pub fn volatility(&self) -> Volatility {
        self.walk().map(Expr::own_volatility).max().unwrap_or(Volatility::Immutable)
    }

    /// Leaves its arguments out of account.
    pub fn own_volatility(&self) -> Volatility {
        match &self.kind {
            ExprKind::Call(function) => function.volatility(),
            ExprKind::SessionCall(function) => function.volatility.max(Volatility::Stable),
            ExprKind::Cast(_) => crate::cast::volatility(&self.args[0].ty, &self.ty),
            ExprKind::Parameter(_) => Volatility::Stable,
            _ => Volatility::Immutable,
        }
    }
}
