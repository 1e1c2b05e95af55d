//! The tables and columns that an expression can see, at each level of query.

use std::rc::Rc;

use damson_catalog::Privileges;
use damson_expr::aggregate::AggregateCall;
use damson_expr::{Expr, ExprKind, resolve};
use damson_types::ids::{AttributeId, ColumnId, Oid};
use damson_types::{Error, Result, SqlState, Type};
use sqlparser::ast::{Ident, TableAlias};

use super::pending::Pending;
use super::window::Specification;
use super::{Binder, Located, Output, fail, refuse};
use crate::NameConflict;

/// PostgreSQL gives these to every row that a statement reads or stores.
const SYSTEM_COLUMNS: [&str; 5] = ["xmin", "xmax", "cmin", "cmax", "ctid"];

/// A column that a name can reach.
#[derive(Clone, Debug)]
pub struct Named {
    pub name: String,
    pub expr: Expr,
    pub origin: Option<(Oid, AttributeId)>,
    /// The place in `Binder::uses` of the relation whose column it is, if that takes a privilege.
    pub usage: Option<usize>,
}

/// An entry of `FROM` that has a name.
#[derive(Clone, Debug, Default)]
pub struct Item {
    pub name: String,
    /// Set if the entry may be named with this schema.
    pub schema: Option<Oid>,
    pub columns: Vec<Rc<Named>>,
    /// The fields of its whole row, if an alias renames the columns of a table or a view.
    pub fields: Vec<String>,
    /// `gp_segment_id` and its kin, which `*` leaves out.
    pub hidden: Vec<Rc<Named>>,
    /// The columns of its table's primary key.
    pub key: Vec<ColumnId>,
    pub key_index: Option<Oid>,
    /// Whether it is a function's single value, which its name then stands for.
    pub scalar: bool,
    /// Whether an outer join may give it no row.
    pub optional: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub items: Vec<Rc<Item>>,
    /// What `*` gives, and what names without a table reach.
    pub columns: Vec<Rc<Named>>,
}

