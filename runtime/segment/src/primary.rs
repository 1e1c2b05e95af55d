//! An open primary: its engine, its memory, and the stream on which the master uses it.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use damson_control::caught;
use damson_control::message::{GroupLoad, Usage};
use damson_control::topology::Segment;
use damson_engine::Engine;
use damson_reactor::{Task, sleep, spawn_local, timeout};
use damson_types::{Error, Result, SqlState};

use crate::directory::Directory;
use crate::memory::Memory;
use crate::mirror::{self, MirroredDisk};
use crate::replica::Replica;
use crate::session::Session;

const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(100);

/// How often resident memory is checked while queries run.
const BUSY_MEMORY_INTERVAL: Duration = Duration::from_millis(20);

/// After maintenance has failed, as it does on a full disk.
const MAINTENANCE_RETRY: Duration = Duration::from_secs(2);

/// A clean stop flushes the log, unless that waits this long for a mirror that has already stopped.
const LAST_SYNC_PATIENCE: Duration = Duration::from_millis(100);

pub struct Primary {
    pub replica: Rc<Replica>,
    pub engine: Engine,
    pub memory: Memory,
    disk: Rc<MirroredDisk>,
    session: RefCell<Option<(Rc<Session>, Task<()>)>>,
}

impl Primary {
    pub async fn open(replica: Rc<Replica>, directory: Directory, segment: &Segment) -> Result<Primary> {
        if !directory.is_whole() {
            if segment.created {
                let message = format!("{} is empty or incomplete", directory.path().display());
                return Err(Error::new(SqlState::UNDEFINED_FILE, message));
            }
            directory.set_whole(true).await?;
        }
        let disk = Rc::new(MirroredDisk::new(directory));
        let engine =
            Engine::open_tuned(disk.clone(), segment.epoch.0, Memory::tuning(replica.core.memory_bytes))
                .await?;
        // Resynchronising would copy the loss. But a mirror that is up, and has not taken over, is no better.
        let now = replica.segment();
        let mirror_declined = replica.suspect.get() && now.mirror.is_some_and(|mirror| mirror.up);
        if engine.lacks_files() && now.in_sync && !mirror_declined {
            let message = format!("files are missing from {}", replica.path.display());
            return Err(Error::new(SqlState::DATA_CORRUPTED, message));
        }
        let memory = Memory::new(replica.core.memory_bytes, engine.clone());
        Ok(Primary { replica, engine, memory, disk, session: RefCell::default() })
    }

    /// Ends only if the segment must stop.
    pub async fn run(self: &Rc<Self>) -> Result<Infallible> {
        let shipping = mirror::lead(self.replica.clone(), self.disk.clone());
        let (engine, this) = (self.engine.clone(), self.clone());
        tokio::select! {
            biased;
            stopped = spawn_local(caught(shipping)) => stopped,
            stopped = spawn_local(caught(async move { Err(engine.run().await) })) => stopped,
            stopped = spawn_local(caught(async move { this.maintain().await })) => stopped,
            never = self.watch_memory() => match never {},
        }
    }

    async fn maintain(&self) -> Result<Infallible> {
        loop {
            sleep(MAINTENANCE_INTERVAL).await;
            if let Err(error) = self.engine.maintain().await {
                tracing::warn!(segment = self.replica.id.0, %error, "maintenance failed");
                sleep(MAINTENANCE_RETRY).await;
            }
        }
    }

    async fn watch_memory(&self) -> Infallible {
        loop {
            sleep(if self.query_count() > 0 { BUSY_MEMORY_INTERVAL } else { MAINTENANCE_INTERVAL }).await;
            self.memory.correct();
        }
    }

    fn query_count(&self) -> usize {
        self.session.borrow().as_ref().map_or(0, |(session, _)| session.query_count())
    }

    pub fn adopt(&self, session: Rc<Session>, task: Task<()>) {
        self.session.replace(Some((session, task)));
    }

    /// Ends the master's stream, with its queries and its unprepared transactions.
    pub fn fence(&self) {
        if let Some((session, _task)) = self.session.take() {
            session.end();
        }
    }

    /// From now on nothing of this primary touches the directory, which its successor may open.
    pub fn close(&self) {
        self.fence();
        self.disk.close();
    }

    pub async fn stop(&self) {
        self.fence();
        timeout(LAST_SYNC_PATIENCE, self.engine.sync()).await;
    }

    pub fn measure(&self, usage: &mut Usage) {
        usage.queries = self.query_count() as u32;
        usage.memory_limit_bytes = self.replica.core.memory_bytes as u64;
        usage.query_memory_bytes = self.memory.query_bytes() as u64;
        usage.cache_bytes = self.engine.memory_bytes() as u64;
        usage.by_query =
            self.session.borrow().iter().flat_map(|(session, _)| session.query_usage()).collect();
        let load = |(group, cpu_percent)| {
            let budget = self.memory.budget_of(group)?;
            let (memory_bytes, memory_limit_bytes) = (budget.used() as u64, budget.limit() as u64);
            Some(GroupLoad { group, cpu_percent, memory_bytes, memory_limit_bytes })
        };
        let groups = self.replica.core.groups.cpu_percents(Instant::now());
        self.memory.retain_groups(|group| groups.iter().any(|&(known, _)| known == group));
        usage.by_group = groups.into_iter().filter_map(load).collect();
    }
}
