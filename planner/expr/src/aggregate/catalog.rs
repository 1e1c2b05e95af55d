//! The aggregates by name.

use damson_types::Result;

use super::{Accumulator, AggregateCall};
use crate::{Expr, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct AggregateId(u16);

impl AggregateId {
    pub fn accumulator(self, _call: &AggregateCall, _settings: &Settings) -> Result<Box<dyn Accumulator>> {
        todo!("{}", self.0)
    }
}

impl AggregateCall {
    pub fn name(&self) -> &'static str {
        todo!()
    }

    /// The same value from simpler aggregates, as `avg` from `sum` and `count`. `part` takes each of
    /// them and returns the expression that reads it. A simple call is its own only part.
    /// Every plan must do this: only parts have accumulators.
    pub fn decompose(&self, _part: &mut dyn FnMut(AggregateCall) -> Expr) -> Expr {
        todo!()
    }

    /// The aggregate, of the same type, that merges this one's results over subsets of the rows.
    /// `None` if there is none, as with `DISTINCT` or `ORDER BY`.
    pub fn combine(&self, _partial: Expr) -> Option<AggregateCall> {
        todo!()
    }
}
