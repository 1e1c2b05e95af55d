//! Aggregate calls, how they split into stages, and the interface of their kernels.

mod catalog;
mod count;
mod extreme;
mod float_sum;
mod sum;

use std::cmp::Ordering;
use std::ops::Range;

use arrow_buffer::NullBuffer;
use damson_types::{ArrayRef, Result, Type, simd};

pub use self::catalog::*;
use crate::{Expr, Settings, SortKey};

#[derive(Clone, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    /// For `WITHIN GROUP`: the ordered expression, then the direct arguments.
    pub args: Vec<Expr>,
    /// The executor applies these three, so kernels never see them.
    pub distinct: bool,
    pub filter: Option<Expr>,
    pub order: Vec<SortKey>,
    pub ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum AggregateFunction {
    /// With no argument, `count(*)`.
    Count,
    /// Of integers, floats or numerics. The call's type may be any that the sum fits.
    Sum,
    /// The sum of partial counts: 0, not NULL, for no rows.
    SumOfCounts,
    /// Of any type.
    Min,
    Max,
    /// The group's first value, NULL or not. For columns that the group key determines.
    First,
    Other(AggregateId),
}

/// The group of each row of a batch.
#[derive(Clone, Copy)]
pub enum Groups<'a> {
    /// This many rows, all in group 0.
    One(usize),
    Each(&'a [u32]),
}

impl Groups<'_> {
    pub fn rows(self) -> usize {
        match self {
            Groups::One(rows) => rows,
            Groups::Each(groups) => groups.len(),
        }
    }

    #[inline]
    pub fn of(self, row: usize) -> usize {
        match self {
            Groups::One(_) => 0,
            Groups::Each(groups) => groups[row] as usize,
        }
    }
}

/// The states of one aggregate for all groups.
pub trait Accumulator: Send {
    /// `args` are flat, and may have NULLs. Every group is below `group_count`, which never shrinks.
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()>;

    /// A row for each group, also for those that no update named. More updates may follow.
    fn finish(&mut self, group_count: usize) -> Result<ArrayRef>;

    /// The last `finish`, which may keep the states' memory for its result.
    fn into_column(mut self: Box<Self>, group_count: usize) -> Result<ArrayRef> {
        self.finish(group_count)
    }

    /// Says that about so many groups will come.
    fn expect(&mut self, _group_count: usize) {}

    /// An estimate, found in constant time.
    fn memory_bytes(&self) -> usize;
}

impl AggregateCall {
    pub fn accumulator(&self, settings: &Settings) -> Result<Box<dyn Accumulator>> {
        Ok(match self.function {
            AggregateFunction::Count => Box::new(count::Count::default()),
            AggregateFunction::Sum if matches!(self.ty, Type::Float4 | Type::Float8) => {
                Box::new(float_sum::FloatSum::new(&self.ty))
            }
            AggregateFunction::Sum => Box::new(sum::ExactSum::new(&self.ty, false)),
            AggregateFunction::SumOfCounts => Box::new(sum::ExactSum::new(&self.ty, true)),
            AggregateFunction::Min => extreme::extreme(&self.args[0].ty, Ordering::Less),
            AggregateFunction::Max => extreme::extreme(&self.args[0].ty, Ordering::Greater),
            AggregateFunction::First => Box::new(extreme::First::new(&self.args[0].ty)),
            AggregateFunction::Other(id) => id.accumulator(self, settings)?,
        })
    }
}

/// With this few groups, neighbouring rows often update one state, and each would wait for the last one's
/// store. They go to `STRIPES` separate copies instead.
const FEW_GROUPS: usize = 256;
const STRIPES: usize = 4;

/// Each group's total of `value(row)`, for a batch in which no total overflows.
#[inline(always)]
fn striped_totals(groups: &[u32], group_count: usize, value: impl Fn(usize) -> i64) -> Vec<i64> {
    let mut stripes = [[0; STRIPES]; FEW_GROUPS];
    let (whole, rest) = groups.as_chunks::<STRIPES>();
    for (first, groups) in (0..).step_by(STRIPES).zip(whole) {
        (0..STRIPES).for_each(|stripe| {
            stripes[groups[stripe] as usize % FEW_GROUPS][stripe] += value(first + stripe)
        });
    }
    rest.iter()
        .zip(whole.len() * STRIPES..)
        .for_each(|(&group, row)| stripes[group as usize][0] += value(row));
    stripes[..group_count].iter().map(|stripes| stripes.iter().sum()).collect()
}

