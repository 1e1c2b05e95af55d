//! `damson load`: streams files through `COPY` in one transaction. The segments parse them in parallel.

mod delimited;
mod infer;
mod input;
mod layout;
mod parquet;

use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use damson_formats::Encoding;
use damson_types::text::quote_identifier;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use input::Input;
use serde_json::json;
use tokio_postgres::error::SqlState;

use crate::client::{Client, Column, describe, server_error};
use crate::names::{column_list, plain_name, table_name};
use crate::target::Target;

#[derive(Args)]
pub struct Options {
    /// The table, as `name` or `schema.name`
    #[arg(value_parser = table_name)]
    table: String,
    /// Files or patterns such as 'logs/*.csv.gz'; gzip and zstd are read directly, and - is standard input
    #[arg(default_value = "-")]
    files: Vec<String>,
    /// Create the table, with columns and types that fit all of the data
    #[arg(long)]
    create: bool,
    /// The new table's distribution key [default: rows are spread evenly]
    #[arg(long, requires = "create", value_delimiter = ',', value_name = "COLUMNS")]
    distributed_by: Vec<String>,
    /// Leave out these columns of the files
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    ignore: Vec<String>,
    /// Set bad rows aside for gp_read_error_log, and fail only when a segment has this many
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u64).range(2..))]
    reject_limit: Option<u64>,
    #[command(flatten)]
    text: TextOptions,
}

#[derive(Args)]
#[command(next_help_heading = "CSV and TSV")]
struct TextOptions {
    /// One character, or `tab` [default: whichever of , ; | and tab fits the file]
    #[arg(long, short, value_parser = parse_byte)]
    delimiter: Option<u8>,
    /// The first row names the columns, even if it looks like data
    #[arg(long, conflicts_with = "no_header")]
    header: bool,
    /// There is no header: fields are in the order of the table's columns
    #[arg(long)]
    no_header: bool,
    /// Skip this many lines first, such as a title
    #[arg(long, default_value_t = 0, value_name = "LINES")]
    skip: u64,
    /// The text that stands for NULL [default: an empty field]
    #[arg(long, value_name = "TEXT")]
    null: Option<String>,
    /// Such as windows-1252, latin1, sjis or utf-16
    #[arg(long, default_value = "utf-8", value_parser = Encoding::named)]
    encoding: Encoding,
    /// How to read dates like 03/04/2024, which are otherwise refused
    #[arg(long, value_name = "ORDER")]
    date_order: Option<Order>,
    /// Numbers are like 1234,5 or 1.234,5
    #[arg(long, conflicts_with = "thousands_commas")]
    decimal_comma: bool,
    /// Numbers are like 1,234.5
    #[arg(long)]
    thousands_commas: bool,
    /// Double quotes are ordinary characters
    #[arg(long, conflicts_with = "escape")]
    no_quotes: bool,
    /// The character that escapes a quote inside quotes, such as a backslash
    #[arg(long, value_parser = parse_byte, value_name = "CHARACTER")]
    escape: Option<u8>,
    /// Load a row of nothing but delimiters as NULLs, instead of skipping it
    #[arg(long)]
    keep_empty_rows: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Dmy,
    Mdy,
    Ymd,
}

fn parse_byte(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\r\n\"".contains(byte) => Ok(*byte),
        _ => Err("give one ASCII character other than a quote or a line break"),
    }
}

