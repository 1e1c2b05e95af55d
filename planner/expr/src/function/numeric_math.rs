//! Functions of numerics. Roots, logarithms and powers are rounded to the scale that PostgreSQL chooses. Where an
//! estimate leaves a digit in doubt, they are worked out in fixed point with spare digits.

mod estimate;

use std::f64::consts::{LN_10, LOG10_E};

use damson_types::numeric::{self, BigInt, POWERS_OF_TEN, Reader, Rounding, Sign, divide_big, power_of_ten};
use damson_types::{ArrayRef, Numeric, Result, SqlState, Value, column, simd};

use super::kernel::functions;
use super::math::{check_buckets, check_power, logarithm_of, negative_root};
use super::{Call, Function, Kernel, Row};
use crate::Arithmetic::{Divide, Multiply, Remainder, Subtract};
use crate::errors::fail;

const SIGNIFICANT_DIGITS: i32 = 16;
const MAX_RESULT_SCALE: i32 = 1000;
const SPARE_DIGITS: i32 = 16;
/// Those of the spare digits that are right.
const SURE_DIGITS: i32 = 8;
/// Beyond this, `exp` overflows or gives zero.
const MAX_EXPONENT: f64 = 6000.0;
/// An integer power is multiplied out if it has at most this many bits.
const MAX_EXACT_POWER_BITS: u64 = 1 << 20;
const MAX_FACTORIAL: i64 = 32_177;

pub const LIST: &[Function] = functions! {
    "-(numeric) numeric" => Column(|call| change_signs(call, |digits| -digits, Kernel::Numeric(|r| Ok(r.numeric(0).negated())))),
    "abs @(numeric) numeric" => Column(|call| change_signs(call, i64::abs, Kernel::Numeric(|r| Ok(r.numeric(0).abs())))),
    "sign(numeric) numeric" => Numeric(|r| Ok(if r.numeric(0).is_nan() { Numeric::NAN } else { i64::from(r.numeric(0).signum()).into() })),
    "round(numeric) numeric; round(numeric, int4) numeric" => Column(|call| {
        round(call, Rounding::Nearest, Kernel::Numeric(|r| round_row(r, Rounding::Nearest)))
    }),
    "trunc(numeric) numeric; trunc(numeric, int4) numeric" => Column(|call| {
        round(call, Rounding::TowardZero, Kernel::Numeric(|r| round_row(r, Rounding::TowardZero)))
    }),
    "ceil ceiling(numeric) numeric" => Column(|call| round(call, Rounding::Up, Kernel::Numeric(|r| round_row(r, Rounding::Up)))),
    "floor(numeric) numeric" => Column(|call| round(call, Rounding::Down, Kernel::Numeric(|r| round_row(r, Rounding::Down)))),
    "div(numeric, numeric) numeric" => Numeric(|r| r.numeric(0).divide(&r.numeric(1), 0, Rounding::TowardZero)),
    "scale(numeric) int4" => Int(|r| r.or_null(Some(r.numeric(0)).filter(Numeric::is_finite).map(|x| x.scale().into()))),
    "min_scale(numeric) int4" => Int(|r| r.or_null(Some(r.numeric(0)).filter(Numeric::is_finite).map(|x| x.trimmed().scale().into()))),
    "trim_scale(numeric) numeric" => Numeric(|r| Ok(r.numeric(0).trimmed())),
    "gcd(numeric, numeric) numeric" => Numeric(gcd),
    "lcm(numeric, numeric) numeric" => Numeric(|r| match gcd(r)? {
        common if common.is_zero() => Ok(common),
        common => {
            let multiple = r.numeric(0).divide(&common, 0, Rounding::TowardZero)?.apply(Multiply, &r.numeric(1))?;
            Ok(multiple.abs().rounded(common.scale(), Rounding::Nearest))
        }
    }),
    "factorial(int8) numeric" => Numeric(|r| match r.int(0) {
        ..0 => fail(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "factorial of a negative number is undefined"),
        count @ 0..=MAX_FACTORIAL => Numeric::from_big((1..=count).product(), 0),
        _ => Err(numeric::overflow()),
    }),
    "sqrt(numeric) numeric" => Numeric(|r| {
        let x = r.numeric(0);
        square_root(&x, result_scale(2 * x.exponent().div_euclid(4) + 1, &[&x]))
    }),
    "exp(numeric) numeric" => Numeric(|r| exponential(&r.numeric(0))),
    "ln(numeric) numeric" => Numeric(|r| natural_logarithm(&r.numeric(0))),
    "log log10(numeric) numeric" => Numeric(|r| logarithm(&10.into(), &r.numeric(0))),
    "log(numeric, numeric) numeric" => Numeric(|r| logarithm(&r.numeric(0), &r.numeric(1))),
    "power pow ^(numeric, numeric) numeric" => Numeric(|r| power(&r.numeric(0), &r.numeric(1))),
    "width_bucket(numeric, numeric, numeric, int4) int4" => Int(width_bucket),
};

