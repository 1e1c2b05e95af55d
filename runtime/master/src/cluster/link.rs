//! Keeps one stream open to each segment's primary, and hands on what arrives.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use damson_control::message::{FromSegment, PlanId, PlanRef, ToSegment};
use damson_control::stream::Outbox;
use damson_control::topology::Topology;
use damson_reactor::{sleep, spawn_local};
use damson_types::ids::{CommitNumber, SegmentId};
use damson_types::{Error, Result};
use futures::future::{Either, select};

use crate::Master;

const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

/// Past this many, a segment is sent the plan with each execution.
const MAX_KEPT_PLANS: usize = 4096;

pub struct Link {
    pub segment: SegmentId,
    outbox: Outbox<ToSegment>,
    /// They go ahead of the next message.
    postponed: RefCell<Vec<ToSegment>>,
    plans: RefCell<HashSet<PlanId, foldhash::fast::RandomState>>,
    horizon: Cell<CommitNumber>,
}

impl Link {
    pub fn send(&self, message: &ToSegment) {
        self.flush();
        self.outbox.send(message);
    }

    /// For a message that may be too large.
    pub fn try_send(&self, message: &ToSegment) -> Result<()> {
        self.flush();
        self.outbox.try_send(message)
    }

    /// Keeps a message's place in the order, without waking the segment for it.
    pub fn postpone(&self, message: ToSegment) {
        self.postponed.borrow_mut().push(message);
    }

    pub fn flush(&self) {
        self.postponed.borrow_mut().drain(..).for_each(|message| self.outbox.send(&message));
    }

    pub fn is_closed(&self) -> bool {
        self.outbox.is_closed()
    }

    /// Sends the bytes of a plan that has an id only once.
    pub fn refer_to_plan(&self, id: Option<PlanId>, bytes: &[u8]) -> PlanRef {
        let mut plans = self.plans.borrow_mut();
        match id {
            Some(id) if plans.contains(&id) => PlanRef::Kept(id),
            Some(id) if plans.len() < MAX_KEPT_PLANS => {
                plans.insert(id);
                PlanRef::Keep(id, bytes.into())
            }
            _ => PlanRef::Once(bytes.into()),
        }
    }

    pub fn announce_horizon(&self, horizon: CommitNumber) {
        if self.horizon.replace(horizon) != horizon {
            self.send(&ToSegment::Horizon(horizon));
        }
    }
}

impl super::Cluster {
    pub fn forget_plan(&self, id: PlanId) {
        for link in self.links.borrow().iter().flatten().filter(|link| link.plans.borrow_mut().remove(&id)) {
            link.send(&ToSegment::ForgetPlan(id));
        }
    }
}

impl Master {
    /// Starts a task for each segment, now and as the cluster grows.
    pub async fn keep_links(self: Rc<Self>) {
        let mut topologies = self.monitor.subscribe();
        loop {
            let known = self.cluster.links.borrow().len();
            for segment in topologies.borrow_and_update().segment_ids().skip(known) {
                self.cluster.links.borrow_mut().push(None);
                spawn_local(self.clone().keep_link(segment)).detach();
            }
            if topologies.changed().await.is_err() {
                return;
            }
        }
    }

    async fn keep_link(self: Rc<Self>, segment: SegmentId) {
        let mut topologies = self.monitor.subscribe();
        loop {
            let up = topologies.wait_for(|topology| topology.segment(segment).primary.up).await;
            let Ok(topology) = up.map(|topology| topology.clone()) else { return };
            let epoch = topology.segment(segment).epoch;
            let replaced = topologies
                .wait_for(|now| !now.segment(segment).primary.up || now.segment(segment).epoch != epoch);
            let error = match select(Box::pin(self.use_stream(&topology, segment)), Box::pin(replaced)).await
            {
                Either::Left((Err(error), _)) => Some(error),
                Either::Right(_) => None,
            };
            if self.cluster.links.borrow_mut()[usize::from(segment.0)].take().is_some() {
                let cause = error.as_ref().map_or("its primary is down or replaced".into(), Error::to_string);
                tracing::warn!(segment = segment.0, "lost contact with a segment: {cause}");
                self.coordinate(|coordinator| coordinator.on_disconnected(segment));
                let host = &topology.host(topology.segment(segment).primary.host).name;
                self.cluster
                    .flights
                    .borrow()
                    .values()
                    .for_each(|flight| flight.on_lost(segment, host, &cause));
            }
            if let Some(error) = error {
                tracing::debug!(segment = segment.0, %error, "no stream to a segment");
                sleep(RECONNECT_PAUSE).await;
            }
        }
    }

    async fn use_stream(self: &Rc<Self>, topology: &Topology, segment: SegmentId) -> Result<Infallible> {
        let place = topology.segment(segment);
        let host = topology.host(place.primary.host);
        let mut stream = self.cluster.connector.segment(&host.name, &host.address, segment).await?;
        let outbox = stream.outbox().clone();
        outbox.send(&ToSegment::Open { start_count: self.start_count, epoch: place.epoch });
        let (prepared, storages, indexes) = match stream.recv().await? {
            FromSegment::Opened { prepared, storages, indexes } => (prepared, storages, indexes),
            FromSegment::Refused(error) => return Err(error),
            _ => return Err(Error::internal("a segment spoke before it was opened")),
        };
        let link = Rc::new(Link {
            segment,
            outbox,
            postponed: RefCell::default(),
            plans: RefCell::default(),
            horizon: Cell::default(),
        });
        self.cluster.links.borrow_mut()[usize::from(segment.0)] = Some(link.clone());
        self.coordinate(|coordinator| coordinator.on_connected(segment, &prepared));
        link.send(&self.garbage_among(storages, indexes));
        self.cluster.linked.notify_waiters();
        loop {
            let message = stream.recv().await?;
            // The holder may have committed already.
            if matches!(message, FromSegment::RowWait { waiting: true, .. }) {
                link.flush();
            }
            self.receive(segment, message)?;
        }
    }

    fn receive(self: &Rc<Self>, segment: SegmentId, message: FromSegment) -> Result<()> {
        let query = match &message {
            FromSegment::Vote { transaction, result } => {
                self.coordinate(|coordinator| coordinator.on_vote(*transaction, segment, result.clone()));
                return Ok(());
            }
            FromSegment::Durable(up_to) => {
                self.coordinate(|coordinator| coordinator.on_durable(segment, *up_to));
                return Ok(());
            }
            FromSegment::Refused(error) => return Err(error.clone()),
            FromSegment::Opened { .. } => return Err(Error::internal("a segment was opened twice")),
            FromSegment::Done { query, .. }
            | FromSegment::CopyTaken(query)
            | FromSegment::RowWait { query, .. } => *query,
            FromSegment::Motion(motion) => motion.query,
            FromSegment::Call(call) => call.query,
        };
        // What follows a cancel finds no flight.
        let flight = self.cluster.flights.borrow().get(&query).cloned();
        if let Some(flight) = flight {
            flight.on_message(segment, message);
        }
        Ok(())
    }
}
