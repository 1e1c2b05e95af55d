//! Reads dates, times and timestamps in the many forms that PostgreSQL accepts, with months before days.

use super::{Context, split_digits, split_sign};
use crate::calendar::{
    self, Civil, DAY, DAY_NAMES, HOUR, JULIAN_DAYS, MINUTE, MONTH_NAMES, SECOND, UNIX_SECONDS,
};
use crate::{Error, Result, SqlState, Type, Zone, zoned_time};

const MAX_INPUT_BYTES: usize = 256;

pub(super) enum Fault {
    Syntax,
    Field,
    Offset,
    Other(Error),
}

type Step<T = ()> = Result<T, Fault>;

#[derive(Default)]
struct Moment {
    only_time: bool,
    year: Option<i64>,
    short_year: bool,
    month: Option<i64>,
    named_month: bool,
    day: Option<i64>,
    day_of_year: Option<i64>,
    /// A day given whole, as by `today`.
    days: Option<i64>,
    time: Option<i64>,
    afternoon: Option<bool>,
    before_christ: Option<bool>,
    zone: Option<Zone>,
}

pub(super) fn parse(text: &str, ty: &Type, context: &Context) -> Result<i64> {
    read(&super::trim(text).to_ascii_lowercase(), ty, context).map_err(|fault| {
        let name = match ty {
            Type::Time(_) | Type::Timestamp(_) => ty.catalog_name(),
            _ => ty.name(),
        };
        let (state, problem) = match fault {
            Fault::Syntax => {
                (SqlState::INVALID_DATETIME_FORMAT, format!("invalid input syntax for type {name}"))
            }
            Fault::Field => (SqlState::DATETIME_FIELD_OVERFLOW, "date/time field value out of range".into()),
            Fault::Offset => {
                (SqlState::INVALID_TIME_ZONE_DISPLACEMENT_VALUE, "time zone displacement out of range".into())
            }
            Fault::Other(error) if error.state == SqlState::DATETIME_FIELD_OVERFLOW => {
                (error.state, error.message.clone())
            }
            Fault::Other(error) => return error,
        };
        Error::new(state, format!("{problem}: \"{text}\""))
    })
}

fn read(text: &str, ty: &Type, context: &Context) -> Step<i64> {
    let range = super::number::integer_range(ty);
    match (text, ty) {
        _ if text.len() > MAX_INPUT_BYTES || !text.is_ascii() => return Err(Fault::Syntax),
        ("now", Type::TimestampTz(_)) => return Ok(context.now),
        ("infinity" | "-infinity" | "epoch", Type::Time(_) | Type::TimeTz(_)) => return Err(Fault::Syntax),
        ("infinity", _) => return Ok(*range.end()),
        ("-infinity", _) => return Ok(*range.start()),
        _ => {}
    }
    let mut moment = Moment { only_time: matches!(ty, Type::Time(_) | Type::TimeTz(_)), ..Moment::default() };
    let mut rest = text;
    while let Some(start) = rest.find(|next: char| next.is_ascii_alphanumeric() || matches!(next, '+' | '-'))
    {
        rest = moment.field(&rest[start..], context)?;
    }
    let time = moment.time_of_day()?;
    if let Type::TimeTz(_) = ty {
        let (time, today) = (time.ok_or(Fault::Syntax)?, context.zone.to_local(context.now).div_euclid(DAY));
        let local = calendar::join(if moment.has_date() { moment.date()? } else { today }, time)
            .map_err(Fault::Other)?;
        return Ok(zoned_time::pack(
            time,
            moment.zone.as_ref().unwrap_or(&context.zone).offset_of_local(local),
        ));
    }
    if moment.only_time {
        return time.ok_or(Fault::Syntax);
    }
    let days = moment.date()?;
    let local = || calendar::join(days, time.unwrap_or(0));
    match ty {
        Type::Date => calendar::checked_date(days),
        Type::TimestampTz(_) => {
            local().and_then(|local| moment.zone.as_ref().unwrap_or(&context.zone).to_instant(local))
        }
        _ => local(),
    }
    .map_err(Fault::Other)
}

