//! The engine's state and its public face.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

use damson_types::ids::{CommitNumber, IndexId, StatementNumber, StorageId, TransactionId};
use damson_types::scan::{Attribute, Index, KeyRange, RowGroup};
use damson_types::statistics::{SAMPLE_ROWS, TableStatistics};
use damson_types::{Error, Result, SqlState};

use crate::cache::Cache;
use crate::files::{Files, Removal};
use crate::index::key::{self, Bounds};
use crate::log::{self, Log, record, recovery};
use crate::maintenance::{self, Maintenance};
use crate::sync::Meter;
use crate::table::compaction::Effort;
use crate::table::{Data, Table, scan};
use crate::transactions::{State, Transaction, Transactions, View};
use crate::{Disk, OnWait, Writer};

/// Thresholds. A segment with little memory lowers some, and a simulation lowers all to reach every path.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// This many rows are worth a file of their own.
    pub file_rows: usize,
    /// All tails together. Past it maintenance moves some to files, and past twice that writers do.
    pub tail_bytes: usize,
    /// All inserters together: a load may have one for each partition. Past it, those that hold most write early.
    pub gathered_bytes: usize,
    /// The records that may follow a checkpoint, unless it is larger itself.
    pub log_bytes: u64,
    /// The entries that one index keeps in memory before it writes a run.
    pub recent_index_entries: usize,
    /// The rows of one table that `FOR UPDATE` may hold at once.
    pub locked_rows: usize,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            file_rows: 8192,
            tail_bytes: 24 << 20,
            gathered_bytes: 96 << 20,
            log_bytes: 2 << 20,
            recent_index_entries: 16_384,
            locked_rows: 1 << 20,
        }
    }
}

impl Tuning {
    pub(crate) fn is_worth_a_file(&self, rows: usize, bytes: usize) -> bool {
        const FILE_BYTES: usize = 1 << 20;
        rows >= self.file_rows || bytes >= FILE_BYTES
    }
}

#[derive(Clone, Debug, Default)]
pub struct Size {
    pub rows: u64,
    /// Those that take room until they are compacted away.
    pub deleted_rows: u64,
    pub table_bytes: u64,
    pub index_bytes: Vec<(IndexId, u64)>,
}

pub(crate) struct Core {
    pub files: Rc<Files>,
    pub log: Log,
    pub cache: Rc<Cache>,
    pub tables: RefCell<BTreeMap<StorageId, Rc<Table>>>,
    pub transactions: Transactions,
    /// No snapshot older than this is in use, or will be.
    pub horizon: Cell<CommitNumber>,
    pub maintenance: Maintenance,
    pub tails: Meter,
    /// The rows that inserters hold.
    pub gathered: Meter,
    pub tuning: Tuning,
    pub lacks_files: bool,
}

impl Core {
    pub fn new(files: Rc<Files>, tuning: Tuning) -> Core {
        Core {
            files,
            log: Log::default(),
            cache: Rc::default(),
            tables: RefCell::default(),
            transactions: RefCell::default(),
            horizon: Cell::default(),
            maintenance: Maintenance::default(),
            tails: Meter::default(),
            gathered: Meter::default(),
            tuning,
            lacks_files: false,
        }
    }

    pub fn existing_table(&self, storage: StorageId) -> Option<Rc<Table>> {
        self.tables.borrow().get(&storage).cloned()
    }

    /// A storage exists from its first write.
    pub fn table(&self, storage: StorageId) -> Rc<Table> {
        self.tables
            .borrow_mut()
            .entry(storage)
            .or_insert_with(|| Rc::new(Table { storage, ..Table::default() }))
            .clone()
    }

    /// Brings the table to the attention of maintenance.
    pub fn touch(&self, table: &Table) {
        self.maintenance.touched.borrow_mut().insert(table.storage);
    }

    /// A transaction that a replay has met. It may have voted: only the master knows.
    pub fn logged_transaction(&self, transaction: TransactionId) -> RefMut<'_, Transaction> {
        let mut open = RefMut::map(self.transactions.borrow_mut(), |all| all.entry(transaction).or_default());
        (open.has_written, open.is_logged, open.is_prepared) = (true, true, true);
        open
    }

    fn end(&self, transaction: TransactionId, outcome: State) {
        let Some(open) = self.transactions.borrow_mut().remove(&transaction) else { return };
        if open.is_logged {
            self.log.append(|output| record::outcome(output, transaction, outcome));
        }
        open.end(outcome);
    }

    fn transactions(&self, are_prepared: bool) -> Vec<TransactionId> {
        self.transactions
            .borrow()
            .iter()
            .filter(|(_, open)| open.is_prepared == are_prepared)
            .map(|(id, _)| *id)
            .collect()
    }
}

/// A handle: clones share one engine.
#[derive(Clone)]
pub struct Engine(Rc<Core>);

