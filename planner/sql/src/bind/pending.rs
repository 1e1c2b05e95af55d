//! The parts of an expression that become operators: subqueries, windows and set-returning functions.
//!
//! Each leaves a column in the expression, and waits here until [`Binder::provide`] puts it over the rows that
//! the expression will read. So one within an aggregate lands below the grouping, and others above.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use damson_expr::{Expr, ExprKind, Volatility};
use damson_plan::logical::{ColumnIds, JoinKind, Node, Operator, TableCall};
use damson_plan::window::Window;
use damson_types::ids::ColumnId;
use damson_types::{Error, Result};
use foldhash::HashMap;

use super::scope::Clause;
use super::{Binder, each_expression};

/// An expression of more nodes than this is computed once, not copied.
const MAX_COPIED_NODES: usize = 200;

#[derive(Default)]
pub struct Pending {
    /// In the order of binding, in which each reads only earlier ones.
    producers: BTreeMap<usize, Producer>,
    by_column: HashMap<ColumnId, usize>,
    added: usize,
    /// Subqueries by their text, with their producers and values.
    repeatable: HashMap<String, (usize, Expr)>,
}

pub enum Producer {
    /// `columns` are those that it gives, and `ctes` the places of the `WITH` queries within it.
    Subquery {
        kind: JoinKind,
        node: Box<Node>,
        /// The condition of the join.
        guard: Expr,
        /// Columns to compute on the left, for it to read.
        masks: Vec<(ColumnId, Expr)>,
        columns: Vec<ColumnId>,
        ctes: Range<usize>,
    },
    Value(ColumnId, Expr),
    Window(Window),
    Set(TableCall),
}

impl Producer {
    /// The expressions that it evaluates on its input's rows.
    fn inputs(&mut self, visit: &mut dyn FnMut(&mut Expr)) {
        match self {
            Producer::Subquery { kind, guard, masks, .. } => {
                let test = if let JoinKind::Mark { test, .. } = kind { test.as_mut() } else { None };
                test.into_iter().chain([guard]).chain(masks.iter_mut().map(|(_, mask)| mask)).for_each(visit)
            }
            Producer::Value(_, expr) => visit(expr),
            Producer::Set(call) => call.args.iter_mut().for_each(visit),
            Producer::Window(window) => super::traverse::window(window, visit),
        }
    }

    fn is_volatile(&mut self) -> bool {
        let mut volatile = false;
        self.inputs(&mut |expr| volatile |= expr.volatility() == Volatility::Volatile);
        volatile
            || if let Producer::Subquery { node, .. } = self {
                super::traverse::is_volatile(node)
            } else {
                false
            }
    }

    /// The columns of the enclosing queries that it may read.
    fn columns(&mut self) -> Vec<ColumnId> {
        let mut columns = vec![];
        self.inputs(&mut |expr| columns.extend(expr.columns()));
        if let Producer::Subquery { node, .. } = self {
            each_expression(node, &mut |expr| columns.extend(expr.columns()));
        }
        columns
    }
}

impl Pending {
    pub fn add(&mut self, producer: Producer) {
        self.by_column.extend(defined(&producer).into_iter().map(|column| (column, self.added)));
        self.producers.insert(self.added, producer);
        self.added += 1;
    }

    /// Gives the column of the window's one call, or of an equal call, so that `DISTINCT` and `ORDER BY` agree.
    pub fn add_window(&mut self, window: Window) -> ColumnId {
        let (id, call) = &window.calls[0];
        let id = *id;
        for producer in self.producers.values() {
            if let Producer::Window(earlier) = producer
                && (&earlier.partition, &earlier.order, &earlier.calls[0].1)
                    == (&window.partition, &window.order, call)
            {
                return earlier.calls[0].0;
            }
        }
        self.add(Producer::Window(window));
        id
    }

    /// Keeps the subqueries from `first` on from failing for rows where `reached` is not true: they read NULL for
    /// the columns that it tests, and may return several rows.
    fn guard(&mut self, first: usize, ids: &mut ColumnIds, reached: impl Fn() -> Expr) {
        self.repeatable.retain(|_, (number, _)| *number < first);
        for (_, producer) in self.producers.range_mut(first..) {
            let Producer::Subquery { kind, node, guard, masks, .. } = producer else { continue };
            let reached = reached();
            if reached.volatility() == Volatility::Volatile {
                return;
            }
            mask(node, masks, &reached, ids);
            if *kind == JoinKind::Single && !has_one_row_at_most(node) {
                *guard = Expr::all([reached, guard.clone()].into_iter().flat_map(Expr::into_conjuncts));
            }
        }
    }

    /// Grows with each producer.
    pub fn added(&self) -> usize {
        self.added
    }

    /// Whether a waiting producer gives this column.
    pub fn defines(&self, column: ColumnId) -> bool {
        self.by_column.get(&column).is_some_and(|number| self.producers.contains_key(number))
    }

