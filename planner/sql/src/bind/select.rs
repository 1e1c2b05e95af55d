//! One `SELECT`: its clauses in the order in which they run.

use damson_expr::{Expr, SortKey, Volatility};
use damson_plan::logical::{Aggregate, Node, Operator};
use damson_types::ids::ColumnId;
use damson_types::{Error, Result, SqlState};
use foldhash::HashMap;
use sqlparser::ast::{self, SelectItem, SelectItemQualifiedWildcardKind};

use super::expr::{idents, known, unnested};
use super::label::label;
use super::pending::Producer;
use super::query::Tail;
use super::scope::Clause;
use super::{Binder, Located, Output, Relation, fail, refuse};

const MAX_OUTPUT_COLUMNS: usize = 1664;

/// A select list.
#[derive(Default)]
pub struct Targets {
    pub columns: Vec<Output>,
    /// The text of the columns that hold subqueries and the like. Binding it again would give other columns.
    spelled: Vec<(String, usize)>,
}

/// How a query removes duplicates and orders its rows.
pub struct Arrangement {
    order: Vec<SortKey>,
    distinct: bool,
    distinct_on: Vec<Expr>,
}

impl From<Vec<Output>> for Targets {
    fn from(columns: Vec<Output>) -> Targets {
        Targets { columns, spelled: vec![] }
    }
}

impl Targets {
    /// The output column that an item of `clause` names, numbers or repeats.
    pub fn find(&mut self, item: &ast::Expr, clause: &str) -> Result<Option<Expr>> {
        let place = match unnested(item) {
            ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(_), .. }) => None,
            ast::Expr::Value(literal) => {
                Some(self.numbered(&literal.value.to_string(), clause).at_span(literal.span)?)
            }
            ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr }
                if matches!(**expr, ast::Expr::Value(_)) =>
            {
                return fail(
                    SqlState::INVALID_COLUMN_REFERENCE,
                    format!("{clause} position {item} is not in select list"),
                );
            }
            ast::Expr::Identifier(name) => self.named(&name.value, clause).at_span(name.span)?,
            _ if self.spelled.is_empty() => None,
            other => {
                let text = other.to_string();
                self.spelled.iter().find(|(spelling, _)| *spelling == text).map(|(_, place)| *place)
            }
        };
        let Some(place) = place else { return Ok(None) };
        self.columns[place].expr = known(self.columns[place].expr.clone())?;
        Ok(Some(self.columns[place].expr.clone()))
    }

    fn numbered(&self, literal: &str, clause: &str) -> Result<usize> {
        match literal.parse::<usize>() {
            Ok(number) if (1..=self.columns.len()).contains(&number) => Ok(number - 1),
            Ok(number) => fail(
                SqlState::INVALID_COLUMN_REFERENCE,
                format!("{clause} position {number} is not in select list"),
            ),
            Err(_) => fail(SqlState::SYNTAX_ERROR, format!("non-integer constant in {clause}")),
        }
    }

    fn named(&self, name: &str, clause: &str) -> Result<Option<usize>> {
        let mut found = self.columns.iter().enumerate().filter(|(_, column)| column.name == name);
        let Some((place, first)) = found.next() else { return Ok(None) };
        if found.any(|(_, other)| other.expr != first.expr) {
            return fail(SqlState::AMBIGUOUS_COLUMN, format!("{clause} \"{name}\" is ambiguous"));
        }
        Ok(Some(place))
    }
}

