//! Finds the values, NULL included, that a large part of a column's rows have.

use damson_expr::Expr;
use damson_types::Value;
use foldhash::HashMap;

use super::Estimator;

/// A value is hot if this share of the rows has it.
const HOT_SHARE: f64 = 0.04;
/// A smaller table cannot overload a segment.
const MIN_ROWS: f64 = 10_000.0;
/// This many sampled rows are enough to see that no value is hot.
const FIRST_LOOK: usize = 128;

impl Estimator {
    /// Each hot value of a stored column, with its share of the rows.
    pub fn hot_values(&self, expr: &Expr) -> Vec<(&Value, f64)> {
        let Some(stored) = self.stored(expr).filter(|stored| stored.rows >= MIN_ROWS) else { return vec![] };
        let sample = &stored.column().sample;
        let glance = sample.iter().step_by((sample.len() / FIRST_LOOK).max(1));
        if frequent(glance, HOT_SHARE / 2.0).is_empty() { vec![] } else { frequent(sample.iter(), HOT_SHARE) }
    }

    /// The share of the rows that have the most frequent value, or 0 if none is hot.
    pub fn hot_share(&self, expr: &Expr) -> f64 {
        self.hot_values(expr).first().map_or(0.0, |(_, share)| *share)
    }
}

/// The most frequent first.
fn frequent<'a>(values: impl ExactSizeIterator<Item = &'a Value>, least_share: f64) -> Vec<(&'a Value, f64)> {
    let rows = values.len() as f64;
    let mut counts = HashMap::with_capacity_and_hasher(FIRST_LOOK, Default::default());
    values.enumerate().for_each(|(place, value)| counts.entry(value).or_insert((0u32, place)).0 += 1);
    let mut hot: Vec<_> =
        counts.into_iter().filter(|(_, (count, _))| f64::from(*count) / rows >= least_share).collect();
    hot.sort_by_key(|(_, (count, first))| (std::cmp::Reverse(*count), *first));
    hot.into_iter().map(|(value, (count, _))| (value, f64::from(count) / rows)).collect()
}
