//! The ways to move datagrams. A driver may lose them, and so reports no errors: a path that never works shows as
//! a silent peer.

mod portable;
mod uring;
mod xdp;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::sync::Arc;
use std::task::{Context, Poll};

use damson_reactor::Driver;
use quinn_udp::UdpSocketState;
use socket2::{Domain, Protocol, Socket, Type};

use crate::address::Path;
use crate::protocol::Transmit;
pub(crate) use xdp::Program;

/// What we ask for. The kernel grants at most `net.core.rmem_max` and `wmem_max`.
pub const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// A coalesced datagram has at most this many bytes.
const MAX_DATAGRAM_BYTES: usize = 64 << 10;

/// Takes one packet, and may change it in place.
pub(crate) type OnPacket<'a> = &'a mut dyn FnMut(&mut [u8], Path);
/// Fills a buffer of `MAX_TRANSMIT_BYTES`, if there is anything to send.
pub(crate) type Fill<'a> = &'a mut dyn FnMut(&mut [u8]) -> Option<Transmit>;

pub(crate) trait Datagrams {
    fn name(&self) -> &'static str;

    /// Hands over some of the packets that have arrived, and returns whether more may be waiting.
    fn receive(&mut self, on_packet: OnPacket) -> bool;

    /// Sends until `fill` has no more, or the driver has no room.
    fn send(&mut self, fill: Fill);

    /// Whether `send` has left something behind that the last `poll_ready` is not waiting for.
    fn has_work(&self) -> bool;

    /// Ready when `receive` or `send` may get further. Only call it once `receive` has returned `false`.
    fn poll_ready(&mut self, cx: &mut Context) -> Poll<()>;

    fn packets_bypassed(&self) -> u64 {
        0
    }
}

/// A socket with segmentation and coalescing on, fragmentation off, and large buffers.
pub(crate) struct BoundSocket {
    socket: UdpSocket,
    state: UdpSocketState,
    pub address: SocketAddr,
    pub receive_buffer: usize,
}

impl BoundSocket {
    /// `[::]` takes both families, or only IPv4 on a machine without IPv6.
    pub fn bind(address: SocketAddr) -> io::Result<BoundSocket> {
        let socket = match Socket::new(Domain::for_address(address), Type::DGRAM, Some(Protocol::UDP)) {
            Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
                return BoundSocket::bind((Ipv4Addr::UNSPECIFIED, address.port()).into());
            }
            socket => socket?,
        };
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        let (receive_buffer, _) = enlarge_buffers(&socket)?;
        socket
            .bind(&address.into())
            .map_err(|error| io::Error::new(error.kind(), format!("UDP {address}: {error}")))?;
        let socket = UdpSocket::from(socket);
        Ok(BoundSocket {
            state: UdpSocketState::new((&socket).into())?,
            address: socket.local_addr()?,
            socket,
            receive_buffer,
        })
    }

    /// The best driver for this thread.
    pub fn drive(self, bypass: Option<Bypass>) -> io::Result<Box<dyn Datagrams>> {
        let kernel = self.drive_through_kernel()?;
        let Some(Bypass { program, queue, address }) = bypass else { return Ok(kernel) };
        let Some(queue) = xdp::Queue::open(&program, queue.into(), address).map_err(cannot_bypass)? else {
            tracing::warn!("the interface has no queue {queue}, so UDP {address} goes through the kernel");
            return Ok(kernel);
        };
        Ok(Box::new(xdp::Xdp::new(kernel, queue, program)?))
    }

    fn drive_through_kernel(self) -> io::Result<Box<dyn Datagrams>> {
        if Driver::current() == Driver::IoUring {
            match uring::Uring::new(&self) {
                Ok(driver) => return Ok(Box::new(driver)),
                Err(error) => {
                    tracing::warn!("the interconnect cannot use io_uring, which needs Linux 6.0: {error}")
                }
            }
        }
        Ok(Box::new(portable::Portable::new(self)?))
    }
}

/// What one endpoint needs for AF_XDP.
pub(crate) struct Bypass {
    pub program: Arc<Program>,
    pub queue: u16,
    pub address: SocketAddrV4,
}

pub(crate) fn cannot_bypass(error: io::Error) -> io::Error {
    let needs =
        "it needs Linux 5.9, CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF and CAP_IPC_LOCK, and no other XDP program";
    io::Error::new(error.kind(), format!("cannot use AF_XDP: {error} ({needs})"))
}

/// Returns the bytes granted for receiving and sending. The kernel reports twice that, to cover its own overhead.
fn enlarge_buffers(socket: &Socket) -> io::Result<(usize, usize)> {
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    Ok((socket.recv_buffer_size()? / 2, socket.send_buffer_size()? / 2))
}

pub(crate) fn granted_buffers() -> io::Result<(usize, usize)> {
    enlarge_buffers(&Socket::new(Domain::IPV4, Type::DGRAM, None)?)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::time::Duration;

    use damson_reactor::{block_on, sleep};

    use super::*;

    #[test]
    fn packets_go_one_by_one_once_segmentation_is_refused() {
        let test = async || {
            let receiver = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            receiver.set_nonblocking(true).unwrap();
            let sender = BoundSocket::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
            // The kernel answers `EINVAL` to a segmented send without checksums.
            let (socket, on) = (sender.socket.as_raw_fd(), 1i32);
            // SAFETY: the option's value is an integer, which outlives the call.
            let set = unsafe {
                libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, (&raw const on).cast(), 4)
            };
            assert_eq!(set, 0);
            let (mut driver, path) =
                (sender.drive(None).unwrap(), Path::new(receiver.local_addr().unwrap(), None));
            for _ in 0..1000 {
                let mut transmit = Some(Transmit { path, length: 3000, packet_size: 1000 });
                driver.send(&mut |_| transmit.take());
                sleep(Duration::from_millis(1)).await;
                if let Ok(length) = receiver.recv(&mut [0; 3000]) {
                    return Some(length);
                }
            }
            None
        };
        for driver in [Driver::detect(), Driver::Portable] {
            assert_eq!(block_on(driver, test()).unwrap(), Some(1000), "{driver}");
        }
    }
}
