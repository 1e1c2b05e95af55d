//! Aggregates before the joins that only fetch wide group keys, such as a customer's name and address. Those are then
//! copied and compared once for each group, not for each row.

use damson_expr::Expr;
use damson_expr::aggregate::AggregateFunction;
use damson_types::Result;

use super::Leaves;
use super::graph::{Graph, Inputs, members};
use super::reduce::can_run_early;
use crate::column_set::ColumnSet;
use crate::estimate::width;
use crate::forms::merging_keys;
use crate::physical::{Planner, cost};
use crate::scalar::is_volatile;
use crate::tree::{Aggregate, visit_call};

/// Keys with fewer values come as dictionary codes, which are cheap to group by.
const MANY_VALUES: f64 = 1_000.0;
/// The first aggregate must leave at most this share of the rows.
const GROUP_SHARE: f64 = 0.35;

impl Planner<'_> {
    /// Makes one aggregated leaf of all but the deferred ones, and changes the calls to combine its results.
    pub(super) fn defer_wide_keys(
        &mut self,
        graph: &Graph,
        inputs: Inputs,
        aggregate: &mut Aggregate,
    ) -> Result<Option<Inputs>> {
        let deferred: Leaves = self.deferrable(graph, aggregate);
        let early = graph.all() & !deferred;
        if deferred == 0
            || early & graph.core == 0
            || !inputs.corrections.is_empty()
            || graph.has_full_join()
            || graph.expressions().chain(aggregate.key_exprs()).any(is_volatile)
        {
            return Ok(None);
        }
        let mut late_columns = ColumnSet::default();
        members(deferred).for_each(|place| late_columns.add_all(graph.columns(place)));
        let (late_terms, early_terms): (Vec<Expr>, _) =
            inputs.terms.into_iter().partition(|term| late_columns.read_by(term));
        let readers = late_terms.iter().chain(aggregate.key_exprs());
        let Some(keys) = merging_keys(readers, |id| !late_columns.contains(id)) else { return Ok(None) };
        let rows = graph.rows(early).min(graph.rows(graph.all()));
        let groups = self.estimator.groups(keys.iter().map(|(_, key)| key), graph.rows(early));
        let (kept, calls): (Vec<_>, Vec<_>) = aggregate.calls.iter().cloned().partition(|(_, call)| {
            call.function == AggregateFunction::First && late_columns.covers(&call.args[0])
        });
        let mut can_move = true;
        for (_, call) in &calls {
            can_move &= call.function != AggregateFunction::First && can_run_early(call);
            visit_call(call, &mut |expr| can_move &= !late_columns.read_by(expr));
        }
        if !can_move || keys.is_empty() || rows < 10.0 * cost::LIGHT_ROWS || groups > GROUP_SHARE * rows {
            return Ok(None);
        }
        let Some((first, last)) = self.split_early(&Aggregate { keys, calls }) else { return Ok(None) };
        aggregate.calls = [kept, last.calls].concat();

        let (mut leaves, mut early_leaves) = (vec![], vec![]);
        for (place, leaf) in inputs.leaves.into_iter().enumerate() {
            if deferred >> place & 1 == 1 { leaves.push(leaf) } else { early_leaves.push(leaf) }
        }
        let early =
            Graph::new(self, Inputs { leaves: early_leaves, terms: early_terms, corrections: vec![] });
        let joined = self.solve(early)?;
        leaves.insert(0, (self.aggregate_all(joined, first), None));
        Ok(Some(Inputs { leaves, terms: late_terms, corrections: vec![] }))
    }

    /// The core leaves that have costly keys, join one other leaf, and are not needed by an outer join.
    fn deferrable(&self, graph: &Graph, aggregate: &Aggregate) -> Leaves {
        let needed =
            graph.leaves.iter().flat_map(|leaf| &leaf.attachment).fold(0, |all, join| all | join.requires);
        let is_deferrable = |&place: &usize| {
            let (columns, rows) = (graph.columns(place), graph.leaf_rows(place));
            let mut wide = wide_keys(aggregate).filter(|key| columns.read_by(key));
            let mut classes = graph.classes.iter().filter(|class| class.leaves >> place & 1 == 1);
            classes.next().is_some_and(|class| class.members.len() == 2)
                && classes.next().is_none()
                && wide.any(|key| self.estimator.values(key, rows) > MANY_VALUES)
        };
        members(graph.core & !needed).filter(is_deferrable).fold(0, |set, place| set | 1 << place)
    }
}

/// With the columns that the keys determine.
pub fn wide_keys(aggregate: &Aggregate) -> impl Iterator<Item = &Expr> {
    let firsts = aggregate.calls.iter().filter(|(_, call)| call.function == AggregateFunction::First);
    aggregate.key_exprs().chain(firsts.map(|(_, call)| &call.args[0])).filter(|key| width(&key.ty) > 1.0)
}
