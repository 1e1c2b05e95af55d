//! A segment's process: the real engine on two simulated copies, behind one ordered stream.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::iter::successors;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use damson_engine::simulation::{Dice, Scheduler, SimulatedDisk, yield_now};
use damson_engine::{Disk, Engine, Io, Tuning, View};
use damson_types::ids::{CommitNumber, StatementNumber, TransactionId};
use damson_types::{Error, Result, SqlState};
use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use futures::future::{Either, LocalBoxFuture, join, select};

use crate::model::Effects;
pub use crate::statements::Work;
use crate::statements::execute;

/// A few rows reach files, runs, compactions and checkpoints.
const TUNING: Tuning = Tuning {
    file_rows: 8,
    tail_bytes: 300,
    gathered_bytes: 300,
    log_bytes: 600,
    recent_index_entries: 8,
    locked_rows: 1000,
};

/// What a statement did, and whether its transaction holds anything here.
pub type Done = Result<(Effects, bool)>;
type Reply = oneshot::Sender<Done>;

pub enum Request {
    Run(View, Work, Reply),
    RollBack(TransactionId, StatementNumber, bool),
    Prepare(TransactionId),
    Commit(TransactionId, CommitNumber),
    Abort(TransactionId),
    Horizon(CommitNumber),
}

pub enum Answer {
    Done(Reply, Done),
    Vote(TransactionId, Result<()>),
    Durable(CommitNumber),
}

/// What is in flight is lost when both ends let go.
#[derive(Default)]
pub struct Link {
    pub requests: RefCell<VecDeque<Request>>,
    pub answers: RefCell<VecDeque<Answer>>,
    horizon: Cell<CommitNumber>,
}

impl Link {
    pub fn announce(&self, horizon: CommitNumber) {
        if self.horizon.replace(horizon) != horizon {
            self.requests.borrow_mut().push_back(Request::Horizon(horizon));
        }
    }
}

/// A primary's directory, and perhaps an in-sync mirror that stores what it is told.
#[derive(Clone)]
pub struct Copies {
    pub primary: Rc<SimulatedDisk>,
    mirror: Option<Rc<SimulatedDisk>>,
    epoch: u64,
}

impl Copies {
    pub fn new(dice: &Dice) -> Copies {
        let disk = || Rc::new(SimulatedDisk::new(dice.clone()));
        Copies { primary: disk(), mirror: dice.one_in(2).then(disk), epoch: 0 }
    }

    pub fn mend(&self) {
        self.primary.capacity.set(usize::MAX);
        self.primary.fails_syncs.set(false);
    }

    /// Either copy may lead next, and the other is brought in sync with it.
    pub fn survive_crash(&mut self, loses_power: bool, dice: &Dice) {
        if self.primary.fails_syncs.replace(false) || loses_power {
            self.primary.lose_power();
        }
        let Some(mirror) = &self.mirror else { return };
        if dice.one_in(2) {
            self.primary = mirror.clone();
            if dice.one_in(2) {
                self.primary.lose_power();
            }
        }
        let resynchronised = SimulatedDisk::clone(&self.primary);
        resynchronised.capacity.set(usize::MAX);
        self.mirror = Some(Rc::new(resynchronised));
    }
}

impl Disk for Copies {
    fn list(&self) -> Io<'_, Vec<(String, u64)>> {
        self.primary.list()
    }

    fn read<'a>(&'a self, name: &'a str, offset: u64, length: usize) -> Io<'a, Vec<u8>> {
        self.primary.read(name, offset, length)
    }

    fn write<'a>(&'a self, name: &'a str, offset: u64, bytes: Bytes) -> Io<'a, ()> {
        Box::pin(async move {
            self.primary.write(name, offset, bytes.clone()).await?;
            self.mirror
                .as_ref()
                .map_or(Box::pin(async { Ok(()) }) as Io<()>, |mirror| mirror.write(name, offset, bytes))
                .await
        })
    }

    fn sync<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        let Some(mirror) = &self.mirror else { return self.primary.sync(name) };
        Box::pin(async move {
            let (here, there) = join(self.primary.sync(name), mirror.sync(name)).await;
            here.and(there)
        })
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        Box::pin(async move {
            for disk in [&self.primary].into_iter().chain(&self.mirror) {
                disk.remove(name).await?;
            }
            Ok(())
        })
    }

    fn pause(&self) -> LocalBoxFuture<'_, ()> {
        self.primary.pause()
    }
}

pub struct Host {
    dice: Dice,
    /// Recovery, and then the log and maintenance.
    background: Scheduler,
    engine: Rc<RefCell<Option<Engine>>>,
    stopped: Rc<RefCell<Option<()>>>,
    session: RefCell<Option<Session>>,
}

struct Session {
    dice: Dice,
    /// Which transaction each one waits for.
    waits: Rc<RefCell<BTreeMap<TransactionId, TransactionId>>>,
    link: Rc<Link>,
    tasks: Scheduler,
    newest_commit: Rc<Cell<CommitNumber>>,
}

impl Host {
    pub fn start(copies: &mut Copies, dice: &Dice) -> Host {
        copies.epoch += 1;
        let (background, engine) = (Scheduler::new(dice.clone()), Rc::new(RefCell::new(None)));
        let stopped = background.spawn(serve(copies.clone(), engine.clone(), dice.clone()));
        Host { dice: dice.clone(), background, engine, stopped, session: RefCell::default() }
    }

