//! The cluster's segments, their history, and what they use.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use damson_catalog::{Object, ResourceGroup, oids};
use damson_control::failover::Change;
use damson_control::message::ReplicaStatus;
use damson_control::topology::HostId;
use damson_types::{Batch, Interval, Value};

use super::cell::columns;
use super::{Relation, Routine, Rows, Scope, Wanted};
use crate::admission::GroupUsage;
use crate::failover::dbid;

/// From 1970 to PostgreSQL's epoch.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

pub const RELATIONS: &[Relation] = &[
    Relation {
        oid: 5036,
        name: "gp_segment_configuration",
        columns: "dbid int2, content int2, role char, preferred_role char, mode char, status char, port int4, \
            hostname text, address text, datadir text",
        rows: Rows::Whole(|scope| Box::pin(async { Ok(segment_configuration(scope)) })),
    },
    Relation {
        oid: 5106,
        name: "gp_configuration_history",
        columns: "time timestamptz, dbid int2, desc text",
        rows: Rows::Columns(history),
    },
    Relation {
        oid: 12_210,
        name: "gp_toolkit.gp_disk_free",
        columns: "dfsegment int4, dfhostname text, dfdevice text, dfspace int8",
        rows: Rows::Columns(usage),
    },
    Relation {
        oid: 12_211,
        name: "gp_toolkit.gp_workfile_usage_per_segment",
        columns: "segid int4, size int8, numfiles int8",
        rows: Rows::Columns(usage),
    },
    Relation {
        oid: 12_212,
        name: "gp_toolkit.gp_resgroup_status",
        columns: "rsgname name, groupid oid, num_running int4, num_queueing int4, num_queued int8, num_executed int8, \
            total_queue_duration interval",
        rows: Rows::Columns(groups),
    },
    Relation {
        oid: 12_213,
        name: "gp_toolkit.gp_resgroup_config",
        columns: "groupid oid, groupname name, concurrency int4, cpu_weight int4, memory_limit int4",
        rows: Rows::Columns(groups),
    },
];

pub const ROUTINES: &[Routine] = &[];

fn history(scope: &Scope, wanted: &Wanted) -> Batch {
    let monitor = &scope.session.master.monitor;
    wanted.fill(
        monitor.history(),
        columns!(|(time, change): &(SystemTime, Change)|
            time => time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64 - EPOCH_MICROS,
            dbid => dbid(&monitor.topology(), change.segment, change.host),
            desc => &change.description,
        ),
    )
}

/// What each primary last reported.
fn usage(scope: &Scope, wanted: &Wanted) -> Batch {
    let (monitor, topology) = (&scope.session.master.monitor, scope.session.master.monitor.topology());
    let primaries = monitor
        .replicas()
        .into_iter()
        .filter(|(host, status)| topology.segment(status.segment).primary.host == *host);
    wanted.fill(
        primaries,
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

fn groups(scope: &Scope, wanted: &Wanted) -> Batch {
    let usage = |oid| scope.session.master.admission.usage(oid);
    let groups = scope
        .catalog
        .children(oids::CLUSTER)
        .filter_map(|object| Some((object, object.resource_group()?, usage(object.oid))));
    wanted.fill(groups, columns!(|(object, group, usage): &(&Arc<Object>, &ResourceGroup, GroupUsage)|
        rsgname | groupname => &object.name,
        groupid => object.oid,
        concurrency => group.concurrency,
        cpu_weight => group.cpu_share,
        memory_limit => group.memory_percent,
        num_running => usage.running,
        num_queueing => usage.queueing,
        num_queued => usage.queued,
        num_executed => usage.executed,
        total_queue_duration => Value::Interval(Interval { micros: usage.queue_time.as_micros() as i64, ..Interval::default() }),
    ))
}

fn segment_configuration(scope: &Scope) -> Vec<Vec<Value>> {
    let (master, text) = (&scope.session.master, |text: &dyn ToString| Value::Text(text.to_string()));
    let row = |numbers: [i16; 2], letters: [char; 4], port: u16, names: [&dyn ToString; 3]| {
        let (numbers, letters) =
            (numbers.map(|number| Value::Int(number.into())), letters.map(|letter| text(&letter)));
        [&numbers[..], &letters, &[Value::Int(port.into())], &names.map(text)].concat()
    };
    let listen = &master.process.config.master.listen;
    let own = row(
        [1, -1],
        ['p', 'p', 'n', 'u'],
        listen.port,
        [&master.process.name(), &listen.machine, &master.process.directory.display()],
    );
    let copies = master.monitor.copies().into_iter().map(|copy| {
        let letters = [copy.role, copy.preferred_role, copy.mode, copy.status];
        row([copy.dbid, copy.content], letters, copy.port, [&copy.host, &copy.address, &copy.directory])
    });
    std::iter::once(own).chain(copies).collect()
}
