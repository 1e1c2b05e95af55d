//! A column that grows: what the tail holds, what an inserter gathers, and what the encoder takes.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteViewType, Decimal128Type, Float32Type, Float64Type, IntervalMonthDayNanoType};
use arrow_array::{Array, GenericByteViewArray};
use arrow_schema::DataType;
use damson_types::scan::MAX_GROUP_ROWS;
use damson_types::{ArrayRef, Result, column, numeric};

use super::{Strings, integers};
use crate::codec::{Input, Put, malformed};

/// The kind of Arrow array that the values came from, and go back to. The engine needs no SQL type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Bool,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Interval,
    Text,
    Bytes,
    Decimal(i8),
}

impl Form {
    /// Each one's place is its tag on disk. A decimal's tag is the next, and its scale follows.
    const PLAIN: [Form; 9] = [
        Form::Bool,
        Form::Int16,
        Form::Int32,
        Form::Int64,
        Form::Float32,
        Form::Float64,
        Form::Interval,
        Form::Text,
        Form::Bytes,
    ];

    fn of(column: &dyn Array) -> Form {
        match column.data_type() {
            DataType::Boolean => Form::Bool,
            DataType::Int16 => Form::Int16,
            DataType::Int32 => Form::Int32,
            DataType::Int64 => Form::Int64,
            DataType::Float32 => Form::Float32,
            DataType::Float64 => Form::Float64,
            DataType::Interval(_) => Form::Interval,
            DataType::Utf8View => Form::Text,
            DataType::BinaryView => Form::Bytes,
            DataType::Decimal64(_, scale) => Form::Decimal(*scale),
            other => unreachable!("no column has the layout {other}"),
        }
    }

    pub fn is_string(self) -> bool {
        matches!(self, Form::Interval | Form::Text | Form::Bytes)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Form::Int16 | Form::Int32 | Form::Int64 | Form::Decimal(_))
    }

    pub fn put(self, output: &mut Vec<u8>) {
        output.count(Form::PLAIN.iter().take_while(|form| **form != self).count());
        if let Form::Decimal(scale) = self {
            output.push(scale as u8);
        }
    }

    pub fn read(input: &mut Input) -> Result<Form> {
        match Form::PLAIN.get(input.count(Form::PLAIN.len())?) {
            Some(form) => Ok(*form),
            None => Ok(Form::Decimal(input.byte()? as i8)),
        }
    }
}

/// A NULL row has an empty string, or a neighbour's word, so that it widens no range.
#[derive(Clone, Debug, Default)]
pub struct Values {
    pub form: Form,
    /// Integers, and the bits of floats.
    pub words: Vec<i64>,
    pub strings: Strings,
    /// Empty until there is a NULL.
    pub valid: Vec<bool>,
    /// Of `words`, once a row is not NULL.
    pub bounds: Option<(i64, i64)>,
}

impl Values {
    pub fn new(form: Form, words: Vec<i64>, strings: Strings, valid: Vec<bool>) -> Values {
        let mut values = Values { form, words, strings, valid, bounds: None };
        values.absorb(0);
        values
    }

    pub fn of(column: &ArrayRef) -> Values {
        let mut values = Values::default();
        values.append_array(column);
        values
    }

    pub fn len(&self) -> usize {
        self.words.len() + self.strings.len()
    }

    /// Keeps the buffers.
    pub fn clear(&mut self) {
        self.words.clear();
        self.strings.bytes.clear();
        self.strings.ends.clear();
        self.valid.clear();
        self.bounds = None;
    }

    pub fn memory_bytes(&self) -> usize {
        8 * self.words.len() + self.strings.memory_bytes() + self.valid.len()
    }

    pub fn is_valid(&self, row: usize) -> bool {
        self.valid.is_empty() || self.valid[row]
    }

    pub fn nulls(&self) -> usize {
        self.valid.iter().filter(|valid| !**valid).count()
    }

    fn is_all_null(&self) -> bool {
        self.valid.len() == self.len() && !self.valid.contains(&true)
    }

    pub fn range(&self) -> Option<(i64, i64)> {
        self.bounds.filter(|_| self.form.is_integer())
    }

