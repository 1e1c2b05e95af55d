//! Failover under seeded faults: the real state machine, and hosts that follow the rules of mirroring.
//!
//! Hosts and the master crash, pause and lose contact, disks are lost, and every message may be late. Whenever a
//! primary is up, it must have every acknowledged write. `DAMSON_SEEDS` sets the number of runs.

use std::collections::{BTreeSet, VecDeque};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::message::Usage;
use crate::topology::Epoch;

const ONLY: SegmentId = SegmentId(0);
const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
struct SimulatedHost {
    running: bool,
    /// It can reach nobody.
    cut_off: bool,
    incarnation: u64,
    connected: bool,
    inbox: VecDeque<Segment>,
    outbox: VecDeque<HostStatus>,
    known: Option<Segment>,
    state: Option<(Epoch, ReplicaState)>,
    /// The epoch and round of its session with the other copy.
    session: Option<(Epoch, u64)>,
    writes: BTreeSet<u32>,
    whole: bool,
}

struct World {
    random: SmallRng,
    now: Instant,
    master: Failover,
    recorded: Topology,
    hosts: [SimulatedHost; 2],
    acknowledged: BTreeSet<u32>,
    attempts: u32,
}

impl World {
    fn new(seed: u64) -> World {
        let mut recorded = Topology::new(&ClusterConfig::local(5432, 2, 1, true, None).unwrap());
        recorded.hosts.iter_mut().for_each(|host| host.address.port = 1);
        let (now, random) = (Instant::now(), SmallRng::seed_from_u64(seed));
        let master = Failover::new(recorded.clone(), now);
        World {
            random,
            now,
            master,
            recorded,
            hosts: Default::default(),
            acknowledged: BTreeSet::new(),
            attempts: 0,
        }
    }

    fn segment(&self) -> &Segment {
        self.master.topology().segment(ONLY)
    }

    fn step(&mut self) {
        let at = self.random.random_range(0..2);
        match self.random.random_range(0..8) {
            0 => self.connect(at),
            1 => self.hear(at),
            2 => self.tell(at),
            3 => self.act(at),
            4 => self.report(at),
            5 => self.write(at),
            6 => self.now += TICK,
            _ => self.decide(),
        }
    }

    fn inject_fault(&mut self) {
        let at = self.random.random_range(0..2);
        match self.random.random_range(0..9) {
            0 => self.crash(at),
            1 => self.hosts[at].cut_off = true,
            2 => self.disconnect(at),
            3 => self.hosts[at].session = None,
            4 => self.restart_master(),
            5 => drop(self.master.rebalance(ONLY)),
            6 => self.lose_disk(at),
            _ => self.heal(at),
        }
    }

    fn crash(&mut self, at: usize) {
        let host = std::mem::take(&mut self.hosts[at]);
        let SimulatedHost { incarnation, writes, whole, connected, .. } = host;
        self.hosts[at] = SimulatedHost { incarnation, writes, whole, connected, ..Default::default() };
        self.disconnect(at);
    }

    /// Only when the other copy is one that the master may use.
    fn lose_disk(&mut self, at: usize) {
        let segment = self.segment();
        if self.hosts[1 - at].whole
            && usize::from(segment.primary.host.0) != at
            && self.recorded.segment(ONLY).primary.host == segment.primary.host
            || segment.in_sync && self.hosts.iter().all(|host| host.whole) && self.is_settled()
        {
            self.crash(at);
            (self.hosts[at].writes, self.hosts[at].whole) = (BTreeSet::new(), false);
        }
    }

    fn heal(&mut self, at: usize) {
        let host = &mut self.hosts[at];
        host.incarnation += u64::from(!host.running);
        (host.running, host.cut_off) = (true, false);
    }

    fn restart_master(&mut self) {
        (0..2).for_each(|at| self.disconnect(at));
        self.master = Failover::new(self.recorded.clone(), self.now);
    }

    fn disconnect(&mut self, at: usize) {
        let host = &mut self.hosts[at];
        (host.connected, host.inbox, host.outbox) = (false, VecDeque::new(), VecDeque::new());
        self.now += Duration::from_micros(1);
        self.master.on_down(HostId(at as u16), "lost".into(), self.now);
    }

