//! The three forms of a numeric column.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal64Type, Decimal128Type};
use arrow_array::{Array, BinaryViewArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;

use super::arithmetic::divide_narrow;
use super::{Numeric, POWERS_OF_TEN, quotient};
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
    // A NULL row takes the operands of one that is not, and so its scale.
    let model = nulls.map_or(Some(0), |nulls| nulls.valid_indices().next())?;
    let [left, right] = [left, right].map(|side| match (side, nulls) {
        ([only], _) => Cow::Owned(vec![*only; rows]),
        (_, Some(nulls)) => {
            simd::generate(rows, |row| side[if nulls.is_valid(row) { row } else { model }]).into()
        }
        _ => Cow::Borrowed(side),
    });
    let exact = |(left, right): (&i64, &i64)| {
        let (digits, scale) = divide_narrow((*left, left_scale.into()), (*right, right_scale.into()))?;
        (digits << 48 >> 48 == digits)
            .then_some((digits << 48) as u128 | (scale as u128) << 32 | INLINE_BYTES as u128)
    };
    let views = quotient::views((&left, left_scale), (&right, right_scale))
        .or_else(|| left.iter().zip(right.iter()).map(exact).collect())?;
    let scale = |view: &u128| (view >> 32) as u16;
    if let Some(first @ ..=38) = views.first().map(scale)
        && views.iter().all(|view| scale(view) == first)
    {
        return Some(scaled_column(
            simd::map(&views, |view| view as i128 >> 48),
            first as i8,
            nulls.cloned(),
        ));
    }
    // SAFETY: every view holds its bytes itself.
    Some(Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), [].into(), nulls.cloned()) }))
}

/// Each scale and the sum of the digits that have it, if the column has no NULL and was made by `divide_columns`.
pub fn sums_by_scale(column: &dyn Array) -> Option<Vec<(i8, i128)>> {
    let views = column.as_binary_view_opt().filter(|views| views.null_count() == 0)?.views();
    let (mut sums, mut scales, mut doubt) = ([0; 32], 0u32, 0);
    for &view in views {
        let scale = (view >> 32) as usize % sums.len();
        doubt |= view as u64 & 0xffe0_ffff_ffff ^ INLINE_BYTES as u64;
        scales |= 1 << scale;
        sums[scale] += view as i128 >> 48;
    }
    (doubt == 0).then(|| (0..).zip(sums).filter(|(scale, _)| scales >> scale & 1 == 1).collect())
}
