//! Finds a text file's delimiter and header from its first rows. Where they leave doubt, it asks.

use anyhow::{Result, bail, ensure};
use damson_formats::saved::{Dialect, Row, Use};
use damson_types::{Type, text};

use super::input::Text;
use super::{Load, Options, infer};
use crate::client::Column;

const SAMPLE_ROWS: usize = 50;
const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];

/// The heading given to a column that has values and none of its own, such as a data frame's index.
fn unnamed(position: usize) -> String {
    format!("column_{}", position + 1)
}

pub struct Layout {
    pub dialect: Dialect,
    /// Lines before the first row of data.
    pub lines_before: u64,
    pub uses: Vec<Use>,
    /// Of the columns to load. `None` if the file has no header.
    pub headings: Option<Vec<String>>,
}

struct SampleRow {
    line: u64,
    /// The line and the position of what follows it.
    next: (u64, usize),
    values: Vec<String>,
    has_bare_null: bool,
}

/// The first rows that are not blank, as one delimiter would cut them.
struct Sample {
    dialect: Dialect,
    rows: Vec<SampleRow>,
    /// What stopped the reading, other than the end of the data.
    fault: Option<anyhow::Error>,
}

impl Layout {
    /// Leaves `text` at the first row of data. `table` is empty if it is yet to be created. `None` for an empty file.
    pub fn read(options: &Options, table: &[Column], text: &mut Text) -> Result<Option<Layout>> {
        let (lines, declared) = skip_preamble(options.text.skip, text)?;
        let delimiters =
            options.text.delimiter.or(declared).map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
        let dialect = |delimiter| Dialect {
            delimiter,
            has_quotes: !options.text.no_quotes,
            escape: options.text.escape,
        };
        let mut sample = loop {
            let samples =
                delimiters.iter().map(|delimiter| Sample::read(dialect(*delimiter), text, lines + 1));
            let sample = best(samples.collect(), table)?;
            if !sample.rows.is_empty() || sample.fault.is_some() || text.is_complete {
                break sample;
            }
            text.read_more()?;
        };
        if sample.rows.is_empty() {
            return sample.fault.take().map_or(Ok(None), Err);
        }
        let has_bare_null = sample.rows.iter().any(|row| row.has_bare_null);
        ensure!(
            !has_bare_null || options.text.null.is_some(),
            "it has \\N fields: give --null '\\N' if they are NULL, or --null '' if not"
        );
        let has_header =
            options.text.header || (!options.text.no_header && sample.has_header(options, table)?);
        let (uses, headings) = sample.columns(options, table, has_header)?;
        let (next_line, start) = if has_header { sample.rows[0].next } else { (lines + 1, 0) };
        text.buffer.drain(..start);
        Ok(Some(Layout {
            dialect: sample.dialect,
            lines_before: next_line - 1,
            uses,
            headings: has_header.then_some(headings),
        }))
    }

    /// The headings of the columns to load, made up if the file has none.
    pub fn names(&self) -> Vec<String> {
        let made_up = || (0..self.uses.len()).filter(|at| self.uses[*at] == Use::Load).map(unnamed).collect();
        self.headings.clone().unwrap_or_else(made_up)
    }
}

/// Drops a byte-order mark, the lines to skip, and Excel's `sep=;`. Gives the lines, and that delimiter.
fn skip_preamble(lines: u64, text: &mut Text) -> Result<(u64, Option<u8>)> {
    text.read_more()?;
    if text.buffer.starts_with("\u{feff}".as_bytes()) {
        text.buffer.drain(..3);
    }
    let declared = match text.buffer[..] {
        [b's', b'e', b'p', b'=', delimiter @ ..0x80, b'\r' | b'\n', ..] if delimiter != b'"' => {
            Some(delimiter)
        }
        _ => None,
    };
    let (lines, whole_lines) =
        (lines.max(declared.is_some().into()), Dialect { delimiter: b',', has_quotes: false, escape: None });
    let (mut skipped, mut at) = (0, 0);
    while skipped < lines {
        match whole_lines.read_row(&text.buffer[at..], text.is_complete, &mut Row::default())? {
            Some(length) => (skipped, at) = (skipped + 1, at + length),
            None if text.is_complete => break,
            None => {
                text.buffer.drain(..std::mem::take(&mut at));
                text.read_more()?;
            }
        }
    }
    text.buffer.drain(..at);
    Ok((skipped, declared))
}

fn best(mut samples: Vec<Sample>, table: &[Column]) -> Result<Sample> {
    samples.sort_by_cached_key(|sample| std::cmp::Reverse(sample.fit(table)));
    if let [first, second, ..] = &samples[..]
        && first.fit(table) == second.fit(table)
        && first.usual_width().0 > 1
    {
        let [first, second] = [first, second].map(|sample| char::from(sample.dialect.delimiter));
        bail!("its delimiter could be {first:?} or {second:?}: give --delimiter");
    }
    Ok(samples.swap_remove(0))
}

