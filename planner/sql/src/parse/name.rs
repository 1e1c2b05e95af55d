//! Names that may have a schema, in statements and in strings.

use std::ops::Range;

use damson_types::{Error, Result, SqlState};
use sqlparser::ast;

use super::tokens::{MAX_NAME_BYTES, byte_range, truncate};

#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub parts: Vec<String>,
    pub range: Range<usize>,
}

impl Name {
    pub fn of<'a>(idents: impl Iterator<Item = &'a ast::Ident> + Clone) -> Name {
        let range =
            |ident: Option<&ast::Ident>| ident.map(|ident| byte_range(ident.span)).unwrap_or_default();
        let range = range(idents.clone().next()).start..range(idents.clone().last()).end;
        Name { parts: idents.map(|ident| ident.value.clone()).collect(), range }
    }

    /// Without its qualifiers.
    pub fn last(&self) -> &str {
        self.parts.last().map_or("", String::as_str)
    }

    /// The table and the column of `table.column`.
    pub fn split_last(&self) -> Option<(Name, &str)> {
        let (last, rest) = self.parts.split_last().filter(|(_, rest)| !rest.is_empty())?;
        Some((Name { parts: rest.to_vec(), range: self.range.clone() }, last))
    }

    pub fn position(&self) -> u32 {
        self.range.start as u32 + 1
    }
}

impl From<&ast::ObjectName> for Name {
    fn from(name: &ast::ObjectName) -> Name {
        Name::of(name.0.iter().filter_map(|part| part.as_ident()))
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.parts.join("."))
    }
}

/// Splits a name such as `public."Orders"` into its parts, as `regclass` reads it.
pub fn parse_name(text: &str) -> Result<Vec<String>> {
    let invalid = || Error::new(SqlState::INVALID_NAME, "invalid name syntax");
    let (mut parts, mut rest) = (vec![], text.trim());
    loop {
        let mut part = String::new();
        if rest.starts_with('"') {
            while let Some(quoted) = rest.strip_prefix('"') {
                let piece;
                (piece, rest) = quoted.split_once('"').ok_or_else(invalid)?;
                part.extend([piece, if rest.starts_with('"') { "\"" } else { "" }]);
            }
        } else {
            let end = rest.find(|next: char| next == '.' || next.is_whitespace()).unwrap_or(rest.len());
            (part, rest) = (rest[..end].to_ascii_lowercase(), &rest[end..]);
        }
        if part.is_empty() {
            return Err(invalid());
        }
        parts.push(truncate(&part, MAX_NAME_BYTES).to_owned());
        if rest.is_empty() {
            return Ok(parts);
        }
        rest = rest.trim_start().strip_prefix('.').ok_or_else(invalid)?.trim_start();
    }
}
