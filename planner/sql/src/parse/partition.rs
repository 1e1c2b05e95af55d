//! The grammar of partitions: PostgreSQL's, and Greenplum's classic one.

use damson_catalog::Strategy;
use damson_types::Result;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::syntax::{
    BoundSyntax, ClassicBound, ClassicPartition, Edge, PartitionAction, PartitionBy, PartitionLevel, Selector,
};
use super::words::Words;
use super::{Deep, Parse, table, unsupported};

/// How many levels of partitions one statement may describe.
const MAX_LEVELS: usize = 16;

/// `FOR VALUES ...` or `DEFAULT`.
pub fn bound(parser: &mut Parser) -> Parse<BoundSyntax> {
    if parser.eat("default") {
        return Ok(BoundSyntax::Default);
    }
    parser.need("for values")?;
    if parser.eat("in") {
        return Ok(BoundSyntax::List(parser.tuple(Parser::parse_expr)?));
    }
    if parser.eat("from") {
        let from = parser.tuple(Parser::parse_expr)?;
        parser.need("to")?;
        return Ok(BoundSyntax::Range { from, to: parser.tuple(Parser::parse_expr)? });
    }
    parser.need("with")?;
    parser.enclosed(|parser| {
        parser.need("modulus")?;
        let modulus = parser.integer()?;
        parser.expect_token(&Token::Comma)?;
        parser.need("remainder")?;
        Ok(BoundSyntax::Hash { modulus, remainder: parser.integer()? })
    })
}

/// What follows `PARTITION BY`.
pub fn partition_by(parser: &mut Parser, text: &str) -> Parse<PartitionBy> {
    let levels = levels(parser, text)?;
    let partitions = if parser.sees(&Token::LParen) { classic_list(parser, 0)? } else { vec![] };
    Ok(PartitionBy { levels, partitions })
}

/// Parses a `PartitionLevel::below`.
pub fn template(text: &str) -> Result<Deep<Vec<PartitionLevel>>> {
    super::fragment(
        text,
        |parser| {
            if parser.eat("subpartition by") { levels(parser, text) } else { Ok(vec![]) }
        },
    )
}

fn levels(parser: &mut Parser, text: &str) -> Parse<Vec<PartitionLevel>> {
    let (mut levels, mut starts) = (vec![level(parser)?], vec![]);
    while parser.at("subpartition by") && levels.len() < MAX_LEVELS {
        starts.push(parser.offset());
        parser.need("subpartition by")?;
        levels.push(level(parser)?);
    }
    for (level, start) in levels.iter_mut().zip(starts) {
        level.below = Some(text[parser.since(start)].to_owned());
    }
    Ok(levels)
}

fn level(parser: &mut Parser) -> Parse<PartitionLevel> {
    let strategies = [("range", Strategy::Range), ("list", Strategy::List), ("hash", Strategy::Hash)];
    let strategy = parser.choose(&strategies).ok_or_else(|| parser.unexpected())?;
    let keys = parser.tuple(|parser| {
        if parser.sees(&Token::LParen) || parser.peek_nth_token_ref(1).token == Token::LParen {
            return unsupported("partitioning by an expression");
        }
        table::key_column(parser)
    })?;
    let template = if parser.eat("subpartition template") { classic_list(parser, 1)? } else { vec![] };
    Ok(PartitionLevel { strategy, keys, template, below: None })
}

fn classic_list(parser: &mut Parser, depth: usize) -> Parse<Vec<ClassicPartition>> {
    if depth == MAX_LEVELS {
        return Err(super::too_deep().into());
    }
    parser.tuple0(|parser| classic(parser, depth))
}

fn classic(parser: &mut Parser, depth: usize) -> Parse<ClassicPartition> {
    let default = parser.eat("default");
    let introduced = parser.eat_any(&["partition", "subpartition"]);
    let at_bound = parser.peek_nth_token_ref(1).token == Token::LParen
        && ["start", "end", "values"].iter().any(|word| parser.at(word));
    let name = (default || (introduced && !at_bound)).then(|| parser.identifier()).transpose()?;
    let bound = if default { ClassicBound::Default } else { classic_bound(parser)? };
    let options = if parser.eat("with") { table::options(parser)? } else { vec![] };
    while parser.eat("column") {
        parser.identifier()?;
        parser.need("encoding")?;
        table::options(parser)?;
    }
    table::tablespace(parser)?;
    let subpartitions = if parser.sees(&Token::LParen) { classic_list(parser, depth + 1)? } else { vec![] };
    Ok(ClassicPartition { name, bound, options, subpartitions })
}

