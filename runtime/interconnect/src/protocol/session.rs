//! A link between one handshake and the next: builds and reads its sealed packets.

use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};

use super::handshake::{Hello, Identity};
use super::outbox::Outbox;
use super::packet::{
    self, ACK_NOW, Ack, DATA_OVERHEAD, HAS_ACK, HAS_DATA, HEADER_BYTES, IS_PROBE, MAX_ACK_RANGES, TAG_BYTES,
};
use super::reassembly::Reassembly;
use super::recovery::{ACK_DELAY, Recovery, Sent};
use super::seal::{Arrival, ReplayWindow, Seal};
use super::{MAX_TRANSMIT_PACKETS, Notice, Shared};
use crate::NodeId;
use crate::record::{Malformed, RecordReader};

/// What an endpoint has measured of the path to a peer.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct PathReport {
    /// The shortest seen, or zero if none has been measured.
    pub round_trip: Duration,
    /// The largest that probes have confirmed.
    pub mtu: usize,
    pub packets_sent: u64,
    pub packets_lost: u64,
}

pub(super) struct Session {
    /// The hello that began it.
    pub peer: Hello,
    /// Whether a sealed packet has come, which shows that the peer has the session too.
    pub confirmed: bool,
    sealing: Seal,
    opening: Seal,
    replays: ReplayWindow,
    next_number: u64,
    pub recovery: Recovery,
    reassembly: Reassembly,
    reader: RecordReader,
    owed: OwedAck,
    /// Only a buffer, for each acknowledgement that is read or written.
    ack: Ack,
    pub ping_due: bool,
    counted_in: u64,
}

struct OwedAck {
    due: Option<Instant>,
    newest: u64,
    newest_at: Instant,
    probe: u16,
}

impl Session {
    /// `peer` has echoed our offer.
    pub fn new(us: &Identity, peer: Hello, is_ipv6: bool, now: Instant) -> Session {
        let (our_offer, their_offer) = (peer.echo, peer.offer);
        Session {
            peer,
            confirmed: false,
            sealing: Seal::new(us.direction_secret(our_offer, their_offer)),
            opening: Seal::new(us.direction_secret(their_offer, our_offer)),
            replays: ReplayWindow::default(),
            next_number: 1,
            recovery: Recovery::new(is_ipv6, now),
            reassembly: Reassembly::default(),
            reader: RecordReader::default(),
            owed: OwedAck { due: None, newest: 0, newest_at: now, probe: 0 },
            ack: Ack::default(),
            ping_due: true,
            counted_in: 0,
        }
    }

