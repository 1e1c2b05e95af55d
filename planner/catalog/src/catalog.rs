//! The snapshot of all objects, and its lookups.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use damson_types::ids::{Oid, StorageId};
use damson_types::scan;
use damson_types::statistics::TableStatistics;
use imbl::{OrdMap, OrdSet};

use crate::{Database, Definition, Namespace, Object, Privileges, Role, Table, oids};

type IsIndex = bool;

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    objects: OrdMap<Oid, Arc<Object>>,
    names: OrdSet<(Oid, Namespace, Arc<str>, Oid)>,
    /// An object, and one that needs it. Indexes come last, so that finding them skips a table's partitions.
    dependents: OrdSet<(Oid, IsIndex, Oid)>,
    /// By their parents. They are dependents too, but are listed faster from here.
    partitions: OrdMap<(Oid, Oid), Arc<Object>>,
    /// The table or index that holds each constraint.
    constraints: OrdMap<Oid, Oid>,
    statistics: OrdMap<StorageId, Arc<TableStatistics>>,
    version: u64,
}

impl Catalog {
    /// Holds the schemas that all databases share. The master adds their relations and functions at each
    /// start, and then the stored objects.
    pub fn new() -> Catalog {
        let mut catalog = Catalog::default();
        let shared = [
            (oids::PG_CATALOG, "pg_catalog"),
            (oids::INFORMATION_SCHEMA, "information_schema"),
            (oids::GP_TOOLKIT, "gp_toolkit"),
        ];
        for (oid, name) in shared {
            let schema = Object::new(oid, name, oids::CLUSTER, oids::ADMINISTRATOR, Definition::Schema);
            catalog.put(schema.granted_to_public(Privileges::USAGE));
        }
        catalog
    }

    /// What a new cluster stores: its administrator, and a database with a `public` schema.
    pub fn first_objects(administrator: &str, password: Option<String>, database: &str) -> Vec<Object> {
        let role = Role {
            superuser: true,
            login: true,
            inherit: true,
            create_role: true,
            create_database: true,
            password,
            ..Role::default()
        };
        let owned =
            |oid, name, definition| Object::new(oid, name, oids::CLUSTER, oids::ADMINISTRATOR, definition);
        vec![
            owned(oids::ADMINISTRATOR, administrator, Definition::Role(role)),
            owned(oids::FIRST_DATABASE, database, Definition::Database(Database::default())),
            Catalog::public_schema(oids::FIRST_PUBLIC_SCHEMA, oids::FIRST_DATABASE, oids::ADMINISTRATOR),
        ]
    }

    /// The schema that each database starts with.
    pub fn public_schema(oid: Oid, database: Oid, owner: Oid) -> Object {
        let mut schema = Object::new(oid, "public", database, owner, Definition::Schema);
        schema.comment = Some("standard public schema".into());
        schema.granted_to_public(Privileges::USAGE)
    }

    /// Within a process, catalogs of one version have the same objects. Statistics do not count.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Adds an object or replaces the one with its oid, without the checks of [`Catalog::apply`].
    pub fn put(&mut self, object: impl Into<Arc<Object>>) {
        let object = object.into();
        self.remove(object.oid);
        self.names.insert((object.parent, object.namespace(), object.name.as_str().into(), object.oid));
        self.dependents.extend(
            object.requirements().iter().map(|needed| (needed.object, object.index().is_some(), object.oid)),
        );
        self.constraints.extend(object.constraint_oids().map(|constraint| (constraint, object.oid)));
        self.partitions
            .extend(object.partition_parent().map(|parent| ((parent, object.oid), object.clone())));
        self.objects.insert(object.oid, object);
    }

    pub fn remove(&mut self, oid: Oid) {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        self.version = VERSIONS.fetch_add(1, Ordering::Relaxed);
        let Some(object) = self.objects.remove(&oid) else { return };
        self.names.remove(&(object.parent, object.namespace(), object.name.as_str().into(), oid));
        if let Some(parent) = object.partition_parent() {
            self.partitions.remove(&(parent, oid));
        }
        for constraint in object.constraint_oids() {
            self.constraints.remove(&constraint);
        }
        for needed in object.requirements() {
            self.dependents.remove(&(needed.object, object.index().is_some(), oid));
        }
    }

    pub fn get(&self, oid: Oid) -> Option<&Arc<Object>> {
        self.objects.get(&oid)
    }

    pub fn table(&self, oid: Oid) -> Option<&Table> {
        self.get(oid)?.table()
    }

