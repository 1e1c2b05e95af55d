//! Functions of dates, times, timestamps and intervals.

pub mod arithmetic;
mod columns;
mod fields;
pub mod zoned;

use std::rc::Rc;

use damson_types::calendar::{self, Civil, DAY, HOUR, MINUTE, SECOND, UNIX_SECONDS, out_of_range};
use damson_types::{Error, Interval, Result, SqlState, Type, Zone, text};

use self::arithmetic::{add, combine, negate, scale};
use super::kernel::functions;
use super::math::nonzero;
use super::{Function, Row};
use crate::errors::{bad_argument, fail};
use crate::{Expr, resolve};

pub const LIST: &[Function] = functions! {
    "now transaction_timestamp current_timestamp() timestamptz" [stable] => Int(|r| Ok(r.context.now)),
    "statement_timestamp() timestamptz" [stable] => Int(|r| Ok(r.call.settings.statement_start)),
    "clock_timestamp() timestamptz" [volatile] => Int(|_| Ok(text::now())),
    "timeofday() text" => Rewrite(|_| {
        resolve::function("to_char", vec![resolve::function("clock_timestamp", vec![])?, Expr::text("Dy Mon DD HH24:MI:SS.US YYYY TZ")])
    }),
    "current_date() date" [stable] => Int(|r| Ok(local_now(r).div_euclid(DAY))),
    "localtimestamp() timestamp" [stable] => Int(|r| Ok(local_now(r))),
    "localtime() time" [stable] => Int(|r| Ok(local_now(r).rem_euclid(DAY))),

    "+(date, int4) date" => Column(|call| columns::add_days(call, 1, |r| add_days(r.int(0), r.int(1)))),
    "-(date, int4) date" => Column(|call| columns::add_days(call, -1, |r| add_days(r.int(0), -r.int(1)))),
    "-(date, date) int4" => Column(columns::days_between),
    "+(date, time) timestamp" => Int(|r| add(timestamp(r, 0)?, Interval::new(0, 0, r.int(1)), None)),
    "+(date, interval) timestamp; +($, interval) $ for timestamp timestamptz" [zoned] => Column(|call| {
        columns::add_interval(call, 1, |r| add(timestamp(r, 0)?, r.interval(1), zone_of(r, 0)))
    }),
    "-(date, interval) timestamp; -($, interval) $ for timestamp timestamptz" [zoned] => Column(|call| {
        columns::add_interval(call, -1, |r| add(timestamp(r, 0)?, negate(r.interval(1))?, zone_of(r, 0)))
    }),
    "+(time, interval) time" => Column(|call| columns::move_clock(call, 1)),
    "-(time, interval) time" => Column(|call| columns::move_clock(call, -1)),
    "+($, date) date for int4 time; +(interval, $) $ for date time timestamp timestamptz" => Rewrite(|args| swapped("+", args)),
    "-(time, time) interval" => Interval(|r| Ok(Interval::new(0, 0, r.int(0) - r.int(1)))),
    "-($, $) interval for timestamp timestamptz" => Column(columns::difference),
    "+(interval, interval) interval" => Interval(|r| combine(r.interval(0), r.interval(1), 1)),
    "-(interval, interval) interval" => Interval(|r| combine(r.interval(0), r.interval(1), -1)),
    "-(interval) interval" => Interval(|r| negate(r.interval(0))),
    "*(interval, float8) interval" => Interval(|r| {
        let factor = r.float(1);
        scale(r.interval(0), |field| field * factor)
    }),
    "*(float8, interval) interval" => Rewrite(|args| swapped("*", args)),
    "/(interval, float8) interval" => Interval(|r| {
        let divisor = nonzero(r.float(1))?;
        scale(r.interval(0), |field| field / divisor)
    }),
    "age($, $) interval for timestamp timestamptz" [zoned] => Interval(|r| arithmetic::age(local(r, 0), local(r, 1))),
    "age($) interval for timestamp timestamptz" [stable] => Interval(|r| {
        arithmetic::age(local_now(r).div_euclid(DAY) * DAY, local(r, 0))
    }),
    "interval_cut(interval, text, int4) interval" [internal] => Interval(|r| {
        let span = text::cut_interval(r.interval(0), r.text(1))?;
        let unit = 10i128.pow(6 - r.int(2) as u32);
        let micros = (i128::from(span.micros) + i128::from(span.micros.signum()) * (unit / 2)) / unit * unit;
        arithmetic::interval(span.months.into(), span.days.into(), micros)
    }),
    "justify_hours(interval) interval" => Interval(|r| arithmetic::justify_hours(r.interval(0))),
    "justify_days(interval) interval" => Interval(|r| arithmetic::justify_days(r.interval(0))),
    "justify_interval(interval) interval" => Interval(|r| arithmetic::justify(r.interval(0))),

    "extract(text, $) numeric for date time timetz timestamp timestamptz interval" [zoned] => Column(fields::extract),
    "date_part(text, $) float8 for date time timetz timestamp timestamptz interval" [zoned] => Column(fields::date_part),
    "date_trunc(text, $) $ for timestamp timestamptz" [zoned] => Column(fields::date_trunc),
    "date_trunc(text, timestamptz, text) timestamptz" => Int(fields::date_trunc_in_zone),
    "date_trunc(text, interval) interval" => Interval(fields::truncate_interval),
    "date_bin(interval, $, $) $ for timestamp timestamptz" => Int(date_bin),
    "date_ceiling(timestamp) date" [internal] => Int(|r| Ok(match r.int(0) {
        finite if calendar::is_finite(finite) => (finite + DAY - 1).div_euclid(DAY),
        infinity => infinity >> 32,
    })),
    "isfinite($) bool for date timestamp timestamptz interval" => Bool(|r| Ok(match r.ty(0) {
        Type::Interval => true,
        Type::Date => calendar::is_finite_date(r.int(0)),
        _ => calendar::is_finite(r.int(0)),
    })),
    "overlaps($, $, $, $) bool for time timetz timestamp timestamptz" [sees_nulls] => Bool(overlaps),
    "overlaps($, interval, $, interval) bool for time timestamp timestamptz; \
     overlaps($, $, $, interval) bool for time timestamp timestamptz; \
     overlaps($, interval, $, $) bool for time timestamp timestamptz" => Rewrite(overlaps_by_length),

    "timezone($, timestamptz) timestamp for text interval" => Int(|r| Ok(given_zone(r)?.to_local(r.int(1)))),
    "timezone($, timestamp) timestamptz for text interval" => Int(|r| given_zone(r)?.to_instant(r.int(1))),
    "to_timestamp(float8) timestamptz" => Int(|r| match (r.float(0) - UNIX_SECONDS as f64) * SECOND as f64 {
        micros if micros.is_nan() => fail(SqlState::DATETIME_FIELD_OVERFLOW, "timestamp cannot be NaN"),
        micros if r.float(0).is_infinite() => Ok(micros as i64),
        micros => calendar::checked_timestamp(Some(micros.round_ties_even() as i64)),
    }),
    "make_date(year: int4, month: int4, day: int4) date" => Int(|r| calendar::checked_date(make_date(r)?)),
    "make_time(hour: int4, min: int4, sec: float8) time" => Int(|r| make_time(r, 0)),
    "make_timestamp(year: int4, month: int4, mday: int4, hour: int4, min: int4, sec: float8) timestamp" => Int(make_timestamp),
    "make_timestamptz(year: int4, month: int4, mday: int4, hour: int4, min: int4, sec: float8) timestamptz" [stable] => Int(|r| {
        r.zone().to_instant(make_timestamp(r)?)
    }),
    "make_timestamptz(year: int4, month: int4, mday: int4, hour: int4, min: int4, sec: float8, timezone: text) timestamptz" => Int(|r| {
        // Unlike a zone's name, an offset here counts hours east.
        let zone = r.prepared([6, 6], || match text::split_sign(r.text(6)) {
            (_, unsigned) if unsigned == r.text(6) => Zone::find(unsigned),
            (negative, unsigned) => Zone::find(&format!("{}{unsigned}", if negative { '+' } else { '-' })),
        })?;
        zone.to_instant(make_timestamp(r)?)
    }),
    "make_interval(years: int4 = 0, months: int4 = 0, weeks: int4 = 0, days: int4 = 0, hours: int4 = 0, mins: int4 = 0, \
     secs: float8 = 0) interval" => Interval(|r| {
        let seconds = Some(r.float(6) * SECOND as f64).filter(|micros| micros.abs() < 1e19).ok_or_else(|| out_of_range("interval"))?;
        let micros = i128::from(r.int(4) * 60 + r.int(5)) * i128::from(MINUTE) + seconds.round_ties_even() as i128;
        arithmetic::interval(r.int(0) * 12 + r.int(1), r.int(2) * 7 + r.int(3), micros)
    }),
};

