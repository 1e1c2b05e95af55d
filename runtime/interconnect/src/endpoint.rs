//! One core's end of the interconnect: joins its streams to its links, its socket and the other cores.
//!
//! Small records are only queued, and the endpoint's own task sends them when the caller next waits, so that they
//! share packets and wake-ups. Bulk senders and readers do that work themselves, so a busy task never holds up
//! acknowledgements or credit. So do the first credit and the end of a stream, for which another core is waiting.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::io;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use damson_reactor::{Address, Mailbox, Task, TaskQueue, Timer, sleep_until, spawn_local, yield_if_needed};
use damson_types::ids::QueryId;
use damson_types::{Error, SqlState};
use foldhash::HashMap;
use futures::FutureExt;
use ring::rand::SystemRandom;

use crate::driver::Datagrams;
use crate::network::{Binding, Mail};
use crate::protocol::{Lane, Node, Notice, Peer, Settings, TICK};
use crate::record::{Event, Record};
use crate::streams::Streams;
use crate::{Host, Network, NodeId, PathReport, Receiver, Route, Sender, Stats, doctor};

/// The endpoint stops when its last clone, sender and receiver are gone.
#[derive(Clone)]
pub struct Endpoint(Rc<Running>);

struct Running {
    core: RefCell<Core>,
    _task: Task<()>,
}

pub(crate) struct Core {
    pub id: NodeId,
    network: Network,
    pub streams: Streams,
    pub node: Node,
    driver: Box<dyn Datagrams>,
    /// Whether the driver may hold packets that it will not wake us for.
    unread: bool,
    mailbox: Mailbox<Mail>,
    neighbours: HashMap<u16, Address<Mail>>,
    /// Neighbours that have mail and have not been woken.
    to_wake: Vec<u16>,
    /// The hosts that we have been told of, with their names and whether they are up.
    hosts: HashMap<u16, (String, bool)>,
    next_tick: Instant,
    timer: Timer,
    task: Option<Waker>,
    /// The doctor's streams that have begun to arrive, and have no receiver yet.
    orders: Vec<(Route, NodeId)>,
}

impl Endpoint {
    pub(crate) fn start(binding: Binding) -> io::Result<Endpoint> {
        let Binding { network, id, socket, mailbox, bypass } = binding;
        let (config, now) = (network.config(), Instant::now());
        let seed = ring::rand::generate(&SystemRandom::new())
            .map_err(|_| io::Error::other("no source of randomness"))?;
        let settings = Settings {
            id,
            secret: &config.secret,
            incarnation: config.incarnation,
            seed: seed.expose(),
            receive_buffer: socket.receive_buffer,
        };
        let core = RefCell::new(Core {
            id,
            streams: Streams::default(),
            node: Node::new(settings, now),
            driver: socket.drive(bypass)?,
            unread: true,
            network,
            mailbox,
            neighbours: HashMap::default(),
            to_wake: Vec::new(),
            hosts: HashMap::default(),
            next_tick: now + TICK,
            timer: sleep_until(now + TICK),
            task: None,
            orders: Vec::new(),
        });
        let start = |running: &Weak<Running>| Running {
            core,
            _task: TaskQueue::with_shares(1000).spawn(run(running.clone())),
        };
        Ok(Endpoint(Rc::new_cyclic(start)))
    }

