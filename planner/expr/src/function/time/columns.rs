//! Date arithmetic on whole columns. Values far from the ends of their range need no checks; others take the
//! kernel for single rows.

use std::ops::RangeInclusive;

use arrow_array::cast::AsArray;
use arrow_array::types::IntervalMonthDayNanoType;
use damson_types::calendar::{self, DAY};
use damson_types::{ArrayRef, Interval, Result, Type, Value, column, simd};

use super::arithmetic;
use crate::function::{Call, Kernel, Row, all_within};

/// From before the year 1 to after the year 100,000.
const ORDINARY_DAYS: RangeInclusive<i64> = -1_000_000..=40_000_000;
/// About 2,700 years, which takes no ordinary day out of range.
const MAX_STEP_DAYS: i64 = 1_000_000;

/// Whether the argument is a date or a timestamp within `ORDINARY_DAYS` in all rows.
pub fn is_ordinary(call: &Call, arg: usize) -> bool {
    let unit = if call.arg_types[arg] == Type::Date { 1 } else { DAY };
    let values = column::integers(&call.args[arg].values);
    values
        .is_some_and(|values| all_within(&values, ORDINARY_DAYS.start() * unit..=ORDINARY_DAYS.end() * unit))
}

pub fn add_days(call: &Call, sign: i64, careful: fn(&Row) -> Result<i64>) -> Result<ArrayRef> {
    let sums = call.zip_integers(|date, days| date + sign * days);
    if is_ordinary(call, 0) && all_within(&sums, ORDINARY_DAYS) {
        call.integer_result(sums)
    } else {
        call.each_row(Kernel::Int(careful))
    }
}

pub fn days_between(call: &Call) -> Result<ArrayRef> {
    if is_ordinary(call, 0) && is_ordinary(call, 1) {
        return call.integer_result(call.zip_integers(|left, right| left - right));
    }
    call.each_row(Kernel::Int(|r| arithmetic::days_between(r.int(0), r.int(1))))
}

pub fn difference(call: &Call) -> Result<ArrayRef> {
    if is_ordinary(call, 0) && is_ordinary(call, 1) {
        let spans = call.zip_integers(|left, right| {
            Interval::new(0, ((left - right) / DAY) as i32, (left - right) % DAY).into()
        });
        return Ok(column::primitive::<IntervalMonthDayNanoType>(spans, call.nulls()));
    }
    call.each_row(Kernel::Interval(|r| arithmetic::difference(r.int(0), r.int(1))))
}

/// A time plus or minus an interval.
pub fn move_clock(call: &Call, sign: i64) -> Result<ArrayRef> {
    let input = call.column(0);
    let times = column::integers(&input).unwrap_or_default();
    let spans = call.args[1].values.as_primitive::<IntervalMonthDayNanoType>().values();
    let steps = simd::map(spans, |span| (sign * (Interval::from(span).micros % DAY)).rem_euclid(DAY));
    let add = |time: i64, step: i64| if time >= DAY - step { time - (DAY - step) } else { time + step };
    call.integer_result(match steps[..] {
        [step] => simd::map(&times, |time| add(time, step)),
        _ => times.iter().zip(steps).map(|(time, step)| add(*time, step)).collect(),
    })
}

pub fn add_interval(call: &Call, sign: i64, careful: fn(&Row) -> Result<i64>) -> Result<ArrayRef> {
    let Some(Value::Interval(span)) = call.constant(1) else { return call.each_row(Kernel::Int(careful)) };
    let (months, days) = (sign * i64::from(span.months), sign * i64::from(span.days));
    let is_short = 31 * months.abs() + days.abs() + (span.micros / DAY).abs() <= MAX_STEP_DAYS;
    let moves_clock = matches!(call.result, Type::TimestampTz(_))
        && (months, days) != (0, 0)
        && !call.settings.context()?.zone.is_utc();
    if !is_short || moves_clock || !is_ordinary(call, 0) {
        return call.each_row(Kernel::Int(careful));
    }
    let (input, step) = (call.column(0), days * DAY + sign * span.micros);
    let (values, unit) =
        (column::integers(&input).unwrap_or_default(), if call.arg_types[0] == Type::Date { DAY } else { 1 });
    call.integer_result(match months {
        0 => simd::map(&values, |value| value * unit + step),
        _ => simd::map(&values, |value| {
            let (days, time) = calendar::split(value * unit);
            arithmetic::add_months(days, months as i32) * DAY + time + step
        }),
    })
}
