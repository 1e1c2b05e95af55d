//! Window functions. The input is sorted by partition and order, and each call is computed for all rows at once.
//! Input that outgrows memory is first cut by partition key.

mod aggregate;
mod frame;
mod ranking;
mod value;

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use damson_expr::eval::{Operand, compare};
use damson_expr::{Comparison, Expr};
use damson_plan::sliced::Node;
use damson_plan::window::{Window, WindowCall, WindowFunction};
use damson_types::column::BATCH_ROWS;
use damson_types::{ArrayRef, Batch, Result, Type, column};

use crate::context::{Context, Task};
use crate::keys::KeyTable;
use crate::output::{Output, extended, flow, ids, types};
use crate::sort::{SortColumn, order};
use crate::spill::{Collected, Collector};
use crate::{Flow, Pending, key_filter};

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
    let filters = key_filter::through(filters, |id| {
        plan.partition.iter().any(|key| key.as_column() == Some(id)).then_some(id)
    });
    let mut collector = job.collector(0);
    let collect = async |batch: Batch| {
        let keys = keys.columns(&batch).await?;
        collector.push(extended(batch, keys)).await
    };
    context.drain(input, &filters, collect).await?;
    let at_hand: Vec<_> = ids(input).into_iter().chain(plan.calls.iter().map(|(id, _)| *id)).collect();
    job.process(collector.finish().await, 0, &mut Output::new(context, node, &at_hand, sink)?).await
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
                Collected::Whole(rows, _reserved) => return output.push(self.compute(rows).await?).await,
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

    async fn compute(&self, all: Batch) -> Result<Batch> {
        let sorted = self.sort(all).await;
        let mut results = vec![];
        for (_, call) in &self.plan.calls {
            results.push(sorted.compute(call).await?);
            self.context.pause().await;
        }
        Ok(extended(sorted.rows, results))
    }

    async fn sort(&self, all: Batch) -> Sorted<'_> {
        let key = self.partition_key();
        // Numbering the partitions spares the sort from comparing their keys.
        let (mut table, mut numbers) =
            (KeyTable::new(self.types[key.clone()].to_vec(), 0), Vec::with_capacity(all.rows));
        for chunk in all.chunks(BATCH_ROWS) {
            numbers.extend(
                table.insert(&chunk.columns[key.clone()], chunk.rows).into_iter().map(|number| number as i32),
            );
            self.context.pause().await;
        }
        let mut sizes = vec![0; table.len()];
        numbers.iter().for_each(|&number| sizes[number as usize] += 1);
        let partitions = std::iter::once(0)
            .chain(sizes.iter().scan(0, |end, size| {
                *end += size;
                Some(*end)
            }))
            .collect();

        let mut columns =
            vec![SortColumn::new(&column::primitive::<Int32Type>(numbers, None), &Type::Int4, false, false)];
        columns.extend(SortColumn::all(&all.columns[key.end..], &self.plan.order));
        let order = order(self.context, &columns, all.rows).await;
        let order_keys: Vec<ArrayRef> =
            all.columns[key.end..].iter().map(|key| column::flatten(&column::take(key, &order))).collect();
        let partitions = Bounds(partitions);
        let peers = self.peer_groups(&order_keys, &partitions, all.rows);
        Sorted {
            job: self,
            rows: Batch::new(all.columns[..key.start].to_vec(), all.rows).take(&order),
            order_keys,
            partitions,
            peers,
        }
    }

    fn peer_groups(&self, order_keys: &[ArrayRef], partitions: &Bounds, rows: usize) -> Bounds {
        let mut starts = vec![false; rows + 1];
        partitions.0.iter().for_each(|&start| starts[start as usize] = true);
        for (values, key) in order_keys.iter().zip(&self.plan.order) {
            let [earlier, later] = [0, 1].map(|start| Operand::column(values.slice(start, rows - 1)));
            let same = compare(Comparison::Same, [&earlier, &later], [&key.expr.ty; 2], rows - 1);
            (!same.as_boolean().values()).set_indices().for_each(|row| starts[row + 1] = true);
        }
        Bounds(column::set_rows(&damson_types::simd::test(&starts, |start| start)))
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
    async fn evaluate<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<ArrayRef>> {
        let program = self.job.context.program(exprs, &self.job.node.inputs[0])?;
        Ok(program.columns(&self.rows).await?.iter().map(column::flatten).collect())
    }

    /// A result for each row.
    #[inline]
    fn map_places<T>(&self, mut result: impl FnMut(&Place) -> T) -> Vec<T> {
        let (mut results, mut first_group) = (Vec::with_capacity(self.rows.rows), 0);
        for partition in self.partitions.ranges() {
            let count = self.peers.0[first_group as usize..]
                .iter()
                .take_while(|&&start| start < partition.end)
                .count();
            let groups = first_group..first_group + count as u32;
            for group in groups.clone() {
                let peers = self.peers.0[group as usize]..self.peers.0[group as usize + 1];
                for row in peers.clone() {
                    results.push(result(&Place {
                        row,
                        partition: partition.clone(),
                        peers: peers.clone(),
                        group,
                        groups: groups.clone(),
                    }));
                }
            }
            first_group = groups.end;
        }
        results
    }
}
