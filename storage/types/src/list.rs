//! The stored form of arrays and records: their items, one after another.
//!
//! An item is a tag byte and a little-endian payload. Payloads that vary in length start with that length in
//! LEB128. An array of several dimensions is a list of lists. Joining two lists is joining their bytes.

use crate::{Interval, Numeric, Value};

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT32: u8 = 3;
const INT64: u8 = 4;
const FLOAT: u8 = 5;
const INTERVAL: u8 = 6;
const NUMERIC: u8 = 7;
const TEXT: u8 = 8;
const BYTES: u8 = 9;
const LIST: u8 = 10;

/// One item of a list, not yet decoded.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    /// With its tag.
    pub bytes: &'a [u8],
    pub payload: &'a [u8],
}

#[derive(Clone)]
pub struct Items<'a>(&'a [u8]);

pub fn items(list: &[u8]) -> Items<'_> {
    Items(list)
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        let (start, length) = match *self.0.first()? {
            NULL | FALSE | TRUE => (1, 0),
            INT32 => (1, 4),
            INT64 | FLOAT => (1, 8),
            INTERVAL => (1, 16),
            _ if let Some(length @ ..0x80) = self.0.get(1) => (2, usize::from(*length)),
            _ => {
                let width = self.0[1..].iter().position(|byte| *byte < 0x80)? + 1;
                (
                    1 + width,
                    self.0[1..=width].iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)),
                )
            }
        };
        let (bytes, rest) = self.0.split_at_checked(start + length)?;
        self.0 = rest;
        Some(Item { bytes, payload: &bytes[start..] })
    }
}

impl<'a> Item<'a> {
    pub const NULL: Item<'static> = Item { bytes: &[NULL], payload: &[] };

    #[inline]
    pub fn is_null(self) -> bool {
        self.bytes[0] == NULL
    }

    /// Whether it is a list, whose items are then the payload.
    #[inline]
    pub fn is_list(self) -> bool {
        self.bytes[0] == LIST
    }

    #[inline]
    pub fn as_text(self) -> Option<&'a str> {
        match self.bytes[0] {
            // SAFETY: ASCII is UTF-8. For short strings this check is much the faster.
            TEXT if self.payload.is_ascii() => Some(unsafe { std::str::from_utf8_unchecked(self.payload) }),
            TEXT => std::str::from_utf8(self.payload).ok(),
            _ => None,
        }
    }

    #[inline]
    pub fn as_int(self) -> Option<i64> {
        match self.bytes[0] {
            INT32 => Some(i32::from_le_bytes(self.field(0)).into()),
            INT64 => Some(i64::from_le_bytes(self.field(0))),
            _ => None,
        }
    }

    #[inline]
    fn field<const N: usize>(self, start: usize) -> [u8; N] {
        self.payload[start..].first_chunk().copied().unwrap_or([0; N])
    }

    #[inline]
    pub fn value(self) -> Value {
        let int32 = |start| i32::from_le_bytes(self.field(start));
        match self.bytes[0] {
            FALSE => Value::Bool(false),
            TRUE => Value::Bool(true),
            INT32 | INT64 => self.as_int().map_or(Value::Null, Value::Int),
            FLOAT => Value::Float(f64::from_le_bytes(self.field(0))),
            INTERVAL => Value::Interval(Interval::new(int32(0), int32(4), i64::from_le_bytes(self.field(8)))),
            NUMERIC => Value::Numeric(Numeric::from_stored(self.payload)),
            TEXT => Value::Text(String::from_utf8_lossy(self.payload).into_owned()),
            BYTES => Value::Bytes(self.payload.to_vec()),
            LIST => Value::List(decode(self.payload)),
            _ => Value::Null,
        }
    }
}

pub fn decode(list: &[u8]) -> Vec<Value> {
    items(list).map(Item::value).collect()
}

pub fn encode(values: &[Value], out: &mut Vec<u8>) {
    values.iter().for_each(|value| push(value, out));
}

/// Appends an item to a list.
pub fn push(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(NULL),
        Value::Bool(truth) => out.push(if *truth { TRUE } else { FALSE }),
        Value::Int(integer) => push_int(*integer, out),
        Value::Float(float) => {
            out.push(FLOAT);
            out.extend(float.to_le_bytes());
        }
        Value::Interval(interval) => {
            out.push(INTERVAL);
            out.extend(interval.months.to_le_bytes());
            out.extend(interval.days.to_le_bytes());
            out.extend(interval.micros.to_le_bytes());
        }
        Value::Numeric(number) => {
            let mut stored = Vec::with_capacity(18);
            number.write_stored(&mut stored);
            push_sized(NUMERIC, &stored, out);
        }
        Value::Text(text) => push_text(text, out),
        Value::Bytes(bytes) => push_sized(BYTES, bytes, out),
        Value::List(values) => {
            let mut inner = Vec::new();
            encode(values, &mut inner);
            push_list(&inner, out);
        }
    }
}

#[inline]
pub fn push_int(integer: i64, out: &mut Vec<u8>) {
    if let Ok(narrow) = i32::try_from(integer) {
        let [a, b, c, d] = narrow.to_le_bytes();
        out.extend([INT32, a, b, c, d]);
    } else {
        out.push(INT64);
        out.extend(integer.to_le_bytes());
    }
}

#[inline]
pub fn push_text(text: &str, out: &mut Vec<u8>) {
    push_sized(TEXT, text.as_bytes(), out);
}

pub fn push_list(list: &[u8], out: &mut Vec<u8>) {
    push_sized(LIST, list, out);
}

#[inline]
fn push_sized(tag: u8, payload: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    let mut length = payload.len();
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
    out.extend_from_slice(payload);
}
