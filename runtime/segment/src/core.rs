//! One pinned thread, with its interconnect endpoint and the copies of segments that it holds.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};

use damson_control::Process;
use damson_control::failover::PROBE_INTERVAL;
use damson_control::message::{ReplicaState, ReplicaStatus};
use damson_control::socket::Detached;
use damson_control::stream::Acceptor;
use damson_control::topology::{HostId, Topology};
use damson_interconnect::{Binding, Endpoint};
use damson_reactor::{Mailbox, Task, spawn_local};
use damson_types::Result;
use damson_types::ids::SegmentId;
use tokio::sync::{Notify, OwnedSemaphorePermit, watch};

use crate::groups::Groups;
use crate::replica::Replica;
use crate::session;

/// What the control thread and the cores have in common.
pub struct Shared {
    pub process: Process,
    pub acceptor: Acceptor,
    /// Differs in each run of the process.
    pub incarnation: u64,
    /// Of the only master that may open a stream.
    pub start_count: AtomicU64,
    /// Tells the control thread that a copy's state has changed.
    pub news: Notify,
    /// With the number of probes since its core wrote it.
    statuses: Mutex<BTreeMap<SegmentId, (ReplicaStatus, u32)>>,
}

impl Shared {
    pub fn new(process: Process) -> Result<Shared> {
        let acceptor = Acceptor::new(&process.credentials)?;
        Ok(Shared {
            process,
            acceptor,
            incarnation: rand::random(),
            start_count: 0.into(),
            news: Notify::new(),
            statuses: Mutex::default(),
        })
    }

    pub fn statuses(&self, is_probe: bool) -> Vec<ReplicaStatus> {
        let read = |(status, reads): &mut (ReplicaStatus, u32)| {
            *reads = reads.saturating_add(is_probe.into());
            match PROBE_INTERVAL * *reads > self.process.config.hang_limit() {
                true => ReplicaStatus {
                    state: ReplicaState::Failed("its core is stuck, or its disk takes no writes".into()),
                    ..status.clone()
                },
                false => status.clone(),
            }
        };
        self.statuses.lock().unwrap_or_else(PoisonError::into_inner).values_mut().map(read).collect()
    }

    pub fn set_status(&self, segment: SegmentId, status: Option<ReplicaStatus>) {
        let mut statuses = self.statuses.lock().unwrap_or_else(PoisonError::into_inner);
        match status {
            Some(status) => statuses.insert(segment, (status, 0)),
            None => statuses.remove(&segment),
        };
    }
}

pub enum Order {
    Hold {
        topology: Topology,
        segments: Vec<SegmentId>,
    },
    Answer(Caller),
    /// Ends every stream from the master.
    Fence,
    Stop,
}

/// A connection that has named a segment, and has yet to prove that it is the master's.
pub struct Caller {
    pub segment: SegmentId,
    pub socket: Detached,
    pub permit: OwnedSemaphorePermit,
}

pub struct Setup {
    pub shared: Arc<Shared>,
    pub host: HostId,
    pub index: u16,
    pub memory_bytes: usize,
    pub binding: Binding,
    pub inbox: Mailbox<Order>,
}

pub struct Core {
    pub shared: Arc<Shared>,
    pub host: HostId,
    pub index: u16,
    /// For each primary.
    pub memory_bytes: usize,
    pub endpoint: Endpoint,
    pub groups: Groups,
    topology: watch::Sender<Rc<Topology>>,
    bucket_maps: RefCell<HashMap<u32, Rc<[SegmentId]>>>,
}

/// A host that has lost a core must not go on answering probes.
pub async fn run(setup: Setup) {
    let _abort = AbortOnPanic;
    if let Err(error) = obey(setup).await {
        tracing::error!(%error, "a core cannot start");
        std::process::exit(1);
    }
}

struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}

async fn obey(Setup { shared, host, index, memory_bytes, binding, mut inbox }: Setup) -> Result<()> {
    let core = Rc::new(Core {
        endpoint: binding.start()?,
        topology: watch::Sender::new(Rc::default()),
        bucket_maps: RefCell::default(),
        groups: Groups::default(),
        shared,
        host,
        index,
        memory_bytes,
    });
    let mut replicas = BTreeMap::<SegmentId, (Rc<Replica>, Task<()>)>::new();
    loop {
        match inbox.recv().await {
            Order::Hold { topology, segments } => {
                replicas.retain(|id, _| segments.contains(id));
                core.topology.send_replace(Rc::new(topology));
                for id in segments {
                    replicas.entry(id).or_insert_with(|| {
                        let replica = Rc::new(Replica::new(core.clone(), id));
                        (replica.clone(), spawn_local(replica.run()))
                    });
                }
            }
            Order::Answer(caller) => {
                if let Some((replica, _)) = replicas.get(&caller.segment) {
                    spawn_local(session::answer(replica.clone(), caller)).detach();
                }
            }
            Order::Fence => {
                replicas.values().filter_map(|(replica, _)| replica.primary()).for_each(|p| p.fence())
            }
            Order::Stop => {
                let primaries = replicas.values().filter_map(|(replica, _)| replica.primary());
                futures::future::join_all(primaries.map(async |primary| primary.stop().await)).await;
                return Ok(());
            }
        }
    }
}

impl Core {
    pub fn topology(&self) -> Rc<Topology> {
        self.topology.borrow().clone()
    }

    /// Waits for a topology of which `test` holds.
    pub async fn until(&self, mut test: impl FnMut(&Topology) -> bool) -> Rc<Topology> {
        let mut topologies = self.topology.subscribe();
        topologies.wait_for(|topology| test(topology)).await.expect("the core has the sender").clone()
    }

    pub fn bucket_map(&self, version: u32) -> Result<Rc<[SegmentId]>> {
        if let Some(map) = self.bucket_maps.borrow().get(&version) {
            return Ok(map.clone());
        }
        let map: Rc<[SegmentId]> = self.topology().bucket_map(version)?.into();
        self.bucket_maps.borrow_mut().insert(version, map.clone());
        Ok(map)
    }
}