    pub fn is_empty(&self) -> bool {
        self.producers.is_empty()
    }

    /// The producers that these columns need, directly or not, in order.
    fn needed(&mut self, mut columns: Vec<ColumnId>) -> Vec<usize> {
        let mut needed = std::collections::BTreeSet::new();
        while let Some(column) = columns.pop() {
            if let Some(&number) = self.by_column.get(&column)
                && let Some(producer) = self.producers.get_mut(&number)
                && needed.insert(number)
            {
                columns.extend(producer.columns());
            }
        }
        needed.into_iter().collect()
    }

    /// Whether the expression needs a producer of which `test` holds.
    pub fn needs(&mut self, expr: &Expr, test: fn(&Producer) -> bool) -> bool {
        !self.is_empty()
            && self.needed(expr.columns().collect()).iter().any(|number| test(&self.producers[number]))
    }

    /// The columns of the producers of which `test` holds.
    pub fn columns_of(&self, test: fn(&Producer) -> bool) -> Vec<ColumnId> {
        let chosen = self.by_column.iter().filter(|(_, number)| self.producers.get(number).is_some_and(test));
        chosen.map(|(column, _)| *column).collect()
    }
}

impl Binder<'_> {
    /// Puts over `node` all that the expressions wait for.
    pub fn provide<'e>(&mut self, node: Node, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Node> {
        if self.level().pending.is_empty() {
            return Ok(node);
        }
        self.provide_columns(node, exprs.into_iter().flat_map(Expr::columns).collect())
    }

    pub(super) fn provide_columns(&mut self, mut node: Node, columns: Vec<ColumnId>) -> Result<Node> {
        let pending = &mut self.level().pending;
        let needed = pending.needed(columns);
        let mut producers: Vec<_> =
            needed.iter().filter_map(|number| pending.producers.remove(number)).collect();
        let mut height = 0;
        while !producers.is_empty() {
            node = attach(node, producers.remove(0), &mut producers);
            height += 1;
            // Each counts as half a level, so that every column of a result may be a subquery.
            self.check_depth(height / 2)?;
        }
        Ok(node)
    }

    /// All the columns that it takes to compute a waiting column.
    pub(super) fn inputs_of(&mut self, column: ColumnId) -> Vec<ColumnId> {
        let (level, mut inputs) =
            (self.frame.levels.last_mut().expect("expressions are bound within a level"), vec![]);
        for number in level.pending.needed(vec![column]) {
            let Some(producer) = level.pending.producers.get_mut(&number) else { continue };
            inputs.extend(producer.columns());
            if let Producer::Subquery { ctes, .. } = producer {
                for cte in &mut self.ctes[ctes.clone()] {
                    each_expression(&mut cte.body, &mut |expr| inputs.extend(expr.columns()));
                }
            }
        }
        inputs
    }

    /// Rewrites the expressions of all that waits at this level, within subqueries too.
    pub(super) fn rewrite_pending(&mut self, visit: &mut dyn FnMut(&mut Expr)) {
        let level = self.frame.levels.last_mut().expect("expressions are bound within a level");
        for producer in level.pending.producers.values_mut() {
            producer.inputs(visit);
            if let Producer::Subquery { node, ctes, .. } = producer {
                each_expression(node, visit);
                self.ctes[ctes.clone()].iter_mut().for_each(|cte| each_expression(&mut cte.body, visit));
            }
        }
    }

    /// Binds a subquery, or a call that may become one. Written again, it gives the same column, so that
    /// `GROUP BY`, `DISTINCT` and `ORDER BY` know it for the same.
    pub(super) fn repeatable(
        &mut self,
        syntax: &dyn Display,
        bind: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        if !matches!(self.level().clause, Clause::Output | Clause::Grouped(_) | Clause::Rows("GROUP BY")) {
            return bind(self);
        }
        let (text, first) = (syntax.to_string(), self.level().pending.added);
        if let Some((_, value)) = self.level().pending.repeatable.get(&text).cloned() {
            if self.frame.recording.is_some() {
                // Stored text needs the meaning of every name in it.
                bind(self)?;
                self.level().pending.producers.split_off(&first);
            }
            return Ok(value);
        }
        let value = bind(self)?;
        let pending = &mut self.level().pending;
        let mut producers = pending.producers.range_mut(first..).peekable();
        let stable = |producer: &mut Producer| {
            matches!(producer, Producer::Subquery { .. }) && !producer.is_volatile()
        };
        if producers.peek().is_some()
            && producers.all(|(_, producer)| stable(producer))
            && value.volatility() != Volatility::Volatile
        {
            pending.repeatable.insert(text, (first, value.clone()));
        }
        Ok(value)
    }

    /// Binds a part of an expression that is evaluated only where `reached` is true.
    pub(super) fn guarded(
        &mut self,
        reached: impl Fn() -> Expr,
        bind: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let (first, aggregates) = (self.level().pending.added, self.level().aggregates.len());
        let part = bind(self)?;
        let level = self.frame.levels.last_mut().expect("expressions are bound within a level");
        // An aggregate's arguments are evaluated for every row, whatever surrounds it.
        if level.aggregates.len() == aggregates {
            level.pending.guard(first, &mut self.ids, reached);
        }
        Ok(part)
    }

    /// An expression that may be copied, and gives the same value each time.
    pub(super) fn share(&mut self, expr: Expr) -> Result<Expr> {
        let large = expr.walk().nth(MAX_COPIED_NODES).is_some();
        if !large && expr.volatility() != Volatility::Volatile {
            return Ok(expr);
        }
        if let Clause::Bare(place) = self.level().clause {
            let too_large = expr.walk().nth(100 * MAX_COPIED_NODES).is_some();
            return if too_large {
                Err(Error::unsupported(format!("so large an expression in {place}")))
            } else {
                Ok(expr)
            };
        }
        let column = self.ids.column(expr.ty.clone());
        self.level().pending.add(Producer::Value(column.id, expr));
        Ok(column.expr())
    }
}

