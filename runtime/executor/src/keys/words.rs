//! Numbers distinct 64-bit words.

use damson_types::{column, simd};

use super::ABSENT;
use super::slots::{Slots, Tag, next_size};

/// An array may have this many slots for each key, and more if it is small or will be read nearly in order.
const SLOTS_PER_KEY: usize = 6;
const SPARSE_SLOTS_PER_KEY: usize = 32;
const MAX_SPARSE_ARRAY: usize = 1 << 22;
/// An array this small is good for any full batch.
const SMALL_ARRAY: usize = 1 << 20;
const MAX_ARRAY: usize = 1 << 28;

/// With fewer words than this in an array, most rows repeat one.
const FEW_WORDS: usize = 1 << 14;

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
    /// Its tags are exact, since hashing a word loses nothing.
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
        let wanted = next_size(keys, self.expected_keys);
        let tag = if largest <= u32::MAX.into() { Tag::HighHalf } else { Tag::Whole };
        if keys > self.words.capacity() {
            self.words.reserve_exact(wanted + wanted / 4 - self.words.len());
        }
        match (&mut self.index, array_length) {
            (Index::Array(slots), _) if !stale && largest < slots.len() as u64 => {}
            (Index::Array(slots), Some(length)) if !stale => {
                if length > slots.capacity() {
                    slots.reserve_exact(
                        length / keys * wanted.clamp(2 * keys, 4 * keys) + length - slots.len(),
                    );
                }
                slots.resize(length, 0);
            }
            (Index::Hash(slots), _) if !stale && slots.tag() == tag && keys <= slots.capacity() => {}
            (Index::Hash(slots), None) if !stale && slots.tag() == tag => slots.grow_to(wanted),
            (_, Some(length)) => {
                let mut slots = vec![0; length];
                self.words.iter().zip(1..).for_each(|(&word, number)| slots[word as usize] = number);
                self.index = Index::Array(slots);
            }
            (_, None) => {
                self.index = Index::Array(vec![]);
                let mut slots = Slots::new(tag, wanted);
                for (words, first) in
                    self.words.chunks(column::BATCH_ROWS).zip((0..).step_by(column::BATCH_ROWS))
                {
                    slots.add(&hash(words, tag), first);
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
            Index::Array(slots) if known.len() < FEW_WORDS => {
                let slots = slots.as_mut_slice();
                simd::generate(words.len(), |row| {
                    let slot = &mut slots[words[row] as usize];
                    if *slot == 0 {
                        std::hint::cold_path();
                        known.push(words[row]);
                        *slot = known.len() as u32;
                    }
                    *slot - 1
                })
            }
            Index::Array(slots) => insert_in_array(slots, known, words),
            Index::Hash(slots) => {
                let guesses = slots.add(&hash(words, slots.tag()), known.len() as u32);
                let new: Vec<u64> = guesses.new.bit_chunks().iter_padded().collect();
                known.extend(simd::select(words, &new, guesses.new.count_set_bits()));
                guesses.numbers
            }
        }
    }

    /// No word may have more bits than the largest that was inserted.
    pub fn find(&mut self, words: &[u64]) -> Vec<u32> {
        match &mut self.index {
            Index::Array(slots) => {
                simd::map(words, |word| slots.get(word as usize).map_or(ABSENT, |slot| slot.wrapping_sub(1)))
            }
            Index::Hash(slots) => slots.find(&hash(words, slots.tag())),
        }
    }
}

/// Without a branch on whether a word is new, which no processor could predict.
fn insert_in_array(slots: &mut [u32], known: &mut Vec<u64>, words: &[u64]) -> Vec<u32> {
    const PREFETCH_DISTANCE: usize = 64;
    let mut count = known.len();
    known.resize(count + words.len(), 0);
    let room = known.as_mut_slice();
    let numbers = simd::generate(words.len(), |row| {
        words.get(row + PREFETCH_DISTANCE).inspect(|ahead| simd::prefetch(slots, **ahead as usize));
        let slot = &mut slots[words[row] as usize];
        room[count] = words[row];
        count += usize::from(*slot == 0);
        *slot = std::hint::select_unpredictable(*slot == 0, count as u32, *slot);
        *slot - 1
    });
    known.truncate(count);
    numbers
}

/// Each step can be undone, so different words have different tags.
fn hash(words: &[u64], tag: Tag) -> Vec<u64> {
    match tag {
        Tag::HighHalf => simd::map(words, |word| {
            let mixed = (word as u32).wrapping_mul(0x9e37_79b1);
            u64::from((mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b)) << 32
        }),
        Tag::Whole => simd::map(words, |word| {
            let mixed = (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (mixed ^ mixed >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9)
        }),
    }
}
