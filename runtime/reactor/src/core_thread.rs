//! Chooses the driver, and runs a future on it.

use std::cell::Cell;
use std::sync::{OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement, PoolPlacement};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::turns::with_turns;
use crate::{Task, helpers, time};

/// Plans and expressions are walked by recursion. Pages that are never touched cost nothing.
pub const CORE_STACK_BYTES: usize = 256 << 20;

/// These two put glommio's preemption, by time and by count of completions, out of reach. `turns` says why.
const PREEMPT_TIMER: Duration = Duration::from_secs(365 * 86_400);
const RING_DEPTH: usize = 512;

thread_local! {
    static CURRENT: Cell<Driver> = const { Cell::new(Driver::Portable) };
}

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
    let probe = || {
        io_uring::IoUring::new(2).map_err(|error| format!("io_uring_setup failed: {error}"))?;
        let trial = thread::spawn(|| glommio_executor().map(drop)).join();
        trial.map_err(|_| "the kernel's io_uring is too old".to_string())?.map_err(|error| error.to_string())
    };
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

/// Runs `future`, and the tasks that it spawns, on this thread.
pub fn block_on<T>(driver: Driver, future: impl Future<Output = T>) -> io::Result<T> {
    match driver {
        Driver::IoUring => {
            let executor = glommio_executor()?;
            CURRENT.set(Driver::IoUring);
            let output = executor.run(async {
                let _services = [Task::new(time::start_clock()?), Task::new(helpers::start_helpers()?)];
                let output = with_turns(future).await;
                time::stop_clock();
                helpers::stop_helpers();
                output
            });
            CURRENT.set(Driver::Portable);
            output
        }
        Driver::Portable => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            tokio::task::LocalSet::new().block_on(&runtime, with_turns(future))
        }
    }
}

fn glommio_executor() -> io::Result<LocalExecutor> {
    let builder = LocalExecutorBuilder::new(Placement::Unbound)
        .preempt_timer(PREEMPT_TIMER)
        .ring_depth(RING_DEPTH)
        .io_memory(0)
        .blocking_thread_pool_placement(PoolPlacement::Unbound(1));
    builder.make().map_err(|error| io::Error::other(error.to_string()))
}

fn pin(cpu: usize) -> io::Result<()> {
    if !allowed_cpus()?.contains(&cpu) {
        return Err(io::Error::other(format!("CPU {cpu} is not among those that this process may use")));
    }
    let mut set = CpuSet::new();
    set.set(cpu);
    Ok(sched_setaffinity(None, &set)?)
}
