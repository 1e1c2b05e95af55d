//! Drops rows that are sure to rank too low in their partitions, before they are moved and sorted.
//!
//! Each partition keeps the best few ordinals of its first order key. A row with a worse one has that many rows
//! before it. Rows are held, and tested again later, so the order in which they arrive does not matter.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use damson_plan::window::Leaders;
use damson_types::{Batch, Result, column, simd};

use crate::Flow;
use crate::context::{Context, Task};
use crate::key_filter;
use crate::keys::KeyTable;
use crate::output::{Output, extended, flow, ids};
use crate::sort::ordinals;
use crate::spill::Held;

/// Held rows are tested again when they have grown fourfold, and by this many.
const MIN_GROWTH_ROWS: usize = 1 << 18;

pub async fn run(Task { context, node, filters, sink }: Task<'_>, plan: &Leaders) -> Result<Flow> {
    let input = &node.inputs[0];
    let keys = context.program(plan.partition.iter().chain([&plan.order.expr]), input)?;
    let mut output = Output::new(context, node, &ids(input), sink)?;
    let (mut ranking, mut reservation) =
        (Ranking::new(context, plan), context.environment.memory().reserve());
    let mut consume = async |batch: Batch| {
        let keys = Batch::new(keys.columns(&batch).await?, batch.rows);
        // If memory is short, the batch is not ranked, and what is known is passed on.
        if !reservation.try_resize(ranking.memory_bytes(batch.rows)) {
            flow!(output.push(batch).await);
        } else if ranking.add(batch, keys).await {
            return Ok(Flow::More);
        }
        reservation.resize(0);
        std::mem::replace(&mut ranking, Ranking::new(context, plan)).finish(&mut output).await
    };
    flow!(context.run(input, &key_filter::on_keys(filters, &plan.partition), &mut consume).await);
    ranking.finish(&mut output).await
}

struct Ranking<'a> {
    context: &'a Context<'a>,
    plan: &'a Leaders,
    partitions: KeyTable,
    /// `count` ordinals for each partition, the worst first.
    best: Vec<i64>,
    /// Each batch ends with its rows' partitions and ordinals.
    held: Held,
    rows_after_test: usize,
}

impl<'a> Ranking<'a> {
    fn new(context: &'a Context<'a>, plan: &'a Leaders) -> Ranking<'a> {
        let partitions = KeyTable::new(plan.partition.iter().map(|key| key.ty.clone()).collect(), 0);
        Ranking { context, plan, partitions, best: vec![], held: Held::new(context, 0), rows_after_test: 0 }
    }

    /// With room for so many more partitions.
    fn memory_bytes(&self, more: usize) -> usize {
        2 * (self.partitions.memory_bytes() + 8 * (self.best.len() + more * self.plan.count as usize))
    }

    /// Says whether the budget covers the rows that are held.
    async fn add(&mut self, batch: Batch, mut keys: Batch) -> bool {
        let (order, count) = (&self.plan.order, self.plan.count as usize);
        let flip = if order.descending { !0 } else { 0 };
        let values = keys.columns.pop().expect("the order key is last");
        let null = if order.nulls_first { i64::MIN } else { i64::MAX };
        let ordinals =
            simd::map(&ordinals(&values, &order.expr.ty, null ^ flip), move |ordinal| ordinal ^ flip);
        let numbers = self.partitions.insert(&keys.columns, keys.rows);
        self.best.resize(self.partitions.len() * count, i64::MAX);
        for (&number, &ordinal) in numbers.iter().zip(&ordinals) {
            let best = &mut self.best[number as usize * count..][..count];
            match best {
                [only] => *only = ordinal.min(*only),
                _ if ordinal >= best[0] || self.plan.dense && best.contains(&ordinal) => {}
                _ => {
                    let worse = best.partition_point(|other| *other > ordinal);
                    best.copy_within(1..worse, 0);
                    best[worse - 1] = ordinal;
                }
            }
        }
        let numbers = column::primitive::<Int32Type>(simd::map(&numbers, |number| number as i32), None);
        let mut fits = self.hold(extended(batch, [numbers, column::primitive::<Int64Type>(ordinals, None)]));
        if self.held.rows > 4 * self.rows_after_test + MIN_GROWTH_ROWS {
            for batch in self.held.take() {
                fits = self.hold(batch);
                self.context.pause().await;
            }
            self.rows_after_test = self.held.rows;
        }
        fits
    }

    fn hold(&mut self, batch: Batch) -> bool {
        let batch = self.contenders(batch);
        batch.rows == 0 || self.held.push(batch)
    }

    fn contenders(&self, batch: Batch) -> Batch {
        let [.., numbers, ordinals] = batch.columns.as_slice() else {
            unreachable!("`add` appends two columns")
        };
        let (best, count) = (self.best.as_slice(), self.plan.count as usize);
        let keep = simd::test_pairs(
            numbers.as_primitive::<Int32Type>().values(),
            ordinals.as_primitive::<Int64Type>().values(),
            move |number, ordinal| ordinal <= best[number as usize * count],
        );
        batch.filter(&keep)
    }

    async fn finish(mut self, output: &mut Output<'_>) -> Result<Flow> {
        for batch in std::mem::take(&mut self.held.batches) {
            flow!(output.push(self.contenders(batch)).await);
        }
        Ok(Flow::More)
    }
}
