//! The records that a link has to send, as one sequence of bytes.
//!
//! A record takes its place in the sequence only when it is about to be sent, so small ones can pass bulk ones
//! that are still queued. Bytes are kept, without being copied, until they are acknowledged.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{BufMut, Bytes};

use crate::record::{End, Event, Record};
use crate::streams::INITIAL_CREDIT;

/// Records of one lane keep their order. A stream may change from `Small` to `Bulk`, and never back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Credit, which a sender may be waiting for.
    Control,
    /// The start of a stream. Its acknowledgement may wait for company.
    Small,
    Bulk,
}

impl Lane {
    /// For a record of a stream that has used this much credit.
    pub fn after(cost_sent: u64) -> Lane {
        if cost_sent < INITIAL_CREDIT / 2 { Lane::Small } else { Lane::Bulk }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    first: VecDeque<(Record, Lane)>,
    bulk: VecDeque<Record>,
    /// Each with the offset at which it starts.
    pieces: VecDeque<(u64, Bytes)>,
    placed: u64,
    /// The end of the last record that is not `Small`.
    hurried: u64,
    /// The ends of streams that are not acknowledged, each with the offset after it.
    ends: VecDeque<(u64, Record)>,
}

impl Outbox {
    pub fn push(&mut self, record: Record, lane: Lane) {
        match lane {
            Lane::Bulk => self.bulk.push_back(record),
            _ => self.first.push_back((record, lane)),
        }
    }

    /// Places records until the sequence reaches `wanted`, and returns how far short of that it stops, as an offset.
    pub fn extend_to(&mut self, wanted: u64) -> u64 {
        while self.placed < wanted {
            let Some((record, lane)) =
                self.first.pop_front().or_else(|| Some((self.bulk.pop_front()?, Lane::Bulk)))
            else {
                break;
            };
            for piece in <[Bytes; 2]>::from(record.encode()).into_iter().filter(|piece| !piece.is_empty()) {
                let start = self.placed;
                self.placed += piece.len() as u64;
                self.pieces.push_back((start, piece));
            }
            if lane != Lane::Small {
                self.hurried = self.placed;
            }
            if matches!(record.event, Event::End(_)) {
                self.ends.push_back((self.placed, record));
            }
        }
        self.placed.min(wanted)
    }

    pub fn has_bytes_from(&self, offset: u64) -> bool {
        offset < self.placed || !self.first.is_empty() || !self.bulk.is_empty()
    }

    /// Whether someone waits on the acknowledgement of bytes from `offset` on.
    pub fn is_hurried(&self, offset: u64) -> bool {
        offset < self.hurried
    }

    pub fn copy(&self, bytes: Range<u64>, out: &mut &mut [u8]) {
        let first = self.pieces.partition_point(|(start, _)| *start <= bytes.start) - 1;
        for (start, piece) in self.pieces.range(first..).take_while(|(start, _)| *start < bytes.end) {
            let end = piece.len().min((bytes.end - start) as usize);
            out.put_slice(&piece[bytes.start.saturating_sub(*start) as usize..end]);
        }
    }

    pub fn release(&mut self, acknowledged: u64) {
        while self.pieces.pop_front_if(|(start, piece)| *start + piece.len() as u64 <= acknowledged).is_some()
        {
        }
        while self.ends.pop_front_if(|(end, _)| *end <= acknowledged).is_some() {}
    }

    /// Starts again for a new session. A stream whose sender has finished has nobody left to report its loss, so
    /// its end is kept, as `End::Lost`: otherwise its receiver could wait for ever.
    pub fn restart(&mut self) {
        let old = std::mem::take(self);
        let unsent = old.first.into_iter().map(|(record, _)| record).chain(old.bulk);
        let ends = unsent.filter(|record| matches!(record.event, Event::End(_)));
        for record in old.ends.into_iter().map(|(_, record)| record).chain(ends).take(MAX_LOST_ENDS) {
            self.push(Record { event: Event::End(End::Lost), ..record }, Lane::Small);
        }
    }

    pub fn held_bytes(&self) -> u64 {
        let queued = self.first.iter().map(|(record, _)| record).chain(&self.bulk);
        let cost = |record: &Record| if let Event::Data { cost, .. } = record.event { cost } else { 0 };
        queued.map(cost).sum::<u64>() + self.pieces.front().map_or(0, |(start, _)| self.placed - start)
    }
}

/// Bounds what piles up for a peer that stays away.
const MAX_LOST_ENDS: usize = 100_000;
