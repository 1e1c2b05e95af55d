//! Waiting until a non-blocking descriptor can be read or written.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures::task::AtomicWaker;
use glommio::io::{PollState, PollableFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::{Driver, turns};

/// Wait only after the descriptor has said `WouldBlock`: the portable driver reports changes, not levels.
/// A wait may end with nothing to read.
pub struct Readiness(Watch);

enum Watch {
    Glommio { read: Wait, write: Wait, fd: PollableFd<OwnedFd> },
    Tokio(AsyncFd<OwnedFd>),
}

impl Readiness {
    /// Watches a duplicate of `fd`, for reading and writing.
    pub fn new(fd: impl AsFd) -> io::Result<Readiness> {
        Readiness::watch(fd, Interest::READABLE | Interest::WRITABLE)
    }

    /// Like `new`, but only for reading, which saves wake-ups on the portable driver.
    pub fn for_reading(fd: impl AsFd) -> io::Result<Readiness> {
        Readiness::watch(fd, Interest::READABLE)
    }

    fn watch(fd: impl AsFd, interest: Interest) -> io::Result<Readiness> {
        let fd = fd.as_fd().try_clone_to_owned()?;
        Ok(Readiness(match Driver::current() {
            Driver::IoUring => {
                Watch::Glommio { read: Wait::default(), write: Wait::default(), fd: PollableFd::new(fd)? }
            }
            // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
            Driver::Portable => Watch::Tokio(unsafe { AsyncFd::register_with_interest(fd, interest) }?),
        }))
    }

    pub fn poll_readable(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Watch::Glommio { fd, read, .. } => read.poll(cx, |cx, state| fd.poll_readable(cx, state)),
            Watch::Tokio(fd) => fd.poll_read_ready(cx).map_ok(|mut ready| ready.clear_ready()),
        }
    }

    pub fn poll_writable(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Watch::Glommio { fd, write, .. } => write.poll(cx, |cx, state| fd.poll_writable(cx, state)),
            Watch::Tokio(fd) => fd.poll_write_ready(cx).map_ok(|mut ready| ready.clear_ready()),
        }
    }

    pub async fn readable(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_readable(cx)).await
    }

    pub async fn writable(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_writable(cx)).await
    }
}

/// glommio keeps a waker for every poll of a descriptor that is not ready, without limit. This polls it once, and
/// not again until it has rung.
#[derive(Default)]
struct Wait {
    state: PollState,
    bell: Arc<Bell>,
}

#[derive(Default)]
struct Bell {
    armed: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.armed.store(false, Ordering::Relaxed);
        turns::start_turn();
        self.task.wake();
    }
}

impl Wait {
    fn poll(
        &mut self,
        cx: &mut Context,
        poll: impl FnOnce(&mut Context, &mut PollState) -> Poll<glommio::Result<(), ()>>,
    ) -> Poll<io::Result<()>> {
        if !self.bell.armed.load(Ordering::Relaxed) {
            let bell = Waker::from(self.bell.clone());
            if let Poll::Ready(outcome) = poll(&mut Context::from_waker(&bell), &mut self.state) {
                return Poll::Ready(outcome.map_err(Into::into));
            }
            self.bell.armed.store(true, Ordering::Relaxed);
        }
        self.bell.task.register(cx.waker());
        Poll::Pending
    }
}
