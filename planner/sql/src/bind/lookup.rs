//! Finds schemas, relations and functions by name.

use std::sync::Arc;

use damson_catalog::{Namespace, Object, Privileges, Referent, SearchPath, oids};
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState};

use super::{Binder, Located, Origin, fail};
use crate::LockMode;
use crate::parse::syntax::Name;

impl Binder<'_> {
    /// The name's schema, if it gives one. A database before it must be the current one.
    pub fn qualifier<'n>(&self, name: &'n Name) -> Result<Option<&'n str>> {
        match name.parts.as_slice() {
            [_] => Ok(None),
            [schema, _] => Ok(Some(schema.as_str())),
            [database, schema, _] => match self.catalog.database_named(database) {
                Some(database) if database.oid == self.frame.path.database => Ok(Some(schema.as_str())),
                _ => Err(Error::unsupported(format!("a reference to another database (\"{name}\")"))),
            },
            _ => fail(
                SqlState::SYNTAX_ERROR,
                format!("improper qualified name (too many dotted names): {name}"),
            ),
        }
        .at(name.position())
    }

    pub fn find_schema(&self, name: &str) -> Option<Arc<Object>> {
        let temporary = (name == "pg_temp").then(|| SearchPath::temporary_schema_name(self.context.session));
        self.catalog.schema(self.frame.path.database, temporary.as_deref().unwrap_or(name)).cloned()
    }

    pub fn schema(&self, name: &str) -> Result<Arc<Object>> {
        let missing =
            || Error::new(SqlState::INVALID_SCHEMA_NAME, format!("schema \"{name}\" does not exist"));
        self.find_schema(name).ok_or_else(missing)
    }

    fn require_usage(&self, schema: &Object) -> Result<()> {
        if schema.temporary && Some(schema.oid) != self.frame.path.temporary {
            return Err(Error::unsupported("access to the temporary objects of other sessions"));
        }
        match self.frame.origin {
            Origin::Stored(_) => Ok(()),
            _ => self.catalog.require(self.invoker, schema, Privileges::USAGE),
        }
    }

    /// What the name at this byte meant when its stored text was written.
    pub(super) fn pinned(&self, start: usize) -> Option<&Referent> {
        let Origin::Stored(references) = &self.frame.origin else { return None };
        references
            .binary_search_by_key(&start, |reference| reference.start)
            .ok()
            .map(|found| &references[found].referent)
    }

    pub fn find_relation(&self, name: &Name) -> Result<Option<Arc<Object>>> {
        if let Some(Referent::Relation { oid, .. } | Referent::Regclass(oid)) = self.pinned(name.range.start)
        {
            return Ok(self.catalog.get(*oid).cloned());
        }
        let Some(schema) = self.qualifier(name)? else {
            return Ok(self.catalog.visible_relation(&self.frame.path, name.last()).cloned());
        };
        let Some(schema) = self.find_schema(schema) else { return Ok(None) };
        self.require_usage(&schema).at(name.position())?;
        Ok(self.catalog.relation(schema.oid, name.last()).cloned())
    }

    pub fn relation(&self, name: &Name) -> Result<Arc<Object>> {
        let missing = || match self.qualifier(name) {
            Ok(schema) if super::lacking::is_lacking(schema, name.last()) => {
                Error::unsupported(format_args!("relation \"{name}\""))
            }
            _ => Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" does not exist")),
        };
        self.find_relation(name)?.ok_or_else(missing).at(name.position())
    }

    /// Whether the name may mean a built-in function.
    pub(super) fn may_be_built_in(&self, name: &Name) -> bool {
        !matches!(self.pinned(name.range.start), Some(Referent::Function(_)))
            && match self.qualifier(name) {
                Ok(Some("information_schema")) => {
                    matches!(name.last(), "_pg_expandarray" | "_pg_truetypid" | "_pg_truetypmod")
                }
                schema => matches!(schema, Ok(None | Some("pg_catalog"))),
            }
    }

    /// The functions and procedures in the catalog that the name may mean, without those that others hide.
    pub fn routines(&self, name: &Name) -> Result<Vec<Arc<Object>>> {
        if let Some(Referent::Function(oid)) = self.pinned(name.range.start) {
            return Ok(self.catalog.get(*oid).cloned().into_iter().collect());
        }
        let path = &self.frame.path;
        let schemas: Vec<Oid> = match self.qualifier(name)? {
            Some("pg_catalog") => vec![oids::PG_CATALOG],
            Some(schema) => {
                let schema = self.schema(schema).at(name.position())?;
                self.require_usage(&schema).at(name.position())?;
                vec![schema.oid]
            }
            None => path.schemas.iter().copied().filter(|schema| Some(*schema) != path.temporary).collect(),
        };
        let signature = |object: &Object| object.function().map(|function| function.signature());
        let mut found: Vec<Arc<Object>> = vec![];
        for object in
            schemas.iter().flat_map(|schema| self.catalog.named(*schema, Namespace::Function, name.last()))
        {
            if !found.iter().any(|earlier| signature(earlier) == signature(object)) {
                found.push(object.clone());
            }
        }
        Ok(found)
    }

    /// Locks a table against statements on itself, its partitions, and the tables that it is a partition of.
    /// Other statements lock only the table that they name.
    pub fn lock_tree(&mut self, object: &Object, mode: LockMode) {
        self.lock_with_ancestors(object, mode);
        let partitions = self.catalog.partition_tree(object.oid).into_iter().skip(1);
        self.locks.extend(partitions.map(|partition| (partition.oid, mode)));
    }

    /// Likewise, but leaves its partitions free.
    pub fn lock_with_ancestors(&mut self, object: &Object, mode: LockMode) {
        self.lock(object, mode);
        self.locks.extend(self.catalog.ancestors(object.oid).map(|ancestor| (ancestor.oid, mode)));
    }
}
