//! Databases, tables, functions, roles and statistics as immutable values.
//!
//! A [`Catalog`] is a snapshot: a clone shares everything, and a change copies only its path. DDL is a
//! list of [`Change`]s, which a transaction applies to the newest catalog when it commits.

mod catalog;
mod change;
mod definition;
mod function;
mod names;
mod object;
mod partition;
mod privilege;
mod role;
mod sql;
mod table;
#[cfg(test)]
mod tests;

pub use catalog::Catalog;
pub use change::{Change, FORMAT_VERSION, Stored};
pub use damson_types::text::{quote_identifier, quote_literal};
pub use definition::{Writer, bound_literal};
pub use function::{Argument, ArgumentMode, Function, Language, Volatility};
pub use names::{RESERVED, SearchPath, is_reserved};
pub use object::{
    Database, DefaultGrants, Definition, Dependency, DependencyKind, Namespace, Object, Sequence, View, oids,
};
pub use partition::{Bound, Partition, Partitioning, RangeDatum, Strategy, compare_keys};
pub use privilege::{Grant, ObjectClass, Privileges};
pub use role::{Membership, ResourceGroup, Role, RoleSetting};
pub use sql::{Reference, Referent, Sql};
pub use table::{
    Column, ColumnDefault, Constraint, ConstraintKind, External, Index, IndexConstraint, IndexKey, IndexPart,
    OnCommit, Policy, REPLICA_KEY, Table, TableKind,
};
