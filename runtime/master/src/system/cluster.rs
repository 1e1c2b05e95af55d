//! The cluster's segments and their history.

use std::time::{SystemTime, UNIX_EPOCH};

use damson_control::failover::Change;
use damson_types::{Batch, Value};

use super::cell::columns;
use super::{Relation, Routine, Rows, Scope, Wanted};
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
