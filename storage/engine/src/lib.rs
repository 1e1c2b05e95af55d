//! One segment's tables: column files, log, row versions and indexes.

mod disk;
mod engine;

pub use disk::{DirectoryLock, Disk, Io};
pub use engine::*;
