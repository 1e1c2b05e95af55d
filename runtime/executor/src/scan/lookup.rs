//! The entries of an index that a scan reads.

use damson_plan::sliced::{IndexLookup, JoinIndex};
use damson_types::scan::{Index, KeyRange};
use damson_types::text::number::integer_range;
use damson_types::{Result, Value, column, rows};

use crate::context::Context;
use crate::key_filter::KeyFilter;

/// Leaves out a range with a NULL in it, which nothing matches.
pub async fn key_ranges(context: &Context<'_>, lookup: &IndexLookup) -> Result<Vec<KeyRange>> {
    let mut ranges = vec![];
    for bounds in &lookup.ranges {
        let mut range = KeyRange::default();
        for expr in &bounds.prefix {
            range.prefix.push(context.value(expr).await?);
        }
        for (bound, expr) in [(&mut range.low, &bounds.low), (&mut range.high, &bounds.high)] {
            if let Some(expr) = expr {
                *bound = Some(context.value(expr).await?);
            }
        }
        if !range.prefix.iter().chain(&range.low).chain(&range.high).any(|value| value.is_null()) {
            ranges.push(range);
        }
    }
    Ok(ranges)
}

/// The index that finds the matches of some join's keys soonest, if any beats reading the whole table.
pub fn for_join<'a>(indexes: &'a [JoinIndex], filters: &[KeyFilter]) -> Option<(&'a Index, Vec<KeyRange>)> {
    let pairs = indexes.iter().flat_map(|index| filters.iter().map(move |filter| (index, filter)));
    let usable = pairs.filter_map(|(index, filter)| {
        let (keys, ty) = filter.set.listed.as_ref().filter(|_| filter.column == index.column)?;
        let share = keys.len() as f64 / f64::from(index.max_keys);
        (share <= 1.0).then_some((share, &index.index, keys, ty))
    });
    let (_, index, keys, ty) = usable.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let (keys, own_type) = (column::flatten(keys), &index.key[0].ty);
    // The join may compare in a wider type than the column has.
    let can_match = |key: &Value| match key {
        Value::Int(key) if own_type.is_integer() => integer_range(own_type).contains(key),
        _ => !key.is_null(),
    };
    let keys = (0..keys.len()).map(|row| rows::get(&keys, ty, row)).filter(can_match);
    Some((index, keys.map(|key| KeyRange { prefix: vec![key], ..KeyRange::default() }).collect()))
}
