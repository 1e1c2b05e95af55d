//! The stream between the master and a host's control thread, which answers however busy the cores are.

use damson_types::Error;
use damson_types::ids::{QueryId, SegmentId};
use rkyv::{Archive, Deserialize, Serialize};

use crate::topology::{Epoch, Topology};

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum ToHost {
    /// The first message. It fences every earlier master.
    Hello(MasterIdentity),
    /// In place of `Hello`, to rebuild a master. Answered by `Log`.
    FetchLog,
    /// Answered by `Logged`.
    Log(LogUpdate),
    Topology(Topology),
    /// Answered by `Status`.
    Probe,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum FromHost {
    Welcome(Welcome),
    Refused(Error),
    Log(LogUpdate),
    /// The copy of the master's log is durable up to this position.
    Logged(u64),
    /// The copy cannot be written, as on a full disk. The host serves on, and takes only a whole log next.
    NotLogged(Error),
    /// Also sent unasked, when a replica's state changes.
    Status(HostStatus),
}

/// A host keeps the last that it accepted, and refuses a master that could have forgotten anything.
#[derive(Clone, Copy, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct MasterIdentity {
    /// Chosen at random when the master's log began.
    pub lineage: u64,
    /// Counts the times that the master was rebuilt.
    pub generation: u64,
    pub start_count: u64,
    pub log_position: u64,
}

/// Changes to the master's log, which is a map from keys to bytes.
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct LogUpdate {
    pub position: u64,
    /// Whether it replaces all that went before.
    pub whole: bool,
    /// `None` deletes.
    pub edits: Vec<(String, Option<Vec<u8>>)>,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Welcome {
    pub pid: u32,
    pub driver: String,
    /// Differs in each run of the process.
    pub incarnation: u64,
    /// The port that it listens on, from which an advertised address's ports are offset.
    pub control_port: u16,
}

#[derive(Clone, Debug, Default, Archive, Serialize, Deserialize)]
pub struct HostStatus {
    /// The UDP port of each core.
    pub ports: Vec<u16>,
    pub replicas: Vec<ReplicaStatus>,
}

#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub segment: SegmentId,
    pub epoch: Epoch,
    pub state: ReplicaState,
    pub core: u16,
    pub directory: String,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub enum ReplicaState {
    Opening,
    Primary(Shipping),
    /// `whole` unless it is empty, being resynchronised, or has failed as a primary.
    Mirror {
        whole: bool,
    },
    Failed(String),
}

/// How a primary stands with its mirror, in one `Segment::sync_round`.
#[derive(Clone, Copy, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub enum Shipping {
    Alone,
    Resynchronising {
        round: u64,
        copied_bytes: u64,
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
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize, serde::Serialize)]
pub struct Usage {
    /// Of its core, which other replicas may share.
    pub cpu_nanos: u64,
    pub queries: u32,
    pub memory_limit_bytes: u64,
    pub query_memory_bytes: u64,
    pub cache_bytes: u64,
    pub spill_files: u32,
    pub spill_bytes: u64,
    /// Of its core.
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub resynchronised_bytes: u64,
    pub disk_free_bytes: u64,
    #[serde(skip)]
    pub by_query: Vec<QueryUsage>,
    #[serde(skip)]
    pub by_group: Vec<GroupLoad>,
}

/// How far a running plan has come on one segment.
#[derive(Clone, Copy, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct QueryUsage {
    pub query: QueryId,
    /// From tables and from files.
    pub rows_read: u64,
    /// The rows of the tables that it scans. `None` if it also reads files, whose rows nobody has counted.
    pub rows_to_read: Option<u64>,
    pub spill_files: u32,
    pub spill_bytes: u64,
}

/// What a resource group's queries use.
#[derive(Clone, Copy, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct GroupLoad {
    pub group: u32,
    /// Of the core, in about the last second.
    pub cpu_percent: f64,
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
}
