//! A session's transaction: its block, its view of the catalog, its savepoints, and how it ends.

use std::rc::Rc;
use std::sync::Arc;

use damson_catalog::{Catalog, Change, Object};
use damson_control::message::{Conflicts, ResourceGroup, ToSegment};
use damson_types::ids::{StatementNumber, TransactionId};
use damson_types::{Error, Result, SqlState};

use super::Session;
use super::variables::Layers;
use crate::admission::Slot;
use crate::cluster::Order;
use crate::settings::Isolation;
use crate::snapshots::{Snapshot, storage_of};
use crate::wire::backend::TransactionStatus;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Block {
    #[default]
    Idle,
    /// Commits when the client's query string, or its run of messages, ends.
    Implicit,
    /// Implicit, and of several statements that were sent as one.
    Grouped,
    Explicit,
    /// Already rolled back, wholly or to its last savepoint.
    Failed,
}

#[derive(Default)]
pub struct Transaction {
    pub block: Block,
    pub isolation: Isolation,
    pub read_only: bool,
    /// Whether a statement has taken a snapshot.
    pub has_read: bool,
    /// Whether the client has been told that one of its statements is complete.
    pub has_completed: bool,
    /// Set by a statement such as `VACUUM`, whose commit does not wait for the client's `Sync`.
    pub ends_with_statement: bool,
    /// Under REPEATABLE READ, the one for all its statements.
    pub snapshot: Option<Snapshot>,
    /// Kept for other transactions to import.
    pub exported: Vec<Snapshot>,
    pub savepoints: Vec<(String, Mark)>,
    is_queueing: bool,
    /// Set once its first statement has been admitted.
    group: Option<(ResourceGroup, Option<Slot>)>,
    id: TransactionId,
    started: i64,
    next_statement: u32,
    changes: Vec<Change>,
    /// With `changes`, and the version of the committed catalog beneath it.
    catalog: Option<(u64, Arc<Catalog>)>,
    beginning: Option<Mark>,
}

/// A point in a transaction that it can go back to.
#[derive(Clone)]
pub struct Mark {
    statement: StatementNumber,
    changes: usize,
    locks: usize,
    read_only: bool,
    settings: Layers,
}

pub(super) fn failed_block() -> Error {
    let message = "current transaction is aborted, commands ignored until end of transaction block";
    Error::new(SqlState::IN_FAILED_SQL_TRANSACTION, message)
}

impl Session {
    pub fn transaction_id(&self) -> TransactionId {
        self.transaction.borrow().id
    }

    /// `None` outside a transaction.
    pub fn transaction_start(&self) -> Option<i64> {
        let transaction = self.transaction.borrow();
        (transaction.block != Block::Idle).then_some(transaction.started)
    }

    pub fn transaction_status(&self) -> TransactionStatus {
        match self.block() {
            Block::Explicit => TransactionStatus::InBlock,
            Block::Failed => TransactionStatus::Failed,
            _ => TransactionStatus::Idle,
        }
    }

    pub(super) fn block(&self) -> Block {
        self.transaction.borrow().block
    }

    /// Whether the statement is a transaction of its own, sent by the client.
    pub fn stands_alone(&self) -> bool {
        self.block() == Block::Implicit && self.depth.get() == 0
    }

    pub fn begin_if_idle(&self) {
        if self.block() == Block::Idle {
            let settings = self.settings();
            self.transaction.replace(Transaction {
                block: Block::Implicit,
                isolation: settings.isolation,
                read_only: settings.read_only,
                id: self.master.ids.transaction(),
                started: self.activity.borrow().query_start,
                next_statement: 1,
                ..Transaction::default()
            });
            let beginning = self.mark();
            self.transaction.borrow_mut().beginning = Some(beginning);
        }
    }

    pub(super) fn set_grouped(&self, is_grouped: bool) {
        if is_grouped && self.block() == Block::Implicit {
            self.transaction.borrow_mut().block = Block::Grouped;
        }
    }

    /// Whether it is waiting for a slot in its resource group.
    pub fn is_queueing(&self) -> bool {
        let transaction = self.transaction.borrow();
        transaction.is_queueing && transaction.group.is_none() && transaction.block != Block::Failed
    }

    /// Waits for a slot in the role's resource group, if the transaction has none yet.
    pub(super) async fn enter_group(&self) {
        if self.transaction.borrow().group.is_some() {
            return;
        }
        let catalog = self.master.catalog();
        let oid = catalog.role(self.settings().current_user()).and_then(|role| role.resource_group);
        let mut entered = (ResourceGroup::default(), None);
        if let Some((oid, group)) = oid.and_then(|oid| Some((oid, catalog.get(oid)?.resource_group()?))) {
            let memory_percent = group.memory_percent.unwrap_or(100) as u8;
            entered.0 = ResourceGroup { id: oid.0, cpu_shares: group.cpu_share, memory_percent };
            // A session's advisory lock outlasts its slot, so its holder must not queue behind those who want it.
            if !self.master.locks.has_session_locks(self.pid) {
                self.transaction.borrow_mut().is_queueing = true;
                entered.1 = Box::pin(self.master.admission.enter_group(oid, group.concurrency)).await;
            }
        }
        self.transaction.borrow_mut().group = Some(entered);
    }

