//! Privileges as clients see them: access control lists, and `has_table_privilege` and its kin.
//!
//! An item of a list is text, like `clerk=arw/damson`.

use damson_catalog::{Column, Grant, Namespace, Object, ObjectClass, Privileges, oids, quote_identifier};
use damson_types::ids::Oid;
use damson_types::{Error, ObjectKind, Result, SqlState, Value};

use super::cell::Cell;
use super::{Call, Routine, Scope, names};

macro_rules! inquiry {
    ($name:literal, $extra:literal, $call:expr) => {
        Routine {
            signatures: &[
                concat!($name, "(text, ", $extra, "text) bool"),
                concat!($name, "(oid, ", $extra, "text) bool"),
                concat!($name, "(name, text, ", $extra, "text) bool"),
                concat!($name, "(name, oid, ", $extra, "text) bool"),
                concat!($name, "(oid, text, ", $extra, "text) bool"),
                concat!($name, "(oid, oid, ", $extra, "text) bool"),
            ],
            call: Call::Now($call),
        }
    };
}

pub const ROUTINES: &[Routine] = &[
    inquiry!("has_table_privilege", "", |scope, given| has_privilege(
        scope,
        Namespace::Relation,
        given,
        false
    )),
    inquiry!("has_sequence_privilege", "", |scope, given| has_privilege(
        scope,
        Namespace::Relation,
        given,
        false
    )),
    inquiry!("has_any_column_privilege", "", |scope, given| has_privilege(
        scope,
        Namespace::Relation,
        given,
        true
    )),
    inquiry!("has_schema_privilege", "", |scope, given| has_privilege(
        scope,
        Namespace::Schema,
        given,
        false
    )),
    inquiry!("has_database_privilege", "", |scope, given| has_privilege(
        scope,
        Namespace::Database,
        given,
        false
    )),
    inquiry!("has_function_privilege", "", |scope, given| has_privilege(
        scope,
        Namespace::Function,
        given,
        false
    )),
    // Everyone may use every type and language.
    inquiry!("has_type_privilege", "", has_usage),
    inquiry!("has_language_privilege", "", has_usage),
    inquiry!("pg_has_role", "", has_role),
    inquiry!("has_column_privilege", "text, ", has_column_privilege),
    inquiry!("has_column_privilege", "int2, ", has_column_privilege),
    Routine { signatures: &["acldefault(char, oid) text[]"], call: Call::Now(default_list) },
    Routine {
        signatures: &[
            "aclexplode(text[]) setof {grantor: oid, grantee: oid, privilege_type: text, is_grantable: bool}",
        ],
        call: Call::Now(explode),
    },
];

pub fn acl(scope: &Scope, grants: Option<&[Grant]>) -> Option<Vec<String>> {
    let name = |role: Oid| match scope.catalog.role_name(role) {
        _ if role == oids::PUBLIC => String::new(),
        name if name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') => name.to_owned(),
        name => format!("\"{}\"", name.replace('"', "\"\"")),
    };
    let item = |grant: &Grant| {
        let letter = |(member, _, letter)| {
            if grant.grantable.contains(member) { format!("{letter}*") } else { format!("{letter}") }
        };
        format!(
            "{}={}/{}",
            name(grant.grantee),
            grant.privileges.members().map(letter).collect::<String>(),
            name(grant.grantor)
        )
    };
    Some(grants?.iter().map(item).collect())
}

fn default_list(scope: &Scope, given: &[Value]) -> Result<Value> {
    let [Value::Text(letter), Value::Int(owner)] = given else { return Ok(Value::Null) };
    let class = match letter.as_str() {
        "r" => Some(ObjectClass::Table),
        "s" => Some(ObjectClass::Sequence),
        "d" => Some(ObjectClass::Database),
        "f" => Some(ObjectClass::Function),
        "n" => Some(ObjectClass::Schema),
        _ => None,
    };
    Ok(acl(scope, Some(&class.map(|class| class.default_grants(Oid(*owner as u32))).unwrap_or_default()))
        .cell())
}

fn explode(scope: &Scope, given: &[Value]) -> Result<Value> {
    let [Value::List(items)] = given else { return Ok(Value::Null) };
    let role = |name: &str| match name {
        "" => Ok(oids::PUBLIC),
        _ => names::find(
            &scope.catalog,
            &scope.path,
            ObjectKind::Role,
            &if name.starts_with('"') { name.to_owned() } else { quote_identifier(name) },
        ),
    };
    let mut rows = Vec::new();
    for item in items {
        let parts = if let Value::Text(item) = item { split_item(item) } else { None };
        let [grantee, letters, grantor] =
            parts.ok_or_else(|| Error::new(SqlState::INVALID_TEXT_REPRESENTATION, "malformed aclitem"))?;
        let all = [ObjectClass::Table, ObjectClass::Function, ObjectClass::Schema, ObjectClass::Database]
            .map(ObjectClass::privileges);
        for (_, name, letter) in all
            .into_iter()
            .fold(Privileges::NONE, |a, b| a | b)
            .members()
            .filter(|(.., letter)| letters.contains(*letter))
        {
            rows.push(vec![
                role(grantor)?.cell(),
                role(grantee)?.cell(),
                name.cell(),
                letters.contains(&format!("{letter}*")).cell(),
            ]);
        }
    }
    Ok(rows.cell())
}

