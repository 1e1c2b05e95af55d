//! Keys that fit one word: each column's offset from a base, side by side. A string stands as its number
//! among the column's strings. When a value falls outside its field, the fields are laid out anew.

use std::borrow::Cow;

use arrow_buffer::NullBuffer;
use damson_types::{ArrayRef, Type, column, simd};

use super::hashed::HashedTable;
use super::words::WordTable;
use super::{ABSENT, compares_as_bytes};

/// With more strings than this in a column, numbering them costs as much as hashing the whole key.
const MAX_STRINGS: usize = 1 << 15;

pub struct PackedTable {
    fields: Vec<Field>,
    /// The fields from the lowest bits up. One that has grown goes to the top, where growing again moves no other.
    order: Vec<usize>,
    strings: Vec<Option<HashedTable>>,
    table: WordTable,
}

/// From bit `shift` up: a bit for NULL if `nullable`, then `bits` of offset from `base`.
#[derive(Clone, Copy, Default, PartialEq)]
struct Field {
    base: i64,
    bits: u32,
    shift: u32,
    nullable: bool,
    /// The least and greatest value so far.
    seen: Option<(i64, i64)>,
}

impl Field {
    fn mask(&self) -> u64 {
        u64::MAX.checked_shr(64 - self.bits).unwrap_or(0)
    }

    /// Only an empty field can start at bit 64, so wrapping is harmless.
    fn offset_shift(&self) -> u32 {
        (self.shift + u32::from(self.nullable)) % 64
    }

    fn holds(&self, value: i64) -> bool {
        value >= self.base && value.abs_diff(self.base) <= self.mask()
    }

    /// Leaves room to grow, so that the words are repacked only a logarithmic number of times.
    fn widen(&mut self, (low, high): (i64, i64)) {
        let is_first = self.seen.is_none();
        let (low, high) = self.seen.map_or((low, high), |seen| (seen.0.min(low), seen.1.max(high)));
        self.seen = Some((low, high));
        if is_first || low < self.base {
            let room = high.abs_diff(low) / if is_first { 16 } else { 2 };
            self.base = low.saturating_sub_unsigned(room).max(if low >= 0 { 0 } else { i64::MIN });
        }
        self.bits = 64 - high.abs_diff(self.base).leading_zeros();
    }

    fn unpack(&self, word: u64) -> Option<i64> {
        let is_null = self.nullable && word >> self.shift & 1 == 1;
        (!is_null).then(|| self.base.wrapping_add_unsigned(word >> self.offset_shift() & self.mask()))
    }

    fn pack(&self, value: Option<i64>) -> u64 {
        value.map_or_else(|| 1 << self.shift, |value| value.abs_diff(self.base) << self.offset_shift())
    }

    fn same_place(&self, other: &Field) -> bool {
        (self.base, self.shift, self.nullable) == (other.base, other.shift, other.nullable)
    }
}

/// One key column of a batch.
struct Integers<'a> {
    values: Cow<'a, [i64]>,
    nulls: Option<&'a NullBuffer>,
    bounds: Option<(i64, i64)>,
}

impl<'a> Integers<'a> {
    fn new(key: &'a ArrayRef) -> Integers<'a> {
        let mut values = column::integer_keys(key).expect("a comparable column is bytes or integers");
        let nulls = key.nulls().filter(|nulls| nulls.null_count() > 0);
        let mut has_values = true;
        if let Some(nulls) = nulls {
            // What NULL rows hold must not stretch the bounds.
            let filler = nulls.valid_indices().next().map(|row| values[row]);
            let values = values.to_mut();
            (!nulls.inner()).set_indices().for_each(|row| values[row] = filler.unwrap_or(0));
            has_values = filler.is_some();
        }
        Integers { bounds: simd::bounds(&values).filter(|_| has_values), values, nulls }
    }

    fn numbered(numbers: &[u32], largest: i64) -> Integers<'a> {
        Integers {
            values: simd::map(numbers, i64::from).into(),
            nulls: None,
            bounds: Some((0, largest.max(0))),
        }
    }
}

impl PackedTable {
    pub fn new(types: &[Type], expected_keys: usize) -> PackedTable {
        let strings = types
            .iter()
            .map(|ty| compares_as_bytes(ty).then(|| HashedTable::new(std::slice::from_ref(ty), 0)));
        PackedTable {
            fields: vec![Field::default(); types.len()],
            order: (0..types.len()).collect(),
            strings: strings.collect(),
            table: WordTable::new(expected_keys),
        }
    }

    pub fn len(&self) -> usize {
        self.table.words.len()
    }

    pub fn capacity(&self) -> usize {
        self.table.words.capacity()
    }

    pub fn is_dense(&self) -> bool {
        self.table.is_dense()
    }

    pub fn memory_bytes(&self) -> usize {
        self.table.memory_bytes()
            + self.strings.iter().flatten().map(HashedTable::memory_bytes).sum::<usize>()
    }

