//! The relations that a query defines: views, materialized views and `CREATE TABLE AS`.

use std::sync::Arc;

use damson_catalog::{Column, Definition, Dependency, Object, Referent, Sql, TableKind, View};
use damson_types::{Error, Result, SqlState, Type};
use sqlparser::ast;

use super::{Editor, table_of};
use crate::LockMode;
use crate::bind::{Relation, assign, fail};
use crate::parse::syntax::{CreateTableAs, CreateView, Fragment, Kind, Name};

impl Editor<'_, '_> {
    /// The columns of a query that the catalog will keep, its text, and whether it reads a temporary relation.
    fn defining_query(
        &mut self,
        query: &Fragment<ast::Query>,
        names: &[String],
    ) -> Result<(Vec<Column>, Sql, bool)> {
        let (relation, sql) = self.without_running(|binder| {
            binder.record(&query.range, false, |binder| binder.query(&query.tree))
        })?;
        let temporary = sql.references.iter().any(|reference| match reference.referent {
            Referent::Relation { oid, .. } | Referent::Function(oid) | Referent::Regclass(oid) => {
                self.get(oid).temporary
            }
            Referent::Column(_) => false,
        });
        Ok((columns_of(&relation, names)?, Sql { outputs: relation.names(), ..sql }, temporary))
    }

    /// Stores the object whose query was just bound.
    fn put_defined(&mut self, object: Object) -> Result<Arc<Object>> {
        let dependencies = self.keys_relied_on.iter().map(|index| Dependency::normal(*index)).collect();
        self.put(Object { dependencies, ..object })
    }

    pub(super) fn create_view(&mut self, create: &CreateView) -> Result<()> {
        let CreateView { new, replace, columns, options, query } = create;
        let (columns, query, reads_temporary) = self.defining_query(query, columns)?;
        for (place, column) in columns.iter().enumerate() {
            if columns[..place].iter().any(|earlier| earlier.name == column.name) {
                return fail(
                    SqlState::DUPLICATE_COLUMN,
                    format!("column \"{}\" specified more than once", column.name),
                );
            }
        }
        if reads_temporary && !new.temporary {
            self.notice(format!("view \"{}\" will be a temporary view", new.name.last()));
        }
        let schema = self.creation_schema(&new.name, new.temporary || reads_temporary)?;
        let mut view = View { columns, query, options: vec![] };
        set_view_options(&mut view, options)?;
        match self.catalog.relation(schema.oid, new.name.last()).filter(|_| *replace).cloned() {
            Some(old) => self.replace_view(&old, view),
            None if self.is_free(&schema, new.name.last(), new.if_not_exists)? => {
                self.put_defined(self.new_object(new.name.last(), &schema, Definition::View(view))).map(drop)
            }
            None => Ok(()),
        }
    }

    fn replace_view(&mut self, old: &Object, mut view: View) -> Result<()> {
        Kind::View.require(old)?;
        self.require_owner(old)?;
        self.lock(old, LockMode::AccessExclusive);
        if view.columns.len() < old.columns().len() {
            return fail(SqlState::INVALID_TABLE_DEFINITION, "cannot drop columns from view");
        }
        for (new, old) in view.columns.iter_mut().zip(old.columns()) {
            let problem = if new.name != old.name {
                format!("cannot change name of view column \"{}\" to \"{}\"", old.name, new.name)
            } else if new.ty != old.ty {
                format!(
                    "cannot change data type of view column \"{}\" from {} to {}",
                    old.name, old.ty, new.ty
                )
            } else {
                *new = old.clone();
                continue;
            };
            return fail(SqlState::INVALID_TABLE_DEFINITION, problem);
        }
        self.put_defined(Object { definition: Definition::View(view), ..old.clone() }).map(drop)
    }

    pub(super) fn create_table_as(&mut self, create: &CreateTableAs) -> Result<()> {
        let CreateTableAs { new, materialized, columns, storage, query, with_data } = create;
        let Some(schema) = self.place(new)? else { return Ok(()) };
        if *materialized {
            let (columns, query, reads_temporary) = self.defining_query(query, columns)?;
            if reads_temporary || schema.temporary {
                return Err(Error::unsupported("a materialized view on temporary tables or views"));
            }
            let mut table = self.new_table(columns, storage, false)?;
            table.kind = TableKind::Materialized { query, populated: *with_data };
            let object =
                self.put_defined(self.new_object(new.name.last(), &schema, Definition::Table(table)))?;
            return if *with_data { self.populate(&object, true) } else { Ok(()) };
        }
        if crate::bind::is_write(&query.tree.body) {
            return fail(SqlState::SYNTAX_ERROR, "CREATE TABLE AS takes a SELECT");
        }
        let relation = if *with_data {
            self.top_query(&query.tree)?
        } else {
            self.without_running(|binder| binder.query(&query.tree))?
        };
        let table = self.new_table(columns_of(&relation, columns)?, storage, schema.temporary)?;
        let object = self.put(self.new_object(new.name.last(), &schema, Definition::Table(table)))?;
        if *with_data { self.store(&object, relation, true) } else { Ok(()) }
    }

    fn store(&mut self, object: &Arc<Object>, relation: Relation, counted: bool) -> Result<()> {
        let values = relation
            .columns
            .into_iter()
            .zip(object.columns())
            .map(|(output, column)| assign(output.expr, &column.ty, &column.name));
        self.fill_step(object, relation.node, values.collect::<Result<_>>()?, counted)
    }

    fn populate(&mut self, object: &Arc<Object>, counted: bool) -> Result<()> {
        let TableKind::Materialized { query, .. } = &table_of(object).kind else {
            return Kind::MaterializedView.require(object);
        };
        let relation = self.stored_query(object, query, false)?;
        self.store(object, relation, counted)
    }

    pub(super) fn refresh(&mut self, name: &Name, with_data: bool) -> Result<()> {
        let object = self.relation(name)?;
        Kind::MaterializedView.require(&object)?;
        self.require_owner(&object)?;
        self.lock(&object, LockMode::AccessExclusive);
        self.act_as_owner(&object);
        self.empty(object.oid)?;
        let version = self.context.map_version;
        let object = self.update_table(object.oid, |table| {
            table.map_version = version;
            if let TableKind::Materialized { populated, .. } = &mut table.kind {
                *populated = with_data;
            }
        })?;
        if with_data { self.populate(&object, false) } else { Ok(()) }
    }
}

/// A column for each of the query's, the first of them renamed.
fn columns_of(relation: &Relation, names: &[String]) -> Result<Vec<Column>> {
    if names.len() > relation.columns.len() {
        return fail(SqlState::SYNTAX_ERROR, "too many column names were specified");
    }
    Ok(Column::list(relation.columns.iter().enumerate().map(|(place, output)| {
        let ty = if output.expr.ty == Type::Unknown { Type::Text } else { output.expr.ty.clone() };
        (names.get(place).unwrap_or(&output.name), ty)
    })))
}

pub fn set_view_options(view: &mut View, options: &[(String, String)]) -> Result<()> {
    for (name, value) in options {
        let value = match (name.as_str(), damson_types::text::parse(value, &Type::Bool, &Default::default()))
        {
            ("security_barrier" | "security_invoker", Ok(value)) => {
                (value == damson_types::Value::Bool(true)).to_string()
            }
            ("check_option", _) => return Err(Error::unsupported("check_option")),
            _ => {
                return fail(
                    SqlState::INVALID_PARAMETER_VALUE,
                    format!("invalid view option {name} = {value}"),
                );
            }
        };
        view.options.retain(|(known, _)| known != name);
        view.options.push((name.clone(), value));
    }
    Ok(())
}
