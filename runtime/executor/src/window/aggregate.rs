//! Aggregates over window frames.
//!
//! Counts and exact sums are differences of running totals, and `min` and `max` keep a queue of candidates, so
//! their time does not depend on the frame's size. Others use their ordinary accumulator.

use std::cmp::Ordering;
use std::collections::VecDeque;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;
use damson_expr::aggregate::{AggregateCall, AggregateFunction, Groups};
use damson_expr::eval::Session;
use damson_plan::window::{Frame, FrameBound};
use damson_types::column::{BATCH_ROWS, NO_ROW};
use damson_types::{ArrayRef, Batch, Layout, Result, column, key, simd};

use super::Sorted;
use super::frame::{Frames, comparator, is_whole_partition};

/// One call over sorted rows.
struct Input<'a> {
    sorted: &'a Sorted<'a>,
    call: &'a AggregateCall,
    args: Batch,
    /// The rows that pass the call's filter.
    chosen: BooleanBuffer,
}

pub(super) async fn compute(sorted: &Sorted<'_>, call: &AggregateCall, frame: &Frame) -> Result<ArrayRef> {
    let input = Input::new(sorted, call).await?;
    if is_whole_partition(sorted.job.plan, frame) {
        return input.whole_partitions().await;
    }
    let frames = Frames::new(sorted, frame).await?;
    let quick = match call.function {
        AggregateFunction::Count => Some(column::primitive::<Int64Type>(input.counts(&frames).await, None)),
        AggregateFunction::Sum => match input.exact_sums(&frames).await {
            None => input.float_sums(&frames).await,
            exact => exact,
        },
        AggregateFunction::Min if !frames.has_gaps() => Some(input.extremes(&frames, Ordering::Less).await),
        AggregateFunction::Max if !frames.has_gaps() => {
            Some(input.extremes(&frames, Ordering::Greater).await)
        }
        _ => None,
    };
    match quick {
        Some(results) => Ok(results),
        None if frame.start == FrameBound::Unbounded && !frames.has_gaps() => {
            input.growing_frames(&frames).await
        }
        None => input.each_frame(&frames).await,
    }
}

