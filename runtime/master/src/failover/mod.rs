//! Keeps a stream to each host, probes it, and drives [`Failover`]: a change is durable before anyone sees it.

mod link;
mod log_copies;
mod rebuild;
mod reserve;
mod status;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use damson_control::Process;
use damson_control::config::{self, ClusterConfig};
use damson_control::failover::{Change, Failover, PROBE_INTERVAL, START_GRACE};
use damson_control::message::{MasterIdentity, ReplicaStatus, ToHost};
use damson_control::peers::Peers;
use damson_control::stream::{Connector, Outbox};
use damson_control::topology::{HostId, Replica, Topology};
use damson_interconnect::Network;
use damson_reactor::{spawn_local, timeout};
use damson_types::ids::SegmentId;
use damson_types::{Error, Result, SqlState};
pub use log_copies::LogCopies;
pub use rebuild::rebuild;
use reserve::keep_reserve;
pub use reserve::release_reserve;
pub use status::dbid;
use tokio::sync::{Notify, watch};

use crate::store::{Contents, Edit, Store};

/// Older lines of the history are forgotten.
const HISTORY_LINES: usize = 1000;

const STORE_KEY: &str = "cluster";

#[derive(serde::Serialize, serde::Deserialize)]
struct Saved {
    lineage: u64,
    generation: u64,
    topology: Topology,
    history: VecDeque<(SystemTime, Change)>,
}

pub struct Monitor {
    process: RefCell<Process>,
    connector: Connector,
    identity: MasterIdentity,
    log_copies: Rc<LogCopies>,
    failover: RefCell<Failover>,
    history: RefCell<VecDeque<(SystemTime, Change)>>,
    published: watch::Sender<Rc<Topology>>,
    /// Indexed by `HostId`.
    links: RefCell<Vec<Option<Outbox<ToHost>>>>,
    news: Notify,
    started: Instant,
    config_written: Cell<Option<SystemTime>>,
}

impl Monitor {
    /// Runs on the caller's thread. It tells `network` of the hosts before it publishes a topology.
    pub async fn start(
        process: &Process,
        network: Network,
        start_count: u64,
        store: Rc<Store>,
        contents: &Contents,
    ) -> Result<Rc<Monitor>> {
        let Saved { lineage, generation, topology, history } = match contents.get(STORE_KEY)? {
            Some(saved) => saved,
            None => {
                let (topology, history) = (Topology::new(&process.config), VecDeque::new());
                let saved = Saved { lineage: rand::random(), generation: 0, topology, history };
                store.write(vec![Edit::put(STORE_KEY, &saved)]).await?;
                saved
            }
        };
        let failover = Failover::new(topology, Instant::now());
        let first = Topology { version: start_count << 32, ..failover.topology().clone() };
        let monitor = Rc::new(Monitor {
            process: process.clone().into(),
            connector: Connector::new(&process.credentials)?,
            identity: MasterIdentity { lineage, generation, start_count, log_position: 0 },
            log_copies: store.copies().clone(),
            failover: failover.into(),
            history: history.into(),
            published: watch::Sender::new(Rc::new(first)),
            links: RefCell::default(),
            news: Notify::new(),
            started: Instant::now(),
            config_written: Cell::default(),
        });
        spawn_local(monitor.clone().run(Peers::new(network), store)).detach();
        Ok(monitor)
    }

