//! Functions that query `jsonb` with an SQL/JSON path, which they take as text.

mod evaluate;
mod syntax;

use std::cell::Cell;

use damson_types::json::{self, Kind};
use damson_types::{ColumnBuilder, Result, Value};

use self::evaluate::{NOT_ONE_ITEM, Scope, tolerate};
use crate::errors::{bad_argument, fail};
use crate::function::strings::put;
use crate::function::{Function, Row, functions};

pub const PATHS: &[Function] = functions! {
    "jsonb_path_exists jsonb_path_exists_tz(target: jsonb, path: text, vars: jsonb = '{}', silent: bool = false) bool; @?(jsonb, text) bool" => Bool(|r| {
        let search = Search::run(r)?;
        match search.outcome {
            // A lax search stops at its first item.
            Err(_) if !search.strict && !search.items.is_empty() => Ok(true),
            outcome => r.or_null(hush(r, outcome)?.map(|()| !search.items.is_empty())),
        }
    }),
    "jsonb_path_match jsonb_path_match_tz(target: jsonb, path: text, vars: jsonb = '{}', silent: bool = false) bool; @@(jsonb, text) bool" => Bool(|r| {
        match query(r)?.as_slice() {
            [only] if json::kind(only) == Kind::Boolean => Ok(only == "true"),
            items if !is_silent(r) && items != ["null"] => fail(NOT_ONE_ITEM, "single boolean result is expected"),
            _ => r.null(),
        }
    }),
    "jsonb_path_query_array jsonb_path_query_array_tz(target: jsonb, path: text, vars: jsonb = '{}', silent: bool = false) jsonb" => Text(|r, out| {
        put(&format!("[{}]", query(r)?.join(", ")), out)
    }),
    "jsonb_path_query_first jsonb_path_query_first_tz(target: jsonb, path: text, vars: jsonb = '{}', silent: bool = false) jsonb" => Text(|r, out| {
        put(r.or_null(query(r)?.first().map(String::as_str))?, out)
    }),
};

pub fn path_rows(r: &Row, out: &mut [ColumnBuilder]) -> Result<()> {
    query(r)?.into_iter().for_each(|item| out[0].push(&Value::Text(item)));
    Ok(())
}

/// The operators always are.
fn is_silent(r: &Row) -> bool {
    r.int_or(3, 1) != 0
}

/// `None` if the document caused an error that is to be kept silent.
fn hush(r: &Row, outcome: Result<()>) -> Result<Option<()>> {
    if is_silent(r) { tolerate(outcome) } else { outcome.map(Some) }
}

fn query(r: &Row) -> Result<Vec<String>> {
    let Search { items, outcome, .. } = Search::run(r)?;
    hush(r, outcome).map(|_| items)
}

struct Search {
    strict: bool,
    /// Those found before any error.
    items: Vec<String>,
    outcome: Result<()>,
}

impl Search {
    fn run(r: &Row) -> Result<Search> {
        let (path, variables) = (r.prepared([1, 1], || syntax::parse(r.text(1)))?, r.text_or(2, "{}"));
        if json::kind(variables) != Kind::Object {
            return bad_argument("\"vars\" argument is not an object");
        }
        let (strict, mut items) = (path.strict, Vec::new());
        let scope =
            Scope { strict, root: r.text(0), variables, current: "null", last: 0, work: &Cell::new(0) };
        let outcome = scope.find(&path.root, &mut items);
        Ok(Search { strict, items, outcome })
    }
}

fn quoted(text: &str) -> String {
    let mut out = String::new();
    json::write_string(text, &mut out);
    out
}
