//! The two ends of a motion.

use std::rc::Rc;

use damson_expr::SortKey;
use damson_expr::eval::Program;
use damson_plan::sliced::{Operator, Output as Destination, Slice};
use damson_types::ids::{SegmentId, SliceId};
use damson_types::{Batch, Error, Result, Type, column, hash, simd};

use crate::context::{Context, Task};
use crate::key_filter::BatchFilter;
use crate::output::{Output, flow, ids, positions, types};
use crate::spill::{Coalescer, split};
use crate::{Flow, Reader, Writer, deferred, replay, sort};

pub async fn receive(
    Task { context, node, filters, sink }: Task<'_>,
    slice: SliceId,
    order: &[SortKey],
) -> Result<Flow> {
    let mut output = Output::whole(context, node, sink);
    let mut filter = BatchFilter::new(filters, node);
    let mut readers = context.environment.receive(slice, !order.is_empty())?;
    let mut pass = async |batch: Batch| {
        context.note(node, |report| report.received_bytes += batch.bytes() as u64);
        output.push_picked(filter.apply(batch)).await
    };
    let flow = match readers.as_mut_slice() {
        [reader] => forward(reader.as_mut(), node.columns.len(), pass).await?,
        _ => {
            let keys = context.program(order.iter().map(|key| &key.expr), node)?;
            sort::merge(readers, node.columns.len(), order, &keys, &mut pass).await?
        }
    };
    context.environment.close_motion(slice);
    Ok(flow)
}

async fn forward(
    reader: &mut dyn Reader,
    width: usize,
    mut pass: impl AsyncFnMut(Batch) -> Result<Flow>,
) -> Result<Flow> {
    while let Some(batch) = reader.next().await? {
        deferred::check(&batch, width)?;
        flow!(pass(batch).await);
    }
    Ok(Flow::More)
}

/// Runs a slice's operators, and delivers their rows.
pub async fn send(context: &Context<'_>, id: SliceId, slice: &Slice) -> Result<()> {
    match slice.output {
        Destination::Discard => context.drain(&slice.root, &[], async |_| Ok(())).await?,
        Destination::Spool => {
            let rows = match replay::store(context, &slice.root).await {
                Err(error) => Err(deferred::defer(context, slice, error)?),
                rows => rows,
            };
            context.environment.spools().finish(id, rows);
        }
        _ => {
            let mut sender = Sender::new(context, slice)?;
            let outcome = context.run(&slice.root, &[], &mut async |batch| sender.send(batch).await).await;
            if let Err(error) = outcome {
                let error = deferred::defer(context, slice, error)?;
                // Their senders serve no other segment while they wait for this one.
                close_inputs(context, slice);
                sender.fail(&error).await?;
            }
            sender.finish().await?;
        }
    }
    close_inputs(context, slice);
    Ok(())
}

fn close_inputs(context: &Context, slice: &Slice) {
    for node in slice.root.walk() {
        if let Operator::Receive { slice, .. } = node.operator {
            context.environment.close_motion(slice);
        }
    }
}

enum Routing<'a> {
    ToAll,
    InTurn { next: usize },
    ByHash { keys: Program<'a>, types: Vec<Type>, segments: Rc<[SegmentId]> },
    ByColumn(usize),
}

struct Sender<'a> {
    routing: Routing<'a>,
    types: Vec<Type>,
    receivers: Vec<Receiver<'a>>,
    /// Rows for a client go at once. Others wait until they fill a batch.
    eager: bool,
}

struct Receiver<'a> {
    writer: Box<dyn Writer + 'a>,
    waiting: Coalescer,
    flow: Flow,
}

impl<'a> Sender<'a> {
    fn new(context: &'a Context, slice: &Slice) -> Result<Sender<'a>> {
        let environment = context.environment;
        let routing = match &slice.output {
            Destination::Spread => Routing::InTurn {
                next: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) as u16 as usize,
            },
            Destination::Explicit(column) => Routing::ByColumn(positions([*column], &ids(&slice.root))?[0]),
            Destination::Redistribute(placement) => Routing::ByHash {
                keys: context.program(&placement.keys, &slice.root)?,
                types: placement.keys.iter().map(|key| key.ty.clone()).collect(),
                segments: environment.bucket_map(placement.map_version)?,
            },
            _ => Routing::ToAll,
        };
        let receivers = environment.send()?.into_iter().map(|writer| Receiver {
            writer,
            waiting: Coalescer::default(),
            flow: Flow::More,
        });
        Ok(Sender {
            routing,
            types: types(&slice.root),
            receivers: receivers.collect(),
            eager: slice.output == Destination::Client,
        })
    }

    async fn send(&mut self, batch: Batch) -> Result<Flow> {
        let places = self.places(&batch).await?;
        let mut parts = places.map(|places| split(&batch, &places, self.receivers.len()).into_iter());
        for receiver in &mut self.receivers {
            let part = parts.as_mut().and_then(Iterator::next).unwrap_or_else(|| batch.clone());
            if receiver.flow == Flow::Enough || part.rows == 0 {
                continue;
            }
            if let Some(full) = if self.eager { Some(part) } else { receiver.waiting.push(part, &self.types) }
            {
                receiver.flow = receiver.writer.send(full).await?;
            }
        }
        Ok(if self.receivers.iter().any(|receiver| receiver.flow == Flow::More) {
            Flow::More
        } else {
            Flow::Enough
        })
    }

    /// Each row's receiver, or `None` if every receiver gets every row.
    async fn places(&mut self, batch: &Batch) -> Result<Option<Vec<u16>>> {
        let count = self.receivers.len();
        let places: Vec<u16> = match &mut self.routing {
            _ if count == 1 => return Ok(None),
            Routing::ToAll => return Ok(None),
            Routing::InTurn { next } => {
                // Runs of rows keep their order, and so their compression.
                let first = std::mem::replace(next, *next + 1);
                (0..batch.rows).map(|row| ((first + row * count / batch.rows) % count) as u16).collect()
            }
            Routing::ByHash { keys, types, segments } => {
                let buckets = hash::buckets(keys.columns(batch).await?.iter().zip(types.iter()), batch.rows);
                simd::gather(segments, &buckets, |segment| segment.0)
            }
            Routing::ByColumn(position) => {
                let column = &batch.columns[*position];
                let segments = column::integers(column)
                    .ok_or_else(|| Error::internal("segment ids are not integers"))?;
                (0..batch.rows)
                    .map(|row| if column.is_valid(row) { segments[row] as u16 } else { (row % count) as u16 })
                    .collect()
            }
        };
        match places.iter().copied().max().is_none_or(|last| usize::from(last) < count) {
            true => Ok(Some(places)),
            false => Err(Error::internal("a row belongs to a segment that is not receiving")),
        }
    }

    /// Sends the error to every receiver, in place of the rows that wait.
    async fn fail(&mut self, error: &Error) -> Result<()> {
        for receiver in &mut self.receivers {
            if std::mem::replace(&mut receiver.flow, Flow::Enough) == Flow::More {
                let _ = receiver.writer.send(deferred::as_batch(error, self.types.len())).await?;
            }
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        for receiver in &mut self.receivers {
            if let Some(rest) = receiver.waiting.take(&self.types).filter(|_| receiver.flow == Flow::More) {
                receiver.flow = receiver.writer.send(rest).await?;
            }
        }
        // All at once, since each may wait for an acknowledgement.
        let endings = self.receivers.iter_mut().map(|receiver| receiver.writer.finish());
        futures::future::try_join_all(endings).await.map(drop)
    }
}
