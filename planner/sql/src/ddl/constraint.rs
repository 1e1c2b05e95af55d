//! Constraints: checks, unique keys, and foreign keys, which are only recorded.

use std::sync::Arc;

use damson_catalog::{Constraint, ConstraintKind, Index, IndexConstraint, Object, Privileges};
use damson_types::ids::{AttributeId, Oid};
use damson_types::{Error, Result, SqlState, Type};

use super::index::plain_index;
use super::naming::{require_plain, unused_name};
use super::table::{key_columns, translated_id};
use super::{Editor, table_of};
use crate::LockMode;
use crate::bind::{fail, typed};
use crate::parse::syntax::{self, Kind, Name, Rule};

/// Where a table keeps a constraint.
pub enum Found {
    /// A place in its list.
    Listed(usize),
    Index(Arc<Object>),
}

impl Editor<'_, '_> {
    pub(super) fn find_constraint(&self, object: &Object, name: &str) -> Option<Found> {
        let listed = object.table()?.constraints.iter().position(|constraint| constraint.name == name);
        let backs = |index: &&Arc<Object>| {
            index.index().is_some_and(|index| index.table == object.oid && index.constraint.is_some())
        };
        listed
            .map(Found::Listed)
            .or_else(|| self.catalog.relation(object.parent, name).filter(backs).cloned().map(Found::Index))
    }

    pub(super) fn constraint(&self, object: &Object, name: &str) -> Result<Found> {
        let message = format!("constraint \"{name}\" of relation \"{}\" does not exist", object.name);
        self.find_constraint(object, name).ok_or_else(|| Error::new(SqlState::UNDEFINED_OBJECT, message))
    }

    fn require_free(&self, object: &Object, name: &str) -> Result<()> {
        match self.find_constraint(object, name) {
            Some(_) => fail(
                SqlState::DUPLICATE_OBJECT,
                format!("constraint \"{name}\" for relation \"{}\" already exists", object.name),
            ),
            None => Ok(()),
        }
    }

    /// With `only`, a key is not made on the table's partitions.
    pub(super) fn add_constraint(&mut self, oid: Oid, syntax: &syntax::Constraint, only: bool) -> Result<()> {
        let (object, name) = (self.get(oid), syntax.name.as_deref());
        name.map_or(Ok(()), |name| self.require_free(&object, name))?;
        let (kind, suffix) = match &syntax.rule {
            Rule::Unique { columns, include, primary } => {
                let (key, include) = (
                    key_columns(table_of(&object), columns, "key")?,
                    key_columns(table_of(&object), include, "INCLUDE")?,
                );
                let index = Index {
                    include,
                    unique: true,
                    constraint: Some(self.index_constraint(*primary)),
                    ..plain_index(oid, &key)
                };
                return self.add_index(name, index, !only).map(drop);
            }
            Rule::UsingIndex { index, primary } => return self.promote_index(&object, index, name, *primary),
            Rule::Check(condition) => {
                let (condition, sql) = self.own_expression(&object, condition, "check constraints")?;
                typed(condition, &Type::Bool, "CHECK")?;
                (ConstraintKind::Check(sql), "check")
            }
            Rule::ForeignKey { columns, table, referenced, on_update, on_delete } => {
                let columns = key_columns(table_of(&object), columns, "foreign key constraint")?;
                let (table, referenced) = self.referenced_key(&object, table, referenced, columns.len())?;
                self.notice("foreign keys are recorded, but not enforced");
                (
                    ConstraintKind::ForeignKey {
                        columns,
                        table,
                        referenced,
                        on_update: *on_update,
                        on_delete: *on_delete,
                    },
                    "fkey",
                )
            }
        };
        let mut constraint =
            Constraint { oid: Oid(0), name: String::new(), kind, validated: syntax.validate, comment: None };
        let columns = constraint.columns();
        let named = columns
            .iter()
            .filter(|_| suffix == "fkey" || columns.len() == 1)
            .filter_map(|id| table_of(&object).column(*id));
        let named = named.map(|column| column.name.as_str()).collect::<Vec<_>>().join("_");
        let taken = |name: &str| self.find_constraint(&object, name).is_some();
        constraint.name =
            name.map_or_else(|| unused_name(&object.name, &named, suffix, taken), str::to_owned);
        self.tree(oid).iter().try_for_each(|member| self.inherit_constraint(member.oid, &object, &constraint))
    }

    pub(super) fn index_constraint(&self, primary: bool) -> IndexConstraint {
        IndexConstraint { oid: self.context.supplier.oid(), primary, comment: None }
    }

    /// Gives a table a constraint of `source`, which has its column names, unless it has one of that name.
    pub(super) fn inherit_constraint(
        &mut self,
        oid: Oid,
        source: &Object,
        constraint: &Constraint,
    ) -> Result<()> {
        let object = self.get(oid);
        let mut own = Constraint { oid: self.context.supplier.oid(), comment: None, ..constraint.clone() };
        own.validated |= self.is_new(&object);
        match &mut own.kind {
            ConstraintKind::Check(sql) => *sql = sql.translated(source.columns(), object.columns()),
            ConstraintKind::ForeignKey { columns, .. } => columns
                .iter_mut()
                .for_each(|id| *id = translated_id(*id, table_of(source), table_of(&object))),
        }
        if own.validated {
            self.verify_constraint(&object, &own)?;
        }
        if self.find_constraint(&object, &own.name).is_none() {
            self.update_table(oid, |table| table.constraints.push(own))?;
        }
        Ok(())
    }

