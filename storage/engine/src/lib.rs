//! One segment's tables: column files, log, row versions and indexes. `docs/storage.md` has the formats.
//!
//! The engine runs on one thread, has no clock, and reaches the machine only through [`Disk`].

mod cache;
mod codec;
mod columns;
mod disk;
mod engine;
mod files;
mod index;
mod log;
mod maintenance;
pub mod simulation;
mod sync;
mod table;
#[cfg(test)]
mod tests;
mod transactions;
mod write;

pub use disk::{Disk, Io};
pub use engine::{Engine, Size, Tuning};
pub use transactions::View;
pub use write::{Claim, Destination, Inserter, OnWait, Writer, concurrent_update};
