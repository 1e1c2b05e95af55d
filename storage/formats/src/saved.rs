//! Delimited files as spreadsheets and scripts save them, and their rewriting into CSV that `COPY` reads.
//!
//! `COPY` opens a quote anywhere in a field, wants one kind of line end, and stops at `\.`. Here a quote
//! counts only at the start of a field, any line end will do, and `\.` is data. Rewriting keeps each row
//! on its line, so that the server's errors name lines of the file.

use std::ops::Range;

use damson_types::Result;

use crate::bad_format;
use crate::boundaries::count;
use crate::marks::Marks;

const QUOTE: u8 = b'"';

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dialect {
    pub delimiter: u8,
    /// Otherwise a quote is a character like any other.
    pub has_quotes: bool,
    /// Inside quotes, the byte after it is data. Doubled quotes are read in any case.
    pub escape: Option<u8>,
}

#[derive(Clone, Default)]
pub struct Row {
    bytes: Vec<u8>,
    /// Each with whether it was quoted.
    fields: Vec<(Range<usize>, bool)>,
}

impl Row {
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    /// Each value, with whether it was quoted.
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], bool)> {
        self.fields.iter().map(|(range, is_quoted)| (&self.bytes[range.clone()], *is_quoted))
    }

    /// Has nothing but delimiters and spaces.
    pub fn is_blank(&self) -> bool {
        self.fields().all(|(value, is_quoted)| !is_quoted && value.trim_ascii().is_empty())
    }

    pub fn lines(&self) -> u64 {
        1 + count(b'\n', &self.bytes)
    }
}

impl Dialect {
    /// Reads the first row, and gives its length with its line end. `None` if there is no whole row.
    pub fn read_row(&self, data: &[u8], is_complete: bool, row: &mut Row) -> Result<Option<usize>> {
        row.bytes.clear();
        row.fields.clear();
        let mut at = 0;
        while !data.is_empty() {
            let (start, is_quoted) = (row.bytes.len(), self.has_quotes && data.get(at) == Some(&QUOTE));
            if is_quoted {
                match self.read_quoted(&data[at + 1..], &mut row.bytes) {
                    Some(length) => at += 1 + length,
                    None if is_complete => return Err(bad_format("a quote is never closed")),
                    None => break,
                }
            } else {
                let length = data[at..].iter().take_while(|byte| !self.ends_field(**byte)).count();
                row.bytes.extend_from_slice(&data[at..at + length]);
                at += length;
            }
            row.fields.push((start..row.bytes.len(), is_quoted));
            match &data[at..] {
                [] | [b'\r'] if !is_complete => break,
                [] => return Ok(Some(at)),
                [b'\r', b'\n', ..] => return Ok(Some(at + 2)),
                [b'\r' | b'\n', ..] => return Ok(Some(at + 1)),
                [byte, ..] if *byte == self.delimiter => at += 1,
                _ => return Err(bad_format("a field goes on after its closing quote")),
            }
        }
        Ok(None)
    }

    /// Gives the length up to and with the closing quote.
    fn read_quoted(&self, data: &[u8], out: &mut Vec<u8>) -> Option<usize> {
        let (escape, mut at) = (self.escape.unwrap_or(QUOTE), 0);
        loop {
            let special = at + memchr::memchr2(QUOTE, escape, &data[at..])?;
            out.extend_from_slice(&data[at..special]);
            match data.get(special + 1) {
                Some(next) if *next == QUOTE || data[special] != QUOTE => out.push(*next),
                _ if data[special] == QUOTE => return Some(special + 1),
                _ => return None,
            }
            at = special + 2;
        }
    }

    fn ends_field(&self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }
}

/// What becomes of a column of the file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Load,
    Ignore,
    /// It has no name, as after a delimiter at the end of each line.
    MustBeEmpty,
}

/// Writes CSV with the file's delimiter and LF line ends, in which a blank row is an empty line.
pub struct Rewriter {
    dialect: Dialect,
    uses: Vec<Use>,
    /// Rows of nothing but delimiters are loaded as NULLs, not made blank.
    keeps_empty_rows: bool,
    /// Whether a row that `COPY` would read as we do can be passed on unread.
    copies_plain_rows: bool,
    /// With one column, an empty line is a NULL.
    loads_several: bool,
    row: Row,
    pub emptied_rows: u64,
}

impl Rewriter {
    pub fn new(dialect: Dialect, uses: Vec<Use>, keeps_empty_rows: bool) -> Rewriter {
        let copies_plain_rows =
            dialect.has_quotes && dialect.escape.is_none() && uses.iter().all(|column| *column == Use::Load);
        let loads_several = uses.iter().filter(|column| **column == Use::Load).count() > 1;
        Rewriter {
            dialect,
            uses,
            keeps_empty_rows,
            copies_plain_rows,
            loads_several,
            row: Row::default(),
            emptied_rows: 0,
        }
    }

    /// Appends the whole rows of `data` to `out`, up to any fault, and gives their length.
    pub fn rewrite(&mut self, data: &[u8], is_complete: bool, out: &mut Vec<u8>) -> Result<usize> {
        let mut at = 0;
        loop {
            if self.copies_plain_rows {
                at += self.copy_plain_rows(&data[at..], out);
            }
            let Some(length) = self.dialect.read_row(&data[at..], is_complete, &mut self.row)? else {
                return Ok(at);
            };
            self.write_row(out)?;
            at += length;
        }
    }

