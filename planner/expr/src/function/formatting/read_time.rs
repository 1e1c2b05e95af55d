//! `to_date` and `to_timestamp`.

use damson_types::calendar::{self, Civil, DAY_NAMES, HOUR, JULIAN_DAYS, MINUTE, MONTH_NAMES, SECOND};
use damson_types::text::{is_space, split_digits, split_sign};
use damson_types::{Error, Result, SqlState};

use super::roman;
use super::time_template::{self, Number, Piece, Word};
use crate::errors::fail;
use crate::function::Row;

pub struct Reading {
    pub days: i64,
    pub time: i64,
    pub offset: Option<i64>,
}

/// A field that the text does not give is 0.
#[derive(Default)]
struct Fields {
    century: i64,
    year: i64,
    short_year: bool,
    month: i64,
    day: i64,
    day_of_year: i64,
    week: i64,
    week_of_month: i64,
    /// From 1 for Monday.
    weekday: i64,
    julian: i64,
    hour: i64,
    minute: i64,
    second: i64,
    second_of_day: i64,
    micros: i64,
    twelve_hours: bool,
    afternoon: bool,
    before_christ: bool,
    iso: Option<bool>,
    zone_sign: i64,
    zone_hours: i64,
    zone_minutes: i64,
}

struct Reader<'a> {
    rest: &'a str,
    exact: bool,
    /// The character last passed over, which may turn out to be an offset's sign.
    skipped: Option<char>,
    fields: Fields,
}

fn bad_format<T>(message: impl Into<String>) -> Result<T> {
    fail(SqlState::INVALID_DATETIME_FORMAT, message)
}

pub fn read(r: &Row) -> Result<Reading> {
    let pieces = r.prepared([1, 1], || Ok(time_template::parse(r.text(1))))?;
    let mut reader = Reader { rest: r.text(0), exact: false, skipped: None, fields: Fields::default() };
    // How many more characters were skipped than the template had.
    let mut ahead = 0;
    for (position, piece) in pieces.iter().enumerate() {
        let is_field = matches!(piece, Piece::Number { .. } | Piece::Word { .. });
        if is_field || position == 0 && !matches!(piece, Piece::Exact) {
            ahead += reader.skip_spaces();
        }
        match *piece {
            _ if reader.rest.is_empty() => break,
            Piece::Exact => reader.exact = true,
            Piece::Literal(ref text) => {
                text.chars().for_each(|expected| reader.skip_literal(expected, &mut ahead))
            }
            Piece::Word { word, name, .. } => reader.word(word, name)?,
            Piece::Number { number, padded, ordinal, name } => {
                let digits_follow = match pieces.get(position + 1) {
                    Some(Piece::Literal(text)) => text.starts_with(|first: char| first.is_ascii_digit()),
                    next => {
                        matches!(next, Some(Piece::Number { number, .. }) if *number != Number::ZoneHours)
                    }
                };
                reader.number(number, name, padded && digits_follow && ordinal.is_none())?;
                (0..ordinal.map_or(0, |_| 2)).for_each(|_| reader.skip());
            }
        }
        if is_field {
            reader.skipped = None;
            ahead = reader.skip_spaces();
        }
    }
    reader.fields.finish(r.text(0))
}

fn is_separator(character: char) -> bool {
    is_space(character) || character.is_ascii_punctuation()
}

