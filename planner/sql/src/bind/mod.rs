//! The binder: gives names their meaning and expressions their types, as PostgreSQL does, checks privileges,
//! and builds a logical plan.

mod aggregate;
mod call;
mod case;
mod cast;
mod compare;
mod conflict;
mod copy;
mod cte;
mod expr;
mod from;
mod group;
mod insert;
mod join;
mod label;
mod lacking;
mod lookup;
mod lower_bounds;
mod merge;
mod moments;
mod pending;
mod query;
mod routine;
mod scope;
mod select;
mod size;
mod statement;
mod stored;
mod table;
mod table_function;
mod target;
mod through;
mod traverse;
mod update;
mod vectors;
mod window;

use std::borrow::Cow;
use std::sync::Arc;

use damson_catalog::{Catalog, Object, Privileges, Reference, SearchPath};
use damson_expr::{Expr, ExprKind};
use damson_plan::logical::{ColumnIds, Cte, Query};
use damson_types::ids::{AttributeId, ColumnId, Oid};
use damson_types::{Error, Result, SqlState, Type};
use foldhash::HashMap;
use sqlparser::tokenizer::Span;

pub use self::cte::is_write;
pub use self::expr::{assign, check_collation, typed, unnested};
pub use self::query::{Output, Relation};
pub use self::scope::{Clause, Scope};
use self::size::{Forecast, Size};
pub use self::statement::bind;
pub use self::target::places;
use self::traverse::each_expression;
use crate::parse::{MAX_DEPTH, too_deep};
use crate::{Context, LockMode};

pub struct Binder<'a> {
    pub context: &'a Context<'a>,
    /// With the changes that the statement has made so far.
    pub catalog: Cow<'a, Catalog>,
    /// The text that the statement's positions refer to.
    pub source: &'a str,
    /// Whose privileges the functions that it calls have.
    pub invoker: Oid,
    pub ids: ColumnIds,
    pub frame: Frame<'a>,
    pub notices: Vec<Error>,
    /// Whether a read-only transaction must refuse the statement.
    pub writes: bool,
    /// The primary keys that let a grouped query show columns that it does not group by.
    pub keys_relied_on: Vec<Oid>,
    locks: Vec<(Oid, LockMode)>,
    ctes: Vec<Cte>,
    uses: Vec<Use>,
    parameters: Vec<Type>,
    /// The types that uses have given to untyped parameters.
    inferred: Vec<Type>,
    /// Within `without_running`.
    only_checking: bool,
    depth: usize,
    expansions: usize,
    /// Set while a statement that turns out large is only counted, to be bound again.
    forecast: Option<Forecast>,
    work_tables: u32,
    /// The views and functions that are being expanded.
    expanding: Vec<Oid>,
    /// Columns that are true in every row, by the column beside which `finish` is to define each.
    witnesses: HashMap<ColumnId, ColumnId>,
}

/// What names mean in one piece of text: the statement, a view's query or a function's body.
pub struct Frame<'a> {
    pub path: Cow<'a, SearchPath>,
    /// Whose privileges on relations count.
    role: Oid,
    origin: Origin,
    /// The enclosing queries, outermost first.
    levels: Vec<scope::Level>,
    ctes: Vec<cte::Binding>,
    /// Collects what names mean, for text that the catalog will keep.
    recording: Option<stored::Recording>,
    /// The latest string literals that may name a relation, with their places.
    literals: Vec<(String, Span)>,
}

enum Origin {
    Statement,
    /// Text from the catalog, whose schemas were checked when it was written.
    Stored(Vec<Reference>),
    Function(routine::Inlined),
}

/// A relation that the statement names, and the privileges that this takes.
struct Use {
    object: Arc<Object>,
    role: Oid,
    /// A column that is read or written, or `None` for any one column.
    needs: Vec<(Option<AttributeId>, Privileges)>,
}

impl<'a> Frame<'a> {
    fn new(path: Cow<'a, SearchPath>, role: Oid, origin: Origin) -> Frame<'a> {
        Frame { path, role, origin, levels: vec![], ctes: vec![], recording: None, literals: vec![] }
    }
}

impl<'a> Binder<'a> {
    pub fn new(context: &'a Context<'a>, source: &'a str, parameters: Vec<Type>) -> Binder<'a> {
        Binder {
            context,
            catalog: Cow::Borrowed(context.catalog),
            source,
            invoker: context.role,
            ids: ColumnIds::default(),
            frame: Frame::new(Cow::Borrowed(context.path), context.role, Origin::Statement),
            notices: vec![],
            writes: false,
            keys_relied_on: vec![],
            locks: vec![],
            ctes: vec![],
            uses: vec![],
            parameters,
            inferred: vec![],
            only_checking: false,
            depth: 0,
            expansions: 0,
            forecast: None,
            work_tables: 0,
            expanding: vec![],
            witnesses: HashMap::default(),
        }
    }

    pub fn lock(&mut self, object: &Object, mode: LockMode) {
        if !object.is_system() {
            self.locks.push((object.oid, mode));
        }
    }

    pub fn notice(&mut self, message: impl Into<String>) {
        self.notices.push(Error::new(SqlState::SUCCESSFUL_COMPLETION, message));
    }

    /// Runs `work` one level deeper.
    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_depth(1)?;
        self.depth += 1;
        let result = stacker::maybe_grow(256 << 10, 4 << 20, || work(self));
        self.depth -= 1;
        result
    }