#[inline(always)]
fn change_signs(call: &Call, function: impl Fn(i64) -> i64, general: Kernel) -> Result<ArrayRef> {
    match Reader::new(&call.column(0)) {
        Reader::Narrow(digits, scale) if !digits.contains(&i64::MIN) => {
            Ok(column::decimal64(simd::map(digits, function), scale, call.nulls()))
        }
        _ => call.each_row(general),
    }
}

fn round_row(r: &Row, rounding: Rounding) -> Result<Numeric> {
    Ok(r.numeric(0).rounded(r.int_or(1, 0) as i32, rounding))
}

fn round(call: &Call, rounding: Rounding, general: Kernel) -> Result<ArrayRef> {
    let scale = if call.args.len() == 1 { Some(Value::Int(0)) } else { call.constant(1) };
    if let (Reader::Narrow(digits, own), Some(Value::Int(scale @ 0..=18))) =
        (Reader::new(&call.column(0)), scale)
        && let Some(digits) = rescale(digits, own, scale as i8, rounding)
    {
        return Ok(column::decimal64(digits, scale as i8, call.nulls()));
    }
    call.each_row(general)
}

/// The digits at another scale, unless some are too large to do that quickly.
pub(crate) fn rescale(digits: &[i64], from: i8, to: i8, rounding: Rounding) -> Option<Vec<i64>> {
    let factor = i64::try_from(*POWERS_OF_TEN.get(usize::from(from.abs_diff(to)))?).ok()?;
    let bound = digits.iter().fold(0, |bits, digits| bits | digits.unsigned_abs());
    if to >= from {
        return i64::try_from(bound)
            .ok()?
            .checked_mul(factor)
            .map(|_| simd::map(digits, |digits| digits * factor));
    }
    let (if_positive, if_negative) = match rounding {
        Rounding::Nearest => (factor / 2, -(factor / 2)),
        Rounding::TowardZero => (0, 0),
        Rounding::Down => (0, 1 - factor),
        Rounding::Up => (factor - 1, 0),
    };
    let nudged = move |digits: i64| digits + if digits < 0 { if_negative } else { if_positive };
    // Floats divide faster, and a quotient of integers this small is never rounded across a whole number.
    match bound.checked_add(factor as u64)? {
        ..0x10_0000_0000_0000 => {
            Some(simd::map(digits, move |digits| (nudged(digits) as f64 / factor as f64) as i64))
        }
        bound => i64::try_from(bound).ok().map(|_| simd::map(digits, move |digits| nudged(digits) / factor)),
    }
}

fn gcd(r: &Row) -> Result<Numeric> {
    let (mut a, mut b) = (r.numeric(0), r.numeric(1));
    if !a.is_finite() || !b.is_finite() {
        return Ok(Numeric::NAN);
    }
    let scale = a.scale().max(b.scale());
    while !b.is_zero() {
        (b, a) = (a.apply(Remainder, &b)?, b);
    }
    Ok(a.abs().rounded(scale, Rounding::Nearest))
}

