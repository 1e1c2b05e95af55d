//! `damson-bench fetch`: a large result through psql and psycopg, from Damson and from PostgreSQL.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use damson_bench::engines::{Engine, Server, python_with};
use damson_bench::report::{Latency, hardware};

use crate::suite_command::ClusterOptions;

const QUERY: &str = "SELECT * FROM fetched";

/// Prints how many rows it got. They stay in libpq's memory, and become Python's values a few at a time.
const PSYCOPG: &str = "import sys, psycopg
url, query, form = sys.argv[1:]
cursor = psycopg.connect(url).execute(query, binary=form == 'binary')
print(sum(map(len, iter(lambda: cursor.fetchmany(1000), []))))";

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Client {
    Psql,
    PsycopgText,
    PsycopgBinary,
}

#[derive(Args)]
pub struct Options {
    /// PostgreSQL, in which the table `fetched` is replaced
    #[arg(long, value_name = "URL")]
    postgres_url: String,
    /// The server to test, likewise [default: a cluster of its own]
    #[arg(long, conflicts_with_all = ["hosts", "segments", "memory", "mirrors"])]
    url: Option<String>,
    #[arg(long, default_value_t = 5_000_000)]
    rows: u32,
    #[arg(long, value_delimiter = ',', default_value = "psql,psycopg-text,psycopg-binary")]
    clients: Vec<Client>,
    /// Fetches from each server, in turn; the median is shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Use the table that the servers already have
    #[arg(long)]
    skip_load: bool,
    #[command(flatten)]
    cluster: ClusterOptions,
}

impl Options {
    pub fn run(&self) -> Result<()> {
        let (scratch, cluster);
        let url = match &self.url {
            Some(url) => url.clone(),
            None => {
                scratch = tempfile::Builder::new().prefix("damson-bench-").tempdir()?;
                cluster = self.cluster.start(&scratch.path().join("damson"))?;
                cluster.url()?
            }
        };
        let urls = [&url, &self.postgres_url];
        for url in urls.into_iter().filter(|_| !self.skip_load) {
            self.load(url)?;
        }
        println!(
            "{} rows on {}\n{:<16}{:>10}{:>14}{:>8}",
            self.rows,
            hardware(),
            "client",
            "Damson s",
            "PostgreSQL s",
            "ratio"
        );
        for client in &self.clients {
            let mut times = [vec![], vec![]];
            for _ in 0..self.runs {
                for (times, url) in times.iter_mut().zip(urls) {
                    times.push(self.fetch(*client, url).with_context(|| format!("{client:?}"))?);
                }
            }
            let [ours, theirs] =
                times.map(|times| Latency::of(&times).map_or(0.0, |times| times.median_ms / 1e3));
            println!("{:<16}{ours:>10.2}{theirs:>14.2}{:>7.2}x", format!("{client:?}"), theirs / ours);
        }
        Ok(())
    }

    fn load(&self, url: &str) -> Result<()> {
        let create = format!(
            "CREATE TABLE fetched AS SELECT id::bigint, id % 1000 AS kind, (id % 99991 * 0.37)::numeric(12,2) AS price, \
             id::float8 / 7 AS ratio, DATE '2015-01-01' + id % 3650 AS born, \
             TIMESTAMP '2015-01-01' + id * INTERVAL '61 seconds' AS seen, 'customer ' || id AS name, id % 3 = 0 AS paid \
             FROM generate_series(1, {}) id",
            self.rows
        );
        let mut server = Server::connect(url)?;
        ["DROP TABLE IF EXISTS fetched", &create, "VACUUM ANALYZE fetched"]
            .into_iter()
            .try_for_each(|sql| server.rows(sql).map(drop))
    }

    fn fetch(&self, client: Client, url: &str) -> Result<Duration> {
        let mut command;
        if let Client::Psql = client {
            command = Command::new("psql");
            command.args([url, "-XAto", "/dev/null", "-c", QUERY, "-c", r"\echo :ROW_COUNT"]);
        } else {
            let form = if let Client::PsycopgBinary = client { "binary" } else { "text" };
            command = Command::new(python_with("psycopg[binary]")?);
            command.args(["-c", PSYCOPG, url, QUERY, form]);
        }
        let (start, output) = (Instant::now(), command.output()?);
        let count = String::from_utf8_lossy(&output.stdout);
        ensure!(
            count.trim() == self.rows.to_string(),
            "it got {count:?} rows: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(start.elapsed())
    }
}
