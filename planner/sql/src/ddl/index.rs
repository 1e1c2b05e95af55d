//! Indexes. A unique one must include the columns that place a row, so that one segment can check it alone.

use std::sync::Arc;

use damson_catalog::{Catalog, Definition, Index, IndexKey, IndexPart, Object, Policy, Table, TableKind};
use damson_types::ids::{AttributeId, Oid};
use damson_types::{Error, Result, SqlState, Type};
use sqlparser::ast;

use super::table::{key_columns, translated_id};
use super::{Editor, table_of};
use crate::bind::{fail, typed, unnested};
use crate::parse::syntax::{CreateIndex, IndexElement, Kind, Name};
use crate::{LockMode, Step};

const MAX_KEY_COLUMNS: usize = 32;

pub fn plain_index(table: Oid, key: &[AttributeId]) -> Index {
    let keys = key
        .iter()
        .map(|id| IndexKey { part: IndexPart::Column(*id), descending: false, nulls_first: false })
        .collect();
    Index {
        table,
        storage: None,
        keys,
        include: vec![],
        predicate: None,
        unique: false,
        constraint: None,
        parent: None,
        method: "btree".into(),
    }
}

fn index_of(object: &Object) -> &Index {
    object.index().expect("the object was checked to be an index")
}

/// An index and its parts on partitions.
pub fn index_tree<'c>(catalog: &'c Catalog, index: &'c Arc<Object>) -> Vec<&'c Arc<Object>> {
    let (mut tree, mut next) = (vec![index], 0);
    while let Some(&parent) = tree.get(next) {
        tree.extend(
            catalog
                .dependents(parent.oid)
                .filter(|part| part.index().is_some_and(|part| part.parent == Some(parent.oid))),
        );
        next += 1;
    }
    tree
}

impl Editor<'_, '_> {
    pub(super) fn create_index(&mut self, create: &CreateIndex) -> Result<()> {
        let CreateIndex { name, if_not_exists, table, only, unique, method, keys, include, predicate } =
            create;
        let object = self.relation(table)?;
        self.require_owner(&object)?;
        if object.table().is_none_or(|table| matches!(table.kind, TableKind::External(_))) {
            return fail(
                SqlState::WRONG_OBJECT_TYPE,
                format!("cannot create index on relation \"{}\"", object.name),
            );
        }
        self.lock_tree(&object, LockMode::Share);
        if let Some(name) = name
            && !self.is_free(&self.get(object.parent), name, *if_not_exists)?
        {
            return Ok(());
        }
        match method.as_str() {
            "btree" => {}
            "hash" | "bitmap" | "brin" if !unique => {}
            _ => {
                return Err(Error::unsupported(format!(
                    "{}index of access method \"{method}\"",
                    if *unique { "a unique " } else { "an " }
                )));
            }
        }
        let keys = keys.iter().map(|key| self.index_key(&object, key)).collect::<Result<_>>()?;
        let predicate = predicate.as_ref().map(|predicate| {
            let (condition, sql) = self.own_expression(&object, predicate, "index predicates")?;
            self.require_immutable(&typed(condition, &Type::Bool, "WHERE")?, "index predicate").map(|()| sql)
        });
        let (predicate, include) =
            (predicate.transpose()?, key_columns(table_of(&object), include, "INCLUDE")?);
        let index = Index {
            keys,
            include,
            predicate,
            unique: *unique,
            method: method.clone(),
            ..plain_index(object.oid, &[])
        };
        if !is_plain(&index) {
            if *unique {
                return Err(Error::unsupported("a unique index that is partial or on expressions"));
            }
            self.notice("an index that is partial or on expressions is recorded, but not built");
        }
        self.add_index(name.as_deref(), index, !only).map(drop)
    }