    pub(crate) fn core(&self) -> RefMut<'_, Core> {
        self.0.core.borrow_mut()
    }

    pub(crate) fn network(&self) -> Network {
        self.core().network.clone()
    }

    pub fn id(&self) -> NodeId {
        self.core().id
    }

    /// The name of the driver that moves its packets.
    pub fn driver(&self) -> &'static str {
        self.core().driver.name()
    }

    pub fn sender(&self, route: Route, to: NodeId) -> Sender {
        self.broadcast(&[(route, to)])
    }

    /// One sender for several receivers, whose routes differ only in `to`. It crosses to each host once, and
    /// goes at the pace of the slowest.
    pub fn broadcast(&self, targets: &[(Route, NodeId)]) -> Sender {
        Sender::open(self.clone(), targets)
    }

    /// One receiver for all of `sources`, in the order that their frames arrive.
    pub fn receiver(&self, sources: &[(Route, NodeId)]) -> Receiver {
        Receiver::open(self.clone(), sources, sources.len())
    }

    /// A receiver for each of `sources`, which share one budget.
    pub fn receivers(&self, sources: &[(Route, NodeId)]) -> Vec<Receiver> {
        sources.iter().map(|source| Receiver::open(self.clone(), &[*source], sources.len())).collect()
    }

    /// What arrives for the query is kept until it is read, however long that takes, or until `leave_query`.
    /// Anything else that finds no receiver is soon dropped.
    pub fn enter_query(&self, query: QueryId) {
        self.core().streams.enter_query(query);
    }

    pub fn leave_query(&self, query: QueryId) {
        self.core().streams.leave_query(query);
    }

    /// Fails the query's open streams, frees what has arrived for it, and refuses what still comes.
    /// What its senders have sent is still delivered.
    pub fn forget_query(&self, query: QueryId) {
        let mut core = self.core();
        core.streams.forget_query(query);
        core.send_later();
    }

    pub fn stats(&self) -> Stats {
        self.core().stats()
    }

    /// `None` if there is no link to `peer`.
    pub fn path(&self, peer: NodeId) -> Option<PathReport> {
        self.core().node.report(peer)
    }

    /// How many streams it keeps state for, and the bytes that they and its links hold.
    #[cfg(test)]
    pub fn usage(&self) -> (usize, u64) {
        let core = self.core();
        (core.streams.count(), core.streams.held_bytes() + core.node.held_bytes())
    }
}

/// The endpoint's task, which does not keep it alive.
async fn run(running: Weak<Running>) {
    let endpoint = || running.upgrade().map(Endpoint);
    loop {
        poll_fn(|cx| endpoint().map_or(Poll::Pending, |endpoint| endpoint.core().poll(cx))).await;
        if let Some(endpoint) = endpoint() {
            let orders = std::mem::take(&mut endpoint.core().orders);
            orders
                .into_iter()
                .for_each(|(route, from)| spawn_local(doctor::obey(endpoint.clone(), route, from)).detach());
        }
        yield_if_needed().await;
    }
}

impl Core {
    /// Whether records reach `peer` by reference.
    pub fn is_near(&self, peer: NodeId) -> bool {
        peer == self.id || (peer.host == self.id.host && !self.network.config().force_udp)
    }

    /// Fails newly opened streams whose peer is known to be down.
    pub fn check_peers(&mut self, peers: &[(Route, NodeId)]) {
        for (_, peer) in peers {
            if let Some((name, false)) = self.hosts.get(&peer.host) {
                self.streams.fail_peers(|other| other == *peer, &host_is_down(name));
            }
        }
    }

    pub fn post(&mut self, to: NodeId, record: Record, lane: Lane) {
        if !self.is_near(to) {
            return self.node.send(to, record, lane);
        }
        if let Event::Data { cost, .. } = record.event {
            self.node.stats().bytes_in_host += cost;
        }
        self.deliver(self.id, to.index, record.route, record.event);
    }

    /// Gives an event to an endpoint of this process.
    fn deliver(&mut self, from: NodeId, index: u16, route: Route, event: Event) {
        if index == self.id.index {
            return self.streams.on_event(from, route, event);
        }
        if self.neighbours.get(&index).is_none_or(Address::is_closed) {
            self.neighbours.extend(self.network.mail_address(index).map(|address| (index, address)));
        }
        let Some(neighbour) = self.neighbours.get(&index) else {
            let error = Error::new(SqlState::CONNECTION_FAILURE, format!("this host has no core {index}"));
            return self.streams.fail_peers(|peer| peer == NodeId { index, ..self.id }, &error);
        };
        neighbour.push(Mail::Event { from, route, event });
        if !self.to_wake.contains(&index) {
            self.to_wake.push(index);
        }
    }

    pub fn read_mail(&mut self) {
        while let Some(mail) = self.mailbox.try_recv() {
            self.on_mail(mail);
        }
    }

