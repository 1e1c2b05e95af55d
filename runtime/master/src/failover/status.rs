//! The cluster's state as `damson status` shows it, with each problem in words.

use damson_control::config::{ClusterConfig, FILE_NAME};
use damson_control::message::{ReplicaState, ReplicaStatus, Shipping};
use damson_control::topology::{Host, HostId, Replica, Segment, Topology};
use damson_types::ids::SegmentId;
use serde_json::{Value, json};

use super::{Monitor, unavailable};

/// One row of `gp_segment_configuration`.
pub struct CopyRow {
    /// The master has 1. A copy keeps its number whatever its role.
    pub dbid: i16,
    pub content: i16,
    pub role: char,
    pub preferred_role: char,
    pub mode: char,
    pub status: char,
    pub port: u16,
    pub host: String,
    pub address: String,
    pub directory: String,
    host_id: HostId,
}

impl Monitor {
    pub fn copies(&self) -> Vec<CopyRow> {
        let topology = self.topology();
        let row = |id: SegmentId, replica: &Replica| {
            let (segment, host) = (topology.segment(id), topology.host(replica.host));
            let letter = |is_primary| if is_primary { 'p' } else { 'm' };
            CopyRow {
                dbid: dbid(&topology, id, replica.host),
                content: id.0 as i16,
                role: letter(replica.host == segment.primary.host),
                preferred_role: letter(replica.host == segment.preferred),
                mode: if segment.in_sync && segment.replicas().all(|replica| replica.up) { 's' } else { 'n' },
                status: if replica.up { 'u' } else { 'd' },
                port: topology.udp_port(replica).unwrap_or(host.address.port),
                host: host.name.clone(),
                address: host.address.machine.clone(),
                directory: replica.directory.clone(),
                host_id: replica.host,
            }
        };
        let replicas =
            topology.segment_ids().flat_map(|id| topology.segment(id).replicas().map(move |one| (id, one)));
        replicas.map(|(id, replica)| row(id, replica)).collect()
    }

    /// `network_problems` are the interconnect's.
    pub fn status(&self, network_problems: &[String]) -> String {
        let (topology, replicas) = (self.topology(), self.replicas());
        let reported = |host: HostId, segment: i16| {
            let found =
                replicas.iter().find(|(at, status)| *at == host && status.segment.0 as i16 == segment);
            found.map(|(_, status)| status)
        };
        let host = |host: &Host| json!({ "name": host.name, "pid": host.pid, "up": host.up, "driver": host.driver, "address": host.address });
        let copy = |row: CopyRow| {
            let status = reported(row.host_id, row.content);
            json!({
                "content": row.content, "role": row.role, "preferred_role": row.preferred_role, "mode": row.mode,
                "status": row.status, "host": row.host, "datadir": row.directory, "port": row.port,
                "resync": status.map_or(Value::Null, progress), "usage": status.map(|status| &status.usage),
            })
        };
        let mut problems = [problems(&topology), network_problems.to_vec()].concat();
        for (host, error) in self.log_copies.failures() {
            problems.push(format!(
                "host {} cannot keep its copy of the master's log: {error}",
                topology.host(host).name
            ));
        }
        // The file may be newer than the topology, which follows it within a second.
        let described = ClusterConfig::load(&self.process.borrow().directory.join(FILE_NAME));
        if let Err(error) = &described {
            problems
                .push(format!("the master keeps its previous settings, and could not start again: {error}"));
        }
        let described = described.ok().map(|config| {
            let retiring: Vec<_> =
                config.hosts.iter().filter(|host| host.retire).map(|host| &host.name).collect();
            json!({ "segments": config.segment_count(), "retiring": retiring })
        });
        let status = json!({
            "master": { "pid": std::process::id() },
            "hosts": in_use(&topology).map(host).collect::<Vec<_>>(),
            "segments": self.copies().into_iter().map(copy).collect::<Vec<_>>(),
            "active_segments": topology.segment_count(),
            "described": described,
            "healthy": problems.is_empty(),
            "problems": problems,
        });
        status.to_string()
    }
}

fn in_use(topology: &Topology) -> impl Iterator<Item = &Host> {
    (0..).zip(&topology.hosts).filter(|&(id, _)| !topology.is_retired(HostId(id))).map(|(_, host)| host)
}

pub fn dbid(topology: &Topology, id: SegmentId, host: HostId) -> i16 {
    2 + 2 * id.0 as i16 + i16::from(host != topology.segment(id).preferred)
}

fn progress(status: &ReplicaStatus) -> Value {
    match status.state {
        ReplicaState::Primary(Shipping::Resynchronising { copied_bytes, total_bytes, .. }) => {
            json!({ "copied_bytes": copied_bytes, "total_bytes": total_bytes })
        }
        _ => Value::Null,
    }
}

fn problems(topology: &Topology) -> Vec<String> {
    let down = |host: &Host| {
        let (name, address, problem) = (&host.name, &host.address, host.problem.as_ref()?);
        let advice = "start it with `damson start`, or with `damson serve` on its machine";
        Some(format!("host {name} at {address} is down ({problem}): {advice}"))
    };
    let mut problems: Vec<_> = in_use(topology).filter_map(down).collect();
    problems.extend(topology.segment_ids().flat_map(|id| faults(topology, id)));
    let mut list = |test: &dyn Fn(&Segment) -> bool, one: &str, many: &str, advice: &str| {
        let chosen = |&id: &SegmentId| topology.segment(id).primary.up && test(topology.segment(id));
        let ids: Vec<_> = topology.segment_ids().filter(chosen).map(|id| id.to_string()).collect();
        match &ids[..] {
            [] => {}
            [id] => problems.push(format!("segment {id} {one}: {advice}")),
            _ => problems.push(format!("segments {} {many}: {advice}", ids.join(", "))),
        }
    };
    let mirror_up = |segment: &Segment| segment.mirror.as_ref().map(|mirror| mirror.up);
    list(
        &|segment| mirror_up(segment) == Some(false),
        "has only one working copy",
        "have only one working copy",
        "a mirror catches up by itself when its host returns, and `damson recover` waits for that",
    );
    list(
        &|segment| mirror_up(segment) == Some(true) && !segment.in_sync,
        "has a mirror that is catching up",
        "have mirrors that are catching up",
        "`damson recover` waits for that",
    );
    list(
        &|segment| segment.in_sync && segment.primary.host != segment.preferred,
        "is not on its preferred host",
        "are not on their preferred hosts",
        "run `damson rebalance`",
    );
    problems
}

fn faults(topology: &Topology, id: SegmentId) -> Option<String> {
    let segment = topology.segment(id);
    if !segment.primary.up {
        let error = unavailable(topology, id);
        return Some(format!("{}. {}", error.message, error.detail.as_deref().unwrap_or_default()));
    }
    let mirror = segment.mirror.as_ref()?;
    let (host, problem) = (&topology.host(mirror.host).name, mirror.problem.as_ref()?);
    Some(format!("the mirror of segment {id} on host {host} has failed: {problem}"))
}
