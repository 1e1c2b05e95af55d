//! Keys of any kind, found by hash and then compared column by column.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt16Type;
use arrow_array::{Array, DictionaryArray};
use damson_types::views::Views;
use damson_types::{ArrayRef, Type, column, simd};

use super::ABSENT;
use super::slots::Slots;
use super::stored::{Incoming, Stored};

pub struct HashedTable {
    slots: Slots,
    columns: Vec<Stored>,
    count: usize,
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
    pub fn new(types: &[Type]) -> HashedTable {
        let columns = types.iter().map(|_| Stored::default()).collect();
        HashedTable { slots: Slots::new(), columns, count: 0, dictionary: None, recent: vec![] }
    }

    pub fn len(&self) -> usize {
        self.count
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
        self.slots.make_room_for(self.count + rows);
        for (row, hash) in hash_rows(&incoming, rows).into_iter().enumerate() {
            self.number_exactly(&incoming, row, hash, true);
        }
    }

    fn number_rows(&mut self, keys: &[ArrayRef], rows: usize, adding: bool) -> Vec<u32> {
        let flat: Vec<ArrayRef> = keys.iter().map(column::flatten).collect();
        let incoming: Vec<Incoming> = flat.iter().map(Incoming::new).collect();
        let hashes = hash_rows(&incoming, rows);
        if adding {
            self.slots.make_room_for(self.count + rows);
        }
        let mut guesses = self.slots.guess(&hashes, adding.then_some(self.count as u32));
        self.count += guesses.new.len();
        let mut wrong = vec![];
        for (own, other) in self.columns.iter_mut().zip(&incoming) {
            guesses.new.iter().for_each(|&row| own.push(other, row as usize));
            own.check(other, &guesses, &mut wrong);
        }
        wrong.sort_unstable();
        for row in wrong {
            guesses.numbers[row] = self.number_exactly(&incoming, row, hashes[row], adding);
        }
        guesses.numbers
    }

    fn number_exactly(&mut self, incoming: &[Incoming], row: usize, hash: u64, adding: bool) -> u32 {
        let is_key =
            |number| self.columns.iter().zip(incoming).all(|(own, other)| own.equals(number, other, row));
        match self.slots.find(hash, is_key) {
            Ok(number) => number,
            Err(_) if !adding => ABSENT,
            Err(vacancy) => {
                self.columns.iter_mut().zip(incoming).for_each(|(own, other)| own.push(other, row));
                self.slots.fill(vacancy, hash, self.count as u32);
                self.count += 1;
                self.count as u32 - 1
            }
        }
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
                (!nulls.inner()).set_indices().for_each(|row| found[row] = numbers[null_code as usize])
            });
            found
        };
        let mut found = look_up(&numbers);
        let unknown = simd::test(&found, |number| number == UNKNOWN);
        if unknown.count_set_bits() > 0 {
            let code = |row| {
                if nulls.is_some_and(|nulls| nulls.is_null(row)) { null_code } else { codes[row].into() }
            };
            let is_first = |code: &u32| std::mem::replace(&mut numbers[*code as usize], ABSENT) == UNKNOWN;
            let new_codes: Vec<u32> = unknown.set_indices().map(code).filter(is_first).collect();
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