/// A float of the same sign that is finite if the number is.
fn likeness(x: &Numeric) -> f64 {
    if x.is_finite() { x.signum().into() } else { x.to_f64() }
}

fn width_bucket(r: &Row) -> Result<i64> {
    let (given, count) = ([0, 1, 2].map(|arg| r.numeric(arg)), r.int(3));
    let order = given[1].compare(&given[2]);
    check_buckets(given.each_ref().map(likeness), order.is_eq(), count)?;
    let [operand, low, high] = if order.is_lt() { given } else { given.map(|x| x.negated()) };
    Ok(match () {
        () if operand.compare(&low).is_lt() => 0,
        () if operand.compare(&high).is_ge() => count + 1,
        () => {
            let above = operand.apply(Subtract, &low)?.apply(Multiply, &count.into())?;
            above.divide(&high.apply(Subtract, &low)?, 0, Rounding::Down)?.to_i64().unwrap_or(0) + 1
        }
    })
}

/// The scale for a result whose first digit is at about this power of ten.
fn result_scale(exponent: i32, inputs: &[&Numeric]) -> i32 {
    inputs
        .iter()
        .map(|input| input.scale())
        .fold(SIGNIFICANT_DIGITS - exponent, i32::max)
        .min(MAX_RESULT_SCALE)
}

fn rounded(digits: &BigInt, from: i32, to: i32) -> Result<Numeric> {
    Numeric::from_big(divide_big(digits, &power_of_ten(from - to), Rounding::Nearest), to)
}

/// Rounds off the doubtful digits first, lest a result that is just halfway, as a power can be, seem to be below that.
fn rounded_inexact(digits: &BigInt, from: i32, to: i32) -> Result<Numeric> {
    let sure = to + SURE_DIGITS;
    rounded(&divide_big(digits, &power_of_ten(from - sure), Rounding::Nearest), sure, to)
}

pub(crate) fn square_root(x: &Numeric, scale: i32) -> Result<Numeric> {
    match x.signum() {
        -1 => negative_root(),
        _ if !x.is_finite() => Ok(x.clone()),
        _ if let Some(root) = estimate::square_root(x, scale) => Ok(root),
        _ => {
            let working = (scale + 1).max(x.scale() / 2 + 1);
            rounded(&x.digits_at(2 * working).sqrt(), working, scale)
        }
    }
}

/// The logarithm of a positive number, as digits at `scale`. The last few may be wrong.
fn fixed_ln(x: &Numeric, scale: i32) -> BigInt {
    let one = power_of_ten(scale);
    let of_mantissa = |mut mantissa: BigInt| {
        let (near_one, mut roots) = (&one + &one / 10, 0);
        while mantissa > near_one {
            (mantissa, roots) = ((mantissa * &one).sqrt(), roots + 1);
        }
        // ln(m) = 2 (z + z^3/3 + z^5/5 + ...), where z = (m - 1) / (m + 1).
        let mut power = (&mantissa - &one) * &one / (&mantissa + &one);
        let (square, mut sum, mut divisor) = (&power * &power / &one, BigInt::default(), 1u32);
        while power.sign() != Sign::NoSign {
            sum += &power / divisor;
            (power, divisor) = (power * &square / &one, divisor + 2);
        }
        sum << (roots + 1)
    };
    match x.exponent() {
        0 => of_mantissa(x.digits_at(scale)),
        exponent => of_mantissa(x.digits_at(scale - exponent)) + of_mantissa(&one * 10) * exponent,
    }
}

