//! Between columns and single values.

use crate::{ArrayRef, Type, Value};

/// One row of a column in any form, dictionaries included.
pub fn get(_column: &dyn arrow_array::Array, _ty: &Type, _row: usize) -> Value {
    todo!()
}

/// A column of values that are already of type `ty`.
pub fn column(_ty: &Type, _values: &[Value]) -> ArrayRef {
    todo!()
}
