//! Reads through gzip and zstd, which are told by their first bytes.

use std::io::{Cursor, Read, Result};

pub type Stream = Box<dyn Read + Send>;

/// The first few bytes, and a stream that still begins with them.
pub fn peeked(mut stream: Stream) -> Result<(Vec<u8>, Stream)> {
    let mut start = Vec::new();
    stream.by_ref().take(8).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

pub fn decompressed(stream: Stream) -> Result<Stream> {
    let (start, stream) = peeked(stream)?;
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(stream)),
        // A frame of data, or the skippable one that parallel compressors begin with.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::new(stream)?)
        }
        _ => stream,
    })
}
