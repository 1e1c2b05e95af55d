//! Division of short numerics in floats, which vectors can divide. Every step is exact: all values are integers
//! below 2^53, or products that a fused multiply-add splits into two floats.

use super::POWERS_OF_TEN;
use super::arithmetic::QUOTIENT_DIGITS;
use crate::simd;
use crate::view_builder::INLINE_BYTES;

/// Operands have at most this many bits, so that they stay exact when their last group is filled.
const OPERAND_BITS: u32 = 42;
/// Below this, what rounding a scaled dividend loses has fewer than 50 bits.
const MAX_DIVIDEND: f64 = 1e30;
/// A view has room for 80 bits.
const MAX_QUOTIENT: f64 = 5e23;
/// Added to a float, it leaves that integer in the low bits.
const ALIGNER: f64 = (3u64 << 51) as f64;

/// How digits at a scale fall into groups of four.
#[derive(Clone, Copy)]
struct Grouping {
    /// Fills the last group.
    padding: f64,
    fraction_groups: f64,
}

impl Grouping {
    fn of(scale: i8) -> Grouping {
        let padding = (-scale).rem_euclid(4);
        let fraction_groups = f64::from((scale + padding) / 4);
        Grouping { padding: POWERS_OF_TEN[padding as usize] as f64, fraction_groups }
    }

    /// The position and the value of the first digit in base 10,000.
    #[inline(always)]
    fn first_group(self, magnitude: f64) -> (f64, f64) {
        let (padded, mut unit, mut groups) = (magnitude * self.padding, 1.0, 0.0);
        for (power, below) in [(1e4, 1.0), (1e8, 2.0), (1e12, 3.0)] {
            (unit, groups) = if padded >= power { (power, below) } else { (unit, groups) };
        }
        (if magnitude == 0.0 { 0.0 } else { groups - self.fraction_groups }, (padded / unit).floor())
    }
}

/// The view of each quotient's stored form, unless some row is too large for this method or divides by zero.
pub fn views((left, left_scale): (&[i64], i8), (right, right_scale): (&[i64], i8)) -> Option<Vec<u128>> {
    let (rows, right) = (left.len(), &right[..left.len()]);
    let groupings = [left_scale, right_scale].map(Grouping::of);
    let (least, shift) = (f64::from(left_scale.max(right_scale)), f64::from(right_scale - left_scale));
    let (mut scales, mut highs, mut lows) = (vec![0.0; rows], vec![0.0; rows], vec![0.0; rows]);
    // In one loop, each row would be a chain of steps too long for the processor to overlap with the next.
    simd::run(
        #[inline(always)]
        move || {
            let (scales, highs, lows, mut doubt) =
                (&mut scales[..rows], &mut highs[..rows], &mut lows[..rows], 0);
            for row in 0..rows {
                let scale = scale_of(to_float(left[row]).abs(), to_float(right[row]).abs(), groupings);
                scales[row] = if scale > least { scale } else { least };
                doubt |= excess(left[row]) | excess(right[row]);
            }
            for row in 0..rows {
                let (top, bottom) = (to_float(left[row]), to_float(right[row]));
                let (high, low, fits) = divide(top.abs(), bottom.abs(), scales[row] + shift);
                let sign = 1f64.copysign(top * bottom);
                (highs[row], lows[row]) = (high * sign, low * sign);
                doubt |= u64::from(!fits);
            }
            let views = simd::generate(
                rows,
                #[inline(always)]
                |row| view(highs[row], lows[row], scales[row]),
            );
            (doubt == 0).then_some(views)
        },
    )
}

/// Not zero if the operand is too large.
#[inline(always)]
fn excess(operand: i64) -> u64 {
    (operand as u64).wrapping_add(1 << OPERAND_BITS) >> (OPERAND_BITS + 1)
}

#[inline(always)]
fn to_float(integer: i64) -> f64 {
    f64::from_bits(ALIGNER.to_bits().wrapping_add(integer as u64)) - ALIGNER
}

#[inline(always)]
fn to_bits(integer: f64) -> u64 {
    (integer + ALIGNER).to_bits().wrapping_sub(ALIGNER.to_bits())
}

#[inline(always)]
fn scale_of(top: f64, bottom: f64, groupings: [Grouping; 2]) -> f64 {
    let ((top_weight, top), (bottom_weight, bottom)) =
        (groupings[0].first_group(top), groupings[1].first_group(bottom));
    f64::from(QUOTIENT_DIGITS) - 4.0 * (top_weight - bottom_weight - if top <= bottom { 1.0 } else { 0.0 })
}

/// The rounded `top * 10^places / bottom` as a sum of two integers, and whether that is sure.
#[inline(always)]
fn divide(top: f64, bottom: f64, places: f64) -> (f64, f64, bool) {
    let is_long = places >= 16.0;
    let (mut left, mut power) = (if is_long { places - 16.0 } else { places }, 1.0);
    for (step, factor) in [(8.0, 1e8), (4.0, 1e4), (2.0, 1e2), (1.0, 1e1)] {
        (left, power) = if left >= step { (left - step, power * factor) } else { (left, power) };
    }
    let (top, power) = if is_long { (top * power, 1e16) } else { (top, power) };
    let dividend = top * power;
    let high = (dividend / bottom).floor();
    let remainder = high.mul_add(-bottom, dividend) + top.mul_add(power, -dividend);
    let low = ((remainder + 0.5 * bottom) / bottom).floor();
    (high, low, (left == 0.0) & (dividend < MAX_DIVIDEND) & (high < MAX_QUOTIENT))
}

/// A view that holds the scale and `high + low`.
#[inline(always)]
fn view(high: f64, low: f64, scale: f64) -> u128 {
    const WORD: f64 = (1u64 << 32) as f64;
    let upper = (high / WORD).floor();
    let lower = upper.mul_add(-WORD, high) + low;
    let carry = (lower / WORD).floor();
    let (upper, lower) = (to_bits(upper + carry), to_bits(carry.mul_add(-WORD, lower)));
    u128::from(upper << 16 | lower >> 16) << 64
        | u128::from(lower << 48 | to_bits(scale) << 32 | INLINE_BYTES as u64)
}
