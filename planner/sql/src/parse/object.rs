//! The grammar of `CREATE`, `DROP` and `COMMENT`, for objects other than tables, functions and roles.

use damson_types::{Error, SqlState};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::statement::ddl;
use super::syntax::{
    CreateIndex, CreateView, Ddl, IndexElement, Kind, Options, Part, SequenceOption, Syntax, Target,
};
use super::words::Words;
use super::{Parse, Rule, access, function, table, types, unsupported};

/// Each kind's words, with the tags of `DROP` and `ALTER`.
pub const KINDS: &[(&str, (Kind, &str, &str))] = &[
    ("table", (Kind::Table, "DROP TABLE", "ALTER TABLE")),
    ("external table", (Kind::ExternalTable, "DROP EXTERNAL TABLE", "ALTER EXTERNAL TABLE")),
    ("external web table", (Kind::ExternalTable, "DROP EXTERNAL TABLE", "ALTER EXTERNAL TABLE")),
    ("foreign table", (Kind::ExternalTable, "DROP FOREIGN TABLE", "ALTER FOREIGN TABLE")),
    ("view", (Kind::View, "DROP VIEW", "ALTER VIEW")),
    ("materialized view", (Kind::MaterializedView, "DROP MATERIALIZED VIEW", "ALTER MATERIALIZED VIEW")),
    ("index", (Kind::Index, "DROP INDEX", "ALTER INDEX")),
    ("sequence", (Kind::Sequence, "DROP SEQUENCE", "ALTER SEQUENCE")),
    ("function", (Kind::Function, "DROP FUNCTION", "ALTER FUNCTION")),
    ("procedure", (Kind::Procedure, "DROP PROCEDURE", "ALTER PROCEDURE")),
    ("routine", (Kind::Routine, "DROP ROUTINE", "ALTER ROUTINE")),
    ("schema", (Kind::Schema, "DROP SCHEMA", "ALTER SCHEMA")),
    ("database", (Kind::Database, "DROP DATABASE", "ALTER DATABASE")),
    ("role", (Kind::Role, "DROP ROLE", "ALTER ROLE")),
    ("user", (Kind::Role, "DROP ROLE", "ALTER ROLE")),
    ("group", (Kind::Role, "DROP ROLE", "ALTER ROLE")),
    ("resource group", (Kind::ResourceGroup, "DROP RESOURCE GROUP", "ALTER RESOURCE GROUP")),
];

/// The kinds of object that PostgreSQL or Greenplum has, and Damson does not.
const ABSENT_KINDS: &str = "access method,aggregate,cast,collation,constraint trigger,conversion,domain,event trigger,\
    extension,foreign data wrapper,language,large object,operator,policy,procedural language,protocol,\
    publication,recursive view,resource queue,rule,server,statistics,subscription,tablespace,text search,transform,\
    trigger,trusted,type,user mapping for";

/// The error for a statement on a kind of object that no rule knew.
pub fn unknown_kind<T>(parser: &Parser, verb: &str) -> Parse<T> {
    match ABSENT_KINDS.split(',').find(|kind| parser.at(kind)) {
        Some(kind) => unsupported(format!("{verb} {}", kind.to_uppercase())),
        None => Err(parser.unexpected().into()),
    }
}

pub fn create(parser: &mut Parser, text: &str) -> Parse<Syntax> {
    let replace = parser.eat("or replace");
    if let Some(procedure) = parser.choose(&[("function", false), ("procedure", true)]) {
        return function::create(parser, text, replace, procedure);
    }
    parser.eat_any(&["global", "local"]);
    // Every table is logged.
    let temporary =
        parser.choose(&[("temporary", true), ("temp", true), ("unlogged", false)]).unwrap_or(false);
    if parser.eat("view") {
        return view(parser, temporary, replace);
    }
    if replace {
        return unknown_kind(parser, "CREATE");
    }
    if parser.eat("table") {
        return table::create(parser, text, temporary);
    }
    if parser.eat("sequence") {
        let new = table::new_relation(parser, temporary)?;
        return Ok(ddl(Ddl::CreateSequence { new, options: sequence_options(parser)? }, "CREATE SEQUENCE"));
    }
    if temporary || parser.at("user mapping for") {
        return unknown_kind(parser, "CREATE");
    }
    let rules: [(&str, Rule<Syntax>); 13] = [
        ("materialized view", materialized_view),
        ("index", |parser| index(parser, false)),
        ("unique index", |parser| index(parser, true)),
        ("external", |parser| table::create_external(parser, false)),
        ("readable external", |parser| table::create_external(parser, false)),
        ("writable external", |parser| table::create_external(parser, true)),
        ("foreign table", table::create_foreign),
        ("schema", schema),
        ("database", database),
        ("role", |parser| access::create_role(parser, false)),
        ("group", |parser| access::create_role(parser, false)),
        ("user", |parser| access::create_role(parser, true)),
        ("resource group", resource_group),
    ];
    match parser.choose(&rules) {
        Some(rule) => rule(parser),
        None => unknown_kind(parser, "CREATE"),
    }
}

