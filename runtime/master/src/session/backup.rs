//! The catalog as `damson backup` reads it and `damson restore` writes it: a line of JSON for each object.

use std::collections::BTreeMap;
use std::sync::Arc;

use damson_catalog::{Catalog, Change, ColumnDefault, Definition, Object, oids};
use damson_sql::{LockMode, Supplier};
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState, text};

use super::Session;
use crate::locks::{Lock, Lockable};

fn lasting(catalog: &Catalog) -> impl Iterator<Item = &Arc<Object>> {
    catalog.objects().filter(|object| !object.is_system() && !object.temporary)
}

impl Session {
    pub(super) fn dump_catalog(&self) -> Result<String> {
        self.require_superuser("read the whole catalog")?;
        let lines: Vec<Vec<u8>> = lasting(&*self.catalog()?).map(|object| object.encode()).collect();
        Ok(text::utf8(&lines.join(&b'\n'))?.to_owned())
    }

    /// Makes these the cluster's objects, under their own oids. A relation whose oid is in use keeps its rows.
    pub(super) async fn replace_catalog(&self, lines: &str) -> Result<()> {
        self.require_superuser("replace the catalog")?;
        self.check_writable("damson_replace_catalog()")?;
        let objects =
            lines.lines().map(|line| Object::decode(line.as_bytes()).map(|object| (object.oid, object)));
        let mut wanted: BTreeMap<Oid, Object> = objects.collect::<Result<_>>()?;
        let is_usable =
            wanted.contains_key(&oids::ADMINISTRATOR) && wanted.contains_key(&self.login.database);
        if !is_usable || wanted.values().any(|object| object.is_system() || object.temporary) {
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "this is not the catalog of a backup"));
        }
        let relations: Vec<Oid> = lasting(&*self.catalog()?)
            .filter(|object| object.table().is_some())
            .map(|table| table.oid)
            .collect();
        for relation in relations {
            let (target, mode) = (Lockable::Relation(relation), LockMode::AccessExclusive);
            self.master.locks.acquire(Lock { owner: self.pid, target, mode, for_session: false }).await;
        }
        let catalog = self.catalog()?;
        // Their oids may be among the backup's.
        if catalog.objects().any(|object| object.temporary) {
            return Err(Error::new(SqlState::OBJECT_IN_USE, "a session has temporary tables")
                .hint("End that session first."));
        }
        self.master.ids.reserve_oids(wanted.values().flat_map(oids_of).max().unwrap_or_default());
        wanted.values_mut().for_each(|object| self.give_storage(object, catalog.get(object.oid)));
        let dropped = lasting(&catalog).filter(|object| !wanted.contains_key(&object.oid));
        let mut changes: Vec<Change> = dropped
            .map(|object| Change { oid: object.oid, before: Some(object.clone()), after: None })
            .collect();
        changes.extend(wanted.into_iter().map(|(oid, object)| Change {
            oid,
            before: catalog.get(oid).cloned(),
            after: Some(Arc::new(object)),
        }));
        self.change_catalog(&changes)
    }

    /// The backup's storage ids and bucket maps are those of another cluster.
    fn give_storage(&self, object: &mut Object, present: Option<&Arc<Object>>) {
        let ids = &self.master.ids;
        match (&mut object.definition, present.map(|object| &object.definition)) {
            (Definition::Table(table), Some(Definition::Table(old))) => {
                (table.storage, table.map_version) = (old.storage, old.map_version)
            }
            (Definition::Table(table), _) => {
                (table.storage, table.map_version) =
                    (ids.storage(), self.master.monitor.topology().map_version())
            }
            (Definition::Index(index), Some(Definition::Index(old))) => index.storage = old.storage,
            (Definition::Index(index), _) => index.storage = index.storage.map(|_| ids.index()),
            (Definition::Sequence(sequence), Some(Definition::Sequence(old))) => {
                sequence.counter = old.counter
            }
            (Definition::Sequence(sequence), _) => sequence.counter = ids.storage(),
            _ => {}
        }
    }
}

/// The object's own oid, and those of its constraints and defaults.
fn oids_of(object: &Object) -> impl Iterator<Item = Oid> {
    let constraints =
        object.table().into_iter().flat_map(|table| &table.constraints).map(|constraint| constraint.oid);
    let defaults = object.columns().iter().filter_map(|column| match column.default.as_ref()? {
        ColumnDefault::Expression { oid, .. } | ColumnDefault::Generated { oid, .. } => Some(*oid),
        ColumnDefault::Identity { .. } => None,
    });
    let key = object.index().and_then(|index| Some(index.constraint.as_ref()?.oid));
    constraints.chain(defaults).chain(key).chain([object.oid])
}
