//! Arrays and records as text, and the shape of an array.

use std::iter::Peekable;
use std::str::Chars;

use super::{Context, is_space, trim};
use crate::range::Range;
use crate::{Error, RecordField, Result, SqlState, Type, Value};

pub const MAX_DIMENSIONS: usize = 6;

/// In all dimensions. Outside its stored form an element takes 32 bytes or more.
pub const MAX_ELEMENTS: usize = 10_000_000;

/// Whether lists within an array of this element are further dimensions, and not the elements themselves.
pub fn nests(element: &Type) -> bool {
    !matches!(element, Type::Record(_) | Type::Range(_) | Type::Int2Vector | Type::OidVector)
}

/// The length of each dimension. An empty array has none.
pub fn dimensions(mut values: &[Value], element: &Type) -> Vec<usize> {
    let mut lengths = Vec::new();
    while let Some(first) = values.first() {
        lengths.push(values.len());
        values = match first {
            Value::List(inner) if nests(element) => inner,
            _ => &[],
        };
    }
    lengths
}

/// The elements of all dimensions, in order.
pub fn leaves<'a>(values: &'a [Value], element: &Type) -> Vec<&'a Value> {
    let mut found = Vec::with_capacity(values.len());
    for value in values {
        match value {
            Value::List(inner) if nests(element) => found.extend(leaves(inner, element)),
            leaf => found.push(leaf),
        }
    }
    found
}

pub fn other_lower_bound() -> Error {
    Error::unsupported("an array whose subscripts do not start at 1")
}

/// The elements of an array that counts from 0. The binder makes one only to be printed or sent, in a shape that no
/// other array has: a NULL, then the list of its elements.
pub fn counted_from_zero<'a>(values: &'a [Value], element: &Type) -> Option<&'a [Value]> {
    match values {
        [Value::Null, Value::List(elements)] if nests(element) => Some(elements),
        _ => None,
    }
}

pub fn check_dimensions(count: usize, element: &Type) -> Result<()> {
    if count > MAX_DIMENSIONS {
        let message = format!("number of array dimensions exceeds the maximum allowed ({MAX_DIMENSIONS})");
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
    }
    if count > 1 && !nests(element) {
        return Err(Error::unsupported(format_args!("a multidimensional array of type {}", element.name())));
    }
    Ok(())
}

pub fn check_elements(count: usize) -> Result<()> {
    if count <= MAX_ELEMENTS {
        return Ok(());
    }
    Err(Error::new(
        SqlState::PROGRAM_LIMIT_EXCEEDED,
        format!("array size exceeds the maximum allowed ({MAX_ELEMENTS})"),
    ))
}

fn malformed(what: &str, text: &str) -> Error {
    Error::new(SqlState::INVALID_TEXT_REPRESENTATION, format!("malformed {what} literal: \"{text}\""))
}

pub(super) fn parse_array(text: &str, element: &Type, context: &Context) -> Result<Value> {
    let (bounds, body) = match trim(text) {
        bounded if bounded.starts_with('[') => {
            bounded.split_once('=').ok_or_else(|| malformed("array", text))?
        }
        plain => ("", plain),
    };
    let mut reader = ArrayReader { text, rest: trim(body).chars().peekable(), element, context, count: 0 };
    let (values, lengths) = reader.list(1)?;
    if reader.rest.next().is_some() {
        return Err(malformed("array", text));
    }
    let expected: String = lengths.iter().map(|length| format!("[{length}]")).collect();
    match bounds.split(']').map(trim).collect::<Vec<_>>().join("]").replace("[1:", "[") {
        bounds if bounds.contains(':') => Err(other_lower_bound()),
        bounds if !bounds.is_empty() && bounds != expected => Err(malformed("array", text)),
        _ => Ok(Value::List(if lengths.contains(&0) { vec![] } else { values })),
    }
}

struct ArrayReader<'a> {
    text: &'a str,
    rest: Peekable<Chars<'a>>,
    element: &'a Type,
    context: &'a Context,
    /// The elements so far.
    count: usize,
}

impl ArrayReader<'_> {
    fn next(&mut self) -> Result<char> {
        self.rest.next().ok_or_else(|| malformed("array", self.text))
    }

    fn skip_spaces(&mut self) -> Option<char> {
        while self.rest.next_if(|next| is_space(*next)).is_some() {}
        self.rest.peek().copied()
    }

    /// Reads what a pair of braces holds, and gives its dimensions too.
    fn list(&mut self, depth: usize) -> Result<(Vec<Value>, Vec<usize>)> {
        check_dimensions(depth, self.element)?;
        if self.next()? != '{' {
            return Err(malformed("array", self.text));
        }
        if self.skip_spaces() == Some('}') {
            return self.next().map(|_| (vec![], vec![0]));
        }
        let (mut values, mut shape) = (Vec::new(), None);
        loop {
            let (value, inner) = match self.skip_spaces() {
                Some('{') => self.list(depth + 1).map(|(list, inner)| (Value::List(list), inner))?,
                _ => (self.element()?, vec![]),
            };
            values.push(value);
            self.skip_spaces();
            match (*shape.get_or_insert_with(|| inner.clone()) == inner, self.next()?) {
                (true, ',') => {}
                (true, '}') => {
                    let lengths = [values.len()].into_iter().chain(inner).collect();
                    return Ok((values, lengths));
                }
                _ => return Err(malformed("array", self.text)),
            }
        }
    }

    fn element(&mut self) -> Result<Value> {
        self.count += 1;
        check_elements(self.count)?;
        let quoted = self.rest.next_if_eq(&'"').is_some();
        let (mut content, mut kept, mut escaped) = (String::new(), 0, false);
        while quoted || !matches!(self.rest.peek(), Some(',' | '}')) {
            match self.next()? {
                '\\' => {
                    content.push(self.next()?);
                    escaped = true;
                }
                '"' if quoted => break,
                '"' | '{' if !quoted => return Err(malformed("array", self.text)),
                space if !quoted && is_space(space) => {
                    content.push(space);
                    continue;
                }
                other => content.push(other),
            }
            kept = content.len();
        }
        match &content[..kept] {
            "" if !quoted => Err(malformed("array", self.text)),
            null if !quoted && !escaped && null.eq_ignore_ascii_case("null") => Ok(Value::Null),
            content => super::parse(content, self.element, self.context),
        }
    }
}

