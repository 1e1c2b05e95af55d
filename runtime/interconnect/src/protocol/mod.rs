//! Reliable, ordered, sealed links over datagrams, as a state machine with no socket and no clock.
//!
//! The owner feeds a [`Node`] with records to send, packets that arrived and the time. It takes from it datagrams
//! to send, the time of its next timer, and [`Notice`]s.

mod congestion;
mod handshake;
mod link;
mod mtu;
mod outbox;
mod packet;
mod reassembly;
mod recovery;
mod seal;
mod session;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::address::Path;
use crate::record::Record;
use crate::{NodeId, Stats};
use handshake::{Hello, Identity};
use link::Link;
pub(crate) use outbox::Lane;
pub use session::PathReport;

/// How often links check on their peers.
pub(crate) const TICK: Duration = Duration::from_millis(250);
/// A peer that is needed and makes no progress for this many ticks has failed. Ticks are counted, not time, so
/// that an endpoint that was itself stalled blames nobody.
pub(crate) const PATIENCE_TICKS: u32 = 32;

/// The most that one `Transmit` holds: the kernel's limits on a segmented send.
pub(crate) const MAX_TRANSMIT_BYTES: usize = 65_000;
pub(crate) const MAX_TRANSMIT_PACKETS: usize = 64;

/// The span over which links that send to us are counted, to divide the receive buffer among them.
const CENSUS_PERIOD: Duration = Duration::from_millis(20);

/// Packets for one path, back to back. All have `packet_size` bytes, except that the last may be shorter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transmit {
    pub path: Path,
    pub length: usize,
    pub packet_size: usize,
}

#[derive(Debug)]
pub(crate) enum Notice {
    Record(NodeId, Record),
    Connected(NodeId),
    /// Records to and from the peer may have been lost. The link tries to connect again by itself.
    Failed(NodeId, Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// Nothing came back from the address, if we have one.
    Unreachable(Option<SocketAddr>),
    /// It used to answer.
    Silent(SocketAddr),
    /// It answers, but full packets do not reach it.
    Stalled(SocketAddr),
    /// It has restarted, or given up on us.
    Reset,
    Malformed,
}

/// What all links of a node use.
struct Shared {
    identity: Identity,
    notices: VecDeque<Notice>,
    stats: Stats,
    census: Census,
}

/// Divides the bytes that may be on their way to us among the links that are sending, so that many senders
/// cannot overrun one receiver.
struct Census {
    receive_buffer: usize,
    period: u64,
    period_ends: Instant,
    senders: [usize; 2],
}

impl Census {
    /// `counted_in` is the period in which this link was last counted.
    fn count(&mut self, counted_in: &mut u64, now: Instant) {
        if now >= self.period_ends {
            self.senders = [0, self.senders[0]];
            (self.period, self.period_ends) = (self.period + 1, now + CENSUS_PERIOD);
        }
        self.senders[0] += usize::from(*counted_in != self.period);
        *counted_in = self.period;
    }

    fn share(&self) -> usize {
        self.receive_buffer / self.senders[0].max(self.senders[1]).max(1)
    }
}

/// What is known of another process.
pub(crate) struct Peer {
    pub incarnation: u64,
    /// By index. Empty for a process that opens its own flows.
    pub addresses: Vec<SocketAddr>,
}

pub(crate) struct Settings<'a> {
    pub id: NodeId,
    pub secret: &'a [u8],
    pub incarnation: u64,
    /// Fresh and random.
    pub seed: [u8; 32],
    /// The bytes that can wait for us in the network and the socket.
    pub receive_buffer: usize,
}

/// The links of one endpoint.
pub(crate) struct Node {
    shared: Shared,
    peers: HashMap<u16, Peer>,
    /// Ordered, so that a simulation repeats exactly.
    links: BTreeMap<NodeId, Box<Link>>,
    /// Links that may have something to send. They go in random order: in a fixed one, all the senders of a
    /// shuffle would aim at the same receiver at once.
    ready: Vec<NodeId>,
    rng: SmallRng,
    timers: BinaryHeap<Reverse<(Instant, NodeId)>>,
}

impl Node {
    pub fn new(settings: Settings, now: Instant) -> Node {
        let census =
            Census { receive_buffer: settings.receive_buffer, period: 0, period_ends: now, senders: [0; 2] };
        let mut shared = Shared {
            identity: Identity::new(&settings),
            notices: VecDeque::new(),
            stats: Stats::default(),
            census,
        };
        let rng = SmallRng::seed_from_u64(shared.identity.fresh_offer().0 as u64);
        Node {
            shared,
            peers: HashMap::default(),
            links: BTreeMap::new(),
            ready: Vec::new(),
            rng,
            timers: BinaryHeap::new(),
        }
    }

