//! Rows from JSON objects, for `json_to_record`, `json_populate_record` and their kin.

use damson_types::json::{Kind, elements, kind};
use damson_types::text::{self, Context, compound};
use damson_types::{ColumnBuilder, Error, RecordField, Result, SqlState, Type, Value, list};

use super::{content, expect, member};
use crate::errors::fail;
use crate::function::Row;

/// The second argument is the names of the columns.
pub fn record_row(r: &Row, out: &mut [ColumnBuilder]) -> Result<()> {
    add_row(r, r.text(0), out)
}

pub fn record_rows(r: &Row, out: &mut [ColumnBuilder]) -> Result<()> {
    expect(r.text(0), Kind::Array)?;
    elements(r.text(0)).try_for_each(|object| add_row(r, object, out))
}

fn add_row(r: &Row, object: &str, out: &mut [ColumnBuilder]) -> Result<()> {
    expect(object, Kind::Object)?;
    for (name, column) in list::items(r.bytes(1)).zip(out) {
        let found = member(object, name.as_text().unwrap_or_default(), &Type::Json);
        column.push(&convert(found.unwrap_or("null"), column.ty(), &r.context)?);
    }
    Ok(())
}

pub fn fields_of(base: &Type) -> Result<&[RecordField]> {
    match base {
        Type::Record(fields) if !fields.is_empty() => Ok(fields),
        _ => Err(Error::unsupported("populating a record whose fields are not known")),
    }
}

/// The first argument, with the fields that the second has.
pub fn populated(r: &Row, out: &mut Vec<u8>) -> Result<()> {
    match (r.is_null(0), r.is_null(1)) {
        (true, true) => r.null(),
        (_, is_null) => {
            overlaid(r, if is_null { "{}" } else { r.text(1) }).map(|values| list::encode(&values, out))
        }
    }
}

pub fn populated_rows(r: &Row, out: &mut [ColumnBuilder]) -> Result<()> {
    let objects = if r.is_null(1) { "[]" } else { r.text(1) };
    expect(objects, Kind::Array)?;
    for object in elements(objects) {
        overlaid(r, object)?.iter().zip(&mut *out).for_each(|(value, column)| column.push(value));
    }
    Ok(())
}

fn overlaid(r: &Row, object: &str) -> Result<Vec<Value>> {
    expect(object, Kind::Object)?;
    let mut base = list::items(if r.is_null(0) { &[] } else { r.bytes(0) });
    let field = |field: &RecordField| match (member(object, &field.name, &Type::Json), base.next()) {
        (Some(given), _) => convert(given, &field.ty, &r.context),
        (None, kept) => Ok(kept.map_or(Value::Null, list::Item::value)),
    };
    fields_of(r.ty(0))?.iter().map(field).collect()
}

fn convert(value: &str, ty: &Type, context: &Context) -> Result<Value> {
    match (kind(value), ty) {
        (Kind::Null, _) => Ok(Value::Null),
        (_, Type::Json | Type::Jsonb) => text::parse(value, ty, context),
        (Kind::Array, Type::Array(element)) => {
            let inner = |item| {
                kind(item) == Kind::Array
                    && compound::nests(element)
                    && !matches!(**element, Type::Json | Type::Jsonb)
            };
            let items =
                elements(value).map(|item| convert(item, if inner(item) { ty } else { element }, context));
            let items = items.collect::<Result<Vec<_>>>()?;
            let shape = |item| compound::dimensions(std::slice::from_ref(item), element);
            if items.windows(2).any(|pair| shape(&pair[0]) != shape(&pair[1]))
                || items.iter().any(|item| shape(item).len() > compound::MAX_DIMENSIONS)
            {
                return fail(SqlState::INVALID_TEXT_REPRESENTATION, "malformed JSON array");
            }
            Ok(Value::List(items))
        }
        (Kind::Object, Type::Record(fields)) => {
            let field = |field: &RecordField| {
                convert(member(value, &field.name, &Type::Json).unwrap_or("null"), &field.ty, context)
            };
            fields.iter().map(field).collect::<Result<_>>().map(Value::List)
        }
        _ => text::parse(&content(value)?.unwrap_or_default(), ty, context),
    }
}
