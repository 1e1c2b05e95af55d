//! Roles, databases and schemas.

use damson_catalog::{Definition, Membership, Namespace, Object, ObjectClass, Role};
use damson_types::Batch;
use damson_types::ids::Oid;

use super::cell::columns;
use super::registry::Provider;
use super::types::DEFAULT_TABLESPACE;
use super::walk::assignments;
use super::{Scope, Wanted, access};

/// PostgreSQL's number for it.
pub const UTF8: i32 = 6;

pub const PROVIDERS: &[Provider] = &[
    ("pg_authid", |scope, wanted| roles(scope, wanted, |_| true, true)),
    ("pg_shadow", |scope, wanted| roles(scope, wanted, |role| role.login, true)),
    ("pg_roles", |scope, wanted| roles(scope, wanted, |_| true, false)),
    ("pg_user", |scope, wanted| roles(scope, wanted, |role| role.login, false)),
    ("pg_group", |scope, wanted| roles(scope, wanted, |role| !role.login, false)),
    ("pg_auth_members", pg_auth_members),
    ("pg_db_role_setting", pg_db_role_setting),
    ("pg_default_acl", pg_default_acl),
    ("pg_database", pg_database),
    ("pg_namespace", pg_namespace),
    ("information_schema.enabled_roles", enabled_roles),
    ("information_schema.applicable_roles", applicable_roles),
];

fn all_roles(scope: &Scope) -> impl Iterator<Item = (&Object, &Role)> {
    scope.shared(Namespace::Role).filter_map(|object| Some((object, object.role()?)))
}

fn memberships(scope: &Scope) -> impl Iterator<Item = (&Object, &Membership)> {
    all_roles(scope)
        .flat_map(|(object, role)| role.member_of.iter().map(move |membership| (object, membership)))
}

fn settings_in(role: &Role, database: Option<Oid>) -> Option<Vec<String>> {
    let settings = role.settings.iter().filter(|setting| setting.database == database);
    assignments(&settings.map(|setting| (setting.name.clone(), setting.value.clone())).collect::<Vec<_>>())
}

/// Only superusers may read the relations that show hashes.
fn roles(scope: &Scope, wanted: &Wanted, is_listed: fn(&Role) -> bool, shows_hashes: bool) -> Batch {
    let members = |group: Oid| {
        memberships(scope)
            .filter(|(_, of)| of.role == group)
            .map(|(member, _)| member.oid)
            .collect::<Vec<_>>()
    };
    wanted.fill(
        all_roles(scope).filter(|(_, role)| is_listed(role)),
        columns! { |(object, role): &(&Object, &Role)|
            oid | usesysid | grosysid => object.oid,
            rolname | usename | groname => &object.name,
            rolsuper | usesuper => role.superuser,
            rolinherit => role.inherit,
            rolcreaterole => role.create_role,
            rolcreatedb | usecreatedb => role.create_database,
            rolcanlogin => role.login,
            rolreplication | userepl => role.replication,
            rolbypassrls | usebypassrls => role.bypass_row_security,
            rolconnlimit => role.connection_limit.map_or(-1, i64::from),
            rolpassword | passwd => if shows_hashes { role.password.as_deref() } else { Some("********") },
            rolvaliduntil | valuntil => role.valid_until,
            rolconfig | useconfig => settings_in(role, None),
            grolist => members(object.oid),
        },
    )
}

fn pg_auth_members(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        memberships(scope),
        columns! { |(member, membership): &(&Object, &Membership)|
            roleid => membership.role,
            member => member.oid,
            grantor => membership.grantor,
            admin_option => membership.admin,
        },
    )
}

fn pg_db_role_setting(scope: &Scope, wanted: &Wanted) -> Batch {
    let databases = || scope.shared(Namespace::Database);
    let of_databases = databases()
        .filter_map(|object| Some((object.oid, Oid(0), assignments(&object.database()?.settings)?)));
    let of_roles = all_roles(scope).flat_map(|(object, role)| {
        let places = databases().map(|database| Some(database.oid)).chain([None]);
        places.filter_map(|database| {
            Some((database.unwrap_or_default(), object.oid, settings_in(role, database)?))
        })
    });
    wanted.fill(
        of_databases.chain(of_roles),
        columns! { |(database, role, settings): &(Oid, Oid, Vec<String>)|
            setdatabase => *database,
            setrole => *role,
            setconfig => settings.clone(),
        },
    )
}

fn pg_default_acl(scope: &Scope, wanted: &Wanted) -> Batch {
    let defaults =
        scope.catalog.children(scope.path.database).filter_map(|object| match &object.definition {
            Definition::DefaultGrants(defaults) => Some((object.as_ref(), defaults)),
            _ => None,
        });
    wanted.fill(defaults, columns! { |(object, defaults): &(&Object, &damson_catalog::DefaultGrants)|
        oid => object.oid,
        defaclrole => object.owner,
        defaclnamespace => defaults.schema.unwrap_or_default(),
        defaclobjtype => match defaults.class { ObjectClass::Sequence => 'S', ObjectClass::Function => 'f', ObjectClass::Schema => 'n', _ => 'r' },
        defaclacl => access::acl(scope, object.grants.as_deref()),
    })
}

fn pg_database(scope: &Scope, wanted: &Wanted) -> Batch {
    let databases = scope.shared(Namespace::Database).filter_map(|object| Some((object, object.database()?)));
    wanted.fill(
        databases,
        columns! { |(object, database): &(&Object, &damson_catalog::Database)|
            oid => object.oid,
            datname => &object.name,
            datdba => object.owner,
            encoding => UTF8,
            datlocprovider => 'c',
            datallowconn => database.allow_connections,
            datconnlimit => database.connection_limit.map_or(-1, i64::from),
            dattablespace => DEFAULT_TABLESPACE,
            datcollate | datctype => "C",
            datacl => access::acl(scope, object.grants.as_deref()),
        },
    )
}

fn pg_namespace(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        scope.schemas(),
        columns! { |schema: &&Object|
            oid => schema.oid,
            nspname => &schema.name,
            nspowner => schema.owner,
            nspacl => access::acl(scope, schema.grants.as_deref()),
        },
    )
}

fn enabled_roles(scope: &Scope, wanted: &Wanted) -> Batch {
    let enabled = all_roles(scope).filter(|(role, _)| scope.catalog.acts_as(scope.role, role.oid));
    wanted.fill(enabled, columns! { |(role, _): &(&Object, &Role)| role_name => &role.name })
}

fn applicable_roles(scope: &Scope, wanted: &Wanted) -> Batch {
    let own = memberships(scope).filter(|(member, _)| scope.catalog.acts_as(scope.role, member.oid));
    wanted.fill(
        own,
        columns! { |(member, membership): &(&Object, &Membership)|
            grantee => &member.name,
            role_name => scope.name_of(membership.role),
            is_grantable => super::standard::yes_or_no(membership.admin),
        },
    )
}
