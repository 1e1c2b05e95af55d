//! Intervals as text: PostgreSQL's own style both ways, and the SQL and ISO 8601 forms for input.

use super::moment::{self, Fault};
use super::{datetime, split_digits, split_sign, trim};
use crate::calendar::{self, DAY, HOUR, MINUTE, SECOND};
use crate::{Error, Interval, Result, SqlState};

const MAX_INPUT_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Micros(i64),
    Days(i64),
    Month,
    Years(i64),
}

fn unit(word: &str) -> Option<Unit> {
    Some(match word {
        "us" | "usec" | "usecs" | "usecond" | "useconds" | "microsecond" | "microseconds" => Unit::Micros(1),
        "ms" | "msec" | "msecs" | "msecond" | "mseconds" | "millisecond" | "milliseconds" => {
            Unit::Micros(1000)
        }
        "s" | "sec" | "secs" | "second" | "seconds" => Unit::Micros(SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => Unit::Micros(MINUTE),
        "h" | "hr" | "hrs" | "hour" | "hours" => Unit::Micros(HOUR),
        "d" | "day" | "days" => Unit::Days(1),
        "w" | "week" | "weeks" => Unit::Days(7),
        "mon" | "mons" | "month" | "months" => Unit::Month,
        "y" | "yr" | "yrs" | "year" | "years" => Unit::Years(1),
        "dec" | "decs" | "decade" | "decades" => Unit::Years(10),
        "c" | "cent" | "century" | "centuries" => Unit::Years(100),
        "mil" | "mils" | "millennium" | "millennia" | "millenniums" => Unit::Years(1000),
        _ => return None,
    })
}

/// Wide enough that only the total can overflow.
#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
    used: Vec<Unit>,
}

impl Sum {
    fn mark(&mut self, unit: Unit) -> Result<(), Fault> {
        let repeated = self.used.contains(&unit);
        self.used.push(unit);
        if repeated { Err(Fault::Syntax) } else { Ok(()) }
    }

    /// A fraction of a unit spills into smaller ones.
    fn add(&mut self, amount: &str, unit: Unit) -> Result<(), Fault> {
        let (negative, unsigned) = split_sign(amount);
        let (whole, fraction) = split_digits(unsigned);
        if unsigned.is_empty() || !(fraction.is_empty() || fraction.starts_with('.')) {
            return Err(Fault::Syntax);
        }
        let sign = if negative { -1 } else { 1 };
        let whole =
            i128::from(format!("0{whole}").parse::<u64>().map_err(|_| Fault::Field)?) * i128::from(sign);
        let fraction = format!("0{fraction}").parse::<f64>().map_err(|_| Fault::Syntax)? * sign as f64;
        match unit {
            Unit::Micros(size) => {
                self.micros += whole * i128::from(size) + (fraction * size as f64).round_ties_even() as i128;
            }
            Unit::Days(size) => self.add_days(whole * i128::from(size), fraction * size as f64),
            Unit::Month => {
                self.months += whole;
                self.add_days(0, fraction * 30.0);
            }
            Unit::Years(size) => {
                self.months +=
                    whole * i128::from(12 * size) + (fraction * size as f64 * 12.0).round_ties_even() as i128;
            }
        }
        self.mark(unit)
    }

    fn add_days(&mut self, whole: i128, more: f64) {
        self.days += whole + more as i128;
        self.micros += (more.fract() * DAY as f64).round_ties_even() as i128;
    }

    fn add_clock(&mut self, time: &str) -> Result<(), Fault> {
        let (negative, unsigned) = split_sign(time);
        self.micros += i128::from(moment::clock(unsigned)?) * if negative { -1 } else { 1 };
        [HOUR, MINUTE, SECOND].into_iter().try_for_each(|size| self.mark(Unit::Micros(size)))
    }

    /// Reads amounts from last to first, since a unit follows its amount.
    fn read_words(&mut self, text: &str, last_unit: Unit, minutes_first: bool) -> Result<(), Fault> {
        let (mut current, mut ago) = (last_unit, false);
        for word in words(text).iter().rev() {
            let (negative, unsigned) = split_sign(word);
            if word == "ago" {
                ago = true;
            } else if word.starts_with(|first: char| first.is_ascii_alphabetic()) {
                current = unit(word).ok_or(Fault::Syntax)?;
            } else if word.contains(':') {
                let short = minutes_first && word.matches(':').count() == 1;
                self.add_clock(&if short {
                    format!("{}0:{unsigned}", if negative { "-" } else { "" })
                } else {
                    word.clone()
                })?;
                current = Unit::Days(1);
            } else if let Some((years, months)) = unsigned.split_once('-') {
                let (years, months) =
                    years.parse::<u32>().ok().zip(months.parse::<u32>().ok()).ok_or(Fault::Syntax)?;
                if months > 11 {
                    return Err(Fault::Field);
                }
                self.months += (i128::from(years) * 12 + i128::from(months)) * if negative { -1 } else { 1 };
                current = Unit::Month;
                self.mark(current)?;
            } else {
                self.add(word, current)?;
                current = if current == Unit::Micros(HOUR) { Unit::Days(1) } else { current };
            }
        }
        if ago {
            (self.months, self.days, self.micros) = (-self.months, -self.days, -self.micros);
        }
        Ok(())
    }

