//! Feeds an aggregate's accumulators, applying each call's `FILTER`, `DISTINCT` and `ORDER BY`.

use std::ops::Range;

use arrow_array::types::Int32Type;
use arrow_buffer::BooleanBuffer;
use damson_expr::aggregate::{Accumulator, AggregateCall, AggregateFunction, Groups};
use damson_expr::eval::{Evaluation, Session};
use damson_expr::{Expr, ExprKind};
use damson_types::column::BATCH_ROWS;
use damson_types::ids::ColumnId;
use damson_types::{ArrayRef, Batch, Result, Type, column, simd};

use super::counts;
use crate::context::Context;
use crate::keys::KeyTable;
use crate::sort::{SortColumn, order};

/// Finishing larger states than this may take many milliseconds.
const LARGE_STATE_BYTES: usize = 8 << 20;

/// The expressions that a call needs: its arguments, its order, then its filter.
pub fn inputs(call: &AggregateCall) -> impl Iterator<Item = &Expr> {
    call.args.iter().chain(call.order.iter().map(|key| &key.expr)).chain(&call.filter)
}

/// The states of all an aggregate's calls.
pub struct Calls<'a> {
    states: Vec<CallState<'a>>,
    /// Each group's rows, if a plain count needs them.
    row_counts: Option<Box<dyn Accumulator>>,
}

impl<'a> Calls<'a> {
    /// The program that feeds them must have each call's `inputs`, in order.
    pub fn new(context: &Context, calls: &'a [(ColumnId, AggregateCall)]) -> Result<Calls<'a>> {
        let (mut states, mut next_output) = (vec![], 0);
        for (_, call) in calls {
            states.push(CallState::new(context, call, next_output)?);
            next_output += inputs(call).count();
        }
        let counts_rows = calls.iter().any(|(_, call)| counts::is_plain_count(call));
        let row_counts =
            counts_rows.then(|| counts::count_rows().accumulator(context.settings())).transpose()?;
        Ok(Calls { states, row_counts })
    }

    pub async fn update(
        &mut self,
        evaluation: Evaluation<'_>,
        groups: Groups<'_>,
        group_count: usize,
    ) -> Result<()> {
        if let Some(rows) = &mut self.row_counts {
            rows.update(&[], groups, group_count)?;
        }
        for state in &mut self.states {
            state.update(&evaluation, groups, group_count).await?;
        }
        Ok(())
    }

    pub fn expect(&mut self, group_count: usize) {
        let own = self.states.iter_mut().filter(|state| !counts::is_plain_count(state.call));
        own.map(|state| &mut state.accumulator)
            .chain(&mut self.row_counts)
            .for_each(|each| each.expect(group_count));
    }

    pub fn memory_bytes(&self) -> usize {
        let row_counts = self.row_counts.as_ref().map_or(0, |rows| rows.memory_bytes());
        row_counts + self.states.iter().map(CallState::memory_bytes).sum::<usize>()
    }

    /// The keys, and then a column for each call.
    pub async fn finish(
        self,
        context: &Context<'_>,
        mut keys: Vec<ArrayRef>,
        group_count: usize,
    ) -> Result<Batch> {
        let row_counts = self.row_counts.map(|rows| rows.into_column(group_count)).transpose()?;
        for state in self.states {
            keys.push(state.finish(context, group_count, row_counts.as_ref()).await?);
            context.pause().await;
        }
        Ok(Batch::new(keys, group_count))
    }
}

struct CallState<'a> {
    call: &'a AggregateCall,
    /// Where the program has the arguments and the order. The filter follows.
    outputs: Range<usize>,
    accumulator: Box<dyn Accumulator>,
    /// The pairs of group and arguments that have been seen.
    distinct: Option<KeyTable>,
    /// Arguments, order and group of each row, until they can be sorted.
    unsorted: Vec<Batch>,
    unsorted_bytes: usize,
}

fn group_column(groups: Groups) -> ArrayRef {
    column::primitive::<Int32Type>(simd::generate(groups.rows(), |row| groups.of(row) as i32), None)
}

/// The groups of some of the rows. `buffer` holds them.
fn groups_in<'g>(groups: Groups<'g>, rows: &[u32], buffer: &'g mut Vec<u32>) -> Groups<'g> {
    match groups {
        Groups::One(_) => Groups::One(rows.len()),
        Groups::Each(all) => {
            *buffer = simd::gather(all, rows, |group| group);
            Groups::Each(buffer)
        }
    }
}

