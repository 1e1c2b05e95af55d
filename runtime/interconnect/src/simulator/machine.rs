//! A simulated endpoint, with its senders and receivers. They run only when their wakers say so, as tasks do.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use damson_types::ids::{QueryId, SegmentId, SliceId};
use damson_types::{Error, SqlState};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::wire::{Wire, host_address};
use super::{Agenda, Gathering, Happening, Outcome, Scenario};
use crate::address::Path;
use crate::protocol::{Lane, MAX_TRANSMIT_BYTES, Node, Notice, Peer, Settings, TICK};
use crate::record::{Encoded, End, Event, Payload, Record};
use crate::streams::{Item, ReaderId, Streams};
use crate::{NodeId, Route};

/// Messages are slices of one pool, at one of this many places.
const PLACES: usize = 4099;
/// Real timers are late by up to this much.
const TIMER_LAG: Duration = Duration::from_micros(500);
const SAMPLE_PERIOD: Duration = Duration::from_millis(2);

pub(super) struct Machine<'a> {
    scenario: &'a Scenario,
    number: usize,
    pool: Bytes,
    node: Node,
    streams: Streams,
    /// `None` once it is done.
    tasks: Vec<Option<(Job, Waker)>>,
    tasks_left: usize,
    woken: Arc<Mutex<Vec<usize>>>,
    sleepers: Vec<(Instant, usize)>,
    next_tick: Instant,
    next_sample: Instant,
    alarm: Option<Instant>,
    outcome: Outcome,
}

enum Job {
    Send { route: Route, sent: usize, cost: u64 },
    Read(Box<Reading>),
}

struct Reading {
    gathering: usize,
    id: Option<ReaderId>,
    not_before: Instant,
    /// By sending machine.
    counts: Vec<usize>,
}

struct TaskWaker(usize, Arc<Mutex<Vec<usize>>>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.lock().expect("there is one thread").push(self.0);
    }
}

fn node_id(machine: usize) -> NodeId {
    if machine == 0 { NodeId::master(0) } else { NodeId { host: machine as u16, index: 0 } }
}

fn sources(number: usize, gathering: &Gathering) -> Vec<(Route, NodeId)> {
    let (query, to) = (QueryId(number as u64), SegmentId(gathering.receiver as u16));
    let source = |&sender: &usize| {
        (Route { query, slice: SliceId(1), from: SegmentId(sender as u16), to }, node_id(sender))
    };
    gathering.senders.iter().map(source).collect()
}

impl<'a> Machine<'a> {
    pub fn all(scenario: &'a Scenario, start: Instant) -> Vec<Machine<'a>> {
        let mut rng = SmallRng::seed_from_u64(scenario.seed);
        let largest = scenario.gatherings.iter().flat_map(|gathering| &gathering.messages).max();
        let mut pool = vec![0; PLACES + largest.unwrap_or(&0)];
        rng.fill(&mut pool[..]);
        let pool = Bytes::from(pool);
        let mut machines: Vec<Machine> = (0..scenario.machines)
            .map(|number| Machine::new(scenario, number, pool.clone(), rng.random(), start))
            .collect();
        for (number, gathering) in scenario.gatherings.iter().enumerate() {
            let (not_before, counts) = (start + gathering.opens_after, vec![0; scenario.machines]);
            machines[gathering.receiver].streams.enter_query(QueryId(number as u64));
            machines[gathering.receiver].spawn(Job::Read(Box::new(Reading {
                gathering: number,
                id: None,
                not_before,
                counts,
            })));
            for (route, _) in sources(number, gathering) {
                let sender = &mut machines[usize::from(route.from.0)];
                sender.streams.open_sender(route, node_id(gathering.receiver));
                sender.spawn(Job::Send { route, sent: 0, cost: 0 });
            }
        }
        machines
    }

    fn new(
        scenario: &'a Scenario,
        number: usize,
        pool: Bytes,
        seed: [u8; 32],
        start: Instant,
    ) -> Machine<'a> {
        let receive_buffer = scenario.faults.port_queue_bytes.max(1 << 20);
        let mut node = Node::new(
            Settings { id: node_id(number), secret: b"simulated", incarnation: 1, seed, receive_buffer },
            start,
        );
        for other in (0..scenario.machines).filter(|other| *other != number) {
            let addresses = if other == 0 { Vec::new() } else { vec![host_address(other)] };
            node.set_peer(node_id(other).host, Peer { incarnation: 1, addresses });
        }
        Machine {
            scenario,
            number,
            pool,
            node,
            streams: Streams::default(),
            tasks: Vec::new(),
            tasks_left: 0,
            woken: Arc::default(),
            sleepers: Vec::new(),
            next_tick: start + TICK,
            next_sample: start,
            alarm: None,
            outcome: Outcome::default(),
        }
    }

