//! What the master says to a host and to a segment, and what they answer.
//!
//! The layout follows the Rust types, so both ends must be the same release. None of it is ever stored.

mod host;
mod segment;

use damson_types::{Error, Result, SqlState};
pub use host::*;
use rkyv::rancor;
use rkyv::util::AlignedVec;
pub use segment::*;

/// A value that crosses a control stream.
pub trait Message: Sized {
    fn encode(&self) -> Result<AlignedVec>;

    /// Validates `bytes`, which need no alignment.
    fn decode(bytes: &[u8]) -> Result<Self>;
}

macro_rules! messages {
    ($($name:ty),*) => {$(
        impl Message for $name {
            fn encode(&self) -> Result<AlignedVec> {
                let buffer = AlignedVec::with_capacity(256);
                rkyv::api::high::to_bytes_in::<_, rancor::BoxedError>(self, buffer).map_err(malformed)
            }

            fn decode(bytes: &[u8]) -> Result<Self> {
                let mut aligned = AlignedVec::<16>::with_capacity(bytes.len());
                aligned.extend_from_slice(bytes);
                rkyv::from_bytes::<Self, rancor::BoxedError>(&aligned).map_err(malformed)
            }
        }
    )*};
}
messages!(ToHost, FromHost, ToSegment, FromSegment, damson_plan::sliced::Plan);

fn malformed(error: rancor::BoxedError) -> Error {
    Error::new(SqlState::PROTOCOL_VIOLATION, "a control message is malformed").detail(error.to_string())
}
