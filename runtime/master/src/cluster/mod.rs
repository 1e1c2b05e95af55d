//! The master's streams to the segments' primaries, and the work that is in flight on them.

mod flight;
mod link;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use damson_control::Process;
use damson_control::message::ToSegment;
use damson_control::stream::Connector;
use damson_reactor::timeout;
use damson_types::Result;
use damson_types::ids::{CommitNumber, QueryId, SegmentId, TransactionId};
pub use flight::{Flight, Order, is_contact_error};
pub use link::Link;
use tokio::sync::Notify;

use crate::session::Pid;
use crate::{Master, failover};

/// How long a statement waits for a stream to a primary that is said to be up.
const LINK_PATIENCE: Duration = Duration::from_secs(8);
const RECHECK_INTERVAL: Duration = Duration::from_millis(50);

pub struct Cluster {
    connector: Connector,
    /// Indexed by `SegmentId`. A link is here only once its segment's prepared work is settled.
    links: RefCell<Vec<Option<Rc<Link>>>>,
    linked: Notify,
    flights: RefCell<HashMap<QueryId, Rc<flight::Progress>, foldhash::fast::RandomState>>,
    bucket_maps: RefCell<HashMap<u32, Rc<[SegmentId]>>>,
}

/// A session's statement waits, on some segment, for a row or a key.
pub struct RowWait {
    pub waiter: Pid,
    pub holder: TransactionId,
    pub segment: SegmentId,
    pub since: Instant,
}

impl Cluster {
    pub fn new(process: &Process) -> Result<Cluster> {
        Ok(Cluster {
            connector: Connector::new(&process.credentials)?,
            links: RefCell::default(),
            linked: Notify::new(),
            flights: RefCell::default(),
            bucket_maps: RefCell::default(),
        })
    }

    pub fn link(&self, segment: SegmentId) -> Option<Rc<Link>> {
        self.links.borrow().get(usize::from(segment.0))?.clone()
    }

    /// Without a link the message is dropped: a new stream starts by catching up.
    pub fn send(&self, segment: SegmentId, message: &ToSegment) {
        self.link(segment).inspect(|link| link.send(message));
    }

    pub fn send_to_all(&self, message: &ToSegment) {
        self.links.borrow().iter().flatten().for_each(|link| link.send(message));
    }

    /// Only a statement that waits for the transaction needs this before the segment's next message.
    pub fn send_commit(&self, segment: SegmentId, transaction: TransactionId, number: CommitNumber) {
        let Some(link) = self.link(segment) else { return };
        link.postpone(ToSegment::Commit { transaction, number });
        if self.flights.borrow().values().any(|flight| flight.waits_for(segment, transaction)) {
            link.flush();
        }
    }

    /// Tells idle segments what they would otherwise learn with their next statement.
    pub fn catch_up(&self, horizon: CommitNumber) {
        for link in self.links.borrow().iter().flatten() {
            link.flush();
            link.announce_horizon(horizon);
        }
    }

    /// `None` once the query has ended.
    pub fn session_of(&self, query: QueryId) -> Option<Pid> {
        self.flights.borrow().get(&query).map(|flight| flight.session)
    }

    pub fn row_waits(&self) -> Vec<RowWait> {
        self.flights.borrow().values().flat_map(|progress| progress.row_waits()).collect()
    }
}

impl Master {
    /// Links that are all open at the moment of return. Waits out a restart or a failover.
    pub async fn links(&self, segments: &[SegmentId]) -> Result<Vec<Rc<Link>>> {
        let mut waited = Duration::ZERO;
        while let Some(&missing) = segments.iter().find(|&&segment| self.cluster.link(segment).is_none()) {
            self.monitor.wait_for(missing).await?;
            if waited > LINK_PATIENCE {
                return Err(failover::unavailable(&self.monitor.topology(), missing));
            }
            if self.cluster.link(missing).is_none() {
                let started = Instant::now();
                timeout(RECHECK_INTERVAL, self.cluster.linked.notified()).await;
                waited += started.elapsed();
            }
        }
        Ok(segments.iter().filter_map(|&segment| self.cluster.link(segment)).collect())
    }

    pub fn bucket_map(&self, version: u32) -> Result<Rc<[SegmentId]>> {
        if let Some(map) = self.cluster.bucket_maps.borrow().get(&version) {
            return Ok(map.clone());
        }
        let map: Rc<[SegmentId]> = self.monitor.topology().bucket_map(version)?.into();
        self.cluster.bucket_maps.borrow_mut().insert(version, map.clone());
        Ok(map)
    }
}
