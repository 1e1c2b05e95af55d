//! Numbers the distinct keys of a join or an aggregate from 0, without gaps. NULL is a key like any other.
//!
//! A table starts by packing each key into one machine word, which indexes an array when the words are dense.
//! It falls back to hashing and comparing whole keys when they do not fit a word.

mod hashed;
mod packed;
mod slots;
mod stored;
#[cfg(test)]
mod tests;
mod words;

use arrow_schema::DataType;
use damson_types::{ArrayRef, Layout, Type, column, key, simd};

use self::hashed::HashedTable;
use self::packed::PackedTable;
use crate::context::Context;

pub struct KeyTable {
    types: Vec<Type>,
    form: Form,
    expected_keys: usize,
}

enum Form {
    Packed(PackedTable),
    Hashed(HashedTable),
}

/// Spreads a word's bits over all 64.
#[inline(always)]
pub fn mix(word: u64) -> u64 {
    let product = u128::from(word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

/// Whether a type's comparable form is bytes, not an integer.
fn compares_as_bytes(ty: &Type) -> bool {
    matches!(ty.layout(), Layout::Numeric | Layout::Interval | Layout::Text | Layout::Bytes)
}

/// Numerics with few possible values, such as years, get a dictionary, so that each is encoded only once.
fn comparable(values: &ArrayRef, ty: &Type) -> ArrayRef {
    if ty.layout() == Layout::Numeric
        && let DataType::Decimal64(_, scale) = values.data_type()
        && let Some(digits) = column::integers(values)
        && let Some((low, high)) = simd::bounds(&digits)
            .filter(|(low, high)| high.abs_diff(*low) < digits.len().min(1 << 16) as u64 / 8)
    {
        let entries = key::comparable(&column::decimal64((low..=high).collect::<Vec<_>>(), *scale, None), ty);
        // SAFETY: every value, in NULL rows too, is between `low` and `high`, and each of those has an entry.
        return unsafe {
            column::dictionary(
                simd::map(&digits, move |value| (value - low) as u16),
                values.nulls().cloned(),
                entries,
            )
        };
    }
    key::comparable(values, ty)
}

impl KeyTable {
    /// `expected_keys` guides how the table grows, and how sparse an array is worth having.
    pub fn new(types: Vec<Type>, expected_keys: usize) -> KeyTable {
        let form = match types.as_slice() {
            [only] if compares_as_bytes(only) => Form::Hashed(HashedTable::new(&types, expected_keys)),
            _ => Form::Packed(PackedTable::new(&types, expected_keys)),
        };
        KeyTable { types, form, expected_keys }
    }

    pub fn len(&self) -> usize {
        match &self.form {
            Form::Packed(table) => table.len(),
            Form::Hashed(table) => table.len(),
        }
    }

    /// Whether keys index an array, so that a large table is still quick.
    pub fn is_dense(&self) -> bool {
        matches!(&self.form, Form::Packed(table) if table.is_dense())
    }

    pub fn memory_bytes(&self) -> usize {
        match &self.form {
            Form::Packed(table) => table.memory_bytes(),
            Form::Hashed(table) => table.memory_bytes(),
        }
    }

    fn comparable(&self, keys: &[ArrayRef]) -> Vec<ArrayRef> {
        keys.iter().zip(&self.types).map(|(values, ty)| comparable(values, ty)).collect()
    }

    /// Each row's number. Keys that are new are added.
    pub fn insert(&mut self, keys: &[ArrayRef], rows: usize) -> Vec<u32> {
        let keys = self.comparable(keys);
        loop {
            match &mut self.form {
                Form::Hashed(table) => return table.insert(&keys, rows),
                Form::Packed(table) => match table.insert(&keys, rows) {
                    Some(numbers) => return numbers,
                    None => {
                        let (mut hashed, count) =
                            (HashedTable::new(&self.types, self.expected_keys), table.len());
                        hashed.insert_in_order(&table.take_columns(&self.types), count);
                        self.form = Form::Hashed(hashed);
                    }
                },
            }
        }
    }

    /// Like `insert`, for a table that may become so large that growing it takes long.
    pub async fn insert_paced(&mut self, context: &Context<'_>, keys: &[ArrayRef], rows: usize) -> Vec<u32> {
        if !self.is_large() || self.len() + rows <= self.capacity() {
            return self.insert(keys, rows);
        }
        let (mut table, keys) = (std::mem::replace(self, KeyTable::new(vec![], 0)), keys.to_vec());
        let numbers;
        (numbers, *self) = context.aside(true, move || (table.insert(&keys, rows), table)).await;
        numbers
    }

    /// Whether a pass over all its keys takes more than a few milliseconds.
    pub fn is_large(&self) -> bool {
        self.len() > 1 << 20
    }

    /// How many keys it takes before it must grow.
    pub fn capacity(&self) -> usize {
        match &self.form {
            Form::Packed(table) => table.capacity(),
            Form::Hashed(table) => table.capacity(),
        }
    }

    /// Adds the keys, and returns the first row of each that was new.
    pub fn insert_new(&mut self, keys: &[ArrayRef], rows: usize) -> Vec<u32> {
        let known = self.len();
        let numbers = self.insert(keys, rows);
        // The place after the new keys' takes the rows of old ones.
        let new_count = self.len() - known;
        let mut first_rows = vec![0; new_count + 1];
        for (row, &number) in numbers.iter().enumerate().rev() {
            first_rows[(number as usize).wrapping_sub(known).min(new_count)] = row as u32;
        }
        first_rows.truncate(new_count);
        first_rows
    }

    /// Each row's number, or `NO_ROW`.
    pub fn find(&mut self, keys: &[ArrayRef], rows: usize) -> Vec<u32> {
        let keys = self.comparable(keys);
        match &mut self.form {
            Form::Packed(table) => table.find(&keys, rows),
            Form::Hashed(table) => table.find(&keys, rows),
        }
    }

    /// The keys by number, in their comparable form.
    pub fn into_columns(self) -> Vec<ArrayRef> {
        match self.form {
            Form::Packed(mut table) => table.take_columns(&self.types),
            Form::Hashed(mut table) => table.take_columns(&self.types),
        }
    }
}

const ABSENT: u32 = column::NO_ROW;
