//! Makes the leaves of a join graph smaller before they are joined.

use damson_expr::Expr;
use damson_expr::aggregate::{AggregateCall, AggregateFunction};
use damson_plan::logical::JoinKind;
use damson_plan::sliced::Stage;
use damson_types::Result;
use damson_types::ids::ColumnId;

use super::graph::{Correction, Graph, Inputs, members};
use super::{Part, Parts};
use crate::estimate::Estimator;
use crate::forms::merging_keys;
use crate::physical::{Candidates, Planner, cost};
use crate::scalar::{self, equal, equality_sides, is_volatile};
use crate::tree::{Aggregate, Node, Operator, rename, visit_call};

/// An aggregate is first joined to another leaf if that has at most this share of its key's values.
const REDUCING_SHARE: f64 = 0.2;
/// A leaf is aggregated before its joins if that leaves at most this share of the rows that they would return.
const EARLY_SHARE: f64 = 0.25;

impl Planner<'_> {
    /// Plans the aggregates and windows among the leaves last, so that the others can limit their groups.
    pub(super) fn plan_leaves(&mut self, mut parts: Parts) -> Result<Inputs> {
        parts.hash_alternatives(&mut self.ids)?;
        let Parts { mut leaves, terms } = parts;
        let is_aggregate: Vec<bool> =
            leaves.iter_mut().map(|part| grouping(&mut part.node).is_some()).collect();
        let (mut planned, mut corrections): (Vec<Candidates>, _) = (vec![vec![]; leaves.len()], vec![]);
        for (place, part) in leaves.iter_mut().enumerate().filter(|(place, _)| !is_aggregate[*place]) {
            planned[place] =
                self.plan(if is_aggregate.contains(&true) { part.node.clone() } else { part.node.take() })?;
        }
        for place in (0..leaves.len()).filter(|place| is_aggregate[*place]) {
            let keys = equated(&leaves, &terms, place);
            let may_reduce_another = is_aggregate[place + 1..].contains(&true);
            let mut node =
                if may_reduce_another { leaves[place].node.clone() } else { leaves[place].node.take() };
            if let Some(aggregate) = grouping(&mut node) {
                let reduced = self.reduce(aggregate, &keys, &leaves, &planned);
                corrections.extend(reduced.map(|(by, share)| Correction {
                    earlier: 1 << by,
                    later: 1 << place,
                    factor: 1.0 / share,
                }));
            }
            planned[place] = self.plan(node)?;
        }
        Ok(Inputs {
            leaves: planned.into_iter().zip(leaves.into_iter().map(|part| part.attachment)).collect(),
            terms,
            corrections,
        })
    }

    /// Keeps from an aggregate's input only the groups that a small leaf can match. Returns that leaf, and the
    /// share that is kept.
    fn reduce(
        &mut self,
        aggregate: &mut Node,
        equalities: &[(Expr, Expr)],
        leaves: &[Part],
        planned: &[Candidates],
    ) -> Option<(usize, f64)> {
        let keys = group_keys(&aggregate.operator);
        let input_rows = self.scanned_rows(aggregate);
        let mut best: Option<(f64, &Expr, Expr, usize)> = None;
        for (id, key) in keys.into_iter().filter(|(_, key)| !is_volatile(key)) {
            for other in equal_to(Expr::column(id, key.ty.clone()), equalities) {
                let has_it = |plans: &Candidates| {
                    plans.first().is_some_and(|plan| {
                        plan.node.columns.read_by(&other) && plan.node.columns.covers(&other)
                    })
                };
                let Some(place) = planned.iter().position(has_it) else { continue };
                let (node, plan) = (&leaves[place].node, &planned[place][0]);
                // A comparison of the other key with a constant has been carried to this one already.
                let is_restricted =
                    key.as_column().is_some_and(|id| !aggregate.inputs[0].facts(id).is_empty());
                let domain = if is_restricted { Estimator::domain } else { Estimator::whole_domain };
                let share =
                    self.estimator.values(&other, plan.rows) / domain(&self.estimator, &other, plan.rows);
                let pays =
                    share <= REDUCING_SHARE && plan.cost + cost::motion(plan.rows, 1.0) < 4.0 * input_rows;
                if pays
                    && best.as_ref().is_none_or(|(least, ..)| share < *least)
                    && node.is_repeatable()
                    && node.is_closed()
                {
                    best = Some((share, key, other, place));
                }
            }
        }
        let (share, key, mut other, place) = best?;
        let (copy, renamed) = leaves[place].node.renumbered(&mut self.ids);
        rename(&mut other, &renamed);
        let condition = vec![equal(key.clone(), other)];
        aggregate.inputs[0] = aggregate.inputs[0].take().join(JoinKind::Semi, copy, condition);
        Some((place, share))
    }

    fn scanned_rows(&self, node: &Node) -> f64 {
        let tables = crate::partition::leaves_read(self.context.catalog, node);
        tables.into_iter().map(|table| self.stored_rows(table)).sum()
    }

    /// Runs a first stage of the aggregate on the one leaf that its calls read, if that shrinks the leaf much
    /// (Yan and Larson, "Eager Aggregation and Lazy Aggregation", 1995).
    pub(super) fn aggregate_early(&mut self, graph: &mut Graph, aggregate: &mut Aggregate) {
        let result_rows = graph.rows(graph.all());
        let Some(place) = members(graph.all())
            .filter(|&place| can_aggregate(graph, place, aggregate))
            .max_by(|a, b| graph.leaf_rows(*a).total_cmp(&graph.leaf_rows(*b)))
        else {
            return;
        };
        let (rows, readers) = (graph.leaf_rows(place), graph.expressions().chain(aggregate.key_exprs()));
        let Some(keys) = merging_keys(readers, |id| graph.columns(place).contains(id)) else { return };
        let groups = self.estimator.groups(keys.iter().map(|(_, key)| key), rows);
        let shares = self.shares(graph.leaves[place].candidates[0].distribution);
        let made = crate::estimate::drawn(groups, rows / shares) * shares;
        if keys.is_empty() || rows < 10.0 * cost::LIGHT_ROWS || made > EARLY_SHARE * rows.min(result_rows) {
            return;
        }
        let calls = aggregate
            .calls
            .iter()
            .filter(|(_, call)| call.function != AggregateFunction::First)
            .cloned()
            .collect();
        let Some((partial, last)) = self.split_early(&Aggregate { keys, calls }) else { return };
        aggregate.calls.retain(|(_, call)| call.function == AggregateFunction::First);
        aggregate.calls.extend(last.calls);
        for plan in &mut graph.leaves[place].candidates {
            // The graph has its own names for hash keys, and all that it uses are among the group keys.
            let distribution = plan.distribution;
            let is_kept = |key| {
                graph.classes.iter().any(|class| class.key == key)
                    || partial.keys.iter().any(|(id, _)| self.equivalence.same(*id, key))
            };
            let staged = self.stage(plan.clone().once(), partial.clone(), Stage::Partial, made);
            let distribution = if distribution.is_divided() {
                distribution.map_key(|key| is_kept(key).then_some(key))
            } else {
                staged.distribution
            };
            *plan = crate::physical::Candidate { distribution, ..staged };
        }
        if let Some(attachment) = &mut graph.leaves[place].attachment {
            attachment.factor = (attachment.factor * made / rows).max(1.0);
        }
    }

    /// A first stage that may run before a join, and the stage that combines its results.
    pub(super) fn split_early(&mut self, aggregate: &Aggregate) -> Option<(Aggregate, Aggregate)> {
        let (mut first, last) = self.split(aggregate)?;
        for (_, call) in &mut first.calls {
            call.function = call.tentative()?;
        }
        Some((first, last))
    }
}

