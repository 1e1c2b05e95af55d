//! The steps that read and move rows: checks, rewrites, truncation and expansion.

use std::sync::Arc;

use damson_catalog::{ConstraintKind, Object, OnCommit, Privileges};
use damson_expr::Expr;
use damson_plan::logical::{Node, Operator};
use damson_types::ids::Oid;
use damson_types::{Error, Result, Value};

use super::naming::require_plain;
use super::{Editor, table_of};
use crate::bind::{Binder, Clause, Relation, Scope};
use crate::parse::syntax::Name;
use crate::{LockMode, Step};

/// A scan of one version of a table.
pub struct Rows {
    pub node: Node,
    pub scope: Scope,
    /// One for each of the table's columns.
    pub values: Vec<Expr>,
}

impl Rows {
    /// The values of the columns that `to` has, by name, or NULL for those that `from` lacks.
    pub fn values_for(&self, from: &Object, to: &Object) -> Vec<Expr> {
        let value = |name: &str| {
            from.columns()
                .iter()
                .position(|column| column.name == name)
                .map(|place| self.values[place].clone())
        };
        to.columns()
            .iter()
            .map(|column| value(&column.name).unwrap_or_else(|| Expr::null(column.ty.clone())))
            .collect()
    }
}

impl Editor<'_, '_> {
    pub(super) fn rows_of(&mut self, object: &Arc<Object>) -> Rows {
        let (node, item) = self.scan_all(object).into_parts();
        Rows {
            node,
            values: item.columns.iter().map(|column| column.expr.clone()).collect(),
            scope: item.into(),
        }
    }

    /// Stores rows in a table.
    pub(super) fn fill_step(
        &mut self,
        object: &Arc<Object>,
        node: Node,
        values: Vec<Expr>,
        counted: bool,
    ) -> Result<()> {
        let query = self.fill(object, node, values, counted)?;
        self.ddl.steps.push(Step::Write { query, catalog: self.binder.catalog.as_ref().clone(), counted });
        self.filled.insert(object.oid);
        Ok(())
    }

    /// Fails with `error` if a row of this table, not of its partitions, is one for which `breaks` is true.
    pub(super) fn verify(
        &mut self,
        object: &Arc<Object>,
        error: Error,
        breaks: impl FnOnce(&mut Binder, &[Expr]) -> Result<Expr>,
    ) -> Result<()> {
        if !table_of(object).is_stored() || self.is_new(object) {
            return Ok(());
        }
        let rows = self.rows_of(object);
        let first = Operator::Limit { offset: None, count: Some(Expr::bigint(1)), ties: vec![] };
        let node = rows.node.filter(breaks(self.binder, &rows.values)?).then(first);
        let query =
            self.finish(Relation { node, columns: vec![crate::bind::Output::new("", Expr::boolean(true))] })?;
        self.ddl.steps.push(Step::Verify { query, catalog: self.binder.catalog.as_ref().clone(), error });
        Ok(())
    }

    /// Gives a table an empty storage, and its indexes new ids to match.
    pub(super) fn empty(&mut self, oid: Oid) -> Result<Arc<Object>> {
        let supplier = self.context.supplier;
        let object = self.update_table(oid, |table| {
            table.storage = supplier.storage();
            table.columns.iter_mut().for_each(|column| column.missing = Value::Null);
        })?;
        for index in self.catalog.indexes(oid).map(|index| index.oid).collect::<Vec<_>>() {
            self.update(index, |object| {
                object
                    .index_mut()
                    .into_iter()
                    .for_each(|index| index.storage = index.storage.map(|_| supplier.index()))
            })?;
        }
        Ok(object)
    }

    /// Copies the rows of `old`, an earlier version of a table, into a fresh storage of its newest.
    /// `adjust` may change the values, which are matched by name.
    pub(super) fn rewrite(
        &mut self,
        old: &Arc<Object>,
        adjust: impl FnOnce(&mut Binder, &mut [Expr]) -> Result<()>,
    ) -> Result<()> {
        if !table_of(old).is_stored() {
            return Ok(());
        }
        let (new, rows) = (self.empty(old.oid)?, self.rows_of(old));
        let mut values = rows.values_for(old, &new);
        self.in_level(rows.scope, Clause::Bare("transform expressions"), |binder| {
            adjust(binder, &mut values)
        })?;
        self.fill_step(&new, rows.node, values, false)
    }

    /// With `cascade`, also the tables whose foreign keys lead to these.
    pub(super) fn truncate(&mut self, names: &[Name], restart: bool, cascade: bool) -> Result<()> {
        let mut tables = names.iter().map(|name| Ok(self.relation(name)?.oid)).collect::<Result<Vec<_>>>()?;
        let mut done = 0;
        while let Some(&oid) = tables.get(done) {
            self.truncate_table(&self.get(oid), restart)?;
            for referring in if cascade { self.referring_tables(oid) } else { vec![] } {
                if !tables.contains(&referring.oid) {
                    self.notice(format!("truncate cascades to table \"{}\"", referring.name));
                    tables.push(referring.oid);
                }
            }
            done += 1;
        }
        Ok(())
    }

    fn referring_tables(&self, oid: Oid) -> Vec<Arc<Object>> {
        let family: Vec<Oid> = self
            .catalog
            .partition_tree(oid)
            .into_iter()
            .chain(self.catalog.ancestors(oid))
            .map(|table| table.oid)
            .collect();
        let refers = |object: &&Arc<Object>| {
            let mut constraints = object.table().into_iter().flat_map(|table| &table.constraints);
            constraints.any(|constraint| matches!(constraint.kind, ConstraintKind::ForeignKey { table, .. } if family.contains(&table)))
        };
        family.iter().flat_map(|member| self.catalog.dependents(*member)).filter(refers).cloned().collect()
    }

    fn truncate_table(&mut self, object: &Object, restart: bool) -> Result<()> {
        require_plain(object)?;
        self.catalog.require(self.context.role, object, Privileges::TRUNCATE)?;
        self.truncate_tree(object)?;
        for sequence in self.owned_sequences(object.oid).into_iter().filter(|_| restart) {
            self.require_owner(&sequence)?;
            self.change_sequence(&sequence, &[crate::parse::syntax::SequenceOption::Restart(None)])?;
        }
        Ok(())
    }

    pub(super) fn truncate_tree(&mut self, object: &Object) -> Result<()> {
        self.lock_tree(object, LockMode::AccessExclusive);
        self.tree(object.oid).iter().try_for_each(|member| self.empty(member.oid).map(drop))
    }

    pub fn before_commit(&mut self) -> Result<()> {
        let (catalog, schema) = (self.context.catalog, self.context.path.temporary);
        let tables = || schema.into_iter().flat_map(|schema| catalog.children(schema));
        let having = |action| {
            tables().filter(move |object| object.table().is_some_and(|table| table.on_commit == action))
        };
        // Each partition has a setting of its own.
        having(OnCommit::DeleteRows)
            .filter(|object| table_of(object).is_stored())
            .try_for_each(|object| self.truncate_tree(object))?;
        self.drop_all(&having(OnCommit::Drop).map(|object| object.oid).collect::<Vec<_>>(), true)
    }
}
