//! Files outside the database: the formats of `COPY`, Parquet, and the places where such files are kept.
//!
//! Loading has two halves. A [`Splitter`] on the master cuts the stream at row boundaries without
//! looking at fields. A [`Parser`] on each segment turns those chunks into batches.

mod binary;
mod block;
mod boundaries;
pub mod compression;
pub mod durable;
mod encoding;
pub mod external;
mod marks;
pub mod parquet;
mod parser;
mod plain;
mod rejects;
pub mod saved;
mod spelling;
mod splitter;
pub mod store;
#[cfg(test)]
mod tests;
mod tokenizer;
mod writer;

use damson_types::{Error, SqlState};
pub use encoding::{Decoder, Encoding};
pub use parser::Parser;
pub use spelling::Spelling;
pub use splitter::{MAX_ROW_BYTES, Splitter};
pub use writer::Writer;

fn bad_format(message: impl Into<String>) -> Error {
    Error::new(SqlState::BAD_COPY_FILE_FORMAT, message)
}
