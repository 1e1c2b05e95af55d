//! All that an endpoint keeps for one peer: where it is, whether it is alive, and the current session.
//!
//! Nobody guesses an address. Packets go to the source of the peer's newest authenticated packet, from the address
//! that it called, and to the configured address only until there has been one.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::handshake::{Hello, Offer};
use super::outbox::{Lane, Outbox};
use super::seal::Arrival;
use super::session::{PathReport, Session};
use super::{Failure, Notice, PATIENCE_TICKS, Shared, TICK, Transmit};
use crate::NodeId;
use crate::address::Path;
use crate::record::Record;

const FIRST_HELLO_RETRY: Duration = Duration::from_millis(2);
/// An idle link that is kept alive is tested after this many ticks, far sooner than any NAT forgets it.
const KEEP_ALIVE_TICKS: u32 = 4;

pub(super) struct Link {
    peer: NodeId,
    configured: Option<SocketAddr>,
    learned: Option<Path>,
    /// Ours, and not yet used in a session.
    offer: Offer,
    /// The answer to a hello, which goes back where that came from.
    reply: Option<(Offer, Path)>,
    /// When to send our own hello next, while we want a session or wait for the peer to confirm one.
    greeting: Option<Greeting>,
    session: Option<Session>,
    outbox: Outbox,
    watch: Watch,
    is_ready: bool,
    timer: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
struct Greeting {
    sent: u32,
    next: Option<Instant>,
}

/// What has happened since the last tick, and for how many nothing has.
#[derive(Default)]
struct Watch {
    keeps_alive: bool,
    in_use: bool,
    heard: bool,
    acknowledged: u64,
    idle_ticks: u32,
    silent_ticks: u32,
}

impl Link {
    pub fn new(peer: NodeId, configured: Option<SocketAddr>, shared: &mut Shared) -> Link {
        Link {
            peer,
            configured,
            learned: None,
            offer: shared.identity.fresh_offer(),
            reply: None,
            greeting: None,
            session: None,
            outbox: Outbox::default(),
            watch: Watch::default(),
            is_ready: false,
            timer: None,
        }
    }

    pub fn configure(&mut self, address: Option<SocketAddr>, incarnation: u64, shared: &mut Shared) {
        if self.session.as_ref().is_some_and(|session| session.peer.incarnation != incarnation) {
            self.fail(Failure::Reset, shared);
            (self.learned, self.outbox) = (None, Outbox::default());
        }
        self.configured = address;
        // The peer may still hold a session that we have dropped, and should learn so before it opens streams.
        if self.session.is_none() {
            self.greeting = Some(Greeting::default());
        }
    }

    /// The peer is known to be down, so stop calling it.
    pub fn retire(&mut self, shared: &mut Shared) {
        self.outbox.restart();
        let outbox = std::mem::take(&mut self.outbox);
        *self = Link { outbox, is_ready: self.is_ready, ..Link::new(self.peer, None, shared) };
    }

    pub fn keep_alive(&mut self) {
        self.watch.keeps_alive = true;
        self.connect();
    }

    pub fn mark_in_use(&mut self) {
        self.watch.in_use = true;
        self.connect();
    }

    pub fn push(&mut self, record: Record, lane: Lane) {
        self.outbox.push(record, lane);
        self.connect();
    }

    fn connect(&mut self) {
        if self.session.is_none() {
            self.greeting.get_or_insert_default();
        }
    }

    fn path(&self) -> Option<Path> {
        self.learned.or(self.configured.map(|address| Path::new(address, None)))
    }

    fn fail(&mut self, failure: Failure, shared: &mut Shared) {
        shared.notices.push_back(Notice::Failed(self.peer, failure));
        self.outbox.restart();
        self.session = None;
        self.learned = self.learned.filter(|_| self.configured.is_none());
        self.watch = Watch { keeps_alive: self.watch.keeps_alive, ..Watch::default() };
        // Our hellos tell the peer that the session is over, and show when the path is back.
        self.greeting = Some(Greeting::default());
    }

    pub fn on_hello(&mut self, hello: &Hello, path: Path, now: Instant, shared: &mut Shared) {
        if let Some(session) = self.session.as_mut().filter(|session| session.peer.offer == hello.offer) {
            // A repeat: the peer has not heard from this session yet.
            session.ping_due = true;
            if !session.confirmed {
                self.learned = Some(path);
            }
        } else if hello.echo == self.offer {
            if self.session.is_some() {
                self.fail(Failure::Reset, shared);
            }
            self.session = Some(Session::new(&shared.identity, *hello, path.remote.is_ipv6(), now));
            self.offer = shared.identity.fresh_offer();
            (self.learned, self.reply, self.greeting) = (Some(path), None, Some(Greeting::default()));
        } else if hello.echo == Offer::NONE {
            self.reply = Some((hello.offer, path));
        }
    }

