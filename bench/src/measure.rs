//! Loads a suite, checks each engine's answers, and times the engines in turn.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::answer::Answer;
use crate::engines::Engine;
use crate::report::{Check, Latency, Outcome, QueryReport, Throughput};
use crate::suites::{Query, Suite};

#[derive(Clone, Copy)]
pub struct Method {
    /// Timed runs of each query, after the run that checks its answer.
    pub runs: usize,
    /// Restart before each timed run, with nothing cached.
    pub cold: bool,
}

/// Whether the engine holds every table of the suite at its scale.
pub fn is_loaded(engine: &mut dyn Engine, suite: &Suite) -> Result<bool> {
    for table in &suite.tables {
        if engine.count(table)?.is_none_or(|rows| rows.abs_diff(table.rows) > table.rows / 50) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Replaces the suite's tables, with a progress bar. The time includes generating the rows.
pub fn load(engine: &mut dyn Engine, suite: &Suite) -> Result<Duration> {
    let start = Instant::now();
    let style = ProgressStyle::with_template("{msg:32} {wide_bar} {human_pos}/{human_len} rows, {eta} left")?;
    let progress = ProgressBar::new(suite.tables.iter().map(|table| table.rows).sum()).with_style(style);
    for table in &suite.tables {
        let task = format!("loading {} into {}", table.schema.name, engine.name());
        progress.set_message(task.clone());
        engine.load(table, &progress).inspect_err(|_| progress.abandon()).context(task)?;
    }
    progress.finish_and_clear();
    Ok(start.elapsed())
}

pub fn answer_of(reference: &mut dyn Engine, query: &Query) -> Result<Answer> {
    let rows = reference.rows(&query.sql);
    Ok(Answer::exact(rows.with_context(|| format!("query {} on {}", query.name, reference.name()))?))
}

/// Runs one query on every engine: once to check its rows, and then in turn for the time.
pub fn query(
    query: &Query,
    engines: &mut [Box<dyn Engine>],
    answer: Option<&Answer>,
    method: Method,
) -> Result<QueryReport> {
    let mut checks: Vec<Check> =
        engines.iter_mut().map(|engine| check(engine.as_mut(), query, answer)).collect();
    let mut times = vec![Vec::new(); engines.len()];
    for _ in 0..method.runs {
        for ((engine, check), times) in engines.iter_mut().zip(&mut checks).zip(&mut times) {
            if matches!(check, Check::Failed(_)) {
                continue;
            }
            if method.cold {
                engine.restart_cold()?;
            }
            match engine.time(&query.sql) {
                Ok(time) => times.push(time),
                Err(error) => *check = Check::Failed(format!("{error:#}")),
            }
        }
    }
    let outcomes =
        checks.into_iter().zip(times).map(|(check, times)| Outcome { check, latency: Latency::of(&times) });
    Ok(QueryReport { name: query.name.clone(), outcomes: outcomes.collect() })
}

fn check(engine: &mut dyn Engine, query: &Query, answer: Option<&Answer>) -> Check {
    match (engine.rows(&query.sql), answer) {
        (Err(error), _) => Check::Failed(format!("{error:#}")),
        (Ok(_), None) => Check::Unchecked,
        (Ok(rows), Some(answer)) => {
            answer.difference(&rows, query.ties_on).map_or(Check::Right, Check::Wrong)
        }
    }
}

/// Runs each list of queries as one stream, in an order of its own, with all streams at once.
pub fn throughput(engine: &mut dyn Engine, streams: &[Vec<Query>]) -> Result<Throughput> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut statements: Vec<Vec<String>> =
        streams.iter().map(|queries| queries.iter().map(|query| query.sql.clone()).collect()).collect();
    statements.iter_mut().for_each(|stream| stream.shuffle(&mut random));
    let start = Instant::now();
    let times =
        engine.streams(&statements).with_context(|| format!("concurrent streams on {}", engine.name()))?;
    let queries_per_second = times.len() as f64 / start.elapsed().as_secs_f64();
    Ok(Throughput {
        streams: streams.len(),
        queries_per_second,
        latency: Latency::of(&times).context("no queries")?,
    })
}
