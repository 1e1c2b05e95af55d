//! Threads for calls that have no asynchronous form.

use std::panic::resume_unwind;
use std::sync::LazyLock;

use rustix::process::getpid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use tokio::runtime::{Builder, Runtime};

use crate::CORE_STACK_BYTES;

/// Further calls queue.
const MAX_THREADS: usize = 64;

/// Only its blocking pool is used. A thread starts pinned like the core that caused it, and frees itself.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let unpin =
        || _ = sched_getaffinity(Some(getpid())).and_then(|anywhere| sched_setaffinity(None, &anywhere));
    let pool = Builder::new_current_thread()
        .max_blocking_threads(MAX_THREADS)
        .thread_name("helper")
        .thread_stack_size(CORE_STACK_BYTES)
        .on_thread_start(unpin)
        .build();
    pool.expect("a runtime without drivers needs no resources")
});

/// Runs a call that may block on a helper thread. It runs to its end even if the future is dropped.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    POOL.spawn_blocking(call).await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
