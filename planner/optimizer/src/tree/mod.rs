//! The tree that rewrites work on: logical plans, lowered to fewer and plainer operators.
//!
//! Scoping is as in `damson_plan::logical`. Conditions are lists of conjuncts, and aggregates are decomposed.

mod properties;
mod visit;

use std::sync::Arc;

use damson_catalog::Object;
use damson_expr::aggregate::AggregateCall;
use damson_expr::{Expr, SortKey};
use damson_plan::logical::{Column, ColumnIds, JoinKind, Mapping, RowIdentity, Source, TableCall};
pub use damson_plan::partition::table_of;
use damson_plan::window::Window;
use damson_plan::write::Check;
use damson_types::ids::{ColumnId, IndexId};
use damson_types::{Error, Result, SqlState, Type};

pub use self::properties::rename;
pub use self::visit::{rewrite_call, visit_call, visit_window};

/// A statement's main tree, and those that it reads.
pub struct Forest {
    pub main: Subplan,
    /// Computed once and read by `ReadShared`s.
    pub shared: Vec<Shared>,
    /// Uncorrelated scalar subqueries. Each reads only the parameters of earlier ones.
    pub scalars: Vec<Scalar>,
    pub ids: ColumnIds,
    /// How many parameters the client has. Later ones belong to `scalars`.
    pub client_parameters: u32,
}

#[derive(Clone, Default)]
pub struct Subplan {
    pub root: Node,
    pub output: Vec<Column>,
}

pub struct Shared {
    pub plan: Subplan,
    /// False if trees that come before it may read it, so that it cannot wait to learn which columns they need.
    pub prunable: bool,
}

pub struct Scalar {
    pub plan: Subplan,
    pub first_parameter: u32,
}

