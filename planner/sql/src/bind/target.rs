//! What `INSERT`, `UPDATE`, `DELETE` and `MERGE` share: the table, its rows' checks, and `RETURNING`.

use std::sync::Arc;

use damson_catalog::{Column as Attribute, ColumnDefault, ConstraintKind, Object, Privileges, TableKind};
use damson_expr::{Expr, ExprKind, resolve};
use damson_plan::logical::{Action, ActionKind, Column, Node, Operator, RowIdentity, Write};
use damson_plan::write::Check;
use damson_types::{Error, Result, SqlState, Type, Value};
use sqlparser::ast::{self, SetExpr, TableFactor};

use super::expr::{is_default, row_items, typed, unnested};
use super::scope::{Clause, Item, Named, Scope};
use super::table::{Reading, Scanned};
use super::through::Layer;
use super::{Binder, Located, Relation, assign, fail, refuse};
use crate::parse::MARKER;
use crate::parse::syntax::Name;

/// The table that a statement writes.
pub struct Target {
    pub object: Arc<Object>,
    /// Its place in `Binder::uses`.
    pub usage: usize,
    pub alias: Option<String>,
    /// Defines the row as it is stored.
    pub row: Vec<Column>,
    /// The view that the statement names, and those below it.
    pub views: Vec<Layer>,
}

/// The rows that a statement may change.
pub struct Found {
    pub target: Target,
    pub node: Node,
    /// What the statement sees of them.
    pub item: Item,
    /// The table's columns.
    pub old: Vec<Expr>,
    pub identity: RowIdentity,
}

impl Target {
    pub fn columns(&self) -> &[Attribute] {
        self.object.columns()
    }

    /// The places of the named columns, or of all.
    pub fn places(&self, names: &[String]) -> Result<Vec<usize>> {
        self.views.first().map_or_else(|| places(&self.object, names), |view| view.table_places(names))
    }

    /// Fails if the statement names a view.
    pub fn require_table(&self, statement: &str) -> Result<()> {
        if self.views.is_empty() { Ok(()) } else { Err(Error::unsupported(format!("{statement} on a view"))) }
    }
}

/// The places of the named columns, or of all.
pub fn places(object: &Object, names: &[String]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Ok((0..object.columns().len()).collect());
    }
    let mut places = vec![];
    for name in names {
        let Some(place) = object.columns().iter().position(|column| column.name == *name) else {
            return fail(
                SqlState::UNDEFINED_COLUMN,
                format!("column \"{name}\" of relation \"{}\" does not exist", object.name),
            );
        };
        if places.contains(&place) {
            return fail(SqlState::DUPLICATE_COLUMN, format!("column \"{name}\" specified more than once"));
        }
        places.push(place);
    }
    Ok(places)
}

pub fn column_names(names: &[ast::ObjectName]) -> Vec<String> {
    names.iter().map(|name| Name::from(name).to_string()).filter(|name| !name.contains(MARKER)).collect()
}