fn unsupported(form: &str) -> Fault {
    Fault::Other(Error::unsupported(form))
}

fn set<T>(slot: &mut Option<T>, value: T) -> Step {
    if slot.replace(value).is_some() { Err(Fault::Syntax) } else { Ok(()) }
}

fn number(digits: &str) -> Step<i64> {
    match split_digits(digits) {
        ("", _) => Err(Fault::Syntax),
        (_, "") => digits.parse::<i32>().map(i64::from).map_err(|_| Fault::Field),
        _ => Err(Fault::Syntax),
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|next| !keep(next)).unwrap_or(text.len()))
}

/// Which of the names a word is, or abbreviates.
fn name_position(word: &str, names: &[&str]) -> Option<usize> {
    let longer = matches!(word, "sept" | "tues" | "weds" | "thur" | "thurs");
    let word = if longer { &word[..3] } else { word };
    names.iter().position(|name| name.eq_ignore_ascii_case(word) || name[..3].eq_ignore_ascii_case(word))
}

/// Reads `h:m`, `h:m:s[.f]` or `m:s.f`, with any number of hours.
pub(super) fn clock(text: &str) -> Step<i64> {
    let (whole, fraction) =
        text.split_once('.').map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
    let part =
        |part: &str| if part.is_empty() { Ok(0) } else { part.parse::<i64>().map_err(|_| Fault::Field) };
    let parts = whole.split(':').map(part).collect::<Step<Vec<i64>>>()?;
    let (hour, minute, second) = match (&parts[..], fraction) {
        (&[hour, minute], None) => (hour, minute, 0),
        (&[minute, second], Some(_)) => (0, minute, second),
        (&[hour, minute, second], _) => (hour, minute, second),
        _ => return Err(Fault::Syntax),
    };
    let fraction: f64 = format!("0.{}", fraction.unwrap_or("")).parse().map_err(|_| Fault::Syntax)?;
    if minute > 59 || second > 60 {
        return Err(Fault::Field);
    }
    let within_hour = minute * MINUTE + second * SECOND + (fraction * 1e6).round_ties_even() as i64;
    hour.checked_mul(HOUR).and_then(|hours| hours.checked_add(within_hour)).ok_or(Fault::Field)
}