    pub fn topology(&self) -> Rc<Topology> {
        self.published.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Rc<Topology>> {
        self.published.subscribe()
    }

    /// Oldest first.
    pub fn history(&self) -> Vec<(SystemTime, Change)> {
        self.history.borrow().iter().cloned().collect()
    }

    /// What each host that is up last said of its copies.
    pub fn replicas(&self) -> Vec<(HostId, ReplicaStatus)> {
        let failover = self.failover.borrow();
        let hosts = (0..failover.topology().hosts.len() as u16).map(HostId);
        let statuses = hosts.filter_map(|host| Some((host, failover.status(host)?)));
        statuses
            .flat_map(|(host, status)| status.replicas.iter().map(move |one| (host, one.clone())))
            .collect()
    }

    /// Takes on the hosts and mirrors that an edit of `cluster.toml` adds, and the addresses that it changes.
    fn reread_config(&self) {
        let mut process = self.process.borrow_mut();
        let path = process.directory.join(config::FILE_NAME);
        let written = path.metadata().and_then(|file| file.modified()).ok();
        if self.config_written.replace(written) != written {
            match ClusterConfig::load(&path) {
                Ok(config) => process.config = config,
                Err(error) => tracing::warn!(%error, "keeping the previous settings"),
            }
            self.failover.borrow_mut().grow(&process.config, Instant::now());
        }
    }

    /// Starts to give each segment whose mirror is in sync back to its preferred host. Returns how many.
    pub fn rebalance(&self) -> usize {
        let mut failover = self.failover.borrow_mut();
        self.news.notify_one();
        failover.topology().segment_ids().filter(|&segment| failover.rebalance(segment)).count()
    }

    /// Waits while a primary is being opened or promoted. Fails at once, naming the segment, if no copy can serve.
    pub async fn wait_for(&self, segment: SegmentId) -> Result<()> {
        let (mut topologies, started) = (self.subscribe(), Instant::now());
        loop {
            let topology = topologies.borrow_and_update().clone();
            if topology.segment(segment).primary.up {
                return Ok(());
            }
            if !self.is_coming(&topology, segment) || started.elapsed() > OPENING_PATIENCE {
                return Err(unavailable(&topology, segment));
            }
            timeout(PROBE_INTERVAL, topologies.changed()).await;
        }
    }

    fn is_coming(&self, topology: &Topology, id: SegmentId) -> bool {
        let segment = topology.segment(id);
        let alive = |replica: &Replica| topology.host(replica.host).up && replica.problem.is_none();
        let starting = self.started.elapsed() < START_GRACE;
        starting || alive(&segment.primary) || segment.in_sync && segment.mirror.as_ref().is_some_and(alive)
    }

    async fn run(self: Rc<Self>, mut peers: Peers, store: Rc<Store>) {
        let (mut recorded, mut is_behind) = ((*self.topology()).clone(), false);
        loop {
            self.reread_config();
            keep_reserve(&self.process.borrow().directory);
            let changes = self.failover.borrow_mut().decide(Instant::now());
            let mut topology = self.failover.borrow().topology().clone();
            let is_due = !changes.is_empty() || is_behind;
            self.remember(changes, &topology);
            if is_due && let Err(error) = self.record(&store, &topology).await {
                tracing::error!(%error, "cannot record the topology");
                topology =
                    recorded.without(&topology, &format!("the master cannot record a change: {error}"));
                is_behind = true;
            } else {
                (recorded, is_behind) = (topology.clone(), false);
            }
            topology.version = self.topology().version;
            if topology != *self.topology() {
                topology.version += 1;
                peers.update(&topology).await;
                self.publish(topology);
            }
            self.link_new_hosts();
            timeout(PROBE_INTERVAL, self.news.notified()).await;
        }
    }

    async fn record(&self, store: &Store, topology: &Topology) -> Result<()> {
        let MasterIdentity { lineage, generation, .. } = self.identity;
        let saved =
            Saved { lineage, generation, topology: topology.clone(), history: self.history.borrow().clone() };
        let write = || store.write(vec![Edit::put(STORE_KEY, &saved)]);
        match write().await {
            Err(error)
                if error.state == SqlState::DISK_FULL
                    && release_reserve(&self.process.borrow().directory) =>
            {
                write().await
            }
            result => result,
        }
    }

    fn remember(&self, changes: Vec<Change>, topology: &Topology) {
        let mut history = self.history.borrow_mut();
        for change in changes {
            let host = &topology.host(change.host).name;
            tracing::info!(segment = change.segment.0, host, "{}", change.description);
            history.push_back((SystemTime::now(), change));
        }
        let excess = history.len().saturating_sub(HISTORY_LINES);
        history.drain(..excess);
    }

    fn publish(&self, topology: Topology) {
        let message = ToHost::Topology(topology.clone());
        self.links.borrow().iter().flatten().for_each(|link| link.send(&message));
        self.published.send_replace(Rc::new(topology));
    }

    fn link_new_hosts(self: &Rc<Self>) {
        let mut links = self.links.borrow_mut();
        for host in links.len()..self.topology().hosts.len() {
            links.push(None);
            spawn_local(link::keep(self.clone(), HostId(host as u16))).detach();
        }
    }
}

/// Past this, a statement stops waiting for a primary that is still opening.
const OPENING_PATIENCE: Duration = Duration::from_secs(30);

/// Says why no copy of a segment can serve.
pub fn unavailable(topology: &Topology, id: SegmentId) -> Error {
    let segment = topology.segment(id);
    let why = |replica: &Replica, otherwise: &str| {
        let host = topology.host(replica.host);
        match (&host.problem, &replica.problem) {
            (Some(problem), _) => format!("on host {} at {} is down: {problem}.", host.name, host.address),
            (None, Some(problem)) => format!("on host {} has failed: {problem}.", host.name),
            (None, None) => format!("on host {} {otherwise}.", host.name),
        }
    };
    let mut detail = format!("Its primary {}", why(&segment.primary, "is not ready"));
    if let Some(mirror) = &segment.mirror {
        detail += &format!(
            " Its mirror {}",
            why(mirror, if segment.in_sync { "is not ready" } else { "is stale" })
        );
    }
    Error::new(SqlState::INTERCONNECTION_ERROR, format!("segment {id} is unavailable"))
        .detail(detail)
        .hint("Run `damson status`.")
}
