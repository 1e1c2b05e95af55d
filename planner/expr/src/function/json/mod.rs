//! Functions that read JSON, and that make it from other values.

mod edit;
mod path;
mod records;

use damson_types::json::{self, Kind, checked_string, elements, kind, members};
use damson_types::list::items;
use damson_types::text::{self, Context, compound, datetime};
use damson_types::{ColumnBuilder, Numeric, Result, SqlState, Type, Value};

pub use self::edit::EDITS;
pub use self::path::{PATHS, path_rows};
pub use self::records::{fields_of, populated_rows, record_row, record_rows};
use super::arrays::{dimensions, each_leaf};
use super::strings::put;
use super::{Function, Row, functions};
use crate::errors::{bad_argument, fail};
use crate::{Expr, resolve};

pub const LIST: &[Function] = functions! {
    "->($, text) $ for json jsonb" => Part(|r| r.or_null(member(r.text(0), r.text(1), r.ty(0)))),
    "->($, int4) $ for json jsonb" => Part(|r| r.or_null(numbered(r))),
    "#>($, text[]) $ for json jsonb" => Part(|r| r.or_null(follow(r))),
    "->>($, text) text for json jsonb" => Text(|r, out| put_content(r, member(r.text(0), r.text(1), r.ty(0)), out)),
    "->>($, int4) text for json jsonb" => Text(|r, out| put_content(r, numbered(r), out)),
    "#>>($, text[]) text for json jsonb" => Text(|r, out| put_content(r, follow(r), out)),
    "json_extract_path(json, ...text) json; jsonb_extract_path(jsonb, ...text) jsonb" => Rewrite(|args| by_path("#>", args)),
    "json_extract_path_text(json, ...text) text; jsonb_extract_path_text(jsonb, ...text) text" => Rewrite(|args| by_path("#>>", args)),
    "json_typeof(json) text; jsonb_typeof(jsonb) text" => Text(|r, out| put(kind_name(kind(r.text(0))), out)),
    "json_array_length(json) int4; jsonb_array_length(jsonb) int4" => Int(|r| match kind(r.text(0)) {
        Kind::Array => Ok(elements(r.text(0)).count() as i64),
        Kind::Object => bad_argument("cannot get array length of a non-array"),
        _ => bad_argument("cannot get array length of a scalar"),
    }),
    "? jsonb_exists(jsonb, text) bool" => Bool(|r| Ok(has_key(r.text(0), r.text(1)))),
    "?| jsonb_exists_any(jsonb, text[]) bool" => Bool(|r| Ok(strings(r, 1).into_iter().flatten().any(|key| has_key(r.text(0), key)))),
    "?& jsonb_exists_all(jsonb, text[]) bool" => Bool(|r| Ok(strings(r, 1).into_iter().flatten().all(|key| has_key(r.text(0), key)))),
    "@> jsonb_contains(jsonb, jsonb) bool" => Bool(|r| Ok(contains(r.text(0), r.text(1), true))),
    "<@ jsonb_contained(jsonb, jsonb) bool" => Bool(|r| Ok(contains(r.text(1), r.text(0), true))),

    "to_json(anyelement) json; to_jsonb(anyelement) jsonb; array_to_json(anyarray) json; row_to_json(record) json" [prints] => Text(|r, out| {
        write_argument(r, 0, out);
        finish(r, out)
    }),
    "array_to_json(anyarray, bool) json; row_to_json(record, bool) json" [prints] => Text(|r, out| {
        write_value(&r.value(0), r.ty(0), &r.context, if r.bool(1) { ",\n " } else { "," }, out);
        finish(r, out)
    }),
    "json_build_array() json; json_build_array(...any) json; jsonb_build_array() jsonb; jsonb_build_array(...any) jsonb" [sees_nulls, prints] => Text(|r, out| {
        write_list("[]", ", ", 0..r.count(), out, &mut |arg, out| {
            write_argument(r, arg, out);
            Ok(())
        })?;
        finish(r, out)
    }),
    "json_build_object() json; json_build_object(...any) json; jsonb_build_object() jsonb; jsonb_build_object(...any) jsonb" [sees_nulls, prints] => Text(|r, out| {
        if r.count() % 2 == 1 {
            return bad_argument("argument list must have even number of elements");
        }
        write_list("{}", ", ", 0..r.count() / 2, out, &mut |pair, out| write_member(r, 2 * pair, out))?;
        finish(r, out)
    }),
    "json_populate_record(record, json) record; jsonb_populate_record(record, jsonb) record" => Rewrite(|args| {
        let ty = Type::Record(fields_of(&args[0].ty)?.to_vec());
        Ok(super::internal("populated", args, ty))
    }),
    "populated(record, any) record" [sees_nulls, stable, internal] => Bytes(records::populated),
    "json_object(text[]) json; json_object(text[], text[]) json; jsonb_object(text[]) jsonb; jsonb_object(text[], text[]) jsonb" => Text(object_of_arrays),
};

