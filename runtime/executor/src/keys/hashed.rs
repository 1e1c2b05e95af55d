//! Keys of any kind, found by hash and then compared column by column.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt16Type;
use arrow_array::{Array, DictionaryArray};
use damson_types::{ArrayRef, Type, column, simd};

use super::stored::{Incoming, Stored};
use super::{ABSENT, PREFETCH_DISTANCE};

pub struct HashedTable {
    /// The top half of a key's hash, then its number plus one. Linear probing, at most half full.
    slots: Vec<u64>,
    columns: Vec<Stored>,
    count: usize,
    /// For a key of one column: the last dictionary, and the numbers of those entries that have occurred.
    /// The place after the entries is for NULL.
    dictionary: Option<(ArrayRef, Vec<u32>)>,
}

const HASH_BITS: u64 = !0 << 32;
/// In a dictionary's numbers, an entry that has not been looked up.
const UNKNOWN: u32 = ABSENT - 1;

impl HashedTable {
    pub fn new(types: &[Type]) -> HashedTable {
        HashedTable {
            slots: vec![0; 16],
            columns: types.iter().map(|_| Stored::default()).collect(),
            count: 0,
            dictionary: None,
        }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn memory_bytes(&self) -> usize {
        8 * self.slots.len() + self.columns.iter().map(Stored::memory_bytes).sum::<usize>()
    }

    pub fn insert(&mut self, keys: &[ArrayRef], rows: usize) -> Vec<u32> {
        self.number(keys, rows, true)
    }

    /// No `insert` may follow.
    pub fn find(&mut self, keys: &[ArrayRef], rows: usize) -> Vec<u32> {
        self.number(keys, rows, false)
    }

    fn number(&mut self, keys: &[ArrayRef], rows: usize, adding: bool) -> Vec<u32> {
        if let [key] = keys
            && let Some(coded) =
                key.as_dictionary_opt::<UInt16Type>().filter(|coded| coded.values().len() <= 16 * rows)
        {
            return self.number_codes(coded, adding);
        }
        let flat: Vec<ArrayRef> = keys.iter().map(column::flatten).collect();
        let incoming: Vec<Incoming> = flat.iter().map(Incoming::new).collect();
        let mut hashes = vec![0; rows];
        incoming.iter().for_each(|column| column.hash_into(&mut hashes));
        if adding {
            self.make_room(rows);
        }
        let (mask, slots) = (self.slots.len() - 1, self.slots.as_mut_slice());
        simd::generate(rows, |row| {
            if let Some(ahead) = hashes.get(row + PREFETCH_DISTANCE) {
                simd::prefetch(slots, (ahead >> 32) as usize & mask);
            }
            let mut slot = (hashes[row] >> 32) as usize & mask;
            while slots[slot] != 0 {
                let number = slots[slot] as u32 - 1;
                if (slots[slot] ^ hashes[row]) & HASH_BITS == 0
                    && self
                        .columns
                        .iter()
                        .zip(&incoming)
                        .all(|(own, other)| own.equals(number as usize, other, row))
                {
                    return number;
                }
                slot = (slot + 1) & mask;
            }
            if !adding {
                return ABSENT;
            }
            self.columns.iter_mut().zip(&incoming).for_each(|(own, other)| own.push(other, row));
            self.count += 1;
            slots[slot] = hashes[row] & HASH_BITS | self.count as u64;
            self.count as u32 - 1
        })
    }

    /// Looks up each entry of a dictionary once, when a row first has it.
    fn number_codes(&mut self, coded: &DictionaryArray<UInt16Type>, adding: bool) -> Vec<u32> {
        let entries = coded.values();
        let known = self.dictionary.take().filter(|(last, _)| Arc::ptr_eq(last, entries));
        let mut numbers = known.map_or_else(|| vec![UNKNOWN; entries.len() + 1], |(_, numbers)| numbers);
        let mut codes = simd::map(coded.keys().values(), u32::from);
        if let Some(nulls) = coded.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| codes[row] = entries.len() as u32);
        }
        let mut found = simd::gather(&numbers, &codes, |number| number);
        let unknown = simd::test(&found, |number| number == UNKNOWN);
        if unknown.count_set_bits() > 0 {
            let is_first = |code: &u32| std::mem::replace(&mut numbers[*code as usize], ABSENT) == UNKNOWN;
            let new_codes: Vec<u32> = unknown.set_indices().map(|row| codes[row]).filter(is_first).collect();
            let rows =
                simd::map(
                    &new_codes,
                    |code| if code as usize == entries.len() { column::NO_ROW } else { code },
                );
            for (code, number) in
                new_codes.iter().zip(self.number(&[column::take_or_null(entries, &rows)], rows.len(), adding))
            {
                numbers[*code as usize] = number;
            }
            found = simd::gather(&numbers, &codes, |number| number);
        }
        self.dictionary = Some((entries.clone(), numbers));
        found
    }

    fn make_room(&mut self, rows: usize) {
        let needed = 2 * (self.count + rows);
        if needed <= self.slots.len() {
            return;
        }
        let mut slots = vec![0; needed.next_power_of_two()];
        let mask = slots.len() - 1;
        for &entry in self.slots.iter().filter(|entry| **entry != 0) {
            let mut slot = (entry >> 32) as usize & mask;
            while slots[slot] != 0 {
                slot = (slot + 1) & mask;
            }
            slots[slot] = entry;
        }
        self.slots = slots;
    }

    /// Leaves the table unusable.
    pub fn take_columns(&mut self, types: &[Type]) -> Vec<ArrayRef> {
        self.columns.drain(..).zip(types).map(|(stored, ty)| stored.into_column(ty)).collect()
    }
}
