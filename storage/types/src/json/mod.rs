//! JSON documents, held as text.
//!
//! A `json` value is the text that was given. A `jsonb` value is the text that PostgreSQL prints: members sorted
//! and unique, numbers as numerics, one space after each `:` and `,`. Both are checked on the way in, so readers
//! skip through them without building a tree.

mod normalize;

use std::borrow::Cow;
use std::cmp::Ordering;

pub use self::normalize::normalize;
use crate::{Error, Result, SqlState};

/// The most arrays and objects that may enclose one another.
pub const MAX_DEPTH: usize = 500;

/// In the order in which `jsonb` sorts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    String,
    Number,
    Boolean,
    Array,
    Object,
}

#[inline]
pub fn kind(document: &str) -> Kind {
    match document.trim_ascii_start().as_bytes().first() {
        Some(b'{') => Kind::Object,
        Some(b'[') => Kind::Array,
        Some(b'"') => Kind::String,
        Some(b't' | b'f') => Kind::Boolean,
        Some(b'n') | None => Kind::Null,
        _ => Kind::Number,
    }
}

fn invalid(cause: serde_json::Error) -> Error {
    Error::new(SqlState::INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json")
        .detail(cause.to_string())
}

pub fn validate(document: &str) -> Result<()> {
    serde_json::from_str::<serde::de::IgnoredAny>(document).map_err(invalid)?;
    check_depth(document)
}

pub fn check_depth(document: &str) -> Result<()> {
    if document.len() > 2 * MAX_DEPTH && skip(document.trim_ascii_start().as_bytes()).1 > MAX_DEPTH {
        let message = format!("JSON is nested more than {MAX_DEPTH} levels deep");
        return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message));
    }
    Ok(())
}

/// The place of the first quote or backslash, found eight bytes at a time.
#[inline(always)]
fn find_special(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    while let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let zero_bytes = |sought: u8| {
            let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(sought));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        match zero_bytes(b'"') | zero_bytes(b'\\') {
            0 => at += 8,
            found => return at + found.trailing_zeros() as usize / 8,
        }
    }
    (at..bytes.len()).find(|at| matches!(bytes[*at], b'"' | b'\\')).unwrap_or(bytes.len())
}

/// The length of the string that `bytes` start with, quotes included.
#[inline(always)]
fn skip_string(bytes: &[u8]) -> usize {
    let mut end = find_special(bytes, 1);
    while bytes.get(end) == Some(&b'\\') {
        end = find_special(bytes, end + 2);
    }
    bytes.len().min(end + 1)
}

/// The length and the depth of the value that `bytes` start with.
#[inline(always)]
fn skip(bytes: &[u8]) -> (usize, usize) {
    match bytes.first() {
        Some(b'"') => return (skip_string(bytes), 0),
        Some(b'[' | b'{') => {}
        _ => {
            return (
                bytes
                    .iter()
                    .position(|byte| matches!(byte, b',' | b']' | b'}' | ..=b' '))
                    .unwrap_or(bytes.len()),
                0,
            );
        }
    }
    let (mut end, mut depth, mut deepest) = (1, 1, 1);
    while depth > 0 && end < bytes.len() {
        match bytes[end] {
            b'"' => end += skip_string(&bytes[end..]) - 1,
            b'[' | b'{' => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        end += 1;
    }
    (end, deepest)
}

/// The values inside an array, or the names and values inside an object.
#[derive(Clone)]
pub struct Parts<'a>(&'a str);

impl<'a> Iterator for Parts<'a> {
    type Item = &'a str;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a str> {
        let start = self.0.bytes().position(|byte| !matches!(byte, b',' | b':' | ..=b' '))?;
        let rest = self.0.get(start..)?;
        let (part, rest) = rest.split_at_checked(skip(rest.as_bytes()).0)?;
        self.0 = rest;
        Some(part).filter(|part| !part.is_empty())
    }
}

/// None if the document is not an array.
#[inline]
pub fn elements(document: &str) -> Parts<'_> {
    Parts(document.trim_ascii_start().strip_prefix('[').unwrap_or(""))
}

/// Each name, still quoted, and its value. None if the document is not an object.
#[inline]
pub fn members(document: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = Parts(document.trim_ascii_start().strip_prefix('{').unwrap_or(""));
    std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
}

/// The content of a quoted string, which fails if it has an escape that text cannot hold.
#[inline]
pub fn checked_string(quoted: &str) -> Result<Cow<'_, str>> {
    let inner = quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or("");
    if find_special(quoted.as_bytes(), 1) > inner.len() {
        return Ok(inner.into());
    }
    let content: String = serde_json::from_str(quoted).map_err(invalid)?;
    if content.contains('\0') {
        return Err(Error::new(SqlState::UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence")
            .detail("\\u0000 cannot be converted to text."));
    }
    Ok(content.into())
}

/// The content of a quoted string in a `jsonb` document.
#[inline]
pub fn string(quoted: &str) -> Cow<'_, str> {
    checked_string(quoted).unwrap_or_default()
}

pub fn write_string(mut content: &str, out: &mut String) {
    out.push('"');
    while let Some(at) = content.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        out.push_str(&content[..at]);
        match content.as_bytes()[at] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            b'\r' => out.push_str("\\r"),
            b'\t' => out.push_str("\\t"),
            0x08 => out.push_str("\\b"),
            0x0c => out.push_str("\\f"),
            control => out.push_str(&format!("\\u{control:04x}")),
        }
        content = &content[at + 1..];
    }
    out.push_str(content);
    out.push('"');
}

#[inline]
fn name_order(left: &str, right: &str) -> Ordering {
    left.len().cmp(&right.len()).then_with(|| left.bytes().cmp(right.bytes()))
}

/// Puts members in `jsonb`'s order, shorter names first, and keeps the last of each name.
pub fn sort_members<V>(members: &mut Vec<(Cow<str>, V)>) {
    members.reverse();
    members.sort_by(|(a, _), (b, _)| name_order(a, b));
    members.dedup_by(|(a, _), (b, _)| a == b);
}
