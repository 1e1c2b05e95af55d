//! Turns PostgreSQL's patterns into those that the matchers take.

use std::str::Chars;

use damson_types::text::split_digits;
use damson_types::{Error, Result, SqlState};

use super::shape::{Group, Piece};
use crate::errors::{bad_argument, fail};

#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub global: bool,
    ignore_case: bool,
    /// `.` and `[^x]` do not match a newline.
    stop_at_newline: bool,
    anchor_at_newline: bool,
    expanded: bool,
    literal: bool,
}

impl Flags {
    pub fn parse(letters: &str) -> Result<Flags> {
        letters.chars().try_fold(Flags::default(), Flags::with)
    }

    fn with(self, letter: char) -> Result<Flags> {
        Ok(match letter {
            'g' => Flags { global: true, ..self },
            'i' | 'c' => Flags { ignore_case: letter == 'i', ..self },
            'x' | 't' => Flags { expanded: letter == 'x', ..self },
            'q' => Flags { literal: true, ..self },
            'n' | 'm' | 's' | 'p' | 'w' => Flags {
                stop_at_newline: !matches!(letter, 's' | 'w'),
                anchor_at_newline: !matches!(letter, 's' | 'p'),
                ..self
            },
            'b' | 'e' => return Err(Error::unsupported("a basic or extended POSIX regular expression")),
            _ => return bad_argument(format!("invalid regular expression option: \"{letter}\"")),
        })
    }
}

pub fn invalid(cause: &str) -> Error {
    Error::new(SqlState::INVALID_REGULAR_EXPRESSION, format!("invalid regular expression: {cause}"))
}

/// Groups may nest this deep.
const MAX_NESTING: usize = 200;

pub struct Translated {
    /// In the syntax of `regex`, but for lookaround and back references.
    pub source: String,
    /// The start of `source`, which sets its flags.
    pub options: String,
    pub shape: Group,
    /// With those that the expression sets itself.
    pub flags: Flags,
    pub captures: usize,
    pub looks_around: bool,
    pub refers_back: bool,
}

impl Translated {
    /// A source in the syntax of `fancy_regex`.
    pub fn for_backtracking(&self, source: &str) -> String {
        BOUNDARIES.iter().fold(source.into(), |out, (linear, backtracking)| out.replace(linear, backtracking))
    }
}

/// Word boundaries as the linear matcher writes them, and as the backtracking one does.
const BOUNDARIES: [(&str, &str); 4] = [
    (r"(?-u:\b{start})", "(?<![[:word:]])(?=[[:word:]])"),
    (r"(?-u:\b{end})", "(?<=[[:word:]])(?![[:word:]])"),
    (r"(?-u:\b)", "(?:(?<![[:word:]])(?=[[:word:]])|(?<=[[:word:]])(?![[:word:]]))"),
    (r"(?-u:\B)", "(?:(?<=[[:word:]])(?=[[:word:]])|(?<![[:word:]])(?![[:word:]]))"),
];

pub fn regex(source: &str, mut flags: Flags) -> Result<Translated> {
    let mut source = source;
    if !flags.literal {
        flags.literal = source.starts_with("***=");
        source = source.strip_prefix("***=").or(source.strip_prefix("***:")).unwrap_or(source);
    }
    if let Some((letters, rest)) = source.strip_prefix("(?").and_then(|rest| rest.split_once(')'))
        && !flags.literal
        && letters.starts_with(|first: char| first.is_ascii_alphabetic())
    {
        flags =
            letters.chars().try_fold(flags, Flags::with).map_err(|_| invalid("invalid embedded option"))?;
        source = rest;
    }
    let options = format!(
        "(?{}{})",
        if flags.anchor_at_newline { "m" } else { "" },
        if flags.stop_at_newline { "-s" } else { "s" }
    );
    let (rest, out) = (source.chars(), options.clone());
    let mut translator =
        Translator { rest, flags, out, captures: 0, looking: 0, looks_around: false, refers_back: false };
    let shape = translator.group(None, 0)?;
    let Translator { out: source, captures, looks_around, refers_back, .. } = translator;
    Ok(Translated { source, options, shape, flags, captures, looks_around, refers_back })
}

struct Translator<'a> {
    rest: Chars<'a>,
    flags: Flags,
    out: String,
    captures: usize,
    /// How many lookarounds are open. No group captures within them.
    looking: usize,
    looks_around: bool,
    refers_back: bool,
}

