//! The host process. A control thread talks to the master; each pinned core runs copies of segments.
//!
//! A copy is a primary or a mirror, as the topology says. A primary has an engine and one stream from the master,
//! on which queries arrive. A mirror only stores its primary's files.

mod core;
mod directory;
mod groups;
mod host;
mod memory;
mod mirror;
mod primary;
mod query;
mod replica;
mod resident;
mod session;

pub use host::serve;
