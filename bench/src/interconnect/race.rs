//! What the contenders share: the streams to send, the threads, and the clock.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use damson_reactor::{Driver, allowed_cpus, block_on, sleep};
use damson_types::Batch;
use rustix::thread::{CpuSet, sched_setaffinity};

pub struct Course {
    pub endpoints: usize,
    /// From which endpoint to which.
    pub streams: Vec<(usize, usize)>,
    pub batches: Vec<Batch>,
    pub batches_each: usize,
}

/// One thread of a race.
pub struct Lane<'a> {
    course: &'a Course,
    number: usize,
    count: usize,
    arrived: &'a AtomicUsize,
    failed: &'a AtomicBool,
}

/// What a thread's endpoints have read.
#[derive(Default)]
pub struct Tally {
    pub rows: usize,
    pub bytes: u64,
}

impl Course {
    /// The positions of a stream's batches. The first lap only warms up.
    pub fn positions(&self, lap: usize, (from, to): (usize, usize)) -> impl Iterator<Item = usize> + use<> {
        let (count, all) =
            (if lap == 0 { self.batches_each.div_ceil(4) } else { self.batches_each }, self.batches.len());
        (0..count).map(move |position| (from + to + position) % all)
    }

    /// Runs `contender` on each core. Returns the time of the slowest, and the bytes that were read.
    pub fn race(
        &self,
        driver: Driver,
        contender: impl AsyncFn(&Lane) -> Result<(Duration, Tally)> + Sync,
    ) -> Result<(Duration, u64)> {
        let (mut cpus, arrived, failed) = (allowed_cpus()?, AtomicUsize::new(0), AtomicBool::new(false));
        cpus.truncate(self.endpoints);
        let run = |number: usize| {
            let mut only = CpuSet::new();
            only.set(cpus[number]);
            let lane = Lane { course: self, number, count: cpus.len(), arrived: &arrived, failed: &failed };
            let pinned = sched_setaffinity(None, &only).map_err(Into::into);
            let outcome = pinned.and_then(|()| block_on(driver, contender(&lane))?);
            outcome.inspect_err(|_| failed.store(true, Ordering::SeqCst))
        };
        let laps: Result<Vec<_>> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..cpus.len()).map(|number| scope.spawn(move || run(number))).collect();
            threads.into_iter().map(|thread| thread.join().expect("a contender panicked")).collect()
        });
        let laps = laps?;
        let rows: usize = laps.iter().map(|(_, tally)| tally.rows).sum();
        ensure!(
            rows == self.streams.len() * self.batches_each * self.batches[0].rows,
            "only {rows} rows arrived"
        );
        Ok((
            laps.iter().map(|lap| lap.0).max().unwrap_or_default(),
            laps.iter().map(|(_, tally)| tally.bytes).sum(),
        ))
    }
}

impl Lane<'_> {
    pub fn has(&self, endpoint: usize) -> bool {
        endpoint % self.count == self.number
    }

    pub fn endpoints(&self) -> impl Iterator<Item = usize> {
        (0..self.course.endpoints).filter(|endpoint| self.has(*endpoint))
    }

    /// Runs a lap to warm up and a timed one, in step with the other threads.
    pub async fn laps(&self, mut lap: impl AsyncFnMut(usize) -> Result<Tally>) -> Result<(Duration, Tally)> {
        lap(0).await?;
        self.wait_for_all(1).await?;
        let started = Instant::now();
        let tally = lap(1).await?;
        let time = started.elapsed();
        self.wait_for_all(2).await?;
        Ok((time, tally))
    }

    /// It does not block the thread, whose endpoints may still have packets to resend.
    async fn wait_for_all(&self, meeting: usize) -> Result<()> {
        self.arrived.fetch_add(1, Ordering::SeqCst);
        while self.arrived.load(Ordering::SeqCst) < meeting * self.count {
            ensure!(!self.failed.load(Ordering::SeqCst), "another thread has failed");
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Tally>>(all: I) -> Tally {
        all.fold(Tally::default(), |sum, one| Tally {
            rows: sum.rows + one.rows,
            bytes: sum.bytes + one.bytes,
        })
    }
}
