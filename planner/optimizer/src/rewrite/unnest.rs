//! Removes correlation from joins, after Neumann and Kemper, "Unnesting Arbitrary Queries" (2015).
//!
//! A right input that reads outer columns becomes one that has its rows for all their values at once, in
//! columns called bindings. The values come from the domain, which is the distinct values on the left, or
//! from an inner column that a condition equates to the outer one. Rows for other values do no harm: they
//! never join back.

use damson_expr::{Arithmetic, CastKind, Comparison, Expr, ExprKind};
use damson_plan::logical::{Column, ColumnIds, JoinKind, Mapping};
use damson_types::ids::ColumnId;
use damson_types::{Error, Result, Type};

use crate::column_set::ColumnSet;
use crate::forms;
use crate::lower::numbering;
use crate::scalar::{
    self, arithmetic, cannot_fail, coalesce, equality_sides, inline, is_volatile, not_null, rejects_nulls,
};
use crate::tree::{Aggregate, Forest, Limit, Node, Operator, Shared, check_size, deep};

pub fn is_correlated(root: &Node) -> bool {
    root.walk().any(|node| {
        matches!(node.operator, Operator::Join { .. }) && node.inputs[1].reads_any(&node.inputs[0].columns())
    })
}

pub fn unnest(forest: &mut Forest) -> Result<()> {
    let mut unnester =
        Unnester { ids: std::mem::take(&mut forest.ids), first_shared: forest.shared.len(), shared: vec![] };
    for plan in forest.subplans() {
        plan.root = unnester.visit(plan.root.take())?;
    }
    forest.ids = unnester.ids;
    forest.shared.extend(unnester.shared);
    Ok(())
}

struct Unnester {
    ids: ColumnIds,
    first_shared: usize,
    shared: Vec<Shared>,
}

/// The correlation that is being removed.
struct Scope<'a> {
    left: &'a mut Node,
    outer: Vec<Column>,
    outer_set: ColumnSet,
    /// The outer columns that the right input reads only once, if it never merges the bindings of two inputs.
    read_once: ColumnSet,
    /// The outer columns that hold the text of others, to keep apart equal values whose form the right input shows.
    texts: ColumnSet,
    /// The work tables that have been given bindings.
    work_tables: Vec<u32>,
    /// Conditions on the outer columns alone, without which the rows that are being bound would be dropped above.
    gates: Vec<Expr>,
}

/// A node with a binding for each outer column.
struct Bound {
    node: Node,
    bindings: Vec<Binding>,
}

#[derive(Clone)]
struct Binding {
    column: Column,
    /// There are no rows for an outer NULL, and rows whose binding is NULL mean nothing.
    strict: bool,
}

impl Binding {
    fn matches(&self, value: Expr) -> Expr {
        value.compare(if self.strict { Comparison::Equal } else { Comparison::Same }, self.column.expr())
    }
}

impl Bound {
    fn values(&self) -> impl Iterator<Item = Expr> {
        self.bindings.iter().map(|binding| binding.column.expr())
    }

    fn matches(&self, values: impl Iterator<Item = Expr>) -> Vec<Expr> {
        self.bindings.iter().zip(values).map(|(binding, value)| binding.matches(value)).collect()
    }

    /// Drops the rows that mean nothing, so that NULL bindings may match.
    fn lenient(mut self) -> Bound {
        let strict = self.bindings.iter().filter(|binding| binding.strict);
        self.node = self.node.filter(strict.map(|binding| not_null(binding.column.expr())).collect());
        self.bindings.iter_mut().for_each(|binding| binding.strict = false);
        self
    }
}

impl Scope<'_> {
    fn reaches(&self, node: &Node) -> bool {
        node.reads_any(&self.outer_set) || node.walk().any(|node| self.is_bound_work_table(node))
    }

    fn is_bound_work_table(&self, node: &Node) -> bool {
        matches!(&node.operator, Operator::WorkTable { work_table, .. } if self.work_tables.contains(work_table))
    }

    fn definitions(&self, bindings: &[Binding]) -> Vec<(ColumnId, Expr)> {
        self.outer.iter().zip(bindings).map(|(outer, binding)| (outer.id, binding.column.expr())).collect()
    }

    /// Makes an operator read bindings in place of outer columns.
    fn rebind(&self, operator: &mut Operator, bindings: &[Binding]) {
        let definitions = self.definitions(bindings);
        operator.rewrite_exprs(&mut |expr| inline(expr, &definitions));
    }
}

