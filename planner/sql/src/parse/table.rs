//! The grammar of `CREATE TABLE`: columns, constraints, storage and distribution.

use damson_catalog::OnCommit;
use damson_types::{Error, SqlState, Type};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::statement::ddl;
use super::syntax::{
    ColumnDefinition, Constraint, CreateTable, CreateTableAs, Ddl, DefaultSyntax, Distribution, Including,
    NewRelation, Options, Rule, Storage, Syntax, TableElement,
};
use super::tokens::bare_word;
use super::words::Words;
use super::{Parse, copy, object, partition, types, unsupported};

pub fn new_relation(parser: &mut Parser, temporary: bool) -> Parse<NewRelation> {
    Ok(NewRelation { if_not_exists: parser.eat("if not exists"), name: parser.name()?, temporary })
}

pub fn create(parser: &mut Parser, text: &str, temporary: bool) -> Parse<Syntax> {
    let new = new_relation(parser, temporary)?;
    let (mut elements, mut partition_of) = (vec![], None);
    if parser.eat("partition of") {
        let parent = parser.name()?;
        if parser.sees(&Token::LParen) {
            elements = parser.tuple(|parser| element(parser, false))?;
        }
        partition_of = Some((parent, partition::bound(parser)?));
    } else if parser.at("of") {
        return unsupported("a typed table");
    } else if !parser.sees(&Token::LParen) || at_bare_names(parser) {
        return Ok(ddl(Ddl::CreateTableAs(create_as(parser, new, false)?), "CREATE TABLE AS"));
    } else {
        elements = parser.tuple0(|parser| element(parser, true))?;
    }
    if parser.at("inherits") {
        return unsupported("table inheritance");
    }
    let (mut storage, mut partition_by) = (Storage::default(), None);
    storage_clauses(parser, &mut storage)?;
    if parser.eat("partition by") {
        partition_by = Some(partition::partition_by(parser, text)?);
        storage_clauses(parser, &mut storage)?;
    }
    let create = CreateTable { new, elements, partition_of, partition_by, external: None, storage };
    Ok(ddl(Ddl::CreateTable(create), "CREATE TABLE"))
}

/// Whether the parenthesis holds names without types.
fn at_bare_names(parser: &Parser) -> bool {
    matches!(parser.peek_nth_token_ref(1).token, Token::Word(_))
        && matches!(parser.peek_nth_token_ref(2).token, Token::Comma | Token::RParen)
}

pub fn create_external(parser: &mut Parser, writable: bool) -> Parse<Syntax> {
    parser.eat("web");
    let temporary = parser.eat_any(&["temp", "temporary"]);
    parser.need("table")?;
    let new = new_relation(parser, temporary)?;
    let elements = parser.tuple(|parser| element(parser, true))?;
    let external = Some(copy::external(parser, writable)?);
    let storage = Storage { distribution: distribution(parser)?, ..Storage::default() };
    let create = CreateTable { new, elements, partition_of: None, partition_by: None, external, storage };
    Ok(ddl(Ddl::CreateTable(create), "CREATE EXTERNAL TABLE"))
}

/// Greenplum 7's other spelling of an external table.
pub fn create_foreign(parser: &mut Parser) -> Parse<Syntax> {
    let (new, elements) = (new_relation(parser, false)?, parser.tuple(|parser| element(parser, true))?);
    if !parser.eat("server gp_exttable_server") {
        return unsupported("a foreign table on a server other than gp_exttable_server");
    }
    let external = Some(copy::foreign_options(parser)?);
    let storage = Storage { distribution: distribution(parser)?, ..Storage::default() };
    let create = CreateTable { new, elements, partition_of: None, partition_by: None, external, storage };
    Ok(ddl(Ddl::CreateTable(create), "CREATE FOREIGN TABLE"))
}