fn refuse_foreign_clauses(select: &ast::Select) -> Result<()> {
    let ast::Select {
        select_token: _,
        optimizer_hints: _,
        top_before_distinct: _,
        window_before_qualify: _,
        flavor: _,
        distinct: _,
        projection: _,
        from: _,
        selection: _,
        group_by: _,
        having: _,
        named_window: _,
        into,
        select_modifiers,
        top,
        exclude,
        lateral_views,
        prewhere,
        connect_by,
        cluster_by,
        distribute_by,
        sort_by,
        qualify,
        value_table_mode,
    } = select;
    if into.is_some() {
        return fail(SqlState::SYNTAX_ERROR, "SELECT ... INTO is not allowed here");
    }
    let options = [
        select_modifiers.is_some(),
        top.is_some(),
        exclude.is_some(),
        prewhere.is_some(),
        qualify.is_some(),
        value_table_mode.is_some(),
    ];
    let lists =
        lateral_views.len() + connect_by.len() + cluster_by.len() + distribute_by.len() + sort_by.len();
    refuse(options.contains(&true) || lists > 0, "a clause of this SELECT")
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &ast::Select, tail: &Tail) -> Result<Relation> {
        refuse_foreign_clauses(select)?;
        let from = self.from(&select.from, tail.locking)?;
        self.in_level(from.scope, Clause::Output, |binder| {
            let mut node = binder.filter(from.node, select.selection.as_ref())?;
            binder.window_clause(&select.named_window)?;
            let mut targets = binder.targets(&select.projection)?;
            let having = |binder: &mut Self| {
                select.having.as_ref().map(|having| binder.condition(having, "HAVING")).transpose()
            };
            let mut having = binder.in_clause(Clause::Grouped("HAVING"), having)?;
            let mut arrangement = binder.arrangement(tail.order, select.distinct.as_ref(), &mut targets)?;
            let grouping = binder.group_by(&select.group_by, &mut targets)?;
            let level = binder.level();
            let grouped =
                grouping.is_some() || having.is_some() || level.aggregates.len() + level.groupings.len() > 0;
            let merges_rows =
                grouped || select.distinct.is_some() || !level.pending.columns_of(is_window).is_empty();
            if merges_rows && !tail.locking.is_empty() {
                return Err(Error::unsupported("FOR UPDATE with grouping, DISTINCT or window functions"));
            }
            if grouped {
                let keys =
                    arrangement.order.iter_mut().map(|key| &mut key.expr).chain(&mut arrangement.distinct_on);
                let later =
                    targets.columns.iter_mut().map(|column| &mut column.expr).chain(&mut having).chain(keys);
                node = binder.group(node, grouping, later.collect())?;
            }
            if let Some(having) = having {
                node = binder.provide(node, [&having])?.filter(having);
            }
            let mut relation = binder.arrange(node, targets.columns, arrangement, tail)?;
            relation.node = from.locks.into_iter().fold(relation.node, Node::then);
            Ok(relation)
        })
    }

    /// Applies a `WHERE` clause.
    pub(super) fn filter(&mut self, node: Node, condition: Option<&ast::Expr>) -> Result<Node> {
        let Some(condition) = condition else { return Ok(node) };
        let condition =
            self.in_clause(Clause::Plain("WHERE"), |binder| binder.condition(condition, "WHERE"))?;
        self.filter_by(node, condition)
    }

    pub(super) fn filter_by(&mut self, mut node: Node, condition: Expr) -> Result<Node> {
        if self.level().pending.is_empty() {
            return Ok(node.filter(condition));
        }
        // The plain terms come first, so that subqueries see only the rows that pass them.
        let pending = &mut self.level().pending;
        let (waiting, plain): (Vec<Expr>, Vec<Expr>) =
            condition.into_conjuncts().into_iter().partition(|term| pending.needs(term, |_| true));
        node = node.filter(Expr::all(plain));
        self.check_depth(2 * waiting.len())?;
        waiting.into_iter().try_fold(node, |node, term| Ok(self.provide(node, [&term])?.filter(term)))
    }

    pub(super) fn targets(&mut self, items: &[SelectItem]) -> Result<Targets> {
        let mut targets = Targets::default();
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expr) => self.target(expr, None, &mut targets)?,
                SelectItem::ExprWithAlias { expr, alias } => {
                    self.target(expr, Some(&alias.value), &mut targets)?
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    // As in PostgreSQL, an alias here names nothing.
                    refuse(
                        ast::WildcardAdditionalOptions { opt_alias: None, ..options.clone() }
                            != Default::default(),
                        "an option of *",
                    )?;
                    targets.columns.extend(self.star(&idents(table))?);
                }
                SelectItem::Wildcard(options) => {
                    refuse(*options != Default::default(), "an option of *")?;
                    if self.level().scope.items.is_empty() {
                        return fail(
                            SqlState::SYNTAX_ERROR,
                            "SELECT * with no tables specified is not valid",
                        );
                    }
                    targets
                        .columns
                        .extend(self.level().scope.columns.clone().iter().map(|column| self.read(column)));
                }
                other => refuse(true, &other.to_string())?,
            }
            if targets.columns.len() > MAX_OUTPUT_COLUMNS {
                return fail(
                    SqlState::TOO_MANY_COLUMNS,
                    format!("target lists can have at most {MAX_OUTPUT_COLUMNS} entries"),
                );
            }
        }
        Ok(targets)
    }

    fn target(&mut self, syntax: &ast::Expr, alias: Option<&str>, targets: &mut Targets) -> Result<()> {
        if let Some(columns) = self.expanded(syntax)? {
            targets.columns.extend(columns);
            return Ok(());
        }
        let deferred = self.level().pending.added();
        let mut output = match syntax {
            ast::Expr::Identifier(name) if !super::expr::is_default(syntax) => {
                self.name(std::slice::from_ref(name)).at_span(name.span)?
            }
            ast::Expr::CompoundIdentifier(parts) => self.name(parts).at_span(parts[0].span)?,
            _ => Output { expr: self.expr(syntax)?, name: label(syntax), origin: None },
        };
        if self.level().pending.added() > deferred {
            targets.spelled.push((unnested(syntax).to_string(), targets.columns.len()));
        }
        output.name = alias.map_or(output.name, str::to_owned);
        targets.columns.push(output);
        Ok(())
    }

    /// Here a name is an output column before it is an input column.
    fn output_or_input(&mut self, item: &ast::Expr, targets: &mut Targets, clause: &str) -> Result<Expr> {
        targets.find(item, clause)?.map_or_else(|| known(self.expr(item)?), Ok)
    }

    pub(super) fn arrangement(
        &mut self,
        order: &[ast::OrderByExpr],
        distinct: Option<&ast::Distinct>,
        targets: &mut Targets,
    ) -> Result<Arrangement> {
        let key =
            |item: &ast::OrderByExpr| sort_key(item, self.output_or_input(&item.expr, targets, "ORDER BY")?);
        let order = order.iter().map(key).collect::<Result<_>>()?;
        let mut arrangement =
            Arrangement { order, distinct: distinct == Some(&ast::Distinct::Distinct), distinct_on: vec![] };
        if let Some(ast::Distinct::On(items)) = distinct {
            for item in items {
                arrangement.distinct_on.push(self.output_or_input(item, targets, "DISTINCT ON")?);
            }
            let Arrangement { order, distinct_on, .. } = &arrangement;
            distinct_on.iter().try_for_each(require_equality)?;
            let leading = order.iter().take_while(|key| distinct_on.contains(&key.expr)).count();
            if leading < order.len()
                && !distinct_on.iter().all(|key| order[..leading].iter().any(|sorted| sorted.expr == *key))
            {
                return fail(
                    SqlState::INVALID_COLUMN_REFERENCE,
                    "SELECT DISTINCT ON expressions must match initial ORDER BY expressions",
                );
            }
        }
        for column in targets.columns.iter_mut().filter(|_| arrangement.distinct) {
            column.expr = known(column.expr.clone())?;
            require_equality(&column.expr)?;
        }
        let is_output = |key: &SortKey| targets.columns.iter().any(|column| column.expr == key.expr);
        if arrangement.distinct && !arrangement.order.iter().all(is_output) {
            return fail(
                SqlState::INVALID_COLUMN_REFERENCE,
                "for SELECT DISTINCT, ORDER BY expressions must appear in select list",
            );
        }
        Ok(arrangement)
    }

    /// The keys of an aggregate's or a window's `ORDER BY`.
    pub(super) fn sort_keys(&mut self, items: &[ast::OrderByExpr]) -> Result<Vec<SortKey>> {
        items.iter().map(|item| sort_key(item, known(self.expr(&item.expr)?)?)).collect()
    }

    /// Computes the output, removes duplicates, sorts and limits.
    pub(super) fn arrange(
        &mut self,
        mut node: Node,
        mut columns: Vec<Output>,
        arrangement: Arrangement,
        tail: &Tail,
    ) -> Result<Relation> {
        let Arrangement { mut order, distinct, mut distinct_on } = arrangement;
        let unsorted_distinct = order.is_empty() && !distinct_on.is_empty();
        let windows = self.level().pending.columns_of(is_window);
        node = self.provide_columns(node, windows)?;
        let keys: Vec<&mut Expr> =
            order.iter_mut().map(|key| &mut key.expr).chain(&mut distinct_on).collect();
        let (early, late) = self.split_outputs(&mut columns, &keys, distinct || unsorted_distinct);
        node = self.provide(node, early.iter().chain(&keys).map(|expr| &**expr))?;
        let computed = self.compute(early, keys, distinct);
        node = if distinct {
            node.then(Operator::Aggregate(Aggregate { keys: computed, calls: vec![], sets: None }))
        } else {
            node.project(computed)
        };
        if !distinct_on.is_empty() {
            node = node.then(Operator::DistinctOn { keys: distinct_on, order: order.clone() });
        }
        if !order.is_empty() {
            node = node.then(Operator::Sort(order.clone()));
        }
        node = self.provide(node, late.iter().map(|expr| &**expr))?;
        Ok(Relation { node: self.limit(node, tail, order)?, columns })
    }

    /// The outputs to compute before sorting, and after. As in PostgreSQL, volatile and set-returning ones come
    /// after if the order does not need them.
    fn split_outputs<'c>(
        &mut self,
        columns: &'c mut [Output],
        keys: &[&mut Expr],
        distinct: bool,
    ) -> (Vec<&'c mut Expr>, Vec<&'c mut Expr>) {
        let pending = &mut self.level().pending;
        let is_set = |producer: &Producer| matches!(producer, Producer::Set(_));
        let is_join = |producer: &Producer| matches!(producer, Producer::Subquery { .. });
        let sets_early = keys.iter().any(|key| pending.needs(key, is_set))
            || columns
                .iter()
                .any(|column| pending.needs(&column.expr, is_set) && pending.needs(&column.expr, is_join));
        columns.iter_mut().map(|column| &mut column.expr).partition(|expr| {
            let late = match pending.needs(expr, is_set) {
                true => !sets_early,
                false => {
                    expr.ty == damson_types::Type::Unknown
                        || (expr.volatility() == Volatility::Volatile && !pending.needs(expr, is_join))
                }
            };
            distinct || !late || keys.iter().any(|key| **key == **expr)
        })
    }

    /// Replaces each expression with a column, and gives their definitions. With `all`, columns are renamed too.
    /// A volatile key shares the column of the first output that it equals, and other outputs have their own.
    fn compute(&mut self, outputs: Vec<&mut Expr>, keys: Vec<&mut Expr>, all: bool) -> Vec<(ColumnId, Expr)> {
        let (mut computed, mut known) = (vec![], HashMap::<Expr, ColumnId>::default());
        let marked =
            outputs.into_iter().map(|expr| (expr, true)).chain(keys.into_iter().map(|expr| (expr, false)));
        for (expr, is_output) in marked.filter(|(expr, _)| all || expr.as_column().is_none()) {
            let earlier =
                known.get(expr).filter(|_| !is_output || expr.volatility() != Volatility::Volatile).copied();
            let id = earlier.unwrap_or_else(|| self.ids.fresh());
            let definition = std::mem::replace(expr, Expr::column(id, expr.ty.clone()));
            if earlier.is_none() {
                known.entry(definition.clone()).or_insert(id);
                computed.push((id, definition));
            }
        }
        computed
    }
}

