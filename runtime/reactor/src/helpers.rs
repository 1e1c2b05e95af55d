//! Threads for calls that have no asynchronous form.
//!
//! A core hears of a finished call through a mailbox. glommio's own pool wakes it in a way that, like its
//! preemption timer, can leave it asleep with tasks runnable.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{LazyLock, mpsc};

use futures::channel::oneshot;
use rustix::process::getpid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use tokio::runtime::{Builder, Runtime};

use crate::{Address, Driver, mailbox};

/// Further calls queue.
const MAX_THREADS: usize = 64;

/// Only its blocking pool is used. A thread starts pinned like the core that caused it, and frees itself.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let unpin =
        || _ = sched_getaffinity(Some(getpid())).and_then(|anywhere| sched_setaffinity(None, &anywhere));
    let pool = Builder::new_current_thread()
        .max_blocking_threads(MAX_THREADS)
        .thread_name("helper")
        .on_thread_start(unpin)
        .build();
    pool.expect("a runtime without drivers needs no resources")
});

thread_local! {
    static CALLS: RefCell<Option<Calls>> = const { RefCell::new(None) };
}

struct Calls {
    finished: Address<u64>,
    waiting: HashMap<u64, oneshot::Sender<()>>,
    tickets: u64,
}

/// Returns the task that tells this core's callers when their calls have finished.
pub(crate) fn start_helpers() -> io::Result<impl Future<Output = ()>> {
    let (finished, mut tickets) = mailbox()?;
    CALLS.set(Some(Calls { finished, waiting: HashMap::new(), tickets: 0 }));
    Ok(async move {
        loop {
            let ticket = tickets.recv().await;
            drop(CALLS.with_borrow_mut(|calls| calls.as_mut()?.waiting.remove(&ticket)));
        }
    })
}

pub(crate) fn stop_helpers() {
    drop(CALLS.take());
}

/// Runs a call that may block on a helper thread. It runs to its end even if the future is dropped.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    let caught = || catch_unwind(AssertUnwindSafe(call));
    let outcome = match Driver::current() {
        Driver::IoUring => from_glommio(caught).await,
        Driver::Portable => POOL.spawn_blocking(caught).await.expect("the pool never shuts down"),
    };
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

async fn from_glommio<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    let ((waiting, done), (give, output)) = (oneshot::channel(), mpsc::sync_channel(1));
    let (ticket, finished) = CALLS.with_borrow_mut(|calls| {
        let calls = calls.as_mut().expect("a core starts its helpers first");
        calls.tickets += 1;
        calls.waiting.insert(calls.tickets, waiting);
        (calls.tickets, calls.finished.clone())
    });
    POOL.spawn_blocking(move || {
        // The caller may be gone.
        let _ = give.send(call());
        finished.send(ticket);
    });
    // The sender is dropped, not used, to say so.
    let _ = done.await;
    output.recv().expect("the call gives its output before its ticket")
}
