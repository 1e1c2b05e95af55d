//! What a run measured, as JSON and as the lines of a table.

use std::num::NonZero;
use std::time::Duration;
use std::{fs, thread};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::engines::Engine;
use crate::suites::Suite;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub suite: String,
    pub scale: f64,
    pub hardware: String,
    /// The engine under test, then its peers.
    pub engines: Vec<EngineReport>,
    pub queries: Vec<QueryReport>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct EngineReport {
    pub name: String,
    pub version: String,
    /// Includes generating the rows.
    pub load_seconds: Option<f64>,
    pub bytes_on_disk: Option<u64>,
    pub total_ms: f64,
    /// The geometric mean of this engine's times over those of the first, where both answered.
    pub time_ratio: Option<f64>,
    pub throughput: Option<Throughput>,
}

#[derive(Serialize, Deserialize)]
pub struct QueryReport {
    pub name: String,
    /// One for each engine.
    pub outcomes: Vec<Outcome>,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub check: Check,
    pub latency: Option<Latency>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Right,
    Unchecked,
    Wrong(String),
    Failed(String),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Latency {
    pub min_ms: f64,
    pub median_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Throughput {
    pub streams: usize,
    pub queries_per_second: f64,
    pub latency: Latency,
}

impl Latency {
    pub fn of(times: &[Duration]) -> Option<Latency> {
        let mut micros = Histogram::<u64>::new(3).expect("three digits are allowed");
        for time in times {
            micros.record(time.as_micros() as u64).expect("the histogram grows by itself");
        }
        let at = |quantile| micros.value_at_quantile(quantile) as f64 / 1e3;
        let [min_ms, median_ms, p95_ms, p99_ms, max_ms] = [0.0, 0.5, 0.95, 0.99, 1.0].map(at);
        (!times.is_empty()).then_some(Latency { min_ms, median_ms, p95_ms, p99_ms, max_ms })
    }
}

impl Outcome {
    /// The median time, unless the query failed.
    pub fn ms(&self) -> Option<f64> {
        self.latency.filter(|_| !matches!(self.check, Check::Failed(_))).map(|latency| latency.median_ms)
    }

    fn problem(&self) -> Option<String> {
        match &self.check {
            Check::Right | Check::Unchecked => None,
            Check::Wrong(difference) => Some(format!("wrong answer: {difference}")),
            Check::Failed(error) => Some(format!("failed: {:.300}", error.replace('\n', " "))),
        }
    }
}

impl QueryReport {
    /// How many times longer this engine took than the first.
    fn ratio(&self, engine: usize) -> Option<f64> {
        Some(self.outcomes[engine].ms()? / self.outcomes[0].ms()?)
    }
}

impl Report {
    pub fn new(suite: &Suite, engines: &[Box<dyn Engine>]) -> Report {
        let describe = |engine: &dyn Engine| EngineReport {
            name: engine.name().to_owned(),
            version: engine.version().to_owned(),
            ..EngineReport::default()
        };
        let engines = engines.iter().map(|engine| describe(engine.as_ref())).collect();
        Report {
            suite: suite.name.to_owned(),
            scale: suite.scale,
            hardware: hardware(),
            engines,
            queries: Vec::new(),
        }
    }

    pub fn add(&mut self, query: QueryReport) {
        self.queries.push(query);
        for (at, engine) in self.engines.iter_mut().enumerate() {
            engine.total_ms = self.queries.iter().filter_map(|query| query.outcomes[at].ms()).sum();
            let logs: Vec<f64> =
                self.queries.iter().filter_map(|query| query.ratio(at)).map(f64::ln).collect();
            engine.time_ratio =
                (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp());
        }
    }

    /// The queries on which the engine under test failed or was wrong.
    pub fn failures(&self) -> usize {
        self.queries.iter().filter(|query| query.outcomes[0].problem().is_some()).count()
    }

    pub fn heading(&self) -> String {
        self.line("query", |at| format!("{} ms", self.engines[at].name), |_| "ratio".to_owned()) + "  answer"
    }

    pub fn query_line(&self, query: &QueryReport) -> String {
        let time = |at: usize| query.outcomes[at].ms().map_or("-".to_owned(), |ms| format!("{ms:.1}"));
        let verdict = match query.outcomes[0].check {
            Check::Right => "right",
            Check::Unchecked => "not checked",
            Check::Wrong(_) => "WRONG",
            Check::Failed(_) => "FAILED",
        };
        let mut line = format!("{}  {verdict}", self.line(&query.name, time, |at| times(query.ratio(at))));
        for (engine, outcome) in self.engines.iter().zip(&query.outcomes) {
            line.extend(outcome.problem().map(|problem| format!("\n    {}: {problem}", engine.name)));
        }
        line
    }

    /// The lines under the queries: totals, and whatever else was measured.
    pub fn summary(&self) -> String {
        let engines = &self.engines;
        let label = if engines.len() > 1 { "total; geomean" } else { "total" };
        let total =
            self.line(label, |at| format!("{:.1}", engines[at].total_ms), |at| times(engines[at].time_ratio));
        let latency = |engine: &EngineReport| Some(engine.throughput.as_ref()?.latency);
        let figures = [
            self.figure("load, s", |engine| engine.load_seconds, false),
            self.figure("on disk, MB", |engine| Some(engine.bytes_on_disk? as f64 / 1e6), false),
            self.figure(
                "streams, query/s",
                |engine| Some(engine.throughput.as_ref()?.queries_per_second),
                true,
            ),
            self.figure("  median, ms", |engine| Some(latency(engine)?.median_ms), false),
            self.figure("  p95, ms", |engine| Some(latency(engine)?.p95_ms), false),
            self.figure("  p99, ms", |engine| Some(latency(engine)?.p99_ms), false),
        ];
        [total].into_iter().chain(figures.into_iter().flatten()).collect::<Vec<_>>().join("\n")
    }

    /// A line whose ratios, like all others, are above 1 where the first engine does better.
    fn figure(
        &self,
        label: &str,
        of: impl Fn(&EngineReport) -> Option<f64>,
        more_is_better: bool,
    ) -> Option<String> {
        let values: Vec<Option<f64>> = self.engines.iter().map(of).collect();
        let ratio = |at: usize| Some((values[at]? / values[0]?).powi(if more_is_better { -1 } else { 1 }));
        let value = |at: usize| values[at].map_or("-".to_owned(), |value| format!("{value:.1}"));
        values.iter().any(Option::is_some).then(|| self.line(label, value, |at| times(ratio(at))))
    }

    fn line(&self, label: &str, value: impl Fn(usize) -> String, ratio: impl Fn(usize) -> String) -> String {
        let peers = (1..self.engines.len()).map(|at| format!("{:>15}{:>8}", value(at), ratio(at)));
        format!("{label:<17}{:>14}{}", value(0), peers.collect::<String>())
    }
}

fn times(ratio: Option<f64>) -> String {
    ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.2}x"))
}

pub fn hardware() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1));
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    format!("{cores} cores of {}", model.map_or(std::env::consts::ARCH, str::trim))
}
