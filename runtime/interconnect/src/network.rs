//! What the endpoints of one process share: the secret, the other hosts, and each other's mailboxes.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::{Arc, Mutex, MutexGuard};

use damson_reactor::{Address, Mailbox, mailbox};
use damson_types::{Error, SqlState};

use crate::driver::{BoundSocket, Bypass, Program, cannot_bypass};
use crate::protocol::{Failure, PATIENCE_TICKS, TICK};
use crate::record::Event;
use crate::{Endpoint, NodeId, Route, Stats};

#[derive(Clone)]
pub struct Config {
    /// `NodeId::MASTER_HOST` on the master.
    pub host: u16,
    /// For error messages.
    pub name: String,
    pub secret: Vec<u8>,
    /// Differs at each start of the process.
    pub incarnation: u64,
    /// Sends packets between the cores of this host too.
    pub force_udp: bool,
}

/// Another process. Only the incarnation named here is let in.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Host {
    pub name: String,
    pub incarnation: u64,
    /// Of each endpoint, by index. Empty for the master, whose addresses are learned from its packets.
    pub addresses: Vec<SocketAddr>,
}

/// From one thread of a process to an endpoint.
pub(crate) enum Mail {
    Event { from: NodeId, route: Route, event: Event },
    Host(u16, Host),
    HostDown(u16),
}

#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    config: Config,
    directory: Mutex<Directory>,
}

#[derive(Default)]
struct Directory {
    hosts: BTreeMap<u16, Host>,
    endpoints: BTreeMap<u16, Local>,
    problems: BTreeMap<(NodeId, NodeId), String>,
    xdp_program: Option<Arc<Program>>,
}

struct Local {
    mail: Address<Mail>,
    address: SocketAddr,
    stats: Stats,
}

/// A bound socket, to be started on the thread that will use it.
pub struct Binding {
    pub(crate) network: Network,
    pub(crate) id: NodeId,
    pub(crate) socket: BoundSocket,
    pub(crate) mailbox: Mailbox<Mail>,
    pub(crate) bypass: Option<Bypass>,
}

impl Binding {
    pub fn address(&self) -> SocketAddr {
        self.socket.address
    }

    /// Has endpoint `n` use AF_XDP on queue `n` of the interface. A host's endpoints must have consecutive ports
    /// of one IPv4 address.
    pub fn bypass_kernel(&mut self, interface: &str) -> io::Result<()> {
        let address = match self.address() {
            SocketAddr::V4(address) if !address.ip().is_unspecified() => address,
            other => {
                return Err(io::Error::other(format!(
                    "AF_XDP needs the IPv4 address of {interface}, not {other}"
                )));
            }
        };
        let first = SocketAddrV4::new(*address.ip(), address.port().wrapping_sub(self.id.index));
        let attached = &mut self.network.directory().xdp_program;
        let program = match attached {
            Some(program) => program,
            None => attached.insert(Arc::new(Program::attach(interface, first).map_err(cannot_bypass)?)),
        };
        self.bypass = Some(Bypass { program: program.clone(), queue: self.id.index, address });
        Ok(())
    }

    /// Spawns the endpoint's task on this thread.
    pub fn start(self) -> io::Result<Endpoint> {
        Endpoint::start(self)
    }
}

impl Network {
    pub fn new(config: Config) -> Network {
        Network(Arc::new(Shared { config, directory: Mutex::default() }))
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    fn directory(&self) -> MutexGuard<'_, Directory> {
        self.0.directory.lock().expect("nothing panics while it holds the directory")
    }

    /// Binds this process's endpoint number `index`. Port 0 takes a free port.
    pub fn bind(&self, index: u16, address: SocketAddr) -> io::Result<Binding> {
        let (socket, (mail, mailbox)) = (BoundSocket::bind(address)?, mailbox());
        let mut directory = self.directory();
        directory.hosts.iter().for_each(|(number, host)| mail.send(Mail::Host(*number, host.clone())));
        directory.endpoints.insert(index, Local { mail, address: socket.address, stats: Stats::default() });
        if self.config().force_udp {
            let own = directory.own_host(self.config());
            directory.tell_all(|| Mail::Host(self.config().host, own.clone()));
        }
        Ok(Binding {
            network: self.clone(),
            id: NodeId { host: self.config().host, index },
            socket,
            mailbox,
            bypass: None,
        })
    }

    /// Introduces another process, or its new incarnation, which fails the streams of the old one.
    /// It takes effect before any stream that is opened afterwards.
    pub fn set_host(&self, number: u16, host: Host) {
        let mut directory = self.directory();
        if number != self.config().host && directory.hosts.get(&number) != Some(&host) {
            directory.tell_all(|| Mail::Host(number, host.clone()));
            directory.hosts.insert(number, host);
        }
    }

