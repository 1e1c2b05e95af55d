//! Puts the bytes of a link back in order. Bytes that arrive in order pass through without a copy.

use std::ops::Range;

use crate::record::Malformed;

/// How far past its oldest missing byte a link may send.
pub(super) const MAX_SPAN: u64 = 8 << 20;

#[derive(Default)]
pub(super) struct Reassembly {
    /// Every byte before this has been delivered.
    pub complete: u64,
    /// Later bytes that have arrived: in order, apart from each other and from `complete`.
    pub ranges: Vec<Range<u64>>,
    /// Holds those bytes, starting at offset `stash_start`.
    stash: Vec<u8>,
    stash_start: u64,
}

type Deliver<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), Malformed>;

impl Reassembly {
    pub fn receive(&mut self, start: u64, bytes: &[u8], deliver: Deliver) -> Result<(), Malformed> {
        let end = start
            .checked_add(bytes.len() as u64)
            .filter(|end| *end <= self.complete + MAX_SPAN)
            .ok_or(Malformed)?;
        if end <= self.complete || bytes.is_empty() {
            return Ok(());
        }
        if start > self.complete {
            self.keep(start..end, bytes);
            return Ok(());
        }
        deliver(&bytes[(self.complete - start) as usize..])?;
        self.complete = end;
        let reached = self.ranges.partition_point(|range| range.start <= end);
        if let Some(last) = self.ranges.drain(..reached).next_back().filter(|last| last.end > end) {
            deliver(&self.stash[(end - self.stash_start) as usize..(last.end - self.stash_start) as usize])?;
            self.complete = last.end;
        }
        Ok(())
    }

    fn keep(&mut self, mut new: Range<u64>, bytes: &[u8]) {
        let stale = (self.complete - self.stash_start) as usize;
        if self.ranges.is_empty() || stale > self.stash.len() / 2 {
            self.stash.drain(..stale.min(self.stash.len()));
            self.stash_start = self.complete;
        }
        let at = (new.start - self.stash_start) as usize;
        self.stash.resize(self.stash.len().max(at + bytes.len()), 0);
        self.stash[at..at + bytes.len()].copy_from_slice(bytes);

        let first = self.ranges.partition_point(|range| range.end < new.start);
        let after = self.ranges.partition_point(|range| range.start <= new.end);
        if first < after {
            new = new.start.min(self.ranges[first].start)..new.end.max(self.ranges[after - 1].end);
        }
        self.ranges.splice(first..after, [new]);
    }

    /// Frees the stash if nothing is in it.
    pub fn shrink(&mut self) {
        if self.ranges.is_empty() {
            self.stash = Vec::new();
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.stash.capacity()
    }
}
