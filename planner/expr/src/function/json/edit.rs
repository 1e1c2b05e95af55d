//! Functions that give a changed copy of a document.

use std::borrow::Cow;

use damson_types::json::{self, Kind, elements, kind, members};
use damson_types::{Result, SqlState, Type};

use super::{is_named, strings};
use crate::errors::{bad_argument, fail};
use crate::function::arrays::flat;
use crate::function::strings::put;
use crate::function::{Function, Row, functions};

pub const EDITS: &[Function] = functions! {
    "|| jsonb_concat(jsonb, jsonb) jsonb" => Text(|r, out| {
        let both = [r.text(0), r.text(1)];
        if both.map(kind) == [Kind::Object; 2] {
            return write_object(both.into_iter().flat_map(named).collect(), out);
        }
        let listed = |document| if kind(document) == Kind::Array { elements(document).collect() } else { vec![document] };
        write_array(&both.map(listed).concat(), out)
    }),
    "-(jsonb, text) jsonb" => Text(|r, out| without(r.text(0), &[r.text(1)], out)),
    "-(jsonb, text[]) jsonb" => Text(|r, out| without(r.text(0), &steps(r)?.into_iter().flatten().collect::<Vec<_>>(), out)),
    "-(jsonb, int4) jsonb" => Text(|r, out| match kind(r.text(0)) {
        Kind::Array => edit(r.text(0), &[Some(&r.int(1).to_string())], Change::Delete, out),
        Kind::Object => bad_argument("cannot delete from object using integer index"),
        _ => bad_argument("cannot delete from scalar"),
    }),
    "#- jsonb_delete_path(jsonb, text[]) jsonb" => Text(|r, out| edit_path(r, Change::Delete, out)),
    "jsonb_set(jsonb_in: jsonb, path: text[], replacement: jsonb, create_if_missing: bool = true) jsonb" => Text(|r, out| {
        edit_path(r, Change::Set { value: r.text(2), create: r.bool(3) }, out)
    }),
    "jsonb_set_lax(jsonb_in: jsonb, path: text[], replacement: jsonb, create_if_missing: bool = true, \
     null_value_treatment: text = 'use_json_null') jsonb" [sees_nulls] => Text(set_lax),
    "jsonb_insert(jsonb_in: jsonb, path: text[], replacement: jsonb, insert_after: bool = false) jsonb" => Text(|r, out| {
        edit_path(r, Change::Insert { value: r.text(2), after: r.bool(3) }, out)
    }),
    "json_strip_nulls(json) json; jsonb_strip_nulls(jsonb) jsonb" => Text(|r, out| {
        strip_nulls(r.text(0).trim_ascii(), if *r.ty(0) == Type::Json { [",", ":"] } else { [", ", ": "] }, out);
        Ok(())
    }),
    "jsonb_pretty(jsonb) text" => Text(|r, out| {
        pretty(r.text(0), 0, out);
        Ok(())
    }),
};

#[derive(Clone, Copy)]
enum Change<'a> {
    Delete,
    Set { value: &'a str, create: bool },
    Insert { value: &'a str, after: bool },
}

/// The second argument, a path or a list of keys.
fn steps<'a>(r: &Row<'a>) -> Result<Vec<Option<&'a str>>> {
    flat(r, 1, SqlState::ARRAY_SUBSCRIPT_ERROR).map(|_| strings(r, 1))
}

fn named(document: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    members(document).map(|(name, value)| (json::string(name), value))
}

fn write_array(values: &[&str], out: &mut String) -> Result<()> {
    super::write_list("[]", ", ", 0..values.len(), out, &mut |position, out| put(values[position], out))
}

fn write_object(mut members: Vec<(Cow<str>, &str)>, out: &mut String) -> Result<()> {
    json::sort_members(&mut members);
    super::write_list("{}", ", ", 0..members.len(), out, &mut |position, out| {
        json::write_string(&members[position].0, out);
        out.push_str(": ");
        put(members[position].1, out)
    })
}

fn without(document: &str, keys: &[&str], out: &mut String) -> Result<()> {
    let is_key = |value: &str| kind(value) == Kind::String && keys.iter().any(|key| is_named(value, key));
    match kind(document) {
        Kind::Object => {
            write_object(named(document).filter(|(name, _)| !keys.contains(&name.as_ref())).collect(), out)
        }
        Kind::Array => {
            write_array(&elements(document).filter(|element| !is_key(element)).collect::<Vec<_>>(), out)
        }
        _ => bad_argument("cannot delete from scalar"),
    }
}

fn edit_path(r: &Row, change: Change, out: &mut String) -> Result<()> {
    if !matches!(kind(r.text(0)), Kind::Array | Kind::Object) {
        return bad_argument(format!(
            "cannot {} path in scalar",
            if let Change::Delete = change { "delete" } else { "set" }
        ));
    }
    edit(r.text(0), &steps(r)?, change, out)?;
    json::check_depth(out)
}

