//! The relations and functions that show the catalog and the cluster's state.

use std::rc::Rc;

use damson_catalog::{Column, Definition, Function, Object, Privileges, Volatility, oids};
use damson_executor::{Pending, Reader};
use damson_expr::eval::SessionCall;
use damson_plan::sliced;
use damson_types::ids::{AttributeId, Oid};
use damson_types::{ArrayRef, Batch, Error, ObjectKind, Result, SqlState, Type, Value, rows};

use crate::query::rows::batch_of;
use crate::session::Session;

const VERSION: Oid = Oid(89);
const SEGMENT_CONFIGURATION: Oid = Oid(5036);

/// What the catalog holds at each start, besides the stored objects.
pub fn objects() -> impl Iterator<Item = Object> {
    let object =
        |oid, name, definition| Object::new(oid, name, oids::PG_CATALOG, oids::ADMINISTRATOR, definition);
    let columns = [
        ("dbid", Type::Int2),
        ("content", Type::Int2),
        ("role", Type::InternalChar),
        ("preferred_role", Type::InternalChar),
        ("mode", Type::InternalChar),
        ("status", Type::InternalChar),
        ("port", Type::Int4),
        ("hostname", Type::Text),
        ("address", Type::Text),
        ("datadir", Type::Text),
    ];
    let columns = (1..).zip(columns).map(|(id, (name, ty))| Column::new(AttributeId(id), name, ty)).collect();
    [
        object(
            VERSION,
            "version",
            Definition::Function(Function::internal(&[], Type::Text, Volatility::Stable)),
        ),
        object(SEGMENT_CONFIGURATION, "gp_segment_configuration", Definition::SystemTable(columns))
            .granted_to_public(Privileges::SELECT),
    ]
    .into_iter()
}

/// The rows of a system relation, at these positions of its columns.
pub fn open<'a>(
    session: &'a Rc<Session>,
    relation: Oid,
    positions: &'a [u32],
    columns: &'a [sliced::Column],
) -> Result<Box<dyn Reader + 'a>> {
    let rows = match relation {
        SEGMENT_CONFIGURATION => segment_configuration(session),
        _ => return Err(Error::internal(format!("no system relation has OID {relation}"))),
    };
    let narrow =
        |row: &Vec<Value>| positions.iter().map(|&position| row[position as usize].clone()).collect();
    let batch =
        batch_of(columns.iter().map(|column| &column.ty), &rows.iter().map(narrow).collect::<Vec<_>>());
    Ok(Box::new(OneBatch(Some(batch))))
}

/// Runs a built-in function that is not one of the session's own.
pub async fn call(session: &Rc<Session>, call: SessionCall<'_>) -> Result<ArrayRef> {
    let _ = session;
    let value = match call.function.name.as_str() {
        "version" => Value::Text(format!(
            "PostgreSQL 15.0 (Damson {}, compatible with Greenplum Database 7.0.0) on {}-{}",
            env!("CARGO_PKG_VERSION"),
            std::env::consts::ARCH,
            std::env::consts::OS,
        )),
        name => return Err(Error::unsupported(format!("the function {name}"))),
    };
    Ok(rows::column(call.result, &vec![value; call.args.rows]))
}

/// Reads the text form of `regclass` or one of its kin.
pub fn find_object(session: &Session, kind: ObjectKind, text: &str) -> Result<Value> {
    if let Ok(oid) = text.parse::<u32>() {
        return Ok(Value::Int(oid.into()));
    }
    let (catalog, path) = (session.catalog()?, session.search_path());
    let found = match (kind, &damson_sql::parse_name(text)?[..]) {
        (ObjectKind::Class, [name]) => catalog.visible_relation(&path, name),
        (ObjectKind::Class, [schema, name]) => {
            catalog.schema(path.database, schema).and_then(|schema| catalog.relation(schema.oid, name))
        }
        _ => return Err(Error::unsupported(format!("reading a name as {}", Type::Reg(kind)))),
    };
    let missing = || Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{text}\" does not exist"));
    Ok(Value::Int(found.ok_or_else(missing)?.oid.0.into()))
}

/// Turns a column of `regclass` or its kin, or of arrays of them, into text or arrays of text.
pub fn name_objects(session: &Session, column: &ArrayRef, ty: &Type) -> Result<(ArrayRef, Type)> {
    let (catalog, path) = (session.catalog()?, session.search_path());
    let name = |value: Value| match value {
        Value::Int(oid) => Value::Text(
            catalog
                .get(Oid(oid as u32))
                .map_or(oid.to_string(), |object| catalog.visible_name(object, &path)),
        ),
        other => other,
    };
    let names = (0..column.len()).map(|row| match rows::get(column, ty, row) {
        Value::List(elements) => Value::List(elements.into_iter().map(name).collect()),
        value => name(value),
    });
    let named = if ty.element().is_some() { Type::array_of(Type::Text) } else { Type::Text };
    Ok((rows::column(&named, &names.collect::<Vec<_>>()), named))
}

fn segment_configuration(session: &Session) -> Vec<Vec<Value>> {
    let (master, text) = (&session.master, |text: &dyn ToString| Value::Text(text.to_string()));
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

struct OneBatch(Option<Batch>);

impl Reader for OneBatch {
    fn next(&mut self) -> Pending<'_, Option<Batch>> {
        Box::pin(std::future::ready(Ok(self.0.take().filter(|batch| batch.rows > 0))))
    }
}
