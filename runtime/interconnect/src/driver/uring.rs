//! The io_uring driver: one multishot receive into provided buffers, and segmented sends submitted in batches.
//!
//! It has a ring of its own, whose descriptor wakes the core. Nothing is allocated for a packet.

mod message;

use std::io;
use std::mem::ManuallyDrop;
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::task::{Context, Poll};

use damson_reactor::Readiness;
use io_uring::types::{BufRingEntry, CancelBuilder, Fd, RecvMsgOut};
use io_uring::{IoUring, cqueue, opcode, squeue};

use super::{BoundSocket, Datagrams, Fill, MAX_DATAGRAM_BYTES, OnPacket};
use crate::protocol::{MAX_TRANSMIT_BYTES, Transmit};
use message::{Envelope, receive_layout};

/// When all are full, further datagrams wait in the socket. More would only fall out of the cache.
const RECEIVE_BUFFERS: u16 = 16;
/// A datagram, and room for its address and control messages.
const RECEIVE_BUFFER_BYTES: usize = MAX_DATAGRAM_BYTES + 512;
const SEND_SLOTS: usize = 16;
/// Sealed bytes are submitted before they leave the cache.
const SUBMIT_BYTES: usize = 128 << 10;

/// The `user_data` of the receive. That of a send is its slot.
const RECEIVE: u64 = u64::MAX;
const BUFFER_GROUP: u16 = 0;

pub(super) struct Uring {
    readiness: Readiness,
    ring: IoUring,
    socket: UdpSocket,
    /// The kernel uses it behind our back, so it is freed only once the kernel is known to be done with it.
    memory: ManuallyDrop<Memory>,
    provided: u16,
    is_receiving: bool,
    /// Buffers that the kernel has filled, with their lengths.
    filled: Vec<(u16, usize)>,
    free_slots: Vec<usize>,
    /// Off once a send was refused as one is that cannot be segmented: with `EIO` or `EINVAL`.
    segments: bool,
    /// Whether the last `send` stopped for want of a slot.
    starved: bool,
}

/// Vectors, since unlike a box they make no promise that nobody else points into them.
struct Memory {
    buffer_ring: Vec<BufferRing>,
    incoming: Vec<u8>,
    layout: Vec<libc::msghdr>,
    outgoing: Vec<u8>,
    envelopes: Vec<Envelope>,
}

/// Aligned to a page of any size that Linux uses.
#[repr(C, align(65536))]
struct BufferRing([BufRingEntry; RECEIVE_BUFFERS as usize]);

impl Uring {
    pub fn new(bound: &BoundSocket) -> io::Result<Uring> {
        // Completions wait for our next system call, instead of interrupting the core.
        let ring =
            IoUring::builder().setup_coop_taskrun().setup_taskrun_flag().setup_single_issuer().build(64)?;
        // SAFETY: the ring owns the descriptor, and outlives this borrow.
        let descriptor = unsafe { BorrowedFd::borrow_raw(ring.as_raw_fd()) };
        let (readiness, socket) = (Readiness::for_reading(descriptor)?, bound.socket.try_clone()?);
        let mut memory = Memory {
            // SAFETY: an entry is plain integers.
            buffer_ring: vec![BufferRing(unsafe { std::mem::zeroed() })],
            incoming: vec![0; usize::from(RECEIVE_BUFFERS) * RECEIVE_BUFFER_BYTES],
            layout: vec![receive_layout()],
            outgoing: vec![0; SEND_SLOTS * MAX_TRANSMIT_BYTES],
            envelopes: (0..SEND_SLOTS).map(|_| Envelope::new()).collect(),
        };
        let entries = memory.buffer_ring.as_mut_ptr() as u64;
        // SAFETY: the entries are aligned to a page, and outlive every receive: see `drop`.
        unsafe { ring.submitter().register_buf_ring_with_flags(entries, RECEIVE_BUFFERS, BUFFER_GROUP, 0) }?;
        let mut driver = Uring {
            readiness,
            ring,
            socket,
            memory: ManuallyDrop::new(memory),
            provided: 0,
            is_receiving: false,
            filled: Vec::new(),
            free_slots: (0..SEND_SLOTS).rev().collect(),
            segments: bound.state.max_gso_segments() > 1,
            starved: false,
        };
        (0..RECEIVE_BUFFERS).for_each(|buffer| driver.provide(buffer));
        driver.start_receiving();
        Ok(driver)
    }

    fn provide(&mut self, buffer: u16) {
        let address =
            self.memory.incoming.as_mut_ptr().wrapping_add(usize::from(buffer) * RECEIVE_BUFFER_BYTES);
        let entries = self.memory.buffer_ring.as_mut_ptr().cast::<BufRingEntry>();
        // SAFETY: the entry is within the ring, and the kernel is done with it, since it has no more buffers than
        // there are entries. The tail lies in the first entry, and is published after the entry is whole.
        unsafe {
            let entry = &mut *entries.add(usize::from(self.provided % RECEIVE_BUFFERS));
            entry.set_addr(address as u64);
            entry.set_len(RECEIVE_BUFFER_BYTES as u32);
            entry.set_bid(buffer);
            self.provided = self.provided.wrapping_add(1);
            BufRingEntry::publish_tail(entries, self.provided);
        }
    }

