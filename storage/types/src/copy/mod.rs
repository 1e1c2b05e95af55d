//! The options of `COPY` and of external tables, and the pieces in which their data travels.

mod external;

pub use external::{ColumnRange, ExternalScan, ExternalTable};

use crate::ids::Oid;
use crate::{Error, Result, SqlState};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub enum CopyFormat {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyDirection {
    From,
    To,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub enum Header {
    Absent,
    Present,
    /// Present, and must name the columns in order.
    Match,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub enum LineEnd {
    Lf,
    CrLf,
    Cr,
}

/// How to read a date like `03/04/24`, whose digits do not say.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub enum DateOrder {
    DayMonthYear,
    MonthDayYear,
    YearMonthDay,
    /// Such a date is an error.
    Unknown,
}

/// `[LOG ERRORS] SEGMENT REJECT LIMIT count [ROWS | PERCENT]`
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct RejectLimit {
    pub count: u64,
    pub is_percent: bool,
    pub log_errors: bool,
}

#[derive(
    Clone,
    Debug,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct CopyOptions {
    pub format: CopyFormat,
    pub delimiter: u8,
    pub null: String,
    pub header: Header,
    pub quote: u8,
    /// `None` for Greenplum's `ESCAPE 'OFF'`, which only the text format has.
    pub escape: Option<u8>,
    /// Positions in the statement's list of columns.
    pub force_quote: Vec<u16>,
    pub force_not_null: Vec<u16>,
    pub force_null: Vec<u16>,
    /// PostgreSQL's name for it. `None` is UTF-8.
    pub encoding: Option<String>,
    /// `None` takes it from the first line.
    pub line_end: Option<LineEnd>,
    pub fill_missing_fields: bool,
    pub skip_blank_lines: bool,
    /// `None` leaves dates to the types' own input.
    pub date_order: Option<DateOrder>,
    /// A point or a comma. If set, numbers may have their thousands grouped.
    pub decimal_separator: Option<u8>,
    pub reject_limit: Option<RejectLimit>,
}

/// What follows an option's name in the statement.
#[derive(Clone, Debug, PartialEq)]
pub enum OptionValue {
    Absent,
    /// A word, a number or a string.
    Text(String),
    Columns(Vec<String>),
    Star,
}

/// Whole rows of a `COPY FROM` stream, without its header and end marker. Text is meant to be UTF-8.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct CopyChunk {
    /// The number in the stream of its first line, counted from 1.
    pub first_line: u64,
    pub line_end: LineEnd,
    pub data: Vec<u8>,
}

/// A row that was set aside under a `RejectLimit`.
#[derive(
    Clone,
    Debug,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct RejectedRow {
    /// The external table and its file. `None` for a `COPY`.
    pub source: Option<(Oid, String)>,
    pub line: u64,
    pub message: String,
    pub data: Vec<u8>,
}

impl DateOrder {
    pub const NAMES: [(&str, DateOrder); 4] = [
        ("dmy", DateOrder::DayMonthYear),
        ("mdy", DateOrder::MonthDayYear),
        ("ymd", DateOrder::YearMonthDay),
        ("unknown", DateOrder::Unknown),
    ];
}

impl RejectLimit {
    pub fn new(count: u64, is_percent: bool, log_errors: bool) -> Result<RejectLimit> {
        match is_percent {
            true if !(1..=100).contains(&count) => {
                Err(invalid("segment reject limit in PERCENT must be from 1 to 100"))
            }
            false if count < 2 => Err(invalid("segment reject limit in ROWS must be 2 or larger")),
            _ => Ok(RejectLimit { count, is_percent, log_errors }),
        }
    }
}

impl CopyOptions {
    pub fn new(format: CopyFormat) -> CopyOptions {
        let is_csv = format == CopyFormat::Csv;
        CopyOptions {
            format,
            delimiter: if is_csv { b',' } else { b'\t' },
            null: if is_csv { "" } else { "\\N" }.to_owned(),
            header: Header::Absent,
            quote: b'"',
            escape: Some(if is_csv { b'"' } else { b'\\' }),
            force_quote: Vec::new(),
            force_not_null: Vec::new(),
            force_null: Vec::new(),
            encoding: None,
            line_end: None,
            fill_missing_fields: false,
            skip_blank_lines: false,
            date_order: None,
            decimal_separator: None,
            reject_limit: None,
        }
    }

    /// Checks options as PostgreSQL does. Names are lower case and as in `COPY ... WITH (...)`, or
    /// Greenplum's `newline` and `fill_missing_fields`, or our `skip_blank_lines`, `date_order` and
    /// `decimal_separator`. `columns` are the columns being copied.
    pub fn parse(
        list: &[(String, OptionValue)],
        direction: CopyDirection,
        columns: &[String],
    ) -> Result<CopyOptions> {
        let given = |name: &str| list.iter().find(|(known, _)| known == name).map(|(_, value)| value);
        let format = given("format").map_or(Ok("text"), |value| value.text("format"))?;
        let mut options = CopyOptions::new(match format.to_ascii_lowercase().as_str() {
            "text" => CopyFormat::Text,
            "csv" => CopyFormat::Csv,
            "binary" => CopyFormat::Binary,
            _ => return Err(invalid(format!("COPY format \"{format}\" not recognized"))),
        });
        for (at, (name, value)) in list.iter().enumerate() {
            if list[..at].iter().any(|(earlier, _)| earlier == name) {
                return Err(Error::new(SqlState::SYNTAX_ERROR, "conflicting or redundant options"));
            }
            options.check_applies(name, direction)?;
            options.set(name, value, columns)?;
        }
        if options.format == CopyFormat::Csv && given("escape").is_none() {
            options.escape = Some(options.quote);
        }
        options.check_consistent(direction)?;
        Ok(options)
    }

    fn check_applies(&self, name: &str, direction: CopyDirection) -> Result<()> {
        let only =
            |how: &str| Err(unavailable(format!("COPY {} available only {how}", name.replace('_', " "))));
        let is_leniency =
            matches!(name, "fill_missing_fields" | "skip_blank_lines" | "date_order" | "decimal_separator");
        let is_force = matches!(name, "force_quote" | "force_not_null" | "force_null");
        let is_for_text = is_leniency || matches!(name, "delimiter" | "null" | "escape" | "newline");
        match direction {
            _ if is_for_text && self.format == CopyFormat::Binary => Err(Error::new(
                SqlState::SYNTAX_ERROR,
                format!("cannot specify {} in BINARY mode", name.to_uppercase()),
            )),
            _ if (is_force || name == "quote") && self.format != CopyFormat::Csv => only("in CSV mode"),
            CopyDirection::From if name == "force_quote" => only("using COPY TO"),
            CopyDirection::To if is_leniency || (is_force && name != "force_quote") => {
                only("using COPY FROM")
            }
            _ => Ok(()),
        }
    }

    fn set(&mut self, name: &str, value: &OptionValue, columns: &[String]) -> Result<()> {
        match name {
            "format" => {}
            // Rows are never rewritten to freeze them, so there is nothing to save.
            "freeze" => drop(value.boolean(name)?),
            "delimiter" => self.delimiter = value.byte(name)?,
            "null" => self.null = value.text(name)?.to_owned(),
            "header" if value.is("match") => self.header = Header::Match,
            "header" => self.header = if value.boolean(name)? { Header::Present } else { Header::Absent },
            "quote" => self.quote = value.byte(name)?,
            "escape" if self.format == CopyFormat::Text && value.is("off") => self.escape = None,
            "escape" => self.escape = Some(value.byte(name)?),
            "force_quote" => self.force_quote = value.positions(name, columns)?,
            "force_not_null" => self.force_not_null = value.positions(name, columns)?,
            "force_null" => self.force_null = value.positions(name, columns)?,
            "encoding" => self.encoding = Some(value.text(name)?.to_owned()),
            "fill_missing_fields" => self.fill_missing_fields = value.boolean(name)?,
            "skip_blank_lines" => self.skip_blank_lines = value.boolean(name)?,
            "newline" => {
                let ends = [("lf", LineEnd::Lf), ("crlf", LineEnd::CrLf), ("cr", LineEnd::Cr)];
                self.line_end = Some(value.one_of(name, &ends)?);
            }
            "date_order" => self.date_order = Some(value.one_of(name, &DateOrder::NAMES)?),
            "decimal_separator" => {
                self.decimal_separator = Some(value.one_of(name, &[(".", b'.'), (",", b',')])?)
            }
            _ => return Err(Error::new(SqlState::SYNTAX_ERROR, format!("option \"{name}\" not recognized"))),
        }
        Ok(())
    }

    fn check_consistent(&self, direction: CopyDirection) -> Result<()> {
        let (is_csv, null) = (self.format == CopyFormat::Csv, self.null.as_bytes());
        let breaks_line = |byte: &u8| matches!(byte, b'\n' | b'\r');
        let is_escape_letter =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"\\.".contains(&byte);
        Err(if self.format == CopyFormat::Binary && self.header != Header::Absent {
            unavailable("cannot specify HEADER in BINARY mode")
        } else if self.header == Header::Match && direction == CopyDirection::To {
            unavailable("cannot use \"match\" with HEADER in COPY TO")
        } else if [self.delimiter, self.quote].iter().chain(&self.escape).any(breaks_line) {
            invalid("COPY delimiter, quote and escape cannot be newline or carriage return")
        } else if null.iter().any(breaks_line) {
            invalid("COPY null representation cannot use newline or carriage return")
        } else if !is_csv && (is_escape_letter(self.delimiter) || self.escape == Some(self.delimiter)) {
            invalid(format!("COPY delimiter cannot be \"{}\"", char::from(self.delimiter)))
        } else if is_csv && self.delimiter == self.quote {
            invalid("COPY delimiter and quote must be different")
        } else if null.contains(&self.delimiter) {
            unavailable("COPY delimiter must not appear in the NULL specification")
        } else if is_csv && null.contains(&self.quote) {
            unavailable("CSV quote character must not appear in the NULL specification")
        } else {
            return Ok(());
        })
    }
}

impl OptionValue {
    fn is(&self, word: &str) -> bool {
        matches!(self, OptionValue::Text(text) if text.eq_ignore_ascii_case(word))
    }

    fn text(&self, name: &str) -> Result<&str> {
        match self {
            OptionValue::Text(text) => Ok(text),
            _ => Err(Error::new(SqlState::SYNTAX_ERROR, format!("{name} requires a parameter"))),
        }
    }

    fn one_of<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let words = || choices.iter().map(|(word, _)| format!("'{word}'")).collect::<Vec<_>>().join(", ");
        let chosen = choices.iter().find(|(word, _)| self.is(word)).map(|(_, choice)| *choice);
        chosen.ok_or_else(|| invalid(format!("{name} must be one of {}", words())))
    }

    fn byte(&self, name: &str) -> Result<u8> {
        match self.text(name)?.as_bytes() {
            [byte] => Ok(*byte),
            _ => Err(unavailable(format!("COPY {name} must be a single one-byte character"))),
        }
    }

    fn boolean(&self, name: &str) -> Result<bool> {
        if *self == OptionValue::Absent || ["true", "on", "1"].iter().any(|word| self.is(word)) {
            Ok(true)
        } else if ["false", "off", "0"].iter().any(|word| self.is(word)) {
            Ok(false)
        } else {
            Err(Error::new(SqlState::SYNTAX_ERROR, format!("{name} requires a Boolean value")))
        }
    }

    fn positions(&self, name: &str, columns: &[String]) -> Result<Vec<u16>> {
        let position = |wanted: &String| {
            let missing = || format!("{} column \"{wanted}\" not referenced by COPY", name.to_uppercase());
            let found = columns.iter().position(|column| column == wanted);
            found.map(|at| at as u16).ok_or_else(|| Error::new(SqlState::INVALID_COLUMN_REFERENCE, missing()))
        };
        match self {
            OptionValue::Star => Ok((0..columns.len() as u16).collect()),
            OptionValue::Columns(wanted) => wanted.iter().map(position).collect(),
            _ => Err(invalid(format!("argument to option \"{name}\" must be a list of column names"))),
        }
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

fn unavailable(message: impl Into<String>) -> Error {
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
}