    fn index_key(&mut self, object: &Object, element: &IndexElement) -> Result<IndexKey> {
        let (value, sql) = self.own_expression(object, &element.expression, "index expressions")?;
        self.require_immutable(&value, "index expression")?;
        if !value.ty.is_ordered() {
            return fail(
                SqlState::UNDEFINED_OBJECT,
                format!("data type {} has no default operator class for an index", value.ty.name()),
            );
        }
        let written = match unnested(&element.expression.tree) {
            ast::Expr::Collate { expr, .. } => unnested(expr),
            other => other,
        };
        let part = match (written, sql.own_columns().as_slice()) {
            (ast::Expr::Identifier(_), [id]) => IndexPart::Column(*id),
            _ => IndexPart::Expression(sql),
        };
        Ok(IndexKey { part, descending: element.descending, nulls_first: element.nulls_first })
    }

    /// Names, checks and builds an index. With `recurse`, each partition gets a part of it.
    pub(super) fn add_index(
        &mut self,
        name: Option<&str>,
        mut index: Index,
        recurse: bool,
    ) -> Result<Arc<Object>> {
        if index.keys.len() > MAX_KEY_COLUMNS {
            return fail(
                SqlState::TOO_MANY_COLUMNS,
                format!("cannot use more than {MAX_KEY_COLUMNS} columns in an index"),
            );
        }
        self.prepare_primary(&index)?;
        let owner = self.get(index.table);
        let table = table_of(&owner);
        check_unique(table, &index)?;
        let name = name.map_or_else(|| self.index_name(&owner, &index), str::to_owned);
        index.storage = (table.is_stored() && is_plain(&index)).then(|| self.context.supplier.index());
        let object = Object::new(
            self.context.supplier.oid(),
            name,
            owner.parent,
            owner.owner,
            Definition::Index(index),
        );
        let object = self.put(Object { temporary: owner.temporary, ..object })?;
        if let Some(index) = self.catalog.stored_index(&object).filter(|_| !self.is_new(&owner)) {
            self.ddl.steps.push(Step::BuildIndex { storage: table.storage, index });
        }
        for partition in self
            .catalog
            .partitions(owner.oid)
            .filter(|_| recurse)
            .map(|partition| partition.oid)
            .collect::<Vec<_>>()
        {
            self.inherit_index(&object, partition)?;
        }
        Ok(object)
    }

    /// A table has one primary key, whose columns are `NOT NULL`.
    pub(super) fn prepare_primary(&mut self, index: &Index) -> Result<()> {
        if !index.is_primary() {
            return Ok(());
        }
        let object = self.get(index.table);
        if self.catalog.indexes(object.oid).any(|other| index_of(other).is_primary()) {
            return fail(
                SqlState::INVALID_TABLE_DEFINITION,
                format!("multiple primary keys for table \"{}\" are not allowed", object.name),
            );
        }
        for column in index
            .key_columns()
            .iter()
            .flatten()
            .filter_map(|id| table_of(&object).column(*id))
            .filter(|column| !column.not_null)
        {
            self.tree(object.oid)
                .iter()
                .try_for_each(|member| self.set_not_null(member.oid, &column.name, true))?;
        }
        Ok(())
    }

    fn index_name(&self, owner: &Object, index: &Index) -> String {
        let part_name = |key: &IndexKey| match &key.part {
            IndexPart::Column(id) => table_of(owner).column(*id).map_or("", |column| &column.name),
            IndexPart::Expression(_) => "expr",
        };
        let columns = index.keys.iter().map(part_name).collect::<Vec<_>>().join("_");
        match &index.constraint {
            Some(constraint) if constraint.primary => {
                self.relation_name(owner.parent, &owner.name, "", "pkey")
            }
            Some(_) => self.relation_name(owner.parent, &owner.name, &columns, "key"),
            None => self.relation_name(owner.parent, &owner.name, &columns, "idx"),
        }
    }

    /// The same index on another table that has its table's column names.
    fn translated(&self, source: &Object, to: Oid) -> Index {
        let mut index = index_of(source).clone();
        let (from, to) = (self.get(index.table), self.get(to));
        let id = |id: &mut AttributeId| *id = translated_id(*id, table_of(&from), table_of(&to));
        for key in &mut index.keys {
            match &mut key.part {
                IndexPart::Column(column) => id(column),
                IndexPart::Expression(sql) => *sql = sql.translated(from.columns(), to.columns()),
            }
        }
        index.include.iter_mut().for_each(id);
        index.predicate = index.predicate.map(|sql| sql.translated(from.columns(), to.columns()));
        Index { table: to.oid, ..index }
    }