/// Makes a subquery read, in place of the outer columns that `reached` tests, copies that are NULL unless it is true.
fn mask(node: &mut Node, masks: &mut Vec<(ColumnId, Expr)>, reached: &Expr, ids: &mut ColumnIds) {
    let masked = |value: Expr| {
        Expr::new(
            ExprKind::Case,
            vec![reached.clone(), value.clone(), Expr::null(value.ty.clone())],
            value.ty,
        )
    };
    masks.iter_mut().for_each(|(_, mask)| *mask = masked(mask.clone()));
    let (tested, mut copies): (Vec<ColumnId>, HashMap<ColumnId, ColumnId>) =
        (reached.columns().collect(), HashMap::default());
    let mut replace = |expr: &mut Expr| {
        if let Some(id) = expr.as_column().filter(|id| tested.contains(id)) {
            let copy =
                copies.entry(id).or_insert_with(|| masks.push_mut((ids.fresh(), masked(expr.clone()))).0);
            expr.kind = ExprKind::Column(*copy);
        }
    };
    each_expression(node, &mut |expr| expr.rewrite(&mut replace));
}

fn has_one_row_at_most(mut node: &Node) -> bool {
    loop {
        match &node.operator {
            Operator::Project(_) | Operator::Filter(_) => node = &node.inputs[0],
            Operator::Aggregate(aggregate) => return aggregate.keys.is_empty() && aggregate.sets.is_none(),
            Operator::Values { rows, .. } => return rows.len() <= 1,
            Operator::Limit { count: Some(count), ties, .. } => {
                return ties.is_empty() && *count == Expr::bigint(1);
            }
            _ => return false,
        }
    }
}

/// Attaches one producer, with those of `later` that can run in the same operator.
fn attach(node: Node, producer: Producer, later: &mut Vec<Producer>) -> Node {
    match producer {
        Producer::Subquery { kind, node: right, guard, masks, .. } => {
            node.project(masks).join(kind, *right, guard)
        }
        Producer::Value(id, expr) => node.project(vec![(id, expr)]),
        Producer::Window(mut window) => {
            let mut unready = vec![];
            later.retain_mut(|other| {
                let ready = !other.columns().iter().any(|column| unready.contains(column));
                match other {
                    Producer::Window(other)
                        if ready && other.partition == window.partition && other.order == window.order =>
                    {
                        window.calls.append(&mut other.calls);
                        return false;
                    }
                    _ => unready.extend(defined(other)),
                }
                true
            });
            node.then(Operator::Window(window))
        }
        Producer::Set(call) => expand(node, call, later),
    }
}

/// Set-returning functions advance together, unless one is another's argument.
fn expand(mut node: Node, first: TableCall, later: &mut Vec<Producer>) -> Node {
    let mut unready: Vec<ColumnId> = first.columns.iter().map(|column| column.id).collect();
    let mut calls = vec![first];
    for mut other in std::mem::take(later) {
        let ready = !other.columns().iter().any(|column| unready.contains(column));
        if !ready || matches!(other, Producer::Set(_)) {
            unready.extend(defined(&other));
        }
        match other {
            Producer::Set(call) if ready => calls.push(call),
            other if ready => node = attach(node, other, &mut vec![]),
            other => later.push(other),
        }
    }
    node.then(Operator::Expand { calls, ordinality: None })
}

fn defined(producer: &Producer) -> Vec<ColumnId> {
    match producer {
        Producer::Subquery { columns, .. } => columns.clone(),
        Producer::Value(id, _) => vec![*id],
        Producer::Window(window) => window.calls.iter().map(|(id, _)| *id).collect(),
        Producer::Set(call) => call.columns.iter().map(|column| column.id).collect(),
    }
}
