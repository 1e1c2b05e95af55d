//! Tokens as PostgreSQL sees them, and the statements that they form.
//!
//! Names are folded and cut to length, and a span's columns become byte offsets. Words that only other
//! dialects reserve lose their keyword, which keeps those dialects' clauses out of the syntax tree. The few
//! clauses that sqlparser lacks are respelled with names that hold [`MARKER`], which SQL text cannot.

use std::ops::Range;

use damson_types::{Error, Result, SqlState};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, Word};

use super::dialect::Damson;

pub const MAX_NAME_BYTES: usize = 63;

/// A window's frame exclusion follows this in the name of the window that it builds on, which may be empty.
pub const MARKER: char = '\0';

/// `ROWS FROM (f(), g())` becomes a call of this function.
pub const ROWS_FROM: &str = "\0rows from";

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
    length: usize,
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
        Location::new(1, (self.length - self.rest.as_str().len()) as u64 + 1)
    }
}

pub fn scan(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.contains(MARKER) {
        let message = "invalid byte sequence for encoding \"UTF8\": 0x00";
        return Err(Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message));
    }
    let mut offsets = Offsets { rest: text.chars(), length: text.len(), at: Location::new(1, 1) };
    let mut tokens = match Tokenizer::new(&Damson, text).tokenize_with_location() {
        Ok(tokens) => tokens,
        Err(error) => {
            let position = offsets.advance(error.location).column as u32;
            return Err(Error::new(SqlState::SYNTAX_ERROR, error.message.to_lowercase()).position(position));
        }
    };
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut output = Output { text, tokens: Vec::with_capacity(tokens.len()), open: vec![] };
    for TokenWithSpan { token, span } in tokens {
        let span = Span::new(offsets.advance(span.start), offsets.advance(span.end));
        if matches!(token, Token::Number(..))
            && text[byte_range(span).end..].starts_with(|next: char| next.is_alphabetic() || next == '_')
        {
            return Err(Error::new(SqlState::SYNTAX_ERROR, "trailing junk after numeric literal")
                .position(span.start.column as u32));
        }
        if let Token::CustomBinaryOperator(symbol) = &token
            && let Some(parts) = split_signs(symbol)
        {
            parts.into_iter().for_each(|part| output.push(part, span));
            continue;
        }
        output.push(normalize(token).map_err(|error| error.position(span.start.column as u32))?, span);
    }
    Ok(output.tokens)
}

/// `>=-` is two operators: only one with an unusual character may end in a sign.
fn split_signs(symbol: &str) -> Option<Vec<Token>> {
    let operator = symbol.trim_end_matches(['+', '-']);
    if operator.len() == symbol.len() || symbol.contains(['~', '!', '@', '#', '%', '^', '&', '|', '`', '?']) {
        return None;
    }
    let signs =
        symbol[operator.len()..].chars().map(|sign| if sign == '+' { Token::Plus } else { Token::Minus });
    Some(Tokenizer::new(&Damson, operator).tokenize().ok()?.into_iter().chain(signs).collect())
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
        LAST, LATERAL, LEFT, LIKE, LIMIT, LOCKED, MATCHED, MATERIALIZED, MERGE, NATURAL, NEXT, NOT, NOTHING,
        NOTNULL, NOWAIT, NULL, NULLS, OF, OFFSET, ON, ONLY, OPERATOR, OR, ORDER, ORDINALITY, OUTER, OVER, OVERLAPS,
        OVERRIDING, PARTITION, PRECEDING, PRECISION, RANGE, RECURSIVE, REPEATABLE, RETURNING, RIGHT, ROW, ROWS,
        SELECT, SET, SHARE, SIMILAR, SKIP, SOME, SYSTEM, TABLE, TABLESAMPLE, TEMP, TEMPORARY, THEN, TIES, TIME,
        TIMESTAMP, TO, TRUE, UNBOUNDED, UNION, UNKNOWN, UNLOGGED, UPDATE, USER, USING, VALUE, VALUES, VARYING,
        WHEN, WHERE, WINDOW, WITH, WITHIN, WITHOUT, ZONE,
    ];
    keyword != NoKeyword && WORDS.contains(&keyword)
}

