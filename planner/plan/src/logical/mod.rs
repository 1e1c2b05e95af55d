//! What a statement means, before anything is decided about how or where it runs.
//!
//! Each `ColumnId` is defined by exactly one node. A node has the columns that it defines and, unless it says
//! otherwise, all of its inputs': the optimizer drops the unused ones. Expressions within a join's right input
//! may read the columns of its left input, at any depth. That is how subqueries and `LATERAL` are written.

mod change;

use std::sync::Arc;

use damson_catalog::Object;
use damson_expr::aggregate::AggregateCall;
use damson_expr::{Expr, SortKey};
use damson_types::ids::ColumnId;

pub use self::change::{Action, ActionKind, OnConflict, RowIdentity, Upsert, Write};
pub use crate::sliced::{Column, Source, TableCall};
use crate::window::Window;

#[derive(Clone, Debug)]
pub struct Query {
    pub root: Node,
    /// What the client gets. A column may repeat. Empty for a write without `RETURNING`.
    pub output: Vec<Column>,
    /// The `WITH` queries of every nesting level. Each reads only earlier ones. One may be correlated.
    pub ctes: Vec<Cte>,
    pub ids: ColumnIds,
    /// How many parameters the client has.
    pub parameter_count: u32,
}

/// Hands out column ids.
#[derive(Clone, Debug, Default)]
pub struct ColumnIds {
    next: u32,
}

impl ColumnIds {
    pub fn fresh(&mut self) -> ColumnId {
        self.next += 1;
        ColumnId(self.next - 1)
    }

    pub fn column(&mut self, ty: damson_types::Type) -> Column {
        Column { id: self.fresh(), ty }
    }

    /// All ids so far are below this.
    pub fn count(&self) -> usize {
        self.next as usize
    }
}

/// One that writes runs once even if nothing reads it.
#[derive(Clone, Debug)]
pub struct Cte {
    pub body: Node,
    pub output: Vec<Column>,
    /// `MATERIALIZED` or `NOT MATERIALIZED`, if the query says so.
    pub materialized: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub operator: Operator,
    pub inputs: Vec<Node>,
}

#[derive(Clone, Debug)]
pub enum Operator {
    Scan(Scan),
    /// A system relation or a `COPY` stream. Defines `columns` by position.
    Source {
        source: Source,
        label: String,
        columns: Vec<Column>,
    },
    /// The expressions have the columns' types.
    Values {
        columns: Vec<Column>,
        rows: Vec<Vec<Expr>>,
    },
    /// Reads `Query::ctes[cte]`. Defines fresh `columns`, one for each of its output.
    CteScan {
        cte: usize,
        columns: Vec<Column>,
    },
    Filter(Expr),
    /// Adds columns. Each expression reads only the input.
    Project(Vec<(ColumnId, Expr)>),
    /// Inputs: left, right.
    Join {
        kind: JoinKind,
        condition: Expr,
    },
    Aggregate(Aggregate),
    /// Its aggregates need not be decomposed.
    Window(Window),
    /// The order lasts through `Project`, `Filter`, `Expand`, `Limit` and `Lock`.
    Sort(Vec<SortKey>),
    /// `offset` and `count` are `int8`; NULL means none. For `WITH TIES`, `ties` repeats the input's order.
    Limit {
        offset: Option<Expr>,
        count: Option<Expr>,
        ties: Vec<SortKey>,
    },
    /// Of the rows with equal `keys`, the first by `order`. It promises no order: put a `Sort` above it.
    DistinctOn {
        keys: Vec<Expr>,
        order: Vec<SortKey>,
    },
    /// Two inputs, or any number for a union.
    SetOperation {
        kind: SetKind,
        all: bool,
        mapping: Mapping,
    },
    /// Each input row once for each row of its functions, which advance together. For a function in `FROM`,
    /// the input is `Node::unit()`.
    Expand {
        calls: Vec<TableCall>,
        ordinality: Option<ColumnId>,
    },
    /// Inputs: start, then step. `work_table` is any number that no other `Recursive` of the query has.
    Recursive {
        work_table: u32,
        distinct: bool,
        mapping: Mapping,
    },
    /// The previous round. Defines fresh `columns`, one for each of its `Recursive`'s.
    WorkTable {
        work_table: u32,
        columns: Vec<Column>,
    },
    /// Adds an `int8` column that differs in every row.
    Number(ColumnId),
    /// `FOR UPDATE` of one scanned table. Put it above the `Limit`.
    Lock {
        table: Arc<Object>,
        identity: RowIdentity,
    },
    Write(Box<Write>),
}