fn is_window(producer: &Producer) -> bool {
    matches!(producer, Producer::Window(_))
}

pub fn require_equality(expr: &Expr) -> Result<()> {
    if expr.ty.is_ordered() {
        return Ok(());
    }
    fail(
        SqlState::UNDEFINED_FUNCTION,
        format!("could not identify an equality or ordering operator for type {}", expr.ty.name()),
    )
}

fn sort_key(item: &ast::OrderByExpr, expr: Expr) -> Result<SortKey> {
    let ast::OrderByExpr { expr: _, options: ast::OrderByOptions { sort, nulls_first }, with_fill } = item;
    refuse(with_fill.is_some(), "WITH FILL")?;
    require_equality(&expr)?;
    let descending = match sort {
        None | Some(ast::OrderBySort::Asc) => false,
        Some(ast::OrderBySort::Desc) => true,
        Some(ast::OrderBySort::Using(operator)) => {
            match idents(operator).last().map(|symbol| symbol.value.as_str()) {
                Some("<") => false,
                Some(">") => true,
                _ => {
                    return fail(
                        SqlState::WRONG_OBJECT_TYPE,
                        format!("operator {operator} is not a valid ordering operator"),
                    );
                }
            }
        }
    };
    Ok(SortKey { expr, descending, nulls_first: nulls_first.unwrap_or(descending) })
}