pub fn create_as(parser: &mut Parser, new: NewRelation, materialized: bool) -> Parse<CreateTableAs> {
    let (columns, mut storage) = (parser.column_list()?, Storage::default());
    storage_clauses(parser, &mut storage)?;
    parser.need("as")?;
    if parser.at("execute") {
        return unsupported("CREATE TABLE AS EXECUTE");
    }
    let query = parser.query()?;
    let mut data = with_data(parser);
    storage.distribution = distribution(parser)?.or(storage.distribution);
    data = data.or_else(|| with_data(parser));
    Ok(CreateTableAs { new, materialized, columns, storage, query, with_data: data.unwrap_or(true) })
}

pub fn with_data(parser: &mut Parser) -> Option<bool> {
    parser.choose(&[("with data", true), ("with no data", false)])
}

fn storage_clauses(parser: &mut Parser, storage: &mut Storage) -> Parse<()> {
    let on_commit = [
        ("on commit preserve rows", OnCommit::PreserveRows),
        ("on commit delete rows", OnCommit::DeleteRows),
        ("on commit drop", OnCommit::Drop),
    ];
    loop {
        if parser.eat("using") {
            let method = parser.identifier()?;
            if !["heap", "ao_row", "ao_column", "pax"].contains(&method.as_str()) {
                let message = format!("access method \"{method}\" does not exist");
                return Err(Error::new(SqlState::UNDEFINED_OBJECT, message).into());
            }
        } else if parser.eat("with") {
            for (name, value) in options(parser)? {
                match name.as_str() {
                    // As `pg_dump` writes it.
                    "distributed" => {
                        storage.distribution = super::fragment(&value, placement)?.clone().into()
                    }
                    _ => storage.options.push((name, value)),
                }
            }
        } else if let Some(action) = parser.choose(&on_commit) {
            storage.on_commit = Some(action);
        } else if storage.distribution.is_none() && parser.at("distributed") {
            storage.distribution = distribution(parser)?;
        } else if !(parser.eat("without oids") || tablespace(parser)?) {
            return Ok(());
        }
    }
}

/// Each segment has one place for its data, which is the default tablespace.
pub fn tablespace(parser: &mut Parser) -> Parse<bool> {
    let given = parser.eat("tablespace");
    if given && parser.identifier()? != "pg_default" {
        return unsupported("a tablespace other than pg_default");
    }
    Ok(given)
}

/// `(name [= value], ...)`.
pub fn options(parser: &mut Parser) -> Parse<Options> {
    parser.tuple(|parser| {
        let mut name = parser.label()?;
        if parser.consume_token(&Token::Period) {
            name = format!("{name}.{}", parser.label()?);
        }
        Ok((name, if parser.consume_token(&Token::Eq) { parser.value()? } else { "true".into() }))
    })
}

pub fn distribution(parser: &mut Parser) -> Parse<Option<Distribution>> {
    parser.eat("distributed").then(|| placement(parser)).transpose()
}

fn placement(parser: &mut Parser) -> Parse<Distribution> {
    if let Some(simple) =
        parser.choose(&[("randomly", Distribution::Randomly), ("replicated", Distribution::Replicated)])
    {
        return Ok(simple);
    }
    parser.need("by")?;
    Ok(Distribution::By(parser.tuple(key_column)?))
}

/// A column, and perhaps an operator class, which cannot change what is equal.
pub fn key_column(parser: &mut Parser) -> Parse<String> {
    let name = parser.identifier()?;
    if parser.at_identifier() {
        parser.name()?;
    }
    Ok(name)
}

fn element(parser: &mut Parser, typed: bool) -> Parse<TableElement> {
    if parser.eat("like") {
        return Ok(TableElement::Like { source: parser.name()?, including: including(parser)? });
    }
    if parser.eat("column") {
        parser.identifier()?;
        parser.need("encoding")?;
        options(parser)?;
        return Ok(TableElement::Hint);
    }
    if parser.eat("default column encoding") {
        options(parser)?;
        return Ok(TableElement::Hint);
    }
    if at_constraint(parser) {
        table_constraint(parser).map(TableElement::Constraint)
    } else {
        column(parser, typed).map(TableElement::Column)
    }
}

