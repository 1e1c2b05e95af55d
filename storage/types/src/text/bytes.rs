//! `bytea` and `uuid` as text.

use super::invalid;
use crate::{Error, Result, SqlState};

pub fn parse_bytea(text: &str) -> Result<Vec<u8>> {
    text.strip_prefix("\\x").map_or_else(|| parse_escaped(text), parse_hex)
}

/// Pairs of digits, with spaces allowed between pairs.
pub fn parse_hex(text: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len() / 2);
    for digits in text.split_ascii_whitespace() {
        let start = bytes.len();
        bytes.resize(start + digits.len() / 2, 0);
        hex::decode_to_slice(digits, &mut bytes[start..]).map_err(|_| {
            let message = match digits.chars().find(|digit| !digit.is_ascii_hexdigit()) {
                Some(digit) => format!("invalid hexadecimal digit: \"{digit}\""),
                None => "invalid hexadecimal data: odd number of digits".to_owned(),
            };
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
        })?;
    }
    Ok(bytes)
}

/// Bytes as themselves, or as a backslash and three octal digits.
pub fn parse_escaped(text: &str) -> Result<Vec<u8>> {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::with_capacity(text.len()));
    loop {
        let (byte, after) = match rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', after @ ..] => (b'\\', after),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, after)
            }
            [b'\\', ..] => {
                return Err(Error::new(
                    SqlState::INVALID_TEXT_REPRESENTATION,
                    "invalid input syntax for type bytea",
                ));
            }
            [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}

pub fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("there is room for two digits a byte");
}

/// Thirty-two digits, perhaps in braces, with a hyphen allowed after any group of four.
pub fn parse_uuid(text: &str) -> Result<[u8; 16]> {
    let mut rest =
        text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(text).as_bytes();
    let mut uuid = [0; 16];
    for (position, pair) in uuid.chunks_mut(2).enumerate() {
        rest = rest.strip_prefix(b"-").filter(|_| position > 0).unwrap_or(rest);
        let digits = rest.split_off(..4).unwrap_or_default();
        hex::decode_to_slice(digits, pair).map_err(|_| invalid("uuid", text))?;
    }
    if rest.is_empty() { Ok(uuid) } else { Err(invalid("uuid", text)) }
}

pub fn write_uuid(bytes: &[u8], out: &mut Vec<u8>) {
    let uuid = uuid::Uuid::from_slice(bytes).unwrap_or_default();
    out.extend_from_slice(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes());
}
