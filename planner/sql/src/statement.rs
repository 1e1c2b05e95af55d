//! What binding gives: a statement whose names and types are settled, and all that running it takes.

use damson_catalog::{Catalog, Change};
use damson_plan::logical::Query;
use damson_types::copy::CopyOptions;
use damson_types::ids::{AttributeId, Oid, StorageId};
use damson_types::{Error, Type, scan};

use crate::Command;

#[derive(Clone, Debug)]
pub struct Bound {
    pub statement: Statement,
    /// The command tag without its row count: `SELECT`, `INSERT 0`, `CREATE TABLE`.
    pub tag: &'static str,
    /// `None` if it returns no rows, and for a `Command`.
    pub columns: Option<Vec<ResultColumn>>,
    pub parameters: Vec<Type>,
    /// To take before it runs. If the catalog has changed by then, bind again.
    pub locks: Vec<(Oid, LockMode)>,
    pub notices: Vec<Error>,
    /// Whether a read-only transaction must refuse it.
    pub writes: bool,
}

#[derive(Clone, Debug)]
pub enum Statement {
    /// `SELECT`, `INSERT`, `UPDATE`, `DELETE` or `MERGE`.
    Query(Query),
    Ddl(Ddl),
    /// Its query inserts the rows of a `Source::Copy`.
    CopyFrom(Copy),
    CopyTo(Copy),
    /// `arguments` returns one row: a value for each of the procedure's input arguments.
    Call {
        procedure: Oid,
        arguments: Query,
    },
    /// `LOCK TABLE`, which only takes `Bound::locks`.
    Lock {
        nowait: bool,
    },
    /// `VACUUM`, `ANALYZE` or both, on tables that have storage.
    Maintain {
        tables: Vec<Oid>,
        vacuum: bool,
        analyze: bool,
    },
    Command(Command),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResultColumn {
    pub name: String,
    pub ty: Type,
    /// The relation and column that it plainly copies.
    pub origin: Option<(Oid, AttributeId)>,
}

/// Apply `changes` to the transaction's catalog, then run `steps` in order, each as a statement of its own.
#[derive(Clone, Debug, Default)]
pub struct Ddl {
    pub changes: Vec<Change>,
    pub steps: Vec<Step>,
    /// The role to run the steps as, if not the user. A table's owner must not borrow its maintainer's privileges.
    pub role: Option<Oid>,
}

/// Plan a step's query with the step's catalog.
#[derive(Clone, Debug)]
pub enum Step {
    /// Fills a table. If `counted`, its row count ends the command tag.
    Write {
        query: Query,
        catalog: Catalog,
        counted: bool,
    },
    /// Fails with `error` if the query returns a row.
    Verify {
        query: Query,
        catalog: Catalog,
        error: Error,
    },
    /// Indexes the rows that a storage already has.
    BuildIndex {
        storage: StorageId,
        index: scan::Index,
    },
    Move(Box<Move>),
}

/// Moves a table's rows to new segments while others write to it. Each query has one parameter, an `int4`: the
/// number of segments that `old_map` has.
#[derive(Clone, Debug)]
pub struct Move {
    /// The table and its partitions, parents first.
    pub tables: Vec<Oid>,
    pub old_map: u32,
    /// In it they have one more column, in which a copy names its original.
    pub catalog: Catalog,
    /// On that column. No catalog has it.
    pub index: scan::Index,
    /// Returns the table's oid and the name of each row that should move.
    pub list: Query,
    /// Stores copies of those rows where they belong.
    pub copy: Query,
    /// Deletes the originals. `None` if their whole storage is dropped.
    pub remove: Option<Query>,
}

#[derive(Clone, Debug)]
pub struct Copy {
    pub query: Query,
    pub options: CopyOptions,
    pub column_names: Vec<String>,
    /// A file on the master, which the user may use. `None` for the client's stream.
    pub file: Option<String>,
}

/// PostgreSQL's table locks, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LockMode {
    AccessShare,
    RowShare,
    RowExclusive,
    ShareUpdateExclusive,
    Share,
    ShareRowExclusive,
    Exclusive,
    AccessExclusive,
}
