//! Parquet files, read into batches and written from them.

mod columns;
mod fetch;
mod reader;
mod writer;

use damson_types::Error;
pub use reader::ParquetReader;
pub use writer::ParquetWriter;

/// The first four bytes of a file.
pub const MAGIC: &[u8] = b"PAR1";

/// The key under which a file of ours lists its columns' SQL types, as `oid:typmod,...`.
const TYPES_KEY: &str = "damson.types";

/// From Parquet's epoch, 1970, to ours, 2000.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

fn bad_file(error: impl std::fmt::Display) -> Error {
    crate::bad_format(error.to_string())
}
