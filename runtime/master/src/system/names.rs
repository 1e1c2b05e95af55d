//! `regclass` and its kin: oids that are read and written as names.

use std::rc::Rc;

use damson_catalog::{Catalog, Namespace, Object, SearchPath, quote_identifier};
use damson_expr::eval::SessionCall;
use damson_sql::{parse_name, parse_type};
use damson_types::ids::Oid;
use damson_types::{ArrayRef, Error, ObjectKind, Result, SqlState, Type, Value, rows, text};

use super::cell::Cell;
use super::{Call, Routine, Scope};
use crate::session::Session;

/// Drivers tell array types by this input function.
pub const ARRAY_IN: (u32, &str) = (750, "array_in");

pub const ROUTINES: &[Routine] = &[
    Routine {
        signatures: &["to_regclass(text) regclass"],
        call: Call::Now(|scope, text| try_find(scope, ObjectKind::Class, text)),
    },
    Routine {
        signatures: &["to_regtype(text) regtype"],
        call: Call::Now(|scope, text| try_find(scope, ObjectKind::Type, text)),
    },
    Routine {
        signatures: &["to_regproc(text) regproc"],
        call: Call::Now(|scope, text| try_find(scope, ObjectKind::Proc, text)),
    },
    Routine {
        signatures: &["to_regprocedure(text) regprocedure"],
        call: Call::Now(|scope, text| try_find(scope, ObjectKind::Procedure, text)),
    },
    Routine {
        signatures: &["to_regnamespace(text) regnamespace"],
        call: Call::Now(|scope, text| try_find(scope, ObjectKind::Namespace, text)),
    },
    Routine {
        signatures: &["to_regrole(text) regrole"],
        call: Call::Now(|scope, text| try_find(scope, ObjectKind::Role, text)),
    },
    Routine {
        signatures: &["lax format_type(oid, int4) text"],
        call: Call::Now(|_, arguments| Ok(format_type(arguments))),
    },
    Routine {
        signatures: &["oidvectortypes(oidvector) text"],
        call: Call::Now(|_, given| Ok(type_names(given))),
    },
    Routine { signatures: &["version() text"], call: Call::Now(|_, _| Ok(version().cell())) },
];

fn version() -> String {
    use std::env::consts::{ARCH, OS};
    format!(
        "PostgreSQL 15.0 (Damson {}, compatible with Greenplum Database 7.0.0) on {ARCH}-{OS}",
        env!("CARGO_PKG_VERSION")
    )
}

fn format_type(arguments: &[Value]) -> Value {
    let [Value::Int(oid), modifier] = arguments else { return Value::Null };
    match (Type::from_oid(*oid as u32), modifier) {
        (Some(ty), Value::Int(modifier)) => ty.with_typmod(*modifier as i32).to_string().cell(),
        (Some(ty), _) => ty.name().cell(),
        (None, _) => if *oid == 0 { "-" } else { "???" }.cell(),
    }
}

fn type_names(arguments: &[Value]) -> Value {
    let [Value::List(oids)] = arguments else { return Value::Null };
    let name = |oid: &Value| {
        text::format(&format_type(&[oid.clone(), Value::Null]), &Type::Text, &Default::default())
    };
    oids.iter().map(name).collect::<Vec<_>>().join(", ").cell()
}

fn try_find(scope: &Scope, kind: ObjectKind, arguments: &[Value]) -> Result<Value> {
    let [Value::Text(text)] = arguments else { return Ok(Value::Null) };
    match find(&scope.catalog, &scope.path, kind, text) {
        Err(error) if ![SqlState::SYNTAX_ERROR, SqlState::INVALID_NAME].contains(&error.state) => {
            Ok(Value::Null)
        }
        found => found.map(Cell::cell),
    }
}

/// We lack these types, but clients name them to leave trigger functions out of their lists.
const TRIGGER_TYPES: [(u32, &str); 2] = [(2279, "trigger"), (3838, "event_trigger")];

/// Reads the text form of `regclass` or one of its kin.
pub fn find_object(session: &Session, kind: ObjectKind, text: &str) -> Result<Value> {
    match text.parse::<u32>() {
        Ok(oid) => Ok(oid.cell()),
        Err(_) if text == "-" => Ok(Value::Int(0)),
        Err(_) => find(&*session.catalog()?, &session.search_path(), kind, text).map(Cell::cell),
    }
}

