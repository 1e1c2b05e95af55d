//! Reads what a relation's name means: a `WITH` query, a table, a view or a system relation.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use damson_catalog::{Definition, Object, Policy, Privileges, Referent, Sql, TableKind, View};
use damson_expr::{Expr, resolve};
use damson_plan::logical::{Column, Field, Node, Operator, RowIdentity, Sample, Scan, Source};
use damson_types::{Error, Result, SqlState, Type, Value};

use super::scope::{Clause, Item, Named, Scope};
use super::size::Forecast;
use super::{Binder, Frame, Located, Origin, Use, fail};
use crate::parse::syntax::Name;
use crate::{LockMode, parse};

const MOST_SEGMENTS: i64 = 1024;

/// How `FROM` asks for a relation.
#[derive(Default)]
pub struct Reading {
    pub alias: Option<String>,
    pub sample: Option<Sample>,
    /// Without its partitions.
    pub only: bool,
    /// `FOR UPDATE`.
    pub locked: bool,
    pub every_copy: bool,
}

/// A scan of a table, and its columns.
pub struct Scanned {
    pub scan: Scan,
    pub item: Item,
}

impl Scanned {
    pub fn into_parts(self) -> (Node, Item) {
        (Node::leaf(Operator::Scan(self.scan)), self.item)
    }
}

impl<'a> Binder<'a> {
    pub(super) fn named_relation(
        &mut self,
        name: &Name,
        reading: &Reading,
        locks: &mut Vec<Operator>,
    ) -> Result<(Node, Item)> {
        if let [single] = name.parts.as_slice()
            && let Some(scanned) = self.cte_scan(single).at(name.position())?
        {
            return if reading.sample.is_some() { Err(not_sampled()) } else { Ok(scanned) };
        }
        let object = self.relation(name)?;
        let usage = self
            .use_relation(&object, if reading.locked { LockMode::RowShare } else { LockMode::AccessShare });
        self.require(usage, None, Privileges::SELECT);
        if reading.locked {
            self.require(usage, None, Privileges::UPDATE);
        }
        let (node, mut item) = self.read_relation(&object, reading, locks).at(name.position())?;
        self.charge(&mut item, usage);
        self.record_relation(name, &object, usage, reading.alias.is_some() && !reading.every_copy);
        self.restore_columns(name, &object, &mut item);
        Ok((node, item))
    }

    /// Gives a relation the name that the text has for it and, in a view, the columns that it had then.
    pub(super) fn restore_columns(&self, name: &Name, object: &Object, item: &mut Item) {
        item.name = name.last().to_owned();
        if let Some(Referent::Relation { columns, .. }) = self.pinned(name.range.start) {
            let then = |(id, name): &(_, String)| match item
                .columns
                .iter()
                .find(|now| now.origin == Some((object.oid, *id)))
            {
                Some(now) => Rc::new(Named { name: name.clone(), ..Named::clone(now) }),
                // It was dropped, so the view does not read it. It still takes a place among aliases.
                None => Named::new(name, Expr::null(Type::Text)),
            };
            item.columns = columns.iter().map(then).collect();
        }
    }

    /// Locks a relation, and gives its place in `uses`.
    pub(super) fn use_relation(&mut self, object: &Arc<Object>, mode: LockMode) -> usize {
        self.lock(object, mode);
        self.uses.push(Use { object: object.clone(), role: self.frame.role, needs: vec![] });
        self.uses.len() - 1
    }

    pub(super) fn require(
        &mut self,
        usage: usize,
        column: Option<&damson_catalog::Column>,
        privilege: Privileges,
    ) {
        self.uses[usage].needs.push((column.map(|column| column.id), privilege));
    }

    /// Makes reading the item's columns take a privilege.
    pub(super) fn charge(&self, item: &mut Item, usage: usize) {
        item.columns
            .iter_mut()
            .chain(&mut item.hidden)
            .for_each(|column| Rc::make_mut(column).usage = Some(usage));
    }

