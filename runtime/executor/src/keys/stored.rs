//! The key columns of a hashed table, and of a batch that is looked up in it.

use std::borrow::Cow;
use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow_array::{BinaryViewArray, StringViewArray};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use damson_types::views::Views;
use damson_types::{ArrayRef, Layout, Type, column, key, simd};

use super::{compares_as_bytes, mix};

/// Long strings are copied into buffers of at most about this size.
const BUFFER_BYTES: usize = 4 << 20;

/// Strings are read this many rows behind their prefetch.
const PREFETCH_DISTANCE: usize = 32;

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
            Values::Strings(strings) => simd::run_on(
                #[inline(always)]
                |cpu| {
                    for (row, hash) in hashes.iter_mut().enumerate() {
                        strings.prefetch(row + PREFETCH_DISTANCE);
                        *hash = mix(*hash ^ cpu.hash(strings.bytes(row)));
                    }
                },
            ),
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
    /// How many rows to make room for, when room is next needed.
    pub planned_rows: usize,
}

impl Stored {
    /// Whether each of the keys with these `numbers` differs from the incoming row beside it.
    pub fn differs(&self, numbers: &[u32], incoming: &Incoming, rows: &[u32]) -> BooleanBuffer {
        let by_value = match &incoming.values {
            Values::Integers(values) => {
                let (own, other) =
                    (simd::gather_scattered(&self.integers, numbers), simd::gather(values, rows, |key| key));
                simd::test_pairs(&own, &other, |own, other| own != other)
            }
            Values::Strings(strings) => {
                self.strings_differ(&simd::gather_scattered(&self.views, numbers), strings, rows)
            }
        };
        if self.is_null.is_empty() && incoming.nulls.is_none() {
            return by_value;
        }
        let own = simd::test(numbers, |number| self.is_null.get(number as usize) == Some(&true));
        let other = simd::test(rows, |row| incoming.is_null(row as usize));
        &(&own ^ &other) | &(&by_value & &!&own)
    }

    fn strings_differ(&self, own: &[u128], strings: &Views, rows: &[u32]) -> BooleanBuffer {
        if self.buffers.is_empty() {
            return simd::test_pairs(own, rows, |own, row| own != strings.views[row as usize]);
        }
        // SAFETY: each stored view is inline, or names bytes that `extend_strings` copied.
        let bytes = |view| unsafe { Views::resolve(view, &self.buffers) };
        let mut differs = vec![false; rows.len()];
        simd::run_on(
            #[inline(always)]
            |cpu| {
                for (place, differs) in differs.iter_mut().enumerate() {
                    if let Some(ahead) = own.get(place + PREFETCH_DISTANCE).map(bytes) {
                        simd::prefetch(ahead, 0);
                        simd::prefetch(ahead, 63);
                    }
                    *differs = !cpu.equal(bytes(&own[place]), strings.bytes(rows[place] as usize));
                }
            },
        );
        simd::test(&differs, |differs| differs)
    }

    pub fn extend(&mut self, incoming: &Incoming, rows: &[u32]) {
        let first = self.integers.len() + self.views.len();
        if let Some(last_null) =
            incoming.nulls.and_then(|nulls| rows.iter().rposition(|&row| nulls.is_null(row as usize)))
        {
            self.is_null.resize(first, false);
            self.is_null.extend(rows[..=last_null].iter().map(|&row| incoming.is_null(row as usize)));
        }
        let more =
            if first + rows.len() > self.planned_rows { rows.len() } else { self.planned_rows - first };
        match &incoming.values {
            Values::Integers(values) => {
                self.integers.reserve(more);
                self.integers.extend(rows.iter().map(|&row| values[row as usize]));
            }
            Values::Strings(strings) => {
                self.views.reserve(more);
                self.extend_strings(strings, rows);
            }
        }
    }

    fn extend_strings(&mut self, strings: &Views, rows: &[u32]) {
        let first = self.views.len();
        self.views.extend(rows.iter().map(|&row| strings.views[row as usize]));
        let views = &mut self.views[first..];
        if views.iter().fold(true, |all, view| all & Views::is_inline(*view)) {
            return;
        }
        let (buffers, buffer_bytes) = (&mut self.buffers, &mut self.buffer_bytes);
        simd::run_on(
            #[inline(always)]
            |cpu| {
                for (view, &row) in views.iter_mut().zip(rows) {
                    let (is_inline, bytes) = (Views::is_inline(*view), strings.bytes(row as usize));
                    if buffers.last().is_none_or(|buffer| buffer.capacity() - buffer.len() < bytes.len()) {
                        buffers.push(Vec::with_capacity(
                            (*buffer_bytes).clamp(1024, BUFFER_BYTES).max(bytes.len()),
                        ));
                        *buffer_bytes += buffers[buffers.len() - 1].capacity();
                    }
                    let number = buffers.len() - 1;
                    let place = number as u64 | (buffers[number].len() as u64) << 32;
                    let rest = select_unpredictable(is_inline, (*view >> 64) as u64, place);
                    *view = u128::from(*view as u64) | u128::from(rest) << 64;
                    cpu.append(
                        &mut buffers[number],
                        &bytes[..select_unpredictable(is_inline, 0, bytes.len())],
                    );
                }
            },
        );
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
        // SAFETY: each view is inline or names bytes that `extend_strings` copied, and text came from valid text.
        unsafe {
            match ty.layout() == Layout::Text && key::is_comparable(ty) {
                true => Arc::new(StringViewArray::new_unchecked(self.views.into(), buffers.into(), nulls)),
                false => Arc::new(BinaryViewArray::new_unchecked(self.views.into(), buffers.into(), nulls)),
            }
        }
    }
}
