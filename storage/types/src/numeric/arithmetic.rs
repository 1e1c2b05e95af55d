//! The four operations and rounding, with the scales that PostgreSQL gives their results.

use super::{
    Arithmetic, BigInt, MAX_SCALE, MAX_WHOLE_DIGITS, Numeric, POWERS_OF_TEN, Sign, power_of_ten, shifted,
};
use crate::{Error, Result, SqlState};

/// A quotient has at least this many significant digits.
pub(super) const QUOTIENT_DIGITS: i32 = 16;
const MAX_QUOTIENT_SCALE: i32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// Halves go away from zero.
    Nearest,
    TowardZero,
    Down,
    Up,
}

impl Rounding {
    /// What to add to a truncated quotient that is not exact.
    #[inline]
    fn step(self, negative: bool, half_or_more: bool) -> i8 {
        match (self, negative) {
            (Rounding::Nearest, _) => i8::from(half_or_more) * if negative { -1 } else { 1 },
            (Rounding::Down, true) => -1,
            (Rounding::Up, false) => 1,
            _ => 0,
        }
    }
}

#[inline]
pub fn divide_rounded(dividend: i128, divisor: i128, rounding: Rounding) -> i128 {
    let (top, bottom) = (dividend.unsigned_abs(), divisor.unsigned_abs());
    let negative = (dividend < 0) != (divisor < 0);
    let quotient =
        if (top | bottom) >> 64 == 0 { u128::from(top as u64 / bottom as u64) } else { top / bottom };
    let remainder = top - quotient * bottom;
    let step = if remainder == 0 { 0 } else { rounding.step(negative, remainder >= bottom - remainder) };
    i128::from(step) + if negative { (quotient as i128).wrapping_neg() } else { quotient as i128 }
}

pub fn divide_big(dividend: &BigInt, divisor: &BigInt, rounding: Rounding) -> BigInt {
    let quotient = dividend / divisor;
    let remainder = dividend - &quotient * divisor;
    if remainder.sign() == Sign::NoSign {
        return quotient;
    }
    let half_or_more = &(remainder.magnitude() * 2u32) >= divisor.magnitude();
    quotient + rounding.step(dividend.sign() != divisor.sign(), half_or_more)
}

pub fn division_by_zero() -> Error {
    Error::new(SqlState::DIVISION_BY_ZERO, "division by zero")
}

/// PostgreSQL estimates a quotient's size from its operands' first digits in base 10,000.
pub fn quotient_scale(dividend: &Numeric, divisor: &Numeric) -> i32 {
    scale_for(dividend.first_group(), divisor.first_group(), dividend.scale().max(divisor.scale()))
}

#[inline(always)]
fn scale_for((top_weight, top): (i32, u64), (bottom_weight, bottom): (i32, u64), least: i32) -> i32 {
    let weight = top_weight - bottom_weight - i32::from(top <= bottom);
    (QUOTIENT_DIGITS - 4 * weight).max(least).min(MAX_QUOTIENT_SCALE)
}

/// The position and the value of the first digit in base 10,000.
#[inline(always)]
fn first_narrow_group(magnitude: u64, scale: i32) -> (i32, u64) {
    let Some(log) = magnitude.checked_ilog10() else { return (0, 0) };
    let weight = (log as i32 - scale) >> 2;
    match 4 * weight + scale {
        below @ 0.. => (weight, magnitude / POWERS_OF_TEN[below as usize] as u64),
        above => (weight, magnitude * POWERS_OF_TEN[-above as usize] as u64),
    }
}

/// Divides digits at a scale by others, unless the divisor is zero or 128 bits are too few.
#[inline(always)]
pub(super) fn divide_narrow(
    (left, left_scale): (i64, i32),
    (right, right_scale): (i64, i32),
) -> Option<(i128, i32)> {
    let (top, bottom) = (left.unsigned_abs(), right.unsigned_abs());
    let groups = (first_narrow_group(top, left_scale), first_narrow_group(bottom, right_scale));
    let scale = scale_for(groups.0, groups.1, left_scale.max(right_scale));
    let top = u128::from(top)
        .checked_mul(*POWERS_OF_TEN.get((scale + right_scale - left_scale) as usize)? as u128)?;
    let quotient = i128::try_from(top.checked_add((bottom / 2).into())?.checked_div(bottom.into())?).ok()?;
    Some((if (left < 0) != (right < 0) { -quotient } else { quotient }, scale))
}

impl Numeric {
    /// PostgreSQL's result, scale included.
    #[inline]
    pub fn apply(&self, operation: Arithmetic, other: &Numeric) -> Result<Numeric> {
        match self.apply_small(operation, other) {
            Some(result) => Ok(result),
            None => self.apply_large(operation, other),
        }
    }

