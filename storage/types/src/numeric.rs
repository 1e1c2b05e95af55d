//! Exact numbers of any size, each with its own scale.

use crate::ArrayRef;

/// `==` is sameness: 1.0 differs from 1.00.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct Numeric(Vec<u8>);

/// Arithmetic on numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Numeric {
    pub fn from_scaled(_digits: i128, _scale: i16) -> Numeric {
        todo!()
    }

    /// The digits and the scale, unless the number is too large or not finite.
    pub fn to_scaled(&self) -> Option<(i128, i16)> {
        todo!()
    }

    /// PostgreSQL's result, scale included.
    pub fn apply(&self, _operation: Arithmetic, _other: &Numeric) -> crate::Result<Numeric> {
        todo!()
    }

    pub fn compare(&self, _other: &Numeric) -> std::cmp::Ordering {
        todo!()
    }
}

/// Reads a row that is not NULL from any of the three forms of a numeric column.
pub fn get(_column: &dyn arrow_array::Array, _row: usize) -> Numeric {
    todo!()
}

/// A column in the narrowest form that keeps each value and its scale.
pub fn column(_values: &[Option<Numeric>]) -> ArrayRef {
    todo!()
}

/// The same values as binary views.
pub fn widen(_column: &dyn arrow_array::Array) -> ArrayRef {
    todo!()
}
