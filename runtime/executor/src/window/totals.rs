//! A window that only aggregates whole partitions, in no order. It groups its rows, and need not sort them.

use damson_expr::aggregate::{AggregateCall, Groups};
use damson_plan::window::{Window, WindowFunction};
use damson_types::column::{self, BATCH_ROWS};
use damson_types::ids::ColumnId;
use damson_types::{Batch, Result};

use super::Job;
use super::frame::is_whole_partition;
use crate::Flow;
use crate::aggregate::calls::{self, Calls};
use crate::keys::KeyTable;
use crate::output::{Output, extended, flow};

/// The window's calls, if it is of this kind.
pub fn calls(plan: &Window) -> Option<Vec<(ColumnId, AggregateCall)>> {
    let calls = plan.calls.iter().map(|(id, call)| match &call.function {
        WindowFunction::Aggregate(total) if plan.order.is_empty() && is_whole_partition(plan, &call.frame) => {
            Some((*id, total.clone()))
        }
        _ => None,
    });
    calls.collect()
}

impl Job<'_> {
    pub(super) async fn totals(
        &self,
        calls: &[(ColumnId, AggregateCall)],
        all: Batch,
        output: &mut Output<'_>,
    ) -> Result<Flow> {
        let (context, key) = (self.context, self.partition_key());
        let arguments =
            context.program(calls.iter().flat_map(|(_, call)| calls::inputs(call)), &self.node.inputs[0])?;
        let (mut table, mut states) = (KeyTable::new(self.types[key.clone()].to_vec(), 0), Calls::new(context, calls)?);
        let mut numbered = vec![];
        for mut chunk in all.chunks(BATCH_ROWS) {
            let partitions = table.insert_paced(context, &chunk.columns.split_off(key.start), chunk.rows).await;
            states.update(arguments.start(&chunk), Groups::Each(&partitions), table.len()).await?;
            numbered.push((chunk, partitions));
            context.pause().await;
        }
        let totals = states.finish(context, vec![], table.len()).await?;
        for (chunk, partitions) in numbered {
            let results: Vec<_> = totals.columns.iter().map(|total| column::take(total, &partitions)).collect();
            flow!(output.push(extended(chunk, results)).await);
        }
        Ok(Flow::More)
    }
}
