//! Sums, differences and multiples of timestamps and intervals.

use damson_types::calendar::{self, Civil, DAY, SECOND, days_in_month, out_of_range};
use damson_types::{Interval, Result, Zone};

const MONTH_DAYS: i64 = 30;

#[inline]
pub fn interval(months: i64, days: i64, micros: i128) -> Result<Interval> {
    match (months.try_into(), days.try_into(), micros.try_into()) {
        (Ok(months), Ok(days), Ok(micros)) => Ok(Interval { months, days, micros }),
        _ => Err(out_of_range("interval")),
    }
}

#[inline]
fn fields(span: Interval) -> (i64, i64, i128) {
    (span.months.into(), span.days.into(), span.micros.into())
}

/// `sign` is 1 to add, and -1 to subtract.
#[inline]
pub fn combine(left: Interval, right: Interval, sign: i64) -> Result<Interval> {
    let (left, right) = (fields(left), fields(right));
    interval(left.0 + sign * right.0, left.1 + sign * right.1, left.2 + i128::from(sign) * right.2)
}

#[inline]
pub fn negate(span: Interval) -> Result<Interval> {
    combine(Interval::default(), span, -1)
}

/// Scales each field, and lets fractions of months and of days spill into the next smaller field.
#[inline]
pub fn scale(span: Interval, by: impl Fn(f64) -> f64) -> Result<Interval> {
    let to_micros = |x: f64| (x * 1e6).round_ties_even() / 1e6;
    let (months, days) = (by(span.months.into()), by(span.days.into()));
    let (mut whole_days, mut seconds) = (days as i64, 0.0);
    if months != months as i32 as f64 || days != days as i32 as f64 {
        let month_days = to_micros(months.fract() * MONTH_DAYS as f64);
        seconds = to_micros((days.fract() + month_days.fract()) * 86_400.0);
        whole_days = whole_days.saturating_add(month_days as i64 + (seconds / 86_400.0) as i64);
        seconds %= 86_400.0;
    }
    match (by(span.micros as f64) + seconds * SECOND as f64).round_ties_even() {
        micros if (i64::MIN as f64..i64::MAX as f64).contains(&micros) => {
            interval(months as i64, whole_days, (micros as i64).into())
        }
        _ => Err(out_of_range("interval")),
    }
}

/// A day of the month that the new month lacks becomes its last.
#[inline(always)]
pub fn add_months(days: i32, months: i32) -> i64 {
    let civil = Civil::of(days);
    let from_january = civil.month - 1 + months.rem_euclid(12) as u32;
    let (year, month) =
        (civil.year + months.div_euclid(12) + i32::from(from_january >= 12), from_january % 12 + 1);
    let day = if civil.day > 28 { civil.day.min(days_in_month(year, month)) } else { civil.day };
    Civil { year, month, day }.days()
}

/// With a zone, the timestamp is an instant, and months and days move the zone's clock.
#[inline]
pub fn add(mut timestamp: i64, span: Interval, zone: Option<&Zone>) -> Result<i64> {
    if !calendar::is_finite(timestamp) {
        return Ok(timestamp);
    }
    let to_local = |instant| zone.map_or(instant, |zone| zone.to_local(instant));
    let to_instant = |local| zone.map_or(Ok(local), |zone| zone.to_instant(local));
    if span.months != 0 {
        let (days, time) = calendar::split(to_local(timestamp));
        timestamp = to_instant(calendar::join(add_months(days, span.months), time)?)?;
    }
    if span.days != 0 {
        timestamp = to_instant(calendar::join(span.days.into(), to_local(timestamp))?)?;
    }
    calendar::checked_timestamp(timestamp.checked_add(span.micros))
}

fn check_finite(left: i64, right: i64, what: &str) -> Result<()> {
    if calendar::is_finite(left) && calendar::is_finite(right) {
        return Ok(());
    }
    crate::errors::fail(
        damson_types::SqlState::DATETIME_FIELD_OVERFLOW,
        format!("cannot subtract infinite {what}"),
    )
}

#[inline]
pub fn days_between(left: i64, right: i64) -> Result<i64> {
    check_finite(calendar::midnight(left), calendar::midnight(right), "dates").map(|()| left - right)
}

#[inline]
pub fn difference(left: i64, right: i64) -> Result<Interval> {
    check_finite(left, right, "timestamps")?;
    let micros = left.checked_sub(right).ok_or_else(|| out_of_range("interval"))?;
    Ok(Interval::new(0, (micros / DAY) as i32, micros % DAY))
}

/// The difference of two readings of the clock in months, days and time.
pub fn age(left: i64, right: i64) -> Result<Interval> {
    if !calendar::is_finite(left) || !calendar::is_finite(right) {
        return Err(out_of_range("timestamp"));
    }
    let (sign, late, early) = (
        if left < right { -1 } else { 1 },
        calendar::split(left.max(right)),
        calendar::split(left.min(right)),
    );
    let ((late, late_time), (early, early_time)) =
        ((Civil::of(late.0), late.1), (Civil::of(early.0), early.1));
    let time = late_time - early_time;
    let mut days = i64::from(late.day) - i64::from(early.day) + if time < 0 { -1 } else { 0 };
    let mut months = i64::from(late.year - early.year) * 12 + i64::from(late.month) - i64::from(early.month);
    if days < 0 {
        (days, months) = (days + i64::from(days_in_month(early.year, early.month)), months - 1);
    }
    Ok(Interval::new(
        (sign * months) as i32,
        (sign * days) as i32,
        sign * if time < 0 { time + DAY } else { time },
    ))
}

/// Moves whole units from `small` to `large`, and leaves both with one sign.
fn carry(large: i64, small: i64, unit: i64) -> (i64, i64) {
    let total = i128::from(large) * i128::from(unit) + i128::from(small);
    ((total / i128::from(unit)) as i64, (total % i128::from(unit)) as i64)
}

pub fn justify_hours(span: Interval) -> Result<Interval> {
    let (days, micros) = carry(span.days.into(), span.micros, DAY);
    interval(span.months.into(), days, micros.into())
}

pub fn justify_days(span: Interval) -> Result<Interval> {
    let (months, days) = carry(span.months.into(), span.days.into(), MONTH_DAYS);
    interval(months, days, span.micros.into())
}

pub fn justify(span: Interval) -> Result<Interval> {
    let (days, micros) = carry(i64::from(span.months) * MONTH_DAYS + i64::from(span.days), span.micros, DAY);
    interval(days / MONTH_DAYS, days % MONTH_DAYS, micros.into())
}
