//! From a batch to a frame.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ByteViewType, Decimal64Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNanoType, UInt16Type,
};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, GenericByteViewArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use damson_types::view_builder::INLINE_BYTES;
use damson_types::{Batch, Error, Result, SqlState, column, simd};

use super::{
    ALIGNMENT, BitPacked, Column, Header, Integer, MAX_FRAME_BYTES, Packed, Span, Strings, Values, bits,
};

/// The frame holds only the batch's own rows, whatever buffers its arrays share.
pub fn encode(batch: &Batch) -> Result<Vec<u8>> {
    let mut writer = Writer(Vec::with_capacity(batch.bytes() + 128 * batch.columns.len() + 64));
    let columns = batch.columns.iter().map(|column| writer.column(column)).collect::<Result<_>>()?;
    let header = Header { rows: u32::try_from(batch.rows).map_err(|_| too_large())?, columns };
    let header =
        rkyv::to_bytes::<rkyv::rancor::Error>(&header).map_err(|error| Error::internal(error.to_string()))?;
    writer.bytes(&header);
    writer.0.extend((header.len() as u32).to_le_bytes());
    if writer.0.len() > MAX_FRAME_BYTES { Err(too_large()) } else { Ok(writer.0) }
}

fn too_large() -> Error {
    Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "a row is too large to send: the limit is 2 GB")
}

struct Writer(Vec<u8>);

impl Writer {
    fn column(&mut self, array: &ArrayRef) -> Result<Column> {
        let values = match *array.data_type() {
            DataType::Boolean => Values::Boolean(self.bits(array.as_boolean().values())),
            DataType::Int16 => Values::Int16(self.integers(array.as_primitive::<Int16Type>().values())),
            DataType::Int32 => Values::Int32(self.integers(array.as_primitive::<Int32Type>().values())),
            DataType::Int64 => Values::Int64(self.integers(array.as_primitive::<Int64Type>().values())),
            DataType::Decimal64(precision, scale) => Values::Decimal64 {
                precision,
                scale,
                digits: self.integers(array.as_primitive::<Decimal64Type>().values()),
            },
            DataType::Decimal128(precision, scale) => {
                Values::Decimal128 { precision, scale, digits: self.plain::<Decimal128Type>(array) }
            }
            DataType::Float32 => Values::Float32(self.plain::<Float32Type>(array)),
            DataType::Float64 => Values::Float64(self.plain::<Float64Type>(array)),
            DataType::Interval(_) => Values::Interval(self.plain::<IntervalMonthDayNanoType>(array)),
            DataType::Utf8View => Values::Text(self.strings(array.as_string_view())),
            DataType::BinaryView => Values::Binary(self.strings(array.as_binary_view())),
            DataType::Dictionary(..) => {
                let coded = array.as_dictionary::<UInt16Type>();
                let fits = |values: &&GenericByteViewArray<_>| (1..=coded.len()).contains(&values.len());
                let Some(values) = coded.values().as_string_view_opt().filter(fits) else {
                    return self.column(&column::flatten(array));
                };
                let (codes, validity) = (self.integers(coded.keys().values()), self.validity(values));
                Values::Dictionary {
                    codes,
                    count: values.len() as u32,
                    validity,
                    values: self.strings(values),
                }
            }
            ref other => return Err(Error::internal(format!("a frame cannot hold a column of {other}"))),
        };
        Ok(Column { validity: self.validity(array), values })
    }

    fn span(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Span {
        let start = self.0.len().next_multiple_of(ALIGNMENT);
        self.0.resize(start, 0);
        write(&mut self.0);
        Span { start: start as u32, length: (self.0.len() - start) as u32 }
    }

    fn bytes(&mut self, bytes: &[u8]) -> Span {
        self.span(|out| out.extend_from_slice(bytes))
    }

    fn plain<T: ArrowPrimitiveType>(&mut self, array: &ArrayRef) -> Span {
        self.bytes(array.as_primitive::<T>().values().inner())
    }

    fn bits(&mut self, bits: &BooleanBuffer) -> Span {
        self.bytes(&bits.sliced()[..bits.len().div_ceil(8)])
    }

    fn validity(&mut self, array: &dyn Array) -> Option<Span> {
        array.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| self.bits(nulls.inner()))
    }

    fn integers<T: Integer>(&mut self, values: &[T]) -> Packed {
        // The first few show most columns that cannot be narrowed for what they are.
        let sample = extent(&values[..values.len().min(8)]);
        let is_exact = sample.1 >> (7 * size_of::<T>()).min(32) == 0;
        let (base, spread) = if is_exact { extent(values) } else { sample };
        let width = [0, 1, 2, 4]
            .into_iter()
            .find(|width| spread >> (8 * width) == 0)
            .unwrap_or(8)
            .min(size_of::<T>());
        let bits = (64 - spread.leading_zeros()) as u8;
        let (first, rest) =
            values.split_at(if is_exact { bits::rows_to_pack(values.len(), bits, width) } else { 0 });
        let leading = (!first.is_empty()).then(|| {
            Box::new(BitPacked {
                rows: first.len() as u32,
                base,
                bits,
                words: self.span(|out| bits::pack(first, base, bits, out)),
            })
        });
        let bytes = match width {
            _ if width == size_of::<T>() => self.bytes(bytemuck::cast_slice(rest)),
            0 => self.bytes(&[]),
            1 => self.narrowed::<T, u8>(rest, base),
            2 => self.narrowed::<T, u16>(rest, base),
            _ => self.narrowed::<T, u32>(rest, base),
        };
        Packed { base, width: width as u8, bytes, leading }
    }

    fn narrowed<T: Integer, N: Integer>(&mut self, values: &[T], base: i64) -> Span {
        let offsets = simd::map(values, move |value| N::truncate(value.into().wrapping_sub(base)));
        self.bytes(bytemuck::cast_slice(&offsets))
    }

    fn strings<T: ByteViewType + ?Sized>(&mut self, array: &GenericByteViewArray<T>) -> Strings {
        let mut lengths = simd::map(array.views(), |view| view as u32);
        if let Some(nulls) = array.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| lengths[row] = 0);
        }
        let buffers = array.data_buffers();
        let bytes = self.span(|out| {
            for (view, &length) in array.views().iter().zip(&lengths) {
                let length = length as usize;
                if length <= INLINE_BYTES {
                    // A copy of fixed size is a single move.
                    out.extend_from_slice(&(view >> 32).to_le_bytes());
                    out.truncate(out.len() - 16 + length);
                } else {
                    let (buffer, start) = ((view >> 64) as u32 as usize, (view >> 96) as usize);
                    out.extend_from_slice(&buffers[buffer][start..start + length]);
                }
            }
        });
        Strings { lengths: self.integers(&lengths), bytes }
    }
}

/// The least value, and how far above it the greatest is.
fn extent<T: Integer>(values: &[T]) -> (i64, u64) {
    let first = values.first().copied().unwrap_or_default();
    let (least, most) = simd::run(
        #[inline(always)]
        || values.iter().fold((first, first), |(least, most), &value| (least.min(value), most.max(value))),
    );
    (least.into(), least.into().abs_diff(most.into()))
}
