//! The options that all suites share, and a run of one from loading to the report.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use damson_bench::cluster::Cluster;
use damson_bench::engines::{Embedded, Engine, Library, Server};
use damson_bench::measure::{self, Method};
use damson_bench::report::Report;
use damson_bench::suites::{Query, Suite, named_queries};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Peer {
    Duckdb,
    Clickhouse,
    Postgres,
}

#[derive(Args)]
pub struct SuiteOptions {
    /// The size of the data
    #[arg(long, default_value_t = 1.0, value_parser = damson_bench::suites::parse_scale)]
    pub scale: f64,
    /// The server to test, in which the suite's tables are replaced [default: a cluster of its own]
    #[arg(long, conflicts_with_all = ["hosts", "segments", "memory", "mirrors", "cold"])]
    url: Option<String>,
    /// Peers to time in turn with it
    #[arg(long, value_delimiter = ',')]
    vs: Vec<Peer>,
    /// The server for `--vs postgres`, in which the suite's tables are replaced
    #[arg(long, value_name = "URL")]
    postgres_url: Option<String>,
    /// Run only these queries, such as 1,9,18
    #[arg(short, long, value_delimiter = ',', value_name = "NAMES")]
    queries: Vec<String>,
    /// Run this file's queries instead: each follows a `-- name: NAME` line and orders its rows totally
    #[arg(long, value_name = "FILE")]
    query_file: Option<PathBuf>,
    /// Timed runs of each query, after one that checks its answer; the median is shown
    #[arg(long, default_value_t = 5)]
    runs: usize,
    /// Restart each engine with nothing cached before each timed run
    #[arg(long)]
    cold: bool,
    /// Also run this many concurrent streams of the queries
    #[arg(long, value_name = "COUNT")]
    streams: Option<u64>,
    /// Use the tables that the server already has
    #[arg(long, alias = "no-load")]
    skip_load: bool,
    /// Do not fetch DuckDB to check answers that are not published
    #[arg(long)]
    no_check: bool,
    /// Keep the peers' databases, and a cluster of its own, in this directory for later runs
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Write the report as JSON to this file, or with no file to standard output
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    json: Option<PathBuf>,
    /// Print the queries and exit
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "A cluster of its own")]
pub struct ClusterOptions {
    /// Host processes
    #[arg(long)]
    hosts: Option<String>,
    /// Primary segments in all
    #[arg(long)]
    segments: Option<String>,
    /// Memory for each segment
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Give each segment a mirror
    #[arg(long)]
    mirrors: bool,
}

impl ClusterOptions {
    pub fn with_mirrors(&self) -> ClusterOptions {
        ClusterOptions { mirrors: true, ..self.clone() }
    }

    pub fn start(&self, directory: &Path) -> Result<Cluster> {
        let program = env::current_exe()?.with_file_name("damson");
        ensure!(program.exists(), "{} is missing: build it with `cargo build --release`", program.display());
        let valued = [("--hosts", &self.hosts), ("--segments", &self.segments), ("--memory", &self.memory)];
        let given = valued.iter().filter_map(|(flag, value)| Some([*flag, value.as_deref()?])).flatten();
        Cluster::start(
            &program,
            directory,
            &given.chain(self.mirrors.then_some("--mirrors")).collect::<Vec<_>>(),
        )
    }
}

/// Gives a concurrent stream, by its number, queries with parameters of its own.
type StreamQueries<'a> = Option<&'a dyn Fn(u64) -> Vec<Query>>;

impl SuiteOptions {
    pub fn run(&self, mut suite: Suite, stream_queries: StreamQueries) -> Result<()> {
        suite.queries = self.choose(suite.queries)?;
        if self.print {
            suite.queries.iter().for_each(|query| println!("-- name: {}\n{};\n", query.name, query.sql));
            return Ok(());
        }
        let scratch = tempfile::Builder::new().prefix("damson-bench-").tempdir()?;
        let directory =
            self.keep.as_deref().unwrap_or(scratch.path()).join(format!("{}-{}", suite.name, suite.scale));
        let mut engines = self.engines(&directory)?;
        let mut report = Report::new(&suite, &engines);
        for (at, (engine, figures)) in engines.iter_mut().zip(&mut report.engines).enumerate() {
            let is_ready =
                if at == 0 { self.skip_load } else { measure::is_loaded(engine.as_mut(), &suite)? };
            if !is_ready {
                figures.load_seconds = Some(measure::load(engine.as_mut(), &suite)?.as_secs_f64());
            }
        }
        self.run_queries(&suite, &directory, &mut engines, &mut report)?;
        for (engine, figures) in engines.iter_mut().zip(&mut report.engines) {
            figures.bytes_on_disk = engine.bytes_on_disk()?;
            if let Some(count) = self.streams {
                let stream =
                    |number| self.choose(stream_queries.map_or(suite.queries.clone(), |make| make(number)));
                let streams = (0..count).map(stream).collect::<Result<Vec<_>>>()?;
                figures.throughput = Some(measure::throughput(engine.as_mut(), &streams)?);
            }
        }
        self.finish(&report)
    }

