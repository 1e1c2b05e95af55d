//! Finds where rows end in text and CSV without reading their fields.
//!
//! Every function takes data that begins at the start of a row.

use damson_types::copy::{CopyFormat, CopyOptions, LineEnd};
use memchr::{memchr_iter, memchr3, memmem, memrchr};

#[derive(Clone, Copy)]
pub struct Boundaries {
    /// Text has none.
    quote: Option<u8>,
    escape: Option<u8>,
}

/// The byte that ends a line.
pub fn last_byte(line_end: LineEnd) -> u8 {
    if line_end == LineEnd::Cr { b'\r' } else { b'\n' }
}

pub fn count(byte: u8, data: &[u8]) -> u64 {
    memchr_iter(byte, data).count() as u64
}

impl Boundaries {
    pub fn new(options: &CopyOptions) -> Boundaries {
        Boundaries {
            quote: (options.format == CopyFormat::Csv).then_some(options.quote),
            escape: options.escape,
        }
    }

    /// The position of the first `a` or `b` that is neither quoted nor escaped.
    fn first_of(self, a: u8, b: u8, data: &[u8]) -> Option<usize> {
        let (opener, mut at) = (self.quote.or(self.escape).unwrap_or(a), 0);
        loop {
            at += memchr3(a, b, opener, data.get(at..)?)?;
            at = match self.quote {
                _ if data[at] == a || data[at] == b => return Some(at),
                Some(quote) => self.closing_quote(quote, at + 1, data)? + 1,
                None => at + 2,
            };
        }
    }

    fn closing_quote(self, quote: u8, mut at: usize, data: &[u8]) -> Option<usize> {
        // A doubled quote reads just as well as a close and an open.
        let escape = self.escape.unwrap_or(quote);
        loop {
            at += memchr::memchr2(quote, escape, data.get(at..)?)?;
            if data[at] == quote {
                return Some(at);
            }
            at += if data.get(at + 1).is_some_and(|next| [quote, escape].contains(next)) { 2 } else { 1 };
        }
    }

    /// How the first line ends, if the data shows it.
    pub fn line_end(self, data: &[u8], is_complete: bool) -> Option<LineEnd> {
        match &data[self.first_of(b'\n', b'\r', data)?..] {
            [b'\n', ..] => Some(LineEnd::Lf),
            [_, b'\n', ..] => Some(LineEnd::CrLf),
            [_] if !is_complete => None,
            _ => Some(LineEnd::Cr),
        }
    }

    /// The length of the first row with its line end.
    pub fn first_row(self, newline: u8, data: &[u8]) -> Option<usize> {
        Some(self.first_of(newline, newline, data)? + 1)
    }

    fn row_ends(self, newline: u8, data: &[u8]) -> impl Iterator<Item = usize> {
        let next = move |start: &usize| Some(start + self.first_row(newline, &data[*start..])?);
        std::iter::successors(Some(0), next)
    }

    /// The length of all complete rows. Except with an unusual escape, this costs one count of the quotes.
    pub fn complete_rows(self, newline: u8, data: &[u8]) -> usize {
        if self.quote.is_some() && self.quote != self.escape {
            return self.row_ends(newline, data).last().unwrap_or(0);
        }
        let mut quotes_before = self.quote.map_or(0, |quote| count(quote, data));
        let mut end = data.len();
        while let Some(at) = memrchr(newline, &data[..end]) {
            let is_data = match self.quote {
                Some(quote) => {
                    quotes_before -= count(quote, &data[at..end]);
                    quotes_before % 2 == 1
                }
                None => {
                    data[..at].iter().rev().take_while(|byte| Some(**byte) == self.escape).count() % 2 == 1
                }
            };
            if !is_data {
                return at + 1;
            }
            end = at;
        }
        0
    }

    /// The position of the row that is just `\.`, which ends the data.
    pub fn end_marker(self, newline: u8, data: &[u8]) -> Option<usize> {
        let is_marker = |at: &usize| matches!(data[*at..], [b'\\', b'.', b'\n' | b'\r', ..]);
        memmem::find_iter(data, b"\\.").find(is_marker)?;
        self.row_ends(newline, data).find(is_marker)
    }
}
