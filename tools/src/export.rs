//! `damson export`: a table or a query into a file, which appears only when it is whole.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use damson_formats::durable::Draft;
use damson_formats::parquet::ParquetWriter;
use damson_formats::{Parser, Splitter};
use damson_types::copy::{CopyChunk, CopyFormat, CopyOptions};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde_json::json;

use crate::client::Client;
use crate::names::table_name;
use crate::target::Target;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Csv,
    Tsv,
    Parquet,
}

#[derive(Args)]
pub struct Options {
    /// A table's name, or a query such as 'SELECT ...'
    #[arg(value_name = "TABLE_OR_QUERY")]
    source: String,
    /// Its ending gives the format, and .gz or .zst compresses it; - is standard output
    #[arg(default_value = "-")]
    file: PathBuf,
    /// [default: by the file's ending, or else csv]
    #[arg(long)]
    format: Option<Format>,
    /// Replace the file if it exists
    #[arg(long)]
    overwrite: bool,
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        let client = target.connect()?;
        if self.file == Path::new("-") {
            return self.write(&client, &mut io::stdout()).map(drop);
        }
        let name = self.file.display();
        ensure!(self.overwrite || !self.file.exists(), "{name} exists: --overwrite replaces it");
        // A draft would take the place of a link, a pipe or a device, and write nothing through it.
        let file = self.file.canonicalize().unwrap_or_else(|_| self.file.clone());
        ensure!(
            file.is_file() || !file.exists(),
            "{name} is not a regular file: - writes to standard output"
        );
        let mut draft = Draft::of(&file, 0o666).with_context(|| name.to_string())?;
        let rows = self.write_compressed(&client, &mut draft.file)?;
        draft.publish()?;
        target.report(
            &format!("Wrote {} row{} to {name}.", HumanCount(rows), if rows == 1 { "" } else { "s" }),
            json!({ "file": self.file, "rows": rows }),
        )
    }

    fn write_compressed(&self, client: &Client, file: &mut File) -> Result<u64> {
        match self.file.extension().and_then(|ending| ending.to_str()) {
            Some("gz") => {
                let mut out = flate2::write::GzEncoder::new(file, flate2::Compression::new(3));
                self.write(client, &mut out).and_then(|rows| Ok(out.finish().map(|_| rows)?))
            }
            Some("zst") => {
                let mut out = zstd::Encoder::new(file, 0)?;
                self.write(client, &mut out).and_then(|rows| Ok(out.finish().map(|_| rows)?))
            }
            _ => self.write(client, file),
        }
    }

    fn format(&self) -> Format {
        let name = self.file.to_string_lossy();
        let ending =
            name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit('.').next().unwrap_or_default();
        self.format.or(Format::from_str(ending, true).ok()).unwrap_or(Format::Csv)
    }

    fn query(&self) -> Result<String> {
        let source = self.source.trim().trim_end_matches(';');
        let is_query = source.split('"').step_by(2).any(|unquoted| unquoted.contains(char::is_whitespace));
        // The line break ends a comment.
        Ok(if is_query { format!("{source}\n") } else { format!("SELECT * FROM {}", table_name(source)?) })
    }

    /// Gives the count of rows.
    fn write(&self, client: &Client, out: &mut (dyn Write + Send)) -> Result<u64> {
        let style = ProgressStyle::with_template("exporting: {human_pos} rows")?;
        let progress = if self.file == Path::new("-") {
            ProgressBar::hidden()
        } else {
            ProgressBar::no_length().with_style(style)
        };
        let (query, mut out) = (self.query()?, BufWriter::with_capacity(BUFFER_BYTES, out));
        let rows = match self.format() {
            Format::Csv => write_delimited(client, &query, "','", &mut out, &progress),
            Format::Tsv => write_delimited(client, &query, "E'\\t'", &mut out, &progress),
            Format::Parquet => write_parquet(client, &query, &mut out, &progress),
        };
        progress.finish_and_clear();
        rows.and_then(|rows| Ok(out.flush().map(|()| rows)?))
    }
}

fn write_delimited(
    client: &Client,
    query: &str,
    delimiter: &str,
    out: &mut impl Write,
    progress: &ProgressBar,
) -> Result<u64> {
    // The header and each row come in a message of their own.
    let mut messages = 0u64;
    client.copy_out(
        &format!("COPY ({query}) TO STDOUT (FORMAT csv, HEADER, DELIMITER {delimiter})"),
        |row| {
            messages += 1;
            if messages.is_multiple_of(4096) {
                progress.set_position(messages);
            }
            Ok(out.write_all(row)?)
        },
    )?;
    Ok(messages.saturating_sub(1))
}

fn write_parquet(
    client: &Client,
    query: &str,
    out: impl Write + Send,
    progress: &ProgressBar,
) -> Result<u64> {
    let (names, types): (Vec<_>, Vec<_>) =
        client.columns(query)?.into_iter().map(|column| (column.name, column.ty)).unzip();
    let options = CopyOptions::new(CopyFormat::Binary);
    let mut splitter = Splitter::new(&options, "export", &names)?;
    let mut parser = Parser::new(&options, "export", &names, &types, &Default::default());
    let mut writer = ParquetWriter::new(out, &names, &types)?;
    let mut write = |chunk: Option<CopyChunk>| {
        for batch in chunk.map_or(Ok(Vec::new()), |chunk| parser.parse(&chunk))? {
            writer.write(&batch)?;
            progress.inc(batch.rows as u64);
        }
        Ok(())
    };
    client.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)"), |bytes| {
        write(splitter.push(bytes)?)
    })?;
    write(splitter.finish()?)?;
    writer.finish()?;
    Ok(progress.position())
}