/// Reads a table, with all its partitions.
#[derive(Clone, Debug)]
pub struct Scan {
    pub table: Arc<Object>,
    pub alias: Option<String>,
    pub fields: Vec<(ColumnId, Field)>,
    /// Set for the target of a `Write` or a `Lock`.
    pub identity: Option<RowIdentity>,
    pub sample: Option<Box<Sample>>,
    /// `gp_dist_random`: reads each segment's copy of a replicated table.
    pub every_copy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    /// A place in the table's list of columns.
    Column(usize),
    /// `int8`, unique within one partition on one segment.
    RowId,
    /// `int4`.
    SegmentId,
    /// The oid of the table or partition that holds the row.
    TableOid,
}

/// `TABLESAMPLE`. Both are `float8`.
#[derive(Clone, Debug)]
pub struct Sample {
    pub percent: Expr,
    pub seed: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    /// Its right input may not read the left's columns. Nor may that of `Full`.
    Right,
    Full,
    /// A scalar subquery: like `Left`, but a second match is error 21000.
    Single,
    /// Left rows that have a match. Has only the left's columns, like `Anti`.
    Semi,
    Anti,
    /// Has the left's columns and a boolean. With no `test` that is `EXISTS`. With one, it is the three-valued
    /// OR of `test` over the matches, as in `= ANY`. `ALL` is the negation of a mark whose test is negated.
    /// The optimizer turns a filter on a mark into `Semi` or `Anti`.
    Mark {
        mark: ColumnId,
        test: Option<Expr>,
    },
}

/// Has only the columns that it defines. With keys and no calls it is `DISTINCT`.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub keys: Vec<(ColumnId, Expr)>,
    /// They need not be decomposed.
    pub calls: Vec<(ColumnId, AggregateCall)>,
    pub sets: Option<GroupingSets>,
}

#[derive(Clone, Debug)]
pub struct GroupingSets {
    /// Each lists places in `Aggregate::keys`. Keys outside a row's set are NULL.
    pub sets: Vec<Vec<usize>>,
    /// Defines an `int4` column: the place in `sets` of each row's set. `GROUPING()` is a `CASE` on it.
    pub index: ColumnId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetKind {
    Union,
    Intersect,
    Except,
}

/// How inputs line up. The node has only `columns`.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub columns: Vec<Column>,
    /// For each input, an expression for each column, of that column's type.
    pub inputs: Vec<Vec<Expr>>,
}

impl Column {
    pub fn expr(&self) -> Expr {
        Expr::column(self.id, self.ty.clone())
    }
}

impl Node {
    pub fn leaf(operator: Operator) -> Node {
        Node { operator, inputs: vec![] }
    }

    /// One row with no columns.
    pub fn unit() -> Node {
        Node::leaf(Operator::Values { columns: vec![], rows: vec![vec![]] })
    }

    /// Makes this node the only input of `operator`.
    pub fn then(self, operator: Operator) -> Node {
        Node { operator, inputs: vec![self] }
    }

    pub fn filter(self, condition: Expr) -> Node {
        if condition == Expr::boolean(true) { self } else { self.then(Operator::Filter(condition)) }
    }

    pub fn project(self, columns: Vec<(ColumnId, Expr)>) -> Node {
        if columns.is_empty() { self } else { self.then(Operator::Project(columns)) }
    }

    pub fn join(self, kind: JoinKind, right: Node, condition: Expr) -> Node {
        Node { operator: Operator::Join { kind, condition }, inputs: vec![self, right] }
    }
}

impl Default for Node {
    fn default() -> Node {
        Node::leaf(Operator::Values { columns: vec![], rows: vec![] })
    }
}
