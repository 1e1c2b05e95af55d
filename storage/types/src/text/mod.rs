//! The text forms of values.

pub mod bytes;
pub mod compound;
pub mod datetime;
mod interval;
mod moment;
pub mod number;
mod quote;

pub use self::interval::{cut_interval, parse_interval_fields};
pub use self::quote::{quote_identifier, quote_literal};
use crate::calendar::{SECOND, UNIX_SECONDS};
use crate::{Error, Layout, Network, Numeric, Result, SqlState, Type, Value, Zone, json, zoned_time};

const MAX_NAME_BYTES: usize = 63;

/// What the text form of a value depends on. The default is UTC.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub zone: Zone,
    /// The `timestamptz` that `now` and `today` stand for.
    pub now: i64,
}

/// Reads a value, and fits it to the type's modifiers as an assignment does.
pub fn parse(text: &str, ty: &Type, context: &Context) -> Result<Value> {
    Ok(match ty {
        Type::Bool => Value::Bool(parse_bool(text)?),
        Type::Float4 | Type::Float8 => Value::Float(number::parse_float(text, ty)?),
        Type::Numeric(_) => Value::Numeric(fit_numeric(Numeric::parse(text)?, ty)?),
        Type::Interval => Value::Interval(interval::parse(text)?),
        Type::Bytea => Value::Bytes(bytes::parse_bytea(text)?),
        Type::Uuid => Value::Bytes(bytes::parse_uuid(text)?.to_vec()),
        Type::Inet | Type::Cidr => Value::Bytes(Network::parse(text, ty)?.encode()),
        Type::Json => Value::Text(json::validate(text).map(|()| text.to_owned())?),
        Type::Jsonb => {
            let mut normal = String::with_capacity(text.len());
            json::validate(text)?;
            json::normalize(text, &mut normal)?;
            Value::Text(normal)
        }
        Type::Array(element) => compound::parse_array(text, element, context)?,
        Type::Record(fields) => compound::parse_record(text, fields, context)?,
        _ if let Some(subtype) = ty.subtype() => compound::parse_range(text, subtype, context)?,
        Type::Int2Vector | Type::OidVector => {
            let elements =
                text.split_ascii_whitespace().map(|word| parse(word, ty.element().unwrap_or(ty), context));
            Value::List(elements.collect::<Result<_>>()?)
        }
        _ if ty.layout() == Layout::Text => Value::Text(fit_string(text, ty, false)?.to_owned()),
        _ => Value::Int(parse_fixed(text, ty, context)?),
    })
}

/// Reads a type that is held as an integer, `Layout::Decimal` and booleans included.
#[inline]
pub fn parse_fixed(text: &str, ty: &Type, context: &Context) -> Result<i64> {
    match ty {
        Type::Numeric(Some(digits)) => number::parse_decimal(text, *digits),
        Type::Date => datetime::parse_date(text, context),
        Type::Time(_) | Type::Timestamp(_) | Type::TimestampTz(_) => datetime::parse_clock(text, ty, context),
        Type::TimeTz(digits) => Ok(zoned_time::round_seconds(moment::parse(text, ty, context)?, *digits)),
        Type::Bool => parse_bool(text).map(i64::from),
        _ => number::parse_integer(text, ty),
    }
}

pub fn parse_bool(text: &str) -> Result<bool> {
    let word = trim(text);
    let begins = |full: &str| full.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    match word.len() {
        1.. if begins("true") || begins("yes") || word == "1" => Ok(true),
        1.. if begins("false") || begins("no") || word == "0" => Ok(false),
        2.. if begins("on") || begins("off") => Ok(begins("on")),
        _ => Err(invalid("boolean", text)),
    }
}

pub fn fit_numeric(number: Numeric, ty: &Type) -> Result<Numeric> {
    match (ty, ty.layout()) {
        (Type::Numeric(Some(digits)), Layout::Decimal(_)) => {
            Ok(Numeric::from_scaled(number.fit_decimal(*digits)?.into(), digits.scale))
        }
        (Type::Numeric(Some(digits)), _) => number.fit(*digits),
        _ => Ok(number),
    }
}

/// The start of the string that the type holds. Unless `cut`, losing anything but spaces is an error.
#[inline]
pub fn fit_string<'a>(text: &'a str, ty: &Type, cut: bool) -> Result<&'a str> {
    let (text, length) = match ty {
        Type::Varchar(Some(length)) => (text, *length as usize),
        Type::Char(Some(length)) => (trim_padding(text), *length as usize),
        Type::Name => return Ok(&text[..text.floor_char_boundary(MAX_NAME_BYTES)]),
        Type::InternalChar if matches!(text.as_bytes(), [b'\\', b'0'..=b'3', b'0'..=b'7', b'0'..=b'7']) => {
            return Err(Error::unsupported("an octal escape in a \"char\""));
        }
        Type::InternalChar => return Ok(&text[..text.ceil_char_boundary(1)]),
        _ => return Ok(text),
    };
    if text.len() <= length { Ok(text) } else { shorten(text, length, ty, cut) }
}