/// Where an expression stands, which decides what it may hold. Each has its name for messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clause {
    /// A select list or `ORDER BY`: anything.
    Output,
    /// Aggregates and subqueries.
    Grouped(&'static str),
    /// Set-returning functions and subqueries.
    Rows(&'static str),
    /// Subqueries.
    Plain(&'static str),
    /// None of these, as in a default or a constraint.
    Bare(&'static str),
}

/// One query's state while its expressions are bound.
pub struct Level {
    pub scope: Scope,
    pub clause: Clause,
    pub aggregates: Vec<(ColumnId, AggregateCall)>,
    /// The calls of `GROUPING`.
    pub groupings: Vec<(ColumnId, Vec<Expr>)>,
    /// Those of ordered-set aggregates, which have one value for a group.
    pub direct_arguments: Vec<Expr>,
    pub windows: Vec<(String, Specification)>,
    pub pending: Pending,
    /// How often its columns have been named.
    pub references: usize,
}

impl Clause {
    pub fn name(self) -> &'static str {
        match self {
            Clause::Output => "the select list",
            Clause::Grouped(name) | Clause::Rows(name) | Clause::Plain(name) | Clause::Bare(name) => name,
        }
    }
}

impl Named {
    pub fn new(name: impl Into<String>, expr: Expr) -> Rc<Named> {
        Rc::new(Named { name: name.into(), expr, origin: None, usage: None })
    }
}

impl Item {
    pub fn new(name: impl Into<String>, columns: Vec<Rc<Named>>) -> Item {
        Item { name: name.into(), columns, ..Item::default() }
    }

    /// Renames the entry and its first columns.
    pub fn aliased(mut self, alias: Option<&TableAlias>) -> Result<Item> {
        let Some(TableAlias { explicit: _, name, columns, at }) = alias else { return Ok(self) };
        refuse(at.is_some(), "AT after an alias")?;
        if columns.len() > self.columns.len() {
            let (have, named) = (self.columns.len(), columns.len());
            let message = format!(
                "table \"{}\" has {have} columns available but {named} columns specified",
                name.value
            );
            return fail(SqlState::INVALID_COLUMN_REFERENCE, message);
        }
        if self.schema.is_some() && !columns.is_empty() {
            self.fields = self.columns.iter().map(|column| column.name.clone()).collect();
        }
        for (column, alias) in self.columns.iter_mut().zip(columns) {
            Rc::make_mut(column).name = alias.name.value.clone();
        }
        if !name.value.contains(crate::parse::MARKER) {
            (self.name, self.schema) = (name.value.clone(), None);
        }
        Ok(self)
    }
}

impl From<Item> for Scope {
    fn from(item: Item) -> Scope {
        Scope { columns: item.columns.clone(), items: vec![Rc::new(item)] }
    }
}

impl Scope {
    /// Adds the entries of a later part of `FROM`.
    pub fn extend(&mut self, other: Scope) -> Result<()> {
        for item in &other.items {
            let apart =
                |earlier: &Item| earlier.schema.zip(item.schema).is_some_and(|(one, other)| one != other);
            if !item.name.is_empty()
                && self.items.iter().any(|earlier| earlier.name == item.name && !apart(earlier))
            {
                return fail(
                    SqlState::DUPLICATE_ALIAS,
                    format!("table name \"{}\" specified more than once", item.name),
                );
            }
        }
        self.items.extend(other.items);
        self.columns.extend(other.columns);
        Ok(())
    }

    /// Every column that a name can reach.
    pub fn all_columns(&self) -> impl Iterator<Item = &Rc<Named>> {
        self.items.iter().flat_map(|item| item.columns.iter().chain(&item.hidden)).chain(&self.columns)
    }

    pub fn column(&self, name: &str) -> Result<Option<Rc<Named>>> {
        match only(self.columns.iter(), name)? {
            None => only(self.items.iter().flat_map(|item| &item.hidden), name),
            found => Ok(found),
        }
    }
}

fn only<'c>(columns: impl Iterator<Item = &'c Rc<Named>>, name: &str) -> Result<Option<Rc<Named>>> {
    let mut found = columns.filter(|column| column.name == name);
    match (found.next(), found.next()) {
        (first, None) => Ok(first.cloned()),
        _ => fail(SqlState::AMBIGUOUS_COLUMN, format!("column reference \"{name}\" is ambiguous")),
    }
}

impl Binder<'_> {
    pub(super) fn level(&mut self) -> &mut Level {
        self.frame.levels.last_mut().expect("expressions are bound within a level")
    }

    /// Runs `work` as a query of its own that sees `scope`.
    pub fn in_level<T>(
        &mut self,
        scope: Scope,
        clause: Clause,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (aggregates, groupings, direct_arguments, windows, pending) = Default::default();
        self.frame.levels.push(Level {
            scope,
            clause,
            aggregates,
            groupings,
            direct_arguments,
            windows,
            pending,
            references: 0,
        });
        let result = work(self);
        self.frame.levels.pop();
        result
    }

    pub(super) fn in_clause<T>(
        &mut self,
        clause: Clause,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.level().clause, clause);
        let result = work(self);
        self.level().clause = outer;
        result
    }

    /// Notes that the statement reads a column.
    pub(super) fn read(&mut self, column: &Named) -> Output {
        if let Some(usage) = column.usage {
            self.uses[usage].needs.push((column.origin.map(|(_, attribute)| attribute), Privileges::SELECT));
        }
        Output { name: column.name.clone(), expr: column.expr.clone(), origin: column.origin }
    }

    /// Searches the levels from the innermost.
    fn search<T>(&mut self, find: impl Fn(&Scope) -> Result<Option<T>>) -> Result<Option<T>> {
        for level in self.frame.levels.iter_mut().rev() {
            if let Some(found) = find(&level.scope)? {
                level.references += 1;
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The entry of `FROM` that `table` or `schema.table` names.
    fn find_item(&mut self, parts: &[Ident]) -> Result<Option<Rc<Item>>> {
        let Some((table, qualifiers)) = parts.split_last() else { return Ok(None) };
        let stored = matches!(self.frame.origin, super::Origin::Stored(_));
        let schema = qualifiers.last().map(|schema| self.find_schema(&schema.value).map(|schema| schema.oid));
        self.search(|scope| {
            let named = || scope.items.iter().filter(|item| item.name == table.value);
            let mut found =
                named().filter(|item| schema.is_none_or(|schema| schema.is_some() && item.schema == schema));
            match (found.next(), found.next()) {
                // A view's table may have moved to another schema.
                (None, _) if stored => Ok(named().next().cloned()),
                (first, None) => Ok(first.cloned()),
                _ => fail(
                    SqlState::AMBIGUOUS_ALIAS,
                    format!("table reference \"{}\" is ambiguous", table.value),
                ),
            }
        })
    }

    /// The columns of `table.*`.
    pub(super) fn star(&mut self, table: &[Ident]) -> Result<Vec<Output>> {
        let span = table[0].span;
        if let Some(item) = self.find_item(table).at_span(span)? {
            return Ok(item.columns.iter().map(|column| self.read(column)).collect());
        }
        match self.variable(table) {
            Some((record, [])) => super::expr::fields(record),
            _ => Err(missing_table(table)).at_span(span),
        }
    }

    /// `table.*` as one value.
    pub(super) fn star_row(&mut self, table: &[Ident]) -> Result<Expr> {
        match self.find_item(table).at_span(table[0].span)? {
            Some(item) if !item.scalar => self.whole_row(&item),
            _ => super::expr::row(self.star(table)?),
        }
    }

    /// A column, a whole row or a function's variable.
    pub(super) fn name(&mut self, parts: &[Ident]) -> Result<Output> {
        let (last, table) = parts.split_last().expect("a name has a part");
        let item = self.find_item(table)?;
        let column = match &item {
            Some(item) => only(item.columns.iter(), &last.value)?.or(only(item.hidden.iter(), &last.value)?),
            None if table.is_empty() => self.search(|scope| scope.column(&last.value))?,
            None => None,
        };
        let variable = self.variable(parts);
        let conflict = match (&variable, &self.frame.origin) {
            (Some(_), super::Origin::Statement) => self.context.name_conflict,
            _ => NameConflict::UseColumn,
        };
        if let Some(column) = column.filter(|_| conflict != NameConflict::UseVariable) {
            if conflict == NameConflict::Error {
                let message = format!("column reference \"{}\" is ambiguous", last.value);
                return Err(Error::new(SqlState::AMBIGUOUS_COLUMN, message)
                    .detail("It could be a variable or a column."));
            }
            self.record_column(parts, &column);
            return Ok(self.read(&column));
        }
        if let Some((value, fields)) = variable {
            let expr = fields.iter().try_fold(value, |record, field| resolve::field(record, &field.value))?;
            return Ok(Output::new(&last.value, expr));
        }
        match (item, table) {
            (None, [_, ..]) => Err(missing_table(table)),
            _ if SYSTEM_COLUMNS.contains(&last.value.as_str()) => {
                Err(Error::unsupported(format_args!("the system column \"{}\" here", last.value)))
            }
            (None, []) => match self.find_item(parts)? {
                Some(item) => Ok(Output::new(&last.value, self.whole_row(&item)?)),
                None => fail(SqlState::UNDEFINED_COLUMN, format!("column \"{}\" does not exist", last.value)),
            },
            (Some(item), _) => fail(
                SqlState::UNDEFINED_COLUMN,
                format!("column {}.{} does not exist", item.name, last.value),
            ),
        }
    }

    fn whole_row(&mut self, item: &Item) -> Result<Expr> {
        let mut columns: Vec<Output> = item.columns.iter().map(|column| self.read(column)).collect();
        if item.scalar {
            return Ok(columns.remove(0).expr);
        }
        columns.iter_mut().zip(&item.fields).for_each(|(column, name)| column.name.clone_from(name));
        let row = super::expr::row(columns)?;
        if !item.optional {
            return Ok(row);
        }
        // A table's hidden columns are never NULL. Other entries get such a column.
        let witness = match item.hidden.first().filter(|hidden| hidden.expr.as_column().is_some()) {
            Some(hidden) => Some(hidden.expr.clone()),
            None => item.columns.first().and_then(|first| first.expr.as_column()).map(|beside| {
                Expr::column(*self.witnesses.entry(beside).or_insert_with(|| self.ids.fresh()), Type::Bool)
            }),
        };
        let own = item.columns.iter().map(|column| column.expr.clone());
        let (absent, ty) = (Expr::all(witness.into_iter().chain(own).map(Expr::null_test)), row.ty.clone());
        Ok(Expr::new(ExprKind::Case, vec![absent, Expr::null(ty.clone()), row], ty))
    }
}

fn missing_table(table: &[Ident]) -> Error {
    let name = table.last().map_or("", |name| &name.value);
    Error::new(SqlState::UNDEFINED_TABLE, format!("missing FROM-clause entry for table \"{name}\""))
}
