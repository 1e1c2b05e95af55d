//! Threads for calls that have no asynchronous form. Each thread of the reactor has its own.

use std::panic::resume_unwind;

use rustix::process::getpid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

/// Further calls queue.
pub(crate) const MAX_THREADS: usize = 64;

/// A helper starts pinned like the core that caused it.
pub(crate) fn unpin() {
    _ = sched_getaffinity(Some(getpid())).and_then(|anywhere| sched_setaffinity(None, &anywhere));
}

/// Runs a call that may block on a helper thread. It runs to its end even if the future is dropped.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    let job = move || {
        let result = call();
        release_empty_pages();
        result
    };
    tokio::task::spawn_blocking(job).await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// The allocator keeps pages of each size for each thread, and only that thread can give them up. Helpers take jobs
/// in turn, so few ever end, and each would come to hold 10 MB or more that is empty.
fn release_empty_pages() {
    // SAFETY: it takes no pointer, and may be called on any thread at any time outside the allocator.
    unsafe { libmimalloc_sys::mi_collect(false) };
}