/// Makes room for `count` states in all.
fn expect<T>(states: &mut Vec<T>, count: usize) {
    states.reserve_exact(count.saturating_sub(states.len()));
}

/// With AVX-512, a masked pass over a batch for each of this many groups beats one update for each row.
const MASKED_GROUPS: usize = 6;

/// The stretches of rows that have one group, if they are long.
fn long_runs(groups: &[u32]) -> Option<Vec<(usize, Range<usize>)>> {
    const MIN_RUN_ROWS: usize = 16;
    if groups.get(..4 * MIN_RUN_ROWS)?.windows(2).filter(|pair| pair[0] != pair[1]).count() > 4 {
        return None;
    }
    let ends = simd::test_pairs(&groups[..groups.len() - 1], &groups[1..], |group, next| group != next);
    let mut start = 0;
    let run = |last: usize| (groups[last] as usize, std::mem::replace(&mut start, last + 1)..last + 1);
    (ends.count_set_bits() * MIN_RUN_ROWS < groups.len())
        .then(|| ends.set_indices().chain([groups.len() - 1]).map(run).collect())
}

/// Calls `visit` with each row that is not NULL, and its group.
#[inline(always)]
pub fn for_each_valid(groups: Groups, nulls: Option<&NullBuffer>, mut visit: impl FnMut(usize, usize)) {
    match (groups, nulls) {
        (Groups::Each(groups), None) => {
            groups.iter().enumerate().for_each(|(row, &group)| visit(row, group as usize))
        }
        (Groups::One(rows), None) => (0..rows).for_each(|row| visit(row, 0)),
        (_, Some(nulls)) => nulls.valid_indices().for_each(|row| visit(row, groups.of(row))),
    }
}

/// Like `for_each_valid`, for updates of one state for each group. Those that miss the cache are asked for early.
#[inline(always)]
fn update_states<T>(
    states: &mut [T],
    groups: Groups,
    nulls: Option<&NullBuffer>,
    mut update: impl FnMut(&mut [T], usize, usize),
) {
    match (groups, nulls) {
        (Groups::Each(groups), None) if size_of_val(states) > simd::CACHED_BYTES => {
            for (row, &group) in groups.iter().enumerate() {
                groups
                    .get(row + simd::PREFETCH_ROWS)
                    .inspect(|ahead| simd::prefetch(states, **ahead as usize));
                update(states, row, group as usize);
            }
        }
        _ => for_each_valid(groups, nulls, |row, group| update(states, row, group)),
    }
}

/// The groups that have had a value.
#[derive(Default)]
struct Seen {
    seen: Vec<bool>,
    /// All groups below this one are seen. Once that is every group, batches need no marking.
    first_unseen: usize,
}

impl Seen {
    fn grow(&mut self, group_count: usize) {
        self.seen.resize(group_count, false);
    }

    fn contains(&self, group: usize) -> bool {
        self.seen[group]
    }

    /// Whether the group is new.
    fn insert(&mut self, group: usize) -> bool {
        !std::mem::replace(&mut self.seen[group], true)
    }

    fn has_all(&mut self) -> bool {
        self.first_unseen += self.seen[self.first_unseen..].iter().take_while(|seen| **seen).count();
        self.first_unseen == self.seen.len()
    }

    fn mark(&mut self, groups: Groups, nulls: Option<&NullBuffer>) {
        if self.has_all() {
            return;
        }
        if let (Groups::Each(groups), None) = (groups, nulls)
            && let Some(runs) = long_runs(groups)
        {
            runs.into_iter().for_each(|(group, _)| self.seen[group] = true);
        } else {
            // Rows of older groups all mark one that is seen already, which spares them a cache miss each.
            let (seen, floor) = (self.seen.as_mut_slice(), self.first_unseen.saturating_sub(1));
            for_each_valid(groups, nulls, |_, group| seen[group.max(floor)] = true);
        }
    }

    fn nulls(&self) -> Option<NullBuffer> {
        let nulls = (self.first_unseen < self.seen.len())
            .then(|| NullBuffer::new(simd::test(&self.seen, |seen| seen)));
        nulls.filter(|nulls| nulls.null_count() > 0)
    }
}