impl<'a> CallState<'a> {
    fn new(context: &Context, call: &'a AggregateCall, first_output: usize) -> Result<CallState<'a>> {
        let distinct_types = || call.args.iter().map(|arg| arg.ty.clone()).chain([Type::Int4]).collect();
        Ok(CallState {
            call,
            outputs: first_output..first_output + call.args.len() + call.order.len(),
            accumulator: call.accumulator(context.settings())?,
            distinct: call.distinct.then(|| KeyTable::new(distinct_types(), 0)),
            unsorted: vec![],
            unsorted_bytes: 0,
        })
    }

    fn memory_bytes(&self) -> usize {
        self.accumulator.memory_bytes()
            + self.distinct.as_ref().map_or(0, KeyTable::memory_bytes)
            + 3 * self.unsorted_bytes
    }

    async fn update(
        &mut self,
        evaluation: &Evaluation<'_>,
        groups: Groups<'_>,
        group_count: usize,
    ) -> Result<()> {
        if counts::is_plain_count(self.call) {
            return self.count_nulls(evaluation, groups, group_count).await;
        }
        let chosen = match self.call.filter {
            Some(_) => Some(column::true_rows(&evaluation.column(self.outputs.end).await?)),
            None => None,
        };
        if chosen.as_ref().is_some_and(|chosen| chosen.count_set_bits() == 0) {
            return Ok(());
        }
        let mut buffer = vec![];
        if self.sums_branches() {
            let chosen = chosen.unwrap_or_else(|| BooleanBuffer::new_set(groups.rows()));
            for piece in evaluation.pieces(self.outputs.start, chosen).await? {
                let groups = groups_in(groups, &column::set_rows(&piece.rows), &mut buffer);
                self.accumulator.update(&[piece.packed()], groups, group_count)?;
            }
            return Ok(());
        }
        let mut columns = Vec::with_capacity(self.outputs.len());
        for output in self.outputs.clone() {
            columns.push(match &chosen {
                Some(chosen) => evaluation.column_in(output, chosen).await?,
                None => evaluation.column(output).await?,
            });
        }
        let groups =
            chosen.map_or(groups, |chosen| groups_in(groups, &column::set_rows(&chosen), &mut buffer));
        self.update_distinct(Batch::new(columns, groups.rows()), groups, group_count)
    }

    async fn count_nulls(
        &mut self,
        evaluation: &Evaluation<'_>,
        groups: Groups<'_>,
        group_count: usize,
    ) -> Result<()> {
        if !self.call.args.is_empty()
            && let Some(nulls) =
                evaluation.column(self.outputs.start).await?.nulls().filter(|nulls| nulls.null_count() > 0)
        {
            self.accumulator.update(
                &[],
                groups_in(groups, &column::set_rows(&!nulls.inner()), &mut vec![]),
                group_count,
            )?;
        }
        Ok(())
    }

    fn sums_branches(&self) -> bool {
        let call = self.call;
        let is_plain_sum = call.function == AggregateFunction::Sum && !call.distinct && call.order.is_empty();
        is_plain_sum
            && matches!(
                (&call.args[0].kind, &call.args[0].ty),
                (ExprKind::Case | ExprKind::Coalesce, Type::Numeric(_))
            )
    }

    fn update_distinct(&mut self, batch: Batch, groups: Groups, group_count: usize) -> Result<()> {
        let Some(seen) = &mut self.distinct else { return self.update_ordered(batch, groups, group_count) };
        let keys = [&batch.columns[..self.call.args.len()], &[group_column(groups)]].concat();
        let new_rows = seen.insert_new(&keys, batch.rows);
        self.update_ordered(batch.take(&new_rows), groups_in(groups, &new_rows, &mut vec![]), group_count)
    }

    fn update_ordered(&mut self, batch: Batch, groups: Groups, group_count: usize) -> Result<()> {
        if self.call.order.is_empty() {
            let args: Vec<ArrayRef> = batch.columns.iter().map(column::flatten).collect();
            return self.accumulator.update(&args, groups, group_count);
        }
        let batch = Batch::new(
            batch.columns.iter().map(column::compact).chain([group_column(groups)]).collect(),
            batch.rows,
        );
        self.unsorted_bytes += batch.bytes();
        self.unsorted.push(batch);
        Ok(())
    }

    async fn finish(
        mut self,
        context: &Context<'_>,
        group_count: usize,
        row_counts: Option<&ArrayRef>,
    ) -> Result<ArrayRef> {
        if let Some(rows) = row_counts.filter(|_| counts::is_plain_count(self.call)) {
            let had_nulls = self.accumulator.memory_bytes() > 0;
            return Ok(if had_nulls {
                counts::without_nulls(rows, &self.accumulator.finish(group_count)?)
            } else {
                rows.clone()
            });
        }
        if !self.unsorted.is_empty() {
            let types = inputs(self.call).take(self.outputs.len()).map(|expr| &expr.ty).chain([&Type::Int4]);
            let all = context.concat_batches(types, std::mem::take(&mut self.unsorted)).await;
            let (args, rest) = all.columns.split_at(self.call.args.len());
            let all_groups = column::integers(&rest[self.call.order.len()]).expect("groups are integers");
            let keys = SortColumn::all(context, rest, &self.call.order).await;
            for rows in order(context, &keys, all.rows).await.chunks(BATCH_ROWS) {
                let args: Vec<ArrayRef> =
                    args.iter().map(|arg| column::flatten(&column::take(arg, rows))).collect();
                let groups = simd::gather(&all_groups, rows, |group| group as u32);
                self.accumulator.update(&args, Groups::Each(&groups), group_count)?;
                context.pause().await;
            }
        }
        let is_quick = matches!(self.call.function, AggregateFunction::Sum | AggregateFunction::SumOfCounts);
        let accumulator = self.accumulator;
        context
            .aside(!is_quick && accumulator.memory_bytes() > LARGE_STATE_BYTES, move || {
                accumulator.into_column(group_count)
            })
            .await
    }
}
