//! From text to syntax. sqlparser reads queries, under our [`dialect`]; the other statements have a small
//! grammar of ours over the same tokens.

mod access;
mod alter;
mod command;
mod copy;
mod dialect;
mod function;
mod lexeme;
mod missing;
mod name;
mod object;
mod partition;
mod primary;
mod respell;
mod statement;
pub mod syntax;
mod table;
mod tokens;
mod types;
mod words;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use damson_types::{Error, Result, SqlState, Type};
use sqlparser::ast;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

pub use self::lexeme::{Lexeme, first_lexeme};
pub use self::name::parse_name;
pub use self::partition::template;
pub use self::primary::{GROUPING_SETS, KEYWORD_CALL};
pub use self::respell::{MARKER, ROWS_FROM};
use self::syntax::Syntax;
pub use self::tokens::{MAX_NAME_BYTES, byte_range, truncate};
pub use self::types::{resolve as resolve_type, written as written_type};
use self::words::Words;
use crate::Command;

/// How deep expressions, subqueries, joins and views may nest, in all. Lists may be of any length.
pub const MAX_DEPTH: usize = 1000;

/// One statement, parsed. Clones share it.
#[derive(Clone)]
pub struct Parsed(Arc<Inner>);

struct Inner {
    /// All the text that was parsed with it, to which positions refer.
    source: Arc<str>,
    range: Range<usize>,
    tag: &'static str,
    syntax: Deep<Syntax>,
}

/// A syntax tree, in which a chain such as `a OR b OR ...` is as deep as it is long. Dropping it recurses, so
/// that gets a stack to match.
pub struct Deep<T> {
    tree: Option<T>,
    tokens: usize,
}

/// Why parsing stopped.
enum Fault {
    Syntax(ParserError),
    Other(Error),
}

type Parse<T> = Result<T, Fault>;

type Rule<T> = fn(&mut Parser) -> Parse<T>;

impl Parsed {
    fn new(source: &Arc<str>, range: Range<usize>, syntax: Syntax, tokens: usize) -> Parsed {
        let (source, tag) = (source.clone(), syntax.tag());
        Parsed(Arc::new(Inner { source, range, tag, syntax: Deep { tree: Some(syntax), tokens } }))
    }

    /// Its own part of the text.
    pub fn text(&self) -> &str {
        &self.0.source[self.0.range.clone()]
    }

    /// The same as `Bound::tag`, but for `CREATE TABLE AS`, which reports `SELECT` if it stores rows.
    pub fn tag(&self) -> &'static str {
        self.0.tag
    }

    /// Set if it needs no binding.
    pub fn command(&self) -> Option<&Command> {
        if let Syntax::Command(command, _) = self.syntax() { Some(command) } else { None }
    }

    pub(crate) fn syntax(&self) -> &Syntax {
        &self.0.syntax
    }

    pub(crate) fn source(&self) -> &str {
        &self.0.source
    }
}

impl fmt::Debug for Parsed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl<T> std::ops::Deref for Deep<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.tree.as_ref().expect("only dropping takes the tree")
    }
}

impl<T> Drop for Deep<T> {
    fn drop(&mut self) {
        with_stack_for(self.tokens, || self.tree = None);
    }
}

fn with_stack_for<T>(tokens: usize, work: impl FnOnce() -> T) -> T {
    // Unoptimised, sqlparser's frames outgrow the margin that it keeps by default.
    const MARGIN: usize = if cfg!(debug_assertions) { 1 << 20 } else { 256 << 10 };
    static CONFIGURED: std::sync::Once = std::sync::Once::new();
    CONFIGURED.call_once(|| {
        recursive::set_minimum_stack_size(MARGIN);
        recursive::set_stack_allocation_size(16 * MARGIN);
    });
    let bytes = MARGIN + 256 * tokens;
    stacker::maybe_grow(bytes, bytes + 4 * MARGIN, work)
}

/// Parses statements that semicolons separate.
pub fn parse(text: &str) -> Result<Vec<Parsed>> {
    tokens::check_count(text)?;
    let source = Arc::<str>::from(text);
    let parse_one = |tokens: Vec<TokenWithSpan>| {
        let count = tokens.len();
        run(text, tokens, |parser| statement::parsed(parser, &source, count))
    };
    let statements =
        tokens::scan(text).and_then(|tokens| tokens::split(tokens).into_iter().map(parse_one).collect());
    statements.map_err(|error| count_characters(error, text))
}

