//! The newest groups of edits, in a file of fixed size. A commit then costs one sector, and no metadata.
//!
//! Each entry starts on a sector: a CRC-32 of the rest, the length of the edits, and the group's number, all
//! little-endian, then the edits. An edit is a key and a value, each after its 32-bit length; a deletion has the
//! length `u32::MAX` and no value. Once the database holds all the groups, entries start from the top again.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Buf;
use damson_control::master_log::{LogEdit, put_edit, read_edits};
use damson_types::{Error, Result, SqlState};

use super::Edit;

const BYTES: usize = 1 << 20;
const SECTOR_BYTES: usize = 512;
const HEADER_BYTES: usize = 16;

pub struct Journal {
    file: File,
    end: usize,
}

impl Journal {
    /// Also returns the groups that follow number `after`.
    pub fn open(path: &Path, after: u64) -> Result<(Journal, Vec<Vec<LogEdit>>)> {
        if !path.exists() && after > 0 {
            return Err(damaged(path));
        } else if !path.exists() {
            damson_control::write_private(path, &vec![0; BYTES])?;
        }
        let (bytes, mut groups, mut end) = (std::fs::read(path)?, vec![], 0);
        while let Some((_, edits)) =
            entry(&bytes[end..]).filter(|(group, _)| *group == after + 1 + groups.len() as u64)
        {
            end += (HEADER_BYTES + edits.len()).next_multiple_of(SECTOR_BYTES).min(bytes.len() - end);
            groups.push(read_edits(edits).ok_or_else(|| damaged(path))?);
        }
        // A crash tears only the last entry, so a later one means that an earlier was lost.
        let mut rest = (end..bytes.len()).step_by(SECTOR_BYTES).filter_map(|start| entry(&bytes[start..]));
        if bytes.len() != BYTES || rest.any(|(group, _)| group > after + groups.len() as u64) {
            return Err(damaged(path));
        }
        Ok((Journal { file: File::options().write(true).open(path)?, end }, groups))
    }

    /// Makes the group durable, or returns false if there is no room for it.
    pub fn append(&mut self, group: u64, edits: &[Edit]) -> io::Result<bool> {
        let mut bytes = vec![0; HEADER_BYTES];
        edits.iter().map(Edit::parts).for_each(|(key, value)| put_edit(&mut bytes, key, value));
        if self.end + bytes.len() > BYTES {
            return Ok(false);
        }
        let length = (bytes.len() - HEADER_BYTES) as u32;
        bytes[4..8].copy_from_slice(&length.to_le_bytes());
        bytes[8..HEADER_BYTES].copy_from_slice(&group.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[4..]);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        self.file.write_all_at(&bytes, self.end as u64)?;
        self.file.sync_data()?;
        self.end += bytes.len().next_multiple_of(SECTOR_BYTES);
        Ok(true)
    }

    pub fn rewind(&mut self) {
        self.end = 0;
    }
}

/// The number and the edits of the entry that starts here, if it is whole.
fn entry(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut header = bytes.get(..HEADER_BYTES)?;
    let (checksum, length, group) = (header.get_u32_le(), header.get_u32_le() as usize, header.get_u64_le());
    let whole = bytes.get(..HEADER_BYTES + length)?;
    (crc32fast::hash(&whole[4..]) == checksum).then(|| (group, &whole[HEADER_BYTES..]))
}

fn damaged(path: &Path) -> Error {
    Error::new(SqlState::DATA_CORRUPTED, format!("{} is damaged or missing", path.display()))
        .hint("With mirrors, `damson recover --master` rebuilds the master from the hosts.")
}