    pub(super) fn copy_index(&mut self, source: &Object, to: Oid, parent: Option<Oid>) -> Result<()> {
        let index = self.translated(source, to);
        let constraint =
            index.constraint.as_ref().map(|constraint| self.index_constraint(constraint.primary));
        self.add_index(None, Index { constraint, parent, ..index }, true).map(drop)
    }

    /// Makes an equal index of the partition a part of `parent`, or else a new one.
    pub(super) fn inherit_index(&mut self, parent: &Object, partition: Oid) -> Result<()> {
        let wanted = self.translated(parent, partition);
        let equal = self
            .catalog
            .indexes(partition)
            .find(|own| index_of(own).parent.is_none() && is_same(index_of(own), &wanted));
        match equal.map(|own| own.oid) {
            Some(own) => self.set_index_parent(own, Some(parent.oid)),
            None => self.copy_index(parent, partition, Some(parent.oid)),
        }
    }

    pub(super) fn set_index_parent(&mut self, oid: Oid, parent: Option<Oid>) -> Result<()> {
        self.update(oid, |object| object.index_mut().into_iter().for_each(|index| index.parent = parent))
            .map(drop)
    }

    pub(super) fn attach_index(&mut self, parent: &Name, child: &Name) -> Result<()> {
        let (parent, child) = (self.relation(parent)?, self.relation(child)?);
        [&parent, &child]
            .into_iter()
            .try_for_each(|index| Kind::Index.require(index).and_then(|()| self.require_owner(index)))?;
        let partition = self.get(index_of(&child).table);
        self.lock_tree(&partition, LockMode::Share);
        let is_partition = table_of(&partition)
            .partition
            .as_ref()
            .is_some_and(|partition| partition.parent == index_of(&parent).table);
        if !is_partition || !is_same(index_of(&child), &self.translated(&parent, partition.oid)) {
            let message =
                format!("cannot attach index \"{}\" as a partition of index \"{}\"", child.name, parent.name);
            return fail(SqlState::INVALID_OBJECT_DEFINITION, message);
        }
        self.set_index_parent(child.oid, Some(parent.oid))
    }

    /// Indexes never bloat, so there is only the name to check.
    pub(super) fn reindex(&mut self, name: Option<&Name>) -> Result<()> {
        name.map_or(Ok(()), |name| self.require_owner(&*self.relation(name)?))
    }

    pub(super) fn check_unique_indexes(&self, object: &Object) -> Result<()> {
        self.catalog.indexes(object.oid).try_for_each(|index| check_unique(table_of(object), index_of(index)))
    }
}

fn is_plain(index: &Index) -> bool {
    index.predicate.is_none() && index.key_columns().is_some()
}

fn is_same(one: &Index, other: &Index) -> bool {
    (&one.keys, &one.predicate, one.unique, one.is_primary())
        == (&other.keys, &other.predicate, other.unique, other.is_primary())
}

fn check_unique(table: &Table, index: &Index) -> Result<()> {
    let Some(key) = index.key_columns().filter(|_| index.unique) else { return Ok(()) };
    let covers = |columns: &[AttributeId]| columns.iter().all(|id| key.contains(id));
    let problem = match &table.policy {
        Policy::Random => "a randomly distributed table cannot have a unique key",
        Policy::Hashed(columns) if !covers(columns) => {
            "a unique key must include every column of the distribution key"
        }
        _ if table.partitioning.as_ref().is_some_and(|partitioning| !covers(&partitioning.keys)) => {
            return fail(
                SqlState::FEATURE_NOT_SUPPORTED,
                "unique constraint on partitioned table must include all partitioning columns",
            );
        }
        _ => return Ok(()),
    };
    let error = Error::new(SqlState::INVALID_TABLE_DEFINITION, problem);
    Err(error.hint("Distribute the table by columns of the key, or make it DISTRIBUTED REPLICATED."))
}
