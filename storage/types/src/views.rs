//! Text and binary view columns as plain bytes.
//!
//! A view is 16 bytes: a length, then either up to 12 bytes inline and padded with zeros, or a 4-byte prefix,
//! a buffer number and an offset.

use std::cmp::Ordering;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::Buffer;

use crate::view_builder::INLINE_BYTES;

#[derive(Clone, Copy)]
pub struct Views<'a> {
    pub views: &'a [u128],
    buffers: &'a [Buffer],
}

impl<'a> Views<'a> {
    /// Panics unless the column is `Utf8View` or `BinaryView`.
    pub fn of(column: &'a dyn Array) -> Views<'a> {
        match column.as_string_view_opt() {
            Some(text) => Views { views: text.views(), buffers: text.data_buffers() },
            None => Views {
                views: column.as_binary_view().views(),
                buffers: column.as_binary_view().data_buffers(),
            },
        }
    }

    pub fn len(&self) -> usize {
        self.views.len()
    }

    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    #[inline(always)]
    pub fn length(view: u128) -> usize {
        view as u32 as usize
    }

    #[inline(always)]
    pub fn is_inline(view: u128) -> bool {
        Views::length(view) <= INLINE_BYTES
    }

    #[inline(always)]
    pub fn buffer(view: u128) -> usize {
        (view >> 64) as u32 as usize
    }

    #[inline(always)]
    pub fn offset(view: u128) -> usize {
        (view >> 96) as usize
    }

    #[inline(always)]
    pub fn bytes(&self, row: usize) -> &'a [u8] {
        let view = &self.views[row];
        match Views::is_inline(*view) {
            true => &bytemuck::bytes_of(view)[4..][..Views::length(*view)],
            false => &self.buffers[Views::buffer(*view)][Views::offset(*view)..][..Views::length(*view)],
        }
    }

    #[inline(always)]
    pub fn equals(&self, row: usize, other: &Views, other_row: usize) -> bool {
        let (view, other_view) = (self.views[row], other.views[other_row]);
        if Views::is_inline(view) {
            return view == other_view;
        }
        view as u64 == other_view as u64 && self.bytes(row) == other.bytes(other_row)
    }

    #[inline(always)]
    pub fn compare(&self, row: usize, other: &Views, other_row: usize) -> Ordering {
        let prefix = |view: u128| ((view >> 32) as u32).swap_bytes();
        prefix(self.views[row])
            .cmp(&prefix(other.views[other_row]))
            .then_with(|| self.bytes(row).cmp(other.bytes(other_row)))
    }

    /// Asks for a string that will soon be read. Any row is allowed.
    #[inline(always)]
    pub fn prefetch(&self, row: usize) {
        if let Some(&view) = self.views.get(row)
            && let Some(buffer) = self.buffers.get(Views::buffer(view))
        {
            crate::simd::prefetch(buffer.as_slice(), Views::offset(view));
        }
    }

    /// The bytes of the strings that are not inline.
    pub fn long_bytes(&self) -> usize {
        let long = |view: &u128| if Views::is_inline(*view) { 0 } else { Views::length(*view) };
        if self.buffers.is_empty() {
            0
        } else {
            self.views.iter().map(|view| long(view) as u64).sum::<u64>() as usize
        }
    }

    /// The stretch of one buffer that holds the long strings, and its offset, if they are in row order and
    /// fill at least half of it.
    pub fn dense_span(&self) -> Option<(&'a [u8], usize)> {
        let mut long = self.views.iter().copied().filter(|view| !Views::is_inline(*view)).peekable();
        let first = *long.peek()?;
        let (mut end, mut used, mut in_order) = (0, 0, true);
        for view in long {
            in_order &= (Views::buffer(view) == Views::buffer(first)) & (Views::offset(view) >= end);
            end = Views::offset(view) + Views::length(view);
            used += Views::length(view);
        }
        (in_order && end - Views::offset(first) <= 2 * used)
            .then(|| (&self.buffers[Views::buffer(first)][Views::offset(first)..end], Views::offset(first)))
    }
}
