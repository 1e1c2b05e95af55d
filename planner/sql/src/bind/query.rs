//! Queries: `VALUES`, set operations, and the `ORDER BY` and `LIMIT` that any of them may have.

use damson_expr::{CastKind, Expr, SortKey, resolve};
use damson_plan::logical::{Column, Mapping, Node, Operator, SetKind};
use damson_types::ids::{AttributeId, Oid};
use damson_types::{Error, Result, SqlState, Type};
use sqlparser::ast::{self, LimitClause, SetExpr, SetOperator, SetQuantifier};

use super::cte::is_write;
use super::expr::{known, typed};
use super::moments::Mark;
use super::scope::{Clause, Item, Named, Scope};
use super::select::{Targets, require_equality};
use super::{Binder, fail, refuse};
use crate::parse::MARKER;
use crate::parse::syntax::Name;

/// A bound query. Its columns are expressions on its node, so that a bare literal can still take a type.
pub struct Relation {
    pub node: Node,
    pub columns: Vec<Output>,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub name: String,
    pub expr: Expr,
    pub origin: Option<(Oid, AttributeId)>,
}

/// The clauses that follow a query's body.
#[derive(Clone, Copy, Default)]
pub struct Tail<'s> {
    pub order: &'s [ast::OrderByExpr],
    offset: Option<&'s ast::Expr>,
    count: Option<&'s ast::Expr>,
    fetch: Option<&'s ast::Fetch>,
    pub locking: &'s [ast::LockClause],
}

impl Output {
    pub fn new(name: impl Into<String>, expr: Expr) -> Output {
        Output { name: name.into(), expr, origin: None }
    }
}

impl Relation {
    pub fn of(node: Node, names: impl IntoIterator<Item = String>, columns: &[Column]) -> Relation {
        Relation {
            node,
            columns: names
                .into_iter()
                .zip(columns)
                .map(|(name, column)| Output::new(name, column.expr()))
                .collect(),
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }
}

impl<'s> Tail<'s> {
    pub fn of(query: &'s ast::Query) -> Result<Tail<'s>> {
        let ast::Query {
            with: _,
            body: _,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        refuse(
            for_clause.is_some()
                || settings.is_some()
                || format_clause.is_some()
                || !pipe_operators.is_empty(),
            "a clause of this query",
        )?;
        let mut tail = Tail { fetch: fetch.as_ref(), locking: locks, ..Tail::default() };
        match order_by {
            Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(order), interpolate: None }) => {
                tail.order = order
            }
            other => refuse(other.is_some(), "this ORDER BY")?,
        }
        match limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (tail.count, tail.offset) = (limit.as_ref(), offset.as_ref().map(|offset| &offset.value));
            }
            other => refuse(other.is_some(), "this LIMIT")?,
        }
        // The parser moves a count that is no literal to a `LIMIT`.
        let moved = |fetch: &ast::Fetch| {
            fetch.quantity.as_ref().is_some_and(|count| count.to_string().contains(MARKER))
        };
        refuse(
            tail.fetch.is_some_and(|fetch| fetch.percent || tail.count.is_some() && !moved(fetch)),
            "this FETCH",
        )?;
        Ok(tail)
    }

    pub fn is_limited(&self) -> bool {
        self.offset.is_some() || self.count.is_some() || self.fetch.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty() && !self.is_limited() && self.locking.is_empty()
    }

    /// The clauses of a query in parentheses together with those that follow it.
    fn within(self, outer: &Tail<'s>) -> Result<Tail<'s>> {
        if (!self.order.is_empty() && !outer.order.is_empty()) || (self.is_limited() && outer.is_limited()) {
            return fail(SqlState::SYNTAX_ERROR, "multiple ORDER BY or LIMIT clauses not allowed");
        }
        let order = if self.order.is_empty() { outer.order } else { self.order };
        let locking = if self.locking.is_empty() { outer.locking } else { self.locking };
        Ok(Tail { order, locking, ..if self.is_limited() { self } else { *outer } })
    }
}