#[derive(Clone, Copy)]
enum Escape {
    Character(char),
    Class(&'static str),
    Constraint(&'static str),
}

impl Translator<'_> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.as_str().strip_prefix(prefix).map(|rest| self.rest = rest.chars()).is_some()
    }

    fn until(&mut self, end: &str) -> Option<String> {
        let (inside, rest) = self.rest.as_str().split_once(end)?;
        self.rest = rest.chars();
        Some(inside.to_owned())
    }

    /// Reads up to the parenthesis that closes a group, or at depth 0 to the end.
    fn group(&mut self, capture: Option<usize>, depth: usize) -> Result<Group> {
        if depth > MAX_NESTING {
            return Err(invalid("regular expression is too complex"));
        }
        let (mut branches, mut pieces) = (vec![], vec![]);
        loop {
            let start = self.out.len();
            match self.next_token() {
                Some(next) if self.flags.literal => self.literal(next),
                Some('|') => {
                    self.out.push('|');
                    branches.push(std::mem::take(&mut pieces));
                }
                None if depth == 0 => break,
                Some(')') if depth > 0 => break,
                None | Some(')') => return Err(invalid("parentheses () not balanced")),
                Some(next) => {
                    let (group, repeatable) = self.atom(next, depth)?;
                    let mut piece = Piece::new(self.out[start..].into(), group);
                    if repeatable {
                        self.quantifier(&mut piece)?;
                        self.out.replace_range(start.., &piece.source());
                    }
                    pieces.push(piece);
                }
            }
        }
        branches.push(pieces);
        Ok(Group { capture, branches })
    }

    /// The next character that is not in a comment, nor white space that the flags ignore.
    fn next_token(&mut self) -> Option<char> {
        loop {
            match self.rest.next()? {
                next if self.flags.literal => return Some(next),
                '#' if self.flags.expanded => {
                    self.rest.by_ref().take_while(|next| *next != '\n').for_each(drop)
                }
                next if self.flags.expanded && next.is_ascii_whitespace() => {}
                '(' if self.eat("?#") => drop(self.until(")")),
                next => return Some(next),
            }
        }
    }

    /// Gives the group that the atom is, if any, and whether a quantifier may follow it.
    fn atom(&mut self, next: char, depth: usize) -> Result<(Option<Group>, bool)> {
        let atom = match next {
            '\\' if self.rest.as_str().starts_with(|digit| matches!(digit, '1'..='9')) => {
                return self.back_reference();
            }
            '\\' => self.escape()?,
            '[' if self.eat("[:<:]]") => Escape::Constraint(r"(?-u:\b{start})"),
            '[' if self.eat("[:>:]]") => Escape::Constraint(r"(?-u:\b{end})"),
            '[' => return self.bracket().map(|()| (None, true)),
            '(' => return self.parenthesized(depth),
            '*' | '+' | '?' => return Err(invalid("quantifier operand invalid")),
            '{' if self.at_digit() => return Err(invalid("quantifier operand invalid")),
            '.' => Escape::Class("."),
            '^' => Escape::Constraint("^"),
            '$' => Escape::Constraint("$"),
            _ => Escape::Character(next),
        };
        match atom {
            Escape::Character(character) => self.literal(character),
            Escape::Class(text) | Escape::Constraint(text) => self.out.push_str(text),
        }
        Ok((None, !matches!(atom, Escape::Constraint(_))))
    }

    fn at_digit(&self) -> bool {
        self.rest.as_str().starts_with(|digit: char| digit.is_ascii_digit())
    }

    /// Several digits that number no group are a character in octal.
    fn back_reference(&mut self) -> Result<(Option<Group>, bool)> {
        let (digits, rest) = split_digits(self.rest.as_str());
        match digits.parse::<usize>() {
            Ok(number) if number <= self.captures && self.looking == 0 => {
                self.out
                    .push_str(&format!("(?{}:\\{number})", if self.flags.ignore_case { "i" } else { "" }));
                (self.rest, self.refers_back) = (rest.chars(), true);
            }
            _ if digits.len() > 1
                && let Escape::Character(character) = self.code(8, 3)? =>
            {
                self.literal(character)
            }
            _ => return Err(invalid("invalid backreference number")),
        }
        Ok((None, true))
    }