/// Parses a type's name, as in `numeric(10, 2)[]`.
pub fn parse_type(text: &str) -> Result<Type> {
    fragment(text, types::sql_type).map(|ty| ty.clone())
}

/// Parses a stored expression.
pub fn expression(text: &str) -> Result<Deep<ast::Expr>> {
    fragment(text, |parser| Ok(parser.parse_expr()?))
}

/// Parses a stored query.
pub fn query(text: &str) -> Result<Deep<Box<ast::Query>>> {
    fragment(text, |parser| Ok(parser.parse_query()?))
}

fn fragment<T>(text: &str, rule: impl FnOnce(&mut Parser) -> Parse<T>) -> Result<Deep<T>> {
    let parsed = tokens::scan(text).and_then(|tokens| {
        let count = tokens.len();
        run(text, tokens, |parser| Ok(Deep { tree: Some(rule(parser)?), tokens: count }))
    });
    parsed.map_err(without_position)
}

/// Applies a rule that must take all the tokens.
fn run<T>(text: &str, tokens: Vec<TokenWithSpan>, rule: impl FnOnce(&mut Parser) -> Parse<T>) -> Result<T> {
    let count = tokens.len();
    let mut parser =
        Parser::new(&dialect::Damson).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
    let outcome = with_stack_for(count, || {
        let parsed = rule(&mut parser)?;
        if parser.sees(&Token::EOF) { Ok(parsed) } else { Err(parser.unexpected().into()) }
    });
    outcome.map_err(|fault| match fault {
        Fault::Other(error) => error,
        Fault::Syntax(ParserError::RecursionLimitExceeded) => too_deep(),
        Fault::Syntax(ParserError::ParserError(message) | ParserError::TokenizerError(message)) => {
            missing::clause(&parser, count).unwrap_or_else(|| syntax_error(text, &parser, count, &message))
        }
    })
}

pub fn too_deep() -> Error {
    Error::new(SqlState::STATEMENT_TOO_COMPLEX, "statement is nested too deeply")
        .detail(format!("Expressions, subqueries, joins and views may nest {MAX_DEPTH} levels deep."))
}

/// Words the error as PostgreSQL does. sqlparser gives the place only within its message.
fn syntax_error(text: &str, parser: &Parser, count: usize, message: &str) -> Error {
    let column = message.rsplit_once("Column: ").and_then(|(_, column)| column.parse::<u64>().ok());
    let mut tokens = (0..count).map(|index| parser.token_at(index));
    let at_end = message.ends_with("EOF");
    let token =
        tokens.find(|token| Some(token.span.start.column) == column).unwrap_or(parser.peek_token_ref());
    let (message, offset) = match byte_range(token.span) {
        range if at_end || token.token == Token::EOF => {
            let end = byte_range(parser.token_at(count.saturating_sub(1)).span).end.max(range.end);
            let rest = text[end..].trim_start();
            if rest.starts_with(';') {
                ("syntax error at or near \";\"".to_owned(), text.len() - rest.len())
            } else {
                ("syntax error at end of input".to_owned(), end)
            }
        }
        range => {
            (format!("syntax error at or near \"{}\"", truncate(&text[range.clone()], 200)), range.start)
        }
    };
    Error::new(SqlState::SYNTAX_ERROR, message).position(offset as u32 + 1)
}

/// Within this crate an error's position counts bytes. Clients want characters.
pub fn count_characters(mut error: Error, text: &str) -> Error {
    let before = error.position.and_then(|position| text.get(..(position as usize).checked_sub(1)?));
    error.position = before.map(|before| before.chars().count() as u32 + 1);
    error
}

/// For an error in other text than the client sent.
pub fn without_position(mut error: Error) -> Error {
    error.position = None;
    error
}

impl From<ParserError> for Fault {
    fn from(error: ParserError) -> Fault {
        Fault::Syntax(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::Other(error)
    }
}

fn unsupported<T>(feature: impl fmt::Display) -> Parse<T> {
    Err(Error::unsupported(feature).into())
}
