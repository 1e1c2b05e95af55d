//! DDL as changes to single objects, and the form in which objects are stored.

use std::collections::HashSet;
use std::sync::Arc;

use damson_types::ids::{IndexId, Oid, StorageId};
use damson_types::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};

use crate::{Catalog, Definition, Namespace, Object, oids};

/// The version of the stored form. A field that is added with a default needs no new one.
pub const FORMAT_VERSION: u32 = 1;

/// An object was created, replaced or dropped.
#[derive(Clone, Debug)]
pub struct Change {
    pub oid: Oid,
    pub before: Option<Arc<Object>>,
    pub after: Option<Arc<Object>>,
}

/// What an object keeps outside the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stored {
    Table(StorageId),
    /// With the storage of its table.
    Index(StorageId, IndexId),
    Counter(StorageId),
}

#[derive(Serialize, Deserialize)]
struct Envelope<Content> {
    format: u32,
    object: Content,
}

impl Object {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(&Envelope { format: FORMAT_VERSION, object: self }).expect("objects have no maps")
    }

    pub fn decode(bytes: &[u8]) -> Result<Object> {
        let damaged = |error: serde_json::Error| {
            Error::new(SqlState::DATA_CORRUPTED, "a catalog record cannot be read").detail(error.to_string())
        };
        let Envelope { format, object } =
            serde_json::from_slice::<Envelope<&serde_json::value::RawValue>>(bytes).map_err(damaged)?;
        if format > FORMAT_VERSION {
            let message =
                format!("the catalog has format {format}, and this release reads up to {FORMAT_VERSION}");
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message).hint("Run a newer release."));
        }
        serde_json::from_str(object.get()).map_err(damaged)
    }

    /// The error for making a second object like this one.
    pub fn duplicate(&self) -> Error {
        let (state, noun) = match self.namespace() {
            Namespace::Database => (SqlState::DUPLICATE_DATABASE, "database"),
            Namespace::Schema => (SqlState::DUPLICATE_SCHEMA, "schema"),
            Namespace::Relation => (SqlState::DUPLICATE_TABLE, "relation"),
            Namespace::Function => {
                let message = format!("function \"{}\" already exists with same argument types", self.name);
                return Error::new(SqlState::DUPLICATE_FUNCTION, message);
            }
            _ => (SqlState::DUPLICATE_OBJECT, self.noun()),
        };
        Error::new(state, format!("{noun} \"{}\" already exists", self.name))
    }
}

impl Catalog {
    /// Applies a transaction's changes, in order. Fails if another transaction has meanwhile changed one of
    /// the objects, taken one of the names, or dropped or come to need something that matters to them.
    pub fn apply(&self, changes: &[Change]) -> Result<Catalog> {
        let mut catalog = self.clone();
        for change in changes {
            if catalog.get(change.oid) != change.before.as_ref() {
                return Err(concurrent(change));
            }
            match &change.after {
                Some(object) => catalog.put(object.clone()),
                None => catalog.remove(change.oid),
            }
        }
        changes.iter().try_for_each(|change| catalog.check(change))?;
        Ok(catalog)
    }

    fn check(&self, change: &Change) -> Result<()> {
        let Some(object) = self.get(change.oid) else {
            let orphans = self.dependents(change.oid).chain(self.children(change.oid)).next().is_some();
            return if orphans { Err(concurrent(change)) } else { Ok(()) };
        };
        if self.namesake(object).is_some() {
            return Err(object.duplicate());
        }
        let needed = object.requirements().into_iter().map(|dependency| dependency.object);
        let mut needed = needed.chain([object.parent, object.owner]).filter(|oid| *oid != oids::CLUSTER);
        if needed.all(|oid| self.get(oid).is_some()) { Ok(()) } else { Err(concurrent(change)) }
    }

    /// Another object that leaves no room for this one's name.
    pub fn namesake(&self, object: &Object) -> Option<&Arc<Object>> {
        let signature = |object: &Object| object.function().map(|function| function.signature());
        let mut named = self.named(object.parent, object.namespace(), &object.name);
        named.find(|other| other.oid != object.oid && signature(other) == signature(object))
    }

    /// All that the objects keep outside the catalog. Anything else on a segment is garbage, unless an open
    /// transaction made it.
    pub fn stored(&self) -> impl Iterator<Item = Stored> {
        self.objects().filter_map(|object| self.stored_by(object))
    }

    fn stored_by(&self, object: &Object) -> Option<Stored> {
        match &object.definition {
            Definition::Table(table) if table.is_stored() => Some(Stored::Table(table.storage)),
            Definition::Index(index) => Some(Stored::Index(self.table(index.table)?.storage, index.storage?)),
            Definition::Sequence(sequence) => Some(Stored::Counter(sequence.counter)),
            _ => None,
        }
    }

    /// What some version in `changes` stored, and this catalog does not. Called on the catalog after a
    /// commit, or after a rollback, it gives what to delete. An index that goes with its table is left out.
    pub fn unused(&self, changes: &[Change]) -> Vec<Stored> {
        let current = changes.iter().filter_map(|change| self.stored_by(self.get(change.oid)?));
        let mut seen: HashSet<Stored> = current.collect();
        let versions = changes.iter().flat_map(|change| change.before.iter().chain(&change.after));
        versions.filter_map(|object| self.stored_by(object)).filter(|stored| seen.insert(*stored)).collect()
    }
}

fn concurrent(change: &Change) -> Error {
    let object = change.after.as_ref().or(change.before.as_ref());
    let name = object.map_or_else(String::new, |object| format!("{} \"{}\"", object.noun(), object.name));
    Error::new(
        SqlState::SERIALIZATION_FAILURE,
        format!("{name} conflicts with a concurrent change to the catalog"),
    )
}
