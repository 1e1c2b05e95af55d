//! `CREATE TABLE`, in all its forms but `AS`.

use std::sync::Arc;

use damson_catalog::{
    Column, ColumnDefault, ConstraintKind, Definition, External, Object, OnCommit, Policy, Privileges, Table,
    TableKind,
};
use damson_types::copy::{ExternalTable, OptionValue};
use damson_types::ids::AttributeId;
use damson_types::{Error, Result, SqlState, Type, Value};

use super::Editor;
use crate::LockMode;
use crate::bind::fail;
use crate::parse::syntax::{self, CreateTable, Distribution, Including, Rule, Storage, TableElement};

const MAX_COLUMNS: usize = 1600;

const HIDDEN_COLUMNS: [&str; 3] = ["tableoid", "gp_segment_id", "ctid"];

/// The storage options of PostgreSQL and Greenplum, but for the `autovacuum_` and `toast.` families.
const OPTIONS: &str = "analyze_hll_non_part_table appendonly appendoptimized blocksize checksum compresslevel compresstype \
    fillfactor log_autovacuum_min_duration oids orientation parallel_workers tablename toast_tuple_target \
    user_catalog_table vacuum_index_cleanup vacuum_truncate";

impl Editor<'_, '_> {
    pub(super) fn create_table(&mut self, create: &CreateTable) -> Result<()> {
        let Some(schema) = self.place(&create.new)? else { return Ok(()) };
        let name = create.new.name.last();
        let object = match &create.partition_of {
            Some((parent, bound)) => {
                self.create_partition_of(&schema, name, parent, bound, &create.storage)?
            }
            None => self.create_root(&schema, create)?,
        };
        let mut columns = vec![];
        for element in &create.elements {
            match element {
                TableElement::Column(column) => columns.push(column),
                TableElement::Like { source, including } => {
                    self.copy_like(object.oid, &self.relation(source)?, *including)?
                }
                TableElement::Constraint(_) | TableElement::Hint => {}
            }
        }
        self.finish_columns(object.oid, &columns)?;
        if let Some(partition_by) = &create.partition_by {
            self.set_partitioning(object.oid, &partition_by.levels[0])?;
        }
        // Foreign keys come last, as one may refer to the table's own key.
        let (foreign, own): (Vec<_>, Vec<_>) =
            constraints(create).partition(|constraint| matches!(constraint.rule, Rule::ForeignKey { .. }));
        for constraint in own.into_iter().chain(foreign) {
            if create.external.is_some() {
                return Err(Error::unsupported("a constraint on an external table"));
            }
            self.add_constraint(object.oid, constraint, false)?;
        }
        create
            .partition_by
            .as_ref()
            .map_or(Ok(()), |by| self.create_classic(object.oid, &by.partitions, &by.levels[1..]))
    }

    fn create_root(&mut self, schema: &Object, create: &CreateTable) -> Result<Arc<Object>> {
        let (mut columns, mut like) = (vec![], None);
        for element in &create.elements {
            match element {
                TableElement::Column(column) => columns.push(Column::new(
                    AttributeId(0),
                    &column.name,
                    column.ty.clone().unwrap_or(Type::Unknown),
                )),
                TableElement::Like { source, including } => {
                    let source = self.relation(source)?;
                    self.catalog.require(self.context.role, &source, Privileges::SELECT)?;
                    self.lock(&source, LockMode::AccessShare);
                    columns.extend(source.columns().iter().map(|column| like_column(column, *including)));
                    like.get_or_insert(source);
                }
                TableElement::Constraint(_) | TableElement::Hint => {}
            }
        }
        let mut table = self.new_table(columns, &create.storage, schema.temporary)?;
        if let Some(external) = &create.external {
            table.kind = TableKind::External(self.external(external, &table)?);
        } else if create.storage.distribution.is_none() {
            table.policy = self.default_policy(&table, create, like.as_deref())?;
        }
        self.put(self.new_object(create.new.name.last(), schema, Definition::Table(table)))
    }

    /// Numbers the columns. Without a `DISTRIBUTED` clause the policy is random.
    pub(super) fn new_table(
        &self,
        mut columns: Vec<Column>,
        storage: &Storage,
        temporary: bool,
    ) -> Result<Table> {
        for place in 0..columns.len() {
            columns[place].id = AttributeId(place as u16 + 1);
            check_new_column(&columns[..place], &columns[place])?;
        }
        let mut table =
            Table::new(columns, self.context.supplier.storage(), Policy::Random, self.context.map_version);
        if let Some(distribution) = &storage.distribution {
            table.policy = policy(&table, distribution)?;
        }
        configure(&mut table, storage, temporary)?;
        Ok(table)
    }

