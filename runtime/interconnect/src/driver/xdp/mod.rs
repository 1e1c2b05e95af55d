//! The AF_XDP driver, which takes frames straight from one queue of the network card and puts frames on it.
//!
//! It works beside an ordinary socket on the same port. That gets whatever the XDP program leaves to the kernel,
//! and sends to any peer that has not been heard through the queue. So the driver needs no routes and no ARP:
//! a frame goes back to the Ethernet address that the peer's newest authenticated frame came from.

mod headers;
mod program;

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use damson_reactor::Readiness;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use xdp::slab::{HeapSlab, Slab};
use xdp::socket::{SocketError, XdpSocket, XdpSocketBuilder};
use xdp::umem::{FrameSize, UmemCfgBuilder};
use xdp::{CompletionRing, RingConfigBuilder, RxRing, Umem, WakableFillRing, WakableTxRing};

use super::{Datagrams, Fill, OnPacket};
use crate::protocol::{MAX_TRANSMIT_PACKETS, Transmit};
pub(crate) use program::Program;

/// Standard Ethernet. Larger packets go through the kernel.
const MAX_FRAME_BYTES: usize = 1514;
const RECEIVE_FRAMES: usize = 4096;
const SEND_FRAMES: usize = 1024;
const RECEIVE_BATCH: usize = 256;

/// Without zero copy, the kernel sends this many frames for each system call.
const FRAMES_PER_KICK: usize = 32;
/// The kernel frees the queue of a process that has ended a little later. Tries are 50 ms apart.
const BIND_TRIES: usize = 40;

pub(super) struct Xdp {
    kernel: Box<dyn Datagrams>,
    queue: Queue,
    readiness: Readiness,
    _program: Arc<Program>,
}

/// The rings come before the memory that they point into, so that they are dropped first.
pub(super) struct Queue {
    address: SocketAddrV4,
    packets: HeapSlab,
    fill: WakableFillRing,
    receive: RxRing,
    send: WakableTxRing,
    completion: CompletionRing,
    socket: XdpSocket,
    memory: Umem,
    frames_sending: usize,
    frames_moved: u64,
}

