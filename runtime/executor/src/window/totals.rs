//! A window that only aggregates whole partitions, in no order. It reads its rows twice and never sorts them, so a
//! partition may be larger than memory.

use damson_expr::aggregate::{AggregateCall, Groups};
use damson_plan::window::{Window, WindowFunction};
use damson_types::ids::ColumnId;
use damson_types::{Batch, Result};

use super::Job;
use super::frame::is_whole_partition;
use crate::aggregate::calls::{self, Calls};
use crate::keys::KeyTable;
use crate::output::{Output, extended};
use crate::spill::RowStore;
use crate::{Flow, Reservation};

/// The window's calls, if it is of this kind.
pub fn calls(plan: &Window) -> Option<Vec<(ColumnId, AggregateCall)>> {
    let calls = plan.calls.iter().map(|(id, call)| match &call.function {
        WindowFunction::Aggregate(total)
            if plan.order.is_empty() && is_whole_partition(plan, &call.frame) =>
        {
            Some((*id, total.clone()))
        }
        _ => None,
    });
    calls.collect()
}

/// The results of each partition.
pub struct Totals {
    partitions: KeyTable,
    results: Batch,
    _reserved: Reservation,
}

impl Job<'_> {
    /// `None` if there are too many partitions for memory.
    pub(super) async fn totals(
        &self,
        calls: &[(ColumnId, AggregateCall)],
        rows: &RowStore,
    ) -> Result<Option<Totals>> {
        let (context, key) = (self.context, self.partition_key());
        let arguments =
            context.program(calls.iter().flat_map(|(_, call)| calls::inputs(call)), &self.node.inputs[0])?;
        let (mut partitions, mut states) =
            (KeyTable::new(self.types[key.clone()].to_vec(), 0), Calls::new(context, calls)?);
        let mut reserved = context.environment.memory().reserve();
        let mut add = async |batch: Batch| {
            let numbers = partitions.insert_paced(context, &batch.columns[key.clone()], batch.rows).await;
            states.update(arguments.start(&batch), Groups::Each(&numbers), partitions.len()).await?;
            context.pause().await;
            let fits = reserved.try_resize(2 * (partitions.memory_bytes() + states.memory_bytes()));
            Ok(if fits { Flow::More } else { Flow::Enough })
        };
        if rows.replay(&mut add).await? == Flow::Enough {
            return Ok(None);
        }
        let results = states.finish(context, vec![], partitions.len()).await?;
        Ok(Some(Totals { partitions, results, _reserved: reserved }))
    }

    pub(super) async fn push_with_totals(
        &self,
        rows: &RowStore,
        mut totals: Totals,
        output: &mut Output<'_>,
    ) -> Result<Flow> {
        let mut push = async |mut batch: Batch| {
            let numbers =
                totals.partitions.find(&batch.columns.split_off(self.partition_key().start), batch.rows);
            output.push(extended(batch, totals.results.take(&numbers).columns)).await
        };
        rows.replay(&mut push).await
    }
}