fn including(parser: &mut Parser) -> Parse<Including> {
    let mut including = Including::default();
    while let Some(on) = parser.choose(&[("including", true), ("excluding", false)]) {
        let Including { defaults, constraints, indexes, identity, generated, comments, storage } =
            &mut including;
        let flags = [
            ("defaults", defaults),
            ("constraints", constraints),
            ("indexes", indexes),
            ("identity", identity),
            ("generated", generated),
            ("comments", comments),
            ("storage", storage),
        ];
        if parser.eat("all") {
            flags.into_iter().for_each(|(_, flag)| *flag = on);
        } else if let Some((_, flag)) = flags.into_iter().find(|(word, _)| parser.eat(word)) {
            *flag = on;
        } else if !parser.eat_any(&["statistics", "compression"]) {
            return Err(parser.unexpected().into());
        }
    }
    Ok(including)
}

pub fn at_constraint(parser: &Parser) -> bool {
    let second = &parser.peek_nth_token_ref(1).token;
    match parser.word() {
        Some("constraint" | "check" | "unique" | "primary" | "foreign") => true,
        Some("exclude") => *second == Token::LParen || bare_word(second) == Some("using"),
        _ => false,
    }
}

pub fn column(parser: &mut Parser, typed: bool) -> Parse<ColumnDefinition> {
    let serials = [
        ("smallserial", Type::Int2),
        ("serial2", Type::Int2),
        ("serial", Type::Int4),
        ("serial4", Type::Int4),
        ("bigserial", Type::Int8),
        ("serial8", Type::Int8),
    ];
    let mut column = ColumnDefinition {
        name: parser.identifier()?,
        ty: None,
        not_null: false,
        default: None,
        constraints: vec![],
    };
    if !typed {
        parser.eat("with options");
    } else if let Some(ty) = parser.choose(&serials) {
        (column.ty, column.default) = (Some(ty), Some(DefaultSyntax::Serial));
    } else {
        column.ty = Some(types::sql_type(parser)?);
    }
    let mut nullable = false;
    while column_clause(parser, &mut column, &mut nullable)? {}
    column.not_null |= matches!(column.default, Some(DefaultSyntax::Serial | DefaultSyntax::Identity { .. }));
    if nullable && column.not_null {
        let message = format!("conflicting NULL/NOT NULL declarations for column \"{}\"", column.name);
        return Err(Error::new(SqlState::SYNTAX_ERROR, message).into());
    }
    Ok(column)
}

fn column_clause(parser: &mut Parser, column: &mut ColumnDefinition, nullable: &mut bool) -> Parse<bool> {
    let name = parser.eat("constraint").then(|| parser.identifier()).transpose()?;
    if parser.eat("not null") {
        column.not_null = true;
    } else if parser.eat("null") {
        *nullable = true;
    } else if let Some(default) = default(parser)? {
        if column.default.replace(default).is_some() {
            let message = format!("multiple default values specified for column \"{}\"", column.name);
            return Err(Error::new(SqlState::SYNTAX_ERROR, message).into());
        }
    } else if let Some(rule) = rule(parser, Some(&column.name))? {
        column.constraints.push(constraint_attributes(parser, name, rule)?);
    } else if parser.eat("collate") {
        crate::bind::check_collation(&parser.name()?)?;
    } else if parser.eat("encoding") {
        options(parser)?;
    } else if parser.eat("compression") {
        parser.label()?;
    } else {
        return if name.is_some() { Err(parser.unexpected().into()) } else { Ok(false) };
    }
    Ok(true)
}