    fn parenthesized(&mut self, depth: usize) -> Result<(Option<Group>, bool)> {
        let kind = ["?:", "?=", "?!", "?<=", "?<!"].into_iter().find(|kind| self.eat(kind));
        let (looks, captures) = (kind.is_some_and(|kind| kind != "?:"), kind.is_none() && self.looking == 0);
        self.captures += usize::from(captures);
        self.out.extend(["(", if captures { "" } else { kind.unwrap_or("?:") }]);
        (self.looking, self.looks_around) = (self.looking + usize::from(looks), self.looks_around || looks);
        let group = self.group(captures.then_some(self.captures), depth + 1)?;
        self.looking -= usize::from(looks);
        self.out.push(')');
        Ok(((!looks).then_some(group), !looks))
    }

    /// Reads a quantifier, if one comes next.
    fn quantifier(&mut self, piece: &mut Piece) -> Result<()> {
        let (before, mut prefers) = (self.rest.clone(), true);
        (piece.least, piece.most) = match self.next_token() {
            Some('*') => (0, None),
            Some('+') => (1, None),
            Some('?') => (0, Some(1)),
            Some('{') if self.at_digit() => {
                let bounds = self.until("}").ok_or_else(|| invalid("braces {} not balanced"))?;
                let (least, most) = bounds.split_once(',').unwrap_or((&bounds, &bounds));
                prefers = bounds.contains(',');
                match (least.parse::<u8>(), most.parse::<u8>()) {
                    (Ok(least), _) if most.is_empty() => (least.into(), None),
                    (Ok(least), Ok(most)) if least <= most => (least.into(), Some(most.into())),
                    _ => return Err(invalid("invalid repetition count(s)")),
                }
            }
            _ => {
                self.rest = before;
                return Ok(());
            }
        };
        piece.lazy = Some(self.eat("?")).filter(|_| prefers);
        Ok(())
    }

    fn literal(&mut self, character: char) {
        self.out.push('[');
        self.range(character, character);
        self.out.push(']');
    }

    /// Members of a class. Case is ignored here, since the crate would also fold letters beyond ASCII.
    fn range(&mut self, first: char, last: char) {
        let mut write =
            |first: u32, last: u32| self.out.push_str(&format!("\\x{{{first:x}}}-\\x{{{last:x}}}"));
        write(first.into(), last.into());
        for (a, z) in [('a', 'z'), ('A', 'Z')] {
            if self.flags.ignore_case && first.max(a) <= last.min(z) {
                write(u32::from(first.max(a)) ^ 0x20, u32::from(last.min(z)) ^ 0x20);
            }
        }
    }

    fn code(&mut self, radix: u32, most_digits: usize) -> Result<Escape> {
        let text = self.rest.as_str();
        let (digits, rest) =
            text.split_at(text.chars().take(most_digits).take_while(|digit| digit.is_digit(radix)).count());
        self.rest = rest.chars();
        let character =
            u32::from_str_radix(if digits.is_empty() && radix == 8 { "0" } else { digits }, radix)
                .ok()
                .and_then(char::from_u32);
        character.map(Escape::Character).ok_or_else(|| invalid("invalid escape \\ sequence"))
    }

    fn escape(&mut self) -> Result<Escape> {
        let bad = || invalid("invalid escape \\ sequence");
        Ok(match self.rest.next().ok_or_else(bad)? {
            'd' => Escape::Class("[0-9]"),
            'D' => Escape::Class("[^0-9]"),
            's' => Escape::Class("[[:space:]]"),
            'S' => Escape::Class("[^[:space:]]"),
            'w' => Escape::Class("[[:word:]]"),
            'W' => Escape::Class("[^[:word:]]"),
            'A' => Escape::Constraint(r"\A"),
            'Z' => Escape::Constraint(r"\z"),
            'm' => Escape::Constraint(r"(?-u:\b{start})"),
            'M' => Escape::Constraint(r"(?-u:\b{end})"),
            'y' => Escape::Constraint(r"(?-u:\b)"),
            'Y' => Escape::Constraint(r"(?-u:\B)"),
            'x' => self.code(16, 8)?,
            'u' => self.code(16, 4)?,
            'U' => self.code(16, 8)?,
            '0' => self.code(8, 2)?,
            'c' => Escape::Character(char::from(self.rest.next().ok_or_else(bad)? as u8 & 0x1f)),
            letter if letter.is_ascii_alphanumeric() => Escape::Character(
                b"\x07\x08\\\x1b\x0c\n\r\t\x0b"["abBefnrtv".find(letter).ok_or_else(bad)?].into(),
            ),
            other => Escape::Character(other),
        })
    }

