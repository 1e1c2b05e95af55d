//! The state of one running slice, and the dispatch from a plan node to its operator.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use damson_expr::eval::{self, Program, Session, SessionCall};
use damson_expr::{Expr, ExprKind, Settings};
use damson_plan::report::{NodeReport, Report};
use damson_plan::sliced::{Node, Operator};
use damson_types::ids::ColumnId;
use damson_types::{ArrayRef, Batch, Error, Result, Value};
use foldhash::HashMap;

use crate::key_filter::KeyFilter;
use crate::output::{Sink, ids};
use crate::spill::RowStore;
use crate::{
    Environment, Flow, Pending, aggregate, expand, join, motion, replay, scan, sort, streaming, window, write,
};

/// A node's address names it for as long as its plan lives.
type NodeKey = *const Node;

pub struct Context<'a> {
    pub environment: &'a dyn Environment,
    /// Set by `Let`.
    pub parameters: RefCell<HashMap<u32, Result<Value>>>,
    pub materialized: RefCell<HashMap<NodeKey, Rc<RowStore>>>,
    pub work_tables: RefCell<HashMap<u32, Rc<RowStore>>>,
    pub rows_changed: Cell<u64>,
    /// The last value that `Number` gave.
    pub numbered_rows: Cell<i64>,
    /// Whether it has called a function on the master.
    pub has_called: Cell<bool>,
    reports: Option<RefCell<HashMap<NodeKey, NodeReport>>>,
}

/// One run of an operator.
pub struct Task<'a> {
    pub context: &'a Context<'a>,
    pub node: &'a Node,
    /// Rows that fail one of these will be dropped further up, so the operator may drop them sooner.
    pub filters: &'a [KeyFilter],
    pub sink: &'a mut dyn Sink,
}

impl<'a> Context<'a> {
    pub fn new(environment: &'a dyn Environment, analyze: bool) -> Context<'a> {
        Context {
            environment,
            parameters: RefCell::default(),
            materialized: RefCell::default(),
            work_tables: RefCell::default(),
            rows_changed: Cell::new(0),
            numbered_rows: Cell::new(0),
            has_called: Cell::new(false),
            reports: analyze.then(RefCell::default),
        }
    }

    /// Pushes the node's rows to `sink`, and says whether that still wanted more at the end.
    pub fn run<'r>(
        &'r self,
        node: &'r Node,
        filters: &'r [KeyFilter],
        sink: &'r mut dyn Sink,
    ) -> Pending<'r, Flow> {
        let task = Task { context: self, node, filters, sink };
        if self.reports.is_some() { Box::pin(measure(task)) } else { dispatch(task) }
    }

    /// Runs a node whose reader wants every row.
    pub async fn drain(
        &self,
        node: &Node,
        filters: &[KeyFilter],
        mut read: impl AsyncFnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        self.run(node, filters, &mut async |batch| read(batch).await.map(|()| Flow::More)).await.map(drop)
    }

    /// Stands in for `run` when a node's rows are not needed. Its senders must hear so at once: while they wait
    /// for this segment they serve no other, which this one may be about to wait for.
    pub async fn skip(&self, node: &Node) -> Result<()> {
        if writes(node) {
            return self.drain(node, &[], async |_| Ok(())).await;
        }
        let mut pending = vec![node];
        while let Some(node) = pending.pop() {
            match node.operator {
                Operator::Receive { slice, .. } => self.environment.close_motion(slice),
                // A later round of the recursion may need it.
                Operator::Materialize if !self.work_tables.borrow().is_empty() => {}
                _ => pending.extend(&node.inputs),
            }
        }
        Ok(())
    }

    /// Lets other tasks have the core, if it is their turn.
    pub async fn pause(&self) {
        if let Some(turn) = self.environment.pause() {
            turn.await;
        }
    }

    pub fn program<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        input: &Node,
    ) -> Result<Program<'_>> {
        self.program_over(exprs, &ids(input))
    }

    pub fn program_over<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        input: &[ColumnId],
    ) -> Result<Program<'_>> {
        Program::new(exprs, input, self)
    }

    pub async fn value(&self, expr: &Expr) -> Result<Value> {
        eval::value(expr, self).await
    }

    /// Whether it reads the result of a subquery that failed.
    pub fn reads_failure(&self, expr: &Expr) -> bool {
        let parameters = self.parameters.borrow();
        let has_failed = |part: &Expr| matches!(&part.kind, ExprKind::Parameter(number) if matches!(parameters.get(number), Some(Err(_))));
        !parameters.is_empty() && expr.walk().any(has_failed)
    }

    /// Updates what EXPLAIN ANALYZE will show of a node.
    pub fn note(&self, node: &Node, update: impl FnOnce(&mut NodeReport)) {
        if let Some(reports) = &self.reports {
            update(reports.borrow_mut().entry(node).or_default());
        }
    }

    pub fn note_memory(&self, node: &Node, bytes: usize) {
        self.note(node, |report| report.peak_memory_bytes = report.peak_memory_bytes.max(bytes as u64));
    }

    pub fn into_report(self, root: &Node) -> Report {
        let nodes: Vec<NodeReport> = self.reports.map_or(vec![], |reports| {
            let mut reports = reports.into_inner();
            root.walk().map(|node| reports.remove(&(node as NodeKey)).unwrap_or_default()).collect()
        });
        let peak_memory_bytes = nodes.iter().map(|node| node.peak_memory_bytes).sum();
        Report { rows_changed: self.rows_changed.get(), peak_memory_bytes, nodes }
    }
}

