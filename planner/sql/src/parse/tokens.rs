//! Tokens as PostgreSQL sees them, and the statements that they form.
//!
//! Names are folded and cut to length, and a span's columns become byte offsets. Words that only other
//! dialects reserve lose their keyword, which keeps those dialects' clauses out of the syntax tree.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use damson_types::{Error, Result, SqlState};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, TokenizerError, Word};

use super::dialect::Damson;
use super::lexeme::{Lexeme, first_lexeme};
use super::respell::{MARKER, Output};

pub const MAX_NAME_BYTES: usize = 63;

/// Each takes about a hundred bytes, and its part of the syntax tree several times that.
const MAX_TOKENS: usize = 10_000_000;

/// The tokenizer is given about this much at a time, since it makes a token of each space too.
const PIECE_BYTES: usize = 16 << 10;

pub fn byte_range(span: Span) -> Range<usize> {
    (span.start.column as usize).saturating_sub(1)..(span.end.column as usize).saturating_sub(1)
}

pub fn truncate(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The text of a word without quotes.
pub fn bare_word(token: &Token) -> Option<&str> {
    if let Token::Word(Word { value, quote_style: None, .. }) = token { Some(value) } else { None }
}

/// Turns lines and columns, which never go back, into byte offsets.
struct Offsets<'a> {
    rest: std::str::Chars<'a>,
    end: usize,
    at: Location,
}

impl Offsets<'_> {
    fn advance(&mut self, to: Location) -> Location {
        while self.at < to {
            match self.rest.next() {
                Some('\n') => self.at = Location::new(self.at.line + 1, 1),
                Some(_) => self.at.column += 1,
                None => break,
            }
        }
        Location::new(1, (self.end - self.rest.as_str().len()) as u64 + 1)
    }
}

/// Refuses too many tokens before any is made.
pub fn check_count(mut text: &str) -> Result<()> {
    let mut room = MAX_TOKENS;
    while text.len() > room
        && let Some((_, length)) = first_lexeme(text)
    {
        (text, room) = (&text[length..], room.checked_sub(1).ok_or_else(too_many)?);
    }
    Ok(())
}

fn too_many() -> Error {
    let message = format!("the query has more than {MAX_TOKENS} tokens, counting spaces");
    Error::new(SqlState::STATEMENT_TOO_COMPLEX, message).hint("Load many rows with COPY.")
}

pub fn scan(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.contains(MARKER) {
        let message = "invalid byte sequence for encoding \"UTF8\": 0x00";
        return Err(Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message));
    }
    let (mut output, mut start, mut at) = (Output::new(text), 0, 0);
    // sqlparser would read `+/*` as one operator, so it is given the text between comments.
    let needs_cutting = text.len() > PIECE_BYTES || text.contains("--") || text.contains("/*");
    while needs_cutting && at < text.len() {
        let Some((lexeme, length)) = first_lexeme(&text[at..]) else {
            start = if text[at..].starts_with("/*") {
                scan_piece(start..at, &mut output).map(|()| at)?
            } else {
                start
            };
            break;
        };
        if lexeme == Lexeme::Comment || at - start > PIECE_BYTES && text[at..].starts_with([',', ';']) {
            scan_piece(start..at, &mut output)?;
            start = if lexeme == Lexeme::Comment { at + length } else { at };
        }
        at += length;
    }
    scan_piece(start..text.len(), &mut output).map(|()| output.tokens)
}

fn scan_piece(piece: Range<usize>, output: &mut Output) -> Result<()> {
    let text = output.text;
    let mut offsets = Offsets { rest: text[piece.clone()].chars(), end: piece.end, at: Location::new(1, 1) };
    let (mut tokens, outcome) = tokenize(&text[piece])?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    output.tokens.reserve(tokens.len());
    for TokenWithSpan { token, span } in tokens {
        let span = Span::new(offsets.advance(span.start), offsets.advance(span.end));
        let (range, position) = (byte_range(span), span.start.column as u32);
        if matches!(token, Token::Number(..))
            && text[range.end..].starts_with(|next: char| next.is_alphabetic() || next == '_')
        {
            return Err(
                Error::new(SqlState::SYNTAX_ERROR, "trailing junk after numeric literal").position(position)
            );
        }
        if matches!(text.as_bytes()[range.start..], [b'u' | b'U', b'&', b'"', ..]) {
            return Err(Error::unsupported("a name with Unicode escapes").position(position));
        }
        if matches!(token, Token::CustomBinaryOperator(_)) {
            operators(&text[range]).into_iter().for_each(|part| output.push(part, span));
            continue;
        }
        if let Token::NationalStringLiteral(_) = token {
            output.push(normalize(Token::make_word("bpchar", None))?, span);
        }
        output.push(normalize(token).map_err(|error| error.position(position))?, span);
    }
    outcome.map_err(|error| {
        let position = offsets.advance(error.location).column;
        let invalid = || Error::new(SqlState::SYNTAX_ERROR, error.message.to_lowercase());
        super::missing::literal(&text[position as usize - 1..])
            .unwrap_or_else(invalid)
            .position(position as u32)
    })
}

