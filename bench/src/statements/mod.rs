//! `damson-bench statements`: statements of unusual size, each at a tenth of its size and in full, beside PostgreSQL.

mod case;
pub mod client;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use case::Case;
use clap::Args;
use client::{Client, Run};
use damson_bench::engines::{Engine, Server};
use damson_bench::report::hardware;

use crate::suite_command::ClusterOptions;

/// Made on each server, and dropped afterwards.
const DATABASE: &str = "damson_bench_statements";

#[derive(Args)]
pub struct Options {
    /// The server to test [default: a cluster of its own]
    #[arg(long, conflicts_with_all = ["hosts", "segments", "memory", "mirrors"])]
    url: Option<String>,
    /// A PostgreSQL to time in turn with it, and to compare answers with
    #[arg(long, value_name = "URL")]
    postgres_url: Option<String>,
    /// What sends the statements
    #[arg(long, default_value = "psql")]
    client: Client,
    /// Run only the cases whose names start with one of these, and those that they follow
    #[arg(short, long, value_delimiter = ',', value_name = "NAMES")]
    queries: Vec<String>,
    /// Multiplies every size
    #[arg(long, default_value_t = 1.0, value_parser = damson_bench::suites::parse_scale)]
    scale: f64,
    /// Run this file's cases instead
    #[arg(long, value_name = "FILE")]
    case_file: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterOptions,
}

impl Options {
    pub fn run(&self) -> Result<()> {
        let text = self.case_file.as_ref().map(std::fs::read_to_string).transpose()?;
        let series = case::parse(text.as_deref().unwrap_or(include_str!("cases.sql")))?;
        let scratch = tempfile::Builder::new().prefix("damson-bench-").tempdir()?;
        let cluster =
            self.url.is_none().then(|| self.cluster.start(&scratch.path().join("damson"))).transpose()?;
        let own_url = cluster.as_ref().map(|cluster| cluster.url()).transpose()?;
        let urls: Vec<&String> = self.url.iter().chain(&own_url).chain(&self.postgres_url).collect();

        println!("Seconds through {:?}, on {}", self.client, hardware());
        let peer = if urls.len() > 1 { "   a tenth PostgreSQL    speed" } else { "" };
        println!("{:<36}{:>9}{:>10}{:>11}{peer}", "case", "size", "a tenth", "Damson");
        let is_chosen = |case: &Case| {
            self.queries.is_empty() || self.queries.iter().any(|name| case.name.starts_with(name))
        };
        for series in &series {
            if let Some(last) = series.iter().rposition(is_chosen) {
                self.compare(&series[..=last], &urls)?;
            }
        }
        Ok(())
    }

    /// Prints a line for each case.
    fn compare(&self, cases: &[Case], urls: &[&String]) -> Result<()> {
        let both_sizes = |url: &&String| {
            anyhow::Ok([self.time(cases, url, self.scale / 10.0)?, self.time(cases, url, self.scale)?])
        };
        let servers = urls.iter().map(both_sizes).collect::<Result<Vec<_>>>()?;
        for (at, case) in cases.iter().enumerate() {
            let runs: Option<Vec<&Run>> = servers.iter().flatten().map(|runs| runs[at].as_ref()).collect();
            let Some(runs) = runs else { continue };
            print!("{:<36}{:>9}", case.name, case.size_at(self.scale));
            runs.chunks(2).for_each(|pair| print!("{:>10.3}{:>11.3}", pair[0].seconds, pair[1].seconds));
            if let [_, ours, _, theirs] = runs[..] {
                print!("{:>8.2}x", theirs.seconds / ours.seconds);
                ensure!(
                    case.is_for_psql() || ours.output == theirs.output,
                    "the answers to \"{}\" differ",
                    case.name
                );
            }
            println!();
        }
        Ok(())
    }

    /// Runs the cases in a new database. `None` stands for one that the client cannot send.
    fn time(&self, cases: &[Case], url: &str, scale: f64) -> Result<Vec<Option<Run>>> {
        let mut server = Server::connect(url)?;
        server.rows(&format!("DROP DATABASE IF EXISTS {DATABASE}"))?;
        server.rows(&format!("CREATE DATABASE {DATABASE}"))?;
        let time = |case: &Case| {
            let size = case.size_at(scale);
            Client::Psql.run(url, DATABASE, &case.preparation(size), size)?;
            let can_send = if self.client == Client::Psql { !case.is_batch() } else { !case.is_for_psql() };
            can_send.then(|| self.client.run(url, DATABASE, &case.timed(size), size)).transpose()
        };
        let name = server.name().to_owned();
        let runs = cases
            .iter()
            .map(|case| time(case).with_context(|| format!("\"{}\" on {name}", case.name)))
            .collect();
        server.rows(&format!("DROP DATABASE {DATABASE}"))?;
        runs
    }
}
