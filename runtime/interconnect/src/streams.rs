//! The streams of one endpoint, and their credit. The rules are the same within a host and between hosts.
//!
//! Records between two endpoints arrive in order and once, or else `fail_peer` is called at both ends.
//! A sender may send while the cost that it has sent is below its limit, so a frame of any size can go. The limit
//! starts at `INITIAL_CREDIT`, and rises only once the receiver exists and reads. So an endpoint holds at most one
//! window and one frame of each stream, and can always accept what arrives: no stream blocks another.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use damson_types::ids::QueryId;
use damson_types::{Error, Result, SqlState};
use foldhash::{HashMap, HashSet};

use crate::record::{End, Event, Payload, Record};
use crate::{NodeId, Route};

/// What a sender may send before it hears from its receiver, in bytes. Also the smallest window.
pub(crate) const INITIAL_CREDIT: u64 = 32 << 10;
/// The bytes that a receiver divides among its senders.
pub(crate) const RECEIVER_BUDGET: u64 = 8 << 20;
const MAX_WINDOW: u64 = 2 << 20;

/// How long data waits for its query to reach this endpoint. A failure may have lost both dispatch and cancel.
const ORPHAN_DATA_LIFETIME: Duration = Duration::from_secs(30);
/// How long such a stream, or one whose sender never ends, is remembered.
const ORPHAN_LIFETIME: Duration = Duration::from_secs(3600);
/// Late records of a forgotten query are refused for one to two times this long.
const FORGOTTEN_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ReaderId(u64);

#[derive(Default)]
pub(crate) struct Streams {
    outgoing: HashMap<Route, Outgoing>,
    incoming: HashMap<Route, Incoming>,
    readers: HashMap<ReaderId, Reader>,
    readers_opened: u64,
    /// The queries that run here, each with the number of segments that it runs on.
    running: HashMap<QueryId, usize>,
    forgotten: [HashSet<QueryId>; 2],
    forgotten_since: Option<Instant>,
    /// Records for the owner to send.
    pub outbox: VecDeque<(NodeId, Record)>,
}

struct Outgoing {
    peer: NodeId,
    sent: u64,
    limit: u64,
    stopped: bool,
    error: Option<Error>,
    waker: Option<Waker>,
}

struct Incoming {
    peer: NodeId,
    owner: Owner,
    received: u64,
    consumed: u64,
    limit: u64,
    /// When a tick first found it with neither a reader nor a running query.
    orphan_since: Option<Instant>,
}

enum Owner {
    /// The receiver is not open yet.
    Nobody {
        early: Vec<Item>,
        end: Option<Result<()>>,
    },
    Reader {
        id: ReaderId,
        window: u64,
    },
    /// The receiver is gone, and the sender has not ended.
    Closed,
}

#[derive(Default)]
struct Reader {
    queue: VecDeque<Item>,
    open_streams: usize,
    error: Option<Error>,
    waker: Option<Waker>,
}

pub(crate) struct Item {
    pub route: Route,
    pub payload: Payload,
    pub cost: u64,
}

impl Incoming {
    fn new(peer: NodeId) -> Incoming {
        let owner = Owner::Nobody { early: Vec::new(), end: None };
        Incoming { peer, owner, received: 0, consumed: 0, limit: INITIAL_CREDIT, orphan_since: None }
    }

