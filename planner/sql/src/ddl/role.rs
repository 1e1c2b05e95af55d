//! Roles, their memberships, and resource groups.

use damson_catalog::{Definition, Membership, Namespace, Object, ResourceGroup, Role, oids};
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState, Type, Value, text};

use super::Editor;
use crate::bind::fail;
use crate::parse::syntax::{Kind, RoleFlag, RoleName, RoleOption};

fn denied<T>(message: impl Into<String>) -> Result<T> {
    fail(SqlState::INSUFFICIENT_PRIVILEGE, message)
}

pub fn check_name(name: &str) -> Result<()> {
    if name.starts_with("pg_") || matches!(name, "public" | "none") {
        return fail(SqlState::RESERVED_NAME, format!("role name \"{name}\" is reserved"));
    }
    Ok(())
}

pub fn connection_limit(limit: i64) -> Result<Option<u32>> {
    let invalid = |_| Error::new(SqlState::INVALID_PARAMETER_VALUE, "invalid connection limit");
    if limit == -1 { Ok(None) } else { u32::try_from(limit).map(Some).map_err(invalid) }
}

impl Editor<'_, '_> {
    fn is_superuser(&self) -> bool {
        self.catalog.is_superuser(self.context.role)
    }

    /// Changing a role takes `CREATEROLE`, and changing a superuser takes a superuser.
    pub(super) fn require_role_admin(&self, object: &Object) -> Result<()> {
        let special = object.role().is_some_and(|role| role.superuser || role.replication);
        if self.is_superuser()
            || (!special && self.catalog.role(self.context.role).is_some_and(|role| role.create_role))
        {
            return Ok(());
        }
        denied(format!("permission denied to manage role \"{}\"", object.name))
    }

    pub(super) fn create_role(&mut self, name: &str, options: &[RoleOption]) -> Result<()> {
        let role = Definition::Role(Role { inherit: true, ..Role::default() });
        let object = Object::new(self.context.supplier.oid(), name, oids::CLUSTER, oids::ADMINISTRATOR, role);
        self.require_role_admin(&object)?;
        check_name(name)?;
        self.configure_role(object, options)
    }

    pub(super) fn alter_role(&mut self, name: &RoleName, options: &[RoleOption]) -> Result<()> {
        let object = self.role(name)?;
        if object.oid != self.context.role || !matches!(options, [RoleOption::Password(_)]) {
            self.require_role_admin(&object)?;
        }
        self.configure_role(Object::clone(&object), options)
    }

    fn configure_role(&mut self, mut object: Object, options: &[RoleOption]) -> Result<()> {
        let role = object.role_mut().expect("the object was checked to be a role");
        options.iter().try_for_each(|option| self.role_option(role, option))?;
        if !role.superuser && object.oid == oids::ADMINISTRATOR {
            return denied("the first administrator must stay a superuser");
        }
        let name = self.put(object)?.name.clone();
        options.iter().try_for_each(|option| match option {
            RoleOption::InRoles(roles) => {
                self.grant_roles(roles, &[RoleName::Named(name.clone())], false, false)
            }
            RoleOption::Members { members, admin } => {
                self.grant_roles(std::slice::from_ref(&name), members, false, *admin)
            }
            _ => Ok(()),
        })
    }

    fn role_option(&self, role: &mut Role, option: &RoleOption) -> Result<()> {
        match option {
            RoleOption::Flag(flag, on) => {
                let (field, guarded) = match flag {
                    RoleFlag::Login => (&mut role.login, false),
                    RoleFlag::Inherit => (&mut role.inherit, false),
                    RoleFlag::CreateRole => (&mut role.create_role, false),
                    RoleFlag::CreateDatabase => (&mut role.create_database, false),
                    RoleFlag::Superuser => (&mut role.superuser, true),
                    RoleFlag::CreateExternal => (&mut role.create_external, true),
                    RoleFlag::Replication => (&mut role.replication, true),
                    RoleFlag::BypassRowSecurity => (&mut role.bypass_row_security, true),
                };
                if std::mem::replace(field, *on) != *on && guarded && !self.is_superuser() {
                    return denied("must be superuser to change this attribute of a role");
                }
            }
            RoleOption::ConnectionLimit(limit) => role.connection_limit = connection_limit(*limit)?,
            RoleOption::Password(password) => {
                role.password = password
                    .as_deref()
                    .filter(|text| !text.is_empty())
                    .map(|text| self.verifier(text))
                    .transpose()?
            }
            RoleOption::ValidUntil(time) => {
                let time = text::parse(time, &Type::TimestampTz(None), &self.context.settings.context()?)?;
                role.valid_until = if let Value::Int(time) = time { Some(time) } else { None };
            }
            RoleOption::ResourceGroup(_) if !self.is_superuser() => {
                return denied("must be superuser to change a role's resource group");
            }
            RoleOption::ResourceGroup(name) => {
                role.resource_group =
                    name.as_ref().map(|name| self.group(name).map(|group| group.oid)).transpose()?
            }
            RoleOption::InRoles(_) | RoleOption::Members { .. } | RoleOption::DefaultQueue => {}
        }
        Ok(())
    }