impl Engine {
    /// Recovers the directory, or starts an empty one. Each transaction with no outcome comes back as prepared.
    pub async fn open(disk: Rc<dyn Disk>, epoch: u64) -> Result<Engine> {
        Engine::open_tuned(disk, epoch, Tuning::default()).await
    }

    pub async fn open_tuned(disk: Rc<dyn Disk>, epoch: u64, tuning: Tuning) -> Result<Engine> {
        Ok(Engine(Rc::new(recovery::recover(disk, epoch, tuning).await?)))
    }

    /// Whether a file that the log names was missing or cut short when the directory was opened.
    pub fn lacks_files(&self) -> bool {
        self.0.lacks_files
    }

    /// Writes the log. Poll it in a task of its own for the engine's life. It ends only if a sync fails.
    pub async fn run(&self) -> Error {
        log::run(&self.0).await
    }

    /// Compacts, checkpoints and removes files. Call it about every 100 ms, from a task of its own. After an error
    /// the engine is still sound, and tries again later.
    pub async fn maintain(&self) -> Result<()> {
        maintenance::round(&self.0).await
    }

    /// Sheds all the dead rows of a table now.
    pub async fn vacuum(&self, storage: StorageId) -> Result<()> {
        if let Some(table) = self.0.existing_table(storage) {
            let steps = 2 * table.groups.borrow().len() + 16;
            maintenance::tend(&self.0, &table, Effort::Vacuum, steps).await?;
        }
        maintenance::remove_garbage(&self.0).await
    }

    /// Waits until all that was done so far, commits included, is durable.
    pub async fn sync(&self) -> Result<()> {
        self.0.log.sync().await
    }

    /// Starts a new log, which makes the directory as small, and recovery as short, as they can be.
    pub async fn checkpoint(&self) -> Result<()> {
        self.0.log.request_checkpoint();
        maintenance::remove_garbage(&self.0).await
    }

    /// Each visible row is in exactly one group. With a lookup, only rows within one of its ranges are.
    pub async fn row_groups(
        &self,
        view: View,
        storage: StorageId,
        lookup: Option<(&Index, &[KeyRange])>,
    ) -> Result<Vec<Rc<dyn RowGroup>>> {
        let core = &*self.0;
        let Some(table) = core.existing_table(storage) else { return Ok(Vec::new()) };
        let Some((definition, ranges)) = lookup else {
            self.check_snapshot(&view)?;
            return scan::all_rows(core, &table, &view, None).await;
        };
        let index = table.index(definition.id);
        index.catch_up(core, &table, definition, None).await?;
        let keys: Vec<_> = ranges.iter().map(|range| key::bounds(definition, range)).collect();
        let bounds: Vec<_> = keys.iter().map(|(low, high)| Bounds { low, high }).collect();
        let found = index.find(core, &table, &bounds).await?;
        self.check_snapshot(&view)?;
        Ok(scan::listed_rows(core, &table, &view, found.into_iter().map(|(_, id)| id).collect()))
    }

    /// The committed rows that `snapshot` sees and `except` does not, whichever is the older. Groups in which
    /// nothing has changed are not read.
    pub async fn changed_rows(
        &self,
        storage: StorageId,
        snapshot: CommitNumber,
        except: CommitNumber,
    ) -> Result<Vec<Rc<dyn RowGroup>>> {
        let Some(table) = self.0.existing_table(storage) else { return Ok(Vec::new()) };
        // No statement comes before the first, so these views see no open transaction's writes.
        let [view, other] = [snapshot, except].map(|snapshot| View {
            snapshot,
            transaction: TransactionId(0),
            statement: StatementNumber(0),
        });
        self.check_snapshot(&view).and(self.check_snapshot(&other))?;
        scan::all_rows(&self.0, &table, &view, Some(&other)).await
    }

    fn check_snapshot(&self, view: &View) -> Result<()> {
        if view.snapshot < self.0.horizon.get() {
            return Err(Error::new(SqlState::SERIALIZATION_FAILURE, "snapshot too old"));
        }
        Ok(())
    }

    /// Once it has written or locked, the transaction must be committed or aborted here.
    pub fn writer(&self, view: View, on_wait: OnWait) -> Writer {
        Writer::new(self.0.clone(), view, on_wait)
    }

    /// Whether the transaction has written or locked here.
    pub fn has_written(&self, transaction: TransactionId) -> bool {
        self.0.transactions.borrow().get(&transaction).is_some_and(|open| open.has_written)
    }

    /// Undoes the statements from `from` on.
    pub fn roll_back(&self, transaction: TransactionId, from: StatementNumber, keep_locks: bool) {
        if let Some(open) = self.0.transactions.borrow_mut().get_mut(&transaction) {
            open.roll_back(from, keep_locks);
            if open.is_logged {
                open.logged_to = self.0.log.append(|output| record::roll_back(output, transaction, from));
            }
        }
    }

