//! What `INSERT`, `UPDATE`, `DELETE` and `MERGE` share: the table, its rows' checks, and `RETURNING`.

use std::sync::Arc;

use damson_catalog::{Column as Attribute, ColumnDefault, ConstraintKind, Object, Privileges, TableKind};
use damson_expr::Expr;
use damson_plan::logical::{Action, ActionKind, Column, Node, Operator, RowIdentity, Write};
use damson_plan::write::Check;
use damson_types::{Error, Result, SqlState, Type};
use sqlparser::ast::{self, SetExpr, TableFactor};

use super::expr::{is_default, row_items, typed, unnested};
use super::scope::{Clause, Item, Scope};
use super::table::{Reading, Scanned};
use super::{Binder, Located, Relation, assign, fail, refuse};
use crate::LockMode;
use crate::parse::syntax::Name;

/// The table that a statement writes.
pub struct Target {
    pub object: Arc<Object>,
    /// Its place in `Binder::uses`.
    pub usage: usize,
    pub alias: Option<String>,
    /// Defines the row as it is stored.
    pub row: Vec<Column>,
}

impl Target {
    pub fn columns(&self) -> &[Attribute] {
        self.object.columns()
    }

    /// The places of the named columns, or of all.
    pub fn places(&self, names: &[String]) -> Result<Vec<usize>> {
        places(&self.object, names)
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
    names.iter().map(|name| Name::from(name).to_string()).collect()
}

impl Binder<'_> {
    /// Binds the body if it writes. `counted` is whether its rows count toward the command tag.
    pub(super) fn write(&mut self, body: &SetExpr, counted: bool) -> Result<Option<Relation>> {
        let (SetExpr::Insert(statement)
        | SetExpr::Update(statement)
        | SetExpr::Delete(statement)
        | SetExpr::Merge(statement)) = body
        else {
            return Ok(None);
        };
        let relation = match statement {
            ast::Statement::Insert(insert) => self.insert(insert, counted),
            ast::Statement::Update(update) => self.update(update, counted),
            ast::Statement::Delete(delete) => self.delete(delete, counted),
            ast::Statement::Merge(merge) if counted => self.merge(merge),
            _ => Err(Error::unsupported("MERGE within WITH")),
        };
        relation.map(Some)
    }

    pub(super) fn target_table(&mut self, name: &Name, alias: Option<String>) -> Result<Target> {
        let object = self.relation(name)?;
        let refusal = match object.table().map(|table| &table.kind) {
            Some(TableKind::Plain) => None,
            _ if object.is_system() => Some(object.denied()),
            Some(TableKind::External(external)) if external.writable => None,
            None if object.view().is_some() => {
                Some(Error::unsupported(format!("writing to view \"{}\"", object.name)))
            }
            _ => Some(Error::new(
                SqlState::WRONG_OBJECT_TYPE,
                format!("cannot change {} \"{}\"", object.noun(), object.name),
            )),
        };
        refusal.map_or(Ok(()), Err).at(name.position())?;
        self.writes |= !object.temporary;
        let usage = self.use_relation(&object, LockMode::RowExclusive);
        let row = object.columns().iter().map(|column| self.ids.column(column.ty.clone())).collect();
        Ok(Target { object, usage, alias, row })
    }

    /// The table of an `UPDATE`, `DELETE` or `MERGE`, and the scan that finds its rows.
    pub(super) fn scanned_target(
        &mut self,
        factor: &TableFactor,
    ) -> Result<(Target, Node, Item, RowIdentity)> {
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
        let (node, item) = scanned.into_parts();
        let only = matches!(inheritance, Some(ast::TableInheritance::Only { .. }));
        let empty = only && target.object.table().is_some_and(|table| table.partitioning.is_some());
        Ok((target, if empty { node.filter(Expr::boolean(false)) } else { node }, item, identity))
    }