    fn choose(&self, mut queries: Vec<Query>) -> Result<Vec<Query>> {
        if let Some(path) = &self.query_file {
            queries = named_queries(&fs::read_to_string(path).with_context(|| path.display().to_string())?);
            ensure!(!queries.is_empty(), "{} has no `-- name:` line", path.display());
        }
        let named = |name: &String| {
            let found = queries.iter().find(|query| query.name == *name).cloned();
            found.with_context(|| format!("there is no query {name}: --print lists them"))
        };
        if self.queries.is_empty() { Ok(queries) } else { self.queries.iter().map(named).collect() }
    }

    fn engines(&self, directory: &Path) -> Result<Vec<Box<dyn Engine>>> {
        let subject = match &self.url {
            Some(url) => Server::connect(url)?,
            None => Server::owning(self.cluster.start(&directory.join("damson"))?)?,
        };
        let mut engines: Vec<Box<dyn Engine>> = vec![Box::new(subject)];
        for peer in &self.vs {
            engines.push(match peer {
                Peer::Duckdb => Box::new(Embedded::open(Library::DuckDb, directory)?),
                Peer::Clickhouse => Box::new(Embedded::open(Library::ClickHouse, directory)?),
                Peer::Postgres => Box::new(Server::connect(
                    self.postgres_url.as_ref().context("--vs postgres needs --postgres-url")?,
                )?),
            });
        }
        Ok(engines)
    }

    fn run_queries(
        &self,
        suite: &Suite,
        directory: &Path,
        engines: &mut [Box<dyn Engine>],
        report: &mut Report,
    ) -> Result<()> {
        let duckdb = self.vs.iter().position(|peer| *peer == Peer::Duckdb).map(|peer| peer + 1);
        let mut untimed = None;
        if duckdb.is_none() && !self.no_check && suite.queries.iter().any(|query| query.published.is_none()) {
            let reference = untimed.insert(Embedded::open(Library::DuckDb, directory)?);
            if !measure::is_loaded(reference, suite)? {
                measure::load(reference, suite)?;
            }
        }
        self.show(&format!(
            "{} at scale {} on {}\n{}",
            report.suite,
            report.scale,
            report.hardware,
            report.heading()
        ));
        for query in &suite.queries {
            let answer = match (&query.published, duckdb, &mut untimed) {
                (Some(published), ..) => Some(published.clone()),
                (None, Some(at), _) => Some(measure::answer_of(engines[at].as_mut(), query)?),
                (None, None, Some(reference)) => Some(measure::answer_of(reference, query)?),
                (None, None, None) => None,
            };
            let measured =
                measure::query(query, engines, answer.as_ref(), Method { runs: self.runs, cold: self.cold })?;
            self.show(&report.query_line(&measured));
            report.add(measured);
        }
        Ok(())
    }

    fn finish(&self, report: &Report) -> Result<()> {
        self.show(&report.summary());
        let json = serde_json::to_string_pretty(report)? + "\n";
        match &self.json {
            Some(_) if self.json_on_stdout() => print!("{json}"),
            Some(path) => fs::write(path, json).with_context(|| path.display().to_string())?,
            None => {}
        }
        ensure!(
            report.failures() == 0,
            "{} of {} queries failed or were wrong",
            report.failures(),
            report.queries.len()
        );
        Ok(())
    }

    fn json_on_stdout(&self) -> bool {
        self.json.as_deref() == Some(Path::new("-"))
    }

    fn show(&self, lines: &str) {
        if self.json_on_stdout() { eprintln!("{lines}") } else { println!("{lines}") }
    }
}
