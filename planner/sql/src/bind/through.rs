//! Writes through views that show some rows and columns of one table.

use std::rc::Rc;
use std::sync::Arc;

use damson_catalog::{Object, Privileges};
use damson_plan::logical::Node;
use damson_types::{Error, Result, SqlState};
use sqlparser::ast::{self, SetExpr, TableFactor};

use super::query::Tail;
use super::scope::{Clause, Item, Named};
use super::target::Target;
use super::{Binder, fail};
use crate::parse::syntax::Name;
use crate::{LockMode, parse};

/// A view between a statement and its table.
pub struct Layer {
    pub view: Arc<Object>,
    /// Its place in `Binder::uses`.
    pub usage: usize,
    /// For each of its columns, the place of the table's column that it plainly shows.
    pub places: Vec<Option<usize>>,
}

fn not_updatable(view: &Object) -> Error {
    Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, format!("cannot write to view \"{}\"", view.name))
        .detail("Only a view that selects rows and columns of one table or view can be written to.")
}

/// The parts of a view's query, if it is simple enough.
fn parts(query: &ast::Query) -> Option<(&ast::Select, Name, Option<&ast::TableAlias>)> {
    let SetExpr::Select(select) = &*query.body else { return None };
    let [
        ast::TableWithJoins {
            relation: TableFactor::Table { name, alias, args: None, sample: None, .. },
            joins,
        },
    ] = select.from.as_slice()
    else {
        return None;
    };
    let grouped = !matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty())
        || select.having.is_some();
    let simple = joins.is_empty() && !grouped && select.distinct.is_none() && query.with.is_none();
    (simple && Tail::of(query).is_ok_and(|tail| !tail.is_limited()))
        .then(|| (&**select, name.into(), alias.as_ref()))
}

impl Binder<'_> {
    /// Follows views down to their table, and gives the table's place in `uses`. The layers lack their `places`.
    pub(super) fn beneath(&mut self, object: &mut Arc<Object>, layers: &mut Vec<Layer>) -> Result<usize> {
        let mut usage = self.use_relation(object, LockMode::RowExclusive);
        while let Some(view) = object.view() {
            if super::table::has_option(view, "security_barrier") {
                return Err(Error::unsupported("writing to a security_barrier view"));
            }
            let query = parse::query(&view.query.text)?;
            let (_, name, _) = parts(&query).ok_or_else(|| not_updatable(object))?;
            self.check_depth(layers.len())?;
            let (next, next_usage) = self.in_frame(self.view_frame(object, &view.query), |binder| {
                let next = binder.relation(&name)?;
                Ok((next.clone(), binder.use_relation(&next, LockMode::RowExclusive)))
            })?;
            layers.push(Layer {
                view: std::mem::replace(object, next),
                usage: std::mem::replace(&mut usage, next_usage),
                places: vec![],
            });
        }
        Ok(usage)
    }

    /// Finds which of the table's columns each view shows.
    pub(super) fn map_columns(&mut self, target: &mut Target) -> Result<()> {
        let (mut item, mut below) = (super::table::item(&target.object, &target.row), target.object.clone());
        for layer in target.views.iter_mut().rev() {
            item = self.without_running(|binder| binder.shown(&layer.view, &below, item, None))?;
            let place = |column: &Rc<Named>| {
                target.row.iter().position(|stored| column.expr.as_column() == Some(stored.id))
            };
            (layer.places, below) = (item.columns.iter().map(place).collect(), layer.view.clone());
        }
        Ok(())
    }

    /// What the statement sees of `item`, an entry of the table's columns. `rows` keeps those that the views show.
    pub(super) fn visible(
        &mut self,
        target: &Target,
        mut item: Item,
        mut rows: Option<&mut Node>,
    ) -> Result<Item> {
        let mut below = &target.object;
        self.charge(&mut item, target.usage);
        for layer in target.views.iter().rev() {
            item = self.shown(&layer.view, below, item, rows.as_deref_mut())?;
            self.charge(&mut item, layer.usage);
            below = &layer.view;
        }
        if let Some(alias) = &target.alias {
            (item.name, item.schema) = (alias.clone(), None);
        }
        Ok(item)
    }

    /// The view's columns, as expressions on those of the relation below it.
    fn shown(
        &mut self,
        object: &Object,
        below: &Object,
        mut item: Item,
        rows: Option<&mut Node>,
    ) -> Result<Item> {
        let view = object.view().expect("a layer is a view");
        let query = parse::query(&view.query.text)?;
        let (select, name, alias) = parts(&query).ok_or_else(|| not_updatable(object))?;
        let columns = self.in_frame(self.view_frame(object, &view.query), |binder| {
            binder.restore_columns(&name, below, &mut item);
            binder.in_level(item.aliased(alias)?.into(), Clause::Output, |binder| {
                if let Some(rows) = rows {
                    *rows = binder.filter(std::mem::take(rows), select.selection.as_ref())?;
                }
                binder.window_clause(&select.named_window)?;
                let columns = binder.targets(&select.projection)?.columns;
                let plain = binder.level().pending.is_empty() && binder.level().aggregates.is_empty();
                if plain { Ok(columns) } else { Err(not_updatable(object)) }
            })
        })?;
        let named = columns.into_iter().zip(&view.columns).map(|(output, column)| {
            Rc::new(Named {
                name: column.name.clone(),
                expr: output.expr,
                origin: Some((object.oid, column.id)),
                usage: None,
            })
        });
        Ok(Item { schema: Some(object.parent), ..Item::new(&object.name, named.collect()) })
    }

    /// Writing a column of the table, or with `None` any, takes the privilege on the table and on each view.
    pub(super) fn require_write(&mut self, target: &Target, place: Option<usize>, privilege: Privileges) {
        self.require(target.usage, place.map(|place| &target.columns()[place]), privilege);
        for Layer { view, usage, places } in &target.views {
            let shown = place.and_then(|place| places.iter().position(|shown| *shown == Some(place)));
            self.require(*usage, shown.map(|shown| &view.columns()[shown]), privilege);
        }
    }
}

impl Layer {
    /// The table's places for the named columns of the view, or for as many of its first columns as are plain.
    pub fn table_places(&self, names: &[String]) -> Result<Vec<usize>> {
        let shown = super::target::places(&self.view, names)?;
        let places: Vec<usize> = shown.iter().map_while(|place| self.places[*place]).collect();
        match names.get(places.len()) {
            Some(name) => Err(Error::unsupported(format!(
                "writing to column \"{name}\" of view \"{}\", which is computed,",
                self.view.name
            ))),
            None if (1..places.len()).any(|end| places[..end].contains(&places[end])) => {
                fail(SqlState::SYNTAX_ERROR, "multiple assignments to the same column of the view's table")
            }
            None => Ok(places),
        }
    }
}
