//! Sessions: writers that move money under READ COMMITTED, and a reader that checks each snapshot.

use std::rc::Rc;

use damson_engine::View;
use damson_engine::simulation::yield_now;
use damson_types::ids::{SegmentId, StatementNumber, TransactionId};
use damson_types::{Error, Result, SqlState};

use crate::SEGMENTS;
use crate::master::Master;
use crate::model::{Effects, Row, Table, Tally};
use crate::segment::{Request, Work};

const ACCOUNTS: usize = 8;
const LEDGER_KEYS: usize = 4;

fn segment_of(key: i64) -> SegmentId {
    SegmentId(key as u16 % SEGMENTS)
}

fn is_injected(error: &Error) -> bool {
    [SqlState::CONNECTION_FAILURE, SqlState::DISK_FULL, SqlState::IO_ERROR, SqlState::QUERY_CANCELED]
        .contains(&error.state)
}

struct Transaction<'a> {
    master: &'a Master,
    id: TransactionId,
    statement: StatementNumber,
    effects: Vec<Effects>,
}

pub async fn write(master: Rc<Master>) {
    while !master.is_winding_down.get() {
        let id = master.new_transaction();
        let mut transaction =
            Transaction { master: &master, id, statement: StatementNumber(0), effects: Vec::new() };
        if transaction.transfer().await.is_err() || master.dice.one_in(10) {
            master.act(|coordinator| coordinator.abort(id));
        } else {
            master.model.proposed.borrow_mut().insert(id, transaction.effects);
            let outcome = master.commit(id).await;
            master.model.on_answer(id, outcome.is_ok());
            master.model.count(Tally { failures: outcome.is_err().into(), ..Tally::default() });
        }
        yield_now().await;
    }
    master.writers_running.set(master.writers_running.get() - 1);
}

impl Transaction<'_> {
    /// Takes keys in ascending order, so that no deadlock spans segments.
    async fn transfer(&mut self) -> Result<()> {
        let dice = &self.master.dice;
        let (from, amount) = (dice.below(ACCOUNTS - 1), dice.below(100) as i64);
        let to = from + 1 + dice.below(ACCOUNTS - 1 - from);
        for (key, amount) in [(from as i64, -amount), (to as i64, amount)] {
            if self.run(key, Work::Add(key, amount)).await? == 0 {
                self.run(key, Work::Insert(vec![Row { table: Table::Accounts, key, value: 0 }])).await?;
                assert_eq!(self.run(key, Work::Add(key, amount)).await?, 1, "the account exists by now");
            }
        }
        let key = dice.below(LEDGER_KEYS) as i64;
        let entries = || {
            (0..1 + dice.below(12))
                .map(|_| Row { table: Table::Ledger, key, value: dice.below(1000) as i64 })
                .collect()
        };
        if dice.one_in(4) {
            let (savepoint, kept) = (StatementNumber(self.statement.0 + 1), self.effects.len());
            self.run(to as i64, Work::Add(to as i64, 1_000_000)).await?;
            self.run(key, Work::Insert(entries())).await?;
            self.roll_back(savepoint, false);
            self.effects.truncate(kept);
        }
        let work = if dice.one_in(3) {
            Work::Delete(key, 1 + dice.below(3) as i64)
        } else {
            Work::Insert(entries())
        };
        self.run(key, work).await.map(drop)
    }

    fn roll_back(&self, from: StatementNumber, keep_locks: bool) {
        for segment in self.master.coordinator.borrow().writers(self.id) {
            self.master.send(segment, Request::RollBack(self.id, from, keep_locks));
        }
    }

    /// Returns the number of rows inserted.
    async fn run(&mut self, key: i64, work: Work) -> Result<usize> {
        loop {
            self.statement.0 += 1;
            self.master.act(|coordinator| coordinator.enlist(self.id, segment_of(key)))?;
            let snapshot = self.master.snapshot();
            let view = View { snapshot: *snapshot, transaction: self.id, statement: self.statement };
            match self.master.run(segment_of(key), view, work.clone()).await {
                Ok((effects, has_written)) => {
                    if !has_written {
                        self.master.act(|coordinator| coordinator.withdraw(self.id, segment_of(key)));
                    }
                    let inserted = effects.inserted.len();
                    self.effects.push(effects);
                    return self.master.coordinator.borrow().check(self.id).map(|()| inserted);
                }
                Err(error) if error.state == SqlState::SERIALIZATION_FAILURE => {
                    self.roll_back(self.statement, true)
                }
                Err(error) => {
                    let is_doomed = self.master.coordinator.borrow().check(self.id).is_err();
                    assert!(is_doomed || is_injected(&error), "{error}");
                    return Err(error);
                }
            }
        }
    }
}

/// A read that loses its segment is repeated on the same snapshot, as after a failover.
pub async fn read(master: Rc<Master>) {
    while !master.has_audited.get() {
        let (is_last, snapshot) = (master.writers_running.get() == 0, master.snapshot());
        let view = View {
            snapshot: *snapshot,
            transaction: master.new_transaction(),
            statement: StatementNumber(1),
        };
        let (by_index, mut rows) = (master.dice.one_in(2), Vec::new());
        for segment in (0..SEGMENTS).map(SegmentId) {
            loop {
                for _ in 0..master.dice.below(20) {
                    yield_now().await;
                }
                match master.run(segment, view, Work::Read { by_index }).await {
                    Ok((found, _)) => break rows.extend(found.inserted),
                    Err(error) => assert!(is_injected(&error), "{error}"),
                }
            }
        }
        rows.sort_unstable();
        assert_eq!(rows, master.model.rows_at(*snapshot), "at snapshot {snapshot}, by index: {by_index}");
        master.model.count(Tally { reads: 1, ..Tally::default() });
        master.has_audited.set(is_last);
    }
}
