//! Functions of integers and floats.

use std::f64::consts::PI;
use std::ops::RangeInclusive;

use damson_types::builder::{float_column, integer_column};
use damson_types::numeric::division_by_zero;
use damson_types::text::number::integer_range;
use damson_types::{ArrayRef, Result, SqlState, Type, column, simd};

use super::kernel::functions;
use super::row::floats;
use super::{Call, Function, Kernel, Row};
use crate::errors::{fail, float_out_of_range, out_of_range};
use crate::resolve;

const RADIANS_PER_DEGREE: f64 = PI / 180.0;
const POSITIVE: RangeInclusive<f64> = f64::MIN_POSITIVE..=f64::MAX;

pub const LIST: &[Function] = functions! {
    "+($) $ for int2 int4 int8 float4 float8 numeric" => Rewrite(|mut args| Ok(args.remove(0))),
    "-($) $ for int2 int4 int8" => Column(|call| change_signs(call, i64::wrapping_neg)),
    "abs @($) $ for int2 int4 int8" => Column(|call| change_signs(call, i64::wrapping_abs)),
    "-($) $ for float4 float8" => Column(|call| map_floats(call, |x| -x)),
    "abs @($) $ for float4 float8" => Column(|call| map_floats(call, f64::abs)),
    "mod($, $) $ for int2 int4 int8 numeric" => Rewrite(|args| resolve::operator("%", args)),
    "&($, $) $ for int2 int4 int8" => Column(|call| call.integer_result(call.zip_integers(|a, b| a & b))),
    "|($, $) $ for int2 int4 int8" => Column(|call| call.integer_result(call.zip_integers(|a, b| a | b))),
    "#($, $) $ for int2 int4 int8" => Column(|call| call.integer_result(call.zip_integers(|a, b| a ^ b))),
    "~($) $ for int2 int4 int8" => Int(|r| Ok(!r.int(0))),
    "<<($, int4) $ for int2 int4 int8" => Int(|r| Ok(match r.ty(0) {
        Type::Int8 => r.int(0) << shift(r),
        Type::Int4 => ((r.int(0) << shift(r)) as i32).into(),
        _ => ((r.int(0) << shift(r)) as i16).into(),
    })),
    ">>($, int4) $ for int2 int4 int8" => Int(|r| Ok(r.int(0) >> shift(r))),
    "gcd($, $) $ for int4 int8" => Int(|r| gcd(r).try_into().map_err(|_| out_of_range(r.ty(0)))),
    "lcm($, $) $ for int4 int8" => Int(|r| {
        let product = u128::from(r.int(0).unsigned_abs() / gcd(r).max(1)) * u128::from(r.int(1).unsigned_abs());
        product.try_into().map_err(|_| out_of_range(r.ty(0)))
    }),
    "pi() float8" => Float(|_| Ok(PI)),
    "ceil ceiling(float8) float8" => Column(|call| map_floats(call, f64::ceil)),
    "floor(float8) float8" => Column(|call| map_floats(call, f64::floor)),
    "round(float8) float8" => Column(|call| map_floats(call, f64::round_ties_even)),
    "trunc(float8) float8" => Column(|call| map_floats(call, f64::trunc)),
    "sign(float8) float8" => Column(|call| map_floats(call, |x| f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)))),
    "sqrt |/(float8) float8" => Column(|call| {
        map_within(call, 0.0..=f64::MAX, f64::sqrt, |r| if r.float(0) < 0.0 { negative_root() } else { Ok(r.float(0).sqrt()) })
    }),
    "cbrt ||/(float8) float8" => Float(|r| Ok(r.float(0).cbrt())),
    "exp(float8) float8" => Column(|call| {
        map_within(call, -700.0..=700.0, f64::exp, |r| checked(r.float(0).exp(), r.float(0).is_infinite(), r.float(0).is_infinite()))
    }),
    "ln(float8) float8" => Column(|call| map_within(call, POSITIVE, f64::ln, |r| logarithm_of(r.float(0)).map(f64::ln))),
    "log log10(float8) float8" => Column(|call| {
        map_within(call, POSITIVE, f64::log10, |r| logarithm_of(r.float(0)).map(f64::log10))
    }),
    "power pow ^(float8, float8) float8" => Float(|r| power(r.float(0), r.float(1))),
    "degrees(float8) float8" => Float(|r| checked(r.float(0) / RADIANS_PER_DEGREE, r.float(0).is_infinite(), true)),
    "radians(float8) float8" => Float(|r| checked(r.float(0) * RADIANS_PER_DEGREE, true, r.float(0) == 0.0)),
    "sin(float8) float8" => Float(|r| within(r, f64::MAX).map(f64::sin)),
    "cos(float8) float8" => Float(|r| within(r, f64::MAX).map(f64::cos)),
    "tan(float8) float8" => Float(|r| within(r, f64::MAX).map(f64::tan)),
    "cot(float8) float8" => Float(|r| within(r, f64::MAX).map(|x| 1.0 / x.tan())),
    "asin(float8) float8" => Float(|r| within(r, 1.0).map(f64::asin)),
    "acos(float8) float8" => Float(|r| within(r, 1.0).map(f64::acos)),
    "atan(float8) float8" => Float(|r| Ok(r.float(0).atan())),
    "atan2(float8, float8) float8" => Float(|r| Ok(r.float(0).atan2(r.float(1)))),
    "sind(float8) float8" => Float(|r| within(r, f64::MAX).map(|x| sine_and_cosine(x).0)),
    "cosd(float8) float8" => Float(|r| within(r, f64::MAX).map(|x| sine_and_cosine(x).1)),
    "tand(float8) float8" => Float(|r| within(r, f64::MAX).map(sine_and_cosine).map(|(sin, cos)| tangent(sin, cos))),
    "cotd(float8) float8" => Float(|r| within(r, f64::MAX).map(sine_and_cosine).map(|(sin, cos)| tangent(cos, sin))),
    "asind(float8) float8" => Float(|r| within(r, 1.0).map(arcsine_degrees)),
    "acosd(float8) float8" => Float(|r| within(r, 1.0).map(|x| 90.0 - arcsine_degrees(x))),
    "atand(float8) float8" => Float(|r| Ok(r.float(0).atan() / 1f64.atan() * 45.0)),
    "atan2d(float8, float8) float8" => Float(|r| Ok(r.float(0).atan2(r.float(1)) / 1f64.atan() * 45.0)),
    "sinh(float8) float8" => Float(|r| Ok(r.float(0).sinh())),
    "cosh(float8) float8" => Float(|r| Ok(r.float(0).cosh())),
    "tanh(float8) float8" => Float(|r| Ok(r.float(0).tanh())),
    // Those of the standard library overflow for large arguments, and lose digits near 1 and -1.
    "asinh(float8) float8" => Float(|r| Ok(libm::asinh(r.float(0)))),
    "acosh(float8) float8" => Float(|r| if r.float(0) < 1.0 { outside_domain() } else { Ok(libm::acosh(r.float(0))) }),
    "atanh(float8) float8" => Float(|r| within(r, 1.0).map(libm::atanh)),
    "width_bucket(float8, float8, float8, int4) int4" => Int(width_bucket),
};

