//! The hash index of both kinds of key table: from a hash to the number of a key that is stored elsewhere.
//!
//! A slot holds the top half of a hash, then a number plus one. Probing is linear from the hash's top bits, so
//! the slots are nearly in hash order, and growing them reads and writes memory in sequence.

use damson_types::simd;

const HASH_BITS: u64 = !0 << 32;

/// A table of this many slots fits the L2 cache, and needs no prefetching.
const CACHED_SLOTS: usize = 1 << 15;

/// Lookups are prefetched in groups of this many rows.
pub const PREFETCH_ROWS: usize = 64;

pub struct Slots {
    /// The length is a power of two.
    slots: Vec<u64>,
    shift: u32,
}

/// Where a key that was not found belongs.
pub struct Vacancy(usize);

impl Slots {
    pub fn new() -> Slots {
        Slots { slots: vec![0; 2], shift: 63 }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(self.slots.as_slice())
    }

    pub fn is_cached(&self) -> bool {
        self.slots.len() <= CACHED_SLOTS
    }

    /// Small tables are kept sparse, which spares mispredicted branches; large ones fuller, which spares misses.
    pub fn has_room_for(&self, keys: usize) -> bool {
        if self.is_cached() { 3 * keys < self.slots.len() } else { 8 * keys < 5 * self.slots.len() }
    }

    pub fn make_room_for(&mut self, keys: usize) {
        if self.has_room_for(keys) {
            return;
        }
        let length =
            (if 3 * keys < CACHED_SLOTS { 3 * keys + 1 } else { (keys * 8 / 5 + 1).max(2 * CACHED_SLOTS) })
                .next_power_of_two();
        let old = std::mem::replace(self, Slots { slots: vec![0; length], shift: 64 - length.ilog2() });
        for entry in old.slots.into_iter().filter(|entry| *entry != 0) {
            let Err(Vacancy(slot)) = self.find(entry, |_| false) else { unreachable!("nothing matches") };
            self.slots[slot] = entry;
        }
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, is_key: impl Fn(usize) -> bool) -> Result<u32, Vacancy> {
        let mut slot = (hash >> self.shift) as usize;
        loop {
            let entry = self.slots[slot];
            if entry == 0 {
                return Err(Vacancy(slot));
            }
            let number = entry as u32 - 1;
            if (entry ^ hash) & HASH_BITS == 0 && is_key(number as usize) {
                return Ok(number);
            }
            slot = (slot + 1) & (self.slots.len() - 1);
        }
    }

    #[inline(always)]
    pub fn fill(&mut self, Vacancy(slot): Vacancy, hash: u64, number: u32) {
        self.slots[slot] = hash & HASH_BITS | u64::from(number + 1);
    }

    /// To call at each row. At the start of a group, it asks for the next group's slots, and gives `prefetch_keys`
    /// the numbers that this group will probably compare with.
    #[inline(always)]
    pub fn look_ahead(&self, hashes: &[u64], row: usize, prefetch_keys: impl FnOnce(&[u32])) {
        if !row.is_multiple_of(PREFETCH_ROWS) || self.is_cached() {
            return;
        }
        let group = |start: usize| &hashes[start.min(hashes.len())..hashes.len().min(start + PREFETCH_ROWS)];
        let (mut likely, mut count) = ([0; PREFETCH_ROWS], 0);
        for hash in group(row) {
            let entry = self.slots[(hash >> self.shift) as usize];
            likely[count] = (entry as u32).wrapping_sub(1);
            count += usize::from(((entry ^ hash) & HASH_BITS == 0) & (entry != 0));
        }
        group(row + PREFETCH_ROWS)
            .iter()
            .for_each(|hash| simd::prefetch(&self.slots, (hash >> self.shift) as usize));
        prefetch_keys(&likely[..count]);
    }
}
