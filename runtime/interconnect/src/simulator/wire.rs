//! The simulated network: one switch with a queue on each port, a NAT before the master, and the faults.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::{Agenda, Faults, Happening, Scenario};

const IP_AND_UDP_HEADERS: usize = 28;
const HOST_PORT: u16 = 6000;
/// What a machine queues for its own cable before its socket is full.
const SEND_QUEUE_BYTES: usize = 128 << 10;

pub(super) struct Wire {
    faults: Faults,
    rng: SmallRng,
    start: Instant,
    /// For each machine, until when its cable is busy outwards and inwards.
    sending_until: Vec<Instant>,
    receiving_until: Vec<Instant>,
}

pub(super) fn host_address(machine: usize) -> SocketAddr {
    (Ipv4Addr::from_bits(machine as u32), HOST_PORT).into()
}

impl Wire {
    pub fn new(scenario: &Scenario, start: Instant) -> Wire {
        let idle = vec![start; scenario.machines];
        let rng = SmallRng::seed_from_u64(!scenario.seed);
        Wire {
            faults: scenario.faults.clone(),
            rng,
            start,
            sending_until: idle.clone(),
            receiving_until: idle,
        }
    }

    fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_secs_f64(bytes as f64 / self.faults.bytes_per_second)
    }

    fn address(&self, machine: usize, now: Instant) -> SocketAddr {
        let mut address = host_address(machine);
        if let (0, Some(period)) = (machine, self.faults.rebinding) {
            address.set_port(HOST_PORT + (now - self.start).div_duration_f64(period) as u16);
        }
        address
    }

    /// When the machine's socket will have room, if not now.
    pub fn full_until(&self, machine: usize, now: Instant) -> Option<Instant> {
        let queue = self.time_for(SEND_QUEUE_BYTES);
        (self.sending_until[machine] > now + queue).then(|| self.sending_until[machine] - queue / 2)
    }

    pub fn send(&mut self, from: usize, to: SocketAddr, packet: &[u8], now: Instant, agenda: &mut Agenda) {
        let IpAddr::V4(ip) = to.ip() else { unreachable!("the simulated network has only IPv4") };
        let (receiver, size) = (ip.to_bits() as usize, packet.len() + IP_AND_UDP_HEADERS);
        let on_cable = self.time_for(size);
        self.sending_until[from] = self.sending_until[from].max(now) + on_cable;
        // The port's queue is worked out as of now, since packets must be put through it in order of time.
        let queued = self.receiving_until[receiver].saturating_duration_since(now);
        let waited = self.sending_until[from] - now;
        let overflows = queued.saturating_sub(waited) > self.time_for(self.faults.port_queue_bytes);
        if overflows || to != self.address(receiver, now) || self.is_lost(receiver, size, now - self.start) {
            return;
        }
        self.receiving_until[receiver] = now + queued + on_cable;
        for _ in 0..=usize::from(self.rng.random_bool(self.faults.duplication)) {
            let mut packet = packet.to_vec();
            if self.rng.random_bool(self.faults.corruption) {
                self.damage(&mut packet);
            }
            let delay = waited.max(queued + on_cable)
                + self.faults.delay
                + self.faults.jitter.mul_f64(self.rng.random());
            agenda.add(now + delay, receiver, Happening::Arrival { from: self.address(from, now), packet });
        }
    }

    fn is_lost(&mut self, receiver: usize, size: usize, time: Duration) -> bool {
        let mtu =
            self.faults.mtu_change.filter(|(at, _)| time >= *at).map_or(self.faults.mtu, |(_, mtu)| mtu);
        let is_cut = self
            .faults
            .outage
            .as_ref()
            .is_some_and(|(machine, during)| *machine == receiver && during.contains(&time));
        size > mtu || is_cut || self.rng.random_bool(self.faults.loss)
    }

    fn damage(&mut self, packet: &mut Vec<u8>) {
        let at = self.rng.random_range(0..packet.len());
        match self.rng.random_range(0..3) {
            0 => packet.truncate(at),
            1 => packet[at % 12] ^= 1 << self.rng.random_range(0..8),
            _ => packet[at] ^= 1 << self.rng.random_range(0..8),
        }
    }
}
