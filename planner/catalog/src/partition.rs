//! How a table is divided into partitions, each of which is a table.

use std::cmp::Ordering;

use damson_types::ids::{AttributeId, Oid};
use damson_types::{Type, Value, key};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partitioning {
    pub strategy: Strategy,
    /// One column for `List`.
    pub keys: Vec<AttributeId>,
    /// Greenplum's `SUBPARTITION BY ... SUBPARTITION TEMPLATE ...` clauses, for partitions added later.
    pub template: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Strategy {
    Range,
    List,
    Hash,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub parent: Oid,
    pub bound: Bound,
    /// Its name in Greenplum's `ALTER TABLE ... PARTITION name`.
    pub name: Option<String>,
}

/// Values have the types of the parent's key columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Bound {
    /// Keys without NULLs that are at least `from` and below `to`, compared column by column.
    Range {
        from: Vec<RangeDatum>,
        to: Vec<RangeDatum>,
    },
    /// May hold NULL.
    List(Vec<Value>),
    Hash {
        modulus: u32,
        remainder: u32,
    },
    /// The rows that no sibling takes.
    Default,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RangeDatum {
    Min,
    Value(Value),
    Max,
}

/// Orders the bounds of ranges, whose values have these types.
pub fn compare_keys(left: &[RangeDatum], right: &[RangeDatum], types: &[Type]) -> Ordering {
    let rank =
        |datum: &RangeDatum| usize::from(*datum != RangeDatum::Min) + usize::from(*datum == RangeDatum::Max);
    let mut orders = left.iter().zip(right).zip(types).map(|(pair, ty)| match pair {
        (RangeDatum::Value(left), RangeDatum::Value(right)) => key::compare(left, right, ty),
        (left, right) => rank(left).cmp(&rank(right)),
    });
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}
