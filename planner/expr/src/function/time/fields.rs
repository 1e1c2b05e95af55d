//! `extract`, `date_part` and `date_trunc`.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, IntervalMonthDayNanoType};
use damson_types::builder::{float_column, integer_column};
use damson_types::calendar::{self, Civil, DAY, HOUR, JULIAN_DAYS, MINUTE, SECOND, UNIX_SECONDS};
use damson_types::numeric::POWERS_OF_TEN;
use damson_types::{ArrayRef, Interval, Numeric, Result, SqlState, Type, Value, Zone, column, simd};

use super::columns::is_ordinary;
use crate::Arithmetic;
use crate::errors::{bad_argument, fail};
use crate::function::{Call, Kernel, Row};

/// Those that `date_trunc` takes come first, from small to large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Julian,
    Epoch,
    Zone,
    ZoneHour,
    ZoneMinute,
}

impl Field {
    fn named(name: &str) -> Option<Field> {
        Some(match name {
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" | "usecond" | "useconds" => {
                Field::Microsecond
            }
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" | "msecond" | "mseconds" => {
                Field::Millisecond
            }
            "second" | "seconds" | "s" | "sec" | "secs" => Field::Second,
            "minute" | "minutes" | "m" | "min" | "mins" => Field::Minute,
            "hour" | "hours" | "h" | "hr" | "hrs" => Field::Hour,
            "day" | "days" | "d" => Field::Day,
            "week" | "weeks" | "w" => Field::Week,
            "month" | "months" | "mon" | "mons" => Field::Month,
            "quarter" | "qtr" => Field::Quarter,
            "year" | "years" | "y" | "yr" | "yrs" => Field::Year,
            "decade" | "decades" | "dec" | "decs" => Field::Decade,
            "century" | "centuries" | "c" | "cent" => Field::Century,
            "millennium" | "millennia" | "mil" | "mils" => Field::Millennium,
            "dow" => Field::DayOfWeek,
            "isodow" => Field::IsoDayOfWeek,
            "doy" => Field::DayOfYear,
            "isoyear" => Field::IsoYear,
            "julian" | "j" => Field::Julian,
            "epoch" => Field::Epoch,
            "timezone" => Field::Zone,
            "timezone_hour" | "timezone_h" => Field::ZoneHour,
            "timezone_minute" | "timezone_m" => Field::ZoneMinute,
            _ => return None,
        })
    }

    /// The field, if values of the type have it.
    fn of(name: &str, ty: &Type, to_truncate: bool) -> Result<Field> {
        let name = name.to_ascii_lowercase();
        let known = Field::named(&name)
            .filter(|field| !to_truncate || *field <= Field::Millennium || *field >= Field::Zone);
        let Some(field) = known else {
            return bad_argument(format!("unit \"{name}\" not recognized for type {}", ty.name()));
        };
        let supported = match ty {
            Type::Interval => field <= Field::Millennium && field != Field::Week || field == Field::Epoch,
            Type::Time(_) => field <= Field::Hour || field == Field::Epoch,
            Type::TimeTz(_) => field <= Field::Hour || field == Field::Epoch || field >= Field::Zone,
            Type::Date => (Field::Day..=Field::Epoch).contains(&field),
            _ => field <= Field::Epoch || matches!(ty, Type::TimestampTz(_)) && !to_truncate,
        };
        if supported {
            Ok(field)
        } else {
            fail(
                SqlState::FEATURE_NOT_SUPPORTED,
                format!("unit \"{name}\" not supported for type {}", ty.name()),
            )
        }
    }

    /// The digits after the point in a field of a time of day.
    fn scale(self) -> i8 {
        match self {
            Field::Millisecond => 3,
            Field::Second => 6,
            _ => 0,
        }
    }

    #[inline(always)]
    fn of_time(self, micros: i64) -> i64 {
        match self {
            Field::Hour => micros / HOUR,
            Field::Minute => micros / MINUTE % 60,
            _ => micros % MINUTE,
        }
    }

    #[inline(always)]
    fn of_date(self, days: i32) -> i64 {
        let Civil { year, month, day } = Civil::of(days);
        let (days, full_year) = (i64::from(days), i64::from(year));
        // There is no year 0, century 0 or millennium 0.
        let counted = |number: i64| number - i64::from(number <= 0);
        match self {
            Field::Day => day.into(),
            Field::Week => calendar::iso_week(days).1,
            Field::Month => month.into(),
            Field::Quarter => month.div_ceil(3).into(),
            Field::Year => (year - i32::from(year <= 0)).into(),
            Field::Decade => full_year.div_euclid(10),
            Field::Century => counted((full_year + 99).div_euclid(100)),
            Field::Millennium => counted((full_year + 999).div_euclid(1000)),
            Field::DayOfWeek => calendar::weekday(days),
            Field::IsoDayOfWeek => calendar::weekday(days - 1) + 1,
            Field::DayOfYear => days - calendar::new_year(year) + 1,
            Field::IsoYear => counted(calendar::iso_week(days).0.into()),
            Field::Julian => days + JULIAN_DAYS,
            _ => days * (DAY / SECOND) + UNIX_SECONDS,
        }
    }

    fn of_dates(self, days: &[i32]) -> Vec<i64> {
        match self {
            Field::Year => simd::map(days, |days| Field::Year.of_date(days)),
            Field::Quarter => simd::map(days, |days| Field::Quarter.of_date(days)),
            Field::Month => simd::map(days, |days| Field::Month.of_date(days)),
            Field::Day => simd::map(days, |days| Field::Day.of_date(days)),
            Field::DayOfWeek => simd::map(days, |days| Field::DayOfWeek.of_date(days)),
            Field::Week => simd::map(days, |days| Field::Week.of_date(days)),
            _ => days.iter().map(|days| self.of_date(*days)).collect(),
        }
    }

    /// The digits and the scale.
    #[inline(always)]
    fn of_interval(self, span: Interval) -> (i128, i8) {
        let (months, days) = (i64::from(span.months), i64::from(span.days));
        let digits = match self {
            Field::Day => days,
            Field::Month => months % 12,
            Field::Quarter => months % 12 / 3 + 1,
            Field::Year => months / 12,
            Field::Decade | Field::Century | Field::Millennium => months / self.months(),
            Field::Epoch => {
                let quarter_days = 1461 * (months / 12) + 120 * (months % 12) + 4 * days;
                return (i128::from(quarter_days) * i128::from(DAY / 4) + i128::from(span.micros), 6);
            }
            _ => self.of_time(span.micros),
        };
        (digits.into(), self.scale())
    }

    /// The length of a field of at least a month.
    fn months(self) -> i64 {
        match self {
            Field::Quarter => 3,
            Field::Year => 12,
            Field::Decade => 120,
            Field::Century => 1200,
            Field::Millennium => 12_000,
            _ => 1,
        }
    }

    /// The length of a field of at most a day.
    fn micros(self) -> i64 {
        [1, 1000, SECOND, MINUTE, HOUR].get(self as usize).copied().unwrap_or(DAY)
    }

    #[inline(always)]
    fn truncate(self, local: i64) -> i64 {
        let days = calendar::split(local).0;
        let Civil { year, month, day } = Civil::of(days);
        let days = match self {
            Field::Day => days.into(),
            Field::Week => calendar::monday(days.into()),
            Field::Month => i64::from(days) - i64::from(day) + 1,
            Field::Quarter => Civil { year, month: (month - 1) / 3 * 3 + 1, day: 1 }.days(),
            Field::Year => calendar::new_year(year),
            Field::Decade => calendar::new_year(year.div_euclid(10) * 10),
            Field::Century => calendar::new_year((year - 1).div_euclid(100) * 100 + 1),
            Field::Millennium => calendar::new_year((year - 1).div_euclid(1000) * 1000 + 1),
            _ => return local.wrapping_sub(local.rem_euclid(self.micros())),
        };
        days.wrapping_mul(DAY)
    }

    /// Below a day, an instant keeps its offset.
    fn truncate_in(self, instant: i64, zone: &Zone) -> Result<i64> {
        if !calendar::is_finite(instant) {
            return Ok(instant);
        }
        let local = zone.to_local(instant);
        if self < Field::Day {
            Ok(instant - (local - self.truncate(local)))
        } else {
            zone.to_instant(self.truncate(local))
        }
    }
}

