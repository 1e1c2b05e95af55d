//! `damson-bench interconnect`: moves the same batches with the interconnect and with Arrow IPC over TCP.
//!
//! Endpoints talk over loopback and are dealt to one pinned thread for each core. Connections are opened and
//! warmed before the clock starts, and the contenders take turns.

mod arrow_tcp;
mod ours;
mod race;
mod rows;
mod simulate;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use race::Course;
use rows::Rows;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

/// The server's, since both contenders allocate a buffer for each batch.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Args)]
pub struct Options {
    #[arg(value_enum, default_value = "pair")]
    test: Test,
    #[arg(long, value_enum, default_value = "lineitem")]
    rows: Rows,
    /// Rows to move in each round, in millions
    #[arg(long, default_value_t = 16.0)]
    millions: f64,
    /// For all-to-all [default: 64] and simulate [default: 1024]
    #[arg(long, value_parser = clap::value_parser!(u16).range(2..=4096))]
    endpoints: Option<u16>,
    /// Timed rounds for each contender, of which the median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Fault seeds to simulate
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Test {
    /// One endpoint sends to another
    Pair,
    /// Every endpoint sends to every other
    AllToAll,
    /// A shuffle, a gather and random faults, in the simulator
    Simulate,
}

impl Options {
    pub fn run(self) -> Result<()> {
        let (endpoints, batch_rows) = match self.test {
            Test::Pair => (2, 4096),
            Test::AllToAll => (self.endpoints.unwrap_or(64).into(), 1024),
            Test::Simulate => {
                return simulate::run(self.endpoints.unwrap_or(1024).into(), self.seeds, self.json);
            }
        };
        let streams: Vec<_> = match self.test {
            Test::Pair => vec![(0, 1)],
            _ => (0..endpoints)
                .flat_map(|from| (1..endpoints).map(move |step| (from, (from + step) % endpoints)))
                .collect(),
        };
        let batches_each = ((self.millions * 1e6) as usize).div_ceil(streams.len() * batch_rows).max(1);
        let course = Course { endpoints, streams, batches: self.rows.batches(batch_rows), batches_each };
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

        let mut laps: [Vec<_>; 3] = Default::default();
        for _ in 0..self.rounds {
            laps[0].push(ours::run(&course)?);
            laps[1].push(arrow_tcp::run(&course, true)?);
            laps[2].push(arrow_tcp::run(&course, false)?);
        }
        let rows = (course.streams.len() * batches_each * batch_rows) as f64;
        self.report(rows, laps.map(median))
    }

    fn report(&self, rows: f64, laps: [(Duration, u64); 3]) -> Result<()> {
        let contenders =
            ["Damson interconnect", "Arrow IPC over TLS", "Arrow IPC over plain TCP"].into_iter().zip(laps);
        let mut figures = Vec::new();
        for (name, (time, bytes)) in contenders {
            let (rate, size, lead) =
                (rows / time.as_secs_f64(), bytes as f64 / rows, time.div_duration_f64(laps[0].0));
            figures.push(
                json!({ "name": name, "rows_per_second": rate, "bytes_per_row": size, "time_ratio": lead }),
            );
            if !self.json {
                println!("{name:<26}{:>8.2} M rows/s{size:>7.1} bytes/row{lead:>7.2} x our time", rate / 1e6);
            }
        }
        if self.json {
            println!("{}", serde_json::to_string_pretty(&figures)?);
        }
        Ok(())
    }
}

fn median<T: Ord>(mut values: Vec<T>) -> T {
    values.sort();
    values.swap_remove(values.len() / 2)
}