    /// The newest catalog, with this transaction's changes.
    pub fn catalog(&self) -> Result<Arc<Catalog>> {
        let (committed, mut transaction) = (self.master.catalog(), self.transaction.borrow_mut());
        match &transaction.catalog {
            _ if transaction.changes.is_empty() => Ok(committed),
            Some((beneath, catalog)) if *beneath == committed.version() => Ok(catalog.clone()),
            _ => {
                let catalog = Arc::new(committed.apply(&transaction.changes)?);
                Ok(transaction.catalog.insert((committed.version(), catalog)).1.clone())
            }
        }
    }

    pub fn change_catalog(&self, changes: &[Change]) -> Result<()> {
        let catalog = Arc::new(self.catalog()?.apply(changes)?);
        let mut transaction = self.transaction.borrow_mut();
        transaction.changes.extend_from_slice(changes);
        if changes.iter().flat_map(|change| &change.after).any(|object| object.temporary) {
            self.has_temporary_schema.set(true);
        }
        transaction.catalog = Some((self.master.catalog().version(), catalog));
        Ok(())
    }

    /// Every version of an object that the transaction has made.
    pub fn uncommitted_objects(&self) -> Vec<Arc<Object>> {
        self.transaction.borrow().changes.iter().filter_map(|change| change.after.clone()).collect()
    }

    /// The snapshot for a statement, given the newest.
    pub fn statement_snapshot(&self, newest: Snapshot) -> Snapshot {
        let mut transaction = self.transaction.borrow_mut();
        transaction.has_read = true;
        match (&*self.inherited_view.borrow(), transaction.isolation) {
            (Some((snapshot, _)), _) => snapshot.clone(),
            (None, Isolation::RepeatableRead) => transaction.snapshot.get_or_insert(newest).clone(),
            (None, _) => newest,
        }
    }

