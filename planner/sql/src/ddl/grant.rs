//! `GRANT`, `REVOKE` and `ALTER DEFAULT PRIVILEGES`.

use std::sync::Arc;

use damson_catalog::{DefaultGrants, Definition, Grant, Namespace, Object, ObjectClass, Privileges, oids};
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState};

use super::Editor;
use crate::LockMode;
use crate::bind::{fail, places};
use crate::parse::syntax::{self, Kind, RoleName};

/// Adds a grant to the one between the same roles.
pub fn merge(grants: &mut Vec<Grant>, new: Grant) {
    match grants.iter_mut().find(|grant| (grant.grantee, grant.grantor) == (new.grantee, new.grantor)) {
        Some(grant) => {
            (grant.privileges, grant.grantable) =
                (grant.privileges | new.privileges, grant.grantable | new.grantable)
        }
        None if new.privileges.is_empty() => {}
        None => grants.push(new),
    }
}

/// Whether a grant on the object or its columns is to or from the role.
pub fn mentions(object: &Object, role: Oid) -> bool {
    let mut grants =
        object.grants.iter().flatten().chain(object.columns().iter().flat_map(|column| &column.grants));
    grants.any(|grant| grant.grantee == role || grant.grantor == role)
}

/// The name of the object that holds a role's default grants.
fn defaults_name(owner: Oid, class: ObjectClass, schema: Option<Oid>) -> String {
    format!("{owner} {class:?} {}", schema.unwrap_or_default())
}

impl Editor<'_, '_> {
    pub(super) fn grant(&mut self, syntax: &syntax::Grant) -> Result<()> {
        let grantees = self.grantees(syntax)?;
        for object in self.granted_objects(syntax)? {
            let mut object = Object::clone(&self.get(object.oid));
            if object.is_system() {
                return Err(Error::unsupported("changing the privileges on system objects"));
            }
            if object.namespace() == Namespace::Relation {
                self.lock(&object, LockMode::ShareUpdateExclusive);
            }
            for (privilege, columns) in &syntax.privileges {
                let privileges = self.grantable(&object, *privilege, !columns.is_empty())?;
                self.change_grants(&mut object, syntax, &grantees, privileges, columns)?;
            }
            self.put(object)?;
        }
        Ok(())
    }

    fn grantees(&self, syntax: &syntax::Grant) -> Result<Vec<Oid>> {
        let grantee = |name: &RoleName| match name {
            RoleName::Public if syntax.grant_option && !syntax.revoke => {
                fail(SqlState::INVALID_GRANT_OPERATION, "grant options can only be granted to roles")
            }
            RoleName::Public => Ok(oids::PUBLIC),
            name => Ok(self.role(name)?.oid),
        };
        syntax.grantees.iter().map(grantee).collect()
    }

    fn granted_objects(&mut self, syntax: &syntax::Grant) -> Result<Vec<Arc<Object>>> {
        let mut objects = vec![];
        for target in &syntax.targets {
            let object = self.find(target, false)?.ok_or_else(|| target.kind.missing(&target.name))?;
            if target.kind != Kind::Table || object.class().is_none() {
                target.kind.require(&object)?;
            }
            objects.push(object);
        }
        for schema in &syntax.schemas {
            let chosen = |object: &&Arc<Object>| {
                object.class() == Some(syntax.class)
                    && syntax.routines.is_none_or(|kind| kind.require(object).is_ok())
            };
            objects.extend(self.catalog.children(self.schema(schema)?.oid).filter(chosen).cloned());
        }
        Ok(objects)
    }

    /// Of the privileges that are asked for, those that the user may pass on.
    fn grantable(
        &mut self,
        object: &Object,
        asked: Option<Privileges>,
        on_columns: bool,
    ) -> Result<Privileges> {
        let of_columns =
            Privileges::SELECT | Privileges::INSERT | Privileges::UPDATE | Privileges::REFERENCES;
        let valid = if on_columns {
            of_columns
        } else {
            object.class().map_or(Privileges::NONE, ObjectClass::privileges)
        };
        let wanted = valid_privileges(asked, valid, if on_columns { "column" } else { object.noun() })?;
        let held = self.catalog.grantable_privileges(self.context.role, object);
        if (held | self.catalog.privileges(self.context.role, object)).is_empty() {
            return Err(object.denied());
        }
        if (wanted & held).is_empty() {
            self.notices.push(Error::new(
                SqlState::WARNING,
                format!("no privileges could be changed for \"{}\"", object.name),
            ));
        }
        Ok(wanted & held)
    }

    fn change_grants(
        &self,
        object: &mut Object,
        syntax: &syntax::Grant,
        grantees: &[Oid],
        privileges: Privileges,
        columns: &[String],
    ) -> Result<()> {
        let (owner, mut grants) = (object.owner, object.effective_grants());
        let holders = self.catalog.roles_of(self.context.role, true).into_iter();
        let mut holders = holders.filter(|role| {
            grants.iter().any(|grant| grant.grantee == *role && grant.grantable.contains(privileges))
        });
        let grantor = if self.catalog.acts_as(self.context.role, owner) {
            owner
        } else {
            holders.next().unwrap_or(self.context.role)
        };
        let change = |grants: &mut Vec<Grant>| {
            grantees.iter().try_for_each(|grantee| {
                apply(grants, syntax, Grant::new(*grantee, grantor, privileges), owner)
            })
        };
        if columns.is_empty() {
            change(&mut grants)?;
            object.grants = Some(grants);
        }
        // Revoking from a table also revokes from each of its columns.
        if !columns.is_empty() || syntax.revoke {
            places(object, columns)?
                .into_iter()
                .try_for_each(|place| change(&mut object.columns_mut()[place].grants))?;
        }
        Ok(())
    }

