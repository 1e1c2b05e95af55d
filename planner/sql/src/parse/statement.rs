//! Chooses a statement's grammar by its first words.

use std::sync::Arc;

use sqlparser::ast::{self, SetExpr};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::syntax::{CreateTableAs, Ddl, Name, NewRelation, Storage, Syntax};
use super::words::Words;
use super::{Parse, Parsed, access, alter, command, copy, object, table, unsupported};
use crate::LockMode;

/// The text that is being parsed, and how many tokens the statement has.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub text: &'a Arc<str>,
    pub tokens: usize,
}

impl Source<'_> {
    /// Applies a rule, and wraps its result as a statement of its own.
    pub fn parsed(
        self,
        parser: &mut Parser,
        rule: impl FnOnce(&mut Parser) -> Parse<Syntax>,
    ) -> Parse<Parsed> {
        let start = parser.offset();
        let syntax = rule(parser)?;
        Ok(Parsed::new(self.text, parser.since(start), syntax, self.tokens))
    }
}

pub fn parsed(parser: &mut Parser, text: &Arc<str>, tokens: usize) -> Parse<Parsed> {
    let source = Source { text, tokens };
    source.parsed(parser, |parser| statement(parser, source))
}

pub fn at_query(parser: &Parser) -> bool {
    parser.sees(&Token::LParen)
        || matches!(
            parser.word(),
            Some("select" | "with" | "values" | "table" | "insert" | "update" | "delete" | "merge")
        )
}

pub fn ddl(ddl: Ddl, tag: &'static str) -> Syntax {
    Syntax::Ddl(Box::new(ddl), tag)
}

pub fn statement(parser: &mut Parser, source: Source) -> Parse<Syntax> {
    if at_query(parser) {
        return query(parser);
    }
    if let Some(syntax) = command::command(parser, source)? {
        return Ok(syntax);
    }
    let Some(word) = parser.word().map(str::to_owned) else { return Err(parser.unexpected().into()) };
    parser.advance_token();
    match word.as_str() {
        "create" => object::create(parser, source.text),
        "alter" => alter::alter(parser),
        "drop" => object::drop(parser),
        "comment" => object::comment(parser),
        "grant" => access::grant(parser, false),
        "revoke" => access::grant(parser, true),
        "reassign" => access::reassign(parser),
        "copy" => copy::copy(parser),
        "call" => Ok(Syntax::Call(parser.expression()?)),
        "truncate" => truncate(parser),
        "refresh" => refresh(parser),
        "reindex" => reindex(parser),
        "lock" => lock(parser),
        "vacuum" => maintain(parser, true),
        "analyze" | "analyse" => maintain(parser, false),
        "listen" | "notify" | "load" | "cluster" | "import" | "security" => unsupported(word.to_uppercase()),
        _ => {
            parser.prev_token();
            Err(parser.unexpected().into())
        }
    }
}

/// A query, or the `CREATE TABLE AS` that `SELECT INTO` means.
pub fn query(parser: &mut Parser) -> Parse<Syntax> {
    let mut query = parser.query()?;
    let Some(into) = first_select(&mut query.tree).and_then(|select| select.into.take()) else {
        return Ok(Syntax::Query(query));
    };
    let name = match into.targets.as_slice() {
        [ast::Expr::Identifier(name)] => Name::of([name].into_iter()),
        [ast::Expr::CompoundIdentifier(parts)] => Name::of(parts.iter()),
        _ => return unsupported("SELECT INTO anything but one table"),
    };
    let storage = Storage { distribution: table::distribution(parser)?, ..Storage::default() };
    let new = NewRelation { name, temporary: into.temporary, if_not_exists: false };
    let create = CreateTableAs { new, materialized: false, columns: vec![], storage, query, with_data: true };
    Ok(ddl(Ddl::CreateTableAs(create), "SELECT INTO"))
}

fn first_select(query: &mut ast::Query) -> Option<&mut ast::Select> {
    let mut body = &mut *query.body;
    loop {
        body = match body {
            SetExpr::Select(select) => return Some(select),
            SetExpr::Query(query) => &mut query.body,
            SetExpr::SetOperation { left, .. } => left,
            _ => return None,
        };
    }
}

/// A table that may have `ONLY` or `*`, in statements that treat partitions alike either way.
fn whole_table(parser: &mut Parser) -> Parse<Name> {
    parser.eat("only");
    let name = parser.name()?;
    let _ = parser.consume_token(&Token::Mul);
    Ok(name)
}

fn truncate(parser: &mut Parser) -> Parse<Syntax> {
    parser.eat("table");
    let tables = parser.list(whole_table)?;
    let restart = parser.choose(&[("restart identity", true), ("continue identity", false)]).unwrap_or(false);
    Ok(ddl(Ddl::Truncate { tables, restart, cascade: parser.cascade() }, "TRUNCATE TABLE"))
}

fn refresh(parser: &mut Parser) -> Parse<Syntax> {
    parser.need("materialized view")?;
    parser.eat("concurrently");
    let name = parser.name()?;
    Ok(ddl(
        Ddl::Refresh { name, with_data: table::with_data(parser).unwrap_or(true) },
        "REFRESH MATERIALIZED VIEW",
    ))
}

fn reindex(parser: &mut Parser) -> Parse<Syntax> {
    command::options(parser)?;
    let kinds = [("index", true), ("table", true), ("schema", false), ("database", false), ("system", false)];
    let is_relation = parser.choose(&kinds).ok_or_else(|| parser.unexpected())?;
    parser.eat("concurrently");
    let name = parser.name()?;
    Ok(ddl(Ddl::Reindex(is_relation.then_some(name)), "REINDEX"))
}

fn lock(parser: &mut Parser) -> Parse<Syntax> {
    parser.eat("table");
    let tables = parser.list(whole_table)?;
    let modes = [
        ("in access share mode", LockMode::AccessShare),
        ("in row share mode", LockMode::RowShare),
        ("in row exclusive mode", LockMode::RowExclusive),
        ("in share update exclusive mode", LockMode::ShareUpdateExclusive),
        ("in share mode", LockMode::Share),
        ("in share row exclusive mode", LockMode::ShareRowExclusive),
        ("in exclusive mode", LockMode::Exclusive),
        ("in access exclusive mode", LockMode::AccessExclusive),
    ];
    let mode = parser.choose(&modes).unwrap_or(LockMode::AccessExclusive);
    Ok(Syntax::Lock { tables, mode, nowait: parser.eat("nowait") })
}

fn maintain(parser: &mut Parser, vacuum: bool) -> Parse<Syntax> {
    let options = command::options(parser)?;
    while parser.eat_any(&["full", "freeze", "verbose", "rootpartition all", "rootpartition", "fullscan"]) {}
    let analyze = !vacuum
        | parser.eat_any(&["analyze", "analyse"])
        | options.iter().any(|(name, on)| name == "analyze" && on != "off");
    let table = |parser: &mut Parser| -> Parse<Name> {
        let name = parser.name()?;
        parser.column_list()?;
        Ok(name)
    };
    let tables = if parser.at_identifier() { parser.list(table)? } else { vec![] };
    Ok(Syntax::Maintain { tables, vacuum, analyze })
}
