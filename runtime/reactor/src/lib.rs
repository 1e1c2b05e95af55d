//! Tasks, time, descriptors and files for one core: on glommio, or on tokio where io_uring is forbidden.
//!
//! Everything here works on a thread started by [`spawn_core`] or inside [`block_on`]. It also works in any
//! tokio `LocalSet`, which is how the master uses it. Only [`Address`] may cross threads: waking
//! a glommio task from another thread, as a channel of tokio's or of `futures` would, can stall its core.

mod core_thread;
pub mod fs;
mod helpers;
mod mailbox;
mod readiness;
mod task;
#[cfg(test)]
mod tests;
mod time;
mod turns;

pub use core_thread::{CORE_STACK_BYTES, Driver, allowed_cpus, block_on, io_uring_problem, spawn_core};
pub use helpers::blocking;
pub use mailbox::{Address, Mailbox, mailbox};
pub use readiness::Readiness;
pub use task::{Task, spawn_local};
pub use time::{Timer, sleep, sleep_until, timeout};
pub use turns::{TaskQueue, should_yield, yield_if_needed, yield_now};
