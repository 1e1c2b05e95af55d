//! Where each segment is. The master decides it, records it, and only then tells the hosts.

use damson_types::hash::bucket_map;
use damson_types::ids::SegmentId;
use damson_types::{Error, Result};

use crate::config::{Address, ClusterConfig, HostConfig};

pub const MAX_SEGMENTS: usize = 1024;

/// A place in `Topology::hosts`. Never reused.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct HostId(pub u16);

/// Counts the starts and promotions of one segment's primary. At 0 it has never started.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct Epoch(pub u64);

#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct Topology {
    /// Rises with each change, also across restarts of the master.
    pub version: u64,
    pub hosts: Vec<Host>,
    /// Whether each segment is to have a mirror. Without, one has a mirror only while it moves to another host.
    pub mirrored: bool,
    /// Indexed by `SegmentId`.
    pub segments: Vec<Segment>,
    /// For each version of the bucket map, the number of segments that it covers.
    pub bucket_maps: Vec<u16>,
}

#[derive(
    Clone,
    Debug,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct Host {
    pub name: String,
    /// Its control port, as last known.
    pub address: Address,
    pub up: bool,
    /// Its copies are moving to other hosts, or have.
    pub retiring: bool,
    /// Why it is not up.
    pub problem: Option<String>,
    pub pid: Option<u32>,
    pub driver: Option<String>,
    /// Differs in each run of its process.
    pub incarnation: u64,
    /// The UDP port of each of its cores, as others call it.
    pub ports: Vec<u16>,
}

#[derive(
    Clone,
    Debug,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct Segment {
    pub epoch: Epoch,
    pub primary: Replica,
    pub mirror: Option<Replica>,
    /// The host of its primary when all is well.
    pub preferred: HostId,
    /// The mirror has every acknowledged write, and the primary waits for it. Otherwise it is stale.
    pub in_sync: bool,
    /// Counts the times that the mirror was recorded as stale, so that a late report cannot undo one.
    pub sync_round: u64,
    /// The run of its host's process in which the primary took `epoch`.
    pub incarnation: u64,
    /// Whether a primary has ever opened it. From then on, an empty directory is a loss and not a beginning.
    pub created: bool,
}

/// One copy of a segment.
#[derive(
    Clone,
    Debug,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct Replica {
    pub host: HostId,
    /// For a primary: it is open under the segment's epoch, and takes streams.
    pub up: bool,
    /// Why it is not up, though its host is.
    pub problem: Option<String>,
    /// A place in its host's `ports`.
    pub core: u16,
    pub directory: String,
}

impl Host {
    fn new(config: &HostConfig) -> Host {
        let (name, address) = (config.name.clone(), config.public_address().clone());
        Host {
            name,
            address,
            up: false,
            retiring: false,
            problem: None,
            pid: None,
            driver: None,
            incarnation: 0,
            ports: vec![],
        }
    }
}

impl Replica {
    pub fn on(host: HostId) -> Replica {
        Replica { host, up: false, problem: None, core: 0, directory: String::new() }
    }
}

impl Segment {
    pub fn on(host: HostId) -> Segment {
        Segment {
            epoch: Epoch(0),
            primary: Replica::on(host),
            mirror: None,
            preferred: host,
            in_sync: false,
            sync_round: 0,
            incarnation: 0,
            created: false,
        }
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        std::iter::once(&self.primary).chain(&self.mirror)
    }
}

impl Topology {
    /// A new cluster's, in which nothing is up.
    pub fn new(config: &ClusterConfig) -> Topology {
        let mut topology = Topology::default();
        topology.grow(config);
        topology.bucket_maps.push(topology.segments.len() as u16);
        topology
    }

    /// Adds the hosts, segments and mirrors that `config` has and this lacks.
    pub fn grow(&mut self, config: &ClusterConfig) {
        for wanted in &config.hosts {
            let host = self.host_named(&wanted.name).unwrap_or_else(|| {
                self.hosts.push(Host::new(wanted));
                HostId(self.hosts.len() as u16 - 1)
            });
            let present = self.segments.iter().filter(|segment| segment.preferred == host).count();
            let room = config.segment_count().saturating_sub(self.segments.len());
            self.hosts[usize::from(host.0)].retiring = wanted.retire;
            let new = (present..wanted.segments.into()).take(if wanted.retire { 0 } else { room });
            self.segments.extend(new.map(|_| Segment::on(host)));
        }
        self.mirrored |= config.has_mirrors();
        for id in self.segment_ids() {
            if self.mirrored && self.segment(id).mirror.is_none() {
                self.segments[usize::from(id.0)].mirror = self.best_mirror(id).map(Replica::on);
            }
        }
    }

