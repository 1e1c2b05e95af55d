//! One copy of a segment. It starts afresh, as primary or as mirror, in each epoch.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use damson_control::caught;
use damson_control::failover::PROBE_INTERVAL;
use damson_control::message::{ReplicaState, ReplicaStatus, Usage};
use damson_control::spill::SpillArea;
use damson_control::topology::{Epoch, Segment};
use damson_reactor::{Waits, sleep};
use damson_types::ids::SegmentId;
use damson_types::{Result, SqlState};
use rustix::time::{ClockId, clock_gettime};

use crate::core::Core;
use crate::directory::Directory;
use crate::mirror;
use crate::primary::Primary;

/// A copy that could not be opened tries again after this long: its disk may have been full, or not mounted.
const REOPEN_PAUSE: Duration = Duration::from_secs(2);

const HANDOVER_PAUSE: Duration = Duration::from_millis(5);
const HANDOVER_TRIES: u32 = 200;

pub struct Replica {
    pub core: Rc<Core>,
    pub id: SegmentId,
    pub path: PathBuf,
    pub spill: Rc<SpillArea>,
    pub resynchronised_bytes: Cell<u64>,
    /// It has failed as a primary, so it must not lead again until it has been resynchronised.
    pub suspect: Cell<bool>,
    /// For its disk, in this epoch and earlier ones.
    waits: Waits,
    /// The longest of them, as counted in probes, so that a process that was itself held up does not blame its disk.
    waited: Cell<Duration>,
    epoch: Cell<Epoch>,
    state: RefCell<ReplicaState>,
    primary: RefCell<Option<Rc<Primary>>>,
}

impl Replica {
    pub fn new(core: Rc<Core>, id: SegmentId) -> Replica {
        let process = &core.shared.process;
        let name = format!("segment{id}");
        let roots = process.host().map_or(&[][..], |host| &host.data);
        let paths: Vec<_> =
            roots.iter().map(|root| process.directory.join(root).join(process.name()).join(&name)).collect();
        let dealt = || paths.get(usize::from(id.0) % paths.len().max(1));
        let path = paths.iter().find(|path| path.exists()).or_else(dealt).cloned();
        let path = path.unwrap_or_else(|| process.directory.join(name));
        Replica {
            spill: SpillArea::new(path.clone()),
            path,
            resynchronised_bytes: 0.into(),
            suspect: false.into(),
            waits: Waits::default(),
            waited: Cell::default(),
            epoch: Cell::default(),
            state: ReplicaState::Opening.into(),
            primary: RefCell::default(),
            core,
            id,
        }
    }

    pub fn primary(&self) -> Option<Rc<Primary>> {
        self.primary.borrow().clone()
    }

    /// What the newest topology says of the segment.
    pub fn segment(&self) -> Segment {
        self.core.topology().segment(self.id).clone()
    }

    pub async fn until(&self, mut test: impl FnMut(&Segment) -> bool) -> Segment {
        self.core.until(|topology| test(topology.segment(self.id))).await.segment(self.id).clone()
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch.get()
    }

    pub fn hang_limit(&self) -> Duration {
        self.core.shared.process.config.hang_limit()
    }

    /// Tells the master at once.
    pub fn report(&self, state: ReplicaState) {
        self.note(state);
        self.post_status();
        self.core.shared.news.notify_one();
    }

    /// For progress, which can wait for the next probe.
    pub fn note(&self, state: ReplicaState) {
        self.state.replace(state);
    }

    pub async fn run(self: Rc<Self>) {
        let _withdrawn = Withdrawal(&self);
        loop {
            let segment = self.segment();
            self.epoch.set(segment.epoch);
            self.report(ReplicaState::Opening);
            tokio::select! {
                biased;
                _ = self.until(|now| now.epoch != segment.epoch) => {}
                never = self.play(&segment) => match never {},
                never = self.keep_posting() => match never {},
            }
            self.step_down();
        }
    }

