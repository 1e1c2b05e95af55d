//! Where an operator's batches go.

use damson_plan::sliced::Node;
use damson_types::column::BATCH_ROWS;
use damson_types::ids::ColumnId;
use damson_types::{ArrayRef, Batch, Error, Result, Type};
use foldhash::HashMap;

use crate::context::Context;
use crate::{Flow, Pending};

/// Takes batches that have at least one row. After `Flow::Enough` it gets no more.
pub trait Sink {
    fn push(&mut self, batch: Batch) -> Pending<'_, Flow>;
}

impl<F: AsyncFnMut(Batch) -> Result<Flow>> Sink for F {
    fn push(&mut self, batch: Batch) -> Pending<'_, Flow> {
        Box::pin(self(batch))
    }
}

/// Like `?`, but also returns when the reader has had enough.
macro_rules! flow {
    ($pushed:expr) => {
        if $pushed? == $crate::Flow::Enough {
            return Ok($crate::Flow::Enough);
        }
    };
}
pub(crate) use flow;

pub fn ids(node: &Node) -> Vec<ColumnId> {
    node.columns.iter().map(|column| column.id).collect()
}

pub fn types(node: &Node) -> Vec<Type> {
    node.columns.iter().map(|column| column.ty.clone()).collect()
}

/// Where each wanted column is among those at hand. Of two with one id, the later counts.
pub fn positions(wanted: impl IntoIterator<Item = ColumnId>, at_hand: &[ColumnId]) -> Result<Vec<usize>> {
    let mapped = if at_hand.len() > 64 { at_hand } else { &[] };
    let map: HashMap<ColumnId, usize> = mapped.iter().copied().zip(0..).collect();
    let find = |id| map.get(&id).copied().or_else(|| at_hand.iter().rposition(|known| *known == id));
    let missing = |id| Error::internal(format!("an operator needs column {id}, which it does not have"));
    wanted.into_iter().map(|id| find(id).ok_or_else(|| missing(id))).collect()
}

pub fn pick(batch: &Batch, positions: &[usize]) -> Batch {
    Batch::new(positions.iter().map(|&position| batch.columns[position].clone()).collect(), batch.rows)
}

pub fn extended(mut batch: Batch, more: impl IntoIterator<Item = ArrayRef>) -> Batch {
    batch.columns.extend(more);
    batch
}

/// Narrows an operator's batches to its node's columns, and passes them on.
pub struct Output<'a> {
    context: &'a Context<'a>,
    positions: Vec<usize>,
    sink: &'a mut dyn Sink,
}

impl<'a> Output<'a> {
    pub fn new(
        context: &'a Context<'a>,
        node: &Node,
        at_hand: &[ColumnId],
        sink: &'a mut dyn Sink,
    ) -> Result<Output<'a>> {
        Ok(Output::of_positions(context, positions(ids(node), at_hand)?, sink))
    }

    /// For batches that start with the node's columns.
    pub fn whole(context: &'a Context<'a>, node: &Node, sink: &'a mut dyn Sink) -> Output<'a> {
        Output::of_positions(context, (0..node.columns.len()).collect(), sink)
    }

    pub fn of_positions(
        context: &'a Context<'a>,
        positions: Vec<usize>,
        sink: &'a mut dyn Sink,
    ) -> Output<'a> {
        Output { context, positions, sink }
    }

    pub fn pick(&self, batch: &Batch) -> Batch {
        pick(batch, &self.positions)
    }

    pub async fn push(&mut self, batch: Batch) -> Result<Flow> {
        self.push_picked(self.pick(&batch)).await
    }

    /// Takes any number of rows.
    pub async fn push_picked(&mut self, batch: Batch) -> Result<Flow> {
        self.context.pause().await;
        if (1..=2 * BATCH_ROWS).contains(&batch.rows) {
            return self.sink.push(batch).await;
        }
        for chunk in batch.chunks(BATCH_ROWS) {
            flow!(self.sink.push(chunk).await);
            self.context.pause().await;
        }
        Ok(Flow::More)
    }

    /// Pushes these rows of a batch that may be large.
    pub async fn push_rows(&mut self, batch: &Batch, rows: &[u32]) -> Result<Flow> {
        let picked = self.pick(batch);
        for rows in rows.chunks(BATCH_ROWS) {
            flow!(self.push_picked(picked.take(rows)).await);
        }
        Ok(Flow::More)
    }
}