impl Sample {
    fn read(dialect: Dialect, text: &Text, mut line: u64) -> Sample {
        let (mut sample, mut row, mut at) =
            (Sample { dialect, rows: Vec::new(), fault: None }, Row::default(), 0);
        while sample.rows.len() < SAMPLE_ROWS {
            let length = dialect.read_row(&text.buffer[at..], text.is_complete, &mut row);
            let Ok(Some(length)) = length else {
                sample.fault = length.err().map(|error| super::delimited::quote_fault(error, line));
                break;
            };
            let next = (line + row.lines(), at + length);
            if !row.is_blank() {
                let values =
                    row.fields().map(|(value, _)| String::from_utf8_lossy(value).trim().to_owned()).collect();
                let has_bare_null = row.fields().any(|field| field == (b"\\N", false));
                sample.rows.push(SampleRow { line, next, values, has_bare_null });
            }
            (line, at) = next;
        }
        sample
    }

    /// The commonest number of fields in rows that have several, and how many rows have it.
    fn usual_width(&self) -> (usize, usize) {
        let widths = || self.rows.iter().map(|row| row.values.len()).filter(|width| *width > 1);
        let counted = widths().map(|width| (width, widths().filter(|other| *other == width).count()));
        counted.max_by_key(|(width, rows)| (*rows, *width)).unwrap_or((1, 0))
    }

    /// Larger for a likelier delimiter.
    fn fit(&self, table: &[Column]) -> impl Ord + use<> {
        let (width, rows) = self.usual_width();
        let names = self.rows.first().map_or(0, |row| row.names_of(table));
        let is_first_row_usual = self.rows.first().is_some_and(|row| row.values.len() == width);
        // A comma in one value is no reason to cut a file of one column.
        (
            names,
            width == table.len(),
            if is_first_row_usual || 2 * rows > self.rows.len() { (rows, width) } else { (0, 1) },
            self.rows.len(),
        )
    }

    fn has_header(&self, options: &Options, table: &[Column]) -> Result<bool> {
        let first = &self.rows[0];
        let is_header = |row: &SampleRow| {
            let named =
                row.values.iter().filter(|value| !value.is_empty() && !options.ignores(value)).count();
            named > 0 && row.names_of(table) >= named
        };
        let title = |header: &SampleRow| {
            format!(
                "line {} looks like a title above a header on line {}: give --skip {}, or else --header",
                first.line,
                header.line,
                header.line - 1
            )
        };
        if table.is_empty() {
            let filled = |row: &SampleRow| row.values.iter().filter(|value| !value.is_empty()).count();
            let is_title = filled(first) == 1 || first.values.len() < self.usual_width().0 / 2;
            if let Some(header) = self
                .rows
                .iter()
                .find(|row| filled(row) > filled(first) && row.values.len() == self.usual_width().0)
                .filter(|_| is_title)
            {
                bail!(title(header));
            }
            let value = first.values.iter().find(|value| infer::is_typed(value));
            ensure!(
                value.is_none(),
                "line {} looks like data: give --no-header, or --header if it names the columns",
                first.line
            );
            return Ok(true);
        }
        if is_header(first) {
            return Ok(true);
        }
        if let Some(header) = self
            .rows
            .iter()
            .find(|row| is_header(row) && 2 * row.names_of(table) > table.len().min(first.values.len()))
            && !first.reads_as(table)
        {
            bail!(title(header));
        }
        ensure!(
            first.reads_as(table) || first.names_of(table) > 0,
            "line {} names none of the table's columns: give --no-header if it is data, or --skip {} --no-header to load the rest by position",
            first.line,
            first.next.0 - 1,
        );
        Ok(!first.reads_as(table))
    }

    /// The use of each field, and the headings of those to load.
    fn columns(
        &self,
        options: &Options,
        table: &[Column],
        has_header: bool,
    ) -> Result<(Vec<Use>, Vec<String>)> {
        let first = &self.rows[0].values;
        ensure!(
            !has_header || !first.concat().contains('\u{fffd}'),
            "its header is not UTF-8: give --encoding, such as --encoding windows-1252"
        );
        let is_unused =
            |at: usize| self.rows.iter().all(|row| row.values.get(at).is_none_or(String::is_empty));
        let width = if has_header || table.is_empty() {
            first.len().max(self.usual_width().0)
        } else {
            first.len().max(table.len())
        };
        let width =
            if has_header && (first.len()..width).any(|at| !is_unused(at)) { first.len() } else { width };
        let (mut uses, mut headings) = (Vec::new(), Vec::new());
        for at in 0..width {
            let heading = first.get(at).filter(|heading| has_header && !heading.is_empty());
            let is_spare = heading.is_none()
                && is_unused(at)
                && (has_header || (!table.is_empty() && headings.len() == table.len()));
            let heading = heading.cloned().unwrap_or_else(|| unnamed(at));
            uses.push(if options.ignores(&heading) {
                Use::Ignore
            } else if is_spare {
                Use::MustBeEmpty
            } else {
                Use::Load
            });
            headings.extend((uses[at] == Use::Load).then_some(heading));
        }
        Ok((uses, headings))
    }
}

impl SampleRow {
    fn names_of(&self, table: &[Column]) -> usize {
        self.values.iter().filter(|value| Load::column_for(table, value).is_some()).count()
    }

    /// Whether it has a value that only data would: one that reads as its column's number, date or the like.
    fn reads_as(&self, table: &[Column]) -> bool {
        let reads = |(value, column): (&String, &Column)| {
            let is_telling = !column.ty.is_string() && !matches!(column.ty, Type::Bytea | Type::Bool);
            is_telling
                && (infer::is_typed(value)
                    || text::parse(value, &column.ty, &text::Context::default()).is_ok())
        };
        self.values.len() >= table.len() && self.values.iter().zip(table).any(reads)
    }
}
