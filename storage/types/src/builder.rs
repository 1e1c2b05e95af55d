//! Builds a column a value at a time.

use arrow_array::types::{
    Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
};
use arrow_buffer::{BooleanBufferBuilder, IntervalMonthDayNano, NullBuffer};

use crate::list::Item;
use crate::numeric::Rounding;
use crate::text::{self, Context};
use crate::view_builder::ViewBuilder;
use crate::{ArrayRef, Layout, Numeric, Result, Type, Value, binary, column, list, numeric, simd};

pub struct ColumnBuilder {
    ty: Type,
    layout: Layout,
    context: Context,
    values: Values,
    null_rows: Vec<usize>,
}

enum Values {
    /// Also booleans and `Layout::Decimal`. They are narrowed at the end.
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Numerics(Vec<Option<Numeric>>),
    Intervals(Vec<IntervalMonthDayNano>),
    Text(ViewBuilder),
    Bytes(ViewBuilder),
}

impl ColumnBuilder {
    pub fn new(ty: &Type, context: &Context, capacity: usize) -> ColumnBuilder {
        let layout = ty.layout();
        let values = match layout {
            Layout::Float32 | Layout::Float64 => Values::Floats(Vec::with_capacity(capacity)),
            Layout::Numeric => Values::Numerics(Vec::with_capacity(capacity)),
            Layout::Interval => Values::Intervals(Vec::with_capacity(capacity)),
            Layout::Text => Values::Text(ViewBuilder::with_capacity(capacity)),
            Layout::Bytes => Values::Bytes(ViewBuilder::with_capacity(capacity)),
            _ => Values::Integers(Vec::with_capacity(capacity)),
        };
        ColumnBuilder { ty: ty.clone(), layout, context: context.clone(), values, null_rows: Vec::new() }
    }

    pub fn ty(&self) -> &Type {
        &self.ty
    }

    #[inline]
    pub fn rows(&self) -> usize {
        match &self.values {
            Values::Integers(values) => values.len(),
            Values::Floats(values) => values.len(),
            Values::Numerics(values) => values.len(),
            Values::Intervals(values) => values.len(),
            Values::Text(views) | Values::Bytes(views) => views.rows(),
        }
    }

    pub fn push_null(&mut self) {
        self.null_rows.push(self.rows());
        match &mut self.values {
            Values::Integers(values) => values.push(0),
            Values::Floats(values) => values.push(0.0),
            Values::Numerics(values) => values.push(None),
            Values::Intervals(values) => values.push(IntervalMonthDayNano::ZERO),
            Values::Text(views) | Values::Bytes(views) => views.push(&[]),
        }
    }

    /// Adds a value that is already of the column's type.
    pub fn push(&mut self, value: &Value) {
        match (&mut self.values, value, self.layout) {
            (_, Value::Null, _) => self.push_null(),
            (Values::Integers(values), Value::Numeric(number), Layout::Decimal(scale)) => {
                let digits = number.rounded(scale.into(), Rounding::Nearest).to_scaled();
                values.push(
                    digits.and_then(|(digits, _)| digits.try_into().ok()).expect("a numeric fits its type"),
                );
            }
            (_, Value::Int(integer), Layout::Decimal(_) | Layout::Numeric) => {
                self.push(&Value::Numeric((*integer).into()))
            }
            (Values::Integers(values), Value::Int(integer), _) => values.push(*integer),
            (Values::Integers(values), Value::Bool(truth), _) => values.push((*truth).into()),
            (Values::Floats(values), Value::Float(float), _) => values.push(*float),
            (Values::Numerics(values), Value::Numeric(number), _) => values.push(Some(number.clone())),
            (Values::Intervals(values), Value::Interval(interval), _) => values.push((*interval).into()),
            (Values::Text(views), Value::Text(text), _) => views.push(text.as_bytes()),
            (Values::Bytes(views), Value::Bytes(bytes), _) => views.push(bytes),
            (Values::Bytes(views), Value::List(items), _) => views.write(|out| list::encode(items, out)),
            _ => panic!("{value:?} is not a value of type {}", self.ty),
        }
    }

    /// Like `push`, for an item of an array or a record.
    #[inline]
    pub fn push_item(&mut self, item: Item) {
        match (&mut self.values, item.as_text()) {
            (Values::Text(views), Some(text)) => views.push(text.as_bytes()),
            (Values::Integers(values), _) if let Some(integer) = item.as_int() => values.push(integer),
            (Values::Bytes(views), _) if !item.is_null() => views.push(item.payload),
            _ => self.push(&item.value()),
        }
    }

