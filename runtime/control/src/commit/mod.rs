//! The master's half of two-phase commit, with no sockets, disk or clock.
//!
//! A driver reports events and carries out every [`Action`], in order, before it reports the next event or
//! takes a snapshot. What makes this safe:
//!
//! - The log record is the only commit point, and follows a durable vote from every writer.
//! - A commit is queued on each writer's stream before [`Coordinator::snapshot`] includes it, so a statement
//!   with that snapshot finds the commit already applied.
//! - Losing a segment's stream dooms each undecided transaction that it took part in. So when the segment
//!   returns, whatever it has prepared either has a record or can never get one.
//! - A record is kept, and sent again on each new stream, until all its writers have made it durable.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use damson_types::ids::{CommitNumber, SegmentId, TransactionId};
use damson_types::{Error, Result, SqlState};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub number: CommitNumber,
    pub transaction: TransactionId,
    pub writers: Vec<SegmentId>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Ask for a vote, to be reported with [`Coordinator::on_vote`].
    Prepare {
        segment: SegmentId,
        transaction: TransactionId,
    },
    /// Each segment gets these in order of number, and may get one again on a new stream.
    Commit {
        segment: SegmentId,
        transaction: TransactionId,
        number: CommitNumber,
    },
    Abort {
        segment: SegmentId,
        transaction: TransactionId,
    },
    /// Make this durable, after the records before it, then call [`Coordinator::on_logged`].
    Log(Record),
    /// The record may leave the log, at leisure. The log must still remember its highest number.
    Forget(CommitNumber),
    /// The answer to [`Coordinator::commit`].
    Finish {
        transaction: TransactionId,
        outcome: Result<CommitNumber>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ballot {
    Working,
    Asked,
    Yes,
}

#[derive(Default)]
struct Undecided {
    writers: BTreeMap<SegmentId, Ballot>,
    committing: bool,
    /// Why it can no longer commit. Its writers have been told to abort.
    doom: Option<Error>,
}

pub struct Coordinator {
    connected: BTreeSet<SegmentId>,
    undecided: BTreeMap<TransactionId, Undecided>,
    /// Decided, and on their way to the log.
    logging: VecDeque<Record>,
    /// Logged. `writers` has those that may yet lose the outcome.
    retained: BTreeMap<CommitNumber, Record>,
    assigned: CommitNumber,
    published: CommitNumber,
    actions: VecDeque<Action>,
}

impl Coordinator {
    /// Starts from the log: the highest number that it ever held, and the records that it still holds.
    pub fn new(newest: CommitNumber, records: impl IntoIterator<Item = Record>) -> Coordinator {
        let mut coordinator = Coordinator {
            connected: BTreeSet::new(),
            undecided: BTreeMap::new(),
            logging: VecDeque::new(),
            retained: BTreeMap::new(),
            assigned: newest,
            published: newest,
            actions: VecDeque::new(),
        };
        records.into_iter().for_each(|record| coordinator.retain(record));
        coordinator
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// The newest commit that a new statement sees.
    pub fn snapshot(&self) -> CommitNumber {
        self.published
    }

    /// Call this before sending `segment` a statement that may write or lock rows there.
    pub fn enlist(&mut self, transaction: TransactionId, segment: SegmentId) -> Result<()> {
        self.check(transaction)?;
        if !self.connected.contains(&segment) {
            return Err(lost(segment));
        }
        self.undecided.entry(transaction).or_default().writers.insert(segment, Ballot::Working);
        Ok(())
    }

    /// The segment has reported that the transaction holds nothing there.
    pub fn withdraw(&mut self, transaction: TransactionId, segment: SegmentId) {
        if let Some(state) = self.undecided.get_mut(&transaction).filter(|state| !state.committing) {
            state.writers.remove(&segment);
        }
    }

    pub fn writers(&self, transaction: TransactionId) -> impl Iterator<Item = SegmentId> {
        self.undecided.get(&transaction).into_iter().flat_map(|state| state.writers.keys().copied())
    }

    /// Fails if the transaction has lost writes. It must then not even read, as it would miss them.
    pub fn check(&self, transaction: TransactionId) -> Result<()> {
        self.undecided.get(&transaction).and_then(|state| state.doom.clone()).map_or(Ok(()), Err)
    }

    /// Leads to exactly one [`Action::Finish`]. A transaction with no writers is logged too, for the sake of
    /// its catalog changes.
    pub fn commit(&mut self, transaction: TransactionId) {
        let state = self.undecided.entry(transaction).or_default();
        state.committing = true;
        for (&segment, ballot) in state.writers.iter_mut().filter(|(_, ballot)| **ballot == Ballot::Working) {
            *ballot = Ballot::Asked;
            self.actions.push_back(Action::Prepare { segment, transaction });
        }
        self.decide(transaction);
    }

    /// Ends a transaction for which `commit` has not been called.
    pub fn abort(&mut self, transaction: TransactionId) {
        if let Some(state) = self.undecided.remove(&transaction) {
            assert!(!state.committing, "only the coordinator may abort a committing transaction");
            self.send_aborts(transaction, state.writers.into_keys());
        }
    }

    /// A vote may also come unasked, with the report of a transaction's last statement.
    pub fn on_vote(&mut self, transaction: TransactionId, segment: SegmentId, vote: Result<()>) {
        let state = self.undecided.get_mut(&transaction);
        let Some(ballot) = state.and_then(|state| state.writers.get_mut(&segment)) else { return };
        match vote {
            Ok(()) => *ballot = Ballot::Yes,
            Err(error) => self.doom(transaction, error),
        }
        self.decide(transaction);
    }

    /// The transactions whose records are on their way to the log. Only the log can say whether they commit.
    pub fn in_doubt(&self) -> impl Iterator<Item = TransactionId> {
        self.logging.iter().map(|record| record.transaction)
    }

    /// Every record up to this one is durable.
    pub fn on_logged(&mut self, up_to: CommitNumber) {
        while let Some(record) = self.logging.pop_front_if(|record| record.number <= up_to) {
            let Record { number, transaction, .. } = record;
            for &segment in record.writers.iter().filter(|segment| self.connected.contains(segment)) {
                self.actions.push_back(Action::Commit { segment, transaction, number });
            }
            self.published = number;
            self.actions.push_back(Action::Finish { transaction, outcome: Ok(number) });
            self.retain(record);
        }
    }

    /// The record is certainly not in the log, and never will be.
    pub fn on_not_logged(&mut self, number: CommitNumber, error: Error) {
        let place = self.logging.iter().position(|record| record.number == number);
        let Some(Record { transaction, writers, .. }) = place.and_then(|place| self.logging.remove(place))
        else {
            return;
        };
        self.send_aborts(transaction, writers.into_iter());
        self.actions.push_back(Action::Finish { transaction, outcome: Err(error) });
    }

    /// The segment, and its mirror if that is in sync, can no longer lose the commits up to this one.
    pub fn on_durable(&mut self, segment: SegmentId, up_to: CommitNumber) {
        let mut finished = vec![];
        for (&number, record) in self.retained.range_mut(..=up_to) {
            record.writers.retain(|&writer| writer != segment);
            finished.extend(record.writers.is_empty().then_some(number));
        }
        for number in finished {
            self.retained.remove(&number);
            self.actions.push_back(Action::Forget(number));
        }
    }

    /// The stream to the segment's primary is gone. Nothing that was in flight on it is reported later.
    pub fn on_disconnected(&mut self, segment: SegmentId) {
        self.connected.remove(&segment);
        let affected = self.undecided.iter().filter(|(_, state)| state.writers.contains_key(&segment));
        for transaction in affected.map(|(&transaction, _)| transaction).collect::<Vec<_>>() {
            self.doom(transaction, lost(segment));
            self.decide(transaction);
        }
    }

    /// There is a new stream to the segment's primary, which has aborted all its work but `prepared`. It may
    /// be sent statements once the actions have been carried out.
    pub fn on_connected(&mut self, segment: SegmentId, prepared: &[TransactionId]) {
        self.on_disconnected(segment);
        self.connected.insert(segment);
        let decided: BTreeSet<_> =
            self.retained.values().chain(&self.logging).map(|record| record.transaction).collect();
        for &transaction in prepared.iter().filter(|transaction| !decided.contains(transaction)) {
            self.actions.push_back(Action::Abort { segment, transaction });
        }
        for record in self.retained.values().filter(|record| record.writers.contains(&segment)) {
            let (transaction, number) = (record.transaction, record.number);
            self.actions.push_back(Action::Commit { segment, transaction, number });
        }
    }

    fn decide(&mut self, transaction: TransactionId) {
        let ready = |state: &Undecided| {
            state.committing && state.writers.values().all(|&ballot| ballot == Ballot::Yes)
        };
        if !self.undecided.get(&transaction).is_some_and(ready) {
            return;
        }
        let state = self.undecided.remove(&transaction).expect("it was just found");
        if let Some(error) = state.doom {
            return self.actions.push_back(Action::Finish { transaction, outcome: Err(error) });
        }
        self.assigned.0 += 1;
        let record =
            Record { number: self.assigned, transaction, writers: state.writers.into_keys().collect() };
        self.logging.push_back(record.clone());
        self.actions.push_back(Action::Log(record));
    }

    fn doom(&mut self, transaction: TransactionId, error: Error) {
        let state = self.undecided.get_mut(&transaction).expect("only undecided transactions are doomed");
        state.doom = Some(error);
        let writers = std::mem::take(&mut state.writers);
        self.send_aborts(transaction, writers.into_keys());
    }

    fn send_aborts(&mut self, transaction: TransactionId, writers: impl Iterator<Item = SegmentId>) {
        let reachable = writers.filter(|segment| self.connected.contains(segment));
        self.actions.extend(reachable.map(|segment| Action::Abort { segment, transaction }));
    }

    fn retain(&mut self, record: Record) {
        if record.writers.is_empty() {
            self.actions.push_back(Action::Forget(record.number));
        } else {
            self.retained.insert(record.number, record);
        }
    }
}

/// Clients know to retry this SQLSTATE.
fn lost(segment: SegmentId) -> Error {
    let message = format!("the transaction was rolled back, because contact with segment {segment} was lost");
    Error::new(SqlState::SERIALIZATION_FAILURE, message).hint("Retry the transaction.")
}
