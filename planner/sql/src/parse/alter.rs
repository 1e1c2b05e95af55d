//! The grammar of `ALTER`.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::statement::ddl;
use super::syntax::{Alteration, ColumnChange, Ddl, DefaultSyntax, Kind, Syntax, TableAction, Target};
use super::words::Words;
use super::{Parse, Rule, access, command, function, object, partition, table, types, unsupported};

pub fn alter(parser: &mut Parser) -> Parse<Syntax> {
    if parser.eat("default privileges") {
        return access::default_grants(parser);
    }
    let Some((kind, _, tag)) = parser.choose(object::KINDS) else {
        return object::unknown_kind(parser, "ALTER");
    };
    if kind == Kind::Role {
        return Ok(ddl(access::alter_role(parser)?, tag));
    }
    let if_exists = parser.eat("if exists");
    let only = parser.eat("only");
    let target = object::target(parser, kind)?;
    let _ = parser.consume_token(&Token::Mul);
    let statement = match kind {
        Kind::Table | Kind::ExternalTable | Kind::View | Kind::MaterializedView => {
            Ddl::AlterTable { target, if_exists, only, actions: parser.list(table_action)? }
        }
        _ => match alteration(parser)? {
            Some(change) => Ddl::Alter { target, if_exists, change },
            None => other(parser, target, if_exists)?,
        },
    };
    Ok(ddl(statement, tag))
}

fn other(parser: &mut Parser, target: Target, if_exists: bool) -> Parse<Ddl> {
    let name = target.name.last().to_owned();
    Ok(match target.kind {
        Kind::Sequence if parser.eat_any(&["set logged", "set unlogged"]) => {
            Ddl::AlterSequence { name: target.name, if_exists, options: vec![] }
        }
        Kind::Index if parser.at("alter") => return unsupported("ALTER INDEX ... ALTER COLUMN"),
        _ if parser.at("depends on") || parser.at("no depends on") => {
            return unsupported("DEPENDS ON EXTENSION");
        }
        Kind::Sequence => {
            Ddl::AlterSequence { name: target.name, if_exists, options: object::sequence_options(parser)? }
        }
        Kind::Index if parser.eat_any(&["set", "reset"]) => {
            table::options(parser)?;
            Ddl::AlterTable { target, if_exists, only: false, actions: vec![TableAction::Hint] }
        }
        Kind::Index if parser.eat("attach partition") => {
            Ddl::AttachIndex { parent: target.name, child: parser.name()? }
        }
        Kind::Function | Kind::Procedure | Kind::Routine => {
            Ddl::AlterFunction { target, options: function::options(parser)? }
        }
        Kind::Database => match command::setting_change(parser)? {
            Some((setting, value)) => {
                Ddl::DefaultSetting { role: None, database: Some(name), name: setting, value }
            }
            None => Ddl::AlterDatabase { name, options: object::database_options(parser)? },
        },
        Kind::ResourceGroup if parser.eat("set") => {
            Ddl::ResourceGroup { name, create: false, options: vec![(parser.label()?, parser.value()?)] }
        }
        _ => return Err(parser.unexpected().into()),
    })
}

fn alteration(parser: &mut Parser) -> Parse<Option<Alteration>> {
    Ok(if parser.eat("rename to") {
        Some(Alteration::Rename(parser.identifier()?))
    } else if parser.eat("owner to") {
        Some(Alteration::Owner(access::role_name(parser)?))
    } else if parser.eat("set schema") {
        Some(Alteration::Schema(parser.identifier()?))
    } else {
        None
    })
}

fn table_action(parser: &mut Parser) -> Parse<TableAction> {
    if let Some(change) = alteration(parser)? {
        return Ok(TableAction::Alter(change));
    }
    if let Some(action) = partition::action(parser, 0)? {
        return Ok(TableAction::Partition(action));
    }
    let rules: [(&str, Rule<TableAction>); 14] = [
        ("add", add),
        ("drop", drop),
        ("rename", rename),
        ("alter constraint", |_| unsupported("ALTER CONSTRAINT")),
        ("alter", alter_column),
        ("validate constraint", |parser| Ok(TableAction::ValidateConstraint(parser.identifier()?))),
        ("attach partition", |parser| {
            Ok(TableAction::Attach { table: parser.name()?, bound: partition::bound(parser)? })
        }),
        ("detach partition", detach),
        ("expand table", |_| Ok(TableAction::Expand)),
        ("set", set),
        ("reset", |parser| Ok(TableAction::ResetOptions(parser.tuple(Words::label)?))),
        ("cluster on", |parser| Ok(parser.identifier().map(|_| TableAction::Hint)?)),
        ("replica identity using index", |parser| Ok(parser.identifier().map(|_| TableAction::Hint)?)),
        ("replica identity", |parser| {
            Ok(parser
                .choose(&[("default", ()), ("full", ()), ("nothing", ())])
                .map(|()| TableAction::Hint)
                .ok_or_else(|| parser.unexpected())?)
        }),
    ];
    if let Some(rule) = parser.choose(&rules) {
        return rule(parser);
    }
    // No table has triggers.
    if parser.eat_any(&[
        "enable trigger all",
        "enable trigger user",
        "disable trigger all",
        "disable trigger user",
    ]) {
        return Ok(TableAction::Hint);
    }
    match parser.word() {
        Some(word @ ("enable" | "disable" | "force" | "no" | "inherit" | "of" | "not")) => {
            unsupported(format!("ALTER TABLE ... {}", word.to_uppercase()))
        }
        _ => Err(parser.unexpected().into()),
    }
}

