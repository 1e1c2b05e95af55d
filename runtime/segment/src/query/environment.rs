//! What the executor sees of a segment.

use std::rc::Rc;

use damson_executor::{Environment, MemoryBudget, Pending, Reader, SpillFile, Spools, Tables, Writer};
use damson_expr::Settings;
use damson_expr::eval::SessionCall;
use damson_plan::sliced::{Column, Slice, Source};
use damson_reactor::{should_yield, yield_now};
use damson_types::ids::{SegmentId, SliceId};
use damson_types::{ArrayRef, Error, Result, Value};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};

use super::PlanRun;
use super::copy::CopyReader;
use super::external::ExternalReader;
use crate::replica::Replica;

pub struct SliceEnvironment<'a> {
    pub run: &'a PlanRun,
    pub id: SliceId,
    pub slice: &'a Slice,
    pub spools: &'a Spools,
}

impl SliceEnvironment<'_> {
    fn replica(&self) -> &Rc<Replica> {
        &self.run.session().primary.replica
    }
}

impl Environment for SliceEnvironment<'_> {
    fn segment(&self) -> Option<SegmentId> {
        Some(self.replica().id)
    }

    fn settings(&self) -> &Settings {
        &self.run.settings
    }

    fn parameters(&self) -> &[Value] {
        &self.run.parameters
    }

    fn memory(&self) -> &Rc<MemoryBudget> {
        &self.run.memory
    }

    fn spools(&self) -> &Spools {
        self.spools
    }

    fn pause(&self) -> Option<LocalBoxFuture<'_, ()>> {
        should_yield().then(|| yield_now().boxed_local())
    }

    fn aside(&self, work: Box<dyn FnOnce() + Send>) -> LocalBoxFuture<'_, ()> {
        damson_reactor::blocking(work).boxed_local()
    }

    fn tables(&self) -> Result<&dyn Tables> {
        Ok(self.run)
    }

    fn receive(&self, slice: SliceId, per_sender: bool) -> Result<Vec<Box<dyn Reader + '_>>> {
        self.run.motions.receive(slice, per_sender)
    }

    fn close_motion(&self, slice: SliceId) {
        self.run.motions.close(slice);
    }

    fn send(&self) -> Result<Vec<Box<dyn Writer + '_>>> {
        self.run.motions.send(self.id, &self.slice.output)
    }

    fn bucket_map(&self, version: u32) -> Result<Rc<[SegmentId]>> {
        self.replica().core.bucket_map(version)
    }

    fn open_source<'a>(&'a self, source: &'a Source, columns: &'a [Column]) -> Result<Box<dyn Reader + 'a>> {
        if let Source::External(scan) = source {
            return Ok(Box::new(ExternalReader::new(self.run, self.id, scan)?));
        }
        let Source::Copy { options, table, column_names } = source else {
            return Err(Error::internal("a segment was asked for rows that only the master has"));
        };
        let types: Vec<_> = columns.iter().map(|column| column.ty.clone()).collect();
        let context = self.run.settings.context()?;
        let parser = damson_formats::Parser::new(options, table, column_names, &types, &context);
        Ok(Box::new(CopyReader::new(self.run, parser)))
    }

    fn call<'a>(&'a self, call: SessionCall<'a>) -> Pending<'a, ArrayRef> {
        // The master would evaluate it on the first snapshot, so the master must do this rerun.
        if self.run.statement.is_rerun() {
            return ready(Err(damson_engine::concurrent_update())).boxed_local();
        }
        self.run.calls.make(&self.run.session().outbox, self.run.query(), call).boxed_local()
    }

    fn spill_file(&self) -> Pending<'_, Box<dyn SpillFile>> {
        Box::pin(async { Ok(Box::new(self.run.spill_area().create().await?) as Box<dyn SpillFile>) })
    }
}
