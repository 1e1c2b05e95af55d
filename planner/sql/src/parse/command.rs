//! The grammar of the statements that act on the session.

use damson_catalog::quote_identifier;
use damson_types::{Error, SqlState};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::statement::{self, Source};
use super::syntax::{Options, Syntax};
use super::words::Words;
use super::{Parse, types, unsupported};
use crate::{Command, Direction, Discard, ExplainOptions, Isolation, TransactionModes};

type Rule = fn(&mut Parser, Source) -> Parse<(Command, &'static str)>;

const RULES: &[(&str, Rule)] = &[
    ("begin", |parser, _| Ok((Command::Begin(transaction_modes(noise(parser))?), "BEGIN"))),
    ("commit prepared", |_, _| unsupported("COMMIT PREPARED")),
    ("commit", |parser, _| Ok((Command::Commit { chain: chain(parser) }, "COMMIT"))),
    ("end", |parser, _| Ok((Command::Commit { chain: chain(parser) }, "COMMIT"))),
    ("start transaction", |parser, _| Ok((Command::Begin(transaction_modes(parser)?), "START TRANSACTION"))),
    ("rollback prepared", |_, _| unsupported("ROLLBACK PREPARED")),
    ("rollback", |parser, _| Ok((rollback(parser)?, "ROLLBACK"))),
    ("abort", |parser, _| Ok((rollback(parser)?, "ROLLBACK"))),
    ("savepoint", |parser, _| Ok((Command::Savepoint(parser.identifier()?), "SAVEPOINT"))),
    ("release", |parser, _| Ok((Command::Release(savepoint(parser)?), "RELEASE"))),
    ("set constraints", set_constraints),
    ("set", |parser, _| Ok((set(parser)?, "SET"))),
    ("reset", |parser, _| Ok((Command::Reset(setting_or_all(parser)?), "RESET"))),
    ("show", |parser, _| Ok((Command::Show(setting_or_all(parser)?), "SHOW"))),
    ("alter system", alter_system),
    ("explain", explain),
    ("prepare transaction", |_, _| unsupported("PREPARE TRANSACTION")),
    ("prepare", prepare),
    ("execute", execute),
    ("deallocate", deallocate),
    ("declare", declare),
    ("fetch", |parser, _| Ok((fetch(parser, false)?, "FETCH"))),
    ("move", |parser, _| Ok((fetch(parser, true)?, "MOVE"))),
    ("close all", |_, _| Ok((Command::Close(None), "CLOSE CURSOR ALL"))),
    ("close", |parser, _| Ok((Command::Close(Some(parser.identifier()?)), "CLOSE CURSOR"))),
    ("discard all", |_, _| Ok((Command::Discard(Discard::All), "DISCARD ALL"))),
    ("discard plans", |_, _| Ok((Command::Discard(Discard::Plans), "DISCARD PLANS"))),
    ("discard sequences", |_, _| Ok((Command::Discard(Discard::Sequences), "DISCARD SEQUENCES"))),
    ("discard temp", |_, _| Ok((Command::Discard(Discard::Temporary), "DISCARD TEMP"))),
    ("discard temporary", |_, _| Ok((Command::Discard(Discard::Temporary), "DISCARD TEMP"))),
    ("do", anonymous_block),
    ("checkpoint", |_, _| Ok((Command::Nothing, "CHECKPOINT"))),
    ("unlisten", unlisten),
    // Greenplum's dumps start with these two, about the language that is built in.
    ("create extension if not exists plpgsql", |parser, _| {
        parser.eat("with schema pg_catalog");
        Ok((Command::Nothing, "CREATE EXTENSION"))
    }),
    ("comment on extension plpgsql is", |parser, _| {
        Ok(parser.string().map(|_| (Command::Nothing, "COMMENT"))?)
    }),
];

pub fn command(parser: &mut Parser, source: Source) -> Parse<Option<Syntax>> {
    let parsed = parser.choose(RULES).map(|rule| rule(parser, source)).transpose()?;
    Ok(parsed.map(|(command, tag)| Syntax::Command(command, tag)))
}

fn noise<'a, 'b>(parser: &'a mut Parser<'b>) -> &'a mut Parser<'b> {
    parser.eat_any(&["work", "transaction"]);
    parser
}

fn chain(parser: &mut Parser) -> bool {
    noise(parser).choose(&[("and chain", true), ("and no chain", false)]).unwrap_or(false)
}

fn savepoint(parser: &mut Parser) -> Parse<String> {
    if parser.peek_nth_token_ref(1).token != Token::EOF {
        parser.eat("savepoint");
    }
    Ok(parser.identifier()?)
}

fn rollback(parser: &mut Parser) -> Parse<Command> {
    Ok(if noise(parser).eat("to") {
        Command::RollbackTo(savepoint(parser)?)
    } else {
        Command::Rollback { chain: chain(parser) }
    })
}

fn transaction_modes(parser: &mut Parser) -> Parse<TransactionModes> {
    let levels = [
        ("read uncommitted", Isolation::ReadUncommitted),
        ("read committed", Isolation::ReadCommitted),
        ("repeatable read", Isolation::RepeatableRead),
        ("serializable", Isolation::Serializable),
    ];
    let mut modes = TransactionModes::default();
    loop {
        if parser.eat("isolation level") {
            modes.isolation = Some(parser.choose(&levels).ok_or_else(|| parser.unexpected())?);
        } else if let Some(read_only) = parser.choose(&[("read only", true), ("read write", false)]) {
            modes.read_only = Some(read_only);
        } else if !parser.eat_any(&["deferrable", "not deferrable"]) {
            return Ok(modes);
        }
        let _ = parser.consume_token(&Token::Comma);
    }
}

fn set(parser: &mut Parser) -> Parse<Command> {
    if parser.eat("session characteristics as transaction") {
        return Ok(Command::SetTransaction { modes: transaction_modes(parser)?, session: true });
    }
    let local = parser.eat("local");
    if !parser.at("session authorization") {
        parser.eat("session");
    }
    if parser.eat("transaction snapshot") {
        return Ok(Command::Set {
            name: "transaction_snapshot".into(),
            value: Some(parser.string()?),
            local: true,
        });
    }
    if parser.eat("transaction") {
        return Ok(Command::SetTransaction { modes: transaction_modes(parser)?, session: false });
    }
    let (name, value) = assignment(parser)?;
    Ok(Command::Set { name, value, local })
}

const SPECIAL_SETTINGS: &[(&str, &str)] = &[
    ("time zone", "timezone"),
    ("session authorization", "session_authorization"),
    ("transaction isolation level", "transaction_isolation"),
    ("schema", "search_path"),
    ("names", "client_encoding"),
    ("role", "role"),
];

fn setting_name(parser: &mut Parser) -> Parse<String> {
    let mut name = parser.label()?;
    while parser.consume_token(&Token::Period) {
        name = format!("{name}.{}", parser.label()?);
    }
    Ok(name.to_lowercase())
}

pub fn setting_or_all(parser: &mut Parser) -> Parse<Option<String>> {
    if parser.eat("all") {
        return Ok(None);
    }
    parser.choose(SPECIAL_SETTINGS).map_or_else(|| setting_name(parser), |name| Ok(name.into())).map(Some)
}

/// What follows `SET`: a name, and a value unless it is the default.
pub fn assignment(parser: &mut Parser) -> Parse<(String, Option<String>)> {
    let special = parser.choose(SPECIAL_SETTINGS);
    let name = special.map_or_else(|| setting_name(parser), |name| Ok(name.into()))?;
    if !(parser.eat("to") || parser.consume_token(&Token::Eq) || special.is_some()) {
        return Err(parser.unexpected().into());
    }
    if parser.eat("default") || (name == "timezone" && parser.eat("local")) {
        return Ok((name, None));
    }
    if name == "timezone" && parser.eat("interval") {
        return Ok((name, Some(zone_of_interval(parser)?)));
    }
    let mut values = parser.list(Words::value)?;
    if name == "search_path" {
        values.iter_mut().for_each(|schema| *schema = quote_identifier(schema));
    }
    Ok((name, Some(values.join(", "))))
}

/// An interval counts east of Greenwich, as a plain number of hours does.
fn zone_of_interval(parser: &mut Parser) -> Parse<String> {
    let text = parser.string()?;
    let (first, last) = types::interval_fields(parser)?.unwrap_or(("hour", Some("minute")));
    let interval = damson_types::text::parse_interval_fields(&text, first, last)?;
    Ok((interval.micros as f64 / 3.6e9).to_string())
}

/// No constraint is deferrable, so all are already immediate.
fn set_constraints(parser: &mut Parser, _: Source) -> Parse<(Command, &'static str)> {
    if !parser.eat("all") {
        return unsupported("SET CONSTRAINTS with names");
    }
    parser.choose(&[("deferred", ()), ("immediate", ())]).ok_or_else(|| parser.unexpected())?;
    Ok((Command::Nothing, "SET CONSTRAINTS"))
}

/// `SET name = value`, `RESET name` or `RESET ALL`, if that comes next.
pub fn setting_change(parser: &mut Parser) -> Parse<Option<(Option<String>, Option<String>)>> {
    Ok(match parser.choose(&[("set", true), ("reset", false)]) {
        Some(true) => Some(assignment(parser).map(|(name, value)| (Some(name), value))?),
        Some(false) => Some((setting_or_all(parser)?, None)),
        None => None,
    })
}

fn alter_system(parser: &mut Parser, _: Source) -> Parse<(Command, &'static str)> {
    let (name, value) = setting_change(parser)?.ok_or_else(|| parser.unexpected())?;
    Ok((Command::AlterSystem { name, value }, "ALTER SYSTEM"))
}

/// `(name [value], ...)`, if that comes next. Booleans become `on` and `off`.
pub fn options(parser: &mut Parser) -> Parse<Options> {
    let mut inner = (1..).map(|ahead| &parser.peek_nth_token_ref(ahead).token);
    let first = inner.next().and_then(super::tokens::bare_word);
    if !parser.sees(&Token::LParen) || matches!(first, None | Some("select" | "with" | "values" | "table")) {
        return Ok(vec![]);
    }
    parser.tuple(|parser| {
        let name = parser.label()?;
        let absent = parser.sees(&Token::Comma) || parser.sees(&Token::RParen);
        let value = if absent { "on".into() } else { parser.value()?.to_lowercase() };
        let value = match value.as_str() {
            "true" | "1" => "on".into(),
            "false" | "0" => "off".into(),
            _ => value,
        };
        Ok((name, value))
    })
}

fn explain(parser: &mut Parser, source: Source) -> Parse<(Command, &'static str)> {
    let mut list = options(parser)?;
    for name in ["analyze", "analyse", "verbose"] {
        list.extend(parser.eat(name).then(|| (name.to_owned(), "on".to_owned())));
    }
    let mut options = ExplainOptions {
        analyze: false,
        verbose: false,
        costs: true,
        timing: true,
        summary: false,
        json: false,
    };
    let mut summary = None;
    for (name, value) in &list {
        let on = value == "on";
        match (name.as_str(), value.as_str()) {
            ("format", "text" | "json") => options.json = value == "json",
            ("format", _) => return unsupported(format!("EXPLAIN format \"{value}\"")),
            ("analyze" | "analyse", "on" | "off") => options.analyze = on,
            ("verbose", "on" | "off") => options.verbose = on,
            ("costs", "on" | "off") => options.costs = on,
            ("timing", "on" | "off") => options.timing = on,
            ("summary", "on" | "off") => summary = Some(on),
            ("buffers" | "wal" | "settings", "on" | "off") => {}
            _ => {
                return Err(Error::new(
                    SqlState::SYNTAX_ERROR,
                    format!("unrecognized EXPLAIN option \"{name} {value}\""),
                )
                .into());
            }
        }
    }
    options.summary = summary.unwrap_or(options.analyze);
    if !(statement::at_query(parser)
        || ["create", "execute", "declare", "refresh"].iter().any(|word| parser.at(word)))
    {
        return Err(parser.unexpected().into());
    }
    let statement = source.parsed(parser, |parser| statement::statement(parser, source))?;
    Ok((Command::Explain { options, statement }, "EXPLAIN"))
}

fn prepare(parser: &mut Parser, source: Source) -> Parse<(Command, &'static str)> {
    let name = parser.identifier()?;
    let parameters = if parser.sees(&Token::LParen) { parser.tuple(types::sql_type)? } else { vec![] };
    parser.need("as")?;
    Ok((
        Command::Prepare { name, parameters, statement: source.parsed(parser, statement::query)? },
        "PREPARE",
    ))
}

fn execute(parser: &mut Parser, source: Source) -> Parse<(Command, &'static str)> {
    let name = parser.identifier()?;
    let row = |parser: &mut Parser| Ok(Syntax::Row(parser.tuple(Parser::parse_expr)?));
    let arguments = parser.sees(&Token::LParen).then(|| source.parsed(parser, row)).transpose()?;
    Ok((Command::Execute { name, arguments }, "EXECUTE"))
}

fn deallocate(parser: &mut Parser, _: Source) -> Parse<(Command, &'static str)> {
    parser.eat("prepare");
    if parser.eat("all") {
        return Ok((Command::Deallocate(None), "DEALLOCATE ALL"));
    }
    Ok((Command::Deallocate(Some(parser.identifier()?)), "DEALLOCATE"))
}

fn declare(parser: &mut Parser, source: Source) -> Parse<(Command, &'static str)> {
    let name = parser.identifier()?;
    let (mut binary, mut scroll) = (false, false);
    while !parser.eat("cursor") {
        if parser.eat("binary") {
            binary = true;
        } else if parser.eat("scroll") {
            scroll = true;
        } else if !parser.eat_any(&["no scroll", "insensitive", "asensitive"]) {
            return Err(parser.unexpected().into());
        }
    }
    let hold = parser.choose(&[("with hold", true), ("without hold", false)]).unwrap_or(false);
    parser.need("for")?;
    let query = source.parsed(parser, statement::query)?;
    if query.tag() != "SELECT" {
        return Err(Error::new(SqlState::SYNTAX_ERROR, "a cursor must be for a SELECT").into());
    }
    Ok((Command::Declare { name, query, binary, hold, scroll }, "DECLARE CURSOR"))
}

fn fetch(parser: &mut Parser, skip: bool) -> Parse<Command> {
    let fixed = [
        ("next", Direction::Forward(Some(1))),
        ("prior", Direction::Backward(Some(1))),
        ("first", Direction::Absolute(1)),
        ("last", Direction::Absolute(-1)),
        ("all", Direction::Forward(None)),
        ("forward all", Direction::Forward(None)),
        ("backward all", Direction::Backward(None)),
    ];
    let direction = if let Some(direction) = parser.choose(&fixed) {
        direction
    } else if parser.eat("absolute") {
        Direction::Absolute(parser.integer()?)
    } else if parser.eat("relative") {
        Direction::Relative(parser.integer()?)
    } else {
        let backward = parser.choose(&[("forward", false), ("backward", true)]).unwrap_or(false);
        let count: i64 =
            if matches!(parser.peek_token_ref().token, Token::Word(_)) { 1 } else { parser.integer()? };
        let rows = Some(count.unsigned_abs());
        if backward != (count < 0) { Direction::Backward(rows) } else { Direction::Forward(rows) }
    };
    parser.eat_any(&["from", "in"]);
    Ok(Command::Fetch { cursor: parser.identifier()?, direction, skip })
}

fn anonymous_block(parser: &mut Parser, _: Source) -> Parse<(Command, &'static str)> {
    let language = |parser: &mut Parser| match parser.eat("language").then(|| parser.value()).transpose()? {
        Some(language) if !language.eq_ignore_ascii_case("plpgsql") => {
            unsupported(format!("DO in language \"{language}\""))
        }
        _ => Ok(()),
    };
    language(parser)?;
    let body = parser.string()?;
    language(parser)?;
    Ok((Command::Do(body), "DO"))
}

/// No session ever listens.
fn unlisten(parser: &mut Parser, _: Source) -> Parse<(Command, &'static str)> {
    if !parser.consume_token(&Token::Mul) {
        parser.identifier()?;
    }
    Ok((Command::Nothing, "UNLISTEN"))
}