#[derive(Debug)]
pub struct Node {
    pub operator: Operator,
    pub inputs: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operator {
    Scan(Scan),
    Source {
        source: Source,
        label: String,
        columns: Vec<Column>,
    },
    Values {
        columns: Vec<Column>,
        rows: Vec<Vec<Expr>>,
    },
    /// Each column comes with the id that it has in the shared plan's output.
    ReadShared {
        shared: usize,
        columns: Vec<(Column, ColumnId)>,
    },
    Filter(Vec<Expr>),
    Project(Vec<(ColumnId, Expr)>),
    /// Never `Right`.
    Join {
        kind: JoinKind,
        condition: Vec<Expr>,
    },
    Aggregate(Aggregate),
    Window(Window),
    Sort(Vec<SortKey>),
    Limit(Limit),
    Union(Mapping),
    Repeat {
        ids: Vec<ColumnId>,
        variants: Vec<Vec<Expr>>,
    },
    Expand {
        calls: Vec<TableCall>,
        ordinality: Option<ColumnId>,
    },
    Recursive {
        work_table: u32,
        distinct: bool,
        mapping: Mapping,
    },
    WorkTable {
        work_table: u32,
        columns: Vec<Column>,
    },
    Number(ColumnId),
    Change(Box<Change>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scan {
    pub object: Arc<Object>,
    pub alias: Option<String>,
    pub fields: Vec<(ColumnId, Field)>,
    pub every_copy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Column(usize),
    RowId,
    SegmentId,
    TableOid,
    /// The place of the row's partition among those that the scan reads.
    Partition,
    ReplicaKey,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aggregate {
    pub keys: Vec<(ColumnId, Expr)>,
    pub calls: Vec<(ColumnId, AggregateCall)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub offset: Option<Expr>,
    pub count: Option<Expr>,
    pub ties: Vec<SortKey>,
}

/// Claims old rows and then stores new ones. It returns all its input but for the rows that it skips.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub object: Arc<Object>,
    pub claims: Option<Claims>,
    pub store: Option<Store>,
    pub counted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claims {
    pub identity: RowIdentity,
    /// The conditions under which a row is only locked, is deleted, and is replaced. False if never.
    pub lock: Expr,
    pub delete: Expr,
    pub replace: Expr,
    pub repeated: Option<Error>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    pub when: Expr,
    pub values: Vec<Expr>,
    /// The row's distribution key.
    pub key: Vec<Expr>,
    /// Whether each new row replaces one on the same segment.
    pub stays: bool,
    /// The place of the row's partition among the table's leaves. `None` if it is that of the row that it replaces.
    pub route: Option<Expr>,
    pub checks: Vec<Check>,
    pub skip_conflicts: Vec<IndexId>,
    /// For `ON CONFLICT DO UPDATE`, the places of the unique key's columns.
    pub upsert_key: Option<Vec<usize>>,
}

/// Stops rewrites that copy trees, which nesting can make grow exponentially.
pub fn check_size(ids: &ColumnIds) -> Result<()> {
    const MAX_COLUMNS: usize = 1_000_000;
    if ids.count() > MAX_COLUMNS {
        let message = format!("the plan needs more than {MAX_COLUMNS} columns");
        return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message));
    }
    Ok(())
}

/// Runs a step of a recursion over a plan, which may be deeper than any fixed stack.
pub fn deep<T>(step: impl FnOnce() -> T) -> T {
    // What is kept spare must be enough to walk an expression, or to drop a whole tree.
    stacker::maybe_grow(16 << 20, 64 << 20, step)
}

impl Scan {
    pub fn field_type(&self, field: Field) -> &Type {
        match field {
            Field::Column(position) => &table_of(&self.object).columns[position].ty,
            Field::RowId => &Type::Int8,
            Field::SegmentId | Field::Partition => &Type::Int4,
            Field::TableOid => &Type::Oid,
            Field::ReplicaKey => &Type::Uuid,
        }
    }

    pub fn id_of(&self, field: Field) -> Option<ColumnId> {
        self.fields.iter().find(|(_, other)| *other == field).map(|(id, _)| *id)
    }

    /// The table's column at this place, if the scan reads it.
    pub fn column_at(&self, place: usize) -> Option<Expr> {
        let field = Field::Column(place);
        self.id_of(field).map(|id| Expr::column(id, self.field_type(field).clone()))
    }
}

impl Clone for Node {
    fn clone(&self) -> Node {
        Node { operator: self.operator.clone(), inputs: deep(|| self.inputs.clone()) }
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Node) -> bool {
        self.operator == other.operator && deep(|| self.inputs == other.inputs)
    }
}

impl Default for Node {
    fn default() -> Node {
        Node::leaf(Operator::Values { columns: vec![], rows: vec![] })
    }
}

impl Node {
    pub fn leaf(operator: Operator) -> Node {
        Node { operator, inputs: vec![] }
    }

    pub fn unit() -> Node {
        Node::leaf(Operator::Values { columns: vec![], rows: vec![vec![]] })
    }

    pub fn then(self, operator: Operator) -> Node {
        Node { operator, inputs: vec![self] }
    }

    pub fn filter(self, condition: Vec<Expr>) -> Node {
        if condition.is_empty() { self } else { self.then(Operator::Filter(condition)) }
    }

    pub fn project(self, columns: Vec<(ColumnId, Expr)>) -> Node {
        if columns.is_empty() { self } else { self.then(Operator::Project(columns)) }
    }

    pub fn join(self, kind: JoinKind, right: Node, condition: Vec<Expr>) -> Node {
        Node { operator: Operator::Join { kind, condition }, inputs: vec![self, right] }
    }

    pub fn take(&mut self) -> Node {
        std::mem::take(self)
    }

    /// This node and all below it, parents first.
    pub fn walk(&self) -> impl Iterator<Item = &Node> {
        let (mut next, mut pending) = (Some(self), vec![]);
        std::iter::from_fn(move || {
            let node = next.take().or_else(|| pending.pop())?;
            next = node.inputs.first();
            pending.extend(node.inputs.iter().skip(1).rev());
            Some(node)
        })
    }

    /// Rewrites this node and all below it, inputs first.
    pub fn rewrite(&mut self, rule: &mut dyn FnMut(&mut Node)) {
        deep(|| self.inputs.iter_mut().for_each(|input| input.rewrite(rule)));
        rule(self);
    }
}