    async fn play(self: &Rc<Self>, segment: &Segment) -> Infallible {
        let leads = segment.primary.host == self.core.host;
        let this_run = self.core.shared.incarnation;
        if segment.epoch == Epoch(0) || leads && segment.incarnation != this_run {
            // That epoch was an earlier process's. The master is about to give this one its own.
            return std::future::pending().await;
        }
        loop {
            let Err(error) = caught(self.open_and_play(segment, leads)).await;
            let was_serving = self.step_down();
            self.suspect.update(|suspect| suspect || leads);
            let failed = ReplicaState::Failed(error.to_string());
            if *self.state.borrow() != failed {
                tracing::error!(segment = self.id.0, %error, "a copy has stopped");
            }
            self.report(failed);
            if was_serving {
                // After a failed flush, what the kernel holds in memory cannot be trusted to be on the disk.
                return std::future::pending().await;
            }
            sleep(REOPEN_PAUSE).await;
        }
    }

    async fn open_and_play(self: &Rc<Self>, segment: &Segment, leads: bool) -> Result<Infallible> {
        let directory = self.open_directory().await?;
        if !leads {
            return mirror::follow(self, directory).await;
        }
        let primary = Rc::new(Primary::open(self.clone(), directory, segment).await?);
        self.primary.replace(Some(primary.clone()));
        self.suspect.set(false);
        tracing::info!(segment = self.id.0, epoch = segment.epoch.0, "the primary is open");
        primary.run().await
    }

    /// The last epoch's tasks hold the directory until they have been dropped, which takes a few turns.
    async fn open_directory(&self) -> Result<Directory> {
        let mut tries = 0..HANDOVER_TRIES;
        loop {
            let cluster = self.core.shared.process.credentials.cluster_id();
            match Directory::open(&self.path, cluster, self.waits.clone()).await {
                Err(error) if error.state == SqlState::OBJECT_IN_USE && tries.next().is_some() => {
                    sleep(HANDOVER_PAUSE).await
                }
                opened => return opened,
            }
        }
    }

    /// Returns whether it was an open primary.
    fn step_down(&self) -> bool {
        self.primary.take().inspect(|primary| primary.close()).is_some()
    }

    async fn keep_posting(&self) -> Infallible {
        loop {
            sleep(PROBE_INTERVAL).await;
            self.waited.update(|waited| self.waits.longest().min(waited + PROBE_INTERVAL));
            self.post_status();
        }
    }

    /// While its disk hangs it counts as failed. The master then ends all that waits for it, and promotes its mirror
    /// if it can. Nothing stops here, so without a mirror it serves again as soon as the disk answers.
    fn shown_state(&self) -> ReplicaState {
        match self.hang_limit() {
            limit if self.waited.get() > limit => {
                ReplicaState::Failed(format!("its disk has not answered for {limit:?}"))
            }
            _ => self.state.borrow().clone(),
        }
    }

    fn post_status(&self) {
        let (cpu, traffic) = (clock_gettime(ClockId::ThreadCPUTime), self.core.endpoint.stats());
        let mut usage = Usage {
            cpu_nanos: cpu.tv_sec as u64 * 1_000_000_000 + cpu.tv_nsec as u64,
            spill_files: self.spill.files(),
            spill_bytes: self.spill.bytes(),
            sent_bytes: traffic.bytes_sent,
            received_bytes: traffic.bytes_received,
            resynchronised_bytes: self.resynchronised_bytes.get(),
            disk_free_bytes: rustix::fs::statvfs(&self.path).map_or(0, |disk| disk.f_bavail * disk.f_frsize),
            ..Usage::default()
        };
        if let Some(primary) = self.primary() {
            primary.measure(&mut usage);
        }
        let (segment, epoch, state) = (self.id, self.epoch(), self.shown_state());
        let (core, directory) = (self.core.index, self.path.display().to_string());
        self.core
            .shared
            .set_status(segment, Some(ReplicaStatus { segment, epoch, state, core, directory, usage }));
    }
}

/// Ends a copy that the topology has taken from this host. Its files stay.
struct Withdrawal<'a>(&'a Replica);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        self.0.step_down();
        self.0.core.shared.set_status(self.0.id, None);
    }
}
