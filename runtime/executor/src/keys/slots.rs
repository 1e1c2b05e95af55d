//! The hash index of both kinds of key table: from a hash to the number of a key.
//!
//! A bucket is one cache line of tags and numbers, which is searched and filled without a branch. A full bucket
//! overflows into the next. Buckets are in the order of their hashes, so growing reads and writes memory in sequence.

use std::hint::select_unpredictable;

use arrow_buffer::BooleanBuffer;
use damson_types::cpu::Cpu;
use damson_types::{column, simd};

use super::ABSENT;

/// Lookups run this many rows behind their prefetch.
const PREFETCH_DISTANCE: usize = 96;

/// A table for this many keys fits the L2 cache even if it is sparse, which spares overflows.
const CACHED_KEYS: usize = 1 << 14;

/// The tags' high halves, their low halves if they have any, and then each number plus one, so that 0 is empty.
type Bucket = [u32; 16];

/// How much of a hash is kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Tag {
    HighHalf,
    Whole,
}

impl Tag {
    #[inline(always)]
    fn slots_per_bucket(self) -> usize {
        if self == Tag::Whole { 5 } else { 8 }
    }

    #[inline(always)]
    fn first_number(self) -> usize {
        if self == Tag::Whole { 10 } else { 8 }
    }

    /// A bit for each slot that has this tag or is empty. Slots are filled in order.
    #[inline(always)]
    fn candidates(self, cpu: Cpu, bucket: &Bucket, hash: u64) -> u32 {
        let mut same = cpu.equal_lanes(bucket, (hash >> 32) as u32);
        if self == Tag::Whole {
            same &= cpu.equal_lanes(bucket, hash as u32) >> self.slots_per_bucket();
        }
        (same | cpu.equal_lanes(bucket, 0) >> self.first_number()) & ((1 << self.slots_per_bucket()) - 1)
    }

    #[inline(always)]
    fn fill(self, bucket: &mut Bucket, slot: usize, hash: u64, number_plus_one: u32) {
        bucket[slot % 16] = (hash >> 32) as u32;
        if self == Tag::Whole {
            bucket[(self.slots_per_bucket() + slot) % 16] = hash as u32;
        }
        bucket[(self.first_number() + slot) % 16] = number_plus_one;
    }

    #[inline(always)]
    fn number_plus_one(self, bucket: &Bucket, slot: usize) -> u32 {
        bucket[(self.first_number() + slot) % 16]
    }

    /// Visits what is kept of each hash, and its number plus one.
    #[inline(always)]
    fn each_entry(self, buckets: &[Bucket], mut visit: impl FnMut(u64, u32)) {
        // Copying every slot, and keeping the full ones, spares a branch for each bucket.
        let mut entries = [(0, 0); 512];
        for buckets in buckets.chunks(entries.len() / 8) {
            let mut count = 0;
            for bucket in buckets {
                for slot in 0..self.slots_per_bucket() {
                    let hash =
                        u64::from(bucket[slot]) << 32 | u64::from(bucket[slot + self.slots_per_bucket()]);
                    entries[count % 512] = (hash, self.number_plus_one(bucket, slot));
                    count += usize::from(self.number_plus_one(bucket, slot) != 0);
                }
            }
            entries[..count].iter().for_each(|&(hash, number)| visit(hash, number));
        }
    }

    /// The first candidate for a hash. Some bucket must have room.
    #[inline(always)]
    fn search(self, cpu: Cpu, buckets: &[Bucket], hash: u64) -> (usize, usize) {
        let mut place = home(hash, buckets);
        loop {
            match self.candidates(cpu, &buckets[place], hash) {
                0 => place = if place + 1 == buckets.len() { 0 } else { place + 1 },
                candidates => return (place, candidates.trailing_zeros() as usize),
            }
        }
    }
}

#[inline(always)]
fn summary_bits(hash: u64) -> u32 {
    1 << (hash >> 32 & 31) | 1 << (hash >> 37 & 31)
}

#[inline(always)]
fn home<T>(hash: u64, buckets: &[T]) -> usize {
    (((hash >> 32) * buckets.len() as u64) >> 32) as usize
}

pub struct Slots {
    tag: Tag,
    /// The buckets, from the first cache line that starts within it.
    memory: Vec<u32>,
    bucket_count: usize,
    /// How many keys it takes before it must grow.
    capacity: usize,
    /// Whether the last batch had few new keys.
    is_settled: bool,
    /// While most searches of a large table fail: for each bucket, a few bits for each key whose home it is.
    summary: Vec<u32>,
    /// Searches that have failed in batches where most did, since the last key was added.
    misses: usize,
}