    pub fn append_array(&mut self, column: &ArrayRef) {
        let column = storable(column);
        let (start, form) = (self.len(), Form::of(&column));
        if start == 0 {
            self.form = form;
        } else if form != self.form {
            return self.append(&Values::of(&column));
        }
        self.push_array(&column);
        if let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) {
            self.valid.resize(start, true);
            self.valid.extend(nulls.iter());
        }
        self.absorb(start);
    }

    fn push_array(&mut self, column: &dyn Array) {
        let words = &mut self.words;
        match self.form {
            Form::Bool => words.extend(column.as_boolean().values().iter().map(i64::from)),
            Form::Float32 => words.extend(
                column.as_primitive::<Float32Type>().values().iter().map(|value| i64::from(value.to_bits())),
            ),
            Form::Float64 => {
                words.extend_from_slice(bytemuck::cast_slice(column.as_primitive::<Float64Type>().values()))
            }
            Form::Text => push_views(&mut self.strings, column.as_string_view()),
            Form::Bytes => push_views(&mut self.strings, column.as_binary_view()),
            Form::Interval => {
                for interval in column.as_primitive::<IntervalMonthDayNanoType>() {
                    if let Some(interval) = interval {
                        self.strings
                            .bytes
                            .extend_from_slice(bytemuck::cast_slice(&[interval.months, interval.days]));
                        self.strings.bytes.extend_from_slice(&interval.nanoseconds.to_le_bytes());
                    }
                    self.strings.close();
                }
            }
            Form::Int16 | Form::Int32 | Form::Int64 | Form::Decimal(_) => {
                words.extend_from_slice(&column::integers(column).expect("the form is the column's"));
            }
        }
    }

    pub fn append(&mut self, other: &Values) {
        let other = self.reconcile(other);
        let start = self.len();
        self.words.extend_from_slice(&other.words);
        self.strings.append(&other.strings);
        if !other.valid.is_empty() {
            self.valid.resize(start, true);
            self.valid.extend_from_slice(&other.valid);
        }
        self.absorb(start);
    }

    /// Gives both one form. Only the pieces of a numeric column differ in form.
    fn reconcile<'a>(&mut self, other: &'a Values) -> Cow<'a, Values> {
        let widened = |values: &Values| Values::of(&numeric::widen(&values.clone().into_array()));
        if self.form == other.form {
        } else if self.is_all_null() {
            *self = Values::all_null(other.form, self.len());
        } else if other.is_all_null() {
            return Cow::Owned(Values::all_null(self.form, other.len()));
        } else if self.form == Form::Bytes {
            return Cow::Owned(widened(other));
        } else {
            *self = widened(self);
            return self.reconcile(other);
        }
        Cow::Borrowed(other)
    }

    fn all_null(form: Form, rows: usize) -> Values {
        let (words, strings) = if form.is_string() { (0, rows) } else { (rows, 0) };
        Values::new(
            form,
            vec![0; words],
            Strings { bytes: Vec::new(), ends: vec![0; strings] },
            vec![false; rows],
        )
    }

    /// Restores the invariants after rows were added from `start` on.
    fn absorb(&mut self, start: usize) {
        if !self.valid.is_empty() {
            self.valid.resize(self.len(), true);
        }
        if start >= self.words.len() {
            return;
        }
        if !self.valid.is_empty() {
            let mut from = start;
            if self.bounds.is_none() {
                let Some(first) = (start..self.len()).find(|&row| self.valid[row]) else { return };
                let word = self.words[first];
                self.words[..first].fill(word);
                from = first + 1;
            }
            for row in (from..self.words.len()).filter(|&row| !self.valid[row]) {
                self.words[row] = self.words[row - 1];
            }
        }
        let (low, high) = integers::bounds(&self.words[start..]);
        self.bounds = Some(self.bounds.map_or((low, high), |old| (old.0.min(low), old.1.max(high))));
    }

    pub fn take(&self, rows: impl Iterator<Item = usize> + Clone) -> Values {
        let valid = if self.valid.is_empty() {
            Vec::new()
        } else {
            rows.clone().map(|row| self.valid[row]).collect()
        };
        if self.form.is_string() {
            Values::new(self.form, Vec::new(), self.strings.take(rows), valid)
        } else {
            Values::new(self.form, rows.map(|row| self.words[row]).collect(), Strings::default(), valid)
        }
    }

    /// The plain form, for the few rows of a log record or a sample.
    pub fn put(&self, output: &mut Vec<u8>) {
        self.form.put(output);
        output.count(self.valid.len());
        output.extend(self.valid.iter().map(|&valid| u8::from(valid)));
        self.words.iter().for_each(|&word| output.signed(word));
        self.strings.iter().for_each(|string| output.string(string));
    }

    pub fn read(input: &mut Input, rows: usize) -> Result<Values> {
        let form = Form::read(input)?;
        let valid: Vec<bool> = input.string()?.iter().map(|&valid| valid != 0).collect();
        if rows > MAX_GROUP_ROWS || !(valid.is_empty() || valid.len() == rows) {
            return Err(malformed());
        }
        let (mut words, mut strings) = (Vec::new(), Strings::default());
        for _ in 0..rows {
            if form.is_string() { strings.push(input.string()?) } else { words.push(input.signed()?) }
        }
        Ok(Values::new(form, words, strings, valid))
    }
}

fn push_views<T: ByteViewType>(strings: &mut Strings, column: &GenericByteViewArray<T>) {
    strings.ends.reserve(column.len());
    let (nulls, buffers) = (column.nulls(), column.data_buffers());
    for (row, &view) in column.views().iter().enumerate() {
        let length = view as u32 as usize;
        if nulls.is_some_and(|nulls| nulls.is_null(row)) {
        } else if length <= 12 {
            // A copy of fixed size needs no call.
            let end = strings.bytes.len() + length;
            strings.bytes.extend_from_slice(&(view >> 32).to_le_bytes());
            strings.bytes.truncate(end);
        } else {
            let (buffer, offset) = ((view >> 64) as u32 as usize, (view >> 96) as usize);
            strings.bytes.extend_from_slice(&buffers[buffer][offset..offset + length]);
        }
        strings.close();
    }
}

/// The column in an array that has a `Form`.
fn storable(column: &ArrayRef) -> ArrayRef {
    const DIGITS_LIMIT: u128 = 10u128.pow(18);
    let DataType::Decimal128(_, scale) = *column.data_type() else { return column::flatten(column) };
    let wide = column.as_primitive::<Decimal128Type>();
    if scale <= 18 && wide.iter().flatten().all(|digits| digits.unsigned_abs() < DIGITS_LIMIT) {
        let digits: Vec<i64> = wide.values().iter().map(|&digits| digits as i64).collect();
        return column::decimal64(digits, scale, wide.nulls().cloned());
    }
    numeric::widen(column)
}