impl Binder<'_> {
    /// `counted` is whether its rows count toward the command tag.
    pub(super) fn write(&mut self, body: &SetExpr, counted: bool) -> Result<Relation> {
        match body {
            SetExpr::Insert(ast::Statement::Insert(insert)) => self.insert(insert, counted),
            SetExpr::Update(ast::Statement::Update(update)) => self.update(update, counted),
            SetExpr::Delete(ast::Statement::Delete(delete)) => self.delete(delete, counted),
            SetExpr::Merge(ast::Statement::Merge(merge)) if counted => self.merge(merge),
            _ => Err(Error::unsupported("MERGE within WITH")),
        }
    }

    pub(super) fn target_table(&mut self, name: &Name, alias: Option<String>) -> Result<Target> {
        let (mut object, mut views) = (self.relation(name)?, vec![]);
        let usage = self.beneath(&mut object, &mut views)?;
        let refusal = match object.table().map(|table| &table.kind) {
            Some(TableKind::Plain) => None,
            _ if object.is_system() => Some(object.denied()),
            Some(TableKind::External(external)) if external.writable => None,
            _ => Some(Error::new(
                SqlState::WRONG_OBJECT_TYPE,
                format!("cannot change {} \"{}\"", object.noun(), object.name),
            )),
        };
        refusal.map_or(Ok(()), Err).at(name.position())?;
        self.writes |= !object.temporary;
        let row = object.columns().iter().map(|column| self.ids.column(column.ty.clone())).collect();
        let mut target = Target { object, usage, alias, row, views };
        if !target.views.is_empty() {
            self.map_columns(&mut target)?;
        }
        Ok(target)
    }

    /// The table of an `UPDATE`, `DELETE` or `MERGE`, and the scan that finds its rows.
    pub(super) fn scanned_target(&mut self, factor: &TableFactor) -> Result<Found> {
        let TableFactor::Table {
            name,
            alias,
            args: None,
            sample: None,
            with_ordinality: false,
            with_hints,
            inheritance,
            ..
        } = factor
        else {
            return fail(SqlState::SYNTAX_ERROR, "the target must be a table's name");
        };
        refuse(
            !with_hints.is_empty() || alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()),
            "a list after the target",
        )?;
        let target = self.target_table(&name.into(), alias.as_ref().map(|alias| alias.name.value.clone()))?;
        let (scanned, identity) = self.scan_target(&target)?;
        let (mut node, stored) = scanned.into_parts();
        let old = stored.columns.iter().map(|column| column.expr.clone()).collect();
        let item = self.visible(&target, stored, Some(&mut node))?;
        let only = matches!(inheritance, Some(ast::TableInheritance::Only { .. }));
        let empty = only && target.object.table().is_some_and(|table| table.partitioning.is_some());
        Ok(Found { target, node: node.filter(Expr::boolean(!empty)), item, old, identity })
    }

    pub(super) fn scan_target(&mut self, target: &Target) -> Result<(Scanned, RowIdentity)> {
        if target.object.table().is_some_and(|table| table.kind != TableKind::Plain) {
            return Err(Error::unsupported("changing the rows of an external table"));
        }
        let mut scanned = self
            .scan_for_user(&target.object, &Reading { alias: target.alias.clone(), ..Reading::default() })?;
        let identity = *scanned.scan.identity.insert(RowIdentity::new(&mut self.ids));
        Ok((scanned, identity))
    }

    /// What the statement sees of the row that it stores.
    pub(super) fn stored_item(
        &mut self,
        target: &Target,
        returning: Option<&[ast::SelectItem]>,
    ) -> Result<Item> {
        let mut item = super::table::item(&target.object, &target.row);
        // It takes a test for each partition, so it is made only if it may be read.
        if returning.into_iter().flatten().any(|item| item.to_string().contains("tableoid")) {
            item.hidden.push(Named::new("tableoid", self.stored_table_oid(target)?));
        }
        self.visible(target, item, None)
    }

    /// The table or the partition in which the row is stored.
    fn stored_table_oid(&self, target: &Target) -> Result<Expr> {
        let oid = |object: &Object| Expr::constant(Value::Int(object.oid.0.into()), Type::Oid);
        let (row, mut arms): (Vec<Expr>, _) = (target.row.iter().map(Column::expr).collect(), vec![]);
        for partition in self.catalog.partition_tree(target.object.oid).into_iter().skip(1) {
            if partition.table().is_some_and(|table| table.is_stored()) {
                arms.extend([
                    crate::ddl::belongs(&self.catalog, partition, &target.object, &row)?,
                    oid(partition),
                ]);
            }
        }
        arms.push(oid(&target.object));
        Ok(if arms.len() == 1 { arms.remove(0) } else { Expr::new(ExprKind::Case, arms, Type::Oid) })
    }

    /// The whole new row that `SET` makes of `old`.
    pub(super) fn assignments(
        &mut self,
        target: &Target,
        old: &[Expr],
        assignments: &[ast::Assignment],
    ) -> Result<Vec<Expr>> {
        let mut new: Vec<Option<Expr>> = vec![None; target.columns().len()];
        let (mut in_parts, mut assignments) = (vec![], assignments.iter());
        while let Some(ast::Assignment { target: names, value }) = assignments.next() {
            let (names, values) = match names {
                ast::AssignmentTarget::ColumnName(name) if Name::from(name).last().contains(MARKER) => {
                    let Some(ast::Assignment {
                        target: ast::AssignmentTarget::ColumnName(name),
                        value: given,
                    }) = assignments.next()
                    else {
                        return Err(Error::unsupported("this assignment"));
                    };
                    let place = target.places(&[Name::from(name).to_string()])?[0];
                    let earlier = new[place].take_if(|_| in_parts.contains(&place));
                    let array = earlier.unwrap_or_else(|| old[place].clone());
                    in_parts.push(place);
                    self.check_depth(in_parts.len())?;
                    let changed = self.with_element(array, value, given, &target.columns()[place].name)?;
                    (std::slice::from_ref(name), vec![Some(changed)])
                }
                ast::AssignmentTarget::ColumnName(name) => {
                    (std::slice::from_ref(name), self.assigned([value])?)
                }
                ast::AssignmentTarget::Tuple(names) => match (row_items(value), unnested(value)) {
                    (Some(items), _) => (names.as_slice(), self.assigned(items)?),
                    (_, ast::Expr::Subquery(query)) => {
                        (names.as_slice(), self.row_subquery(query)?.into_iter().map(Some).collect())
                    }
                    _ => {
                        return Err(Error::unsupported(
                            "assigning to several columns from anything but a row or a subquery",
                        ));
                    }
                },
            };
            if names.len() != values.len() {
                return fail(SqlState::SYNTAX_ERROR, "number of columns does not match number of values");
            }
            for (place, value) in target.places(&column_names(names))?.into_iter().zip(values) {
                let column = &target.columns()[place];
                self.require_write(target, Some(place), Privileges::UPDATE);
                if new[place].replace(self.column_value(column, value, false)?).is_some() {
                    return fail(
                        SqlState::SYNTAX_ERROR,
                        format!("multiple assignments to same column \"{}\"", column.name),
                    );
                }
            }
        }
        let row = new.into_iter().zip(old).map(|(new, old)| new.unwrap_or_else(|| old.clone()));
        self.generate(target.columns(), row.collect())
    }

    /// The array of a column, once `element` is given `value`.
    fn with_element(
        &mut self,
        array: Expr,
        element: &ast::Expr,
        value: &ast::Expr,
        column: &str,
    ) -> Result<Expr> {
        let unsupported = |part| Error::unsupported(format_args!("assigning {part} of an array"));
        let ast::Expr::CompoundFieldAccess { access_chain, .. } = element else {
            return fail(SqlState::SYNTAX_ERROR, format!("syntax error in the assignment to \"{column}\""));
        };
        let subscripts = access_chain.iter().map(|access| match access {
            ast::AccessExpr::Subscript(ast::Subscript::Index { index }) => self.expr(index),
            _ => Err(unsupported("to a slice or a field")),
        });
        let subscripts = subscripts.collect::<Result<_>>()?;
        if is_default(value) {
            return Err(unsupported("DEFAULT to an element"));
        }
        resolve::with_element(array, subscripts, |ty| assign(self.expr(value)?, ty, column))
    }

    /// `None` stands for `DEFAULT`, and `table.*` for its columns.
    pub(super) fn assigned<'s>(
        &mut self,
        values: impl IntoIterator<Item = &'s ast::Expr>,
    ) -> Result<Vec<Option<Expr>>> {
        let mut bound = vec![];
        for value in values {
            match self.expanded(value)? {
                Some(columns) => bound.extend(columns.into_iter().map(|column| Some(column.expr))),
                None => bound.push((!is_default(value)).then(|| self.expr(value)).transpose()?),
            }
        }
        Ok(bound)
    }

    /// What a column stores when it is given `value`, or its default. `overriding` lets an identity column take it.
    pub(super) fn column_value(
        &mut self,
        column: &Attribute,
        value: Option<Expr>,
        overriding: bool,
    ) -> Result<Expr> {
        let Some(value) = value else { return self.default_value(column) };
        let reason = match column.default {
            Some(ColumnDefault::Generated { .. }) => "a generated column",
            Some(ColumnDefault::Identity { always: true, .. }) if !overriding => {
                "an identity column defined as GENERATED ALWAYS"
            }
            _ => return assign(value, &column.ty, &column.name),
        };
        let message = format!("column \"{}\" can only be given DEFAULT", column.name);
        Err(Error::new(SqlState::GENERATED_ALWAYS, message).detail(format!("It is {reason}.")))
    }

    /// Fills in a row's generated columns.
    pub fn generate(&mut self, columns: &[Attribute], mut row: Vec<Expr>) -> Result<Vec<Expr>> {
        for (place, column) in columns.iter().enumerate() {
            if let Some(ColumnDefault::Generated { sql, .. }) = &column.default {
                for (read, _) in
                    columns.iter().enumerate().filter(|(_, read)| sql.own_columns().contains(&read.id))
                {
                    row[read] = self.share(row[read].clone())?;
                }
                row[place] = assign(self.stored_expression(sql, columns, &row)?, &column.ty, &column.name)?;
            }
        }
        Ok(row)
    }

    /// The `CHECK` constraints of a table, and the constraints that only some of its partitions have, on a row of it.
    fn checks(&mut self, object: &Arc<Object>, row: &[Expr]) -> Result<Vec<Check>> {
        let mut checks = self.own_checks(object, None, object, row)?;
        let partitions: Vec<Arc<Object>> =
            self.catalog.partition_tree(object.oid).into_iter().skip(1).cloned().collect();
        for partition in partitions {
            let parent = self.catalog.ancestors(partition.oid).next().cloned();
            for Check { condition, error } in self.own_checks(&partition, parent.as_deref(), object, row)? {
                let elsewhere = crate::ddl::belongs(&self.catalog, &partition, object, row)?.negated();
                checks.push(Check { condition: Expr::any([elsewhere, condition]), error });
            }
        }
        Ok(checks)
    }

    /// What `member` asks of a row of `root` and its parent does not. The optimizer checks the root's `NOT NULL`.
    fn own_checks(
        &mut self,
        member: &Object,
        parent: Option<&Object>,
        root: &Object,
        row: &[Expr],
    ) -> Result<Vec<Check>> {
        let (mut checks, parent) = (vec![], parent.and_then(Object::table));
        let inherited = |name: &str| {
            parent.is_some_and(|parent| parent.constraints.iter().any(|other| other.name == name))
        };
        for constraint in member
            .table()
            .iter()
            .flat_map(|table| &table.constraints)
            .filter(|constraint| !inherited(&constraint.name))
        {
            let ConstraintKind::Check(sql) = &constraint.kind else { continue };
            let sql = sql.translated(member.columns(), root.columns());
            let condition = typed(self.stored_expression(&sql, root.columns(), row)?, &Type::Bool, "CHECK")?;
            let message = format!(
                "new row for relation \"{}\" violates check constraint \"{}\"",
                member.name, constraint.name
            );
            checks.push(Check { condition, error: Error::new(SqlState::CHECK_VIOLATION, message) });
        }
        let nullable_above = |name: &str| {
            parent.and_then(|parent| parent.column_named(name)).is_some_and(|column| !column.not_null)
        };
        for column in member.columns().iter().filter(|column| column.not_null && nullable_above(&column.name))
        {
            let condition =
                row[places(root, std::slice::from_ref(&column.name))?[0]].clone().null_test().negated();
            let message = format!(
                "null value in column \"{}\" of relation \"{}\" violates not-null constraint",
                column.name, member.name
            );
            checks.push(Check { condition, error: Error::new(SqlState::NOT_NULL_VIOLATION, message) });
        }
        Ok(checks)
    }

    pub(super) fn write_of(
        &mut self,
        object: &Arc<Object>,
        row: &[Column],
        identity: Option<RowIdentity>,
        actions: Vec<Action>,
    ) -> Result<Write> {
        let stores =
            actions.iter().any(|action| matches!(action.kind, ActionKind::Insert(_) | ActionKind::Update(_)));
        let row = if stores { row.to_vec() } else { vec![] };
        let checks = if stores {
            self.checks(object, &row.iter().map(Column::expr).collect::<Vec<_>>())?
        } else {
            vec![]
        };
        Ok(Write {
            table: object.clone(),
            identity,
            actions,
            row,
            checks,
            on_conflict: None,
            once_only: false,
            counted: true,
        })
    }

    /// Puts the write over its input, and `RETURNING` over that.
    pub(super) fn returning(
        &mut self,
        input: Node,
        write: Write,
        scope: Scope,
        items: Option<&[ast::SelectItem]>,
    ) -> Result<Relation> {
        let values = write.actions.iter().flat_map(|action| match &action.kind {
            ActionKind::Insert(values) | ActionKind::Update(values) => values.iter().chain(&action.when),
            ActionKind::Delete | ActionKind::Nothing => [].iter().chain(&action.when),
        });
        let node = self.provide(input, values)?.then(Operator::Write(Box::new(write)));
        let Some(items) = items else { return Ok(Relation { node, columns: vec![] }) };
        self.level().scope = scope;
        let columns = self.in_clause(Clause::Plain("RETURNING"), |binder| binder.targets(items))?.columns;
        Ok(Relation { node: self.provide(node, columns.iter().map(|column| &column.expr))?, columns })
    }
}