impl Unnester {
    fn visit(&mut self, node: Node) -> Result<Node> {
        let mut inputs =
            deep(|| node.inputs.into_iter().map(|input| self.visit(input)).collect::<Result<Vec<_>>>())?;
        match node.operator {
            Operator::Join { kind, condition } => {
                let (right, left) = (inputs.remove(1), inputs.remove(0));
                self.join(left, kind, right, condition)
            }
            operator => Ok(Node { operator, inputs }),
        }
    }

    fn join(
        &mut self,
        mut left: Node,
        mut kind: JoinKind,
        mut right: Node,
        mut condition: Vec<Expr>,
    ) -> Result<Node> {
        let outer = left.columns();
        if matches!(kind, JoinKind::Left | JoinKind::Single) && condition.is_empty() && has_one_row(&right) {
            kind = JoinKind::Inner;
        }
        if kind == JoinKind::Inner
            && matches!(&right.operator, Operator::Values { rows, .. } if *rows == [vec![]])
        {
            return Ok(left.filter(condition));
        }
        if let JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { test: None, .. } = kind {
            let mut read = ColumnSet::default();
            condition.iter().for_each(|term| read.add_reads(term));
            drop_unread_outer_joins(&mut right, read);
        }
        if !right.reads_any(&outer) {
            return Ok(left.join(kind, right, condition));
        }
        if only_filters_read(&right, &outer) {
            condition.extend(take_filters(&mut right, &outer));
            return Ok(left.join(kind, right, condition));
        }
        match (&mut kind, right.operator) {
            (
                JoinKind::Inner,
                operator @ (Operator::Project(_) | Operator::Filter(_) | Operator::Expand { .. }),
            ) => Ok(self.join(left, kind, right.inputs.remove(0), vec![])?.then(operator).filter(condition)),
            (JoinKind::Inner, Operator::Values { columns, rows }) => {
                let ids = columns.iter().map(|column| column.id).collect();
                Ok(left.then(Operator::Repeat { ids, variants: rows }).filter(condition))
            }
            (JoinKind::Inner, Operator::Aggregate(aggregate)) if aggregate.keys.is_empty() => {
                let mut right = right.inputs.remove(0).then(Operator::Aggregate(aggregate));
                let mut scope = self.scope(&mut left, &mut right);
                let input = self.bind(right.inputs.remove(0), &mut scope)?;
                scope.rebind(&mut right.operator, &input.bindings);
                let values: Vec<Expr> = scope.outer.iter().map(Column::expr).collect();
                let Operator::Aggregate(aggregate) = right.operator else { unreachable!("it was just made") };
                Ok(self.aggregate_for_each(left, values, input, aggregate)?.filter(condition))
            }
            (JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { .. }, Operator::Project(columns))
                if !columns.iter().any(|(_, expr)| is_volatile(expr)) =>
            {
                let test = if let JoinKind::Mark { test, .. } = &mut kind { test.as_mut() } else { None };
                condition.iter_mut().chain(test).for_each(|term| inline(term, &columns));
                self.join(left, kind, right.inputs.remove(0), condition)
            }
            (_, operator) => {
                let mut right = Node { operator, inputs: right.inputs };
                let mut scope = self.scope(&mut left, &mut right);
                let bound = self.bind(right, &mut scope)?;
                condition.extend(bound.matches(scope.outer.iter().map(Column::expr)));
                Ok(left.join(kind, bound.node, condition))
            }
        }
    }