fn view(parser: &mut Parser, temporary: bool, replace: bool) -> Parse<Syntax> {
    let (new, columns) = (table::new_relation(parser, temporary)?, parser.column_list()?);
    let options = if parser.eat("with") { table::options(parser)? } else { vec![] };
    parser.need("as")?;
    let query = parser.query()?;
    if parser.eat_any(&["with check option", "with local check option", "with cascaded check option"]) {
        return unsupported("WITH CHECK OPTION");
    }
    Ok(ddl(Ddl::CreateView(CreateView { new, replace, columns, options, query }), "CREATE VIEW"))
}

fn materialized_view(parser: &mut Parser) -> Parse<Syntax> {
    let new = table::new_relation(parser, false)?;
    Ok(ddl(Ddl::CreateTableAs(table::create_as(parser, new, true)?), "CREATE MATERIALIZED VIEW"))
}

fn index(parser: &mut Parser, unique: bool) -> Parse<Syntax> {
    parser.eat("concurrently");
    let if_not_exists = parser.eat("if not exists");
    let name = (if_not_exists || !parser.at("on")).then(|| parser.identifier()).transpose()?;
    parser.need("on")?;
    let (only, table) = (parser.eat("only"), parser.name()?);
    let method = if parser.eat("using") { parser.identifier()? } else { "btree".into() };
    let keys = parser.tuple(index_element)?;
    let include = if parser.eat("include") { parser.tuple(Words::identifier)? } else { vec![] };
    table::nulls_distinct(parser)?;
    if parser.eat("with") {
        table::options(parser)?;
    }
    table::tablespace(parser)?;
    let predicate = parser.eat("where").then(|| parser.expression()).transpose()?;
    let create = CreateIndex { name, if_not_exists, table, only, unique, method, keys, include, predicate };
    Ok(ddl(Ddl::CreateIndex(create), "CREATE INDEX"))
}

fn index_element(parser: &mut Parser) -> Parse<IndexElement> {
    let expression = parser.expression()?;
    if parser.at_identifier() && !parser.at("nulls") {
        // An operator class: under collation C, all order alike.
        parser.name()?;
    }
    let descending = parser.choose(&[("asc", false), ("desc", true)]).unwrap_or(false);
    let nulls_first = parser.choose(&[("nulls first", true), ("nulls last", false)]).unwrap_or(descending);
    Ok(IndexElement { expression, descending, nulls_first })
}

pub fn sequence_options(parser: &mut Parser) -> Parse<Vec<SequenceOption>> {
    std::iter::from_fn(|| sequence_option(parser).transpose()).collect()
}

pub fn sequence_option(parser: &mut Parser) -> Parse<Option<SequenceOption>> {
    let number = |parser: &mut Parser| -> Parse<i64> {
        let text = parser.try_number().ok_or_else(|| parser.unexpected())?;
        let message = format!("value \"{text}\" is out of range for type bigint");
        Ok(text.parse().map_err(|_| Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message))?)
    };
    let phrases = [
        "as",
        "increment by",
        "increment",
        "minvalue",
        "no minvalue",
        "maxvalue",
        "no maxvalue",
        "start with",
        "start",
        "restart with",
        "restart",
        "cache",
        "cycle",
        "no cycle",
        "owned by none",
        "owned by",
        "sequence name",
    ];
    let Some(phrase) = phrases.into_iter().find(|phrase| parser.eat(phrase)) else { return Ok(None) };
    Ok(Some(match phrase {
        "as" => SequenceOption::Type(types::sql_type(parser)?),
        "increment by" | "increment" => SequenceOption::Increment(number(parser)?),
        "minvalue" => SequenceOption::Min(Some(number(parser)?)),
        "no minvalue" => SequenceOption::Min(None),
        "maxvalue" => SequenceOption::Max(Some(number(parser)?)),
        "no maxvalue" => SequenceOption::Max(None),
        "start with" | "start" => SequenceOption::Start(number(parser)?),
        "restart" if !matches!(parser.peek_token_ref().token, Token::Number(..) | Token::Minus) => {
            SequenceOption::Restart(None)
        }
        "restart with" | "restart" => SequenceOption::Restart(Some(number(parser)?)),
        "cache" => SequenceOption::Cache(number(parser)?),
        "cycle" | "no cycle" => SequenceOption::Cycle(phrase == "cycle"),
        "owned by none" => SequenceOption::OwnedBy(None),
        "owned by" => SequenceOption::OwnedBy(Some(parser.name()?)),
        _ => SequenceOption::Name(parser.name()?),
    }))
}