    fn on_mail(&mut self, mail: Mail) {
        match mail {
            Mail::Event { from, route, event } => self.streams.on_event(from, route, event),
            Mail::Host(number, Host { name, incarnation, addresses }) => {
                self.hosts.insert(number, (name, true));
                self.node.set_peer(number, Peer { incarnation, addresses });
                self.read_notices();
            }
            Mail::HostDown(number) => {
                self.node.remove_peer(number);
                if let Some((name, is_up)) = self.hosts.get_mut(&number) {
                    *is_up = false;
                    self.streams.fail_peers(|peer| peer.host == number, &host_is_down(name));
                }
            }
        }
    }

    fn read_notices(&mut self) {
        while let Some(notice) = self.node.next_notice() {
            match notice {
                Notice::Record(from, Record { route, copies, event }) => {
                    for copy in copies {
                        self.deliver(from, copy.index, Route { to: copy.to, ..route }, event.clone());
                    }
                    if route == Route::order(route.query)
                        && matches!(event, Event::Data { .. })
                        && !self.streams.is_known(route)
                    {
                        self.orders.push((route, from));
                        self.wake_task();
                    }
                    self.streams.on_event(from, route, event);
                }
                Notice::Connected(peer) => self.network.note_connected(self.id, peer),
                Notice::Failed(peer, failure) => {
                    let error = self.network.note_failure(self.id, peer, failure);
                    self.streams.fail_peers(|other| other == peer, &error);
                }
            }
        }
    }

    fn receive(&mut self) {
        let now = Instant::now();
        self.unread = self.driver.receive(&mut |packet, path| self.node.on_packet(packet, path, now));
        self.read_notices();
    }

    fn send(&mut self) {
        while let Some((to, record)) = self.streams.outbox.pop_front() {
            self.post(to, record, Lane::Control);
        }
        self.to_wake.drain(..).for_each(|index| self.neighbours[&index].wake());
        let now = Instant::now();
        self.driver.send(&mut |buffer| self.node.poll_transmit(buffer, now));
    }

    /// Has the endpoint's task send what is queued, once the caller waits.
    pub fn send_later(&mut self) {
        if !self.streams.outbox.is_empty() || !self.to_wake.is_empty() || self.node.wants_transmit() {
            self.wake_task();
        }
    }

    /// Does the endpoint's work in the caller's task. The socket is read only `with_network`.
    pub fn work_now(&mut self, with_network: bool) {
        self.read_mail();
        if with_network {
            self.receive();
        }
        self.send();
        let timer_is_late = self.node.next_timer().is_some_and(|deadline| deadline < self.timer.deadline());
        if self.unread || timer_is_late || self.node.wants_transmit() || self.driver.has_work() {
            self.wake_task();
        }
    }

    fn wake_task(&mut self) {
        if let Some(task) = self.task.take() {
            task.wake();
        }
    }

    /// One round of the endpoint's task. Ready if there is more to do at once.
    fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        while let Poll::Ready(mail) = self.mailbox.poll_recv(cx) {
            self.on_mail(mail);
        }
        if self.unread || self.driver.poll_ready(cx).is_ready() {
            self.receive();
        }
        self.run_timers();
        self.send();
        let deadline = self.node.next_timer().map_or(self.next_tick, |deadline| deadline.min(self.next_tick));
        if deadline != self.timer.deadline() {
            self.timer = sleep_until(deadline);
        }
        self.unread = self.unread || self.driver.poll_ready(cx).is_ready();
        if self.unread || !self.orders.is_empty() || self.timer.poll_unpin(cx).is_ready() {
            return Poll::Ready(());
        }
        self.task = Some(cx.waker().clone());
        Poll::Pending
    }

    fn run_timers(&mut self) {
        let now = Instant::now();
        self.node.on_time(now);
        if now < self.next_tick {
            return;
        }
        self.next_tick = now + TICK;
        self.streams.expire(now);
        let distant: Vec<NodeId> = self.streams.peers_in_use().filter(|peer| !self.is_near(*peer)).collect();
        self.node.tick(distant.into_iter());
        self.read_notices();
        let stats = self.stats();
        self.network.publish_stats(self.id.index, stats);
    }

    fn stats(&mut self) -> Stats {
        Stats { packets_bypassed: self.driver.packets_bypassed(), ..*self.node.stats() }
    }
}

fn host_is_down(name: &str) -> Error {
    Error::new(SqlState::CONNECTION_FAILURE, format!("the interconnect cannot reach {name}, which is down"))
}
