//! Binds a whole statement.

use damson_catalog::{Definition, Privileges};
use damson_types::{Result, SqlState, Type};

use super::scope::Clause;
use super::size::Forecast;
use super::{Binder, Output, Relation, Scope, assign, fail};
use crate::parse::syntax::{Name, Syntax};
use crate::{Bound, Context, LockMode, Parsed, ResultColumn, Statement, ddl, parse};

/// With `results`, a query's columns are converted to those types.
pub fn bind(
    parsed: &Parsed,
    context: &Context,
    parameters: &[Type],
    results: Option<&[Type]>,
) -> Result<Bound> {
    let attempt = |parameters: Vec<Type>| {
        let mut forecast = Some(Forecast::default());
        loop {
            let mut binder = Binder {
                forecast: forecast.take(),
                ..Binder::new(context, parsed.source(), parameters.clone())
            };
            let bound = binder
                .statement(parsed, results)
                .map_err(|error| parse::count_characters(error, parsed.source()))?;
            if !binder.forecast.is_some_and(|forecast| forecast.is_large()) {
                return Ok((bound, binder.inferred));
            }
        }
    };
    let (mut bound, inferred) = attempt(parameters.to_vec())?;
    if !bound.parameters.contains(&Type::Unknown) {
        return Ok(bound);
    }
    // Each use of an untyped parameter chose a type for itself. Now all must take the same one.
    for (number, ty) in bound.parameters.iter_mut().enumerate().filter(|(_, ty)| **ty == Type::Unknown) {
        *ty = inferred.get(number).filter(|ty| **ty != Type::Unknown).cloned().unwrap_or(Type::Text);
    }
    attempt(bound.parameters).map(|(bound, _)| bound)
}

impl Binder<'_> {
    fn statement(&mut self, parsed: &Parsed, results: Option<&[Type]>) -> Result<Bound> {
        let (mut tag, mut columns) = (parsed.tag(), None);
        let statement = match parsed.syntax() {
            Syntax::Query(query) => {
                let relation = self.top_query(&query.tree)?;
                let returns_rows = tag == "SELECT" || !relation.columns.is_empty();
                let (statement, described) = self.result(relation, results)?;
                columns = returns_rows.then_some(described);
                statement
            }
            Syntax::Row(values) => {
                let bind_row = |binder: &mut Self| {
                    let values = binder.expressions(values)?;
                    let node = binder.provide(damson_plan::logical::Node::unit(), &values)?;
                    Ok(Relation {
                        node,
                        columns: values.into_iter().map(|value| Output::new("?column?", value)).collect(),
                    })
                };
                let relation =
                    self.in_level(Scope::default(), Clause::Plain("EXECUTE parameters"), bind_row)?;
                let (statement, described) = self.result(relation, results)?;
                columns = Some(described);
                statement
            }
            Syntax::Command(command, _) => Statement::Command(command.clone()),
            Syntax::Copy(copy) => self.copy(copy)?,
            Syntax::Call(call) => self.call_procedure(&call.tree, &mut columns)?,
            Syntax::Lock { tables, mode, nowait } => {
                tables.iter().try_for_each(|name| self.lock_table(name, *mode))?;
                Statement::Lock { nowait: *nowait }
            }
            Syntax::Maintain { tables, vacuum, analyze } => {
                Statement::Maintain { tables: self.maintained(tables)?, vacuum: *vacuum, analyze: *analyze }
            }
            Syntax::Ddl(syntax, _) => {
                let ddl = ddl::edit(self, |editor| editor.statement(syntax))?;
                if ddl.steps.iter().any(|step| matches!(step, crate::Step::Write { counted: true, .. })) {
                    tag = "SELECT";
                }
                self.writes = true;
                Statement::Ddl(ddl)
            }
        };
        self.check_privileges()?;
        let mut locks = std::mem::take(&mut self.locks);
        // Of two locks on one table the stronger comes first, so that no session waits to upgrade.
        locks.sort_by_key(|(oid, mode)| (*oid, std::cmp::Reverse(*mode)));
        locks.dedup();
        locks.retain(|(oid, _)| self.context.catalog.get(*oid).is_some());
        let (parameters, notices) = (std::mem::take(&mut self.parameters), std::mem::take(&mut self.notices));
        Ok(Bound { statement, tag, columns, parameters, locks, notices, writes: self.writes })
    }

    fn result(
        &mut self,
        mut relation: Relation,
        types: Option<&[Type]>,
    ) -> Result<(Statement, Vec<ResultColumn>)> {
        if let Some(types) = types {
            if types.len() != relation.columns.len() {
                let message = format!(
                    "query has {} columns where {} are expected",
                    relation.columns.len(),
                    types.len()
                );
                return fail(SqlState::DATATYPE_MISMATCH, message);
            }
            for (column, ty) in relation.columns.iter_mut().zip(types) {
                column.expr = assign(column.expr.clone(), ty, &column.name)?;
            }
        }
        let described: Vec<_> =
            relation.columns.iter().map(|column| (column.name.clone(), column.origin)).collect();
        let query = self.finish_query(relation, types.is_none())?;
        let columns = described.into_iter().zip(&query.output);
        let columns = columns
            .map(|((name, origin), column)| ResultColumn { name, ty: column.ty.clone(), origin })
            .collect();
        Ok((Statement::Query(query), columns))
    }

    fn lock_table(&mut self, name: &Name, mode: LockMode) -> Result<()> {
        let object = self.relation(name)?;
        if !matches!(
            object.definition,
            Definition::Table(_) | Definition::View(_) | Definition::SystemTable(_)
        ) {
            return fail(SqlState::WRONG_OBJECT_TYPE, format!("cannot lock relation \"{}\"", object.name));
        }
        let mut enough = Privileges::UPDATE | Privileges::DELETE | Privileges::TRUNCATE;
        match mode {
            LockMode::AccessShare => enough = Privileges::SELECT,
            LockMode::RowExclusive => enough = enough | Privileges::INSERT,
            _ => {}
        }
        if (self.catalog.privileges(self.context.role, &object) & enough).is_empty() {
            return Err(object.denied());
        }
        self.lock_tree(&object, mode);
        Ok(())
    }

    /// The stored tables among those named, or in the database, that the user may maintain.
    fn maintained(&mut self, names: &[Name]) -> Result<Vec<damson_types::ids::Oid>> {
        let (catalog, role, database) = (self.context.catalog, self.context.role, self.frame.path.database);
        let mut tables = vec![];
        for name in names {
            tables.extend(catalog.partition_tree(self.relation(name)?.oid));
        }
        if names.is_empty() {
            let own = catalog
                .schemas(database)
                .filter(|schema| !schema.temporary || Some(schema.oid) == self.frame.path.temporary);
            tables.extend(own.flat_map(|schema| catalog.children(schema.oid)));
        }
        let owns_database =
            catalog.get(database).is_some_and(|database| catalog.acts_as(role, database.owner));
        let mut chosen = vec![];
        for object in
            tables.into_iter().filter(|object| object.table().is_some_and(|table| table.is_stored()))
        {
            if owns_database || catalog.acts_as(role, object.owner) {
                self.lock(object, LockMode::ShareUpdateExclusive);
                chosen.push(object.oid);
            } else {
                let message =
                    format!("skipping \"{}\" --- only table or database owner can maintain it", object.name);
                self.notices.push(damson_types::Error::new(SqlState::WARNING, message));
            }
        }
        Ok(chosen)
    }
}
