//! Chooses column types for `--create`. Every value is read, so the types hold all of them unchanged.

use anyhow::{Context, Result, bail, ensure};
use damson_formats::Spelling;
use damson_formats::saved::{Row, Use};
use damson_types::copy::DateOrder;
use damson_types::{Digits, Type, text};
use indicatif::ProgressBar;

use super::delimited::quote_fault;
use super::input::Input;
use super::layout::Layout;
use super::{Options, new_names};
use crate::client::Column;

/// The most digits of a `numeric` that is held in 64 bits.
const NARROW_DIGITS: usize = 18;

/// The narrowest description of some values.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Nothing,
    Bool,
    /// The most digits before the point and after it, and whether all are integers that fit 64 bits.
    Number {
        whole: usize,
        scale: usize,
        is_bigint: bool,
    },
    /// With an exponent, or not finite.
    Float,
    /// Needs an option to be read.
    NumberWithCommas,
    Date,
    Timestamp,
    TimestampTz,
    Time,
    Text,
}

pub fn columns(options: &Options, inputs: &[Input], progress: &ProgressBar) -> Result<Vec<Column>> {
    let mut columns: Vec<(String, Shape)> = Vec::new();
    for input in inputs {
        progress.set_message(format!("reading {}", input.name));
        survey(options, input, progress, &mut columns).with_context(|| input.name.clone())?;
    }
    progress.finish_and_clear();
    ensure!(!columns.is_empty(), "there is no header or row to make a table from");
    columns.into_iter().map(|(name, shape)| Ok(Column { ty: shape.ty(&name)?, name })).collect()
}

fn survey(
    options: &Options,
    input: &Input,
    progress: &ProgressBar,
    columns: &mut Vec<(String, Shape)>,
) -> Result<()> {
    let mut text = input.text(options.text.encoding, progress)?;
    let Some(layout) = Layout::read(options, &[], &mut text)? else { return Ok(()) };
    let mut position = |name: String| {
        columns.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            columns.push((name, Shape::Nothing));
            columns.len() - 1
        })
    };
    let names = new_names(&layout.names().iter().map(String::as_str).collect::<Vec<_>>());
    let positions: Vec<usize> = names.into_iter().map(&mut position).collect();
    let (null, spellings) =
        (options.text.null.as_deref().unwrap_or_default().as_bytes(), options.text.spellings());
    let (mut row, mut line, mut at) = (Row::default(), layout.lines_before + 1, 0);
    loop {
        match layout
            .dialect
            .read_row(&text.buffer[at..], text.is_complete, &mut row)
            .map_err(|error| quote_fault(error, line))?
        {
            Some(length) => (line, at) = (line + row.lines(), at + length),
            None if text.is_complete => return Ok(()),
            None => {
                text.buffer.drain(..std::mem::take(&mut at));
                text.read_more()?;
                continue;
            }
        }
        let values =
            row.fields().zip(&layout.uses).filter(|(_, column)| **column == Use::Load && !row.is_blank());
        for (((value, _), _), position) in values.zip(&positions) {
            let shape = &mut columns[*position].1;
            if *shape != Shape::Text && value != null {
                *shape = shape.with(
                    str::from_utf8(value).map_or(Shape::Text, |value| Shape::of(value.trim(), spellings)),
                );
            }
        }
    }
}

/// Whether it is a number, a date or the like, which a heading seldom is.
pub fn is_typed(value: &str) -> bool {
    value.contains(|letter: char| letter.is_ascii_digit()) && Shape::of(value, [None; 2]) != Shape::Text
}

pub fn is_number_with_commas(value: &str) -> bool {
    let reads = |separator| {
        Spelling::Number(separator).standard(value).is_ok_and(|number| Shape::of_number(&number).is_some())
    };
    value.contains(',') && (reads(b',') || reads(b'.'))
}

impl Shape {
    fn of(value: &str, [dates, numbers]: [Option<Spelling>; 2]) -> Shape {
        let number = match numbers {
            Some(spelling) => spelling.standard(value).ok().and_then(|number| Shape::of_number(&number)),
            None => Shape::of_number(value)
                .or_else(|| is_number_with_commas(value).then_some(Shape::NumberWithCommas)),
        };
        let is_bool = || ["true", "false", "t", "f"].iter().any(|word| value.eq_ignore_ascii_case(word));
        number
            .or_else(|| Shape::of_moment(value, dates))
            .unwrap_or_else(|| if is_bool() { Shape::Bool } else { Shape::Text })
    }

