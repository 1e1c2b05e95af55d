//! Rewrites local spellings of dates and numbers into the standard ones that the types read.

use std::borrow::Cow;

use damson_types::copy::{CopyOptions, DateOrder};
use damson_types::{Error, Result, SqlState, Type};

#[derive(Clone, Copy)]
pub enum Spelling {
    Date(DateOrder),
    /// With this decimal separator.
    Number(u8),
}

impl Spelling {
    pub(crate) fn of(ty: &Type, options: &CopyOptions) -> Option<Spelling> {
        match ty {
            Type::Date | Type::Timestamp(_) | Type::TimestampTz(_) => options.date_order.map(Spelling::Date),
            Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Numeric(_) => {
                options.decimal_separator.map(Spelling::Number)
            }
            _ => None,
        }
    }

    /// Text that is not in this spelling is left as it is, unless it would then be misread.
    #[inline]
    pub fn standard(self, text: &str) -> Result<Cow<'_, str>> {
        match self {
            Spelling::Date(_) if matches!(text.as_bytes(), [_, b'0'..=b'9', b'0'..=b'9', _, b'-', ..]) => {
                Ok(text.into())
            }
            Spelling::Date(order) => date(text, order),
            Spelling::Number(_) if text.bytes().all(|byte| byte.is_ascii_digit()) => Ok(text.into()),
            Spelling::Number(separator) => number(text, char::from(separator)).map(Cow::Owned),
        }
    }
}

fn date(text: &str, order: DateOrder) -> Result<Cow<'_, str>> {
    let Some(([first, second, third], time)) = three_numbers(text.trim_start()) else {
        return Ok(text.into());
    };
    let (year, month, day) = match order {
        _ if first.len() > 2 => (first, second, third),
        DateOrder::DayMonthYear => (third, second, first),
        DateOrder::MonthDayYear => (third, first, second),
        DateOrder::YearMonthDay => (first, second, third),
        DateOrder::Unknown => {
            let message = format!("the order of day, month and year in \"{text}\" is not known");
            return Err(Error::new(SqlState::INVALID_DATETIME_FORMAT, message));
        }
    };
    // As in PostgreSQL, a year of two digits is from 1970 to 2069.
    let century = match year.len() {
        3.. => "",
        _ if year.len() == 2 && year >= "70" => "19",
        _ => "20",
    };
    Ok(format!("{century}{year:0>2}-{month:0>2}-{day:0>2}{time}").into())
}

/// The numbers of a date like `3.4.2024`, and what follows them.
fn three_numbers(text: &str) -> Option<([&str; 3], &str)> {
    let (mut numbers, mut rest) = ([""; 3], text);
    for (position, number) in numbers.iter_mut().enumerate() {
        if position > 0 {
            rest = rest.strip_prefix(['/', '.', '-', ' '])?.trim_start();
        }
        (*number, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    }
    numbers.iter().all(|number| !number.is_empty()).then_some((numbers, rest))
}

fn number(text: &str, separator: char) -> Result<String> {
    let is_grouping = |letter: char| letter != separator && ".,' \u{a0}\u{202f}\u{2019}".contains(letter);
    let (whole, fraction) =
        text.trim().split_once(separator).map_or((text.trim(), None), |(a, b)| (a, Some(b)));
    let groups: Vec<&str> = whole.split(is_grouping).collect();
    let leading = groups[0].trim_start_matches(['-', '+']);
    let is_grouped_well = (1..=3).contains(&leading.len())
        && !leading.starts_with('0')
        && groups[1..]
            .iter()
            .all(|group| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit()));
    if groups.len() > 1 && !is_grouped_well {
        let message = format!("\"{text}\" is not a number with the decimal separator \"{separator}\"");
        return Err(Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message));
    }
    Ok(groups.concat() + &fraction.map_or(String::new(), |fraction| format!(".{fraction}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_spellings_become_standard_or_fail() {
        let [day_first, month_first, year_first, unknown] =
            DateOrder::NAMES.map(|(_, order)| Spelling::Date(order));
        let (comma, point) = (Spelling::Number(b','), Spelling::Number(b'.'));
        for (spelling, text, expected) in [
            (day_first, "3.4.2024 10:00", Some("2024-04-03 10:00")),
            (day_first, "31-12-99", Some("1999-12-31")),
            (day_first, "2024/04/03", Some("2024-04-03")),
            (month_first, "03/04/24", Some("2024-03-04")),
            (year_first, "24/03/04", Some("2024-03-04")),
            (unknown, "03/04/2024", None),
            (unknown, "3-04-2024", None),
            (unknown, "2024-04-03", Some("2024-04-03")),
            (unknown, "4 March 2024", Some("4 March 2024")),
            (comma, "-1.234.567,5", Some("-1234567.5")),
            (comma, "1\u{a0}234", Some("1234")),
            (comma, "1,5e3", Some("1.5e3")),
            (comma, "1.5", None),
            (comma, "0.125", None),
            (point, "1,234.5", Some("1234.5")),
            (point, "1,5", None),
        ] {
            assert_eq!(spelling.standard(text).ok().as_deref(), expected, "{text}");
        }
    }
}