impl Queue {
    /// `None` if the interface has no such queue.
    pub fn open(program: &Program, number: u32, address: SocketAddrV4) -> io::Result<Option<Queue>> {
        let mut tries = 0;
        loop {
            tries += 1;
            match Queue::bind(program, number, address)? {
                Ok(queue) => return program.add_socket(number, queue.socket.raw_fd()).map(|()| Some(queue)),
                Err(error) if error.kind() == io::ErrorKind::InvalidInput && number > 0 => return Ok(None),
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy && tries < BIND_TRIES => {
                    std::thread::sleep(Duration::from_millis(50));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The inner error is that of binding to the queue.
    fn bind(program: &Program, number: u32, address: SocketAddrV4) -> io::Result<io::Result<Queue>> {
        let (receive, send) = (RECEIVE_FRAMES as u32, SEND_FRAMES as u32);
        let frames =
            UmemCfgBuilder { frame_size: FrameSize::TwoK, frame_count: receive + send, ..Default::default() };
        let mut memory = Umem::map(frames.build().map_err(failed)?)?;
        let sizes = RingConfigBuilder {
            rx_count: receive,
            fill_count: receive,
            tx_count: send,
            completion_count: send,
        };
        let mut builder = XdpSocketBuilder::new().map_err(failed)?;
        let (mut rings, flags) =
            builder.build_wakable_rings(&memory, sizes.build().map_err(failed)?).map_err(failed)?;
        // SAFETY: the memory outlives the rings.
        unsafe { rings.fill_ring.enqueue(&mut memory, RECEIVE_FRAMES, false) }?;
        let socket = match builder.bind(program.interface, number, flags) {
            Err(SocketError::Bind(error)) => return Ok(Err(error)),
            other => other.map_err(failed)?,
        };
        Ok(Ok(Queue {
            address,
            packets: HeapSlab::with_capacity(RECEIVE_BATCH),
            fill: rings.fill_ring,
            receive: rings.rx_ring.expect("it was given a size"),
            send: rings.tx_ring.expect("it was given a size"),
            completion: rings.completion_ring,
            socket,
            memory,
            frames_sending: 0,
            frames_moved: 0,
        }))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the socket owns the descriptor, and is borrowed for as long.
        unsafe { BorrowedFd::borrow_raw(self.socket.raw_fd()) }
    }

    fn receive(&mut self, on_packet: OnPacket) -> bool {
        // SAFETY: each packet is given back to the memory below.
        let count = unsafe { self.receive.recv(&self.memory, &mut self.packets) };
        while let Some(mut frame) = self.packets.pop_back() {
            if let Some((path, payload)) = headers::read(&frame) {
                on_packet(&mut frame[payload], path);
            }
            self.memory.free_packet(frame);
        }
        if count > 0 {
            self.frames_moved += count as u64;
            // SAFETY: the memory outlives the rings. Without a wake-up, this cannot fail.
            _ = unsafe { self.fill.enqueue(&mut self.memory, count, false) };
            // A card that ran out of frames waits for this.
            _ = rustix::net::recv(self.descriptor(), &mut [0u8; 0], RecvFlags::DONTWAIT);
        }
        count >= RECEIVE_BATCH
    }

    /// Returns whether it has taken the packets. It leaves those that it has no address or no room for.
    fn send(&mut self, bytes: &[u8], transmit: &Transmit) -> bool {
        self.frames_sending -= self.completion.dequeue(&mut self.memory, SEND_FRAMES);
        let (Some(ethernet), SocketAddr::V4(to)) = (transmit.path.ethernet, transmit.path.remote) else {
            return false;
        };
        let is_too_large = headers::HEADER_BYTES + transmit.packet_size > MAX_FRAME_BYTES;
        if is_too_large || self.frames_sending + MAX_TRANSMIT_PACKETS > SEND_FRAMES {
            return false;
        }
        for payload in bytes[..transmit.length].chunks(transmit.packet_size) {
            // SAFETY: the packet goes to the ring, and comes back to the memory through the completion ring.
            let mut frame = unsafe { self.memory.alloc() }.expect("frames are set aside for sending");
            for part in [&headers::write(ethernet, self.address, to, payload.len()), payload] {
                frame.append(part).expect("the size has been checked");
            }
            self.packets.push_front(frame);
        }
        // SAFETY: the memory outlives the rings. The ring has a slot for each frame that is set aside.
        let count = unsafe { self.send.send(&mut self.packets, false) }.expect("only a wake-up can fail");
        self.frames_sending += count;
        self.frames_moved += count as u64;
        self.kick();
        true
    }

    fn kick(&self) {
        let again = |_| rustix::net::send(self.descriptor(), &[], SendFlags::DONTWAIT) == Err(Errno::AGAIN);
        (0..=self.frames_sending / FRAMES_PER_KICK).all(again);
    }
}

fn failed(error: impl std::fmt::Debug) -> io::Error {
    io::Error::other(format!("{error:?}"))
}

impl Xdp {
    pub fn new(kernel: Box<dyn Datagrams>, queue: Queue, program: Arc<Program>) -> io::Result<Xdp> {
        Ok(Xdp { kernel, readiness: Readiness::for_reading(queue.descriptor())?, queue, _program: program })
    }
}

impl Datagrams for Xdp {
    fn name(&self) -> &'static str {
        "af_xdp"
    }

    fn receive(&mut self, on_packet: OnPacket) -> bool {
        self.queue.receive(on_packet) | self.kernel.receive(on_packet)
    }

    fn send(&mut self, fill: Fill) {
        self.kernel.send(&mut |buffer| {
            loop {
                let transmit = fill(buffer)?;
                if !self.queue.send(buffer, &transmit) {
                    return Some(transmit);
                }
            }
        });
    }

    fn has_work(&self) -> bool {
        self.kernel.has_work()
    }

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<()> {
        if self.readiness.poll_readable(cx).is_ready() { Poll::Ready(()) } else { self.kernel.poll_ready(cx) }
    }

    fn packets_bypassed(&self) -> u64 {
        self.queue.frames_moved
    }
}
