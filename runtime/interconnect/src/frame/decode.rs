//! From a frame to a batch. Any bytes give either valid arrays or an error.

use std::sync::Arc;

use arrow_array::types::{
    BinaryViewType, ByteViewType, Decimal64Type, Decimal128Type, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type, IntervalMonthDayNanoType, StringViewType, UInt16Type,
};
use arrow_array::{ArrayRef, DictionaryArray, GenericByteViewArray, PrimitiveArray};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow_schema::DataType;
use bytes::Bytes;
use damson_types::column::{booleans, primitive};
use damson_types::view_builder::INLINE_BYTES;
use damson_types::{Batch, Result, simd};

use super::{
    ALIGNMENT, BitPacked, Column, Header, Integer, MAX_FRAME_BYTES, Packed, Span, Strings, Values, bits,
    malformed,
};

/// A constant column takes no bytes, so its frame's size does not bound its rows.
const MAX_ROWS: usize = 1 << 24;

/// The arrays borrow from `frame`, unless it is misaligned.
pub fn decode(frame: Bytes) -> Result<Batch> {
    let frame = match frame.as_ptr().align_offset(ALIGNMENT) {
        0 => Buffer::from(frame),
        _ => Buffer::from_slice_ref(&frame),
    };
    let (rest, length) =
        frame.split_last_chunk().filter(|_| frame.len() <= MAX_FRAME_BYTES).ok_or_else(bad_size)?;
    let start = rest.len().checked_sub(u32::from_le_bytes(*length) as usize).ok_or_else(bad_size)?;
    let header = rkyv::from_bytes::<Header, rkyv::rancor::Error>(&rest[start..]).map_err(malformed)?;
    let reader = Reader { frame: &frame, rows: header.rows as usize };
    let columns = header.columns.iter().map(|column| reader.column(column));
    Ok(Batch::new(columns.collect::<Result<_>>()?, reader.rows))
}

fn bad_size() -> damson_types::Error {
    malformed("a buffer of the wrong size")
}

struct Reader<'a> {
    frame: &'a Buffer,
    rows: usize,
}