/// One run of the command.
struct Load<'a> {
    options: &'a Options,
    client: Client,
    columns: Vec<Column>,
    /// In bytes of the files as they are stored.
    progress: ProgressBar,
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        let started = Instant::now();
        let (inputs, client) = (Input::expand(&self.files, self.create)?, target.connect()?);
        client.execute("BEGIN")?;
        if self.create {
            self.create_table(&client, &inputs)?;
        }
        let columns =
            client.columns(&format!("SELECT * FROM {}", self.table)).map_err(|error| self.explain(error))?;
        let load = Load { options: self, client, columns, progress: progress_bar(&inputs)? };
        let mut rows = 0;
        for input in &inputs {
            load.progress.set_message(format!("loading {}", input.name));
            let loaded =
                if input.is_parquet()? { parquet::load(&load, input) } else { delimited::load(&load, input) };
            rows += loaded.map_err(|error| {
                self.explain(error.context(format!("nothing was loaded: {}", input.name)))
            })?;
        }
        load.client.execute("COMMIT")?;
        load.progress.finish_and_clear();
        let (seconds, noun) = (started.elapsed().as_secs_f64(), if rows == 1 { "row" } else { "rows" });
        let words = format!("Loaded {} {noun} into {} in {seconds:.1} s.", HumanCount(rows), self.table);
        target.report(
            &words,
            json!({ "table": self.table, "files": inputs.len(), "rows": rows, "seconds": seconds }),
        )
    }

    fn create_table(&self, client: &Client, inputs: &[Input]) -> Result<()> {
        let columns = match inputs[0].is_parquet()? {
            true => parquet::columns(self, &inputs[0]).with_context(|| inputs[0].name.clone())?,
            false => infer::columns(self, inputs, &progress_bar(inputs)?)?,
        };
        let definitions: Vec<String> = columns
            .iter()
            .map(|column| format!("{} {}", quote_identifier(&column.name), column.ty))
            .collect();
        let distribution = match &self.distributed_by[..] {
            [] => "RANDOMLY".to_owned(),
            key => {
                format!("BY ({})", column_list(&key.iter().map(|name| plain_name(name)).collect::<Vec<_>>()))
            }
        };
        let statement =
            format!("CREATE TABLE {} ({}) DISTRIBUTED {distribution}", self.table, definitions.join(", "));
        eprintln!("{statement}");
        client.execute(&statement)
    }

    fn ignores(&self, heading: &str) -> bool {
        self.ignore.iter().any(|name| name == heading || plain_name(name) == plain_name(heading))
    }

    /// Names the option that deals with a complaint of the server's.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(report) = server_error(&error) else { return error };
        let value = report
            .where_()
            .and_then(|place| place.split_once(": \""))
            .map_or("", |(_, value)| value.trim_end_matches('"'));
        let is_about_value = report.where_().is_some_and(|place| place.contains(", column "));
        let advice = match report.code() {
            &SqlState::UNDEFINED_TABLE => "--create makes the table from the file",
            &SqlState::CHARACTER_NOT_IN_REPERTOIRE => {
                "if the file is not UTF-8, give --encoding, such as --encoding windows-1252"
            }
            &SqlState::INVALID_DATETIME_FORMAT if report.message().contains("order of day") => {
                "give --date-order dmy, mdy or ymd"
            }
            &SqlState::INVALID_TEXT_REPRESENTATION if infer::is_number_with_commas(value) => {
                "give --decimal-comma for numbers like 1.234,5, or --thousands-commas for numbers like 1,234.5"
            }
            _ if is_about_value
                && ["\\n", "null", "na", "n/a", "nan", "none", "-", ""]
                    .contains(&value.to_lowercase().as_str()) =>
            {
                "--null says what text stands for NULL"
            }
            code if code.code().starts_with("22") && self.reject_limit.is_none() => {
                "--reject-limit sets bad rows aside and loads the rest"
            }
            _ => return error,
        };
        anyhow!("{}\nHINT:  {advice}", describe(&error))
    }
}

impl Load<'_> {
    /// The table's column for a heading: of that very name, or else the only one that differs in case or punctuation.
    fn column_for(columns: &[Column], heading: &str) -> Option<usize> {
        let squeezed = |name: &str| plain_name(name).replace('_', "");
        let only = |is_like: &dyn Fn(&str) -> bool| {
            let mut like = (0..columns.len()).filter(|at| is_like(&columns[*at].name));
            like.next().filter(|_| like.next().is_none())
        };
        let (plain, tight) = (plain_name(heading), squeezed(heading));
        let exact = columns.iter().position(|column| column.name == heading);
        exact
            .or_else(|| only(&|name| !plain.is_empty() && plain_name(name) == plain))
            .or_else(|| only(&|name| !tight.is_empty() && squeezed(name) == tight))
    }

    /// The table's columns for these headings. Says which ones are left to their defaults.
    fn map_headings(&self, headings: &[&str], input: &Input) -> Result<Vec<Column>> {
        let mut mapped: Vec<Column> = Vec::new();
        for heading in headings {
            let missing = || {
                let names = column_list(self.columns.iter().map(|column| &column.name));
                format!(
                    "the table has no column for \"{heading}\", which --ignore leaves out; its columns are {names}"
                )
            };
            let column = &self.columns[Self::column_for(&self.columns, heading).with_context(missing)?];
            ensure!(!mapped.contains(column), "two columns of the file are both for \"{}\"", column.name);
            mapped.push(column.clone());
        }
        ensure!(!mapped.is_empty(), "the file has no columns to load");
        let absent = column_list(
            self.columns.iter().filter(|column| !mapped.contains(column)).map(|column| &column.name),
        );
        if !absent.is_empty() {
            self.note(input, &format!("has no {absent}: defaults are used"));
        }
        Ok(mapped)
    }

    fn note(&self, input: &Input, words: &str) {
        self.progress.suspend(|| eprintln!("note: {} {words}", input.name));
    }

    fn copy_statement(&self, columns: &[Column], options: &str) -> String {
        let rejects =
            self.options.reject_limit.map(|rows| format!(" LOG ERRORS SEGMENT REJECT LIMIT {rows} ROWS"));
        let names = column_list(columns.iter().map(|column| &column.name));
        format!("COPY {} ({names}) FROM STDIN ({options}){}", self.options.table, rejects.unwrap_or_default())
    }
}

fn progress_bar(inputs: &[Input]) -> Result<ProgressBar> {
    Ok(match inputs.iter().map(|input| input.bytes).sum() {
        Some(bytes) => ProgressBar::new(bytes)
            .with_style(ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?),
        None => ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("{msg} {bytes}, {bytes_per_sec}")?),
    })
}

/// Column names for a new table, from a file's headings.
fn new_names(headings: &[&str]) -> Vec<String> {
    let plain: Vec<String> = headings.iter().map(|heading| plain_name(heading)).collect();
    let is_usable =
        |name: &String| !name.is_empty() && plain.iter().filter(|other| *other == name).count() == 1;
    plain
        .iter()
        .zip(headings)
        .map(|(name, heading)| if is_usable(name) { name.clone() } else { (*heading).to_owned() })
        .collect()
}
