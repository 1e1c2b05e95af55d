//! Numbers distinct 64-bit words.

use damson_types::{column, simd};

use super::slots::Slots;
use super::{ABSENT, PREFETCH_DISTANCE, mix};

/// An array may have this many slots for each key, and more if it is small or will be read nearly in order.
const SLOTS_PER_KEY: usize = 6;
const SPARSE_SLOTS_PER_KEY: usize = 32;
const MAX_SPARSE_ARRAY: usize = 1 << 22;
/// An array this small is good for any full batch.
const SMALL_ARRAY: usize = 1 << 20;
const MAX_ARRAY: usize = 1 << 28;

pub struct WordTable {
    /// By number.
    pub words: Vec<u64>,
    expected_keys: usize,
    /// Whether some batch has had runs of equal words. Then nearby rows are likely to have nearby words.
    was_clustered: bool,
    index: Index,
}

enum Index {
    /// A number plus one, so that zeroed memory is empty.
    Array(Vec<u32>),
    Hash(Slots),
}

impl WordTable {
    pub fn new(expected_keys: usize) -> WordTable {
        WordTable { words: vec![], expected_keys, was_clustered: false, index: Index::Array(vec![]) }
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
    fn prepare(&mut self, largest: u64, rows: usize, stale: bool) {
        let keys = self.words.len() + rows;
        let likely_keys = keys.max(self.expected_keys);
        let sparse_limit = (likely_keys * SPARSE_SLOTS_PER_KEY).min(if self.was_clustered {
            MAX_ARRAY
        } else {
            MAX_SPARSE_ARRAY
        });
        let array_limit =
            (likely_keys * SLOTS_PER_KEY).max(sparse_limit).clamp(SMALL_ARRAY.min(rows * 256), MAX_ARRAY);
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
                for (number, &word) in self.words.iter().enumerate() {
                    self.words.get(number + PREFETCH_DISTANCE).inspect(|ahead| slots.prefetch(mix(**ahead)));
                    slots.add(mix(word), number as u32);
                }
                self.index = Index::Hash(slots);
            }
        }
    }

    /// No word exceeds `largest`. In clustered input, only the first row of each run is looked up.
    pub fn insert(&mut self, words: &[u64], largest: u64, stale: bool) -> Vec<u32> {
        let sample = &words[..words.len().min(64)];
        let is_clustered = 2 * sample.windows(2).filter(|pair| pair[0] == pair[1]).count() > sample.len();
        self.was_clustered |= is_clustered;
        self.prepare(largest, words.len(), stale);
        if !is_clustered || self.is_dense() && self.words.len() < column::BATCH_ROWS {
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
                let (slots, is_large) = (slots.as_mut_slice(), known.len() > 1 << 14);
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
            Index::Hash(slots) => number_hashed(slots, known, words, true),
        }
    }

    pub fn find(&mut self, words: &[u64]) -> Vec<u32> {
        match &mut self.index {
            Index::Array(slots) => {
                simd::map(words, |word| slots.get(word as usize).map_or(ABSENT, |slot| slot.wrapping_sub(1)))
            }
            Index::Hash(slots) => number_hashed(slots, &mut self.words, words, false),
        }
    }
}

fn number_hashed(slots: &mut Slots, known: &mut Vec<u64>, words: &[u64], adding: bool) -> Vec<u32> {
    if slots.is_cached() {
        return simd::generate(words.len(), |row| number_exactly(slots, known, words[row], adding));
    }
    let mut guesses = slots.guess(&simd::map(words, mix), adding.then_some(known.len() as u32));
    known.extend(guesses.new.iter().map(|&row| words[row as usize]));
    let mut wrong = vec![];
    guesses.each_repeat(
        |_, number| simd::prefetch(known, number),
        |row, number| wrong.extend((known[number] != words[row]).then_some(row)),
    );
    wrong.into_iter().for_each(|row| guesses.numbers[row] = number_exactly(slots, known, words[row], adding));
    guesses.numbers
}

#[inline(always)]
fn number_exactly(slots: &mut Slots, known: &mut Vec<u64>, word: u64, adding: bool) -> u32 {
    match slots.find(mix(word), |number| known[number] == word) {
        Ok(number) => number,
        Err(_) if !adding => ABSENT,
        Err(vacancy) => {
            slots.fill(vacancy, mix(word), known.len() as u32);
            known.push(word);
            known.len() as u32 - 1
        }
    }
}
