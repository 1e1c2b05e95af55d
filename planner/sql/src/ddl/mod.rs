//! DDL: turns a statement into changes to the catalog, and the steps that bring the rows into line.

mod alter;
mod classic;
mod column;
mod constraint;
mod database;
mod drop;
mod expand;
mod function;
mod grant;
mod index;
mod naming;
mod object;
mod partition;
mod role;
mod rows;
mod sequence;
mod table;
mod view;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use damson_catalog::{Change, Object, Table};
use damson_types::Result;
use damson_types::ids::Oid;

pub use self::index::index_tree;
pub use self::partition::belongs;
use crate::Ddl;
use crate::bind::Binder;
use crate::parse::syntax;

/// A binder that changes its catalog.
pub struct Editor<'b, 'a> {
    binder: &'b mut Binder<'a>,
    ddl: Ddl,
    /// The tables that steps have written to.
    filled: foldhash::HashSet<Oid>,
    /// How many partitions Greenplum's syntax has made.
    created: usize,
}

pub fn edit(binder: &mut Binder, work: impl FnOnce(&mut Editor) -> Result<()>) -> Result<Ddl> {
    let mut editor = Editor { binder, ddl: Ddl::default(), filled: Default::default(), created: 0 };
    work(&mut editor)?;
    Ok(editor.ddl)
}

impl<'a> Deref for Editor<'_, 'a> {
    type Target = Binder<'a>;

    fn deref(&self) -> &Binder<'a> {
        self.binder
    }
}

impl<'a> DerefMut for Editor<'_, 'a> {
    fn deref_mut(&mut self) -> &mut Binder<'a> {
        self.binder
    }
}

fn table_of(object: &Object) -> &Table {
    object.table().expect("the object was checked to be a table")
}

fn table_mut(object: &mut Object) -> &mut Table {
    object.table_mut().expect("the object was checked to be a table")
}

impl Editor<'_, '_> {
    pub fn statement(&mut self, statement: &syntax::Ddl) -> Result<()> {
        use syntax::Ddl::*;
        match statement {
            CreateTable(create) => self.create_table(create),
            CreateTableAs(create) => self.create_table_as(create),
            CreateView(create) => self.create_view(create),
            Refresh { name, with_data } => self.refresh(name, *with_data),
            CreateIndex(create) => self.create_index(create),
            Reindex(name) => self.reindex(name.as_ref()),
            CreateSequence { new, options } => self.create_sequence(new, options),
            AlterSequence { name, if_exists, options } => self.alter_sequence(name, *if_exists, options),
            CreateSchema { name, owner, if_not_exists } => {
                self.create_schema(name.as_deref(), owner.as_ref(), *if_not_exists)
            }
            CreateDatabase { name, options } => self.create_database(name, options),
            AlterDatabase { name, options } => self.alter_database(name, options),
            CreateFunction(create) => self.create_function(create),
            AlterFunction { target, options } => self.alter_function(target, options),
            AlterTable { target, if_exists, only, actions } => {
                self.alter_table(target, *if_exists, *only, actions)
            }
            AttachIndex { parent, child } => self.attach_index(parent, child),
            Alter { target, if_exists, change } => {
                self.owned(target, *if_exists)?.map_or(Ok(()), |object| self.alter(&object, change))
            }
            Drop { targets, if_exists, cascade } => self.drop(targets, *if_exists, *cascade),
            Truncate { tables, restart, cascade } => self.truncate(tables, *restart, *cascade),
            Comment { target, part, text } => self.comment(target, part.as_ref(), text.clone()),
            Grant(grant) => self.grant(grant),
            DefaultGrants { owners, schemas, grant } => self.default_grants(owners, schemas, grant),
            GrantRole { roles, members, revoke, admin } => self.grant_roles(roles, members, *revoke, *admin),
            CreateRole { name, options } => self.create_role(name, options),
            AlterRole { name, options } => self.alter_role(name, options),
            DefaultSetting { role, database, name, value } => {
                self.default_setting(role.as_ref(), database.as_deref(), name.as_deref(), value.as_deref())
            }
            ReassignOwned { roles, to } => self.reassign_owned(roles, to),
            DropOwned { roles, cascade } => self.drop_owned(roles, *cascade),
            ResourceGroup { name, create, options } => self.resource_group(name, *create, options),
        }
    }

    /// The newest version of an object that exists.
    fn get(&self, oid: Oid) -> Arc<Object> {
        self.catalog.get(oid).expect("the catalog has no dangling oids").clone()
    }

    /// Adds or replaces an object.
    fn put(&mut self, object: Object) -> Result<Arc<Object>> {
        if self.catalog.namesake(&object).is_some() {
            return Err(object.duplicate());
        }
        let (oid, object) = (object.oid, Arc::new(object));
        let change = Change { oid, before: self.catalog.get(oid).cloned(), after: Some(object.clone()) };
        self.ddl.changes.push(change);
        self.catalog.to_mut().put(object.clone());
        Ok(object)
    }

    fn update(&mut self, oid: Oid, change: impl FnOnce(&mut Object)) -> Result<Arc<Object>> {
        let mut object = Object::clone(&self.get(oid));
        change(&mut object);
        self.put(object)
    }

    fn update_table(&mut self, oid: Oid, change: impl FnOnce(&mut Table)) -> Result<Arc<Object>> {
        self.update(oid, |object| change(table_mut(object)))
    }

    fn remove(&mut self, oid: Oid) {
        let change = Change { oid, before: Some(self.get(oid)), after: None };
        self.ddl.changes.push(change);
        self.catalog.to_mut().remove(oid);
    }

    /// A table and its partitions, parents first.
    fn tree(&self, oid: Oid) -> Vec<Arc<Object>> {
        self.catalog.partition_tree(oid).into_iter().cloned().collect()
    }

    /// Makes the statement's steps, and the functions within them, run with the privileges of the table's owner.
    fn act_as_owner(&mut self, object: &Object) {
        self.invoker = object.owner;
        self.ddl.role = Some(object.owner).filter(|owner| *owner != self.context.role);
    }

    fn require_owner(&self, object: &Object) -> Result<()> {
        if object.is_system() {
            Err(object.denied())
        } else {
            self.catalog.require_owner(self.context.role, object)
        }
    }
}
