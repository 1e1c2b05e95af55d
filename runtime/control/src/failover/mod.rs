//! The master's half of failover, with no sockets, disk or clock.
//!
//! A driver reports what hosts say, and calls [`Failover::decide`]. If that returns changes, the driver makes the
//! topology durable before anyone sees it. What makes this safe:
//!
//! - While `in_sync` is recorded, the primary acknowledges nothing that the mirror lacks. So either copy may lead.
//! - A primary goes on alone only once it has seen a later `sync_round`, and only an in-sync mirror is promoted.
//! - A new primary is not `up` until it has opened and the other copy is recorded as stale. Until then the other
//!   copy is untouched, and takes over again if the new primary fails.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use damson_types::ids::SegmentId;

use crate::config::{Address, ClusterConfig};
use crate::message::{HostStatus, ReplicaState, ReplicaStatus, Shipping, Welcome};
use crate::topology::{HostId, Replica, Segment, Topology};

pub const PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// A host that leaves so many probes in a row unanswered is down.
pub const PROBE_LIMIT: u32 = 6;

/// When the first host appears, the others get this long before their segments fail over.
pub const START_GRACE: Duration = Duration::from_secs(3);

/// A line of `gp_configuration_history`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Change {
    pub segment: SegmentId,
    /// The host of the copy that it concerns.
    pub host: HostId,
    pub description: String,
}

enum Contact {
    Up { status: HostStatus, heard: Instant, control_port: u16 },
    Down { since: Instant },
}

pub struct Failover {
    topology: Topology,
    /// Indexed by `HostId`.
    contacts: Vec<Contact>,
    /// When a host last appeared while none was up.
    awakened: Instant,
    changes: Vec<Change>,
}

