//! What the tables must hold at each commit number.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use damson_types::ids::{CommitNumber, TransactionId};

/// Every table has a key and a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    /// Unique keys. Money moves between them, so the values always sum to zero.
    Accounts,
    /// Repeated keys, written and deleted many rows at a time.
    Ledger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub table: Table,
    pub key: i64,
    pub value: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub deleted: Vec<Row>,
    pub inserted: Vec<Row>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub commits: usize,
    pub failures: usize,
    pub reads: usize,
    pub in_doubt: usize,
}

impl Tally {
    pub fn plus(self, other: Tally) -> Tally {
        Tally {
            commits: self.commits + other.commits,
            failures: self.failures + other.failures,
            reads: self.reads + other.reads,
            in_doubt: self.in_doubt + other.in_doubt,
        }
    }
}

#[derive(Default)]
pub struct Model {
    /// The statements of each transaction that has asked to commit.
    pub proposed: RefCell<BTreeMap<TransactionId, Vec<Effects>>>,
    /// The rows after each logged commit, in order.
    history: RefCell<BTreeMap<CommitNumber, Vec<Row>>>,
    pub tally: Cell<Tally>,
}

impl Model {
    pub fn count(&self, tally: Tally) {
        self.tally.set(self.tally.get().plus(tally));
    }

    pub fn rows_at(&self, snapshot: CommitNumber) -> Vec<Row> {
        self.history.borrow().range(..=snapshot).next_back().map(|(_, rows)| rows.clone()).unwrap_or_default()
    }

    /// The commit point.
    pub fn on_logged(&self, transaction: TransactionId, number: CommitNumber) {
        let mut rows = self.rows_at(number);
        for effects in
            self.proposed.borrow_mut().remove(&transaction).expect("a refused transaction was logged")
        {
            for deleted in &effects.deleted {
                rows.remove(rows.binary_search(deleted).expect("two transactions deleted one row"));
            }
            rows.extend(effects.inserted);
            rows.sort_unstable();
        }
        let accounts: Vec<_> = rows.iter().filter(|row| row.table == Table::Accounts).collect();
        assert!(accounts.is_sorted_by(|a, b| a.key < b.key), "a unique key is repeated: {accounts:?}");
        assert_eq!(accounts.iter().map(|row| row.value).sum::<i64>(), 0, "money was made or lost");
        assert!(self.history.borrow_mut().insert(number, rows).is_none(), "a commit number was reused");
        self.count(Tally { commits: 1, ..Tally::default() });
    }

    /// The client's answer must agree with the log.
    pub fn on_answer(&self, transaction: TransactionId, has_committed: bool) {
        let was_logged = self.proposed.borrow_mut().remove(&transaction).is_none();
        assert_eq!(has_committed, was_logged);
    }
}