pub fn kind_name(kind: Kind) -> &'static str {
    ["null", "string", "number", "boolean", "array", "object"][kind as usize]
}

fn by_path(operator: &str, mut args: Vec<Expr>) -> Result<Expr> {
    let path = resolve::array(args.split_off(1), Some(&Type::Text))?;
    resolve::operator(operator, vec![args.remove(0), path])
}

/// The elements of a text array, in all its dimensions.
fn strings<'a>(r: &Row<'a>, arg: usize) -> Vec<Option<&'a str>> {
    let mut texts = Vec::new();
    each_leaf(r.bytes(arg), true, &mut |item| texts.push(item.as_text()));
    texts
}

#[inline(always)]
fn is_named(quoted: &str, name: &str) -> bool {
    let could_be = || {
        quoted.as_bytes()[1] == b'\\'
            || name.as_bytes().first().is_none_or(|first| *first == quoted.as_bytes()[1])
    };
    quoted.len() >= name.len() + 2 && could_be() && json::string(quoted) == name
}

/// In `json` a name may repeat, and then the last counts.
#[inline]
fn member<'a>(document: &'a str, name: &str, ty: &Type) -> Option<&'a str> {
    let mut named = members(document).filter(|(quoted, _)| is_named(quoted, name)).map(|(_, member)| member);
    let first = named.next()?;
    let rest = &document.as_bytes()[first.as_ptr() as usize - document.as_ptr() as usize + first.len()..];
    let may_repeat = |start: &u8| {
        memchr::memchr2_iter(*start, b'\\', rest).any(|at| {
            rest[at] == b'\\' || at > 0 && rest[at - 1] == b'"' && rest[at..].starts_with(name.as_bytes())
        })
    };
    if *ty == Type::Json && name.as_bytes().first().is_none_or(may_repeat) {
        named.last().or(Some(first))
    } else {
        Some(first)
    }
}

/// A negative position counts from the end.
fn element(document: &str, position: i64) -> Option<&str> {
    let position = if position < 0 { position + elements(document).count() as i64 } else { position };
    elements(document).nth(position.try_into().ok()?)
}

/// The element that the second argument numbers. In `jsonb` a scalar counts as an array of itself.
fn numbered<'a>(r: &Row<'a>) -> Option<&'a str> {
    match (kind(r.text(0)), r.int(1)) {
        (Kind::Array | Kind::Object, position) => element(r.text(0), position),
        (_, position) => (*r.ty(0) == Type::Jsonb && matches!(position, 0 | -1)).then(|| r.text(0)),
    }
}

fn follow<'a>(r: &Row<'a>) -> Option<&'a str> {
    descend(r.text(0).trim_ascii(), &strings(r, 1), r.ty(0))
}

/// In `json`, the path goes through the last member of a name below which it exists.
fn descend<'a>(document: &'a str, path: &[Option<&str>], ty: &Type) -> Option<&'a str> {
    let Some((step, rest)) = path.split_first() else { return Some(document) };
    let step = (*step)?;
    match kind(document) {
        Kind::Array => descend(element(document, step.trim_start().parse::<i32>().ok()?.into())?, rest, ty),
        _ if rest.is_empty() || *ty == Type::Jsonb => descend(member(document, step, ty)?, rest, ty),
        _ => {
            let named = members(document).filter(|(quoted, _)| is_named(quoted, step));
            named.filter_map(|(_, member)| descend(member, rest, ty)).last()
        }
    }
}

/// A value as SQL text: a string loses its quotes, and null is NULL.
fn content(value: &str) -> Result<Option<std::borrow::Cow<'_, str>>> {
    match kind(value) {
        Kind::Null => Ok(None),
        Kind::String => checked_string(value).map(Some),
        _ => Ok(Some(value.into())),
    }
}