    /// Fails if a tree of this height may not be built here.
    fn check_depth(&self, height: usize) -> Result<()> {
        Size { expansions: self.expansions, columns: self.ids.count() }.check()?;
        if self.depth + height > MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
    }

    /// Runs `work` on other text than the statement's.
    fn in_frame<T>(&mut self, frame: Frame<'a>, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expansions += 1;
        let outer = std::mem::replace(&mut self.frame, frame);
        let result = self.nested(work);
        self.frame = outer;
        result.map_err(crate::parse::without_position)
    }

    /// Makes a whole query of a relation and the `WITH` queries bound so far.
    pub fn finish(&mut self, relation: Relation) -> Result<Query> {
        self.finish_query(relation, false)
    }

    /// With `is_sent`, its rows are the statement's result.
    fn finish_query(&mut self, relation: Relation, is_sent: bool) -> Result<Query> {
        let (mut root, output) = self.materialize(relation)?;
        let mut ctes = std::mem::take(&mut self.ctes);
        if !self.witnesses.is_empty() {
            for node in ctes.iter_mut().map(|cte| &mut cte.body).chain([&mut root]) {
                traverse::add_witnesses(node, &self.witnesses);
            }
        }
        if self.parameters.contains(&Type::Unknown) {
            self.inferred.resize(self.parameters.len(), Type::Unknown);
            for node in ctes.iter_mut().map(|cte| &mut cte.body).chain([&mut root]) {
                each_expression(node, &mut |expr| infer_parameters(expr, &mut self.inferred));
            }
        }
        let parameter_count = self.parameters.len() as u32;
        let mut query = Query { root, output, ctes, ids: self.ids.clone(), parameter_count };
        lower_bounds::settle(&mut query, is_sent)?;
        Ok(query)
    }

    /// Runs `work`, which only checks a query: reading its tables takes no privilege until it runs.
    pub fn without_running<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (uses, ctes) = (self.uses.len(), self.ctes.len());
        let outer = std::mem::replace(&mut self.only_checking, true);
        let result = work(self);
        self.only_checking = outer;
        self.uses.truncate(uses);
        self.ctes.truncate(ctes);
        result
    }

    fn check_privileges(&self) -> Result<()> {
        for Use { object, role, needs } in &self.uses {
            let held = self.catalog.privileges(*role, object);
            for (attribute, needed) in needs.iter().filter(|(_, needed)| !held.contains(*needed)) {
                let mut columns =
                    object.columns().iter().filter(|column| attribute.is_none_or(|id| id == column.id));
                if !columns
                    .any(|column| self.catalog.column_privileges(*role, object, column).contains(*needed))
                {
                    return Err(object.denied());
                }
            }
        }
        Ok(())
    }
}

/// Text is what a parameter becomes when nothing says more, so any other type wins.
fn infer_parameters(expr: &Expr, inferred: &mut [Type]) {
    for expr in expr.walk() {
        if let ExprKind::Parameter(number) = expr.kind
            && expr.ty != Type::Unknown
            && matches!(inferred[number as usize], Type::Unknown | Type::Text)
        {
            inferred[number as usize] = expr.ty.bare();
        }
    }
}

pub fn fail<T>(state: SqlState, message: impl Into<String>) -> Result<T> {
    Err(Error::new(state, message))
}

/// Refuses a clause that sqlparser knows from another dialect.
fn refuse(present: bool, clause: &str) -> Result<()> {
    if present {
        fail(SqlState::SYNTAX_ERROR, format!("syntax error: {clause} is not PostgreSQL's syntax"))
    } else {
        Ok(())
    }
}

pub trait Located {
    /// Gives an error this position, unless it has one.
    fn at(self, position: u32) -> Self;

    fn at_span(self, span: Span) -> Self
    where
        Self: Sized,
    {
        self.at(span.start.column as u32)
    }
}

impl<T> Located for Result<T> {
    fn at(self, position: u32) -> Self {
        self.map_err(
            |error| if error.position.is_none() && position > 0 { error.position(position) } else { error },
        )
    }
}
