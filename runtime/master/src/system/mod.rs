//! The relations and functions that show the catalog and the cluster's state.
//!
//! Each module lists its relations and its routines. Rows are made at each scan from the session's own view of
//! the catalog, and then the ordinary executor runs the query.

mod access;
mod activity;
mod cell;
mod cluster;
mod definitions;
mod focus;
mod links;
mod names;
mod registry;
mod roles;
mod sizes;
mod standard;
mod summaries;
mod tables;
mod types;
mod usage;
mod walk;

use std::rc::Rc;
use std::sync::Arc;

use damson_catalog::{Catalog, Column, Object, SearchPath};
use damson_executor::{Pending, Reader};
use damson_expr::eval::SessionCall;
use damson_types::column::BATCH_ROWS;
use damson_types::ids::Oid;
use damson_types::{ArrayRef, Batch, Error, Layout, Result, Type, Value, rows};
pub use focus::demands;
pub use names::{find_object, name_objects};
pub use registry::objects;

use crate::query::rows::row_of;
use crate::session::Session;

/// Relations with lower oids are PostgreSQL's tables. The others are views there.
const FIRST_VIEW: u32 = 12_000;

#[derive(Clone, Copy)]
pub struct Relation {
    pub oid: u32,
    /// With its schema, unless that is `pg_catalog`.
    pub name: &'static str,
    /// Like `pid int4, roles _oid`, with the names that `pg_type` gives to types.
    pub columns: &'static str,
    pub rows: Rows,
}

#[derive(Clone, Copy)]
pub enum Rows {
    /// Makes only the columns that are wanted.
    Columns(fn(&Scope, &Wanted) -> Batch),
    /// Makes every column of every row, and may wait.
    Whole(for<'a> fn(&'a Scope) -> Pending<'a, Vec<Vec<Value>>>),
}

pub struct Routine {
    /// Overloads of one name, like `pg_get_viewdef(oid, bool) text`, as `Signature::parse` reads them. A result
    /// may be a `setof`, which is returned as a list. NULL in gives NULL out, unless the first starts with `lax`.
    pub signatures: &'static [&'static str],
    pub call: Call,
}

pub enum Call {
    Now(fn(&Scope, &[Value]) -> Result<Value>),
    Later(for<'a> fn(&'a Scope, &'a [Value]) -> Pending<'a, Value>),
}

/// Who is looking, and at what.
pub struct Scope {
    pub session: Rc<Session>,
    pub catalog: Arc<Catalog>,
    pub path: SearchPath,
    pub role: Oid,
    /// If set, the only members of schemas that matter.
    focus: Option<Vec<Arc<Object>>>,
}

impl Scope {
    fn of(session: &Rc<Session>) -> Result<Scope> {
        let (catalog, path) = (session.catalog()?, SearchPath::clone(&session.search_path()));
        Ok(Scope {
            session: session.clone(),
            catalog,
            path,
            role: session.settings().current_user(),
            focus: None,
        })
    }
}

/// The columns that a scan reads.
pub struct Wanted<'a> {
    columns: Vec<&'a Column>,
    is_view: bool,
}

impl Wanted<'_> {
    /// A row for each item. A column without a value is NULL in a view, and else false or zero if it can be.
    pub fn fill<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        value: impl Fn(&T, &str) -> Option<Value>,
    ) -> Batch {
        let items: Vec<T> = items.into_iter().collect();
        self.assemble(items.len(), &|row, column| value(&items[row], column))
    }

    fn assemble(&self, count: usize, value: &dyn Fn(usize, &str) -> Option<Value>) -> Batch {
        let column = |column: &&Column| {
            let default = match (&column.ty, column.ty.layout()) {
                (Type::TimestampTz(_), _) => Value::Null,
                _ if self.is_view => Value::Null,
                (Type::InternalChar, _) => Value::Text(String::new()),
                (_, Layout::Bool) => Value::Bool(false),
                (_, Layout::Int16 | Layout::Int32 | Layout::Int64) => Value::Int(0),
                (_, Layout::Float32) => Value::Float(0.0),
                _ => Value::Null,
            };
            let values = (0..count).map(|row| value(row, &column.name).unwrap_or_else(|| default.clone()));
            rows::column(&column.ty, &values.collect::<Vec<_>>())
        };
        Batch::new(self.columns.iter().map(column).collect(), count)
    }
}

/// The rows of a system relation, at these positions of its columns. Rows that fail the `demands` may be left out.
pub fn open<'a>(
    session: &'a Rc<Session>,
    relation: Oid,
    positions: &'a [u32],
    demands: &[(usize, Value)],
) -> Result<Box<dyn Reader + 'a>> {
    let mut scope = Scope::of(session)?;
    scope.focus = demands.iter().find_map(|(place, value)| {
        let column = &scope.catalog.get(relation)?.columns()[positions[*place] as usize];
        scope.members_with(registry::relation(relation)?.name, &column.name, value)
    });
    Ok(Box::new(Scan { unread: Some((scope, relation, positions)), batches: Vec::new().into_iter() }))
}

struct Scan<'a> {
    unread: Option<(Scope, Oid, &'a [u32])>,
    batches: std::vec::IntoIter<Batch>,
}

impl Reader for Scan<'_> {
    fn next(&mut self) -> Pending<'_, Option<Batch>> {
        Box::pin(async {
            if let Some((scope, relation, positions)) = self.unread.take() {
                self.batches = read(&scope, relation, positions)
                    .await?
                    .chunks(BATCH_ROWS)
                    .collect::<Vec<_>>()
                    .into_iter();
            }
            Ok(self.batches.next())
        })
    }
}

async fn read(scope: &Scope, oid: Oid, positions: &[u32]) -> Result<Batch> {
    let found = registry::relation(oid).zip(scope.catalog.get(oid));
    let (relation, object) =
        found.ok_or_else(|| Error::internal(format!("no system relation has OID {oid}")))?;
    let columns = positions.iter().map(|position| &object.columns()[*position as usize]);
    match relation.rows {
        Rows::Columns(make) => {
            Ok(make(scope, &Wanted { columns: columns.collect(), is_view: oid.0 >= FIRST_VIEW }))
        }
        Rows::Whole(make) => {
            let whole = make(scope).await?;
            let column = |(column, position): (&Column, &u32)| {
                rows::column(
                    &column.ty,
                    &whole.iter().map(|row| row[*position as usize].clone()).collect::<Vec<_>>(),
                )
            };
            Ok(Batch::new(columns.zip(positions).map(column).collect(), whole.len()))
        }
    }
}

/// Runs a built-in function that is not one of the session's own.
pub async fn call(session: &Rc<Session>, call: SessionCall<'_>) -> Result<ArrayRef> {
    let (scope, name) = (Scope::of(session)?, call.function.name.as_str());
    let Some(routine) = registry::routine(name) else { return names::convert(session, call) };
    let (mut results, mut previous): (Vec<Value>, _) = (Vec::with_capacity(call.args.rows), None);
    for row in 0..call.args.rows {
        let arguments = row_of(&call.args, call.arg_types, row);
        let result = match &routine.call {
            _ if previous.as_ref() == Some(&arguments) => results[row - 1].clone(),
            _ if routine.is_strict() && arguments.iter().any(Value::is_null) => Value::Null,
            Call::Now(call) => call(&scope, &arguments)?,
            Call::Later(call) => call(&scope, &arguments).await?,
        };
        results.push(result);
        previous = Some(arguments);
    }
    Ok(rows::column(call.result, &results))
}
