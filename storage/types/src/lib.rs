//! SQL types on Arrow, their text and binary forms, errors, ids and the hash.

pub mod column;
pub mod copy;
mod error;
pub mod ids;
mod interval;
pub mod key;
pub mod numeric;
pub mod rows;
pub mod scan;
pub mod simd;
mod sql_state;
mod sql_type;
mod value;

pub use arrow_array::ArrayRef;
pub use column::Batch;
pub use error::{Error, Result};
pub use interval::Interval;
pub use numeric::Numeric;
pub use sql_state::SqlState;
pub use sql_type::{Digits, Layout, ObjectKind, RecordField, Type};
pub use value::Value;
