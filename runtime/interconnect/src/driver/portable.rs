//! The driver that needs only `sendmsg` and `recvmmsg`, for the master and wherever io_uring is forbidden.

use std::io::{self, IoSliceMut};
use std::task::{Context, Poll};

use damson_reactor::Readiness;
use quinn_udp::RecvMeta;

use super::{BoundSocket, Datagrams, Fill, MAX_DATAGRAM_BYTES, OnPacket};
use crate::address::Path;
use crate::protocol::{MAX_TRANSMIT_BYTES, Transmit};

const RECEIVE_BATCH: usize = 8;

pub(super) struct Portable {
    bound: BoundSocket,
    readable: Readiness,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// What `outgoing` holds that the socket had no room for, and the wait for that room.
    blocked: Option<(Transmit, Option<Readiness>)>,
}

impl Portable {
    pub fn new(bound: BoundSocket) -> io::Result<Portable> {
        Ok(Portable {
            readable: Readiness::for_reading(&bound.socket)?,
            bound,
            incoming: vec![0; RECEIVE_BATCH * MAX_DATAGRAM_BYTES],
            outgoing: vec![0; MAX_TRANSMIT_BYTES],
            blocked: None,
        })
    }

    /// Returns whether the socket had room. If it took only a part, the peer drops the repeats.
    fn send_one(&self, transmit: &Transmit) -> bool {
        let BoundSocket { socket, state, .. } = &self.bound;
        self.outgoing[..transmit.length].chunks(state.max_gso_segments() * transmit.packet_size).all(
            |contents| {
                let datagrams = quinn_udp::Transmit {
                    destination: transmit.path.remote,
                    ecn: None,
                    contents,
                    segment_size: Some(transmit.packet_size),
                    src_ip: transmit.path.local,
                };
                state
                    .try_send(socket.into(), &datagrams)
                    .err()
                    .is_none_or(|error| error.kind() != io::ErrorKind::WouldBlock)
            },
        )
    }
}

impl Datagrams for Portable {
    fn name(&self) -> &'static str {
        "portable"
    }

    fn receive(&mut self, on_packet: OnPacket) -> bool {
        let mut buffers = self.incoming.chunks_exact_mut(MAX_DATAGRAM_BYTES).map(IoSliceMut::new);
        let mut buffers: [_; RECEIVE_BATCH] =
            std::array::from_fn(|_| buffers.next().expect("there is one for each"));
        let mut datagrams = [RecvMeta::default(); RECEIVE_BATCH];
        let count = match self.bound.state.recv((&self.bound.socket).into(), &mut buffers, &mut datagrams) {
            Ok(count) => count,
            Err(_) => return false,
        };
        for (buffer, datagram) in buffers.iter_mut().zip(&datagrams).take(count) {
            let path = Path::new(datagram.addr, datagram.dst_ip);
            buffer[..datagram.len]
                .chunks_mut(datagram.stride.max(1))
                .for_each(|packet| on_packet(packet, path));
        }
        count == RECEIVE_BATCH
    }

    fn send(&mut self, fill: Fill) {
        if self.blocked.as_ref().is_some_and(|(transmit, _)| !self.send_one(transmit)) {
            return;
        }
        self.blocked = None;
        while let Some(transmit) = fill(&mut self.outgoing) {
            if !self.send_one(&transmit) {
                // Without a descriptor to spare, the protocol's timers do the waking.
                self.blocked = Some((transmit, Readiness::for_writing(&self.bound.socket).ok()));
                return;
            }
        }
    }

    fn has_work(&self) -> bool {
        self.blocked.is_some()
    }

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<()> {
        let waiting = self.blocked.as_mut().and_then(|(_, writable)| writable.as_mut());
        let writable = waiting.is_some_and(|socket| socket.poll_writable(cx).is_ready());
        if writable || self.readable.poll_readable(cx).is_ready() { Poll::Ready(()) } else { Poll::Pending }
    }
}
