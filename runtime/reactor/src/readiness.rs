//! Waiting until a non-blocking descriptor can be read or written.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll};

use glommio::io::{PollState, PollableFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::Driver;

/// Wait only after the descriptor has said `WouldBlock`: the portable driver reports changes, not levels.
/// A wait may end with nothing to read.
pub struct Readiness(Watch);

enum Watch {
    Glommio { read: PollState, write: PollState, fd: PollableFd<OwnedFd> },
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
                Watch::Glommio { read: PollState::new(), write: PollState::new(), fd: PollableFd::new(fd)? }
            }
            // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
            Driver::Portable => Watch::Tokio(unsafe { AsyncFd::register_with_interest(fd, interest) }?),
        }))
    }

    pub fn poll_readable(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Watch::Glommio { fd, read, .. } => fd.poll_readable(cx, read).map_err(Into::into),
            Watch::Tokio(fd) => fd.poll_read_ready(cx).map_ok(|mut ready| ready.clear_ready()),
        }
    }

    pub fn poll_writable(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Watch::Glommio { fd, write, .. } => fd.poll_writable(cx, write).map_err(Into::into),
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