    /// Makes the transaction's writes durable. Whatever the result, it then waits for `commit` or `abort`.
    ///
    /// The vote has no record of its own, so it needs no flush if another's has covered those writes.
    pub async fn prepare(&self, transaction: TransactionId) -> Result<()> {
        let lost =
            || Error::new(SqlState::SERIALIZATION_FAILURE, "the transaction's writes on a segment were lost");
        let goal = {
            let mut transactions = self.0.transactions.borrow_mut();
            let open = transactions.get_mut(&transaction).ok_or_else(lost)?;
            open.is_prepared = true;
            if !open.is_logged {
                return Ok(());
            }
            if open.writers > 0 { self.0.log.appended() } else { open.logged_to }
        };
        self.0.log.sync_to(goal).await
    }

    /// Does nothing to an unknown transaction. The commit is durable after the next `sync`.
    pub fn commit(&self, transaction: TransactionId, number: CommitNumber) {
        self.0.end(transaction, State::Committed(number));
    }

    pub fn abort(&self, transaction: TransactionId) {
        self.0.end(transaction, State::Aborted);
    }

    pub fn abort_unprepared(&self) {
        self.0.transactions(false).into_iter().for_each(|transaction| self.abort(transaction));
    }

    pub fn prepared(&self) -> Vec<TransactionId> {
        self.0.transactions(true)
    }

    /// No snapshot older than `horizon` is in use, or will be.
    pub fn set_horizon(&self, horizon: CommitNumber) {
        self.0.horizon.set(horizon.max(self.0.horizon.get()));
    }

    pub fn storages(&self) -> Vec<StorageId> {
        self.0.tables.borrow().keys().copied().collect()
    }

    pub fn indexes(&self) -> Vec<IndexId> {
        self.0
            .tables
            .borrow()
            .values()
            .flat_map(|table| table.indexes.borrow().keys().copied().collect::<Vec<_>>())
            .collect()
    }

    /// This frees space even on a disk that has no room for its record.
    pub fn drop_storage(&self, storage: StorageId) {
        if let Some(table) = self.0.tables.borrow_mut().remove(&storage) {
            table.is_dropped.set(true);
            let logged = self.0.log.append(|output| record::drop_table(output, storage));
            table.for_each_file(|file| file.retire(Removal::Unread(logged)));
        }
    }

    pub fn drop_index(&self, index: IndexId) {
        for table in self.0.tables.borrow().values() {
            if let Some(dropped) = table.indexes.borrow_mut().remove(&index) {
                let logged = self.0.log.append(|output| record::drop_index(output, table.storage, index));
                dropped.runs().iter().for_each(|run| run.file.retire(Removal::Unread(logged)));
            }
        }
    }

    pub fn size(&self, storage: StorageId) -> Size {
        let (mut size, Some(table)) = (Size::default(), self.0.existing_table(storage)) else {
            return Size::default();
        };
        table.tidy(self.0.horizon.get(), &self.0.tails);
        for group in table.groups.borrow().iter() {
            size.rows += group.remaining_rows() as u64;
            size.deleted_rows += (group.rows() - group.remaining_rows()) as u64;
            size.table_bytes += match &group.data {
                Data::File(columns) => columns.file.size(),
                Data::Tail(_) => group.data.memory_bytes() as u64,
            };
        }
        for index in table.indexes.borrow().values() {
            let in_files: u64 = index.runs().iter().map(|run| run.file.size()).sum();
            size.index_bytes.push((index.id, in_files + index.recent_bytes() as u64));
        }
        size
    }

    /// The tables share a budget of sampled values, so that thousands of partitions cost little more than one.
    pub async fn statistics_of(
        &self,
        tables: &[(StorageId, Vec<Attribute>)],
    ) -> Result<Vec<TableStatistics>> {
        const SAMPLED_VALUES: usize = 192 * SAMPLE_ROWS;
        const LEAST_SAMPLE_ROWS: usize = 16;
        let columns: usize = tables.iter().map(|(_, attributes)| attributes.len()).sum();
        let sample_rows = (SAMPLED_VALUES / columns.max(1)).clamp(LEAST_SAMPLE_ROWS, SAMPLE_ROWS);
        let mut all = Vec::new();
        for (storage, attributes) in tables {
            let table = self.0.existing_table(*storage).unwrap_or_default();
            all.push(scan::statistics(&self.0, &table, attributes, sample_rows).await?);
            self.0.files.disk.pause().await;
        }
        Ok(all)
    }

    pub fn set_cache_limit(&self, bytes: usize) {
        self.0.cache.set_limit(bytes);
    }

    /// The cache, the tails and the rows that inserters hold.
    pub fn memory_bytes(&self) -> usize {
        self.0.cache.meter.bytes() + self.0.tails.bytes() + self.0.gathered.bytes()
    }
}
