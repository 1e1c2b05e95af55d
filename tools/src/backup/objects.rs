//! The cluster's catalog as the master hands it over: one line of JSON for each object.

use anyhow::Result;
use damson_catalog::{Catalog, Object, TableKind, quote_identifier, quote_literal};
use tokio_postgres::error::SqlState;

use crate::client::{Client, server_error};
use crate::target::Target;

/// A session that the cluster's own timeouts do not end. `None` is the target's own database.
pub fn connect(target: &Target, database: Option<&str>) -> Result<Client> {
    let client = target.connect_to(database)?;
    client.execute("SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET default_transaction_read_only = off")?;
    Ok(client)
}

pub fn fetch(client: &Client) -> Result<Vec<String>> {
    Ok(client.column("SELECT damson_catalog()")?.concat().lines().map(str::to_owned).collect())
}

/// Makes these the cluster's objects. A table that stays keeps its rows.
pub fn replace<'a>(client: &Client, objects: impl IntoIterator<Item = &'a Object>) -> Result<()> {
    let lines = objects
        .into_iter()
        .map(|object| String::from_utf8(object.encode()))
        .collect::<Result<Vec<_>, _>>()?;
    client.execute(&format!("SELECT damson_replace_catalog({})", quote_literal(&lines.join("\n"))))
}

pub fn catalog(lines: &[String]) -> Result<Catalog> {
    let mut catalog = Catalog::default();
    lines.iter().try_for_each(|line| Object::decode(line.as_bytes()).map(|object| catalog.put(object)))?;
    Ok(catalog)
}

/// The tables that hold rows.
pub fn tables(catalog: &Catalog) -> impl Iterator<Item = &Object> {
    let has_rows = |object: &&Object| {
        object.table().is_some_and(|table| {
            table.is_stored() && !matches!(table.kind, TableKind::Materialized { populated: false, .. })
        })
    };
    catalog.objects().map(AsRef::as_ref).filter(has_rows)
}

/// The sequences.
pub fn counters(catalog: &Catalog) -> impl Iterator<Item = &Object> {
    catalog.objects().map(AsRef::as_ref).filter(|object| object.sequence().is_some())
}

fn parent<'a>(catalog: &'a Catalog, object: &Object) -> &'a Object {
    catalog.get(object.parent).expect("a relation is in a schema of a database")
}

pub fn database_of<'a>(catalog: &'a Catalog, relation: &Object) -> &'a str {
    &parent(catalog, parent(catalog, relation)).name
}

pub fn qualified_name(catalog: &Catalog, relation: &Object) -> String {
    format!("{}.{}", quote_identifier(&parent(catalog, relation).name), quote_identifier(&relation.name))
}

/// Whether an error says that something was dropped or renamed a moment ago.
pub fn is_gone(error: &anyhow::Error) -> bool {
    let states = [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME, SqlState::INVALID_CATALOG_NAME];
    server_error(error).is_some_and(|report| states.contains(report.code()))
}
