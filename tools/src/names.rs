//! Names from the command line and from files, made safe to put in SQL.

use anyhow::{Result, ensure};
use damson_types::text::quote_identifier;

/// Reads `table` or `schema.table` as SQL does: folded to lower case, except inside double quotes.
pub fn table_name(text: &str) -> Result<String> {
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '"' if is_quoted && letters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => part.push(letter),
            '.' => parts.push(std::mem::take(&mut part)),
            _ => part.push(letter.to_ascii_lowercase()),
        }
    }
    parts.push(part);
    ensure!(
        !is_quoted && parts.len() <= 2 && parts.iter().all(|part| !part.is_empty()),
        "this is not a table's name"
    );
    Ok(parts.iter().map(|part| quote_identifier(part)).collect::<Vec<_>>().join("."))
}

pub fn column_list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| quote_identifier(name)).collect::<Vec<_>>().join(", ")
}

/// A heading such as `Unit Price ($)` as the name `unit_price`.
pub fn plain_name(heading: &str) -> String {
    let words = heading
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}
