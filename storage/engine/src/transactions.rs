//! Open transactions, and the versions that their statements leave on rows.
//!
//! Every row that a statement writes points to that statement's one `Version`, so commit, abort and rollback touch
//! no rows. `Group::settle` later drops the pointers that every snapshot would read alike.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use damson_types::ids::{CommitNumber, StatementNumber, TransactionId};

use crate::log::Position;
use crate::sync::Signal;

/// What a statement sees: commits up to `snapshot`, and its transaction's surviving earlier statements.
#[derive(Clone, Copy, Debug)]
pub struct View {
    pub snapshot: CommitNumber,
    pub transaction: TransactionId,
    pub statement: StatementNumber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending,
    /// Undone for a rerun. The rows that it deleted or locked stay locked.
    Holding,
    Committed(CommitNumber),
    Aborted,
}

pub struct Version {
    pub transaction: TransactionId,
    pub statement: StatementNumber,
    state: Cell<State>,
    changed: Signal,
}

impl Version {
    pub fn new(transaction: TransactionId, statement: StatementNumber, state: State) -> Rc<Version> {
        Rc::new(Version { transaction, statement, state: Cell::new(state), changed: Signal::default() })
    }

    pub fn state(&self) -> State {
        self.state.get()
    }

    fn set(&self, state: State) {
        self.state.set(state);
        self.changed.notify();
    }

    pub async fn leaves(&self, state: State) {
        self.changed.until(|| self.state() != state).await;
    }

    pub fn is_visible(&self, view: &View) -> bool {
        match self.state() {
            State::Committed(number) => number <= view.snapshot,
            State::Pending => self.transaction == view.transaction && self.statement < view.statement,
            State::Holding | State::Aborted => false,
        }
    }

    /// Whether every snapshot, now and later, sees it.
    pub fn is_settled(&self, horizon: CommitNumber) -> bool {
        matches!(self.state(), State::Committed(number) if number <= horizon)
    }

    pub fn is_undone(&self) -> bool {
        matches!(self.state(), State::Holding | State::Aborted)
    }

    pub fn holds_locks(&self) -> bool {
        matches!(self.state(), State::Pending | State::Holding)
    }
}

#[derive(Default)]
pub struct Transaction {
    /// In statement order.
    versions: Vec<Rc<Version>>,
    /// Its running statements.
    pub writers: usize,
    /// Whether it has written or locked.
    pub has_written: bool,
    /// Whether the log names it, and so must hear how it ends.
    pub is_logged: bool,
    /// No record of a statement that has ended lies past this.
    pub logged_to: Position,
    pub is_prepared: bool,
}

impl Transaction {
    pub fn version(&mut self, transaction: TransactionId, statement: StatementNumber) -> Rc<Version> {
        let place = self
            .versions
            .binary_search_by_key(&statement, |version| version.statement)
            .unwrap_or_else(|place| {
                self.versions.insert(place, Version::new(transaction, statement, State::Pending));
                place
            });
        self.versions[place].clone()
    }

    pub fn roll_back(&mut self, from: StatementNumber, keep_locks: bool) {
        let first = self.versions.partition_point(|version| version.statement < from);
        if keep_locks {
            self.versions[first..].iter().for_each(|version| version.set(State::Holding));
        } else {
            self.versions.drain(first..).for_each(|version| version.set(State::Aborted));
        }
    }

    /// `outcome` is `Committed` or `Aborted`.
    pub fn end(self, outcome: State) {
        for version in self.versions {
            version.set(if version.state() == State::Pending { outcome } else { State::Aborted });
        }
    }
}

pub type Transactions = RefCell<BTreeMap<TransactionId, Transaction>>;
