//! Changes a join's build side at run time, if the side that the planner chose turns out to be much the larger.
//!
//! Both sides are read in the planned order, since the senders of their motions depend on that. So each segment
//! decides alone, and what it saves is the table over the larger side.

use damson_plan::sliced::{Join, JoinKey, JoinKind};
use damson_types::{Batch, Result};

use super::probe::Prober;
use super::{Joiner, KeySets, ProbeSide};
use crate::Flow;
use crate::output::{Output, flow};
use crate::spill::Held;

/// A smaller table costs too little to matter.
const MIN_BUILD_ROWS: usize = 1 << 15;
/// The sides change places if one has this many times the rows of the other.
const MIN_RATIO: usize = 4;

/// The same join with its inputs exchanged, if its kind allows that.
pub fn mirrored(plan: &Join) -> Option<Join> {
    let kind = match plan.kind {
        _ if plan.keys.is_empty() => return None,
        JoinKind::Inner => JoinKind::Inner,
        JoinKind::Full => JoinKind::Full,
        JoinKind::Left => JoinKind::Right,
        JoinKind::Right => JoinKind::Left,
        JoinKind::Semi => JoinKind::RightSemi,
        JoinKind::RightSemi => JoinKind::Semi,
        JoinKind::Anti => JoinKind::RightAnti,
        JoinKind::RightAnti => JoinKind::Anti,
        JoinKind::Single | JoinKind::Mark { .. } | JoinKind::MarkIn { .. } => return None,
    };
    let key = |key: &JoinKey| JoinKey {
        probe: key.build.clone(),
        build: key.probe.clone(),
        nulls_equal: key.nulls_equal,
    };
    Some(Join { kind, keys: plan.keys.iter().map(key).collect(), residual: plan.residual.clone() })
}

pub fn pays(build_rows: usize, probe_rows: usize) -> bool {
    build_rows >= MIN_BUILD_ROWS && build_rows / MIN_RATIO > probe_rows
}

impl<'a> Joiner<'a> {
    /// `plan` is this join's, mirrored.
    pub(super) fn swapped<'s>(&'s self, plan: &'s Join) -> Joiner<'s> {
        self.context.note(self.node, |report| report.swapped_sides = true);
        Joiner::new(self.context, self.node, [self.inputs[1], self.inputs[0]], plan, self.key_types.clone())
    }

    /// Holds the probe rows while they are few. If they end so, it builds from them instead.
    pub(super) async fn join_warily(
        &self,
        mirrored: &Join,
        (build, sets): (Batch, KeySets),
        probe: ProbeSide<'_>,
        output: &mut Output<'_>,
    ) -> Result<Flow> {
        let (mut held, mut prober) = (Held::new(self.context, 0), None::<Prober>);
        let mut consume = async |batch: Batch| {
            if let Some(prober) = &mut prober {
                return prober.probe(batch, output).await;
            }
            if !(held.push(batch) && pays(build.rows, held.rows)) {
                let prober = prober.insert(Prober::new(self, build.clone(), &sets).await?);
                for batch in held.take() {
                    flow!(prober.probe(batch, output).await);
                }
            }
            Ok(Flow::More)
        };
        flow!(self.read_probe(probe, &mut consume).await);
        if let Some(prober) = prober {
            return prober.finish(output).await;
        }
        let rows = held.concat(self.context, &self.side_types[0]).await;
        Box::pin(self.swapped(mirrored).join_in_memory(rows, ProbeSide::Held(&build), output)).await
    }
}
