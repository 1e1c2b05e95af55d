//! Finds where tokens end, without reading their values or allocating: enough to count them, to find comments,
//! or to cut a function's body into its pieces of SQL.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lexeme {
    Space,
    Comment,
    Word,
    Quoted,
    Parameter,
    String,
    /// Digits, or punctuation.
    Other,
}

/// With its length. `None` if a quote or a comment does not end. The text must not be empty.
pub fn first_lexeme(text: &str) -> Option<(Lexeme, usize)> {
    let span = |from: usize, belongs: fn(char) -> bool| {
        text[from..].find(|c| !belongs(c)).map_or(text.len(), |end| from + end)
    };
    let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii();
    Some(match text.as_bytes() {
        [first, ..] if first.is_ascii_whitespace() => (Lexeme::Space, 1),
        [b'-', b'-', ..] => (Lexeme::Comment, span(0, |c| c != '\n' && c != '\r')),
        [b'/', b'*', ..] => (Lexeme::Comment, comment_length(text.as_bytes())?),
        [b'\'', ..] => (Lexeme::String, quoted_length(text.as_bytes(), false)?),
        [b'e' | b'E', b'\'', ..] => (Lexeme::String, 1 + quoted_length(&text.as_bytes()[1..], true)?),
        [b'"', ..] => (Lexeme::Quoted, quoted_length(text.as_bytes(), false)?),
        [b'$', b'0'..=b'9', ..] => (Lexeme::Parameter, span(1, |c| c.is_ascii_digit())),
        [b'$', ..] if text[span(1, is_letter)..].starts_with('$') => {
            let tag = &text[..=span(1, is_letter)];
            (Lexeme::String, text[tag.len()..].find(tag)? + 2 * tag.len())
        }
        [b'0'..=b'9', ..] => (Lexeme::Other, span(0, |c| c.is_ascii_digit())),
        _ if text.starts_with(is_letter) => {
            (Lexeme::Word, span(0, |c| c.is_ascii_alphanumeric() || "_$".contains(c) || !c.is_ascii()))
        }
        [b':', b'=' | b':', ..] | [b'.', b'.', ..] | [b'<', b'<', ..] | [b'>', b'>', ..] => {
            (Lexeme::Other, 2)
        }
        _ => (Lexeme::Other, 1),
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
