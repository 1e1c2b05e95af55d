//! The plan that runs: slices of operators, cut apart at motions. It names nothing in the catalog.

use damson_expr::aggregate::AggregateCall;
use damson_expr::table_function::TableFunctionId;
use damson_expr::{Expr, SortKey};
use damson_types::Type;
use damson_types::copy::{CopyOptions, ExternalScan};
use damson_types::ids::{ColumnId, Oid, SegmentId, SliceId, StorageId};
use damson_types::scan::{Attribute, Index};

use crate::window::{Leaders, Window};
use crate::write::{Claim, Insert};

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Plan {
    /// Indexed by `SliceId`. Slice 0 runs on the master, and its rows go to the client.
    pub slices: Vec<Slice>,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Slice {
    pub gang: Gang,
    pub root: Node,
    pub output: Output,
    /// Whether the statement may never need its rows. An error in its data then takes their place, and fails only
    /// what reads it.
    pub defers_errors: bool,
}

/// Where a slice runs.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Gang {
    Master,
    All,
    One(SegmentId),
    /// The one segment that holds this key. Its expressions read only constants and parameters.
    Holder(Placement),
}

/// Hashes `keys` to a bucket, and finds the segment in this version of the bucket map.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Placement {
    pub keys: Vec<Expr>,
    pub map_version: u32,
}

/// Where a slice's rows go. A motion's receivers are the gang of the one slice that has its `Receive`.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Output {
    Client,
    /// To the only receiver.
    Gather,
    Broadcast,
    Redistribute(Placement),
    /// To each receiver in turn.
    Spread,
    /// To the segment that this `int4` column names.
    Explicit(ColumnId),
    /// Kept where they were made, for `ReadSpool`s in slices that run there too.
    Spool,
    /// The slice only writes. The statement still waits for it.
    Discard,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
