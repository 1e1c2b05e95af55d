//! A primary's end of its stream from the master. Messages take effect in their order.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use damson_control::caught;
use damson_control::message::{
    Dispatch, FromSegment, Message, Outcome, PlanId, PlanRef, QueryUsage, ToSegment,
};
use damson_control::stream::{HANDSHAKE_TIMEOUT, Outbox, Stream};
use damson_plan::sliced::Plan;
use damson_reactor::{Task, sleep, spawn_local, timeout};
use damson_types::ids::{CommitNumber, QueryId, TransactionId};
use damson_types::{Error, Result, SqlState};
use foldhash::HashMap;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::Notify;

use crate::core::Caller;
use crate::primary::Primary;
use crate::query::{self, PlanRun};
use crate::replica::Replica;

/// How long a commit may wait for other work to flush it, before it is flushed for the master's sake.
const DURABLE_DELAY: Duration = Duration::from_millis(100);

type MasterStream = Stream<FromSegment, ToSegment>;

pub struct Session {
    pub primary: Rc<Primary>,
    pub outbox: Outbox<FromSegment>,
    plans: RefCell<HashMap<PlanId, Result<Rc<Plan>>>>,
    queries: RefCell<HashMap<QueryId, Query>>,
    newest_commit: Cell<CommitNumber>,
    committed: Notify,
    ended: Cell<bool>,
}

struct Query {
    transaction: TransactionId,
    /// Outside its task, so that a cancel can drop it before the next message is read.
    work: Rc<RefCell<Option<LocalBoxFuture<'static, Result<Outcome>>>>>,
    run: Option<Rc<PlanRun>>,
    task: Task<()>,
}

/// Authenticates a caller, and makes its stream the primary's.
pub async fn answer(replica: Rc<Replica>, Caller { socket, permit, .. }: Caller) {
    let handshake = async {
        let mut stream = replica.core.shared.acceptor.accept(socket.attach()?).await?;
        let first = stream.recv().await?;
        match admit(&replica, first) {
            Ok(primary) => Session::start(primary, stream),
            Err(refusal) => {
                stream.outbox().send(&FromSegment::Refused(refusal));
                stream.flush().await?;
            }
        }
        Ok(())
    };
    if let Some(Err(error)) = timeout(HANDSHAKE_TIMEOUT, caught(handshake)).await {
        tracing::warn!(segment = replica.id.0, %error, "refused a caller");
    }
    drop(permit);
}

fn admit(replica: &Replica, first: ToSegment) -> Result<Rc<Primary>> {
    let refusal =
        |why: &str| Error::new(SqlState::CANNOT_CONNECT_NOW, format!("segment {} {why}", replica.id));
    let ToSegment::Open { start_count, epoch } = first else { return Err(refusal("has not been opened")) };
    if start_count != replica.core.shared.start_count.load(Ordering::SeqCst) {
        return Err(refusal("does not recognise this master"));
    }
    replica
        .primary()
        .filter(|_| replica.epoch() == epoch)
        .ok_or_else(|| refusal("is not a primary in that epoch"))
}

impl Session {
    fn start(primary: Rc<Primary>, stream: MasterStream) {
        primary.fence();
        let engine = &primary.engine;
        let (prepared, storages, indexes) = (engine.prepared(), engine.storages(), engine.indexes());
        stream.outbox().send(&FromSegment::Opened { prepared, storages, indexes });
        let session = Rc::new(Session {
            primary: primary.clone(),
            outbox: stream.outbox().clone(),
            plans: RefCell::default(),
            queries: RefCell::default(),
            newest_commit: Cell::default(),
            committed: Notify::new(),
            ended: false.into(),
        });
        let serving = session.clone();
        let task = spawn_local(async move {
            let Err(error) = caught(serving.serve(stream)).await;
            tracing::info!(segment = serving.primary.replica.id.0, %error, "the master's stream has ended");
            serving.end();
        });
        primary.adopt(session, task);
    }

