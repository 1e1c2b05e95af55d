//! From any valid document to its `jsonb` form.

use std::borrow::Cow;
use std::ops::Range;

use super::{checked_string, find_special, name_order, skip, skip_string, write_string};
use crate::view_builder::MAX_VALUE_BYTES;
use crate::{Error, Numeric, Result, SqlState};

/// Appends the `jsonb` form of a valid document.
pub fn normalize(document: &str, out: &mut String) -> Result<()> {
    Normalizer { rest: document, out, members: Vec::new() }.value()
}

/// Reads a document once, and moves members afterwards if they turn out not to be in order.
struct Normalizer<'a> {
    rest: &'a str,
    out: &'a mut String,
    /// Of the objects that are open: each name, and where in `out` its member is.
    members: Vec<(Cow<'a, str>, Range<usize>)>,
}

impl<'a> Normalizer<'a> {
    /// The first byte of the next token.
    #[inline(always)]
    fn peek(&mut self) -> u8 {
        let start = self.rest.bytes().position(|byte| !matches!(byte, b',' | b':' | ..=b' '));
        self.take(start.unwrap_or(self.rest.len()));
        self.rest.bytes().next().unwrap_or(b']')
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length).unwrap_or((self.rest, ""));
        taken
    }

    /// Writes the string that comes next, and gives its content.
    #[inline(always)]
    fn string(&mut self) -> Result<Cow<'a, str>> {
        let end = find_special(self.rest.as_bytes(), 1);
        if self.rest.as_bytes().get(end) == Some(&b'"') {
            let quoted = self.take(end + 1);
            self.out.push_str(quoted);
            return Ok(quoted[1..end].into());
        }
        checked_string(self.take(skip_string(self.rest.as_bytes())))
            .inspect(|content| write_string(content, self.out))
    }

    fn value(&mut self) -> Result<()> {
        match self.peek() {
            b'"' => drop(self.string()?),
            b'[' => self.array()?,
            b'{' => self.object()?,
            first => {
                let scalar = self.take(skip(self.rest.as_bytes()).0.max(1));
                let has_exponent = || scalar.bytes().any(|byte| byte | 0x20 == b'e');
                if first <= b'9' && (has_exponent() || scalar.starts_with("-0") || scalar.len() > 1000) {
                    self.out.push_str(&Numeric::parse(scalar)?.to_string());
                    // An exponent can make a number ten thousand times as long.
                    if self.out.len() > MAX_VALUE_BYTES {
                        return Err(Error::new(
                            SqlState::PROGRAM_LIMIT_EXCEEDED,
                            "the jsonb value is over 1 GB",
                        ));
                    }
                } else {
                    self.out.push_str(scalar);
                }
            }
        }
        Ok(())
    }

    fn array(&mut self) -> Result<()> {
        self.take(1);
        self.out.push('[');
        let start = self.out.len();
        while self.peek() != b']' {
            if self.out.len() > start {
                self.out.push_str(", ");
            }
            self.value()?;
        }
        self.take(1);
        self.out.push(']');
        Ok(())
    }

    fn object(&mut self) -> Result<()> {
        self.take(1);
        self.out.push('{');
        let (start, first) = (self.out.len(), self.members.len());
        while self.peek() == b'"' {
            if self.out.len() > start {
                self.out.push_str(", ");
            }
            let (from, name) = (self.out.len(), self.string()?);
            self.out.push_str(": ");
            self.value()?;
            self.members.push((name, from..self.out.len()));
        }
        let members = &mut self.members[first..];
        if !members.is_sorted_by(|(a, _), (b, _)| name_order(a, b).is_lt()) {
            members.sort_by(|(a, _), (b, _)| name_order(a, b));
            let end = self.out.len();
            for repeats in members.chunk_by(|(a, _), (b, _)| a == b) {
                if self.out.len() > end {
                    self.out.push_str(", ");
                }
                self.out.extend_from_within(repeats[repeats.len() - 1].1.clone());
            }
            self.out.drain(start..end);
        }
        self.members.truncate(first);
        self.take(1);
        self.out.push('}');
        Ok(())
    }
}
