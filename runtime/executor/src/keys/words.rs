//! Numbers distinct 64-bit words.

use damson_types::simd;

use super::{ABSENT, PREFETCH_DISTANCE, mix};

/// An array may have this many slots for each key. A hash table needs as much memory as 8 to 16 of them.
const MAX_SLOTS_PER_KEY: usize = 32;
/// An array this small is always good.
const SMALL_ARRAY: usize = 1 << 17;
const MAX_ARRAY: usize = 1 << 28;

pub struct WordTable {
    /// By number.
    pub words: Vec<u64>,
    expected_keys: usize,
    index: Index,
}

/// Both hold a number plus one, so that zeroed memory is empty.
enum Index {
    Array(Vec<u32>),
    /// Linear probing, at most half full. The length is a power of two.
    Hash(Vec<(u64, u32)>),
}

#[inline(always)]
fn home(word: u64, mask: usize) -> usize {
    (mix(word) >> 24) as usize & mask
}

/// The slot that has the word, or the empty one where it belongs.
#[inline(always)]
fn slot_for(slots: &[(u64, u32)], word: u64) -> usize {
    let mask = slots.len() - 1;
    let mut slot = home(word, mask);
    while (slots[slot].1 != 0) & (slots[slot].0 != word) {
        slot = (slot + 1) & mask;
    }
    slot
}

impl WordTable {
    pub fn new(expected_keys: usize) -> WordTable {
        WordTable { words: vec![], expected_keys, index: Index::Array(vec![]) }
    }

    pub fn is_dense(&self) -> bool {
        matches!(self.index, Index::Array(_))
    }

    pub fn memory_bytes(&self) -> usize {
        let index = match &self.index {
            Index::Array(slots) => size_of_val(slots.as_slice()),
            Index::Hash(slots) => size_of_val(slots.as_slice()),
        };
        index + 8 * self.words.capacity()
    }

    /// Makes room for `rows` more words, none above `largest`. `stale` says that `words` were changed.
    pub fn prepare(&mut self, largest: u64, rows: usize, stale: bool) {
        let keys = self.words.len() + rows;
        let array_limit =
            (keys.max(self.expected_keys) * MAX_SLOTS_PER_KEY).clamp(SMALL_ARRAY.min(rows * 256), MAX_ARRAY);
        let array_length =
            usize::try_from(largest).ok().filter(|&largest| largest < array_limit).map(|largest| largest + 1);
        match (&mut self.index, array_length) {
            (Index::Array(slots), _) if !stale && largest < slots.len() as u64 => {}
            (Index::Array(slots), Some(length)) if !stale => slots.resize(length, 0),
            (Index::Hash(slots), _) if !stale && 2 * keys <= slots.len() => {}
            (_, Some(length)) => {
                let mut slots = vec![0; length];
                self.words.iter().zip(1..).for_each(|(&word, number)| slots[word as usize] = number);
                self.index = Index::Array(slots);
            }
            (_, None) => {
                // Growing fourfold while more keys are expected spares most of the rehashing.
                let wanted = self.expected_keys.clamp(keys, 2 * keys);
                self.index = Index::Array(vec![]);
                let mut slots = vec![(0, 0); (2 * wanted).next_power_of_two()];
                for (position, &word) in self.words.iter().enumerate() {
                    prefetch(&slots, &self.words, position);
                    let slot = slot_for(&slots, word);
                    slots[slot] = (word, position as u32 + 1);
                }
                self.index = Index::Hash(slots);
            }
        }
    }

    /// Must follow `prepare`.
    pub fn insert(&mut self, words: &[u64]) -> Vec<u32> {
        let known = &mut self.words;
        let mut number_in = |slot: &mut u32, word| {
            if *slot == 0 {
                known.push(word);
                *slot = known.len() as u32;
            }
            *slot - 1
        };
        match &mut self.index {
            Index::Array(slots) => {
                let slots = slots.as_mut_slice();
                simd::generate(words.len(), |row| number_in(&mut slots[words[row] as usize], words[row]))
            }
            Index::Hash(slots) => {
                let slots = slots.as_mut_slice();
                simd::generate(words.len(), |row| {
                    prefetch(slots, words, row);
                    let slot = slot_for(slots, words[row]);
                    slots[slot].0 = words[row];
                    number_in(&mut slots[slot].1, words[row])
                })
            }
        }
    }

    pub fn find(&self, words: &[u64]) -> Vec<u32> {
        match &self.index {
            Index::Array(slots) => {
                simd::map(words, |word| slots.get(word as usize).map_or(ABSENT, |slot| slot.wrapping_sub(1)))
            }
            Index::Hash(slots) => simd::generate(words.len(), |row| {
                prefetch(slots, words, row);
                slots[slot_for(slots, words[row])].1.wrapping_sub(1)
            }),
        }
    }
}

#[inline(always)]
fn prefetch(slots: &[(u64, u32)], words: &[u64], row: usize) {
    if let Some(&ahead) = words.get(row + PREFETCH_DISTANCE) {
        simd::prefetch(slots, home(ahead, slots.len() - 1));
    }
}
