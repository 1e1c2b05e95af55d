//! Roots, logarithms and powers in pairs of floats, which carry about 31 digits (Dekker, "A Floating-Point Technique for
//! Extending the Available Precision", 1971).
//!
//! Each function gives the correctly rounded result, or `None` if its error might reach the last digit.

use std::ops::{Add, Div, Mul, Sub};

use damson_types::Numeric;
use damson_types::numeric::POWERS_OF_TEN;

/// A bound on the relative error of each function here, with a hundredfold to spare.
const ERROR: f64 = 1e-28;
/// Past this, a power of `e` needs more digits than a pair has.
const MAX_EXPONENT: f64 = 50.0;
const LN_2: Pair = Pair(std::f64::consts::LN_2, 2.319_046_813_846_299_6e-17);

pub fn square_root(x: &Numeric, scale: i32) -> Option<Numeric> {
    let x = Pair::of(x).filter(|x| x.0 > 0.0)?;
    let guess = Pair(x.0.sqrt(), 0.0);
    let root = guess + Pair((x - guess * guess).0 / (2.0 * guess.0), 0.0);
    root.rounded(ERROR * root.0, scale)
}

pub fn exponential(x: &Numeric, scale: i32) -> Option<Numeric> {
    Pair::of(x).and_then(|x| exp_rounded(x, ERROR * x.0.abs(), scale))
}

pub fn natural_logarithm(x: &Numeric, scale: i32) -> Option<Numeric> {
    ln(x).and_then(|(logarithm, error)| logarithm.rounded(error, scale))
}

pub fn logarithm(base: &Numeric, x: &Numeric, scale: i32) -> Option<Numeric> {
    let ((top, top_error), (bottom, bottom_error)) = (ln(x)?, ln(base)?);
    let quotient = top / bottom;
    quotient.rounded((top_error + bottom_error * quotient.0.abs()) / bottom.0.abs(), scale)
}

pub fn power(base: &Numeric, exponent: &Numeric, scale: i32) -> Option<Numeric> {
    let ((logarithm, error), exponent) = (ln(base)?, Pair::of(exponent)?);
    exp_rounded(logarithm * exponent, error * exponent.0.abs(), scale)
}

pub fn integer_power(base: &Numeric, count: i32, scale: i32) -> Option<Numeric> {
    let (base, one, times) = (Pair::of(base)?, Pair(1.0, 0.0), count.unsigned_abs());
    let step =
        |power: Pair, bit: u32| if times >> bit & 1 == 1 { power * power * base } else { power * power };
    let product = (0..u32::BITS - times.leading_zeros()).rev().fold(one, step);
    let power = if count < 0 { one / product } else { product };
    power.rounded(ERROR * f64::from(times) * power.0.abs(), scale)
}

/// `x` may be off by `error`.
fn exp_rounded(x: Pair, error: f64, scale: i32) -> Option<Numeric> {
    let power = (x.0.abs() < MAX_EXPONENT).then(|| x.exp())?;
    power.rounded((ERROR + error) * power.0, scale)
}

/// With a bound on its error. One step of Newton's method, to the second order, corrects the float's logarithm.
fn ln(x: &Numeric) -> Option<(Pair, f64)> {
    let x = Pair::of(x).filter(|x| x.0 > 0.0)?;
    let guess = x.0.ln();
    let excess = x * Pair(-guess, 0.0).exp() - Pair(1.0, 0.0);
    Some((Pair(guess, -excess.0 * excess.0 / 2.0) + excess, ERROR * guess.abs().max(1.0)))
}

/// The sum of a float and a far smaller one.
#[derive(Clone, Copy)]
struct Pair(f64, f64);

impl Pair {
    fn of(x: &Numeric) -> Option<Pair> {
        let (digits, scale) = x.to_scaled()?;
        Some(Pair::of_integer(digits) / Pair::of_integer(*POWERS_OF_TEN.get(scale as usize)?))
    }

    fn of_integer(integer: i128) -> Pair {
        Pair(integer as f64, (integer - integer as f64 as i128) as f64)
    }

    /// Exactly.
    fn sum(a: f64, b: f64) -> Pair {
        let sum = a + b;
        let from_b = sum - a;
        Pair(sum, (a - (sum - from_b)) + (b - from_b))
    }

    /// Like `sum`, but quicker, if the first is the larger.
    fn corrected(large: f64, small: f64) -> Pair {
        let sum = large + small;
        Pair(sum, small - (sum - large))
    }

    /// Takes out a power of two, sums the series for a small part of the rest, and squares that back up.
    fn exp(self) -> Pair {
        const HALVINGS: i32 = 6;
        const TERMS: u32 = 11;
        let twos = (self.0 / LN_2.0).round();
        let small = (self - LN_2 * Pair(twos, 0.0)) * Pair(0.5f64.powi(HALVINGS), 0.0);
        // The terms are multiplied by the last one's factorial, which makes their coefficients whole.
        let (mut series, mut coefficient) = (small, 1.0);
        for term in (2..=TERMS).rev() {
            coefficient *= f64::from(term);
            series = (series + Pair(coefficient, 0.0)) * small;
        }
        let square = |less_one: Pair, _| less_one * (less_one + Pair(2.0, 0.0));
        let less_one = (0..HALVINGS).fold(series / Pair(coefficient, 0.0), square);
        (less_one + Pair(1.0, 0.0)) * Pair(2f64.powi(twos as i32), 0.0)
    }

    /// Unless some number within `error` of it would round otherwise.
    fn rounded(self, error: f64, scale: i32) -> Option<Numeric> {
        let unit = Pair::of_integer(*POWERS_OF_TEN.get(scale as usize)?);
        let digits = self * unit;
        let whole = digits.0.round();
        let rest = digits.0 - whole + digits.1;
        // The rest is only a float, with an error of its own.
        let is_sure = (rest - rest.round()).abs() + error * unit.0 < 0.499;
        is_sure.then(|| Numeric::from_scaled(whole as i128 + rest.round() as i128, scale as i16))
    }
}

impl Add for Pair {
    type Output = Pair;

    fn add(self, other: Pair) -> Pair {
        let Pair(high, low) = Pair::sum(self.0, other.0);
        Pair::sum(high, low + self.1 + other.1)
    }
}

impl Sub for Pair {
    type Output = Pair;

    fn sub(self, other: Pair) -> Pair {
        self.add(Pair(-other.0, -other.1))
    }
}

impl Mul for Pair {
    type Output = Pair;

    fn mul(self, other: Pair) -> Pair {
        let high = self.0 * other.0;
        Pair::corrected(high, self.0.mul_add(other.0, -high) + (self.0 * other.1 + self.1 * other.0))
    }
}

impl Div for Pair {
    type Output = Pair;

    fn div(self, other: Pair) -> Pair {
        let high = self.0 / other.0;
        Pair::corrected(high, (self - other * Pair(high, 0.0)).0 / other.0)
    }
}