fn classic_bound(parser: &mut Parser) -> Parse<ClassicBound> {
    if parser.eat("values") {
        return Ok(ClassicBound::List(parser.tuple(Parser::parse_expr)?));
    }
    let (start, end) = (edge(parser, "start", true)?, edge(parser, "end", false)?);
    if start.is_none() && end.is_none() {
        return Err(parser.unexpected().into());
    }
    let every = parser.eat("every").then(|| parser.enclosed(Parser::parse_expr)).transpose()?;
    Ok(ClassicBound::Range { start, end, every: every.map(Box::new) })
}

fn edge(parser: &mut Parser, word: &str, inclusive: bool) -> Parse<Option<Edge>> {
    if !parser.eat(word) {
        return Ok(None);
    }
    let values = parser.tuple(Parser::parse_expr)?;
    let inclusive = parser.choose(&[("inclusive", true), ("exclusive", false)]).unwrap_or(inclusive);
    Ok(Some(Edge { values, inclusive }))
}

/// One of Greenplum's `ALTER TABLE` actions on partitions, if that comes next.
pub fn action(parser: &mut Parser, depth: usize) -> Parse<Option<PartitionAction>> {
    if parser.eat("set subpartition template") {
        let start = parser.offset();
        classic_list(parser, 1)?;
        return Ok(Some(PartitionAction::Template(parser.since(start))));
    }
    let verbs = ["add", "drop", "truncate", "rename", "exchange", "split", "alter"];
    let at_verb = |verb: &&str| {
        parser.at(&format!("{verb} partition")) || parser.at(&format!("{verb} default partition"))
    };
    let Some(verb) = verbs.into_iter().find(at_verb).filter(|_| depth < MAX_LEVELS) else { return Ok(None) };
    parser.advance_token();
    if verb == "add" {
        return Ok(Some(PartitionAction::Add(classic(parser, 0)?)));
    }
    let default = parser.eat("default");
    parser.need("partition")?;
    let if_exists = verb == "drop" && parser.eat("if exists");
    let partition = if default { Selector::Default } else { selector(parser)? };
    Ok(Some(match verb {
        "drop" => PartitionAction::Drop { partition, if_exists, cascade: parser.cascade() },
        "truncate" => PartitionAction::Truncate(partition),
        "rename" => {
            PartitionAction::Rename { partition, to: parser.need("to").and_then(|()| parser.identifier())? }
        }
        "exchange" => {
            parser.need("with table")?;
            let table = parser.name()?;
            // Rows are checked either way: pruning would give wrong answers about one that is out of place.
            parser.eat_any(&["with validation", "without validation"]);
            PartitionAction::Exchange { partition, table }
        }
        "split" => split(parser, partition)?,
        _ => {
            let inner = action(parser, depth + 1)?.ok_or_else(|| parser.unexpected())?;
            PartitionAction::Within(partition, Box::new(inner))
        }
    }))
}

fn selector(parser: &mut Parser) -> Parse<Selector> {
    if !parser.eat("for") {
        return Ok(Selector::Named(parser.identifier()?));
    }
    parser.enclosed(|parser| {
        Ok(if parser.eat("rank") {
            Selector::Rank(parser.enclosed(Words::integer)?)
        } else {
            Selector::For(parser.list(Parser::parse_expr)?)
        })
    })
}

fn split(parser: &mut Parser, partition: Selector) -> Parse<PartitionAction> {
    let at = if parser.eat("at") {
        ClassicBound::List(parser.tuple(Parser::parse_expr)?)
    } else {
        classic_bound(parser)?
    };
    let name = |parser: &mut Parser| -> Parse<Option<String>> {
        if parser.eat("default partition") {
            return Ok(None);
        }
        parser.need("partition")?;
        Ok(Some(parser.identifier()?))
    };
    let into = parser.eat("into").then(|| {
        parser.enclosed(|parser| -> Parse<_> {
            let first = name(parser)?;
            parser.expect_token(&Token::Comma)?;
            Ok([first, name(parser)?])
        })
    });
    Ok(PartitionAction::Split { partition, at, into: into.transpose()? })
}
