//! An integer for each value that keeps their order, though values that differ may share one.

use damson_types::views::Views;
use damson_types::{ArrayRef, Type, column, key, simd};

/// If one value is less than another, its ordinal is not greater. NULL gets `null`.
pub fn ordinals(values: &ArrayRef, ty: &Type, null: i64) -> Vec<i64> {
    let comparable = column::flatten(&key::comparable(values, ty));
    let mut ordinals =
        column::integer_keys(&comparable).map_or_else(|| first_bytes(Views::of(&comparable)), Vec::from);
    if let Some(nulls) = comparable.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| ordinals[row] = null);
    }
    ordinals
}

fn first_bytes(strings: Views) -> Vec<i64> {
    simd::generate(strings.len(), |row| {
        let bytes = strings.bytes(row);
        let padded = || std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0));
        i64::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(padded)) ^ i64::MIN
    })
}
