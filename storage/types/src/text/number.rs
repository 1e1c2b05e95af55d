//! Integers, floats and short decimals as text.

use std::ops::RangeInclusive;

use super::{invalid, split_digits, split_sign, trim};
use crate::numeric::{BigInt, POWERS_OF_TEN};
use crate::{Digits, Error, Numeric, Result, SqlState, Type};

/// The values of a type that is held as an integer.
#[inline]
pub fn integer_range(ty: &Type) -> RangeInclusive<i64> {
    match ty {
        Type::Int2 => i16::MIN.into()..=i16::MAX.into(),
        Type::Int4 | Type::Date => i32::MIN.into()..=i32::MAX.into(),
        Type::Oid | Type::Reg(_) => 0..=u32::MAX.into(),
        _ => i64::MIN..=i64::MAX,
    }
}

/// The number that at most 18 bytes spell, if all are digits.
#[inline(always)]
pub(super) fn digits_value(bytes: &[u8]) -> Option<i64> {
    bytes.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte & 0xf)))
}

#[inline]
pub fn parse_integer(text: &str, ty: &Type) -> Result<i64> {
    if (1..=18).contains(&text.len())
        && let Some(integer) = digits_value(text.as_bytes())
        && integer <= *integer_range(ty).end()
    {
        return Ok(integer);
    }
    parse_any_integer(text, ty)
}

fn parse_any_integer(text: &str, ty: &Type) -> Result<i64> {
    let signed = trim(text);
    if !matches!(split_digits(split_sign(signed).1), (digits, "") if !digits.is_empty()) {
        return Err(invalid(&ty.name(), text));
    }
    let integer = signed.parse().ok().map(|integer: i64| match (ty, i32::try_from(integer)) {
        (Type::Oid | Type::Reg(_), Ok(narrow)) => i64::from(narrow as u32),
        _ => integer,
    });
    integer.filter(|integer| integer_range(ty).contains(integer)).ok_or_else(|| {
        let message = format!("value \"{text}\" is out of range for type {}", ty.name());
        Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
    })
}

/// The digits of a `Layout::Decimal` value.
#[inline]
pub fn parse_decimal(text: &str, digits: Digits) -> Result<i64> {
    match parse_plain_decimal(text.as_bytes(), digits) {
        Some(value) => Ok(value),
        None => Numeric::parse(text)?.fit_decimal(digits),
    }
}

/// Reads only what needs no rounding and surely fits.
#[inline(always)]
fn parse_plain_decimal(text: &[u8], Digits { precision, scale }: Digits) -> Option<i64> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (mut value, mut whole_digits) = (0i64, unsigned.len());
    for (place, byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' => value = value.wrapping_mul(10).wrapping_add(i64::from(byte & 0xf)),
            b'.' if whole_digits == unsigned.len() => whole_digits = place,
            _ => return None,
        }
    }
    let missing = (scale as usize).checked_sub((unsigned.len() - whole_digits).saturating_sub(1))?;
    if whole_digits == 0 || whole_digits + scale as usize > 18 {
        return None;
    }
    let value = value * POWERS_OF_TEN[missing] as i64;
    (value < POWERS_OF_TEN[usize::from(precision)] as i64).then_some(if unsigned.len() < text.len() {
        -value
    } else {
        value
    })
}

#[inline]
pub fn parse_float(text: &str, ty: &Type) -> Result<f64> {
    let read =
        |text: &str| if *ty == Type::Float4 { text.parse::<f32>().map(f64::from) } else { text.parse() };
    let respelled;
    let (float, decimal) = match read(text).or_else(|_| read(trim(text))) {
        Ok(float) => (float, text),
        Err(_) => {
            respelled = respell_float(trim(text)).unwrap_or_default();
            (read(&respelled).map_err(|_| invalid(&ty.name(), text))?, respelled.as_str())
        }
    };
    let has_size = || {
        decimal
            .bytes()
            .take_while(|byte| !matches!(byte, b'e' | b'E'))
            .any(|byte| matches!(byte, b'1'..=b'9'))
    };
    if (float == 0.0 || float.is_infinite()) && has_size() {
        let message = format!("\"{}\" is out of range for type {}", trim(text), ty.name());
        return Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
    }
    Ok(float)
}

/// Puts the forms that only C reads, `nan(payload)` and hexadecimal, in a form that Rust does.
#[cold]
fn respell_float(text: &str) -> Option<String> {
    let (negative, unsigned) = split_sign(text);
    let unsigned = unsigned.to_ascii_lowercase();
    if let Some(payload) = unsigned.strip_prefix("nan(").and_then(|rest| rest.strip_suffix(')')) {
        return payload
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            .then(|| "nan".into());
    }
    let decimal = hexadecimal_as_decimal(unsigned.strip_prefix("0x")?)?;
    Some(if negative { format!("-{decimal}") } else { decimal })
}

