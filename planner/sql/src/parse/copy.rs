//! The grammar of `COPY`, and of the formats that external tables share with it.

use damson_types::copy::{OptionValue, RejectLimit};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::syntax::{Copy, CopySource, External, Syntax};
use super::words::Words;
use super::{Parse, unsupported};

type CopyOptions = Vec<(String, OptionValue)>;

pub fn copy(parser: &mut Parser) -> Parse<Syntax> {
    let mut options = CopyOptions::from_iter(parser.eat("binary").then(|| text("format", "binary".into())));
    let source = if parser.sees(&Token::LParen) {
        CopySource::Query(parser.enclosed(Words::query)?)
    } else {
        CopySource::Table { name: parser.name()?, columns: parser.column_list()? }
    };
    let from = matches!(source, CopySource::Table { .. }) && parser.eat("from");
    if !from {
        parser.need("to")?;
    }
    if parser.eat("program") {
        return unsupported("COPY with PROGRAM");
    }
    let file = if parser.eat_any(&["stdin", "stdout"]) { None } else { Some(parser.string()?) };
    parser.eat_any(&["with", "using"]);
    if parser.sees(&Token::LParen) {
        options.extend(parser.tuple(option)?);
    }
    spaced_options(parser, &mut options)?;
    if parser.eat("on segment") {
        return unsupported("COPY ON SEGMENT");
    }
    let filter = (from && parser.eat("where")).then(|| parser.expression()).transpose()?;
    let reject_limit = if from { reject_limit(parser)? } else { None };
    Ok(Syntax::Copy(Box::new(Copy { source, from, file, options, reject_limit, filter })))
}

fn text(name: &str, value: String) -> (String, OptionValue) {
    (name.into(), OptionValue::Text(value))
}

fn option(parser: &mut Parser) -> Parse<(String, OptionValue)> {
    let name = parser.label()?;
    let value = match parser.peek_token_ref().token {
        Token::Comma | Token::RParen => OptionValue::Absent,
        Token::LParen => OptionValue::Columns(parser.tuple(Words::value)?),
        Token::Mul => parser.expect_token(&Token::Mul).map(|_| OptionValue::Star)?,
        _ => OptionValue::Text(parser.value()?),
    };
    Ok((name, value))
}

/// The older spelling, which has no commas.
fn spaced_options(parser: &mut Parser, options: &mut CopyOptions) -> Parse<()> {
    let formats = [("binary", "binary"), ("csv", "csv")];
    let flags = [("header", "header"), ("freeze", "freeze"), ("fill missing fields", "fill_missing_fields")];
    let strings = ["delimiter", "null", "quote", "escape", "encoding", "newline"].map(|name| (name, name));
    let lists =
        [("force quote", "force_quote"), ("force not null", "force_not_null"), ("force null", "force_null")];
    loop {
        options.push(if let Some(format) = parser.choose(&formats) {
            text("format", format.into())
        } else if let Some(name) = parser.choose(&flags) {
            (name.into(), OptionValue::Absent)
        } else if let Some(name) =
            parser.choose(&strings).or_else(|| parser.eat("delimiters").then_some("delimiter"))
        {
            let _ = parser.eat("as") || parser.consume_token(&Token::Eq);
            text(name, parser.string()?)
        } else if let Some(name) = parser.choose(&lists) {
            let all = parser.consume_token(&Token::Mul);
            (
                name.into(),
                if all { OptionValue::Star } else { OptionValue::Columns(parser.list(Words::identifier)?) },
            )
        } else {
            return Ok(());
        });
    }
}

fn reject_limit(parser: &mut Parser) -> Parse<Option<RejectLimit>> {
    let log_errors = parser.eat("log errors");
    parser.eat("persistently");
    if !log_errors && !parser.at("segment") {
        return Ok(None);
    }
    parser.need("segment reject limit")?;
    let count = parser.integer()?;
    let percent = parser.choose(&[("percent", true), ("rows", false)]).unwrap_or(false);
    Ok(Some(RejectLimit::new(count, percent, log_errors)?))
}

/// What follows the columns of an external table.
pub fn external(parser: &mut Parser, writable: bool) -> Parse<External> {
    if parser.eat("execute") {
        return unsupported("an external table that runs a command (EXECUTE)");
    }
    parser.need("location")?;
    let locations = parser.tuple(Words::string)?;
    parser.eat_any(&["on all", "on master", "on coordinator"]);
    parser.need("format")?;
    let format = parser.value()?.to_lowercase();
    let mut options = vec![];
    if parser.consume_token(&Token::LParen) {
        spaced_options(parser, &mut options)?;
        while parser.consume_token(&Token::Comma) {
            spaced_options(parser, &mut options)?;
        }
        if parser.at("formatter") {
            return unsupported("a custom formatter");
        }
        parser.expect_token(&Token::RParen)?;
    }
    if parser.eat("options") {
        options.extend(parser.tuple0(option)?);
    }
    if parser.eat("encoding") {
        let _ = parser.consume_token(&Token::Eq);
        options.push(text("encoding", parser.value()?));
    }
    Ok(External { writable, locations, format, options, reject_limit: reject_limit(parser)? })
}

/// An external table's definition as `OPTIONS (name 'value', ...)`.
pub fn foreign_options(parser: &mut Parser) -> Parse<External> {
    parser.need("options")?;
    let mut options = parser.tuple(|parser| -> Parse<_> { Ok((parser.label()?, parser.string()?)) })?;
    let mut take = |name: &str| {
        options.extract_if(.., |(known, _)| known == name).last().map(|(_, value)| value).unwrap_or_default()
    };
    if !take("command").is_empty() || !matches!(take("execute_on").as_str(), "" | "ALL_SEGMENTS") {
        return unsupported("an external table that runs a command, or on only some segments");
    }
    let (locations, format) =
        (take("location_uris").split('|').map(str::to_owned).collect(), take("format").to_lowercase());
    let (writable, percent) =
        (take("is_writable").starts_with('t'), take("reject_limit_type").starts_with('p'));
    let log_errors = take("log_errors").starts_with(['e', 'p', 't']);
    let limit = Some(take("reject_limit")).filter(|count| !count.is_empty());
    let reject_limit =
        limit.map(|count| RejectLimit::new(count.parse().unwrap_or(0), percent, log_errors)).transpose()?;
    take("format_type");
    Ok(External {
        writable,
        locations,
        format,
        options: options.into_iter().map(|(name, value)| text(&name, value)).collect(),
        reject_limit,
    })
}
