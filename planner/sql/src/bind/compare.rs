//! Operators, and the comparisons that take rows, lists and subqueries.

use damson_expr::{CastKind, Comparison, Expr, ExprKind, resolve};
use damson_plan::logical::{JoinKind, Node};
use damson_types::ids::ColumnId;
use damson_types::{Error, Result, SqlState, Type};
use sqlparser::ast::{self, InTarget};

use super::expr::{known, row_items, unnested};
use super::pending::Producer;
use super::scope::Clause;
use super::{Binder, Relation, fail};

fn is_comparison(operator: &str) -> bool {
    matches!(operator, "=" | "<>" | "<" | "<=" | ">" | ">=")
}

impl Binder<'_> {
    pub(super) fn infix(&mut self, operator: &str, left: &ast::Expr, right: &ast::Expr) -> Result<Expr> {
        let rows = row_items(left).filter(|_| is_comparison(operator));
        match (rows, unnested(right)) {
            (Some(_), ast::Expr::Subquery(query)) => {
                compare_rows(operator, self.operands(left)?, self.row_subquery(query)?)
            }
            (Some(_), _) if row_items(right).is_some() => {
                compare_rows(operator, self.operands(left)?, self.operands(right)?)
            }
            _ => resolve::operator(operator, vec![self.expr(left)?, self.expr(right)?]),
        }
    }

    /// The items of a row that is written out, or else the one value. They may be copied.
    fn operands(&mut self, syntax: &ast::Expr) -> Result<Vec<Expr>> {
        let values = match row_items(syntax) {
            Some(items) => self.row_values(items.into_iter())?,
            None => vec![self.expr(syntax)?],
        };
        values.into_iter().map(|value| self.share(value)).collect()
    }

    /// Two rows that are written out, or else two values.
    fn operand_pair(&mut self, left: &ast::Expr, right: &ast::Expr) -> Result<(Vec<Expr>, Vec<Expr>)> {
        if row_items(left).is_some() && row_items(right).is_some() {
            return Ok((self.operands(left)?, self.operands(right)?));
        }
        let mut whole = |syntax| self.expr(syntax).and_then(|value| self.share(value));
        Ok((vec![whole(left)?], vec![whole(right)?]))
    }

    /// `IS NOT DISTINCT FROM`.
    pub(super) fn same(&mut self, left: &ast::Expr, right: &ast::Expr) -> Result<Expr> {
        let (left, right) = self.operand_pair(left, right)?;
        check_widths(&left, &right)?;
        Ok(Expr::all(
            left.into_iter()
                .zip(right)
                .map(|(left, right)| not_distinct(left, right))
                .collect::<Result<Vec<_>>>()?,
        ))
    }

    pub(super) fn overlaps(&mut self, left: &ast::Expr, right: &ast::Expr) -> Result<Expr> {
        let (left, right) = self.operand_pair(left, right)?;
        if left.len() != 2 || right.len() != 2 {
            return fail(SqlState::SYNTAX_ERROR, "OVERLAPS takes two values on each side");
        }
        resolve::function("overlaps", [left, right].concat())
    }

    pub(super) fn between(&mut self, value: &ast::Expr, low: &ast::Expr, high: &ast::Expr) -> Result<Expr> {
        let (low, symmetric) = match low {
            ast::Expr::Prefixed { prefix, value } if prefix.value.ends_with("symmetric") => {
                (&**value, prefix.value == "symmetric")
            }
            _ => (low, false),
        };
        let (value, low, high) = (self.operands(value)?, self.operands(low)?, self.operands(high)?);
        let within = |low: &Vec<Expr>, high: &Vec<Expr>| -> Result<Expr> {
            Ok(Expr::all([
                compare_rows(">=", value.clone(), low.clone())?,
                compare_rows("<=", value.clone(), high.clone())?,
            ]))
        };
        if symmetric {
            Ok(Expr::any([within(&low, &high)?, within(&high, &low)?]))
        } else {
            within(&low, &high)
        }
    }

    pub(super) fn is_in(&mut self, value: &ast::Expr, target: &InTarget) -> Result<Expr> {
        let list = match target {
            InTarget::Subquery(query) => return self.any_subquery("=", value, query, false),
            InTarget::List(list) => list,
            InTarget::Unnest(_) | InTarget::Table { .. } => {
                return fail(SqlState::SYNTAX_ERROR, "IN takes a list or a subquery");
            }
        };
        let mut left = self.operands(value)?;
        if row_items(value).is_some() {
            let equal = |item| compare_rows("=", left.clone(), self.operands(item)?);
            return Ok(Expr::any(list.iter().map(equal).collect::<Result<Vec<_>>>()?));
        }
        let value = left.remove(0);
        let mut equalities = vec![];
        for item in self.list_items(&value.ty, list)? {
            let mut equal = resolve::operator("=", vec![value.clone(), item])?;
            self.settle_relations(&mut equal)?;
            equalities.push(equal);
        }
        Ok(in_list(equalities))
    }

    /// As in PostgreSQL, two or more items that name no column of this query first take one type with the value. So a
    /// `real` 1.1 is in `(1.1, 2.2)`, though it does not equal the `numeric` 1.1.
    fn list_items(&mut self, value: &Type, list: &[ast::Expr]) -> Result<Vec<Expr>> {
        let (mut fixed, mut varying) = (vec![], vec![]);
        for item in list {
            let references = self.level().references;
            let item = self.expr(item)?;
            if self.level().references == references { &mut fixed } else { &mut varying }.push(item);
        }
        let common = resolve::common_type("IN", [value].into_iter().chain(fixed.iter().map(|item| &item.ty)));
        if let Ok(ty) = common.map(|ty| ty.bare())
            && fixed.len() > 1
            && !matches!(ty, Type::Record(_))
        {
            let coerce = |item| resolve::coerce(item, &ty, CastKind::Implicit);
            fixed = fixed.into_iter().map(coerce).collect::<Result<_>>()?;
        }
        fixed.append(&mut varying);
        Ok(fixed)
    }

    /// `left operator ANY (right)`, or `ALL`.
    pub(super) fn quantified(
        &mut self,
        operator: &str,
        left: &ast::Expr,
        right: &ast::Expr,
        all: bool,
    ) -> Result<Expr> {
        match unnested(right) {
            ast::Expr::Subquery(query) => self.any_subquery(operator, left, query, all),
            _ => resolve::quantified(operator, self.expr(left)?, self.expr(right)?, all),
        }
    }

    fn any_subquery(
        &mut self,
        operator: &str,
        left: &ast::Expr,
        query: &ast::Query,
        all: bool,
    ) -> Result<Expr> {
        let literals = self.literal_mark();
        let left = self.operands(left)?;
        let (relation, first_cte) = self.subquery(query)?;
        let (node, columns) = self.materialize(relation)?;
        if left.len() != columns.len() {
            let excess = if left.len() < columns.len() { "many" } else { "few" };
            return fail(SqlState::SYNTAX_ERROR, format!("subquery has too {excess} columns"));
        }
        let mut test = compare_rows(operator, left, columns.iter().map(|column| column.expr()).collect())?;
        self.fix_moments(literals, [&mut test])?;
        if test.ty != Type::Bool {
            return fail(SqlState::DATATYPE_MISMATCH, format!("operator {operator} must yield type boolean"));
        }
        if !all {
            return Ok(self.mark(node, Some(test), first_cte));
        }
        // `<> ALL` is `NOT IN`, which hashes.
        let failed = match test.kind {
            ExprKind::Compare(Comparison::NotEqual) => {
                Expr { kind: ExprKind::Compare(Comparison::Equal), ..test }
            }
            _ => test.negated(),
        };
        Ok(self.mark(node, Some(failed), first_cte).negated())
    }

    pub(super) fn exists(&mut self, query: &ast::Query) -> Result<Expr> {
        let (relation, first_cte) = self.subquery(query)?;
        Ok(self.mark(relation.node, None, first_cte))
    }

    fn mark(&mut self, node: Node, test: Option<Expr>, first_cte: usize) -> Expr {
        let mark = self.ids.fresh();
        self.defer_join(JoinKind::Mark { mark, test }, node, vec![mark], first_cte);
        Expr::column(mark, Type::Bool)
    }

    fn defer_join(&mut self, kind: JoinKind, node: Node, columns: Vec<ColumnId>, first_cte: usize) {
        let ctes = first_cte..self.ctes.len();
        self.level().pending.add(Producer::Subquery {
            kind,
            node: Box::new(node),
            guard: Expr::boolean(true),
            masks: vec![],
            columns,
            ctes,
        });
    }

    /// Also gives the place of the first `WITH` query within it.
    pub(super) fn subquery(&mut self, query: &ast::Query) -> Result<(Relation, usize)> {
        if let Clause::Bare(place) = self.level().clause {
            return Err(Error::new(
                SqlState::FEATURE_NOT_SUPPORTED,
                format!("cannot use subquery in {place}"),
            ));
        }
        let first_cte = self.ctes.len();
        Ok((self.query(query)?, first_cte))
    }

    /// The columns of a relation's only row, or NULLs.
    pub(super) fn single(&mut self, relation: Relation, first_cte: usize) -> Result<Vec<Expr>> {
        // Fresh columns, even for one that only repeats an outer column: with no row it must be NULL.
        let (node, columns) = self.materialize_fresh(relation)?;
        self.defer_join(JoinKind::Single, node, columns.iter().map(|column| column.id).collect(), first_cte);
        Ok(columns.iter().map(|column| column.expr()).collect())
    }

    pub(super) fn row_subquery(&mut self, query: &ast::Query) -> Result<Vec<Expr>> {
        let (relation, first_cte) = self.subquery(query)?;
        self.single(relation, first_cte)
    }

    pub(super) fn scalar_subquery(&mut self, query: &ast::Query) -> Result<Expr> {
        match <[Expr; 1]>::try_from(self.row_subquery(query)?) {
            Ok([value]) => Ok(value),
            Err(_) => fail(SqlState::SYNTAX_ERROR, "subquery must return only one column"),
        }
    }
}

