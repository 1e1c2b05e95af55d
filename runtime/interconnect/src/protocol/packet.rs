//! The layout of a packet: a clear header, then a sealed body and its tag.

use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BufMut};

use crate::NodeId;

pub(super) const HEADER_BYTES: usize = 12;
pub(super) const TAG_BYTES: usize = 16;
/// What a packet of data has besides the data: the header, flags, an offset and the tag.
pub(super) const DATA_OVERHEAD: usize = HEADER_BYTES + 1 + 8 + TAG_BYTES;

/// In place of a packet number, it marks a hello.
pub(super) const HELLO_NUMBER: u64 = u64::MAX;

/// As many as fit in the smallest packet, with room left for data.
pub(super) const MAX_ACK_RANGES: usize = 128;

pub(super) const HAS_ACK: u8 = 1;
pub(super) const HAS_DATA: u8 = 2;
/// The sender is waiting: do not delay the acknowledgement.
pub(super) const ACK_NOW: u8 = 4;
/// The rest is padding, to test whether the path carries this size.
pub(super) const IS_PROBE: u8 = 8;

/// The sender and the packet number.
pub(super) fn header(packet: &[u8]) -> Option<(NodeId, u64)> {
    let (from, mut rest) = packet.split_first_chunk()?;
    let number = rest.try_get_u64_le().ok()?;
    (rest.len() > TAG_BYTES).then_some((NodeId::from_bytes(*from), number))
}

pub(super) fn put_header(out: &mut &mut [u8], from: NodeId, number: u64) {
    out.put_slice(&from.to_bytes());
    out.put_u64_le(number);
}

/// All that the receiver holds, so that any acknowledgement replaces those before it.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Ack {
    /// The newest packet that asked for an acknowledgement, and how long ago it came.
    pub newest: u64,
    pub delay: Duration,
    /// The bytes that the peer may have in flight.
    pub window: u32,
    /// The size of a probe that has arrived since the last acknowledgement, or 0.
    pub probe: u16,
    /// Every byte before this has arrived.
    pub complete: u64,
    /// Later bytes that have arrived, in order. If there are `MAX_ACK_RANGES`, there may be more.
    pub ranges: Vec<Range<u64>>,
}

impl Ack {
    pub fn put(&self, out: &mut &mut [u8]) {
        out.put_u64_le(self.newest);
        out.put_u32_le(self.delay.as_micros().min(u32::MAX.into()) as u32);
        out.put_u32_le(self.window);
        out.put_u16_le(self.probe);
        out.put_u64_le(self.complete);
        out.put_u8(self.ranges.len() as u8);
        for edge in self.ranges.iter().flat_map(|range| [range.start, range.end]) {
            out.put_u32_le((edge - self.complete) as u32);
        }
    }

    /// Reads over `self`, to reuse its buffer.
    pub fn read(&mut self, input: &mut &[u8]) -> Option<()> {
        self.newest = input.try_get_u64_le().ok()?;
        self.delay = Duration::from_micros(input.try_get_u32_le().ok()?.into());
        self.window = input.try_get_u32_le().ok()?;
        self.probe = input.try_get_u16_le().ok()?;
        self.complete = input.try_get_u64_le().ok()?;
        self.ranges.clear();
        for _ in 0..input.try_get_u8().ok()? {
            let mut edge = || self.complete.checked_add(input.try_get_u32_le().ok()?.into());
            self.ranges.push(edge()?..edge()?);
        }
        Some(())
    }

    pub fn covers(&self, bytes: &Range<u64>) -> bool {
        let first = self.ranges.partition_point(|range| range.end < bytes.end);
        bytes.end <= self.complete || self.ranges.get(first).is_some_and(|range| range.start <= bytes.start)
    }

    /// Whether the list was cut short before it got to `bytes`.
    pub fn omits(&self, bytes: &Range<u64>) -> bool {
        self.ranges.get(MAX_ACK_RANGES - 1).is_some_and(|last| last.end < bytes.end)
    }
}
