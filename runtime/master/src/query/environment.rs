//! What the slices that run on the master see of it.

use std::cell::Cell;
use std::rc::Rc;

use damson_control::motion::Motions;
use damson_executor::{Environment, Flow, MemoryBudget, Pending, Reader, SpillFile, Spools, Tables, Writer};
use damson_expr::Settings;
use damson_expr::eval::SessionCall;
use damson_plan::sliced::{Column, Output, Source};
use damson_types::ids::{SegmentId, SliceId};
use damson_types::{ArrayRef, Batch, Error, Result, Value};
use futures::future::{LocalBoxFuture, ready};
use tokio::sync::Mutex;

use super::held::Held;
use super::{Execution, Sink};
use crate::system;

/// What the master's slices share in one attempt at a query.
pub struct Shared<'a> {
    pub execution: &'a Execution,
    pub motions: &'a Motions,
    pub spools: Spools,
    pub destination: &'a Destination<'a>,
    /// A session runs one function at a time, however many slices call.
    pub call_turn: Mutex<()>,
}

/// Where the client's rows go, and what one attempt has done that cannot be taken back.
pub struct Destination<'a> {
    pub sink: Option<&'a Sink>,
    /// Set while rows wait for their statement to succeed.
    pub held: Option<Mutex<Held>>,
    pub has_effects: Cell<bool>,
}

pub struct SliceEnvironment<'a> {
    pub shared: &'a Shared<'a>,
    pub id: SliceId,
    pub output: &'a Output,
}

impl Shared<'_> {
    pub async fn call(&self, call: SessionCall<'_>) -> Result<ArrayRef> {
        let _turn = self.call_turn.lock().await;
        if call.function.volatility == damson_expr::Volatility::Volatile {
            self.destination.has_effects.set(true);
        }
        self.execution.session.call(call, (&self.execution.snapshot, self.execution.order.statement)).await
    }
}

impl Environment for SliceEnvironment<'_> {
    fn segment(&self) -> Option<SegmentId> {
        None
    }

    fn settings(&self) -> &Settings {
        &self.shared.execution.settings
    }

    fn parameters(&self) -> &[Value] {
        &self.shared.execution.parameters
    }

    fn memory(&self) -> &Rc<MemoryBudget> {
        &self.shared.execution.session.master.memory
    }

    fn spools(&self) -> &Spools {
        &self.shared.spools
    }

    fn pause(&self) -> Option<LocalBoxFuture<'_, ()>> {
        damson_reactor::should_yield().then(|| Box::pin(damson_reactor::yield_now()) as _)
    }

    fn tables(&self) -> Result<&dyn Tables> {
        Err(Error::internal("the master holds no tables"))
    }

    fn receive(&self, slice: SliceId, per_sender: bool) -> Result<Vec<Box<dyn Reader + '_>>> {
        self.shared.motions.receive(slice, per_sender)
    }

    fn close_motion(&self, slice: SliceId) {
        self.shared.motions.close(slice);
    }

    fn send(&self) -> Result<Vec<Box<dyn Writer + '_>>> {
        match self.output {
            Output::Client => Ok(vec![Box::new(ToClient(self.shared))]),
            output => self.shared.motions.send(self.id, output),
        }
    }

    fn bucket_map(&self, version: u32) -> Result<Rc<[SegmentId]>> {
        self.shared.execution.session.master.bucket_map(version)
    }

    fn open_source<'a>(&'a self, source: &'a Source, columns: &'a [Column]) -> Result<Box<dyn Reader + 'a>> {
        match source {
            Source::System { relation, positions } => {
                let execution = self.shared.execution;
                let root = &execution.planned.optimized.plan.slices[usize::from(self.id.0)].root;
                let demands = system::demands(root, source, columns, self.settings(), self.parameters());
                system::open(&execution.session, *relation, positions, &demands)
            }
            _ => Err(Error::internal("only segments parse files and streams")),
        }
    }

    fn call<'a>(&'a self, call: SessionCall<'a>) -> Pending<'a, ArrayRef> {
        Box::pin(self.shared.call(call))
    }

    fn spill_file(&self) -> Pending<'_, Box<dyn SpillFile>> {
        Box::pin(async { Ok(Box::new(self.shared.execution.session.master.spill_area.create().await?) as _) })
    }
}

struct ToClient<'a>(&'a Shared<'a>);

impl Writer for ToClient<'_> {
    fn send(&mut self, batch: Batch) -> Pending<'_, Flow> {
        let Shared { destination, execution, .. } = self.0;
        Box::pin(async move {
            match (destination.sink, &destination.held) {
                (None, _) => {}

                (_, Some(held)) => held.lock().await.push(&execution.session.master, batch).await?,
                _ if batch.rows == 0 => {}
                (Some(sink), None) => {
                    destination.has_effects.set(true);
                    // The session may do other things before it reads on, so no function may be left half run.
                    let _turn = self.0.call_turn.lock().await;
                    sink.send(batch).await;
                }
            }
            Ok(Flow::More)
        })
    }

    fn finish(&mut self) -> Pending<'_, ()> {
        Box::pin(ready(Ok(())))
    }
}
