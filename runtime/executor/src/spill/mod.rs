//! Holding rows: in memory while the budget allows, and on disk past it.

mod held;
mod partition;
mod store;

pub use held::{Coalescer, Held};
pub use partition::{Collected, Collector, Partitions, split};
pub use store::RowStore;