/// The field named by the first argument, of the second. `date_part` takes a date as its midnight.
fn field(r: &Row, to_truncate: bool) -> Result<Field> {
    let as_timestamp = *r.ty(1) == Type::Date && *r.call.result == Type::Float8;
    let ty = if as_timestamp { &Type::Timestamp(None) } else { r.ty(1) };
    r.prepared([0, 0], || Field::of(r.text(0), ty, to_truncate)).map(|field| *field)
}

fn extract_row(r: &Row) -> Result<Option<Numeric>> {
    let (field, ty) = (field(r, false)?, r.ty(1));
    let value = match ty {
        Type::Interval => {
            let (digits, scale) = field.of_interval(r.interval(1));
            return Ok(Some(Numeric::from_scaled(digits, scale.into())));
        }
        Type::Date => calendar::midnight(r.int(1)),
        _ => r.int(1),
    };
    if !calendar::is_finite(value) {
        let grows = (Field::Year..=Field::Millennium).contains(&field)
            || (Field::IsoYear..=Field::Epoch).contains(&field);
        return Ok(grows.then(|| Numeric::infinity(value < 0)));
    }
    let (value, offset) = match ty {
        Type::TimestampTz(_) => (value, r.zone().offset_at(value)),
        Type::TimeTz(_) => damson_types::zoned_time::unpack(value),
        _ => (value, 0),
    };
    let (days, time) = match ty {
        Type::Date => (r.int(1) as i32, 0),
        Type::Time(_) | Type::TimeTz(_) => (0, value),
        _ => calendar::split(value + offset),
    };
    Ok(Some(match (field, ty) {
        _ if field <= Field::Hour => Numeric::from_scaled(field.of_time(time).into(), field.scale().into()),
        (_, Type::Date) => field.of_date(days).into(),
        (Field::Epoch, Type::Time(_) | Type::TimeTz(_)) => Numeric::from_scaled((time - offset).into(), 6),
        (Field::Epoch, _) => Numeric::from_scaled(i128::from(value) + i128::from(UNIX_SECONDS * SECOND), 6),
        (Field::Julian, _) => Numeric::from(time)
            .apply(Arithmetic::Divide, &DAY.into())?
            .apply(Arithmetic::Add, &field.of_date(days).into())?,
        (Field::Zone, _) => (offset / SECOND).into(),
        (Field::ZoneHour, _) => (offset / HOUR).into(),
        (Field::ZoneMinute, _) => (offset / MINUTE % 60).into(),
        _ => field.of_date(days).into(),
    }))
}

