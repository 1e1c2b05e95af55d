//! A thread's io_uring for the file operations that wait for the disk.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, opcode, squeue};
use tokio::sync::oneshot;

use crate::Readiness;

/// Each operation is submitted at once, so this bounds nothing: the kernel keeps completions that do not fit.
const ENTRIES: u32 = 128;

thread_local! {
    static RING: RefCell<Option<Ring>> = const { RefCell::new(None) };
}

struct Ring {
    ring: IoUring,
    in_flight: HashMap<u64, Operation>,
    tickets: u64,
}

/// Owns what the kernel uses, so that the caller may go away.
struct Operation {
    _file: Arc<File>,
    buffer: Vec<u8>,
    done: oneshot::Sender<io::Result<(usize, Vec<u8>)>>,
}

/// Completions wait for the thread's next system call, instead of interrupting it.
pub(crate) fn new_ring() -> io::Result<IoUring> {
    IoUring::builder().setup_coop_taskrun().setup_single_issuer().build(ENTRIES)
}

/// Gives this thread its ring, and returns the task that hands out its completions.
pub(crate) fn start() -> io::Result<impl Future<Output = ()>> {
    let ring = new_ring()?;
    // SAFETY: the ring owns the descriptor, and outlives this borrow.
    let mut readiness = Readiness::for_reading(unsafe { BorrowedFd::borrow_raw(ring.as_raw_fd()) })?;
    RING.set(Some(Ring { ring, in_flight: HashMap::new(), tickets: 0 }));
    Ok(async move {
        loop {
            readiness.readable().await.expect("cannot poll an io_uring");
            RING.with_borrow_mut(|ring| ring.as_mut().map(Ring::reap));
        }
    })
}

pub(crate) fn stop() {
    drop(RING.take());
}

/// Reads into `buffer` from `start` on, and returns it with the number of bytes read.
pub(crate) async fn read(
    file: &Arc<File>,
    offset: u64,
    mut buffer: Vec<u8>,
    start: usize,
) -> io::Result<(usize, Vec<u8>)> {
    let room = &mut buffer[start..];
    let read =
        opcode::Read::new(Fd(file.as_raw_fd()), room.as_mut_ptr(), room.len().min(i32::MAX as usize) as u32);
    run(read.offset(offset).build(), file, buffer).await
}

pub(crate) async fn sync_data(file: &Arc<File>) -> io::Result<()> {
    let sync = opcode::Fsync::new(Fd(file.as_raw_fd())).flags(FsyncFlags::DATASYNC);
    run(sync.build(), file, Vec::new()).await.map(drop)
}

/// `entry` names only `file` and the heap memory of `buffer`, which comes back with the operation's result.
async fn run(entry: squeue::Entry, file: &Arc<File>, buffer: Vec<u8>) -> io::Result<(usize, Vec<u8>)> {
    let stopped = || io::Error::other("the core has stopped");
    let (done, outcome) = oneshot::channel();
    let operation = Operation { _file: file.clone(), buffer, done };
    RING.with_borrow_mut(|ring| ring.as_mut().ok_or_else(stopped)?.submit(entry, operation))?;
    outcome.await.map_err(|_| stopped())?
}

impl Ring {
    fn submit(&mut self, entry: squeue::Entry, operation: Operation) -> io::Result<()> {
        self.tickets += 1;
        // SAFETY: the operation keeps the entry's file and buffer until its completion is reaped.
        unsafe { self.ring.submission().push(&entry.user_data(self.tickets)) }.map_err(io::Error::other)?;
        self.in_flight.insert(self.tickets, operation);
        // After an error the entry goes with the next, and nobody is left to hear of it.
        self.ring.submit().map(drop)
    }

    fn reap(&mut self) {
        loop {
            for completion in self.ring.completion() {
                let Some(Operation { buffer, done, .. }) = self.in_flight.remove(&completion.user_data())
                else {
                    continue;
                };
                _ = done.send(match completion.result() {
                    errno @ ..0 => Err(io::Error::from_raw_os_error(-errno)),
                    count => Ok((count as usize, buffer)),
                });
            }
            // Entering the kernel brings in the completions that did not fit.
            if !self.ring.submission().cq_overflow() || self.ring.submit().is_err() {
                return;
            }
        }
    }
}

impl Drop for Ring {
    /// The kernel may write to a buffer after the ring is closed.
    fn drop(&mut self) {
        self.in_flight.drain().for_each(|(_, operation)| std::mem::forget(operation.buffer));
    }
}
