//! The grammar of roles and privileges.

use damson_catalog::{ObjectClass, Privileges};
use damson_types::{Error, SqlState};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::statement::ddl;
use super::syntax::{Alteration, Ddl, Grant, Kind, Name, RoleFlag, RoleName, RoleOption, Syntax, Target};
use super::words::Words;
use super::{Parse, command, object, table, unsupported};

pub fn role_name(parser: &mut Parser) -> Parse<RoleName> {
    if parser.eat_any(&["current_user", "current_role"]) {
        return Ok(RoleName::Current);
    }
    if parser.at("session_user") {
        return unsupported("SESSION_USER as a role's name");
    }
    parser.eat("group");
    let name = parser.identifier()?;
    Ok(if name == "public" { RoleName::Public } else { RoleName::Named(name) })
}

pub fn create_role(parser: &mut Parser, login: bool) -> Parse<Syntax> {
    let name = parser.identifier()?;
    let mut options = vec![RoleOption::Flag(RoleFlag::Login, login)];
    options.extend(role_options(parser)?);
    Ok(ddl(Ddl::CreateRole { name, options }, "CREATE ROLE"))
}

pub fn alter_role(parser: &mut Parser) -> Parse<Ddl> {
    let start = parser.offset();
    let role = role_name(parser)?;
    if let RoleName::Named(name) = &role {
        if parser.eat("rename to") {
            let name = Name { parts: vec![name.clone()], range: parser.since(start) };
            let target = Target { kind: Kind::Role, name, signature: None };
            return Ok(Ddl::Alter {
                target,
                if_exists: false,
                change: Alteration::Rename(parser.identifier()?),
            });
        }
        if let Some(revoke) = parser.choose(&[("add user", false), ("drop user", true)]) {
            return Ok(Ddl::GrantRole {
                roles: vec![name.clone()],
                members: parser.list(role_name)?,
                revoke,
                admin: false,
            });
        }
    }
    let database = parser.eat("in database").then(|| parser.identifier()).transpose()?;
    match command::setting_change(parser)? {
        Some((name, value)) => Ok(Ddl::DefaultSetting { role: Some(role), database, name, value }),
        None if database.is_some() => Err(parser.unexpected().into()),
        None => Ok(Ddl::AlterRole { name: role, options: role_options(parser)? }),
    }
}

fn role_options(parser: &mut Parser) -> Parse<Vec<RoleOption>> {
    parser.eat("with");
    std::iter::from_fn(|| (!parser.sees(&Token::EOF)).then(|| role_option(parser))).collect()
}

fn role_option(parser: &mut Parser) -> Parse<RoleOption> {
    let flags = [
        ("superuser", RoleFlag::Superuser),
        ("login", RoleFlag::Login),
        ("inherit", RoleFlag::Inherit),
        ("createrole", RoleFlag::CreateRole),
        ("createdb", RoleFlag::CreateDatabase),
        ("createexttable", RoleFlag::CreateExternal),
        ("replication", RoleFlag::Replication),
        ("bypassrls", RoleFlag::BypassRowSecurity),
    ];
    for (word, flag) in flags {
        if let Some(on) = parser.choose(&[(word, true), (&format!("no{word}"), false)]) {
            if flag == RoleFlag::CreateExternal && parser.sees(&Token::LParen) {
                table::options(parser)?;
                return unsupported("CREATEEXTTABLE for only some types and protocols");
            }
            return Ok(RoleOption::Flag(flag, on));
        }
    }
    Ok(if parser.eat_any(&["password", "encrypted password"]) {
        RoleOption::Password(if parser.eat("null") { None } else { Some(parser.string()?) })
    } else if parser.eat("connection limit") {
        RoleOption::ConnectionLimit(parser.integer()?)
    } else if parser.eat("valid until") {
        RoleOption::ValidUntil(parser.string()?)
    } else if parser.eat_any(&["in role", "in group"]) {
        RoleOption::InRoles(parser.list(Words::identifier)?)
    } else if let Some(admin) = parser.choose(&[("role", false), ("user", false), ("admin", true)]) {
        RoleOption::Members { members: parser.list(role_name)?, admin }
    } else if parser.eat("resource group") {
        RoleOption::ResourceGroup(if parser.eat_any(&["none", "default_group", "admin_group"]) {
            None
        } else {
            Some(parser.identifier()?)
        })
    } else if parser.eat_any(&["resource queue pg_default", "resource queue none"]) {
        RoleOption::DefaultQueue
    } else if parser.at("resource queue") {
        return unsupported("RESOURCE QUEUE");
    } else {
        return Err(parser.unexpected().into());
    })
}

pub fn reassign(parser: &mut Parser) -> Parse<Syntax> {
    parser.need("owned by")?;
    let roles = parser.list(role_name)?;
    parser.need("to")?;
    Ok(ddl(Ddl::ReassignOwned { roles, to: role_name(parser)? }, "REASSIGN OWNED"))
}

