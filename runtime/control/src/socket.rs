//! The connection beneath a control stream: TCP, or a Unix socket to a host that listens on loopback.
//!
//! A Unix socket carries a short message in half the time. Its name is in Linux's abstract namespace which, like
//! loopback, belongs to one network namespace and leaves no file behind.

use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

use crate::config::Address;

pub type Socket = Either<TcpStream, UnixStream>;

/// A socket on its way to another thread's reactor.
pub enum Detached {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

impl Detached {
    pub fn new(socket: Socket) -> io::Result<Detached> {
        match socket {
            Either::Left(tcp) => tcp.into_std().map(Detached::Tcp),
            Either::Right(unix) => unix.into_std().map(Detached::Unix),
        }
    }

    pub fn attach(self) -> io::Result<Socket> {
        match self {
            Detached::Tcp(tcp) => TcpStream::from_std(tcp).map(Either::Left),
            Detached::Unix(unix) => UnixStream::from_std(unix).map(Either::Right),
        }
    }
}

/// Only a loopback address has a Unix socket.
fn unix_name(address: SocketAddr) -> Option<String> {
    address.ip().is_loopback().then(|| format!("\0damson {address}"))
}

pub(crate) async fn connect(address: &Address) -> io::Result<Socket> {
    let name = address.machine.parse().ok().and_then(|ip| unix_name(SocketAddr::new(ip, address.port)));
    // A loopback port may also be a tunnel to another machine.
    if let Some(name) = name
        && let Ok(unix) = UnixStream::connect(name).await
    {
        return Ok(Either::Right(unix));
    }
    without_delay(TcpStream::connect(address.pair()).await?)
}

fn without_delay(tcp: TcpStream) -> io::Result<Socket> {
    tcp.set_nodelay(true).map(|()| Either::Left(tcp))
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
                Ok((without_delay(tcp)?, from.to_string()))
            }
            Some(accepted) = unix => Ok((Either::Right(accepted?.0), "this machine".into())),
        }
    }
}
