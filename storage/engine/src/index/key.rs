//! Index entries: byte strings whose order is that of the key, then of the row id.

use std::ops::Range;

use damson_types::scan::{Attribute, Index, KeyRange};
use damson_types::{ArrayRef, Layout, Numeric, Type, Value, key, rows};

use crate::columns::{Strings, Values};

const VALUE: u8 = 1;
const NULL: u8 = 2;
const ROW_ID_BYTES: usize = 8;

pub fn row_id(entry: &[u8]) -> i64 {
    i64::from_be_bytes(*entry.last_chunk().expect("an entry ends with its row id"))
}

pub fn key_of(entry: &[u8]) -> &[u8] {
    &entry[..entry.len() - ROW_ID_BYTES]
}

/// The entries from `low` on whose first bytes are at most `high`.
#[derive(Clone, Copy)]
pub struct Bounds<'a> {
    pub low: &'a [u8],
    pub high: &'a [u8],
}

impl Bounds<'_> {
    pub fn reaches(&self, entry: &[u8]) -> bool {
        !is_less(self.high, &entry[..entry.len().min(self.high.len())])
    }
}

/// `left < right`. Keys are short, and a call to `memcmp` costs more than comparing them.
#[inline]
pub fn is_less(mut left: &[u8], mut right: &[u8]) -> bool {
    while let (Some((a, more_left)), Some((b, more_right))) =
        (left.split_first_chunk::<8>(), right.split_first_chunk::<8>())
    {
        if a != b {
            return u64::from_be_bytes(*a) < u64::from_be_bytes(*b);
        }
        (left, right) = (more_left, more_right);
    }
    left.iter().lt(right)
}

/// The place of the first entry that is not less than `key`. It is at least `near`, and if that is given, close to it.
pub fn seek(entries: &Strings, key: &[u8], near: Option<usize>) -> usize {
    let (mut low, mut high, mut step) = (near.unwrap_or(0), entries.len(), 1);
    while near.is_some() && low + step <= high {
        if is_less(entries.get(low + step - 1), key) {
            (low, step) = (low + step, 2 * step);
        } else {
            high = low + step - 1;
        }
    }
    while low < high {
        let middle = (low + high) / 2;
        if is_less(entries.get(middle), key) { low = middle + 1 } else { high = middle }
    }
    low
}

/// The entries of some rows, in order.
pub struct Entries {
    pub sorted: Strings,
    /// Whether each key has no NULL, and so can break a unique index.
    pub is_complete: Vec<bool>,
    /// No live row with one of these ids is left out.
    pub rows: Range<i64>,
}

impl Entries {
    pub fn new(
        index: &Index,
        columns: &[ArrayRef],
        ids: impl Iterator<Item = i64>,
        rows: Range<i64>,
    ) -> Entries {
        let comparable =
            |(column, attribute): (&ArrayRef, &Attribute)| Values::of(&key::stored(column, &attribute.ty));
        let columns: Vec<Values> = columns.iter().zip(&index.key).map(comparable).collect();
        let mut entries = Strings::default();
        for (row, id) in ids.enumerate() {
            columns.iter().for_each(|values| put_row(values, row, &mut entries.bytes));
            entries.push(&id.to_be_bytes());
        }
        let is_complete = |row: usize| columns.iter().all(|values| values.is_valid(row));
        if entries.iter().is_sorted() {
            return Entries {
                is_complete: (0..entries.len()).map(is_complete).collect(),
                sorted: entries,
                rows,
            };
        }
        let mut order: Vec<(u128, usize)> =
            (0..entries.len()).map(|row| (entries.head(row).swap_bytes(), row)).collect();
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| entries.get(a.1).cmp(entries.get(b.1))));
        let order = order.iter().map(|&(_, row)| row);
        Entries { sorted: entries.take(order.clone()), is_complete: order.map(is_complete).collect(), rows }
    }
}

fn put_row(values: &Values, row: usize, output: &mut Vec<u8>) {
    match values.is_valid(row) {
        false => output.push(NULL),
        true if values.form.is_string() => put_string(values.strings.get(row), output),
        true => put_word(values.words[row], output),
    }
}

fn put_word(word: i64, output: &mut Vec<u8>) {
    output.push(VALUE);
    output.extend_from_slice(&(word ^ i64::MIN).to_be_bytes());
}

/// Zeros are escaped, so the end sorts before any continuation.
fn put_string(string: &[u8], output: &mut Vec<u8>) {
    output.push(VALUE);
    for (number, piece) in string.split(|&byte| byte == 0).enumerate() {
        if number > 0 {
            output.extend([0, 0xff]);
        }
        output.extend_from_slice(piece);
    }
    output.extend([0, 0]);
}

/// The value may be one that the column cannot hold, such as a bound past its range.
fn put_value(value: &Value, ty: &Type, output: &mut Vec<u8>) {
    match (value, ty.layout()) {
        (Value::Int(word), Layout::Int16 | Layout::Int32 | Layout::Int64) => put_word(*word, output),
        (Value::Numeric(number), Layout::Decimal(scale)) => put_word(nearby_digits(number, scale), output),
        (Value::Text(text), _) if key::is_comparable(ty) => put_string(text.as_bytes(), output),
        _ => {
            put_row(&Values::of(&key::stored(&rows::column(ty, std::slice::from_ref(value)), ty)), 0, output)
        }
    }
}

/// Digits at `scale` with no others between them and the number, so an inclusive bound loses no row.
fn nearby_digits(number: &Numeric, scale: i8) -> i64 {
    let digits = |candidate: i64| Numeric::from_scaled(candidate.into(), scale.into());
    if let Some(exact) = number
        .to_scaled()
        .filter(|scaled| scaled.1 == i16::from(scale))
        .and_then(|scaled| scaled.0.try_into().ok())
    {
        return exact;
    }
    let (mut low, mut high) = (i64::MIN, i64::MAX);
    while low < high {
        let middle = ((i128::from(low) + i128::from(high)) >> 1) as i64;
        if digits(middle).compare(number).is_lt() { low = middle + 1 } else { high = middle }
    }
    low
}

/// The `low` and `high` of the range's `Bounds`.
pub fn bounds(index: &Index, range: &KeyRange) -> (Vec<u8>, Vec<u8>) {
    let mut low = Vec::with_capacity(32);
    range.prefix.iter().zip(&index.key).for_each(|(value, column)| put_value(value, &column.ty, &mut low));
    let mut high = low.clone();
    if let Some(next) = index.key.get(range.prefix.len()) {
        range.low.iter().for_each(|value| put_value(value, &next.ty, &mut low));
        match (&range.low, &range.high) {
            (_, Some(value)) => put_value(value, &next.ty, &mut high),
            (Some(_), None) => high.push(VALUE),
            (None, None) => {}
        }
    }
    (low, high)
}