    /// Returns whether the packet is the peer's.
    pub fn on_sealed(
        &mut self,
        number: u64,
        packet: &mut [u8],
        path: Path,
        now: Instant,
        shared: &mut Shared,
    ) -> bool {
        let Some(session) = &mut self.session else { return false };
        let Some((body, arrival)) = session.open(number, packet) else { return false };
        match arrival {
            Arrival::Newest => {
                if self.learned.replace(path).is_some_and(|old| old.remote != path.remote) {
                    session.recovery.on_new_path();
                }
                self.watch.heard = true;
            }
            Arrival::Late => {}
            Arrival::Replayed => {
                shared.stats.packets_replayed += 1;
                return true;
            }
        }
        if self.greeting.take().is_some() {
            shared.notices.push_back(Notice::Connected(self.peer));
        }
        if session.read(number, body, &arrival, &mut self.outbox, now, shared).is_err() {
            self.fail(Failure::Malformed, shared);
        }
        true
    }

    pub fn poll_transmit(
        &mut self,
        buffer: &mut [u8],
        now: Instant,
        shared: &mut Shared,
    ) -> Option<Transmit> {
        let mut hello = |path, offer, echo| {
            let length = shared.identity.put_hello(buffer, self.peer, offer, echo);
            Some(Transmit { path, length, packet_size: length })
        };
        if let Some((echo, path)) = self.reply.take() {
            return hello(path, self.offer, echo);
        }
        let path = self.path()?;
        if let Some(greeting) = self.greeting.as_mut().filter(|greeting| greeting.next <= Some(now)) {
            greeting.next = Some(now + TICK.min(FIRST_HELLO_RETRY * (1 << greeting.sent.min(10))));
            greeting.sent += 1;
            let Some(session) = &mut self.session else { return hello(path, self.offer, Offer::NONE) };
            session.ping_due = true;
            return hello(path, session.peer.echo, session.peer.offer);
        }
        let (length, packet_size) = self.session.as_mut()?.write(buffer, &mut self.outbox, now, shared)?;
        Some(Transmit { path, length, packet_size })
    }

    /// Joins the links that may have something to send.
    pub fn enqueue(&mut self, ready: &mut Vec<NodeId>) {
        if !std::mem::replace(&mut self.is_ready, true) {
            ready.push(self.peer);
        }
    }

    /// Leaves them, and returns a timer to set if the one that is set is too late.
    pub fn rest(&mut self) -> Option<Instant> {
        self.is_ready = false;
        let greeting = self.greeting.and_then(|greeting| greeting.next).filter(|_| self.path().is_some());
        let deadline = greeting.into_iter().chain(self.session.as_ref().and_then(Session::deadline)).min()?;
        self.timer.is_none_or(|timer| deadline < timer).then(|| *self.timer.insert(deadline))
    }

    pub fn on_timer(&mut self, deadline: Instant, now: Instant) {
        self.timer.take_if(|timer| *timer == deadline);
        if let Some(session) = &mut self.session {
            session.recovery.on_timer(now);
        }
    }

    /// Checks that the peer is alive, if anything depends on that. Returns whether there is now something to send.
    pub fn tick(&mut self, shared: &mut Shared) -> bool {
        let watch = &mut self.watch;
        let (in_use, heard) = (std::mem::take(&mut watch.in_use), std::mem::take(&mut watch.heard));
        let mut stalled = false;
        if let Some(session) = &mut self.session {
            session.shrink();
            let acknowledged = session.recovery.acknowledged;
            stalled = std::mem::replace(&mut watch.acknowledged, acknowledged) == acknowledged;
            stalled &= acknowledged < session.recovery.sent;
        }
        watch.idle_ticks = if heard { 0 } else { watch.idle_ticks.saturating_add(1) };
        let awaited = in_use || watch.silent_ticks > 0 || self.greeting.is_some();
        let silent = !heard && (awaited || (watch.keeps_alive && watch.idle_ticks >= KEEP_ALIVE_TICKS));
        watch.silent_ticks = if silent || stalled { watch.silent_ticks + 1 } else { 0 };
        // Only our packets can tell the peer that a NAT has moved us.
        let pings = silent || stalled || (in_use && watch.keeps_alive);
        if watch.silent_ticks >= PATIENCE_TICKS {
            self.fail(self.diagnosis(), shared);
        } else if let Some(session) = &mut self.session {
            session.ping_due |= pings;
        }
        pings
    }

    fn diagnosis(&self) -> Failure {
        let address = self.path().map(|path| path.remote);
        match address.filter(|_| self.session.as_ref().is_some_and(|session| session.confirmed)) {
            Some(address) if self.watch.idle_ticks < KEEP_ALIVE_TICKS => Failure::Stalled(address),
            Some(address) => Failure::Silent(address),
            None => Failure::Unreachable(address),
        }
    }

    pub fn is_slow(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.recovery.congestion.is_slow())
    }

    pub fn report(&self) -> Option<PathReport> {
        self.session.as_ref().filter(|session| session.confirmed).map(Session::report)
    }

    pub fn held_bytes(&self) -> u64 {
        self.outbox.held_bytes() + self.session.as_ref().map_or(0, Session::held_bytes) as u64
    }
}
