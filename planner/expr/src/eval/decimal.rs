//! Numerics as scaled integers. Each function gives `None` if a value does not fit, and the caller widens.

use std::borrow::Cow;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal64Type, Decimal128Type};
use arrow_schema::DataType;
use damson_types::{ArrayRef, column, numeric, simd};

/// The digits and scale of a `Decimal64` column.
pub fn narrow(column: &dyn Array) -> Option<(&[i64], i8)> {
    let DataType::Decimal64(_, scale) = column.data_type() else { return None };
    Some((column.as_primitive::<Decimal64Type>().values(), *scale))
}

pub fn wide(column: &dyn Array) -> Option<(Cow<'_, [i128]>, i8)> {
    match column.data_type() {
        DataType::Decimal128(_, scale) => {
            Some((Cow::Borrowed(column.as_primitive::<Decimal128Type>().values()), *scale))
        }
        DataType::BinaryView if column.len() == 1 && column.is_valid(0) => {
            let (digits, scale) = numeric::get(column, 0).to_scaled()?;
            Some((vec![digits].into(), scale.try_into().ok()?))
        }
        _ => narrow(column).map(|(digits, scale)| (simd::map(digits, i128::from).into(), scale)),
    }
}

type Aligned<'a, T> = Option<(Cow<'a, [T]>, Cow<'a, [T]>, i8)>;

/// Both columns' digits at the larger of their scales, and that scale.
pub fn align_narrow<'a>(left: &'a dyn Array, right: &'a dyn Array) -> Aligned<'a, i64> {
    let ((left, left_scale), (right, right_scale)) = (narrow(left)?, narrow(right)?);
    let scale = left_scale.max(right_scale);
    let shift = |digits, from: i8| {
        shift(Cow::Borrowed(digits), 10i64.checked_pow(scale.abs_diff(from).into())?, i64::checked_mul)
    };
    Some((shift(left, left_scale)?, shift(right, right_scale)?, scale))
}

pub fn align_wide<'a>(left: &'a dyn Array, right: &'a dyn Array) -> Aligned<'a, i128> {
    let ((left, left_scale), (right, right_scale)) = (wide(left)?, wide(right)?);
    let scale = left_scale.max(right_scale);
    let shift =
        |digits, from: i8| shift(digits, 10i128.checked_pow(scale.abs_diff(from).into())?, i128::checked_mul);
    Some((shift(left, left_scale)?, shift(right, right_scale)?, scale))
}

/// A `Decimal64` column at a larger scale.
pub fn raised(column: &dyn Array, scale: i8) -> Option<ArrayRef> {
    let (digits, own_scale) = narrow(column).filter(|(_, own_scale)| *own_scale < scale)?;
    let digits =
        shift(Cow::Borrowed(digits), 10i64.checked_pow(scale.abs_diff(own_scale).into())?, i64::checked_mul)?;
    Some(column::decimal64(digits.into_owned(), scale, column.nulls().cloned()))
}

fn shift<T: Copy + PartialEq + From<i8>>(
    digits: Cow<[T]>,
    factor: T,
    multiply: impl Fn(T, T) -> Option<T>,
) -> Option<Cow<[T]>> {
    if factor == T::from(1) {
        return Some(digits);
    }
    let mut fits = true;
    let shifted = simd::generate(digits.len(), |row| {
        let product = multiply(digits[row], factor);
        fits &= product.is_some();
        product.unwrap_or(factor)
    });
    fits.then_some(shifted.into())
}
