//! Where new objects go, what they are called, and which objects a statement names.

use std::sync::Arc;

use damson_catalog::{Definition, Namespace, Object, Privileges, SearchPath, TableKind, oids};
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState};

use super::Editor;
use crate::bind::{Located, fail};
use crate::parse::syntax::{Kind, Name, NewRelation, RoleName, Target};
use crate::parse::{MAX_NAME_BYTES, truncate};

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Kind::Table => "table",
            Kind::ExternalTable => "foreign table",
            Kind::View => "view",
            Kind::MaterializedView => "materialized view",
            Kind::Index => "index",
            Kind::Sequence => "sequence",
            Kind::Function | Kind::Routine => "function",
            Kind::Procedure => "procedure",
            Kind::Schema => "schema",
            Kind::Database => "database",
            Kind::Role => "role",
            Kind::ResourceGroup => "resource group",
        }
    }

    fn missing_state(self) -> SqlState {
        match self {
            Kind::Table | Kind::View | Kind::MaterializedView | Kind::Sequence => SqlState::UNDEFINED_TABLE,
            Kind::ExternalTable | Kind::Index | Kind::Role | Kind::ResourceGroup => {
                SqlState::UNDEFINED_OBJECT
            }
            Kind::Function | Kind::Procedure | Kind::Routine => SqlState::UNDEFINED_FUNCTION,
            Kind::Schema => SqlState::INVALID_SCHEMA_NAME,
            Kind::Database => SqlState::INVALID_CATALOG_NAME,
        }
    }

    pub fn missing(self, name: impl std::fmt::Display) -> Error {
        Error::new(self.missing_state(), format!("{} \"{name}\" does not exist", self.noun()))
    }

    pub fn require(self, object: &Object) -> Result<()> {
        if object.noun() == self.noun() || self == Kind::Routine {
            return Ok(());
        }
        let article = if self == Kind::Index { "an" } else { "a" };
        fail(SqlState::WRONG_OBJECT_TYPE, format!("\"{}\" is not {article} {}", object.name, self.noun()))
    }
}

impl Editor<'_, '_> {
    /// The object that a target names, which may be of another kind in the same namespace.
    pub(super) fn find(&mut self, target: &Target, if_exists: bool) -> Result<Option<Arc<Object>>> {
        let name = target.name.to_string();
        let found = match target.kind {
            Kind::Schema => self.find_schema(&name),
            Kind::Database => self.catalog.database_named(&name).cloned(),
            Kind::Role => self.catalog.role_named(&name).cloned(),
            Kind::ResourceGroup => {
                self.catalog.named(oids::CLUSTER, Namespace::ResourceGroup, &name).next().cloned()
            }
            Kind::Function | Kind::Procedure | Kind::Routine => self.find_routine(target)?,
            _ => self.find_relation(&target.name)?,
        };
        if found.is_none() {
            let missing = target.kind.missing(name);
            if !if_exists {
                return Err(missing);
            }
            self.notice(format!("{}, skipping", missing.message));
        }
        Ok(found)
    }

    fn find_routine(&self, target: &Target) -> Result<Option<Arc<Object>>> {
        if self.qualifier(&target.name)?.is_some_and(|schema| self.find_schema(schema).is_none()) {
            return Ok(None);
        }
        let mut routines = self.routines(&target.name)?;
        if let Some(types) = &target.signature {
            let signature = types.iter().map(|ty| self.referenced_type(ty)).collect::<Result<Vec<_>>>()?;
            routines.retain(|routine| {
                routine.function().is_some_and(|function| function.signature() == signature)
            });
        }
        if target.signature.is_none() {
            routines.retain(|routine| target.kind.require(routine).is_ok());
        }
        if routines.len() > 1 {
            let error = Error::new(
                SqlState::AMBIGUOUS_FUNCTION,
                format!("function name \"{}\" is not unique", target.name),
            );
            return Err(error.hint("Specify the argument list to select the function unambiguously."));
        }
        Ok(routines.pop())
    }

    /// An object of the target's kind that the user may alter.
    pub(super) fn owned(&mut self, target: &Target, if_exists: bool) -> Result<Option<Arc<Object>>> {
        let Some(object) = self.find(target, if_exists)? else { return Ok(None) };
        target.kind.require(&object)?;
        match &object.definition {
            Definition::Role(_) => self.require_role_admin(&object)?,
            _ => self.require_owner(&object)?,
        }
        Ok(Some(object))
    }

    /// A table with rows of its own, or with partitions, that the user may alter.
    pub(super) fn owned_table(&mut self, name: &Name) -> Result<Arc<Object>> {
        let object = self.relation(name)?;
        self.require_owner(&object)?;
        require_plain(&object)?;
        Ok(object)
    }

    pub(super) fn role_named(&self, name: &str) -> Result<Arc<Object>> {
        self.catalog.role_named(name).cloned().ok_or_else(|| Kind::Role.missing(name))
    }

    pub(super) fn role(&self, name: &RoleName) -> Result<Arc<Object>> {
        match name {
            RoleName::Named(name) => self.role_named(name),
            RoleName::Current => self
                .catalog
                .get(self.context.role)
                .cloned()
                .ok_or_else(|| Kind::Role.missing(self.context.role)),
            RoleName::Public => Err(Kind::Role.missing("public")),
        }
    }

