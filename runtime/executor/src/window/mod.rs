//! Window functions. The input is sorted by partition and order, and each call is computed for some whole
//! partitions at a time.
//! Input that outgrows memory is first cut by partition key.

mod aggregate;
mod frame;
pub mod leaders;
mod ranking;
mod totals;
mod value;

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use damson_expr::eval::{Operand, compare};
use damson_expr::{Comparison, Expr};
use damson_plan::sliced::Node;
use damson_plan::window::{Window, WindowCall, WindowFunction};
use damson_types::column::BATCH_ROWS;
use damson_types::{ArrayRef, Batch, Result, Type, column, simd};

use crate::context::{Context, Task};
use crate::keys::KeyTable;
use crate::output::{Output, extended, flow, ids, types};
use crate::sort::{SortColumn, order};
use crate::spill::{Collected, Collector, RowStore};
use crate::{Flow, Pending, key_filter, paced};

pub async fn run(Task { context, node, filters, sink }: Task<'_>, plan: &Window) -> Result<Flow> {
    let input = &node.inputs[0];
    let key_exprs = || plan.partition.iter().chain(plan.order.iter().map(|key| &key.expr));
    let job = Job {
        context,
        node,
        plan,
        types: types(input).into_iter().chain(key_exprs().map(|key| key.ty.clone())).collect(),
    };
    let keys = context.program(key_exprs(), input)?;
    let filters = key_filter::on_keys(filters, &plan.partition);
    let at_hand: Vec<_> = ids(input).into_iter().chain(plan.calls.iter().map(|(id, _)| *id)).collect();
    let (mut output, mut collector) = (Output::new(context, node, &at_hand, sink)?, job.collector(0));
    let with_keys = async |batch: Batch| keys.columns(&batch).await.map(|keys| extended(batch, keys));
    if let Some(calls) = totals::calls(plan) {
        let mut rows = RowStore::new(context, job.types.clone());
        context
            .drain(input, &filters, async |batch| rows.push(context, node, with_keys(batch).await?).await)
            .await?;
        if let Some(totals) = job.totals(&calls, &rows).await? {
            return job.push_with_totals(&rows, totals, &mut output).await;
        }
        rows.drain(async |batch| collector.push(batch).await).await?;
    } else {
        context.drain(input, &filters, async |batch| collector.push(with_keys(batch).await?).await).await?;
    }
    job.process(collector.finish().await, 0, &mut output).await
}

struct Job<'a> {
    context: &'a Context<'a>,
    node: &'a Node,
    plan: &'a Window,
    /// Of the input's columns, the partition keys and the order keys.
    types: Vec<Type>,
}

impl Job<'_> {
    fn partition_key(&self) -> Range<usize> {
        let start = self.node.inputs[0].columns.len();
        start..start + self.plan.partition.len()
    }

    fn collector(&self, level: u32) -> Collector<'_> {
        Collector::new(self.context, self.node, &self.types, self.partition_key(), level)
    }

    fn process<'p>(
        &'p self,
        collected: Collected,
        level: u32,
        output: &'p mut Output<'_>,
    ) -> Pending<'p, Flow> {
        Box::pin(async move {
            let parts = match collected {
                Collected::Whole(rows, _) if rows.rows == 0 => return Ok(Flow::More),
                Collected::Whole(rows, _reserved) => return self.compute(rows, output).await,
                Collected::Parts(parts) => parts,
            };
            for part in parts {
                let mut collector = self.collector(level + 1);
                part.drain(async |batch| collector.push(batch).await).await?;
                flow!(self.process(collector.finish().await, level + 1, output).await);
            }
            Ok(Flow::More)
        })
    }

    async fn compute(&self, all: Batch, output: &mut Output<'_>) -> Result<Flow> {
        let (order, ends) = self.sort(&all).await;
        let (mut start, mut ends) = (0, ends.as_slice());
        while !ends.is_empty() {
            // Enough partitions to fill a batch, which then stays in the cache.
            let taken;
            (taken, ends) =
                ends.split_at(ends.partition_point(|end| end - start <= BATCH_ROWS as u32).max(1));
            let partitions = Bounds(std::iter::once(0).chain(taken.iter().map(|end| end - start)).collect());
            let end = taken[taken.len() - 1];
            let sorted = self.arrange(&all, &order[start as usize..end as usize], partitions).await;
            let mut results = vec![];
            for (_, call) in &self.plan.calls {
                results.push(sorted.compute(call).await?);
                self.context.pause().await;
            }
            flow!(output.push(extended(sorted.rows, results)).await);
            start = end;
        }
        Ok(Flow::More)
    }

    /// The rows in order, and where each partition ends among them.
    async fn sort(&self, all: &Batch) -> (Vec<u32>, Vec<u32>) {
        let key = self.partition_key();
        // Numbering the partitions spares the sort from comparing their keys.
        let (mut table, mut numbers) =
            (KeyTable::new(self.types[key.clone()].to_vec(), 0), Vec::with_capacity(all.rows));
        let mut sizes = vec![];
        for chunk in all.chunks(BATCH_ROWS) {
            let found = table.insert_paced(self.context, &chunk.columns[key.clone()], chunk.rows).await;
            sizes.resize(table.len(), 0);
            found.iter().for_each(|&number| sizes[number as usize] += 1);
            numbers.extend(found.into_iter().map(|number| number as i32));
            self.context.pause().await;
        }
        (1..sizes.len()).for_each(|number| sizes[number] += sizes[number - 1]);
        let mut columns = vec![SortColumn::ascending(column::primitive::<Int32Type>(numbers, None))];
        columns.extend(SortColumn::all(self.context, &all.columns[key.end..], &self.plan.order).await);
        (order(self.context, &columns, all.rows).await, sizes)
    }

    async fn arrange(&self, all: &Batch, rows: &[u32], partitions: Bounds) -> Sorted<'_> {
        let (key, mut order_keys) = (self.partition_key(), vec![]);
        for (values, ty) in all.columns.iter().zip(&self.types).skip(key.end) {
            let piece = |step: Range<usize>| column::flatten(&column::take(values, &rows[step]));
            order_keys.push(self.context.column(ty, rows.len(), piece).await);
        }
        let peers = self.peer_groups(&order_keys, &partitions, rows.len()).await;
        let rows = self.context.take(&self.types[..key.start], all, rows).await;
        Sorted { job: self, rows, order_keys, partitions, peers }
    }

    async fn peer_groups(&self, order_keys: &[ArrayRef], partitions: &Bounds, rows: usize) -> Bounds {
        let (mut is_start, mut starts) = (vec![false; rows + 1], vec![0]);
        partitions.0.iter().for_each(|&start| is_start[start as usize] = true);
        // Each step looks at the rows after its own.
        let find_starts = |step: Range<usize>| {
            let compared = step.end.min(rows - 1) - step.start;
            let mut differs =
                simd::test(&is_start[step.start + 1..=step.start + compared], |is_start| is_start);
            for (values, key) in order_keys.iter().zip(&self.plan.order) {
                let [earlier, later] =
                    [0, 1].map(|next| Operand::column(values.slice(step.start + next, compared)));
                let same = compare(Comparison::Same, [&earlier, &later], [&key.expr.ty; 2], compared);
                differs = &differs | &!same.as_boolean().values();
            }
            starts.extend(column::set_rows(&differs).into_iter().map(|row| step.start as u32 + row + 1));
        };
        self.context.in_steps(rows, find_starts).await;
        starts.push(rows as u32);
        Bounds(starts)
    }
}

