//! Batches of columns, and the operations on a column that need no knowledge of its SQL type.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowPrimitiveType, BinaryViewType, ByteViewType, Decimal64Type, Decimal128Type, Float32Type,
    Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType, StringViewType, UInt16Type,
};
use arrow_array::{
    Array, ArrayRef, BooleanArray, DictionaryArray, GenericByteViewArray, PrimitiveArray, new_null_array,
};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer, NullBufferBuilder, ScalarBuffer};
use arrow_schema::{DataType, IntervalUnit};

use crate::views::Views;
use crate::{Layout, Type, numeric, simd};

/// The rows that operators aim for in a batch: a few columns of it stay in the L1 and L2 caches.
pub const BATCH_ROWS: usize = 4096;

/// In `take_or_null`, the position that gives NULL.
pub const NO_ROW: u32 = u32::MAX;

/// Columns of equal length. It may have rows and no columns.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

impl Batch {
    pub fn new(columns: Vec<ArrayRef>, rows: usize) -> Batch {
        debug_assert!(
            columns.iter().all(|column| column.len() == rows),
            "a batch's columns differ in length"
        );
        Batch { columns, rows }
    }

    pub fn take(&self, rows: &[u32]) -> Batch {
        Batch::new(self.columns.iter().map(|column| take(column, rows)).collect(), rows.len())
    }

    pub fn filter(self, keep: &BooleanBuffer) -> Batch {
        match keep.count_set_bits() {
            count if count == self.rows => self,
            count if simd::is_dense(count, self.rows) => {
                let words: Vec<u64> = keep.bit_chunks().iter_padded().collect();
                Batch::new(self.columns.iter().map(|column| select(column, &words, count)).collect(), count)
            }
            _ => self.take(&set_rows(keep)),
        }
    }

    pub fn slice(&self, start: usize, rows: usize) -> Batch {
        Batch::new(self.columns.iter().map(|column| column.slice(start, rows)).collect(), rows)
    }

    /// Slices of at most `rows` rows.
    pub fn chunks(&self, rows: usize) -> impl Iterator<Item = Batch> {
        (0..self.rows).step_by(rows).map(move |start| self.slice(start, rows.min(self.rows - start)))
    }

    pub fn concat<'a>(types: impl IntoIterator<Item = &'a Type>, batches: &[Batch]) -> Batch {
        let columns = types.into_iter().enumerate().map(|(position, ty)| {
            concat(ty, &batches.iter().map(|batch| batch.columns[position].clone()).collect::<Vec<_>>())
        });
        Batch::new(columns.collect(), batches.iter().map(|batch| batch.rows).sum())
    }

    /// The bytes of its own rows, not of buffers that it shares with others.
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|column| bytes(column)).sum()
    }
}

pub fn primitive<T: ArrowPrimitiveType>(
    values: impl Into<ScalarBuffer<T::Native>>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls))
}

pub fn decimal64(values: impl Into<ScalarBuffer<i64>>, scale: i8, nulls: Option<NullBuffer>) -> ArrayRef {
    let values = PrimitiveArray::<Decimal64Type>::new(values.into(), nulls);
    Arc::new(values.with_data_type(DataType::Decimal64(18, scale)))
}

pub fn decimal128(values: impl Into<ScalarBuffer<i128>>, scale: i8, nulls: Option<NullBuffer>) -> ArrayRef {
    let values = PrimitiveArray::<Decimal128Type>::new(values.into(), nulls);
    Arc::new(values.with_data_type(DataType::Decimal128(38, scale)))
}

pub fn booleans(values: BooleanBuffer, nulls: Option<NullBuffer>) -> ArrayRef {
    Arc::new(BooleanArray::new(values, nulls))
}

/// # Safety
/// Every code, in NULL rows too, must be less than the length of `values`.
pub unsafe fn dictionary(codes: Vec<u16>, nulls: Option<NullBuffer>, values: ArrayRef) -> ArrayRef {
    // SAFETY: the caller vouches for the codes.
    Arc::new(unsafe {
        DictionaryArray::<UInt16Type>::new_unchecked(PrimitiveArray::new(codes.into(), nulls), values)
    })
}

/// The Arrow type of a flat column. A `Layout::Numeric` column may have two others.
pub fn arrow_type(ty: &Type) -> DataType {
    match ty.layout() {
        Layout::Bool => DataType::Boolean,
        Layout::Int16 => DataType::Int16,
        Layout::Int32 => DataType::Int32,
        Layout::Int64 => DataType::Int64,
        Layout::Float32 => DataType::Float32,
        Layout::Float64 => DataType::Float64,
        Layout::Decimal(scale) => DataType::Decimal64(18, scale),
        Layout::Numeric => DataType::Decimal64(18, 0),
        Layout::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
        Layout::Text => DataType::Utf8View,
        Layout::Bytes => DataType::BinaryView,
    }
}

