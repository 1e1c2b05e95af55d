//! Writes the rows of a column in their text or binary form.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal64Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, StringViewArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};

use crate::text::{self, Context};
use crate::{ArrayRef, Layout, Type, binary, column, numeric, rows};

pub struct ColumnFormatter {
    values: Values,
    nulls: Option<NullBuffer>,
    ty: Type,
    context: Context,
}

/// The common layouts are read without making a `Value`.
enum Values {
    Bool(BooleanBuffer),
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Decimal(ScalarBuffer<i64>, i8),
    Float64(ScalarBuffer<f64>),
    Text(StringViewArray),
    Other(ArrayRef),
}

impl ColumnFormatter {
    pub fn new(column: &ArrayRef, ty: &Type, context: &Context) -> ColumnFormatter {
        let column = column::flatten(column);
        let values = match ty.layout() {
            Layout::Bool => Values::Bool(column.as_boolean().values().clone()),
            Layout::Int32 => Values::Int32(column.as_primitive::<Int32Type>().values().clone()),
            Layout::Int64 => Values::Int64(column.as_primitive::<Int64Type>().values().clone()),
            Layout::Decimal(scale) => {
                Values::Decimal(column.as_primitive::<Decimal64Type>().values().clone(), scale)
            }
            Layout::Float64 => Values::Float64(column.as_primitive::<Float64Type>().values().clone()),
            Layout::Text => Values::Text(column.as_string_view().clone()),
            _ => Values::Other(column.clone()),
        };
        let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        ColumnFormatter { values, nulls, ty: ty.clone(), context: context.clone() }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends the text form of a row that is not NULL.
    #[inline]
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        let (ty, context) = (&self.ty, &self.context);
        match &self.values {
            Values::Bool(truths) => out.push(if truths.value(row) { b't' } else { b'f' }),
            Values::Int32(values) => text::write_fixed(values[row].into(), ty, context, out),
            Values::Int64(values) => text::write_fixed(values[row], ty, context, out),
            Values::Decimal(digits, scale) => numeric::write_scaled(digits[row].into(), *scale as usize, out),
            Values::Float64(values) => text::number::write_float(values[row], ty, out),
            Values::Text(strings) => text::write_string(strings.value(row), ty, out),
            Values::Other(column) => text::write(&rows::get(column, ty, row), ty, context, out),
        }
    }

    /// Appends the binary form of a row that is not NULL, without its length.
    #[inline]
    pub fn write_binary(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            Values::Bool(truths) => out.push(truths.value(row).into()),
            Values::Int32(values) => out.extend(values[row].to_be_bytes()),
            Values::Int64(values) => binary::write_integer(values[row], &self.ty, out),
            Values::Decimal(digits, scale) => {
                numeric::Reader::Narrow(digits, *scale).get(row).write_binary(out)
            }
            Values::Float64(values) => out.extend(values[row].to_be_bytes()),
            Values::Text(strings) => binary::write_string(strings.value(row), &self.ty, out),
            Values::Other(column) => binary::write(&rows::get(column, &self.ty, row), &self.ty, out),
        }
    }
}
