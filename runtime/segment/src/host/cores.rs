//! Starts the cores, and deals the copies of segments among them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use damson_control::topology::{HostId, Topology};
use damson_interconnect::{Config, Network};
use damson_reactor::{Address, mailbox, spawn_core};
use damson_types::ids::SegmentId;
use damson_types::{Error, Result};

use super::{cannot_listen, machine};
use crate::core::{self, Caller, Order, Shared};

/// All that was acknowledged is durable, so the process need not wait longer than this for a busy core.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

pub struct Cores {
    shared: Arc<Shared>,
    /// With the configured port, which may be 0.
    address: SocketAddr,
    cpus: Vec<usize>,
    network: Option<Network>,
    threads: Vec<CoreThread>,
    /// A copy stays on its core for the life of the process.
    placed: BTreeMap<SegmentId, usize>,
}

struct CoreThread {
    orders: Address<Order>,
    port: u16,
    thread: JoinHandle<()>,
}

impl Cores {
    /// Checks at once what it will need when the master calls.
    pub fn new(shared: Arc<Shared>, address: SocketAddr) -> Result<Cores> {
        let cpus = machine::cpus(&shared.process)?;
        let cores = Cores { shared, address, cpus, network: None, threads: vec![], placed: BTreeMap::new() };
        for index in 0..cores.wanted(cores.shared.process.host()?.segments.into()) {
            let address = cores.udp_address(index);
            std::net::UdpSocket::bind(address).map_err(|error| cannot_listen("UDP", address, error))?;
        }
        Ok(cores)
    }

    /// The host learns its number, which the interconnect needs, from its first topology.
    pub fn network(&mut self, topology: &Topology) -> Result<Network> {
        let process = &self.shared.process;
        let config = Config {
            host: self.id(topology)?.0,
            name: process.name().into(),
            secret: process.credentials.secret()?.to_vec(),
            incarnation: self.shared.incarnation,
            force_udp: process.config.force_udp,
        };
        Ok(self.network.get_or_insert_with(|| Network::new(config)).clone())
    }

    pub fn apply(&mut self, topology: Topology) -> Result<()> {
        let host = self.id(&topology)?;
        let here = |&id: &SegmentId| topology.segment(id).replicas().any(|replica| replica.host == host);
        let (own, guests): (Vec<_>, Vec<_>) =
            topology.segment_ids().filter(here).partition(|&id| topology.segment(id).preferred == host);
        while self.threads.len() < self.wanted(own.len()) {
            self.start_core(host)?;
        }
        self.placed.retain(|id, _| here(id));
        for (turn, &id) in own.iter().enumerate().chain(guests.iter().enumerate()) {
            self.placed.entry(id).or_insert(turn % self.threads.len());
        }
        for (index, core) in self.threads.iter().enumerate() {
            let segments = self.placed.iter().filter(|&(_, &at)| at == index).map(|(&id, _)| id).collect();
            core.orders.send(Order::Hold { topology: topology.clone(), segments });
        }
        Ok(())
    }

    /// A caller for a segment that is not here is dropped.
    pub fn hand_over(&self, caller: Caller) {
        if let Some(&index) = self.placed.get(&caller.segment) {
            self.threads[index].orders.send(Order::Answer(caller));
        }
    }

    pub fn fence(&self) {
        self.threads.iter().for_each(|core| core.orders.send(Order::Fence));
    }

    pub fn ports(&self) -> Vec<u16> {
        self.threads.iter().map(|core| core.port).collect()
    }

    pub fn stop(&mut self) {
        self.threads.iter().for_each(|core| core.orders.send(Order::Stop));
        let started = Instant::now();
        while started.elapsed() < STOP_PATIENCE && !self.threads.iter().all(|core| core.thread.is_finished())
        {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn start_core(&mut self, host: HostId) -> Result<()> {
        let (index, shared) = (self.threads.len(), self.shared.clone());
        let network =
            self.network.as_ref().ok_or_else(|| Error::internal("the interconnect has not started"))?;
        let address = self.udp_address(index);
        let mut binding =
            network.bind(index as u16, address).map_err(|error| cannot_listen("UDP", address, error))?;
        if let Some(interface) = &shared.process.host()?.xdp {
            binding.bypass_kernel(interface)?;
        }
        let (port, (orders, inbox)) = (binding.address().port(), mailbox());
        let memory_bytes = machine::segment_memory(&shared.process)?;
        let setup = core::Setup { shared, host, index: index as u16, memory_bytes, binding, inbox };
        let thread = spawn_core(&format!("core {index}"), Some(self.cpus[index]), || core::run(setup))?;
        self.threads.push(CoreThread { orders, port, thread });
        Ok(())
    }

    fn wanted(&self, primaries: usize) -> usize {
        primaries.clamp(1, self.cpus.len())
    }

    fn udp_address(&self, index: usize) -> SocketAddr {
        let first = self.address.port();
        SocketAddr::new(self.address.ip(), if first == 0 { 0 } else { first.saturating_add(index as u16) })
    }

    fn id(&self, topology: &Topology) -> Result<HostId> {
        topology
            .host_named(self.shared.process.name())
            .ok_or_else(|| Error::internal("the topology lacks this host"))
    }
}
