//! Grouping and aggregation. Batches carry their keys as extra columns at the end.
//!
//! When memory runs out, a partial stage passes on its groups and starts afresh. Any other stage keeps the
//! groups that it has, writes the rows of new ones to disk by key, and aggregates each part afterwards.

pub mod calls;
mod counts;

use damson_expr::aggregate::{Accumulator, AggregateCall, AggregateFunction, Groups};
use damson_expr::eval::{Program, Session};
use damson_plan::sliced::{Aggregate, Node, Stage};
use damson_types::column::NO_ROW;
use damson_types::ids::ColumnId;
use damson_types::{ArrayRef, Batch, Result, Type, column, key, simd};

use self::calls::Calls;
use crate::context::{Context, Task};
use crate::key_filter::{self, BatchFilter, source_column};
use crate::keys::KeyTable;
use crate::output::{Output, extended, flow, types};
use crate::spill::Partitions;
use crate::{Flow, Pending, Reservation};

/// At this many groups a partial stage asks whether it is shrinking its input enough to be worth its time.
const PARTIAL_TRIAL_GROUPS: usize = 1 << 16;
/// It is, if it has seen this many rows for each group.
const GOOD_REDUCTION: f64 = 2.0;
/// With this many, the groups that it has are frequent ones. It keeps adding to those, and passes on other rows.
const MIN_REDUCTION: f64 = 1.35;
/// If it is not, it passes on this many rows ungrouped before it tries again.
const BYPASSED_ROWS: usize = 32 * PARTIAL_TRIAL_GROUPS;

pub async fn run(Task { context, node, filters, sink }: Task<'_>, plan: &Aggregate) -> Result<Flow> {
    let input = &node.inputs[0];
    let key_types: Vec<Type> = plan.keys.iter().map(|(_, key)| key.ty.clone()).collect();
    let job = Job {
        context,
        node,
        plan,
        arguments: context.program(plan.calls.iter().flat_map(|(_, call)| calls::inputs(call)), input)?,
        batch_types: [types(input), key_types.clone()].concat(),
        key_types,
    };
    let keys = context.program(plan.keys.iter().map(|(_, key)| key), input)?;
    let at_hand: Vec<ColumnId> =
        plan.keys.iter().map(|(id, _)| *id).chain(plan.calls.iter().map(|(id, _)| *id)).collect();
    let mut on_results = BatchFilter::new(filters, node);
    let mut pass_on = async |batch| match on_results.apply(batch) {
        Batch { rows: 0, .. } => Ok(Flow::More),
        batch => sink.push(batch).await,
    };
    let mut output = Output::new(context, node, &at_hand, &mut pass_on)?;
    let filters =
        key_filter::through(filters, |id| source_column(&plan.keys.iter().find(|(key, _)| *key == id)?.1));

    let mut pass = Pass::new(&job, 0)?;
    let mut consume = async |batch: Batch| {
        let keys = keys.columns(&batch).await?;
        pass.consume(extended(batch, keys), &mut output).await
    };
    flow!(context.run(input, &filters, &mut consume).await);
    pass.finish(&mut output).await
}

/// What stays the same for all the passes of one aggregate.
struct Job<'a> {
    context: &'a Context<'a>,
    node: &'a Node,
    plan: &'a Aggregate,
    arguments: Program<'a>,
    key_types: Vec<Type>,
    batch_types: Vec<Type>,
}

impl Job<'_> {
    fn keys<'b>(&self, batch: &'b Batch) -> &'b [ArrayRef] {
        &batch.columns[batch.columns.len() - self.key_types.len()..]
    }

    /// Makes each row a group of its own.
    async fn ungrouped(&self, batch: &Batch) -> Result<Batch> {
        let (mut calls, groups) =
            (Calls::new(self.context, &self.plan.calls)?, (0..batch.rows as u32).collect::<Vec<_>>());
        calls.update(self.arguments.start(batch), Groups::Each(&groups), batch.rows).await?;
        calls.finish(self.context, self.keys(batch).to_vec(), batch.rows).await
    }
}

