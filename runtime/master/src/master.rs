//! What all sessions share.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use damson_catalog::Catalog;
use damson_control::Process;
use damson_control::spill::SpillArea;
use damson_executor::MemoryBudget;
use damson_interconnect::{Endpoint, Network, NodeId};
use damson_reactor::{sleep, spawn_local};
use damson_types::{Result, text};
use tokio::sync::Mutex;

use crate::admission::Admission;
use crate::cluster::Cluster;
use crate::commit::Commits;
use crate::error_log::ErrorLog;
use crate::failover::Monitor;
use crate::ids::Ids;
use crate::locks::{self, Locks};
use crate::metrics::Metrics;
use crate::query::Workers;
use crate::sequences::Sequences;
use crate::session::{Pid, Session};
use crate::snapshots::Snapshots;
use crate::statistics::Statistics;
use crate::store::{Edit, Store};
use crate::stored_catalog;

const START_COUNT_KEY: &str = "start_count";
pub const DEFAULTS_KEY: &str = "settings";

/// For the slices that run here. Past it they spill.
const MEMORY_BYTES: usize = 1 << 30;

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_millis(50);

pub struct Master {
    pub process: Process,
    pub start_count: u64,
    /// A `timestamptz`.
    pub started: i64,
    pub store: Rc<Store>,
    pub monitor: Rc<Monitor>,
    pub network: Network,
    pub endpoint: Endpoint,
    pub memory: Rc<MemoryBudget>,
    pub spill_area: Rc<SpillArea>,
    pub workers: Workers,
    pub ids: Arc<Ids>,
    pub cluster: Cluster,
    pub commits: Commits,
    pub snapshots: Snapshots,
    pub locks: Locks,
    pub sequences: Sequences,
    pub statistics: Statistics,
    pub error_log: ErrorLog,
    pub admission: Admission,
    pub metrics: Metrics,
    /// From `ALTER SYSTEM`: what new sessions start with.
    pub defaults: RefCell<BTreeMap<String, String>>,
    /// Held until a change of them has been written, or never will be.
    pub defaults_turn: Arc<Mutex<()>>,
    catalog: RefCell<Arc<Catalog>>,
    sessions: RefCell<BTreeMap<Pid, Rc<Session>>>,
}

impl Master {
    pub async fn start(process: Process) -> Result<Rc<Master>> {
        let (store, contents) = Store::open(&process.directory)?;
        let start_count = contents.get::<u64>(START_COUNT_KEY)?.unwrap_or(0) + 1;
        let (catalog, mut edits) = stored_catalog::load(&process, &contents)?;
        edits.push(Edit::put(START_COUNT_KEY, &start_count));
        store.write(edits).await?;

        let network = Network::new(damson_interconnect::Config {
            host: NodeId::MASTER_HOST,
            name: process.name().into(),
            secret: process.credentials.secret()?.into(),
            incarnation: start_count,
            force_udp: process.config.force_udp,
        });
        let endpoint = network.bind(0, udp_address(&process))?.start()?;
        let master = Rc::new(Master {
            monitor: Monitor::start(&process, network.clone(), start_count, store.clone(), &contents).await?,
            ids: Arc::new(Ids::new(start_count, stored_catalog::next_oid(&contents)?)),
            cluster: Cluster::new(&process)?,
            commits: Commits::load(&contents)?,
            sequences: Sequences::load(store.clone(), &contents)?,
            defaults: RefCell::new(contents.get(DEFAULTS_KEY)?.unwrap_or_default()),
            defaults_turn: Arc::default(),
            catalog: RefCell::new(Arc::new(catalog)),
            memory: MemoryBudget::new(MEMORY_BYTES),
            spill_area: SpillArea::new(process.directory.clone()),
            workers: Workers::start(&process.directory)?,
            started: text::now(),
            snapshots: Snapshots::default(),
            locks: Locks::default(),
            statistics: Statistics::default(),
            error_log: ErrorLog::load(&contents)?,
            admission: Admission::default(),
            metrics: Metrics::default(),
            sessions: RefCell::default(),
            process,
            start_count,
            store,
            network,
            endpoint,
        });
        master.drop_unknown_counters();
        spawn_local(master.clone().keep_links()).detach();
        spawn_local(master.clone().keep_house()).detach();
        Ok(master)
    }

    /// As of the newest commit.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn publish_catalog(&self, catalog: Catalog) {
        self.catalog.replace(Arc::new(catalog));
    }

    pub fn session(&self, pid: Pid) -> Option<Rc<Session>> {
        self.sessions.borrow().get(&pid).cloned()
    }

    pub fn sessions(&self) -> Vec<Rc<Session>> {
        self.sessions.borrow().values().cloned().collect()
    }

    pub fn add_session(&self, session: &Rc<Session>) {
        self.sessions.borrow_mut().insert(session.pid, session.clone());
    }

    pub fn remove_session(&self, pid: Pid) {
        self.sessions.borrow_mut().remove(&pid);
    }

    async fn keep_house(self: Rc<Self>) {
        for round in 0u64.. {
            sleep(HOUSEKEEPING_INTERVAL).await;
            locks::break_deadlocks(&self);
            locks::expire_waits(&self);
            self.collect_garbage();
            self.cluster.catch_up(self.horizon());
            if let Some(hang) = self.store.watch(HOUSEKEEPING_INTERVAL, self.process.config.hang_limit()) {
                self.dismiss_clients_in_doubt(hang);
            }
            if round % 100 == 0 && self.store.has_deferred() {
                self.store.write_then(vec![], drop);
            }
        }
    }
}

/// Nothing listens beyond this machine unless a host is there.
fn udp_address(process: &Process) -> SocketAddr {
    let is_here = |machine: &str| machine.parse::<Ipv4Addr>().is_ok_and(|address| address.is_loopback());
    match process.config.hosts.iter().all(|host| is_here(&host.public_address().machine)) {
        true => (Ipv4Addr::LOCALHOST, 0).into(),
        false => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}