#[inline(always)]
fn map_floats(call: &Call, function: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    Ok(float_column(simd::map(&floats(&call.column(0)), function), call.result.layout(), call.nulls()))
}

/// Only the type's least value has no opposite.
#[inline(always)]
fn change_signs(call: &Call, function: impl Fn(i64) -> i64) -> Result<ArrayRef> {
    let (input, least) = (call.column(0), *integer_range(call.result).start());
    let values = column::integers(&input).unwrap_or_default();
    if simd::test(&values, |value| value == least).set_indices().any(|row| input.is_valid(row)) {
        return Err(out_of_range(call.result));
    }
    Ok(integer_column(simd::map(&values, function), call.result.layout(), call.nulls()))
}

/// Runs `function` if all rows are in a range where it cannot fail, and otherwise `careful`.
#[inline(always)]
fn map_within(
    call: &Call,
    safe: RangeInclusive<f64>,
    function: impl Fn(f64) -> f64,
    careful: fn(&Row) -> Result<f64>,
) -> Result<ArrayRef> {
    match floats(&call.args[0].values)
        .iter()
        .fold(true, |all, x| all & (safe.start() <= x) & (x <= safe.end()))
    {
        true => map_floats(call, function),
        false => call.each_row(Kernel::Float(careful)),
    }
}

pub(super) fn negative_root<T>() -> Result<T> {
    fail(SqlState::INVALID_ARGUMENT_FOR_POWER_FUNCTION, "cannot take square root of a negative number")
}

/// The processor uses only the low bits of a count, and PostgreSQL shows that.
fn shift(r: &Row) -> i64 {
    r.int(1) & if *r.ty(0) == Type::Int8 { 63 } else { 31 }
}