    /// Links to an earlier incarnation of the host fail. The master connects at once: others cannot reach it first.
    pub fn set_peer(&mut self, host: u16, peer: Peer) {
        for (id, link) in self.links.range_mut(NodeId { host, index: 0 }..=NodeId { host, index: u16::MAX }) {
            link.configure(
                peer.addresses.get(usize::from(id.index)).copied(),
                peer.incarnation,
                &mut self.shared,
            );
            link.enqueue(&mut self.ready);
        }
        let count = peer.addresses.len() as u16;
        self.peers.insert(host, peer);
        if self.shared.identity.id.host == NodeId::MASTER_HOST && host != NodeId::MASTER_HOST {
            (0..count).for_each(|index| self.with_link(NodeId { host, index }, |link, _| link.keep_alive()));
        }
    }

    /// Drops the links to a host, with what they hold.
    pub fn remove_peer(&mut self, host: u16) {
        self.peers.remove(&host);
        for (_, link) in self.links.range_mut(NodeId { host, index: 0 }..=NodeId { host, index: u16::MAX }) {
            link.retire(&mut self.shared);
        }
    }

    fn with_link(&mut self, id: NodeId, work: impl FnOnce(&mut Link, &mut Shared)) {
        let link = self.links.entry(id).or_insert_with(|| {
            let address = self.peers.get(&id.host).and_then(|peer| peer.addresses.get(usize::from(id.index)));
            Box::new(Link::new(id, address.copied(), &mut self.shared))
        });
        work(link, &mut self.shared);
        link.enqueue(&mut self.ready);
    }

    pub fn send(&mut self, to: NodeId, record: Record, lane: Lane) {
        self.with_link(to, |link, _| link.push(record, lane));
    }

    pub fn on_packet(&mut self, packet: &mut [u8], path: Path, now: Instant) {
        self.shared.stats.packets_received += 1;
        self.shared.stats.bytes_received += packet.len() as u64;
        let accepted = match packet::header(packet) {
            Some((_, packet::HELLO_NUMBER)) => self.on_hello(packet, path, now),
            Some((from, number)) => self.links.get_mut(&from).is_some_and(|link| {
                link.enqueue(&mut self.ready);
                link.on_sealed(number, packet, path, now, &mut self.shared)
            }),
            None => false,
        };
        self.shared.stats.packets_rejected += u64::from(!accepted);
    }

    fn on_hello(&mut self, packet: &[u8], path: Path, now: Instant) -> bool {
        let Some(hello) = Hello::open(packet, &self.shared.identity) else { return false };
        // This fences a process that has been replaced. One that we have not been told of yet will try again.
        if self.peers.get(&hello.from.host).is_none_or(|peer| peer.incarnation != hello.incarnation) {
            return false;
        }
        self.with_link(hello.from, |link, shared| link.on_hello(&hello, path, now, shared));
        true
    }

    /// Fills `buffer`, of `MAX_TRANSMIT_BYTES`, with the next packets to send. Call it until it has none.
    pub fn poll_transmit(&mut self, buffer: &mut [u8], now: Instant) -> Option<Transmit> {
        while !self.ready.is_empty() {
            let id = self.ready.swap_remove(self.rng.random_range(0..self.ready.len()));
            let link = self.links.get_mut(&id).expect("links are never removed");
            if let Some(transmit) = link.poll_transmit(buffer, now, &mut self.shared) {
                self.ready.push(id);
                self.shared.stats.packets_sent += transmit.length.div_ceil(transmit.packet_size) as u64;
                self.shared.stats.bytes_sent += transmit.length as u64;
                return Some(transmit);
            }
            self.timers.extend(link.rest().map(|deadline| Reverse((deadline, id))));
        }
        None
    }

    pub fn wants_transmit(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.peek().map(|timer| timer.0.0)
    }

    pub fn on_time(&mut self, now: Instant) {
        while let Some(&Reverse((deadline, id))) = self.timers.peek().filter(|timer| timer.0.0 <= now) {
            self.timers.pop();
            self.with_link(id, |link, _| link.on_timer(deadline, now));
        }
    }

    /// Call this every `TICK`, with the peers that streams depend on.
    pub fn tick(&mut self, in_use: impl Iterator<Item = NodeId>) {
        in_use.for_each(|id| self.with_link(id, |link, _| link.mark_in_use()));
        for link in self.links.values_mut() {
            if link.tick(&mut self.shared) {
                link.enqueue(&mut self.ready);
            }
        }
    }

    pub fn next_notice(&mut self) -> Option<Notice> {
        self.shared.notices.pop_front()
    }

    /// Whether the network, and not a processor, limits what we send to `peer`.
    pub fn is_slow(&self, peer: NodeId) -> bool {
        self.links.get(&peer).is_some_and(|link| link.is_slow())
    }

    pub fn report(&self, peer: NodeId) -> Option<PathReport> {
        self.links.get(&peer)?.report()
    }

    pub fn stats(&mut self) -> &mut Stats {
        &mut self.shared.stats
    }

    /// The bytes of records that are queued, unacknowledged or partly received.
    pub fn held_bytes(&self) -> u64 {
        self.links.values().map(|link| link.held_bytes()).sum()
    }
}