fn swapped(operator: &str, mut args: Vec<Expr>) -> Result<Expr> {
    args.reverse();
    resolve::operator(operator, args)
}

fn local_now(r: &Row) -> i64 {
    r.zone().to_local(r.context.now)
}

/// The session's zone, if the argument is an instant.
#[inline]
pub fn zone_of<'a>(r: &'a Row, arg: usize) -> Option<&'a Zone> {
    matches!(r.ty(arg), Type::TimestampTz(_)).then(|| r.zone())
}

fn local(r: &Row, arg: usize) -> i64 {
    zone_of(r, arg).map_or(r.int(arg), |zone| zone.to_local(r.int(arg)))
}

/// A timestamp, or a date's midnight.
#[inline]
pub fn timestamp(r: &Row, arg: usize) -> Result<i64> {
    match (r.ty(arg), r.int(arg)) {
        (Type::Date, days) if calendar::is_finite_date(days) => calendar::join(days, 0)
            .or_else(|_| fail(SqlState::DATETIME_FIELD_OVERFLOW, "date out of range for timestamp")),
        (Type::Date, infinity) => Ok(calendar::midnight(infinity)),
        (_, micros) => Ok(micros),
    }
}

#[inline]
fn add_days(date: i64, days: i64) -> Result<i64> {
    if calendar::is_finite_date(date) { calendar::checked_date(date + days) } else { Ok(date) }
}