/// The groups in memory.
struct GroupTable<'a> {
    keys: KeyTable,
    /// The first value of each key whose comparable form cannot be shown, such as a float's.
    shown_keys: Vec<Option<Box<dyn Accumulator>>>,
    calls: Calls<'a>,
    input_rows: usize,
}

impl<'a> GroupTable<'a> {
    fn new(job: &'a Job) -> Result<GroupTable<'a>> {
        let shown = job.plan.keys.iter().map(|(_, key)| {
            let first = || AggregateCall {
                function: AggregateFunction::First,
                args: vec![key.clone()],
                distinct: false,
                filter: None,
                order: vec![],
                ty: key.ty.clone(),
            };
            (!key::is_comparable(&key.ty)).then(|| first().accumulator(job.context.settings())).transpose()
        });
        let expected =
            (job.node.estimated_rows as usize).min(job.context.environment.memory().limit() / 1024);
        let keys = KeyTable::new(job.key_types.clone(), expected);
        Ok(GroupTable {
            keys,
            shown_keys: shown.collect::<Result<_>>()?,
            calls: Calls::new(job.context, &job.plan.calls)?,
            input_rows: 0,
        })
    }

    async fn add(&mut self, job: &Job<'_>, batch: &Batch) -> Result<()> {
        self.input_rows += batch.rows;
        if job.key_types.is_empty() {
            return self.calls.update(job.arguments.start(batch), Groups::One(batch.rows), 1).await;
        }
        let groups = self.keys.insert_paced(job.context, job.keys(batch), batch.rows).await;
        if self.keys.len() > column::BATCH_ROWS {
            self.calls.expect(self.keys.capacity());
        }
        for (shown, key) in self.shown_keys.iter_mut().zip(job.keys(batch)) {
            if let Some(shown) = shown {
                shown.update(&[column::flatten(key)], Groups::Each(&groups), self.keys.len())?;
            }
        }
        self.calls.update(job.arguments.start(batch), Groups::Each(&groups), self.keys.len()).await
    }

    /// Adds the rows of groups that are here already, and returns the others.
    async fn add_known(&mut self, job: &Job<'_>, batch: Batch) -> Result<Batch> {
        let groups = self.keys.find(job.keys(&batch), batch.rows);
        let known = simd::test(&groups, |group| group != NO_ROW);
        let groups = simd::gather(&groups, &column::set_rows(&known), |group| group);
        if !groups.is_empty() {
            self.calls
                .update(
                    job.arguments.start(&batch.clone().filter(&known)),
                    Groups::Each(&groups),
                    self.keys.len(),
                )
                .await?;
        }
        Ok(batch.filter(&!&known))
    }

    fn memory_bytes(&self) -> usize {
        let shown = self.shown_keys.iter().flatten().map(|shown| shown.memory_bytes());
        self.keys.memory_bytes() + self.calls.memory_bytes() + shown.sum::<usize>()
    }

    async fn finish(self, job: &Job<'_>) -> Result<Batch> {
        let group_count = if job.key_types.is_empty() { 1 } else { self.keys.len() };
        let keys = self.keys;
        let keys =
            job.context.aside(keys.is_large(), || keys.into_columns()).await.into_iter().zip(self.shown_keys);
        let keys = keys.map(|(key, shown)| shown.map_or(Ok(key), |mut shown| shown.finish(group_count)));
        self.calls.finish(job.context, keys.collect::<Result<_>>()?, group_count).await
    }
}

/// One reading of the input, or of a part of it that was spilled.
struct Pass<'a> {
    job: &'a Job<'a>,
    level: u32,
    table: GroupTable<'a>,
    reservation: Reservation,
    overflow: Option<Partitions>,
    rows_to_bypass: usize,
}

