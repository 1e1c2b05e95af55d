//! Chooses the driver, and runs a future on it.

use std::cell::Cell;
use std::sync::{OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::runtime::{Builder, LocalOptions};

use crate::turns::{start_turn, with_turns};
use crate::{Task, disk_ring, helpers, task, time};

/// Plans and expressions are walked by recursion. Pages that are never touched cost nothing.
pub const CORE_STACK_BYTES: usize = 256 << 20;

/// How long the end of a thread waits for its helpers.
const STOP_PATIENCE: Duration = Duration::from_millis(100);

thread_local! {
    static CURRENT: Cell<Driver> = const { Cell::new(Driver::Portable) };
}

/// How a thread reaches the disk and its UDP socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    IoUring,
    Portable,
}

impl Driver {
    /// io_uring, unless it does not work here or `DAMSON_DRIVER` is `portable`.
    pub fn detect() -> Driver {
        let forced = std::env::var_os("DAMSON_DRIVER").is_some_and(|name| name == "portable");
        if forced || io_uring_problem().is_some() { Driver::Portable } else { Driver::IoUring }
    }

    /// The driver of this thread.
    pub fn current() -> Driver {
        CURRENT.get()
    }

    pub fn name(self) -> &'static str {
        match self {
            Driver::IoUring => "io_uring",
            Driver::Portable => "portable",
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Why this process cannot run on io_uring, if it cannot.
pub fn io_uring_problem() -> Option<&'static str> {
    static PROBLEM: OnceLock<Option<String>> = OnceLock::new();
    let probe = || disk_ring::new_ring().map_err(|error| format!("io_uring_setup failed: {error}"));
    PROBLEM.get_or_init(|| probe().err()).as_deref()
}

/// The CPUs that this thread may run on, as its cpuset and affinity allow.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Starts a thread on the detected driver, pinned to `cpu` if one is given. It ends with its future.
pub fn spawn_core<F: Future<Output = ()>>(
    name: &str,
    cpu: Option<usize>,
    start: impl FnOnce() -> F + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (report, started) = mpsc::channel();
    let thread = thread::Builder::new().name(name.into()).stack_size(CORE_STACK_BYTES).spawn(move || {
        let run = async {
            cpu.map_or(Ok(()), pin)?;
            let _ = report.send(Ok(()));
            start().await;
            Ok(())
        };
        if let Err(error) = block_on(Driver::detect(), run).flatten() {
            let _ = report.send(Err(error));
        }
    })?;
    started.recv().map_err(io::Error::other)??;
    Ok(thread)
}

/// Runs `future`, and the tasks that it spawns, on this thread. If one of them panics, so does this: whoever
/// depends on that task would otherwise wait for ever.
pub fn block_on<T>(driver: Driver, future: impl Future<Output = T>) -> io::Result<T> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .on_thread_unpark(start_turn)
        .max_blocking_threads(helpers::MAX_THREADS)
        .on_thread_start(helpers::unpin)
        .thread_name("helper")
        .thread_stack_size(CORE_STACK_BYTES)
        .build_local(LocalOptions::default())?;
    CURRENT.set(driver);
    let output = runtime.block_on(async {
        let _clock = Task::new(time::start_clock()?);
        let _disk = if driver == Driver::IoUring { Some(Task::new(disk_ring::start()?)) } else { None };
        tokio::select! {
            biased;
            output = with_turns(future) => Ok(output),
            () = task::a_panic() => panic!("a task of this thread has panicked"),
        }
    });
    runtime.shutdown_timeout(STOP_PATIENCE);
    time::stop_clock();
    disk_ring::stop();
    output
}

fn pin(cpu: usize) -> io::Result<()> {
    if !allowed_cpus()?.contains(&cpu) {
        return Err(io::Error::other(format!("CPU {cpu} is not among those that this process may use")));
    }
    let mut set = CpuSet::new();
    set.set(cpu);
    Ok(sched_setaffinity(None, &set)?)
}
