//! What a running plan has read and spilled here, for those who watch it.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use damson_control::message::QueryUsage;
use damson_control::spill::SpillArea;
use damson_plan::sliced::Operator;

use super::PlanRun;

#[derive(Default)]
pub struct Progress {
    rows_read: Cell<u64>,
    /// Counted only for a plan that runs long enough to be reported.
    rows_to_read: OnceCell<Option<u64>>,
    spill: OnceCell<Rc<SpillArea>>,
}

impl Progress {
    pub fn on_read(&self, rows: usize) {
        self.rows_read.update(|read| read + rows as u64);
    }
}

impl PlanRun {
    pub(super) fn spill_area(&self) -> &Rc<SpillArea> {
        self.progress.spill.get_or_init(|| self.session().primary.replica.spill.part())
    }

    pub fn usage(&self) -> QueryUsage {
        let spill = self.progress.spill.get();
        QueryUsage {
            query: self.query(),
            rows_read: self.progress.rows_read.get(),
            rows_to_read: *self.progress.rows_to_read.get_or_init(|| self.rows_to_read()),
            spill_files: spill.map_or(0, |spill| spill.files()),
            spill_bytes: spill.map_or(0, |spill| spill.bytes()),
        }
    }

    fn rows_to_read(&self) -> Option<u64> {
        let slices = self.motions.gangs().slices_of(Some(self.session().primary.replica.id));
        let nodes = slices.flat_map(|id| self.plan.slices[usize::from(id.0)].root.walk());
        let rows = nodes.map(|node| match &node.operator {
            Operator::Scan(scan) if scan.lookup.is_none() => {
                let size = self.statement.engine().size(scan.storage);
                Some(size.rows + size.deleted_rows)
            }
            Operator::Source(_) => None,
            _ => Some(0),
        });
        rows.sum()
    }
}
