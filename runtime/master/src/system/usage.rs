//! What segments, queries and resource groups use, as the hosts last reported it.

use std::collections::BTreeMap;
use std::rc::Rc;

use damson_catalog::{Object, ResourceGroup, oids};
use damson_control::message::{GroupLoad, QueryUsage, ReplicaStatus};
use damson_control::topology::HostId;
use damson_types::ids::SegmentId;
use damson_types::{Batch, Interval, Value};
use serde_json::json;

use super::cell::columns;
use super::{Relation, Rows, Scope, Wanted};
use crate::admission::GroupUsage;
use crate::session::Session;

pub const RELATIONS: &[Relation] = &[
    Relation {
        oid: 12_210,
        name: "gp_toolkit.gp_disk_free",
        columns: "dfsegment int4, dfhostname text, dfdevice text, dfspace int8",
        rows: Rows::Columns(segments),
    },
    Relation {
        oid: 12_211,
        name: "gp_toolkit.gp_workfile_usage_per_segment",
        columns: "segid int4, size int8, numfiles int8",
        rows: Rows::Columns(segments),
    },
    Relation {
        oid: 12_212,
        name: "gp_toolkit.gp_resgroup_status",
        columns: "rsgname name, groupid oid, num_running int4, num_queueing int4, num_queued int8, num_executed int8, \
            total_queue_duration interval, cpu_usage json, memory_usage json",
        rows: Rows::Columns(groups),
    },
    Relation {
        oid: 12_213,
        name: "gp_toolkit.gp_resgroup_config",
        columns: "groupid oid, groupname name, concurrency int4, cpu_weight int4, memory_limit int4",
        rows: Rows::Columns(groups),
    },
    Relation {
        oid: 12_214,
        name: "gp_toolkit.gp_resqueue_status",
        columns: "queueid oid, rsqname name, rsqcountlimit int4, rsqcountvalue int4, rsqcostlimit float4, \
            rsqcostvalue float4, rsqmemorylimit float4, rsqmemoryvalue float4, rsqwaiters int4, rsqholders int4",
        rows: Rows::Columns(groups),
    },
    Relation {
        oid: 12_215,
        name: "gp_toolkit.gp_workfile_usage_per_query",
        columns: "datname name, pid int4, sess_id int4, command_cnt int4, usename name, query text, segid int4, \
            size int8, numfiles int8",
        rows: Rows::Columns(|scope, wanted| queries(scope, wanted, |usage| usage.spill_files > 0)),
    },
    Relation {
        oid: 12_216,
        name: "gp_toolkit.gp_query_progress",
        columns: "pid int4, query_id int8, segid int4, rows_read int8, rows_to_read int8, spill_bytes int8",
        rows: Rows::Columns(|scope, wanted| queries(scope, wanted, |_| true)),
    },
];

fn primaries(scope: &Scope) -> Vec<(HostId, ReplicaStatus)> {
    let monitor = &scope.session.master.monitor;
    let (topology, mut replicas) = (monitor.topology(), monitor.replicas());
    replicas.retain(|(host, status)| topology.segment(status.segment).primary.host == *host);
    replicas
}

fn segments(scope: &Scope, wanted: &Wanted) -> Batch {
    let topology = scope.session.master.monitor.topology();
    wanted.fill(
        primaries(scope),
        columns!(|(host, status): &(HostId, ReplicaStatus)|
            dfsegment | segid => u32::from(status.segment.0),
            dfhostname => &topology.host(*host).name,
            dfdevice => &status.directory,
            dfspace => status.usage.disk_free_bytes / 1024,
            size => status.usage.spill_bytes,
            numfiles => status.usage.spill_files,
        ),
    )
}

/// A row for each segment of each running query that the role may watch.
fn queries(scope: &Scope, wanted: &Wanted, is_shown: fn(&QueryUsage) -> bool) -> Batch {
    let master = &scope.session.master;
    let parts = primaries(scope).into_iter().flat_map(|(_, status)| {
        status.usage.by_query.into_iter().filter(is_shown).filter_map(move |usage| {
            Some((master.session(master.cluster.session_of(usage.query)?)?, status.segment, usage))
        })
    });
    wanted.fill(
        parts.filter(|(session, ..)| scope.may_watch(session.login.user)),
        columns!(|(session, segment, usage): &(Rc<Session>, SegmentId, QueryUsage)|
            datname => scope.object_name(session.login.database),
            pid | sess_id => session.pid,
            command_cnt => session.activity.borrow().commands as i32,
            usename => scope.object_name(session.login.user),
            query => scope.current_query(session),
            query_id => usage.query.0,
            segid => u32::from(segment.0),
            size | spill_bytes => usage.spill_bytes,
            numfiles => usage.spill_files,
            rows_read => usage.rows_read,
            rows_to_read => usage.rows_to_read,
        ),
    )
}

struct GroupRow<'a> {
    object: &'a Object,
    limits: &'a ResourceGroup,
    usage: GroupUsage,
    /// By segment, for those on which it has run.
    loads: BTreeMap<u16, GroupLoad>,
}

impl GroupRow<'_> {
    fn by_segment(&self, value: fn(&GroupLoad) -> serde_json::Value) -> String {
        json!(self.loads.iter().map(|(segment, load)| (segment, value(load))).collect::<BTreeMap<_, _>>())
            .to_string()
    }

    fn greatest(&self, bytes: fn(&GroupLoad) -> u64) -> Option<f64> {
        self.loads.values().map(bytes).max().map(|bytes| bytes as f64)
    }
}

/// Resource groups stand in for queues too. They have no limit on cost.
fn groups(scope: &Scope, wanted: &Wanted) -> Batch {
    let primaries = primaries(scope);
    let rows = scope.catalog.children(oids::CLUSTER).filter_map(|object| {
        let load = |(_, status): &(HostId, ReplicaStatus)| {
            Some((status.segment.0, *status.usage.by_group.iter().find(|load| load.group == object.oid.0)?))
        };
        let (limits, usage) = (object.resource_group()?, scope.session.master.admission.usage(object.oid));
        Some(GroupRow { object, limits, usage, loads: primaries.iter().filter_map(load).collect() })
    });
    let queue_time =
        |usage: &GroupUsage| Interval { micros: usage.queue_time.as_micros() as i64, ..Interval::default() };
    wanted.fill(
        rows,
        columns!(|row: &GroupRow|
            rsgname | groupname | rsqname => &row.object.name,
            groupid | queueid => row.object.oid,
            concurrency | rsqcountlimit => row.limits.concurrency,
            cpu_weight => row.limits.cpu_share,
            memory_limit => row.limits.memory_percent,
            num_running | rsqcountvalue | rsqholders => row.usage.running,
            num_queueing | rsqwaiters => row.usage.queueing,
            num_queued => row.usage.queued,
            num_executed => row.usage.executed,
            total_queue_duration => Value::Interval(queue_time(&row.usage)),
            cpu_usage => row.by_segment(|load| json!((load.cpu_percent * 100.0).round() / 100.0)),
            memory_usage => row.by_segment(|load| json!({
                "used": load.memory_bytes >> 20,
                "available": load.memory_limit_bytes.saturating_sub(load.memory_bytes) >> 20,
            })),
            rsqcostlimit => -1.0,
            rsqmemorylimit => row.greatest(|load| load.memory_limit_bytes),
            rsqmemoryvalue => row.greatest(|load| load.memory_bytes).unwrap_or(0.0),
        ),
    )
}
