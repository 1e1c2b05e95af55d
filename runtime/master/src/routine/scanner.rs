//! Cuts a function's body into tokens: enough to find where each piece of SQL ends.

use damson_sql::{Lexeme, first_lexeme};
use damson_types::{Error, Result, SqlState};

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// In lower case.
    Word(String),
    Quoted(String),
    /// `$1` is 1.
    Parameter(usize),
    String,
    /// A number, or punctuation.
    Other,
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
    pub line: usize,
}

impl Token<'_> {
    /// Whether it is this keyword or punctuation.
    pub fn is(&self, wanted: &str) -> bool {
        match &self.kind {
            Kind::Word(word) => word == wanted,
            kind => *kind == Kind::Other && self.text == wanted,
        }
    }

    pub fn name(&self) -> Option<&str> {
        if let Kind::Word(name) | Kind::Quoted(name) = &self.kind { Some(name) } else { None }
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

pub fn scan(body: &str) -> Result<Vec<Token<'_>>> {
    let (mut tokens, mut start, mut line) = (vec![], 0, 1);
    while start < body.len() {
        let unterminated =
            || Error::new(SqlState::SYNTAX_ERROR, format!("unterminated quote or comment at line {line}"));
        let (lexeme, length) = first_lexeme(&body[start..]).ok_or_else(unterminated)?;
        let text = &body[start..start + length];
        tokens.extend(kind_of(lexeme, text).map(|kind| Token { kind, text, start, line }));
        line += text.matches('\n').count();
        start += length;
    }
    Ok(tokens)
}

fn kind_of(lexeme: Lexeme, text: &str) -> Option<Kind> {
    Some(match lexeme {
        Lexeme::Space | Lexeme::Comment => return None,
        Lexeme::Word => Kind::Word(text.to_ascii_lowercase()),
        Lexeme::Quoted => Kind::Quoted(text[1..text.len() - 1].replace("\"\"", "\"")),
        Lexeme::Parameter => Kind::Parameter(text[1..].parse().unwrap_or(usize::MAX)),
        Lexeme::String => Kind::String,
        Lexeme::Other => Kind::Other,
    })
}