    fn defaults(&self, owner: Oid, class: ObjectClass, schema: Option<Oid>) -> Option<&Arc<Object>> {
        self.catalog
            .named(self.frame.path.database, Namespace::DefaultGrants, &defaults_name(owner, class, schema))
            .next()
    }

    /// The defaults for the whole database replace PostgreSQL's, and those for the schema add to them.
    pub(super) fn initial_grants(&self, object: &Object) -> Option<Vec<Grant>> {
        let class = object.class()?;
        let [general, local] = [None, Some(object.parent)].map(|schema| {
            self.defaults(object.owner, class, schema).and_then(|defaults| defaults.grants.clone())
        });
        if general.is_none() && local.is_none() {
            return None;
        }
        let mut grants = general.unwrap_or_else(|| class.default_grants(object.owner));
        local.into_iter().flatten().for_each(|grant| merge(&mut grants, grant));
        Some(grants)
    }

    pub(super) fn default_grants(
        &mut self,
        owners: &[RoleName],
        schemas: &[String],
        syntax: &syntax::Grant,
    ) -> Result<()> {
        let (class, grantees) = (syntax.class, self.grantees(syntax)?);
        if syntax.privileges.iter().any(|(_, columns)| !columns.is_empty())
            || (class == ObjectClass::Schema && !schemas.is_empty())
        {
            return fail(
                SqlState::INVALID_GRANT_OPERATION,
                "default privileges cannot be set for columns, or for schemas within a schema",
            );
        }
        let mut schemas: Vec<Option<Oid>> =
            schemas.iter().map(|name| Ok(Some(self.schema(name)?.oid))).collect::<Result<_>>()?;
        schemas.extend(schemas.is_empty().then_some(None));
        for owner in if owners.is_empty() { &[RoleName::Current] } else { owners } {
            let owner = self.role(owner)?.oid;
            self.require_member(owner)?;
            for schema in &schemas {
                let old = self.defaults(owner, class, *schema).cloned();
                let neutral = if schema.is_none() { class.default_grants(owner) } else { vec![] };
                let mut grants = old.as_ref().and_then(|old| old.grants.clone()).unwrap_or(neutral.clone());
                for (privilege, _) in &syntax.privileges {
                    let privileges = valid_privileges(*privilege, class.privileges(), "these objects")?;
                    grantees.iter().try_for_each(|grantee| {
                        apply(&mut grants, syntax, Grant::new(*grantee, owner, privileges), owner)
                    })?;
                }
                old.iter().for_each(|old| self.remove(old.oid));
                if grants != neutral {
                    let (name, definition) = (
                        defaults_name(owner, class, *schema),
                        Definition::DefaultGrants(DefaultGrants { class, schema: *schema }),
                    );
                    let object = Object::new(
                        self.context.supplier.oid(),
                        name,
                        self.frame.path.database,
                        owner,
                        definition,
                    );
                    self.put(Object { grants: Some(grants), ..object })?;
                }
            }
        }
        Ok(())
    }
}

/// `None` is `ALL`.
fn valid_privileges(asked: Option<Privileges>, valid: Privileges, noun: &str) -> Result<Privileges> {
    match asked.and_then(|asked| (asked - valid).members().next()) {
        Some((_, name, _)) => {
            fail(SqlState::INVALID_GRANT_OPERATION, format!("invalid privilege type {name} for {noun}"))
        }
        None => Ok(asked.unwrap_or(valid)),
    }
}

fn apply(grants: &mut Vec<Grant>, syntax: &syntax::Grant, change: Grant, owner: Oid) -> Result<()> {
    if !syntax.revoke {
        merge(
            grants,
            Grant {
                grantable: if syntax.grant_option { change.privileges } else { Privileges::NONE },
                ..change
            },
        );
        return Ok(());
    }
    let mut lost_options = Privileges::NONE;
    for grant in
        grants.iter_mut().filter(|grant| (grant.grantee, grant.grantor) == (change.grantee, change.grantor))
    {
        lost_options = grant.grantable & change.privileges;
        grant.grantable = grant.grantable - change.privileges;
        grant.privileges =
            if syntax.grant_option { grant.privileges } else { grant.privileges - change.privileges };
    }
    grants.retain(|grant| !grant.privileges.is_empty());
    revoke_passed_on(grants, change.grantee, lost_options, syntax.cascade, owner)
}

/// Takes back what a role granted with options that it no longer has.
fn revoke_passed_on(
    grants: &mut Vec<Grant>,
    role: Oid,
    lost: Privileges,
    cascade: bool,
    owner: Oid,
) -> Result<()> {
    let mut pending = vec![(role, lost)];
    while let Some((role, lost)) = pending.pop() {
        let lost = grants
            .iter()
            .filter(|grant| grant.grantee == role)
            .fold(lost, |lost, grant| lost - grant.grantable);
        for grant in grants
            .iter_mut()
            .filter(|grant| role != owner && grant.grantor == role && !(grant.privileges & lost).is_empty())
        {
            if !cascade {
                return Err(Error::new(
                    SqlState::DEPENDENT_OBJECTS_STILL_EXIST,
                    "dependent privileges exist",
                )
                .hint("Use CASCADE to revoke them too."));
            }
            pending.push((grant.grantee, grant.grantable & lost));
            (grant.privileges, grant.grantable) = (grant.privileges - lost, grant.grantable - lost);
        }
    }
    grants.retain(|grant| !grant.privileges.is_empty());
    Ok(())
}