impl<'a> Pass<'a> {
    fn new(job: &'a Job<'a>, level: u32) -> Result<Pass<'a>> {
        let reservation = job.context.environment.memory().reserve();
        Ok(Pass { job, level, table: GroupTable::new(job)?, reservation, overflow: None, rows_to_bypass: 0 })
    }

    async fn consume(&mut self, batch: Batch, output: &mut Output<'_>) -> Result<Flow> {
        let job = self.job;
        if self.level > 0 {
            job.context.pause().await;
        }
        if self.rows_to_bypass > 0 {
            return self.bypass(batch, output).await;
        }
        match &mut self.overflow {
            Some(overflow) => {
                overflow.push(job.context, job.node, self.table.add_known(job, batch).await?).await?
            }
            None => self.table.add(job, &batch).await?,
        }
        // Growing a table, and returning it, each need a second copy for a moment.
        let bytes = self.table.memory_bytes();
        let fits = self.reservation.try_resize(2 * bytes);
        if job.plan.stage == Stage::Partial && !job.key_types.is_empty() {
            let reduction = self.poor_reduction();
            self.rows_to_bypass = if reduction.is_some() { BYPASSED_ROWS } else { 0 };
            let keeps_groups = fits && reduction.is_none_or(|reduction| reduction >= MIN_REDUCTION);
            return if keeps_groups { Ok(Flow::More) } else { self.flush(output).await };
        }
        if !fits {
            self.reservation.require(bytes, "An aggregate's state")?;
            if self.overflow.is_none() && !job.key_types.is_empty() {
                let key = job.batch_types.len() - job.key_types.len()..job.batch_types.len();
                self.overflow = Some(Partitions::new(job.context, &job.batch_types, key, self.level));
            }
        }
        Ok(Flow::More)
    }

    /// The rows for each group, if a partial stage finds few repeats and the planner does not expect more to come.
    fn poor_reduction(&self) -> Option<f64> {
        let (groups, node) = (self.table.keys.len(), self.job.node);
        let repeats_expected = node.inputs[0].estimated_rows > 4.0 * node.estimated_rows
            && (groups as f64) < 2.0 * node.estimated_rows;
        let is_in_doubt = groups >= PARTIAL_TRIAL_GROUPS && !repeats_expected && !self.table.keys.is_dense();
        Some(self.table.input_rows as f64 / groups as f64)
            .filter(|reduction| is_in_doubt && *reduction < GOOD_REDUCTION)
    }

    async fn bypass(&mut self, mut batch: Batch, output: &mut Output<'_>) -> Result<Flow> {
        self.rows_to_bypass = self.rows_to_bypass.saturating_sub(batch.rows);
        if self.table.keys.len() > 0 {
            batch = self.table.add_known(self.job, batch).await?;
        }
        if batch.rows > 0 {
            flow!(output.push(self.job.ungrouped(&batch).await?).await);
        }
        let fits = self.reservation.try_resize(2 * self.table.memory_bytes());
        if self.rows_to_bypass > 0 && fits { Ok(Flow::More) } else { self.flush(output).await }
    }

    async fn flush(&mut self, output: &mut Output<'_>) -> Result<Flow> {
        let full = std::mem::replace(&mut self.table, GroupTable::new(self.job)?);
        let flow = output.push(full.finish(self.job).await?).await;
        self.reservation.resize(0);
        flow
    }

    fn finish<'f>(self, output: &'f mut Output<'_>) -> Pending<'f, Flow>
    where
        'a: 'f,
    {
        Box::pin(async move {
            let Pass { job, level, table, reservation, overflow, .. } = self;
            job.context.note_memory(job.node, reservation.peak());
            flow!(output.push(table.finish(job).await?).await);
            drop(reservation);
            for part in
                overflow.into_iter().flat_map(|overflow| overflow.parts).filter(|part| part.rows() > 0)
            {
                let mut pass = Pass::new(job, level + 1)?;
                flow!(part.replay(&mut async |batch| pass.consume(batch, output).await).await);
                drop(part);
                flow!(pass.finish(output).await);
            }
            Ok(Flow::More)
        })
    }
}