impl Moment {
    /// Reads the field that the text starts with, and returns the rest.
    fn field<'a>(&mut self, text: &'a str, context: &Context) -> Step<&'a str> {
        let (digits, after_digits) = split_digits(text);
        let (word, after_word) = split_while(text, |next| next.is_ascii_alphabetic());
        if text.starts_with(['+', '-']) {
            let (negative, unsigned) = split_sign(text);
            let (offset, rest) =
                split_while(unsigned.trim_start(), |next| next.is_ascii_digit() || next == ':');
            return self.offset(negative, offset).map(|()| rest);
        }
        if word.is_empty() && after_digits.starts_with(':') {
            let (time, rest) = split_while(text, |next| matches!(next, '0'..='9' | ':' | '.'));
            return set(&mut self.time, clock(time)?).map(|()| rest);
        }
        if word.is_empty() {
            return self.numeric_field(text, digits, after_digits);
        }
        if word == "y" && after_word.starts_with(|next: char| next.is_ascii_digit()) {
            return Err(unsupported("a date with labelled fields"));
        }
        let is_month = name_position(word, &MONTH_NAMES).is_some();
        let goes_on = after_word.starts_with(['-', '/', '.', '_'])
            || !is_month
                && !matches!(word, "t" | "j" | "am" | "pm")
                && after_word.starts_with(|next| matches!(next, '+' | '0'..='9'));
        if goes_on && !matches!(word, "am" | "pm") {
            let (joined, rest) =
                split_while(text, |next| next.is_ascii_alphanumeric() || "+-/_.:".contains(next));
            let done = if is_month {
                self.joined_date(joined)
            } else {
                set(&mut self.zone, Zone::find(joined).map_err(Fault::Other)?)
            };
            return done.map(|()| rest);
        }
        if word == "j" {
            let (digits, rest) = split_digits(after_word);
            if rest.starts_with('.') {
                return Err(unsupported("a Julian day with a fraction"));
            }
            return set(&mut self.days, number(digits)? - JULIAN_DAYS).map(|()| rest);
        }
        self.word(word, context).map(|()| after_word)
    }

    fn numeric_field<'a>(&mut self, text: &'a str, digits: &str, after: &'a str) -> Step<&'a str> {
        let wants_time = self.only_time || self.has_date();
        let Some(mark) =
            after.chars().next().filter(|mark| matches!(mark, '.' | '/') || *mark == '-' && !self.has_date())
        else {
            return self.lone_number(digits, "").map(|()| after);
        };
        let has_word = after[1..].starts_with(|next: char| next.is_ascii_alphabetic());
        let (joined, rest) = split_while(text, |next| {
            next == mark || next.is_ascii_digit() || has_word && next.is_ascii_alphabetic()
        });
        let is_last_time = self.only_time && self.time.is_none() && !rest.contains(':');
        if mark == '-' && is_last_time && !has_word && joined.matches('-').count() == 1 {
            // What follows the time is its zone.
            return self.lone_number(digits, "").map(|()| after);
        }
        if mark == '.' && wants_time && joined.matches('.').count() == 1 {
            return self.lone_number(digits, &joined[digits.len()..]).map(|()| rest);
        }
        self.joined_date(joined).map(|()| rest)
    }

    fn has_date(&self) -> bool {
        self.days.is_some()
            || self.year.is_some()
                && (self.day_of_year.is_some() || self.month.is_some() && self.day.is_some())
    }

    /// A number that may be a whole date or time run together, or one part of a date.
    fn lone_number(&mut self, digits: &str, fraction: &str) -> Step {
        let wants_time = self.only_time || self.has_date();
        match digits.len() {
            4 | 6 if wants_time => {
                let seconds = digits.get(4..6).unwrap_or("0");
                set(
                    &mut self.time,
                    clock(&format!("{}:{}:{seconds}{fraction}", &digits[..2], &digits[2..4]))?,
                )
            }
            _ if wants_time && !(self.only_time && digits.len() == 8) => Err(Fault::Syntax),
            length @ 6.. if self.year.is_none() && self.month.is_none() && self.day.is_none() => {
                self.set_year(&digits[..length - 4])?;
                self.month = Some(number(&digits[length - 4..length - 2])?);
                set(&mut self.day, number(&digits[length - 2..])?)
            }
            _ => self.date_part(digits),
        }
    }

    fn set_year(&mut self, digits: &str) -> Step {
        self.short_year = digits.len() <= 2;
        set(&mut self.year, number(digits)?)
    }

    /// Gives a number to the year, the month or the day, by its length and by which are known.
    fn date_part(&mut self, digits: &str) -> Step {
        let (value, long) = (number(digits)?, digits.len() >= 3);
        match (self.year.is_some(), self.month.is_some(), self.day.is_some()) {
            (true, false, false) if digits.len() == 3 && (1..=366).contains(&value) => {
                set(&mut self.day_of_year, value)
            }
            (false, false, false) if long => self.set_year(digits),
            (false, true, false) if long && self.named_month => self.set_year(digits),
            (_, false, _) => set(&mut self.month, value),
            (_, true, false) => set(&mut self.day, value),
            (_, true, true) => self.set_year(digits),
        }
    }

    /// A date whose parts are joined by punctuation.
    fn joined_date(&mut self, joined: &str) -> Step {
        let parts = joined.split(['-', '/', '.']).filter(|part| !part.is_empty());
        let (numbers, words): (Vec<&str>, Vec<&str>) =
            parts.partition(|part| part.starts_with(|first: char| first.is_ascii_digit()));
        for word in words {
            self.set_month(name_position(word, &MONTH_NAMES).ok_or(Fault::Syntax)?)?;
        }
        numbers.into_iter().try_for_each(|digits| self.date_part(digits))?;
        if self.has_date() { Ok(()) } else { Err(Fault::Syntax) }
    }

    /// A number that was taken for the month turns out to be the day.
    fn set_month(&mut self, position: usize) -> Step {
        if !self.named_month && self.day.is_none() {
            self.day = self.month.take();
        }
        self.named_month = true;
        set(&mut self.month, position as i64 + 1)
    }

    fn offset(&mut self, negative: bool, text: &str) -> Step {
        let parts = text.split(':').map(number).collect::<Step<Vec<i64>>>()?;
        let (hours, minutes, seconds) = match parts[..] {
            [both] if text.len() > 2 => (both / 100, both % 100, 0),
            [hours] => (hours, 0, 0),
            [hours, minutes] => (hours, minutes, 0),
            [hours, minutes, seconds] => (hours, minutes, seconds),
            _ => return Err(Fault::Syntax),
        };
        if hours > 15 || minutes > 59 || seconds > 59 {
            return Err(Fault::Offset);
        }
        let offset = hours * HOUR + minutes * MINUTE + seconds * SECOND;
        set(&mut self.zone, Zone::fixed(if negative { -offset } else { offset }))
    }

    fn word(&mut self, word: &str, context: &Context) -> Step {
        let (today, time) = calendar::split(context.zone.to_local(context.now));
        match word {
            "t" | "at" | "on" => Ok(()),
            "dst" => Err(unsupported("DST after a time zone")),
            "am" | "pm" => set(&mut self.afternoon, word == "pm"),
            "ad" | "bc" => set(&mut self.before_christ, word == "bc"),
            "now" => set(&mut self.days, today.into()).and(set(&mut self.time, time)),
            "today" => set(&mut self.days, today.into()),
            "tomorrow" => set(&mut self.days, i64::from(today) + 1),
            "yesterday" => set(&mut self.days, i64::from(today) - 1),
            "epoch" => {
                set(&mut self.days, -UNIX_SECONDS * SECOND / DAY).and(set(&mut self.zone, Zone::default()))
            }
            "allballs" => set(&mut self.time, 0).and(set(&mut self.zone, Zone::default())),
            _ if name_position(word, &DAY_NAMES).is_some() => Ok(()),
            _ => match name_position(word, &MONTH_NAMES) {
                Some(position) => self.set_month(position),
                None => set(&mut self.zone, Zone::find(word).map_err(|_| Fault::Syntax)?),
            },
        }
    }

    fn time_of_day(&self) -> Step<Option<i64>> {
        match (self.time, self.afternoon) {
            (Some(time), Some(afternoon)) if time < 13 * HOUR => {
                Ok(Some(time % (12 * HOUR) + i64::from(afternoon) * 12 * HOUR))
            }
            (time @ (None | Some(..=DAY)), None) | (time @ None, _) => Ok(time),
            _ => Err(Fault::Field),
        }
    }

    fn date(&self) -> Step<i64> {
        if self.month.is_some_and(|month| !(1..=12).contains(&month))
            || self.day.is_some_and(|day| !(1..=31).contains(&day))
        {
            return Err(Fault::Field);
        }
        let year = match (self.days, self.year, self.before_christ == Some(true)) {
            (Some(days), None, _) if self.month.is_none() => return Ok(days),
            (Some(_), ..) | (_, None, _) => return Err(Fault::Syntax),
            (_, Some(year), false) if self.short_year => year + if year < 70 { 2000 } else { 1900 },
            (_, Some(0), _) => return Err(Fault::Field),
            (_, Some(year), before_christ) => {
                if before_christ {
                    1 - year
                } else {
                    year
                }
            }
        };
        match (self.month, self.day, self.day_of_year) {
            (Some(month), Some(day), None) => {
                Ok(Civil::checked(year, month, day).ok_or(Fault::Field)?.days())
            }
            (None, None, Some(day)) => Ok(calendar::new_year(year as i32) + day - 1),
            _ => Err(Fault::Syntax),
        }
    }
}
