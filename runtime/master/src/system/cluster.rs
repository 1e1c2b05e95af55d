//! The cluster's segments, and what they store.

use damson_types::Value;

use super::{Relation, Routine, Rows, Scope};

pub const RELATIONS: &[Relation] = &[Relation {
    oid: 5036,
    name: "gp_segment_configuration",
    columns: "dbid int2, content int2, role char, preferred_role char, mode char, status char, port int4, \
        hostname text, address text, datadir text",
    rows: Rows::Whole(|scope| Box::pin(async { Ok(segment_configuration(scope)) })),
}];

pub const ROUTINES: &[Routine] = &[];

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
