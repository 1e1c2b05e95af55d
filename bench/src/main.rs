//! The `damson-bench` command.

mod admin_command;
mod fetch_command;
mod interconnect;
mod load_command;
mod statements;
mod suite_command;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use damson_bench::chart;
use damson_bench::suites::{functions, star, tpch, weblog};
use suite_command::SuiteOptions;

/// Times Damson beside its peers, and checks its answers.
#[derive(Parser)]
#[command(name = "damson-bench", version)]
enum Command {
    /// The 22 queries of TPC-H (scale 1 is 6 million line items)
    Tpch {
        #[command(flatten)]
        options: SuiteOptions,
        /// Draw the queries' parameters at random from this seed
        #[arg(long)]
        seed: Option<u64>,
    },
    /// Grouping, distinct counts and string search on one wide table (scale 1 is 5 million rows)
    Weblog(SuiteOptions),
    /// Joins, windows, rollups and set operations on a star schema (scale 1 is 7 million facts)
    Star(SuiteOptions),
    /// Each kind of scalar and aggregate function (scale 1 is 10 million rows)
    Functions(SuiteOptions),
    /// The interconnect beside Arrow IPC over TCP, or in its simulator
    Interconnect(interconnect::Options),
    /// Load TPC-H's lineitem from CSV with `damson load`, psql and DuckDB
    Load(load_command::Options),
    /// Statements of unusual size, such as 1,000 columns or 100,000 items, beside PostgreSQL
    Statements(statements::Options),
    /// Fetch many rows through psql and psycopg, beside PostgreSQL
    Fetch(fetch_command::Options),
    /// The administrator's commands, from `start` to `expand`, beside PostgreSQL's
    Admin(admin_command::Options),
    /// Draw JSON reports as an SVG chart, on standard output
    Chart {
        #[arg(required = true)]
        reports: Vec<PathBuf>,
    },
}

fn main() -> ExitCode {
    let outcome = run(Command::parse()).inspect_err(|error| eprintln!("damson-bench: {error:#}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Tpch { options, seed } => {
            let stream =
                |number| tpch::queries(options.scale, Some(seed.unwrap_or(0).wrapping_add(number + 1)));
            options.run(tpch::suite(options.scale, seed), Some(&stream))
        }
        Command::Weblog(options) => options.run(weblog::suite(options.scale), None),
        Command::Functions(options) => options.run(functions::suite(options.scale), None),
        Command::Star(options) => options.run(star::suite(options.scale), None),
        Command::Interconnect(options) => options.run(),
        Command::Fetch(options) => options.run(),
        Command::Admin(options) => options.run(),
        Command::Load(options) => options.run(),
        Command::Statements(options) => options.run(),
        Command::Chart { reports } => {
            let read = |path: &PathBuf| anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
            let reports = reports.iter().map(|path| read(path).with_context(|| path.display().to_string()));
            print!("{}", chart::svg(&reports.collect::<Result<Vec<_>>>()?));
            Ok(())
        }
    }
}
