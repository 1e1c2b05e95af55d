//! Type names. They are kept as sqlparser's custom types, so that only `Type::named` says what exists.

use damson_types::{Error, Result, SqlState, Type};
use sqlparser::ast::{ArrayElemTypeDef, DataType, Ident, ObjectName, TypeModifier};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::Parse;
use super::words::Words;

const PHRASES: &[(&str, &str)] = &[
    ("double precision", "double precision"),
    ("character varying", "varchar"),
    ("char varying", "varchar"),
    ("national character varying", "varchar"),
    ("national character", "character"),
    ("national char varying", "varchar"),
    ("national char", "character"),
    ("nchar varying", "varchar"),
    ("nchar", "character"),
    ("char", "character"),
    ("bit varying", "varbit"),
];

const INTERVAL_FIELDS: &[(&str, &str)] = &[
    ("year", "year"),
    ("month", "month"),
    ("day", "day"),
    ("hour", "hour"),
    ("minute", "minute"),
    ("second", "second"),
];

pub fn sql_type(parser: &mut Parser) -> Parse<Type> {
    let position = parser.offset() as u32 + 1;
    Ok(resolve(&type_name(parser)?).map_err(|error| error.position(position))?)
}

pub fn resolve(name: &DataType) -> Result<Type> {
    match name {
        DataType::Custom(name, modifiers) if name.0.len() == 1 => {
            let invalid = |_| Error::new(SqlState::SYNTAX_ERROR, "type modifiers must be integers");
            let modifiers: Vec<i64> = modifiers
                .iter()
                .map(|text| text.to_string().parse().map_err(invalid))
                .collect::<Result<_>>()?;
            match name.0[0].as_ident().map_or("", |name| &name.value) {
                name if name.starts_with("interval ") && name.ends_with("second") => {
                    Type::named("interval", &modifiers)
                }
                name if name.starts_with("interval ") => Err(Error::unsupported(format!("type {name}"))),
                name => Type::named(name, &modifiers),
            }
        }
        DataType::Array(ArrayElemTypeDef::SquareBracket(element, _)) => resolve(element)
            .map(|element| if let Type::Array(_) = element { element } else { Type::array_of(element) }),
        // sqlparser itself reads the types in `f() AS t (a type)`.
        other => super::parse_type(&other.to_string()),
    }
}

/// The name and the modifiers of a type that is not an array.
pub fn written(ty: &DataType) -> Option<(&str, Vec<i64>)> {
    let DataType::Custom(name, modifiers) = ty else { return None };
    let modifiers = modifiers.iter().map(|text| text.to_string().parse().ok());
    Some((&name.0.first()?.as_ident()?.value, modifiers.collect::<Option<_>>()?))
}

pub fn named(name: &str, modifiers: Vec<String>) -> DataType {
    let modifiers = modifiers.into_iter().map(|number| TypeModifier::Number(number, false));
    DataType::Custom(ObjectName::from(vec![Ident::new(name)]), modifiers.collect())
}

pub fn type_name(parser: &mut Parser) -> Result<DataType, ParserError> {
    let element = element_name(parser)?;
    let mut is_array = parser.eat("array");
    while parser.consume_token(&Token::LBracket) {
        parser.try_number();
        parser.expect_token(&Token::RBracket)?;
        is_array = true;
    }
    Ok(if is_array {
        DataType::Array(ArrayElemTypeDef::SquareBracket(Box::new(element), None))
    } else {
        element
    })
}

/// A type without array bounds.
pub fn element_name(parser: &mut Parser) -> Result<DataType, ParserError> {
    let mut name = match parser.choose(PHRASES) {
        Some(name) => name.to_owned(),
        None => match parser.name()?.parts.as_slice() {
            [schema, name] if schema == "pg_catalog" => name.clone(),
            parts => parts.join("."),
        },
    };
    let mut modifiers = vec![];
    if parser.sees(&Token::LParen) {
        modifiers = parser.tuple(|parser| parser.try_number().ok_or_else(|| parser.unexpected()))?;
    }
    match name.as_str() {
        "time" | "timestamp" if parser.eat("with time zone") => name.push_str("tz"),
        "time" | "timestamp" => _ = parser.eat("without time zone"),
        "interval" if let Some(limited) = interval_with_fields(parser)? => return Ok(limited),
        _ => {}
    }
    Ok(named(&name, modifiers))
}

/// The interval type whose fields come next.
pub fn interval_with_fields(parser: &mut Parser) -> Result<Option<DataType>, ParserError> {
    let Some((first, last)) = interval_fields(parser)? else { return Ok(None) };
    let name = format!("interval {first}{}", last.map(|last| format!(" to {last}")).unwrap_or_default());
    let has_digits = name.ends_with("second") && parser.sees(&Token::LParen);
    Ok(Some(named(&name, if has_digits { vec![parser.enclosed(Words::value)?] } else { vec![] })))
}

/// `DAY` or `DAY TO SECOND`.
pub fn interval_fields(
    parser: &mut Parser,
) -> Result<Option<(&'static str, Option<&'static str>)>, ParserError> {
    let Some(first) = parser.choose(INTERVAL_FIELDS) else { return Ok(None) };
    if !parser.eat("to") {
        return Ok(Some((first, None)));
    }
    parser.choose(INTERVAL_FIELDS).map(|last| Some((first, Some(last)))).ok_or_else(|| parser.unexpected())
}
