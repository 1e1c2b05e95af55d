//! Exact numbers of any size, each with its own scale.

mod arithmetic;
mod columns;
mod forms;
mod quotient;

use std::cmp::Ordering;

pub use num_bigint::{BigInt, Sign};

pub use self::arithmetic::{Rounding, divide_big, divide_rounded, division_by_zero, quotient_scale};
pub use self::columns::{Reader, column, divide_columns, get, scaled_column, sums_by_scale, widen};
pub use self::forms::write_scaled;
use crate::{Digits, Error, Result, SqlState};

/// The most digits after the point, and before it.
pub const MAX_SCALE: i32 = 16_383;
pub const MAX_WHOLE_DIGITS: i32 = 131_072;

pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// `==` is sameness: 1.0 differs from 1.00.
#[derive(
    Clone,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Numeric(Form);

/// A number has exactly one form, and its scale is never negative.
#[derive(Clone, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
enum Form {
    /// At most 38 digits. In halves, since an `i128` would double the alignment of every `Value`.
    Small {
        low: u64,
        high: i64,
        scale: i16,
    },
    /// Little-endian two's complement.
    Large {
        digits: Box<[u8]>,
        scale: i16,
    },
    NegativeInfinity,
    Infinity,
    NaN,
}

/// Arithmetic on numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Numeric {
    pub const NAN: Numeric = Numeric(Form::NaN);
    pub const ZERO: Numeric = Numeric::small(0, 0);
    pub const ONE: Numeric = Numeric::small(1, 0);

    #[inline]
    const fn small(digits: i128, scale: i16) -> Numeric {
        Numeric(Form::Small { low: digits as u64, high: (digits >> 64) as i64, scale })
    }

    pub fn infinity(negative: bool) -> Numeric {
        Numeric(if negative { Form::NegativeInfinity } else { Form::Infinity })
    }

    /// `digits` divided by ten to the `scale`.
    #[inline]
    pub fn from_scaled(digits: i128, scale: i16) -> Numeric {
        if scale >= 0 && digits.unsigned_abs() < POWERS_OF_TEN[38] as u128 {
            return Numeric::small(digits, scale);
        }
        Numeric::of_any_size(digits.into(), scale.into())
    }

    /// Like `from_scaled`. Fails if the number is beyond the type's range.
    pub fn from_big(digits: BigInt, scale: i32) -> Result<Numeric> {
        let fewest_digits = (digits.bits().saturating_sub(1) as f64 * std::f64::consts::LOG10_2) as i64 + 1;
        let too_large =
            digits.sign() != Sign::NoSign && fewest_digits - i64::from(scale) > MAX_WHOLE_DIGITS.into();
        if too_large || scale > MAX_SCALE {
            return Err(overflow());
        }
        Ok(Numeric::of_any_size(digits, scale))
    }

    fn of_any_size(mut digits: BigInt, scale: i32) -> Numeric {
        if scale < 0 && digits.sign() != Sign::NoSign {
            digits *= power_of_ten(-scale);
        }
        let scale = scale.max(0) as i16;
        match i128::try_from(&digits) {
            Ok(digits) if digits.unsigned_abs() < POWERS_OF_TEN[38] as u128 => Numeric::small(digits, scale),
            _ => Numeric(Form::Large { digits: digits.to_signed_bytes_le().into(), scale }),
        }
    }

    /// The digits and the scale, unless the number is too large or not finite.
    #[inline]
    pub fn to_scaled(&self) -> Option<(i128, i16)> {
        match self.0 {
            Form::Small { low, high, scale } => Some((i128::from(high) << 64 | i128::from(low), scale)),
            _ => None,
        }
    }

    /// The digits at the number's own scale. Zero if it is not finite.
    pub fn digits(&self) -> BigInt {
        match &self.0 {
            Form::Large { digits, .. } => BigInt::from_signed_bytes_le(digits),
            _ => self.to_scaled().map_or(0, |(digits, _)| digits).into(),
        }
    }

    /// The digits at another scale, rounded if that is smaller.
    pub fn digits_at(&self, scale: i32) -> BigInt {
        match scale - self.scale() {
            more @ 0.. => self.digits() * power_of_ten(more),
            fewer => divide_big(&self.digits(), &power_of_ten(-fewer), Rounding::Nearest),
        }
    }

    #[inline]
    pub fn scale(&self) -> i32 {
        match self.0 {
            Form::Small { scale, .. } | Form::Large { scale, .. } => scale.into(),
            _ => 0,
        }
    }

    pub fn is_nan(&self) -> bool {
        self.0 == Form::NaN
    }

    pub fn is_finite(&self) -> bool {
        matches!(self.0, Form::Small { .. } | Form::Large { .. })
    }

    pub fn is_zero(&self) -> bool {
        matches!(self.0, Form::Small { low: 0, high: 0, .. })
    }

    /// -1, 0 or 1. NaN, the greatest value, gives 1.
    pub fn signum(&self) -> i32 {
        match &self.0 {
            Form::Small { low: 0, high: 0, .. } => 0,
            Form::Small { high: ..0, .. } | Form::NegativeInfinity => -1,
            Form::Large { digits, .. } if digits.last().is_some_and(|top| *top >= 0x80) => -1,
            _ => 1,
        }
    }

    pub fn negated(&self) -> Numeric {
        match (&self.0, self.to_scaled()) {
            (_, Some((digits, scale))) => Numeric::small(-digits, scale),
            (Form::Large { .. }, _) => Numeric::of_any_size(-self.digits(), self.scale()),
            (Form::NaN, _) => Numeric::NAN,
            _ => Numeric::infinity(self.signum() > 0),
        }
    }

    pub fn abs(&self) -> Numeric {
        if self.signum() < 0 { self.negated() } else { self.clone() }
    }

    /// The power of ten of the first digit that is not zero. Zero if there is none.
    pub fn exponent(&self) -> i32 {
        match self.to_scaled() {
            Some((0, _)) => 0,
            Some((digits, scale)) => digits.unsigned_abs().ilog10() as i32 - i32::from(scale),
            None => self.digits().magnitude().to_string().len() as i32 - 1 - self.scale(),
        }
    }

    /// The same number at the smallest scale.
    pub fn trimmed(&self) -> Numeric {
        if let Some((Ok(mut digits), mut scale)) =
            self.to_scaled().map(|(digits, scale)| (i64::try_from(digits), scale))
        {
            while scale > 0 && digits % 10 == 0 {
                (digits, scale) = (digits / 10, scale - 1);
            }
            return Numeric::small(digits.into(), scale);
        }
        let zeros = self.digits().to_string().bytes().rev().take_while(|digit| *digit == b'0').count();
        self.rounded((self.scale() - zeros as i32).max(0), Rounding::Nearest)
    }

    #[inline]
    pub fn compare(&self, other: &Numeric) -> Ordering {
        if let Some((left, right, _)) = self.aligned(other) {
            return left.cmp(&right);
        }
        let rank = |number: &Numeric| match number.0 {
            Form::NaN => 3,
            Form::Infinity => 2,
            Form::NegativeInfinity => -2,
            _ => number.signum(),
        };
        let scale = self.scale().max(other.scale());
        rank(self).cmp(&rank(other)).then_with(|| self.digits_at(scale).cmp(&other.digits_at(scale)))
    }

    /// The digits of both at the larger scale, if they fit.
    #[inline]
    fn aligned(&self, other: &Numeric) -> Option<(i128, i128, i16)> {
        let ((left, left_scale), (right, right_scale)) = (self.to_scaled()?, other.to_scaled()?);
        let scale = left_scale.max(right_scale);
        Some((
            shifted(left, (scale - left_scale).into())?,
            shifted(right, (scale - right_scale).into())?,
            scale,
        ))
    }

    /// Rounds to the declared scale, and fails if the declared precision cannot hold the result.
    pub fn fit(&self, Digits { precision, scale }: Digits) -> Result<Numeric> {
        let rounded = self.rounded(scale.into(), Rounding::Nearest);
        let whole_digits = i32::from(precision) - i32::from(scale);
        if rounded.is_nan() || rounded.is_zero() || rounded.is_finite() && rounded.exponent() < whole_digits {
            return Ok(rounded);
        }
        let limit = match whole_digits {
            _ if !rounded.is_finite() => "cannot hold an infinite value".to_owned(),
            0 => "must round to an absolute value less than 1".to_owned(),
            _ => format!("must round to an absolute value less than 10^{whole_digits}"),
        };
        Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow")
            .detail(format!("A field with precision {precision}, scale {scale} {limit}.")))
    }

    /// The digits for a `Layout::Decimal` column, which has no room for NaN.
    pub fn fit_decimal(&self, digits: Digits) -> Result<i64> {
        match self.fit(digits)?.to_scaled() {
            Some((digits, _)) => Ok(digits as i64),
            None => Err(Error::unsupported("NaN in a numeric whose precision is 18 or less")),
        }
    }

    /// The nearest integer, if it fits.
    pub fn to_i64(&self) -> Option<i64> {
        self.rounded(0, Rounding::Nearest).to_scaled()?.0.try_into().ok()
    }
}

impl From<i64> for Numeric {
    #[inline]
    fn from(integer: i64) -> Numeric {
        Numeric::small(integer.into(), 0)
    }
}

/// `digits` times ten to the `places`, if that fits.
#[inline]
fn shifted(digits: i128, places: i32) -> Option<i128> {
    match places {
        0 => Some(digits),
        1..=18 if i128::from(digits as i64) == digits => Some(digits * POWERS_OF_TEN[places as usize]),
        _ => digits.checked_mul(*POWERS_OF_TEN.get(places as usize)?),
    }
}

pub fn power_of_ten(exponent: i32) -> BigInt {
    match POWERS_OF_TEN.get(exponent as usize) {
        Some(power) => (*power).into(),
        None => BigInt::from(10).pow(exponent.unsigned_abs()),
    }
}

pub fn overflow() -> Error {
    Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format")
}
