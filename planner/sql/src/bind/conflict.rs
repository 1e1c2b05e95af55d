//! `ON CONFLICT`.

use std::rc::Rc;
use std::sync::Arc;

use damson_catalog::{Object, Privileges};
use damson_plan::logical::{Column, Node, OnConflict, Upsert};
use damson_types::ids::AttributeId;
use damson_types::{Error, Result, SqlState};
use sqlparser::ast::{self, ConflictTarget, OnConflictAction};

use super::scope::{Clause, Item, Scope};
use super::target::Target;
use super::{Binder, fail};
use crate::parse::syntax::Name;

impl Binder<'_> {
    /// Subqueries go over `input`, the proposed rows.
    pub(super) fn on_conflict(
        &mut self,
        target: &Target,
        clause: &ast::OnInsert,
        input: &mut Node,
    ) -> Result<OnConflict> {
        let ast::OnInsert::OnConflict(ast::OnConflict { conflict_target, action }) = clause else {
            return fail(SqlState::SYNTAX_ERROR, "syntax error: ON DUPLICATE KEY is not PostgreSQL's syntax");
        };
        target.require_table("ON CONFLICT")?;
        let arbiters = self.arbiters(target, conflict_target.as_ref())?;
        let update = match action {
            OnConflictAction::DoNothing => {
                let parts = arbiters.iter().flat_map(|index| crate::ddl::index_tree(&self.catalog, index));
                return Ok(OnConflict::Nothing(parts.filter_map(|index| index.index()?.storage).collect()));
            }
            OnConflictAction::DoUpdate(_) if conflict_target.is_none() => {
                return fail(
                    SqlState::SYNTAX_ERROR,
                    "ON CONFLICT DO UPDATE requires inference specification or constraint name",
                );
            }
            OnConflictAction::DoUpdate(update) => update,
        };
        let key = key_of(&arbiters[0]).iter().filter_map(|id| target.object.table()?.position(*id)).collect();
        let (existing, _) = self.scan_target(target)?;
        let excluded: Vec<Column> =
            target.row.iter().map(|column| self.ids.column(column.ty.clone())).collect();
        let proposed =
            Item { name: "excluded".into(), schema: None, ..super::table::item(&target.object, &excluded) };
        let old: Vec<_> = existing.item.columns.iter().map(|column| column.expr.clone()).collect();
        let mut scope = Scope::from(self.visible(target, existing.item, None)?);
        scope.extend(Scope { columns: proposed.columns.clone(), items: vec![Rc::new(proposed)] })?;
        let own = super::join::ids(&scope);
        self.in_level(scope, Clause::Plain("ON CONFLICT"), |binder| {
            let values = binder.assignments(target, &old, &update.assignments)?;
            let when = update
                .selection
                .as_ref()
                .map(|condition| binder.condition(condition, "WHERE"))
                .transpose()?;
            if values
                .iter()
                .chain(&when)
                .flat_map(|expr| expr.columns())
                .any(|column| binder.inputs_of(column).iter().any(|id| own.contains(id)))
            {
                return Err(Error::unsupported(
                    "a subquery on the conflicting rows in ON CONFLICT DO UPDATE",
                ));
            }
            *input = binder.provide(std::mem::take(input), values.iter().chain(&when))?;
            Ok(OnConflict::Update(Upsert { key, existing: existing.scan, excluded, when, values }))
        })
    }

    /// The unique indexes whose violation is a conflict.
    fn arbiters(&mut self, target: &Target, named: Option<&ConflictTarget>) -> Result<Vec<Arc<Object>>> {
        let is_unique = |object: &&Arc<Object>| object.index().is_some_and(|index| index.unique);
        let mut indexes: Vec<Arc<Object>> =
            self.catalog.indexes(target.object.oid).filter(is_unique).cloned().collect();
        match named {
            None => {
                let tree = self.catalog.partition_tree(target.object.oid);
                return Ok(tree
                    .iter()
                    .flat_map(|table| self.catalog.indexes(table.oid))
                    .filter(is_unique)
                    .filter(|index| index.index().is_some_and(|index| index.storage.is_some()))
                    .cloned()
                    .collect());
            }
            Some(ConflictTarget::OnConstraint(name)) => {
                let name = Name::from(name);
                indexes.retain(|index| {
                    index.name == name.last() && index.index().is_some_and(|index| index.constraint.is_some())
                });
                if indexes.is_empty() {
                    return fail(
                        SqlState::UNDEFINED_OBJECT,
                        format!("constraint \"{name}\" for table \"{}\" does not exist", target.object.name),
                    );
                }
            }
            // A predicate only lets partial indexes match too, and none of those is unique.
            Some(ConflictTarget::Columns { columns, predicate: _ }) => {
                let names: Vec<String> = columns.iter().map(|column| column.value.clone()).collect();
                let wanted: Vec<AttributeId> =
                    target.places(&names)?.iter().map(|place| target.columns()[*place].id).collect();
                indexes.retain(|index| {
                    key_of(index).iter().all(|id| wanted.contains(id))
                        && wanted.iter().all(|id| key_of(index).contains(id))
                });
                if indexes.is_empty() {
                    return fail(
                        SqlState::INVALID_COLUMN_REFERENCE,
                        "there is no unique or exclusion constraint matching the ON CONFLICT specification",
                    );
                }
            }
        }
        for column in target.columns().iter().filter(|column| key_of(&indexes[0]).contains(&column.id)) {
            self.require(target.usage, Some(column), Privileges::SELECT);
        }
        Ok(indexes)
    }
}

fn key_of(index: &Object) -> Vec<AttributeId> {
    index.index().and_then(|index| index.key_columns()).unwrap_or_default()
}
