//! Joins whose one key has only a small part of the other's range, as when five years of sales meet a calendar of
//! two hundred. A condition on the calendar then keeps a far larger share of the sales than of the days.

use std::hash::BuildHasher;

use arrow_buffer::BooleanBuffer;
use damson_expr::Expr;
use damson_types::Value;
use damson_types::ids::ColumnId;

use super::sample::count_values;
use super::{Estimator, span};
use crate::scalar::{is_integer, without_widening};

/// Fewer sampled rows say nothing of how many values a column has.
const MIN_ROWS_TO_COUNT: usize = 8;

/// The sampled rows of a key's table that the other key's range has.
struct Overlap {
    column: ColumnId,
    origin: ColumnId,
    share: f64,
    /// Their share of the rows that meet the table's conditions.
    share_of_passed: f64,
    passed: BooleanBuffer,
}

impl Estimator {
    /// The factor by which the domain of `key` shrinks in a join to `other`.
    pub fn domain_factor(&self, key: &Expr, other: &Expr) -> f64 {
        self.overlap(key, other).map_or(1.0, |overlap| {
            (overlap.share / overlap.share_of_passed).max(self.kept_share(overlap.column)).min(1.0)
        })
    }

    /// The share of the values of `key` that the range of `other` has, if no condition has chosen among them.
    pub fn unfiltered_overlap(&self, key: &Expr, other: &Expr) -> Option<f64> {
        self.overlap(key, other)
            .filter(|overlap| self.kept_share(overlap.column) >= 1.0)
            .map(|overlap| overlap.share)
    }

    /// Notes that of the table of `key`, only the rows that join `other` are left.
    pub fn confine(&mut self, key: &Expr, other: &Expr) {
        let Some(Overlap { origin, share_of_passed, passed, .. }) = self.overlap(key, other) else { return };
        for profile in &mut self.profiles {
            let Some((_, rows)) = profile.origin.as_mut().filter(|(id, _)| *id == origin) else { continue };
            *rows = (*rows * share_of_passed).max(1.0);
            let sample = profile.stored.as_ref().map_or(&[][..], |stored| &stored.column().sample);
            let left = sample.iter().zip(&passed).filter(|(_, passed)| *passed);
            let hashes: Vec<u64> =
                left.map(|(value, _)| foldhash::quality::FixedState::default().hash_one(value)).collect();
            let values = (hashes.len() >= MIN_ROWS_TO_COUNT).then(|| count_values(hashes, false)).flatten();
            profile.limit = profile.limit.into_iter().chain(values).chain([*rows]).reduce(f64::min);
        }
    }

    fn overlap(&self, key: &Expr, other: &Expr) -> Option<Overlap> {
        let (key, other) = (without_widening(key), without_widening(other));
        let (stored, (low, high)) = (self.stored(key)?, self.profile(other.as_column()?)?.range?);
        let (column, sample) = (key.as_column()?, &stored.column().sample);
        let profile = self.profile(column)?;
        let is_comparable = key.ty == other.ty || is_integer(&key.ty) && is_integer(&other.ty);
        // A condition on the key itself has narrowed its domain already.
        if !is_comparable || profile.kept.is_some() || 2.0 * span((low, high)) > span(stored.range?) {
            return None;
        }
        let inside: BooleanBuffer = sample
            .iter()
            .map(|value| matches!(value, Value::Int(key) if (low..=high).contains(key)))
            .collect();
        let (origin, share) =
            (profile.origin?.0, inside.count_set_bits() as f64 / sample.len().max(1) as f64);
        // The one row that is added stands for the habit of asking about data that exists.
        let (share_of_passed, passed) =
            match self.passed.get(&origin).filter(|rows| rows.len() == inside.len()) {
                Some(passed) => {
                    let both = passed & &inside;
                    ((both.count_set_bits() + 1) as f64 / (passed.count_set_bits() + 1) as f64, both)
                }
                None => ((share / self.kept_share(column)).min(1.0), inside),
            };
        (share > 0.0).then_some(Overlap { column, origin, share, share_of_passed, passed })
    }
}
