//! What a simulation does, and what goes wrong in it.

use std::ops::Range;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// Machine 0 is a master behind NAT. The others are hosts with one endpoint.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub machines: usize,
    pub gatherings: Vec<Gathering>,
    pub faults: Faults,
}

/// One receiver, with a stream from each of its senders.
#[derive(Clone, Debug)]
pub struct Gathering {
    pub receiver: usize,
    pub senders: Vec<usize>,
    /// The sizes of the messages of each stream.
    pub messages: Vec<usize>,
    pub opens_after: Duration,
    /// How long the receiver takes over each message.
    pub pause: Duration,
    /// The receiver leaves after this many messages.
    pub limit: Option<usize>,
}

/// Chances are for each packet.
#[derive(Clone, Debug)]
pub struct Faults {
    /// Of each machine's cable, in each direction.
    pub bytes_per_second: f64,
    /// The switch drops what its port to a machine cannot queue.
    pub port_queue_bytes: usize,
    pub delay: Duration,
    /// Each packet is delayed by up to this much more, which reorders them.
    pub jitter: Duration,
    pub loss: f64,
    pub duplication: f64,
    pub corruption: f64,
    /// Larger packets vanish.
    pub mtu: usize,
    pub mtu_change: Option<(Duration, usize)>,
    /// How long a core takes to get round to a packet. It then answers all that have come.
    pub wake_lag: Duration,
    /// The NAT gives the master a new port this often, and drops what comes to the old one.
    pub rebinding: Option<Duration>,
    /// Nothing reaches this machine for that time.
    pub outage: Option<(usize, Range<Duration>)>,
}

impl Default for Faults {
    /// A healthy 10 Gbit/s Ethernet.
    fn default() -> Faults {
        Faults {
            bytes_per_second: 1.25e9,
            port_queue_bytes: 1 << 20,
            delay: Duration::from_micros(50),
            jitter: Duration::ZERO,
            loss: 0.0,
            duplication: 0.0,
            corruption: 0.0,
            mtu: 1500,
            mtu_change: None,
            wake_lag: Duration::from_micros(40),
            rebinding: None,
            outage: None,
        }
    }
}

impl Gathering {
    pub fn new(receiver: usize, senders: Vec<usize>, messages: Vec<usize>) -> Gathering {
        Gathering {
            receiver,
            senders,
            messages,
            opens_after: Duration::ZERO,
            pause: Duration::ZERO,
            limit: None,
        }
    }
}

impl Scenario {
    /// Every segment sends `messages` to every other.
    pub fn shuffle(segments: usize, messages: &[usize]) -> Scenario {
        let others = |receiver| (1..=segments).filter(|sender| *sender != receiver).collect();
        let gatherings =
            (1..=segments).map(|receiver| Gathering::new(receiver, others(receiver), messages.to_vec()));
        Scenario {
            seed: 0,
            machines: segments + 1,
            gatherings: gatherings.collect(),
            faults: Faults::default(),
        }
    }

    /// Every segment but the first sends `messages` to the first.
    pub fn gather(segments: usize, messages: &[usize]) -> Scenario {
        let gathering = Gathering::new(1, (2..=segments).collect(), messages.to_vec());
        Scenario { seed: 0, machines: segments + 1, gatherings: vec![gathering], faults: Faults::default() }
    }

    /// A few streams under a random mix of every fault.
    pub fn random(seed: u64) -> Scenario {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let machines = rng.random_range(2..6);
        let gatherings = (0..rng.random_range(1..5)).map(|_| random_gathering(machines, rng)).collect();
        let outage_starts = millis(&[0, 1, 3, 20], rng);
        let outage = outage_starts..outage_starts + millis(&[5, 300, 3000, 8100, 12_000], rng);
        let faults = Faults {
            bytes_per_second: pick(&[12.5e6, 125e6, 1.25e9], rng),
            port_queue_bytes: pick(&[40 << 10, 256 << 10, 1 << 20], rng),
            delay: Duration::from_micros(pick(&[10, 100, 2000, 30_000], rng)),
            jitter: Duration::from_micros(pick(&[0, 0, 20, 1000], rng)),
            loss: pick(&[0.0, 0.01, 0.05, 0.2], rng),
            duplication: pick(&[0.0, 0.1], rng),
            corruption: pick(&[0.0, 0.02], rng),
            mtu: pick(&[1280, 1300, 1500, 9000, 65_536], rng),
            mtu_change: rng
                .random_bool(0.3)
                .then(|| (millis(&[1, 5, 50], rng), pick(&[1280, 1400, 9000], rng))),
            wake_lag: Duration::from_micros(pick(&[10, 40, 4000], rng)),
            rebinding: rng.random_bool(0.3).then(|| millis(&[610, 1130], rng)),
            outage: rng.random_bool(0.3).then(|| (rng.random_range(0..machines), outage)),
        };
        Scenario { seed, machines, gatherings, faults }
    }

    /// Whether streams may fail.
    pub(super) fn has_long_outage(&self) -> bool {
        self.faults.outage.as_ref().is_some_and(|(_, time)| time.end - time.start > Duration::from_secs(4))
    }
}

fn random_gathering(machines: usize, rng: &mut SmallRng) -> Gathering {
    let receiver = rng.random_range(0..machines);
    let senders = (0..machines).filter(|sender| *sender != receiver && rng.random_bool(0.7)).collect();
    let largest = pick(&[10, 3000, 3000, 40_000, 300_000], rng);
    let messages: Vec<usize> = (0..rng.random_range(0..8)).map(|_| rng.random_range(0..largest)).collect();
    Gathering {
        opens_after: millis(&[0, 0, 0, 10, 9000], rng),
        pause: millis(&[0, 0, 0, 2, 600], rng),
        limit: rng.random_bool(0.2).then(|| rng.random_range(0..4)),
        ..Gathering::new(receiver, senders, messages)
    }
}

fn pick<T: Copy>(choices: &[T], rng: &mut SmallRng) -> T {
    *choices.choose(rng).expect("there are choices")
}

fn millis(choices: &[u64], rng: &mut SmallRng) -> Duration {
    Duration::from_millis(pick(choices, rng))
}
