//! `format`, `to_char` and the inverses of `to_char`.

mod number;
mod read_time;
mod time_template;
mod write_time;

use std::borrow::Cow;

use damson_types::text::{quote_identifier, quote_literal, split_digits};
use damson_types::{Numeric, Result, SqlState, Type, Value, calendar};

use self::number::NumberTemplate;
use super::strings::characters;
use super::{Function, Row, functions};
use crate::errors::{bad_argument, check_size, fail};

pub const LIST: &[Function] = functions! {
    "format(text) text; format(text, ...any) text" [sees_nulls, prints] => Text(|r, out| if r.is_null(0) { r.null() } else { format(r, out) }),
    "to_char($, text) text for timestamp timestamptz interval" [stable] => Text(write_time::to_char),
    "to_char($, text) text for int4 int8 numeric float4 float8" [stable] => Text(|r, out| {
        let template = r.prepared([1, 1], || NumberTemplate::parse(r.text(1)))?;
        match r.ty(0) {
            Type::Numeric(_) => template.write(&r.numeric(0), out),
            Type::Float4 => template.write_float(r.float(0), f32::DIGITS as usize, out),
            Type::Float8 => template.write_float(r.float(0), f64::DIGITS as usize, out),
            _ => template.write(&Numeric::from(r.int(0)), out),
        }
    }),
    "to_number(text, text) numeric" [stable] => Any(|r, out| {
        let template = r.prepared([1, 1], || NumberTemplate::parse(r.text(1)))?;
        out.push(&if r.text(1).is_empty() { Value::Null } else { Value::Numeric(template.read(r.text(0))?) });
        Ok(())
    }),
    "to_date(text, text) date" [stable] => Int(|r| calendar::checked_date(read_time::read(r)?.days)),
    "to_timestamp(text, text) timestamptz" [stable] => Int(|r| {
        let reading = read_time::read(r)?;
        let local = calendar::join(reading.days, reading.time)?;
        reading.offset.map_or_else(|| r.zone().to_instant(local), |offset| calendar::checked_timestamp(Some(local - offset)))
    }),
};

const ROMAN: [(u64, &str); 13] = [
    (1000, "M"),
    (900, "CM"),
    (500, "D"),
    (400, "CD"),
    (100, "C"),
    (90, "XC"),
    (50, "L"),
    (40, "XL"),
    (10, "X"),
    (9, "IX"),
    (5, "V"),
    (4, "IV"),
    (1, "I"),
];

fn roman(mut number: u64) -> String {
    let mut written = String::new();
    for (value, symbols) in ROMAN {
        written.push_str(&symbols.repeat((number / value) as usize));
        number %= value;
    }
    written
}

/// The English ending for the number that the text ends with.
fn ordinal_suffix(text: &str, upper: bool) -> &'static str {
    let suffixes = match text.as_bytes() {
        [.., b'1', _] => ["th", "TH"],
        [.., b'1'] => ["st", "ST"],
        [.., b'2'] => ["nd", "ND"],
        [.., b'3'] => ["rd", "RD"],
        _ => ["th", "TH"],
    };
    suffixes[usize::from(upper)]
}

/// Takes text in double quotes, or else one character, from the start of a template.
fn take_literal(template: &mut &str) -> String {
    let (mut rest, mut literal) = (template.chars(), String::new());
    match rest.next() {
        Some('"') => {
            while let Some(next) = rest.next().filter(|next| *next != '"') {
                literal.push(if next == '\\' { rest.next().unwrap_or(next) } else { next });
            }
        }
        Some('\\') if rest.as_str().starts_with('"') => literal.extend(rest.next()),
        other => literal.extend(other),
    }
    *template = rest.as_str();
    literal
}

/// Takes `n$` from the start of a format specifier.
fn take_position(rest: &mut &str) -> Result<Option<usize>> {
    let (digits, after) = split_digits(rest);
    let Some(after) = after.strip_prefix('$').filter(|_| !digits.is_empty()) else { return Ok(None) };
    *rest = after;
    match take_count(&mut { digits })? {
        0 => bad_argument("format specifies argument 0, but arguments are numbered from 1"),
        position => Ok(Some(position as usize)),
    }
}

fn take_count(rest: &mut &str) -> Result<i64> {
    let (digits, after) = split_digits(rest);
    *rest = after;
    match digits.parse::<i32>() {
        Err(_) if !digits.is_empty() => fail(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "number is out of range"),
        count => Ok(count.unwrap_or(0).into()),
    }
}

/// Before `format` writes more than this, it finds out how much there will be.
const UNMEASURED_BYTES: usize = 1 << 20;

fn format(r: &Row, out: &mut String) -> Result<()> {
    let mut is_measured = false;
    format_pieces(r, &mut |text, spaces| {
        if out.len() + text.len() + spaces > UNMEASURED_BYTES && !std::mem::replace(&mut is_measured, true) {
            let mut total = 0;
            format_pieces(r, &mut |text, spaces| {
                total += text.len() + spaces;
                check_size(total)
            })?;
        }
        out.extend([text, &" ".repeat(spaces)]);
        Ok(())
    })
}

fn text_of<'a>(r: &Row<'a>, arg: usize) -> Cow<'a, str> {
    if *r.ty(arg) == Type::Text {
        return r.text(arg).into();
    }
    let mut text = String::new();
    r.write(arg, &mut text);
    text.into()
}

/// Gives `put` each piece of text, with the number of spaces that follow it.
///
/// A specifier is `%[position$][-][width | *[position$]]` and one of `s`, `I` and `L`.
fn format_pieces(r: &Row, put: &mut dyn FnMut(&str, usize) -> Result<()>) -> Result<()> {
    let (mut rest, mut last) = (r.text(0), 0);
    let mut argument = |position: Option<usize>| {
        last = position.unwrap_or(last + 1);
        if last >= r.count() {
            return bad_argument("too few arguments for format()");
        }
        Ok((!r.is_null(last)).then(|| text_of(r, last)))
    };
    while let Some((before, specifier)) = rest.split_once('%') {
        put(before, 0)?;
        rest = specifier;
        if let Some(after) = rest.strip_prefix('%') {
            put("%", 0)?;
            rest = after;
            continue;
        }
        let (position, left) = (take_position(&mut rest)?, rest.starts_with('-'));
        rest = rest.trim_start_matches('-');
        let width = match rest.strip_prefix('*') {
            Some(after) => {
                rest = after;
                let width = argument(take_position(&mut rest)?)?;
                width.map_or(Ok(0), |width| damson_types::text::number::parse_integer(&width, &Type::Int4))?
            }
            None => take_count(&mut rest)?,
        };
        let text = match rest.chars().next() {
            Some('s') => argument(position)?.unwrap_or_default(),
            Some('L') => argument(position)?.map_or("NULL".into(), |text| quote_literal(&text).into()),
            Some('I') => match argument(position)? {
                Some(name) => quote_identifier(&name).into(),
                None => {
                    return fail(
                        SqlState::NULL_VALUE_NOT_ALLOWED,
                        "null values cannot be formatted as an SQL identifier",
                    );
                }
            },
            Some(other) => return bad_argument(format!("unrecognized format() type specifier \"{other}\"")),
            None => return bad_argument("unterminated format() type specifier"),
        };
        let padding =
            if width == 0 { 0 } else { (width.unsigned_abs() as usize).saturating_sub(characters(&text)) };
        match left || width < 0 || padding == 0 {
            true => put(&text, padding)?,
            false => put("", padding).and_then(|()| put(&text, 0))?,
        }
        rest = &rest[1..];
    }
    put(rest, 0)
}