    /// Finds the outer columns. One that is read within a widening cast is cast on the left, so that an equality
    /// with it can bind it.
    fn scope<'a>(&mut self, left: &'a mut Node, right: &mut Node) -> Scope<'a> {
        let available = left.columns();
        let (mut casts, mut outer, mut repeated) =
            (Vec::<(ColumnId, Expr)>::new(), vec![], ColumnSet::default());
        let mut note = |part: &mut Expr| {
            let is_outer =
                scalar::without_widening(part).as_column().is_some_and(|id| available.contains(id));
            if is_outer && matches!(part.kind, ExprKind::Cast(_)) {
                let id =
                    casts.iter().find(|(_, cast)| cast == part).map(|(id, _)| *id).unwrap_or_else(|| {
                        casts.push((self.ids.fresh(), part.clone()));
                        casts[casts.len() - 1].0
                    });
                *part = Expr::column(id, part.ty.clone());
            }
            if let (true, Some(id)) = (is_outer, part.as_column()) {
                let column = Column { id, ty: part.ty.clone() };
                if outer.contains(&column) { repeated.insert(id) } else { outer.push(column) }
            }
            is_outer
        };
        right
            .rewrite(&mut |node| node.operator.rewrite_exprs(&mut |expr| rewrite_outermost(expr, &mut note)));
        let mut shown = ColumnSet::default();
        for node in right.walk() {
            node.operator.visit_exprs(&mut |expr| forms::shown_by(expr).for_each(|id| shown.insert(id)));
        }
        let text = |column: &Column| (self.ids.fresh(), column.expr().cast(Type::Text, CastKind::Explicit));
        let texts: Vec<_> = outer.iter().filter(|column| shown.contains(column.id)).map(text).collect();
        outer.extend(texts.iter().map(|&(id, _)| Column { id, ty: Type::Text }));
        let text_ids = texts.iter().map(|(id, _)| *id).collect();
        *left = left.take().project(casts).project(texts);
        let ids = || outer.iter().map(|column| column.id);
        let merges = right.walk().any(|node| {
            matches!(
                node.operator,
                Operator::Union(_) | Operator::Recursive { .. } | Operator::Join { kind: JoinKind::Full, .. }
            )
        });
        let (outer_set, read_once) =
            (ids().collect(), ids().filter(|id| !merges && !repeated.contains(*id)).collect());
        Scope { left, outer, outer_set, read_once, texts: text_ids, work_tables: vec![], gates: vec![] }
    }

    fn bind(&mut self, node: Node, scope: &mut Scope) -> Result<Bound> {
        check_size(&self.ids)?;
        if only_filters_read(&node, &scope.outer_set)
            && !node.walk().any(|node| scope.is_bound_work_table(node))
        {
            return Ok(self.bind_filters(node, scope));
        }
        if matches!(node.operator, Operator::Aggregate(_) | Operator::Limit(_) | Operator::Window(_))
            && scope.work_tables.is_empty()
        {
            let mut read = scope.outer.clone();
            read.retain(|outer| {
                scope.texts.contains(outer.id) || node.reads_any(&ColumnSet::from_iter([outer.id]))
            });
            if read.len() < scope.outer.len() {
                return deep(|| self.bind_some(node, read, scope));
            }
        }
        deep(|| self.bind_operator(node, scope))
    }

    /// Computes a node only for the values of the outer columns that it reads, and joins the others to its result.
    fn bind_some(&mut self, node: Node, read: Vec<Column>, scope: &mut Scope) -> Result<Bound> {
        let outer_set: ColumnSet = read.iter().map(|outer| outer.id).collect();
        let gates = scope.gates.iter().filter(|gate| outer_set.covers(gate)).cloned().collect();
        let mut narrow = Scope {
            left: &mut *scope.left,
            outer: read.clone(),
            outer_set,
            read_once: scope.read_once.clone(),
            texts: scope.texts.clone(),
            work_tables: vec![],
            gates,
        };
        let (part, domain) = (self.bind_operator(node, &mut narrow)?, self.domain(scope));
        let (mut condition, definitions) =
            (part.matches(read.iter().map(Column::expr)), scope.definitions(&domain.bindings));
        condition.iter_mut().for_each(|term| inline(term, &definitions));
        Ok(Bound { node: join_in_order(domain.node, part.node, condition), bindings: domain.bindings })
    }

    fn bind_operator(&mut self, node: Node, scope: &mut Scope) -> Result<Bound> {
        let Node { mut operator, mut inputs } = node;
        match operator {
            Operator::Join { kind, condition } => {
                let (right, left) = (inputs.remove(1), inputs.remove(0));
                return self.bind_join(left, Operator::Join { kind, condition }, right, scope);
            }
            Operator::Union(ref mut mapping) | Operator::Recursive { ref mut mapping, .. } => {
                let bindings = self.fresh_bindings(scope);
                mapping.columns.extend(bindings.iter().map(|binding| binding.column.clone()));
                return Ok(Bound { node: self.bind_branches(operator, inputs, scope)?, bindings });
            }
            Operator::WorkTable { ref mut columns, .. } => {
                let bindings = self.fresh_bindings(scope);
                columns.extend(bindings.iter().map(|binding| binding.column.clone()));
                return Ok(Bound { node: Node::leaf(operator), bindings });
            }
            Operator::Values { columns, rows } => {
                operator = Operator::Repeat {
                    ids: columns.iter().map(|column| column.id).collect(),
                    variants: rows,
                };
                inputs.push(Node::unit());
            }
            Operator::Change(_) => return Err(Error::unsupported("FOR UPDATE in a correlated subquery")),
            _ => {}
        }
        let mut input = self.bind(inputs.remove(0), scope)?;
        scope.rebind(&mut operator, &input.bindings);
        match &mut operator {
            Operator::Aggregate(aggregate) if aggregate.keys.is_empty() => {
                let domain = self.domain(scope);
                let values = domain.values().collect();
                let node = self.aggregate_for_each(domain.node, values, input, std::mem::take(aggregate))?;
                return Ok(Bound { node, bindings: domain.bindings });
            }
            Operator::Aggregate(aggregate) => self.group_by_bindings(aggregate, &mut input.bindings),
            Operator::Window(window) => window.partition.extend(input.values()),
            Operator::Limit(limit) => return Ok(self.limit_each(input, limit)),
            _ => {}
        }
        Ok(Bound { node: input.node.then(operator), bindings: input.bindings })
    }

    fn fresh_bindings(&mut self, scope: &Scope) -> Vec<Binding> {
        scope
            .outer
            .iter()
            .map(|outer| Binding { column: self.ids.column(outer.ty.clone()), strict: false })
            .collect()
    }

    fn group_by_bindings(&mut self, aggregate: &mut Aggregate, bindings: &mut [Binding]) {
        for binding in bindings {
            let value = binding.column.expr();
            binding.column.id = self.ids.fresh();
            aggregate.keys.push((binding.column.id, value));
        }
    }

    /// Adds an aggregate without keys to each row of `left`, also to those for which it has no input.
    fn aggregate_for_each(
        &mut self,
        left: Node,
        values: Vec<Expr>,
        mut input: Bound,
        mut aggregate: Aggregate,
    ) -> Result<Node> {
        let mut results = vec![];
        for (id, call) in &mut aggregate.calls {
            let empty = scalar::empty_result(call)?;
            if !empty.is_null() {
                let found = self.ids.column(call.ty.clone());
                let result = coalesce(found.expr(), Expr::constant(empty, call.ty.clone()));
                results.push((std::mem::replace(id, found.id), result));
            }
        }
        self.group_by_bindings(&mut aggregate, &mut input.bindings);
        let condition = input.matches(values.into_iter());
        Ok(left
            .join(JoinKind::Left, input.node.then(Operator::Aggregate(aggregate)), condition)
            .project(results))
    }

    fn limit_each(&mut self, input: Bound, limit: &Limit) -> Bound {
        let number = self.ids.column(Type::Int8);
        let (order, partition) = (input.node.order().to_vec(), input.values().collect());
        let offset = limit.offset.clone().map(|offset| coalesce(offset, Expr::bigint(0)));
        let mut condition =
            Vec::from_iter(offset.clone().map(|offset| number.expr().compare(Comparison::Greater, offset)));
        if let Some(count) = limit.count.clone() {
            let place = offset
                .map_or(number.expr(), |offset| arithmetic(number.expr(), Arithmetic::Subtract, offset));
            condition
                .push(Expr::any([count.clone().null_test(), place.compare(Comparison::LessOrEqual, count)]));
        }
        let node = numbering(input.node, number.id, partition, order.clone(), !limit.ties.is_empty())
            .filter(condition);
        Bound { node: node.then(Operator::Sort(order)), bindings: input.bindings }
    }

    fn bind_join(&mut self, left: Node, mut join: Operator, right: Node, scope: &mut Scope) -> Result<Bound> {
        let Operator::Join { kind, condition } = &mut join else { unreachable!("only joins come here") };
        let (bindings, inputs, mut merged) =
            if *kind == JoinKind::Inner && !scope.reaches(&left) && scope.reaches(&right) {
                let right = self.bind(right, scope)?;
                (right.bindings, vec![left, right.node], vec![])
            } else if *kind == JoinKind::Full {
                let (left, right) = (self.bind(left, scope)?.lenient(), self.bind(right, scope)?.lenient());
                condition.extend(right.matches(left.values()));
                let merged: Vec<Expr> =
                    left.values().zip(right.values()).map(|(left, right)| coalesce(left, right)).collect();
                (left.bindings, vec![left.node, right.node], merged)
            } else {
                let gates = [scope.gates.clone(), gates_of(&left, &scope.outer_set)].concat();
                let left = self.bind(left, scope)?;
                let right = if scope.reaches(&right) {
                    let earlier = std::mem::replace(&mut scope.gates, gates);
                    let right = self.bind(right, scope)?;
                    scope.gates = earlier;
                    condition.extend(right.matches(left.values()));
                    right.node
                } else {
                    right
                };
                (left.bindings, vec![left.node, right], vec![])
            };
        scope.rebind(&mut join, &bindings);
        let node = Node { operator: join, inputs };
        if merged.is_empty() {
            return Ok(Bound { node, bindings });
        }
        let bindings = self.fresh_bindings(scope);
        let definitions = bindings.iter().map(|binding| binding.column.id).zip(merged.drain(..)).collect();
        Ok(Bound { node: node.project(definitions), bindings })
    }

    fn bind_branches(
        &mut self,
        mut operator: Operator,
        inputs: Vec<Node>,
        scope: &mut Scope,
    ) -> Result<Node> {
        if let Operator::Recursive { work_table, .. } = operator {
            scope.work_tables.push(work_table);
        }
        let (Operator::Union(Mapping { inputs: rows, .. })
        | Operator::Recursive { mapping: Mapping { inputs: rows, .. }, .. }) = &mut operator
        else {
            unreachable!("only unions and recursions have branches")
        };
        let mut branches = vec![];
        for (input, values) in inputs.into_iter().zip(rows) {
            let bound = self.bind(input, scope)?.lenient();
            let definitions = scope.definitions(&bound.bindings);
            values.iter_mut().for_each(|value| inline(value, &definitions));
            values.extend(bound.values());
            branches.push(bound.node);
        }
        Ok(Node { operator, inputs: branches })
    }

    /// Binds a node in which only liftable conditions read outer columns.
    fn bind_filters(&mut self, mut node: Node, scope: &mut Scope) -> Bound {
        let mut condition = take_filters(&mut node, &scope.outer_set);
        let equated = |outer: &Column| {
            // A value of another scale or length may stand for the outer one in its own equality only.
            let fits = |value: &Expr| value.ty == outer.ty || scope.read_once.contains(outer.id);
            condition.iter().enumerate().find_map(|(place, term)| {
                let mut sides =
                    equality_sides(term).filter(|(column, _)| column.as_column() == Some(outer.id));
                let (_, value) = sides.find(|(_, value)| !scope.outer_set.read_by(value) && fits(value))?;
                Some((place, value.clone()))
            })
        };
        let mut bound = match scope.outer.iter().map(equated).collect::<Option<Vec<(usize, Expr)>>>() {
            Some(equalities) => {
                equalities.iter().for_each(|(place, _)| condition[*place] = Expr::boolean(true));
                let (mut bindings, mut definitions) = (vec![], vec![]);
                for (_, value) in equalities {
                    let column = self.ids.column(value.ty.clone());
                    definitions.push((column.id, value));
                    bindings.push(Binding { column, strict: true });
                }
                Bound { node: node.project(definitions), bindings }
            }
            None => {
                let mut domain = self.domain(scope);
                for (binding, outer) in domain.bindings.iter_mut().zip(&scope.outer) {
                    binding.strict =
                        condition.iter().any(|term| rejects_nulls(term, &ColumnSet::from_iter([outer.id])));
                }
                Bound { node: join_in_order(domain.node, node, vec![]), bindings: domain.bindings }
            }
        };
        let definitions = scope.definitions(&bound.bindings);
        condition.iter_mut().for_each(|term| inline(term, &definitions));
        bound.node = bound.node.filter(condition);
        bound
    }

    /// The distinct values of the outer columns, or more.
    fn domain(&mut self, scope: &mut Scope) -> Bound {
        let mut source = &mut *scope.left;
        while keeps_left_values(&source.operator)
            && scope.outer.iter().all(|outer| source.inputs[0].columns().contains(outer.id))
        {
            source = &mut source.inputs[0];
        }
        if !source.is_repeatable() && source.is_closed() && !source.changes_tables() {
            self.shared.push(source.share(self.first_shared + self.shared.len(), &mut self.ids));
        }
        let (copy, renamed) = source.renumbered(&mut self.ids);
        let bindings = self.fresh_bindings(scope);
        let values = scope.outer.iter().map(|outer| Expr::column(renamed[&outer.id], outer.ty.clone()));
        let keys = bindings.iter().map(|binding| binding.column.id).zip(values).collect();
        let (mut gates, definitions) = (scope.gates.clone(), scope.definitions(&bindings));
        gates.iter_mut().for_each(|gate| inline(gate, &definitions));
        Bound {
            node: copy.then(Operator::Aggregate(Aggregate { keys, calls: vec![] })).filter(gates),
            bindings,
        }
    }
}

