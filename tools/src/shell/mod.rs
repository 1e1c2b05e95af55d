//! `damson sql`: a SQL shell, for machines without psql.

mod backslash;
mod output;
mod prompt;
mod statements;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, Args};
use futures::TryStreamExt;
use output::{Format, Printer};
pub use output::{table, visible};
use statements::{Kind, Statements};
use tokio_postgres::SimpleQueryMessage;

use crate::client::Client;
use crate::target::Target;

const COPY_MESSAGE_BYTES: usize = 256 << 10;

/// How deep `\i` may nest, so that a file that includes itself fails.
const MAX_INCLUDE_DEPTH: usize = 32;

#[derive(Args)]
pub struct Options {
    /// Run this and exit. Several statements in one are one transaction
    #[arg(short, long, value_name = "SQL")]
    command: Vec<String>,
    /// Run this file, stopping at the first error, and exit
    #[arg(short, long)]
    file: Vec<PathBuf>,
    /// Print rows as CSV
    #[arg(long)]
    csv: bool,
    /// Print rows only, without headings and counts
    #[arg(short, long)]
    tuples_only: bool,
    /// Separate values with a bar, and do not align them
    #[arg(short = 'A', long, conflicts_with = "csv")]
    no_align: bool,
    /// Print each statement's time
    #[arg(long)]
    timing: bool,
}

struct Shell {
    client: Client,
    format: Format,
    tuples_only: bool,
    timing: bool,
    depth: usize,
    has_quit: bool,
    /// The key of a `\restrict`.
    restriction: Option<String>,
}

/// Where statements come from, and the data of a `COPY FROM STDIN` after them.
trait Lines {
    /// Appends the next line with its line end. False at the end.
    fn read(&mut self, line: &mut Vec<u8>) -> Result<bool>;

    /// Whether statements go on after a line that is `\.`. Otherwise the server, which knows of quotes, judges it.
    fn ends_at_marker(&self) -> bool {
        true
    }
}

/// Input that is all data.
struct Data<R>(R);

impl<R: BufRead> Lines for Data<R> {
    fn read(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        Ok(self.0.read_until(b'\n', line)? > 0)
    }

    fn ends_at_marker(&self) -> bool {
        false
    }
}

struct Script<'a> {
    input: &'a mut dyn BufRead,
    lines_read: usize,
}

impl Lines for Script<'_> {
    fn read(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        self.lines_read += 1;
        Ok(self.input.read_until(b'\n', line)? > 0)
    }
}

impl Options {
    /// `matches` has the order of `-c` and `-f`.
    pub fn run(&self, target: &Target, matches: &ArgMatches) -> Result<()> {
        let chosen =
            [(target.json, Format::Json), (self.csv, Format::Csv), (self.no_align, Format::Unaligned)];
        let format =
            chosen.into_iter().find(|(is_chosen, _)| *is_chosen).map_or(Format::Table, |(_, format)| format);
        let (client, Options { tuples_only, timing, .. }) = (target.connect()?, self);
        let mut shell = Shell {
            client,
            format,
            tuples_only: *tuples_only,
            timing: *timing,
            depth: 0,
            has_quit: false,
            restriction: None,
        };
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let mut files = places("file").zip(&self.file).peekable();
        for (place, command) in places("command").zip(&self.command) {
            while let Some((_, path)) = files.next_if(|(earlier, _)| *earlier < place) {
                shell.include(path)?;
            }
            shell.execute(command, &mut Data(io::stdin().lock()))?;
        }
        files.try_for_each(|(_, path)| shell.include(path))?;
        match self.command.is_empty() && self.file.is_empty() {
            true if io::stdin().is_terminal() => prompt::run(&mut shell, target),
            true => shell.include(Path::new("-")),
            false => Ok(()),
        }
    }
}

impl Shell {
    fn include(&mut self, path: &Path) -> Result<()> {
        ensure!(
            self.depth < MAX_INCLUDE_DEPTH,
            "files include each other more than {MAX_INCLUDE_DEPTH} deep"
        );
        let (name, mut input): (_, Box<dyn BufRead>) = match path.display().to_string() {
            name if name == "-" => ("stdin".to_owned(), Box::new(io::stdin().lock())),
            name => (name.clone(), Box::new(BufReader::new(File::open(path).context(name)?))),
        };
        let mut script = Script { input: &mut input, lines_read: 0 };
        self.depth += 1;
        let outcome = self.run_script(&mut script);
        self.depth -= 1;
        outcome.with_context(|| format!("{name}:{}", script.lines_read))
    }

    fn run_script(&mut self, script: &mut Script) -> Result<()> {
        let (mut statements, mut line) = (Statements::default(), Vec::new());
        while !self.has_quit && script.read(&mut line)? {
            let text = str::from_utf8(&line).context("the file is not UTF-8")?;
            for statement in statements.push(if script.lines_read == 1 {
                text.trim_start_matches('\u{feff}')
            } else {
                text
            }) {
                self.execute(&statement, script)?;
            }
            line.clear();
        }
        script.lines_read -= 1;
        statements.finish().map_or(Ok(()), |statement| self.execute(&statement, script))
    }

    fn execute(&mut self, statement: &str, input: &mut dyn Lines) -> Result<()> {
        let (started, kind) = (Instant::now(), Kind::of(statement));
        let mut out = BufWriter::new(io::stdout());
        match kind {
            Kind::Backslash => return backslash::run(self, statement.trim(), input),
            Kind::CopyIn => {
                let rows = self.copy_in(statement, input)?;
                self.printer(&mut out).complete(kind, rows)?;
            }
            Kind::CopyOut => self.copy_out(statement, &mut out)?,
            Kind::Counted | Kind::Other => {
                self.client.wait_or_cancel(self.query(statement, kind, &mut out))?
            }
        }
        out.flush()?;
        if self.timing {
            eprintln!("Time: {:.3} ms", started.elapsed().as_secs_f64() * 1e3);
        }
        Ok(())
    }

    fn printer<'a>(&self, out: &'a mut dyn Write) -> Printer<'a> {
        Printer::new(self.format, self.tuples_only, out)
    }

    async fn query(&self, sql: &str, kind: Kind, out: &mut dyn Write) -> Result<()> {
        let (mut messages, mut printer) =
            (pin!(self.client.postgres.simple_query_raw(sql).await?), self.printer(out));
        while let Some(message) = messages.try_next().await? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    printer.begin(columns.iter().map(|column| column.name().to_owned()).collect())?;
                }
                SimpleQueryMessage::Row(row) => {
                    printer.row(&(0..row.len()).map(|at| row.get(at)).collect::<Vec<_>>())?
                }
                SimpleQueryMessage::CommandComplete(rows) => printer.complete(kind, rows)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Sends lines up to one that is `\.`, or to the end of the input.
    fn copy_in(&self, sql: &str, input: &mut dyn Lines) -> Result<u64> {
        self.client.copy_in(sql, |send| {
            let mut data = Vec::new();
            loop {
                let start = data.len();
                if !input.read(&mut data)?
                    || (input.ends_at_marker() && data[start..].trim_ascii_end() == b"\\.")
                {
                    data.truncate(start);
                    return send(data);
                }
                if data.len() >= COPY_MESSAGE_BYTES {
                    send(std::mem::take(&mut data))?;
                }
            }
        })
    }

    fn copy_out(&self, sql: &str, out: &mut dyn Write) -> Result<()> {
        self.client.copy_out(sql, |piece| Ok(out.write_all(piece)?))
    }
}
