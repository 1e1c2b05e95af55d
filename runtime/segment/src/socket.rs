//! A TCP connection on a core's reactor.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use damson_reactor::Readiness;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub struct Socket {
    stream: TcpStream,
    readiness: Readiness,
    /// The last read left nothing behind, so another before the next wake-up would be a wasted system call.
    drained: bool,
}

impl Socket {
    /// `stream` must not block.
    pub fn new(stream: TcpStream) -> io::Result<Socket> {
        Ok(Socket { readiness: Readiness::new(&stream)?, stream, drained: false })
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            if self.drained {
                ready!(self.readiness.poll_readable(cx))?;
            }
            let room = buffer.initialize_unfilled();
            let read = self.stream.read(room);
            self.drained = !read.as_ref().is_ok_and(|&length| length == room.len() || length == 0);
            match read {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(|length| buffer.advance(length))),
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        pieces: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        loop {
            match self.stream.write_vectored(pieces) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(self.readiness.poll_writable(cx))?
                }
                written => return Poll::Ready(written),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.stream.shutdown(Shutdown::Write))
    }
}

impl Drop for Socket {
    /// The reactor has a descriptor of its own, which it may close later. The master must learn now.
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
