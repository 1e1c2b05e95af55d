//! Tells a process's interconnect where the hosts are. Each process resolves names for itself.

use std::net::SocketAddr;
use std::time::Duration;

use damson_interconnect::{Network, NodeId};

use crate::MASTER_NAME;
use crate::topology::{Host, Replica, Topology};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

/// The master has one endpoint.
pub const MASTER_NODE: NodeId = NodeId { host: NodeId::MASTER_HOST, index: 0 };

pub struct Peers {
    network: Network,
    known: Vec<Option<Host>>,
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
        (0..)
            .zip(&topology.hosts)
            .filter(|(_, host)| !host.up)
            .for_each(|(id, _)| self.network.host_down(id));
        self.introduce(topology).await;
    }

    /// For hosts, whose mirroring must outlive a master that restarts and at first knows of no host.
    pub async fn introduce(&mut self, topology: &Topology) {
        self.known.resize(topology.hosts.len(), None);
        for (id, host) in (0..).zip(&topology.hosts) {
            if self.known[usize::from(id)].as_ref() == Some(host) {
                continue;
            }
            if host.up && !host.ports.is_empty() {
                let Some(first) = resolve(host).await else {
                    tracing::warn!(host = host.name, address = %host.address, "cannot resolve a host's address");
                    continue;
                };
                let addresses = host.ports.iter().map(|&port| SocketAddr::new(first.ip(), port)).collect();
                let (name, incarnation) = (host.name.clone(), host.incarnation);
                self.network.set_host(id, damson_interconnect::Host { name, incarnation, addresses });
            }
            self.known[usize::from(id)] = Some(host.clone());
        }
    }
}

/// Prefers IPv4, as a host does when it binds to a name.
async fn resolve(host: &Host) -> Option<SocketAddr> {
    let found = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host(host.address.pair())).await;
    found.ok()?.ok()?.min_by_key(SocketAddr::is_ipv6)
}

impl Replica {
    pub fn node(&self) -> NodeId {
        NodeId { host: self.host.0, index: self.core }
    }
}
