//! A batch as bytes: its buffers, each aligned, then an rkyv header that describes them, then that header's length.
//!
//! Integers travel as narrow offsets from their least value, strings as lengths and bytes, and a dictionary as
//! codes and values. Other buffers travel as they are, and the decoded arrays borrow them from the frame.
//! This is not a disk format: it changes with the Rust types.

mod bits;
mod decode;
mod encode;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use damson_types::{Error, Result, SqlState};

pub use decode::decode;
pub use encode::encode;

/// String views have 32-bit offsets.
pub const MAX_FRAME_BYTES: usize = i32::MAX as usize;

/// Enough for 128-bit values.
const ALIGNMENT: usize = 16;

/// lz4 cannot expand by more.
const MAX_LZ4_RATIO: usize = 255;

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Header {
    rows: u32,
    columns: Vec<Column>,
}

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Column {
    validity: Option<Span>,
    values: Values,
}

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
enum Values {
    Boolean(Span),
    Int16(Packed),
    Int32(Packed),
    Int64(Packed),
    Decimal64 { precision: u8, scale: i8, digits: Packed },
    Decimal128 { precision: u8, scale: i8, digits: Span },
    Float32(Span),
    Float64(Span),
    Interval(Span),
    Text(Strings),
    Binary(Strings),
    Dictionary { codes: Packed, count: u32, validity: Option<Span>, values: Strings },
}

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Span {
    start: u32,
    length: u32,
}

/// Integers of `width` bytes (0, 1, 2 or 4) to add to `base`; or, at their type's own width, the values themselves.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Packed {
    base: i64,
    width: u8,
    bytes: Span,
    /// Rows that come before those.
    leading: Option<Box<BitPacked>>,
}

/// Offsets from `base`, of `bits` each.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct BitPacked {
    rows: u32,
    base: i64,
    bits: u8,
    words: Span,
}

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Strings {
    lengths: Packed,
    bytes: Span,
}

/// An integer type that is packed by way of `i64`.
trait Integer: arrow_buffer::ArrowNativeType + bytemuck::Pod + Ord + Into<i64> {
    fn truncate(value: i64) -> Self;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Integer for $integer {
            #[inline(always)]
            fn truncate(value: i64) -> Self {
                value as Self
            }
        }
    )*};
}

integers!(u8, u16, u32, i16, i32, i64);

fn malformed(what: impl std::fmt::Display) -> Error {
    Error::new(SqlState::PROTOCOL_VIOLATION, format!("malformed interconnect frame: {what}"))
}

/// `None` if it would save less than a tenth.
pub(crate) fn compress(bytes: &[u8]) -> Option<Bytes> {
    let compressed = lz4_flex::block::compress_prepend_size(bytes);
    (compressed.len() < bytes.len() / 10 * 9).then(|| compressed.into())
}

pub(crate) fn decompress(bytes: &[u8]) -> Result<Bytes> {
    let (size, block) = lz4_flex::block::uncompressed_size(bytes).map_err(malformed)?;
    if size > block.len() * MAX_LZ4_RATIO {
        return Err(malformed("an impossible size"));
    }
    Ok(lz4_flex::block::decompress(block, size).map_err(malformed)?.into())
}
