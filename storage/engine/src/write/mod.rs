//! One statement's writes: inserts, deletes and row locks.

mod insert;
mod unique;

use std::cell::Cell;
use std::rc::Rc;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use damson_types::ids::{CommitNumber, StorageId, TransactionId};
use damson_types::scan::Index;
use damson_types::{Error, Result, SqlState};

pub use self::insert::{Destination, Inserter};
use crate::engine::Core;
use crate::log::record;
use crate::sync::OnDrop;
use crate::table::Table;
use crate::transactions::{State, Version, View};

/// Told when a statement begins (`true`) and ceases to wait for a transaction.
pub type OnWait = Rc<dyn Fn(TransactionId, bool)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Delete,
    Lock,
}

/// After an error, or a dropped future, the statement must be rolled back.
#[derive(Clone)]
pub struct Writer(Rc<Statement>);

struct Statement {
    core: Rc<Core>,
    view: Cell<View>,
    has_changed_rows: Cell<bool>,
    version: Rc<Version>,
    on_wait: OnWait,
}

/// Why a row could not be claimed.
enum Obstacle {
    Holder(Rc<Version>),
    Deleted,
}

fn check_room_for_locks(table: &Table, most: usize) -> Result<()> {
    let mut locks = table.locks.borrow_mut();
    if locks.len() >= most {
        locks.retain(|_, version| version.holds_locks());
    }
    if locks.len() < most {
        return Ok(());
    }
    let message = format!("at most {most} rows of a table may be locked on one segment");
    Err(Error::new(SqlState::OUT_OF_MEMORY, message).hint("Lock the whole table with LOCK TABLE."))
}

pub fn concurrent_update() -> Error {
    Error::new(SqlState::SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
}

impl Writer {
    pub(crate) fn new(core: Rc<Core>, view: View, on_wait: OnWait) -> Writer {
        let version = {
            let mut transactions = core.transactions.borrow_mut();
            let open = transactions.entry(view.transaction).or_default();
            open.writers += 1;
            open.version(view.transaction, view.statement)
        };
        Writer(Rc::new(Statement {
            core,
            view: view.into(),
            has_changed_rows: false.into(),
            version,
            on_wait,
        }))
    }

    /// Whether it has inserted, deleted or locked a row. Until it has, it can start again with nothing to undo.
    pub fn has_changed_rows(&self) -> bool {
        self.0.has_changed_rows.get()
    }

    /// For a statement that starts again.
    pub fn set_snapshot(&self, snapshot: CommitNumber) {
        self.0.view.update(|view| View { snapshot, ..view });
    }

    pub fn inserter<'a>(&self, destination: Destination<'a>) -> Inserter<'a> {
        Inserter::new(self.0.clone(), destination)
    }

    /// Waits for other writers. A bit is clear for a row that the transaction had already deleted.
    pub async fn claim(&self, storage: StorageId, row_ids: &[i64], claim: Claim) -> Result<BooleanBuffer> {
        let (statement, table) = (&self.0, self.0.core.table(storage));
        if claim == Claim::Lock {
            check_room_for_locks(&table, statement.core.tuning.locked_rows)?;
        }
        let mut claimed = BooleanBufferBuilder::new(row_ids.len());
        while claimed.len() < row_ids.len() {
            statement.core.log.make_room().await?;
            statement.begin_write(&table, claim == Claim::Delete)?;
            match statement.claim_until_blocked(&table, row_ids, claim, &mut claimed) {
                Ok(()) => {}
                Err(Obstacle::Holder(holder)) => statement.wait_for(&holder).await,
                Err(Obstacle::Deleted) => return Err(concurrent_update()),
            }
        }
        Ok(claimed.finish())
    }

    /// Removes rows that the transaction has copied to another segment, without waiting for anyone or making anyone
    /// wait. So the caller must shut writers out, and repeat their deletes on the copies, before it commits.
    pub async fn move_away(&self, storage: StorageId, row_ids: &[i64]) -> Result<()> {
        let (statement, table) = (&self.0, self.0.core.table(storage));
        statement.core.log.make_room().await?;
        statement.begin_write(&table, true)?;
        statement.has_changed_rows.set(true);
        let mut groups = table.groups.borrow_mut();
        let places = row_ids.iter().map(|&id| groups.find(id)).collect::<Option<Vec<_>>>();
        for (group, row) in places.ok_or_else(|| Error::internal("a row to move is not there"))? {
            groups.0[group].stamps.moves.insert(row, &statement.version);
        }
        let ids = row_ids.iter().copied();
        statement.core.log.append(|output| record::moved(output, storage, ids, &statement.version));
        Ok(())
    }

    /// Indexes the rows that exist, and checks that the keys of a unique index differ.
    pub async fn build_index(&self, storage: StorageId, index: &Index) -> Result<()> {
        let (core, table) = (&self.0.core, self.0.core.table(storage));
        table.index(index.id).catch_up(core, &table, index, None).await?;
        if index.unique { unique::check_all(core, &table, index).await } else { Ok(()) }
    }
}

