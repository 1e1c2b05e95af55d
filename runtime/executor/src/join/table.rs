//! A join's build side, indexed by key.
//!
//! An index gives each distinct key a number, and the rows of a key lie side by side, so nothing is chained.
//! One integer key with a small range needs no hashing: its number is its rank in the filter's bitmap.

use std::ops::Range;
use std::rc::Rc;

use arrow_buffer::NullBuffer;
use damson_types::column::{BATCH_ROWS, NO_ROW};
use damson_types::{ArrayRef, Type, column, simd};

use crate::context::Context;
use crate::key_filter::{KeySet, Members};
use crate::keys::KeyTable;

/// Ranks are worth counting if the bitmap has at most this many words for each row.
const MAX_WORDS_PER_ROW: usize = 16;

pub struct KeyIndex {
    form: Form,
    pub key_count: usize,
}

enum Form {
    /// Every key of the range occurs.
    Offset {
        low: i64,
    },
    /// `ranks` has the count of keys before each word of the set's bitmap.
    Ranked {
        set: Rc<KeySet>,
        ranks: Vec<u32>,
    },
    Table(KeyTable),
}

impl KeyIndex {
    /// For one integer key, of which `set` was made.
    pub fn ranked(set: &Rc<KeySet>, rows: usize) -> Option<KeyIndex> {
        let Members::Bitmap(words) = &set.members else { return None };
        if words.len() > rows * MAX_WORDS_PER_ROW {
            return None;
        }
        let (ranks, key_count) = simd::run(
            #[inline(always)]
            || {
                let mut count = 0;
                (
                    simd::generate(words.len(), |word| {
                        let before = count;
                        count += words[word].count_ones();
                        before
                    }),
                    count as usize,
                )
            },
        );
        let (low, high) = set.range.get();
        let is_full = high.abs_diff(low) + 1 == key_count as u64;
        Some(KeyIndex {
            form: if is_full { Form::Offset { low } } else { Form::Ranked { set: set.clone(), ranks } },
            key_count,
        })
    }

    /// Also returns each row's number.
    pub async fn hashed(
        context: &Context<'_>,
        keys: &[ArrayRef],
        types: &[Type],
        rows: usize,
    ) -> (KeyIndex, Vec<u32>) {
        let (mut table, mut numbers) = (KeyTable::new(types.to_vec(), rows), Vec::with_capacity(rows));
        for chunk in damson_types::Batch::new(keys.to_vec(), rows).chunks(2 * BATCH_ROWS) {
            numbers.append(&mut table.insert_paced(context, &chunk.columns, chunk.rows).await);
            context.pause().await;
        }
        (KeyIndex { key_count: table.len(), form: Form::Table(table) }, numbers)
    }

    /// Each row's number, or `NO_ROW`, which the rows that are NULL in `usable` always get.
    pub fn find(&mut self, keys: &[ArrayRef], rows: usize, usable: Option<&NullBuffer>) -> Vec<u32> {
        let integers = || column::integers(&keys[0]).expect("both sides of a key have one layout");
        let count = self.key_count as u64;
        let mut numbers = match &mut self.form {
            Form::Table(table) => table.find(keys, rows),
            &mut Form::Offset { low } => simd::map(&integers(), move |key| {
                let offset = key.wrapping_sub(low) as u64;
                if offset < count { offset as u32 } else { NO_ROW }
            }),
            Form::Ranked { set, ranks } => {
                let Members::Bitmap(words) = &set.members else {
                    unreachable!("ranks are counted in a bitmap")
                };
                let (low, words, ranks) = (set.range.get().0, words.as_slice(), &ranks[..words.len()]);
                simd::map(&integers(), move |key| {
                    let bit = (key.wrapping_sub(low) as u64).min(words.len() as u64 * 32 - 1) as usize;
                    let up_to_bit = words[bit / 32] << (31 - bit % 32);
                    let absent = (up_to_bit >> 31).wrapping_sub(1);
                    (ranks[bit / 32] + up_to_bit.count_ones()).wrapping_sub(1) | absent
                })
            }
        };
        forget_nulls(&mut numbers, usable);
        numbers
    }
}

pub fn forget_nulls(numbers: &mut [u32], usable: Option<&NullBuffer>) {
    if let Some(usable) = usable {
        (!usable.inner()).set_indices().for_each(|row| numbers[row] = NO_ROW);
    }
}

/// The build rows of each key number.
pub enum RowsByKey {
    /// Row `n` is the only one with key `n`.
    Same,
    One(Vec<u32>),
    Many {
        starts: Vec<u32>,
        rows: Vec<u32>,
    },
}

impl RowsByKey {
    pub async fn new(context: &Context<'_>, numbers: &[u32], key_count: usize) -> RowsByKey {
        if numbers.len() == key_count && numbers.iter().zip(0..).all(|(&number, row)| number == row) {
            return RowsByKey::Same;
        }
        if numbers.len() == key_count && !numbers.contains(&NO_ROW) {
            let mut rows = vec![0; key_count];
            context
                .in_steps(key_count, |step| keyed(numbers, step).for_each(|(number, row)| rows[number] = row))
                .await;
            return RowsByKey::One(rows);
        }
        RowsByKey::many(context, numbers, key_count).await
    }

