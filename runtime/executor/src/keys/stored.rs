//! The key columns of a hashed table, and of a batch that is looked up in it.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow_array::{BinaryViewArray, StringViewArray};
use arrow_buffer::{Buffer, NullBuffer};
use damson_types::views::Views;
use damson_types::{ArrayRef, Layout, Type, column, key, simd};

use super::slots::Guesses;
use super::{compares_as_bytes, mix};

/// Long strings are copied into buffers of at most about this size.
const BUFFER_BYTES: usize = 4 << 20;

/// Any number that is an unlikely key.
const NULL_HASH: u64 = 0x6a09_e667_f3bc_c908;

/// A flat, comparable column of a batch.
pub struct Incoming<'a> {
    values: Values<'a>,
    nulls: Option<&'a NullBuffer>,
}

enum Values<'a> {
    Integers(Cow<'a, [i64]>),
    Strings(Views<'a>),
}

impl<'a> Incoming<'a> {
    pub fn new(key: &'a ArrayRef) -> Incoming<'a> {
        let values =
            column::integer_keys(key).map_or_else(|| Values::Strings(Views::of(key)), Values::Integers);
        Incoming { values, nulls: key.nulls().filter(|nulls| nulls.null_count() > 0) }
    }

    /// Mixes each row's value into its hash.
    pub fn hash_into(&self, hashes: &mut [u64]) {
        let before = self.nulls.map(|_| hashes.to_vec());
        match &self.values {
            Values::Integers(values) => hashes
                .iter_mut()
                .zip(values.iter())
                .for_each(|(hash, &value)| *hash = mix(*hash ^ value as u64)),
            Values::Strings(strings) => {
                for (row, (hash, &view)) in hashes.iter_mut().zip(strings.views).enumerate() {
                    strings.prefetch(row + 16);
                    *hash = match Views::is_inline(view) {
                        true => mix(mix(*hash ^ view as u64) ^ (view >> 64) as u64),
                        false => {
                            mix(*hash ^ foldhash::fast::FixedState::default().hash_one(strings.bytes(row)))
                        }
                    };
                }
            }
        }
        if let (Some(nulls), Some(before)) = (self.nulls, before) {
            (!nulls.inner()).set_indices().for_each(|row| hashes[row] = mix(before[row] ^ NULL_HASH));
        }
    }

    #[inline(always)]
    fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }
}

/// One column of the keys so far. Either `integers` or `views` is used.
#[derive(Default)]
pub struct Stored {
    integers: Vec<i64>,
    views: Vec<u128>,
    buffers: Vec<Vec<u8>>,
    buffer_bytes: usize,
    /// As long as the column up to its last NULL.
    is_null: Vec<bool>,
}

impl Stored {
    /// Adds to `wrong` the rows that differ from the key that was guessed for them.
    pub fn check(&self, incoming: &Incoming, guesses: &Guesses, wrong: &mut Vec<usize>) {
        let has_nulls = !self.is_null.is_empty() || incoming.nulls.is_some();
        let mut note = |row, equal: bool| {
            if !equal {
                wrong.push(row);
            }
        };
        match &incoming.values {
            Values::Integers(values) if !has_nulls => guesses.each_repeat(
                |_, number| simd::prefetch(&self.integers, number),
                |row, number| note(row, self.integers[number] == values[row]),
            ),
            Values::Strings(_) if !self.buffers.is_empty() => {
                // The views first, since they say where the bytes are.
                guesses.each_repeat(|_, _| {}, |_, number| simd::prefetch(&self.views, number));
                guesses.each_repeat(
                    |_, number| self.prefetch_bytes(number),
                    |row, number| note(row, self.equals(number, incoming, row)),
                );
            }
            _ => guesses.each_repeat(
                |_, number| {
                    if self.views.is_empty() {
                        simd::prefetch(&self.integers, number)
                    } else {
                        simd::prefetch(&self.views, number)
                    }
                },
                |row, number| note(row, self.equals(number, incoming, row)),
            ),
        }
    }

    /// Harmless for an inline view, whose bytes name no real place.
    #[inline(always)]
    fn prefetch_bytes(&self, number: usize) {
        let view = self.views[number];
        let buffer = &self.buffers[Views::buffer(view).min(self.buffers.len() - 1)];
        let start = if Views::is_inline(view) { 0 } else { Views::offset(view) };
        simd::prefetch(buffer, start);
        simd::prefetch(buffer, start + Views::length(view));
    }

    #[inline(always)]
    pub fn equals(&self, number: usize, incoming: &Incoming, row: usize) -> bool {
        let is_null = self.is_null.get(number).is_some_and(|is_null| *is_null);
        if is_null | incoming.is_null(row) {
            return is_null & incoming.is_null(row);
        }
        match &incoming.values {
            Values::Integers(values) => self.integers[number] == values[row],
            Values::Strings(strings) => match (self.views[number], strings.views[row]) {
                (own, other) if Views::is_inline(own) => own == other,
                (own, other) => {
                    own as u64 == other as u64
                        && self.buffers[Views::buffer(own)][Views::offset(own)..][..Views::length(own)]
                            == *strings.bytes(row)
                }
            },
        }
    }

    #[inline(always)]
    pub fn push(&mut self, incoming: &Incoming, row: usize) {
        let is_null = incoming.is_null(row);
        if is_null {
            self.is_null.resize(self.integers.len() + self.views.len(), false);
            self.is_null.push(true);
        }
        match &incoming.values {
            Values::Integers(values) => self.integers.push(values[row]),
            Values::Strings(_) if is_null => self.views.push(0),
            Values::Strings(strings) if Views::is_inline(strings.views[row]) => {
                self.views.push(strings.views[row])
            }
            Values::Strings(strings) => self.push_long(strings.views[row] as u64, strings.bytes(row)),
        }
    }

    fn push_long(&mut self, length_and_prefix: u64, bytes: &[u8]) {
        if self.buffers.last().is_none_or(|buffer| buffer.capacity() - buffer.len() < bytes.len()) {
            let capacity = self.buffer_bytes.clamp(1024, BUFFER_BYTES).max(bytes.len());
            self.buffers.push(Vec::with_capacity(capacity));
            self.buffer_bytes += capacity;
        }
        let number = self.buffers.len() - 1;
        let buffer = &mut self.buffers[number];
        self.views
            .push(u128::from(length_and_prefix) | (number as u128) << 64 | (buffer.len() as u128) << 96);
        buffer.extend_from_slice(bytes);
    }

    pub fn memory_bytes(&self) -> usize {
        8 * self.integers.capacity()
            + 16 * self.views.capacity()
            + self.buffer_bytes
            + self.is_null.capacity()
    }

    pub fn into_column(mut self, ty: &Type) -> ArrayRef {
        let nulls = (!self.is_null.is_empty()).then(|| {
            self.is_null.resize(self.integers.len() + self.views.len(), false);
            NullBuffer::new(simd::test(&self.is_null, |is_null| !is_null))
        });
        if !compares_as_bytes(ty) {
            return column::from_integers(ty, self.integers, nulls);
        }
        let buffers: Vec<Buffer> = self.buffers.into_iter().map(Buffer::from_vec).collect();
        // SAFETY: each view is inline or names bytes that `push_long` copied, and text came from valid text.
        unsafe {
            match ty.layout() == Layout::Text && key::is_comparable(ty) {
                true => Arc::new(StringViewArray::new_unchecked(self.views.into(), buffers.into(), nulls)),
                false => Arc::new(BinaryViewArray::new_unchecked(self.views.into(), buffers.into(), nulls)),
            }
        }
    }
}
