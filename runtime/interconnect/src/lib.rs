//! Moves batches and bytes between cores: by reference within a host, and by reliable UDP between hosts.
//!
//! From the bottom up: a `driver` moves datagrams; the `protocol`, which has no socket or clock, makes of them one
//! sealed, ordered link for each peer; `streams` share a link and hold senders to their credit; an [`Endpoint`]
//! runs all three on one core. `docs/interconnect.md` has the wire format.

mod address;
pub mod doctor;
mod driver;
mod endpoint;
pub mod frame;
mod network;
mod protocol;
mod receiver;
mod record;
mod relay;
mod sender;
pub mod simulator;
mod stats;
mod streams;
#[cfg(test)]
mod tests;

pub use address::{NodeId, Route};
pub use doctor::examine;
pub use driver::SOCKET_BUFFER_BYTES;
pub use endpoint::Endpoint;
pub use network::{Binding, Config, Host, Network};
pub use protocol::PathReport;
pub use receiver::Receiver;
pub use relay::Relay;
pub use sender::Sender;
pub use stats::Stats;