fn set_lax(r: &Row, out: &mut String) -> Result<()> {
    let set = |value| Change::Set { value, create: r.bool(3) };
    match if r.is_null(4) { "" } else { r.text(4) } {
        _ if [0, 1, 3].into_iter().any(|arg| r.is_null(arg)) => r.null(),
        _ if !r.is_null(2) => edit_path(r, set(r.text(2)), out),
        "use_json_null" => edit_path(r, set("null"), out),
        "delete_key" => edit_path(r, Change::Delete, out),
        "return_target" => put(r.text(0), out),
        "raise_exception" => fail(SqlState::NULL_VALUE_NOT_ALLOWED, "JSON value must not be null"),
        _ => bad_argument(
            "null_value_treatment must be delete_key, return_target, use_json_null or raise_exception",
        ),
    }
}

fn edit(document: &str, path: &[Option<&str>], change: Change, out: &mut String) -> Result<()> {
    match (path, kind(document)) {
        ([None, ..], _) => fail(SqlState::NULL_VALUE_NOT_ALLOWED, "a path element is null"),
        ([Some(step), rest @ ..], Kind::Object) => edit_object(document, step, rest, change, out),
        ([Some(step), rest @ ..], Kind::Array) => match step.trim_start().parse::<i32>() {
            Ok(position) => edit_array(document, position.into(), rest, change, out),
            Err(_) => fail(
                SqlState::INVALID_TEXT_REPRESENTATION,
                format!("a path element is not an integer: \"{step}\""),
            ),
        },
        _ => put(document, out),
    }
}

fn edit_object(
    document: &str,
    name: &str,
    rest: &[Option<&str>],
    change: Change,
    out: &mut String,
) -> Result<()> {
    let mut inner = String::new();
    let mut members: Vec<_> = named(document).collect();
    match (members.iter().position(|(own, _)| own == name), rest, change) {
        (Some(found), [_, ..], _) => {
            edit(members[found].1, rest, change, &mut inner)?;
            members[found].1 = &inner;
        }
        (Some(found), [], Change::Delete) => drop(members.remove(found)),
        (Some(found), [], Change::Set { value, .. }) => members[found].1 = value,
        (Some(_), [], Change::Insert { .. }) => return bad_argument("cannot replace existing key"),
        (None, [], Change::Set { value, create: true } | Change::Insert { value, .. }) => {
            members.push((name.into(), value))
        }
        (None, ..) => {}
    }
    write_object(members, out)
}

fn edit_array(
    document: &str,
    position: i64,
    rest: &[Option<&str>],
    change: Change,
    out: &mut String,
) -> Result<()> {
    let mut inner = String::new();
    let mut values: Vec<&str> = elements(document).collect();
    let position = if position < 0 { position + values.len() as i64 } else { position };
    let nearest = position.clamp(0, values.len() as i64) as usize;
    match (nearest as i64 == position && nearest < values.len(), rest, change) {
        (true, [_, ..], _) => {
            edit(values[nearest], rest, change, &mut inner)?;
            values[nearest] = &inner;
        }
        (true, [], Change::Delete) => _ = values.remove(nearest),
        (true, [], Change::Set { value, .. }) => values[nearest] = value,
        (true, [], Change::Insert { value, after }) => values.insert(nearest + usize::from(after), value),
        (false, [], Change::Set { value, create: true } | Change::Insert { value, .. }) => {
            values.insert(nearest, value)
        }
        (false, ..) => {}
    }
    write_array(&values, out)
}

/// A value, and its quoted name if it is in an object.
type Part<'a> = (Option<&'a str>, &'a str);

/// The brackets of an array or an object, and what is in it.
fn parts(document: &str) -> Option<([char; 2], Vec<Part<'_>>)> {
    match kind(document) {
        Kind::Array => Some((['[', ']'], elements(document).map(|value| (None, value)).collect())),
        Kind::Object => {
            Some((['{', '}'], members(document).map(|(name, value)| (Some(name), value)).collect()))
        }
        _ => None,
    }
}

fn strip_nulls(document: &str, [comma, colon]: [&str; 2], out: &mut String) {
    let Some(([open, close], parts)) = parts(document) else { return out.push_str(document) };
    out.push(open);
    for (position, (name, value)) in
        parts.into_iter().filter(|(name, value)| name.is_none() || *value != "null").enumerate()
    {
        out.push_str(if position == 0 { "" } else { comma });
        out.extend(name.into_iter().flat_map(|name| [name, colon]));
        strip_nulls(value, [comma, colon], out);
    }
    out.push(close);
}

fn pretty(document: &str, depth: usize, out: &mut String) {
    let Some(([open, close], parts)) = parts(document) else { return out.push_str(document) };
    out.push(open);
    for (position, (name, value)) in parts.into_iter().enumerate() {
        out.push_str(if position == 0 { "\n" } else { ",\n" });
        out.extend(
            std::iter::repeat_n("    ", depth + 1).chain(name.into_iter().flat_map(|name| [name, ": "])),
        );
        pretty(value, depth + 1, out);
    }
    out.push('\n');
    out.extend(std::iter::repeat_n("    ", depth));
    out.push(close);
}