    pub async fn many(context: &Context<'_>, numbers: &[u32], key_count: usize) -> RowsByKey {
        // A counting sort. Placing a key's rows moves the entry after its own from its start to its end.
        let (mut starts, mut total) = (vec![0u32; key_count + 2], 0);
        context
            .in_steps(numbers.len(), |step| {
                keyed(numbers, step).for_each(|(number, _)| starts[number + 2] += 1)
            })
            .await;
        let add_up = |step: Range<usize>| {
            starts[step].iter_mut().for_each(|start| [*start, total] = [total + *start; 2])
        };
        context.in_steps(key_count + 2, add_up).await;
        let mut rows = vec![0; total as usize];
        let place = |step| {
            for (number, row) in keyed(numbers, step) {
                rows[starts[number + 1] as usize] = row;
                starts[number + 1] += 1;
            }
        };
        context.in_steps(numbers.len(), place).await;
        starts.pop();
        RowsByKey::Many { starts, rows }
    }

    /// Where each number's rows lie, if a key can have several.
    pub fn stretches(&self, numbers: &[u32]) -> Vec<Range<u32>> {
        let RowsByKey::Many { starts, .. } = self else { return vec![] };
        let last = starts.len() - 1;
        simd::map(numbers, |number| {
            starts[(number as usize).min(last)]..starts[(number as usize + 1).min(last)]
        })
    }
}

/// Those of `rows` that have a number, each after it.
fn keyed(numbers: &[u32], rows: Range<usize>) -> impl Iterator<Item = (usize, u32)> {
    let pairs = numbers[rows.clone()].iter().zip(rows.start as u32..);
    pairs.filter(|(number, _)| **number != NO_ROW).map(|(&number, row)| (number as usize, row))
}

/// Probe rows beside the build rows that have their keys.
#[derive(Default)]
pub struct Pairs {
    pub probe: Vec<u32>,
    pub build: Vec<u32>,
}

/// Lists the pairs of one probe batch, a batch of them at a time.
pub struct PairLister<'a> {
    by_key: &'a RowsByKey,
    numbers: &'a [u32],
    /// For `RowsByKey::Many`: what is left to list for each row.
    stretches: Vec<Range<u32>>,
    next_row: usize,
}

impl<'a> PairLister<'a> {
    pub fn new(by_key: &'a RowsByKey, numbers: &'a [u32], stretches: Vec<Range<u32>>) -> PairLister<'a> {
        PairLister { by_key, numbers, stretches, next_row: 0 }
    }

    /// Leaves out the rest of the current row's matches, if `settled` says that it needs no more.
    pub fn skip_settled(&mut self, settled: &[bool]) {
        self.next_row += usize::from(settled.get(self.next_row) == Some(&true));
    }

    fn list_unique(&mut self, rows: Option<&[u32]>) -> Pairs {
        let numbers = &self.numbers[std::mem::replace(&mut self.next_row, self.numbers.len())..];
        let probe = column::set_rows(&simd::test(numbers, |number| number != NO_ROW));
        let found = if probe.len() == numbers.len() {
            numbers.to_vec()
        } else {
            simd::gather(numbers, &probe, |number| number)
        };
        Pairs {
            probe,
            build: rows.map_or_else(|| found.clone(), |rows| simd::gather_scattered(rows, &found)),
        }
    }

    fn list_many(&mut self, rows: &[u32]) -> Pairs {
        /// This many places are written for each row, however few it has, which spares a branch.
        const USUAL: usize = 4;
        let (mut probe, mut places, mut count) =
            (vec![0; BATCH_ROWS + USUAL], vec![0; BATCH_ROWS + USUAL], 0);
        while let Some(stretch) = self.stretches.get_mut(self.next_row) {
            let listed = ((stretch.end - stretch.start) as usize).min(BATCH_ROWS - count);
            let mut write = |written: usize| {
                probe[count..][..written].fill(self.next_row as u32);
                places[count..][..written]
                    .iter_mut()
                    .zip(stretch.start..)
                    .for_each(|(place, next)| *place = next);
            };
            if listed <= USUAL {
                write(USUAL)
            } else {
                write(listed)
            }
            count += listed;
            if count == BATCH_ROWS {
                stretch.start += listed as u32;
                break;
            }
            self.next_row += 1;
        }
        probe.truncate(count);
        Pairs { probe, build: simd::gather_scattered(rows, &places[..count]) }
    }
}

impl Iterator for PairLister<'_> {
    type Item = Pairs;

    fn next(&mut self) -> Option<Pairs> {
        let pairs = match self.by_key {
            RowsByKey::Same => self.list_unique(None),
            RowsByKey::One(rows) => self.list_unique(Some(rows)),
            RowsByKey::Many { rows, .. } => self.list_many(rows),
        };
        (!pairs.probe.is_empty()).then_some(pairs)
    }
}