/// The digits and the scale of a field of a whole column, in the common cases.
fn extract_column(call: &Call) -> Result<Option<(Vec<i64>, i8)>> {
    let (ty, values) = (&call.arg_types[1], call.column(1));
    let Some(Value::Text(name)) = call.constant(0) else { return Ok(None) };
    let Ok(field) = Field::of(&name, ty, false) else { return Ok(None) };
    if let Some(spans) = values.as_primitive_opt::<IntervalMonthDayNanoType>().map(|spans| spans.values()) {
        let (mut fits, scale) = (true, field.of_interval(Interval::default()).1);
        let digits = spans
            .iter()
            .map(|span| field.of_interval((*span).into()).0)
            .inspect(|digits| fits &= i128::from(*digits as i64) == *digits);
        return Ok(Some((digits.map(|digits| digits as i64).collect(), scale)).filter(|_| fits));
    }
    if matches!(ty, Type::TimeTz(_))
        || matches!(ty, Type::Time(_)) && field > Field::Hour
        || !is_ordinary(call, 1)
    {
        return Ok(None);
    }
    if *ty == Type::Date {
        return Ok(Some((field.of_dates(values.as_primitive::<Int32Type>().values()), 0)));
    }
    let mut micros = column::integers(&values).unwrap_or_default();
    let zone = call.settings.context()?.zone;
    if matches!(ty, Type::TimestampTz(_)) && !zone.is_utc() && field < Field::Julian {
        micros = Cow::Owned(micros.iter().map(|instant| zone.to_local(*instant)).collect());
    }
    Ok(Some(match field {
        Field::Epoch => (simd::map(&micros, |micros| micros + UNIX_SECONDS * SECOND), 6),
        _ if matches!(ty, Type::Time(_)) => {
            (simd::map(&micros, |micros| field.of_time(micros)), field.scale())
        }
        _ if field <= Field::Hour => {
            (simd::map(&micros, |micros| field.of_time(calendar::split(micros).1)), field.scale())
        }
        _ if field < Field::Julian => {
            (field.of_dates(&simd::map(&micros, |micros| calendar::split(micros).0)), 0)
        }
        _ => return Ok(None),
    }))
}

