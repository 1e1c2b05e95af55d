//! `ALTER TABLE ... EXPAND TABLE`: the queries that move a table's rows to the newest bucket map.

use std::sync::Arc;

use damson_catalog::{Column, Object, Policy};
use damson_expr::{CastKind, Comparison, Expr, ExprKind, resolve};
use damson_plan::logical::{Action, ActionKind, Node, Operator, Query, RowIdentity};
use damson_types::ids::AttributeId;
use damson_types::{Error, Result, Type, Value, scan};

use super::{Editor, table_mut, table_of};
use crate::bind::{Output, Relation};
use crate::{LockMode, Move, Step};

/// Holds a copy's original. Afterwards it is like a dropped column.
const ORIGINAL: AttributeId = AttributeId(u16::MAX);

/// An original is named by its row id times this, plus its segment. No cluster has more segments.
const SEGMENT_IDS: i64 = 1 << 10;

/// A scan of the rows that should move.
struct Leaving {
    node: Node,
    values: Vec<Expr>,
    identity: RowIdentity,
    table_oid: Expr,
    name: Expr,
}

/// No user's column has the empty name.
fn original() -> Column {
    Column::new(ORIGINAL, "", Type::Int8)
}

impl Editor<'_, '_> {
    /// The step takes the stronger lock that it needs at its end.
    pub(super) fn expand(&mut self, root: &Arc<Object>) -> Result<()> {
        self.lock_tree(root, LockMode::ShareUpdateExclusive);
        let (old_map, new_map) = (table_of(root).map_version, self.context.map_version);
        if old_map == new_map {
            return Ok(());
        }
        let tables: Vec<_> = self.tree(root.oid).iter().map(|member| member.oid).collect();
        for &oid in &tables {
            self.update_table(oid, |table| table.map_version = new_map)?;
        }
        if !self.tree(root.oid).iter().any(|member| table_of(member).is_stored()) {
            return Ok(());
        }
        let is_replicated = table_of(root).policy == Policy::Replicated;
        if is_replicated {
            self.empty(root.oid)?;
        }
        let mut catalog = self.catalog.as_ref().clone();
        self.tree(root.oid).iter().for_each(|member| catalog.put(destination(member)));
        let (key, key_names) = (vec![original().attribute()], vec![original().name]);
        let id = self.context.supplier.index();
        let step = Move {
            list: self.list_leaving(root)?,
            copy: self.copy_leaving(root, &Arc::new(destination(&self.get(root.oid))))?,
            remove: (!is_replicated).then(|| self.remove_leaving(root)).transpose()?,
            index: scan::Index { id, name: root.name.clone(), key, key_names, unique: false },
            tables,
            old_map,
            catalog,
        };
        self.ddl.steps.push(Step::Move(Box::new(step)));
        Ok(())
    }

    fn list_leaving(&mut self, table: &Object) -> Result<Query> {
        let Leaving { node, table_oid, name, .. } = self.leaving(table)?;
        let columns = vec![Output::new("", table_oid), Output::new("", name)];
        self.finish(Relation { node, columns }).map(with_parameter)
    }

    fn copy_leaving(&mut self, table: &Object, destination: &Arc<Object>) -> Result<Query> {
        let Leaving { node, mut values, name, .. } = self.leaving(table)?;
        values.push(name);
        self.fill(destination, node, values, false).map(with_parameter)
    }

    fn remove_leaving(&mut self, table: &Object) -> Result<Query> {
        let Leaving { node, identity, .. } = self.leaving(table)?;
        let write = damson_plan::logical::Write {
            table: source(table),
            identity: Some(identity),
            actions: vec![Action { when: None, kind: ActionKind::Delete }],
            row: vec![],
            checks: vec![],
            on_conflict: None,
            once_only: false,
            counted: false,
        };
        let node = node.then(Operator::Write(Box::new(write)));
        self.finish(Relation { node, columns: vec![] }).map(with_parameter)
    }

    fn leaving(&mut self, object: &Object) -> Result<Leaving> {
        let (mut rows, identity) = (self.rows_of(&source(object)), RowIdentity::new(&mut self.ids));
        if let Operator::Scan(scan) = &mut rows.node.operator {
            scan.identity = Some(identity);
        }
        let here = Expr::column(identity.segment, Type::Int4);
        let first = resolve::operator(
            "*",
            vec![Expr::column(identity.row_id, Type::Int8), Expr::bigint(SEGMENT_IDS)],
        )?;
        let name = resolve::operator("+", vec![first, here.clone().cast(Type::Int8, CastKind::Implicit)])?;
        let owner = |key: Vec<Expr>| {
            let segments = Expr::constant(Value::Int(self.context.segments.into()), Type::Int4);
            resolve::function("damson_segment", [vec![segments], key].concat())
        };
        let (table, old_segments) = (table_of(object), Expr::new(ExprKind::Parameter(0), vec![], Type::Int4));
        let key = match &table.policy {
            Policy::Hashed(key) => Some(
                key.iter()
                    .filter_map(|id| table.position(*id))
                    .map(|place| rows.values[place].clone())
                    .collect(),
            ),
            Policy::Random => Some(vec![name.clone()]),
            Policy::Replicated => None,
        };
        // A bucket only ever moves from an old segment to a new one.
        let node = match key {
            Some(key) => rows.node.filter(Expr::all([
                here.compare(Comparison::Less, old_segments.clone()),
                owner(key)?.compare(Comparison::GreaterOrEqual, old_segments),
            ])),
            None => rows.node,
        };
        let table_oid =
            rows.scope.column("tableoid")?.ok_or_else(|| Error::internal("a table has tableoid"))?;
        Ok(Leaving { node, values: rows.values, identity, table_oid: table_oid.expr.clone(), name })
    }
}

/// The table to read. While it moves, no map says where a row is.
fn source(object: &Object) -> Arc<Object> {
    let mut object = object.clone();
    if let policy @ Policy::Hashed(_) = &mut table_mut(&mut object).policy {
        *policy = Policy::Random;
    }
    Arc::new(object)
}

/// The table to write. A random table's rows are placed as if their names were its key.
fn destination(object: &Object) -> Object {
    let mut object = object.clone();
    let table = table_mut(&mut object);
    table.columns.push(original());
    if table.policy == Policy::Random {
        table.policy = Policy::Hashed(vec![ORIGINAL]);
    }
    object
}

fn with_parameter(query: Query) -> Query {
    Query { parameter_count: 1, ..query }
}