    pub(super) fn verify_constraint(&mut self, object: &Arc<Object>, constraint: &Constraint) -> Result<()> {
        let ConstraintKind::Check(sql) = &constraint.kind else { return Ok(()) };
        let message = format!(
            "check constraint \"{}\" of relation \"{}\" is violated by some row",
            constraint.name, object.name
        );
        self.verify(object, Error::new(SqlState::CHECK_VIOLATION, message), |binder, row| {
            Ok(typed(binder.stored_expression(sql, object.columns(), row)?, &Type::Bool, "CHECK")?.negated())
        })
    }

    fn referenced_key(
        &mut self,
        from: &Object,
        table: &Name,
        names: &[String],
        width: usize,
    ) -> Result<(Oid, Vec<AttributeId>)> {
        let object = self.relation(table)?;
        require_plain(&object)?;
        self.catalog.require(self.context.role, &object, Privileges::REFERENCES)?;
        self.lock(&object, LockMode::AccessShare);
        if object.temporary != from.temporary {
            return fail(
                SqlState::INVALID_TABLE_DEFINITION,
                "a foreign key cannot join a temporary table and a permanent one",
            );
        }
        let named = key_columns(table_of(&object), names, "foreign key constraint")?;
        let unique =
            self.catalog.indexes(object.oid).filter_map(|index| index.index()).filter(|index| index.unique);
        let mut keys = unique
            .filter(|index| !named.is_empty() || index.is_primary())
            .filter_map(|index| index.key_columns());
        let Some(key) = keys.find(|key| {
            named.is_empty() || (key.len() == named.len() && key.iter().all(|id| named.contains(id)))
        }) else {
            let message = format!(
                "there is no unique constraint matching given keys for referenced table \"{}\"",
                object.name
            );
            return fail(SqlState::INVALID_FOREIGN_KEY, message);
        };
        if key.len() != width {
            return fail(
                SqlState::INVALID_FOREIGN_KEY,
                "number of referencing and referenced columns for foreign key disagree",
            );
        }
        Ok((object.oid, if named.is_empty() { key } else { named }))
    }

    /// `UNIQUE USING INDEX`.
    fn promote_index(
        &mut self,
        table: &Object,
        index: &str,
        name: Option<&str>,
        primary: bool,
    ) -> Result<()> {
        let object =
            self.catalog.relation(table.parent, index).cloned().ok_or_else(|| Kind::Index.missing(index))?;
        let Some(found) = object
            .index()
            .filter(|found| found.table == table.oid && found.unique && found.constraint.is_none())
        else {
            return fail(
                SqlState::WRONG_OBJECT_TYPE,
                format!("\"{index}\" is not a unique index of the table that is free to back a constraint"),
            );
        };
        let promoted = Index { constraint: Some(self.index_constraint(primary)), ..found.clone() };
        self.prepare_primary(&promoted)?;
        let name = name.unwrap_or(index).to_owned();
        self.put(Object {
            name,
            definition: damson_catalog::Definition::Index(promoted),
            ..Object::clone(&object)
        })
        .map(drop)
    }

    pub(super) fn drop_constraint(&mut self, tree: &[Arc<Object>], name: &str, cascade: bool) -> Result<()> {
        self.refuse_inherited(&tree[0], name)?;
        if let Found::Index(index) = self.constraint(&tree[0], name)? {
            return self.drop_all(&[index.oid], cascade);
        }
        tree.iter().try_for_each(|member| {
            self.update_table(member.oid, |table| {
                table.constraints.retain(|constraint| constraint.name != name)
            })
            .map(drop)
        })
    }

    fn refuse_inherited(&self, object: &Object, name: &str) -> Result<()> {
        let inherited = match self.constraint(object, name)? {
            Found::Index(index) => index.index().is_some_and(|index| index.parent.is_some()),
            Found::Listed(_) => self
                .catalog
                .ancestors(object.oid)
                .take(1)
                .any(|parent| self.find_constraint(parent, name).is_some()),
        };
        if inherited {
            return fail(
                SqlState::INVALID_TABLE_DEFINITION,
                format!("cannot change inherited constraint \"{name}\" of relation \"{}\"", object.name),
            );
        }
        Ok(())
    }

    pub(super) fn rename_constraint(&mut self, tree: &[Arc<Object>], name: &str, to: &str) -> Result<()> {
        self.require_free(&tree[0], to)?;
        if let Found::Index(index) = self.constraint(&tree[0], name)? {
            return self.update(index.oid, |index| index.name = to.to_owned()).map(drop);
        }
        self.refuse_inherited(&tree[0], name)?;
        self.change_listed(tree, name, |constraint| constraint.name = to.to_owned())
    }

    pub(super) fn validate_constraint(&mut self, tree: &[Arc<Object>], name: &str) -> Result<()> {
        self.constraint(&tree[0], name)?;
        for member in tree {
            let unproved = table_of(member)
                .constraints
                .iter()
                .find(|constraint| constraint.name == name && !constraint.validated);
            unproved.map_or(Ok(()), |constraint| self.verify_constraint(member, constraint))?;
        }
        self.change_listed(tree, name, |constraint| constraint.validated = true)
    }

    fn change_listed(
        &mut self,
        tree: &[Arc<Object>],
        name: &str,
        change: impl Fn(&mut Constraint),
    ) -> Result<()> {
        for member in tree {
            self.update_table(member.oid, |table| {
                table.constraints.iter_mut().filter(|constraint| constraint.name == name).for_each(&change)
            })?;
        }
        Ok(())
    }
}