    fn start_receiving(&mut self) {
        let receive =
            opcode::RecvMsgMulti::new(Fd(self.socket.as_raw_fd()), self.memory.layout.as_ptr(), BUFFER_GROUP);
        self.queue(receive.build().user_data(RECEIVE));
        self.is_receiving = true;
        self.submit();
    }

    fn queue(&mut self, entry: squeue::Entry) {
        // SAFETY: entries point only into `memory`, at parts that are left alone until their completion.
        unsafe { self.ring.submission().push(&entry) }
            .expect("the ring has room for every slot and the receive");
    }

    /// What an interrupted call leaves in the queue goes with the next.
    fn submit(&mut self) {
        if let Err(error) = self.ring.submit() {
            tracing::debug!("io_uring_enter failed: {error}");
        }
        self.reap();
    }

    fn reap(&mut self) {
        for done in self.ring.completion() {
            if done.user_data() == RECEIVE {
                self.is_receiving &= cqueue::more(done.flags());
                self.filled.extend(
                    cqueue::buffer_select(done.flags()).map(|buffer| (buffer, done.result().max(0) as usize)),
                );
            } else {
                self.free_slots.push(done.user_data() as usize);
                self.segments &= !matches!(-done.result(), libc::EIO | libc::EINVAL);
            }
        }
    }

    fn slot(&mut self, slot: usize) -> &mut [u8] {
        // SAFETY: the range is within `outgoing`, and the slot is free, so the kernel is not reading it.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.memory.outgoing.as_mut_ptr().add(slot * MAX_TRANSMIT_BYTES),
                MAX_TRANSMIT_BYTES,
            )
        }
    }

    fn send_unsegmented(&mut self, slot: usize, transmit: &Transmit) {
        for start in (0..transmit.length).step_by(transmit.packet_size) {
            let (packet, length) =
                (self.slot(slot)[start..].as_mut_ptr(), transmit.packet_size.min(transmit.length - start));
            let message = self.memory.envelopes[slot].address(packet, &Transmit { length, ..*transmit });
            // SAFETY: the message and all that it points to are valid during the call.
            unsafe { libc::sendmsg(self.socket.as_raw_fd(), message, 0) };
        }
    }
}

impl Datagrams for Uring {
    fn name(&self) -> &'static str {
        "io_uring"
    }

    fn receive(&mut self, on_packet: OnPacket) -> bool {
        if self.ring.submission().taskrun() {
            self.submit();
        }
        self.reap();
        for position in 0..self.filled.len() {
            let (buffer, length) = self.filled[position];
            let start =
                self.memory.incoming.as_mut_ptr().wrapping_add(usize::from(buffer) * RECEIVE_BUFFER_BYTES);
            // SAFETY: the kernel has written `length` bytes to this buffer, and leaves it until it is provided again.
            let bytes = unsafe { std::slice::from_raw_parts_mut(start, length) };
            if let Ok(received) = RecvMsgOut::parse(bytes, &self.memory.layout[0])
                && let Some((path, packet_size)) = message::origin(&received)
            {
                let payload = length - received.payload_data().len();
                bytes[payload..].chunks_mut(packet_size).for_each(|packet| on_packet(packet, path));
            }
            self.provide(buffer);
        }
        self.filled.clear();
        if !self.is_receiving {
            self.start_receiving();
        }
        !self.filled.is_empty()
    }

    fn send(&mut self, fill: Fill) {
        let mut queued = 0;
        while let Some(&slot) = self.free_slots.last() {
            let Some(transmit) = fill(self.slot(slot)) else { break };
            if !self.segments && transmit.length > transmit.packet_size {
                self.send_unsegmented(slot, &transmit);
                continue;
            }
            self.free_slots.pop();
            let bytes = self.slot(slot).as_mut_ptr();
            let message = self.memory.envelopes[slot].address(bytes, &transmit);
            self.queue(
                opcode::SendMsg::new(Fd(self.socket.as_raw_fd()), message).build().user_data(slot as u64),
            );
            queued += transmit.length;
            if queued >= SUBMIT_BYTES || self.free_slots.is_empty() {
                self.submit();
                queued = 0;
            }
        }
        self.starved = self.free_slots.is_empty();
        if !self.ring.submission().is_empty() {
            self.submit();
        }
    }

    fn has_work(&self) -> bool {
        !self.filled.is_empty() || !self.is_receiving || (self.starved && !self.free_slots.is_empty())
    }

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<()> {
        if self.has_work() {
            return Poll::Ready(());
        }
        self.readiness.poll_readable(cx).map(drop)
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        let cancelled = self.ring.submitter().register_sync_cancel(None, CancelBuilder::any());
        let idle = cancelled.err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound);
        if idle && self.ring.submitter().unregister_buf_ring(BUFFER_GROUP).is_ok() {
            // SAFETY: no operation is left that could touch it, and neither do we.
            unsafe { ManuallyDrop::drop(&mut self.memory) };
        }
    }
}