    /// Greenplum's choice: what all unique keys share, else the policy of the `LIKE` table, else the first column.
    fn default_policy(
        &mut self,
        table: &Table,
        create: &CreateTable,
        like: Option<&Object>,
    ) -> Result<Policy> {
        let keys = constraints(create).filter_map(|constraint| {
            if let Rule::Unique { columns, .. } = &constraint.rule { Some(columns.clone()) } else { None }
        });
        if let Some(shared) =
            keys.reduce(|shared, key| shared.into_iter().filter(|name| key.contains(name)).collect())
        {
            if shared.is_empty() {
                let error = Error::new(
                    SqlState::INVALID_TABLE_DEFINITION,
                    "the table's unique keys have no column in common to distribute by",
                );
                return Err(error.hint("Each unique key must include the distribution key, unless the table is DISTRIBUTED REPLICATED."));
            }
            return policy(table, &Distribution::By(shared));
        }
        if let Some(source) = like
            .and_then(|source| source.table())
            .filter(|source| source.policy != Policy::Replicated || create.partition_by.is_none())
        {
            return Ok(translated_policy(source, table));
        }
        let Some(first) = table.columns.iter().find(|column| column.ty.is_ordered()) else {
            return Ok(Policy::Random);
        };
        let notice = format!(
            "table has no DISTRIBUTED clause: using column \"{}\" as its distribution key",
            first.name
        );
        self.notice(notice);
        Ok(Policy::Hashed(vec![first.id]))
    }

    /// What `LIKE ... INCLUDING` copies beside the columns.
    fn copy_like(
        &mut self,
        oid: damson_types::ids::Oid,
        source: &Arc<Object>,
        including: Including,
    ) -> Result<()> {
        let mut object = Object::clone(&self.get(oid));
        for column in source.columns() {
            let fresh = self.context.supplier.oid();
            let default = match &column.default {
                Some(ColumnDefault::Expression { sql, .. }) if including.defaults => {
                    ColumnDefault::Expression { oid: fresh, sql: sql.clone() }
                }
                Some(ColumnDefault::Generated { sql, .. }) if including.generated => {
                    ColumnDefault::Generated {
                        oid: fresh,
                        sql: sql.translated(source.columns(), object.columns()),
                    }
                }
                Some(ColumnDefault::Identity { always, sequence }) if including.identity => {
                    ColumnDefault::Identity {
                        always: *always,
                        sequence: self.copy_sequence(*sequence, oid, &column.name)?,
                    }
                }
                _ => continue,
            };
            let place = crate::bind::places(&object, std::slice::from_ref(&column.name))?[0];
            object.columns_mut()[place].default = Some(default);
        }
        self.put(object)?;
        let Some(table) = source.table() else { return Ok(()) };
        for constraint in table
            .constraints
            .iter()
            .filter(|constraint| including.constraints && matches!(constraint.kind, ConstraintKind::Check(_)))
        {
            self.inherit_constraint(oid, source, constraint)?;
        }
        for index in
            self.catalog.indexes(source.oid).filter(|_| including.indexes).cloned().collect::<Vec<_>>()
        {
            self.copy_index(&index, oid, None)?;
        }
        if including.storage {
            self.update_table(oid, |new| new.options.extend(table.options.clone()))?;
        }
        Ok(())
    }

    fn external(&self, syntax: &syntax::External, table: &Table) -> Result<External> {
        let syntax::External { writable, locations, format, options, reject_limit } = syntax;
        if !self.catalog.role(self.context.role).is_some_and(|role| role.superuser || role.create_external) {
            return fail(
                SqlState::INSUFFICIENT_PRIVILEGE,
                "must be superuser or have CREATEEXTTABLE to create an external table",
            );
        }
        if !self.catalog.is_superuser(self.context.role)
            && locations.iter().any(|location| location.starts_with("file:"))
        {
            return fail(
                SqlState::INSUFFICIENT_PRIVILEGE,
                "must be superuser to create an external table with the file protocol",
            );
        }
        let as_text = |value: &OptionValue| match value {
            OptionValue::Absent => "true".to_owned(),
            OptionValue::Text(text) => text.clone(),
            OptionValue::Columns(names) => names.join(","),
            OptionValue::Star => "*".to_owned(),
        };
        let mut options: Vec<_> =
            options.iter().map(|(name, value)| (name.clone(), as_text(value))).collect();
        options.sort();
        let names: Vec<String> = table.columns.iter().map(|column| column.name.clone()).collect();
        ExternalTable::check_locations(locations, *writable)?;
        ExternalTable::format(format, &options, *reject_limit, *writable, &names)?;
        Ok(External {
            writable: *writable,
            locations: locations.clone(),
            format: format.clone(),
            options,
            reject_limit: *reject_limit,
        })
    }

    /// Whether this statement made the table's storage, and has put nothing in it.
    pub(super) fn is_new(&self, object: &Object) -> bool {
        self.context.catalog.get(object.oid).is_none() && !self.filled.contains(&object.oid)
    }