#[rkyv(serialize_bounds(__S: rkyv::ser::Writer + rkyv::ser::Allocator, __S::Error: rkyv::rancor::Source))]
#[rkyv(deserialize_bounds(__D::Error: rkyv::rancor::Source))]
#[rkyv(bytecheck(bounds(__C: rkyv::validation::ArchiveContext, __C::Error: rkyv::rancor::Source)))]
pub struct Node {
    pub operator: Operator,
    #[rkyv(omit_bounds)]
    pub inputs: Vec<Node>,
    /// Its output: any of the columns that the operator has at hand, in any order. Those are the ones that
    /// it defines and, unless it says otherwise, its inputs'.
    pub columns: Vec<Column>,
    /// Per member of the gang.
    pub estimated_rows: f64,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Operator {
    Scan(Scan),
    /// Defines `Node::columns` by position. One empty row is `SELECT` without `FROM`.
    Values(Vec<Vec<Expr>>),
    /// Rows that the process supplies. Defines `Node::columns` by position.
    Source(Source),
    /// The rows of another slice, merged if `order` is not empty. Defines `Node::columns` by position.
    Receive {
        slice: SliceId,
        order: Vec<SortKey>,
    },
    /// The rows of a slice with `Output::Spool`, once it has ended. Has that slice's columns at these positions.
    ReadSpool {
        slice: SliceId,
        positions: Vec<u32>,
    },
    Filter(Expr),
    /// Adds columns. Each expression reads only the input.
    Project(Vec<(ColumnId, Expr)>),
    /// Inputs: probe, then build.
    Join(Join),
    /// Has only its keys and aggregates.
    Aggregate(Aggregate),
    Window(Window),
    Leaders(Leaders),
    /// With a `limit`, need only return the first so many rows.
    Sort {
        keys: Vec<SortKey>,
        limit: Option<Expr>,
    },
    /// `offset` and `count` are `int8` and read no column; NULL means none. `ties` is the input's order.
    Limit {
        offset: Option<Expr>,
        count: Option<Expr>,
        ties: Vec<SortKey>,
    },
    /// Each input in turn. Defines `Node::columns`; each input has as many, in the same order and layouts.
    Append,
    /// Each input row once for each list of expressions, which define `ids`. For grouping sets.
    Repeat {
        ids: Vec<ColumnId>,
        variants: Vec<Vec<Expr>>,
    },
    /// Each input row once for each row of its functions, which advance together, padded with NULLs.
    Expand {
        calls: Vec<TableCall>,
        ordinality: Option<ColumnId>,
    },
    /// Adds an `int8` column that differs in every row of the whole gang.
    Number(ColumnId),
    /// Inputs: main, then some of at most one row. The columns of each become parameters of the main input, numbered
    /// from its place in `first_parameters`. They reach no other slice. A second row (21000), or a deferred error, is
    /// raised where one of them is used. Has the main input's columns.
    Let {
        first_parameters: Vec<u32>,
    },
    /// Inputs: start, then step, which runs again while it returns rows. Columns as for `Append`.
    Recursive {
        work_table: u32,
        distinct: bool,
    },
    /// The previous round of the enclosing `Recursive`, at these positions of its columns.
    WorkTable {
        work_table: u32,
        positions: Vec<u32>,
    },
    /// Runs its input once and replays it. Every `Receive` within a recursive step needs one.
    Materialize,
    Insert(Insert),
    Claim(Claim),
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Scan {
    pub storage: StorageId,
    /// As EXPLAIN shows it: `orders o`.
    pub label: String,
    /// All that the filter or the output needs.
    pub fields: Vec<(ColumnId, Field)>,
    /// Conjuncts. The executor orders them.
    pub filter: Vec<Expr>,
    pub lookup: Option<IndexLookup>,
    /// Without a `lookup`: indexes in which to look up the keys of a join above, if those turn out to be few.
    pub join_indexes: Vec<JoinIndex>,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct JoinIndex {
    pub index: Index,
    /// The first of its key.
    pub column: ColumnId,
    /// With more keys than this, reading the whole table is quicker.
    pub max_keys: u32,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Field {
    Attribute(Attribute),
    /// `int8`, unique within the storage on one segment.
    RowId,
    /// `int4`.
    SegmentId,
}

/// Narrows a scan to some `KeyRange`s. The scan's filter must still hold the whole condition.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct IndexLookup {
    pub index: Index,
    pub ranges: Vec<KeyBounds>,
}

/// Expressions of the key columns' types, though of any length or scale, that read no column.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct KeyBounds {
    pub prefix: Vec<Expr>,
    pub low: Option<Expr>,
    pub high: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Source {
    /// The client's `COPY FROM STDIN` stream. The names are for error messages.
    Copy { options: CopyOptions, table: String, column_names: Vec<String> },
    /// A relation that the master makes from its own state, at these positions of its columns.
    System { relation: Oid, positions: Vec<u32> },
    /// Each segment reads its share of the files.
    External(Box<ExternalScan>),
}

/// A hash join or, with no keys, a nested loop.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub keys: Vec<JoinKey>,
    /// Must also be true of a pair.
    pub residual: Option<Expr>,
}

/// Both sides have one type. Numerics of different scales are slower.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct JoinKey {
    pub probe: Expr,
    pub build: Expr,
    pub nulls_equal: bool,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum JoinKind {
    Inner,
    /// Also returns probe rows that have no match.
    Left,
    /// Also returns build rows that have no match.
    Right,
    Full,
    /// Like `Left`, but a second match is error 21000.
    Single,
    /// Probe rows that have a match.
    Semi,
    Anti,
    /// Build rows that have a match.
    RightSemi,
    RightAnti,
    /// Each probe row, and a boolean. With no `test` it says whether there is a match. With one, it is the
    /// three-valued OR of `test` over the matches, as `= ANY` needs.
    Mark {
        mark: ColumnId,
        test: Option<Expr>,
    },
    /// A `Mark` with no residual whose test is the equality of the last key: `x IN (SELECT y ...)`. It is NULL
    /// for a row with no match, if among the rows that match the other keys there is any and x or some y is NULL.
    MarkIn {
        mark: ColumnId,
    },
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Aggregate {
    /// To keep a key's id, give the id of the column that it reads.
    pub keys: Vec<(ColumnId, Expr)>,
    pub calls: Vec<(ColumnId, AggregateCall)>,
    pub stage: Stage,
}

/// With no keys, each stage returns exactly one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Stage {
    Whole,
    /// May return a group many times: it flushes instead of growing.
    Partial,
    /// Runs like `Whole`.
    Final,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct TableCall {
    pub function: TableFunctionId,
    pub args: Vec<Expr>,
    pub columns: Vec<Column>,
}

impl Node {
    /// This node and all below it in its slice, parents first. `Report::nodes` has this order.
    pub fn walk(&self) -> impl Iterator<Item = &Node> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            pending.extend(next.inputs.iter().rev());
            Some(next)
        })
    }
}