/// A decimal that rounds to the same float as a number like `1.8p-3`.
fn hexadecimal_as_decimal(text: &str) -> Option<String> {
    /// More than a float has. Of the digits after these it matters only whether all are 0.
    const KEPT_DIGITS: usize = 16;
    /// Past this power of two, every number is out of range.
    const MAX_TWOS: i64 = 1200;
    let (mantissa, exponent) = text.split_once('p').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (digits, (is_fractional, exponent)) = ([whole, fraction].concat(), split_sign(exponent));
    let is_number = |text: &str, radix| !text.is_empty() && text.chars().all(|digit| digit.is_digit(radix));
    if !is_number(&digits, 16) || !is_number(exponent, 10) {
        return None;
    }
    let digits = digits.trim_start_matches('0');
    let (kept, rest) = digits.split_at(digits.len().min(KEPT_DIGITS));
    let last = if rest.bytes().all(|digit| digit == b'0') { "0" } else { "1" };
    let number = BigInt::parse_bytes([kept, last].concat().as_bytes(), 16)?;
    let exponent = i64::from(exponent.parse().unwrap_or(u32::MAX)) * if is_fractional { -1 } else { 1 };
    let twos = exponent + 4 * (rest.len() as i64 - 1 - fraction.len() as i64);
    Some(match twos.clamp(-MAX_TWOS, MAX_TWOS) {
        twos @ 0.. => (number << twos).to_string(),
        twos => format!("{}e{twos}", number * BigInt::from(5).pow(-twos as u32)),
    })
}

/// Among large floats a short number may lie just halfway to the next float. PostgreSQL never prints that one.
fn strictly_shortest(float: f64, ty: &Type) -> Option<u128> {
    let (below, above) = match ty {
        Type::Float4 if float >= (1 << f32::MANTISSA_DIGITS) as f64 => {
            ((float as f32).next_down().into(), (float as f32).next_up().into())
        }
        _ if float >= (1u64 << f64::MANTISSA_DIGITS) as f64 => (float.next_down(), float.next_up()),
        _ => return None,
    };
    let [below, exact, above] =
        Some([below, float, above].map(|whole: f64| whole as u128)).filter(|_| float < 1e37)?;
    let mut candidates = POWERS_OF_TEN.iter().rev().flat_map(|unit| {
        let floor = exact - exact % *unit as u128;
        let mut both = [floor, floor + *unit as u128];
        both.sort_by_key(|candidate| candidate.abs_diff(exact));
        both
    });
    candidates.find(|candidate| below + exact < 2 * candidate && 2 * candidate < exact + above)
}

/// The fewest digits that read back as the same value, laid out as C's `%g` does.
pub fn write_float(float: f64, ty: &Type, out: &mut Vec<u8>) {
    if !float.is_finite() {
        return Numeric::from_f64(float).write_text(out);
    }
    let mut buffer = ryu::Buffer::new();
    let (shortest, plain_limit) = if *ty == Type::Float4 {
        (buffer.format_finite(float as f32), 1e6)
    } else {
        (buffer.format_finite(float), 1e15)
    };
    let inside = strictly_shortest(float.abs(), ty)
        .map(|digits| format!("{}{digits}", if float < 0.0 { "-" } else { "" }));
    let shortest = inside.as_deref().unwrap_or(shortest);
    let smallest_plain = if *ty == Type::Float4 { 1e-4f32.into() } else { 1e-4 };
    if float == 0.0 || (smallest_plain..plain_limit).contains(&float.abs()) {
        return out.extend_from_slice(shortest.strip_suffix(".0").unwrap_or(shortest).as_bytes());
    }
    let (negative, unsigned) = split_sign(shortest);
    let (mantissa, exponent) = unsigned.split_once('e').unwrap_or((unsigned, "0"));
    let digits = mantissa.replace('.', "");
    let leading_zeros = digits.len() - digits.trim_start_matches('0').len();
    let whole_digits = mantissa.find('.').unwrap_or(mantissa.len());
    let exponent = exponent.parse().unwrap_or(0) + whole_digits as i32 - 1 - leading_zeros as i32;
    let (first, rest) = digits.trim_matches('0').split_at(1);
    let (sign, point) = (if negative { "-" } else { "" }, if rest.is_empty() { "" } else { "." });
    out.extend(format!("{sign}{first}{point}{rest}e{exponent:+03}").bytes());
}
