//! Files and directories, through the page cache.
//!
//! Work that only copies memory (a cached read, a write) is done on the core, since a hop to another thread costs
//! more. Work that waits for the disk goes to io_uring, or to a helper thread.

use std::io::{self, IoSliceMut};
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Advice, fadvise};
use rustix::io::{ReadWriteFlags, preadv2};

use crate::{Driver, blocking, disk_ring, yield_if_needed};

/// The bytes written between chances to yield.
const WRITE_STEP: usize = 1 << 20;

pub struct File {
    file: Arc<std::fs::File>,
}

impl File {
    /// A file in `directory` that has no name, and vanishes when it is dropped or the process dies.
    pub async fn temporary(directory: &Path) -> io::Result<File> {
        Ok(File::from(tempfile::tempfile_in(directory)?))
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// Reads exactly `length` bytes, or fails with `UnexpectedEof`.
    pub async fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        // A real fault shows again in the read that waits.
        let mut filled =
            preadv2(&*self.file, &mut [IoSliceMut::new(&mut bytes)], offset, ReadWriteFlags::NOWAIT)
                .unwrap_or(0);
        while filled < length {
            let read;
            (read, bytes) = self.read_from_disk(offset + filled as u64, bytes, filled).await?;
            if read == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            filled += read;
        }
        Ok(bytes)
    }

    /// Has the kernel start to read a range into its cache. It is only advice, and cannot fail.
    pub fn read_ahead(&self, offset: u64, length: usize) {
        if let Some(length) = NonZeroU64::new(length as u64) {
            _ = fadvise(&*self.file, offset, Some(length), Advice::WillNeed);
        }
    }

    async fn read_from_disk(
        &self,
        offset: u64,
        mut buffer: Vec<u8>,
        start: usize,
    ) -> io::Result<(usize, Vec<u8>)> {
        if Driver::current() == Driver::IoUring {
            return disk_ring::read(&self.file, offset, buffer, start).await;
        }
        let file = self.file.clone();
        blocking(move || Ok((file.read_at(&mut buffer[start..], offset)?, buffer))).await
    }

    /// Writes all of `bytes`. They are durable only after `sync`.
    pub async fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        for (step, piece) in bytes.chunks(WRITE_STEP).enumerate() {
            if step > 0 {
                yield_if_needed().await;
            }
            self.file.write_all_at(piece, offset + (step * WRITE_STEP) as u64)?;
        }
        Ok(())
    }

    /// Makes the contents and the size durable (`fdatasync`). The name needs `sync_directory`.
    pub async fn sync(&self) -> io::Result<()> {
        if Driver::current() == Driver::IoUring {
            return disk_ring::sync_data(&self.file).await;
        }
        let file = self.file.clone();
        blocking(move || file.sync_data()).await
    }
}

impl From<std::fs::File> for File {
    fn from(file: std::fs::File) -> File {
        File { file: Arc::new(file) }
    }
}

pub async fn remove(path: &Path) -> io::Result<()> {
    let path = path.to_owned();
    blocking(move || std::fs::remove_file(path)).await
}

/// The names in a directory, in no order. Names that are not UTF-8 are not ours, and are left out.
pub async fn list(directory: &Path) -> io::Result<Vec<String>> {
    let directory = directory.to_owned();
    let name = |entry: io::Result<std::fs::DirEntry>| {
        entry.map(|entry| entry.file_name().into_string().ok()).transpose()
    };
    blocking(move || std::fs::read_dir(directory)?.filter_map(name).collect()).await
}

/// Makes the creations, renames and removals in a directory durable.
pub async fn sync_directory(directory: &Path) -> io::Result<()> {
    let directory = directory.to_owned();
    blocking(move || std::fs::File::open(directory)?.sync_all()).await
}
