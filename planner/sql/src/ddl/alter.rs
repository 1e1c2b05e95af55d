//! `ALTER TABLE`: checks that each action suits the relation, and hands it on.

use std::sync::Arc;

use damson_catalog::{Object, Policy, TableKind};
use damson_types::{Error, Result, SqlState};

use super::column::{self, column_named};
use super::naming::require_plain;
use super::table::{check_new_column, policy, set_options, translated_policy};
use super::view::set_view_options;
use super::{Editor, table_of};
use crate::LockMode;
use crate::bind::fail;
use crate::parse::syntax::{ColumnChange, Distribution, Kind, PartitionAction, Rule, TableAction, Target};

impl Editor<'_, '_> {
    pub(super) fn alter_table(
        &mut self,
        target: &Target,
        if_exists: bool,
        only: bool,
        actions: &[TableAction],
    ) -> Result<()> {
        let Some(object) = self.find(target, if_exists)? else { return Ok(()) };
        if target.kind != Kind::Table {
            target.kind.require(&object)?;
        }
        self.require_owner(&object)?;
        match actions {
            [TableAction::Expand] => {}
            [TableAction::Attach { .. } | TableAction::Partition(PartitionAction::Add(_))] => {
                self.lock_with_ancestors(&object, LockMode::AccessExclusive)
            }
            _ => self.lock_tree(&object, LockMode::AccessExclusive),
        }
        for (place, action) in actions.iter().enumerate() {
            let mut tree = self.tree(object.oid);
            check_action(&tree[0], action)?;
            match action {
                TableAction::AlterColumn { change: ColumnChange::Default(_), .. } if only => tree.truncate(1),
                TableAction::AddConstraint(constraint) if matches!(constraint.rule, Rule::Unique { .. }) => {}
                _ if only && tree.len() > 1 && changes_partitions_too(action) => {
                    return fail(
                        SqlState::INVALID_TABLE_DEFINITION,
                        "the change must be made to the partitions too: do not specify ONLY",
                    );
                }
                _ => {}
            }
            if !matches!(action, TableAction::Retype { .. }) {
                self.table_action(&tree, action, only)?;
            } else if retypes(&actions[..place]).is_empty() {
                tree.iter().try_for_each(|member| self.retype(member, &retypes(actions)))?;
            }
        }
        self.follow_row_type(&object)
    }

    /// `tree` is the relation, then its partitions.
    fn table_action(&mut self, tree: &[Arc<Object>], action: &TableAction, only: bool) -> Result<()> {
        let root = &tree[0];
        match action {
            TableAction::AddColumn { column, if_not_exists } if column_named(root, &column.name).is_ok() => {
                self.skip(*if_not_exists, taken_column(root, &column.name))
            }
            TableAction::AddColumn { column, .. } => self.add_column(tree, column),
            TableAction::DropColumn { name, if_exists, cascade } => match column_named(root, name) {
                Ok(_) => self.drop_column(tree, name, *cascade),
                Err(missing) => self.skip(*if_exists, missing),
            },
            TableAction::RenameColumn { name, to } => self.rename_column(tree, name, to),
            TableAction::AlterColumn { name, change } => self.alter_column(tree, name, change),
            TableAction::AddConstraint(constraint) => self.add_constraint(root.oid, constraint, only),
            TableAction::DropConstraint { name, if_exists, cascade } => match self.constraint(root, name) {
                Ok(_) => self.drop_constraint(tree, name, *cascade),
                Err(missing) => self.skip(*if_exists, missing),
            },
            TableAction::RenameConstraint { name, to } => self.rename_constraint(tree, name, to),
            TableAction::ValidateConstraint(name) => self.validate_constraint(tree, name),
            TableAction::Distribute(distribution) => self.distribute(root, distribution.as_ref()),
            TableAction::Expand => self.expand(root),
            TableAction::SetOptions(options) => self.change_options(root, options, &[]),
            TableAction::ResetOptions(names) => self.change_options(root, &[], names),
            TableAction::Alter(change) => self.alter(root, change),
            TableAction::Attach { table, bound } => self.attach_named(root, table, bound),
            TableAction::Detach(table) => self.detach_named(root, table),
            TableAction::Partition(action) => self.classic_action(root, action),
            TableAction::Hint | TableAction::Retype { .. } => Ok(()),
        }
    }

    /// Fails, or after `IF [NOT] EXISTS` only says why.
    pub(super) fn skip(&mut self, tolerated: bool, error: Error) -> Result<()> {
        if !tolerated {
            return Err(error);
        }
        self.notice(format!("{}, skipping", error.message));
        Ok(())
    }

