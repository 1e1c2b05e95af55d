//! `to_char` of timestamps and intervals.

use damson_types::calendar::{self, Civil, DAY_NAMES, HOUR, JULIAN_DAYS, MINUTE, MONTH_NAMES, SECOND};
use damson_types::{Result, SqlState, Type, zone};

use super::time_template::{self, Case, Number, Piece, Word};
use super::{ordinal_suffix, roman};
use crate::errors::fail;
use crate::function::Row;
use crate::function::time::zone_of;

struct Fields {
    /// `None` for an interval.
    days: Option<i64>,
    year: i64,
    month: i64,
    day: i64,
    time: i64,
    offset: i64,
}

pub fn to_char(r: &Row, out: &mut String) -> Result<()> {
    let fields = match r.ty(0) {
        _ if r.text(1).is_empty() => return r.null(),
        Type::Interval => {
            let (span, months) = (r.interval(0), i64::from(r.interval(0).months));
            Fields {
                days: None,
                year: months / 12,
                month: months % 12,
                day: span.days.into(),
                time: span.micros,
                offset: 0,
            }
        }
        _ if !calendar::is_finite(r.int(0)) => return r.null(),
        _ => {
            let offset = zone_of(r, 0).map_or(0, |zone| zone.offset_at(r.int(0)));
            let (days, time) = calendar::split(r.int(0) + offset);
            let Civil { year, month, day } = Civil::of(days);
            Fields {
                days: Some(days.into()),
                year: year.into(),
                month: month.into(),
                day: day.into(),
                time,
                offset,
            }
        }
    };
    for piece in r.prepared([1, 1], || Ok(time_template::parse(r.text(1))))?.iter() {
        match *piece {
            Piece::Literal(ref text) if let [byte] = text.as_bytes() => out.push(char::from(byte & 0x7f)),
            Piece::Literal(ref text) => out.push_str(text),
            Piece::Number { number, padded, ordinal, .. } => {
                let start = out.len();
                fields.write_number(number, padded, out)?;
                if let Some(upper) = ordinal {
                    out.push_str(ordinal_suffix(&out[start..], upper));
                }
            }
            Piece::Word { word, padded, case, .. } => {
                let start = out.len();
                fields.write_word(r, word, padded, out)?;
                match case {
                    Case::Upper => out[start..].make_ascii_uppercase(),
                    Case::Lower => out[start..].make_ascii_lowercase(),
                    Case::Title => {}
                }
            }
            Piece::Exact => {}
        }
    }
    Ok(())
}

#[inline(always)]
fn write_integer(value: i64, width: usize, out: &mut String) {
    let mut two_digits = |value: i64| {
        [value / 10, value % 10].into_iter().for_each(|digit| out.push(char::from(b'0' | digit as u8 & 0xf)))
    };
    match (value, width) {
        (0..100, 2) => two_digits(value),
        (0..10_000, 4) => [value / 100, value % 100].into_iter().for_each(two_digits),
        _ => write_any_integer(value, width, out),
    }
}

fn write_any_integer(value: i64, width: usize, out: &mut String) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    if value < 0 {
        out.push('-');
    }
    (digits.len()..width).for_each(|_| out.push('0'));
    out.push_str(digits);
}

impl Fields {
    /// The date, which an interval lacks.
    fn date(&self) -> Result<i64> {
        self.days.map_or_else(
            || fail(SqlState::INVALID_DATETIME_FORMAT, "invalid format specification for an interval value"),
            Ok,
        )
    }

    fn shown_year(&self, year: i64, digits: usize) -> i64 {
        let year = if self.days.is_some() && year <= 0 { 1 - year } else { year };
        if digits < 4 { year % 10i64.pow(digits as u32) } else { year }
    }

    fn day_of_year(&self) -> i64 {
        self.days.map_or((self.year * 12 + self.month) * 30 + self.day, |days| {
            days - calendar::new_year(self.year as i32) + 1
        })
    }

