//! The stream between the master and a segment's primary. The segment acts on messages in their order, so a
//! query sees every commit that was sent before it.

use damson_expr::{SessionFunction, Settings};
use damson_plan::report::Report;
use damson_types::copy::{CopyChunk, RejectedRow};
use damson_types::ids::{
    CommitNumber, IndexId, QueryId, SegmentId, SliceId, StatementNumber, StorageId, TransactionId,
};
use damson_types::scan::{Attribute, Index};
use damson_types::statistics::TableStatistics;
use damson_types::{Error, Type, Value};
use rkyv::{Archive, Deserialize, Serialize};

use crate::Gangs;
use crate::topology::Epoch;

/// The `COPY` chunks that a segment may have been sent, and not yet have answered with `CopyTaken`.
pub const COPY_WINDOW: usize = 3;

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum ToSegment {
    /// The first message. It ends the previous stream and its queries, and aborts unprepared transactions, as
    /// does the loss of a stream. The answer is `Opened` or `Refused`.
    Open {
        start_count: u64,
        epoch: Epoch,
    },
    /// Answered by exactly one `Done`, also if it is cancelled.
    Dispatch(Box<Dispatch>),
    /// The query has stopped before the next message is read.
    Cancel(QueryId),
    ForgetPlan(PlanId),
    /// The master needs no more rows from this slice.
    Enough {
        query: QueryId,
        slice: SliceId,
    },
    /// For the query's `Source::Copy`.
    CopyData {
        query: QueryId,
        chunk: CopyChunk,
    },
    CopyEnd(QueryId),
    /// Answers `Call`, with a frame of one column.
    Return {
        query: QueryId,
        call: u32,
        result: Result<Vec<u8>, Error>,
    },
    /// Undoes the statements from `from` on.
    RollBack {
        transaction: TransactionId,
        from: StatementNumber,
        keep_locks: bool,
    },
    /// Answered by `Vote`.
    Prepare(TransactionId),
    /// May be repeated. Numbers ascend.
    Commit {
        transaction: TransactionId,
        number: CommitNumber,
    },
    /// May be repeated. It also releases row locks.
    Abort(TransactionId),
    /// No snapshot older than this is in use, or will be.
    Horizon(CommitNumber),
    /// No snapshot can read these any more.
    Drop {
        storages: Vec<StorageId>,
        indexes: Vec<IndexId>,
    },
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum FromSegment {
    /// The master settles each of `prepared` before it dispatches, and drops what it does not know of the rest.
    Opened {
        prepared: Vec<TransactionId>,
        storages: Vec<StorageId>,
        indexes: Vec<IndexId>,
    },
    Refused(Error),
    /// Nothing of the query is running here any more. Its streams may still be on their way.
    Done {
        query: QueryId,
        result: Result<Outcome, Error>,
    },
    Motion(Motion),
    /// Makes room for one more `CopyData`.
    CopyTaken(QueryId),
    Call(Call),
    /// The query has begun, or ceased, to wait for a row or a key that `holder` has.
    RowWait {
        query: QueryId,
        holder: TransactionId,
        waiting: bool,
    },
    Vote {
        transaction: TransactionId,
        result: Result<(), Error>,
    },
    /// Every commit that was sent on this stream, up to this one, is durable here and on an in-sync mirror.
    Durable(CommitNumber),
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Dispatch {
    pub query: QueryId,
    pub work: Work,
    /// The `Topology::version` under which it was sent. The segment waits to learn of that one.
    pub topology: u64,
    pub snapshot: CommitNumber,
    pub transaction: TransactionId,
    pub statement: StatementNumber,
    /// If the work succeeds, and the transaction has written or locked here, prepare it before `Done`.
    pub prepare: bool,
    pub conflicts: Conflicts,
    pub group: ResourceGroup,
}

/// What follows when a statement meets a row or a key that was committed after its snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub enum Conflicts {
    /// REPEATABLE READ: the transaction fails.
    Fatal,
    /// The statement fails here, and the master runs it again.
    RerunByMaster,
    /// The statement runs on this segment alone. If there is nothing to undo, the segment runs it again.
    RerunHere,
}

/// A query's claim on a core and its memory.
#[derive(Clone, Copy, Debug, PartialEq, Archive, Serialize, Deserialize)]
pub struct ResourceGroup {
    pub id: u32,
    /// From 1 to 1,000.
    pub cpu_shares: u32,
    /// The most of a segment's memory that the group's queries hold together.
    pub memory_percent: u8,
}

impl Default for ResourceGroup {
    fn default() -> ResourceGroup {
        ResourceGroup { id: 0, cpu_shares: 100, memory_percent: 100 }
    }
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum Work {
    Plan {
        plan: PlanRef,
        gangs: Gangs,
        parameters: Vec<Value>,
        settings: Settings,
        analyze: bool,
        moving: Option<Moving>,
    },
    /// Deletes the copies that the transaction has made of these rows. `index` is on the attribute that names a
    /// copy's original, and is built on first use. Segments below `first_segment` have no copies.
    DeleteCopies {
        originals: Vec<(StorageId, Vec<i64>)>,
        index: Index,
        first_segment: SegmentId,
    },
    BuildIndex {
        storage: StorageId,
        index: Index,
    },
    /// Fills `Outcome::sizes`.
    Sizes(Vec<StorageId>),
    /// Fills `Outcome::statistics`.
    Statistics(Vec<(StorageId, Vec<Attribute>)>),
    /// Compacts now.
    Vacuum(Vec<StorageId>),
}

/// For a plan that moves a table while others write to it. Its deletes lock no row.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Moving {
    /// If set, scans give only the committed rows that the statement's snapshot sees and this one does not.
    pub except: Option<CommitNumber>,
}

/// Chosen by the master, which also bounds how many plans a stream keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Archive, Serialize, Deserialize)]
pub struct PlanId(pub u64);

/// The bytes are from `Message::encode`.
#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum PlanRef {
    Once(Vec<u8>),
    /// Kept until `ForgetPlan`, or the end of the stream.
    Keep(PlanId, Vec<u8>),
    Kept(PlanId),
}

#[derive(Debug, Default, Archive, Serialize, Deserialize)]
pub struct Outcome {
    pub reports: Vec<(SliceId, Report)>,
    /// Whether the transaction has written or locked here, in this statement or an earlier one.
    pub wrote: bool,
    /// A yes vote, in answer to `Dispatch::prepare`.
    pub prepared: bool,
    pub sizes: Vec<StorageSize>,
    pub statistics: Vec<TableStatistics>,
    /// The input rows that were set aside under a reject limit, and those of them that are to be logged.
    pub rejected: u64,
    pub rejected_rows: Vec<RejectedRow>,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct StorageSize {
    pub segment: SegmentId,
    pub storage: StorageId,
    pub rows: u64,
    pub deleted_rows: u64,
    pub table_bytes: u64,
    pub index_bytes: Vec<(IndexId, u64)>,
}

/// A function that only the master can run, for a batch of rows.
#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct Call {
    pub query: QueryId,
    pub call: u32,
    pub function: SessionFunction,
    /// A frame.
    pub args: Vec<u8>,
    pub arg_types: Vec<Type>,
    pub result: Type,
}

/// A motion to the master starts on the control stream, and most end there.
#[derive(Debug, Archive, Serialize, Deserialize)]
pub struct Motion {
    pub query: QueryId,
    /// The sending slice.
    pub slice: SliceId,
    pub step: MotionStep,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum MotionStep {
    /// A frame.
    Rows(Vec<u8>),
    /// The remaining rows, and the end, come over the interconnect.
    Overflow,
    End,
}
