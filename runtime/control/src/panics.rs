//! Keeps a panic from ending more than the work that caused it.

use std::panic::AssertUnwindSafe;

use damson_types::{Error, Result};
use futures::FutureExt;

/// Turns a panic into an error, so that it ends one statement, session or segment, and not the process.
pub fn caught<T>(work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    AssertUnwindSafe(work).catch_unwind().map(|outcome| {
        outcome.unwrap_or_else(|panic| {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Error::internal(format!("internal error: {}", text.unwrap_or("a panic"))))
        })
    })
}