    pub fn has_stopped(&self) -> bool {
        self.stopped.borrow().is_some()
    }

    pub fn is_quiet(&self) -> bool {
        self.engine.borrow().as_ref().is_some_and(|engine| engine.prepared().is_empty())
    }

    /// Returns the new stream and the prepared transactions, once the engine has opened.
    pub fn connect(&self) -> Option<(Rc<Link>, Vec<TransactionId>)> {
        let engine = self.engine.borrow().clone()?;
        let session = Session {
            dice: self.dice.clone(),
            waits: Rc::default(),
            link: Rc::default(),
            tasks: Scheduler::new(self.dice.clone()),
            newest_commit: Rc::default(),
        };
        let link = session.link.clone();
        session.tasks.spawn(report_durable(engine.clone(), link.clone(), session.newest_commit.clone()));
        self.session.replace(Some(session));
        Some((link, engine.prepared()))
    }

    pub fn disconnect(&self) {
        self.session.take();
        self.engine.borrow().iter().for_each(Engine::abort_unprepared);
    }

    pub fn step(&self) {
        let engine = self.engine.borrow().clone();
        match (&*self.session.borrow(), &engine, self.dice.below(5)) {
            (Some(session), Some(engine), 0) => session.receive(engine),
            (Some(session), _, 1 | 2) => _ = session.tasks.step(),
            _ => _ = self.background.step(),
        }
    }
}

/// Ends when the process would.
async fn serve(copies: Copies, opened: Rc<RefCell<Option<Engine>>>, dice: Dice) {
    let is_injected = |state: SqlState| matches!(state, SqlState::DISK_FULL | SqlState::IO_ERROR);
    let epoch = copies.epoch;
    let engine = match Engine::open_tuned(Rc::new(copies), epoch, TUNING).await {
        Ok(engine) => engine,
        Err(error) => return assert!(is_injected(error.state), "recovery failed: {error}"),
    };
    engine.set_cache_limit([0, 200, 1 << 20][dice.below(3)]);
    opened.replace(Some(engine.clone()));
    let maintain = async {
        loop {
            for _ in 0..=dice.below(30) {
                yield_now().await;
            }
            assert!(
                engine.maintain().await.err().is_none_or(|error| is_injected(error.state)),
                "maintenance failed"
            );
        }
    };
    select(pin!(engine.run()), pin!(maintain)).await;
}

async fn report_durable(engine: Engine, link: Rc<Link>, newest_commit: Rc<Cell<CommitNumber>>) {
    let mut reported = CommitNumber(0);
    loop {
        yield_now().await;
        let newest = newest_commit.get();
        if newest != reported && engine.sync().await.is_ok() {
            link.answers.borrow_mut().push_back(Answer::Durable(newest));
            reported = newest;
        }
    }
}

impl Session {
    /// The statement is cancelled if it closes a cycle of waits, and sometimes at a random moment.
    fn run(&self, engine: Engine, view: View, work: Work) -> impl Future<Output = Done> + use<> {
        let (waits, (cancel, mut cancelled)) = (self.waits.clone(), mpsc::unbounded());
        let on_wait = move |holder, is_waiting| {
            let mut waits = waits.borrow_mut();
            waits.remove(&view.transaction);
            if is_waiting
                && successors(Some(holder), |waiter| waits.get(waiter).copied())
                    .any(|last| last == view.transaction)
            {
                _ = cancel.unbounded_send(());
            } else if is_waiting {
                waits.insert(view.transaction, holder);
            }
        };
        let patience = self.dice.one_in(30).then(|| self.dice.below(10));
        let writer = engine.writer(view, Rc::new(on_wait));
        async move {
            let cancelled = async {
                let Some(polls) = patience else { return cancelled.next().await.unwrap_or_default() };
                for _ in 0..polls {
                    yield_now().await;
                }
            };
            match select(pin!(execute(&engine, &writer, view, work)), pin!(cancelled)).await {
                Either::Left((effects, _)) => Ok((effects?, engine.has_written(view.transaction))),
                Either::Right(_) => Err(Error::new(SqlState::QUERY_CANCELED, "the statement was cancelled")),
            }
        }
    }

    fn receive(&self, engine: &Engine) {
        let Some(request) = self.link.requests.borrow_mut().pop_front() else { return };
        let (engine, link) = (engine.clone(), self.link.clone());
        let answer = move |answer| link.answers.borrow_mut().push_back(answer);
        match request {
            Request::Run(view, work, reply) => {
                let done = self.run(engine, view, work);
                self.tasks.spawn(async move { answer(Answer::Done(reply, done.await)) });
            }
            Request::Prepare(transaction) => {
                self.tasks.spawn(async move {
                    answer(Answer::Vote(transaction, engine.prepare(transaction).await))
                });
            }
            Request::RollBack(transaction, from, keep_locks) => {
                engine.roll_back(transaction, from, keep_locks)
            }
            Request::Commit(transaction, number) => {
                engine.commit(transaction, number);
                self.newest_commit.set(number);
            }
            Request::Abort(transaction) => engine.abort(transaction),
            Request::Horizon(horizon) => engine.set_horizon(horizon),
        }
    }
}