/// Whether a call's arguments may be computed once for all of a row's matches, and for rows that have none.
pub(super) fn can_run_early(call: &AggregateCall) -> bool {
    let mut is_safe = true;
    visit_call(call, &mut |expr| is_safe &= !is_volatile(expr) && scalar::cannot_fail(expr));
    is_safe
}

fn can_aggregate(graph: &Graph, place: usize, aggregate: &Aggregate) -> bool {
    let (columns, attachment) = (graph.columns(place), graph.leaves[place].attachment.as_ref());
    let fits = |call: &AggregateCall| {
        let (mut reads_only_it, mut reads_it) = (true, false);
        visit_call(call, &mut |expr| {
            reads_only_it &= columns.covers(expr);
            reads_it |= columns.read_by(expr);
        });
        // A row that an outer join extends with NULLs has no partial results, so it must count for nothing.
        let skips_nulls = || {
            !matches!(call.function, AggregateFunction::Other(_))
                && call.args.first().is_some_and(|arg| scalar::is_null_with(arg, columns))
        };
        if call.function == AggregateFunction::First {
            !reads_it
        } else {
            reads_only_it && can_run_early(call) && (attachment.is_none() || skips_nulls())
        }
    };
    !graph.has_full_join()
        && attachment.is_none_or(|join| join.kind == JoinKind::Left)
        && !graph.expressions().chain(aggregate.key_exprs()).any(is_volatile)
        && aggregate.calls.iter().all(|(_, call)| fits(call))
}

/// The columns by which an aggregate or a window treats groups of rows apart, and what computes each from its input.
fn group_keys(operator: &Operator) -> Vec<(ColumnId, &Expr)> {
    match operator {
        Operator::Aggregate(aggregate) => aggregate.keys.iter().map(|(id, key)| (*id, key)).collect(),
        Operator::Window(window) => {
            window.partition.iter().filter_map(|key| Some((key.as_column()?, key))).collect()
        }
        _ => vec![],
    }
}

/// The aggregate or window with keys that a leaf is, below any filters and projections.
fn grouping(node: &mut Node) -> Option<&mut Node> {
    match &node.operator {
        operator if !group_keys(operator).is_empty() => Some(node),
        Operator::Filter(_) | Operator::Project(_) => grouping(&mut node.inputs[0]),
        _ => None,
    }
}

/// The equalities that hold wherever a row of the leaf at `place` adds to the result.
fn equated(leaves: &[Part], terms: &[Expr], place: usize) -> Vec<(Expr, Expr)> {
    let conditions = leaves.iter().enumerate().filter_map(|(other, part)| match &part.attachment {
        Some((kind, condition)) if other == place || *kind == JoinKind::Semi => {
            (*kind != JoinKind::Full).then_some(condition)
        }
        _ => None,
    });
    let is_attached = leaves[place].attachment.is_some();
    let is_full = leaves.iter().any(|part| matches!(part.attachment, Some((JoinKind::Full, _))));
    let own = leaves[place].node.columns();
    // A term above an outer join also sees the rows that have no match.
    let terms = terms.iter().filter(|term| !(is_full || is_attached && own.read_by(term)));
    conditions.flatten().chain(terms).flat_map(equality_sides).map(|(a, b)| (a.clone(), b.clone())).collect()
}

/// All that the equalities make equal to `expr`.
fn equal_to(expr: Expr, equalities: &[(Expr, Expr)]) -> Vec<Expr> {
    let (mut found, mut next) = (vec![expr], 0);
    while next < found.len() {
        for (from, to) in equalities {
            if *from == found[next] && !found.contains(to) {
                found.push(to.clone());
            }
        }
        next += 1;
    }
    found.split_off(1)
}