/// What follows `GRANT` or `REVOKE`.
pub fn grant(parser: &mut Parser, revoke: bool) -> Parse<Syntax> {
    let only_option = revoke && parser.eat_any(&["grant option for", "admin option for"]);
    let items = parser.list(granted)?;
    if parser.eat("on") {
        let mut grant = new_grant(items, revoke, only_option)?;
        granted_objects(parser, &mut grant)?;
        grantees(parser, &mut grant)?;
        return Ok(ddl(Ddl::Grant(grant), if revoke { "REVOKE" } else { "GRANT" }));
    }
    parser.need(if revoke { "from" } else { "to" })?;
    let (roles, members) = (items.into_iter().map(|(name, _)| name).collect(), parser.list(role_name)?);
    let admin = only_option || (!revoke && parser.eat("with admin option"));
    granted_by(parser)?;
    parser.cascade();
    Ok(ddl(
        Ddl::GrantRole { roles, members, revoke, admin },
        if revoke { "REVOKE ROLE" } else { "GRANT ROLE" },
    ))
}

/// A privilege and its columns, or a role.
fn granted(parser: &mut Parser) -> Parse<(String, Vec<String>)> {
    let name = if parser.eat("all privileges") { "all".into() } else { parser.label()? };
    Ok((name, parser.column_list()?))
}

fn new_grant(items: Vec<(String, Vec<String>)>, revoke: bool, grant_option: bool) -> Parse<Grant> {
    let privilege = |(name, columns): (String, Vec<String>)| match Privileges::named(&name) {
        None if name != "all" => {
            Err(Error::new(SqlState::SYNTAX_ERROR, format!("unrecognized privilege type \"{name}\"")))
        }
        privilege => Ok((privilege, columns)),
    };
    let privileges = items.into_iter().map(privilege).collect::<Result<_, _>>()?;
    let (targets, schemas, grantees) = (vec![], vec![], vec![]);
    Ok(Grant {
        revoke,
        privileges,
        class: ObjectClass::Table,
        targets,
        schemas,
        routines: None,
        grantees,
        grant_option,
        cascade: false,
    })
}

fn plural_class(parser: &mut Parser) -> Parse<ObjectClass> {
    let classes = [
        ("tables", ObjectClass::Table),
        ("sequences", ObjectClass::Sequence),
        ("functions", ObjectClass::Function),
        ("procedures", ObjectClass::Function),
        ("routines", ObjectClass::Function),
        ("schemas", ObjectClass::Schema),
    ];
    Ok(parser.choose(&classes).ok_or_else(|| parser.unexpected())?)
}

fn granted_objects(parser: &mut Parser, grant: &mut Grant) -> Parse<()> {
    if parser.eat("all") {
        grant.routines = parser.choose(&[("functions", Kind::Function), ("procedures", Kind::Procedure)]);
        grant.class = if grant.routines.is_some() { ObjectClass::Function } else { plural_class(parser)? };
        parser.need("in schema")?;
        grant.schemas = parser.list(Words::identifier)?;
        return Ok(());
    }
    let kinds = [
        ("table", (Kind::Table, ObjectClass::Table)),
        ("sequence", (Kind::Sequence, ObjectClass::Sequence)),
        ("database", (Kind::Database, ObjectClass::Database)),
        ("schema", (Kind::Schema, ObjectClass::Schema)),
        ("function", (Kind::Function, ObjectClass::Function)),
        ("procedure", (Kind::Procedure, ObjectClass::Function)),
        ("routine", (Kind::Routine, ObjectClass::Function)),
    ];
    if !matches!(parser.peek_nth_token_ref(1).token, Token::Period | Token::Comma)
        && let Some(kind) = parser
            .word()
            .filter(|word| ["language", "type", "domain", "tablespace", "protocol", "foreign"].contains(word))
        && !matches!(super::tokens::bare_word(&parser.peek_nth_token_ref(1).token), Some("to" | "from"))
    {
        return unsupported(format!("GRANT or REVOKE ON {}", kind.to_uppercase()));
    }
    let kind;
    (kind, grant.class) = parser.choose(&kinds).unwrap_or((Kind::Table, ObjectClass::Table));
    grant.targets = parser.list(|parser| object::target(parser, kind))?;
    Ok(())
}

fn grantees(parser: &mut Parser, grant: &mut Grant) -> Parse<()> {
    parser.need(if grant.revoke { "from" } else { "to" })?;
    grant.grantees = parser.list(role_name)?;
    grant.grant_option |= !grant.revoke && parser.eat("with grant option");
    granted_by(parser)?;
    grant.cascade = grant.revoke && parser.cascade();
    Ok(())
}

fn granted_by(parser: &mut Parser) -> Parse<()> {
    match parser.eat("granted by").then(|| role_name(parser)).transpose()? {
        None | Some(RoleName::Current) => Ok(()),
        Some(_) => unsupported("GRANTED BY another role"),
    }
}

/// What follows `ALTER DEFAULT PRIVILEGES`.
pub fn default_grants(parser: &mut Parser) -> Parse<Syntax> {
    let (mut owners, mut schemas) = (vec![], vec![]);
    let revoke = loop {
        if parser.eat_any(&["for role", "for user"]) {
            owners = parser.list(role_name)?;
        } else if parser.eat("in schema") {
            schemas = parser.list(Words::identifier)?;
        } else {
            break parser.choose(&[("grant", false), ("revoke", true)]).ok_or_else(|| parser.unexpected())?;
        }
    };
    let only_option = revoke && parser.eat("grant option for");
    let mut grant = new_grant(parser.list(granted)?, revoke, only_option)?;
    parser.need("on")?;
    grant.class = plural_class(parser)?;
    grantees(parser, &mut grant)?;
    Ok(ddl(Ddl::DefaultGrants { owners, schemas, grant }, "ALTER DEFAULT PRIVILEGES"))
}