    /// A leading zero or plus makes it a code or a telephone number.
    fn of_number(value: &str) -> Option<Shape> {
        let unsigned = value.strip_prefix('-').unwrap_or(value);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let is_digits = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit());
        if matches!(unsigned.as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..] | [] | [b'.']) {
            return None;
        }
        if is_digits(whole) && is_digits(fraction) {
            return Some(Shape::Number {
                whole: whole.len(),
                scale: fraction.len(),
                is_bigint: value.parse::<i64>().is_ok(),
            });
        }
        // Without a point or a sign, `12e45` is more likely an id.
        let is_special = ["NaN", "Infinity"].contains(&unsigned);
        (is_special || (unsigned.contains(['.', '-', '+']) && value.parse::<f64>().is_ok_and(f64::is_finite)))
            .then_some(Shape::Float)
    }

    fn of_moment(value: &str, spelling: Option<Spelling>) -> Option<Shape> {
        let reads_as = |text: &str, ty| text::parse(text, &ty, &text::Context::default()).is_ok();
        if matches!(value.as_bytes(), [b'0'..=b'2', _, b':', _, _, b':', rest @ ..] if rest.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.'))
        {
            return reads_as(value, Type::Time(None)).then_some(Shape::Time);
        }
        if names_its_month(value) {
            return reads_as(value, Type::Date).then_some(Shape::Date);
        }
        // With no order given, a date with a whole year still counts, so that loading it asks for the order.
        let has_whole_year =
            || value.split(['/', '.', '-', ' ', 'T']).take(3).any(|number| number.len() == 4);
        let either = [DateOrder::DayMonthYear, DateOrder::MonthDayYear].map(Spelling::Date);
        let spellings = if spelling.is_some() {
            spelling.as_slice()
        } else if has_whole_year() {
            &either[..]
        } else {
            &[]
        };
        spellings.iter().filter_map(|spelling| spelling.standard(value).ok()).find_map(|standard| {
            let [_, _, _, _, b'-', _, _, b'-', _, _, time @ ..] = standard.as_bytes() else { return None };
            let has_zone = time.iter().skip(1).any(|byte| b"+-Z".contains(byte)) || standard.ends_with("UTC");
            let is_clock = standard[10..]
                .trim_end_matches(['A', 'P', 'M'])
                .bytes()
                .all(|byte| b"0123456789:. T".contains(&byte));
            match time {
                [] => reads_as(&standard, Type::Date).then_some(Shape::Date),
                [b' ' | b'T', ..] if has_zone => {
                    reads_as(&standard, Type::TimestampTz(None)).then_some(Shape::TimestampTz)
                }
                [b' ' | b'T', ..] if is_clock => {
                    reads_as(&standard, Type::Timestamp(None)).then_some(Shape::Timestamp)
                }
                _ => None,
            }
        })
    }

    fn with(self, other: Shape) -> Shape {
        use Shape::{Date, Float, Nothing, Number, NumberWithCommas, Text, Timestamp};
        match (self, other) {
            (Nothing, _) => other,
            (
                Number { whole, scale, is_bigint },
                Number { whole: other_whole, scale: other_scale, is_bigint: is_other },
            ) => Number {
                whole: whole.max(other_whole),
                scale: scale.max(other_scale),
                is_bigint: is_bigint && is_other,
            },
            _ if self == other => self,
            (Number { .. }, Float) | (Float, Number { .. }) => Float,
            (Number { .. }, NumberWithCommas) | (NumberWithCommas, Number { .. }) => NumberWithCommas,
            (Date, Timestamp) | (Timestamp, Date) => Timestamp,
            _ => Text,
        }
    }

    fn ty(self, name: &str) -> Result<Type> {
        Ok(match self {
            Shape::Bool => Type::Bool,
            Shape::Number { is_bigint: true, .. } => Type::Int8,
            Shape::Number { whole, scale, .. } if whole + scale <= NARROW_DIGITS => {
                Type::Numeric(Some(Digits { precision: NARROW_DIGITS as u16, scale: scale as i16 }))
            }
            Shape::Number { .. } => Type::Numeric(None),
            Shape::Float => Type::Float8,
            Shape::NumberWithCommas => {
                bail!(
                    "the numbers of {name} have commas: give --decimal-comma or --thousands-commas, or create the table first"
                )
            }
            Shape::Date => Type::Date,
            Shape::Timestamp => Type::Timestamp(None),
            Shape::TimestampTz => Type::TimestampTz(None),
            Shape::Time => Type::Time(None),
            Shape::Nothing | Shape::Text => Type::Text,
        })
    }
}

/// As `3 Apr 2024`, `03-Apr-2024` and `April 3, 2024` do.
fn names_its_month(value: &str) -> bool {
    let mut parts = value.split([' ', '-', ',']).filter(|part| !part.is_empty());
    let [Some(first), Some(second), Some(year), None] = std::array::from_fn(|_| parts.next()) else {
        return false;
    };
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_word = |part: &str| part.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_day_and_month = |day: &str, month| day.len() <= 2 && is_number(day) && is_word(month);
    year.len() == 4 && is_number(year) && (is_day_and_month(first, second) || is_day_and_month(second, first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_holds_every_value_unchanged() {
        for (values, expected) in [
            ("1|-20", "bigint"),
            ("1|2.50|.125", "numeric(18,3)"),
            ("1|12345678901234567890", "numeric"),
            ("1|1.5e-7|NaN", "double precision"),
            ("1|007", "text"),
            ("+4930123456", "text"),
            ("12e45", "text"),
            ("1.2.10", "text"),
            ("2024-02-29|31.12.2024", "date"),
            ("2024-02-29|3 Apr 2024|03-Apr-2024|April 3, 2024", "date"),
            ("31 Apr 2024", "text"),
            ("3 Main 2024", "text"),
            ("3 at 2024", "text"),
            ("2023-02-29", "text"),
            ("2024-02-29|2024-03-01T10:00:00", "timestamp without time zone"),
            ("2024-03-01 10:00:00+02|2024-03-01T10:00:00Z", "timestamp with time zone"),
            ("2024-03-01 10:00:00+02|2024-03-01 10:00:00", "text"),
            ("10:00:00.5", "time without time zone"),
            ("true|F", "boolean"),
        ] {
            let shape = values
                .split('|')
                .fold(Shape::Nothing, |shape, value| shape.with(Shape::of(value, [None; 2])));
            assert_eq!(shape.ty("a").unwrap().to_string(), expected, "{values}");
        }
    }
}
