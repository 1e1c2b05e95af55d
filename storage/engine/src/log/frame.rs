//! A log file: a header, then frames, then zeros. The first frame is a checkpoint.
//!
//! A frame is synced before the next is written, so only the last can be torn. A bad frame with a good one after it
//! is therefore damage, and is never taken for the end.

use damson_types::Result;

use crate::codec::{FORMAT_VERSION, check_version, corrupt};

const MAGIC: &[u8; 8] = b"DAMSONLG";
pub const HEADER_BYTES: usize = 16;
/// The frame's own offset, its length and its checksum.
pub const FRAME_HEADER_BYTES: usize = 16;

pub fn header() -> Vec<u8> {
    let version = FORMAT_VERSION.to_le_bytes();
    [&version[..], &crc32fast::hash(&version).to_le_bytes(), MAGIC].concat()
}

/// The name is part of the checksum, so that no frame of another file passes.
fn checksum(name: &str, records: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(name.as_bytes());
    hasher.update(records);
    hasher.finalize()
}

pub fn frame(name: &str, offset: u64, records: &[u8]) -> Vec<u8> {
    let length = u32::try_from(records.len()).expect("tails and the log's buffer are limited");
    [&offset.to_le_bytes()[..], &length.to_le_bytes(), &checksum(name, records).to_le_bytes(), records]
        .concat()
}

fn frame_at<'a>(name: &str, file: &'a [u8], offset: usize) -> Option<&'a [u8]> {
    let (header, rest) = file.get(offset..)?.split_first_chunk::<FRAME_HEADER_BYTES>()?;
    let header = u128::from_le_bytes(*header);
    let records = rest.get(..(header >> 64) as u32 as usize).filter(|_| header as u64 == offset as u64)?;
    (checksum(name, records) == (header >> 96) as u32).then_some(records)
}

/// The records of each whole frame. There are none if the file was never finished.
pub fn frames<'a>(name: &str, file: &'a [u8]) -> Result<Vec<&'a [u8]>> {
    let (mut frames, mut offset) = (Vec::new(), HEADER_BYTES);
    if let Some(version) = version(file) {
        check_version(version.into(), name)?;
        while let Some(records) = frame_at(name, file, offset) {
            frames.push(records);
            offset += FRAME_HEADER_BYTES + records.len();
        }
    }
    let zeros = file.rchunks(512).take_while(|sector| **sector == [0; 512][..sector.len()]).count();
    if (offset + 1..file.len().saturating_sub(512 * zeros)).any(|later| frame_at(name, file, later).is_some())
    {
        return Err(corrupt("the log is damaged").detail(format!("File \"{name}\", offset {offset}.")));
    }
    Ok(frames)
}

fn version(file: &[u8]) -> Option<u32> {
    let header: &[u8; HEADER_BYTES] = file.first_chunk()?;
    let is_whole = header[8..] == *MAGIC && header[4..8] == crc32fast::hash(&header[..4]).to_le_bytes();
    is_whole.then(|| u32::from_le_bytes([header[0], header[1], header[2], header[3]]))
}
