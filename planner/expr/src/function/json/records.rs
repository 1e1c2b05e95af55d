//! Rows from JSON objects, for `json_to_record` and `json_to_recordset`.

use damson_types::json::{Kind, elements, kind};
use damson_types::text::{self, Context, compound};
use damson_types::{ColumnBuilder, RecordField, Result, SqlState, Type, Value, list};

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
