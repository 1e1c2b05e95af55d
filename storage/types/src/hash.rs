//! The hash that places rows on segments.

use crate::{ArrayRef, Type, Value};

pub const BUCKETS: usize = 4096;

/// The bucket of each row of a key's columns.
pub fn buckets<'a>(_key: impl IntoIterator<Item = (&'a ArrayRef, &'a Type)>, _rows: usize) -> Vec<u16> {
    todo!()
}

/// The bucket of one key.
pub fn bucket<'a>(_key: impl IntoIterator<Item = (&'a Value, &'a Type)>) -> u16 {
    todo!()
}

/// A 64-bit hash of each row, for sketches.
pub fn column(_column: &ArrayRef, _ty: &Type) -> Vec<u64> {
    todo!()
}

/// Whether a cast from one type to the other leaves each value's hash as it was.
pub fn cast_keeps_hash(_from: &Type, _to: &Type) -> bool {
    todo!()
}