    fn read_relation(
        &mut self,
        object: &Arc<Object>,
        reading: &Reading,
        locks: &mut Vec<Operator>,
    ) -> Result<(Node, Item)> {
        if reading.sample.is_some()
            && object.table().is_none_or(|table| matches!(table.kind, TableKind::External(_)))
        {
            return Err(not_sampled());
        }
        let (node, columns) = match &object.definition {
            Definition::Table(table) => match &table.kind {
                TableKind::Materialized { populated: false, .. } if !self.only_checking => {
                    let message = format!("materialized view \"{}\" has not been populated", object.name);
                    return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                        .hint("Use the REFRESH MATERIALIZED VIEW command."));
                }
                TableKind::Materialized { .. } | TableKind::External(_) if reading.locked => {
                    return fail(
                        SqlState::WRONG_OBJECT_TYPE,
                        format!("cannot lock rows in {} \"{}\"", object.noun(), object.name),
                    );
                }
                TableKind::External(external) if external.writable => {
                    return fail(SqlState::WRONG_OBJECT_TYPE, "cannot read from a WRITABLE external table");
                }
                _ => return self.read_table(object, reading, locks),
            },
            Definition::View(view) => self.view(object, view, reading.locked)?,
            Definition::SystemTable(columns) => {
                let columns: Vec<Column> =
                    columns.iter().map(|column| self.ids.column(column.ty.clone())).collect();
                let source =
                    Source::System { relation: object.oid, positions: (0..columns.len() as u32).collect() };
                (
                    Node::leaf(Operator::Source {
                        source,
                        label: object.name.clone(),
                        columns: columns.clone(),
                    }),
                    columns,
                )
            }
            Definition::Sequence(_) => return self.read_sequence(object),
            _ => return fail(SqlState::WRONG_OBJECT_TYPE, format!("\"{}\" is an index", object.name)),
        };
        let mut item = item(object, &columns);
        if object.is_system() {
            item.hidden
                .push(Named::new("tableoid", Expr::constant(Value::Int(object.oid.0.into()), Type::Oid)));
        }
        Ok((node, item))
    }

    fn read_table(
        &mut self,
        object: &Arc<Object>,
        reading: &Reading,
        locks: &mut Vec<Operator>,
    ) -> Result<(Node, Item)> {
        let mut scanned = self.scan_for_user(object, reading)?;
        if reading.locked {
            let identity = *scanned.scan.identity.insert(RowIdentity::new(&mut self.ids));
            locks.push(Operator::Lock { table: object.clone(), identity });
            self.writes |= !object.temporary;
        }
        let (node, item) = scanned.into_parts();
        let empty = reading.only && object.table().is_some_and(|table| table.partitioning.is_some());
        Ok((if empty { node.filter(Expr::boolean(false)) } else { node }, item))
    }

    /// Reads a table, with no check of privileges.
    pub fn scan_all(&mut self, object: &Arc<Object>) -> Scanned {
        self.scan(object, &Reading::default())
    }

    /// Every segment has the same row ids, and a query may tell duplicates apart by `ctid`: so it includes the segment.
    pub(super) fn scan_for_user(&mut self, object: &Arc<Object>, reading: &Reading) -> Result<Scanned> {
        let mut scanned = self.scan(object, reading);
        if let [_, segment, row] = scanned.item.hidden.as_mut_slice() {
            let first = resolve::operator("*", vec![row.expr.clone(), Expr::bigint(MOST_SEGMENTS)])?;
            *row = Named::new("ctid", resolve::operator("+", vec![first, segment.expr.clone()])?);
        }
        Ok(scanned)
    }

    fn scan(&mut self, object: &Arc<Object>, reading: &Reading) -> Scanned {
        let columns: Vec<Column> =
            object.columns().iter().map(|column| self.ids.column(column.ty.clone())).collect();
        let mut fields: Vec<_> =
            columns.iter().enumerate().map(|(place, column)| (column.id, Field::Column(place))).collect();
        let mut item = item(object, &columns);
        let hidden = [
            ("tableoid", Field::TableOid, Type::Oid),
            ("gp_segment_id", Field::SegmentId, Type::Int4),
            ("ctid", Field::RowId, Type::Int8),
        ];
        let shown = match object.table() {
            Some(table) if matches!(table.kind, TableKind::External(_)) => 0,
            Some(table) if table.policy == Policy::Replicated && !reading.every_copy => 1,
            _ => hidden.len(),
        };
        for (name, field, ty) in hidden.into_iter().take(shown) {
            let column = self.ids.column(ty);
            fields.push((column.id, field));
            item.hidden.push(Named::new(name, column.expr()));
        }
        let primary = self
            .catalog
            .indexes(object.oid)
            .find(|index| index.index().is_some_and(|index| index.is_primary()));
        let key = primary.and_then(|index| index.index()?.key_columns()).unwrap_or_default();
        item.key_index = primary.map(|index| index.oid);
        item.key = object
            .columns()
            .iter()
            .zip(&columns)
            .filter(|(column, _)| key.contains(&column.id))
            .map(|(_, column)| column.id)
            .collect();
        let (alias, sample) = (reading.alias.clone(), reading.sample.clone().map(Box::new));
        Scanned {
            scan: Scan {
                table: object.clone(),
                alias,
                fields,
                identity: None,
                sample,
                every_copy: reading.every_copy,
            },
            item,
        }
    }

    /// The view's query, with its owner's privileges. Just its columns, where the result will not run.
    fn view(&mut self, object: &Object, view: &View, locked: bool) -> Result<(Node, Vec<Column>)> {
        if let Some(forecast) =
            self.forecast.as_mut().filter(|_| self.expanding.is_empty() && !self.only_checking)
        {
            forecast.add(&self.catalog, object)?;
        }
        if self.only_checking || self.forecast.as_ref().is_some_and(Forecast::is_large) {
            let columns: Vec<Column> =
                view.columns.iter().map(|column| self.ids.column(column.ty.clone())).collect();
            return Ok((Node::leaf(Operator::Values { columns: columns.clone(), rows: vec![] }), columns));
        }
        let mut relation = self.stored_query(object, &view.query, locked)?;
        if relation.columns.len() != view.columns.len() {
            return Err(Error::internal(format!("view \"{}\" does not match its query", object.name)));
        }
        for (output, column) in relation.columns.iter_mut().zip(&view.columns) {
            output.expr = resolve::coerce(output.expr.clone(), &column.ty, damson_expr::CastKind::Explicit)?;
        }
        relation.node = barrier(view, relation.node);
        self.materialize_fresh(relation)
    }

    /// The query of a view or a materialized view.
    pub fn stored_query(&mut self, object: &Object, sql: &Sql, locked: bool) -> Result<super::Relation> {
        if self.expanding.contains(&object.oid) {
            return fail(
                SqlState::INVALID_OBJECT_DEFINITION,
                format!("infinite recursion detected in view \"{}\"", object.name),
            );
        }
        let query = parse::query(&sql.text)?;
        let frame = self.view_frame(object, sql);
        self.expanding.push(object.oid);
        let relation = self.in_frame(frame, |binder| binder.inner_query(&query, locked));
        self.expanding.pop();
        relation
    }

    pub(super) fn view_frame(&self, object: &Object, sql: &Sql) -> Frame<'a> {
        let invoker = object.view().is_some_and(|view| has_option(view, "security_invoker"));
        let path = self.stored_path();
        Frame::new(
            Cow::Owned(path),
            if invoker { self.invoker } else { object.owner },
            Origin::Stored(sql.references.clone()),
        )
    }

    /// A sequence reads as one row, as in PostgreSQL.
    fn read_sequence(&mut self, object: &Object) -> Result<(Node, Item)> {
        let first = Expr::bigint(object.sequence().map_or(1, |sequence| sequence.first));
        let last = self.in_level(Scope::default(), Clause::Bare("a sequence"), |binder| {
            binder.system_call("pg_sequence_last_value", vec![super::stored::regclass(object.oid)])
        })?;
        let value = Expr::new(damson_expr::ExprKind::Coalesce, vec![last.clone(), first], Type::Int8);
        let values =
            [("last_value", value), ("log_cnt", Expr::bigint(0)), ("is_called", last.null_test().negated())];
        let columns = values.into_iter().map(|(name, value)| super::Output::new(name, value)).collect();
        self.entry(super::Relation { node: Node::unit(), columns })
    }
}

pub fn has_option(view: &View, name: &str) -> bool {
    view.options.iter().any(|(known, value)| known == name && value == "true")
}

/// Keeps the user's conditions from the rows that a `security_barrier` view hides: none moves below a limit.
fn barrier(view: &View, rows: Node) -> Node {
    let limit = Operator::Limit { offset: None, count: Some(Expr::bigint(i64::MAX)), ties: vec![] };
    if has_option(view, "security_barrier") { rows.then(limit) } else { rows }
}

fn not_sampled() -> Error {
    Error::unsupported("TABLESAMPLE on anything but a table or a materialized view")
}

/// A relation's entry, whose columns are these.
pub fn item(object: &Object, columns: &[Column]) -> Item {
    let named = object.columns().iter().zip(columns).map(|(defined, column)| {
        Rc::new(Named {
            name: defined.name.clone(),
            expr: column.expr(),
            origin: Some((object.oid, defined.id)),
            usage: None,
        })
    });
    Item { schema: Some(object.parent), ..Item::new(&object.name, named.collect()) }
}
