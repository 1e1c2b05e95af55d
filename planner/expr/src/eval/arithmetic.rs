//! `+ - * / %` on numbers. Nothing wraps.
//!
//! A first loop computes every row and only notes whether any looked doubtful, which lets it use vectors.
//! Only then are rows examined one by one, since the doubtful row may be NULL.

use arrow_array::cast::AsArray;
use arrow_array::types::{ArrowPrimitiveType, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use arrow_buffer::NullBuffer;
use damson_types::numeric::{self, division_by_zero};
use damson_types::{ArrayRef, Error, Layout, Result, SqlState, Type, column, simd};

use super::{Operand, decimal};
use crate::Arithmetic::{self, Add, Divide, Multiply, Remainder, Subtract};

/// The largest scale at which a `Decimal64`, and a `Decimal128`, is made.
const MAX_NARROW_SCALE: i8 = 18;
const MAX_WIDE_SCALE: i8 = 38;

pub fn apply(
    operation: Arithmetic,
    left: &Operand,
    right: &Operand,
    ty: &Type,
    rows: usize,
) -> Result<ArrayRef> {
    if left.is_null_constant() || right.is_null_constant() {
        return Ok(column::nulls(ty, rows));
    }
    let nulls = NullBuffer::union(left.column_nulls(), right.column_nulls());
    let task = Task { operation, left, right, rows, nulls };
    match ty.layout() {
        Layout::Int16 => task.integers::<Int16Type>("smallint", |value| value as i16),
        Layout::Int32 => task.integers::<Int32Type>("integer", |value| value as i32),
        Layout::Int64 => task.integers::<Int64Type>("bigint", |value| value),
        Layout::Float32 => task.floats::<Float32Type>(|value| value as f32),
        Layout::Float64 => task.floats::<Float64Type>(|value| value),
        _ => task.numerics(),
    }
}

struct Task<'a> {
    operation: Arithmetic,
    left: &'a Operand,
    right: &'a Operand,
    rows: usize,
    nulls: Option<NullBuffer>,
}

fn out_of_range(message: impl Into<String>) -> Error {
    Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
}

/// Not zero if the value needs more than 32 bits.
#[inline(always)]
fn excess(value: i64) -> u64 {
    (value as u64).wrapping_add(1 << 31) >> 32
}

