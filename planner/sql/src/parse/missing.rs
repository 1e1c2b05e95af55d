//! Tells PostgreSQL's syntax that we lack from mistakes, in a statement that did not parse.

use damson_types::Error;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::tokens::bare_word;

/// The tokens by which each feature is known. `_` is any word.
const CLAUSES: &[(&str, &str)] = &[
    ("where current of", "WHERE CURRENT OF"),
    (") search depth first", "SEARCH"),
    (") search breadth first", "SEARCH"),
    (") cycle _", "CYCLE"),
    ("on conflict ( _ (", "ON CONFLICT on an expression"),
    ("on conflict ( (", "ON CONFLICT on an expression"),
    ("on conflict ( _ , _ (", "ON CONFLICT on an expression"),
    ("on conflict ( _ _", "ON CONFLICT with a collation or an operator class"),
    ("collation for (", "COLLATION FOR"),
    ("treat (", "TREAT"),
    ("xmlelement (", "XML"),
    ("xmlforest (", "XML"),
    ("xmlexists (", "XML"),
    ("xmlparse (", "XML"),
    ("xmlpi (", "XML"),
    ("xmlroot (", "XML"),
    ("xmlserialize (", "XML"),
    ("xmltable (", "XML"),
    ("is document", "XML"),
    ("is not document", "XML"),
    ("match partial", "MATCH PARTIAL"),
    ("uescape", "UESCAPE"),
];

pub fn clause(parser: &Parser, count: usize) -> Option<Error> {
    let token = |index: usize| &parser.token_at(index).token;
    let fits = |(pattern, index): (&str, usize)| match (token(index), pattern) {
        (Token::Word(_), "_") | (Token::LParen, "(") | (Token::RParen, ")") | (Token::Comma, ",") => true,
        (token, word) => bare_word(token) == Some(word),
    };
    let present = |pattern: &str| (0..count).any(|start| pattern.split(' ').zip(start..).all(fits));
    let stopped_at = |wanted: &dyn Fn(&Token) -> bool| {
        wanted(token(parser.index())) || wanted(token(parser.index().saturating_sub(1)))
    };
    let at_word = |word| stopped_at(&|token| bare_word(token) == Some(word));
    let feature = match CLAUSES.iter().find(|(pattern, _)| present(pattern)) {
        Some((_, feature)) => feature,
        None if stopped_at(&|token| *token == Token::LBracket) && (present("set") || present("insert")) => {
            "assigning to an array's element in a list of columns"
        }
        None if at_word("overriding") && present("merge into") => "OVERRIDING in MERGE",
        None if at_word("as")
            && (0..count)
                .any(|index| matches!(token(index), Token::Word(word) if word.value == super::ROWS_FROM)) =>
        {
            "a column definition list within ROWS FROM"
        }
        None if at_word("collate") && present("partition by") => "COLLATE in a partition key",
        None if present(") repeatable (") => "REPEATABLE with anything but a number",
        None => return None,
    };
    Some(Error::unsupported(feature))
}

/// The same for text that could not be cut into tokens. `rest` starts where that failed.
pub fn literal(rest: &str) -> Option<Error> {
    let is_high_byte = |escape: &[u8]| {
        matches!(escape, [b'\\', b'x', b'8' | b'9' | b'a'..=b'f'] | [b'\\', b'2' | b'3', b'0'..=b'7'])
    };
    let rest = rest.to_ascii_lowercase();
    if rest.starts_with("e'") && rest.as_bytes().windows(3).any(is_high_byte) {
        return Some(Error::unsupported("an escape for a byte above 127"));
    }
    rest.contains("uescape").then(|| Error::unsupported("UESCAPE"))
}