fn schema(parser: &mut Parser) -> Parse<Syntax> {
    let if_not_exists = parser.eat("if not exists");
    let name = (!parser.at("authorization")).then(|| parser.identifier()).transpose()?;
    let owner = parser.eat("authorization").then(|| access::role_name(parser)).transpose()?;
    if parser.at("create") || parser.at("grant") {
        return unsupported("CREATE SCHEMA with the schema's objects");
    }
    Ok(ddl(Ddl::CreateSchema { name, owner, if_not_exists }, "CREATE SCHEMA"))
}

fn database(parser: &mut Parser) -> Parse<Syntax> {
    Ok(ddl(
        Ddl::CreateDatabase { name: parser.identifier()?, options: database_options(parser)? },
        "CREATE DATABASE",
    ))
}

pub fn database_options(parser: &mut Parser) -> Parse<Options> {
    parser.eat("with");
    let mut options = vec![];
    while !parser.sees(&Token::EOF) {
        let name = if parser.eat("connection limit") { "connection_limit".into() } else { parser.label()? };
        let _ = parser.consume_token(&Token::Eq);
        options.push((name, parser.value()?));
    }
    Ok(options)
}

fn resource_group(parser: &mut Parser) -> Parse<Syntax> {
    let name = parser.identifier()?;
    parser.need("with")?;
    Ok(ddl(
        Ddl::ResourceGroup { name, create: true, options: table::options(parser)? },
        "CREATE RESOURCE GROUP",
    ))
}

pub fn target(parser: &mut Parser, kind: Kind) -> Parse<Target> {
    let name = parser.name()?;
    let routine =
        matches!(kind, Kind::Function | Kind::Procedure | Kind::Routine) && parser.sees(&Token::LParen);
    Ok(Target { kind, name, signature: routine.then(|| function::signature(parser)).transpose()? })
}

pub fn drop(parser: &mut Parser) -> Parse<Syntax> {
    if parser.eat("owned by") {
        let roles = parser.list(access::role_name)?;
        return Ok(ddl(Ddl::DropOwned { roles, cascade: parser.cascade() }, "DROP OWNED"));
    }
    let Some((kind, tag, _)) = parser.choose(KINDS) else { return unknown_kind(parser, "DROP") };
    if kind == Kind::Index {
        parser.eat("concurrently");
    }
    let if_exists = parser.eat("if exists");
    let targets = parser.list(|parser| target(parser, kind))?;
    if kind == Kind::Database && (parser.at("with") || parser.sees(&Token::LParen)) {
        return unsupported("DROP DATABASE with FORCE");
    }
    Ok(ddl(Ddl::Drop { targets, if_exists, cascade: parser.cascade() }, tag))
}

pub fn comment(parser: &mut Parser) -> Parse<Syntax> {
    parser.need("on")?;
    let (target, part) = if parser.eat("column") {
        let name = parser.name()?;
        let unqualified = || Error::new(SqlState::SYNTAX_ERROR, "column name must be qualified");
        let (name, column) = name.split_last().ok_or_else(unqualified)?;
        (Target { kind: Kind::Table, name, signature: None }, Some(Part::Column(column.into())))
    } else if parser.eat("constraint") {
        let constraint = parser.identifier()?;
        parser.need("on")?;
        (target(parser, Kind::Table)?, Some(Part::Constraint(constraint)))
    } else {
        let Some((kind, ..)) = parser.choose(KINDS) else { return unknown_kind(parser, "COMMENT ON") };
        (target(parser, kind)?, None)
    };
    parser.need("is")?;
    let text = if parser.eat("null") { None } else { Some(parser.string()?).filter(|text| !text.is_empty()) };
    Ok(ddl(Ddl::Comment { target, part, text }, "COMMENT"))
}
