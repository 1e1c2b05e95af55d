//! The file to which `damson start` sends a process's standard error.

use std::fs;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 16 << 20;

pub fn path(home: &Path) -> PathBuf {
    home.join("log")
}

/// Moves a large log's lines to `log.old`. The file itself stays, since its process has it open for appending.
/// A failure can be logged nowhere, and on a full disk the room is worth more than the lines.
pub fn bound(log: &Path) {
    if fs::metadata(log).is_ok_and(|found| found.len() > MAX_BYTES) {
        _ = fs::copy(log, log.with_extension("old"));
        _ = fs::write(log, "");
    }
}