impl Reader<'_> {
    fn skip(&mut self) {
        self.skipped = self.rest.chars().next();
        self.rest = &self.rest[self.skipped.map_or(0, char::len_utf8)..];
    }

    #[inline]
    fn skip_spaces(&mut self) -> isize {
        let before = self.rest.len();
        if !self.exact && self.rest.as_bytes().first().is_some_and(|byte| *byte <= b' ') {
            self.rest = self.rest.trim_start_matches(is_space);
        }
        (before - self.rest.len()) as isize
    }

    /// A separator matches any separator, or none. Another character matches any character.
    fn skip_literal(&mut self, expected: char, ahead: &mut isize) {
        match is_separator(expected) {
            _ if self.exact => self.skip(),
            true if self.rest.starts_with(is_separator) => self.skip(),
            false if *ahead <= 0 => self.skip(),
            _ => *ahead -= 1,
        }
    }

    /// The value, and its length in the text. Before more digits, it must have exactly its width.
    #[inline(always)]
    fn integer(&mut self, name: &str, width: Option<usize>) -> Result<(i64, usize)> {
        const MOST_DIGITS: usize = 9;
        let digits = self.rest.bytes().take(width.unwrap_or(MOST_DIGITS)).take_while(u8::is_ascii_digit);
        let (value, length) =
            digits.fold((0, 0), |(value, length), digit| (value * 10 + i64::from(digit - b'0'), length + 1));
        if !width.map_or((1..MOST_DIGITS).contains(&length), |width| length == width) {
            return self.unusual_integer(name, width);
        }
        self.rest = &self.rest[length..];
        Ok((value, length))
    }

    fn unusual_integer(&mut self, name: &str, width: Option<usize>) -> Result<(i64, usize)> {
        let text = self.rest.trim_start_matches(is_space);
        let length = text.len() - split_digits(split_sign(text).1).1.len();
        let length = match width {
            Some(width) if text.len() < width => {
                return bad_format(format!("source string too short for \"{name}\" formatting field"));
            }
            Some(width) if length < width => 0,
            _ => width.unwrap_or(length),
        };
        self.rest = &text[length..];
        match text[..length].parse::<i32>() {
            Ok(value) => Ok((value.into(), length)),
            Err(_) if length > 1 => fail(
                SqlState::DATETIME_FIELD_OVERFLOW,
                format!("value for \"{name}\" in source string is out of range"),
            ),
            Err(_) => bad_format(format!(
                "invalid value \"{}\" for \"{name}\"",
                text.chars().take(name.len()).collect::<String>()
            )),
        }
    }

    fn number(&mut self, number: Number, name: &str, fixed: bool) -> Result<()> {
        if number == Number::ZoneHours {
            let signed = self.rest.starts_with(['+', '-', ' ']);
            if signed {
                self.skip();
            }
            self.fields.zone_sign = if self.skipped == Some('-') { -1 } else { 1 };
        }
        let (mut value, length) = self.integer(name, fixed.then_some(number.width()))?;
        if number == Number::YearWithComma {
            self.skip();
            value = value * 1000 + self.integer(name, Some(3))?.0;
        }
        let fields = &mut self.fields;
        let slot = match number {
            Number::Year(digits) | Number::IsoYear(digits) => {
                fields.short_year = digits <= 2;
                value = if digits < 4 && length < 4 { nearest_to_2020(value) } else { value };
                &mut fields.year
            }
            Number::Fraction(digits) => {
                value *= 10i64.pow(6 - length.min(if name == "MS" { digits } else { 6 }) as u32);
                value = calendar::round_seconds(value, name.starts_with("FF").then_some(digits as u8));
                &mut fields.micros
            }
            Number::Weekday => {
                value = (value + 5).rem_euclid(7) + 1;
                &mut fields.weekday
            }
            Number::Quarter => return Ok(()),
            Number::Century => &mut fields.century,
            Number::YearWithComma => &mut fields.year,
            Number::Month => &mut fields.month,
            Number::WeekOfYear | Number::IsoWeek => &mut fields.week,
            Number::WeekOfMonth => &mut fields.week_of_month,
            Number::DayOfYear | Number::IsoDayOfYear => &mut fields.day_of_year,
            Number::Day => &mut fields.day,
            Number::IsoWeekday => &mut fields.weekday,
            Number::Julian => &mut fields.julian,
            Number::Hour12 | Number::Hour24 => &mut fields.hour,
            Number::Minute => &mut fields.minute,
            Number::Second => &mut fields.second,
            Number::SecondOfDay => &mut fields.second_of_day,
            Number::ZoneHours => &mut fields.zone_hours,
            Number::ZoneMinutes => &mut fields.zone_minutes,
        };
        set(slot, value, name)?;
        fields.twelve_hours |= number == Number::Hour12;
        fields.note_convention(name)
    }

    /// Which of the names the text starts with. The last wins.
    fn choice(&mut self, names: &mut dyn Iterator<Item = &str>, field: &str) -> Result<i64> {
        let starts =
            |name: &str| self.rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        let Some((position, name)) =
            (0..).zip(names).filter(|(_, name)| starts(name)).max_by_key(|(_, name)| name.len())
        else {
            return bad_format(format!(
                "invalid value \"{}\" for \"{field}\"",
                self.rest.split(is_space).next().unwrap_or_default()
            ));
        };
        self.rest = &self.rest[name.len()..];
        Ok(position)
    }

    fn word(&mut self, word: Word, field: &str) -> Result<()> {
        let shorten = |short: bool| move |name: &'static str| if short { &name[..3] } else { name };
        match word {
            Word::Month { short } => {
                let month = self.choice(&mut MONTH_NAMES.into_iter().map(shorten(short)), field)? + 1;
                set(&mut self.fields.month, month, field)?;
            }
            Word::RomanMonth => {
                let numerals: Vec<String> = (1..=12).map(roman).collect();
                let month = self.choice(&mut numerals.iter().map(String::as_str), field)? + 1;
                set(&mut self.fields.month, month, field)?;
            }
            Word::Weekday { short } => {
                self.fields.weekday =
                    (self.choice(&mut DAY_NAMES.into_iter().map(shorten(short)), field)? + 6) % 7 + 1
            }
            Word::Meridiem { dots } => {
                self.fields.afternoon = self
                    .choice(&mut if dots { ["A.M.", "P.M."] } else { ["AM", "PM"] }.into_iter(), field)?
                    == 1;
                self.fields.twelve_hours = true;
            }
            Word::Era { dots } => {
                self.fields.before_christ = self
                    .choice(&mut if dots { ["A.D.", "B.C."] } else { ["AD", "BC"] }.into_iter(), field)?
                    == 1;
            }
            Word::Zone | Word::Offset => {
                return fail(
                    SqlState::FEATURE_NOT_SUPPORTED,
                    format!("formatting field \"{field}\" is only supported in to_char"),
                );
            }
        }
        self.fields.note_convention(field)
    }
}