    pub(super) fn update_column(
        &mut self,
        oid: damson_types::ids::Oid,
        name: &str,
        change: impl FnOnce(&mut Column),
    ) -> Result<Arc<Object>> {
        let place = crate::bind::places(&self.get(oid), &[name.to_owned()])?[0];
        self.update(oid, |object| change(&mut object.columns_mut()[place]))
    }
}

fn constraints(create: &CreateTable) -> impl Iterator<Item = &syntax::Constraint> {
    create.elements.iter().flat_map(|element| match element {
        TableElement::Column(column) => column.constraints.as_slice(),
        TableElement::Constraint(constraint) => std::slice::from_ref(constraint),
        TableElement::Like { .. } | TableElement::Hint => &[],
    })
}

fn like_column(source: &Column, including: Including) -> Column {
    let comment = source.comment.clone().filter(|_| including.comments);
    Column { default: None, missing: Value::Null, comment, grants: vec![], ..source.clone() }
}

pub fn check_new_column(earlier: &[Column], column: &Column) -> Result<()> {
    let name = &column.name;
    if earlier.len() >= MAX_COLUMNS || column.id == AttributeId(u16::MAX) {
        return fail(SqlState::TOO_MANY_COLUMNS, format!("tables can have at most {MAX_COLUMNS} columns"));
    }
    if earlier.iter().any(|other| other.name == *name) {
        return fail(SqlState::DUPLICATE_COLUMN, format!("column \"{name}\" specified more than once"));
    }
    if HIDDEN_COLUMNS.contains(&name.as_str()) {
        return fail(
            SqlState::DUPLICATE_COLUMN,
            format!("column name \"{name}\" conflicts with a system column name"),
        );
    }
    if matches!(column.ty.element().unwrap_or(&column.ty), Type::Unknown | Type::Void | Type::Record(_)) {
        return fail(
            SqlState::INVALID_TABLE_DEFINITION,
            format!("column \"{name}\" has pseudo-type {}", column.ty.name()),
        );
    }
    Ok(())
}

/// Applies `WITH (...)` and `ON COMMIT`.
pub fn configure(table: &mut Table, storage: &Storage, temporary: bool) -> Result<()> {
    if storage.on_commit.is_some() && !temporary {
        return fail(SqlState::INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables");
    }
    table.on_commit = storage.on_commit.unwrap_or(OnCommit::PreserveRows);
    set_options(&mut table.options, &storage.options)
}

pub fn set_options(options: &mut Vec<(String, String)>, changes: &[(String, String)]) -> Result<()> {
    for (name, value) in changes {
        let name = if name == "appendoptimized" { "appendonly" } else { name };
        if !(name.starts_with("autovacuum_")
            || name.starts_with("toast.")
            || OPTIONS.split(' ').any(|known| known == name))
        {
            return fail(SqlState::INVALID_PARAMETER_VALUE, format!("unrecognized parameter \"{name}\""));
        }
        if name == "oids" && matches!(value.to_lowercase().as_str(), "true" | "on") {
            return Err(Error::unsupported("a table declared WITH OIDS"));
        }
        options.retain(|(known, _)| known != name);
        options.extend((name != "oids" && name != "tablename").then(|| (name.to_owned(), value.clone())));
    }
    Ok(())
}

/// The ids of the columns of a key, which `purpose` names in messages.
pub fn key_columns(table: &Table, names: &[String], purpose: &str) -> Result<Vec<AttributeId>> {
    let mut ids = vec![];
    for name in names {
        let Some(column) = table.column_named(name) else {
            return fail(
                SqlState::UNDEFINED_COLUMN,
                format!("column \"{name}\" named in {purpose} does not exist"),
            );
        };
        if ids.contains(&column.id) {
            return fail(SqlState::DUPLICATE_COLUMN, format!("column \"{name}\" appears twice in {purpose}"));
        }
        if !column.ty.is_ordered() {
            return fail(
                SqlState::UNDEFINED_OBJECT,
                format!("a column of type {} cannot be in {purpose}", column.ty.name()),
            );
        }
        ids.push(column.id);
    }
    Ok(ids)
}

pub fn policy(table: &Table, distribution: &Distribution) -> Result<Policy> {
    Ok(match distribution {
        Distribution::By(names) => Policy::Hashed(key_columns(table, names, "the distribution key")?),
        Distribution::Randomly => Policy::Random,
        Distribution::Replicated => Policy::Replicated,
    })
}

/// The id in `to` of the column of the same name.
pub fn translated_id(id: AttributeId, from: &Table, to: &Table) -> AttributeId {
    from.column(id)
        .and_then(|column| to.column_named(&column.name))
        .expect("the tables share their column names")
        .id
}

/// The policy of `from`, for a table that has its column names.
pub fn translated_policy(from: &Table, to: &Table) -> Policy {
    match &from.policy {
        Policy::Hashed(key) => Policy::Hashed(key.iter().map(|id| translated_id(*id, from, to)).collect()),
        other => other.clone(),
    }
}