impl Task<'_> {
    /// `compute` gives a result and a doubt, which is zero if the result is sure. `None` if any is not.
    #[inline]
    fn optimistic<A: Copy, T>(
        &self,
        left: &[A],
        right: &[A],
        compute: impl Fn(A, A) -> (T, u64),
    ) -> Option<Vec<T>> {
        let (rows, shape) = (self.rows, (self.left.constant, self.right.constant));
        simd::run(
            #[inline(always)]
            move || {
                let mut doubt = 0;
                let mut one = |a, b| {
                    let (result, own_doubt) = compute(a, b);
                    doubt |= own_doubt;
                    result
                };
                let results = match shape {
                    (true, false) => {
                        let (left, right) = (left[0], &right[..rows]);
                        simd::generate(rows, |row| one(left, right[row]))
                    }
                    (false, true) => {
                        let (left, right) = (&left[..rows], right[0]);
                        simd::generate(rows, |row| one(left[row], right))
                    }
                    (true, true) => simd::generate(rows, |_| one(left[0], right[0])),
                    (false, false) => {
                        let (left, right) = (&left[..rows], &right[..rows]);
                        simd::generate(rows, |row| one(left[row], right[row]))
                    }
                };
                (doubt == 0).then_some(results)
            },
        )
    }

    /// Computes the rows that are not NULL, and stops at the first failure.
    fn careful<A: Copy, T: Default, E>(
        &self,
        left: &[A],
        right: &[A],
        compute: impl Fn(A, A) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        let mut results = Vec::with_capacity(self.rows);
        for row in 0..self.rows {
            results.push(match self.is_valid(row) {
                true => compute(left[self.left.position(row)], right[self.right.position(row)])?,
                false => T::default(),
            });
        }
        Ok(results)
    }

    fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// Fails with the divisor of the row that has no 64-bit result.
    fn exact(&self, left: &[i64], right: &[i64]) -> Result<Vec<i64>, i64> {
        let quick = match self.operation {
            Add => self.optimistic(left, right, |a, b| {
                let sum = a.wrapping_add(b);
                (sum, ((a ^ sum) & (b ^ sum)) as u64 >> 63)
            }),
            Subtract => self.optimistic(left, right, |a, b| {
                let difference = a.wrapping_sub(b);
                (difference, ((a ^ b) & (a ^ difference)) as u64 >> 63)
            }),
            Multiply => self.optimistic(left, right, |a, b| {
                (i64::from(a as i32) * i64::from(b as i32), excess(a) | excess(b))
            }),
            Divide => self.optimistic(left, right, small_quotient),
            Remainder => self.optimistic(left, right, |a, b| {
                let (quotient, doubt) = small_quotient(a, b);
                (a.wrapping_sub(i64::from(quotient as i32) * i64::from(b as i32)), doubt)
            }),
        };
        match (quick, self.operation) {
            (Some(results), _) => Ok(results),
            (None, Add) => self.careful(left, right, |a, b| a.checked_add(b).ok_or(b)),
            (None, Subtract) => self.careful(left, right, |a, b| a.checked_sub(b).ok_or(b)),
            (None, Multiply) => self.careful(left, right, |a, b| a.checked_mul(b).ok_or(b)),
            (None, Divide) => self.careful(left, right, |a, b| a.checked_div(b).ok_or(b)),
            (None, Remainder) => {
                self.careful(left, right, |a, b| if b == 0 { Err(b) } else { Ok(a.wrapping_rem(b)) })
            }
        }
    }

    fn integers<T: ArrowPrimitiveType<Native: Into<i64>>>(
        self,
        name: &str,
        narrow: impl Fn(i64) -> T::Native + Copy,
    ) -> Result<ArrayRef> {
        let overflow = || out_of_range(format!("{name} out of range"));
        let [left, right] = [self.left, self.right]
            .map(|side| column::integers(&side.values).expect("integer arithmetic has integer operands"));
        let results = self
            .exact(&left, &right)
            .map_err(|divisor| if divisor == 0 { division_by_zero() } else { overflow() })?;
        if size_of::<T::Native>() == size_of::<i64>() {
            return Ok(column::primitive::<Int64Type>(results, self.nulls));
        }
        let too_large = simd::test(&results, move |value| narrow(value).into() != value);
        if too_large.set_indices().any(|row| self.is_valid(row)) {
            return Err(overflow());
        }
        Ok(column::primitive::<T>(simd::map(&results, narrow), self.nulls))
    }

    /// Rounding an exact `f64` result of `f32` operands gives what `f32` arithmetic does.
    fn floats<T: ArrowPrimitiveType<Native: Into<f64>>>(
        self,
        round: impl Fn(f64) -> T::Native + Copy,
    ) -> Result<ArrayRef> {
        let [left, right] = [self.left, self.right].map(|side| side.values.as_primitive::<T>().values());
        let judge = move |result: f64, may_vanish: bool| {
            let rounded = round(result);
            (rounded, u64::from(!rounded.into().is_finite() | (may_vanish & (rounded.into() == 0.0))))
        };
        let quick = match self.operation {
            Add => self.optimistic(left, right, move |a, b| judge(a.into() + b.into(), false)),
            Subtract => self.optimistic(left, right, move |a, b| judge(a.into() - b.into(), false)),
            Multiply => self.optimistic(left, right, move |a, b| {
                judge(a.into() * b.into(), (a.into() != 0.0) & (b.into() != 0.0))
            }),
            Divide => self.optimistic(left, right, move |a, b| judge(a.into() / b.into(), a.into() != 0.0)),
            Remainder => None,
        };
        let checked = |a: T::Native, b: T::Native| {
            checked_float(self.operation, a.into(), b.into(), |x| round(x).into()).map(round)
        };
        let results = quick.map_or_else(|| self.careful(left, right, checked), Ok)?;
        Ok(column::primitive::<T>(results, self.nulls))
    }

    fn numerics(self) -> Result<ArrayRef> {
        if let Some(column) = self.narrow_numerics().or_else(|| self.wide_numerics()) {
            return Ok(column);
        }
        let [left, right] = [self.left, self.right].map(|side| (side, numeric::Reader::new(&side.values)));
        let mut results = Vec::with_capacity(self.rows);
        for row in 0..self.rows {
            let get = |(side, values): (&Operand, numeric::Reader)| values.get(side.position(row));
            results
                .push(self.is_valid(row).then(|| get(left).apply(self.operation, &get(right))).transpose()?);
        }
        Ok(numeric::column(&results))
    }

    fn narrow_numerics(&self) -> Option<ArrayRef> {
        let (digits, scale) = match self.operation {
            Divide => {
                return numeric::divide_columns(
                    &self.left.values,
                    &self.right.values,
                    self.rows,
                    self.nulls.as_ref(),
                );
            }
            Multiply => {
                let ((left, left_scale), (right, right_scale)) =
                    (decimal::narrow(&self.left.values)?, decimal::narrow(&self.right.values)?);
                (self.exact(left, right).ok()?, left_scale.checked_add(right_scale)?)
            }
            Add | Subtract | Remainder => {
                let (left, right, scale) = decimal::align_narrow(&self.left.values, &self.right.values)?;
                (self.exact(&left, &right).ok()?, scale)
            }
        };
        (scale <= MAX_NARROW_SCALE).then(|| column::decimal64(digits, scale, self.nulls.clone()))
    }

    fn wide_numerics(&self) -> Option<ArrayRef> {
        let (left, right, scale) = match self.operation {
            Divide => return None,
            Multiply => {
                let ((left, left_scale), (right, right_scale)) =
                    (decimal::wide(&self.left.values)?, decimal::wide(&self.right.values)?);
                (left, right, left_scale.checked_add(right_scale)?)
            }
            Add | Subtract | Remainder => decimal::align_wide(&self.left.values, &self.right.values)?,
        };
        let digits = match self.operation {
            Add => self.careful(&left, &right, |a, b| a.checked_add(b).ok_or(())),
            Subtract => self.careful(&left, &right, |a, b| a.checked_sub(b).ok_or(())),
            Multiply => self.careful(&left, &right, |a, b| a.checked_mul(b).ok_or(())),
            Divide | Remainder => self.careful(&left, &right, |a, b| a.checked_rem(b).ok_or(())),
        };
        let digits = digits.ok().filter(|_| scale <= MAX_WIDE_SCALE)?;
        Some(column::decimal128(digits, scale, self.nulls.clone()))
    }
}