    fn connect(&mut self, at: usize) {
        let host = &mut self.hosts[at];
        if host.connected && host.cut_off {
            self.disconnect(at);
        } else if host.running && !host.cut_off && !host.connected {
            host.connected = true;
            host.inbox.push_back(self.recorded.segment(ONLY).clone());
            let welcome =
                Welcome { pid: 1, driver: String::new(), incarnation: host.incarnation, control_port: 1 };
            self.master.on_up(HostId(at as u16), Address::loopback(1), welcome, self.now);
        }
    }

    fn decide(&mut self) {
        self.master.decide(self.now);
        if self.recorded != *self.master.topology() {
            self.recorded = self.master.topology().clone();
            for host in self.hosts.iter_mut().filter(|host| host.connected) {
                host.inbox.push_back(self.recorded.segment(ONLY).clone());
            }
        }
        let primary = &self.recorded.segment(ONLY).primary;
        let host = &self.hosts[usize::from(primary.host.0)];
        assert!(!primary.up || host.writes.is_superset(&self.acknowledged), "a primary lacks a write");
    }

    fn hear(&mut self, at: usize) {
        if let Some(status) = self.hosts[at].outbox.pop_front() {
            self.master.on_status(HostId(at as u16), status, self.now);
        }
    }

    fn tell(&mut self, at: usize) {
        let host = &mut self.hosts[at];
        if !host.cut_off {
            host.known = host.inbox.pop_front().or(host.known.take());
        }
    }

    fn report(&mut self, at: usize) {
        let host = &mut self.hosts[at];
        let status = |(epoch, state)| ReplicaStatus {
            segment: ONLY,
            epoch,
            state,
            core: 0,
            directory: String::new(),
            usage: Usage::default(),
        };
        if host.connected && !host.cut_off && host.outbox.len() < 3 {
            let replicas = host.state.clone().map(status).into_iter().collect();
            host.outbox.push_back(HostStatus { ports: vec![1], replicas });
        }
    }

    /// One step of a copy, under the topology that it knows.
    fn act(&mut self, at: usize) {
        let linked = self.is_linked();
        let [host, other] = self.hosts.get_disjoint_mut([at, 1 - at]).unwrap();
        let Some(known) = host.known.clone().filter(|known| known.epoch > Epoch(0)) else { return };
        let (round, this_session) = (known.sync_round, Some((known.epoch, known.sync_round)));
        let state = host.state.take().filter(|(epoch, _)| *epoch == known.epoch).map(|(_, state)| state);
        if host.session != this_session {
            host.session = None;
        }
        let next = match state {
            _ if usize::from(known.primary.host.0) != at => ReplicaState::Mirror { whole: host.whole },
            _ if known.incarnation != host.incarnation => ReplicaState::Opening,
            None if known.created && !host.whole => ReplicaState::Failed("it is empty".into()),
            None => {
                host.whole = true;
                ReplicaState::Primary(if known.in_sync {
                    Shipping::Broken { round }
                } else {
                    Shipping::Alone
                })
            }
            Some(ReplicaState::Primary(shipping)) => {
                ReplicaState::Primary(ship(shipping, &known, linked, host, other))
            }
            Some(state) => state,
        };
        host.state = Some((known.epoch, next));
    }

    fn is_linked(&self) -> bool {
        let [a, b] = &self.hosts;
        a.session.is_some() && a.session == b.session && !a.cut_off && !b.cut_off
    }

    /// The master writes through the primary that is up. Any other host that thinks itself primary writes too,
    /// as its compaction would, but nobody hears it.
    fn write(&mut self, at: usize) {
        let Some((epoch, ReplicaState::Primary(shipping))) = self.hosts[at].state.clone() else { return };
        self.attempts += 1;
        let linked = self.is_linked();
        self.hosts[at].writes.insert(self.attempts);
        // A stream has no gaps: it delivers each write, or ends.
        match linked {
            true => _ = self.hosts[1 - at].writes.insert(self.attempts),
            false => self.hosts[at].session = None,
        }
        let durable = linked || matches!(shipping, Shipping::Alone | Shipping::Resynchronising { .. });
        let segment = self.recorded.segment(ONLY);
        if durable && segment.primary.up && segment.epoch == epoch && self.hosts[at].connected {
            self.acknowledged.insert(self.attempts);
        }
    }