/// `DEFAULT` or `GENERATED`, if that comes next.
pub fn default(parser: &mut Parser) -> Parse<Option<DefaultSyntax>> {
    if parser.eat("default") {
        return Ok(Some(DefaultSyntax::Expression(parser.expression()?)));
    }
    let Some(always) = parser.choose(&[("generated always as", true), ("generated by default as", false)])
    else {
        return Ok(None);
    };
    if parser.eat("identity") {
        let options =
            if parser.sees(&Token::LParen) { parser.enclosed(object::sequence_options)? } else { vec![] };
        return Ok(Some(DefaultSyntax::Identity { always, options }));
    }
    let expression = parser.enclosed(Words::expression)?;
    parser.need("stored")?;
    Ok(Some(DefaultSyntax::Generated(expression)))
}

pub fn table_constraint(parser: &mut Parser) -> Parse<Constraint> {
    let name = parser.eat("constraint").then(|| parser.identifier()).transpose()?;
    if parser.at("exclude") {
        return unsupported("an exclusion constraint");
    }
    let rule = rule(parser, None)?.ok_or_else(|| parser.unexpected())?;
    constraint_attributes(parser, name, rule)
}

fn rule(parser: &mut Parser, column: Option<&str>) -> Parse<Option<Rule>> {
    let columns = |parser: &mut Parser| match column {
        Some(column) => Ok(vec![column.to_owned()]),
        None => parser.tuple(Words::identifier),
    };
    if parser.eat("check") {
        return Ok(Some(Rule::Check(parser.enclosed(Words::expression)?)));
    }
    if let Some(primary) = parser.choose(&[("primary key", true), ("unique", false)]) {
        nulls_distinct(parser)?;
        if column.is_none() && parser.eat("using index") {
            return Ok(Some(Rule::UsingIndex { index: parser.identifier()?, primary }));
        }
        let columns = columns(parser)?;
        let include = if parser.eat("include") { parser.tuple(Words::identifier)? } else { vec![] };
        if parser.eat("with") {
            options(parser)?;
        }
        if parser.eat("using index") {
            tablespace(parser)?;
        }
        return Ok(Some(Rule::Unique { columns, include, primary }));
    }
    if !(if column.is_some() { parser.at("references") } else { parser.eat("foreign key") }) {
        return Ok(None);
    }
    let columns = columns(parser)?;
    parser.need("references")?;
    let (table, referenced) = (parser.name()?, parser.column_list()?);
    parser.eat_any(&["match full", "match simple"]);
    let actions =
        [("no action", 'a'), ("restrict", 'r'), ("cascade", 'c'), ("set null", 'n'), ("set default", 'd')];
    let (mut on_update, mut on_delete) = ('a', 'a');
    while let Some(update) = parser.choose(&[("on update", true), ("on delete", false)]) {
        *(if update { &mut on_update } else { &mut on_delete }) =
            parser.choose(&actions).ok_or_else(|| parser.unexpected())?;
        if parser.sees(&Token::LParen) {
            return unsupported("a list of columns in a foreign key's action");
        }
    }
    Ok(Some(Rule::ForeignKey { columns, table, referenced, on_update, on_delete }))
}

pub fn nulls_distinct(parser: &mut Parser) -> Parse<()> {
    parser.eat("nulls distinct");
    if parser.at("nulls not distinct") { unsupported("NULLS NOT DISTINCT") } else { Ok(()) }
}

fn constraint_attributes(parser: &mut Parser, name: Option<String>, rule: Rule) -> Parse<Constraint> {
    let mut validate = true;
    loop {
        if parser.eat_any(&["deferrable", "initially deferred"]) {
            if !matches!(rule, Rule::ForeignKey { .. }) {
                return unsupported("a deferrable constraint");
            }
        } else if parser.at("no inherit") {
            return unsupported("a NO INHERIT constraint");
        } else if parser.eat("not valid") {
            validate = false;
        } else if !parser.eat_any(&["not deferrable", "initially immediate"]) {
            return Ok(Constraint { name, rule, validate });
        }
    }
}
