//! The hash index of both kinds of key table: from a hash to the number of a key that is stored elsewhere.
//!
//! A slot holds the top half of a hash, then a number plus one. Probing is linear from the hash's top bits, so
//! the slots are nearly in hash order, and growing them reads and writes memory in sequence.

use damson_types::simd;

use super::{ABSENT, PREFETCH_DISTANCE};

const HASH_BITS: u64 = !0 << 32;

/// A table of this many slots fits the L2 cache, and needs no prefetching.
const CACHED_SLOTS: usize = 1 << 15;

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
            self.add(entry, entry as u32 - 1);
        }
    }

    /// For a key that is known to be new.
    #[inline(always)]
    pub fn add(&mut self, hash: u64, number: u32) {
        if let Err(vacancy) = self.find(hash, |_| false) {
            self.fill(vacancy, hash, number);
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        simd::prefetch(&self.slots, (hash >> self.shift) as usize);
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

    /// Numbers a batch by hash alone, so that no row waits for the memory of a stored key. The caller must
    /// check the `repeats`, and look up exactly the few that were wrong. With a `next_number`, a hash that is
    /// not found takes a slot, and the caller must store the keys of the `new` rows.
    pub fn guess(&mut self, hashes: &[u64], next_number: Option<u32>) -> Guesses {
        let (mut new, mut repeats, mut repeat_count) = (vec![], vec![0; hashes.len()], 0);
        let numbers = simd::generate(hashes.len(), |row| {
            hashes.get(row + PREFETCH_DISTANCE).inspect(|ahead| self.prefetch(**ahead));
            match (self.find(hashes[row], |_| true), next_number) {
                (Ok(number), _) => {
                    repeats[repeat_count] = row as u32;
                    repeat_count += 1;
                    number
                }
                (Err(vacancy), Some(first)) => {
                    let number = first + new.len() as u32;
                    self.fill(vacancy, hashes[row], number);
                    new.push(row as u32);
                    number
                }
                (Err(_), None) => ABSENT,
            }
        });
        repeats.truncate(repeat_count);
        Guesses { numbers, new, repeats }
    }
}

pub struct Guesses {
    pub numbers: Vec<u32>,
    pub new: Vec<u32>,
    pub repeats: Vec<u32>,
}

impl Guesses {
    /// Calls `prefetch` and, some rows later, `visit`, with the row and number of each repeat.
    #[inline(always)]
    pub fn each_repeat(&self, prefetch: impl Fn(usize, usize), mut visit: impl FnMut(usize, usize)) {
        let pair = |row: u32| (row as usize, self.numbers[row as usize] as usize);
        for (position, &row) in self.repeats.iter().enumerate() {
            if let Some((row, number)) = self.repeats.get(position + PREFETCH_DISTANCE).copied().map(pair) {
                prefetch(row, number);
            }
            let (row, number) = pair(row);
            visit(row, number);
        }
    }
}
