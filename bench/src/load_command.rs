//! `damson-bench load`: TPC-H's `lineitem` from one CSV file to durable storage.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use damson_bench::engines::{Embedded, Engine, Library, Server};
use damson_bench::report::{Latency, hardware};
use damson_bench::suites::{Table, parse_scale, tpch};
use serde_json::json;

use crate::suite_command::ClusterOptions;

const LOADERS: [&str; 3] = ["DuckDB", "damson load", "psql \\copy"];

#[derive(Args)]
pub struct Options {
    /// TPC-H's scale factor
    #[arg(long, default_value_t = 1.0, value_parser = parse_scale)]
    scale: f64,
    /// Loads by each, in turn; the median is shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Keep the CSV file in this directory for later runs
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterOptions,
}

impl Options {
    pub fn run(&self) -> Result<()> {
        let scratch = tempfile::Builder::new().prefix("damson-bench-").tempdir()?;
        let table = tpch::suite(self.scale, None).tables.pop().context("lineitem is the last table")?;
        let file =
            self.keep.as_deref().unwrap_or(scratch.path()).join(format!("lineitem-{}.csv", self.scale));
        if !file.exists() {
            write_csv(&table, &file)?;
        }
        let cluster = self.cluster.start(&scratch.path().join("damson"))?;
        let (mut server, mut duckdb) =
            (Server::connect(&cluster.url()?)?, Embedded::open(Library::DuckDb, scratch.path())?);
        let mut times = [const { Vec::new() }; 3];
        for _ in 0..self.runs {
            times[0].push(duckdb.load_file(&table, &file, "csv")?);
            let (mut load, mut psql) = (cluster.command(), Command::new("psql"));
            load.args(["load", "lineitem"]).arg(&file);
            psql.args([&cluster.url()?, "-Xc", r"\copy lineitem FROM pstdin (FORMAT csv, HEADER)"])
                .stdin(File::open(&file)?);
            for (at, mut command) in [(1, load), (2, psql)] {
                server.create(&table.schema)?;
                times[at].push(timed(&mut command).context(LOADERS[at])?);
                ensure!(
                    server.count(&table)? == duckdb.count(&table)?,
                    "{} and DuckDB differ in rows",
                    LOADERS[at]
                );
            }
        }
        self.print(&file, times.map(|times| Latency::of(&times).map_or(0.0, |times| times.median_ms / 1e3)))
    }

    fn print(&self, file: &Path, seconds: [f64; 3]) -> Result<()> {
        let (bytes, loads) = (file.metadata()?.len(), LOADERS.into_iter().zip(seconds));
        if self.json {
            let loads: Vec<_> =
                loads.map(|(name, seconds)| json!({ "name": name, "seconds": seconds })).collect();
            println!(
                "{:#}",
                json!({ "scale": self.scale, "hardware": hardware(), "bytes": bytes, "loads": loads })
            );
        } else {
            println!("lineitem at scale {}, {} MB of CSV, on {}", self.scale, bytes / 1_000_000, hardware());
            loads.for_each(|(name, time)| println!("{name:<14}{time:>8.2} s{:>8.2}x", seconds[0] / time));
        }
        Ok(())
    }
}

pub fn timed(command: &mut Command) -> Result<Duration> {
    let (start, output) = (Instant::now(), command.output()?);
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(start.elapsed())
}

/// With a header, and quotes around the values that need them.
fn write_csv(table: &Table, path: &Path) -> Result<()> {
    let mut out =
        BufWriter::new(tempfile::NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""))?);
    writeln!(out, "{}", table.schema.columns().map(|(name, _)| name).collect::<Vec<_>>().join(","))?;
    for part in table.data() {
        for field in part.split_inclusive(|byte| matches!(byte, b'\t' | b'\n')) {
            let (value, end) = field.split_at(field.len() - 1);
            let quote: &[u8] = if value.contains(&b',') { b"\"" } else { b"" };
            [quote, value, quote, if end == b"\t" { b"," } else { end }]
                .iter()
                .try_for_each(|bytes| out.write_all(bytes))?;
        }
    }
    out.into_inner()?.persist(path)?.sync_all()?;
    Ok(())
}