    /// What follows the `P` of `P1Y2M3DT4H5M6S` or `P0001-02-03T04:05:06`.
    fn read_iso(&mut self, text: &str) -> Result<(), Fault> {
        let (date, time) = text.split_once('t').unwrap_or((text, ""));
        let date_units =
            [('y', Unit::Years(1)), ('m', Unit::Month), ('d', Unit::Days(1)), ('w', Unit::Days(7))];
        let time_units =
            [('h', Unit::Micros(HOUR)), ('m', Unit::Micros(MINUTE)), ('s', Unit::Micros(SECOND))];
        for (part, units, separator) in [(date, &date_units[..], '-'), (time, &time_units[..], ':')] {
            let is_letter = |next: char| next.is_ascii_alphabetic();
            if !part.is_empty() && !part.contains(is_letter) {
                let mut units = units[..3].iter();
                // Without separators, the last two amounts have two digits each.
                let (digits, rest) = split_digits(part);
                let first = if separator == '-' { 4 } else { 2 };
                let amounts = match digits.len() == first + 4 && !rest.starts_with(separator) {
                    true => vec![&part[..first], &part[first..first + 2], &part[first + 2..]],
                    false => part.split(separator).collect(),
                };
                amounts
                    .into_iter()
                    .try_for_each(|amount| self.add(amount, units.next().ok_or(Fault::Syntax)?.1))?;
                continue;
            }
            for item in part.split_inclusive(is_letter) {
                let found =
                    units.iter().find_map(|(letter, unit)| Some((item.strip_suffix(*letter)?, *unit)));
                found.map_or(Err(Fault::Syntax), |(amount, unit)| self.add(amount, unit))?;
            }
        }
        Ok(())
    }
}

/// Runs of letters, and numbers with their signs.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut previous) = (Vec::<String>::new(), ' ');
    for next in text.chars() {
        let after_sign = words.last().is_some_and(|word| word == "+" || word == "-");
        let same_kind = !matches!(previous, ' ' | ',' | '@' | '\t'..='\r')
            && previous.is_alphabetic() == next.is_alphabetic();
        match words.last_mut() {
            _ if matches!(next, ' ' | ',' | '@' | '\t'..='\r') => {}
            Some(word) if after_sign || same_kind && next != '+' => word.push(next),
            _ => words.push(next.into()),
        }
        previous = next;
    }
    words
}

pub(super) fn parse(text: &str) -> Result<Interval> {
    parse_with(text, Unit::Micros(SECOND), false)
}

fn parse_with(text: &str, last_unit: Unit, minutes_first: bool) -> Result<Interval> {
    let (lower, mut sum) = (trim(text).to_ascii_lowercase(), Sum::default());
    let outcome = match lower.strip_prefix('p') {
        _ if lower.len() > MAX_INPUT_BYTES => Err(Fault::Syntax),
        Some(iso) => sum.read_iso(iso),
        None => sum.read_words(&lower, last_unit, minutes_first),
    };
    match (outcome, sum.months.try_into(), sum.days.try_into(), sum.micros.try_into()) {
        (Ok(()), Ok(months), Ok(days), Ok(micros)) if !sum.used.is_empty() => {
            Ok(Interval { months, days, micros })
        }
        (Ok(()), Err(_), ..) if sum.used.iter().any(|unit| matches!(unit, Unit::Years(_))) => {
            Err(calendar::out_of_range("interval"))
        }
        (Ok(()), Ok(_), Ok(_), Ok(_)) | (Err(Fault::Syntax), ..) => Err(Error::new(
            SqlState::INVALID_DATETIME_FORMAT,
            format!("invalid input syntax for type interval: \"{text}\""),
        )),
        _ => Err(Error::new(
            SqlState::INTERVAL_FIELD_OVERFLOW,
            format!("interval field value out of range: \"{text}\""),
        )),
    }
}

/// Reads `INTERVAL 'text' first [TO last]`, where the fields are lower-case words such as `day`.
pub fn parse_interval_fields(text: &str, first: &str, last: Option<&str>) -> Result<Interval> {
    let last = last.unwrap_or(first);
    cut_interval(parse_with(text, field(last)?, (first, last) == ("minute", "second"))?, last)
}

fn field(name: &str) -> Result<Unit> {
    unit(name)
        .ok_or_else(|| Error::new(SqlState::SYNTAX_ERROR, format!("syntax error at or near \"{name}\"")))
}

/// Drops what is smaller than the `last` field. Seconds keep their fraction.
pub fn cut_interval(Interval { months, days, micros }: Interval, last: &str) -> Result<Interval> {
    Ok(match field(last)? {
        Unit::Years(_) => Interval::new(months / 12 * 12, 0, 0),
        Unit::Month => Interval::new(months, 0, 0),
        Unit::Days(_) => Interval::new(months, days, 0),
        Unit::Micros(size @ MINUTE..) => Interval::new(months, days, micros / size * size),
        Unit::Micros(_) => Interval::new(months, days, micros),
    })
}

pub(super) fn write(interval: Interval, out: &mut Vec<u8>) {
    let (start, mut after_negative) = (out.len(), false);
    let mut begin_field = |out: &mut Vec<u8>, negative: bool| {
        if out.len() > start {
            out.push(b' ');
        }
        if negative || after_negative {
            out.push(if negative { b'-' } else { b'+' });
        }
        after_negative = negative;
    };
    for (count, name) in
        [(interval.months / 12, " years"), (interval.months % 12, " mons"), (interval.days, " days")]
    {
        if count != 0 {
            begin_field(out, count < 0);
            out.extend_from_slice(itoa::Buffer::new().format(count.unsigned_abs()).as_bytes());
            out.extend_from_slice(&name.as_bytes()[..name.len() - usize::from(count == 1)]);
        }
    }
    if interval.micros != 0 || out.len() == start {
        begin_field(out, interval.micros < 0);
        datetime::write_time(interval.micros.unsigned_abs(), out);
    }
}
