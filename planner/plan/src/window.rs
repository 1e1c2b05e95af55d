//! Window functions over one partitioning and order.

use damson_expr::aggregate::AggregateCall;
use damson_expr::{Expr, SortKey};
use damson_types::Type;
use damson_types::ids::ColumnId;

/// Adds a column for each call. It sorts its input itself, and promises no order.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub calls: Vec<(ColumnId, WindowCall)>,
}

/// May drop any row that has `count` others before it in its partition by the first `order` key. It keeps no order.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Leaders {
    pub partition: Vec<Expr>,
    pub order: SortKey,
    /// At least 1.
    pub count: u32,
    /// Whether rows that tie count as one.
    pub dense: bool,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct WindowCall {
    pub function: WindowFunction,
    /// Empty for an aggregate. Counts are `int4`; a default has the call's type.
    pub args: Vec<Expr>,
    pub frame: Frame,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile,
    Lag,
    Lead,
    FirstValue,
    LastValue,
    NthValue,
    /// Already decomposed.
    Aggregate(AggregateCall),
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Frame {
    pub unit: FrameUnit,
    pub start: FrameBound,
    pub end: FrameBound,
    pub exclusion: Exclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum FrameUnit {
    Rows,
    Range,
    Groups,
}

/// In `Rows` and `Groups` the expression is an `int8` count that reads no column. In `Range` it is the
/// bounding value itself, such as `day - interval '2 days'`, and the one order key has the same type.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum FrameBound {
    Unbounded,
    CurrentRow,
    Preceding(Expr),
    Following(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Exclusion {
    NoOthers,
    CurrentRow,
    Group,
    Ties,
}