pub fn nulls(ty: &Type, rows: usize) -> ArrayRef {
    new_null_array(&arrow_type(ty), rows)
}

/// The values of an integer or `Decimal64` column, widened. NULL rows hold anything.
pub fn integers(column: &dyn Array) -> Option<Cow<'_, [i64]>> {
    Some(match column.data_type() {
        DataType::Int16 => simd::map(column.as_primitive::<Int16Type>().values(), i64::from).into(),
        DataType::Int32 => simd::map(column.as_primitive::<Int32Type>().values(), i64::from).into(),
        DataType::Int64 => Cow::Borrowed(column.as_primitive::<Int64Type>().values()),
        DataType::Decimal64(..) => Cow::Borrowed(column.as_primitive::<Decimal64Type>().values()),
        _ => return None,
    })
}

/// The column without its dictionary, if it has one.
pub fn flatten(column: &ArrayRef) -> ArrayRef {
    match column.as_dictionary_opt::<UInt16Type>() {
        Some(coded) => decode(coded.keys(), coded.values()),
        None => column.clone(),
    }
}

/// The entry of `values` for each code.
pub fn decode(codes: &PrimitiveArray<UInt16Type>, values: &ArrayRef) -> ArrayRef {
    let mut rows = simd::map(codes.values(), u32::from);
    let Some(nulls) = codes.nulls() else { return take(values, &rows) };
    (!nulls.inner()).set_indices().for_each(|row| rows[row] = NO_ROW);
    take_or_null(values, &rows)
}

/// The positions of the set bits.
pub fn set_rows(mask: &BooleanBuffer) -> Vec<u32> {
    simd::set_bits(mask.bit_chunks().iter_padded(), mask.count_set_bits())
}

/// The rows that are true, not false or NULL.
pub fn true_rows(column: &dyn Array) -> BooleanBuffer {
    let values = column.as_boolean().values();
    column.nulls().map_or_else(|| values.clone(), |nulls| values & nulls.inner())
}

/// A way to name some of a column's rows.
trait Choice: Copy {
    fn values<T: ArrowNativeType>(self, values: &[T]) -> Vec<T>;

    fn bits(self, bits: &BooleanBuffer) -> BooleanBuffer;

    fn nulls_of(self, column: &ArrayRef) -> Option<NullBuffer> {
        column.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| self.bits(nulls.inner()).into())
    }

    fn rows_of(self, column: &ArrayRef) -> ArrayRef {
        take_values(column, self, self.nulls_of(column))
    }
}

/// Positions.
impl Choice for &[u32] {
    fn values<T: ArrowNativeType>(self, values: &[T]) -> Vec<T> {
        simd::gather_scattered(values, self)
    }

    fn bits(self, bits: &BooleanBuffer) -> BooleanBuffer {
        if bits.len() <= 32 {
            let word = bits.bit_chunks().remainder_bits() as u32;
            return simd::test(self, move |row| word.wrapping_shr(row) & 1 == 1);
        }
        if bits.len() <= 64 * self.len() {
            // Whole words can be gathered with vector instructions, which pays for copying them.
            let words: Vec<u64> = bits.bit_chunks().iter_padded().collect();
            let found = simd::gather(&words, &simd::map(self, |row| row / 64), |word| word);
            return simd::test_pairs(&found, self, |word, row| word >> (row % 64) & 1 == 1);
        }
        let (bytes, offset) = (bits.values(), bits.offset());
        let bit = |row: u32| bytes[(offset + row as usize) / 8] >> ((offset + row as usize) % 8) & 1 == 1;
        simd::test(&simd::generate(self.len(), |place| bit(self[place])), |bit| bit)
    }
}

/// A mask, and how many of its bits are set.
impl Choice for (&[u64], usize) {
    fn values<T: ArrowNativeType>(self, values: &[T]) -> Vec<T> {
        simd::select(values, self.0, self.1)
    }

    fn bits(self, bits: &BooleanBuffer) -> BooleanBuffer {
        simd::select_bits(bits, self.0, self.1)
    }
}

pub fn take(column: &ArrayRef, rows: &[u32]) -> ArrayRef {
    rows.rows_of(column)
}

pub fn take_nulls(column: &ArrayRef, rows: &[u32]) -> Option<NullBuffer> {
    rows.nulls_of(column)
}

/// The `count` rows whose bits are set in `words`.
pub fn select(column: &ArrayRef, words: &[u64], count: usize) -> ArrayRef {
    (words, count).rows_of(column)
}