/// Keeps the node's sort in sight of a limit above it.
fn join_in_order(domain: Node, node: Node, condition: Vec<Expr>) -> Node {
    let order = node.order().to_vec();
    domain.join(JoinKind::Inner, node, condition).then(Operator::Sort(order))
}

/// The conditions on outer columns alone without which a node has no rows.
fn gates_of(node: &Node, outer: &ColumnSet) -> Vec<Expr> {
    let (mut gates, mut pending) = (vec![], vec![node]);
    while let Some(node) = pending.pop() {
        if let Operator::Filter(terms) | Operator::Join { kind: JoinKind::Inner, condition: terms } =
            &node.operator
        {
            gates.extend(terms.iter().filter(|term| outer.covers(term) && cannot_fail(term)).cloned());
        }
        pending.extend(&node.inputs[..liftable_inputs(&node.operator)]);
    }
    gates
}

/// Where it matters only whether a row exists, an outer join adds nothing but its columns.
fn drop_unread_outer_joins(mut node: &mut Node, mut read: ColumnSet) {
    loop {
        match &node.operator {
            Operator::Join { kind: JoinKind::Left, .. }
                if !read.intersects(&node.inputs[1].columns()) && !node.changes_tables() =>
            {
                *node = node.inputs.remove(0)
            }
            Operator::Filter(_) | Operator::Project(_) | Operator::Join { kind: JoinKind::Left, .. }
                if !node.operator.any_expr(&is_volatile) =>
            {
                node.operator.visit_exprs(&mut |expr| read.add_reads(expr));
                node = &mut node.inputs[0];
            }
            _ => return,
        }
    }
}