    fn copy_plain_rows(&self, data: &[u8], out: &mut Vec<u8>) -> usize {
        let mut marks = Marks::new(data, [QUOTE, b'\n', b'\r', b'\n']);
        let (mut copied, mut start) = (0, 0);
        while let Some(end) = self.plain_row_end(data, start, &mut marks) {
            start = end + 1;
            if data[end] == b'\r' {
                out.extend_from_slice(&data[copied..end]);
                (copied, start) = (end + 1, marks.next() + 1);
            }
        }
        out.extend_from_slice(&data[copied..start]);
        start
    }

    /// Where the line end is, if the row is not blank and all its quotes are around whole fields.
    #[inline]
    fn plain_row_end(&self, data: &[u8], start: usize, marks: &mut Marks) -> Option<usize> {
        let delimiter = self.dialect.delimiter;
        let first = data[start..]
            .iter()
            .find(|byte| **byte != delimiter && !matches!(byte, b' ' | b'\t' | b'\x0c'))?;
        if matches!(first, b'\n' | b'\r') || data[start..].starts_with(b"\\.") {
            return None;
        }
        loop {
            let mut at = marks.next();
            match &data[at..] {
                [b'\n', ..] | [b'\r', b'\n', ..] => return Some(at),
                [QUOTE, ..] if at == start || data[at - 1] == delimiter => {}
                _ => return None,
            }
            loop {
                at = marks.next();
                match &data[at..] {
                    [QUOTE, QUOTE, ..] => drop(marks.next()),
                    [QUOTE, next, ..] if self.dialect.ends_field(*next) => break,
                    [QUOTE, ..] | [] => return None,
                    _ => {}
                }
            }
        }
    }

    fn write_row(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let is_blank =
            self.loads_several && self.row.is_blank() && (self.row.width() == 1 || !self.keeps_empty_rows);
        self.emptied_rows += u64::from(is_blank && self.row.width() > 1);
        // The server complains of a field beyond the last column.
        let uses = self.uses.iter().chain(std::iter::repeat(&Use::Load));
        let (row_start, mut delimiter) = (out.len(), None);
        for (number, ((value, is_quoted), column)) in
            (1..).zip(self.row.fields().zip(uses)).filter(|_| !is_blank)
        {
            match column {
                Use::Load => {
                    out.extend(delimiter.replace(self.dialect.delimiter));
                    write_field(value, is_quoted, out);
                }
                Use::MustBeEmpty if !value.trim_ascii().is_empty() => {
                    out.truncate(row_start);
                    return Err(bad_format(format!("field {number} has a value, but no column")));
                }
                Use::MustBeEmpty | Use::Ignore => {}
            }
        }
        out.push(b'\n');
        Ok(())
    }
}

fn write_field(value: &[u8], was_quoted: bool, out: &mut Vec<u8>) {
    if was_quoted || value == b"\\." || value.contains(&QUOTE) {
        crate::writer::push_quoted(value, QUOTE, QUOTE, out);
    } else {
        out.extend_from_slice(value);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CSV: Dialect = Dialect { delimiter: b',', has_quotes: true, escape: None };

    fn rewritten(mut rewriter: Rewriter, data: &[u8], cut: usize) -> Option<String> {
        let mut out = Vec::new();
        let read = rewriter.rewrite(&data[..cut.min(data.len())], false, &mut out).ok()?;
        rewriter.rewrite(&data[read..], true, &mut out).ok()?;
        String::from_utf8(out).ok()
    }

    #[test]
    fn saved_rows_become_rows_for_copy() {
        let (all, trailing) = ([Use::Load; 2], [Use::Ignore, Use::Load, Use::MustBeEmpty]);
        let cases: [(Dialect, &[Use], &str, Option<&str>); 8] = [
            (
                CSV,
                &all,
                "1,5\" disk\r\n2,3\" disk\r3,\"a\r\nb\"",
                Some("1,\"5\"\" disk\"\n2,\"3\"\" disk\"\n3,\"a\r\nb\"\n"),
            ),
            (CSV, &all, "\n , \n,x\n\"\",\n", Some("\n\n,x\n\"\",\n")),
            (CSV, &all[..1], "\\.\n\nx\n", Some("\"\\.\"\n\nx\n")),
            (CSV, &all, "1,\"a\"b\n", None),
            (CSV, &trailing, "1,x,\n", Some("x\n")),
            (CSV, &trailing, "1,x,y\n", None),
            (Dialect { escape: Some(b'\\'), ..CSV }, &all, "1,\"a\\\"b\"\n", Some("1,\"a\"\"b\"\n")),
            (Dialect { has_quotes: false, ..CSV }, &all, "1,\"a\n", Some("1,\"\"\"a\"\n")),
        ];
        for (dialect, uses, data, expected) in cases {
            for cut in 0..=data.len() {
                let rewriter = Rewriter::new(dialect, uses.to_vec(), false);
                assert_eq!(
                    rewritten(rewriter, data.as_bytes(), cut).as_deref(),
                    expected,
                    "{data:?} cut at {cut}"
                );
            }
        }
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn copying_plain_rows_changes_nothing(data in "([a ,\\\\.\r\n]|,\"[a,\n]{0,2}(\"\")?\"[,\n]|a\"){0,40}", cut in 0..100usize) {
            let fast = || Rewriter::new(CSV, vec![Use::Load; 2], false);
            let slow = Rewriter { copies_plain_rows: false, ..fast() };
            // Only a line that is just the marker needs its quotes.
            let plain = |text: String| text.replace("\"\\.\"", "\\.");
            prop_assert_eq!(rewritten(fast(), data.as_bytes(), cut).map(plain), rewritten(slow, data.as_bytes(), 0).map(plain));
        }
    }
}
