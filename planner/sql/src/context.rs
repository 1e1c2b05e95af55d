//! What binding knows of the session.

use damson_catalog::{Catalog, SearchPath};
use damson_expr::Settings;
use damson_types::ids::{IndexId, Oid, StorageId};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// With the transaction's own changes.
    pub catalog: &'a Catalog,
    /// The current role, whose privileges are checked.
    pub role: Oid,
    /// Names the session's temporary schema, as in `Catalog::search_path`.
    pub session: u32,
    /// Resolved against `catalog`.
    pub path: &'a SearchPath,
    /// For the values that DDL computes: partition bounds, and the defaults of added columns.
    pub settings: &'a Settings,
    /// The version of the bucket map for new tables.
    pub map_version: u32,
    /// How many segments that map has.
    pub segments: u16,
    /// The names that stand for parameters, within a function. A later one hides an earlier.
    pub variables: &'a [Variable],
    pub name_conflict: NameConflict,
    /// The setting of that name.
    pub check_function_bodies: bool,
    pub supplier: &'a dyn Supplier,
}

/// A function's argument or variable. It takes the type of its parameter, whose fields can be named too.
#[derive(Clone, Debug)]
pub struct Variable {
    /// The function's name or the block's label, which may qualify it.
    pub block: Option<String>,
    pub name: String,
    /// Counted from 0.
    pub parameter: u32,
}

/// What a name means that is both a variable's and a column's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NameConflict {
    #[default]
    UseColumn,
    UseVariable,
    Error,
}

/// What DDL needs and a pure function cannot make. No id is ever given twice.
pub trait Supplier {
    fn oid(&self) -> Oid;

    fn storage(&self) -> StorageId;

    fn index(&self) -> IndexId;

    /// A SCRAM verifier with a fresh salt.
    fn password_verifier(&self, password: &str) -> String;
}