/// The grantee, the letters and the grantor.
fn split_item(item: &str) -> Option<[&str; 3]> {
    let (equals, _) =
        item.match_indices('=').find(|(at, _)| item[..*at].matches('"').count().is_multiple_of(2))?;
    let (letters, grantor) = item[equals + 1..].split_once('/')?;
    Some([&item[..equals], letters, grantor])
}

/// `None` for an oid that names nothing, which gives NULL. A name that names nothing is an error.
fn object<'a>(scope: &'a Scope, namespace: Namespace, given: &Value) -> Result<Option<&'a Object>> {
    let find = |kind, text: &str| names::find(&scope.catalog, &scope.path, kind, text);
    let oid = match (given, namespace) {
        (Value::Int(oid), _) => Oid(*oid as u32),
        (Value::Text(text), Namespace::Relation) => find(ObjectKind::Class, text)?,
        (Value::Text(text), Namespace::Function) => find(ObjectKind::Procedure, text)?,
        (Value::Text(name), Namespace::Schema) => find(ObjectKind::Namespace, &quote_identifier(name))?,
        (Value::Text(name), Namespace::Role) => find(ObjectKind::Role, &quote_identifier(name))?,
        (Value::Text(name), _) => {
            let missing =
                || Error::new(SqlState::INVALID_CATALOG_NAME, format!("database \"{name}\" does not exist"));
            scope.catalog.database_named(name).ok_or_else(missing)?.oid
        }
        _ => return Ok(None),
    };
    Ok(scope.catalog.get(oid).map(AsRef::as_ref).filter(|object| object.namespace() == namespace))
}

/// The role that is asked about, and the last `count` arguments.
fn subject<'a>(scope: &Scope, given: &'a [Value], count: usize) -> Result<(Oid, &'a [Value])> {
    let (role, rest) = given.split_at(given.len() - count);
    Ok((
        match role {
            [] => scope.role,
            [Value::Text(name)] if name == "public" => oids::PUBLIC,
            [role, ..] => object(scope, Namespace::Role, role)?.map_or(oids::PUBLIC, |role| role.oid),
        },
        rest,
    ))
}

/// Whether any of a list like `SELECT, UPDATE WITH GRANT OPTION` holds.
fn any_of(list: &Value, holds: impl Fn(&str, bool) -> Option<bool>) -> Result<Value> {
    let Value::Text(list) = list else { return Ok(Value::Null) };
    let mut found = false;
    for entry in list.to_uppercase().split(',').map(str::trim) {
        let name = entry.trim_end_matches(" WITH GRANT OPTION").trim_end_matches(" WITH ADMIN OPTION");
        let unknown = || {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("unrecognized privilege type: \"{entry}\""))
        };
        found |= holds(name, name != entry).ok_or_else(unknown)?;
    }
    Ok(found.cell())
}

fn holds(scope: &Scope, role: Oid, object: &Object, columns: &[Column], list: &Value) -> Result<Value> {
    let catalog = &scope.catalog;
    let held = columns.iter().fold(catalog.privileges(role, object), |held, column| {
        held | catalog.column_privileges(role, object, column)
    });
    any_of(list, |name, with_option| {
        Some(
            if with_option { catalog.grantable_privileges(role, object) } else { held }
                .contains(Privileges::named(name)?),
        )
    })
}

fn has_privilege(scope: &Scope, namespace: Namespace, given: &[Value], on_any_column: bool) -> Result<Value> {
    let (role, given) = subject(scope, given, 2)?;
    let Some(object) = object(scope, namespace, &given[0])? else { return Ok(Value::Null) };
    holds(scope, role, object, if on_any_column { object.columns() } else { &[] }, &given[1])
}

fn has_usage(scope: &Scope, given: &[Value]) -> Result<Value> {
    let (role, given) = subject(scope, given, 2)?;
    any_of(&given[1], |name, with_option| {
        (name == "USAGE").then(|| !with_option || scope.catalog.is_superuser(role))
    })
}

fn has_column_privilege(scope: &Scope, given: &[Value]) -> Result<Value> {
    let (role, given) = subject(scope, given, 3)?;
    let Some(table) = object(scope, Namespace::Relation, &given[0])? else { return Ok(Value::Null) };
    match (
        table.columns().iter().find(|column| [(&column.name).cell(), column.id.cell()].contains(&given[1])),
        &given[1],
    ) {
        (Some(column), _) => holds(scope, role, table, std::slice::from_ref(column), &given[2]),
        (None, Value::Text(name)) => Err(Error::new(
            SqlState::UNDEFINED_COLUMN,
            format!("column \"{name}\" of relation \"{}\" does not exist", table.name),
        )),
        (None, _) => Ok(Value::Null),
    }
}

fn has_role(scope: &Scope, given: &[Value]) -> Result<Value> {
    let ((role, given), catalog) = (subject(scope, given, 2)?, &scope.catalog);
    let Some(group) = object(scope, Namespace::Role, &given[0])? else { return Ok(false.cell()) };
    let mut memberships = catalog
        .roles_of(role, false)
        .into_iter()
        .filter_map(|role| catalog.role(role))
        .flat_map(|role| &role.member_of);
    let administers = catalog.is_superuser(role)
        || memberships.any(|membership| membership.role == group.oid && membership.admin);
    any_of(&given[1], |name, with_option| match name {
        "MEMBER" | "USAGE" if with_option => Some(administers),
        "MEMBER" => Some(catalog.is_member(role, group.oid)),
        "USAGE" => Some(catalog.acts_as(role, group.oid)),
        _ => None,
    })
}