pub fn extract(call: &Call) -> Result<ArrayRef> {
    match extract_column(call)? {
        Some((digits, scale)) => Ok(column::decimal64(digits, scale, call.nulls())),
        None => call.each_row(Kernel::Any(|r, out| {
            extract_row(r).map(|part| out.push(&part.map_or(Value::Null, Value::Numeric)))
        })),
    }
}

pub fn date_part(call: &Call) -> Result<ArrayRef> {
    let Some((digits, scale)) = extract_column(call)? else {
        return call.each_row(Kernel::Float(|r| r.or_null(extract_row(r)?.map(|part| part.to_f64()))));
    };
    let unit = POWERS_OF_TEN[scale as usize] as f64;
    Ok(float_column(simd::map(&digits, |digits| digits as f64 / unit), call.result.layout(), call.nulls()))
}

pub fn date_trunc(call: &Call) -> Result<ArrayRef> {
    let (ty, values) = (&call.arg_types[1], call.column(1));
    let micros = column::integers(&values).unwrap_or_default();
    let field = match call.constant(0) {
        Some(Value::Text(name))
            if matches!(ty, Type::Timestamp(_)) || call.settings.context()?.zone.is_utc() =>
        {
            Field::of(&name, ty, true).ok()
        }
        _ => None,
    };
    let truncated = match field.filter(|_| is_ordinary(call, 1)) {
        Some(Field::Month) => simd::map(&micros, |micros| Field::Month.truncate(micros)),
        Some(Field::Day) => simd::map(&micros, |micros| Field::Day.truncate(micros)),
        Some(Field::Hour) => simd::map(&micros, |micros| Field::Hour.truncate(micros)),
        Some(Field::Minute) => simd::map(&micros, |micros| Field::Minute.truncate(micros)),
        Some(field) => micros.iter().map(|micros| field.truncate(*micros)).collect(),
        None => {
            return call.each_row(Kernel::Int(|r| match r.ty(1) {
                Type::Timestamp(_) => self::field(r, true)?.truncate_in(r.int(1), &Zone::default()),
                _ => self::field(r, true)?.truncate_in(r.int(1), r.zone()),
            }));
        }
    };
    Ok(integer_column(truncated, ty.layout(), call.nulls()))
}

pub fn date_trunc_in_zone(r: &Row) -> Result<i64> {
    let prepared =
        r.prepared([0, 2], || Ok((Field::of(r.text(0), r.ty(1), true)?, Zone::find(r.text(2))?)))?;
    prepared.0.truncate_in(r.int(1), &prepared.1)
}

pub fn truncate_interval(r: &Row) -> Result<Interval> {
    let (field, Interval { months, days, micros }) = (field(r, true)?, r.interval(1));
    Ok(match field {
        Field::Day => Interval::new(months, days, 0),
        _ if field < Field::Day => Interval::new(months, days, micros - micros % field.micros()),
        _ => Interval::new(months - months % field.months() as i32, 0, 0),
    })
}
