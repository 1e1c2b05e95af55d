//! Rows that are computed once and read again: spools, materialized inputs and recursion.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Poll, Waker};

use damson_plan::sliced::Node;
use damson_types::ids::SliceId;
use damson_types::{Batch, Error, Result};
use foldhash::HashMap;

use crate::Flow;
use crate::context::{Context, Task};
use crate::key_filter::BatchFilter;
use crate::keys::KeyTable;
use crate::output::{Output, flow, ids, positions, types};
use crate::spill::RowStore;

/// The finished spools of one query on one segment.
#[derive(Default)]
pub struct Spools {
    finished: RefCell<HashMap<SliceId, Result<Rc<RowStore>>>>,
    waiting: RefCell<Vec<Waker>>,
}

impl Spools {
    /// Keeps the rows of a slice, or the error that it deferred.
    pub(crate) fn finish(&self, slice: SliceId, rows: Result<Rc<RowStore>>) {
        self.finished.borrow_mut().insert(slice, rows);
        self.waiting.take().into_iter().for_each(Waker::wake);
    }

    /// If the spool's slice fails at once, the query is cancelled, and this wait with it.
    async fn wait_for(&self, slice: SliceId) -> Result<Rc<RowStore>> {
        std::future::poll_fn(|task| match self.finished.borrow().get(&slice) {
            Some(rows) => Poll::Ready(rows.clone()),
            None => {
                self.waiting.borrow_mut().push(task.waker().clone());
                Poll::Pending
            }
        })
        .await
    }
}

pub async fn store(context: &Context<'_>, node: &Node) -> Result<Rc<RowStore>> {
    let mut rows = RowStore::new(context, types(node));
    context.drain(node, &[], async |batch| rows.push(context, node, batch).await).await?;
    Ok(Rc::new(rows))
}

async fn replay(
    Task { context, node, filters, sink }: Task<'_>,
    rows: &RowStore,
    positions: Vec<usize>,
) -> Result<Flow> {
    let mut output = Output::of_positions(context, positions, sink);
    let mut filter = BatchFilter::new(filters, node);
    rows.replay(&mut async |batch| output.push_picked(filter.apply(output.pick(&batch))).await).await
}

fn widen(positions: &[u32]) -> Vec<usize> {
    positions.iter().map(|&position| position as usize).collect()
}

pub async fn read_spool(task: Task<'_>, slice: SliceId, positions: &[u32]) -> Result<Flow> {
    let rows = task.context.environment.spools().wait_for(slice).await?;
    replay(task, &rows, widen(positions)).await
}

pub async fn materialize(task: Task<'_>) -> Result<Flow> {
    let (context, node) = (task.context, task.node);
    let known = context.materialized.borrow().get(&std::ptr::from_ref(node)).cloned();
    let rows = match known {
        Some(rows) => rows,
        None => store(context, &node.inputs[0]).await?,
    };
    context.materialized.borrow_mut().insert(node, rows.clone());
    replay(task, &rows, positions(ids(node), &ids(&node.inputs[0]))?).await
}

pub async fn work_table(task: Task<'_>, table: u32, positions: &[u32]) -> Result<Flow> {
    let rows = task.context.work_tables.borrow().get(&table).cloned();
    let rows = rows.ok_or_else(|| Error::internal("a work table is read outside its recursion"))?;
    replay(task, &rows, widen(positions)).await
}

pub async fn recursive(task: Task<'_>, table: u32, distinct: bool) -> Result<Flow> {
    let (context, step) = (task.context, &task.node.inputs[1]);
    let flow = iterate(task, table, distinct).await?;
    context.work_tables.borrow_mut().remove(&table);
    context.skip(step).await?;
    Ok(flow)
}

async fn iterate(Task { context, node, sink, .. }: Task<'_>, table: u32, distinct: bool) -> Result<Flow> {
    let mut output = Output::whole(context, node, sink);
    let mut seen = distinct.then(|| KeyTable::new(types(node), 0));
    let mut reservation = context.environment.memory().reserve();
    let mut input = &node.inputs[0];
    loop {
        let mut round = RowStore::new(context, types(node));
        let mut keep_new = async |mut batch: Batch| {
            if let Some(seen) = &mut seen {
                batch = batch.take(&seen.insert_new(&batch.columns, batch.rows));
                reservation.require(seen.memory_bytes(), "A recursive UNION")?;
            }
            round.push(context, node, batch.clone()).await?;
            output.push_picked(batch).await
        };
        flow!(context.run(input, &[], &mut keep_new).await);
        if round.rows() == 0 {
            return Ok(Flow::More);
        }
        context.work_tables.borrow_mut().insert(table, Rc::new(round));
        input = &node.inputs[1];
    }
}