    fn rename_column(&mut self, tree: &[Arc<Object>], name: &str, to: &str) -> Result<()> {
        let column = column_named(&tree[0], name)?;
        if column_named(&tree[0], to).is_ok() {
            return Err(taken_column(&tree[0], to));
        }
        if tree[0].table().is_some() {
            check_new_column(&[], &damson_catalog::Column { name: to.into(), ..column.clone() })?;
        }
        tree.iter().try_for_each(|member| {
            self.update_column(member.oid, name, |column| column.name = to.into()).map(drop)
        })
    }

    fn change_options(&mut self, object: &Object, set: &[(String, String)], reset: &[String]) -> Result<()> {
        let mut object = object.clone();
        if let Some(view) = object.view_mut() {
            view.options.retain(|(name, _)| !reset.contains(name));
            set_view_options(view, set)?;
        } else if let Some(table) = object.table_mut() {
            table.options.retain(|(name, _)| !reset.contains(name));
            set_options(&mut table.options, set)?;
        }
        self.put(object).map(drop)
    }

    fn distribute(&mut self, root: &Arc<Object>, distribution: Option<&Distribution>) -> Result<()> {
        let mut model = table_of(root).clone();
        model.policy = distribution
            .map_or_else(|| Ok(model.policy.clone()), |distribution| policy(&model, distribution))?;
        if model.policy == Policy::Replicated && model.partitioning.is_some() {
            return Err(super::partition::replicated());
        }
        model.map_version = self.context.map_version;
        self.place_like(root.oid, &model, true)
    }

    /// Gives a table and its partitions the policy and bucket map of `model`, and moves their rows to match.
    pub(super) fn place_like(
        &mut self,
        oid: damson_types::ids::Oid,
        model: &damson_catalog::Table,
        always: bool,
    ) -> Result<()> {
        for old in self.tree(oid) {
            let placement = (translated_policy(model, table_of(&old)), model.map_version);
            if always || placement != (table_of(&old).policy.clone(), table_of(&old).map_version) {
                let new =
                    self.update_table(old.oid, |table| (table.policy, table.map_version) = placement)?;
                self.check_unique_indexes(&new)?;
                self.rewrite(&old, |_, _| Ok(()))?;
            }
        }
        Ok(())
    }
}

/// A statement's changes of type, which happen together.
fn retypes<'s>(actions: &'s [TableAction]) -> Vec<column::Retype<'s>> {
    let retype = |action: &'s TableAction| match action {
        TableAction::Retype { name, ty, using } => Some(column::Retype { name, ty, using: using.as_ref() }),
        _ => None,
    };
    actions.iter().filter_map(retype).collect()
}

fn taken_column(object: &Object, name: &str) -> Error {
    Error::new(
        SqlState::DUPLICATE_COLUMN,
        format!("column \"{name}\" of relation \"{}\" already exists", object.name),
    )
}

/// The actions that keep a partition like its parent.
fn shapes_rows(action: &TableAction) -> bool {
    use TableAction::*;
    matches!(
        action,
        AddColumn { .. } | DropColumn { .. } | RenameColumn { .. } | Retype { .. } | Distribute(_) | Expand
    )
}

fn changes_partitions_too(action: &TableAction) -> bool {
    shapes_rows(action)
        || matches!(
            action,
            TableAction::AddConstraint(_)
                | TableAction::DropConstraint { .. }
                | TableAction::AlterColumn { .. }
        )
}

fn check_action(object: &Object, action: &TableAction) -> Result<()> {
    use TableAction::*;
    if object.table().is_some_and(|table| table.partition.is_some()) && shapes_rows(action) {
        let message = format!("cannot make this change to partition \"{}\" alone", object.name);
        return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message).hint("Alter the partitioned table."));
    }
    match (action, object.table().map(|table| &table.kind)) {
        (Alter(_) | Hint | SetOptions(_) | ResetOptions(_) | RenameColumn { .. }, _) => Ok(()),
        (Distribute(_) | Expand, Some(TableKind::Materialized { .. })) => Ok(()),
        (AddColumn { .. } | DropColumn { .. } | Retype { .. } | Expand, Some(TableKind::External(_))) => {
            Ok(())
        }
        (AlterColumn { change: ColumnChange::Default(_), .. }, _) if object.view().is_some() => {
            Err(Error::unsupported("a default for a view's column"))
        }
        _ => require_plain(object),
    }
}