/// Like `take`, but `NO_ROW` gives NULL.
pub fn take_or_null(column: &ArrayRef, rows: &[u32]) -> ArrayRef {
    if column.is_empty() {
        let flat = column.as_dictionary_opt::<UInt16Type>().map_or(column, |coded| coded.values());
        return new_null_array(flat.data_type(), rows.len());
    }
    let valid = match column.nulls() {
        Some(nulls) => simd::test(rows, |row| row != NO_ROW && nulls.is_valid(row as usize)),
        None => simd::test(rows, |row| row != NO_ROW),
    };
    let nulls = Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0);
    take_values(column, simd::map(rows, |row| if row == NO_ROW { 0 } else { row }).as_slice(), nulls)
}

/// Arrow's `take` wants its positions in an array; copying them there costs as much as the gather.
fn take_values(column: &ArrayRef, rows: impl Choice, nulls: Option<NullBuffer>) -> ArrayRef {
    fn fixed<T: ArrowPrimitiveType>(
        column: &dyn Array,
        rows: impl Choice,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        let values = rows.values(column.as_primitive::<T>().values());
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(column.data_type().clone()))
    }
    fn views<T: ByteViewType>(column: &dyn Array, rows: impl Choice, nulls: Option<NullBuffer>) -> ArrayRef {
        let column = column.as_byte_view::<T>();
        let views = rows.values(column.views()).into();
        // SAFETY: each view comes from a valid array with the same buffers.
        Arc::new(unsafe {
            GenericByteViewArray::<T>::new_unchecked(views, column.data_buffers().clone(), nulls)
        })
    }
    match column.data_type() {
        DataType::Boolean => booleans(rows.bits(column.as_boolean().values()), nulls),
        DataType::Int16 => fixed::<Int16Type>(column, rows, nulls),
        DataType::Int32 => fixed::<Int32Type>(column, rows, nulls),
        DataType::Int64 => fixed::<Int64Type>(column, rows, nulls),
        DataType::Float32 => fixed::<Float32Type>(column, rows, nulls),
        DataType::Float64 => fixed::<Float64Type>(column, rows, nulls),
        DataType::Decimal64(..) => fixed::<Decimal64Type>(column, rows, nulls),
        DataType::Decimal128(..) => fixed::<Decimal128Type>(column, rows, nulls),
        DataType::Interval(_) => fixed::<IntervalMonthDayNanoType>(column, rows, nulls),
        DataType::Utf8View => views::<StringViewType>(column, rows, nulls),
        DataType::BinaryView => views::<BinaryViewType>(column, rows, nulls),
        _ => {
            let coded = column.as_dictionary::<UInt16Type>();
            let codes = rows.values(coded.keys().values());
            // SAFETY: the codes come from a valid array with the same values.
            unsafe { dictionary(codes, nulls, coded.values().clone()) }
        }
    }
}

/// The first row of `column`, `rows` times.
pub fn repeat(column: &ArrayRef, rows: usize) -> ArrayRef {
    take(column, &vec![0; rows])
}

/// The pieces of a column in one flat form, so that Arrow's kernels can combine them.
pub fn unify(pieces: &[ArrayRef]) -> Vec<ArrayRef> {
    let flat: Vec<ArrayRef> = pieces.iter().map(flatten).collect();
    if flat.windows(2).all(|pair| pair[0].data_type() == pair[1].data_type()) {
        return flat;
    }
    // Only numerics get here. A piece without values can take any form.
    let has_values = |piece: &&ArrayRef| piece.null_count() < piece.len();
    let scale = |piece: &ArrayRef| match piece.data_type() {
        DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => Some(*scale),
        _ => None,
    };
    let first = flat.iter().find(has_values).unwrap_or(&flat[0]);
    let form = match scale(first) {
        _ if flat.iter().filter(has_values).all(|piece| piece.data_type() == first.data_type()) => {
            first.data_type().clone()
        }
        Some(shared) if flat.iter().filter(has_values).all(|piece| scale(piece) == Some(shared)) => {
            DataType::Decimal128(38, shared)
        }
        _ => DataType::BinaryView,
    };
    let convert = |piece: &ArrayRef| match (&form, integers(piece)) {
        _ if piece.data_type() == &form => piece.clone(),
        _ if !has_values(&piece) => new_null_array(&form, piece.len()),
        (DataType::Decimal128(_, scale), Some(digits)) => {
            decimal128(simd::map(&digits, i128::from), *scale, piece.nulls().cloned())
        }
        _ => numeric::widen(piece),
    };
    flat.iter().map(convert).collect()
}

