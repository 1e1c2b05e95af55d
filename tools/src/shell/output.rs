//! Prints the rows of a statement as they arrive.

use std::io::{Result, Write};

use indicatif::HumanCount;
use unicode_width::UnicodeWidthStr;

use super::statements::Kind;

/// An aligned table is laid out this many rows at a time, which bounds its memory.
const PAGE_ROWS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Table,
    /// A line for each value.
    Expanded,
    Unaligned,
    Csv,
    /// An array of objects for each statement, with values as text.
    Json,
}

pub struct Printer<'a> {
    format: Format,
    tuples_only: bool,
    out: &'a mut dyn Write,
    /// Set while a statement's rows arrive.
    names: Option<Vec<String>>,
    page: Vec<Vec<String>>,
    rows: u64,
}

impl<'a> Printer<'a> {
    pub fn new(format: Format, tuples_only: bool, out: &'a mut dyn Write) -> Printer<'a> {
        Printer { format, tuples_only, out, names: None, page: Vec::new(), rows: 0 }
    }

    pub fn begin(&mut self, names: Vec<String>) -> Result<()> {
        match self.format {
            Format::Json => write!(self.out, "[")?,
            Format::Unaligned | Format::Csv if !self.tuples_only => {
                self.row(&names.iter().map(|name| Some(name.as_str())).collect::<Vec<_>>())?;
            }
            _ => {}
        }
        (self.names, self.rows) = (Some(names), 0);
        Ok(())
    }

    pub fn row(&mut self, values: &[Option<&str>]) -> Result<()> {
        let (names, texts) =
            (self.names.as_deref().unwrap_or_default(), values.iter().map(|value| value.unwrap_or_default()));
        self.rows += 1;
        match self.format {
            Format::Table => {
                let row = texts.map(str::to_owned).collect();
                if self.page.len() == PAGE_ROWS {
                    self.print_page()?;
                }
                self.page.push(row);
                Ok(())
            }
            Format::Expanded => {
                let width = names.iter().map(|name| name.width()).max().unwrap_or(0);
                writeln!(self.out, "-[ RECORD {} ]", self.rows)?;
                names
                    .iter()
                    .zip(texts)
                    .try_for_each(|(name, text)| writeln!(self.out, "{name:width$} | {}", visible(text)))
            }
            Format::Unaligned => writeln!(self.out, "{}", texts.collect::<Vec<_>>().join("|")),
            Format::Csv => writeln!(
                self.out,
                "{}",
                values.iter().map(|value| csv_field(*value)).collect::<Vec<_>>().join(",")
            ),
            Format::Json => {
                let member =
                    |(name, value)| format!("{}: {}", serde_json::json!(name), serde_json::json!(value));
                let members: Vec<String> = names.iter().zip(values).map(member).collect();
                write!(self.out, "{}\n  {{{}}}", if self.rows > 1 { "," } else { "" }, members.join(", "))
            }
        }
    }

    pub fn complete(&mut self, kind: Kind, count: u64) -> Result<()> {
        let is_for_people = matches!(self.format, Format::Table | Format::Expanded) && !self.tuples_only;
        let rows = |count| format!("{} {}", HumanCount(count), if count == 1 { "row" } else { "rows" });
        if self.names.is_some() && self.format == Format::Table {
            self.print_page()?;
        }
        match self.names.take() {
            Some(_) if self.format == Format::Json => writeln!(self.out, "\n]"),
            _ if !is_for_people => Ok(()),
            Some(_) => writeln!(self.out, "({})\n", rows(self.rows)),
            None if count > 0 || kind != Kind::Other => writeln!(self.out, "OK, {}", rows(count)),
            None => writeln!(self.out, "OK"),
        }
    }

    fn print_page(&mut self) -> Result<()> {
        let names: Vec<&str> = self.names.iter().flatten().map(String::as_str).collect();
        let text = table(&names, &std::mem::take(&mut self.page));
        text.lines()
            .skip(if self.tuples_only { 2 } else { 0 })
            .try_for_each(|line| writeln!(self.out, "{line}"))
    }
}

/// Only NULL is an unquoted empty field, as `COPY` reads it.
fn csv_field(value: Option<&str>) -> String {
    match value {
        Some(text) if text.is_empty() || text == "\\." || text.contains([',', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        _ => value.unwrap_or_default().to_owned(),
    }
}

/// With control characters spelled out, so that data cannot steer the terminal.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() && letter != '\n' {
            shown.extend(letter.escape_default())
        } else {
            shown.push(letter)
        }
    }
    shown
}

/// Lays out rows under their headings. Columns of numbers are aligned to the right.
pub fn table(names: &[&str], rows: &[Vec<String>]) -> String {
    let heading: Vec<String> = names.iter().map(|name| visible(name).replace('\n', " ")).collect();
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|text| visible(text)).collect()).collect();
    let layout = |column: usize| {
        let width = rows
            .iter()
            .flat_map(|row| row[column].lines())
            .map(str::width)
            .fold(heading[column].width(), usize::max);
        (width, rows.iter().all(|row| row[column].is_empty() || row[column].parse::<f64>().is_ok()))
    };
    let layouts: Vec<(usize, bool)> = (0..names.len()).map(layout).collect();
    let mut text = String::new();
    push_row(&heading, &layouts, &mut text);
    text += &layouts.iter().map(|(width, _)| "-".repeat(width + 2)).collect::<Vec<_>>().join("+");
    text.push('\n');
    rows.iter().for_each(|row| push_row(row, &layouts, &mut text));
    text
}

fn push_row(row: &[String], layouts: &[(usize, bool)], text: &mut String) {
    let mut cells: Vec<_> = row.iter().map(|cell| cell.lines()).collect();
    for _ in 0..row.iter().map(|cell| cell.lines().count()).fold(1, usize::max) {
        let pad = |(lines, (width, is_number)): (&mut std::str::Lines, &(usize, bool))| {
            let line = lines.next().unwrap_or_default();
            let padding = " ".repeat(width - line.width());
            if *is_number { format!(" {padding}{line} ") } else { format!(" {line}{padding} ") }
        };
        *text += cells.iter_mut().zip(layouts).map(pad).collect::<Vec<_>>().join("|").trim_end();
        text.push('\n');
    }
}