pub fn find(catalog: &Catalog, path: &SearchPath, kind: ObjectKind, text: &str) -> Result<Oid> {
    let missing =
        |state, noun| Error::new(state, format!("{noun} \"{}\" does not exist", text.replace('"', "")));
    let single = || match &parse_name(text)?[..] {
        [name] => Ok(name.clone()),
        _ => Err(Error::new(SqlState::INVALID_NAME, "invalid name syntax")),
    };
    let oid = |found: Option<&std::sync::Arc<Object>>| found.map(|object| object.oid);
    match kind {
        ObjectKind::Type
            if let Some((oid, _)) =
                TRIGGER_TYPES.iter().find(|(_, name)| *name == text.trim_start_matches("pg_catalog.")) =>
        {
            Ok(Oid(*oid))
        }
        ObjectKind::Type => Ok(Oid(parse_type(text)?.oid())),
        ObjectKind::Namespace => oid(catalog.schema(path.database, &single()?))
            .ok_or_else(|| missing(SqlState::INVALID_SCHEMA_NAME, "schema")),
        ObjectKind::Role => {
            oid(catalog.role_named(&single()?)).ok_or_else(|| missing(SqlState::UNDEFINED_OBJECT, "role"))
        }
        ObjectKind::Class => {
            let found = candidates(catalog, path, Namespace::Relation, text)?;
            found
                .first()
                .map(|object| object.oid)
                .ok_or_else(|| missing(SqlState::UNDEFINED_TABLE, "relation"))
        }
        ObjectKind::Proc | ObjectKind::Procedure => find_function(catalog, path, text)?
            .ok_or_else(|| missing(SqlState::UNDEFINED_FUNCTION, "function")),
    }
}

/// The objects that a name may mean, in the order of the search path.
fn candidates<'a>(
    catalog: &'a Catalog,
    path: &SearchPath,
    namespace: Namespace,
    text: &str,
) -> Result<Vec<&'a Object>> {
    let parts = parse_name(text)?;
    let (schemas, name) = match &parts[..] {
        [name] => (path.schemas.clone(), name),
        [schema, name] if schema == "pg_temp" => (path.temporary.into_iter().collect(), name),
        [database, ..]
            if parts.len() == 3
                && catalog.database_named(database).is_none_or(|named| named.oid != path.database) =>
        {
            return Err(Error::unsupported("a reference to another database"));
        }
        [schema, name] | [_, schema, name] => {
            let missing =
                || Error::new(SqlState::INVALID_SCHEMA_NAME, format!("schema \"{schema}\" does not exist"));
            (vec![catalog.schema(path.database, schema).ok_or_else(missing)?.oid], name)
        }
        _ => {
            return Err(Error::new(
                SqlState::SYNTAX_ERROR,
                format!("improper qualified name (too many dotted names): {text}"),
            ));
        }
    };
    Ok(schemas
        .into_iter()
        .flat_map(|schema| catalog.named(schema, namespace, name))
        .map(AsRef::as_ref)
        .collect())
}

/// `name`, or `name(type, ...)`.
fn find_function(catalog: &Catalog, path: &SearchPath, text: &str) -> Result<Option<Oid>> {
    let Some((name, list)) = text.trim_end().strip_suffix(')').and_then(|text| text.split_once('(')) else {
        return match candidates(catalog, path, Namespace::Function, text)?[..] {
            [] => Ok((text.trim_start_matches("pg_catalog.") == ARRAY_IN.1).then_some(Oid(ARRAY_IN.0))),
            [only] => Ok(Some(only.oid)),
            _ => Err(Error::new(
                SqlState::AMBIGUOUS_FUNCTION,
                format!("more than one function named \"{text}\""),
            )),
        };
    };
    let types = list
        .split(',')
        .filter(|ty| !ty.trim().is_empty())
        .map(|ty| Type::polymorphic(ty.trim()).map_or_else(|| Ok(parse_type(ty)?.bare()), Ok))
        .collect::<Result<Vec<_>>>()?;
    let takes_them =
        |object: &&Object| object.function().is_some_and(|function| function.signature() == types);
    Ok(candidates(catalog, path, Namespace::Function, name)?
        .into_iter()
        .find(takes_them)
        .map(|object| object.oid))
}

