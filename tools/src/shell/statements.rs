//! Cuts lines of input into statements, at semicolons outside quotes, comments and parentheses.

use std::ops::Range;

#[derive(Default)]
pub struct Statements {
    text: String,
    /// How much of `text` has been cut into whole tokens.
    scanned: usize,
    depth: usize,
    /// Whether more than space and comments has been seen.
    has_begun: bool,
    /// Open `BEGIN ATOMIC` and `CASE` blocks, inside which a semicolon ends nothing.
    blocks: usize,
    /// What a line must contain to close the quote or comment that is open.
    awaited: Option<char>,
}

impl Statements {
    /// The statements that this line completes. A line that starts with a backslash is one by itself.
    pub fn push(&mut self, line: &str) -> Vec<String> {
        if self.awaited.is_none() && line.trim_start().starts_with('\\') {
            return vec![line.to_owned()];
        }
        self.text.push_str(line);
        if self.awaited.is_some_and(|closer| !line.contains(closer)) {
            return Vec::new();
        }
        let (mut statements, mut start) = (Vec::new(), 0);
        self.awaited = None;
        while self.scanned < self.text.len() {
            let rest = &self.text[self.scanned..];
            let Some(length) = token_length(rest) else {
                self.awaited = rest.trim_start_matches(['e', 'E']).chars().next();
                break;
            };
            self.scanned += length;
            if self.ends_statement(self.scanned - length..self.scanned) {
                statements.extend(
                    std::mem::take(&mut self.has_begun).then(|| self.text[start..self.scanned].to_owned()),
                );
                start = self.scanned;
            }
        }
        self.text.drain(..start);
        self.scanned -= start;
        statements
    }

    fn ends_statement(&mut self, token: Range<usize>) -> bool {
        let (before, token) = (&self.text[..token.start], &self.text[token]);
        let is = |word| token.eq_ignore_ascii_case(word);
        let follows_begin =
            || before.split_whitespace().next_back().is_some_and(|word| word.eq_ignore_ascii_case("begin"));
        match token {
            ";" if self.depth == 0 && self.blocks == 0 => return true,
            "(" => self.depth += 1,
            ")" => self.depth = self.depth.saturating_sub(1),
            _ if (is("atomic") && follows_begin()) || (is("case") && self.blocks > 0) => self.blocks += 1,
            _ if is("end") => self.blocks = self.blocks.saturating_sub(1),
            _ => {}
        }
        self.has_begun |= !is_blank(token);
        false
    }

    pub fn is_pending(&self) -> bool {
        self.has_begun || self.awaited.is_some()
    }

    /// A last statement that has no semicolon.
    pub fn finish(self) -> Option<String> {
        self.is_pending().then_some(self.text)
    }
}

fn is_blank(token: &str) -> bool {
    token.trim().is_empty() || token.starts_with("--") || token.starts_with("/*")
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// The length of the first token, or `None` if it is a quote or a comment that does not end.
fn token_length(text: &str) -> Option<usize> {
    let word = |text: &str| text.bytes().take_while(|byte| is_word_byte(*byte)).count();
    match text.as_bytes() {
        [b'-', b'-', ..] => Some(text.find(['\n', '\r']).unwrap_or(text.len())),
        [b'/', b'*', ..] => comment_length(text.as_bytes()),
        [quote @ (b'\'' | b'"'), ..] => Some(text[1..].find(char::from(*quote))? + 2),
        [b'e' | b'E', b'\'', ..] => escape_string_length(text.as_bytes()),
        [b'$', next, ..] if !next.is_ascii_digit() && text[1 + word(&text[1..])..].starts_with('$') => {
            let (tag, body) = text.split_at(word(&text[1..]) + 2);
            Some(body.find(tag)? + 2 * tag.len())
        }
        [first, ..] if is_word_byte(*first) => {
            Some(text.bytes().take_while(|byte| is_word_byte(*byte) || *byte == b'$').count())
        }
        _ => Some(1),
    }
}

fn comment_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match text.get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

fn escape_string_length(text: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        match text.get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
            [b'\'', ..] => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// The place of each token that is outside parentheses, and is not space or a comment.
pub fn outer_tokens(statement: &str) -> impl Iterator<Item = Range<usize>> {
    let (mut at, mut depth) = (0, 0);
    let next = move || {
        let token = at..at + token_length(statement.get(at..).filter(|rest| !rest.is_empty())?)?;
        let text = &statement[token.clone()];
        depth += i32::from(text == "(") - i32::from(text == ")");
        at = token.end;
        Some((depth == 0 && !is_blank(text)).then_some(token))
    };
    std::iter::from_fn(next).flatten()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Backslash,
    CopyIn,
    CopyOut,
    /// Its count of rows is worth showing.
    Counted,
    Other,
}

impl Kind {
    pub fn of(statement: &str) -> Kind {
        let mut words = outer_tokens(statement).map(|token| statement[token].to_ascii_lowercase());
        match words.next().unwrap_or_default().as_str() {
            "\\" => Kind::Backslash,
            "copy" => {
                let mut rest = words.skip_while(|word| word != "from" && word != "to");
                match (rest.next().as_deref(), rest.next().as_deref()) {
                    (Some("from"), Some("stdin")) => Kind::CopyIn,
                    (Some("to"), Some("stdout")) => Kind::CopyOut,
                    _ => Kind::Counted,
                }
            }
            "insert" | "update" | "delete" | "merge" => Kind::Counted,
            _ => Kind::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_semicolons_end_statements() {
        let expected = [
            "select ';', \";\", E'\\';''', (1;2) -- ;\n /* ; /* ; */\n ; */ ;",
            " do $a$ ; $$\n\\x ; $a$;",
            "\ncreate function f() returns int begin atomic select case when true then $1 end; end;",
            " -- ;\rselect 1;",
            "\nselect a$b$",
        ];
        let (script, mut statements) = (expected.concat(), Statements::default());
        let mut found: Vec<String> =
            script.split_inclusive('\n').flat_map(|line| statements.push(line)).collect();
        found.extend(statements.finish());
        assert_eq!(found, expected);
    }

    #[test]
    fn copy_is_told_by_its_outer_words() {
        assert_eq!(Kind::of("/* x */ COPY t (a, b) FROM stdin;"), Kind::CopyIn);
        assert_eq!(Kind::of("copy (select * from stdin) to STDOUT"), Kind::CopyOut);
        assert_eq!(Kind::of("copy t from 'stdin'"), Kind::Counted);
    }
}