/// Offers each part of an expression to `rule`, but not the parts within one that it takes.
fn rewrite_outermost(expr: &mut Expr, rule: &mut dyn FnMut(&mut Expr) -> bool) {
    if !rule(expr) {
        expr.args.iter_mut().for_each(|arg| rewrite_outermost(arg, rule));
    }
}

/// Whether its first input has all the values that it has, and so can stand for it in a domain.
fn keeps_left_values(operator: &Operator) -> bool {
    match operator {
        Operator::Join { kind, .. } => !matches!(kind, JoinKind::Inner | JoinKind::Full),
        _ => matches!(
            operator,
            Operator::Project(_) | Operator::Sort(_) | Operator::Window(_) | Operator::Change(_)
        ),
    }
}

fn has_one_row(node: &Node) -> bool {
    match &node.operator {
        Operator::Aggregate(aggregate) => aggregate.keys.is_empty(),
        Operator::Values { rows, .. } => rows.len() == 1,
        Operator::Project(_) | Operator::Sort(_) => has_one_row(&node.inputs[0]),
        _ => false,
    }
}

/// How many of its first inputs a condition can be lifted out of.
fn liftable_inputs(operator: &Operator) -> usize {
    match operator {
        Operator::Join { kind: JoinKind::Inner, .. } => 2,
        Operator::Join { kind: JoinKind::Full, .. } => 0,
        Operator::Join { .. }
        | Operator::Filter(_)
        | Operator::Project(_)
        | Operator::Sort(_)
        | Operator::Expand { .. } => 1,
        _ => 0,
    }
}

/// Whether only conditions that can be lifted to the top read outer columns.
fn only_filters_read(node: &Node, outer: &ColumnSet) -> bool {
    let is_condition =
        matches!(node.operator, Operator::Filter(_) | Operator::Join { kind: JoinKind::Inner, .. });
    let (liftable, others) = node.inputs.split_at(liftable_inputs(&node.operator));
    (is_condition || !node.operator.any_expr(&|expr| outer.read_by(expr)))
        && !others.iter().any(|input| input.reads_any(outer))
        && deep(|| liftable.iter().all(|input| only_filters_read(input, outer)))
}

fn take_filters(node: &mut Node, outer: &ColumnSet) -> Vec<Expr> {
    let mut taken = vec![];
    node.rewrite(&mut |node| {
        if let Operator::Filter(condition) | Operator::Join { condition, .. } = &mut node.operator {
            taken.extend(condition.extract_if(.., |term| outer.read_by(term)));
        }
    });
    taken
}