pub fn writes(root: &Node) -> bool {
    root.walk().any(|node| matches!(node.operator, Operator::Insert(_) | Operator::Claim(_)))
}

async fn measure(Task { context, node, filters, sink }: Task<'_>) -> Result<Flow> {
    let (mut rows, mut downstream, start) = (0, std::time::Duration::ZERO, Instant::now());
    let mut counting = async |batch: Batch| {
        rows += batch.rows as u64;
        let pushed = Instant::now();
        let flow = sink.push(batch).await;
        downstream += pushed.elapsed();
        flow
    };
    let flow = dispatch(Task { context, node, filters, sink: &mut counting }).await?;
    context.note(node, |report| {
        report.rows += rows;
        report.nanos += start.elapsed().saturating_sub(downstream).as_nanos() as u64;
    });
    Ok(flow)
}

fn dispatch(task: Task<'_>) -> Pending<'_, Flow> {
    match &task.node.operator {
        Operator::Scan(plan) => Box::pin(scan::run(task, plan)),
        Operator::Values(rows) => Box::pin(streaming::values(task, rows)),
        Operator::Source(source) => Box::pin(streaming::source(task, source)),
        Operator::Receive { slice, order } => Box::pin(motion::receive(task, *slice, order)),
        Operator::ReadSpool { slice, positions } => Box::pin(replay::read_spool(task, *slice, positions)),
        Operator::Filter(condition) => Box::pin(streaming::filter(task, condition)),
        Operator::Project(columns) => Box::pin(streaming::project(task, columns)),
        Operator::Join(plan) => Box::pin(join::run(task, plan)),
        Operator::Aggregate(plan) => Box::pin(aggregate::run(task, plan)),
        Operator::Window(plan) => Box::pin(window::run(task, plan)),
        Operator::Leaders(plan) => Box::pin(window::leaders::run(task, plan)),
        Operator::Sort { keys, limit } => Box::pin(sort::run(task, keys, limit.as_ref())),
        Operator::Limit { offset, count, ties } => {
            Box::pin(streaming::limit(task, offset.as_ref(), count.as_ref(), ties))
        }
        Operator::Append => Box::pin(streaming::append(task)),
        Operator::Repeat { ids, variants } => Box::pin(expand::repeat(task, ids, variants)),
        Operator::Expand { calls, ordinality } => Box::pin(expand::run(task, calls, *ordinality)),
        Operator::Number(id) => Box::pin(streaming::number(task, *id)),
        Operator::Let { first_parameters } => Box::pin(streaming::with_parameters(task, first_parameters)),
        Operator::Recursive { work_table, distinct } => {
            Box::pin(replay::recursive(task, *work_table, *distinct))
        }
        Operator::WorkTable { work_table, positions } => {
            Box::pin(replay::work_table(task, *work_table, positions))
        }
        Operator::Materialize => Box::pin(replay::materialize(task)),
        Operator::Insert(plan) => Box::pin(write::insert(task, plan)),
        Operator::Claim(plan) => Box::pin(write::claim(task, plan)),
    }
}

impl Session for Context<'_> {
    fn settings(&self) -> &Settings {
        self.environment.settings()
    }

    fn parameter(&self, number: u32) -> Result<Value> {
        let set = self.parameters.borrow().get(&number).cloned();
        set.or_else(|| self.environment.parameters().get(number as usize).cloned().map(Ok))
            .unwrap_or_else(|| Err(Error::internal(format!("parameter ${} has no value", number + 1))))
    }

    fn call<'c>(&'c self, call: SessionCall<'c>) -> Pending<'c, ArrayRef> {
        self.has_called.set(true);
        self.environment.call(call)
    }
}