pub(super) fn parse_record(text: &str, fields: &[RecordField], context: &Context) -> Result<Value> {
    if fields.is_empty() {
        return Err(Error::unsupported("input of anonymous composite types"));
    }
    let bad = || malformed("record", text);
    let mut rest = trim(text).strip_prefix('(').ok_or_else(bad)?.chars().peekable();
    let mut values = Vec::new();
    for (position, field) in fields.iter().enumerate() {
        let (mut content, mut quoted) = (None::<String>, false);
        let end = loop {
            match rest.next().ok_or_else(bad)? {
                end @ (',' | ')') if !quoted => break end,
                '\\' => content.get_or_insert_default().push(rest.next().ok_or_else(bad)?),
                '"' if quoted && rest.next_if_eq(&'"').is_some() => content.get_or_insert_default().push('"'),
                '"' => (content, quoted) = (Some(content.unwrap_or_default()), !quoted),
                other => content.get_or_insert_default().push(other),
            }
        };
        if (end == ')') != (position + 1 == fields.len()) {
            return Err(bad());
        }
        values.push(content.map_or(Ok(Value::Null), |content| super::parse(&content, &field.ty, context))?);
    }
    if rest.next().is_some() { Err(bad()) } else { Ok(Value::List(values)) }
}

/// Between its brackets, a range is written as a row of its two bounds.
fn bound_fields(subtype: &Type) -> [RecordField; 2] {
    [(); 2].map(|()| RecordField { name: String::new(), ty: subtype.clone() })
}

pub(super) fn parse_range(text: &str, subtype: &Type, context: &Context) -> Result<Value> {
    let written = trim(text);
    if written.eq_ignore_ascii_case("empty") {
        return Ok(Range::encode(None));
    }
    let inner = written.strip_prefix(['[', '(']).and_then(|rest| rest.strip_suffix([']', ')']));
    let row =
        format!("({})", inner.filter(|inner| inner.contains(',')).ok_or_else(|| malformed("range", text))?);
    let Value::List(mut bounds) = parse_record(&row, &bound_fields(subtype), context)? else {
        return Err(malformed("range", text));
    };
    let bounds = [(bounds.remove(0), written.starts_with('[')), (bounds.remove(0), written.ends_with(']'))];
    Range::of_bounds(bounds, subtype).map(Range::encode)
}

pub(super) fn write_range(items: &[Value], subtype: &Type, context: &Context, out: &mut Vec<u8>) {
    let Some(range) = Range::decode(items) else { return out.extend(b"empty") };
    let (start, [(lower, has_lower), (upper, has_upper)]) = (out.len(), range.bounds());
    write_record(&[lower, upper], &bound_fields(subtype), context, out);
    out[start] = if has_lower { b'[' } else { b'(' };
    out.pop();
    out.push(if has_upper { b']' } else { b')' });
}

pub(super) fn write_array(values: &[Value], element: &Type, context: &Context, out: &mut Vec<u8>) {
    if let Some(elements) = counted_from_zero(values, element) {
        out.extend(format!("[0:{}]=", elements.len().saturating_sub(1)).bytes());
        return write_array(elements, element, context, out);
    }
    out.push(b'{');
    for (position, value) in values.iter().enumerate() {
        if position > 0 {
            out.push(b',');
        }
        let start = out.len();
        match value {
            Value::List(inner) if nests(element) => write_array(inner, element, context, out),
            Value::Null => out.extend(b"NULL"),
            _ => {
                super::write(value, element, context, out);
                if out[start..].eq_ignore_ascii_case(b"null") || needs_quotes(&out[start..], b"{}") {
                    quote(out, start, |_| b'\\');
                }
            }
        }
    }
    out.push(b'}');
}

pub(super) fn write_record(values: &[Value], fields: &[RecordField], context: &Context, out: &mut Vec<u8>) {
    out.push(b'(');
    for (position, value) in values.iter().enumerate() {
        if position > 0 {
            out.push(b',');
        }
        let start = out.len();
        if !value.is_null() {
            super::write(value, fields.get(position).map_or(&Type::Unknown, |field| &field.ty), context, out);
            if needs_quotes(&out[start..], b"()") {
                quote(out, start, |special| special);
            }
        }
    }
    out.push(b')');
}

fn needs_quotes(content: &[u8], brackets: &[u8; 2]) -> bool {
    let special = |byte: &u8| {
        matches!(byte, b'"' | b'\\' | b',') || is_space((*byte).into()) || brackets.contains(byte)
    };
    content.is_empty() || content.iter().any(special)
}

/// Quotes what was written from `start` on. `escape` gives the byte to put before a quote or a backslash.
fn quote(out: &mut Vec<u8>, start: usize, escape: fn(u8) -> u8) {
    let content = out.split_off(start);
    out.push(b'"');
    for byte in content {
        if matches!(byte, b'"' | b'\\') {
            out.push(escape(byte));
        }
        out.push(byte);
    }
    out.push(b'"');
}
