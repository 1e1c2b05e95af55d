//! One piece of work, from its dispatch until each segment has reported. Dropping it cancels it everywhere.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use damson_control::Gangs;
use damson_control::message::{
    COPY_WINDOW, Call, Conflicts, Dispatch, FromSegment, Motion, MotionStep, Outcome, ResourceGroup,
    ToSegment, Work,
};
use damson_control::motion::{Motions, Place};
use damson_types::copy::CopyChunk;
use damson_types::ids::{CommitNumber, QueryId, SegmentId, StatementNumber, TransactionId};
use damson_types::{Error, Result, SqlState};

use tokio::sync::OwnedSemaphorePermit;

use super::{Link, RowWait};
use crate::Master;
use crate::session::Pid;

/// How long the cause of a failure may trail its echo.
const CAUSE_PATIENCE: Duration = Duration::from_secs(1);

/// On whose behalf work is done.
#[derive(Clone, Copy)]
pub struct Order {
    pub session: Pid,
    pub transaction: TransactionId,
    pub statement: StatementNumber,
    pub snapshot: CommitNumber,
    pub prepare: bool,
    pub conflicts: Conflicts,
    pub group: ResourceGroup,
}

pub struct Flight<'a> {
    master: &'a Master,
    id: QueryId,
    order: Order,
    links: &'a [Rc<Link>],
    progress: Rc<Progress>,
    succeeded: std::cell::Cell<bool>,
}

/// What the links' tasks fill in.
pub struct Progress {
    pub(super) session: Pid,
    motions: Option<Motions>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    running: Vec<SegmentId>,
    outcomes: Vec<(SegmentId, Outcome)>,
    error: Option<Error>,
    calls: VecDeque<(SegmentId, Call)>,
    /// A segment for each `COPY` chunk that there is room for.
    copy_credit: VecDeque<SegmentId>,
    row_waits: Vec<(SegmentId, TransactionId, Instant)>,
    /// Given up once the segments have ended, or are waiting for the master or another transaction.
    turn: Option<OwnedSemaphorePermit>,
    /// One task does all the waiting.
    waker: Option<Waker>,
}

/// A slice whose peer failed fails too. That error must not hide the cause.
fn is_echo(error: &Error) -> bool {
    error.state == SqlState::QUERY_CANCELED
}

pub fn is_contact_error(error: &Error) -> bool {
    [SqlState::INTERCONNECTION_ERROR, SqlState::CONNECTION_FAILURE].contains(&error.state)
}

impl<'a> Flight<'a> {
    /// `gangs` is for a plan.
    pub fn new(master: &'a Master, links: &'a [Rc<Link>], order: Order, gangs: Option<Gangs>) -> Flight<'a> {
        let id = master.ids.query();
        let motions = gangs.map(|gangs| {
            let links = links.to_vec();
            let enough = move |segment, slice| {
                let link = links.iter().find(|link| link.segment == segment);
                link.inspect(|link| link.send(&ToSegment::Enough { query: id, slice }));
            };
            let place = Place::Master { enough: Box::new(enough) };
            Motions::new(id, gangs, master.monitor.topology(), master.endpoint.clone(), place)
        });
        let progress = Rc::new(Progress { session: order.session, motions, state: RefCell::default() });
        master.cluster.flights.borrow_mut().insert(id, progress.clone());
        Flight { master, id, order, links, progress, succeeded: false.into() }
    }

    pub fn dispatch(&self, work: &dyn Fn(&Link) -> Work) -> Result<()> {
        let Order { transaction, statement, snapshot, prepare, conflicts, group, .. } = self.order;
        let (topology, horizon) = (self.master.monitor.topology().version, self.master.horizon());
        for link in self.links {
            link.announce_horizon(horizon);
            let (query, work) = (self.id, work(link));
            let dispatch = Dispatch {
                query,
                work,
                topology,
                snapshot,
                transaction,
                statement,
                prepare,
                conflicts,
                group,
            };
            link.try_send(&ToSegment::Dispatch(Box::new(dispatch)))?;
            self.progress.state.borrow_mut().running.push(link.segment);
        }
        Ok(())
    }

    pub fn id(&self) -> QueryId {
        self.id
    }

    pub fn hold(&self, turn: Option<OwnedSemaphorePermit>) {
        self.progress.state.borrow_mut().turn = turn;
    }

    pub fn motions(&self) -> &Motions {
        self.progress.motions.as_ref().expect("only a plan has motions")
    }

    /// Waits for every segment, or for the first error that is a cause.
    pub async fn reported(&self) -> Result<()> {
        self.wait(|state| match &state.error {
            Some(error) if state.running.is_empty() || !is_echo(error) => Some(Err(error.clone())),
            _ => state.running.is_empty().then_some(Ok(())),
        })
        .await
    }

    /// Follows `reported`, and the end of the master's own slices. In order of segment.
    pub fn finish(&self) -> Vec<(SegmentId, Outcome)> {
        self.succeeded.set(true);
        let mut outcomes = std::mem::take(&mut self.progress.state.borrow_mut().outcomes);
        outcomes.sort_unstable_by_key(|(segment, _)| *segment);
        outcomes
    }

    /// The error on a segment that an error here is only the echo of, if there is one.
    pub async fn cause_of(&self, error: &Error) -> Option<Error> {
        match is_echo(error) {
            true => damson_reactor::timeout(CAUSE_PATIENCE, self.reported()).await?.err(),
            false => None,
        }
    }

    /// Whether a stream that it used has since been lost.
    pub fn lost_a_link(&self) -> bool {
        self.links.iter().any(|link| link.is_closed())
    }

    /// The next function call that a segment wants, or `None` once all have ended.
    pub async fn next_call(&self) -> Option<(SegmentId, Call)> {
        self.wait(|state| state.calls.pop_front().map(Some).or(state.running.is_empty().then_some(None)))
            .await
    }

    pub fn answer(&self, segment: SegmentId, call: u32, result: Result<Vec<u8>>) -> Result<()> {
        self.send(segment, &ToSegment::Return { query: self.id, call, result })
    }

    pub fn begin_copy(&self, parsers: &[SegmentId]) {
        self.progress
            .state
            .borrow_mut()
            .copy_credit
            .extend(std::iter::repeat_n(parsers, COPY_WINDOW).flatten());
    }

    /// Gives the chunk to whichever segment has room first.
    pub async fn copy(&self, chunk: CopyChunk) -> Result<()> {
        let segment = self.wait(|state| state.copy_credit.pop_front()).await;
        self.send(segment, &ToSegment::CopyData { query: self.id, chunk })
    }

    pub fn end_copy(&self, parsers: &[SegmentId]) -> Result<()> {
        parsers.iter().try_for_each(|&segment| self.send(segment, &ToSegment::CopyEnd(self.id)))
    }

    fn send(&self, segment: SegmentId, message: &ToSegment) -> Result<()> {
        let link = self.links.iter().find(|link| link.segment == segment);
        link.map_or(Ok(()), |link| link.try_send(message))
    }

    fn wait<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> impl Future<Output = T> {
        poll_fn(move |cx| {
            let mut state = self.progress.state.borrow_mut();
            let found = ready(&mut state);
            if found.is_none() && state.waker.as_ref().is_none_or(|waker| !waker.will_wake(cx.waker())) {
                state.waker = Some(cx.waker().clone());
            }
            found.map_or(Poll::Pending, Poll::Ready)
        })
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.master.cluster.flights.borrow_mut().remove(&self.id);
        if !self.succeeded.get() {
            // Those that are done may still be sending.
            self.links.iter().for_each(|link| link.send(&ToSegment::Cancel(self.id)));
            self.progress.motions.iter().for_each(Motions::abandon);
        }
    }
}

