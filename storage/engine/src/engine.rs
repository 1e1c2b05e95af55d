//! The engine's public face.
#![allow(unused_variables)]

use std::rc::Rc;

use arrow_buffer::BooleanBuffer;
use damson_types::ids::{CommitNumber, IndexId, StatementNumber, StorageId, TransactionId};
use damson_types::scan::{Attribute, Index, KeyRange, RowGroup};
use damson_types::statistics::TableStatistics;
use damson_types::{Batch, Error, Result};

use crate::Disk;

/// What a statement sees: commits up to `snapshot`, and its transaction's surviving earlier statements.
#[derive(Clone, Copy, Debug)]
pub struct View {
    pub snapshot: CommitNumber,
    pub transaction: TransactionId,
    pub statement: StatementNumber,
}

/// Told when a statement begins (`true`) and ceases to wait for a transaction.
pub type OnWait = Rc<dyn Fn(TransactionId, bool)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Delete,
    Lock,
}

/// Where an `Inserter` puts rows.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub storage: StorageId,
    pub attributes: &'a [Attribute],
    pub indexes: &'a [Index],
    /// Rows that would break one of these are dropped, as in `ON CONFLICT DO NOTHING`.
    pub skip_conflicts: &'a [IndexId],
    /// The arbiters of `ON CONFLICT DO UPDATE`: a key that was committed after the snapshot gives 40001.
    pub retry_conflicts: &'a [IndexId],
}

#[derive(Clone, Debug, Default)]
pub struct Size {
    pub rows: u64,
    pub table_bytes: u64,
    pub index_bytes: Vec<(IndexId, u64)>,
}

/// A handle: clones share one engine.
#[derive(Clone)]
pub struct Engine {}

impl Engine {
    /// Recovers the directory, or starts an empty one. Unprepared transactions are aborted.
    pub async fn open(disk: Rc<dyn Disk>, epoch: u64) -> Result<Engine> {
        todo!()
    }
    /// Writes the log. Poll it in a task of its own for the engine's life. It ends only if a sync fails.
    pub async fn run(&self) -> Error {
        todo!()
    }
    /// Compacts, checkpoints and removes files. Call it about every 100 ms, from a task of its own.
    pub async fn maintain(&self) -> Result<()> {
        todo!()
    }
    pub async fn vacuum(&self, storage: StorageId) -> Result<()> {
        todo!()
    }
    /// Waits until all that was done so far, commits included, is durable.
    pub async fn sync(&self) -> Result<()> {
        todo!()
    }
    /// Starts a new log, which makes the directory as small, and recovery as short, as they can be.
    pub async fn checkpoint(&self) -> Result<()> {
        todo!()
    }

    pub async fn row_groups(
        &self,
        view: View,
        storage: StorageId,
        lookup: Option<(&Index, &[KeyRange])>,
    ) -> Result<Vec<Rc<dyn RowGroup>>> {
        todo!()
    }
    /// Joins the transaction, which must then be committed or aborted here.
    pub fn writer(&self, view: View, on_wait: OnWait) -> Writer {
        todo!()
    }

    /// Whether the transaction has written or locked here.
    pub fn has_written(&self, transaction: TransactionId) -> bool {
        todo!()
    }
    pub fn roll_back(&self, transaction: TransactionId, from: StatementNumber, keep_locks: bool) {
        todo!()
    }
    pub async fn prepare(&self, transaction: TransactionId) -> Result<()> {
        todo!()
    }
    /// Does nothing to an unknown transaction.
    pub fn commit(&self, transaction: TransactionId, number: CommitNumber) {
        todo!()
    }
    pub fn abort(&self, transaction: TransactionId) {
        todo!()
    }
    pub fn abort_unprepared(&self) {
        todo!()
    }
    pub fn prepared(&self) -> Vec<TransactionId> {
        todo!()
    }
    pub fn set_horizon(&self, horizon: CommitNumber) {
        todo!()
    }

    pub fn storages(&self) -> Vec<StorageId> {
        todo!()
    }
    pub fn indexes(&self) -> Vec<IndexId> {
        todo!()
    }
    pub fn drop_storage(&self, storage: StorageId) {
        todo!()
    }
    pub fn drop_index(&self, index: IndexId) {
        todo!()
    }
    pub fn size(&self, storage: StorageId) -> Size {
        todo!()
    }
    pub async fn statistics(&self, storage: StorageId, attributes: &[Attribute]) -> Result<TableStatistics> {
        todo!()
    }
    pub fn set_cache_limit(&self, bytes: usize) {
        todo!()
    }
    /// The cache, the tails and the rows that inserters hold.
    pub fn memory_bytes(&self) -> usize {
        todo!()
    }
}

/// One statement's writes.
#[derive(Clone)]
pub struct Writer {}

impl Writer {
    pub fn inserter<'a>(&self, destination: Destination<'a>) -> Inserter<'a> {
        todo!()
    }
    /// A bit is clear for a row that the transaction had already deleted.
    pub async fn claim(&self, storage: StorageId, row_ids: &[i64], claim: Claim) -> Result<BooleanBuffer> {
        todo!()
    }
    pub async fn build_index(&self, storage: StorageId, index: &Index) -> Result<()> {
        todo!()
    }
}

pub struct Inserter<'a> {
    _destination: Destination<'a>,
}

impl Inserter<'_> {
    pub async fn insert(&mut self, batch: Batch) -> Result<Option<BooleanBuffer>> {
        todo!()
    }
    pub async fn finish(&mut self) -> Result<()> {
        todo!()
    }
}