/// What the tags say of a batch.
pub struct Guesses {
    pub numbers: Vec<u32>,
    /// The rows that took a slot.
    pub new: BooleanBuffer,
}

impl Slots {
    pub fn new(tag: Tag, keys: usize) -> Slots {
        let slots = if keys <= CACHED_KEYS { 4 * keys } else { (2 * keys).max(4 * CACHED_KEYS) };
        let bucket_count = slots / tag.slots_per_bucket() + 1;
        let memory = vec![0; 16 * (bucket_count + 1)];
        Slots {
            tag,
            memory,
            bucket_count,
            capacity: keys + keys / 4,
            is_settled: false,
            summary: vec![],
            misses: 0,
        }
    }

    pub fn tag(&self) -> Tag {
        self.tag
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(self.memory.as_slice()) + size_of_val(self.summary.as_slice())
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    fn buckets(&mut self) -> &mut [Bucket] {
        let skipped = self.memory.as_ptr().addr().wrapping_neg() % size_of::<Bucket>() / size_of::<u32>();
        &mut self.memory[skipped..].as_chunks_mut().0[..self.bucket_count]
    }

    pub fn grow_to(&mut self, keys: usize) {
        let tag = self.tag;
        let mut old = std::mem::replace(self, Slots::new(tag, keys));
        let (old, buckets) = (old.buckets(), self.buckets());
        // Counting each bucket's entries aside spares reading a bucket that has just been written.
        let mut counts = vec![0u8; buckets.len()];
        tag.each_entry(old, |hash, number_plus_one| {
            let mut place = home(hash, buckets);
            while usize::from(counts[place]) == tag.slots_per_bucket() {
                place = (place + 1) % buckets.len();
            }
            tag.fill(&mut buckets[place], counts[place].into(), hash, number_plus_one);
            counts[place] += 1;
        });
    }

    /// The number of the first key with each row's tag, or `ABSENT`.
    pub fn find(&mut self, hashes: &[u64]) -> Vec<u32> {
        let is_sifted = self.capacity > 8 * CACHED_KEYS && self.misses > self.capacity / 8;
        let numbers = if is_sifted { self.find_sifted(hashes) } else { self.find_each(hashes) };
        let missed = simd::test(&numbers, |number| number == ABSENT).count_set_bits();
        self.misses = if 4 * missed > 3 * hashes.len() { self.misses + missed } else { 0 };
        numbers
    }

    /// The summary is a sixteenth of the table, so it is likelier to be in the cache.
    fn find_sifted(&mut self, hashes: &[u64]) -> Vec<u32> {
        if self.summary.is_empty() {
            let mut summary = vec![0; self.bucket_count];
            self.tag.each_entry(self.buckets(), |hash, _| {
                let place = home(hash, &summary);
                summary[place] |= summary_bits(hash);
            });
            self.summary = summary;
        }
        let summary = self.summary.as_slice();
        let words = simd::gather_scattered(summary, &simd::map(hashes, |hash| home(hash, summary) as u32));
        let rows =
            column::set_rows(&simd::test_pairs(hashes, &words, |hash, word| summary_bits(hash) & !word == 0));
        let (found, mut numbers) =
            (self.find_each(&simd::gather(hashes, &rows, |hash| hash)), vec![ABSENT; hashes.len()]);
        rows.into_iter().zip(found).for_each(|(row, number)| numbers[row as usize] = number);
        numbers
    }

    fn find_each(&mut self, hashes: &[u64]) -> Vec<u32> {
        let (tag, buckets) = (self.tag, &*self.buckets());
        simd::run_on(
            #[inline(always)]
            |cpu| match tag {
                Tag::HighHalf => find_all(cpu, Tag::HighHalf, buckets, hashes),
                Tag::Whole => find_all(cpu, Tag::Whole, buckets, hashes),
            },
        )
    }

    /// Like `find`, but a tag that is not found takes the next number from `first_new` on. There must be room.
    pub fn add(&mut self, hashes: &[u64], first_new: u32) -> Guesses {
        (self.summary, self.misses) = (vec![], 0);
        // Looking first, while most keys are known, leaves their buckets unwritten.
        let guesses = if self.is_settled {
            self.add_missing(hashes, first_new)
        } else {
            self.add_each(hashes, first_new)
        };
        self.is_settled = 16 * guesses.new.count_set_bits() < hashes.len();
        guesses
    }

    fn add_missing(&mut self, hashes: &[u64], first_new: u32) -> Guesses {
        let (mut numbers, mut new) = (self.find_each(hashes), vec![false; hashes.len()]);
        let missing = column::set_rows(&simd::test(&numbers, |number| number == ABSENT));
        let added = self.add_each(&simd::gather(hashes, &missing, |hash| hash), first_new);
        for ((row, number), is_new) in missing.into_iter().zip(added.numbers).zip(&added.new) {
            (numbers[row as usize], new[row as usize]) = (number, is_new);
        }
        Guesses { numbers, new: simd::test(&new, |is_new| is_new) }
    }

    fn add_each(&mut self, hashes: &[u64], first_new: u32) -> Guesses {
        let (tag, buckets) = (self.tag, self.buckets());
        simd::run_on(
            #[inline(always)]
            |cpu| match tag {
                Tag::HighHalf => add_all(cpu, Tag::HighHalf, buckets, hashes, first_new),
                Tag::Whole => add_all(cpu, Tag::Whole, buckets, hashes, first_new),
            },
        )
    }

    /// Goes on past keys that only share the tag. If it finds none, it adds `new_number`, if there is one.
    pub fn find_exactly(
        &mut self,
        hash: u64,
        is_key: impl Fn(usize) -> bool,
        new_number: Option<u32>,
    ) -> u32 {
        if new_number.is_some() {
            self.summary.clear();
        }
        let (tag, buckets) = (self.tag, self.buckets());
        let mut place = home(hash, buckets);
        loop {
            let candidates = tag.candidates(Cpu::PLAIN, &buckets[place], hash);
            for slot in (0..tag.slots_per_bucket()).filter(|slot| candidates >> slot & 1 == 1) {
                match (tag.number_plus_one(&buckets[place], slot).checked_sub(1), new_number) {
                    (Some(number), _) if is_key(number as usize) => return number,
                    (Some(_), _) => {}
                    (None, Some(number)) => {
                        tag.fill(&mut buckets[place], slot, hash, number + 1);
                        return number;
                    }
                    (None, None) => return ABSENT,
                }
            }
            place = (place + 1) % buckets.len();
        }
    }
}

#[inline(always)]
fn prefetch(buckets: &[Bucket], hashes: &[u64], row: usize) {
    if let Some(&hash) = hashes.get(row) {
        simd::prefetch(buckets, home(hash, buckets));
    }
}

#[inline(always)]
fn find_all(cpu: Cpu, tag: Tag, buckets: &[Bucket], hashes: &[u64]) -> Vec<u32> {
    (0..PREFETCH_DISTANCE.min(hashes.len())).for_each(|row| prefetch(buckets, hashes, row));
    simd::generate(
        hashes.len(),
        #[inline(always)]
        |row| {
            prefetch(buckets, hashes, row + PREFETCH_DISTANCE);
            let (place, slot) = tag.search(cpu, buckets, hashes[row]);
            tag.number_plus_one(&buckets[place], slot).wrapping_sub(1)
        },
    )
}

#[inline(always)]
fn add_all(cpu: Cpu, tag: Tag, buckets: &mut [Bucket], hashes: &[u64], mut count: u32) -> Guesses {
    (0..PREFETCH_DISTANCE.min(hashes.len())).for_each(|row| prefetch(buckets, hashes, row));
    let (mut numbers, mut new) = (vec![0; hashes.len()], vec![false; hashes.len()]);
    for (row, ((&hash, number), is_new)) in hashes.iter().zip(&mut numbers).zip(&mut new).enumerate() {
        prefetch(buckets, hashes, row + PREFETCH_DISTANCE);
        let (place, slot) = tag.search(cpu, buckets, hash);
        let found = tag.number_plus_one(&buckets[place], slot);
        *is_new = found == 0;
        count += u32::from(*is_new);
        let stored = select_unpredictable(*is_new, count, found);
        tag.fill(&mut buckets[place], slot, hash, stored);
        *number = stored - 1;
    }
    Guesses { numbers, new: simd::test(&new, |is_new| is_new) }
}

/// How many keys a table that is too small for `keys` should grow to. Its steps end at the expected count, so that
/// few keys are moved if the estimate is right, and little is wasted if it is not.
pub fn next_size(keys: usize, expected: usize) -> usize {
    const STEP: usize = 8;
    let steps = std::iter::successors(Some(expected), |size| Some(size / STEP));
    let planned = steps.take_while(|size| *size >= keys.max(1) + keys / 2).last();
    planned.unwrap_or(if keys <= expected { expected } else { 2 * keys })
}