impl Reader<'_> {
    fn column(&self, column: &Column) -> Result<ArrayRef> {
        let nulls = self.nulls(&column.validity)?;
        Ok(match &column.values {
            Values::Boolean(bits) => booleans(self.bits(bits)?, nulls),
            Values::Int16(packed) => primitive::<Int16Type>(self.integers(packed)?, nulls),
            Values::Int32(packed) => primitive::<Int32Type>(self.integers(packed)?, nulls),
            Values::Int64(packed) => primitive::<Int64Type>(self.integers(packed)?, nulls),
            Values::Decimal64 { precision, scale, digits } => {
                let array = PrimitiveArray::<Decimal64Type>::new(self.integers(digits)?, nulls);
                Arc::new(array.with_data_type(DataType::Decimal64(*precision, *scale)))
            }
            Values::Decimal128 { precision, scale, digits } => {
                let array = PrimitiveArray::<Decimal128Type>::new(self.plain(digits)?, nulls);
                Arc::new(array.with_data_type(DataType::Decimal128(*precision, *scale)))
            }
            Values::Float32(span) => primitive::<Float32Type>(self.plain(span)?, nulls),
            Values::Float64(span) => primitive::<Float64Type>(self.plain(span)?, nulls),
            Values::Interval(span) => primitive::<IntervalMonthDayNanoType>(self.plain(span)?, nulls),
            Values::Text(strings) => self.strings::<StringViewType>(strings, nulls)?,
            Values::Binary(strings) => self.strings::<BinaryViewType>(strings, nulls)?,
            Values::Dictionary { codes, count, validity, values } => {
                let entries = Reader { rows: *count as usize, ..*self };
                let values = entries.strings::<StringViewType>(values, entries.nulls(validity)?)?;
                self.dictionary(self.integers(codes)?, nulls, values)?
            }
        })
    }

    fn dictionary(
        &self,
        codes: ScalarBuffer<u16>,
        nulls: Option<NullBuffer>,
        values: ArrayRef,
    ) -> Result<ArrayRef> {
        // Arrow's own check skips NULL rows, whose codes our kernels follow too.
        if usize::from(codes.iter().fold(0, |most, &code| code.max(most))) >= values.len() {
            return Err(malformed("a code outside its dictionary"));
        }
        // SAFETY: every code has just been checked.
        Ok(Arc::new(unsafe {
            DictionaryArray::<UInt16Type>::new_unchecked(PrimitiveArray::new(codes, nulls), values)
        }))
    }

    fn buffer(&self, span: &Span, length: usize) -> Result<Buffer> {
        let start = span.start as usize;
        let fits = span.length as usize == length
            && start + length <= self.frame.len()
            && start.is_multiple_of(ALIGNMENT);
        if fits && self.rows <= MAX_ROWS {
            Ok(self.frame.slice_with_length(start, length))
        } else {
            Err(bad_size())
        }
    }

    fn plain<T: ArrowNativeType>(&self, span: &Span) -> Result<ScalarBuffer<T>> {
        Ok(self.buffer(span, self.rows * size_of::<T>())?.into())
    }

    fn bits(&self, span: &Span) -> Result<BooleanBuffer> {
        Ok(BooleanBuffer::new(self.buffer(span, self.rows.div_ceil(8))?, 0, self.rows))
    }

    fn nulls(&self, validity: &Option<Span>) -> Result<Option<NullBuffer>> {
        validity.as_ref().map(|span| self.bits(span).map(NullBuffer::new)).transpose()
    }

    fn integers<T: Integer>(&self, packed: &Packed) -> Result<ScalarBuffer<T>> {
        let Some(BitPacked { rows, base, bits, words }) = packed.leading.as_deref() else {
            return self.whole_bytes(packed);
        };
        let rows = *rows as usize;
        if rows > self.rows || !(1..=bits::MAX_BITS).contains(bits) {
            return Err(bad_size());
        }
        let words: ScalarBuffer<u32> = self.buffer(words, 4 * bits::words(rows, *bits))?.into();
        let mut values = Vec::with_capacity(self.rows.next_multiple_of(1024));
        bits::unpack(&words, *base, *bits, &mut values);
        values.truncate(rows);
        values.extend_from_slice(&Reader { rows: self.rows - rows, ..*self }.whole_bytes(packed)?);
        Ok(values.into())
    }

    fn whole_bytes<T: Integer>(&self, packed: &Packed) -> Result<ScalarBuffer<T>> {
        match usize::from(packed.width) {
            width if width == size_of::<T>() => self.plain(&packed.bytes),
            0 => self.buffer(&packed.bytes, 0).map(|_| vec![T::truncate(packed.base); self.rows].into()),
            1 => self.widened::<u8, T>(packed),
            2 => self.widened::<u16, T>(packed),
            4 => self.widened::<u32, T>(packed),
            _ => Err(bad_size()),
        }
    }

    fn widened<N: Integer, T: Integer>(&self, packed: &Packed) -> Result<ScalarBuffer<T>> {
        let (offsets, base) = (self.plain::<N>(&packed.bytes)?, packed.base);
        Ok(simd::map(&offsets, move |offset| T::truncate(base.wrapping_add(offset.into()))).into())
    }

    fn strings<T: ByteViewType>(&self, strings: &Strings, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let lengths = self.integers::<u32>(&strings.lengths)?;
        let total = lengths.iter().map(|&length| length as usize).sum();
        let bytes = self.buffer(&strings.bytes, total)?;
        if T::IS_UTF8 && !bytes.is_ascii() {
            check_text(&bytes, &lengths)?;
        }
        // Each view is made from 16 bytes at its string's start. The header supplies those after the last string.
        let padded = self.frame[strings.bytes.start as usize..].get(..total + 16).ok_or_else(bad_size)?;
        let mut start = 0;
        let views = simd::generate(self.rows, |row| {
            let length = lengths[row];
            let head =
                u128::from_le_bytes(padded[start..start + 16].try_into().expect("the range has 16 bytes"));
            let rest = match INLINE_MASKS.get(length as usize) {
                Some(mask) => head & mask,
                None => u128::from(head as u32) | (start as u128) << 64,
            };
            start += length as usize;
            rest << 32 | u128::from(length)
        });
        // SAFETY: each view is built above from a range of `bytes`, which is buffer 0, and text has been checked.
        Ok(Arc::new(unsafe { GenericByteViewArray::<T>::new_unchecked(views.into(), [bytes].into(), nulls) }))
    }
}

/// For each length that a view holds itself, the bits of that many bytes.
const INLINE_MASKS: [u128; INLINE_BYTES + 1] = {
    let (mut masks, mut length) = ([0; INLINE_BYTES + 1], 0);
    while length <= INLINE_BYTES {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

fn check_text(bytes: &[u8], lengths: &[u32]) -> Result<()> {
    let text = simdutf8::basic::from_utf8(bytes).map_err(malformed)?;
    let mut end = 0;
    let whole = lengths.iter().all(|&length| {
        end += length as usize;
        text.is_char_boundary(end)
    });
    if whole { Ok(()) } else { Err(malformed("a string that ends within a character")) }
}