    /// Raises the limit once that is worth a record. A short stream is never sent any credit.
    fn grant(&mut self, route: Route) -> Option<(NodeId, Record)> {
        let Owner::Reader { window, .. } = self.owner else { return None };
        let limit = self.consumed + window;
        (2 * self.received >= INITIAL_CREDIT && limit >= self.limit + window / 4).then(|| {
            self.limit = limit;
            (self.peer, Record::new(route, Event::Credit(limit)))
        })
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

fn cancelled() -> Error {
    Error::new(SqlState::QUERY_CANCELED, "the query was cancelled")
}

/// The sending side.
impl Streams {
    pub fn open_sender(&mut self, route: Route, peer: NodeId) {
        let error = self.is_forgotten(route).then(cancelled);
        let stream = Outgoing { peer, sent: 0, limit: INITIAL_CREDIT, stopped: false, error, waker: None };
        let stream = match self.outgoing.contains_key(&route) {
            true => Outgoing { error: Some(opened_twice(route)), ..stream },
            false => stream,
        };
        self.outgoing.insert(route, stream);
    }

    /// Ready with `true` when a frame may be sent, and with `false` when the receiver wants no more.
    pub fn poll_credit(&mut self, route: Route, cx: &mut Context) -> Poll<Result<bool>> {
        let Some(stream) = self.outgoing.get_mut(&route) else {
            return Poll::Ready(Err(opened_twice(route)));
        };
        if let Some(error) = &stream.error {
            return Poll::Ready(Err(error.clone()));
        }
        if stream.stopped || stream.sent < stream.limit {
            return Poll::Ready(Ok(!stream.stopped));
        }
        stream.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    pub fn is_stopped(&self, route: Route) -> bool {
        self.outgoing.get(&route).is_some_and(|stream| stream.stopped)
    }

    /// Uses up credit, and returns the cost sent so far.
    pub fn charge(&mut self, route: Route, cost: u64) -> u64 {
        let stream = self.outgoing.get_mut(&route).expect("`poll_credit` has found the stream");
        stream.sent += cost;
        stream.sent
    }

    /// Returns the cost sent, or the error that the stream has met.
    pub fn close_sender(&mut self, route: Route) -> Result<u64> {
        let stream = self.outgoing.remove(&route).ok_or_else(|| opened_twice(route))?;
        stream.error.map_or(Ok(stream.sent), Err)
    }
}

fn opened_twice(route: Route) -> Error {
    Error::internal(format!("an interconnect stream was opened twice: {route:?}"))
}

/// The receiving side.
impl Streams {
    /// `sharing` is the number of streams that divide one budget.
    pub fn open_reader(&mut self, sources: &[(Route, NodeId)], sharing: usize) -> ReaderId {
        self.readers_opened += 1;
        let id = ReaderId(self.readers_opened);
        let window = (RECEIVER_BUDGET / sharing.max(1) as u64).clamp(INITIAL_CREDIT, MAX_WINDOW);
        let mut reader = Reader::default();
        for &(route, peer) in sources {
            if let Err(error) = self.claim(route, peer, Owner::Reader { id, window }, &mut reader) {
                reader.error.get_or_insert(error);
            }
        }
        self.readers.insert(id, reader);
        id
    }

    fn claim(&mut self, route: Route, peer: NodeId, owner: Owner, reader: &mut Reader) -> Result<()> {
        if self.is_forgotten(route) {
            return Err(cancelled());
        }
        let stream = self.incoming.entry(route).or_insert_with(|| Incoming::new(peer));
        let Owner::Nobody { early, end } = &mut stream.owner else { return Err(opened_twice(route)) };
        reader.queue.extend(early.drain(..));
        if let Some(end) = end.take() {
            self.incoming.remove(&route);
            return end;
        }
        reader.open_streams += 1;
        (stream.owner, stream.orphan_since) = (owner, None);
        self.outbox.extend(stream.grant(route));
        Ok(())
    }

    pub fn poll_read(&mut self, id: ReaderId, cx: &mut Context) -> Poll<Result<Option<Item>>> {
        let reader = self.readers.get_mut(&id).expect("a reader lives as long as its handle");
        if let Some(error) = &reader.error {
            return Poll::Ready(Err(error.clone()));
        }
        let Some(item) = reader.queue.pop_front() else {
            reader.waker = Some(cx.waker().clone());
            return if reader.open_streams == 0 { Poll::Ready(Ok(None)) } else { Poll::Pending };
        };
        if let Some(stream) = self.incoming.get_mut(&item.route) {
            stream.consumed += item.cost;
            self.outbox.extend(stream.grant(item.route));
        }
        Poll::Ready(Ok(Some(item)))
    }

    pub fn close_reader(&mut self, id: ReaderId, sources: &[(Route, NodeId)]) {
        self.readers.remove(&id);
        for (route, _) in sources {
            if let Some(stream) = self.incoming.get_mut(route)
                && matches!(stream.owner, Owner::Reader { id: owner, .. } if owner == id)
            {
                stream.owner = Owner::Closed;
                self.outbox.push_back((stream.peer, Record::new(*route, Event::Stop)));
            }
        }
    }
}

/// What happens to streams from outside.
impl Streams {
    pub fn on_event(&mut self, from: NodeId, route: Route, event: Event) {
        match event {
            Event::Data { payload, cost } => self.on_data(from, Item { route, payload, cost }),
            Event::End(end) => self.on_end(from, route, end),
            Event::Credit(limit) => self.update_sender(route, |stream| stream.limit = limit),
            Event::Stop => self.update_sender(route, |stream| stream.stopped = true),
        }
    }

    fn update_sender(&mut self, route: Route, update: impl FnOnce(&mut Outgoing)) {
        if let Some(stream) = self.outgoing.get_mut(&route) {
            update(stream);
            wake(&mut stream.waker);
        }
    }

    fn on_data(&mut self, from: NodeId, item: Item) {
        let route = item.route;
        // An earlier `Stop` may have come before the sender was open.
        let stop = (from, Record::new(route, Event::Stop));
        if self.is_forgotten(route) {
            return self.outbox.push_back(stop);
        }
        let stream = self.incoming.entry(route).or_insert_with(|| Incoming::new(from));
        stream.received += item.cost;
        match &mut stream.owner {
            Owner::Nobody { early, end: None } => early.push(item),
            Owner::Nobody { end: Some(_), .. } | Owner::Closed => self.outbox.push_back(stop),
            Owner::Reader { id, .. } => {
                let reader = self.readers.get_mut(id).expect("closing a reader closes its streams");
                reader.queue.push_back(item);
                wake(&mut reader.waker);
                self.outbox.extend(stream.grant(route));
            }
        }
    }

    fn on_end(&mut self, from: NodeId, route: Route, end: End) {
        if self.is_forgotten(route) {
            return;
        }
        self.incoming.entry(route).or_insert_with(|| Incoming::new(from));
        let outcome = match end {
            End::Finished => Ok(()),
            End::Abandoned => {
                Err(cancelled().detail(format!("The sender of slice {} stopped early.", route.slice)))
            }
            End::Lost => {
                Err(Error::new(SqlState::CONNECTION_FAILURE, "the interconnect lost part of a stream")
                    .detail("The sender's link to this endpoint failed, and has come back since."))
            }
        };
        self.end_incoming(route, outcome);
    }

    fn end_incoming(&mut self, route: Route, outcome: Result<()>) {
        match &mut self.incoming.get_mut(&route).expect("callers name a known stream").owner {
            Owner::Nobody { end, .. } => {
                end.get_or_insert(outcome);
                return;
            }
            Owner::Closed => {}
            Owner::Reader { id, .. } => {
                let reader = self.readers.get_mut(id).expect("closing a reader closes its streams");
                reader.open_streams -= 1;
                reader.error = reader.error.take().or(outcome.err());
                if reader.open_streams == 0 || reader.error.is_some() {
                    wake(&mut reader.waker);
                }
            }
        }
        self.incoming.remove(&route);
    }

    /// Fails the streams to and from the peers that `failed` picks.
    pub fn fail_peers(&mut self, failed: impl Fn(NodeId) -> bool, error: &Error) {
        self.fail(|_, peer| failed(peer), error);
    }

    pub fn enter_query(&mut self, query: QueryId) {
        *self.running.entry(query).or_default() += 1;
    }

    pub fn leave_query(&mut self, query: QueryId) {
        let Entry::Occupied(mut count) = self.running.entry(query) else { return };
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }

    pub fn forget_query(&mut self, query: QueryId) {
        self.forgotten[0].insert(query);
        for (route, stream) in self.incoming.iter().filter(|(route, _)| route.owner() == Some(query)) {
            self.outbox.push_back((stream.peer, Record::new(*route, Event::Stop)));
        }
        self.fail(|route, _| route.owner() == Some(query), &cancelled());
        self.incoming.retain(|route, _| route.owner() != Some(query));
    }

    fn fail(&mut self, picks: impl Fn(Route, NodeId) -> bool, error: &Error) {
        for (_, stream) in self.outgoing.iter_mut().filter(|(route, stream)| picks(**route, stream.peer)) {
            stream.error.get_or_insert_with(|| error.clone());
            wake(&mut stream.waker);
        }
        let picked = self.incoming.iter().filter(|(route, stream)| picks(**route, stream.peer));
        let routes: Vec<Route> = picked.map(|(route, _)| *route).collect();
        for route in routes {
            let stream = self.incoming.get_mut(&route).expect("it was just listed");
            let (peer, stays) = (stream.peer, matches!(stream.owner, Owner::Nobody { .. }));
            self.end_incoming(route, Err(error.clone()));
            if !stays {
                // The sender may not have started yet, and must then be told to stop.
                self.incoming.insert(route, Incoming { owner: Owner::Closed, ..Incoming::new(peer) });
            }
        }
    }

    fn is_forgotten(&self, route: Route) -> bool {
        route.owner().is_some_and(|query| self.forgotten.iter().any(|queries| queries.contains(&query)))
    }

    /// Drops what has waited too long.
    pub fn expire(&mut self, now: Instant) {
        if now - *self.forgotten_since.get_or_insert(now) >= FORGOTTEN_LIFETIME {
            self.forgotten = [HashSet::default(), std::mem::take(&mut self.forgotten[0])];
            self.forgotten_since = Some(now);
        }
        self.incoming.retain(|route, stream| {
            let is_running = route.owner().is_some_and(|query| self.running.contains_key(&query));
            if is_running || matches!(stream.owner, Owner::Reader { .. }) {
                stream.orphan_since = None;
                return true;
            }
            let waited = now - *stream.orphan_since.get_or_insert(now);
            if waited >= ORPHAN_DATA_LIFETIME
                && matches!(&stream.owner, Owner::Nobody { early, .. } if !early.is_empty())
            {
                // A receiver that still comes must get an error, and not a stream without its start.
                let message = "an interconnect stream waited too long for its query to arrive";
                let error = Error::new(SqlState::CONNECTION_FAILURE, message);
                stream.owner = Owner::Nobody { early: Vec::new(), end: Some(Err(error)) };
                self.outbox.push_back((stream.peer, Record::new(*route, Event::Stop)));
            }
            waited < ORPHAN_LIFETIME
        });
    }

    /// The peers that an open stream depends on, with repeats.
    pub fn peers_in_use(&self) -> impl Iterator<Item = NodeId> {
        let reading = self.incoming.values().filter(|stream| matches!(stream.owner, Owner::Reader { .. }));
        let writing = self.outgoing.values().filter(|stream| stream.error.is_none());
        reading.map(|stream| stream.peer).chain(writing.map(|stream| stream.peer))
    }

    pub fn is_known(&self, route: Route) -> bool {
        self.incoming.contains_key(&route)
    }

    pub fn count(&self) -> usize {
        self.incoming.len() + self.outgoing.len()
    }

    /// The cost of what has arrived and has not been read.
    pub fn held_bytes(&self) -> u64 {
        let early = self.incoming.values().flat_map(|stream| match &stream.owner {
            Owner::Nobody { early, .. } => &early[..],
            _ => &[],
        });
        early.chain(self.readers.values().flat_map(|reader| &reader.queue)).map(|item| item.cost).sum()
    }
}

#[cfg(test)]
mod tests {
    use damson_types::Batch;
    use damson_types::ids::{SegmentId, SliceId};

    use super::*;

    const PEER: NodeId = NodeId { host: 1, index: 0 };
    const ROUTE: Route = Route { query: QueryId(7), slice: SliceId(1), from: SegmentId(1), to: SegmentId(0) };

    /// Streams that hold a frame for which there is no receiver.
    fn with_early_data(route: Route) -> Streams {
        let mut streams = Streams::default();
        streams.on_event(
            PEER,
            route,
            Event::Data { payload: Payload::Batch(Batch::new(vec![], 1)), cost: 100 },
        );
        streams
    }

    fn wait(streams: &mut Streams, start: Instant, time: Duration) {
        [start, start + time].into_iter().for_each(|now| streams.expire(now));
    }

    fn first_cost(streams: &mut Streams, route: Route) -> Result<Option<u64>> {
        let reader = streams.open_reader(&[(route, PEER)], 1);
        let Poll::Ready(item) = streams.poll_read(reader, &mut Context::from_waker(Waker::noop())) else {
            panic!("the reader would wait");
        };
        Ok(item?.map(|item| item.cost))
    }

    #[test]
    fn data_for_a_query_or_mirror_session_that_never_comes_is_freed() {
        for route in [ROUTE, Route::mirror(SegmentId(0), 7)] {
            let mut streams = with_early_data(route);
            wait(&mut streams, Instant::now(), ORPHAN_DATA_LIFETIME);
            assert_eq!(streams.held_bytes(), 0);
            assert!(matches!(streams.outbox.pop_front(), Some((PEER, Record { event: Event::Stop, .. }))));
            assert_eq!(first_cost(&mut streams, route).unwrap_err().state, SqlState::CONNECTION_FAILURE);
        }
    }

    #[test]
    fn data_waits_for_as_long_as_its_query_runs() {
        let mut streams = with_early_data(ROUTE);
        (0..2).for_each(|_| streams.enter_query(ROUTE.query));
        streams.leave_query(ROUTE.query);
        wait(&mut streams, Instant::now(), 24 * ORPHAN_LIFETIME);
        assert_eq!(first_cost(&mut streams, ROUTE), Ok(Some(100)));
    }

    #[test]
    fn nothing_stays_of_a_query_that_left_without_reading() {
        let mut streams = with_early_data(ROUTE);
        streams.enter_query(ROUTE.query);
        streams.leave_query(ROUTE.query);
        wait(&mut streams, Instant::now(), ORPHAN_LIFETIME);
        assert_eq!((streams.count(), streams.running.len()), (0, 0));
    }
}