    fn bracket(&mut self) -> Result<()> {
        let opening = match (self.eat("^"), self.flags.stop_at_newline) {
            (true, true) => "[^\\n",
            (true, false) => "[^",
            _ => "[",
        };
        self.out.push_str(opening);
        let mut at_start = true;
        while std::mem::take(&mut at_start) || !self.eat("]") {
            match self.member()? {
                Escape::Character(first) if !self.rest.as_str().starts_with("-]") && self.eat("-") => {
                    match self.member()? {
                        Escape::Character(last) if first <= last => self.range(first, last),
                        _ => return Err(invalid("invalid character range")),
                    }
                }
                Escape::Character(only) => self.range(only, only),
                Escape::Class(class) => self.out.push_str(class),
                Escape::Constraint(_) => return Err(invalid("invalid escape \\ sequence")),
            }
        }
        self.out.push(']');
        Ok(())
    }

    fn member(&mut self) -> Result<Escape> {
        const CLASSES: &str = "[:alnum:] [:alpha:] [:ascii:] [:blank:] [:cntrl:] [:digit:] [:graph:] [:lower:] [:print:] \
            [:punct:] [:space:] [:upper:] [:word:] [:xdigit:]";
        let unbalanced = || invalid("brackets [] not balanced");
        match self.rest.next().ok_or_else(unbalanced)? {
            '\\' => self.escape(),
            '[' if self.eat(":") => {
                let name = self.until(":]").ok_or_else(unbalanced)?;
                let name = if self.flags.ignore_case && matches!(name.as_str(), "lower" | "upper") {
                    "alpha"
                } else {
                    &name
                };
                let class = CLASSES.split(' ').find(|class| class[2..class.len() - 2] == *name);
                class.map(Escape::Class).ok_or_else(|| invalid("invalid character class"))
            }
            '[' if self.eat(".") || self.eat("=") => match self.rest.next() {
                Some(only) if self.eat(".]") || self.eat("=]") => Ok(Escape::Character(only)),
                _ => Err(invalid("invalid collating element")),
            },
            other => Ok(Escape::Character(other)),
        }
    }
}

fn escape_character(escape: &str) -> Result<Option<char>> {
    if escape.chars().count() > 1 {
        fail(SqlState::INVALID_ESCAPE_SEQUENCE, "invalid escape string")
    } else {
        Ok(escape.chars().next())
    }
}

/// The same `LIKE` pattern with the backslash as its escape.
pub fn like_escape(pattern: &str, escape: &str, out: &mut String) -> Result<()> {
    let (escape, mut escaped) = (escape_character(escape)?, false);
    for character in pattern.chars() {
        match character {
            _ if escaped => out.push(character),
            _ if Some(character) == escape => out.push('\\'),
            '\\' => out.push_str("\\\\"),
            _ => out.push(character),
        }
        escaped = !escaped && Some(character) == escape;
    }
    Ok(())
}

/// The regular expression for a `SIMILAR TO` pattern. Escaped double quotes mark the part that `substring` gives.
pub fn similar_to(pattern: &str, escape: &str, out: &mut String) -> Result<()> {
    let (escape, mut rest, mut depth) = (escape_character(escape)?, pattern.chars(), 0);
    let mut markers = ["){1,1}?(", "){1,1}(?:"].into_iter();
    out.push_str("^(?:");
    while let Some(character) = rest.next() {
        match character {
            _ if Some(character) == escape => match (rest.next(), depth) {
                (Some('"'), 0) => out.push_str(markers.next().ok_or_else(|| {
                    Error::new(
                        SqlState(*b"2200C"),
                        "SQL regular expression may not contain more than two escape-double-quote separators",
                    )
                })?),
                (next, _) => out.extend(next.into_iter().flat_map(|next| ['\\', next])),
            },
            '\\' => out.push_str("\\\\"),
            '[' | ']' => {
                depth = (depth + if character == '[' { 1 } else { -1 }).max(0);
                out.push(character);
            }
            _ if depth > 0 => out.push(character),
            '%' => out.push_str(".*"),
            '_' => out.push('.'),
            '(' => out.push_str("(?:"),
            '.' | '^' | '$' => out.extend(['\\', character]),
            _ => out.push(character),
        }
    }
    out.push_str(")$");
    Ok(())
}
