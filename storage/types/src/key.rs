//! Forms of values whose plain order and equality are SQL's.

use crate::{ArrayRef, Type};

/// A column that sorts, groups and joins rightly when compared as plain integers or bytes.
///
/// The result's layout depends on `ty` alone. It is the input itself for booleans, integers,
/// `Layout::Decimal`, bytea, uuid and text (a dictionary stays one). Floats become `Int64`; intervals,
/// other numerics, jsonb, arrays and records become binary views; `bpchar` loses trailing spaces.
pub fn comparable(_column: &ArrayRef, _ty: &Type) -> ArrayRef {
    todo!()
}

/// Whether `comparable` returns its input.
pub fn is_comparable(_ty: &Type) -> bool {
    todo!()
}

/// SQL's order of two values of one type. NULL is the greatest.
pub fn compare(_left: &crate::Value, _right: &crate::Value, _ty: &Type) -> std::cmp::Ordering {
    todo!()
}
