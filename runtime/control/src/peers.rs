//! Tells a process's interconnect where the hosts are. Each process resolves names for itself.

use std::net::SocketAddr;
use std::time::Duration;

use damson_interconnect::{Network, NodeId};
use damson_reactor::{Task, sleep, spawn_local, timeout};
use futures::future::join_all;

use crate::MASTER_NAME;
use crate::topology::{Host, Replica, Topology};

/// A topology waits this long for the addresses of all its hosts. Lookups that take longer go on behind it.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);
const LOOKUP_RETRY: Duration = Duration::from_secs(1);

/// The master has one endpoint.
pub const MASTER_NODE: NodeId = NodeId { host: NodeId::MASTER_HOST, index: 0 };

pub struct Peers {
    network: Network,
    /// Each host as it was last described, with the task that introduces it.
    known: Vec<Option<(Host, Task<()>)>>,
}

impl Peers {
    pub fn new(network: Network) -> Peers {
        Peers { network, known: Vec::new() }
    }

    /// For a host. The master's address is learnt from its packets, and its incarnation is its start count.
    pub fn with_master(network: Network, start_count: u64) -> Peers {
        let master = damson_interconnect::Host {
            name: MASTER_NAME.into(),
            incarnation: start_count,
            addresses: vec![],
        };
        network.set_host(NodeId::MASTER_HOST, master);
        Peers::new(network)
    }

    /// For the master: streams with a host that is down fail at once.
    pub async fn update(&mut self, topology: &Topology) {
        for (id, _) in (0..).zip(&topology.hosts).filter(|(_, host)| !host.up) {
            self.network.host_down(id);
        }
        self.introduce(topology).await;
    }

    /// For hosts, whose mirroring must outlive a master that restarts and at first knows of no host.
    pub async fn introduce(&mut self, topology: &Topology) {
        self.known.resize_with(topology.hosts.len(), || None);
        let mut lookups = Vec::new();
        for ((id, host), known) in (0..).zip(&topology.hosts).zip(&mut self.known) {
            if known.as_ref().is_none_or(|(described, _)| described != host) {
                let task = spawn_local(introduce_host(self.network.clone(), id, host.clone()));
                lookups.push(&mut known.insert((host.clone(), task)).1);
            }
        }
        timeout(LOOKUP_PATIENCE, join_all(lookups)).await;
    }
}

/// A name may resolve here later than it did on the master, and no new topology may ever come.
async fn introduce_host(network: Network, id: u16, host: Host) {
    if !host.up || host.ports.is_empty() {
        return;
    }
    let first = loop {
        let found = tokio::net::lookup_host(host.address.pair()).await;
        // IPv4 is preferred, as it is by a host that binds to a name.
        if let Some(first) = found.into_iter().flatten().min_by_key(SocketAddr::is_ipv6) {
            break first;
        }
        tracing::warn!(host = host.name, address = %host.address, "cannot resolve a host's address");
        sleep(LOOKUP_RETRY).await;
    };
    let addresses = host.ports.iter().map(|&port| SocketAddr::new(first.ip(), port)).collect();
    network.set_host(
        id,
        damson_interconnect::Host { name: host.name, incarnation: host.incarnation, addresses },
    );
}

impl Replica {
    pub fn node(&self) -> NodeId {
        NodeId { host: self.host.0, index: self.core }
    }
}