    fn spawn(&mut self, job: Job) {
        let waker = Waker::from(Arc::new(TaskWaker(self.tasks.len(), self.woken.clone())));
        waker.wake_by_ref();
        self.tasks.push(Some((job, waker)));
        self.tasks_left += 1;
    }

    /// Where no link may fail, no stream may leave any state behind either.
    pub fn is_done(&self) -> bool {
        self.tasks_left == 0 && (self.streams.count() == 0 || self.scenario.has_long_outage())
    }

    pub fn add_to(&mut self, total: &mut Outcome) {
        total.bytes_read += self.outcome.bytes_read;
        total.readers_failed += self.outcome.readers_failed;
        total.peak_held_bytes = total.peak_held_bytes.max(self.outcome.peak_held_bytes);
        total.stats = total.stats + *self.node.stats();
    }

    pub fn step(
        &mut self,
        happening: Happening,
        now: Instant,
        wire: &mut Wire,
        agenda: &mut Agenda,
    ) -> Result<(), String> {
        match happening {
            Happening::Arrival { from, mut packet } => {
                self.node.on_packet(&mut packet, Path::new(from, None), now);
                self.set_alarm(now + self.scenario.faults.wake_lag, agenda);
                return Ok(());
            }
            Happening::Alarm if self.alarm.is_some_and(|alarm| alarm != now) => return Ok(()),
            Happening::Alarm => self.on_alarm(now),
        }
        self.read_notices()?;
        if now >= self.next_sample {
            let held = self.streams.held_bytes() + self.node.held_bytes();
            (self.outcome.peak_held_bytes, self.next_sample) =
                (self.outcome.peak_held_bytes.max(held), now + SAMPLE_PERIOD);
        }
        let woken = std::mem::take(&mut *self.woken.lock().expect("there is one thread"));
        woken.into_iter().try_for_each(|task| self.run_task(task, now))?;
        while let Some((to, record)) = self.streams.outbox.pop_front() {
            self.node.send(to, record, Lane::Control);
        }
        self.transmit(now, wire, agenda);

        let timer = self.node.next_timer().map(|deadline| deadline + TIMER_LAG);
        let alarms =
            self.sleepers.iter().map(|(at, _)| *at).chain(timer).chain(wire.full_until(self.number, now));
        self.set_alarm(alarms.fold(self.next_tick, Instant::min).max(now), agenda);
        Ok(())
    }

    fn set_alarm(&mut self, alarm: Instant, agenda: &mut Agenda) {
        if self.alarm.is_none_or(|set| alarm < set) {
            agenda.add(*self.alarm.insert(alarm), self.number, Happening::Alarm);
        }
    }

