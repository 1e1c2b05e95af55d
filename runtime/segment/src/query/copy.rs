//! This segment's share of a `COPY FROM` stream.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use damson_control::message::FromSegment;
use damson_executor::{Pending, Reader};
use damson_formats::Parser;
use damson_types::Batch;
use damson_types::copy::{CopyChunk, RejectedRow};
use tokio::sync::Notify;

use super::PlanRun;

#[derive(Default)]
pub struct CopyInput {
    /// At most `COPY_WINDOW`.
    chunks: RefCell<VecDeque<CopyChunk>>,
    ended: Cell<bool>,
    changed: Notify,
    rejected: Cell<(u64, Vec<RejectedRow>)>,
}

impl CopyInput {
    pub fn push(&self, chunk: CopyChunk) {
        self.chunks.borrow_mut().push_back(chunk);
        self.changed.notify_one();
    }

    pub fn end(&self) {
        self.ended.set(true);
        self.changed.notify_one();
    }

    /// Also for the rows of external tables.
    pub fn add_rejected(&self, (count, rows): (u64, Vec<RejectedRow>)) {
        let (earlier, mut log) = self.rejected.take();
        log.extend(rows);
        self.rejected.set((earlier + count, log));
    }

    pub fn take_rejected(&self) -> (u64, Vec<RejectedRow>) {
        self.rejected.take()
    }

    async fn next(&self) -> Option<CopyChunk> {
        while self.chunks.borrow().is_empty() && !self.ended.get() {
            self.changed.notified().await;
        }
        self.chunks.borrow_mut().pop_front()
    }
}

pub struct CopyReader<'a> {
    run: &'a PlanRun,
    parser: Parser,
    parsed: std::vec::IntoIter<Batch>,
}

impl<'a> CopyReader<'a> {
    pub fn new(run: &'a PlanRun, parser: Parser) -> CopyReader<'a> {
        CopyReader { run, parser, parsed: Default::default() }
    }
}

impl Reader for CopyReader<'_> {
    fn next(&mut self) -> Pending<'_, Option<Batch>> {
        Box::pin(async {
            loop {
                if let Some(batch) = self.parsed.next() {
                    self.run.progress.on_read(batch.rows);
                    return Ok(Some(batch));
                }
                damson_reactor::yield_if_needed().await;
                let Some(chunk) = self.run.copy.next().await else {
                    self.run.copy.add_rejected(self.parser.take_rejected());
                    return Ok(None);
                };
                self.run.session().outbox.send(&FromSegment::CopyTaken(self.run.query()));
                self.parsed = self.parser.parse(&chunk)?.into_iter();
            }
        })
    }
}
