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
    if !path.exists() && is_roomy() {
        let allocate = |file| Ok(rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, BYTES)?);
        if let Err(error) = std::fs::File::create(path).and_then(allocate) {
            tracing::warn!(%error, "cannot hold disk space in reserve");
        }
    }
}

/// Returns whether there was any.
pub fn release_reserve(directory: &Path) -> bool {
    std::fs::remove_file(directory.join(FILE_NAME)).is_ok()
}