fn add(parser: &mut Parser) -> Parse<TableAction> {
    if table::at_constraint(parser) {
        return table::table_constraint(parser).map(TableAction::AddConstraint);
    }
    parser.eat("column");
    Ok(TableAction::AddColumn {
        if_not_exists: parser.eat("if not exists"),
        column: table::column(parser, true)?,
    })
}

fn drop(parser: &mut Parser) -> Parse<TableAction> {
    let constraint = parser.choose(&[("constraint", true), ("column", false)]).unwrap_or(false);
    let (if_exists, name, cascade) = (parser.eat("if exists"), parser.identifier()?, parser.cascade());
    Ok(if constraint {
        TableAction::DropConstraint { name, if_exists, cascade }
    } else {
        TableAction::DropColumn { name, if_exists, cascade }
    })
}

fn rename(parser: &mut Parser) -> Parse<TableAction> {
    let constraint = parser.choose(&[("constraint", true), ("column", false)]).unwrap_or(false);
    let name = parser.identifier()?;
    parser.need("to")?;
    let to = parser.identifier()?;
    Ok(if constraint {
        TableAction::RenameConstraint { name, to }
    } else {
        TableAction::RenameColumn { name, to }
    })
}

fn detach(parser: &mut Parser) -> Parse<TableAction> {
    let table = parser.name()?;
    parser.eat("concurrently");
    Ok(TableAction::Detach(table))
}

fn set(parser: &mut Parser) -> Parse<TableAction> {
    if parser.eat_any(&["logged", "unlogged", "without cluster", "without oids"])
        || table::tablespace(parser)?
    {
        return Ok(TableAction::Hint);
    }
    if parser.eat("access method") {
        parser.identifier()?;
        if parser.eat("with") {
            table::options(parser)?;
        }
        return Ok(TableAction::Hint);
    }
    if parser.sees(&Token::LParen) {
        return table::options(parser).map(TableAction::SetOptions);
    }
    let options = if parser.eat("with") { table::options(parser)? } else { vec![] };
    let reorganize =
        options.iter().any(|(name, value)| name == "reorganize" && !value.eq_ignore_ascii_case("false"));
    match table::distribution(parser)? {
        None if options.is_empty() => Err(parser.unexpected().into()),
        None if !reorganize => Ok(TableAction::SetOptions(options)),
        distribution => Ok(TableAction::Distribute(distribution)),
    }
}

fn alter_column(parser: &mut Parser) -> Parse<TableAction> {
    parser.eat("column");
    let name = parser.identifier()?;
    if parser.eat_any(&["type", "set data type"]) {
        let ty = types::sql_type(parser)?;
        if parser.eat("collate") {
            crate::bind::check_collation(&parser.name()?)?;
        }
        return Ok(TableAction::Retype {
            name,
            ty,
            using: parser.eat("using").then(|| parser.expression()).transpose()?,
        });
    }
    let change = if parser.eat("set default") {
        ColumnChange::Default(Some(DefaultSyntax::Expression(parser.expression()?)))
    } else if parser.eat("drop default") {
        ColumnChange::Default(None)
    } else if let Some(not_null) = parser.choose(&[("set not null", true), ("drop not null", false)]) {
        ColumnChange::NotNull(not_null)
    } else if parser.eat("drop identity") {
        ColumnChange::DropIdentity { if_exists: parser.eat("if exists") }
    } else if parser.eat("drop expression") {
        ColumnChange::DropExpression { if_exists: parser.eat("if exists") }
    } else if parser.eat("add") {
        match table::default(parser)? {
            identity @ Some(DefaultSyntax::Identity { .. }) => ColumnChange::Default(identity),
            _ => return Err(parser.unexpected().into()),
        }
    } else if column_hint(parser)? {
        return Ok(TableAction::Hint);
    } else {
        identity_changes(parser)?
    };
    Ok(TableAction::AlterColumn { name, change })
}

fn column_hint(parser: &mut Parser) -> Parse<bool> {
    if parser.eat_any(&["set statistics", "set storage", "set compression"]) {
        return Ok(parser.value().map(|_| true)?);
    }
    let listed = parser.peek_nth_token_ref(1).token == Token::LParen && parser.eat_any(&["set", "reset"]);
    if listed || parser.eat("set encoding") { table::options(parser).map(|_| true) } else { Ok(false) }
}

fn identity_changes(parser: &mut Parser) -> Parse<ColumnChange> {
    let (mut always, mut options) = (None, vec![]);
    loop {
        if let Some(choice) =
            parser.choose(&[("set generated always", true), ("set generated by default", false)])
        {
            always = Some(choice);
        } else if parser.at("restart") || parser.eat("set") {
            options.push(object::sequence_option(parser)?.ok_or_else(|| parser.unexpected())?);
        } else if always.is_none() && options.is_empty() {
            return Err(parser.unexpected().into());
        } else {
            return Ok(ColumnChange::Identity { always, options });
        }
    }
}
