//! Aggregates: in place, after a motion, or in two stages around one.

use std::rc::Rc;

use damson_expr::Expr;
use damson_expr::aggregate::AggregateFunction;
use damson_plan::logical::Column;
use damson_plan::sliced::{self, Stage};
use damson_types::ids::ColumnId;
use damson_types::{Result, Type};

use super::distribution::Site;
use super::{Candidate, Candidates, Physical, Planner, Step, best_of_each, cost};
use crate::estimate::{Profile, drawn, width};
use crate::scalar::{equal, ignores_order, integer, is_volatile, restrict_call};
use crate::tree::{Aggregate, Node, visit_call};

impl Aggregate {
    pub(super) fn key_exprs(&self) -> impl Iterator<Item = &Expr> + Clone {
        self.keys.iter().map(|(_, key)| key)
    }

    /// Keys that read the results of these.
    fn result_keys(&self) -> Vec<(ColumnId, Expr)> {
        self.keys.iter().map(|(id, key)| (*id, Expr::column(*id, key.ty.clone()))).collect()
    }
}

impl Planner<'_> {
    pub(super) fn aggregate(&mut self, input: Node, mut aggregate: Aggregate) -> Result<Candidates> {
        let keys = aggregate.key_exprs().filter_map(Expr::as_column).collect();
        let inputs = self.wanting(keys, |planner| planner.aggregate_input(input, &mut aggregate))?;
        Ok(self.aggregate_all(inputs, aggregate))
    }

    pub(super) fn aggregate_all(&mut self, inputs: Candidates, mut aggregate: Aggregate) -> Candidates {
        // Keys are computed first, under their final ids, so that rows can move by them.
        let mut computed = vec![];
        for (id, key) in aggregate.keys.iter_mut().filter(|(id, key)| key.as_column() != Some(*id)) {
            let column = Expr::column(*id, key.ty.clone());
            computed.push((*id, std::mem::replace(key, column)));
        }
        let inputs: Candidates =
            inputs.into_iter().map(|input| self.project(input.unordered(), computed.clone())).collect();
        let rows = inputs[0].rows;
        let groups = self.estimator.groups(aggregate.key_exprs(), rows);
        let mut plans = vec![];
        for input in inputs {
            self.group(input, &aggregate, groups, &mut plans);
        }
        aggregate.keys.iter().for_each(|(id, _)| self.estimator.limit_values(*id, groups));
        for (id, call) in &aggregate.calls {
            if call.function != AggregateFunction::First || call.args[0].as_column() != Some(*id) {
                let is_count =
                    matches!(call.function, AggregateFunction::Count | AggregateFunction::SumOfCounts);
                // So many different counts would already add up to all the rows.
                let most_counts = (2.0 * rows).sqrt();
                self.estimator.set(
                    *id,
                    if is_count { Profile::default().with_domain(most_counts) } else { Profile::default() },
                );
            }
        }
        best_of_each(plans)
    }

    /// Adds each way to run an aggregate whose keys are columns.
    fn group(&mut self, input: Candidate, aggregate: &Aggregate, groups: f64, plans: &mut Candidates) {
        if self.is_grouped(&input, aggregate.key_exprs()) {
            return plans.push(self.stage(input, aggregate.clone(), Stage::Whole, groups));
        }
        let keys: Vec<Expr> = aggregate.key_exprs().cloned().collect();
        if let Some((partial, last)) = self.split(aggregate) {
            let made = drawn(groups, self.local_rows(&input)) * self.shares(input.distribution);
            let partial = self.stage(input.clone(), partial, Stage::Partial, made.min(input.rows.max(2.0)));
            if groups <= cost::LIGHT_ROWS {
                plans.push(self.stage(
                    self.gather(partial.clone(), Site::Free),
                    last.clone(),
                    Stage::Final,
                    groups,
                ));
            }
            if keys.is_empty() {
                return;
            }
            let moved = self.regroup(partial, &keys);
            plans.push(self.stage(moved, last, Stage::Final, groups));
            if made < 0.5 * input.rows || keys.iter().all(|key| self.estimator.hot_share(key) > 0.0) {
                return;
            }
        } else if let Some(plan) = self.deduplicate_first(input.clone(), aggregate, groups) {
            plans.extend(plan);
        }
        let moved = if keys.is_empty() { self.gather(input, Site::Free) } else { self.regroup(input, &keys) };
        // Few groups cannot keep all segments busy.
        let idle = (self.shares(moved.distribution) / groups).max(1.0);
        let cost_before = moved.cost;
        let plan = self.stage(moved, aggregate.clone(), Stage::Whole, groups);
        plans.push(Candidate { cost: cost_before + (plan.cost - cost_before) * idle, ..plan });
    }

    /// A first stage, and the stage that combines its results.
    pub(super) fn split(&mut self, aggregate: &Aggregate) -> Option<(Aggregate, Aggregate)> {
        let mut partial = Aggregate { keys: aggregate.keys.clone(), calls: vec![] };
        let mut last = Aggregate { keys: aggregate.result_keys(), calls: vec![] };
        for (id, call) in &aggregate.calls {
            let part = self.ids.column(call.ty.clone());
            last.calls.push((*id, call.combine(part.expr())?));
            partial.calls.push((part.id, call.clone()));
        }
        Some((partial, last))
    }

    /// Runs `DISTINCT` calls as two aggregates, of which the first groups by their arguments too. If there are
    /// several arguments, each row is repeated for each, with a tag.
    fn deduplicate_first(
        &mut self,
        mut input: Candidate,
        aggregate: &Aggregate,
        groups: f64,
    ) -> Option<Candidates> {
        let (mut distinct, plain): (Vec<_>, Vec<_>) =
            aggregate.calls.iter().cloned().partition(|(_, call)| call.distinct);
        let (mut inner, mut outer) = self.split(&Aggregate { keys: aggregate.keys.clone(), calls: plain })?;
        let mut args: Vec<Expr> = vec![];
        for (_, call) in &distinct {
            let ([arg], None, []) = (&call.args[..], &call.filter, &call.order[..]) else { return None };
            if !args.contains(arg) {
                args.push(arg.clone());
            }
        }
        let columns: Vec<Column> = args.iter().map(|arg| self.ids.column(arg.ty.clone())).collect();
        let tag = self.ids.column(Type::Int4);
        let pairs = |arg: &Expr| self.estimator.groups(aggregate.key_exprs().chain([arg]), input.rows);
        let inner_groups = args.iter().map(pairs).sum();
        inner.keys.extend(columns.iter().map(|column| (column.id, column.expr())));
        for (_, call) in &mut distinct {
            let place = args.iter().position(|arg| *arg == call.args[0])?;
            (call.args[0], call.distinct) = (columns[place].expr(), false);
            call.filter = (args.len() > 1).then(|| equal(tag.expr(), integer(place)));
        }
        outer.calls.extend(distinct);
        if let [arg] = &args[..] {
            input = self.project(input, vec![(columns[0].id, arg.clone())]);
        } else {
            let variant = |chosen: usize| {
                let value = |(place, arg): (usize, &Expr)| {
                    if place == chosen { arg.clone() } else { Expr::null(arg.ty.clone()) }
                };
                args.iter().enumerate().map(value).chain([integer(chosen)]).collect()
            };
            let ids = columns.iter().chain([&tag]).map(|column| column.id).collect();
            input = self.repeat(input, ids, (0..args.len()).map(variant).collect());
            inner.keys.push((tag.id, tag.expr()));
            let counted =
                inner.calls.iter_mut().filter(|(_, call)| call.function != AggregateFunction::First);
            counted.for_each(|(_, call)| restrict_call(call, equal(tag.expr(), integer(0))));
            // Most rows have NULL in each argument, so only all the keys together spread them.
            columns.iter().for_each(|column| self.estimator.limit_values(column.id, 2.0));
        }
        let (mut firsts, mut plans) = (vec![], vec![]);
        self.group(input, &inner, inner_groups, &mut firsts);
        best_of_each(firsts).into_iter().for_each(|first| self.group(first, &outer, groups, &mut plans));
        Some(plans)
    }

    pub(super) fn stage(
        &self,
        input: Candidate,
        aggregate: Aggregate,
        stage: Stage,
        groups: f64,
    ) -> Candidate {
        let Aggregate { keys, calls } = aggregate;
        let mut repeatable = calls.iter().all(|(_, call)| ignores_order(call));
        calls.iter().for_each(|(_, call)| visit_call(call, &mut |expr| repeatable &= !is_volatile(expr)));
        let input = if repeatable { input } else { input.once() }.for_work();
        let (rows, local_groups) = (self.local_rows(&input), groups / self.shares(input.distribution));
        let distinct_calls = calls.iter().filter(|(_, call)| call.distinct || !call.order.is_empty()).count();
        let cost = cost::aggregate(rows, local_groups, keys.len(), calls.len())
            + 25.0 * rows * distinct_calls as f64;
        let types = keys.iter().map(|(_, key)| &key.ty).chain(calls.iter().map(|(_, call)| &call.ty));
        let width = types.map(width).sum();
        let columns = keys.iter().map(|(id, _)| *id).chain(calls.iter().map(|(id, _)| *id)).collect();
        let kept = |hashed| keys.iter().map(|(id, _)| *id).find(|id| self.equivalence.same(*id, hashed));
        let distribution = input.distribution.map_key(kept);
        let step = Step::Operator(sliced::Operator::Aggregate(sliced::Aggregate { keys, calls, stage }));
        let node = Rc::new(Physical { step, inputs: vec![input.node], columns, rows: local_groups });
        Candidate {
            node,
            distribution,
            rows: groups,
            width,
            cost: input.cost + cost,
            flow: input.flow + cost,
            order: vec![],
        }
    }
}
