//! From a bound query to a plan that is ready to dispatch.

use std::rc::Rc;
use std::sync::Arc;

use damson_catalog::{Catalog, Object};
use damson_control::message::{Message, PlanId};
use damson_expr::{Expr, ExprKind, Settings};
use damson_optimizer::{Context, Execution, Optimized, optimize, tables_read};
use damson_plan::logical::{self, ActionKind, Query};
use damson_plan::sliced::{Gang, Operator, Plan};
use damson_plan::write::ClaimAction;
use damson_types::ids::{SliceId, StorageId};
use damson_types::{Result, Value};

use crate::Master;
use crate::session::Session;

/// A short statement with no more nodes than this, and no function, is planned in a fraction of a millisecond. That
/// holds up other sessions less than a change of threads holds up its own.
const QUICK_NODES: usize = 64;
/// How many nodes each further input of a join or a union counts as.
const JOIN_NODES: usize = 7;
/// With more tables and partitions than this, pruning costs less than the statistics that it saves fetching.
const MANY_TABLES: usize = 64;

/// The settings and parameters of a plan's one execution.
type Known = Option<(Settings, Vec<Value>)>;

pub struct Planned {
    master: Rc<Master>,
    pub optimized: Arc<Optimized>,
    pub segments: u16,
    /// Empty if only the master runs it.
    pub(super) bytes: Vec<u8>,
    /// Set if segments should keep it.
    pub(super) id: Option<PlanId>,
    pub(super) writes: Writes,
    pub(super) needs_turn: bool,
    pub(super) computes_alone: bool,
}

#[derive(Default)]
pub(super) struct Writes {
    /// Those that write or lock rows.
    pub slices: Vec<SliceId>,
    pub inserted: Vec<StorageId>,
    pub deleted: Vec<StorageId>,
}

impl Planned {
    /// With `parameters`, the plan is for this execution alone. `is_short` is about the statement's text.
    pub async fn new(
        session: &Session,
        query: Query,
        catalog: &Catalog,
        parameters: Option<&[Value]>,
        is_short: bool,
    ) -> Result<Rc<Planned>> {
        let (master, mut catalog) = (&session.master, catalog.clone());
        let known: Known = parameters.map(|parameters| (session.statement_settings(), parameters.to_vec()));
        let (mut tables, is_simple) = survey(&query, &catalog);
        if tables.len() > MANY_TABLES {
            let (query, catalog, known) = (query.clone(), catalog.clone(), known.clone());
            tables =
                damson_reactor::blocking(move || tables_read(query, &catalog, execution(&known))).await?;
        }
        // Without them a query can still run, on the segments that are up.
        if let Err(error) = session.refresh_statistics(&tables).await {
            tracing::debug!(%error, "planning without fresh statistics");
        }
        for storage in tables.iter().filter_map(|table| Some(table.table()?.storage)) {
            catalog.set_statistics(storage, master.statistics.get(storage));
        }
        let topology = master.monitor.topology();
        let (segments, map_version) = (topology.segment_count(), topology.map_version());
        let plan = move || {
            plan(query, &Context { catalog: &catalog, segments, map_version, execution: execution(&known) })
        };
        let (optimized, bytes) =
            if is_short && is_simple { plan() } else { damson_reactor::blocking(plan).await }?;
        let (writes, id) = (Writes::of(&optimized), parameters.is_none().then(|| master.ids.plan()));
        let (computes_alone, optimized) = (computes_alone(&optimized.plan), Arc::new(optimized));
        let needs_turn = crate::admission::needs_turn(&optimized.plan);
        Ok(Rc::new(Planned {
            needs_turn,
            computes_alone,
            master: master.clone(),
            optimized,
            segments,
            bytes,
            id,
            writes,
        }))
    }
}

impl Drop for Planned {
    fn drop(&mut self) {
        self.id.into_iter().for_each(|id| self.master.cluster.forget_plan(id));
    }
}

fn execution(known: &Known) -> Option<Execution<'_>> {
    known.as_ref().map(|(settings, parameters)| Execution { settings, parameters })
}

fn plan(query: Query, context: &Context) -> Result<(Optimized, Vec<u8>)> {
    let mut optimized = optimize(query, context)?;
    let is_local = optimized.plan.slices.iter().all(|slice| slice.gang == Gang::Master);
    let bytes = if is_local { vec![] } else { encode_for_segments(&mut optimized.plan)? };
    Ok((optimized, bytes))
}