    /// `None`, with no key added, if the keys no longer fit a word.
    pub fn insert(&mut self, keys: &[ArrayRef], rows: usize) -> Option<Vec<u32>> {
        let mut columns = Vec::with_capacity(keys.len());
        for (key, strings) in keys.iter().zip(&mut self.strings) {
            columns.push(match strings {
                Some(strings) if strings.len() > MAX_STRINGS => return None,
                Some(strings) => Integers::numbered(
                    &strings.insert(std::slice::from_ref(key), rows),
                    strings.len() as i64 - 1,
                ),
                None => Integers::new(key),
            });
        }
        let stale = self.make_room(&columns)?;
        let largest = self.fields.iter().map(|field| {
            field.pack(field.seen.map(|(_, high)| high).or(Some(field.base)))
                | (u64::from(field.nullable) << (field.shift % 64))
        });
        Some(self.table.insert(
            &self.pack(&columns, rows),
            largest.fold(0, |word, field| word | field),
            stale,
        ))
    }

    /// Widens the fields to hold the columns. Says whether that changed the words.
    fn make_room(&mut self, columns: &[Integers]) -> Option<bool> {
        let (mut fields, mut shift) = (self.fields.clone(), 0);
        for (field, column) in fields.iter_mut().zip(columns) {
            column.bounds.inspect(|bounds| field.widen(*bounds));
            field.nullable |= column.nulls.is_some();
        }
        if !self.table.words.is_empty() {
            self.order.sort_by_key(|&place| fields[place].bits > self.fields[place].bits);
        }
        for &place in &self.order {
            let field = &mut fields[place];
            field.shift = shift;
            shift += field.bits + u32::from(field.nullable);
        }
        if shift > 64 {
            return None;
        }
        let old = std::mem::replace(&mut self.fields, fields);
        let moved = old.iter().zip(&self.fields).any(|(old, new)| !old.same_place(new));
        for word in if moved { self.table.words.as_mut_slice() } else { &mut [] } {
            *word = old
                .iter()
                .zip(&self.fields)
                .fold(0, |packed, (old, new)| packed | new.pack(old.unpack(*word)));
        }
        Some(moved)
    }

    /// A value that its field does not hold gives an arbitrary word.
    fn pack(&self, columns: &[Integers], rows: usize) -> Vec<u64> {
        let mut words = vec![0u64; rows];
        for (field, column) in self.fields.iter().zip(columns) {
            let (base, mask, shift) = (field.base, field.mask(), field.offset_shift());
            let (words, values) = (words.as_mut_slice(), &column.values[..rows]);
            simd::run(
                #[inline(always)]
                || {
                    (0..rows)
                        .for_each(|row| words[row] |= (values[row].wrapping_sub(base) as u64 & mask) << shift)
                },
            );
            if let Some(nulls) = column.nulls.filter(|_| field.nullable) {
                (!nulls.inner())
                    .set_indices()
                    .for_each(|row| words[row] = words[row] & !(mask << shift) | field.pack(None));
            }
        }
        words
    }

    pub fn find(&mut self, keys: &[ArrayRef], rows: usize) -> Vec<u32> {
        let columns = keys.iter().zip(&mut self.strings).map(|(key, strings)| match strings {
            Some(strings) => {
                Integers::numbered(&strings.find(std::slice::from_ref(key), rows), ABSENT.into())
            }
            None => Integers::new(key),
        });
        let columns: Vec<Integers> = columns.collect();
        let mut numbers = self.table.find(&self.pack(&columns, rows));
        for (field, column) in self.fields.iter().zip(&columns) {
            let mut misfits = match column.bounds {
                Some((low, high)) if !field.holds(low) || !field.holds(high) => {
                    simd::test(&column.values, |value| !field.holds(value))
                }
                _ => arrow_buffer::BooleanBuffer::new_unset(rows),
            };
            if let Some(nulls) = column.nulls {
                misfits = if field.nullable { &misfits & nulls.inner() } else { &misfits | &!nulls.inner() };
            }
            misfits.set_indices().for_each(|row| numbers[row] = ABSENT);
        }
        numbers
    }

    /// Leaves the table unusable.
    pub fn take_columns(&mut self, types: &[Type]) -> Vec<ArrayRef> {
        let words = &self.table.words;
        let unpack = |((field, strings), ty): ((&Field, &mut Option<HashedTable>), &Type)| {
            let field = *field;
            let values = simd::map(words, move |word| field.unpack(word).unwrap_or(0));
            let Some(strings) = strings else {
                let nulls = field
                    .nullable
                    .then(|| simd::test(words, move |word| field.unpack(word).is_some()).into());
                return column::from_integers(ty, values, nulls);
            };
            column::take(
                &strings.take_columns(std::slice::from_ref(ty))[0],
                &simd::map(&values, |number| number as u32),
            )
        };
        self.fields.iter().zip(&mut self.strings).zip(types).map(unpack).collect()
    }
}
