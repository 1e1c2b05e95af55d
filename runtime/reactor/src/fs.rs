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
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::{Driver, Wait, Waits, blocking, disk_ring, yield_if_needed};

/// The bytes written between chances to yield.
const WRITE_STEP: usize = 1 << 20;

pub struct File {
    file: Arc<std::fs::File>,
    waits: Waits,
    /// Locked for the length of each sync.
    sync_failure: Arc<Mutex<Option<io::ErrorKind>>>,
}

/// Held for as long as the kernel works on the file, even if the caller has gone.
pub(crate) struct Loan {
    file: Arc<std::fs::File>,
    _wait: Wait,
    sync_turn: Option<OwnedMutexGuard<Option<io::ErrorKind>>>,
}

impl Loan {
    pub fn file(&self) -> &std::fs::File {
        &self.file
    }

    /// Takes the kernel's answer, so that a sync that failed is remembered even if its caller has gone.
    pub fn end<T>(self, result: io::Result<T>) -> io::Result<T> {
        if let (Some(mut failure), Err(error)) = (self.sync_turn, &result) {
            *failure = Some(error.kind());
        }
        result
    }
}

impl File {
    /// Its syncs, and its reads that miss the cache, count among `waits`.
    pub fn new(file: std::fs::File, waits: Waits) -> File {
        File { file: Arc::new(file), waits, sync_failure: Arc::default() }
    }

    /// A file in `directory` that has no name, and vanishes when it is dropped or the process dies.
    pub async fn temporary(directory: &Path) -> io::Result<File> {
        Ok(File::new(tempfile::tempfile_in(directory)?, Waits::default()))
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
        let loan = self.lend();
        if Driver::current() == Driver::IoUring {
            return disk_ring::read(loan, offset, buffer, start).await;
        }
        blocking(move || Ok((loan.file().read_at(&mut buffer[start..], offset)?, buffer))).await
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
    ///
    /// Linux reports a lost write to one sync only, and lets all others succeed. So syncs take turns, and after a
    /// failure they all fail.
    pub async fn sync(&self) -> io::Result<()> {
        let failure = self.sync_failure.clone().lock_owned().await;
        if let Some(kind) = *failure {
            return Err(io::Error::new(kind, "an earlier sync of the file failed"));
        }
        let loan = Loan { sync_turn: Some(failure), ..self.lend() };
        if Driver::current() == Driver::IoUring {
            return disk_ring::sync_data(loan).await;
        }
        blocking(move || {
            let synced = loan.file().sync_data();
            loan.end(synced)
        })
        .await
    }

    fn lend(&self) -> Loan {
        Loan { file: self.file.clone(), _wait: self.waits.begin(), sync_turn: None }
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
