//! Operators and pipelines.

mod environment;
mod memory;

pub use environment::{Environment, Flow, Inserter, Pending, Reader, SpillFile, Tables, Writer};
pub use memory::{MemoryBudget, Reservation};

use damson_plan::report::Report;
use damson_plan::sliced::Slice;
use damson_types::Result;
use damson_types::ids::SliceId;

#[derive(Default)]
pub struct Spools {}

/// Runs one slice to its end. `Output::Client` writes to the one writer of `Environment::send`.
/// To cancel it, drop the future.
pub async fn run_slice(
    _id: SliceId,
    _slice: &Slice,
    _environment: &dyn Environment,
    _analyze: bool,
) -> Result<Report> {
    Err(damson_types::Error::unsupported("running a slice"))
}