struct Output<'a> {
    text: &'a str,
    tokens: Vec<TokenWithSpan>,
    /// Where the parentheses that are still open are.
    open: Vec<usize>,
}

impl Output<'_> {
    fn push(&mut self, token: Token, span: Span) {
        if token == Token::LParen || matches!(bare_word(&token), Some("with" | "values" | "table")) {
            self.respell_insert_source(span);
        }
        match &token {
            Token::LParen => {
                self.respell_rows_from();
                self.open.push(self.tokens.len());
            }
            Token::RParen => {
                if let Some(open) = self.open.pop() {
                    self.respell_exclusion(open);
                    self.enclose_quantified(open, span);
                }
            }
            Token::Comma if self.respell_lock_list() => return,
            Token::SingleQuotedString(more) if self.continue_string(more, span) => return,
            Token::Word(Word { value, quote_style: None, .. }) => match value.as_str() {
                "isnull" if !self.ends_with(&["as"]) => {
                    self.tokens
                        .extend([keyword("is", Keyword::IS, span), keyword("null", Keyword::NULL, span)]);
                    return;
                }
                "all" if self.ends_with(&["group", "by"]) => return,
                "update" if self.ends_with(&["for", "no", "key"]) => {
                    self.tokens.truncate(self.tokens.len() - 2)
                }
                "share" if self.ends_with(&["for", "key"]) => self.tokens.truncate(self.tokens.len() - 1),
                "any" | "all" | "some" => self.respell_like(),
                _ => {}
            },
            _ => {}
        }
        self.tokens.push(TokenWithSpan::new(token, span));
    }

    fn ends_with(&self, words: &[&str]) -> bool {
        let mut last = self.tokens.iter().rev();
        words.iter().rev().all(|word| last.next().is_some_and(|token| bare_word(&token.token) == Some(word)))
    }

    /// Strings with a line break between them are one.
    fn continue_string(&mut self, more: &str, span: Span) -> bool {
        let Some(TokenWithSpan { token: Token::SingleQuotedString(string), span: last }) =
            self.tokens.last_mut()
        else {
            return false;
        };
        let continues = self.text[byte_range(*last).end..byte_range(span).start].contains('\n');
        if continues {
            string.push_str(more);
            last.end = span.end;
        }
        continues
    }

    /// `LIKE ALL (...)` and its kin take the operator's symbol.
    fn respell_like(&mut self) {
        let spellings: [(&[&str], Token); 4] = [
            (&["not", "like"], Token::ExclamationMarkDoubleTilde),
            (&["not", "ilike"], Token::ExclamationMarkDoubleTildeAsterisk),
            (&["like"], Token::DoubleTilde),
            (&["ilike"], Token::DoubleTildeAsterisk),
        ];
        if let Some((words, operator)) = spellings.into_iter().find(|(words, _)| self.ends_with(words)) {
            self.replace_last(words.len(), operator);
        }
    }

    /// sqlparser takes a parenthesis after `INSERT INTO name` for a list of columns unless `SELECT` follows. So
    /// before any other query it gets a list that holds only the marker.
    fn respell_insert_source(&mut self, span: Span) {
        let [before @ .., TokenWithSpan { token: Token::LParen, .. }] = self.tokens.as_slice() else {
            return;
        };
        let target = before
            .iter()
            .rev()
            .take(8)
            .take_while(|token| matches!(token.token, Token::Word(_) | Token::Period));
        let words: Vec<Option<&str>> = target.map(|token| bare_word(&token.token)).collect();
        let Some(length) = words.windows(2).position(|pair| pair == [Some("into"), Some("insert")]) else {
            return;
        };
        if !words[..length]
            .iter()
            .flatten()
            .any(|word| matches!(*word, "values" | "select" | "with" | "value" | "table"))
        {
            self.open.pop();
            self.tokens.extend(
                [marker(MARKER.into()), Token::RParen, Token::LParen]
                    .map(|token| TokenWithSpan::new(token, span)),
            );
            self.open.push(self.tokens.len() - 1);
        }
    }

    /// `FOR UPDATE OF a, b` is `FOR UPDATE OF a FOR UPDATE OF b`.
    fn respell_lock_list(&mut self) -> bool {
        let Some(start) = self.tokens.len().checked_sub(4) else { return false };
        let word = |at: usize| bare_word(&self.tokens[start + at].token);
        let listed =
            matches!([word(0), word(1), word(2)], [Some("for"), Some("update" | "share"), Some("of")]);
        if listed {
            self.tokens.extend_from_within(start..start + 3);
        }
        listed
    }

    /// Runs at the parenthesis of the first call, since `SELECT a, rows FROM (SELECT ...)` starts alike.
    fn respell_rows_from(&mut self) {
        let Some(open) = self.open.last().copied().filter(|open| (3..self.tokens.len()).contains(open))
        else {
            return;
        };
        let word = |at: usize| self.tokens.get(at).and_then(|token| bare_word(&token.token));
        let in_from = self.tokens[open - 3].token == Token::Comma
            || matches!(word(open - 3), Some("from" | "join" | "lateral"));
        let called = matches!(self.tokens.len() - open, 2 | 4)
            && word(open + 1).is_some_and(|name| name != "values" && !damson_catalog::is_reserved(name));
        if in_from && called && [word(open - 2), word(open - 1)] == [Some("rows"), Some("from")] {
            self.tokens[open - 2].token = marker(ROWS_FROM.into());
            self.tokens.remove(open - 1);
            self.open.pop();
            self.open.push(open - 1);
        }
    }

    fn replace_last(&mut self, count: usize, token: Token) {
        let first = self.tokens.len() - count;
        self.tokens.truncate(first + 1);
        self.tokens[first].token = token;
    }

    /// After `ANY` or `ALL`, sqlparser knows a query only by `SELECT`. An operand may be any query.
    fn enclose_quantified(&mut self, open: usize, span: Span) {
        let [.., operator, quantifier] = &self.tokens[..open] else { return };
        let first = self.tokens.get(open + 1).map(|first| &first.token);
        if matches!(bare_word(&quantifier.token), Some("any" | "all" | "some"))
            && !matches!(operator.token, Token::Word(_))
            && first.is_some_and(|first| {
                *first == Token::LParen || matches!(bare_word(first), Some("values" | "table"))
            })
        {
            self.tokens.insert(open, self.tokens[open].clone());
            self.tokens.push(TokenWithSpan::new(Token::RParen, span));
        }
    }

    fn respell_exclusion(&mut self, open: usize) {
        let clauses: [&[&str]; 4] = [
            &["exclude", "current", "row"],
            &["exclude", "group"],
            &["exclude", "ties"],
            &["exclude", "no", "others"],
        ];
        let Some(clause) = clauses.into_iter().find(|clause| self.ends_with(clause)) else { return };
        let frame_end = self.tokens.len() - clause.len();
        if !matches!(bare_word(&self.tokens[frame_end - 1].token), Some("row" | "preceding" | "following")) {
            return;
        }
        self.tokens.truncate(frame_end);
        let suffix = format!("{MARKER}{}", clause[1]);
        let first = &mut self.tokens[open + 1];
        let starts_clause =
            matches!(bare_word(&first.token), Some("partition" | "order" | "rows" | "range" | "groups"));
        match &mut first.token {
            Token::Word(window) if !starts_clause => window.value.push_str(&suffix),
            _ => {
                let name = TokenWithSpan::new(marker(suffix), first.span);
                self.tokens.insert(open + 1, name);
            }
        }
    }
}

fn marker(value: String) -> Token {
    Token::Word(Word { value, quote_style: Some('"'), keyword: Keyword::NoKeyword })
}

fn keyword(value: &str, keyword: Keyword, span: Span) -> TokenWithSpan {
    TokenWithSpan::new(Token::Word(Word { value: value.into(), quote_style: None, keyword }), span)
}

/// Cuts at semicolons, but for those in a function's `BEGIN ATOMIC ... END`. Empty statements are left out.
pub fn split(tokens: Vec<TokenWithSpan>) -> Vec<Vec<TokenWithSpan>> {
    let (mut statements, mut current, mut depth) =
        (vec![], Vec::<TokenWithSpan>::with_capacity(tokens.len()), 0);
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
