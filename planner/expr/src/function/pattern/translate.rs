//! Turns PostgreSQL's patterns into those that the matchers take.

use std::str::Chars;

use damson_types::{Error, Result, SqlState};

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

pub struct Translated {
    /// In the syntax of `fancy_regex` if it `backtracks`, and otherwise of `regex`.
    pub source: String,
    /// With those that the expression sets itself.
    pub flags: Flags,
    pub backtracks: bool,
    /// Whether trying greedy repeats and earlier alternatives first might end a match in the wrong place.
    pub ambiguous: bool,
    pub shortest: bool,
}

/// Whether a group prefers its shortest match: its first atom with a preference decides, unless it has branches.
#[derive(Default)]
struct Preference {
    of_earlier_atoms: Option<bool>,
    of_last_atom: Option<bool>,
    branches: bool,
}

impl Preference {
    fn shortest(&self) -> Option<bool> {
        if self.branches { Some(false) } else { self.of_earlier_atoms.or(self.of_last_atom) }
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
    let out = format!(
        "(?{}{})",
        if flags.anchor_at_newline { "m" } else { "" },
        if flags.stop_at_newline { "-s" } else { "s" }
    );
    let mut translator = Translator {
        rest: source.chars(),
        flags,
        out,
        open: vec![],
        current: Preference::default(),
        choices: 0,
        backtracks: false,
    };
    while let Some(next) = translator.rest.next() {
        translator.atom(next)?;
    }
    let Translator { out, backtracks, choices, current, .. } = translator;
    let source = BOUNDARIES
        .iter()
        .filter(|_| backtracks)
        .fold(out, |out, (linear, backtracking)| out.replace(linear, backtracking));
    Ok(Translated {
        source,
        flags,
        backtracks,
        ambiguous: choices > 1,
        shortest: current.shortest() == Some(true),
    })
}

struct Translator<'a> {
    rest: Chars<'a>,
    flags: Flags,
    out: String,
    /// Of the groups around the current one.
    open: Vec<Preference>,
    current: Preference,
    /// Counts repeats once, and branches twice.
    choices: usize,
    backtracks: bool,
}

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

    fn atom(&mut self, next: char) -> Result<()> {
        if !matches!(next, '*' | '+' | '?' | '{' | ' ') {
            self.current.of_earlier_atoms =
                self.current.of_earlier_atoms.or(self.current.of_last_atom.take());
        }
        match next {
            _ if self.flags.literal => self.literal(next),
            '#' if self.flags.expanded => self.rest.by_ref().take_while(|next| *next != '\n').for_each(drop),
            _ if self.flags.expanded && next.is_ascii_whitespace() => {}
            '\\' if self.rest.as_str().starts_with(|digit| matches!(digit, '1'..='9')) => {
                let (case, digit) =
                    (if self.flags.ignore_case { "i" } else { "" }, self.rest.next().unwrap_or('1'));
                self.out.push_str(&format!("(?{case}:\\{digit})"));
                self.backtracks = true;
            }
            '\\' => match self.escape()? {
                Escape::Character(character) => self.literal(character),
                Escape::Class(text) | Escape::Constraint(text) => self.out.push_str(text),
            },
            '[' if self.eat("[:<:]]") => self.out.push_str(r"(?-u:\b{start})"),
            '[' if self.eat("[:>:]]") => self.out.push_str(r"(?-u:\b{end})"),
            '[' => self.bracket()?,
            '(' if self.eat("?#") => drop(self.until(")")),
            '(' => self.open_group()?,
            ')' => {
                let outer = self.open.pop().ok_or_else(|| invalid("parentheses () not balanced"))?;
                self.current.of_last_atom = std::mem::replace(&mut self.current, outer).shortest();
                self.out.push(')');
            }
            '|' => {
                (self.current.branches, self.choices) = (true, self.choices + 2);
                self.out.push('|');
            }
            '{' if self.rest.as_str().starts_with(|digit: char| digit.is_ascii_digit()) => {
                let bounds = self.until("}").ok_or_else(|| invalid("braces {} not balanced"))?;
                if !bounds.split(',').all(|bound| bound.is_empty() || bound.parse::<u8>().is_ok()) {
                    return Err(invalid("invalid repetition count(s)"));
                }
                self.quantifier(&format!("{{{bounds}}}"))?;
            }
            '*' | '+' | '?' => self.quantifier(next.encode_utf8(&mut [0; 4]))?,
            '.' | '^' | '$' => self.out.push(next),
            _ => self.literal(next),
        }
        Ok(())
    }

    fn open_group(&mut self) -> Result<()> {
        let kind =
            ["?:", "?=", "?!", "?<=", "?<!", "?"].into_iter().find(|kind| self.eat(kind)).unwrap_or("");
        self.backtracks |= kind.contains(['=', '!']);
        self.open.push(std::mem::take(&mut self.current));
        self.out.extend(["(", kind]);
        if kind == "?" { Err(invalid("quantifier operand invalid")) } else { Ok(()) }
    }

    fn quantifier(&mut self, text: &str) -> Result<()> {
        let lazy = self.eat("?");
        if !text.starts_with('{') || text.contains(',') {
            (self.current.of_last_atom, self.choices) = (Some(lazy), self.choices + 1);
        }
        self.out.extend([text, if lazy { "?" } else { "" }]);
        if self.rest.as_str().starts_with(['*', '+', '?']) {
            Err(invalid("quantifier operand invalid"))
        } else {
            Ok(())
        }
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
        let before_marker =
            markers.len() == 2 && escape.is_some_and(|escape| rest.as_str().contains(&format!("{escape}\"")));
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
            '%' => out.push_str(if before_marker { ".*?" } else { ".*" }),
            '_' => out.push('.'),
            '(' => out.push_str("(?:"),
            '.' | '^' | '$' => out.extend(['\\', character]),
            _ => out.push(character),
        }
    }
    out.push_str(")$");
    Ok(())
}