    pub(super) fn scan_target(&mut self, target: &Target) -> Result<(Scanned, RowIdentity)> {
        if target.object.table().is_some_and(|table| table.kind != TableKind::Plain) {
            return Err(Error::unsupported("changing the rows of an external table"));
        }
        let mut scanned =
            self.scan(&target.object, &Reading { alias: target.alias.clone(), ..Reading::default() });
        let identity = *scanned.scan.identity.insert(RowIdentity::new(&mut self.ids));
        self.adopt(target, &mut scanned.item);
        Ok((scanned, identity))
    }

    /// Gives an entry of the target's columns its name, and the target's privileges.
    fn adopt(&self, target: &Target, item: &mut Item) {
        self.charge(item, target.usage);
        if let Some(alias) = &target.alias {
            (item.name, item.schema) = (alias.clone(), None);
        }
    }

    /// The target's entry, with these columns.
    pub(super) fn target_item(&self, target: &Target, columns: &[Column]) -> Item {
        let mut item = super::table::item(&target.object, columns);
        self.adopt(target, &mut item);
        item
    }

    /// The whole new row that `SET` makes of `old`.
    pub(super) fn assignments(
        &mut self,
        target: &Target,
        old: &Item,
        assignments: &[ast::Assignment],
    ) -> Result<Vec<Expr>> {
        let mut new: Vec<Option<Expr>> = vec![None; target.columns().len()];
        for ast::Assignment { target: names, value } in assignments {
            let (names, values) = match names {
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
                self.require(target.usage, Some(column), Privileges::UPDATE);
                if new[place].replace(self.column_value(column, value, false)?).is_some() {
                    return fail(
                        SqlState::SYNTAX_ERROR,
                        format!("multiple assignments to same column \"{}\"", column.name),
                    );
                }
            }
        }
        let row = new.into_iter().zip(&old.columns).map(|(new, old)| new.unwrap_or_else(|| old.expr.clone()));
        self.generate(target.columns(), row.collect())
    }

    /// `None` stands for `DEFAULT`.
    pub(super) fn assigned<'s>(
        &mut self,
        values: impl IntoIterator<Item = &'s ast::Expr>,
    ) -> Result<Vec<Option<Expr>>> {
        values.into_iter().map(|value| (!is_default(value)).then(|| self.expr(value)).transpose()).collect()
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

    /// The `CHECK` constraints of a table, and those that only some of its partitions have, on a row of the table.
    fn checks(&mut self, object: &Arc<Object>, row: &[Expr]) -> Result<Vec<Check>> {
        let mut checks = vec![];
        let constrained =
            |member: &&Arc<Object>| member.table().is_some_and(|table| !table.constraints.is_empty());
        let tree: Vec<Arc<Object>> =
            self.catalog.partition_tree(object.oid).into_iter().filter(constrained).cloned().collect();
        for member in tree {
            let table = member.table().expect("only tables have constraints");
            let parent = table
                .partition
                .as_ref()
                .filter(|_| member.oid != object.oid)
                .and_then(|partition| self.catalog.get(partition.parent))
                .cloned();
            let inherited = |name: &str| {
                parent
                    .iter()
                    .filter_map(|parent| parent.table())
                    .flat_map(|parent| &parent.constraints)
                    .any(|other| other.name == name)
            };
            for constraint in table.constraints.iter().filter(|constraint| !inherited(&constraint.name)) {
                let ConstraintKind::Check(sql) = &constraint.kind else { continue };
                let sql = sql.translated(member.columns(), object.columns());
                let mut condition =
                    typed(self.stored_expression(&sql, object.columns(), row)?, &Type::Bool, "CHECK")?;
                if parent.is_some() {
                    condition = Expr::any([
                        crate::ddl::belongs(&self.catalog, &member, object, row)?.negated(),
                        condition,
                    ]);
                }
                let message = format!(
                    "new row for relation \"{}\" violates check constraint \"{}\"",
                    member.name, constraint.name
                );
                checks.push(Check { condition, error: Error::new(SqlState::CHECK_VIOLATION, message) });
            }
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
