//! Functions that put text into SQL's quotes and escapes, and take it out of them.

use damson_types::text::{quote_identifier, quote_literal};
use damson_types::{Error, Result, SqlState, list};
use unicode_normalization::UnicodeNormalization;

use super::strings::{on_text, put};
use super::{Function, Row, functions};
use crate::errors::bad_argument;

pub const LIST: &[Function] = functions! {
    "unistr(text) text" => Text(unescape),
    "normalize(text, text = 'NFC') text" => Text(normalize),
    "is_normalized(text, text = 'NFC') bool" => Bool(|r| {
        let mut normal = String::new();
        normalize(r, &mut normal).map(|()| normal == r.text(0))
    }),
    "parse_ident(str: text, strict: bool = true) text[]" => Bytes(parse_identifiers),
    "quote_ident(text) text" => Text(|r, out| put(&quote_identifier(r.text(0)), out)),
    "quote_literal(text) text" => Text(|r, out| put(&quote_literal(r.text(0)), out)),
    "quote_literal(anyelement) text" => Rewrite(|args| on_text("quote_literal", args)),
    "quote_nullable(text) text" [sees_nulls] => Text(|r, out| put(&if r.is_null(0) { "NULL".into() } else { quote_literal(r.text(0)) }, out)),
    "quote_nullable(anyelement) text" => Rewrite(|args| on_text("quote_nullable", args)),
};

fn normalize(r: &Row, out: &mut String) -> Result<()> {
    let characters = r.text(0).chars();
    match r.text(1).to_ascii_lowercase().as_str() {
        "nfc" => out.extend(characters.nfc()),
        "nfd" => out.extend(characters.nfd()),
        "nfkc" => out.extend(characters.nfkc()),
        "nfkd" => out.extend(characters.nfkd()),
        _ => return bad_argument(format!("invalid normalization form: {}", r.text(1))),
    }
    Ok(())
}

/// Reads `\XXXX`, `\+XXXXXX`, `\uXXXX` and `\UXXXXXXXX`. Two of them may be a surrogate pair.
fn unescape(r: &Row, out: &mut String) -> Result<()> {
    let invalid = || Error::new(SqlState::SYNTAX_ERROR, "invalid Unicode escape");
    let (mut rest, mut units) = (r.text(0), Vec::new());
    while let Some((before, escape)) = rest.split_once('\\') {
        units.extend(before.encode_utf16());
        let (start, length) = match escape.as_bytes().first() {
            Some(b'\\') => (1, 0),
            Some(b'+') => (1, 6),
            Some(b'U') => (1, 8),
            first => (usize::from(first == Some(&b'u')), 4),
        };
        let digits = escape
            .get(start..start + length)
            .filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match u32::from_str_radix(digits.ok_or_else(invalid)?, 16).unwrap_or('\\'.into()) {
            code @ 1..=0xffff => units.push(code as u16),
            code @ 1.. if let Some(character) = char::from_u32(code) => {
                units.extend(character.encode_utf16(&mut [0; 2]).iter())
            }
            code => return bad_argument(format!("invalid Unicode code point: {code:04X}")),
        }
        rest = &escape[start + length..];
    }
    units.extend(rest.encode_utf16());
    put(&String::from_utf16(&units).map_err(|_| invalid())?, out)
}

fn parse_identifiers(r: &Row, out: &mut Vec<u8>) -> Result<()> {
    let invalid = || bad_argument(format!("string is not a valid identifier: \"{}\"", r.text(0)));
    let mut rest = r.text(0).trim_start();
    loop {
        let (name, after) = if rest.starts_with('"') {
            let mut quoted = false;
            let end = rest.find(|next| {
                quoted ^= next == '"';
                !quoted && next != '"'
            });
            let (name, after) = rest.split_at(end.unwrap_or(rest.len()));
            (if quoted { String::new() } else { name[1..name.len() - 1].replace("\"\"", "\"") }, after)
        } else {
            let after = rest.trim_start_matches(|next: char| {
                next.is_alphanumeric() || !next.is_ascii() || matches!(next, '_' | '$')
            });
            let starts_well = !rest.starts_with(|first: char| first.is_ascii_digit() || first == '$');
            (
                if starts_well {
                    rest[..rest.len() - after.len()].to_ascii_lowercase()
                } else {
                    String::new()
                },
                after,
            )
        };
        list::push_text(&name, out);
        match after.trim_start().strip_prefix('.') {
            _ if name.is_empty() => return invalid(),
            Some(more) => rest = more.trim_start(),
            None => return if r.bool(1) && !after.trim().is_empty() { invalid() } else { Ok(()) },
        }
    }
}