/// Where each stretch of rows starts, and then where the last ends.
struct Bounds(Vec<u32>);

impl Bounds {
    fn ranges(&self) -> impl Iterator<Item = Range<u32>> {
        self.0.windows(2).map(|pair| pair[0]..pair[1])
    }
}

/// Whole partitions, in order.
struct Sorted<'a> {
    job: &'a Job<'a>,
    rows: Batch,
    order_keys: Vec<ArrayRef>,
    partitions: Bounds,
    /// Rows of a partition that tie in the order.
    peers: Bounds,
}

/// A row and its surroundings.
struct Place {
    row: u32,
    partition: Range<u32>,
    peers: Range<u32>,
    /// The number of its peer group, and the numbers of all the partition's.
    group: u32,
    groups: Range<u32>,
}

impl Sorted<'_> {
    async fn compute(&self, call: &WindowCall) -> Result<ArrayRef> {
        match &call.function {
            WindowFunction::Aggregate(aggregate) => aggregate::compute(self, aggregate, &call.frame).await,
            WindowFunction::Lag | WindowFunction::Lead => value::shifted(self, call).await,
            WindowFunction::FirstValue | WindowFunction::LastValue | WindowFunction::NthValue => {
                value::in_frame(self, call).await
            }
            _ => ranking::compute(self, call).await,
        }
    }

    /// A flat column for each expression.
    async fn evaluate<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr> + Clone) -> Result<Vec<ArrayRef>> {
        let context = self.job.context;
        let (program, mut pieces) = (context.program(exprs.clone(), &self.job.node.inputs[0])?, vec![]);
        for chunk in self.rows.chunks(paced::STEP_ROWS) {
            pieces.push(Batch::new(
                program.columns(&chunk).await?.iter().map(column::flatten).collect(),
                chunk.rows,
            ));
            context.pause().await;
        }
        Ok(context.concat_batches(exprs.into_iter().map(|expr| &expr.ty), pieces).await.columns)
    }

    /// A result for each row.
    async fn map_places<T>(&self, mut result: impl FnMut(&Place) -> T) -> Vec<T> {
        let (partitions, peers) = (&self.partitions.0, &self.peers.0);
        let (mut place, mut next_partition) =
            (Place { row: 0, partition: 0..0, peers: 0..0, group: u32::MAX, groups: 0..0 }, 0);
        let visit = |row: usize| {
            place.row = row as u32;
            if place.row == place.partition.end {
                place.partition = place.row..partitions[next_partition + 1];
                next_partition += 1;
                let rest = &peers[place.groups.end as usize..];
                let count = rest[..rest.len().min(place.partition.len())]
                    .partition_point(|&start| start < place.partition.end);
                place.groups = place.groups.end..place.groups.end + count as u32;
            }
            place.group = place.group.wrapping_add((place.row == place.peers.end).into());
            place.peers = peers[place.group as usize]..peers[place.group as usize + 1];
            result(&place)
        };
        self.job.context.generate(self.rows.rows, visit).await
    }

    /// Like `column::take_or_null`.
    async fn take(&self, values: &ArrayRef, ty: &Type, rows: &[u32]) -> ArrayRef {
        self.job.context.column(ty, rows.len(), |step| column::take_or_null(values, &rows[step])).await
    }
}
