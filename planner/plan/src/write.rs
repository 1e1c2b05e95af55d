//! The two operators that change tables. Both pass rows on, for `RETURNING` or the next write.
//!
//! Rows for which `when` is not true pass through untouched. A slice that writes reads all its input,
//! even if nobody reads its output.

use damson_expr::Expr;
use damson_types::Error;
use damson_types::copy::ExternalTable;
use damson_types::ids::{ColumnId, IndexId, StorageId};
use damson_types::scan::{Attribute, Index};

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Insert {
    /// One table, or the partitions of one.
    pub targets: Vec<Target>,
    /// An `int4` place in `targets`. Not needed for one target.
    pub route: Option<Expr>,
    /// The column to store in each of a target's attributes.
    pub values: Vec<ColumnId>,
    pub when: Option<Expr>,
    pub checks: Vec<Check>,
    /// Drops rows that would break one of these unique indexes, as `ON CONFLICT DO NOTHING` does.
    pub skip_conflicts: Vec<IndexId>,
    /// Whether the stored rows count toward the command tag.
    pub counted: bool,
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Target {
    pub storage: StorageId,
    pub name: String,
    pub attributes: Vec<Attribute>,
    pub indexes: Vec<Index>,
    /// For `ON CONFLICT DO UPDATE`: a conflict in one of these indexes is 40001 if another transaction stored
    /// the key after the snapshot, and 21000 if this statement did.
    pub retry_conflicts: Vec<IndexId>,
    /// Set if the rows go to files, and not to `storage`.
    pub external: Option<Box<ExternalTable>>,
}

/// A row for which `condition` is false, not NULL, fails the statement.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Check {
    pub condition: Expr,
    pub error: Error,
}

/// Deletes or locks rows by id, on the segment that holds them.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Claim {
    pub action: ClaimAction,
    pub storages: Vec<StorageId>,
    pub name: String,
    /// An `int4` place in `storages`. Not needed for one.
    pub route: Option<Expr>,
    pub row_id: ColumnId,
    pub when: Option<Expr>,
    /// The error for a row that this statement has already deleted. With none, such a row is dropped.
    pub repeated: Option<Error>,
    pub counted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum ClaimAction {
    Delete,
    Lock,
}
