//! Builds columns of strings or bytes.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow_array::{BinaryViewArray, StringViewArray};
use arrow_buffer::{Buffer, NullBuffer};

use crate::ArrayRef;

/// The most bytes that a view holds by itself.
pub const INLINE_BYTES: usize = 12;

/// The most bytes in one value, as in PostgreSQL.
pub const MAX_VALUE_BYTES: usize = (1 << 30) - 1;

/// A buffer is closed once it is this long, which keeps offsets within 32 bits.
const BUFFER_BYTES: usize = 1 << 26;

/// `push_prefix` is quick for values of up to this many bytes.
const WINDOW_BYTES: usize = 64;

/// Unlike Arrow's builder, it lets a value be written in place, and keeps long values in one buffer.
#[derive(Default)]
pub struct ViewBuilder {
    views: Vec<u128>,
    closed: Vec<Buffer>,
    open: Vec<u8>,
}

/// The view of at most `INLINE_BYTES` bytes. Overlapping reads avoid a call to `memcpy`.
#[inline(always)]
pub fn inline_view(bytes: &[u8]) -> u128 {
    let length = bytes.len();
    let content = if let (Some(head), Some(tail)) = (bytes.first_chunk::<8>(), bytes.last_chunk::<4>()) {
        let high = u64::from(u32::from_le_bytes(*tail)) >> (8 * (INLINE_BYTES - length));
        u128::from(u64::from_le_bytes(*head)) | u128::from(high) << 64
    } else if let (Some(head), Some(tail)) = (bytes.first_chunk::<4>(), bytes.last_chunk::<4>()) {
        u128::from(
            u64::from(u32::from_le_bytes(*head)) | u64::from(u32::from_le_bytes(*tail)) << (8 * (length - 4)),
        )
    } else if length > 0 {
        let byte = |place: usize| u32::from(bytes[place]) << (8 * place);
        u128::from(byte(0) | byte(length / 2) | byte(length - 1))
    } else {
        0
    };
    content << 32 | length as u128
}

/// The view of more than `INLINE_BYTES` bytes that lie at `offset` in a buffer.
#[inline(always)]
pub fn long_view(bytes: &[u8], buffer: u32, offset: u32) -> u128 {
    let prefix = bytes.first_chunk().map_or(0, |prefix| u32::from_le_bytes(*prefix));
    u128::from(bytes.len() as u32)
        | u128::from(prefix) << 32
        | u128::from(buffer) << 64
        | u128::from(offset) << 96
}

impl ViewBuilder {
    pub fn with_capacity(rows: usize) -> ViewBuilder {
        ViewBuilder { views: Vec::with_capacity(rows), ..ViewBuilder::default() }
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.views.len()
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        if bytes.len() <= INLINE_BYTES {
            self.views.push(inline_view(bytes));
        } else {
            self.views.push(long_view(bytes, self.closed.len() as u32, self.open.len() as u32));
            self.open.extend_from_slice(bytes);
            self.close_if_full();
        }
    }

    /// Adds the first `length` bytes. Where more follow them, it copies a fixed number and then takes some back,
    /// which needs no call, and no branch that values of mixed lengths would mispredict.
    #[inline(always)]
    pub fn push_prefix(&mut self, bytes: &[u8], length: usize) {
        let Some(window) = bytes.first_chunk::<WINDOW_BYTES>().filter(|_| length <= WINDOW_BYTES) else {
            return self.push(&bytes[..length]);
        };
        let (start, is_inline) = (self.open.len(), length <= INLINE_BYTES);
        let head = u128::from_le_bytes(window.as_chunks().0[0]) & ((1 << (8 * length.min(INLINE_BYTES))) - 1);
        let place = self.closed.len() as u64 | (start as u64) << 32;
        let high = select_unpredictable(is_inline, (head >> 32) as u64, place);
        self.views.push(u128::from(high) << 64 | u128::from(head as u32) << 32 | length as u128);
        self.open.extend_from_slice(window);
        self.open.truncate(start + select_unpredictable(is_inline, 0, length));
        self.close_if_full();
    }

    /// Makes room for as much as `other` holds.
    pub fn like(other: &ViewBuilder) -> ViewBuilder {
        let open = Vec::with_capacity(other.open.len() + other.open.len() / 8 + WINDOW_BYTES);
        ViewBuilder { open, ..ViewBuilder::with_capacity(other.rows()) }
    }

    /// Adds the bytes that `append` appends.
    #[inline]
    pub fn write(&mut self, append: impl FnOnce(&mut Vec<u8>)) {
        let start = self.open.len();
        append(&mut self.open);
        self.end_value(start);
    }

    #[inline]
    fn end_value(&mut self, start: usize) {
        let bytes = &self.open[start..];
        if bytes.len() <= INLINE_BYTES {
            self.views.push(inline_view(bytes));
            self.open.truncate(start);
        } else {
            assert!(self.open.len() <= u32::MAX as usize, "a value outgrew its view");
            self.views.push(long_view(bytes, self.closed.len() as u32, start as u32));
            self.close_if_full();
        }
    }

    #[inline]
    fn close_if_full(&mut self) {
        if self.open.len() >= BUFFER_BYTES {
            self.closed.push(std::mem::take(&mut self.open).into());
        }
    }

    pub fn truncate(&mut self, rows: usize) {
        self.views.truncate(rows);
    }

    /// Takes the rows, and leaves the builder empty.
    pub fn take_bytes(&mut self, nulls: Option<NullBuffer>) -> ArrayRef {
        let (views, buffers) = self.take(&nulls);
        // SAFETY: each view was made from the bytes that it names.
        Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, nulls) })
    }

    /// # Safety
    /// Every value must be UTF-8.
    pub unsafe fn take_text(&mut self, nulls: Option<NullBuffer>) -> ArrayRef {
        let (views, buffers) = self.take(&nulls);
        // SAFETY: each view was made from the bytes that it names, and the caller vouches for those.
        Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls) })
    }

    fn take(&mut self, nulls: &Option<NullBuffer>) -> (Vec<u128>, Arc<[Buffer]>) {
        let ViewBuilder { views, mut closed, open } = std::mem::take(self);
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == views.len()), "NULLs of another length");
        if !open.is_empty() {
            closed.push(open.into());
        }
        (views, closed.into())
    }
}
