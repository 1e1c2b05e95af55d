//! Finds objects by name through a search path, and writes names as SQL.

use std::sync::Arc;

use damson_types::ids::Oid;
use damson_types::text::quote_identifier;

use crate::{Catalog, Namespace, Object, Privileges, oids};

/// Where a session looks for names that have no schema.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SearchPath {
    pub database: Oid,
    /// In order, with `pg_catalog` and the temporary schema in their places.
    pub schemas: Vec<Oid>,
    /// Those that the setting names. New objects go in the first.
    pub explicit: Vec<Oid>,
    /// The session's temporary schema, once it has made one.
    pub temporary: Option<Oid>,
}

/// The words that cannot be a column's or table's name without quotes, sorted.
pub const RESERVED: &str = "all analyse analyze and any array as asc asymmetric authorization binary both case cast \
    check collate collation column concurrently constraint create cross current_catalog current_date current_role \
    current_schema current_time current_timestamp current_user default deferrable desc distinct distributed do else \
    end except false fetch for foreign freeze from full grant group having ilike in initially inner intersect into \
    is isnull join lateral leading left like limit localtime localtimestamp natural not notnull null offset on only \
    or order outer overlaps placing primary references returning right select session_user similar some symmetric \
    table tablesample then to trailing true union unique user using variadic verbose when where window with";

/// Whether this word, in lower case, is no name unless it is quoted.
pub fn is_reserved(word: &str) -> bool {
    static WORDS: std::sync::LazyLock<Vec<&str>> = std::sync::LazyLock::new(|| RESERVED.split(' ').collect());
    WORDS.binary_search(&word).is_ok()
}

impl SearchPath {
    /// Only `pg_catalog`.
    pub fn system(database: Oid) -> SearchPath {
        SearchPath { database, schemas: vec![oids::PG_CATALOG], explicit: vec![], temporary: None }
    }

    pub fn temporary_schema_name(session: u32) -> String {
        format!("pg_temp_{session}")
    }
}

impl Catalog {
    /// Resolves the names in the `search_path` setting. Schemas that `role` may not use are left out.
    pub fn search_path(&self, database: Oid, role: Oid, session: u32, names: &[String]) -> SearchPath {
        let temporary =
            self.schema(database, &SearchPath::temporary_schema_name(session)).map(|schema| schema.oid);
        let usable = |name: &str| {
            let schema = self.schema(database, name)?;
            self.privileges(role, schema).contains(Privileges::USAGE).then_some(schema.oid)
        };
        let mut explicit = vec![];
        for name in names {
            let schema = match name.as_str() {
                "$user" => usable(self.role_name(role)),
                "pg_temp" => temporary,
                name => usable(name),
            };
            explicit.extend(schema.filter(|schema| !explicit.contains(schema)));
        }
        let implicit = temporary.into_iter().chain([oids::PG_CATALOG]).filter(|oid| !explicit.contains(oid));
        let schemas = implicit.chain(explicit.iter().copied()).collect();
        SearchPath { database, schemas, explicit, temporary }
    }

    pub fn database_named(&self, name: &str) -> Option<&Arc<Object>> {
        self.named(oids::CLUSTER, Namespace::Database, name).next()
    }

    pub fn role_named(&self, name: &str) -> Option<&Arc<Object>> {
        self.named(oids::CLUSTER, Namespace::Role, name).next()
    }

    /// One of the database's own schemas, or a system schema.
    pub fn schema(&self, database: Oid, name: &str) -> Option<&Arc<Object>> {
        [database, oids::CLUSTER]
            .into_iter()
            .find_map(|parent| self.named(parent, Namespace::Schema, name).next())
    }

    pub fn relation(&self, schema: Oid, name: &str) -> Option<&Arc<Object>> {
        self.named(schema, Namespace::Relation, name).next()
    }

    /// The relation that a name without a schema means.
    pub fn visible_relation(&self, path: &SearchPath, name: &str) -> Option<&Arc<Object>> {
        path.schemas.iter().find_map(|schema| self.relation(*schema, name))
    }

    /// Whether a relation's or function's name finds it without its schema.
    pub fn is_visible(&self, object: &Object, path: &SearchPath) -> bool {
        let signature = object.function().map(|function| function.signature());
        let searched =
            path.schemas.iter().filter(|schema| signature.is_none() || Some(**schema) != path.temporary);
        let mut namesakes = searched.flat_map(|schema| self.named(*schema, object.namespace(), &object.name));
        let first =
            namesakes.find(|other| other.function().map(|function| function.signature()) == signature);
        first.is_some_and(|first| first.oid == object.oid)
    }

    /// A relation's or function's name as SQL, with its schema only if `path` would not find it.
    pub fn visible_name(&self, object: &Object, path: &SearchPath) -> String {
        if self.is_visible(object, path) {
            quote_identifier(&object.name)
        } else {
            self.qualified_name(object)
        }
    }

    /// An object's name as SQL, with its schema if it is in one.
    pub fn qualified_name(&self, object: &Object) -> String {
        match self.get(object.parent).filter(|parent| parent.namespace() == Namespace::Schema) {
            Some(schema) => format!("{}.{}", quote_identifier(&schema.name), quote_identifier(&object.name)),
            None => quote_identifier(&object.name),
        }
    }
}
