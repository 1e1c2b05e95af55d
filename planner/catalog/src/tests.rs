use std::sync::Arc;

use damson_types::ids::{Oid, StorageId};
use damson_types::{SqlState, Type};

use crate::*;

fn cluster() -> Catalog {
    let mut catalog = Catalog::new();
    Catalog::first_objects("admin", None, "postgres").into_iter().for_each(|object| catalog.put(object));
    catalog
}

fn table(oid: u32, name: &str, storage: u64) -> Arc<Object> {
    let table = Table::new(Column::list([("id", Type::Int4)]), StorageId(storage), Policy::Random, 0);
    Object::new(Oid(oid), name, oids::FIRST_PUBLIC_SCHEMA, oids::ADMINISTRATOR, Definition::Table(table))
        .into()
}

fn create(object: &Arc<Object>) -> Change {
    Change { oid: object.oid, before: None, after: Some(object.clone()) }
}

#[test]
fn concurrent_transactions_cannot_take_one_name_or_change_one_object() {
    let first = table(20000, "t", 1);
    let catalog = cluster().apply(&[create(&first)]).unwrap();
    assert_eq!(catalog.apply(&[create(&table(20001, "t", 2))]).unwrap_err().state, SqlState::DUPLICATE_TABLE);
    let rename = [Change { oid: first.oid, before: Some(first.clone()), after: Some(table(20000, "u", 1)) }];
    let renamed = catalog.apply(&rename).unwrap();
    assert!(renamed.relation(oids::FIRST_PUBLIC_SCHEMA, "t").is_none());
    assert_eq!(renamed.apply(&rename).unwrap_err().state, SqlState::SERIALIZATION_FAILURE);
}

#[test]
fn commit_frees_the_old_storage_and_rollback_the_new() {
    let old = table(20000, "t", 1);
    let before = cluster().apply(&[create(&old)]).unwrap();
    let truncate = [Change { oid: old.oid, before: Some(old), after: Some(table(20000, "t", 2)) }];
    assert_eq!(before.apply(&truncate).unwrap().unused(&truncate), [Stored::Table(StorageId(1))]);
    assert_eq!(before.unused(&truncate), [Stored::Table(StorageId(2))]);
}

#[test]
fn objects_round_trip_and_a_newer_format_is_refused() {
    let object = table(20000, "t", 1);
    assert_eq!(Object::decode(&object.encode()).unwrap(), *object);
    let newer = Object::decode(br#"{"format":2,"object":{}}"#).unwrap_err();
    assert_eq!(newer.state, SqlState::FEATURE_NOT_SUPPORTED);
}

#[test]
fn names_are_quoted_only_where_needed() {
    assert_eq!(
        ["orders", "Order", "order", "a\"b"].map(quote_identifier),
        ["orders", "\"Order\"", "\"order\"", "\"a\"\"b\""]
    );
    assert!(["all", "distributed", "with", "current_user"].into_iter().all(is_reserved));
}

/// The file holds what format 1 stored, and never changes.
#[test]
fn objects_of_the_first_format_still_open() {
    let mut catalog = Catalog::new();
    include_str!("format1.jsonl")
        .lines()
        .for_each(|line| catalog.put(Object::decode(line.as_bytes()).unwrap()));
    let path = SearchPath::system(catalog.database_named("dumped").unwrap().oid);
    let relation =
        |schema, name| catalog.relation(catalog.schema(path.database, schema).unwrap().oid, name).unwrap();
    assert_eq!(relation("public", "sales").table().unwrap().distribution_text(), "BY (region, id)");
    let january = catalog.bound_text(relation("public", "sales_1_prt_2")).unwrap();
    assert_eq!(january, "FOR VALUES FROM ('2024-01-01') TO ('2024-02-01')");
    let everything = Writer { catalog: &catalog, path: &path }.query(relation("shop", "everything")).unwrap();
    assert_eq!(everything, "SELECT * FROM (SELECT id, title AS name FROM public.colours) colours");
}