fn gcd(r: &Row) -> u64 {
    let (mut a, mut b) = (r.int(0).unsigned_abs(), r.int(1).unsigned_abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

#[inline]
fn checked(result: f64, may_be_infinite: bool, may_be_zero: bool) -> Result<f64> {
    match result {
        _ if result.is_infinite() && !may_be_infinite => Err(float_out_of_range("overflow")),
        _ if result == 0.0 && !may_be_zero => Err(float_out_of_range("underflow")),
        _ => Ok(result),
    }
}

#[inline]
pub(super) fn logarithm_of(x: f64) -> Result<f64> {
    if x <= 0.0 {
        let what = if x == 0.0 { "zero" } else { "a negative number" };
        return fail(SqlState::INVALID_ARGUMENT_FOR_LOGARITHM, format!("cannot take logarithm of {what}"));
    }
    Ok(x)
}

#[inline]
pub(super) fn check_power(base: f64, exponent: f64, whole_exponent: bool) -> Result<()> {
    let problem = match () {
        () if base == 0.0 && exponent < 0.0 => "zero raised to a negative power is undefined",
        () if base < 0.0 && !whole_exponent => {
            "a negative number raised to a non-integer power yields a complex result"
        }
        () => return Ok(()),
    };
    fail(SqlState::INVALID_ARGUMENT_FOR_POWER_FUNCTION, problem)
}

pub(super) fn power(base: f64, exponent: f64) -> Result<f64> {
    check_power(base, exponent, base >= 0.0 || exponent.is_nan() || exponent.floor() == exponent)?;
    let infinite = base.is_infinite() || exponent.is_infinite();
    checked(base.powf(exponent), infinite, infinite || base == 0.0)
}

fn outside_domain<T>() -> Result<T> {
    fail(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "input is out of range")
}

#[inline]
fn within(r: &Row, limit: f64) -> Result<f64> {
    if r.float(0).abs() > limit { outside_domain() } else { Ok(r.float(0)) }
}

/// Exact at multiples of 30 degrees where the answer is rational.
fn sine_and_cosine(degrees: f64) -> (f64, f64) {
    let near_zero = |x: f64| (x * RADIANS_PER_DEGREE).sin() / (30.0 * RADIANS_PER_DEGREE).sin() / 2.0;
    let near_one = |x: f64| {
        1.0 - (1.0 - (x * RADIANS_PER_DEGREE).cos()) / (1.0 - (60.0 * RADIANS_PER_DEGREE).cos()) / 2.0
    };
    let turn = (degrees % 360.0).abs();
    let half = if turn > 180.0 { 360.0 - turn } else { turn };
    let angle = if half > 90.0 { 180.0 - half } else { half };
    let sine = if angle <= 30.0 { near_zero(angle) } else { near_one(90.0 - angle) };
    let cosine = if angle <= 60.0 { near_one(angle) } else { near_zero(90.0 - angle) };
    (
        if (degrees < 0.0) != (turn > 180.0) { -sine } else { sine } + 0.0,
        if half > 90.0 { -cosine } else { cosine },
    )
}

fn tangent(sine: f64, cosine: f64) -> f64 {
    let (sine_45, cosine_45) = sine_and_cosine(45.0);
    sine / cosine / (sine_45 / cosine_45) + 0.0
}

fn arcsine_degrees(x: f64) -> f64 {
    let size = x.abs();
    (if size <= 0.5 { size.asin() / 0.5f64.asin() * 30.0 } else { 90.0 - size.acos() / 0.5f64.acos() * 60.0 })
        .copysign(x)
}

/// Checks the arguments of `width_bucket`, given as floats of the same kind.
pub(super) fn check_buckets([operand, low, high]: [f64; 3], same_bounds: bool, count: i64) -> Result<()> {
    let problem = match () {
        () if count <= 0 => "count must be greater than zero",
        () if operand.is_nan() || low.is_nan() || high.is_nan() => {
            "operand, lower bound, and upper bound cannot be NaN"
        }
        () if low.is_infinite() || high.is_infinite() => "lower and upper bounds must be finite",
        () if same_bounds => "lower bound cannot equal upper bound",
        () => return Ok(()),
    };
    fail(SqlState::INVALID_ARGUMENT_FOR_WIDTH_BUCKET_FUNCTION, problem)
}

fn width_bucket(r: &Row) -> Result<i64> {
    let (given, count) = ([r.float(0), r.float(1), r.float(2)], r.int(3));
    check_buckets(given, given[1] == given[2], count)?;
    let [operand, low, high] = if given[1] < given[2] { given } else { given.map(|x| -x) };
    Ok(match operand {
        _ if operand < low => 0,
        _ if operand >= high => count + 1,
        _ => ((count as f64 * (operand - low) / (high - low)) as i64).min(count - 1) + 1,
    })
}

#[inline]
pub(crate) fn nonzero(divisor: f64) -> Result<f64> {
    if divisor == 0.0 { Err(division_by_zero()) } else { Ok(divisor) }
}