impl<'a> Input<'a> {
    async fn new(sorted: &'a Sorted<'a>, call: &'a AggregateCall) -> Result<Input<'a>> {
        let rows = sorted.rows.rows;
        let Some(filter) = &call.filter else {
            return Ok(Input {
                sorted,
                call,
                args: Batch::new(sorted.evaluate(&call.args).await?, rows),
                chosen: BooleanBuffer::new_set(rows),
            });
        };
        // Rows that the filter rejects must not make an argument fail.
        let guarded = call.args.iter().map(|arg| {
            damson_expr::Expr::new(
                damson_expr::ExprKind::Case,
                vec![filter.clone(), arg.clone(), damson_expr::Expr::null(arg.ty.clone())],
                arg.ty.clone(),
            )
        });
        let args = Batch::new(sorted.evaluate(&guarded.collect::<Vec<_>>()).await?, rows);
        Ok(Input { sorted, call, args, chosen: column::true_rows(&sorted.evaluate([filter]).await?[0]) })
    }

    /// The rows that pass the filter and have a first argument.
    fn counted(&self) -> BooleanBuffer {
        let nulls = self.args.columns.first().and_then(|arg| arg.nulls());
        nulls.map_or_else(|| self.chosen.clone(), |nulls| nulls.inner() & &self.chosen)
    }

    async fn totals<T>(&self, frames: &Frames, value: impl Fn(usize) -> T) -> Vec<T>
    where
        T: Copy + Default + std::ops::Add<Output = T> + std::ops::Sub<Output = T>,
    {
        let (counted, mut total) = (self.counted(), T::default());
        let context = self.sorted.job.context;
        let before = context
            .generate(self.args.rows + 1, |row| {
                total = if row > 0 && counted.value(row - 1) { total + value(row - 1) } else { total };
                total
            })
            .await;
        let sum = |row| {
            frames.parts(row).iter().fold(T::default(), |sum, part| {
                sum + (before[part.end as usize] - before[part.start as usize])
            })
        };
        context.generate(self.args.rows, sum).await
    }

    async fn counts(&self, frames: &Frames) -> Vec<i64> {
        self.totals(frames, |_| 1).await
    }

    async fn empty_frames(&self, frames: &Frames) -> Option<NullBuffer> {
        Some(NullBuffer::new(simd::test(&self.counts(frames).await, |count| count > 0)))
            .filter(|nulls| nulls.null_count() > 0)
    }

    async fn exact_sums(&self, frames: &Frames) -> Option<ArrayRef> {
        let digits = column::integers(&self.args.columns[0])?;
        let scale =
            if let DataType::Decimal64(_, scale) = self.args.columns[0].data_type() { *scale } else { 0 };
        let (sums, nulls) =
            (self.totals(frames, |row| i128::from(digits[row])).await, self.empty_frames(frames).await);
        let mut fits = true;
        let narrowed = |row: usize| {
            fits &= i64::try_from(sums[row]).is_ok();
            sums[row] as i64
        };
        let narrow = Some(self.sorted.job.context.generate(sums.len(), narrowed).await).filter(|_| fits);
        Some(match (narrow, self.call.ty.layout()) {
            (narrow, Layout::Int64) => column::primitive::<Int64Type>(narrow?, nulls),
            (Some(narrow), _) => column::decimal64(narrow, scale, nulls),
            (None, _) => column::decimal128(sums, scale, nulls),
        })
    }

    /// Subtracting would lose digits, so a frame that has lost a row is added up afresh.
    async fn float_sums(&self, frames: &Frames) -> Option<ArrayRef> {
        const MAX_RESUMMED_ROWS: u32 = 1024;
        let values =
            self.args.columns[0].as_primitive_opt::<Float64Type>().filter(|_| !frames.has_gaps())?.values();
        let (counted, mut summed, mut sum) = (self.counted(), 0..0, -0.0);
        let mut sums = Vec::with_capacity(values.len());
        for (&start, &end) in frames.starts.iter().zip(&frames.ends) {
            if start != summed.start || end < summed.end {
                // Long work belongs where it can be cancelled.
                if end - start > MAX_RESUMMED_ROWS && start < summed.end {
                    return None;
                }
                (summed, sum) = (start..start, -0.0);
            }
            sum = (summed.end as usize..end as usize)
                .filter(|&row| counted.value(row))
                .fold(sum, |sum, row| sum + values[row]);
            summed.end = end;
            sums.push(sum);
            if sums.len() % BATCH_ROWS == 0 {
                self.sorted.job.context.pause().await;
            }
        }
        let nulls = self.empty_frames(frames).await;
        sums.iter().all(|sum| sum.is_finite()).then(|| column::primitive::<Float64Type>(sums, nulls))
    }

    async fn extremes(&self, frames: &Frames, wanted: Ordering) -> ArrayRef {
        let keys = key::comparable(&self.args.columns[0], &self.call.args[0].ty);
        let (compare, counted) = (comparator(&keys), self.counted());
        // Rows of the frame that beat every later row. The first is the best.
        let (mut candidates, mut queued) = (VecDeque::<u32>::new(), 0..0);
        let best = self.sorted.job.context.generate(self.args.rows, |owner| {
            let (start, end) = (frames.starts[owner], frames.ends[owner]);
            if start < queued.start || end < queued.end || start > queued.end {
                (queued, _) = (start..start, candidates.clear());
            }
            for row in (queued.end..end).filter(|&row| counted.value(row as usize)) {
                while candidates.pop_back_if(|last| compare(*last as usize, row as usize) != wanted).is_some()
                {
                }
                candidates.push_back(row);
            }
            while candidates.pop_front_if(|first| *first < start).is_some() {}
            queued = start..end;
            candidates.front().copied().unwrap_or(NO_ROW)
        });
        self.sorted.take(&self.args.columns[0], &self.call.ty, &best.await).await
    }

    /// Aggregates pairs of row and group into `group_count` results.
    async fn accumulate(
        &self,
        pairs: impl Iterator<Item = (u32, u32)>,
        group_count: usize,
    ) -> Result<ArrayRef> {
        let context = self.sorted.job.context;
        let mut accumulator = self.call.accumulator(context.settings())?;
        let mut pairs = pairs.filter(|(row, _)| self.chosen.value(*row as usize)).peekable();
        while pairs.peek().is_some() {
            let (rows, groups): (Vec<u32>, Vec<u32>) = pairs.by_ref().take(BATCH_ROWS).unzip();
            accumulator.update(&self.args.take(&rows).columns, Groups::Each(&groups), group_count)?;
            context.pause().await;
        }
        accumulator.finish(group_count)
    }

    async fn whole_partitions(&self) -> Result<ArrayRef> {
        let partitions = &self.sorted.partitions;
        let mut begun = 0;
        let groups = self
            .sorted
            .map_places(|place| {
                begun += u32::from(place.row == place.partition.start);
                begun - 1
            })
            .await;
        let results = self.accumulate((0..).zip(groups.iter().copied()), partitions.0.len() - 1).await?;
        Ok(self.sorted.take(&results, &self.call.ty, &groups).await)
    }

    async fn each_frame(&self, frames: &Frames) -> Result<ArrayRef> {
        let mut results = vec![];
        for first in (0..self.args.rows).step_by(BATCH_ROWS) {
            let owners = first..self.args.rows.min(first + BATCH_ROWS);
            let pairs = owners.clone().flat_map(|owner| {
                frames.parts(owner).into_iter().flatten().map(move |row| (row, (owner - first) as u32))
            });
            results.push(self.accumulate(pairs, owners.len()).await?);
        }
        Ok(column::concat(&self.call.ty, &results))
    }

    /// For frames that start with their partition: each adds to the state of the one before.
    async fn growing_frames(&self, frames: &Frames) -> Result<ArrayRef> {
        let context = self.sorted.job.context;
        let (mut results, mut recent) = (vec![], vec![]);
        for partition in self.sorted.partitions.ranges() {
            let (mut accumulator, mut added) = (self.call.accumulator(context.settings())?, partition.start);
            for &end in &frames.ends[partition.start as usize..partition.end as usize] {
                if end < added {
                    (accumulator, added) = (self.call.accumulator(context.settings())?, partition.start);
                }
                let rows: Vec<u32> = (added..end).filter(|&row| self.chosen.value(row as usize)).collect();
                accumulator.update(&self.args.take(&rows).columns, Groups::One(rows.len()), 1)?;
                added = end;
                recent.push(accumulator.finish(1)?);
                if recent.len() == 256 {
                    results
                        .push(column::compact(&column::concat(&self.call.ty, &std::mem::take(&mut recent))));
                    context.pause().await;
                }
            }
        }
        results.append(&mut recent);
        Ok(column::concat(&self.call.ty, &results))
    }
}