fn shorten<'a>(text: &'a str, length: usize, ty: &Type, cut: bool) -> Result<&'a str> {
    let (kept, lost) = text.split_at(text.char_indices().nth(length).map_or(text.len(), |(end, _)| end));
    if !cut && !trim_padding(lost).is_empty() {
        return Err(Error::new(
            SqlState::STRING_DATA_RIGHT_TRUNCATION,
            format!("value too long for type {ty}"),
        ));
    }
    Ok(if let Type::Char(_) = ty { trim_padding(kept) } else { kept })
}

#[inline]
pub fn trim_padding(text: &str) -> &str {
    &text[..text.bytes().rposition(|byte| byte != b' ').map_or(0, |last| last + 1)]
}

/// NULL is written `NULL`, and a `Type::Reg` as its number.
pub fn format(value: &Value, ty: &Type, context: &Context) -> String {
    let mut out = Vec::new();
    write(value, ty, context, &mut out);
    String::from_utf8(out).expect("text forms are UTF-8")
}

/// Appends what `format` returns.
pub fn write(value: &Value, ty: &Type, context: &Context, out: &mut Vec<u8>) {
    match (value, ty) {
        (Value::Null, _) => out.extend(b"NULL"),
        (Value::Bool(truth), _) => out.push(if *truth { b't' } else { b'f' }),
        (Value::Int(integer), _) => write_fixed(*integer, ty, context, out),
        (Value::Float(float), _) => number::write_float(*float, ty, out),
        (Value::Numeric(number), _) => number.write_text(out),
        (Value::Interval(span), _) => interval::write(*span, out),
        (Value::Text(text), _) => write_string(text, ty, out),
        (Value::Bytes(uuid), Type::Uuid) => bytes::write_uuid(uuid, out),
        (Value::Bytes(stored), Type::Inet | Type::Cidr) => match Network::decode(stored) {
            host if *ty == Type::Inet && host.prefix == host.width => out.extend(host.host().bytes()),
            network => out.extend(network.to_string().bytes()),
        },
        (Value::Bytes(content), _) => {
            out.extend(b"\\x");
            bytes::write_hex(content, out);
        }
        (Value::List(values), Type::Record(fields)) => compound::write_record(values, fields, context, out),
        (Value::List(values), Type::Array(element)) => compound::write_array(values, element, context, out),
        (Value::List(items), _) if let Some(subtype) = ty.subtype() => {
            compound::write_range(items, subtype, context, out)
        }
        (Value::List(values), _) => {
            let words: Vec<String> = values.iter().map(|value| format(value, &Type::Int8, context)).collect();
            out.extend(words.join(" ").bytes());
        }
    }
}

#[inline]
pub(crate) fn write_fixed(integer: i64, ty: &Type, context: &Context, out: &mut Vec<u8>) {
    match ty {
        Type::Date => datetime::write_date(integer, out),
        Type::Time(_) => datetime::write_time(integer.unsigned_abs(), out),
        Type::TimeTz(_) => {
            let (time, offset) = zoned_time::unpack(integer);
            datetime::write_time(time.unsigned_abs(), out);
            datetime::write_offset(offset, out);
        }
        Type::Timestamp(_) => datetime::write_timestamp(integer, None, b' ', out),
        Type::TimestampTz(_) => datetime::write_timestamp(integer, Some(&context.zone), b' ', out),
        _ => out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes()),
    }
}

#[inline]
pub(crate) fn write_string(text: &str, ty: &Type, out: &mut Vec<u8>) {
    out.extend_from_slice(text.as_bytes());
    if let Type::Char(Some(length)) = ty {
        out.resize(out.len() + (*length as usize).saturating_sub(text.chars().count()), b' ');
    }
}

/// The system's time as a `timestamptz`.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond() - UNIX_SECONDS * SECOND
}

/// Checks that the bytes are UTF-8 without a zero byte. Fails with 22021.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    let bad = match (simdutf8::compat::from_utf8(bytes), memchr::memchr(0, bytes)) {
        (Ok(text), None) => return Ok(text),
        (Ok(_), Some(_)) => 0,
        (Err(error), _) => bytes[error.valid_up_to()],
    };
    let message = format!("invalid byte sequence for encoding \"UTF8\": 0x{bad:02x}");
    Err(Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message))
}

pub(crate) fn invalid(type_name: &str, text: &str) -> Error {
    Error::new(
        SqlState::INVALID_TEXT_REPRESENTATION,
        format!("invalid input syntax for type {type_name}: \"{text}\""),
    )
}

/// C's `isspace`.
#[inline]
pub fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t'..='\r')
}

#[inline]
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}

/// Whether the text starts with a minus, and what follows its sign.
#[inline]
pub fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['+', '-']).unwrap_or(text))
}

/// The digits that the text starts with, and the rest.
#[inline]
pub fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}