/// Text may keep a dictionary.
pub fn concat(ty: &Type, pieces: &[ArrayRef]) -> ArrayRef {
    match pieces {
        [] => nulls(ty, 0),
        [only] => only.clone(),
        _ => {
            if let Some(coded) = concat_coded(ty, pieces) {
                return coded;
            }
            let pieces = unify(pieces);
            let pieces: Vec<&dyn Array> = pieces.iter().map(AsRef::as_ref).collect();
            arrow_select::concat::concat(&pieces).expect("unified pieces have one type")
        }
    }
}

/// Keeps the codes if every piece has a dictionary, and together those are small. Entries may repeat.
fn concat_coded(ty: &Type, pieces: &[ArrayRef]) -> Option<ArrayRef> {
    let rows: usize = pieces.iter().map(|piece| piece.len()).sum();
    let (mut dictionaries, mut entry_count) = (Vec::<(&ArrayRef, u16)>::new(), 0);
    let (mut codes, mut nulls) = (vec![], NullBufferBuilder::new(rows));
    for piece in pieces {
        let coded = piece.as_dictionary_opt::<UInt16Type>().filter(|coded| !coded.values().is_empty())?;
        // Pieces arrive from a few sources in turn, so a dictionary that repeats was seen lately.
        let known =
            dictionaries.iter().rev().take(16).find(|(entries, _)| Arc::ptr_eq(entries, coded.values()));
        let first = known.map_or(entry_count as u16, |(_, first)| *first);
        if known.is_none() {
            dictionaries.push((coded.values(), first));
            entry_count += coded.values().len();
        }
        if entry_count > usize::from(u16::MAX).min(rows / 2) {
            return None;
        }
        codes.extend(coded.keys().values().iter().map(|code| code + first));
        match coded.nulls() {
            Some(own) => nulls.append_buffer(own),
            None => nulls.append_n_non_nulls(coded.len()),
        }
    }
    let entries: Vec<ArrayRef> = dictionaries.into_iter().map(|(entries, _)| entries.clone()).collect();
    // SAFETY: each code was valid in its own dictionary, and has moved with it.
    Some(unsafe { dictionary(codes, nulls.finish(), concat(ty, &entries)) })
}

/// The same rows in buffers that hold nothing else, for keeping or sending.
pub fn compact(column: &ArrayRef) -> ArrayRef {
    fn views<T: ByteViewType>(column: &ArrayRef) -> ArrayRef {
        let views = column.as_byte_view::<T>();
        let held: usize = views.data_buffers().iter().map(|buffer| buffer.len()).sum();
        if held > Views::of(views).long_bytes() { Arc::new(views.gc()) } else { column.clone() }
    }
    match column.data_type() {
        DataType::Utf8View => views::<StringViewType>(column),
        DataType::BinaryView => views::<BinaryViewType>(column),
        DataType::Dictionary(..) if column.as_any_dictionary().values().len() > column.len() => {
            compact(&flatten(column))
        }
        _ => column.clone(),
    }
}

/// The bytes of a column's own rows.
pub fn bytes(column: &dyn Array) -> usize {
    match column.data_type() {
        DataType::Utf8View | DataType::BinaryView => 16 * column.len() + Views::of(column).long_bytes(),
        DataType::Dictionary(..) => 16 * column.len(),
        other => other.primitive_width().unwrap_or(1) * column.len(),
    }
}

/// A text column with its NULLs replaced by empty strings, as a dictionary's entries must be.
pub fn without_nulls(text: &ArrayRef) -> ArrayRef {
    let (text, Some(nulls)) = (text.as_string_view(), text.nulls()) else { return text.clone() };
    let views: Vec<u128> =
        text.views().iter().zip(nulls).map(|(view, valid)| if valid { *view } else { 0 }).collect();
    // SAFETY: each view is empty or comes from a valid array with the same buffers.
    Arc::new(unsafe {
        arrow_array::StringViewArray::new_unchecked(views.into(), text.data_buffers().clone(), None)
    })
}

/// Like `integers`, and booleans too: all the comparable columns that are not strings.
pub fn integer_keys(column: &dyn Array) -> Option<Cow<'_, [i64]>> {
    match column.as_boolean_opt() {
        Some(booleans) => Some(booleans.values().iter().map(i64::from).collect()),
        None => integers(column),
    }
}

/// The inverse of `integer_keys`. A type of another layout gives `Int64`.
pub fn from_integers(ty: &Type, values: Vec<i64>, nulls: Option<NullBuffer>) -> ArrayRef {
    match ty.layout() {
        Layout::Bool => booleans(simd::test(&values, |value| value != 0), nulls),
        Layout::Int16 => primitive::<Int16Type>(simd::map(&values, |value| value as i16), nulls),
        Layout::Int32 => primitive::<Int32Type>(simd::map(&values, |value| value as i32), nulls),
        Layout::Decimal(scale) => decimal64(values, scale, nulls),
        _ => primitive::<Int64Type>(values, nulls),
    }
}