    fn on_alarm(&mut self, now: Instant) {
        self.alarm = None;
        self.node.on_time(now);
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.streams.expire(now);
            let mut in_use: Vec<NodeId> = self.streams.peers_in_use().collect();
            in_use.sort();
            self.node.tick(in_use.into_iter());
        }
        let due = self.sleepers.extract_if(.., |(at, _)| *at <= now).map(|(_, task)| task);
        self.woken.lock().expect("there is one thread").extend(due);
    }

    fn read_notices(&mut self) -> Result<(), String> {
        while let Some(notice) = self.node.next_notice() {
            match notice {
                Notice::Record(from, record) => self.streams.on_event(from, record.route, record.event),
                Notice::Connected(_) => {}
                Notice::Failed(peer, failure) if !self.scenario.has_long_outage() => {
                    return Err(format!(
                        "the link from machine {} to {peer:?} failed: {failure:?}",
                        self.number
                    ));
                }
                Notice::Failed(peer, _) => {
                    self.streams.fail_peers(
                        |other| other == peer,
                        &Error::new(SqlState::CONNECTION_FAILURE, "failed"),
                    );
                }
            }
        }
        Ok(())
    }

    fn transmit(&mut self, now: Instant, wire: &mut Wire, agenda: &mut Agenda) {
        thread_local!(static BUFFER: std::cell::RefCell<Vec<u8>> = vec![0; MAX_TRANSMIT_BYTES].into());
        BUFFER.with_borrow_mut(|buffer| {
            while wire.full_until(self.number, now).is_none()
                && let Some(transmit) = self.node.poll_transmit(buffer, now)
            {
                for packet in buffer[..transmit.length].chunks(transmit.packet_size) {
                    wire.send(self.number, transmit.path.remote, packet, now, agenda);
                }
            }
        });
    }

    fn run_task(&mut self, task: usize, now: Instant) -> Result<(), String> {
        let Some((mut job, waker)) = self.tasks[task].take() else { return Ok(()) };
        let cx = &mut Context::from_waker(&waker);
        let poll = match &mut job {
            Job::Send { route, sent, cost } => self.send(*route, sent, cost, cx),
            Job::Read(reading) => self.read(reading, task, now, cx)?,
        };
        match poll {
            Poll::Ready(()) => self.tasks_left -= 1,
            Poll::Pending => self.tasks[task] = Some((job, waker)),
        }
        Ok(())
    }

    fn message(&self, route: Route, position: usize) -> Option<Bytes> {
        let size = self.scenario.gatherings[route.query.0 as usize].messages.get(position)?;
        let place = (route.query.0 as usize * 613 + usize::from(route.from.0) * 97 + position) % PLACES;
        Some(self.pool.slice(place..place + size))
    }

    fn send(&mut self, route: Route, sent: &mut usize, total: &mut u64, cx: &mut Context) -> Poll<()> {
        let to = node_id(route.to.0.into());
        while let Some(bytes) = self.message(route, *sent)
            && std::task::ready!(self.streams.poll_credit(route, cx)) == Ok(true)
        {
            let cost = bytes.len() as u64 + 1;
            (*sent, *total) = (*sent + 1, self.streams.charge(route, cost));
            let payload = Payload::Encoded(Encoded { bytes, is_frame: false, is_compressed: false });
            self.node.send(to, Record::new(route, Event::Data { payload, cost }), Lane::after(*total));
        }
        let end = if self.streams.close_sender(route).is_ok() { End::Finished } else { End::Lost };
        self.node.send(to, Record::new(route, Event::End(end)), Lane::after(*total));
        Poll::Ready(())
    }

    fn read(
        &mut self,
        reading: &mut Reading,
        task: usize,
        now: Instant,
        cx: &mut Context,
    ) -> Result<Poll<()>, String> {
        let gathering = &self.scenario.gatherings[reading.gathering];
        let all = || sources(reading.gathering, gathering);
        loop {
            if now < reading.not_before {
                self.sleepers.push((reading.not_before, task));
                return Ok(Poll::Pending);
            }
            let id =
                *reading.id.get_or_insert_with(|| self.streams.open_reader(&all(), gathering.senders.len()));
            if gathering.limit.is_none_or(|limit| reading.counts.iter().sum::<usize>() < limit) {
                match self.streams.poll_read(id, cx) {
                    Poll::Pending => return Ok(Poll::Pending),
                    Poll::Ready(Ok(Some(item))) => {
                        self.check(item, &mut reading.counts)?;
                        reading.not_before = now + gathering.pause;
                        continue;
                    }
                    Poll::Ready(Ok(None))
                        if gathering
                            .senders
                            .iter()
                            .any(|sender| reading.counts[*sender] != gathering.messages.len()) =>
                    {
                        return Err(format!("gathering {} ended short", reading.gathering));
                    }
                    Poll::Ready(end) => self.outcome.readers_failed += usize::from(end.is_err()),
                }
            }
            self.streams.close_reader(id, &all());
            return Ok(Poll::Ready(()));
        }
    }

    fn check(&mut self, item: Item, counts: &mut [usize]) -> Result<(), String> {
        let count = &mut counts[usize::from(item.route.from.0)];
        match item.payload {
            Payload::Encoded(data) if self.message(item.route, *count).as_ref() == Some(&data.bytes) => {
                self.outcome.bytes_read += data.bytes.len() as u64;
                *count += 1;
                Ok(())
            }
            _ => Err(format!("message {count} of {:?} is wrong", item.route)),
        }
    }
}
