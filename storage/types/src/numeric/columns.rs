//! The three forms of a numeric column.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal64Type, Decimal128Type};
use arrow_array::{Array, BinaryViewArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;

use super::arithmetic::divide_narrow;
use super::{Numeric, POWERS_OF_TEN};
use crate::view_builder::{INLINE_BYTES, ViewBuilder};
use crate::{ArrayRef, column, simd};

#[derive(Clone, Copy)]
pub enum Reader<'a> {
    Narrow(&'a [i64], i8),
    Wide(&'a [i128], i8),
    Mixed(&'a BinaryViewArray),
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(column: &'a dyn Array) -> Reader<'a> {
        match column.data_type() {
            DataType::Decimal64(_, scale) => {
                Reader::Narrow(column.as_primitive::<Decimal64Type>().values(), *scale)
            }
            DataType::Decimal128(_, scale) => {
                Reader::Wide(column.as_primitive::<Decimal128Type>().values(), *scale)
            }
            _ => Reader::Mixed(column.as_binary_view()),
        }
    }

    #[inline]
    pub fn get(self, row: usize) -> Numeric {
        match self {
            Reader::Narrow(digits, scale) => Numeric::from_scaled(digits[row].into(), scale.into()),
            Reader::Wide(digits, scale) => Numeric::from_scaled(digits[row], scale.into()),
            Reader::Mixed(views) => match (views.views()[row], (views.views()[row] >> 32) as i16) {
                // The view holds the stored form: after its length, the scale and then the digits.
                (view, scale @ 0..) if (3..=INLINE_BYTES).contains(&(view as u32 as usize)) => {
                    let unused_bits = 128 - 8 * (view as u32 - 2);
                    Numeric::small(((view >> 48 << unused_bits) as i128) >> unused_bits, scale)
                }
                _ => Numeric::from_stored(views.value(row)),
            },
        }
    }
}

/// Reads a row that is not NULL from any of the three forms of a numeric column.
#[inline]
pub fn get(column: &dyn Array, row: usize) -> Numeric {
    Reader::new(column).get(row)
}

/// A column in the narrowest form that keeps each value and its scale.
pub fn column(values: &[Option<Numeric>]) -> ArrayRef {
    let valid = NullBuffer::new(BooleanBuffer::collect_bool(values.len(), |row| values[row].is_some()));
    let nulls = Some(valid).filter(|nulls| nulls.null_count() > 0);
    let scale = values.iter().flatten().next().map_or(0, Numeric::scale);
    let fits = |value: &Numeric| value.to_scaled().is_some_and(|(_, own)| i32::from(own) == scale);
    if scale <= 38 && values.iter().flatten().all(fits) {
        let digits =
            |value: &Option<Numeric>| value.as_ref().and_then(Numeric::to_scaled).map_or(0, |small| small.0);
        return scaled_column(values.iter().map(digits).collect(), scale as i8, nulls);
    }
    let mut views = ViewBuilder::with_capacity(values.len());
    for value in values {
        views.write(|out| value.iter().for_each(|value| value.write_stored(out)));
    }
    views.take_bytes(nulls)
}

/// A column of numbers of at most 38 digits, in 64 bits if they all fit.
pub fn scaled_column(digits: Vec<i128>, scale: i8, nulls: Option<NullBuffer>) -> ArrayRef {
    if scale <= 18 && digits.iter().all(|digits| digits.unsigned_abs() < POWERS_OF_TEN[18] as u128) {
        column::decimal64(simd::map(&digits, |digits| digits as i64), scale, nulls)
    } else {
        column::decimal128(digits, scale, nulls)
    }
}

/// The same values as binary views.
pub fn widen(column: &dyn Array) -> ArrayRef {
    let (reader, mut views) = (Reader::new(column), ViewBuilder::with_capacity(column.len()));
    for row in 0..column.len() {
        views.write(|out| reader.get(row).write_stored(out));
    }
    views.take_bytes(column.nulls().cloned())
}

/// The quotients of two `Decimal64` columns, of which one with a single row stands for all rows.
/// `None` if they have another form, or if some row needs `Numeric::apply`, as one that divides by zero does.
pub fn divide_columns(
    left: &dyn Array,
    right: &dyn Array,
    rows: usize,
    nulls: Option<&NullBuffer>,
) -> Option<ArrayRef> {
    let (Reader::Narrow(left, left_scale), Reader::Narrow(right, right_scale)) =
        (Reader::new(left), Reader::new(right))
    else {
        return None;
    };
    let [left_mask, right_mask] = [left, right].map(|side| if side.len() == 1 { 0 } else { usize::MAX });
    let (mut views, mut scales) = (Vec::with_capacity(rows), 0u64);
    for row in 0..rows {
        if nulls.is_some_and(|nulls| nulls.is_null(row)) {
            views.push(0);
            continue;
        }
        let (digits, scale) = divide_narrow(
            (left[row & left_mask], left_scale.into()),
            (right[row & right_mask], right_scale.into()),
        )?;
        if digits << 48 >> 48 != digits || scale > 38 {
            return None;
        }
        scales |= 1 << scale;
        views.push((digits << 48) as u128 | (scale as u128) << 32 | INLINE_BYTES as u128);
    }
    if scales.is_power_of_two() {
        return Some(scaled_column(
            simd::map(&views, |view| view as i128 >> 48),
            scales.ilog2() as i8,
            nulls.cloned(),
        ));
    }
    // SAFETY: every view holds its bytes itself.
    Some(Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), [].into(), nulls.cloned()) }))
}