/// `e` to the power of digits at `scale`, as digits at the same scale.
fn fixed_exp(x: BigInt, scale: i32) -> BigInt {
    let one = power_of_ten(scale);
    let halvings = (x.bits() + 6).saturating_sub(one.bits());
    let (x, mut term, mut sum) = (x >> halvings, one.clone(), BigInt::default());
    for divisor in 1u32.. {
        if term.sign() == Sign::NoSign {
            break;
        }
        sum += &term;
        term = term * &x / &one / divisor;
    }
    (0..halvings).fold(sum, |power, _| &power * &power / &one)
}

fn exponential(x: &Numeric) -> Result<Numeric> {
    let estimate = x.to_f64();
    if !x.is_finite() {
        return Ok(Numeric::from_f64(estimate.exp()));
    }
    let scale = result_scale(exp_exponent(estimate), &[x]);
    estimate::exponential(x, scale).map_or_else(|| exp_at(estimate, scale, &|scale| x.digits_at(scale)), Ok)
}

/// About the power of ten of the first digit of `e` to this power.
fn exp_exponent(power: f64) -> i32 {
    /// PostgreSQL's last digit decides the scale of results near a power of ten.
    #[expect(clippy::approx_constant)]
    const ROUGH_LOG10_E: f64 = 0.434_294_481_903_252;
    (power * ROUGH_LOG10_E).clamp(-3000.0, 3000.0) as i32
}

/// The logarithm of a power, with the roundings to about eight digits from which PostgreSQL chooses the scale.
fn rough_ln_of_power(base: &Numeric, exponent: &Numeric) -> Result<f64> {
    let (logarithm, exponent) = (estimate_ln(base), exponent.to_f64());
    let unit = 10f64.powi(8 - ln_exponent(base)?);
    let rough = ((logarithm * unit).round() * exponent).round() / unit;
    Ok(if rough.is_finite() { rough } else { logarithm * exponent })
}

/// `argument` gives the digits, at any scale, of a number close to `estimate`.
fn exp_at(estimate: f64, scale: i32, argument: &dyn Fn(i32) -> BigInt) -> Result<Numeric> {
    if estimate.abs() >= MAX_EXPONENT {
        return if estimate > 0.0 {
            Err(numeric::overflow())
        } else {
            Ok(Numeric::from_scaled(0, scale as i16))
        };
    }
    let working = scale + (estimate * LOG10_E).max(0.0) as i32 + SPARE_DIGITS;
    rounded_inexact(&fixed_exp(argument(working), working), working, scale)
}

fn estimate_ln(x: &Numeric) -> f64 {
    let exponent = x.exponent();
    if exponent.abs() > 300
        && let Ok(mantissa) = Numeric::from_big(x.digits_at(17 - exponent), 17)
    {
        return mantissa.to_f64().ln() + f64::from(exponent) * LN_10;
    }
    match x.apply(Subtract, &Numeric::ONE).map(|excess| excess.to_f64()) {
        Ok(excess) if excess.abs() < 0.5 => excess.ln_1p(),
        _ => x.to_f64().ln(),
    }
}

/// About the power of ten of the first digit of the number's logarithm.
fn ln_exponent(x: &Numeric) -> Result<i32> {
    let excess = x.apply(Subtract, &Numeric::ONE)?;
    let near_one = excess.abs().compare(&Numeric::from_scaled(1, 1)).is_le();
    Ok(if near_one { excess.exponent() } else { estimate_ln(x).abs().log10() as i32 })
}

fn natural_logarithm(x: &Numeric) -> Result<Numeric> {
    logarithm_of(likeness(x))?;
    if !x.is_finite() {
        return Ok(x.clone());
    }
    let scale = result_scale(ln_exponent(x)?, &[x]);
    let exact = || rounded_inexact(&fixed_ln(x, scale + SPARE_DIGITS), scale + SPARE_DIGITS, scale);
    estimate::natural_logarithm(x, scale).map_or_else(exact, Ok)
}

