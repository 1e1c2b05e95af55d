//! The master's process: the real coordinator, a log that syncs late, and ordered streams to the segments.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use damson_control::commit::{Action, Coordinator, Record};
use damson_engine::View;
use damson_engine::simulation::{Dice, Scheduler};
use damson_types::ids::{CommitNumber, SegmentId, TransactionId};
use damson_types::{Error, Result, SqlState};
use futures::channel::oneshot;

use crate::clients;
use crate::model::{Model, Tally};
use crate::segment::{Answer, Done, Link, Request, Work};

/// What survives the master's crashes.
#[derive(Default)]
pub struct Log {
    starts: Cell<u64>,
    newest: Cell<CommitNumber>,
    records: RefCell<BTreeMap<CommitNumber, Record>>,
}

pub struct Master {
    pub dice: Dice,
    pub model: Rc<Model>,
    pub coordinator: RefCell<Coordinator>,
    pub is_winding_down: Cell<bool>,
    pub writers_running: Cell<usize>,
    pub has_audited: Cell<bool>,
    log: Rc<Log>,
    unsynced: RefCell<VecDeque<Record>>,
    links: RefCell<BTreeMap<SegmentId, Rc<Link>>>,
    committing: RefCell<BTreeMap<TransactionId, oneshot::Sender<Result<CommitNumber>>>>,
    transactions: Cell<u64>,
    snapshots: RefCell<Vec<std::rc::Weak<CommitNumber>>>,
    sessions: RefCell<Option<Rc<Scheduler>>>,
}

fn lost() -> Error {
    Error::new(SqlState::CONNECTION_FAILURE, "the segment is unreachable")
}

impl Master {
    pub fn start(dice: &Dice, log: &Rc<Log>, model: &Rc<Model>, writers: usize) -> Rc<Master> {
        log.starts.set(log.starts.get() + 1);
        let sessions = Rc::new(Scheduler::new(dice.clone()));
        let master = Rc::new(Master {
            dice: dice.clone(),
            model: model.clone(),
            coordinator: Coordinator::new(log.newest.get(), log.records.borrow().values().cloned()).into(),
            is_winding_down: false.into(),
            writers_running: writers.into(),
            has_audited: false.into(),
            log: log.clone(),
            unsynced: RefCell::default(),
            links: RefCell::default(),
            committing: RefCell::default(),
            transactions: Cell::new(log.starts.get() << 32),
            snapshots: RefCell::default(),
            sessions: RefCell::new(Some(sessions.clone())),
        });
        (0..writers).for_each(|_| drop(sessions.spawn(clients::write(master.clone()))));
        sessions.spawn(clients::read(master.clone()));
        master
    }

    /// Some of the records that were on their way may have reached the disk.
    pub fn crash(&self) {
        let unsynced = self.unsynced.take();
        unsynced
            .iter()
            .take(self.dice.below(unsynced.len() + 1))
            .for_each(|record| self.make_durable(record));
        self.sessions.take();
    }

    pub fn wind_down(&self) {
        self.is_winding_down.set(true);
    }

    pub fn is_finished(&self) -> bool {
        self.has_audited.get() && self.log.records.borrow().is_empty()
    }

    pub fn step(&self) {
        match self.dice.below(12) {
            0 => self.sync_log(),
            1 => self.announce_horizon(),
            2..7 => self.receive(),
            _ => _ = self.sessions.borrow().as_ref().map(|sessions| sessions.step()),
        }
    }

    fn make_durable(&self, record: &Record) {
        self.log.newest.set(record.number);
        self.log.records.borrow_mut().insert(record.number, record.clone());
        self.model.on_logged(record.transaction, record.number);
    }

    fn sync_log(&self) {
        for record in self.unsynced.take() {
            if self.dice.one_in(40) {
                self.act(|coordinator| coordinator.on_not_logged(record.number, lost()));
            } else {
                self.make_durable(&record);
                self.act(|coordinator| coordinator.on_logged(record.number));
            }
        }
    }

