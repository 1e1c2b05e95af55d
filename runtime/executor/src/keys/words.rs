//! Numbers distinct 64-bit words.

use damson_types::{column, simd};

use super::slots::Slots;
use super::{ABSENT, mix};

/// An array may have this many slots for each key.
const MAX_SLOTS_PER_KEY: usize = 32;
/// An array this small is always good.
const SMALL_ARRAY: usize = 1 << 17;
const MAX_ARRAY: usize = 1 << 28;
/// A large array is read this many rows behind its prefetch.
const PREFETCH_DISTANCE: usize = 24;

pub struct WordTable {
    /// By number.
    pub words: Vec<u64>,
    expected_keys: usize,
    index: Index,
}

enum Index {
    /// A number plus one, so that zeroed memory is empty.
    Array(Vec<u32>),
    Hash(Slots),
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
            Index::Hash(slots) => slots.memory_bytes(),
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
        // Growing faster while more keys are expected spares most of the copying.
        let wanted = self.expected_keys.clamp(keys, 4 * keys);
        match (&mut self.index, array_length) {
            (Index::Array(slots), _) if !stale && largest < slots.len() as u64 => {}
            (Index::Array(slots), Some(length)) if !stale => {
                if length > slots.capacity() {
                    slots.reserve_exact(length / keys * wanted.max(2 * keys) + length - slots.len());
                }
                slots.resize(length, 0);
            }
            (Index::Hash(slots), _) if !stale && slots.has_room_for(keys) => {}
            (Index::Hash(slots), None) if !stale => slots.make_room_for(wanted),
            (_, Some(length)) => {
                let mut slots = vec![0; length];
                self.words.iter().zip(1..).for_each(|(&word, number)| slots[word as usize] = number);
                self.index = Index::Array(slots);
            }
            (_, None) => {
                let mut slots = Slots::new();
                self.index = Index::Array(vec![]);
                slots.make_room_for(wanted);
                self.index = Index::Hash(slots);
                let words = std::mem::take(&mut self.words);
                words.chunks(column::BATCH_ROWS).for_each(|words| drop(self.insert_each(words)));
            }
        }
    }

    /// Must follow `prepare`. In clustered input, only the first row of each run is looked up.
    pub fn insert(&mut self, words: &[u64]) -> Vec<u32> {
        let sample = &words[..words.len().min(64)];
        let is_clustered = 2 * sample.windows(2).filter(|pair| pair[0] == pair[1]).count() > sample.len();
        if !is_clustered || self.words.len() < column::BATCH_ROWS {
            return self.insert_each(words);
        }
        let (mut firsts, mut run, mut previous) = (vec![0; words.len()], 0, words[0]);
        let runs = simd::generate(words.len(), |row| {
            run += u32::from(words[row] != previous);
            (previous, firsts[run as usize]) = (words[row], words[row]);
            run
        });
        simd::gather(&self.insert_each(&firsts[..=run as usize]), &runs, |number| number)
    }

    fn insert_each(&mut self, words: &[u64]) -> Vec<u32> {
        let known = &mut self.words;
        match &mut self.index {
            Index::Array(slots) => {
                let (slots, is_large) = (slots.as_mut_slice(), known.len() > SMALL_ARRAY / 4);
                simd::generate(words.len(), |row| {
                    if let Some(&ahead) = words.get(row + PREFETCH_DISTANCE).filter(|_| is_large) {
                        simd::prefetch(slots, ahead as usize);
                    }
                    let slot = &mut slots[words[row] as usize];
                    if *slot == 0 {
                        known.push(words[row]);
                        *slot = known.len() as u32;
                    }
                    *slot - 1
                })
            }
            Index::Hash(slots) => {
                let hashes = simd::map(words, mix);
                simd::generate(words.len(), |row| {
                    slots.look_ahead(&hashes, row, |likely| prefetch_words(known, likely));
                    slots.find(hashes[row], |number| known[number] == words[row]).unwrap_or_else(|vacancy| {
                        slots.fill(vacancy, hashes[row], known.len() as u32);
                        known.push(words[row]);
                        known.len() as u32 - 1
                    })
                })
            }
        }
    }

    pub fn find(&self, words: &[u64]) -> Vec<u32> {
        match &self.index {
            Index::Array(slots) => {
                simd::map(words, |word| slots.get(word as usize).map_or(ABSENT, |slot| slot.wrapping_sub(1)))
            }
            Index::Hash(slots) => {
                let hashes = simd::map(words, mix);
                simd::generate(words.len(), |row| {
                    slots.look_ahead(&hashes, row, |likely| prefetch_words(&self.words, likely));
                    slots.find(hashes[row], |number| self.words[number] == words[row]).unwrap_or(ABSENT)
                })
            }
        }
    }
}

#[inline(always)]
fn prefetch_words(words: &[u64], numbers: &[u32]) {
    numbers.iter().for_each(|&number| simd::prefetch(words, number as usize));
}
