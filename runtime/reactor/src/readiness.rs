//! Waiting until a non-blocking descriptor can be read or written.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Wait only after the descriptor has said `WouldBlock`: changes are reported, not levels.
/// A wait may end with nothing to read.
pub struct Readiness(AsyncFd<OwnedFd>);

impl Readiness {
    pub fn for_reading(fd: impl AsFd) -> io::Result<Readiness> {
        Readiness::watch(fd, Interest::READABLE)
    }

    pub fn for_writing(fd: impl AsFd) -> io::Result<Readiness> {
        Readiness::watch(fd, Interest::WRITABLE)
    }

    /// Watches a duplicate of `fd`.
    fn watch(fd: impl AsFd, interest: Interest) -> io::Result<Readiness> {
        let fd = fd.as_fd().try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
        Ok(Readiness(unsafe { AsyncFd::register_with_interest(fd, interest) }?))
    }

    pub fn poll_readable(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.0.poll_read_ready(cx).map_ok(|mut ready| ready.clear_ready())
    }

    pub fn poll_writable(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.0.poll_write_ready(cx).map_ok(|mut ready| ready.clear_ready())
    }

    pub async fn readable(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_readable(cx)).await
    }
}