    /// Fails the streams to and from a host, now and until `set_host` names it again.
    pub fn host_down(&self, number: u16) {
        let mut directory = self.directory();
        if directory.hosts.remove(&number).is_some() {
            directory.tell_all(|| Mail::HostDown(number));
        }
    }

    /// The paths from this process that do not work, in words. The master tests all of its own all the time.
    pub fn problems(&self) -> Vec<String> {
        let directory = self.directory();
        let current =
            directory.problems.iter().filter(|((_, peer), _)| directory.hosts.contains_key(&peer.host));
        current.map(|(_, problem)| problem.clone()).collect()
    }

    /// The sum over this process's endpoints, at most a quarter of a second old.
    pub fn stats(&self) -> Stats {
        self.directory().endpoints.values().fold(Stats::default(), |sum, endpoint| sum + endpoint.stats)
    }

    /// Those that are up and have endpoints to call.
    pub(crate) fn hosts(&self) -> Vec<(u16, Host)> {
        self.directory().hosts.clone().into_iter().filter(|(_, host)| !host.addresses.is_empty()).collect()
    }

    pub(crate) fn name_of(&self, number: u16) -> String {
        match self.directory().hosts.get(&number) {
            _ if number == self.config().host => self.config().name.clone(),
            Some(host) => host.name.clone(),
            None => format!("host {number}"),
        }
    }

    pub(crate) fn mail_address(&self, index: u16) -> Option<Address<Mail>> {
        self.directory().endpoints.get(&index).map(|endpoint| endpoint.mail.clone())
    }

    pub(crate) fn publish_stats(&self, index: u16, stats: Stats) {
        self.directory().endpoints.entry(index).and_modify(|endpoint| endpoint.stats = stats);
    }

    pub(crate) fn note_connected(&self, local: NodeId, peer: NodeId) {
        self.directory().problems.remove(&(local, peer));
    }

    /// Returns the error for the link's streams.
    pub(crate) fn note_failure(&self, local: NodeId, peer: NodeId, failure: Failure) -> Error {
        let error = explain(&self.config().name, &self.name_of(peer.host), failure);
        let more: Vec<&str> =
            [&error.detail, &error.hint].into_iter().flatten().map(String::as_str).collect();
        let words = format!("{}. {}", error.message, more.join(" "));
        let mut directory = self.directory();
        if failure != Failure::Reset && directory.problems.insert((local, peer), words.clone()).is_none() {
            tracing::warn!("{words}");
        }
        error
    }
}

impl Directory {
    fn tell_all(&self, mail: impl Fn() -> Mail) {
        self.endpoints.values().for_each(|endpoint| endpoint.mail.send(mail()));
    }

    /// This process as its own endpoints reach it. Linux takes an unspecified address to mean loopback.
    fn own_host(&self, config: &Config) -> Host {
        let unbound = SocketAddr::from(([127, 0, 0, 1], 0));
        let last = self.endpoints.keys().next_back().copied().unwrap_or_default();
        let addresses =
            (0..=last).map(|index| self.endpoints.get(&index).map_or(unbound, |endpoint| endpoint.address));
        Host { name: config.name.clone(), incarnation: config.incarnation, addresses: addresses.collect() }
    }
}

fn explain(ours: &str, theirs: &str, failure: Failure) -> Error {
    let seconds = (TICK * PATIENCE_TICKS).as_secs();
    let blocked =
        "UDP is probably blocked by a firewall or a network policy. `damson doctor` tests each path.";
    let error = Error::new(
        SqlState::CONNECTION_FAILURE,
        format!("the interconnect between {ours} and {theirs} failed"),
    );
    match failure {
        Failure::Unreachable(Some(address)) => {
            error.detail(format!("No answer came from UDP {address} in {seconds} s.")).hint(blocked)
        }
        Failure::Unreachable(None) => {
            error.detail(format!("No UDP packet came from {theirs} in {seconds} s.")).hint(blocked)
        }
        Failure::Silent(address) => error
            .detail(format!("UDP {address} has not answered for {seconds} s."))
            .hint(format!("Unless {theirs} is down or frozen, {blocked}")),
        Failure::Stalled(address) => error
            .detail(format!("UDP {address} answers, but has received no data for {seconds} s."))
            .hint("The path probably drops packets of 1,250 bytes: check its MTU."),
        Failure::Reset => {
            error.detail(format!("The process on {theirs} has restarted, or had lost contact."))
        }
        Failure::Malformed => error.detail(format!("A packet from {theirs} was authentic but malformed.")),
    }
}