fn name_of(catalog: &Catalog, path: &SearchPath, kind: ObjectKind, oid: u32) -> String {
    let name = match (kind, catalog.get(Oid(oid)).map(|object| (object, object.namespace()))) {
        _ if oid == 0 => Some("-".to_owned()),
        (ObjectKind::Type, _)
            if let Some((_, name)) = TRIGGER_TYPES.iter().find(|(known, _)| *known == oid) =>
        {
            Some((*name).to_owned())
        }
        (ObjectKind::Type, _) => Type::from_oid(oid).map(|ty| ty.name()),
        (ObjectKind::Proc, _) if oid == ARRAY_IN.0 => Some(ARRAY_IN.1.to_owned()),
        (ObjectKind::Class, Some((object, Namespace::Relation)))
        | (ObjectKind::Proc, Some((object, Namespace::Function))) => Some(catalog.visible_name(object, path)),
        (ObjectKind::Procedure, Some((object, _))) => object.function().map(|function| {
            let types: Vec<String> = function.signature().iter().map(Type::name).collect();
            format!("{}({})", catalog.visible_name(object, path), types.join(","))
        }),
        (ObjectKind::Namespace, Some((object, Namespace::Schema)))
        | (ObjectKind::Role, Some((object, Namespace::Role))) => Some(quote_identifier(&object.name)),
        _ => None,
    };
    name.unwrap_or_else(|| oid.to_string())
}

fn kind_of(ty: &Type) -> Option<ObjectKind> {
    if let Type::Reg(kind) = ty.element().unwrap_or(ty) { Some(*kind) } else { None }
}

/// Applies `change` to a value, or to the elements of an array.
fn each(value: Value, change: &dyn Fn(Value) -> Result<Value>) -> Result<Value> {
    match value {
        Value::List(elements) => {
            Ok(Value::List(elements.into_iter().map(|element| each(element, change)).collect::<Result<_>>()?))
        }
        Value::Null => Ok(Value::Null),
        value => change(value),
    }
}

/// Turns a column of `regclass` or its kin, or of arrays of them, into text or arrays of text.
pub fn name_objects(session: &Session, column: &ArrayRef, ty: &Type) -> Result<(ArrayRef, Type)> {
    let (catalog, path) = (session.catalog()?, session.search_path());
    let name = |value| match (value, kind_of(ty)) {
        (Value::Int(oid), Some(kind)) => Ok(name_of(&catalog, &path, kind, oid as u32).cell()),
        (other, _) => Ok(other),
    };
    let names =
        (0..column.len()).map(|row| each(rows::get(column, ty, row), &name)).collect::<Result<Vec<_>>>()?;
    let named = if ty.element().is_some() { Type::array_of(Type::Text) } else { Type::Text };
    Ok((rows::column(&named, &names), named))
}

/// A cast between text and `regclass` or its kin, or arrays of them.
pub fn convert(session: &Rc<Session>, call: SessionCall) -> Result<ArrayRef> {
    let ([column], [from]) = (&call.args.columns[..], call.arg_types) else {
        return Err(Error::unsupported(format!("the function {}", call.function.name)));
    };
    let context = session.text_context();
    let values: Vec<Value> = match kind_of(call.result) {
        Some(kind) => {
            let find = |value| {
                if let Value::Text(text) = value { find_object(session, kind, &text) } else { Ok(value) }
            };
            let read = |row| match rows::get(column, from, row) {
                Value::Text(list) if call.result.element().is_some() => {
                    each(text::parse(&list, &Type::array_of(Type::Text), &context)?, &find)
                }
                value => each(value, &find),
            };
            (0..column.len()).map(read).collect::<Result<_>>()?
        }
        None => {
            let (names, ty) = name_objects(session, column, from)?;
            let write = |row| match rows::get(&names, &ty, row) {
                list @ Value::List(_) if call.result.element().is_none() => {
                    text::format(&list, &ty, &context).cell()
                }
                value => value,
            };
            (0..column.len()).map(write).collect()
        }
    };
    Ok(rows::column(call.result, &values))
}
