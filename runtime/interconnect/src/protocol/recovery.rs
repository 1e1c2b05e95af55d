//! Decides which bytes a link sends next, and finds out which were lost. It follows RFC 9002.
//!
//! Every byte below `sent` is acknowledged, or in a packet in `in_flight`, or in `lost`. A resend is a new packet
//! with a new number and may be cut to another size.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::TICK;
use super::congestion::{Congestion, RoundTrip};
use super::mtu::{BASE_PACKET, Mtu};
use super::outbox::Outbox;
use super::packet::{Ack, DATA_OVERHEAD};
use super::reassembly::MAX_SPAN;
use super::seal::whole_blocks;

/// How long an acknowledgement that nobody waits for may wait for a packet to ride on.
pub(super) const ACK_DELAY: Duration = Duration::from_millis(10);
/// Within a burst, an acknowledgement is asked for this often, or four times a window.
const ACK_INTERVAL_BYTES: usize = 60 << 10;
/// A packet is lost once one sent this many later has arrived.
const REORDERING_PACKETS: u64 = 3;

pub(super) struct Sent {
    pub number: u64,
    pub bytes: Range<u64>,
    pub size: usize,
    pub at: Instant,
}

pub(super) struct Recovery {
    /// The end of the bytes that have been sent at least once.
    pub sent: u64,
    pub acknowledged: u64,
    in_flight: VecDeque<Sent>,
    bytes_in_flight: usize,
    /// Sent since the last packet that asked for an acknowledgement at once.
    unasked_bytes: usize,
    /// Whether the newest packet is of a small stream, whose acknowledgement may be delayed.
    is_unhurried: bool,
    lost: VecDeque<Range<u64>>,
    /// Timeouts since the peer last acknowledged anything.
    timeouts: u32,
    /// A timeout allows one packet, whatever the window.
    tail_probe_due: bool,
    paused_until: Option<Instant>,
    pub round_trip: RoundTrip,
    pub congestion: Congestion,
    pub mtu: Mtu,
    pub packets_lost: u64,
}

impl Recovery {
    pub fn new(is_ipv6: bool, now: Instant) -> Recovery {
        Recovery {
            sent: 0,
            acknowledged: 0,
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            unasked_bytes: 0,
            is_unhurried: false,
            lost: VecDeque::new(),
            timeouts: 0,
            tail_probe_due: false,
            paused_until: None,
            round_trip: RoundTrip::new(),
            congestion: Congestion::new(now),
            mtu: Mtu::new(is_ipv6),
            packets_lost: 0,
        }
    }

    /// A tail probe is small, so that it also gets through a path whose MTU has shrunk.
    pub fn packet_size(&self) -> usize {
        whole_blocks(if self.tail_probe_due {
            BASE_PACKET
        } else {
            self.mtu.packet_size.min(self.congestion.window() / 2)
        })
    }

    /// Whether there are bytes that the window and the pacer let go now.
    pub fn may_send(&mut self, outbox: &Outbox, now: Instant) -> bool {
        self.paused_until = None;
        if self.tail_probe_due {
            return true;
        }
        if !self.has_more(outbox) {
            self.congestion.on_nothing_to_send();
            return false;
        }
        let out_of_span = self.lost.is_empty() && self.sent >= self.acknowledged + MAX_SPAN;
        if self.bytes_in_flight >= self.congestion.window() || out_of_span {
            self.congestion.on_window_full(now);
            return false;
        }
        self.paused_until = self.congestion.paused_until(now);
        self.paused_until.is_none()
    }

    /// Up to `room` bytes for the next packet, once `may_send` has agreed, and whether it should ask for an
    /// acknowledgement at once. Only some do: each one costs both ends a wake-up.
    pub fn take(&mut self, room: usize, outbox: &mut Outbox) -> (Range<u64>, bool) {
        let (is_tail_probe, sent_before) = (self.tail_probe_due, self.sent);
        let bytes = self.next_bytes(room as u64, outbox);
        let (length, window) = ((bytes.end - bytes.start) as usize, self.congestion.window());
        let is_awaited = bytes.start < sent_before
            || outbox.is_hurried(bytes.start)
            || self.bytes_in_flight >= BASE_PACKET;
        let is_last = self.bytes_in_flight + length + DATA_OVERHEAD >= window || !self.has_more(outbox);
        self.unasked_bytes += length;
        let asks = is_tail_probe
            || (is_awaited && is_last)
            || self.unasked_bytes >= ACK_INTERVAL_BYTES.min(window / 4);
        self.is_unhurried = !is_awaited && !asks;
        if asks {
            self.unasked_bytes = 0;
        }
        (bytes, asks)
    }

