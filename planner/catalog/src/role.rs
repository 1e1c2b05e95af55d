//! Roles, their memberships, and the resource groups that bound their queries.

use damson_types::ids::Oid;
use serde::{Deserialize, Serialize};

use crate::{Catalog, oids};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub superuser: bool,
    pub login: bool,
    /// Whether it has the privileges of the roles that it belongs to without `SET ROLE`.
    pub inherit: bool,
    pub create_role: bool,
    pub create_database: bool,
    /// Greenplum's `CREATEEXTTABLE`: it may name files and URLs that the servers read and write.
    pub create_external: bool,
    pub replication: bool,
    pub bypass_row_security: bool,
    pub connection_limit: Option<u32>,
    /// A verifier in PostgreSQL's form: `SCRAM-SHA-256$iterations:salt$stored:server`.
    pub password: Option<String>,
    /// A `timestamptz`.
    pub valid_until: Option<i64>,
    pub member_of: Vec<Membership>,
    pub settings: Vec<RoleSetting>,
    pub resource_group: Option<Oid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub role: Oid,
    pub admin: bool,
    pub grantor: Oid,
}

/// From `ALTER ROLE ... [IN DATABASE ...] SET`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoleSetting {
    pub database: Option<Oid>,
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceGroup {
    /// Statements that may run at once.
    pub concurrency: u32,
    /// Its weight when groups compete for a core.
    pub cpu_share: u32,
    /// The percentage of each segment's memory that its statements may hold.
    pub memory_percent: Option<u32>,
}

impl Catalog {
    pub fn role(&self, oid: Oid) -> Option<&Role> {
        self.get(oid)?.role()
    }

    pub fn is_superuser(&self, role: Oid) -> bool {
        self.role(role).is_some_and(|role| role.superuser)
    }

    /// `role` and all that it belongs to. With `inherited`, only those whose privileges it has.
    pub fn roles_of(&self, role: Oid, inherited: bool) -> Vec<Oid> {
        let (mut found, mut next) = (vec![role], 0);
        while let Some(&oid) = found.get(next) {
            next += 1;
            let Some(role) = self.role(oid).filter(|role| role.inherit || !inherited) else { continue };
            for membership in &role.member_of {
                if !found.contains(&membership.role) {
                    found.push(membership.role);
                }
            }
        }
        found
    }

    /// Whether `role` may `SET ROLE` to `group`.
    pub fn is_member(&self, role: Oid, group: Oid) -> bool {
        self.is_superuser(role) || self.roles_of(role, false).contains(&group)
    }

    /// Whether `role` may do what `other` may, as to alter the objects that `other` owns.
    pub fn acts_as(&self, role: Oid, other: Oid) -> bool {
        role == other || self.is_superuser(role) || self.roles_of(role, true).contains(&other)
    }

    /// The settings that a new session starts with, the most specific last.
    pub fn login_settings(&self, role: Oid, database: Oid) -> Vec<(String, String)> {
        let of_database = self.get(database).and_then(|object| object.database());
        let mut settings = of_database.map(|database| database.settings.clone()).unwrap_or_default();
        for scope in [None, Some(database)] {
            let of_role = self.role(role).into_iter().flat_map(|role| &role.settings);
            let matching = of_role.filter(|setting| setting.database == scope);
            settings.extend(matching.map(|setting| (setting.name.clone(), setting.value.clone())));
        }
        settings
    }

    /// The name of a role or grantee.
    pub fn role_name(&self, oid: Oid) -> &str {
        if oid == oids::PUBLIC { "public" } else { self.get(oid).map_or("unknown", |role| &role.name) }
    }
}