    /// The schema in which the user may create an object of this name.
    pub(super) fn creation_schema(&mut self, name: &Name, temporary: bool) -> Result<Arc<Object>> {
        let own = SearchPath::temporary_schema_name(self.context.session);
        let schema = match self.qualifier(name)? {
            Some(schema) if schema == "pg_temp" || schema == own => return self.temporary_schema(),
            None if temporary => return self.temporary_schema(),
            Some(_) if temporary => {
                return fail(
                    SqlState::INVALID_TABLE_DEFINITION,
                    "cannot create temporary relation in non-temporary schema",
                );
            }
            Some(schema) => self.schema(schema).at(name.position())?,
            None => match self.frame.path.explicit.first() {
                Some(oid) if Some(*oid) == self.frame.path.temporary => return self.temporary_schema(),
                Some(oid) => self.get(*oid),
                None => {
                    return fail(SqlState::INVALID_SCHEMA_NAME, "no schema has been selected to create in")
                        .at(name.position());
                }
            },
        };
        self.require_create(&schema).at(name.position())?;
        Ok(schema)
    }

    pub(super) fn require_create(&self, schema: &Object) -> Result<()> {
        if schema.is_system() || schema.temporary {
            Err(schema.denied())
        } else {
            self.catalog.require(self.context.role, schema, Privileges::CREATE)
        }
    }

    fn temporary_schema(&mut self) -> Result<Arc<Object>> {
        let database = self.get(self.frame.path.database);
        if !self.catalog.privileges(self.context.role, &database).contains(Privileges::TEMPORARY) {
            let message =
                format!("permission denied to create temporary tables in database \"{}\"", database.name);
            return fail(SqlState::INSUFFICIENT_PRIVILEGE, message);
        }
        if let Some(schema) = self.frame.path.temporary {
            return Ok(self.get(schema));
        }
        let (oid, name) =
            (self.context.supplier.oid(), SearchPath::temporary_schema_name(self.context.session));
        let schema = Object {
            temporary: true,
            ..Object::new(oid, name, database.oid, oids::ADMINISTRATOR, Definition::Schema)
        };
        let path = self.frame.path.to_mut();
        path.temporary = Some(oid);
        path.schemas.insert(0, oid);
        // Only its session can name it, under whichever role.
        self.put(schema.granted_to_public(Privileges::USAGE))
    }

    /// The schema of a new relation, or `None` if `IF NOT EXISTS` finds the name taken.
    pub(super) fn place(&mut self, new: &NewRelation) -> Result<Option<Arc<Object>>> {
        let schema = self.creation_schema(&new.name, new.temporary)?;
        Ok(self.is_free(&schema, new.name.last(), new.if_not_exists)?.then_some(schema))
    }

    pub(super) fn is_free(&mut self, schema: &Object, name: &str, if_not_exists: bool) -> Result<bool> {
        let Some(taken) = self.catalog.relation(schema.oid, name) else { return Ok(true) };
        let duplicate = taken.duplicate();
        if !if_not_exists {
            return Err(duplicate);
        }
        self.notices.push(Error::new(duplicate.state, format!("{}, skipping", duplicate.message)));
        Ok(false)
    }

    /// An object of the user's, with the grants that `ALTER DEFAULT PRIVILEGES` asks for.
    pub(super) fn new_object(&self, name: &str, parent: &Object, definition: Definition) -> Object {
        let mut object =
            Object::new(self.context.supplier.oid(), name, parent.oid, self.context.role, definition);
        object.temporary = parent.temporary;
        object.grants = self.initial_grants(&object);
        object
    }

    /// A name that no relation of the schema has.
    pub(super) fn relation_name(&self, schema: Oid, table: &str, columns: &str, suffix: &str) -> String {
        unused_name(table, columns, suffix, |name| self.catalog.relation(schema, name).is_some())
    }
}

/// `table_columns_suffix`, with the longer parts cut to fit, and numbered until it is not `taken`.
pub fn unused_name(table: &str, columns: &str, suffix: &str, taken: impl Fn(&str) -> bool) -> String {
    let candidate = |number: usize| {
        let suffix = if number == 0 { suffix.to_owned() } else { format!("{suffix}{number}") };
        let room = MAX_NAME_BYTES.saturating_sub(suffix.len() + 1 + usize::from(!columns.is_empty()));
        let columns = truncate(columns, room.saturating_sub(table.len()).max(room / 2));
        let parts = [truncate(table, room - columns.len()), columns, &suffix];
        truncate(
            &parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_"),
            MAX_NAME_BYTES,
        )
        .to_owned()
    };
    (0..).map(candidate).find(|name| !taken(name)).expect("there are more names than objects")
}

pub fn require_plain(object: &Object) -> Result<()> {
    match object.table() {
        Some(table) if table.kind == TableKind::Plain => Ok(()),
        _ => fail(SqlState::WRONG_OBJECT_TYPE, format!("\"{}\" is not a table", object.name)),
    }
}
