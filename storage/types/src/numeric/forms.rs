//! A numeric as text, as a float, in PostgreSQL's binary form and in our stored form.

use std::fmt;

use super::{BigInt, Form, MAX_SCALE, MAX_WHOLE_DIGITS, Numeric, POWERS_OF_TEN, Rounding, overflow};
use crate::{Error, Result, SqlState, text};

/// In the stored form these take the place of the scale.
const STORED_NAN: i16 = -1;
const STORED_INFINITY: i16 = -2;
const STORED_NEGATIVE_INFINITY: i16 = -3;

const WIRE_NEGATIVE: u16 = 0x4000;
const WIRE_NAN: u16 = 0xc000;
const WIRE_INFINITY: u16 = 0xd000;
const WIRE_NEGATIVE_INFINITY: u16 = 0xf000;

impl Numeric {
    pub fn parse(input: &str) -> Result<Numeric> {
        let invalid = || text::invalid("numeric", input);
        let trimmed = text::trim(input);
        let (negative, unsigned) = text::split_sign(trimmed);
        if unsigned.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return match unsigned.to_ascii_lowercase().as_str() {
                "nan" if unsigned.len() == trimmed.len() => Ok(Numeric::NAN),
                "inf" | "infinity" => Ok(Numeric::infinity(negative)),
                _ => Err(invalid()),
            };
        }
        let (whole, rest) = text::split_digits(unsigned);
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), text::split_digits);
        let exponent = match rest.strip_prefix(['e', 'E']) {
            _ if whole.is_empty() && fraction.is_empty() => return Err(invalid()),
            Some(exponent) => text::trim(exponent).parse::<i64>().map_err(|_| invalid())?,
            None if rest.is_empty() => 0,
            None => return Err(invalid()),
        };
        let whole = whole.trim_start_matches('0');
        let scale = (fraction.len() as i64).saturating_sub(exponent);
        let digits = whole.bytes().chain(fraction.bytes());
        if whole.len() + fraction.len() <= 38 && (0..=MAX_SCALE.into()).contains(&scale) {
            let digits = digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
            return Ok(Numeric::small(if negative { -digits } else { digits }, scale as i16));
        }
        if whole.len() + fraction.len() > (MAX_WHOLE_DIGITS + MAX_SCALE) as usize {
            return Err(overflow());
        }
        let digits = BigInt::parse_bytes(&digits.collect::<Vec<u8>>(), 10).unwrap_or_default();
        Numeric::from_big(if negative { -digits } else { digits }, scale.try_into().map_err(|_| overflow())?)
    }

    pub fn write_text(&self, out: &mut Vec<u8>) {
        match (&self.0, self.to_scaled()) {
            (_, Some((digits, scale))) => write_scaled(digits, scale as usize, out),
            (Form::NaN, _) => out.extend(b"NaN"),
            (Form::Infinity, _) => out.extend(b"Infinity"),
            (Form::NegativeInfinity, _) => out.extend(b"-Infinity"),
            _ => place_point(&self.digits().to_string(), self.scale() as usize, out),
        }
    }

    /// The nearest float, which is infinite if the number is too large.
    #[inline]
    pub fn to_f64(&self) -> f64 {
        match self.to_scaled() {
            // Both operands are exact, so the quotient is rounded once.
            Some((digits, scale @ ..=18)) if digits.unsigned_abs() <= 1 << 53 => {
                digits as i64 as f64 / POWERS_OF_TEN[scale as usize] as i64 as f64
            }
            _ => self.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    /// Keeps 15 significant digits, as PostgreSQL does.
    pub fn from_f64(float: f64) -> Numeric {
        Numeric::from_float(float, 15)
    }

    pub fn from_float(float: f64, significant_digits: usize) -> Numeric {
        if let Some(short) = Numeric::from_short_float(float, significant_digits) {
            return short;
        }
        let printed = format!("{float:.*e}", significant_digits - 1);
        Numeric::parse(&printed).map_or(Numeric::NAN, |number| number.trimmed())
    }

    /// Scaling by an exact power of ten errs by less than the distance to a tie, unless the product is a tie.
    fn from_short_float(float: f64, significant_digits: usize) -> Option<Numeric> {
        let least = POWERS_OF_TEN[significant_digits - 1] as i64 as f64;
        let (mut scale, mut power) = (0, 1.0);
        while scale < 22 && float.abs() * power < least {
            (scale, power) = (scale + 1, power * 10.0);
        }
        let scaled = float.abs() * power;
        let (whole, in_range) = (scaled as i64, (least..10.0 * least).contains(&scaled) || float == 0.0);
        let fraction = scaled - whole as f64;
        let digits = i128::from(whole) + i128::from(fraction > 0.5);
        (in_range && fraction != 0.5)
            .then(|| Numeric::small(if float < 0.0 { -digits } else { digits }, scale).trimmed())
    }

    /// The stored form: a little-endian 16-bit scale, then the fewest bytes of two's complement.
    pub fn write_stored(&self, out: &mut Vec<u8>) {
        let scale = match self.0 {
            Form::NaN => STORED_NAN,
            Form::Infinity => STORED_INFINITY,
            Form::NegativeInfinity => STORED_NEGATIVE_INFINITY,
            _ => self.scale() as i16,
        };
        out.extend(scale.to_le_bytes());
        if let Some((digits, _)) = self.to_scaled() {
            let spare_bits = (digits ^ (digits >> 127)).leading_zeros() as usize - 1;
            out.extend(digits.to_le_bytes());
            out.truncate(out.len() - spare_bits / 8);
        } else if let Form::Large { digits, .. } = &self.0 {
            out.extend_from_slice(digits);
        }
    }

    #[inline]
    pub fn from_stored(bytes: &[u8]) -> Numeric {
        let Some((scale, digits)) = bytes.split_first_chunk() else { return Numeric::ZERO };
        match (i16::from_le_bytes(*scale), digits) {
            (STORED_INFINITY, _) => Numeric::infinity(false),
            (STORED_NEGATIVE_INFINITY, _) => Numeric::infinity(true),
            (..0, _) | (_, []) => Numeric::NAN,
            (scale, [rest @ .., top]) if rest.len() < 16 => {
                let digits =
                    rest.iter().rev().fold(i128::from(*top as i8), |sum, byte| sum << 8 | i128::from(*byte));
                Numeric::from_scaled(digits, scale)
            }
            (scale, _) => Numeric(Form::Large { digits: digits.into(), scale }),
        }
    }

    /// PostgreSQL's form: a count of groups of four digits, the first one's weight, sign, scale, the groups.
    pub fn write_binary(&self, out: &mut Vec<u8>) {
        let sign = match self.0 {
            Form::NaN => WIRE_NAN,
            Form::Infinity => WIRE_INFINITY,
            Form::NegativeInfinity => WIRE_NEGATIVE_INFINITY,
            _ if self.signum() < 0 => WIRE_NEGATIVE,
            _ => 0,
        };
        let (mut small, large) =
            (itoa::Buffer::new(), self.to_scaled().is_none().then(|| self.digits().to_string()));
        let digits =
            large.as_deref().unwrap_or_else(|| small.format(self.to_scaled().map_or(0, |small| small.0)));
        let digits = digits.trim_start_matches(['-', '0']);
        let exponent = if digits.is_empty() { 0 } else { digits.len() as i32 - 1 - self.scale() };
        let digits = digits.trim_end_matches('0').as_bytes();
        let padding = 3 - exponent.rem_euclid(4) as usize;
        let groups = if digits.is_empty() { 0 } else { (padding + digits.len()).div_ceil(4) };
        for word in [groups as u16, exponent.div_euclid(4) as u16, sign, self.scale() as u16] {
            out.extend(word.to_be_bytes());
        }
        let digit =
            |place: usize| digits.get(place.wrapping_sub(padding)).map_or(0, |digit| u16::from(digit - b'0'));
        for group in 0..groups {
            out.extend(
                (4 * group..4 * group + 4).fold(0, |sum, place| sum * 10 + digit(place)).to_be_bytes(),
            );
        }
    }

    pub fn from_binary(bytes: &[u8]) -> Result<Numeric> {
        let invalid =
            || Error::new(SqlState::INVALID_BINARY_REPRESENTATION, "invalid external \"numeric\" value");
        let (words, []) = bytes.as_chunks::<2>() else { return Err(invalid()) };
        let (header, groups) = words.split_first_chunk::<4>().ok_or_else(invalid)?;
        let [count, weight, sign, scale] = header.map(u16::from_be_bytes);
        let groups = groups.iter().map(|group| u16::from_be_bytes(*group));
        if groups.len() != usize::from(count)
            || i32::from(scale) > MAX_SCALE
            || groups.clone().any(|group| group > 9999)
        {
            return Err(invalid());
        }
        let exact_scale = 4 * (i32::from(count) - 1 - i32::from(weight as i16));
        let magnitude = match sign {
            WIRE_NAN => return Ok(Numeric::NAN),
            WIRE_INFINITY | WIRE_NEGATIVE_INFINITY => return Ok(Numeric::infinity(sign != WIRE_INFINITY)),
            0 | WIRE_NEGATIVE if count <= 9 && exact_scale.abs() <= MAX_SCALE => Numeric::from_scaled(
                groups.fold(0, |sum, group| sum * 10_000 + i128::from(group)),
                exact_scale as i16,
            ),
            0 | WIRE_NEGATIVE => {
                let digits = groups.fold(BigInt::default(), |sum, group| sum * 10_000 + group);
                let excess = super::power_of_ten((exact_scale - MAX_SCALE).max(0));
                Numeric::from_big(digits / excess, exact_scale.min(MAX_SCALE))?
            }
            _ => return Err(invalid()),
        };
        let magnitude = magnitude.rounded(scale.into(), Rounding::TowardZero);
        Ok(if sign == WIRE_NEGATIVE { magnitude.negated() } else { magnitude })
    }
}

#[inline]
pub fn write_scaled(digits: i128, scale: usize, out: &mut Vec<u8>) {
    match i64::try_from(digits) {
        Ok(narrow) => place_point(itoa::Buffer::new().format(narrow), scale, out),
        Err(_) => place_point(itoa::Buffer::new().format(digits), scale, out),
    }
}

fn place_point(integer: &str, scale: usize, out: &mut Vec<u8>) {
    let (sign, digits) = integer.as_bytes().split_at(usize::from(integer.starts_with('-')));
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(&integer.as_bytes()[..sign.len() + whole.len()]);
    if whole.is_empty() {
        out.push(b'0');
    }
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = Vec::with_capacity(48);
        self.write_text(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl fmt::Debug for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<Numeric> for String {
    fn from(number: Numeric) -> String {
        number.to_string()
    }
}

impl TryFrom<String> for Numeric {
    type Error = Error;

    fn try_from(text: String) -> Result<Numeric> {
        Numeric::parse(&text)
    }
}