/// The tokens before any mistake, and that mistake.
fn tokenize(text: &str) -> Result<(Vec<TokenWithSpan>, Result<(), TokenizerError>)> {
    struct TooMany;
    let (mut tokens, mut room) = (Vec::with_capacity(text.len().min(2 * PIECE_BYTES)), 0..MAX_TOKENS);
    // In malformed text it may find more tokens than `check_count`, and has no other way to be stopped. Unlike a
    // panic, this prints nothing.
    let count = |token| if room.next().is_some() { token } else { resume_unwind(Box::new(TooMany)) };
    let read =
        || Tokenizer::new(&Damson, text).tokenize_with_location_into_buf_with_mapper(&mut tokens, count);
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(outcome) => Ok((tokens, outcome)),
        Err(cause) if cause.is::<TooMany>() => Err(too_many()),
        Err(panic) => resume_unwind(panic),
    }
}

/// `>=-` is two operators: only one with an unusual character may end in a sign.
fn operators(symbol: &str) -> Vec<Token> {
    let unusual = symbol.contains(['~', '!', '@', '#', '%', '^', '&', '|', '`', '?']);
    let operator = if unusual { symbol } else { symbol.trim_end_matches(['+', '-']) };
    let signs =
        symbol[operator.len()..].chars().map(|sign| if sign == '+' { Token::Plus } else { Token::Minus });
    let first = Tokenizer::new(&Damson, operator)
        .tokenize()
        .unwrap_or_else(|_| vec![Token::CustomBinaryOperator(operator.into())]);
    first.into_iter().chain(signs).collect()
}

fn normalize(token: Token) -> Result<Token> {
    Ok(match token {
        Token::Word(mut word) => {
            if word.value.is_empty() {
                return Err(Error::new(SqlState::SYNTAX_ERROR, "zero-length delimited identifier"));
            }
            if word.quote_style.is_none() {
                word.value.make_ascii_lowercase();
            }
            word.value.truncate(word.value.floor_char_boundary(MAX_NAME_BYTES));
            if !in_query_grammar(word.keyword) {
                word.keyword = Keyword::NoKeyword;
            }
            Token::Word(word)
        }
        Token::DollarQuotedString(string) => Token::SingleQuotedString(string.value),
        Token::EscapedStringLiteral(string)
        | Token::UnicodeStringLiteral(string)
        | Token::NationalStringLiteral(string) => Token::SingleQuotedString(string),
        Token::HexStringLiteral(_) | Token::SingleQuotedByteStringLiteral(_) => {
            return Err(Error::unsupported("type bit"));
        }
        Token::DoubleEq => Token::CustomBinaryOperator("==".into()),
        other => other,
    })
}

/// The keywords of PostgreSQL's queries that sqlparser, not [`super::primary`], has to know.
fn in_query_grammar(keyword: Keyword) -> bool {
    use Keyword::*;
    #[rustfmt::skip]
    const WORDS: &[Keyword] = &[
        ALL, AND, ANY, AS, ASC, AT, BERNOULLI, BETWEEN, BY, CASE, CHARACTER, CONFLICT, CONSTRAINT, CROSS, CURRENT,
        DEFAULT, DELETE, DESC, DISTINCT, DO, DOUBLE, ELSE, END, ESCAPE, EXCEPT, FALSE, FETCH, FILTER, FIRST,
        FOLLOWING, FOR, FROM, FULL, GROUP, GROUPS, HAVING, ILIKE, IN, INNER, INSERT, INTERSECT, INTO, IS, JOIN,
        LAST, LATERAL, LEFT, LIKE, LIMIT, LOCKED, MATCHED, MATERIALIZED, MERGE, NATURAL, NEXT, NFC, NFD, NFKC, NFKD,
        NORMALIZED, NOT, NOTHING,
        NOTNULL, NOWAIT, NULL, NULLS, OF, OFFSET, ON, ONLY, OPERATOR, OR, ORDER, ORDINALITY, OUTER, OVER, OVERLAPS,
        OVERRIDING, PARTITION, PRECEDING, PRECISION, RANGE, RECURSIVE, REPEATABLE, RETURNING, RIGHT, ROW, ROWS,
        SELECT, SET, SHARE, SIMILAR, SKIP, SOME, SYSTEM, TABLE, TABLESAMPLE, TEMP, TEMPORARY, THEN, TIES, TIME,
        TIMESTAMP, TO, TRUE, UNBOUNDED, UNION, UNKNOWN, UNLOGGED, UPDATE, USER, USING, VALUE, VALUES, VARYING,
        WHEN, WHERE, WINDOW, WITH, WITHIN, WITHOUT, ZONE,
    ];
    keyword != NoKeyword && WORDS.contains(&keyword)
}

/// Cuts at semicolons, but for those in a function's `BEGIN ATOMIC ... END`. Empty statements are left out.
pub fn split(mut tokens: Vec<TokenWithSpan>) -> Vec<Vec<TokenWithSpan>> {
    tokens.pop_if(|last| last.token == Token::SemiColon);
    // A long statement mostly comes alone, and then is not copied.
    if !tokens.is_empty() && tokens.iter().all(|token| token.token != Token::SemiColon) {
        return vec![tokens];
    }
    let (mut statements, mut current, mut depth) = (vec![], Vec::<TokenWithSpan>::new(), 0);
    for token in tokens {
        match bare_word(&token.token) {
            Some("atomic") if current.last().is_some_and(|last| bare_word(&last.token) == Some("begin")) => {
                depth += 1
            }
            Some("case") if depth > 0 => depth += 1,
            Some("end") if depth > 0 => depth -= 1,
            _ => {}
        }
        if token.token == Token::SemiColon && depth == 0 {
            statements.push(std::mem::take(&mut current));
        } else {
            current.push(token);
        }
    }
    statements.push(current);
    statements.retain(|statement| !statement.is_empty());
    statements
}
