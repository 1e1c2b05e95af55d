//! Text and binary view columns as plain bytes.
//!
//! A view is 16 bytes: a length, then either up to 12 bytes inline and padded with zeros, or a 4-byte prefix,
//! a buffer number and an offset.

use std::cmp::Ordering;
use std::hint::select_unpredictable;
use std::ops::Deref;
use std::sync::LazyLock;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::Buffer;

use crate::simd;
use crate::view_builder::INLINE_BYTES;

/// Known by its address. It is empty, so no view names it.
static ASCII_MARK: LazyLock<Buffer> = LazyLock::new(|| Buffer::from_vec(vec![0u8]).slice_with_length(0, 0));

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
        // SAFETY: each view of an Arrow array lies within its buffers.
        unsafe { Views::resolve(&self.views[row], self.buffers) }
    }

    /// A view's bytes, found without a branch on its length.
    ///
    /// # Safety
    /// The view must be inline, or lie within the buffer that it names.
    #[inline(always)]
    pub unsafe fn resolve(view: &'a u128, buffers: &'a [impl Deref<Target = [u8]>]) -> &'a [u8] {
        let (is_inline, inline) = (Views::is_inline(*view), bytemuck::bytes_of(view)[4..].as_ptr());
        let buffer = buffers.get(select_unpredictable(is_inline, 0, Views::buffer(*view)));
        let long = buffer.map_or(inline, |buffer| buffer.as_ptr().wrapping_add(Views::offset(*view)));
        // SAFETY: the caller vouches for a long view, and an inline one has at most 12 bytes.
        unsafe {
            std::slice::from_raw_parts(select_unpredictable(is_inline, inline, long), Views::length(*view))
        }
    }

    /// The buffers of a column whose long strings lie in `bytes`. If those are ASCII, a mark follows them, which
    /// stays with the column as it is sliced and filtered.
    pub fn buffers_of(bytes: Vec<u8>) -> Vec<Buffer> {
        let mark = bytes.is_ascii().then(|| ASCII_MARK.clone());
        std::iter::once(Buffer::from_vec(bytes)).chain(mark).collect()
    }

    /// Whether the strings that are not inline are known to be ASCII, without reading them.
    pub fn has_ascii_buffers(&self) -> bool {
        match self.buffers {
            [_, mark] => mark.as_ptr() == ASCII_MARK.as_ptr(),
            others => others.is_empty(),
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
            && let Some(first) = self.buffers.first()
        {
            // An inline view names no real place, so it asks for the start of the first buffer.
            let place = select_unpredictable(Views::is_inline(view), 0, (view >> 64) as u64);
            let buffer = self.buffers.get(place as u32 as usize).unwrap_or(first).as_slice();
            simd::prefetch(buffer, (place >> 32) as usize);
            simd::prefetch(buffer, (place >> 32) as usize + 63);
        }
    }

    /// The bytes of the strings that are not inline.
    pub fn long_bytes(&self) -> usize {
        let long = |length: u32| if length as usize <= INLINE_BYTES { 0 } else { u64::from(length) };
        let views = if self.buffers.is_empty() { &[] } else { self.views };
        simd::run(
            #[inline(always)]
            || views.iter().fold(0, |sum, view| sum + long(*view as u32)) as usize,
        )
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