    /// Stops its queries, and aborts what it has not prepared.
    pub fn end(&self) {
        if !self.ended.replace(true) {
            self.queries.take().into_values().for_each(|query| query.abandon());
            self.primary.engine.abort_unprepared();
        }
    }

    pub fn newest_commit(&self) -> CommitNumber {
        self.newest_commit.get()
    }

    pub fn query_count(&self) -> usize {
        self.queries.borrow().len()
    }

    pub fn query_usage(&self) -> Vec<QueryUsage> {
        self.queries.borrow().values().filter_map(|query| Some(query.run.as_ref()?.usage())).collect()
    }

    async fn serve(self: &Rc<Self>, mut stream: MasterStream) -> Result<Infallible> {
        let mut votes = FuturesUnordered::new();
        let mut durability = spawn_local(caught(self.clone().report_durable()));
        loop {
            let message = tokio::select! {
                biased;
                Some(()) = votes.next() => continue,
                message = stream.recv() => message?,
                stopped = &mut durability => return stopped,
            };
            match message {
                ToSegment::Dispatch(dispatch) => {
                    self.learn_topology(dispatch.topology).await?;
                    self.dispatch(*dispatch);
                }
                ToSegment::Prepare(transaction) => votes.push(self.vote(transaction)),
                message => self.handle(message)?,
            }
        }
    }

    fn handle(&self, message: ToSegment) -> Result<()> {
        let engine = &self.primary.engine;
        match message {
            ToSegment::Cancel(query) => self.cancel(query),
            ToSegment::ForgetPlan(plan) => drop(self.plans.borrow_mut().remove(&plan)),
            ToSegment::Enough { query, slice } => self.with_run(query, |run| run.motions.on_enough(slice)),
            ToSegment::CopyData { query, chunk } => self.with_run(query, |run| run.copy.push(chunk)),
            ToSegment::CopyEnd(query) => self.with_run(query, |run| run.copy.end()),
            ToSegment::Return { query, call, result } => {
                self.with_run(query, |run| run.calls.answer(call, result))
            }
            ToSegment::RollBack { transaction, from, keep_locks } => {
                engine.roll_back(transaction, from, keep_locks)
            }
            ToSegment::Commit { transaction, number } => self.commit(transaction, number),
            ToSegment::Abort(transaction) => self.abort(transaction),
            ToSegment::Horizon(horizon) => engine.set_horizon(horizon),
            ToSegment::Drop { storages, indexes } => {
                indexes.into_iter().for_each(|index| engine.drop_index(index));
                storages.into_iter().for_each(|storage| engine.drop_storage(storage));
            }
            ToSegment::Open { .. } | ToSegment::Dispatch(_) | ToSegment::Prepare(_) => {
                return Err(Error::new(SqlState::PROTOCOL_VIOLATION, "the master spoke out of turn"));
            }
        }
        Ok(())
    }

    /// The topology comes by way of the control thread, and a query may overtake it.
    async fn learn_topology(&self, version: u64) -> Result<()> {
        let core = &self.primary.replica.core;
        if core.topology().version < version {
            let learnt = timeout(HANDSHAKE_TIMEOUT, core.until(|topology| topology.version >= version)).await;
            learnt.ok_or_else(|| Error::new(SqlState::CONNECTION_FAILURE, "the topology has not arrived"))?;
        }
        Ok(())
    }

    fn dispatch(self: &Rc<Self>, dispatch: Dispatch) {
        let Dispatch { query: id, transaction, group, .. } = dispatch;
        let (run, work) = match query::start(self, dispatch) {
            Ok((run, work)) => (run, Rc::new(RefCell::new(Some(work)))),
            Err(error) => return self.report(id, Err(error)),
        };
        let (session, slot) = (self.clone(), work.clone());
        let task = self.primary.replica.core.groups.spawn(group, async move {
            let poll = |cx: &mut Context| {
                slot.borrow_mut().as_mut().map_or(Poll::Pending, |work| work.poll_unpin(cx))
            };
            let result = caught(poll_fn(poll)).await;
            session.finish(id, result);
        });
        self.queries.borrow_mut().insert(id, Query { transaction, work, run, task });
    }

