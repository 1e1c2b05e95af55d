//! Cuts a function's body into tokens: enough to find where each piece of SQL ends.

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
        let (kind, length) = next(&body[start..]).ok_or_else(unterminated)?;
        let text = &body[start..start + length];
        tokens.extend(kind.map(|kind| Token { kind, text, start, line }));
        line += text.matches('\n').count();
        start += length;
    }
    Ok(tokens)
}

/// The first token, or `None` for space or a comment, and its length.
fn next(text: &str) -> Option<(Option<Kind>, usize)> {
    let span = |from: usize, belongs: fn(char) -> bool| {
        text[from..].find(|c| !belongs(c)).map_or(text.len(), |end| from + end)
    };
    let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii();
    Some(match text.as_bytes() {
        [first, ..] if first.is_ascii_whitespace() => (None, 1),
        [b'-', b'-', ..] => (None, span(0, |c| c != '\n')),
        [b'/', b'*', ..] => (None, comment_length(text.as_bytes())?),
        [b'\'', ..] => (Some(Kind::String), quoted_length(text.as_bytes(), false)?),
        [b'e' | b'E', b'\'', ..] => (Some(Kind::String), 1 + quoted_length(&text.as_bytes()[1..], true)?),
        [b'"', ..] => {
            let length = quoted_length(text.as_bytes(), false)?;
            (Some(Kind::Quoted(text[1..length - 1].replace("\"\"", "\""))), length)
        }
        [b'$', b'0'..=b'9', ..] => {
            let end = span(1, |c| c.is_ascii_digit());
            (Some(Kind::Parameter(text[1..end].parse().unwrap_or(usize::MAX))), end)
        }
        [b'$', ..] if text[span(1, is_letter)..].starts_with('$') => {
            let tag = &text[..=span(1, is_letter)];
            (Some(Kind::String), text[tag.len()..].find(tag)? + 2 * tag.len())
        }
        [b'0'..=b'9', ..] => (Some(Kind::Other), span(0, |c| c.is_ascii_digit())),
        _ if text.starts_with(is_letter) => {
            let end = span(0, |c| c.is_ascii_alphanumeric() || "_$".contains(c) || !c.is_ascii());
            (Some(Kind::Word(text[..end].to_ascii_lowercase())), end)
        }
        [b':', b'=' | b':', ..] | [b'.', b'.', ..] | [b'<', b'<', ..] | [b'>', b'>', ..] => {
            (Some(Kind::Other), 2)
        }
        _ => (Some(Kind::Other), 1),
    })
}

fn quoted_length(text: &[u8], has_escapes: bool) -> Option<usize> {
    let (quote, mut at) = (text[0], 1);
    loop {
        at += match *text.get(at)? {
            b'\\' if has_escapes => 2,
            byte if byte != quote => 1,
            _ if text.get(at + 1) == Some(&quote) => 2,
            _ => return Some(at + 1),
        };
    }
}

fn comment_length(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match text.get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}