    /// The host that would take over least from the segment's primary's host, and then has the fewest copies.
    pub fn best_mirror(&self, id: SegmentId) -> Option<HostId> {
        let primary = self.segment(id).primary.host;
        let mut loads = vec![(0, 0); self.hosts.len()];
        for segment in &self.segments {
            segment.replicas().for_each(|replica| loads[usize::from(replica.host.0)].1 += 1);
            if let Some(mirror) = segment.mirror.as_ref().filter(|_| segment.primary.host == primary) {
                loads[usize::from(mirror.host.0)].0 += 1;
            }
        }
        let hosts = (0..self.hosts.len() as u16)
            .map(HostId)
            .filter(|&host| host != primary && !self.host(host).retiring);
        hosts.min_by_key(|host| (loads[usize::from(host.0)], host.0.wrapping_sub(primary.0)))
    }

    /// Whether a host has retired: it holds nothing, and may be switched off.
    pub fn is_retired(&self, host: HostId) -> bool {
        self.host(host).retiring
            && self.segments.iter().flat_map(Segment::replicas).all(|replica| replica.host != host)
    }

    /// What may be published while `wanted` cannot be recorded. A segment that needs the change is down, so that
    /// its writers fail and do not wait for ever.
    pub fn without(&self, wanted: &Topology, problem: &str) -> Topology {
        let mut topology = self.clone();
        topology.hosts.clone_from_slice(&wanted.hosts[..self.hosts.len()]);
        for (segment, wanted) in topology.segments.iter_mut().zip(&wanted.segments) {
            if (segment.epoch, segment.sync_round) == (wanted.epoch, wanted.sync_round) {
                (segment.primary, segment.mirror) =
                    (wanted.primary.clone(), segment.mirror.take().and(wanted.mirror.clone()));
            } else {
                (segment.primary.up, segment.primary.problem) = (false, Some(problem.into()));
            }
        }
        topology
    }

    /// The segments that run queries. New ones count only when they have all started.
    pub fn segment_count(&self) -> u16 {
        self.bucket_maps.last().copied().unwrap_or(0)
    }

    /// New segments too.
    pub fn segment_ids(&self) -> impl Iterator<Item = SegmentId> + use<> {
        (0..self.segments.len() as u16).map(SegmentId)
    }

    pub fn segment(&self, id: SegmentId) -> &Segment {
        &self.segments[usize::from(id.0)]
    }

    pub fn host(&self, id: HostId) -> &Host {
        &self.hosts[usize::from(id.0)]
    }

    pub fn host_named(&self, name: &str) -> Option<HostId> {
        self.hosts.iter().position(|host| host.name == name).map(|at| HostId(at as u16))
    }

    /// Where a replica takes interconnect packets, once its host has said.
    pub fn udp_port(&self, replica: &Replica) -> Option<u16> {
        self.host(replica.host).ports.get(usize::from(replica.core)).copied()
    }

    /// Whether every segment has a primary that is up.
    pub fn is_serving(&self) -> bool {
        self.segments[..self.segment_count().into()].iter().all(|segment| segment.primary.up)
    }

    /// The version of the bucket map for new tables.
    pub fn map_version(&self) -> u32 {
        self.bucket_maps.len() as u32 - 1
    }

    /// The segment of each bucket. It is computed, so keep it.
    pub fn bucket_map(&self, version: u32) -> Result<Vec<SegmentId>> {
        let segments = self.bucket_maps.get(version as usize);
        Ok(bucket_map(
            *segments.ok_or_else(|| Error::internal(format!("no bucket map has version {version}")))?,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_are_spread() {
        let topology = Topology::new(&ClusterConfig::local(5432, 3, 6, true, None).unwrap());
        let hosts = |segment: &Segment| (segment.primary.host.0, segment.mirror.as_ref().unwrap().host.0);
        let mut pairs: Vec<_> = topology.segments.iter().map(hosts).collect();
        pairs.sort();
        assert_eq!(pairs, [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]);
    }
}
