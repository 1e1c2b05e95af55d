//! Tables, with their columns, constraints, indexes and distribution.

use damson_types::copy::RejectLimit;
use damson_types::ids::{AttributeId, IndexId, Oid, StorageId};
use damson_types::scan::Attribute;
use damson_types::{Type, Value};
use serde::{Deserialize, Serialize};

use crate::{Dependency, DependencyKind, Grant, Partition, Partitioning, Sql};

/// The hidden `uuid` column of a replicated table, which names a row alike on every segment.
pub const REPLICA_KEY: AttributeId = AttributeId(0);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub kind: TableKind,
    /// Without dropped columns and `REPLICA_KEY`.
    pub columns: Vec<Column>,
    /// The highest id that a column has had.
    pub last_attribute: AttributeId,
    /// Holds no rows if the table is partitioned or external.
    pub storage: StorageId,
    pub policy: Policy,
    /// The version of the bucket map that placed the rows.
    pub map_version: u32,
    /// Primary keys and unique constraints are not here: they are indexes.
    pub constraints: Vec<Constraint>,
    /// Set if the table is partitioned. A partition has its parent's column names, types and policy, but
    /// its own attribute ids and column order.
    pub partitioning: Option<Partitioning>,
    /// Set if the table is a partition.
    pub partition: Option<Partition>,
    pub on_commit: OnCommit,
    /// `WITH (...)`: kept to be shown, and of no effect.
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TableKind {
    Plain,
    Materialized { query: Sql, populated: bool },
    External(External),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Policy {
    Hashed(Vec<AttributeId>),
    Random,
    Replicated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnCommit {
    PreserveRows,
    DeleteRows,
    Drop,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct External {
    pub writable: bool,
    pub locations: Vec<String>,
    /// `text`, `csv` or `parquet`.
    pub format: String,
    /// With the names that `COPY` gives them, `encoding` included.
    pub options: Vec<(String, String)>,
    pub reject_limit: Option<RejectLimit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Counted from 1. It is also PostgreSQL's `attnum`.
    pub id: AttributeId,
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    pub default: Option<ColumnDefault>,
    /// Its value in rows that were written before it was added.
    pub missing: Value,
    pub comment: Option<String>,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnDefault {
    Expression {
        oid: Oid,
        sql: Sql,
    },
    /// `GENERATED ALWAYS AS (...) STORED`.
    Generated {
        oid: Oid,
        sql: Sql,
    },
    Identity {
        always: bool,
        sequence: Oid,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    pub oid: Oid,
    pub name: String,
    pub kind: ConstraintKind,
    /// False after `NOT VALID`: older rows may break it.
    pub validated: bool,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConstraintKind {
    Check(Sql),
    /// Recorded, and neither enforced nor trusted. The actions are `pg_constraint`'s letters.
    ForeignKey {
        columns: Vec<AttributeId>,
        table: Oid,
        referenced: Vec<AttributeId>,
        on_update: char,
        on_delete: char,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub table: Oid,
    /// `None` if segments hold nothing: the table is partitioned, or the index is partial or on expressions.
    pub storage: Option<IndexId>,
    pub keys: Vec<IndexKey>,
    pub include: Vec<AttributeId>,
    pub predicate: Option<Sql>,
    pub unique: bool,
    /// The constraint has the index's name.
    pub constraint: Option<IndexConstraint>,
    /// The index of the partitioned table that this one is a part of.
    pub parent: Option<Oid>,
    /// As written after `USING`. Every index is ordered.
    pub method: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexConstraint {
    pub oid: Oid,
    pub primary: bool,
    pub comment: Option<String>,
}

/// The direction is kept to be shown: segments store every key ascending.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexKey {
    pub part: IndexPart,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum IndexPart {
    Column(AttributeId),
    Expression(Sql),
}

impl Column {
    pub fn new(id: AttributeId, name: impl Into<String>, ty: Type) -> Column {
        let (name, missing) = (name.into(), Value::Null);
        Column { id, name, ty, not_null: false, default: None, missing, comment: None, grants: vec![] }
    }

    /// Plain columns, numbered from 1.
    pub fn list<Name: Into<String>>(columns: impl IntoIterator<Item = (Name, Type)>) -> Vec<Column> {
        columns.into_iter().zip(1..).map(|((name, ty), id)| Column::new(AttributeId(id), name, ty)).collect()
    }

    pub fn attribute(&self) -> Attribute {
        Attribute { id: self.id, ty: self.ty.clone(), missing: self.missing.clone() }
    }
}

impl Table {
    pub fn new(columns: Vec<Column>, storage: StorageId, policy: Policy, map_version: u32) -> Table {
        Table {
            kind: TableKind::Plain,
            last_attribute: columns.iter().map(|column| column.id).max().unwrap_or_default(),
            columns,
            storage,
            policy,
            map_version,
            constraints: vec![],
            partitioning: None,
            partition: None,
            on_commit: OnCommit::PreserveRows,
            options: vec![],
        }
    }

    pub fn column(&self, id: AttributeId) -> Option<&Column> {
        self.position(id).map(|position| &self.columns[position])
    }

    /// A column's place in `columns`, which are in the order of their ids.
    pub fn position(&self, id: AttributeId) -> Option<usize> {
        self.columns.binary_search_by_key(&id, |column| column.id).ok()
    }

    pub fn column_named(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Whether segments keep rows under `storage`.
    pub fn is_stored(&self) -> bool {
        self.partitioning.is_none() && !matches!(self.kind, TableKind::External(_))
    }

    pub fn replica_key(&self) -> Option<Attribute> {
        let key = Attribute { id: REPLICA_KEY, ty: Type::Uuid, missing: Value::Null };
        (self.policy == Policy::Replicated).then_some(key)
    }

    /// All that a segment stores: the columns, then the replica key if there is one.
    pub fn attributes(&self) -> Vec<Attribute> {
        self.columns.iter().map(Column::attribute).chain(self.replica_key()).collect()
    }

    pub(crate) fn add_requirements(&self, needed: &mut Vec<Dependency>) {
        needed.extend(self.partition.as_ref().map(|partition| Dependency::automatic(partition.parent)));
        if let TableKind::Materialized { query, .. } = &self.kind {
            query.add_requirements(needed);
        }
        self.columns.iter().for_each(|column| needed.extend(column.requirements()));
        self.constraints.iter().for_each(|constraint| needed.extend(constraint.requirements()));
    }
}

impl Column {
    /// What its default needs.
    pub fn requirements(&self) -> Vec<Dependency> {
        let mut needed = vec![];
        match &self.default {
            Some(ColumnDefault::Expression { sql, .. } | ColumnDefault::Generated { sql, .. }) => {
                sql.add_requirements(&mut needed)
            }
            Some(ColumnDefault::Identity { sequence, .. }) => needed.push(Dependency::normal(*sequence)),
            None => {}
        }
        needed
    }
}

impl Constraint {
    pub fn requirements(&self) -> Vec<Dependency> {
        let mut needed = vec![];
        match &self.kind {
            ConstraintKind::Check(sql) => sql.add_requirements(&mut needed),
            ConstraintKind::ForeignKey { table, referenced, .. } => {
                needed.extend(referenced.iter().map(|column| Dependency {
                    object: *table,
                    column: Some(*column),
                    kind: DependencyKind::Normal,
                }))
            }
        }
        needed
    }

    /// The columns of its own table that it reads.
    pub fn columns(&self) -> Vec<AttributeId> {
        match &self.kind {
            ConstraintKind::Check(sql) => sql.own_columns(),
            ConstraintKind::ForeignKey { columns, .. } => columns.clone(),
        }
    }
}

impl Index {
    /// The key, unless a part of it is an expression.
    pub fn key_columns(&self) -> Option<Vec<AttributeId>> {
        let column = |key: &IndexKey| if let IndexPart::Column(id) = key.part { Some(id) } else { None };
        self.keys.iter().map(column).collect()
    }

    pub fn is_primary(&self) -> bool {
        self.constraint.as_ref().is_some_and(|constraint| constraint.primary)
    }

    pub(crate) fn add_requirements(&self, needed: &mut Vec<Dependency>) {
        let mut columns = self.include.clone();
        let mut expressions: Vec<&Sql> = self.predicate.iter().collect();
        for key in &self.keys {
            match &key.part {
                IndexPart::Column(id) => columns.push(*id),
                IndexPart::Expression(sql) => expressions.push(sql),
            }
        }
        for sql in expressions {
            sql.add_requirements(needed);
            columns.extend(sql.own_columns());
        }
        let table = Dependency::automatic(self.table);
        needed.push(table);
        needed.extend(columns.into_iter().map(|id| Dependency { column: Some(id), ..table }));
        needed.extend(self.parent.map(Dependency::automatic));
    }
}
