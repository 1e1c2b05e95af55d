//! Databases, schemas, and the settings that sessions start with.

use std::sync::Arc;

use damson_catalog::{Catalog, Database, Definition, Object, Privileges, RoleSetting, oids};
use damson_types::{Error, Result, SqlState};

use super::Editor;
use crate::LockMode;
use crate::bind::fail;
use crate::parse::syntax::{Kind, RoleName};

impl Editor<'_, '_> {
    pub(super) fn create_schema(
        &mut self,
        name: Option<&str>,
        owner: Option<&RoleName>,
        if_not_exists: bool,
    ) -> Result<()> {
        let (owner, database) =
            (self.role(owner.unwrap_or(&RoleName::Current))?, self.get(self.frame.path.database));
        let name = name.unwrap_or(&owner.name);
        self.catalog.require(self.context.role, &database, Privileges::CREATE)?;
        self.require_member(owner.oid)?;
        if let Some(taken) = self.find_schema(name) {
            return self.skip(if_not_exists, taken.duplicate());
        }
        self.check_schema_name(name)?;
        let mut schema =
            Object::new(self.context.supplier.oid(), name, database.oid, owner.oid, Definition::Schema);
        schema.grants = self.initial_grants(&schema);
        self.put(schema).map(drop)
    }

    pub(super) fn check_schema_name(&self, name: &str) -> Result<()> {
        if name.starts_with("pg_") {
            let error = Error::new(SqlState::RESERVED_NAME, format!("unacceptable schema name \"{name}\""));
            return Err(error.detail("The prefix \"pg_\" is reserved for system schemas."));
        }
        self.find_schema(name).map_or(Ok(()), |taken| Err(taken.duplicate()))
    }

    fn database(&self, name: &str) -> Result<Arc<Object>> {
        self.catalog.database_named(name).cloned().ok_or_else(|| Kind::Database.missing(name))
    }

    /// A database can be dropped or renamed only while no session uses it.
    pub(super) fn require_other_database(&mut self, database: &Object) -> Result<()> {
        if database.oid == self.frame.path.database {
            return fail(SqlState::OBJECT_IN_USE, "cannot drop or rename the currently open database");
        }
        self.lock(database, LockMode::AccessExclusive);
        Ok(())
    }

    pub(super) fn create_database(&mut self, name: &str, options: &[(String, String)]) -> Result<()> {
        if !self.catalog.role(self.context.role).is_some_and(|role| role.superuser || role.create_database) {
            return fail(SqlState::INSUFFICIENT_PRIVILEGE, "permission denied to create database");
        }
        let mut object = Object::new(
            self.context.supplier.oid(),
            name,
            oids::CLUSTER,
            self.context.role,
            Definition::Database(Database::default()),
        );
        self.configure_database(&mut object, options)?;
        let object = self.put(object)?;
        self.put(Catalog::public_schema(self.context.supplier.oid(), object.oid, object.owner)).map(drop)
    }

    pub(super) fn alter_database(&mut self, name: &str, options: &[(String, String)]) -> Result<()> {
        let mut object = Object::clone(&*self.database(name)?);
        self.require_owner(&object)?;
        self.configure_database(&mut object, options)?;
        self.put(object).map(drop)
    }

    fn configure_database(&self, object: &mut Object, options: &[(String, String)]) -> Result<()> {
        let Object { owner, definition: Definition::Database(database), .. } = object else {
            return Kind::Database.require(object);
        };
        for (name, value) in options {
            match (name.as_str(), value.to_lowercase().replace('-', "").as_str()) {
                ("owner", _) => {
                    *owner = self.role_named(value)?.oid;
                    self.require_member(*owner)?;
                }
                ("connection_limit", _) => {
                    database.connection_limit =
                        super::role::connection_limit(value.parse().unwrap_or(i64::MIN))?
                }
                ("allow_connections", allowed @ ("true" | "on" | "false" | "off")) => {
                    database.allow_connections = matches!(allowed, "true" | "on")
                }
                (_, "default")
                | ("template", "template0" | "template1")
                | ("encoding", "utf8" | "unicode" | "6") => {}
                ("locale" | "lc_collate" | "lc_ctype", "c" | "posix" | "c.utf8")
                | ("locale_provider", "libc") => {}
                ("tablespace", "pg_default") | ("is_template", "false" | "off") | ("strategy", _) => {}
                _ => return Err(Error::unsupported(format!("a database with {name} {value}"))),
            }
        }
        Ok(())
    }

    /// With no `name` all settings go, and with no `value` that one.
    pub(super) fn default_setting(
        &mut self,
        role: Option<&RoleName>,
        database: Option<&str>,
        name: Option<&str>,
        value: Option<&str>,
    ) -> Result<()> {
        let database = database.map(|database| self.database(database)).transpose()?;
        let (replaced, setting) = (|known: &str| name.is_none_or(|name| name == known), name.zip(value));
        let mut object = Object::clone(&*match (role, &database) {
            (None, Some(database)) => self.require_owner(database).map(|()| database.clone())?,
            (role, _) => self.role(role.unwrap_or(&RoleName::Current))?,
        });
        if object.role().is_some() && object.oid != self.context.role {
            self.require_role_admin(&object)?;
        }
        let scope = database.map(|database| database.oid);
        match &mut object.definition {
            Definition::Database(database) => {
                database.settings.retain(|(known, _)| !replaced(known));
                database.settings.extend(setting.map(|(name, value)| (name.into(), value.into())));
            }
            Definition::Role(role) => {
                role.settings.retain(|known| known.database != scope || !replaced(&known.name));
                role.settings.extend(setting.map(|(name, value)| RoleSetting {
                    database: scope,
                    name: name.into(),
                    value: value.into(),
                }));
            }
            _ => {}
        }
        self.put(object).map(drop)
    }
}
