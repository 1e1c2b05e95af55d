//! Sorts, limits and windows.

use damson_expr::{Expr, SortKey};
use damson_plan::sliced;
use damson_plan::window::{Leaders, Window, WindowFunction};
use damson_types::Result;

use super::distribution::Site;
use super::{Candidate, Candidates, Planner, best_of_each, cheapest, cost};
use crate::estimate::Profile;
use crate::scalar::{as_integer, highest_rank, is_fixed};
use crate::tree::{Limit, Node, Operator};

impl Planner<'_> {
    /// Sorts each process's rows. A later gather merges them.
    pub(super) fn sort(
        &mut self,
        input: Candidate,
        mut keys: Vec<SortKey>,
        limit: Option<Expr>,
    ) -> Candidate {
        let input =
            self.compute(input.unordered().once().for_work(), keys.iter_mut().map(|key| &mut key.expr));
        let rows = self.local_rows(&input);
        let kept = limit.as_ref().and_then(as_integer).map_or(rows, |limit| rows.min(limit as f64));
        let operator = sliced::Operator::Sort { keys: keys.clone(), limit };
        let sorted = self.add(input, operator, [], kept / rows, 2.0 + cost::sort(kept) / rows);
        Candidate { order: keys, flow: 0.0, ..sorted }
    }

    pub(super) fn limit(&mut self, mut input: Node, limit: Limit) -> Result<Candidates> {
        let needed = rows_needed(&limit);
        let keys =
            if let Operator::Sort(keys) = &mut input.operator { Some(std::mem::take(keys)) } else { None };
        let inputs = self.plan(if keys.is_some() { input.inputs.remove(0) } else { input })?;
        let mut plans = vec![];
        for mut plan in inputs {
            let stops_early = keys.is_some() && limit.ties.is_empty();
            if let Some(keys) = &keys {
                plan = self.sort(plan, keys.clone(), needed.clone().filter(|_| stops_early));
            }
            let ties = if limit.ties.is_empty() { vec![] } else { plan.order.clone() };
            // With no order left, because its keys are constant, every row ties with the first.
            let count = limit
                .count
                .clone()
                .filter(|count| !ties.is_empty() || limit.ties.is_empty() || as_integer(count) == Some(0));
            if plan.distribution.is_divided() && needed.is_some() && count.is_some() {
                plan = self.cut(plan, None, needed.clone(), ties.clone());
            }
            let plan = self.gather(plan, Site::Free);
            plans.push(self.cut(plan, limit.offset.clone(), count, ties));
        }
        Ok(vec![cheapest(plans)])
    }

    fn cut(
        &self,
        input: Candidate,
        offset: Option<Expr>,
        count: Option<Expr>,
        ties: Vec<SortKey>,
    ) -> Candidate {
        let rows = self.local_rows(&input);
        let kept = count
            .as_ref()
            .map_or(rows, |count| as_integer(count).map_or(rows.min(1000.0), |count| rows.min(count as f64)));
        Candidate {
            flow: 0.0,
            ..self.add(input, sliced::Operator::Limit { offset, count, ties }, [], kept / rows, 0.0)
        }
    }

    /// `terms` will filter its results.
    pub(super) fn window(&mut self, input: Node, mut window: Window, terms: &[Expr]) -> Result<Candidates> {
        let inputs = self
            .wanting(window.partition.iter().filter_map(Expr::as_column).collect(), |planner| {
                planner.plan(input)
            })?;
        let partition_rows = inputs[0].rows / self.estimator.groups(&window.partition, inputs[0].rows);
        for (id, call) in &window.calls {
            if matches!(
                call.function,
                WindowFunction::RowNumber | WindowFunction::Rank | WindowFunction::DenseRank
            ) {
                self.estimator.set(*id, Profile::rank(partition_rows));
            }
        }
        let highest_rank = highest_rank(&window, terms).filter(|_| !window.partition.is_empty());
        let computed = self
            .name_all(window.partition.iter_mut().chain(window.order.iter_mut().map(|key| &mut key.expr)));
        let mut plans = vec![];
        for input in inputs {
            let input = self.project(input.unordered().once(), computed.clone());
            let keep_leaders =
                |planner: &Self, input, rows| planner.keep_leaders(input, &window, highest_rank, rows);
            let input = match &window.partition[..] {
                [] => self.gather(input, Site::Free),
                keys if self.is_grouped(&input, keys.iter()) => keep_leaders(self, input, partition_rows),
                keys => {
                    // Before the motion, a process has only its share of each partition.
                    let share = partition_rows / self.shares(input.distribution);
                    if highest_rank.is_some_and(|(count, _)| share >= 8.0 * count as f64) {
                        self.regroup(keep_leaders(self, input, share), keys)
                    } else {
                        let moved = self.regroup(input, keys);
                        keep_leaders(self, moved, partition_rows)
                    }
                }
            };
            let (rows, ids) = (self.local_rows(&input), window.calls.iter().map(|(id, _)| *id));
            let per_row = cost::sort(rows) / rows + 5.0 * window.calls.len() as f64;
            let plan =
                self.add(input.for_work(), sliced::Operator::Window(window.clone()), ids, 1.0, per_row);
            plans.push(Candidate { flow: 0.0, ..plan });
        }
        Ok(best_of_each(plans))
    }

    /// Drops rows that rank too low, if a process has so many of each partition that most do.
    fn keep_leaders(
        &self,
        input: Candidate,
        window: &Window,
        highest_rank: Option<(i64, bool)>,
        partition_rows: f64,
    ) -> Candidate {
        const MAX_LEADERS: i64 = 256;
        let pays = |(count, _): &(i64, bool)| *count <= MAX_LEADERS && partition_rows >= 2.0 * *count as f64;
        let Some((count, dense)) = highest_rank.filter(pays).filter(|_| input.rows > cost::LIGHT_ROWS) else {
            return input;
        };
        let (partition, order) = (window.partition.clone(), window.order[0].clone());
        let leaders = Leaders { partition, order, count: count as u32, dense };
        self.add(input, sliced::Operator::Leaders(leaders), [], 1.0, 0.0)
    }
}

/// The most rows that a limit reads, if each process can work that out for itself.
fn rows_needed(limit: &Limit) -> Option<Expr> {
    match (&limit.offset, limit.count.as_ref()?) {
        (None, count) => is_fixed(count).then(|| count.clone()),
        (Some(offset), count) => {
            let (offset, count) = (as_integer(offset)?, as_integer(count)?);
            (offset >= 0 && count >= 0).then(|| Expr::bigint(offset.saturating_add(count)))
        }
    }
}
