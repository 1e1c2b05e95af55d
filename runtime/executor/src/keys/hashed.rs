//! Keys of any kind, found by hash and then compared column by column.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt16Type;
use arrow_array::{Array, DictionaryArray};
use damson_types::views::Views;
use damson_types::{ArrayRef, Type, column, simd};

use super::ABSENT;
use super::slots::{Slots, Tag, next_size};
use super::stored::{Incoming, Stored};

pub struct HashedTable {
    slots: Slots,
    columns: Vec<Stored>,
    count: usize,
    expected_keys: usize,
    /// For a key of one column: the last dictionary, and the numbers of those entries that have occurred.
    /// The place after the entries is for NULL.
    dictionary: Option<(ArrayRef, Vec<u32>)>,
    /// For a key of one column with few values: short strings and their numbers, placed by a cheap hash.
    recent: Vec<(u128, u32)>,
}

/// An entry that has not been looked up.
const UNKNOWN: u32 = ABSENT - 1;

const RECENT_PLACES: usize = 1 << 10;
const MAX_KEYS_FOR_RECENT: usize = 128;

impl HashedTable {
    pub fn new(types: &[Type], expected_keys: usize) -> HashedTable {
        let columns = types.iter().map(|_| Stored::default()).collect();
        HashedTable {
            slots: Slots::new(Tag::HighHalf, 0),
            columns,
            count: 0,
            expected_keys,
            dictionary: None,
            recent: vec![],
        }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn capacity(&self) -> usize {
        self.slots.capacity()
    }

    pub fn memory_bytes(&self) -> usize {
        self.slots.memory_bytes() + self.columns.iter().map(Stored::memory_bytes).sum::<usize>()
    }

    pub fn insert(&mut self, keys: &[ArrayRef], rows: usize) -> Vec<u32> {
        self.number(keys, rows, true)
    }

    /// No `insert` may follow.
    pub fn find(&mut self, keys: &[ArrayRef], rows: usize) -> Vec<u32> {
        self.number(keys, rows, false)
    }

    fn number(&mut self, keys: &[ArrayRef], rows: usize, adding: bool) -> Vec<u32> {
        if let [key] = keys {
            match key.as_dictionary_opt::<UInt16Type>() {
                Some(coded) if coded.values().len() <= 16 * rows => return self.number_codes(coded, adding),
                None if key.as_string_view_opt().is_some() && self.suits_recent(key) => {
                    return self.number_recent(key, adding);
                }
                _ => {}
            }
        }
        self.number_rows(keys, rows, adding)
    }

    /// Gives distinct keys the numbers of their rows.
    pub fn insert_in_order(&mut self, keys: &[ArrayRef], rows: usize) {
        let incoming: Vec<Incoming> = keys.iter().map(Incoming::new).collect();
        self.make_room_for(rows);
        let all: Vec<u32> = (0..rows as u32).collect();
        self.columns.iter_mut().zip(&incoming).for_each(|(own, other)| own.extend(other, &all));
        for (hash, number) in hash_rows(&incoming, rows).into_iter().zip(self.count as u32..) {
            self.slots.find_exactly(hash, |_| false, Some(number));
        }
        self.count += rows;
    }

    fn make_room_for(&mut self, rows: usize) {
        if self.count + rows > self.capacity() {
            let keys = next_size(self.count + rows, self.expected_keys);
            self.slots.grow_to(keys);
            self.columns.iter_mut().for_each(|column| column.planned_rows = keys + keys / 4);
        }
    }

    /// Numbers the rows by hash alone, so that none waits for the memory of a stored key. Then checks those guesses
    /// a column at a time, and looks up exactly the few that were wrong.
    fn number_rows(&mut self, keys: &[ArrayRef], rows: usize, adding: bool) -> Vec<u32> {
        let flat: Vec<ArrayRef> = keys.iter().map(column::flatten).collect();
        let incoming: Vec<Incoming> = flat.iter().map(Incoming::new).collect();
        let hashes = hash_rows(&incoming, rows);
        let (mut numbers, guessed) = if adding {
            self.make_room_for(rows);
            let guesses = self.slots.add(&hashes, self.count as u32);
            self.store(&incoming, &column::set_rows(&guesses.new));
            (guesses.numbers, !&guesses.new)
        } else {
            let numbers = self.slots.find(&hashes);
            let found = simd::test(&numbers, |number| number != ABSENT);
            (numbers, found)
        };
        let guessed = column::set_rows(&guessed);
        let guesses = simd::gather(&numbers, &guessed, |number| number);
        let checks =
            self.columns.iter().zip(&incoming).map(|(own, other)| own.differs(&guesses, other, &guessed));
        let Some(wrong) = checks.reduce(|wrong, more| &wrong | &more) else { return numbers };
        for row in wrong.set_indices().map(|place| guessed[place]) {
            numbers[row as usize] = self.number_exactly(&incoming, row, hashes[row as usize], adding);
        }
        numbers
    }

    fn store(&mut self, incoming: &[Incoming], rows: &[u32]) {
        self.columns.iter_mut().zip(incoming).for_each(|(own, other)| own.extend(other, rows));
        self.count += rows.len();
    }

    fn number_exactly(&mut self, incoming: &[Incoming], row: u32, hash: u64, adding: bool) -> u32 {
        let is_key = |number: usize| {
            self.columns
                .iter()
                .zip(incoming)
                .all(|(own, other)| !own.differs(&[number as u32], other, &[row]).value(0))
        };
        let number = self.slots.find_exactly(hash, is_key, adding.then_some(self.count as u32));
        if number as usize == self.count {
            self.store(incoming, &[row]);
        }
        number
    }

    fn suits_recent(&self, key: &ArrayRef) -> bool {
        (1..=MAX_KEYS_FOR_RECENT).contains(&self.count) && key.len() >= RECENT_PLACES && key.null_count() == 0
    }

    /// A short string is its view, so one comparison finds one that was seen before.
    fn number_recent(&mut self, key: &ArrayRef, adding: bool) -> Vec<u32> {
        let place = |view: u128| {
            ((view as u64 ^ (view >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
                >> (64 - RECENT_PLACES.ilog2())) as usize
        };
        self.recent.resize(RECENT_PLACES, (0, UNKNOWN));
        let (views, recent) = (Views::of(key).views, &self.recent[..RECENT_PLACES]);
        let mut numbers =
            simd::map(
                views,
                |view| if recent[place(view)].0 == view { recent[place(view)].1 } else { UNKNOWN },
            );
        let missed = column::set_rows(&simd::test(&numbers, |number| number == UNKNOWN));
        for (&row, number) in
            missed.iter().zip(self.number_rows(&[column::take(key, &missed)], missed.len(), adding))
        {
            numbers[row as usize] = number;
            let view = views[row as usize];
            if Views::is_inline(view) {
                self.recent[place(view)] = (view, number);
            }
        }
        numbers
    }

    /// Looks up each entry of a dictionary once, when a row first has it.
    fn number_codes(&mut self, coded: &DictionaryArray<UInt16Type>, adding: bool) -> Vec<u32> {
        let (entries, null_code) = (coded.values(), coded.values().len() as u32);
        let known = self.dictionary.take().filter(|(last, _)| Arc::ptr_eq(last, entries));
        let mut numbers = known.map_or_else(|| vec![UNKNOWN; entries.len() + 1], |(_, numbers)| numbers);
        let (codes, nulls) = (coded.keys().values(), coded.nulls());
        let look_up = |numbers: &[u32]| {
            let mut found = simd::gather(numbers, codes, |number| number);
            nulls.inspect(|nulls| {
                column::set_rows(&!nulls.inner())
                    .into_iter()
                    .for_each(|row| found[row as usize] = numbers[null_code as usize])
            });
            found
        };
        let mut found = look_up(&numbers);
        let unknown = simd::test(&found, |number| number == UNKNOWN);
        if unknown.count_set_bits() > 0 {
            let code = |row| {
                if nulls.is_some_and(|nulls| nulls.is_null(row)) { null_code } else { codes[row].into() }
            };
            let new_codes: Vec<u32> = if nulls.is_none() && 4 * entries.len() <= unknown.count_set_bits() {
                let mut is_used = vec![false; entries.len()];
                codes.iter().for_each(|&code| is_used[usize::from(code)] = true);
                (0..null_code)
                    .filter(|&code| is_used[code as usize] && numbers[code as usize] == UNKNOWN)
                    .collect()
            } else {
                let is_first =
                    |code: &u32| std::mem::replace(&mut numbers[*code as usize], ABSENT) == UNKNOWN;
                unknown.set_indices().map(code).filter(is_first).collect()
            };
            let rows = simd::map(&new_codes, |code| if code == null_code { column::NO_ROW } else { code });
            for (code, number) in
                new_codes.iter().zip(self.number(&[column::take_or_null(entries, &rows)], rows.len(), adding))
            {
                numbers[*code as usize] = number;
            }
            found = look_up(&numbers);
        }
        self.dictionary = Some((entries.clone(), numbers));
        found
    }

    /// Leaves the table unusable.
    pub fn take_columns(&mut self, types: &[Type]) -> Vec<ArrayRef> {
        self.columns.drain(..).zip(types).map(|(stored, ty)| stored.into_column(ty)).collect()
    }
}

fn hash_rows(columns: &[Incoming], rows: usize) -> Vec<u64> {
    let mut hashes = vec![0; rows];
    columns.iter().for_each(|column| column.hash_into(&mut hashes));
    hashes
}