#[inline]
fn set(slot: &mut i64, value: i64, name: &str) -> Result<()> {
    match std::mem::replace(slot, value) {
        old if old != 0 && old != value => {
            bad_format(format!("conflicting values for \"{name}\" field in formatting string"))
        }
        _ => Ok(()),
    }
}

fn nearest_to_2020(year: i64) -> i64 {
    year + match year {
        ..70 | 100..520 => 2000,
        70..100 => 1900,
        520..1000 => 1000,
        _ => 0,
    }
}

impl Fields {
    /// ISO weeks and Gregorian dates do not mix.
    #[inline]
    fn note_convention(&mut self, name: &str) -> Result<()> {
        let iso = match name.as_bytes() {
            [b'I', ..] => true,
            [b'Y' | b'W' | b'R', ..] | [b'M', b'M' | b'O', ..] | [b'D'] | [b'D', b'D', ..] => false,
            _ => return Ok(()),
        };
        if self.iso.replace(iso) == Some(!iso) {
            bad_format("invalid combination of date conventions")
        } else {
            Ok(())
        }
    }

    fn year(&self) -> i64 {
        let sign = if self.before_christ { -1 } else { 1 };
        let year = match (self.year, self.century * sign) {
            (0, 0) => return 0,
            (0, century) => century * 100 - if century > 0 { 99 } else { 0 },
            (year, century) if century != 0 && self.short_year => {
                century.signum() * ((century.abs() - 1) * 100 + (year + 99) % 100 + 1)
            }
            (year, _) => year * sign,
        };
        year + i64::from(year < 0)
    }

    fn days(&self) -> Option<i64> {
        let year = i32::try_from(self.year()).ok()?;
        let first_monday = || calendar::monday(calendar::new_year(year) + 3);
        let day_of_year = if self.week != 0 { self.week * 7 - 6 } else { self.day_of_year };
        let day = if self.week_of_month != 0 { self.week_of_month * 7 - 6 } else { self.day };
        match self.iso {
            _ if self.julian != 0 => Some(self.julian - JULIAN_DAYS),
            Some(true) if self.week != 0 => Some(first_monday() + day_of_year - 2 + self.weekday.max(1)),
            Some(true) if day_of_year != 0 => Some(first_monday() + day_of_year - 1),
            _ if day_of_year != 0 && (self.month <= 1 || day <= 1) => {
                Some(calendar::new_year(year) + day_of_year - 1)
                    .filter(|days| day_of_year > 0 && *days < calendar::new_year(year + 1))
            }
            _ => Civil::checked(
                year.into(),
                if self.month == 0 { 1 } else { self.month },
                if day == 0 { 1 } else { day },
            )
            .map(Civil::days),
        }
    }

    fn finish(&self, text: &str) -> Result<Reading> {
        if self.twelve_hours && !(1..=12).contains(&self.hour) {
            return bad_format(format!("hour \"{}\" is invalid for the 12-hour clock", self.hour));
        }
        if self.zone_hours > 15 || self.zone_minutes > 59 || self.zone_hours.min(self.zone_minutes) < 0 {
            return fail(
                SqlState::INVALID_TIME_ZONE_DISPLACEMENT_VALUE,
                format!("time zone displacement out of range: \"{text}\""),
            );
        }
        let or = |given: i64, otherwise: i64| if given != 0 { given } else { otherwise };
        let hour = if self.twelve_hours {
            self.hour % 12 + 12 * i64::from(self.afternoon)
        } else {
            or(self.hour, self.second_of_day / 3600)
        };
        let (minute, second) =
            (or(self.minute, self.second_of_day / 60 % 60), or(self.second, self.second_of_day % 60));
        let valid = [(hour, 24), (minute, 60), (second, 60), (self.micros, SECOND)]
            .iter()
            .all(|(value, end)| (0..*end).contains(value));
        let days = self.days().filter(|_| valid).ok_or_else(|| {
            Error::new(
                SqlState::DATETIME_FIELD_OVERFLOW,
                format!("date/time field value out of range: \"{text}\""),
            )
        })?;
        let offset = or(self.zone_sign, 1) * (self.zone_hours * HOUR + self.zone_minutes * MINUTE);
        let time = hour * HOUR + minute * MINUTE + second * SECOND + self.micros;
        Ok(Reading { days, time, offset: (self.zone_sign != 0 || offset != 0).then_some(offset) })
    }
}
