//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`, as one operator.

use std::sync::Arc;

use damson_catalog::Object;
use damson_expr::Expr;
use damson_types::Type;
use damson_types::ids::{ColumnId, IndexId};

use super::{Column, ColumnIds, Scan};
use crate::write::Check;

/// Applies to each input row the first action whose condition holds. Returns the rows that it changed: the
/// input's columns and `row`. `RETURNING` is a `Project` above it.
///
/// | Statement | Input | Actions |
/// | --- | --- | --- |
/// | `INSERT`, `COPY` | the new rows | one `Insert` |
/// | `UPDATE`, `DELETE` | the target's scan, joined and filtered | one `Update` or `Delete` |
/// | `MERGE` | the source, left-joined to the target's scan | one for each `WHEN`, using `RowIdentity::matched` |
///
/// The optimizer adds the checks for `NOT NULL` and for partition bounds.
#[derive(Clone, Debug)]
pub struct Write {
    pub table: Arc<Object>,
    /// That of the target's scan. `None` for `INSERT`.
    pub identity: Option<RowIdentity>,
    pub actions: Vec<Action>,
    /// Defines the row as stored: one for each of the table's columns. Empty if no action stores a row.
    pub row: Vec<Column>,
    /// `CHECK` constraints, which read `row`.
    pub checks: Vec<Check>,
    pub on_conflict: Option<OnConflict>,
    /// Whether it is an error to reach one target row twice, as in `MERGE`. Otherwise the first wins.
    pub once_only: bool,
    /// Whether its rows count toward the command tag: not within `WITH`.
    pub counted: bool,
}

#[derive(Clone, Debug)]
pub struct Action {
    pub when: Option<Expr>,
    pub kind: ActionKind,
}

/// The lists have an expression for each of `Write::row`, of its type, defaults and unchanged columns included.
#[derive(Clone, Debug)]
pub enum ActionKind {
    Insert(Vec<Expr>),
    Update(Vec<Expr>),
    Delete,
    Nothing,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a statement has one, inside a box")]
pub enum OnConflict {
    /// Skips rows that break one of these unique indexes of the table.
    Nothing(Vec<IndexId>),
    Update(Upsert),
}

/// `ON CONFLICT DO UPDATE`. Its expressions read `existing` and `excluded`.
#[derive(Clone, Debug)]
pub struct Upsert {
    /// The unique key, as places in the table's columns.
    pub key: Vec<usize>,
    /// Has an identity, and a field for each column.
    pub existing: Scan,
    /// Defines the row that the `Insert` action proposes.
    pub excluded: Vec<Column>,
    pub when: Option<Expr>,
    pub values: Vec<Expr>,
}

/// Columns that a scan defines so that its rows can be found again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowIdentity {
    pub row_id: ColumnId,
    pub segment: ColumnId,
    /// The `int4` place of the row's partition among the table's leaves.
    pub partition: ColumnId,
    /// What the copies of a replicated table's row have in common.
    pub copy_key: ColumnId,
}

impl RowIdentity {
    pub fn new(ids: &mut ColumnIds) -> RowIdentity {
        RowIdentity {
            row_id: ids.fresh(),
            segment: ids.fresh(),
            partition: ids.fresh(),
            copy_key: ids.fresh(),
        }
    }

    /// Whether an outer join found a row of this scan.
    pub fn matched(&self) -> Expr {
        Expr::column(self.row_id, Type::Int8).null_test().negated()
    }
}
