//! `INSERT`.

use std::sync::Arc;

use damson_catalog::{ColumnDefault, Object, Privileges};
use damson_expr::Expr;
use damson_plan::logical::{Action, ActionKind, Column, Node, Query};
use damson_types::{Result, SqlState};
use sqlparser::ast::{self, InsertOverriding, SetExpr};

use super::query::Tail;
use super::scope::{Clause, Scope};
use super::target::{Target, column_names};
use super::{Binder, Relation, fail, refuse};

impl Binder<'_> {
    pub(super) fn insert(&mut self, insert: &ast::Insert, counted: bool) -> Result<Relation> {
        let ast::Insert {
            insert_token: _,
            optimizer_hints: _,
            table,
            table_alias,
            columns,
            source,
            overriding,
            on,
            returning,
            or: None,
            ignore: false,
            into: true,
            by_name: false,
            overwrite: false,
            partitioned: None,
            has_table_keyword: false,
            output: None,
            replace_into: false,
            priority: None,
            insert_alias: None,
            settings: None,
            format_clause: None,
            multi_table_insert_type: None,
            multi_table_into_clauses: _,
            multi_table_when_clauses: _,
            multi_table_else_clause: None,
            assignments,
            after_columns,
        } = insert
        else {
            return fail(SqlState::SYNTAX_ERROR, "syntax error: this INSERT is not PostgreSQL's syntax");
        };
        let ast::TableObject::TableName(name) = table else {
            return fail(SqlState::SYNTAX_ERROR, "INSERT needs a table's name");
        };
        refuse(!assignments.is_empty() || !after_columns.is_empty(), "this INSERT")?;
        let target =
            self.target_table(&name.into(), table_alias.as_ref().map(|alias| alias.alias.value.clone()))?;
        let columns = column_names(columns);
        let inserted = Inserted {
            target: &target,
            places: target.places(&columns)?,
            listed: !columns.is_empty(),
            overriding: *overriding,
        };
        self.in_level(Scope::default(), Clause::Rows("VALUES"), |binder| {
            let (mut node, given) = binder.insert_source(&inserted, source.as_deref())?;
            let values = binder.complete_row(&inserted, given)?;
            let mut write = binder.write_of(
                &target.object,
                &target.row,
                None,
                vec![Action { when: None, kind: ActionKind::Insert(values) }],
            )?;
            write.counted = counted;
            write.on_conflict =
                on.as_ref().map(|on| binder.on_conflict(&target, on, &mut node)).transpose()?;
            let scope = binder.stored_item(&target, returning.as_deref())?.into();
            binder.returning(node, write, scope, returning.as_deref())
        })
    }

    /// The new rows, with a value of the right type for each of the first of the listed columns.
    fn insert_source(
        &mut self,
        inserted: &Inserted,
        source: Option<&ast::Query>,
    ) -> Result<(Node, Vec<Expr>)> {
        let Some(query) = source else { return Ok((Node::unit(), vec![])) };
        if let SetExpr::Values(values) = &*query.body
            && query.with.is_none()
            && Tail::of(query)?.is_empty()
        {
            let mut defaults = vec![None; inserted.places.len()];
            let rows = self.value_rows(values, |binder, row| {
                let values = binder.assigned(row)?;
                binder.inserted_values(inserted, values, &mut defaults)
            })?;
            let (node, columns) = self.rows(rows)?;
            return Ok((node, columns.iter().map(Column::expr).collect()));
        }
        let Relation { node, columns } = self.query(query)?;
        let values = columns.into_iter().map(|column| Some(column.expr)).collect();
        Ok((node, self.inserted_values(inserted, values, &mut vec![None; inserted.places.len()])?))
    }

    /// Converts one row's values. `defaults` keeps those that earlier rows have bound.
    pub(super) fn inserted_values(
        &mut self,
        inserted: &Inserted,
        values: Vec<Option<Expr>>,
        defaults: &mut [Option<Expr>],
    ) -> Result<Vec<Expr>> {
        if values.len() > inserted.places.len() {
            return fail(SqlState::SYNTAX_ERROR, "INSERT has more expressions than target columns");
        }
        if inserted.listed && values.len() < inserted.places.len() {
            return fail(SqlState::SYNTAX_ERROR, "INSERT has more target columns than expressions");
        }
        let convert = |((value, place), default): ((Option<Expr>, &usize), &mut Option<Expr>)| {
            let column = &inserted.target.columns()[*place];
            let ignored = inserted.overriding == Some(InsertOverriding::User)
                && matches!(column.default, Some(ColumnDefault::Identity { .. }));
            match (value.filter(|_| !ignored), default) {
                (None, Some(default)) => Ok(default.clone()),
                (None, default) => Ok(default.insert(self.default_value(column)?).clone()),
                (value, _) => self.column_value(column, value, inserted.overriding.is_some()),
            }
        };
        values.into_iter().zip(&inserted.places).zip(defaults).map(convert).collect()
    }

    /// Adds defaults and generated columns to the values of the first of the listed columns.
    pub(super) fn complete_row(&mut self, inserted: &Inserted, given: Vec<Expr>) -> Result<Vec<Expr>> {
        let target = inserted.target;
        let mut row: Vec<Option<Expr>> = vec![None; target.columns().len()];
        self.require_write(target, None, Privileges::INSERT);
        for (value, place) in given.into_iter().zip(&inserted.places) {
            self.require_write(target, Some(*place), Privileges::INSERT);
            row[*place] = Some(value);
        }
        let row = row
            .into_iter()
            .zip(target.columns())
            .map(|(value, column)| value.map_or_else(|| self.default_value(column), Ok));
        let row = row.collect::<Result<_>>()?;
        self.generate(target.columns(), row)
    }

    /// A query that stores `values`, which read `node`, as whole rows of a table. It checks no privilege.
    pub fn fill(
        &mut self,
        object: &Arc<Object>,
        node: Node,
        values: Vec<Expr>,
        counted: bool,
    ) -> Result<Query> {
        let row: Vec<Column> =
            object.columns().iter().map(|column| self.ids.column(column.ty.clone())).collect();
        let relation = self.in_level(Scope::default(), Clause::Plain("INSERT"), |binder| {
            let kind = ActionKind::Insert(binder.generate(object.columns(), values)?);
            let mut write = binder.write_of(object, &row, None, vec![Action { when: None, kind }])?;
            // Rows that were there before a `NOT VALID` constraint stay, and the others were checked.
            (write.checks, write.counted) = (vec![], counted);
            binder.returning(node, write, Scope::default(), None)
        })?;
        self.finish(relation)
    }
}

/// The columns that an insertion gives values to.
pub struct Inserted<'t> {
    pub target: &'t Target,
    pub places: Vec<usize>,
    /// Whether the statement names them, and so must give all.
    pub listed: bool,
    pub overriding: Option<InsertOverriding>,
}