impl Progress {
    pub fn on_message(&self, segment: SegmentId, message: FromSegment) {
        let mut state = self.state.borrow_mut();
        if let FromSegment::Call(_)
        | FromSegment::RowWait { .. }
        | FromSegment::Motion(Motion { step: MotionStep::Overflow, .. }) = message
        {
            state.turn = None;
        }
        match message {
            FromSegment::Motion(motion) => {
                return self.motions.as_ref().map_or((), |motions| motions.deliver(segment, motion));
            }
            FromSegment::Done { result, .. } => state.end(segment, result),
            FromSegment::CopyTaken(_) => state.copy_credit.push_back(segment),
            FromSegment::Call(call) => state.calls.push_back((segment, call)),
            FromSegment::RowWait { holder, waiting: true, .. } => {
                state.row_waits.push((segment, holder, Instant::now()))
            }
            FromSegment::RowWait { holder, .. } => {
                let place = state.row_waits.iter().position(|wait| (wait.0, wait.1) == (segment, holder));
                place.map(|place| state.row_waits.remove(place));
            }
            _ => {}
        }
        state.waker.iter().for_each(Waker::wake_by_ref);
    }

    pub fn on_lost(&self, segment: SegmentId, host: &str, cause: &str) {
        let mut state = self.state.borrow_mut();
        if state.running.contains(&segment) {
            let message = format!("lost contact with segment {segment} on host {host}");
            state.end(segment, Err(Error::new(SqlState::INTERCONNECTION_ERROR, message).detail(cause)));
            state.waker.iter().for_each(Waker::wake_by_ref);
        }
    }

    pub fn waits_for(&self, segment: SegmentId, holder: TransactionId) -> bool {
        self.state.borrow().row_waits.iter().any(|wait| (wait.0, wait.1) == (segment, holder))
    }

    pub fn row_waits(&self) -> Vec<RowWait> {
        let wait = |&(segment, holder, since)| RowWait { waiter: self.session, holder, segment, since };
        self.state.borrow().row_waits.iter().map(wait).collect()
    }
}

impl State {
    fn end(&mut self, segment: SegmentId, result: Result<Outcome>) {
        self.running.retain(|&other| other != segment);
        self.row_waits.retain(|wait| wait.0 != segment);
        self.turn.take_if(|_| self.running.is_empty());
        match result {
            Ok(outcome) => self.outcomes.push((segment, outcome)),
            Err(error) if self.error.as_ref().is_none_or(is_echo) => self.error = Some(error),
            Err(_) => {}
        }
    }
}
