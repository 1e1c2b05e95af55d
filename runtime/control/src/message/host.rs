//! The stream between the master and a host's control thread, which answers however busy the cores are.

use damson_types::Error;
use damson_types::ids::SegmentId;
use rkyv::{Archive, Deserialize, Serialize};

use crate::topology::{Epoch, Topology};

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum ToHost {
    /// The first message. It fences every earlier master.
    Hello {
        start_count: u64,
    },
    Topology(Topology),
    /// Answered by `Status`.
    Probe,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum FromHost {
    Welcome(Welcome),
    Refused(Error),
    /// Also sent unasked, when a replica's state changes.
    Status(Vec<ReplicaStatus>),
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Welcome {
    pub pid: u32,
    pub driver: String,
    /// Differs in each run of the process.
    pub incarnation: u64,
    /// The port that it listens on, from which an advertised address's ports are offset.
    pub control_port: u16,
    /// The segments of which it has a whole copy.
    pub holds: Vec<SegmentId>,
}

#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub segment: SegmentId,
    pub epoch: Epoch,
    pub state: ReplicaState,
    pub port: u16,
    pub directory: String,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub enum ReplicaState {
    Opening,
    Primary(Shipping),
    Mirror,
    Failed(String),
}

/// How a primary stands with its mirror, in one `Segment::sync_round`.
#[derive(Clone, Copy, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub enum Shipping {
    Alone,
    Resynchronising {
        round: u64,
        checked_bytes: u64,
        total_bytes: u64,
    },
    /// The mirror has everything, and writes wait for it.
    InSync {
        round: u64,
    },
    /// The mirror stopped answering. Writes wait until the master records it as stale.
    Broken {
        round: u64,
    },
}

/// What a replica uses now, and has used since its host started.
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Usage {
    /// Of its core, which other replicas may share.
    pub cpu_nanos: u64,
    pub queries: u32,
    pub memory_limit_bytes: u64,
    pub query_memory_bytes: u64,
    pub cache_bytes: u64,
    pub spill_files: u32,
    pub spill_bytes: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub resynchronised_bytes: u64,
    pub disk_free_bytes: u64,
}