    /// Clients such as psql send a verifier in place of the password.
    fn verifier(&self, password: &str) -> Result<String> {
        match password.strip_prefix("md5") {
            Some(digest) if digest.len() == 32 && digest.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                Err(Error::unsupported("an MD5 password"))
            }
            _ if password.starts_with("SCRAM-SHA-256$") => Ok(password.to_owned()),
            _ => Ok(self.context.supplier.password_verifier(password)),
        }
    }

    /// With `revoke`, `admin` takes away only the admin option.
    pub(super) fn grant_roles(
        &mut self,
        roles: &[String],
        members: &[RoleName],
        revoke: bool,
        admin: bool,
    ) -> Result<()> {
        for (group, member) in roles.iter().flat_map(|role| members.iter().map(move |member| (role, member)))
        {
            let (group, member, grantor) = (self.role_named(group)?, self.role(member)?, self.context.role);
            if !self.administers(&group) {
                self.require_role_admin(&group)?;
            }
            if !revoke && self.catalog.roles_of(group.oid, false).contains(&member.oid) {
                return fail(
                    SqlState::INVALID_GRANT_OPERATION,
                    format!("role \"{}\" is a member of role \"{}\"", group.name, member.name),
                );
            }
            self.update(member.oid, |object| {
                let Some(role) = object.role_mut() else { return };
                match role.member_of.iter().position(|membership| membership.role == group.oid) {
                    Some(place) if revoke && !admin => drop(role.member_of.remove(place)),
                    Some(place) if admin => role.member_of[place].admin = !revoke,
                    None if !revoke => role.member_of.push(Membership { role: group.oid, admin, grantor }),
                    _ => {}
                }
            })?;
        }
        Ok(())
    }

    fn administers(&self, group: &Object) -> bool {
        let own = self
            .catalog
            .roles_of(self.context.role, false)
            .into_iter()
            .filter_map(|oid| self.catalog.role(oid));
        !self.catalog.is_superuser(group.oid)
            && own
                .flat_map(|role| &role.member_of)
                .any(|membership| membership.role == group.oid && membership.admin)
    }

    pub(super) fn drop_role(&mut self, role: &Object) -> Result<()> {
        self.require_role_admin(role)?;
        if role.oid == self.context.role {
            return fail(SqlState::OBJECT_IN_USE, "current user cannot be dropped");
        }
        if let Some(object) = self
            .catalog
            .objects()
            .find(|object| object.owner == role.oid || super::grant::mentions(object, role.oid))
        {
            let error = Error::new(
                SqlState::DEPENDENT_OBJECTS_STILL_EXIST,
                format!("role \"{}\" cannot be dropped because some objects depend on it", role.name),
            );
            return Err(error.detail(format!(
                "It owns, or has privileges for, {} {}.",
                object.noun(),
                object.name
            )));
        }
        let belongs = |object: &&std::sync::Arc<Object>| {
            object
                .role()
                .is_some_and(|member| member.member_of.iter().any(|membership| membership.role == role.oid))
        };
        for member in self
            .catalog
            .children(oids::CLUSTER)
            .filter(belongs)
            .map(|member| member.oid)
            .collect::<Vec<Oid>>()
        {
            self.update(member, |object| {
                object
                    .role_mut()
                    .into_iter()
                    .for_each(|member| member.member_of.retain(|membership| membership.role != role.oid))
            })?;
        }
        self.remove(role.oid);
        Ok(())
    }

    fn group(&self, name: &str) -> Result<Object> {
        let found = self.catalog.named(oids::CLUSTER, Namespace::ResourceGroup, name).next();
        found.map(|object| Object::clone(object)).ok_or_else(|| Kind::ResourceGroup.missing(name))
    }

    pub(super) fn resource_group(
        &mut self,
        name: &str,
        create: bool,
        options: &[(String, String)],
    ) -> Result<()> {
        if !self.is_superuser() {
            return denied("must be superuser to manage resource groups");
        }
        let fresh = Definition::ResourceGroup(ResourceGroup {
            concurrency: 20,
            cpu_share: 100,
            memory_percent: None,
        });
        let mut object = if create {
            Object::new(self.context.supplier.oid(), name, oids::CLUSTER, oids::ADMINISTRATOR, fresh)
        } else {
            self.group(name)?
        };
        let group = object.resource_group_mut().expect("the object is a resource group");
        for (option, value) in options {
            let within = |low: u32, high: u32| match value.parse() {
                Ok(number) if (low..=high).contains(&number) => Ok(number),
                _ => fail(
                    SqlState::INVALID_PARAMETER_VALUE,
                    format!("{option} must be an integer from {low} to {high}"),
                ),
            };
            match option.as_str() {
                "concurrency" => group.concurrency = within(0, 10_000)?,
                "cpu_rate_limit" => group.cpu_share = within(1, 100)?,
                "cpu_weight" => group.cpu_share = within(1, 1000)?,
                "memory_limit" => group.memory_percent = Some(within(0, 100)?).filter(|percent| *percent > 0),
                // Operators spill only when the group's memory runs out, so there is nothing to tune.
                "memory_shared_quota" | "memory_spill_ratio" => drop(within(0, 100)?),
                _ => return Err(Error::unsupported(format!("resource group option \"{option}\""))),
            }
        }
        self.put(object).map(drop)
    }
}
