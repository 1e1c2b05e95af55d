//! Runs a slice: push-based pipelines over batches of columns.
//!
//! An operator is an async function that runs its inputs with a closure for their batches, and pushes its own
//! to a `Sink`. A slice is one task on one core, so nothing here has a lock, and cancelling is dropping.

mod aggregate;
mod context;
mod deferred;
mod environment;
mod expand;
mod join;
mod key_filter;
mod keys;
mod memory;
mod motion;
mod output;
mod paced;
mod replay;
mod scan;
mod sort;
mod spill;
mod streaming;
mod window;
mod write;

use damson_plan::report::Report;
use damson_plan::sliced::Slice;
use damson_types::Result;
use damson_types::ids::SliceId;

use crate::context::Context;
pub use crate::environment::{Environment, Flow, Inserter, Pending, Reader, SpillFile, Tables, Writer};
pub use crate::memory::{MemoryBudget, Reservation};
pub use crate::replay::Spools;

/// Runs one slice to its end. `Output::Client` writes to the one writer of `Environment::send`.
/// To cancel it, drop the future.
pub async fn run_slice(
    id: SliceId,
    slice: &Slice,
    environment: &dyn Environment,
    analyze: bool,
) -> Result<Report> {
    let context = Context::new(environment, analyze);
    motion::send(&context, id, slice).await?;
    Ok(context.into_report(&slice.root))
}