    fn has_more(&self, outbox: &Outbox) -> bool {
        !self.lost.is_empty() || outbox.has_bytes_from(self.sent)
    }

    fn next_bytes(&mut self, room: u64, outbox: &mut Outbox) -> Range<u64> {
        let front = |bytes: &Range<u64>| bytes.start..bytes.end.min(bytes.start + room);
        let is_tail_probe = std::mem::take(&mut self.tail_probe_due);
        if let Some(lost) = self.lost.front_mut() {
            let taken = front(lost);
            lost.start = taken.end;
            self.lost.pop_front_if(|lost| lost.is_empty());
            return taken;
        }
        if is_tail_probe {
            return front(&(self.acknowledged..self.sent));
        }
        let start = self.sent;
        self.sent = outbox.extend_to((start + room).min(self.acknowledged + MAX_SPAN));
        start..self.sent
    }

    pub fn on_sent(&mut self, packet: Sent) {
        self.bytes_in_flight += packet.size;
        self.in_flight.push_back(packet);
    }

    pub fn on_ack(&mut self, ack: &Ack, next_number: u64, now: Instant) {
        self.acknowledged = self.acknowledged.max(ack.complete);
        self.congestion.peer_window = ack.window as usize;
        self.mtu.on_probe_arrived(ack.probe.into());
        if let Ok(newest) = self.in_flight.binary_search_by_key(&ack.newest, |packet| packet.number) {
            self.round_trip.add(now - self.in_flight[newest].at, ack.delay, now);
        }
        let overdue = now.checked_sub(self.round_trip.reordering_time());
        let (mut largest_arrived, mut largest_lost) = (0, 0);
        let mut undecided = Vec::new();
        while let Some(packet) = self.in_flight.pop_front_if(|packet| packet.number <= ack.newest) {
            let arrived = ack.covers(&packet.bytes);
            let overtaken = packet.number + REORDERING_PACKETS <= ack.newest || Some(packet.at) <= overdue;
            if !arrived && (!overtaken || ack.omits(&packet.bytes)) {
                undecided.push(packet);
                continue;
            }
            self.bytes_in_flight -= packet.size;
            self.congestion.on_fate(packet.number, packet.size, arrived);
            self.timeouts = 0;
            if arrived {
                largest_arrived = largest_arrived.max(packet.size);
            } else {
                largest_lost = largest_lost.max(packet.size);
                self.on_lost(packet.bytes);
            }
        }
        undecided.into_iter().rev().for_each(|packet| self.in_flight.push_front(packet));
        // The outbox is about to release these bytes.
        self.lost.retain_mut(|lost| {
            lost.start = lost.start.max(self.acknowledged);
            !lost.is_empty()
        });
        self.tail_probe_due &= self.acknowledged < self.sent;
        self.mtu.on_fates(largest_arrived, largest_lost);
        self.congestion.judge(next_number, &self.round_trip, now);
    }

    fn on_lost(&mut self, bytes: Range<u64>) {
        self.packets_lost += 1;
        match self.lost.back_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ => self.lost.push_back(bytes),
        }
    }

    /// The peer has moved, which explains the timeouts so far.
    pub fn on_new_path(&mut self) {
        self.timeouts = 0;
    }

    fn timeout(&self) -> Option<Instant> {
        let newest = self.in_flight.back().filter(|_| !self.tail_probe_due)?;
        let wait = self.round_trip.timeout() * (1 << self.timeouts.min(10));
        let longest = TICK.max(self.round_trip.timeout());
        Some(newest.at + wait.min(longest) + if self.is_unhurried { 2 * ACK_DELAY } else { Duration::ZERO })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timeout().into_iter().chain(self.paused_until).min()
    }

    pub fn on_timer(&mut self, now: Instant) {
        if self.timeout().is_none_or(|timeout| timeout > now) {
            return;
        }
        if self.acknowledged < self.sent {
            self.timeouts += 1;
            self.tail_probe_due = true;
        } else {
            // What is left in flight are second copies of bytes that have arrived.
            self.in_flight.clear();
            self.bytes_in_flight = 0;
        }
    }
}
