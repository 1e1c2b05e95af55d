//! The names of endpoints and of streams.

use std::net::{IpAddr, SocketAddr};

use damson_types::ids::{QueryId, SegmentId, SliceId};

/// One endpoint: a core of a host, or a thread of the master.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct NodeId {
    pub host: u16,
    pub index: u16,
}

impl NodeId {
    pub const MASTER_HOST: u16 = u16::MAX;

    pub const fn master(thread: u16) -> NodeId {
        NodeId { host: NodeId::MASTER_HOST, index: thread }
    }

    pub(crate) fn to_bytes(self) -> [u8; 4] {
        (u32::from(self.index) << 16 | u32::from(self.host)).to_le_bytes()
    }

    pub(crate) fn from_bytes(bytes: [u8; 4]) -> NodeId {
        let number = u32::from_le_bytes(bytes);
        NodeId { host: number as u16, index: (number >> 16) as u16 }
    }
}

/// The name of a stream. It is used once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Route {
    pub query: QueryId,
    pub slice: SliceId,
    pub from: SegmentId,
    pub to: SegmentId,
}

impl Route {
    /// The master, as `from` or `to`.
    pub const MASTER: SegmentId = SegmentId(u16::MAX);

    const MIRROR_SLICE: SliceId = SliceId(u16::MAX);
    const DOCTOR_SLICE: SliceId = SliceId(u16::MAX - 1);

    /// From a primary to its mirror. Each attempt takes a new `session`.
    pub fn mirror(segment: SegmentId, session: u64) -> Route {
        Route { query: QueryId(session), slice: Route::MIRROR_SLICE, from: segment, to: Route::MASTER }
    }

    /// For an order of the doctor's, whose receiver the endpoint opens by itself.
    pub(crate) fn order(number: QueryId) -> Route {
        Route { query: number, slice: Route::DOCTOR_SLICE, from: Route::MASTER, to: SegmentId(0) }
    }

    /// The route for replies.
    pub fn reversed(self) -> Route {
        Route { from: self.to, to: self.from, ..self }
    }

    /// The query that the stream belongs to, if it belongs to one.
    pub(crate) fn owner(self) -> Option<QueryId> {
        (self.slice < Route::DOCTOR_SLICE).then_some(self.query)
    }
}

/// Where a datagram came from, and which of our addresses it was sent to. Replies retrace it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path {
    pub remote: SocketAddr,
    pub local: Option<IpAddr>,
    /// Only if it bypassed the kernel.
    pub ethernet: Option<EthernetPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EthernetPath {
    pub ours: [u8; 6],
    pub next_hop: [u8; 6],
}

impl Path {
    /// Undoes the mapping of IPv4 addresses that a socket of both families applies.
    pub fn new(mut remote: SocketAddr, local: Option<IpAddr>) -> Path {
        remote.set_ip(remote.ip().to_canonical());
        Path { remote, local: local.map(|ip| ip.to_canonical()), ethernet: None }
    }
}
