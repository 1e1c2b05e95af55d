//! What the master and the hosts share: settings, keys, the topology, and the streams and messages between them.

pub mod commit;
pub mod config;
pub mod failover;
mod gangs;
mod keys;
pub mod master_log;
pub mod message;
pub mod motion;
mod panics;
pub mod peers;
mod process;
pub mod socket;
pub mod spill;
pub mod stream;
pub mod topology;

pub use gangs::{Gangs, Members};
pub use keys::{Authority, Credentials};
pub use panics::caught;
pub use process::{
    DirectoryLock, MASTER_NAME, Process, create_private_directory, init, running_pid, write_private,
};
