//! Disk space that the master holds back, so that it can still record a failover when its disk is full.

use std::path::Path;

const FILE_NAME: &str = "reserve";
const BYTES: u64 = 4 << 20;

/// The space is taken back only when there is this much, so that it is not what fills the disk.
const ROOMY_BYTES: u64 = 4 * BYTES;

pub fn keep_reserve(directory: &Path) {
    let path = directory.join(FILE_NAME);
    let is_roomy =
        || rustix::fs::statvfs(directory).is_ok_and(|disk| disk.f_bavail * disk.f_frsize >= ROOMY_BYTES);
    // It is written, as not every file system has `fallocate`. A failure or a crash may have left it short.
    if !path.metadata().is_ok_and(|file| file.len() == BYTES)
        && is_roomy()
        && let Err(error) = std::fs::write(path, vec![0; BYTES as usize])
    {
        tracing::warn!(%error, "cannot hold disk space in reserve");
    }
}

/// Returns whether there was any.
pub fn release_reserve(directory: &Path) -> bool {
    std::fs::remove_file(directory.join(FILE_NAME)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserve_that_was_left_empty_is_filled() {
        let directory = tempfile::tempdir().unwrap();
        let file = std::fs::File::create(directory.path().join(FILE_NAME)).unwrap();
        keep_reserve(directory.path());
        assert_eq!(file.metadata().unwrap().len(), BYTES);
        assert!(release_reserve(directory.path()) && !release_reserve(directory.path()));
    }
}
