//! The connection beneath a control stream: TCP, or a Unix socket to a host that listens on loopback.
//!
//! A Unix socket carries a short message for less. Its name is in Linux's abstract namespace which, like loopback,
//! belongs to one network namespace and leaves no file behind.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use damson_reactor::Readiness;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use crate::config::Address;

/// Unlike tokio's own sockets, it watches for room to write only while it lacks room. A Unix socket would otherwise
/// wake its writer each time the other end reads.
pub struct Socket {
    socket: socket2::Socket,
    readable: Readiness,
    /// The last read left nothing behind, so another before the next wake-up would be a wasted system call.
    is_drained: bool,
    writable: Option<Readiness>,
}

/// A connection that belongs to no thread's reactor.
pub struct Detached(socket2::Socket);

impl Detached {
    pub fn attach(self) -> io::Result<Socket> {
        let readable = Readiness::for_reading(&self.0)?;
        Ok(Socket { socket: self.0, readable, is_drained: false, writable: None })
    }
}

impl Socket {
    fn of_tcp(tcp: TcpStream) -> io::Result<Socket> {
        tcp.set_nodelay(true)?;
        Detached(tcp.into_std()?.into()).attach()
    }

    fn of_unix(unix: UnixStream) -> io::Result<Socket> {
        Detached(unix.into_std()?.into()).attach()
    }

    pub(crate) async fn connect(address: &Address) -> io::Result<Socket> {
        let name = address.machine.parse().ok().and_then(|ip| unix_name(SocketAddr::new(ip, address.port)));
        // A loopback port with no Unix socket may be a tunnel to another machine.
        if let Some(name) = name
            && let Ok(unix) = UnixStream::connect(name).await
        {
            return Socket::of_unix(unix);
        }
        Socket::of_tcp(TcpStream::connect(address.pair()).await?)
    }

    pub fn detach(self) -> Detached {
        Detached(self.socket)
    }
}

fn unix_name(address: SocketAddr) -> Option<String> {
    address.ip().is_loopback().then(|| format!("\0damson {address}"))
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            if self.is_drained {
                ready!(self.readable.poll_readable(cx))?;
            }
            let room = buffer.initialize_unfilled();
            let read = self.socket.read(room);
            self.is_drained = !read.as_ref().is_ok_and(|&length| length == room.len() || length == 0);
            match read {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(|length| buffer.advance(length))),
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let Socket { socket, writable, .. } = self.get_mut();
        loop {
            match (socket.write_vectored(pieces), writable.as_mut()) {
                (Err(error), None) if error.kind() == ErrorKind::WouldBlock => {
                    *writable = Some(Readiness::for_writing(&*socket)?)
                }
                (Err(error), Some(room)) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(room.poll_writable(cx))?
                }
                (written, _) => return Poll::Ready(written),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.writable = None;
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(Shutdown::Write))
    }
}

pub struct Listener {
    tcp: TcpListener,
    unix: Option<UnixListener>,
}

impl Listener {
    pub async fn bind(address: SocketAddr) -> io::Result<Listener> {
        let tcp = TcpListener::bind(address).await?;
        let unix = unix_name(tcp.local_addr()?).map(UnixListener::bind).transpose()?;
        Ok(Listener { tcp, unix })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }

    /// Also says where the caller is, for the log.
    pub async fn accept(&self) -> io::Result<(Socket, String)> {
        let unix = async { Some(self.unix.as_ref()?.accept().await) };
        tokio::select! {
            accepted = self.tcp.accept() => {
                let (tcp, from) = accepted?;
                Ok((Socket::of_tcp(tcp)?, from.to_string()))
            }
            Some(accepted) = unix => Ok((Socket::of_unix(accepted?.0)?, "this machine".into())),
        }
    }
}
