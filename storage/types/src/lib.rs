//! SQL types on Arrow, their text and binary forms, errors, ids and the hash.

pub mod binary;
pub mod bit_packing;
pub mod builder;
pub mod calendar;
pub mod column;
pub mod copy;
pub mod cpu;
mod error;
mod formatter;
pub mod hash;
pub mod ids;
mod interval;
pub mod json;
pub mod key;
pub mod list;
mod network;
pub mod numeric;
pub mod range;
pub mod rows;
pub mod scan;
pub mod simd;
mod sql_state;
mod sql_type;
pub mod statistics;
#[cfg(test)]
mod tests;
pub mod text;
mod type_names;
mod value;
pub mod view_builder;
pub mod views;
pub mod zone;
pub mod zoned_time;

pub use arrow_array::ArrayRef;
pub use builder::ColumnBuilder;
pub use column::Batch;
pub use error::{Error, Result};
pub use formatter::ColumnFormatter;
pub use interval::Interval;
pub use network::Network;
pub use numeric::Numeric;
pub use sql_state::SqlState;
pub use sql_type::{Digits, Layout, ObjectKind, Polymorph, RecordField, Subtype, Type};
pub use type_names::Category;
pub use value::Value;
pub use zone::Zone;