    /// Adds the value with this text form. The text must have passed `text::utf8`. An error adds nothing.
    #[inline]
    pub fn push_text(&mut self, input: &str) -> Result<()> {
        match (&mut self.values, &self.ty) {
            (Values::Integers(values), ty) => values.push(text::parse_fixed(input, ty, &self.context)?),
            (Values::Text(views), Type::Text) => views.push(input.as_bytes()),
            (Values::Text(views), ty @ (Type::Varchar(_) | Type::Char(_))) => {
                views.push(text::fit_string(input, ty, false)?.as_bytes());
            }
            (Values::Floats(values), ty) => values.push(text::number::parse_float(input, ty)?),
            _ => self.push(&text::parse(input, &self.ty, &self.context)?),
        }
        Ok(())
    }

    /// Adds what `text::parse_fixed` gives for the column's type.
    #[inline(always)]
    pub fn push_fixed(&mut self, integer: i64) {
        let Values::Integers(values) = &mut self.values else {
            panic!("{} is not held as an integer", self.ty)
        };
        values.push(integer);
    }

    /// Adds the first `length` bytes of `text`, which `text::fit_string` would leave as they are.
    #[inline(always)]
    pub fn push_prefix(&mut self, text: &str, length: usize) {
        let Values::Text(views) = &mut self.values else { panic!("{} is not held as text", self.ty) };
        assert!(text.is_char_boundary(length), "a value ends within a character");
        views.push_prefix(text.as_bytes(), length);
    }

    /// Adds the value with this binary form. An error adds nothing.
    pub fn push_binary(&mut self, bytes: &[u8]) -> Result<()> {
        if self.ty.is_string() {
            return self.push_text(text::utf8(bytes)?);
        }
        self.push(&binary::read(bytes, &self.ty)?);
        Ok(())
    }

    /// Drops all but the first `rows` rows.
    pub fn truncate(&mut self, rows: usize) {
        self.null_rows.truncate(self.null_rows.partition_point(|row| *row < rows));
        match &mut self.values {
            Values::Integers(values) => values.truncate(rows),
            Values::Floats(values) => values.truncate(rows),
            Values::Numerics(values) => values.truncate(rows),
            Values::Intervals(values) => values.truncate(rows),
            Values::Text(views) | Values::Bytes(views) => views.truncate(rows),
        }
    }

    /// Like `finish`, and makes room for as many rows again.
    pub fn finish_and_reserve(&mut self) -> ArrayRef {
        let next = match &self.values {
            Values::Integers(values) => Values::Integers(Vec::with_capacity(values.len())),
            Values::Floats(values) => Values::Floats(Vec::with_capacity(values.len())),
            Values::Text(views) => Values::Text(ViewBuilder::like(views)),
            _ => return self.finish(),
        };
        let column = self.finish();
        self.values = next;
        column
    }

    /// Takes the rows, and leaves the builder empty.
    pub fn finish(&mut self) -> ArrayRef {
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(self.rows());
            valid.append_n(self.rows(), true);
            self.null_rows.drain(..).for_each(|row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        match &mut self.values {
            Values::Integers(values) => integer_column(std::mem::take(values), self.layout, nulls),
            Values::Floats(values) => float_column(std::mem::take(values), self.layout, nulls),
            Values::Numerics(values) => numeric::column(&std::mem::take(values)),
            Values::Intervals(values) => {
                column::primitive::<IntervalMonthDayNanoType>(std::mem::take(values), nulls)
            }
            // SAFETY: only whole strings are pushed to `Values::Text`.
            Values::Text(views) => unsafe { views.take_text(nulls) },
            Values::Bytes(views) => views.take_bytes(nulls),
        }
    }
}

/// A column of integers, booleans or `Layout::Decimal` digits, which must fit the layout.
pub fn integer_column(values: Vec<i64>, layout: Layout, nulls: Option<NullBuffer>) -> ArrayRef {
    match layout {
        Layout::Bool => column::booleans(simd::test(&values, |value| value != 0), nulls),
        Layout::Int16 => column::primitive::<Int16Type>(simd::map(&values, |value| value as i16), nulls),
        Layout::Int32 => column::primitive::<Int32Type>(simd::map(&values, |value| value as i32), nulls),
        Layout::Decimal(scale) => column::decimal64(values, scale, nulls),
        Layout::Numeric => column::decimal64(values, 0, nulls),
        _ => column::primitive::<Int64Type>(values, nulls),
    }
}

pub fn float_column(values: Vec<f64>, layout: Layout, nulls: Option<NullBuffer>) -> ArrayRef {
    match layout {
        Layout::Float32 => column::primitive::<Float32Type>(simd::map(&values, |value| value as f32), nulls),
        _ => column::primitive::<Float64Type>(values, nulls),
    }
}