fn logarithm(base: &Numeric, x: &Numeric) -> Result<Numeric> {
    if base.is_nan() || x.is_nan() {
        return Ok(Numeric::NAN);
    }
    logarithm_of(likeness(base)).and(logarithm_of(likeness(x)))?;
    match (base.is_finite(), x.is_finite()) {
        (true, true) => {}
        (true, false) => return Ok(x.clone()),
        (false, _) => return x.apply(Divide, base),
    }
    let (top, bottom) = (ln_exponent(x)?, ln_exponent(base)?);
    let scale = result_scale(top - bottom, &[base, x]);
    if let Some(result) = estimate::logarithm(base, x, scale) {
        return Ok(result);
    }
    let working = scale + 2 * (-bottom).clamp(0, MAX_RESULT_SCALE) + SPARE_DIGITS;
    let [top, bottom] = [x, base].map(|number| Numeric::from_big(fixed_ln(number, working), 0));
    Ok(top?.divide(&bottom?, scale + SURE_DIGITS, Rounding::Nearest)?.rounded(scale, Rounding::Nearest))
}

/// The whole product, if it has few digits.
fn small_power(base: &Numeric, count: i32) -> Option<Numeric> {
    let ((digits, scale), count) = (base.to_scaled()?, u8::try_from(count).ok()?);
    Some(Numeric::from_scaled(digits.checked_pow(count.into())?, scale.checked_mul(count.into())?))
}

fn power(base: &Numeric, exponent: &Numeric) -> Result<Numeric> {
    if !base.is_finite() || !exponent.is_finite() {
        return super::math::power(base.to_f64(), exponent.to_f64()).map(Numeric::from_f64);
    }
    let whole = exponent.trimmed().scale() == 0;
    check_power(likeness(base), likeness(exponent), whole)?;
    let count = exponent.to_i64().and_then(|count| i32::try_from(count).ok()).filter(|_| whole);
    let integer_scale = result_scale(0, &[base]);
    if let Some(exact) = count.and_then(|count| small_power(base, count)) {
        return Ok(exact.rounded(integer_scale, Rounding::Nearest));
    }
    if let Some(result) = count.and_then(|count| estimate::integer_power(base, count, integer_scale)) {
        return Ok(result);
    }
    if let Some(count) = count
        && (base.digits().bits() + 4 * base.scale() as u64) * u64::from(count.unsigned_abs())
            <= MAX_EXACT_POWER_BITS
    {
        let [digits, unit] =
            [base.digits(), power_of_ten(base.scale())].map(|part| part.pow(count.unsigned_abs()));
        let (top, bottom) = if count < 0 { (unit, digits) } else { (digits, unit) };
        return Numeric::from_big(
            divide_big(&(top * power_of_ten(integer_scale)), &bottom, Rounding::Nearest),
            integer_scale,
        );
    }
    if base.is_zero() {
        return Ok(Numeric::from_scaled(0, SIGNIFICANT_DIGITS as i16));
    }
    let size = base.abs();
    let estimate =
        Some(estimate_ln(&size) * exponent.to_f64()).filter(|estimate| !estimate.is_nan()).unwrap_or(0.0);
    let scale = match count {
        Some(_) => integer_scale,
        None => result_scale(exp_exponent(rough_ln_of_power(&size, exponent)?), &[base, exponent]),
    };
    if let Some(result) = estimate::power(base, exponent, scale) {
        return Ok(result);
    }
    let logarithm = |scale| {
        let more = exponent.exponent().clamp(0, MAX_RESULT_SCALE) + 1;
        fixed_ln(&size, scale + more) * exponent.digits() / power_of_ten(more + exponent.scale())
    };
    let mut result = exp_at(estimate, scale + 2, &logarithm)?;
    // Powers of numbers near 1 are often all but halfway, and only far more digits tell on which side.
    if result.digits() % 100 == 50.into() {
        result = exp_at(estimate, 2 * scale + SPARE_DIGITS, &logarithm)?;
    }
    let result = result.rounded(scale, Rounding::Nearest);
    Ok(if base.signum() < 0 && exponent.digits_at(0).bit(0) { result.negated() } else { result })
}