    #[inline(always)]
    fn write_number(&self, number: Number, padded: bool, out: &mut String) -> Result<()> {
        let value = match number {
            Number::Century if self.days.is_none() => self.year / 100,
            Number::Century if self.year > 0 => (self.year + 99) / 100,
            Number::Century => self.year / 100 - 1,
            Number::Year(digits) => self.shown_year(self.year, digits),
            Number::YearWithComma => {
                write_integer(self.shown_year(self.year, 4) / 1000, 1, out);
                out.push(',');
                write_integer(self.shown_year(self.year, 3), 3, out);
                return Ok(());
            }
            Number::IsoYear(digits) => self.shown_year(calendar::iso_week(self.date()?).0.into(), digits),
            Number::Quarter if self.month == 0 => return Ok(()),
            Number::Quarter => (self.month - 1) / 3 + 1,
            Number::Month => self.month,
            Number::WeekOfYear => (self.day_of_year() - 1) / 7 + 1,
            Number::IsoWeek => calendar::iso_week(self.date()?).1,
            Number::WeekOfMonth => (self.day - 1) / 7 + 1,
            Number::DayOfYear => self.day_of_year(),
            Number::IsoDayOfYear => {
                (calendar::iso_week(self.date()?).1 - 1) * 7 + calendar::weekday(self.date()? - 1) + 1
            }
            Number::Day => self.day,
            Number::Weekday => calendar::weekday(self.date()?) + 1,
            Number::IsoWeekday => calendar::weekday(self.date()? - 1) + 1,
            Number::Julian => self.date()? + JULIAN_DAYS,
            Number::Hour12 => Some(self.time / HOUR % 12).filter(|hour| *hour != 0).unwrap_or(12),
            Number::Hour24 => self.time / HOUR,
            Number::Minute => self.time / MINUTE % 60,
            Number::Second => self.time / SECOND % 60,
            Number::SecondOfDay => self.time / SECOND,
            Number::Fraction(digits) => self.time % SECOND / 10i64.pow(6 - digits as u32),
            Number::ZoneHours => {
                out.push(if self.offset < 0 { '-' } else { '+' });
                self.date().map(|_| self.offset.abs() / HOUR)?
            }
            Number::ZoneMinutes => self.date().map(|_| self.offset.abs() / MINUTE % 60)?,
        };
        let always_padded = matches!(number, Number::Fraction(_) | Number::ZoneHours | Number::ZoneMinutes);
        let sign_counts = value < 0
            && matches!(number, Number::Day | Number::DayOfYear | Number::WeekOfYear | Number::Fraction(_));
        write_integer(
            value,
            if padded || always_padded { number.width() - usize::from(sign_counts) } else { 0 },
            out,
        );
        Ok(())
    }

    fn write_word(&self, r: &Row, word: Word, padded: bool, out: &mut String) -> Result<()> {
        let mut write = |text: &str, width: usize| {
            out.push_str(text);
            (text.len()..if padded { width } else { 0 }).for_each(|_| out.push(' '));
        };
        let mut name = |name: &str, short: bool| {
            if short { write(&name[..3], 0) } else { write(name, "September".len()) }
        };
        match word {
            Word::Month { short } => {
                self.date().map(|_| name(MONTH_NAMES[self.month as usize - 1], short))?
            }
            Word::Weekday { short } => name(DAY_NAMES[calendar::weekday(self.date()?) as usize], short),
            Word::RomanMonth if self.month == 0 && self.year == 0 => {}
            Word::RomanMonth if self.month == 0 => write(if self.year > 0 { "XII" } else { "I" }, 4),
            Word::RomanMonth => {
                write(&roman(if self.month < 0 { 13 + self.month } else { self.month } as u64), 4)
            }
            Word::Meridiem { dots } => write(
                [["AM", "A.M."], ["PM", "P.M."]][usize::from(self.time / HOUR % 24 >= 12)][usize::from(dots)],
                0,
            ),
            Word::Era { dots } => self.date().map(|_| {
                write([["AD", "A.D."], ["BC", "B.C."]][usize::from(self.year <= 0)][usize::from(dots)], 0)
            })?,
            Word::Zone => self.date().map(|_| {
                write(&zone_of(r, 0).map(|zone| zone.abbreviation(r.int(0))).unwrap_or_default(), 0)
            })?,
            Word::Offset => {
                let text = self.date().map(|_| zone::offset_text(self.offset / MINUTE * MINUTE))?;
                write(&if padded { text } else { text.replacen("+0", "+", 1).replacen("-0", "-", 1) }, 0);
            }
        }
        Ok(())
    }
}
