//! A thread's io_uring for the file operations that wait for the disk.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::io::ErrorKind::{Interrupted, ResourceBusy, WouldBlock};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, opcode, squeue};
use tokio::sync::oneshot;

use crate::fs::Loan;
use crate::{Readiness, sleep};

/// Each operation is submitted at once, so this bounds nothing: the kernel keeps completions that do not fit.
const ENTRIES: u32 = 128;

const RESUBMIT_PAUSE: Duration = Duration::from_millis(1);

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
    loan: Loan,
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
    loan: Loan,
    offset: u64,
    mut buffer: Vec<u8>,
    start: usize,
) -> io::Result<(usize, Vec<u8>)> {
    let room = &mut buffer[start..];
    let read = opcode::Read::new(
        Fd(loan.file().as_raw_fd()),
        room.as_mut_ptr(),
        room.len().min(i32::MAX as usize) as u32,
    );
    run(read.offset(offset).build(), loan, buffer).await
}

pub(crate) async fn sync_data(loan: Loan) -> io::Result<()> {
    let sync = opcode::Fsync::new(Fd(loan.file().as_raw_fd())).flags(FsyncFlags::DATASYNC);
    run(sync.build(), loan, Vec::new()).await.map(drop)
}

/// `entry` names only the loan's file and the heap memory of `buffer`, which comes back with the operation's result.
async fn run(entry: squeue::Entry, loan: Loan, buffer: Vec<u8>) -> io::Result<(usize, Vec<u8>)> {
    let (done, outcome) = oneshot::channel();
    with_ring(|ring| ring.queue(entry, Operation { loan, buffer, done }))?;
    while !with_ring(Ring::submit)? {
        sleep(RESUBMIT_PAUSE).await;
    }
    outcome.await.map_err(|_| stopped())?
}

fn with_ring<T>(work: impl FnOnce(&mut Ring) -> io::Result<T>) -> io::Result<T> {
    RING.with_borrow_mut(|ring| work(ring.as_mut().ok_or_else(stopped)?))
}

fn stopped() -> io::Error {
    io::Error::other("the core has stopped")
}

impl Ring {
    fn queue(&mut self, entry: squeue::Entry, operation: Operation) -> io::Result<()> {
        self.tickets += 1;
        // SAFETY: the operation keeps the entry's file and buffer until its completion is reaped.
        unsafe { self.ring.submission().push(&entry.user_data(self.tickets)) }.map_err(io::Error::other)?;
        self.in_flight.insert(self.tickets, operation);
        Ok(())
    }

    /// Returns whether the kernel took the whole queue. While it is short of memory it takes a part, or none.
    fn submit(&mut self) -> io::Result<bool> {
        match self.ring.submit() {
            Err(error) if !matches!(error.kind(), WouldBlock | ResourceBusy | Interrupted) => Err(error),
            _ => Ok(self.ring.submission().is_empty()),
        }
    }

    fn reap(&mut self) {
        loop {
            for completion in self.ring.completion() {
                let Some(Operation { loan, buffer, done }) = self.in_flight.remove(&completion.user_data())
                else {
                    continue;
                };
                _ = done.send(loan.end(match completion.result() {
                    errno @ ..0 => Err(io::Error::from_raw_os_error(-errno)),
                    count => Ok((count as usize, buffer)),
                }));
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
