//! The grammar of `CREATE FUNCTION` and `CREATE PROCEDURE`.

use damson_catalog::{ArgumentMode, Volatility};
use damson_types::{SqlState, Type};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::statement::ddl;
use super::syntax::{Argument, CreateFunction, Ddl, FunctionOption, Syntax, TypeReference};
use super::words::Words;
use super::{Fault, Parse, command, types, unsupported};

pub fn create(parser: &mut Parser, text: &str, replace: bool, procedure: bool) -> Parse<Syntax> {
    let (name, mut arguments) = (parser.name()?, parser.tuple0(argument)?);
    let (mut returns, mut returns_set) = (None, false);
    if parser.eat("returns table") {
        returns_set = true;
        let column = |parser: &mut Parser| -> Parse<Argument> {
            Ok(Argument {
                name: Some(parser.identifier()?),
                mode: ArgumentMode::Table,
                ty: type_reference(parser)?,
                default: None,
            })
        };
        arguments.extend(parser.tuple(column)?);
    } else if !parser.at("returns null") && parser.eat("returns") {
        returns_set = parser.eat("setof");
        returns = Some(type_reference(parser)?);
    }
    let mut options = options(parser)?;
    if let Some(body) = inline_body(parser, text)? {
        options.extend([FunctionOption::Language("sql".into()), FunctionOption::Body(body)]);
    }
    let create = CreateFunction { name, replace, procedure, arguments, returns, returns_set, options };
    Ok(ddl(Ddl::CreateFunction(create), if procedure { "CREATE PROCEDURE" } else { "CREATE FUNCTION" }))
}

/// `RETURN expression` or `BEGIN ATOMIC ... END`, as the statements that they mean.
fn inline_body(parser: &mut Parser, text: &str) -> Parse<Option<String>> {
    if parser.eat("return") {
        return Ok(Some(format!("SELECT {}", &text[parser.expression()?.range])));
    }
    if !parser.eat("begin atomic") {
        return Ok(None);
    }
    let mut statements = vec![];
    while !parser.eat("end") {
        statements.push(match parser.eat("return") {
            true => format!("SELECT {}", &text[parser.expression()?.range]),
            false => text[parser.query()?.range].to_owned(),
        });
        parser.expect_token(&Token::SemiColon)?;
    }
    Ok(Some(statements.join(";\n")))
}

/// The input types in a list of arguments.
pub fn signature(parser: &mut Parser) -> Parse<Vec<TypeReference>> {
    let inputs = parser.tuple0(argument)?.into_iter().filter(|argument| argument.mode != ArgumentMode::Out);
    Ok(inputs.map(|argument| argument.ty).collect())
}

fn argument(parser: &mut Parser) -> Parse<Argument> {
    let modes = [
        ("in out", ArgumentMode::InOut),
        ("inout", ArgumentMode::InOut),
        ("in", ArgumentMode::In),
        ("out", ArgumentMode::Out),
        ("variadic", ArgumentMode::Variadic),
    ];
    let mode = parser.choose(&modes);
    let name = if at_lone_type(parser) { None } else { Some(parser.identifier()?) };
    let mode = mode.or_else(|| parser.choose(&modes)).unwrap_or(ArgumentMode::In);
    let ty = type_reference(parser)?;
    let default = (parser.eat("default") || parser.consume_token(&Token::Eq))
        .then(|| parser.expression())
        .transpose()?;
    Ok(Argument { name, mode, ty, default })
}

/// Whether the argument ends after the type that comes next, and so has no name.
fn at_lone_type(parser: &mut Parser) -> bool {
    let start = parser.index();
    let lone = types::type_name(parser).is_ok()
        && (parser.at("default")
            || matches!(
                parser.peek_token_ref().token,
                Token::Comma | Token::RParen | Token::Eq | Token::Mod
            ));
    rewind(parser, start);
    lone
}

fn rewind(parser: &mut Parser, index: usize) {
    while parser.index() > index {
        parser.prev_token();
    }
}

fn type_reference(parser: &mut Parser) -> Parse<TypeReference> {
    if parser.at("trigger") || parser.at("event_trigger") {
        return unsupported(format!("a function with type {}", parser.label()?));
    }
    if let Some(ty) = parser.word().and_then(Type::polymorphic) {
        parser.advance_token();
        return Ok(TypeReference::Type(ty));
    }
    let start = parser.index();
    match types::sql_type(parser) {
        Ok(ty) => Ok(TypeReference::Type(ty)),
        Err(Fault::Other(error)) if error.state == SqlState::UNDEFINED_OBJECT => {
            rewind(parser, start);
            let name = parser.name()?;
            if parser.sees(&Token::LBracket) {
                return unsupported("a function that takes or returns an array of a table's rows");
            }
            if !parser.consume_token(&Token::Mod) {
                return Ok(TypeReference::Row(name));
            }
            parser.need("type")?;
            Ok(TypeReference::Column(name))
        }
        Err(fault) => Err(fault),
    }
}

pub fn options(parser: &mut Parser) -> Parse<Vec<FunctionOption>> {
    std::iter::from_fn(|| option(parser).transpose()).collect()
}

fn option(parser: &mut Parser) -> Parse<Option<FunctionOption>> {
    let volatilities = [
        ("immutable", Volatility::Immutable),
        ("stable", Volatility::Stable),
        ("volatile", Volatility::Volatile),
    ];
    let strictness =
        [("strict", true), ("returns null on null input", true), ("called on null input", false)];
    let hints = [
        "leakproof",
        "not leakproof",
        "parallel safe",
        "parallel unsafe",
        "parallel restricted",
        "no sql",
        "contains sql",
        "reads sql data",
        "modifies sql data",
        "execute on any",
        "execute on master",
        "execute on coordinator",
        "execute on initplan",
    ];
    parser.eat("external");
    Ok(Some(if parser.eat("language") {
        FunctionOption::Language(parser.value()?.to_lowercase())
    } else if parser.eat("as") {
        FunctionOption::Body(parser.list(Words::string)?.remove(0))
    } else if let Some(volatility) = parser.choose(&volatilities) {
        FunctionOption::Volatility(volatility)
    } else if let Some(strict) = parser.choose(&strictness) {
        FunctionOption::Strict(strict)
    } else if let Some(definer) = parser.choose(&[("security definer", true), ("security invoker", false)]) {
        FunctionOption::SecurityDefiner(definer)
    } else if let Some((name, value)) = command::setting_change(parser)? {
        FunctionOption::Setting(name, value)
    } else if parser.eat_any(&["cost", "rows"]) {
        parser.value()?;
        FunctionOption::Hint
    } else if parser.eat_any(&hints) {
        FunctionOption::Hint
    } else if parser.eat("execute on all segments") {
        return unsupported("EXECUTE ON ALL SEGMENTS");
    } else {
        return Ok(None);
    }))
}