impl Binder<'_> {
    /// A statement's own query, which may write.
    pub fn top_query(&mut self, query: &ast::Query) -> Result<Relation> {
        self.with(query.with.as_ref(), true, |binder| match is_write(&query.body) {
            true => binder.write(&query.body, true),
            false => binder.body(&query.body, &Tail::of(query)?),
        })
    }

    pub fn query(&mut self, query: &ast::Query) -> Result<Relation> {
        self.query_within(query, &Tail::default())
    }

    pub(super) fn query_within(&mut self, query: &ast::Query, outer: &Tail) -> Result<Relation> {
        let tail = Tail::of(query)?.within(outer)?;
        self.with(query.with.as_ref(), false, |binder| binder.body(&query.body, &tail))
    }

    pub(super) fn body(&mut self, body: &SetExpr, tail: &Tail) -> Result<Relation> {
        self.nested(|binder| match body {
            SetExpr::Select(select) => binder.select(select, tail),
            SetExpr::Query(query) => binder.query_within(query, tail),
            _ if !tail.locking.is_empty() => {
                Err(Error::unsupported("FOR UPDATE on anything but a plain SELECT"))
            }
            SetExpr::Values(values) => {
                binder.values(values).and_then(|relation| binder.sorted(relation, tail))
            }
            SetExpr::SetOperation { .. } => {
                binder.set_operations(body).and_then(|relation| binder.sorted(relation, tail))
            }
            SetExpr::Table(table) => {
                let name = Name::of(table.schema_name.iter().chain(&table.table_name));
                let (node, item) = binder.named_relation(&name, &Default::default(), &mut vec![])?;
                let columns = item.columns.iter().map(|column| binder.read(column)).collect();
                binder.sorted(Relation { node, columns }, tail)
            }
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                Err(Error::unsupported("a data-modifying statement that is not at the top level"))
            }
        })
    }

    /// Orders and limits a finished relation.
    fn sorted(&mut self, relation: Relation, tail: &Tail) -> Result<Relation> {
        if tail.is_empty() {
            return Ok(relation);
        }
        let Relation { node, columns } = relation;
        let visible = columns.iter().map(|column| Named::new(&column.name, column.expr.clone())).collect();
        self.in_level(Item::new("", visible).into(), Clause::Plain("this ORDER BY"), |binder| {
            let mut targets = Targets::from(columns);
            let arrangement = binder.arrangement(tail.order, None, &mut targets)?;
            binder.arrange(node, targets.columns, arrangement, tail)
        })
    }

    pub(super) fn limit(&mut self, node: Node, tail: &Tail, order: Vec<SortKey>) -> Result<Node> {
        if !tail.is_limited() {
            return Ok(node);
        }
        let with_ties = tail.fetch.is_some_and(|fetch| fetch.with_ties);
        if with_ties && order.is_empty() {
            return fail(SqlState::SYNTAX_ERROR, "WITH TIES cannot be specified without ORDER BY clause");
        }
        let references = self.level().references;
        let limited = self.in_level(Scope::default(), Clause::Plain("LIMIT"), |binder| {
            let mut bind = |syntax: Option<&ast::Expr>, clause| {
                syntax.map(|syntax| typed(binder.expr(syntax)?, &Type::Int8, clause)).transpose()
            };
            let offset = bind(tail.offset, "OFFSET")?;
            let count = bind(tail.count.or(tail.fetch.and_then(|fetch| fetch.quantity.as_ref())), "LIMIT")?;
            let count = count.or(tail.fetch.map(|_| Expr::bigint(1)));
            // The limit reads subqueries as outer columns, from one row on its left.
            let left = (!binder.level().pending.is_empty())
                .then(|| binder.provide(Node::unit(), offset.iter().chain(&count)));
            let limited = node.then(Operator::Limit {
                offset,
                count,
                ties: if with_ties { order.clone() } else { vec![] },
            });
            let Some(left) = left.transpose()? else { return Ok(limited) };
            let joined = left.join(damson_plan::logical::JoinKind::Inner, limited, Expr::boolean(true));
            Ok(if order.is_empty() { joined } else { joined.then(Operator::Sort(order)) })
        })?;
        if self.level().references > references {
            return fail(SqlState::INVALID_COLUMN_REFERENCE, "argument of LIMIT must not contain variables");
        }
        Ok(limited)
    }

    fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        self.in_level(Scope::default(), Clause::Plain("VALUES"), |binder| {
            let mark = binder.literal_mark();
            let rows = binder.value_rows(values, |binder, row| binder.row_values(row.iter()))?;
            let types = (0..rows[0].len())
                .map(|at| resolve::common_type("VALUES", rows.iter().map(|row| &row[at].ty)));
            let types: Vec<Type> = types.collect::<Result<_>>()?;
            let convert = |row: Vec<Expr>| {
                row.into_iter()
                    .zip(&types)
                    .map(|(value, ty)| resolve::coerce(value, ty, CastKind::Implicit))
                    .collect()
            };
            let mut rows: Vec<Vec<Expr>> = rows.into_iter().map(convert).collect::<Result<_>>()?;
            binder.fix_moments(mark, rows.iter_mut().flatten())?;
            let (node, columns) = binder.rows(rows)?;
            Ok(Relation::of(node, (1..).map(|number| format!("column{number}")), &columns))
        })
    }

    pub(super) fn value_rows(
        &mut self,
        values: &ast::Values,
        mut bind: impl FnMut(&mut Self, &[ast::Expr]) -> Result<Vec<Expr>>,
    ) -> Result<Vec<Vec<Expr>>> {
        let ast::Values { explicit_row, value_keyword: _, rows } = values;
        refuse(*explicit_row, "VALUES ROW")?;
        if rows.iter().any(|row| row.content.len() != rows[0].content.len()) {
            return fail(SqlState::SYNTAX_ERROR, "VALUES lists must all be the same length");
        }
        let rows: Vec<Vec<Expr>> = rows.iter().map(|row| bind(self, &row.content)).collect::<Result<_>>()?;
        refuse(rows.iter().any(|row| row.len() != rows[0].len()), "VALUES with rows of different widths")?;
        Ok(rows)
    }

    /// A node of these rows, which have the same types. Rows with subqueries are computed apart from the rest.
    pub(super) fn rows(&mut self, rows: Vec<Vec<Expr>>) -> Result<(Node, Vec<Column>)> {
        let types: Vec<Type> = rows[0].iter().map(|value| value.ty.clone()).collect();
        let (mut parts, mut plain) = (vec![], vec![]);
        let flush = |binder: &mut Self, plain: &mut Vec<Vec<Expr>>| {
            let columns: Vec<Column> = types.iter().map(|ty| binder.ids.column(ty.clone())).collect();
            let node = Node::leaf(Operator::Values { columns: columns.clone(), rows: std::mem::take(plain) });
            (node, columns)
        };
        for row in rows {
            if !row.iter().any(|value| self.level().pending.needs(value, |_| true)) {
                plain.push(row);
                continue;
            }
            parts.extend((!plain.is_empty()).then(|| flush(self, &mut plain)));
            let node = self.provide(Node::unit(), &row)?;
            parts.push(self.materialize_fresh(Relation {
                node,
                columns: row.into_iter().map(|value| Output::new("", value)).collect(),
            })?);
        }
        parts.extend((!plain.is_empty()).then(|| flush(self, &mut plain)));
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let parts = parts
            .into_iter()
            .map(|(node, columns)| Relation::of(node, std::iter::repeat(String::new()), &columns));
        let union = self.combine(SetKind::Union, true, parts.collect(), self.literal_mark())?;
        self.materialize(union)
    }

    /// A chain of set operations, of any length. A run of equal unions becomes one node.
    fn set_operations(&mut self, mut body: &SetExpr) -> Result<Relation> {
        let mut steps = vec![];
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            steps.push((set_kind(op, set_quantifier)?, right));
            body = left;
        }
        steps.reverse();
        let mark = self.literal_mark();
        let mut relation = self.body(body, &Tail::default())?;
        for (height, run) in
            steps.chunk_by(|(one, _), (other, _)| one == other && one.0 == SetKind::Union).enumerate()
        {
            self.check_depth(height)?;
            let mut inputs = vec![relation];
            for (_, right) in run {
                inputs.push(self.body(right, &Tail::default())?);
            }
            let (kind, all) = run[0].0;
            relation = self.combine(kind, all, inputs, mark)?;
        }
        Ok(relation)
    }

    pub(super) fn combine(
        &mut self,
        kind: SetKind,
        all: bool,
        inputs: Vec<Relation>,
        mark: Mark,
    ) -> Result<Relation> {
        let types = common_types(kind, &inputs)?;
        let names = inputs[0].names();
        let (mapping, inputs) = self.line_up(&types, inputs, mark)?;
        if kind != SetKind::Union || !all {
            mapping.columns.iter().try_for_each(|column| require_equality(&column.expr()))?;
        }
        let columns = mapping.columns.clone();
        Ok(Relation::of(
            Node { operator: Operator::SetOperation { kind, all, mapping }, inputs },
            names,
            &columns,
        ))
    }

    /// `mark` is from before the inputs were bound.
    pub(super) fn line_up(
        &mut self,
        types: &[Type],
        inputs: Vec<Relation>,
        mark: Mark,
    ) -> Result<(Mapping, Vec<Node>)> {
        let mut mapping =
            Mapping { columns: types.iter().map(|ty| self.ids.column(ty.clone())).collect(), inputs: vec![] };
        let mut nodes = vec![];
        for Relation { node, columns } in inputs {
            let converted = columns
                .into_iter()
                .zip(types)
                .map(|(column, ty)| resolve::coerce(column.expr, ty, CastKind::Implicit));
            mapping.inputs.push(converted.collect::<Result<_>>()?);
            nodes.push(node);
        }
        self.fix_moments(mark, mapping.inputs.iter_mut().flatten())?;
        Ok((mapping, nodes))
    }

    /// Computes the columns that are not plain columns yet.
    pub fn materialize(&mut self, relation: Relation) -> Result<(Node, Vec<Column>)> {
        self.project(relation, false)
    }

    /// Gives every column an id of its own, for use outside the query: it may repeat, or be an outer query's.
    pub(super) fn materialize_fresh(&mut self, relation: Relation) -> Result<(Node, Vec<Column>)> {
        self.project(relation, true)
    }

    fn project(&mut self, relation: Relation, fresh: bool) -> Result<(Node, Vec<Column>)> {
        let (mut computed, mut columns) = (vec![], vec![]);
        for output in relation.columns {
            let expr = known(output.expr)?;
            let kept = expr.as_column().filter(|_| !fresh);
            let column = Column { id: kept.unwrap_or_else(|| self.ids.fresh()), ty: expr.ty.clone() };
            computed.extend(kept.is_none().then_some((column.id, expr)));
            columns.push(column);
        }
        Ok((relation.node.project(computed), columns))
    }
}

pub fn set_kind(operator: &SetOperator, quantifier: &SetQuantifier) -> Result<(SetKind, bool)> {
    refuse(
        !matches!(quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None),
        "BY NAME",
    )?;
    let kind = match operator {
        SetOperator::Union => SetKind::Union,
        SetOperator::Intersect => SetKind::Intersect,
        SetOperator::Except | SetOperator::Minus => SetKind::Except,
    };
    Ok((kind, *quantifier == SetQuantifier::All))
}

pub fn common_types(kind: SetKind, inputs: &[Relation]) -> Result<Vec<Type>> {
    let construct = format!("{kind:?}").to_uppercase();
    let width = inputs[0].columns.len();
    if inputs.iter().any(|input| input.columns.len() != width) {
        return fail(
            SqlState::SYNTAX_ERROR,
            format!("each {construct} query must have the same number of columns"),
        );
    }
    (0..width)
        .map(|at| resolve::common_type(&construct, inputs.iter().map(|input| &input.columns[at].expr.ty)))
        .collect()
}