    /// The table that lists a constraint, or the index that backs it.
    pub fn constraint_holder(&self, constraint: Oid) -> Option<&Arc<Object>> {
        self.get(*self.constraints.get(&constraint)?)
    }

    /// What is known of the rows in a storage, over all segments.
    pub fn statistics(&self, storage: StorageId) -> Option<&Arc<TableStatistics>> {
        self.statistics.get(&storage)
    }

    /// Leaves the version as it is. `None` forgets a storage that is gone.
    pub fn set_statistics(&mut self, storage: StorageId, statistics: Option<Arc<TableStatistics>>) {
        match statistics {
            Some(statistics) => self.statistics.insert(storage, statistics),
            None => self.statistics.remove(&storage),
        };
    }

    /// All objects of all databases, by oid.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.values()
    }

    /// The objects whose parent this is, by namespace and name.
    pub fn children(&self, parent: Oid) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let from = self.names.range((parent, Namespace::Database, Arc::from(""), Oid(0))..);
        from.take_while(move |entry| entry.0 == parent).map(|entry| &self.objects[&entry.3])
    }

    /// A database's schemas, the shared ones included.
    pub fn schemas(&self, database: Oid) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let all = self.children(oids::CLUSTER).chain(self.children(database));
        all.filter(|object| object.namespace() == Namespace::Schema)
    }

    pub fn named(
        &self,
        parent: Oid,
        namespace: Namespace,
        name: &str,
    ) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let name = Arc::<str>::from(name);
        let range = (parent, namespace, name.clone(), Oid(0))..=(parent, namespace, name, Oid(u32::MAX));
        self.names.range(range).map(|entry| &self.objects[&entry.3])
    }

    /// The objects that have this one among their [`Object::requirements`].
    pub fn dependents(&self, oid: Oid) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        self.dependents_from(oid, false)
    }

    fn dependents_from(&self, oid: Oid, first: IsIndex) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        self.dependents
            .range((oid, first, Oid(0))..=(oid, true, Oid(u32::MAX)))
            .map(|entry| &self.objects[&entry.2])
    }

    pub fn indexes(&self, table: Oid) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        self.dependents_from(table, true)
            .filter(move |object| object.index().is_some_and(|index| index.table == table))
    }

    /// The indexes that segments hold for a table.
    pub fn stored_indexes(&self, table: Oid) -> Vec<scan::Index> {
        self.indexes(table).filter_map(|index| self.stored_index(index)).collect()
    }

    /// An index as segments know it, if they hold it.
    pub fn stored_index(&self, object: &Object) -> Option<scan::Index> {
        let index = object.index()?;
        let table = self.table(index.table)?;
        let columns: Vec<_> =
            index.key_columns()?.into_iter().map(|id| table.column(id)).collect::<Option<_>>()?;
        Some(scan::Index {
            id: index.storage?,
            name: object.name.clone(),
            key: columns.iter().map(|column| column.attribute()).collect(),
            key_names: columns.iter().map(|column| column.name.clone()).collect(),
            unique: index.unique,
        })
    }

    /// A table's own partitions, in the order in which they were made.
    pub fn partitions(&self, table: Oid) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        self.partitions.range((table, Oid(0))..=(table, Oid(u32::MAX))).map(|(_, partition)| partition)
    }

    /// A table and its partitions at every level, parents first.
    pub fn partition_tree(&self, table: Oid) -> Vec<&Arc<Object>> {
        let (mut tree, mut next) = (Vec::from_iter(self.get(table)), 0);
        while let Some(&object) = tree.get(next) {
            if object.table().is_some_and(|table| table.partitioning.is_some()) {
                tree.extend(self.partitions(object.oid));
            }
            next += 1;
        }
        tree
    }

    /// The tables that this one is a partition of, nearest first.
    pub fn ancestors(&self, table: Oid) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        std::iter::successors(self.get(table), |object| self.get(object.partition_parent()?)).skip(1)
    }
}

impl Object {
    fn constraint_oids(&self) -> impl Iterator<Item = Oid> {
        let listed =
            self.table().into_iter().flat_map(|table| &table.constraints).map(|constraint| constraint.oid);
        listed
            .chain(self.index().and_then(|index| index.constraint.as_ref()).map(|constraint| constraint.oid))
    }

    fn partition_parent(&self) -> Option<Oid> {
        Some(self.table()?.partition.as_ref()?.parent)
    }
}
