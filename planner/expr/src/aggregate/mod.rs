//! Aggregate calls, how they split into stages, and the interface of their kernels.

mod catalog;

use damson_types::{ArrayRef, Result, Type};

pub use self::catalog::*;
use crate::{Expr, SortKey};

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
pub trait Accumulator {
    /// `args` are flat, and may have NULLs. Every group is below `group_count`, which never shrinks.
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()>;

    /// A row for each group, also for those that no update named. More updates may follow.
    fn finish(&mut self, group_count: usize) -> Result<ArrayRef>;

    /// An estimate, found in constant time.
    fn memory_bytes(&self) -> usize;
}