impl Statement {
    /// Precedes each change, with no wait between them.
    fn begin_write(&self, table: &Table, is_logged: bool) -> Result<()> {
        let mut transactions = self.core.transactions.borrow_mut();
        let is_running = self.version.state() == State::Pending && !table.is_dropped.get();
        let Some(open) =
            transactions.get_mut(&self.version.transaction).filter(|open| is_running && !open.is_prepared)
        else {
            return Err(Error::new(
                SqlState::TRANSACTION_ROLLBACK,
                "the statement has ended on this segment",
            ));
        };
        open.has_written = true;
        open.is_logged |= is_logged;
        self.core.touch(table);
        Ok(())
    }

    fn is_own(&self, version: &Version) -> bool {
        version.transaction == self.version.transaction
    }

    async fn wait_for(&self, holder: &Version) {
        let state = holder.state();
        (self.on_wait)(holder.transaction, true);
        let _over = OnDrop(|| (self.on_wait)(holder.transaction, false));
        holder.leaves(state).await;
    }

    fn claim_until_blocked(
        &self,
        table: &Table,
        ids: &[i64],
        claim: Claim,
        claimed: &mut BooleanBufferBuilder,
    ) -> Result<(), Obstacle> {
        let start = claimed.len();
        let outcome = ids[start..]
            .iter()
            .try_for_each(|&id| self.claim_row(table, id, claim).map(|is_new| claimed.append(is_new)));
        self.has_changed_rows.update(|earlier| earlier || claimed.len() > start);
        if claim == Claim::Delete && claimed.len() > start {
            let deleted =
                (start..claimed.len()).filter(|&place| claimed.get_bit(place)).map(|place| ids[place]);
            self.core
                .log
                .append(|output| record::deleted(output, table.storage, deleted, Some(&self.version)));
        }
        outcome
    }

    fn claim_row(&self, table: &Table, id: i64, claim: Claim) -> Result<bool, Obstacle> {
        let (mut groups, mut locks) = (table.groups.borrow_mut(), table.locks.borrow_mut());
        let (group, row) = groups.find(id).ok_or(Obstacle::Deleted)?;
        let stamps = &mut groups.0[group].stamps;
        let (found, locker) = (stamps.row(row), locks.get(&id).filter(|locker| locker.holds_locks()));
        let mut holders = found.deleter.filter(|deleter| deleter.holds_locks()).into_iter().chain(locker);
        if let Some(other) = holders.find(|holder| !self.is_own(holder)) {
            return Err(Obstacle::Holder(other.clone()));
        }
        let first_holder = match found.deleter.map(|deleter| (deleter, deleter.state())) {
            _ if found.is_dead => return Err(Obstacle::Deleted),
            Some((_, State::Committed(_))) => return Err(Obstacle::Deleted),
            Some((_, State::Pending)) => return Ok(false),
            // The lock of an undone delete must outlive a rollback of the delete that replaces it.
            Some((earlier, State::Holding)) => Some(earlier),
            _ => (claim == Claim::Lock).then_some(&self.version),
        };
        if let Some(holder) = first_holder.filter(|_| locker.is_none()) {
            locks.insert(id, holder.clone());
        }
        if claim == Claim::Delete {
            stamps.deletes.insert(row, &self.version);
        }
        Ok(true)
    }
}

/// A transaction that wrote nothing here is not told how it ends.
impl Drop for Statement {
    fn drop(&mut self) {
        let mut transactions = self.core.transactions.borrow_mut();
        if let Some(open) = transactions.get_mut(&self.version.transaction) {
            open.writers = open.writers.saturating_sub(1);
            open.logged_to = self.core.log.appended();
            if open.writers == 0 && !open.has_written && !open.is_prepared {
                transactions.remove(&self.version.transaction);
            }
        }
    }
}