/// The zone that the first argument names, or whose offset it is.
fn given_zone(r: &Row) -> Result<Rc<Zone>> {
    if *r.ty(0) != Type::Interval {
        return r.prepared([0, 0], || Zone::find(r.text(0)));
    }
    match r.interval(0) {
        Interval { months: 0, days: 0, micros } if micros.unsigned_abs() <= 7 * DAY as u64 => {
            Ok(Rc::new(Zone::fixed(micros / SECOND * SECOND)))
        }
        _ => bad_argument("interval time zone must not include months or days"),
    }
}

fn date_bin(r: &Row) -> Result<i64> {
    let (stride, value, origin) = (r.interval(0), r.int(1), r.int(2));
    if !calendar::is_finite(value) {
        return Ok(value);
    }
    if !calendar::is_finite(origin) {
        return Err(out_of_range("origin"));
    }
    if stride.months != 0 {
        return fail(
            SqlState::FEATURE_NOT_SUPPORTED,
            "timestamps cannot be binned into intervals containing months or years",
        );
    }
    match (i64::try_from(stride.span()), value.checked_sub(origin)) {
        (Ok(..=0), _) => fail(SqlState::DATETIME_FIELD_OVERFLOW, "stride must be greater than zero"),
        (Ok(stride), Some(since)) => calendar::checked_timestamp(value.checked_sub(since.rem_euclid(stride))),
        _ => Err(out_of_range("interval")),
    }
}

/// A period is half open, its ends may come in either order, and one of them may be unknown.
fn overlaps(r: &Row) -> Result<bool> {
    let period = |first: usize| match [first, first + 1].map(|arg| (!r.is_null(arg)).then(|| r.int(arg))) {
        [Some(a), Some(b)] => Some((a.min(b), Some(a.max(b)))),
        [a, b] => Some((a.or(b)?, None)),
    };
    r.or_null(period(0).zip(period(2)).and_then(|(a, b)| {
        let (early, late) = if a.0 <= b.0 { (a, b) } else { (b, a) };
        match early.1? {
            end if early.0 < late.0 && late.0 < end => Some(true),
            _ => late.1.map(|_| early.0 == late.0),
        }
    }))
}

fn overlaps_by_length(mut args: Vec<Expr>) -> Result<Expr> {
    for end in [1, 3] {
        if args[end].ty == Type::Interval {
            args[end] = resolve::operator("+", args[end - 1..=end].to_vec())?;
        }
    }
    resolve::function("overlaps", args)
}

/// A negative year is BC.
fn make_date(r: &Row) -> Result<i64> {
    let (year, month, day) = (r.int(0), r.int(1), r.int(2));
    let civil = Civil::checked(year + i64::from(year < 0), month, day).filter(|_| year != 0);
    civil.map(Civil::days).ok_or_else(|| {
        Error::new(
            SqlState::DATETIME_FIELD_OVERFLOW,
            format!("date field value out of range: {year}-{month:02}-{day:02}"),
        )
    })
}

fn make_time(r: &Row, first: usize) -> Result<i64> {
    let (hour, minute, second) = (r.int(first), r.int(first + 1), r.float(first + 2));
    let valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
    let time =
        valid.then(|| hour * HOUR + minute * MINUTE + (second * SECOND as f64).round_ties_even() as i64);
    time.filter(|time| *time <= DAY).ok_or_else(|| {
        Error::new(
            SqlState::DATETIME_FIELD_OVERFLOW,
            format!("time field value out of range: {hour}:{minute:02}:{second:02}"),
        )
    })
}

fn make_timestamp(r: &Row) -> Result<i64> {
    calendar::join(make_date(r)?, make_time(r, 3)?)
}