pub fn not_distinct(left: Expr, right: Expr) -> Result<Expr> {
    let equal = resolve::operator("=", vec![left.clone(), right.clone()])?;
    if equal.kind == ExprKind::Compare(Comparison::Equal) {
        return Ok(Expr { kind: ExprKind::Compare(Comparison::Same), ..equal });
    }
    let both_null = Expr::all([known(left)?.null_test(), known(right)?.null_test()]);
    Ok(Expr::new(ExprKind::Coalesce, vec![equal, both_null], Type::Bool))
}

/// The items that compare with the value in one type share a list.
fn in_list(equalities: Vec<Expr>) -> Expr {
    let (mut lists, mut others) = (Vec::<Vec<Expr>>::new(), vec![]);
    for mut equal in equalities {
        if equal.kind != ExprKind::Compare(Comparison::Equal) {
            others.push(equal);
        } else if let Some(list) = lists.iter_mut().find(|list| list[0] == equal.args[0]) {
            list.push(equal.args.remove(1));
        } else {
            lists.push(equal.args);
        }
    }
    let test = |list: Vec<Expr>| {
        Expr::new(
            if list.len() == 2 { ExprKind::Compare(Comparison::Equal) } else { ExprKind::InList },
            list,
            Type::Bool,
        )
    };
    Expr::any(lists.into_iter().map(test).chain(others))
}

