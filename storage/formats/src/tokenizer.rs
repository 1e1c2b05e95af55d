//! Cuts rows of text and CSV into fields, by PostgreSQL's rules.
//!
//! A field is a range of the chunk unless it has escapes, or quotes other than one pair around it.

use damson_types::copy::{CopyFormat, CopyOptions, LineEnd};
use damson_types::{Error, Result, text};

use crate::bad_format;
use crate::block::{Block, Field, Row};
use crate::boundaries::{count, last_byte};
use crate::marks::Marks;

pub struct Tokenizer<'a> {
    options: &'a CopyOptions,
    line_end: LineEnd,
    data: &'a [u8],
    marks: Marks<'a>,
    /// The byte that makes a field other than plain: CSV's quote or text's escape.
    opener: Option<u8>,
    position: usize,
    line: u64,
    /// The first fault in the current row, whose end must still be found.
    fault: Option<Error>,
}

impl<'a> Tokenizer<'a> {
    pub fn new(options: &'a CopyOptions, line_end: LineEnd, data: &'a [u8], line: u64) -> Tokenizer<'a> {
        let opener = if options.format == CopyFormat::Csv { Some(options.quote) } else { options.escape };
        let marks = Marks::new(data, [options.delimiter, b'\n', b'\r', opener.unwrap_or(b'\n')]);
        Tokenizer { options, line_end, data, marks, opener, position: 0, line, fault: None }
    }

    pub fn is_done(&self) -> bool {
        self.position >= self.data.len()
    }

    /// Adds a row with however many fields it has. After an error too, the next row can be read.
    #[inline]
    pub fn read_row(&mut self, block: &mut Block) -> Result<()> {
        let (data, delimiter, null) = (self.data, self.options.delimiter, self.options.null.as_bytes());
        let (row_start, mut start) = (self.position, self.position);
        loop {
            let mut end;
            (start, end) = self.plain_fields(start, &mut block.fields);
            let mut byte = data.get(end).copied();
            if byte != Some(delimiter) && byte == self.opener && byte.is_some() {
                end = self.read_special(start, end, block);
                byte = data.get(end).copied();
            } else {
                let is_null = end - start == null.len() && data[start..end].iter().eq(null);
                block.fields.push(if is_null { Field::NULL } else { Field::new(start..end) });
            }
            if byte == Some(delimiter) || !self.ends_row(end) {
                start = end + 1;
                continue;
            }
            block.rows.push(Row { bytes: row_start..end, line: self.line });
            self.line += 1;
            return self.fault.take().map_or(Ok(()), Err);
        }
    }

    /// Adds the fields from `start` on that end at a delimiter and cannot be NULL. Gives the start of the next, and
    /// the mark after that. It is apart from `read_row` so that its state fits in registers.
    #[inline(never)]
    fn plain_fields(&mut self, mut start: usize, fields: &mut Vec<Field>) -> (usize, usize) {
        let (mut marks, delimiter, null_length) =
            (self.marks, self.options.delimiter, self.options.null.len());
        loop {
            let end = marks.next();
            if self.data.get(end) != Some(&delimiter) || end - start == null_length {
                self.marks = marks;
                return (start, end);
            }
            fields.push(Field::new(start..end));
            start = end + 1;
        }
    }

    /// Steps over the line end at `at`. One of another kind than the first line's is a fault.
    #[inline]
    fn ends_row(&mut self, at: usize) -> bool {
        self.position = at + 1;
        match (&self.data[at..], self.line_end) {
            ([], _) | ([b'\n', ..], LineEnd::Lf) | ([b'\r', ..], LineEnd::Cr) => true,
            ([b'\r', b'\n', ..], LineEnd::CrLf) => {
                self.position = self.marks.next() + 1;
                true
            }
            ([stray, ..], _) => {
                self.stray_line_end(*stray);
                *stray == last_byte(self.line_end)
            }
        }
    }

    #[cold]
    fn stray_line_end(&mut self, byte: u8) {
        let (name, spelling) = if byte == b'\n' { ("newline", "\\n") } else { ("carriage return", "\\r") };
        self.fault.get_or_insert(match self.options.format {
            CopyFormat::Csv => bad_format(format!("unquoted {name} found in data"))
                .hint(format!("Use quoted CSV field to represent {name}.")),
            _ => bad_format(format!("literal {name} found in data"))
                .hint(format!("Use \"{spelling}\" to represent {name}.")),
        });
    }

    /// Reads a field that has an opener at `opener`, and gives the position after it.
    fn read_special(&mut self, start: usize, opener: usize, block: &mut Block) -> usize {
        let is_csv = self.options.format == CopyFormat::Csv;
        if is_csv
            && start == opener
            && let Some(close) = self.plainly_quoted(opener)
        {
            block.fields.push(Field::new(opener + 1..close));
            return self.marks.next();
        }
        let mark = block.unescaped.len();
        let end = if is_csv {
            self.unquote(start, &mut block.unescaped)
        } else {
            self.unescape(start, &mut block.unescaped)
        };
        let raw = &self.data[start..end];
        self.line += if is_csv { count(last_byte(self.line_end), raw) } else { 0 };
        block.fields.push(if raw == self.options.null.as_bytes() {
            Field::NULL
        } else {
            Field::new(self.data.len() + mark..self.data.len() + block.unescaped.len())
        });
        self.marks.skip_to(end + 1);
        end
    }

    /// The closing quote, if it ends the field and nothing before it is an escape or a line break.
    #[inline]
    fn plainly_quoted(&mut self, open: usize) -> Option<usize> {
        let CopyOptions { quote, escape, delimiter, .. } = *self.options;
        let mut close = self.marks.next();
        while self.data.get(close) == Some(&delimiter) {
            close = self.marks.next();
        }
        let is_plain = self.data.get(close) == Some(&quote)
            && self.data.get(close + 1).is_none_or(|next| self.ends_field(*next))
            && (escape == Some(quote) || !self.data[open..close].iter().any(|byte| Some(*byte) == escape));
        is_plain.then_some(close)
    }

    fn ends_field(&self, byte: u8) -> bool {
        byte == self.options.delimiter || byte == b'\n' || byte == b'\r'
    }

    fn unquote(&mut self, mut at: usize, out: &mut Vec<u8>) -> usize {
        let (quote, mut is_quoted) = (self.options.quote, false);
        let escape = self.options.escape.unwrap_or(quote);
        while let Some(&byte) = self.data.get(at).filter(|byte| is_quoted || !self.ends_field(**byte)) {
            at += 1;
            match self.data.get(at) {
                Some(&next) if is_quoted && byte == escape && (next == escape || next == quote) => {
                    out.push(next);
                    at += 1;
                }
                _ if byte == quote => is_quoted = !is_quoted,
                _ => out.push(byte),
            }
        }
        if is_quoted {
            self.fault.get_or_insert(bad_format("unterminated CSV quoted field"));
        }
        at
    }

    fn unescape(&mut self, mut at: usize, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        while let Some(&byte) = self.data.get(at).filter(|byte| !self.ends_field(**byte)) {
            at += 1;
            if Some(byte) != self.opener {
                out.push(byte);
            } else if at < self.data.len() {
                if self.data[at - 1..].starts_with(b"\\.") {
                    self.fault.get_or_insert(bad_format("end-of-copy marker corrupt"));
                }
                let (value, length) = escaped_byte(&self.data[at..]);
                out.push(value);
                at += length;
            }
        }
        // A numeric escape can make any byte.
        if let Err(error) = text::utf8(&out[start..]) {
            self.fault.get_or_insert(error);
        }
        at
    }
}

/// The byte that the text after a backslash stands for, and how much of the text that took.
fn escaped_byte(text: &[u8]) -> (u8, usize) {
    let number = |digits: &[u8], radix: u32, most: usize| {
        let digits = digits.iter().take(most).map_while(|digit| char::from(*digit).to_digit(radix));
        digits.fold((0, 0), |(value, length): (u8, usize), digit| {
            ((u32::from(value) * radix + digit) as u8, length + 1)
        })
    };
    match text {
        [b'0'..=b'7', ..] => number(text, 8, 3),
        [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
            let (value, length) = number(&text[1..], 16, 2);
            (value, length + 1)
        }
        _ => (
            LETTER_ESCAPES.iter().find(|(letter, _)| *letter == text[0]).map_or(text[0], |(_, byte)| *byte),
            1,
        ),
    }
}

/// The letters that stand for control characters after a backslash.
pub const LETTER_ESCAPES: [(u8, u8); 6] =
    [(b'b', 8), (b't', 9), (b'n', 10), (b'v', 11), (b'f', 12), (b'r', 13)];