    fn announce_horizon(&self) {
        self.snapshots.borrow_mut().retain(|pinned| pinned.strong_count() > 0);
        let oldest =
            self.snapshots.borrow().iter().filter_map(|pinned| pinned.upgrade()).map(|pinned| *pinned).min();
        let horizon = oldest.unwrap_or(self.coordinator.borrow().snapshot());
        self.links.borrow().values().for_each(|link| link.announce(horizon));
    }

    fn receive(&self) {
        let segment = SegmentId(self.dice.below(crate::SEGMENTS.into()) as u16);
        let answer = self.links.borrow().get(&segment).and_then(|link| link.answers.borrow_mut().pop_front());
        match answer {
            None => {}
            Some(Answer::Done(reply, result)) => _ = reply.send(result),
            Some(Answer::Vote(transaction, vote)) => {
                self.act(|coordinator| coordinator.on_vote(transaction, segment, vote))
            }
            Some(Answer::Durable(number)) => self.act(|coordinator| coordinator.on_durable(segment, number)),
        }
    }

    /// Reports an event, and carries out what follows from it.
    pub fn act<T>(&self, event: impl FnOnce(&mut Coordinator) -> T) -> T {
        let mut coordinator = self.coordinator.borrow_mut();
        let result = event(&mut coordinator);
        while let Some(action) = coordinator.poll_action() {
            match action {
                Action::Prepare { segment, transaction } => self.send(segment, Request::Prepare(transaction)),
                Action::Commit { segment, transaction, number } => {
                    self.send(segment, Request::Commit(transaction, number))
                }
                Action::Abort { segment, transaction } => self.send(segment, Request::Abort(transaction)),
                Action::Log(record) => self.unsynced.borrow_mut().push_back(record),
                Action::Forget(number) => _ = self.log.records.borrow_mut().remove(&number),
                Action::Finish { transaction, outcome } => {
                    _ = self
                        .committing
                        .borrow_mut()
                        .remove(&transaction)
                        .expect("one answer each")
                        .send(outcome);
                }
            }
        }
        result
    }

    pub fn send(&self, segment: SegmentId, request: Request) {
        if let Some(link) = self.links.borrow().get(&segment) {
            link.requests.borrow_mut().push_back(request);
        }
    }

    pub fn is_connected(&self, segment: SegmentId) -> bool {
        self.links.borrow().contains_key(&segment)
    }

    pub fn on_connected(&self, segment: SegmentId, link: Rc<Link>, prepared: &[TransactionId]) {
        self.model.count(Tally { in_doubt: prepared.len(), ..Tally::default() });
        self.links.borrow_mut().insert(segment, link);
        self.act(|coordinator| coordinator.on_connected(segment, prepared));
    }

    pub fn on_disconnected(&self, segment: SegmentId) {
        self.links.borrow_mut().remove(&segment);
        self.act(|coordinator| coordinator.on_disconnected(segment));
    }

    pub fn new_transaction(&self) -> TransactionId {
        TransactionId(self.transactions.replace(self.transactions.get() + 1))
    }

    /// It holds the horizon back until it is dropped.
    pub fn snapshot(&self) -> Rc<CommitNumber> {
        let pinned = Rc::new(self.coordinator.borrow().snapshot());
        self.snapshots.borrow_mut().push(Rc::downgrade(&pinned));
        pinned
    }

    pub async fn run(&self, segment: SegmentId, view: View, work: Work) -> Done {
        let (reply, result) = oneshot::channel();
        self.send(segment, Request::Run(view, work, reply));
        result.await.unwrap_or_else(|_| Err(lost()))
    }

    pub async fn commit(&self, transaction: TransactionId) -> Result<CommitNumber> {
        let (reply, outcome) = oneshot::channel();
        self.committing.borrow_mut().insert(transaction, reply);
        self.act(|coordinator| coordinator.commit(transaction));
        outcome.await.expect("every commit is answered")
    }
}