impl Failover {
    /// Starts from the recorded topology, believing nothing to be up.
    pub fn new(mut topology: Topology, now: Instant) -> Failover {
        for host in &mut topology.hosts {
            (host.up, host.pid, host.problem) = (false, None, Some("it has not answered yet".into()));
        }
        let contacts = topology.hosts.iter().map(|_| Contact::Down { since: now }).collect();
        let mut failover = Failover { topology, contacts, awakened: now, changes: vec![] };
        failover.topology.segment_ids().for_each(|id| failover.describe(id));
        failover
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// What a host last said, if it is up.
    pub fn status(&self, host: HostId) -> Option<&HostStatus> {
        match &self.contacts[usize::from(host.0)] {
            Contact::Up { status, .. } => Some(status),
            Contact::Down { .. } => None,
        }
    }

    /// Adds the hosts, segments and mirrors that `config` has and the topology lacks.
    pub fn grow(&mut self, config: &ClusterConfig, now: Instant) {
        let before = self.topology.segments.clone();
        self.topology.grow(config);
        self.contacts.resize_with(self.topology.hosts.len(), || Contact::Down { since: now });
        for id in self.topology.segment_ids() {
            let (old, new) = (before.get(usize::from(id.0)), self.topology.segment(id).clone());
            for replica in new.replicas().skip(old.map_or(0, |old| old.replicas().count())) {
                self.note(id, replica.host, "a copy was added".into());
            }
        }
    }

    pub fn on_up(&mut self, id: HostId, address: Address, welcome: Welcome, now: Instant) {
        if self.topology.hosts.iter().all(|host| !host.up) {
            self.awakened = now;
        }
        let Welcome { pid, driver, incarnation, control_port, .. } = welcome;
        let host = &mut self.topology.hosts[usize::from(id.0)];
        (host.address, host.up, host.problem, host.ports) = (address, true, None, vec![]);
        (host.pid, host.driver, host.incarnation) = (Some(pid), Some(driver), incarnation);
        self.contacts[usize::from(id.0)] =
            Contact::Up { status: HostStatus::default(), heard: now, control_port };
    }

    pub fn on_status(&mut self, id: HostId, news: HostStatus, now: Instant) {
        let Contact::Up { status, heard, control_port } = &mut self.contacts[usize::from(id.0)] else {
            return;
        };
        let host = &mut self.topology.hosts[usize::from(id.0)];
        let offset = host.address.port.wrapping_sub(*control_port);
        host.ports = news.ports.iter().map(|port| port.wrapping_add(offset)).collect();
        (*status, *heard) = (news, now);
    }

    pub fn on_down(&mut self, id: HostId, problem: String, now: Instant) {
        let host = &mut self.topology.hosts[usize::from(id.0)];
        if host.up {
            self.contacts[usize::from(id.0)] = Contact::Down { since: now };
        }
        (host.up, host.pid, host.problem) = (false, None, Some(problem));
    }

    /// Gives a segment back to its preferred host, if that is safe now.
    pub fn rebalance(&mut self, id: SegmentId) -> bool {
        let segment = self.topology.segment(id);
        let possible =
            segment.primary.host != segment.preferred && segment.primary.up && self.can_promote(id);
        if possible {
            self.promote(id, "an administrator rebalanced the cluster");
        }
        possible
    }

    /// Brings the topology in line with what is known. Returns what must be recorded, with its causes.
    pub fn decide(&mut self, now: Instant) -> Vec<Change> {
        for id in self.topology.segment_ids() {
            self.choose_primary(id, now);
            self.judge_mirror(id, now);
            self.describe(id);
            self.leave_retiring_host(id);
        }
        self.activate_new_segments();
        std::mem::take(&mut self.changes)
    }

    fn activate_new_segments(&mut self) {
        let (active, all) = (self.topology.segment_count(), self.topology.segments.len() as u16);
        if active < all && (active..all).all(|id| self.topology.segment(SegmentId(id)).primary.up) {
            self.topology.bucket_maps.push(all);
            for id in (active..all).map(SegmentId) {
                self.note(id, self.topology.segment(id).primary.host, "the segment is in use".into());
            }
        }
    }

    /// One step of a move: a mirror elsewhere, its promotion, then a mirror in place of the copy that was left.
    fn leave_retiring_host(&mut self, id: SegmentId) {
        let (topology, segment) = (&self.topology, self.topology.segment(id));
        let (primary, mirror) = (segment.primary.host, segment.mirror.as_ref().map(|mirror| mirror.host));
        let retiring = |host: HostId| topology.host(host).retiring;
        if !segment.primary.up {
            return;
        }
        if mirror.map_or(retiring(primary), retiring) {
            let successor = topology.best_mirror(id).filter(|_| topology.mirrored || retiring(primary));
            if let Some(old) = mirror {
                self.mark_stale(id, old, "its host is retiring");
            }
            let segment = self.segment_mut(id);
            (segment.mirror, segment.preferred) = (successor.map(Replica::on), primary);
            self.note(
                id,
                successor.unwrap_or(primary),
                "a copy has left a retiring host, or begun to".into(),
            );
        } else if retiring(primary) && self.can_promote(id) {
            self.promote(id, "its primary's host is retiring");
        }
    }

    fn choose_primary(&mut self, id: SegmentId, now: Instant) {
        let segment = self.topology.segment(id);
        let (host, mirror) = (segment.primary.host, segment.mirror.as_ref().map(|mirror| mirror.host));
        let known = self.topology.host(host);
        let cause = match self.state(id, host) {
            _ if known.up && known.incarnation != segment.incarnation => {
                return self.start(id, "its host started");
            }
            Some(ReplicaState::Failed(problem)) => format!("the primary on {} failed: {problem}", known.name),
            _ if mirror.is_some_and(|mirror| self.outlived(mirror, host, now)) => self.why_down(host),
            _ => return,
        };
        if self.can_promote(id) {
            self.promote(id, &cause);
        }
    }

    fn judge_mirror(&mut self, id: SegmentId, now: Instant) {
        let segment = self.topology.segment(id);
        let (primary, round, in_sync) = (segment.primary.host, segment.sync_round, segment.in_sync);
        let Some(&ReplicaState::Primary(shipping)) = self.state(id, primary) else { return };
        if !std::mem::replace(&mut self.segment_mut(id).created, true) {
            self.note(id, primary, "the segment was created".into());
        }
        let Some(mirror) = self.topology.segment(id).mirror.as_ref().map(|mirror| mirror.host) else {
            return;
        };
        let waiting = in_sync || shipping == Shipping::InSync { round };
        if waiting && self.outlived(primary, mirror, now) {
            self.mark_stale(id, mirror, &self.why_down(mirror));
        } else if shipping == (Shipping::Broken { round }) {
            self.mark_stale(id, mirror, "its primary is new, or has lost contact with it");
        } else if waiting && !in_sync && self.state(id, mirror) == Some(&ReplicaState::Mirror { whole: true })
        {
            self.segment_mut(id).in_sync = true;
            self.note(id, mirror, "the mirror is in sync".into());
        }
    }

    /// Fills in the parts of the topology that only pass on what hosts have said.
    fn describe(&mut self, id: SegmentId) {
        let segment = self.topology.segment(id);
        let described = |replica: &Replica, is_primary: bool| {
            let mut replica = replica.clone();
            if let Some(status) = self.replica_status(id, replica.host) {
                (replica.core, replica.directory) = (status.core, status.directory.clone());
            }
            (replica.up, replica.problem) = match self.state(id, replica.host) {
                Some(ReplicaState::Primary(_)) => (is_primary, None),
                Some(ReplicaState::Mirror { .. }) => (!is_primary, None),
                Some(ReplicaState::Failed(problem)) => (false, Some(problem.clone())),
                Some(ReplicaState::Opening) | None => (false, None),
            };
            replica
        };
        let primary = described(&segment.primary, true);
        let mirror = segment.mirror.as_ref().map(|mirror| described(mirror, false));
        let segment = self.segment_mut(id);
        (segment.primary, segment.mirror) = (primary, mirror);
    }

    /// Whether `survivor` has answered since `lost` went down. A master that is itself cut off loses its hosts
    /// one after another, and must change nothing.
    fn outlived(&self, survivor: HostId, lost: HostId, now: Instant) -> bool {
        match (&self.contacts[usize::from(survivor.0)], &self.contacts[usize::from(lost.0)]) {
            (Contact::Up { heard, .. }, Contact::Down { since }) => {
                heard > since && (*since > self.awakened || now >= self.awakened + START_GRACE)
            }
            _ => false,
        }
    }

    fn can_promote(&self, id: SegmentId) -> bool {
        let segment = self.topology.segment(id);
        let state = segment.mirror.as_ref().and_then(|mirror| self.state(id, mirror.host));
        segment.in_sync && state == Some(&ReplicaState::Mirror { whole: true })
    }

    fn promote(&mut self, id: SegmentId, cause: &str) {
        let Segment { primary, mirror: Some(mirror), .. } = self.segment_mut(id) else { return };
        std::mem::swap(primary, mirror);
        self.start(id, &format!("the mirror was promoted, because {cause}"));
    }

    fn start(&mut self, id: SegmentId, cause: &str) {
        let host = self.topology.segment(id).primary.host;
        let incarnation = self.topology.host(host).incarnation;
        let segment = self.segment_mut(id);
        segment.epoch.0 += 1;
        segment.incarnation = incarnation;
        let description = format!("primary in epoch {}: {cause}", segment.epoch.0);
        self.note(id, host, description);
    }

    fn mark_stale(&mut self, id: SegmentId, mirror: HostId, cause: &str) {
        let segment = self.segment_mut(id);
        segment.in_sync = false;
        segment.sync_round += 1;
        self.note(id, mirror, format!("the mirror is stale, because {cause}"));
    }

    fn why_down(&self, host: HostId) -> String {
        let host = self.topology.host(host);
        format!("host {} is down: {}", host.name, host.problem.as_deref().unwrap_or_default())
    }

    fn note(&mut self, segment: SegmentId, host: HostId, description: String) {
        self.changes.push(Change { segment, host, description });
    }

    fn replica_status(&self, id: SegmentId, host: HostId) -> Option<&ReplicaStatus> {
        self.status(host)?.replicas.iter().find(|status| status.segment == id)
    }

    /// What a host has said of its copy under the current epoch.
    fn state(&self, id: SegmentId, host: HostId) -> Option<&ReplicaState> {
        let epoch = self.topology.segment(id).epoch;
        self.replica_status(id, host).filter(|status| status.epoch == epoch).map(|status| &status.state)
    }

    fn segment_mut(&mut self, id: SegmentId) -> &mut Segment {
        &mut self.topology.segments[usize::from(id.0)]
    }
}