    /// The body of a packet that is really the peer's.
    pub fn open<'a>(&mut self, number: u64, packet: &'a mut [u8]) -> Option<(&'a [u8], Arrival)> {
        let body = self.opening.open(number, packet)?;
        self.confirmed = true;
        Some((body, self.replays.admit(number)))
    }

    /// Acts on the body of a packet that is not a replay.
    pub fn read(
        &mut self,
        number: u64,
        mut body: &[u8],
        arrival: &Arrival,
        outbox: &mut Outbox,
        now: Instant,
        shared: &mut Shared,
    ) -> Result<(), Malformed> {
        let size = HEADER_BYTES + body.len() + TAG_BYTES;
        let flags = body.try_get_u8().map_err(|_| Malformed)?;
        if flags & HAS_ACK != 0 {
            self.ack.read(&mut body).filter(|()| self.ack.complete <= self.recovery.sent).ok_or(Malformed)?;
            // An overtaken acknowledgement would make packets look lost.
            if *arrival == Arrival::Newest {
                let lost_before = self.recovery.packets_lost;
                self.recovery.on_ack(&self.ack, self.next_number, now);
                outbox.release(self.recovery.acknowledged);
                shared.stats.packets_lost += self.recovery.packets_lost - lost_before;
            }
        }
        let was_whole = self.reassembly.ranges.is_empty();
        if flags & HAS_DATA != 0 {
            let offset = body.try_get_u64_le().map_err(|_| Malformed)?;
            shared.census.count(&mut self.counted_in, now);
            let mut deliver = |record| shared.notices.push_back(Notice::Record(self.peer.from, record));
            self.reassembly.receive(offset, body, &mut |bytes| self.reader.read(bytes, &mut deliver))?;
        }
        let opens_gap = was_whole && !self.reassembly.ranges.is_empty();
        self.owe_ack(number, if opens_gap { flags | ACK_NOW } else { flags }, size, now);
        Ok(())
    }

    fn owe_ack(&mut self, number: u64, flags: u8, size: usize, now: Instant) {
        if flags & (HAS_DATA | ACK_NOW) == 0 {
            return;
        }
        if number > self.owed.newest {
            (self.owed.newest, self.owed.newest_at) = (number, now);
        }
        if flags & IS_PROBE != 0 {
            self.owed.probe = size as u16;
        }
        if flags & ACK_NOW != 0 {
            self.owed.due = Some(now);
        } else if self.owed.due.is_none() {
            self.owed.due = Some(now + ACK_DELAY);
        }
    }

    /// Fills `buffer` with packets, and returns their length in all and the size of each.
    pub fn write(
        &mut self,
        buffer: &mut [u8],
        outbox: &mut Outbox,
        now: Instant,
        shared: &Shared,
    ) -> Option<(usize, usize)> {
        if let Some(size) = self.recovery.mtu.probe(self.recovery.sent) {
            buffer[..size].fill(0);
            self.seal(&mut buffer[..size], shared.identity.id, IS_PROBE | ACK_NOW);
            return Some((size, size));
        }
        let packet_size = self.recovery.packet_size();
        let mut length = 0;
        for packet in buffer.chunks_exact_mut(packet_size).take(MAX_TRANSMIT_PACKETS) {
            let with_data = self.recovery.may_send(outbox, now);
            if !with_data && !self.ping_due && self.owed.due.is_none_or(|due| due > now) {
                break;
            }
            let size = self.write_packet(packet, with_data.then_some(outbox), now, shared);
            length += size;
            if size < packet_size {
                break;
            }
        }
        (length > 0).then(|| {
            self.recovery.congestion.on_sent(length, &self.recovery.round_trip, now);
            (length, packet_size.min(length))
        })
    }

    fn write_packet(
        &mut self,
        packet: &mut [u8],
        data: Option<&mut Outbox>,
        now: Instant,
        shared: &Shared,
    ) -> usize {
        let body_end = packet.len() - TAG_BYTES;
        let mut out = &mut packet[HEADER_BYTES + 1..body_end];
        let mut flags = if std::mem::take(&mut self.ping_due) { ACK_NOW } else { 0 };
        if self.owed.due.take().is_some() {
            flags |= HAS_ACK;
            self.put_ack(&mut out, shared.census.share(), now);
        }
        let bytes = data.map(|outbox| {
            let (bytes, hurried) = self.recovery.take(out.len() - size_of::<u64>(), outbox);
            flags |= if hurried { HAS_DATA | ACK_NOW } else { HAS_DATA };
            out.put_u64_le(bytes.start);
            outbox.copy(bytes.clone(), &mut out);
            bytes
        });
        let size = body_end - out.len() + TAG_BYTES;
        if let Some(bytes) = bytes {
            debug_assert!(size > DATA_OVERHEAD, "`may_send` promised some bytes");
            self.recovery.on_sent(Sent { number: self.next_number, bytes, size, at: now });
        }
        self.seal(&mut packet[..size], shared.identity.id, flags);
        size
    }

    fn put_ack(&mut self, out: &mut &mut [u8], window: usize, now: Instant) {
        let ack = &mut self.ack;
        (ack.newest, ack.delay) = (self.owed.newest, now - self.owed.newest_at);
        (ack.window, ack.probe) = (window as u32, std::mem::take(&mut self.owed.probe));
        ack.complete = self.reassembly.complete;
        ack.ranges.clear();
        ack.ranges.extend(self.reassembly.ranges.iter().take(MAX_ACK_RANGES).cloned());
        ack.put(out);
    }

    fn seal(&mut self, packet: &mut [u8], from: NodeId, flags: u8) {
        let mut out = &mut *packet;
        packet::put_header(&mut out, from, self.next_number);
        out.put_u8(flags);
        self.sealing.seal(self.next_number, packet);
        self.next_number += 1;
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.recovery.deadline().into_iter().chain(self.owed.due).min()
    }

    pub fn shrink(&mut self) {
        self.reassembly.shrink();
    }

    pub fn report(&self) -> PathReport {
        let Recovery { round_trip, mtu, packets_lost, .. } = &self.recovery;
        PathReport {
            round_trip: if round_trip.least == Duration::MAX { Duration::ZERO } else { round_trip.least },
            mtu: mtu.path_mtu(),
            packets_sent: self.next_number - 1,
            packets_lost: *packets_lost,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.reassembly.held_bytes() + self.reader.held_bytes()
    }
}