    fn is_settled(&self) -> bool {
        let segment = self.segment();
        let shipping = ReplicaState::Primary(Shipping::InSync { round: segment.sync_round });
        let primary = &self.hosts[usize::from(segment.primary.host.0)];
        segment.in_sync
            && segment.primary.up
            && self.is_linked()
            && primary.state == Some((segment.epoch, shipping))
    }

    fn settle(&mut self) {
        (0..2).for_each(|at| self.heal(at));
        for _ in 0..20_000 {
            self.step();
            if self.is_settled() {
                return assert_eq!(self.hosts[0].writes, self.hosts[1].writes);
            }
        }
        panic!("it never recovered: {:?}", self.segment());
    }
}

fn ship(
    shipping: Shipping,
    known: &Segment,
    linked: bool,
    host: &mut SimulatedHost,
    mirror: &mut SimulatedHost,
) -> Shipping {
    let now = known.sync_round;
    match shipping {
        Shipping::Resynchronising { round, .. } | Shipping::InSync { round } | Shipping::Broken { round }
            if round != now =>
        {
            Shipping::Alone
        }
        Shipping::Alone => {
            let agrees = |theirs: &Segment| {
                (theirs.epoch, theirs.sync_round, theirs.in_sync) == (known.epoch, now, false)
            };
            if !mirror.known.as_ref().is_some_and(agrees) || host.cut_off || mirror.cut_off {
                return Shipping::Alone;
            }
            (host.session, mirror.session) = (Some((known.epoch, now)), Some((known.epoch, now)));
            (mirror.whole, mirror.writes) = (false, BTreeSet::new());
            Shipping::Resynchronising { round: now, copied_bytes: 0, total_bytes: 0 }
        }
        Shipping::Resynchronising { .. } if linked => {
            (mirror.whole, mirror.writes) = (true, host.writes.clone());
            Shipping::InSync { round: now }
        }
        Shipping::InSync { .. } if linked => shipping,
        _ => {
            host.session = None;
            Shipping::Broken { round: now }
        }
    }
}

#[test]
fn no_acknowledged_write_is_lost_and_the_cluster_recovers() {
    let seeds = std::env::var("DAMSON_SEEDS").map_or(200, |seeds| seeds.parse().unwrap());
    let mut epochs = 0;
    for seed in 0..seeds {
        let run = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            world.settle();
            for _ in 0..60 {
                world.inject_fault();
                (0..world.random.random_range(0..150)).for_each(|_| world.step());
            }
            world.settle();
            assert!(!world.acknowledged.is_empty());
            world.segment().epoch.0
        });
        epochs += run.unwrap_or_else(|_| panic!("seed {seed} failed"));
    }
    assert!(epochs > 3 * seeds, "the faults caused few failovers");
}

fn run(world: &mut World) {
    (0..3000).for_each(|_| world.step());
}

#[test]
fn a_mirror_in_sync_takes_over_and_a_stale_one_does_not() {
    let mut world = World::new(1);
    world.settle();
    world.crash(0);
    run(&mut world);
    assert!(world.segment().primary.up && world.segment().primary.host == HostId(1));
    world.crash(1);
    world.heal(0);
    run(&mut world);
    assert!(!world.segment().primary.up && world.segment().primary.host == HostId(1));
    world.settle();
    assert!(world.master.rebalance(ONLY));
    world.settle();
    assert_eq!(world.segment().primary.host, HostId(0));
}

#[test]
fn a_master_that_was_cut_off_changes_nothing() {
    let mut world = World::new(1);
    world.settle();
    let before = (world.segment().epoch, world.segment().sync_round);
    world.hosts.iter_mut().for_each(|host| host.cut_off = true);
    (0..2).for_each(|at| world.hosts[at].outbox.clear());
    for at in 0..2 {
        world.disconnect(at);
        world.decide();
    }
    world.now += START_GRACE * 2;
    for at in [1, 0] {
        world.heal(at);
        world.connect(at);
        world.report(at);
        world.hear(at);
        world.decide();
    }
    assert_eq!((world.segment().epoch, world.segment().sync_round), before);
    assert!(world.is_settled());
}
