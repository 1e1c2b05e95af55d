//! What a slice needs from the process that runs it.

use std::rc::Rc;

use arrow_buffer::BooleanBuffer;
use damson_expr::Settings;
use damson_expr::eval::SessionCall;
use damson_plan::sliced::{Column, Source};
use damson_plan::write::{ClaimAction, Target};
use damson_types::ids::{IndexId, SegmentId, SliceId, StorageId};
use damson_types::scan::{Index, KeyRange, RowGroup};
use damson_types::{ArrayRef, Batch, Result, Value};
use futures::future::LocalBoxFuture;

use crate::{MemoryBudget, Spools};

pub type Pending<'a, T> = LocalBoxFuture<'a, Result<T>>;

/// One slice's view of its statement and its process.
pub trait Environment {
    /// `None` on the master.
    fn segment(&self) -> Option<SegmentId>;

    fn settings(&self) -> &Settings;

    fn parameters(&self) -> &[Value];

    /// Shared by all slices on this segment.
    fn memory(&self) -> &Rc<MemoryBudget>;

    /// Shared by the slices of this query on this segment.
    fn spools(&self) -> &Spools;

    /// Asked between batches. A future to wait for if others should have the core.
    fn pause(&self) -> Option<LocalBoxFuture<'_, ()>>;

    /// Runs long work that cannot pause where it holds up no other task, if the process has such a place.
    fn aside(&self, work: Box<dyn FnOnce() + Send>) -> LocalBoxFuture<'_, ()> {
        Box::pin(async { work() })
    }

    /// An error on the master.
    fn tables(&self) -> Result<&dyn Tables>;

    /// Opens the motion from `slice` to here: a reader for each sender if `per_sender`, or else one for all.
    /// The executor opens each motion at most once, and calls `close_motion` when it needs no more of it.
    fn receive(&self, slice: SliceId, per_sender: bool) -> Result<Vec<Box<dyn Reader + '_>>>;

    /// Tells the senders to stop, whether or not the motion was opened or has ended.
    fn close_motion(&self, slice: SliceId);

    /// Opens this slice's motion: a writer for each receiver. For a whole gang they are in segment order.
    fn send(&self) -> Result<Vec<Box<dyn Writer + '_>>>;

    /// The segment of each bucket.
    fn bucket_map(&self, version: u32) -> Result<Rc<[SegmentId]>>;

    fn open_source<'a>(&'a self, source: &'a Source, columns: &'a [Column]) -> Result<Box<dyn Reader + 'a>>;

    fn call<'a>(&'a self, call: SessionCall<'a>) -> Pending<'a, ArrayRef>;

    /// A new file that vanishes when it is dropped.
    fn spill_file(&self) -> Pending<'_, Box<dyn SpillFile>>;
}

pub trait Reader {
    /// `None` at the end.
    fn next(&mut self) -> Pending<'_, Option<Batch>>;
}

/// Whether the reader of some rows wants more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Flow {
    More,
    Enough,
}

pub trait Writer {
    /// Waits while the reader is behind.
    fn send(&mut self, batch: Batch) -> Pending<'_, Flow>;

    /// Ends the stream. A writer that is dropped without this has failed.
    fn finish(&mut self) -> Pending<'_, ()>;
}

/// A segment's tables, under the statement's snapshot and transaction.
pub trait Tables {
    /// The groups may be read at any time until the statement ends. Each visible row is in exactly one,
    /// even if `lookup`'s ranges overlap.
    fn row_groups<'a>(
        &'a self,
        storage: StorageId,
        lookup: Option<(&'a Index, &'a [KeyRange])>,
    ) -> Pending<'a, Vec<Rc<dyn RowGroup>>>;

    /// A scan has come to a group of this many rows, whether or not it will skip it.
    fn on_scanned(&self, rows: usize);

    fn inserter<'a>(
        &'a self,
        target: &'a Target,
        skip_conflicts: &'a [IndexId],
    ) -> Result<Box<dyn Inserter + 'a>>;

    /// Waits for other writers. A bit is clear for a row that this statement had already deleted.
    fn claim<'a>(
        &'a self,
        storage: StorageId,
        row_ids: &'a [i64],
        action: ClaimAction,
    ) -> Pending<'a, BooleanBuffer>;
}

pub trait Inserter {
    /// The batch has a flat column for each of the target's attributes. Returns the rows that were stored,
    /// or `None` for all.
    fn insert(&mut self, batch: Batch) -> Pending<'_, Option<BooleanBuffer>>;

    /// Follows the last batch, and every `claim` that the statement makes on this segment's rows for them.
    fn finish(&mut self) -> Pending<'_, ()>;
}

/// Batches on disk, read back by number.
pub trait SpillFile {
    /// Returns the bytes written. Batches are numbered from 0.
    fn append(&mut self, batch: Batch) -> Pending<'_, usize>;

    fn read(&self, number: usize) -> Pending<'_, Batch>;
}
