//! Aggregate calls, and the query level that each belongs to.

use damson_expr::aggregate::AggregateCall;
use damson_expr::{CastKind, Expr, ExprKind, SortKey, Volatility, resolve};
use damson_plan::logical::{Aggregate, Node, Operator};
use damson_types::{Error, Result, SqlState, Type, Value};
use sqlparser::ast;

use super::call::Written;
use super::expr::known;
use super::scope::{Clause, Level};
use super::{Binder, Output, Relation, fail};

const ARGUMENTS: Clause = Clause::Plain("the arguments of an aggregate");

/// The bits of `GROUPING`'s result.
const MAX_GROUPING_ARGUMENTS: usize = 31;

impl Binder<'_> {
    pub(super) fn aggregate(&mut self, written: &Written) -> Result<Expr> {
        let (call, level) = self.with_owner(|binder| binder.aggregate_call(written))?;
        let aggregates = &mut self.frame.levels[level].aggregates;
        let repeatable = call.args.iter().all(|arg| arg.volatility() != Volatility::Volatile);
        if let Some((id, _)) = aggregates.iter().find(|(_, earlier)| repeatable && *earlier == call) {
            return Ok(Expr::column(*id, call.ty));
        }
        let column = self.ids.column(call.ty.clone());
        aggregates.push((column.id, call));
        Ok(column.expr())
    }

    pub(super) fn grouping(&mut self, written: &Written) -> Result<Expr> {
        let (args, level) = self.with_owner(|binder| Ok(binder.arguments(written.args)?.values))?;
        if !(1..=MAX_GROUPING_ARGUMENTS).contains(&args.len()) {
            return fail(
                SqlState::TOO_MANY_ARGUMENTS,
                format!("GROUPING takes 1 to {MAX_GROUPING_ARGUMENTS} arguments"),
            );
        }
        let column = self.ids.column(Type::Int4);
        self.frame.levels[level].groupings.push((column.id, args));
        Ok(column.expr())
    }

    /// Binds an aggregate's arguments. It belongs to the innermost level whose columns they name.
    fn with_owner<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, usize)> {
        let before: Vec<_> =
            self.frame.levels.iter().map(|level| (level.references, level.aggregates.len())).collect();
        let deferred = self.level().pending.added();
        let bound = self.in_clause(ARGUMENTS, bind)?;
        let current = before.len() - 1;
        let named = self
            .frame
            .levels
            .iter()
            .zip(&before)
            .rposition(|(level, (before, _))| level.references > *before);
        let owner = named.unwrap_or(current);
        if owner != current && self.level().pending.added() > deferred {
            return Err(Error::unsupported("a subquery within an aggregate of an outer query"));
        }
        let Level { clause, aggregates, .. } = &self.frame.levels[owner];
        match if aggregates.len() > before[owner].1 { ARGUMENTS } else { *clause } {
            Clause::Output | Clause::Grouped(_) => Ok((bound, owner)),
            ARGUMENTS => fail(SqlState::GROUPING_ERROR, "aggregate function calls cannot be nested"),
            other => fail(
                SqlState::GROUPING_ERROR,
                format!("aggregate functions are not allowed in {}", other.name()),
            ),
        }
    }

    pub(super) fn aggregate_call(&mut self, written: &Written) -> Result<AggregateCall> {
        let (name, mark) = (written.name.last(), self.literal_mark());
        let args = if written.is_star() { Default::default() } else { self.arguments(written.args)? };
        if !args.names.is_empty() || args.variadic {
            return Err(Error::unsupported("a named or variadic argument of an aggregate"));
        }
        if written.args.is_empty() && name == "count" {
            return fail(
                SqlState::WRONG_OBJECT_TYPE,
                "count(*) must be used to call a parameterless aggregate function",
            );
        }
        let mut call = if written.within_group.is_empty() {
            let order = self.sort_keys(written.order)?;
            let plain = |key: &SortKey| {
                args.values.iter().any(|arg| known(arg.clone()).is_ok_and(|arg| arg == key.expr))
            };
            if written.distinct && !order.iter().all(plain) {
                let message =
                    "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list";
                return fail(SqlState::INVALID_COLUMN_REFERENCE, message);
            }
            let mut call =
                AggregateCall { distinct: written.distinct, order, ..resolve::aggregate(name, args.values)? };
            call.args.iter().filter(|_| call.distinct).try_for_each(super::select::require_equality)?;
            // PostgreSQL sorts to find the distinct values, and queries have come to rely on that order.
            if call.distinct && call.order.is_empty() && name.ends_with("_agg") {
                let ascending = |expr: &Expr| damson_expr::SortKey {
                    expr: expr.clone(),
                    descending: false,
                    nulls_first: false,
                };
                call.order = call.args.iter().map(ascending).collect();
            }
            call
        } else if written.distinct || !written.order.is_empty() {
            return fail(SqlState::SYNTAX_ERROR, "cannot use DISTINCT or ORDER BY with WITHIN GROUP");
        } else {
            self.level().direct_arguments.extend(args.values.clone());
            resolve::ordered_aggregate(name, args.values, self.sort_keys(written.within_group)?)?
        };
        self.fix_moments(mark, &mut call.args)?;
        call.filter = written.filter.map(|filter| self.condition(filter, "FILTER")).transpose()?;
        Ok(call)
    }

    /// `ARRAY(query)`: its rows in their order, and empty, not NULL, if there are none.
    pub(super) fn array_subquery(&mut self, query: &ast::Query) -> Result<Expr> {
        let (relation, first_cte) = self.subquery(query)?;
        let order = order_of(&relation.node);
        let (node, columns) = self.materialize(relation)?;
        let [element] = columns.as_slice() else {
            return fail(SqlState::SYNTAX_ERROR, "subquery must return only one column");
        };
        let call = AggregateCall { order, ..resolve::aggregate("array_agg", vec![element.expr()])? };
        let array = self.ids.column(call.ty.clone());
        let node = node.then(Operator::Aggregate(Aggregate {
            keys: vec![],
            calls: vec![(array.id, call)],
            sets: None,
        }));
        let empty = resolve::coerce(
            Expr::constant(Value::Text("{}".into()), Type::Unknown),
            &array.ty,
            CastKind::Explicit,
        )?;
        let value = Expr::new(ExprKind::Coalesce, vec![array.expr(), empty], array.ty);
        Ok(self.single(Relation { node, columns: vec![Output::new("array", value)] }, first_cte)?.remove(0))
    }
}

/// The order in which a node's rows come, if it has one.
pub fn order_of(mut node: &Node) -> Vec<SortKey> {
    loop {
        match &node.operator {
            Operator::Sort(keys) => return keys.clone(),
            Operator::Project(_) | Operator::Filter(_) | Operator::Limit { .. } => node = &node.inputs[0],
            _ => return vec![],
        }
    }
}
