//! Tasks, time, descriptors and files for one core: on glommio, or on tokio where io_uring is forbidden.
//!
//! Everything here works on a thread started by [`spawn_core`] or inside [`block_on`]. It also works in any
//! tokio `LocalSet`, which is how the master uses it. Only [`Address`] may cross threads.

mod core_thread;
pub mod fs;
mod mailbox;
mod readiness;
mod task;
mod task_queue;
#[cfg(test)]
mod tests;
mod time;

pub use core_thread::{CORE_STACK_BYTES, Driver, allowed_cpus, block_on, io_uring_problem, spawn_core};
pub use mailbox::{Address, Mailbox, mailbox};
pub use readiness::Readiness;
pub use task::{Task, blocking, should_yield, spawn_local, yield_if_needed, yield_now};
pub use task_queue::TaskQueue;
pub use time::{Timer, sleep, sleep_until, timeout};