fn check_widths(left: &[Expr], right: &[Expr]) -> Result<()> {
    match left.len() {
        0 => Err(Error::unsupported("comparing rows of no columns")),
        width if width == right.len() => Ok(()),
        _ => fail(SqlState::SYNTAX_ERROR, "unequal number of entries in row expressions"),
    }
}

/// Compares column by column. Rows of one column take any operator.
pub fn compare_rows(operator: &str, left: Vec<Expr>, right: Vec<Expr>) -> Result<Expr> {
    check_widths(&left, &right)?;
    let apply =
        |operator: &str, at: usize| resolve::operator(operator, vec![left[at].clone(), right[at].clone()]);
    let each =
        |operator: &str, width: usize| (0..width).map(|at| apply(operator, at)).collect::<Result<Vec<_>>>();
    let last = left.len() - 1;
    match operator {
        _ if last == 0 => apply(operator, 0),
        "=" => each(operator, left.len()).map(Expr::all),
        "<>" => each(operator, left.len()).map(Expr::any),
        "<" | "<=" | ">" | ">=" => {
            // The first pair that is not equal decides, and gives NULL if it has one.
            let mut args = vec![];
            for at in 0..last {
                args.extend([
                    apply("=", at)?.compare(Comparison::Same, Expr::boolean(true)).negated(),
                    apply(&operator[..1], at)?,
                ]);
            }
            args.push(apply(operator, last)?);
            Ok(Expr::new(ExprKind::Case, args, Type::Bool))
        }
        _ => Err(Error::unsupported(format!("operator {operator} on rows"))),
    }
}
