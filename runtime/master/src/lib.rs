//! The master: sessions, dispatch, commit, locks, fault detection and system views.
//!
//! One thread runs every session and stream as a task, so state is shared through `Rc` and is consistent between
//! any two awaits. Whatever may take long, as planning or writing the log does, goes to a helper thread.

mod admission;
mod cluster;
mod commit;
mod error_log;
mod failover;
mod ids;
mod locks;
mod login;
mod master;
mod metrics;
mod moves;
mod query;
mod routine;
mod sequences;
mod serve;
mod session;
mod settings;
mod snapshots;
mod statistics;
mod store;
mod stored_catalog;
mod system;
mod wire;

pub use failover::rebuild;
use master::Master;
pub use serve::serve;