    #[inline]
    fn apply_small(&self, operation: Arithmetic, other: &Numeric) -> Option<Numeric> {
        let (digits, scale) = match operation {
            Arithmetic::Multiply => {
                let ((left, left_scale), (right, right_scale)) = (self.to_scaled()?, other.to_scaled()?);
                let scale = Some(left_scale + right_scale).filter(|scale| i32::from(*scale) <= MAX_SCALE)?;
                (left.checked_mul(right)?, scale)
            }
            Arithmetic::Divide => {
                let narrow =
                    |number: &Numeric| Some((number.to_scaled()?.0.try_into().ok()?, number.scale()));
                divide_narrow(narrow(self)?, narrow(other)?).map(|(digits, scale)| (digits, scale as i16))?
            }
            _ => {
                let (left, right, scale) = self.aligned(other)?;
                match operation {
                    Arithmetic::Add => (left.checked_add(right)?, scale),
                    Arithmetic::Subtract => (left.checked_sub(right)?, scale),
                    _ => (left.checked_rem(right)?, scale),
                }
            }
        };
        Some(Numeric::from_scaled(digits, scale))
    }

    fn apply_large(&self, operation: Arithmetic, other: &Numeric) -> Result<Numeric> {
        if !self.is_finite() || !other.is_finite() {
            return self.apply_infinite(operation, other);
        }
        let scale = self.scale().max(other.scale());
        match operation {
            Arithmetic::Add => Numeric::from_big(self.digits_at(scale) + other.digits_at(scale), scale),
            Arithmetic::Subtract => Numeric::from_big(self.digits_at(scale) - other.digits_at(scale), scale),
            Arithmetic::Multiply => {
                let (product, scale) = (self.digits() * other.digits(), self.scale() + other.scale());
                let excess = power_of_ten((scale - MAX_SCALE).max(0));
                Numeric::from_big(divide_big(&product, &excess, Rounding::Nearest), scale.min(MAX_SCALE))
            }
            Arithmetic::Divide => self.divide(other, quotient_scale(self, other), Rounding::Nearest),
            Arithmetic::Remainder if other.is_zero() => Err(division_by_zero()),
            Arithmetic::Remainder => Numeric::from_big(self.digits_at(scale) % other.digits_at(scale), scale),
        }
    }

    /// Only signs matter here, so floats give the answer.
    fn apply_infinite(&self, operation: Arithmetic, other: &Numeric) -> Result<Numeric> {
        if self.is_nan() || other.is_nan() {
            return Ok(Numeric::NAN);
        }
        let stand_in = |number: &Numeric| {
            f64::from(number.signum()) * if number.is_finite() { 1.0 } else { f64::INFINITY }
        };
        let (left, right) = (stand_in(self), stand_in(other));
        Ok(Numeric::from_f64(match operation {
            Arithmetic::Divide | Arithmetic::Remainder if other.is_zero() => return Err(division_by_zero()),
            Arithmetic::Remainder if self.is_finite() => return Ok(self.clone()),
            Arithmetic::Remainder => f64::NAN,
            Arithmetic::Add => left + right,
            Arithmetic::Subtract => left - right,
            Arithmetic::Multiply => left * right,
            Arithmetic::Divide => left / right,
        }))
    }

    /// The quotient at a given scale, which is not negative.
    pub fn divide(&self, divisor: &Numeric, scale: i32, rounding: Rounding) -> Result<Numeric> {
        if !self.is_finite() || !divisor.is_finite() {
            return self.apply_infinite(Arithmetic::Divide, divisor);
        }
        if divisor.is_zero() {
            return Err(division_by_zero());
        }
        let places = scale + divisor.scale() - self.scale();
        let (up, down) = (places.max(0), (-places).max(0));
        let small = || Some((shifted(self.to_scaled()?.0, up)?, shifted(divisor.to_scaled()?.0, down)?));
        if let Some((top, bottom)) = small() {
            return Ok(Numeric::from_scaled(divide_rounded(top, bottom, rounding), scale as i16));
        }
        let (top, bottom) = (self.digits() * power_of_ten(up), divisor.digits() * power_of_ten(down));
        Numeric::from_big(divide_big(&top, &bottom, rounding), scale)
    }

    /// The number with `scale` digits after the point. A negative scale rounds to tens, hundreds and so on.
    pub fn rounded(&self, scale: i32, rounding: Rounding) -> Numeric {
        let scale = scale.clamp(-MAX_WHOLE_DIGITS - 1, MAX_SCALE);
        let dropped = self.scale() - scale;
        if dropped == 0 || !self.is_finite() {
            return self.clone();
        }
        let small = self.to_scaled().and_then(|(digits, _)| match dropped {
            ..0 => shifted(digits, -dropped),
            _ => Some(divide_rounded(digits, *POWERS_OF_TEN.get(dropped as usize)?, rounding)),
        });
        match small {
            Some(digits) => Numeric::from_scaled(digits, scale as i16),
            None if dropped < 0 => Numeric::of_any_size(self.digits_at(scale), scale),
            None => Numeric::of_any_size(divide_big(&self.digits(), &power_of_ten(dropped), rounding), scale),
        }
    }

    fn first_group(&self) -> (i32, u64) {
        let weight = self.exponent().div_euclid(4);
        let below = 4 * weight + self.scale();
        let group = match self.to_scaled().map(|(digits, _)| digits.unsigned_abs()) {
            Some(magnitude) if let Ok(narrow) = magnitude.try_into() => {
                return first_narrow_group(narrow, self.scale());
            }
            Some(magnitude) => (magnitude / POWERS_OF_TEN[below as usize] as u128) as u64,
            None => i64::try_from(self.digits() / power_of_ten(below)).map_or(0, i64::unsigned_abs),
        };
        (weight, group)
    }
}