fn put_content(r: &Row, value: Option<&str>, out: &mut String) -> Result<()> {
    content(value.unwrap_or("null"))?.map_or_else(|| r.null(), |text| put(&text, out))
}

fn has_key(document: &str, key: &str) -> bool {
    let is_key = |value: &str| kind(value) == Kind::String && is_named(value, key);
    is_key(document) || elements(document).any(is_key) || members(document).any(|(name, _)| is_key(name))
}

fn contains(whole: &str, part: &str, outermost: bool) -> bool {
    match (kind(whole), kind(part)) {
        (Kind::Object, Kind::Object) => {
            // Both are sorted the same way.
            let mut rest = members(whole);
            members(part).all(|(name, wanted)| {
                rest.find(|(own, _)| *own == name).is_some_and(|(_, own)| contains(own, wanted, false))
            })
        }
        (Kind::Array, Kind::Array) => {
            elements(part).all(|wanted| elements(whole).any(|own| contains(own, wanted, false)))
        }
        (Kind::Array, scalar) if outermost && scalar != Kind::Object => {
            elements(whole).any(|own| contains(own, part, false))
        }
        (Kind::Number, Kind::Number) if whole != part => {
            matches!((Numeric::parse(whole), Numeric::parse(part)), (Ok(whole), Ok(part)) if whole.compare(&part).is_eq())
        }
        _ => whole == part,
    }
}

/// Makes the document that was written fit the result's type.
fn finish(r: &Row, out: &mut String) -> Result<()> {
    json::check_depth(out)?;
    if *r.call.result == Type::Jsonb {
        let written = std::mem::replace(out, String::with_capacity(out.len()));
        json::normalize(&written, out)?;
    }
    Ok(())
}

fn write_list(
    brackets: &str,
    separator: &str,
    positions: std::ops::Range<usize>,
    out: &mut String,
    write: &mut dyn FnMut(usize, &mut String) -> Result<()>,
) -> Result<()> {
    out.push_str(&brackets[..1]);
    for position in positions {
        out.push_str(if position == 0 { "" } else { separator });
        write(position, out)?;
    }
    put(&brackets[1..], out)
}

pub fn write_argument(r: &Row, arg: usize, out: &mut String) {
    match r.ty(arg) {
        _ if r.is_null(arg) => out.push_str("null"),
        Type::Text | Type::Varchar(_) => json::write_string(r.text(arg), out),
        Type::Int2 | Type::Int4 | Type::Int8 => r.write(arg, out),
        Type::Array(element) if element.is_integer() || **element == Type::Text => {
            write_plain_array(r.bytes(arg), out)
        }
        ty => write_value(&r.value(arg), ty, &r.context, ",", out),
    }
}

/// An array of integers or text, without decoding it.
fn write_plain_array(list: &[u8], out: &mut String) {
    out.push('[');
    for (position, item) in items(list).enumerate() {
        out.extend((position > 0).then_some(','));
        match (item.as_int(), item.as_text()) {
            (Some(integer), _) => out.push_str(itoa::Buffer::new().format(integer)),
            (_, Some(text)) => json::write_string(text, out),
            _ if item.is_list() => write_plain_array(item.payload, out),
            _ => out.push_str("null"),
        }
    }
    out.push(']');
}

/// Writes an argument as a name, and the next as its value.
pub fn write_member(r: &Row, arg: usize, out: &mut String) -> Result<()> {
    if r.is_null(arg) {
        let state = if *r.call.result == Type::Json {
            SqlState::NULL_VALUE_NOT_ALLOWED
        } else {
            SqlState::INVALID_PARAMETER_VALUE
        };
        return fail(state, "null value not allowed for object key");
    }
    if matches!(r.ty(arg), Type::Array(_) | Type::Record(_) | Type::Json | Type::Jsonb) {
        return bad_argument("key value must be scalar, not array, composite, or json");
    }
    let start = out.len();
    write_argument(r, arg, out);
    if !out[start..].starts_with('"') {
        out.insert(start, '"');
        out.push('"');
    }
    out.push_str(" : ");
    write_argument(r, arg + 1, out);
    Ok(())
}

