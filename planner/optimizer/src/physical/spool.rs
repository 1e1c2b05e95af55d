//! Plans that run once and are read several times.

use std::rc::Rc;

use damson_plan::logical::Column;
use damson_types::Result;
use damson_types::ids::ColumnId;

use super::distribution::{Distribution, Site};
use super::{Candidate, Physical, Planner, Role, Sharing, Step, Subordinate, cheapest};

impl Distribution {
    /// Where a spool of these rows is. Its readers must find it, so the place cannot be left open.
    pub fn spooled(self) -> Distribution {
        match self.on_segments() {
            Distribution::Single(Site::AnySegment) => Distribution::Single(Site::Leader),
            other => other,
        }
    }
}

impl Planner<'_> {
    fn add_spool(&mut self, plan: Candidate, writes: bool) -> usize {
        let plan = Candidate { distribution: plan.distribution.spooled(), ..plan };
        self.subplans.push(Subordinate { plan, role: Role::Spool { writes } });
        self.subplans.len() - 1
    }

    /// The same rows and columns, in a form that may be used several times.
    pub(super) fn spool(&mut self, plan: Candidate) -> Candidate {
        let step = Step::ReadSpool { subplan: self.add_spool(plan.clone(), false), renamed: vec![] };
        let node = Rc::new(Physical {
            step,
            inputs: vec![],
            columns: plan.node.columns.clone(),
            rows: plan.node.rows,
        });
        Candidate { node, distribution: plan.distribution.spooled(), flow: 0.0, ..plan }
    }

    /// Returns its place among the subplans.
    pub(super) fn plan_shared(&mut self, shared: usize) -> Result<usize> {
        let root = match &mut self.shared[shared] {
            Sharing::Subplan(subplan) => return Ok(*subplan),
            Sharing::Unplanned(root) => root.take(),
        };
        let (loops, writes) = (std::mem::take(&mut self.loops), root.changes_tables());
        let plan = cheapest(self.plan(root)?);
        self.loops = loops;
        let subplan = self.add_spool(plan, writes);
        self.shared[shared] = Sharing::Subplan(subplan);
        Ok(subplan)
    }

    pub(super) fn read_shared(
        &mut self,
        shared: usize,
        columns: Vec<(Column, ColumnId)>,
    ) -> Result<Candidate> {
        let subplan = self.plan_shared(shared)?;
        let Candidate { rows, distribution, .. } = self.subplans[subplan].plan;
        let renamed: Vec<(ColumnId, ColumnId)> =
            columns.iter().map(|(column, source)| (column.id, *source)).collect();
        for &(id, source) in &renamed {
            let mut profile = self.estimator.profile(source).cloned().unwrap_or_default();
            profile.origin = Some((renamed[0].0, rows));
            self.estimator.set(id, profile);
            self.scanned_leaves.extend(self.scanned_leaves.get(&source).cloned().map(|leaves| (id, leaves)));
        }
        let reader =
            |key| renamed.iter().find(|(_, source)| self.equivalence.same(*source, key)).map(|(id, _)| *id);
        let distribution = distribution.map_key(reader);
        let columns: Vec<Column> = columns.into_iter().map(|(column, _)| column).collect();
        Ok(self.leaf(Step::ReadSpool { subplan, renamed }, &columns, distribution, rows))
    }
}
