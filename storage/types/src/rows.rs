//! Between columns and single values.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal64Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
    UInt16Type,
};

use crate::text::Context;
use crate::{ArrayRef, ColumnBuilder, Layout, Numeric, Type, Value, list, numeric};

/// One row of a column in any form, dictionaries included.
pub fn get(column: &dyn Array, ty: &Type, row: usize) -> Value {
    if column.is_null(row) {
        return Value::Null;
    }
    match ty.layout() {
        Layout::Bool => Value::Bool(column.as_boolean().value(row)),
        Layout::Int16 => Value::Int(column.as_primitive::<Int16Type>().value(row).into()),
        Layout::Int32 => Value::Int(column.as_primitive::<Int32Type>().value(row).into()),
        Layout::Int64 => Value::Int(column.as_primitive::<Int64Type>().value(row)),
        Layout::Float32 => Value::Float(column.as_primitive::<Float32Type>().value(row).into()),
        Layout::Float64 => Value::Float(column.as_primitive::<Float64Type>().value(row)),
        Layout::Decimal(scale) => Value::Numeric(Numeric::from_scaled(
            column.as_primitive::<Decimal64Type>().value(row).into(),
            scale.into(),
        )),
        Layout::Numeric => Value::Numeric(numeric::get(column, row)),
        Layout::Interval => {
            Value::Interval(column.as_primitive::<IntervalMonthDayNanoType>().value(row).into())
        }
        Layout::Text => match column.as_dictionary_opt::<UInt16Type>() {
            Some(coded) => get(coded.values(), ty, coded.keys().value(row).into()),
            None => Value::Text(column.as_string_view().value(row).to_owned()),
        },
        Layout::Bytes if ty.is_plain_bytes() => Value::Bytes(column.as_binary_view().value(row).to_vec()),
        Layout::Bytes => Value::List(list::decode(column.as_binary_view().value(row))),
    }
}

/// A column of values that are already of type `ty`.
pub fn column(ty: &Type, values: &[Value]) -> ArrayRef {
    let mut builder = ColumnBuilder::new(ty, &Context::default(), values.len());
    values.iter().for_each(|value| builder.push(value));
    builder.finish()
}