/// Leaves out the rows of the `VALUES` lists that the master reads. The plan ends as it began.
fn encode_for_segments(plan: &mut Plan) -> Result<Vec<u8>> {
    let set_aside: Vec<_> = values_on_master(plan).map(std::mem::take).collect();
    let bytes = plan.encode().map(|bytes| bytes.to_vec());
    values_on_master(plan).zip(set_aside).for_each(|(place, rows)| *place = rows);
    bytes
}

fn values_on_master(plan: &mut Plan) -> impl Iterator<Item = &mut Vec<Vec<Expr>>> {
    let slices = plan.slices.iter_mut().filter(|slice| slice.gang == Gang::Master);
    let mut pending: Vec<_> = slices.map(|slice| &mut slice.root).collect();
    let operators = std::iter::from_fn(move || {
        let node = pending.pop()?;
        pending.extend(&mut node.inputs);
        Some(&mut node.operator)
    });
    operators.filter_map(|operator| if let Operator::Values(rows) = operator { Some(rows) } else { None })
}

/// The tables that a query reads, and whether it is quick to plan.
fn survey(query: &Query, catalog: &Catalog) -> (Vec<Arc<Object>>, bool) {
    let mut pending: Vec<_> = query.ctes.iter().map(|cte| &cte.body).chain([&query.root]).collect();
    let (mut tables, mut weight) = (vec![], 0);
    while let Some(node) = pending.pop() {
        pending.extend(&node.inputs);
        weight += if calls_function(&node.operator) { QUICK_NODES } else { 1 };
        weight += JOIN_NODES * node.inputs.len().saturating_sub(1);
        if let logical::Operator::Scan(scan) = &node.operator {
            tables.extend(catalog.partition_tree(scan.table.oid).into_iter().cloned());
        }
    }
    tables.sort_unstable_by_key(|table| table.oid);
    tables.dedup_by_key(|table| table.oid);
    let is_simple = weight + tables.len() <= QUICK_NODES;
    (tables, is_simple)
}

fn calls(expr: &Expr) -> bool {
    expr.walk().any(|part| matches!(part.kind, ExprKind::Call(_)))
}

/// Whether only the master runs it, and it does more than hand on a few values.
fn computes_alone(plan: &Plan) -> bool {
    let [slice] = &plan.slices[..] else { return false };
    slice.root.walk().any(|node| match &node.operator {
        Operator::Values(rows) => rows.iter().flatten().any(calls),
        Operator::Project(columns) => columns.iter().any(|(_, expr)| calls(expr)),
        _ => true,
    })
}

/// The planner folds calls on constants, and one call can take any time.
fn calls_function(operator: &logical::Operator) -> bool {
    match operator {
        logical::Operator::Scan(_) => false,
        logical::Operator::Filter(condition) => calls(condition),
        logical::Operator::Project(columns) => columns.iter().any(|(_, expr)| calls(expr)),
        logical::Operator::Values { rows, .. } => rows.iter().flatten().any(calls),
        logical::Operator::Write(write) => write.actions.iter().any(|action| match &action.kind {
            ActionKind::Insert(values) | ActionKind::Update(values) => values.iter().any(calls),
            _ => false,
        }),
        _ => true,
    }
}

impl Writes {
    fn of(optimized: &Optimized) -> Writes {
        let mut writes = Writes::default();
        for (id, slice) in (0..).zip(&optimized.plan.slices) {
            for node in slice.root.walk() {
                match &node.operator {
                    Operator::Insert(insert) => {
                        writes.inserted.extend(insert.targets.iter().map(|target| target.storage))
                    }
                    Operator::Claim(claim) if claim.action == ClaimAction::Delete => {
                        writes.deleted.extend(&claim.storages)
                    }
                    Operator::Claim(_) => {}
                    _ => continue,
                }
                writes.slices.push(SliceId(id));
            }
        }
        for storages in [&mut writes.inserted, &mut writes.deleted] {
            storages.sort_unstable();
            storages.dedup();
        }
        writes
    }

    /// Tells the statistics of `rows` changed rows. We do not learn how they were spread over partitions.
    pub fn record(&self, master: &Master, rows: u64) {
        for (storages, others, sign) in
            [(&self.inserted, &self.deleted, 1), (&self.deleted, &self.inserted, -1)]
        {
            for storage in storages {
                let share = rows.div_ceil(storages.len() as u64);
                let growth = if others.binary_search(storage).is_ok() { 0 } else { sign * share as i64 };
                master.statistics.on_written(*storage, share, growth);
            }
        }
    }
}
