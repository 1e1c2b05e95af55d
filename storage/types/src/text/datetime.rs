//! Dates, times and timestamps in ISO 8601, the only form that is written. `moment` reads all other forms.

use super::number::digits_value;
use super::{Context, moment};
use crate::calendar::{self, Civil, DAY, HOUR, MINUTE, SECOND};
use crate::{Result, Type, Zone};

#[inline]
pub(super) fn parse_date(text: &str, context: &Context) -> Result<i64> {
    iso_date(text.as_bytes()).map_or_else(|| moment::parse(text, &Type::Date, context), Ok)
}

/// Reads a time or a timestamp.
pub(super) fn parse_clock(text: &str, ty: &Type, context: &Context) -> Result<i64> {
    let (Type::Time(digits) | Type::Timestamp(digits) | Type::TimestampTz(digits)) = ty else {
        return parse_date(text, context);
    };
    let micros = match (ty, iso_timestamp(text.as_bytes())) {
        (Type::Timestamp(_), Some((local, _))) => local,
        (Type::TimestampTz(_), Some((local, Some(offset)))) => local - offset,
        (Type::TimestampTz(_), Some((local, None))) => context.zone.to_instant(local)?,
        (Type::Time(_), _) if let Some((time, [])) = iso_time(text.as_bytes()) => time,
        _ => moment::parse(text, ty, context)?,
    };
    Ok(calendar::round_seconds(micros, *digits))
}

#[inline(always)]
fn iso_date(text: &[u8]) -> Option<i64> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text else { return None };
    let year = digits_value(&[a, b, c, d]).filter(|year| *year > 0)?;
    Some(Civil::checked(year, digits_value(&[e, f])?, digits_value(&[g, h])?)?.days())
}

/// The time of day, and the text after it.
#[inline]
fn iso_time(text: &[u8]) -> Option<(i64, &[u8])> {
    let &[a, b, b':', c, d, b':', e, f, ref rest @ ..] = text else { return None };
    let (hour @ ..24, minute @ ..60, second @ ..60) =
        (digits_value(&[a, b])?, digits_value(&[c, d])?, digits_value(&[e, f])?)
    else {
        return None;
    };
    let time = hour * HOUR + minute * MINUTE + second * SECOND;
    let Some(fraction) = rest.strip_prefix(b".") else { return Some((time, rest)) };
    let (fraction, rest) =
        fraction.split_at(fraction.iter().take(6).take_while(|byte| byte.is_ascii_digit()).count());
    Some((time + digits_value(fraction)? * 10i64.pow(6 - fraction.len() as u32), rest))
}

/// The reading of the clock, and the offset if one is given.
#[inline]
fn iso_timestamp(text: &[u8]) -> Option<(i64, Option<i64>)> {
    let (date, rest) = text.split_at_checked(10)?;
    let (time, rest) = match rest {
        [] => (0, rest),
        [b' ' | b'T', time @ ..] => iso_time(time)?,
        _ => return None,
    };
    let (sign, hours, minutes) = match *rest {
        [] => return Some((iso_date(date)? * DAY + time, None)),
        [b'Z'] => (b'+', 0, 0),
        [sign @ (b'+' | b'-'), a, b] => (sign, digits_value(&[a, b])?, 0),
        [sign @ (b'+' | b'-'), a, b, b':', c, d] => (sign, digits_value(&[a, b])?, digits_value(&[c, d])?),
        _ => return None,
    };
    let offset = (hours < 16 && minutes < 60).then_some(hours * HOUR + minutes * MINUTE)?;
    Some((iso_date(date)? * DAY + time, Some(if sign == b'-' { -offset } else { offset })))
}

#[inline(always)]
fn two_digits(number: u32) -> [u8; 2] {
    [b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8]
}

/// Says whether the year is BC.
#[inline]
fn write_day(days: i32, out: &mut Vec<u8>) -> bool {
    let civil = Civil::of(days);
    let (year, before_christ) = calendar::era_year(civil.year);
    if year > 9999 {
        out.extend_from_slice(itoa::Buffer::new().format(year / 10_000).as_bytes());
    }
    let [[a, b], [c, d], [e, f], [g, h]] = [year / 100, year, civil.month, civil.day].map(two_digits);
    out.extend([a, b, c, d, b'-', e, f, b'-', g, h]);
    before_christ
}

fn write_infinity(sign: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(if sign < 0 { b"-infinity" } else { b"infinity" });
}

#[inline]
pub fn write_date(days: i64, out: &mut Vec<u8>) {
    if !calendar::is_finite_date(days) {
        write_infinity(days, out);
    } else if write_day(days as i32, out) {
        out.extend(b" BC");
    }
}

/// The hours may be any number.
pub fn write_time(micros: u64, out: &mut Vec<u8>) {
    let (seconds, fraction) = (micros / SECOND as u64, (micros % SECOND as u64) as u32);
    if seconds >= 100 * 3600 {
        out.extend_from_slice(itoa::Buffer::new().format(seconds / (100 * 3600)).as_bytes());
    }
    let seconds = (seconds % (100 * 3600)) as u32;
    let [[a, b], [c, d], [e, f]] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(two_digits);
    out.extend([a, b, b':', c, d, b':', e, f]);
    if fraction != 0 {
        let [[a, b], [c, d], [e, f]] = [fraction / 10_000, fraction / 100, fraction].map(two_digits);
        out.extend([b'.', a, b, c, d, e, f]);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

/// With a zone, the value is an instant. JSON separates with `T`, and then always shows an offset's minutes.
pub fn write_timestamp(timestamp: i64, zone: Option<&Zone>, separator: u8, out: &mut Vec<u8>) {
    if !calendar::is_finite(timestamp) {
        return write_infinity(timestamp, out);
    }
    let offset = zone.map(|zone| zone.offset_at(timestamp));
    let (days, time) = calendar::split(timestamp.saturating_add(offset.unwrap_or(0)));
    let before_christ = write_day(days, out);
    out.push(separator);
    write_time(time as u64, out);
    if let Some(offset) = offset {
        write_offset(offset, out);
        if separator == b'T' && offset % HOUR == 0 {
            out.extend(b":00");
        }
    }
    if before_christ {
        out.extend(b" BC");
    }
}

pub fn write_offset(offset: i64, out: &mut Vec<u8>) {
    out.push(if offset < 0 { b'-' } else { b'+' });
    write_time(offset.unsigned_abs(), out);
    let unneeded = if offset % HOUR == 0 {
        6
    } else if offset % MINUTE == 0 {
        3
    } else {
        0
    };
    out.truncate(out.len() - unneeded);
}