/// `separator` goes between the outermost elements or fields.
fn write_value(value: &Value, ty: &Type, context: &Context, separator: &str, out: &mut String) {
    match (value, ty) {
        (Value::Null, _) => out.push_str("null"),
        (Value::Bool(truth), _) => out.push_str(if *truth { "true" } else { "false" }),
        (Value::Text(document), Type::Json | Type::Jsonb) => out.push_str(document),
        (Value::Text(text), Type::Text | Type::Varchar(_)) => json::write_string(text, out),
        (Value::Int(integer), _) if ty.is_integer() => out.push_str(itoa::Buffer::new().format(*integer)),
        (Value::Int(micros), Type::Timestamp(_) | Type::TimestampTz(_)) => {
            let mut written = Vec::new();
            datetime::write_timestamp(
                *micros,
                matches!(ty, Type::TimestampTz(_)).then_some(&context.zone),
                b'T',
                &mut written,
            );
            json::write_string(&String::from_utf8_lossy(&written), out);
        }
        (Value::List(values), Type::Record(fields)) => {
            out.push('{');
            for (position, (value, field)) in values.iter().zip(fields).enumerate() {
                out.push_str(if position == 0 { "" } else { separator });
                json::write_string(&field.name, out);
                out.push(':');
                write_value(value, &field.ty, context, ",", out);
            }
            out.push('}');
        }
        (Value::List(values), _) if let Some(element) = ty.element() => {
            out.push('[');
            for (position, value) in values.iter().enumerate() {
                out.push_str(if position == 0 { "" } else { separator });
                let is_dimension = matches!(value, Value::List(_)) && compound::nests(element);
                write_value(value, if is_dimension { ty } else { element }, context, ",", out);
            }
            out.push(']');
        }
        _ => {
            let written = text::format(value, ty, context);
            let is_number =
                matches!(value, Value::Float(_) | Value::Numeric(_)) && !written.ends_with(['N', 'y']);
            if is_number { out.push_str(&written) } else { json::write_string(&written, out) }
        }
    }
}

fn object_of_arrays(r: &Row, out: &mut String) -> Result<()> {
    let texts: Vec<_> = (0..r.count()).flat_map(|arg| strings(r, arg)).collect();
    for arg in 0..r.count() {
        if !matches!((&dimensions(r.bytes(arg), &Type::Text)[..], r.count()), ([] | [_], _) | ([_, 2], 1)) {
            return fail(SqlState::ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts");
        }
    }
    let pairs = texts.len() / 2;
    if texts.len() % 2 == 1 || r.count() == 2 && items(r.bytes(0)).count() != pairs {
        return fail(SqlState::ARRAY_SUBSCRIPT_ERROR, "an object needs as many values as keys");
    }
    write_list("{}", ", ", 0..pairs, out, &mut |pair, out| {
        let (name, value) = if r.count() == 2 {
            (texts[pair], texts[pairs + pair])
        } else {
            (texts[2 * pair], texts[2 * pair + 1])
        };
        let Some(name) = name else {
            return fail(SqlState::NULL_VALUE_NOT_ALLOWED, "null value not allowed for object key");
        };
        json::write_string(name, out);
        out.push_str(" : ");
        match value {
            Some(value) => json::write_string(value, out),
            None => out.push_str("null"),
        }
        Ok(())
    })?;
    finish(r, out)
}

/// Adds a value to a column of text or of JSON.
fn push_value(value: &str, column: &mut ColumnBuilder) -> Result<()> {
    let value = if *column.ty() == Type::Text { content(value)? } else { Some(value.into()) };
    column.push(&value.map_or(Value::Null, |value| Value::Text(value.into_owned())));
    Ok(())
}

fn expect(document: &str, wanted: Kind) -> Result<()> {
    match kind(document) {
        found if found == wanted => Ok(()),
        found => {
            bad_argument(format!("cannot take a JSON {} apart as an {}", kind_name(found), kind_name(wanted)))
        }
    }
}

pub fn element_rows(r: &Row, out: &mut [ColumnBuilder]) -> Result<()> {
    expect(r.text(0), Kind::Array)?;
    elements(r.text(0)).try_for_each(|element| push_value(element, &mut out[0]))
}

/// The names, and the values too if there is a second column.
pub fn member_rows(r: &Row, out: &mut [ColumnBuilder]) -> Result<()> {
    expect(r.text(0), Kind::Object)?;
    members(r.text(0)).try_for_each(|(name, value)| {
        [name, value].into_iter().zip(&mut *out).try_for_each(|(part, column)| push_value(part, column))
    })
}