    /// Numbers a new statement.
    pub fn order(&self, snapshot: &Snapshot) -> Result<Order> {
        let mut transaction = self.transaction.borrow_mut();
        let number = StatementNumber(transaction.next_statement);
        transaction.next_statement = number.0.checked_add(1).ok_or_else(|| {
            Error::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                "cannot have more than 2^32-2 commands in a transaction",
            )
        })?;
        Ok(Order {
            session: self.pid,
            transaction: transaction.id,
            statement: self.inherited_view.borrow().as_ref().map_or(number, |(_, inherited)| *inherited),
            snapshot: snapshot.number,
            prepare: false,
            conflicts: match transaction.isolation {
                Isolation::RepeatableRead => Conflicts::Fatal,
                _ => Conflicts::RerunByMaster,
            },
            group: transaction.group.as_ref().map_or_else(ResourceGroup::default, |(group, _)| *group),
        })
    }

    /// Whether no statement runs around this one, and none has begun since.
    pub fn is_only_statement(&self, number: StatementNumber) -> bool {
        self.depth.get() == 0 && self.transaction.borrow().next_statement == number.0 + 1
    }

    pub fn check_writable(&self, action: &str) -> Result<()> {
        if self.transaction.borrow().read_only {
            let message = format!("cannot execute {action} in a read-only transaction");
            return Err(Error::new(SqlState::READ_ONLY_SQL_TRANSACTION, message));
        }
        Ok(())
    }

    /// A portal's place among the transaction's marks.
    pub(super) fn portal_age(&self) -> StatementNumber {
        StatementNumber(self.transaction.borrow().next_statement)
    }

    /// Takes a statement number, which sets it apart from the portals that came before.
    pub fn mark(&self) -> Mark {
        self.transaction.borrow_mut().next_statement += 1;
        self.mark_before(self.portal_age())
    }

    pub fn mark_before(&self, statement: StatementNumber) -> Mark {
        let transaction = self.transaction.borrow();
        Mark {
            statement,
            changes: transaction.changes.len(),
            locks: self.master.locks.count(self.pid),
            read_only: transaction.read_only,
            settings: self.settings.borrow().clone(),
        }
    }

    pub fn roll_back_to(&self, mark: &Mark) {
        self.close_portals(|portal| portal.age.get() >= mark.statement);
        self.undo(mark, false);
        self.master.locks.release_from(self.pid, mark.locks);
    }

    /// Undoes a statement that will run again. It keeps its locks, so that it cannot lose the same rows twice.
    pub fn undo_attempt(&self, mark: &Mark) {
        self.undo(mark, true);
    }

    fn undo(&self, mark: &Mark, keep_locks: bool) {
        let transaction = self.transaction_id();
        for segment in self.master.commits.writers(transaction) {
            self.master
                .cluster
                .send(segment, &ToSegment::RollBack { transaction, from: mark.statement, keep_locks });
        }
        self.undo_here(mark);
    }

    fn undo_here(&self, mark: &Mark) {
        self.settings.replace(mark.settings.clone());
        let mut transaction = self.transaction.borrow_mut();
        transaction.read_only = mark.read_only;
        if transaction.changes.len() > mark.changes {
            let undone = transaction.changes.split_off(mark.changes);
            transaction.catalog = None;
            drop(transaction);
            self.discard_made_by(&undone);
        }
    }

    /// Deletes the storages, indexes and counters that only the undone changes knew of.
    fn discard_made_by(&self, undone: &[Change]) {
        let mut known = std::collections::HashSet::new();
        let mut made = vec![];
        for change in undone {
            known.extend(change.before.iter().filter_map(|object| storage_of(object)));
            let stored = change.after.iter().filter_map(|object| storage_of(object));
            made.extend(stored.filter(|stored| known.insert(*stored)));
        }
        self.master.discard(&made);
    }

    pub(super) async fn commit_if_implicit(self: &Rc<Self>) -> Result<()> {
        if matches!(self.block(), Block::Implicit | Block::Grouped) { self.commit().await } else { Ok(()) }
    }

    /// Ends the transaction either way.
    pub async fn commit(self: &Rc<Self>) -> Result<()> {
        let outcome = self.try_commit().await;
        if outcome.is_ok() {
            self.settings.borrow_mut().on_commit();
            self.end_transaction();
        } else {
            self.abort_transaction();
        }
        self.master.metrics.on_transaction(outcome.is_ok());
        // What a client asked for after the commit must not run once it has been told of an error.
        if self.interrupts.has_hung_up.take() { self.fatal_error() } else { outcome }
    }

    async fn try_commit(self: &Rc<Self>) -> Result<()> {
        self.close_portals(|portal| !portal.hold);
        if !self.portals.borrow().is_empty() {
            Box::pin(self.hold_cursors()).await?;
        }
        if self.has_temporary_schema.get() {
            Box::pin(self.apply_on_commit()).await?;
        }
        let (id, changes) = (self.transaction_id(), self.transaction.borrow().changes.clone());
        self.interrupts.is_committing.set(true);
        let outcome = self.master.commit(id, &changes).await;
        self.interrupts.is_committing.set(false);
        outcome.inspect(|()| {
            self.portals.borrow().values().for_each(|portal| portal.age.set(StatementNumber(0)))
        })
    }

    /// `COMMIT` or `ROLLBACK` in a procedure, which goes on in a new transaction.
    pub async fn restart_transaction(self: &Rc<Self>, commit: bool) -> Result<()> {
        if !self.may_commit.get() {
            return Err(Error::new(
                SqlState::INVALID_TRANSACTION_TERMINATION,
                "invalid transaction termination",
            ));
        }
        let outcome = if commit { self.commit().await } else { Ok(()) };
        self.abort_transaction();
        self.begin_if_idle();
        self.transaction.borrow_mut().started = damson_types::text::now();
        outcome
    }

    pub fn abort_transaction(&self) {
        self.undo_everything();
        self.end_transaction();
    }

    /// After an error. Locks are given up at once, not at the client's `ROLLBACK`.
    pub(super) fn fail_transaction(&self) {
        let savepoint = self.transaction.borrow().savepoints.last().map(|(_, mark)| mark.clone());
        match (self.block(), savepoint) {
            (Block::Idle | Block::Failed, _) => return,
            (Block::Implicit | Block::Grouped, _) => {
                self.master.metrics.on_transaction(false);
                return self.abort_transaction();
            }
            (Block::Explicit, Some(mark)) => self.roll_back_to(&mark),
            (Block::Explicit, None) => self.undo_everything(),
        }
        self.transaction.borrow_mut().block = Block::Failed;
    }

    fn undo_everything(&self) {
        let Some(beginning) = self.transaction.borrow_mut().beginning.take() else { return };
        self.close_portals(|portal| portal.age.get() > StatementNumber(0));
        let id = self.transaction_id();
        self.master.coordinate(|coordinator| coordinator.abort(id));
        self.undo_here(&beginning);
        self.master.locks.release_from(self.pid, 0);
        let mut transaction = self.transaction.borrow_mut();
        (transaction.snapshot, transaction.group) = (None, None);
    }

    fn end_transaction(&self) {
        self.transaction.take();
        self.master.locks.release_from(self.pid, 0);
        self.master.collect_garbage();
    }
}