    pub fn plan(&self, plan: PlanRef) -> Result<Rc<Plan>> {
        let mut plans = self.plans.borrow_mut();
        match plan {
            PlanRef::Once(bytes) => Plan::decode(&bytes).map(Rc::new),
            PlanRef::Keep(id, bytes) => {
                plans.entry(id).insert_entry(Plan::decode(&bytes).map(Rc::new)).get().clone()
            }
            PlanRef::Kept(id) => {
                plans.get(&id).cloned().unwrap_or_else(|| Err(Error::internal("unknown plan")))
            }
        }
    }

    fn finish(&self, id: QueryId, result: Result<Outcome>) {
        let Some(query) = self.queries.borrow_mut().remove(&id) else { return };
        if let Err(error) = &result {
            // Lack of resources, and faults of the system or of our own. The rest is the client's business.
            if ["53", "58", "XX"].contains(&&error.state.as_str()[..2]) {
                let (segment, state) = (self.primary.replica.id.0, error.state.as_str());
                tracing::warn!(segment, query_id = id.0, state, "a query failed: {:?}", error.message);
            }
            query.abandon();
        }
        query.task.detach();
        self.report(id, result);
    }

    fn cancel(&self, id: QueryId) {
        let Some(query) = self.queries.borrow_mut().remove(&id) else {
            // It has ended here, but what it sent may still be waiting for a receiver.
            return self.primary.replica.core.endpoint.forget_query(id);
        };
        query.abandon();
        self.report(id, Err(Error::new(SqlState::QUERY_CANCELED, "the query was canceled")));
    }

    fn report(&self, query: QueryId, result: Result<Outcome>) {
        if let Err(error) = self.outbox.try_send(&FromSegment::Done { query, result }) {
            self.outbox.send(&FromSegment::Done { query, result: Err(error) });
        }
    }

    fn with_run(&self, id: QueryId, action: impl FnOnce(&PlanRun)) {
        if let Some(run) = self.queries.borrow().get(&id).and_then(|query| query.run.as_ref()) {
            action(run);
        }
    }

    async fn vote(&self, transaction: TransactionId) {
        // Writes are never lost while a stream lasts, so a transaction that has none here never had any.
        let engine = &self.primary.engine;
        let result = if engine.has_written(transaction) { engine.prepare(transaction).await } else { Ok(()) };
        self.outbox.send(&FromSegment::Vote { transaction, result });
    }

    /// A statement that has yet to write would otherwise begin the transaction anew, and nobody would end it.
    fn abort(&self, transaction: TransactionId) {
        let running: Vec<_> =
            self.queries.borrow_mut().extract_if(|_, query| query.transaction == transaction).collect();
        for (id, query) in running {
            query.abandon();
            self.report(
                id,
                Err(Error::new(SqlState::SERIALIZATION_FAILURE, "the transaction was rolled back")),
            );
        }
        self.primary.engine.abort(transaction);
    }

    fn commit(&self, transaction: TransactionId, number: CommitNumber) {
        self.primary.engine.commit(transaction, number);
        self.newest_commit.set(number);
        self.committed.notify_one();
    }

    async fn report_durable(self: Rc<Self>) -> Result<Infallible> {
        loop {
            self.committed.notified().await;
            sleep(DURABLE_DELAY).await;
            let newest = self.newest_commit.get();
            match self.primary.engine.sync().await {
                Ok(()) => self.outbox.send(&FromSegment::Durable(newest)),
                Err(_) => self.committed.notify_one(),
            }
        }
    }
}

impl Query {
    fn abandon(&self) {
        drop(self.work.take());
        self.run.iter().for_each(|run| run.motions.abandon());
    }
}
