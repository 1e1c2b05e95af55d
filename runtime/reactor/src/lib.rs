//! Tasks, time, descriptors and files for one core.
//!
//! Everything here works on a thread started by [`spawn_core`] or inside [`block_on`]. Each such thread has a
//! single-threaded tokio runtime of its own, and reaches the disk through io_uring unless that is forbidden.

mod core_thread;
mod disk_ring;
pub mod fs;
mod helpers;
mod mailbox;
mod readiness;
mod task;
#[cfg(test)]
mod tests;
mod time;
mod turns;
mod waits;

pub use core_thread::{CORE_STACK_BYTES, Driver, allowed_cpus, block_on, io_uring_problem, spawn_core};
pub use helpers::blocking;
pub use mailbox::{Address, Mailbox, mailbox};
pub use readiness::Readiness;
pub use task::{Task, spawn_local};
pub use time::{Timer, sleep, sleep_until, timeout};
pub use turns::{TaskQueue, should_yield, yield_if_needed, yield_now};
pub use waits::{Wait, Waits};