/// Vectors divide only floats. Below 2^31, a truncated `f64` quotient is the exact integer one.
#[inline(always)]
fn small_quotient(a: i64, b: i64) -> (i64, u64) {
    let doubt = excess(a) | excess(b) | u64::from(b == 0) | u64::from(b == -1);
    let divisor = if doubt == 0 { b as i32 } else { 1 };
    // SAFETY: the divisor is neither 0 nor -1, so the quotient of two `i32`s is finite and fits an `i32`.
    let quotient: i32 = unsafe { (f64::from(a as i32) / f64::from(divisor)).to_int_unchecked() };
    (quotient.into(), doubt)
}

fn checked_float(operation: Arithmetic, a: f64, b: f64, round: impl Fn(f64) -> f64) -> Result<f64> {
    let (result, may_be_zero) = match operation {
        Add => (a + b, true),
        Subtract => (a - b, true),
        Multiply => (a * b, a == 0.0 || b == 0.0),
        Divide | Remainder if b == 0.0 && !a.is_nan() => return Err(division_by_zero()),
        Divide => (a / b, a == 0.0 || b.is_infinite()),
        Remainder => (a % b, true),
    };
    match round(result) {
        result if result.is_infinite() && a.is_finite() && b.is_finite() => {
            Err(out_of_range("value out of range: overflow"))
        }
        result if result == 0.0 && !may_be_zero => Err(out_of_range("value out of range: underflow")),
        result => Ok(result),
    }
}
