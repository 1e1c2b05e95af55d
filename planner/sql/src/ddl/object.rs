//! What any object allows: a new name, owner, schema or comment.

use std::sync::Arc;

use damson_catalog::{Definition, Grant, Namespace, Object, Privileges};
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState};

use super::Editor;
use super::constraint::Found;
use crate::LockMode;
use crate::bind::fail;
use crate::parse::syntax::{Alteration, Part, RoleName, Target};

impl Editor<'_, '_> {
    pub(super) fn alter(&mut self, object: &Arc<Object>, change: &Alteration) -> Result<()> {
        if object.namespace() == Namespace::Relation {
            self.lock(object, LockMode::AccessExclusive);
        }
        match change {
            Alteration::Rename(name) => self.rename(object, name),
            Alteration::Owner(role) => self.give(object, self.role(role)?.oid),
            Alteration::Schema(name) => self.move_to(object, &*self.schema(name)?),
        }
    }

    fn rename(&mut self, object: &Object, name: &str) -> Result<()> {
        match object.definition {
            Definition::Schema => {
                self.catalog.require(self.context.role, &self.get(object.parent), Privileges::CREATE)?;
                self.check_schema_name(name)?
            }
            Definition::Role(_) => super::role::check_name(name)?,
            Definition::Database(_) => self.require_other_database(object)?,
            _ if object.temporary => {}
            _ => self.require_create(&self.get(object.parent))?,
        }
        if object.temporary && object.namespace() == Namespace::Schema {
            return Err(object.denied());
        }
        self.update(object.oid, |object| object.name = name.to_owned()).map(drop)
    }

    /// A table's indexes and the sequences of its columns, which go where it goes.
    fn followers(&self, object: &Object) -> Vec<Oid> {
        let indexes = self.catalog.indexes(object.oid).map(|index| index.oid);
        indexes.chain(self.owned_sequences(object.oid).iter().map(|sequence| sequence.oid)).collect()
    }

    fn give(&mut self, object: &Object, owner: Oid) -> Result<()> {
        if owner == object.owner || object.index().is_some() {
            return Ok(());
        }
        self.require_member(owner)?;
        if let Some(parent) = self
            .catalog
            .get(object.parent)
            .filter(|_| !object.temporary && !self.catalog.is_superuser(self.context.role))
        {
            self.catalog.require(
                if object.namespace() == Namespace::Schema { self.context.role } else { owner },
                parent,
                Privileges::CREATE,
            )?;
        }
        self.followers(object).into_iter().chain([object.oid]).try_for_each(|oid| self.set_owner(oid, owner))
    }

    pub(super) fn require_member(&self, role: Oid) -> Result<()> {
        if self.catalog.is_member(self.context.role, role) {
            return Ok(());
        }
        fail(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("must be member of role \"{}\"", self.catalog.role_name(role)),
        )
    }

    fn require_privileges_of(&self, role: Oid) -> Result<()> {
        if self.catalog.acts_as(self.context.role, role) {
            return Ok(());
        }
        fail(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("must have the privileges of role \"{}\"", self.catalog.role_name(role)),
        )
    }

    fn set_owner(&mut self, oid: Oid, owner: Oid) -> Result<()> {
        let change = |object: &mut Object| {
            let old = std::mem::replace(&mut object.owner, owner);
            let swap = |role: Oid| if role == old { owner } else { role };
            let transfer = |grants: &mut Vec<Grant>| {
                for grant in std::mem::take(grants) {
                    super::grant::merge(
                        grants,
                        Grant { grantee: swap(grant.grantee), grantor: swap(grant.grantor), ..grant },
                    );
                }
            };
            object.grants.iter_mut().for_each(transfer);
            object.columns_mut().iter_mut().for_each(|column| transfer(&mut column.grants));
        };
        self.update(oid, change).map(drop)
    }

    fn move_to(&mut self, object: &Object, schema: &Object) -> Result<()> {
        if object.temporary
            || object.index().is_some()
            || !matches!(object.namespace(), Namespace::Relation | Namespace::Function)
        {
            return Err(Error::unsupported(format!(
                "moving {} \"{}\" to another schema",
                object.noun(),
                object.name
            )));
        }
        self.require_create(schema)?;
        let moved = self.followers(object).into_iter().chain([object.oid]);
        moved.into_iter().try_for_each(|oid| self.update(oid, |object| object.parent = schema.oid).map(drop))
    }

    /// What these roles own in this database, and their databases.
    pub(super) fn owned_by(&self, roles: &[RoleName]) -> Result<(Vec<Oid>, Vec<Arc<Object>>)> {
        let roles: Vec<Oid> = roles.iter().map(|role| Ok(self.role(role)?.oid)).collect::<Result<_>>()?;
        roles.iter().try_for_each(|role| self.require_privileges_of(*role))?;
        let owned = self.in_reach().into_iter().filter(|object| roles.contains(&object.owner)).collect();
        Ok((roles, owned))
    }

    /// The users' objects in this database, and all databases.
    pub(super) fn in_reach(&self) -> Vec<Arc<Object>> {
        let own = self.catalog.children(self.frame.path.database);
        let within = own.flat_map(|child| [child].into_iter().chain(self.catalog.children(child.oid)));
        let databases =
            self.catalog.children(damson_catalog::oids::CLUSTER).filter(|object| object.database().is_some());
        within.chain(databases).cloned().collect()
    }

    pub(super) fn reassign_owned(&mut self, roles: &[RoleName], to: &RoleName) -> Result<()> {
        let owner = self.role(to)?.oid;
        self.require_privileges_of(owner)?;
        for object in
            self.owned_by(roles)?.1.iter().filter(|object| object.namespace() != Namespace::DefaultGrants)
        {
            if object.namespace() == Namespace::Relation {
                self.lock(object, LockMode::AccessExclusive);
            }
            self.set_owner(object.oid, owner)?;
        }
        Ok(())
    }

    pub(super) fn comment(
        &mut self,
        target: &Target,
        part: Option<&Part>,
        text: Option<String>,
    ) -> Result<()> {
        let object = match part {
            Some(_) => {
                self.relation(&target.name).and_then(|object| self.require_owner(&object).map(|()| object))?
            }
            None => self.owned(target, false)?.ok_or_else(|| target.kind.missing(&target.name))?,
        };
        if object.namespace() == Namespace::Relation {
            self.lock(&object, LockMode::ShareUpdateExclusive);
        }
        match part {
            None => self.update(object.oid, |object| object.comment = text),
            Some(Part::Column(name)) => self.update_column(object.oid, name, |column| column.comment = text),
            Some(Part::Constraint(name)) => match self.constraint(&object, name)? {
                Found::Listed(place) => {
                    self.update_table(object.oid, |table| table.constraints[place].comment = text)
                }
                Found::Index(index) => self.update(index.oid, |index| {
                    if let Some(constraint) = index.index_mut().and_then(|index| index.constraint.as_mut()) {
                        constraint.comment = text;
                    }
                }),
            },
        }
        .map(drop)
    }
}
