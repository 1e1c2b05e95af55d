//! Forms of values whose plain order and equality are SQL's.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int64Type};
use arrow_array::{Array, BinaryViewArray};

use crate::numeric::{POWERS_OF_TEN, Reader};
use crate::text::compound;
use crate::view_builder::ViewBuilder;
use crate::{ArrayRef, Layout, Numeric, Type, Value, column, json, rows, simd};

/// A column that sorts, groups and joins rightly when compared as plain integers or bytes.
///
/// The result's layout depends on `ty` alone. It is the input itself for booleans, integers,
/// `Layout::Decimal`, bytea, uuid and text (a dictionary stays one). Floats become `Int64`; intervals,
/// other numerics, jsonb, arrays and records become binary views; `bpchar` loses trailing spaces.
pub fn comparable(column: &ArrayRef, ty: &Type) -> ArrayRef {
    keys(column, ty, Arrays::Flat)
}

/// What an index holds. Unlike `comparable`, it sorts arrays of several dimensions in an order of its own.
pub fn stored(column: &ArrayRef, ty: &Type) -> ArrayRef {
    keys(column, ty, Arrays::Nested)
}

/// How an array of several dimensions is written.
#[derive(Clone, Copy, PartialEq)]
enum Arrays {
    /// Its elements in a row and then its shape, which gives SQL's order.
    Flat,
    /// As a list of lists. This form is on disk.
    Nested,
}

fn keys(column: &ArrayRef, ty: &Type, arrays: Arrays) -> ArrayRef {
    if is_comparable(ty) {
        return column.clone();
    }
    let (column, nulls) = (&column::flatten(column), column.nulls().cloned());
    match ty {
        Type::Float4 => {
            let keys =
                simd::map(column.as_primitive::<Float32Type>().values(), |float| float_key(float.into()));
            column::primitive::<Int64Type>(keys, nulls)
        }
        Type::Float8 => column::primitive::<Int64Type>(
            simd::map(column.as_primitive::<Float64Type>().values(), float_key),
            nulls,
        ),
        Type::Numeric(_) => numeric_keys(column),
        Type::Char(_) => {
            let (strings, mut views) = (column.as_string_view(), ViewBuilder::with_capacity(column.len()));
            (0..column.len()).for_each(|row| views.push(strings.value(row).trim_end_matches(' ').as_bytes()));
            // SAFETY: every value is a string.
            unsafe { views.take_text(nulls) }
        }
        _ => {
            let mut views = ViewBuilder::with_capacity(column.len());
            (0..column.len())
                .for_each(|row| views.write(|out| write(&rows::get(column, ty, row), ty, arrays, out)));
            views.take_bytes(nulls)
        }
    }
}

/// Whether `comparable` returns its input.
pub fn is_comparable(ty: &Type) -> bool {
    match ty.layout() {
        Layout::Float32 | Layout::Float64 | Layout::Numeric | Layout::Interval => false,
        Layout::Text => !matches!(ty, Type::Char(None) | Type::Jsonb),
        Layout::Bytes => ty.is_plain_bytes(),
        _ => true,
    }
}

/// SQL's order of two values of one type. NULL is the greatest.
pub fn compare(left: &Value, right: &Value, ty: &Type) -> Ordering {
    match (left, right) {
        (Value::Null, _) | (_, Value::Null) => left.is_null().cmp(&right.is_null()),
        (Value::Int(left), Value::Int(right)) => left.cmp(right),
        (Value::Float(left), Value::Float(right)) => float_key(*left).cmp(&float_key(*right)),
        (Value::Numeric(left), Value::Numeric(right)) => left.compare(right),
        (Value::Interval(left), Value::Interval(right)) => left.span().cmp(&right.span()),
        (Value::Text(left), Value::Text(right)) if is_comparable(ty) => left.cmp(right),
        _ => key(left, ty, Arrays::Flat).cmp(&key(right, ty, Arrays::Flat)),
    }
}

/// Both zeros are equal, as are all NaNs, which come last.
#[inline(always)]
pub fn float_key(float: f64) -> i64 {
    let bits = if float.is_nan() { i64::MAX } else { (float + 0.0).to_bits() as i64 };
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// The `stored` key of a value that is not NULL. None is a prefix of another.
pub fn bytes(value: &Value, ty: &Type) -> Vec<u8> {
    key(value, ty, Arrays::Nested)
}

fn key(value: &Value, ty: &Type, arrays: Arrays) -> Vec<u8> {
    let mut out = Vec::new();
    write(value, ty, arrays, &mut out);
    out
}

/// What comes before each item of a list, or after the last.
const END: u8 = 0;
const PRESENT: u8 = 1;
const MISSING: u8 = 2;

fn write(value: &Value, ty: &Type, arrays: Arrays, out: &mut Vec<u8>) {
    match value {
        Value::Null => {}
        Value::Bool(truth) => out.push((*truth).into()),
        Value::Int(integer) => out.extend((integer ^ i64::MIN).to_be_bytes()),
        Value::Float(float) => out.extend((float_key(*float) ^ i64::MIN).to_be_bytes()),
        Value::Numeric(number) => write_numeric(number, out),
        Value::Interval(interval) => out.extend(&(interval.span() + (1 << 79)).to_be_bytes()[6..]),
        Value::Text(document) if *ty == Type::Jsonb => write_json(document, true, out),
        Value::Text(string) if *ty == Type::Char(None) => {
            write_bytes(string.trim_end_matches(' ').as_bytes(), out)
        }
        Value::Text(string) => write_bytes(string.as_bytes(), out),
        Value::Bytes(bytes) => write_bytes(bytes, out),
        Value::List(items) => match ty.element().filter(|_| arrays == Arrays::Flat) {
            Some(element) => {
                write_items(compound::leaves(items, element), ty, arrays, out);
                let lengths = compound::dimensions(items, element);
                out.push(lengths.len() as u8);
                // The last length follows from the others.
                let leading = &lengths[..lengths.len().saturating_sub(1)];
                out.extend(leading.iter().flat_map(|length| (*length as u32).to_be_bytes()));
            }
            None => write_items(items, ty, arrays, out),
        },
    }
}

fn write_items<'a>(
    items: impl IntoIterator<Item = &'a Value>,
    list: &Type,
    arrays: Arrays,
    out: &mut Vec<u8>,
) {
    for (position, item) in items.into_iter().enumerate() {
        out.push(if item.is_null() { MISSING } else { PRESENT });
        write(item, item_type(list, position, item), arrays, out);
    }
    out.push(END);
}

fn item_type<'a>(list: &'a Type, position: usize, item: &Value) -> &'a Type {
    match (list, list.element(), item) {
        (Type::Record(fields), ..) => fields.get(position).map_or(list, |field| &field.ty),
        (_, Some(element), Value::List(_)) if !matches!(element, Type::Record(_) | Type::Range(_)) => list,
        (_, element, _) => element.unwrap_or(list),
    }
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    for &byte in bytes {
        if byte <= 1 { out.extend([1, byte]) } else { out.push(byte) }
    }
    out.push(END);
}

/// By kind, then by size, then by content. As in PostgreSQL, an outermost empty array is the least of all.
fn write_json(document: &str, outermost: bool, out: &mut Vec<u8>) {
    let kind = json::kind(document);
    let is_least = outermost && document == "[]";
    out.push(if is_least { 0 } else { 1 + kind as u8 });
    match kind {
        json::Kind::Null => {}
        json::Kind::String => write_bytes(json::string(document).as_bytes(), out),
        json::Kind::Number => write_numeric(&Numeric::parse(document).unwrap_or(Numeric::NAN), out),
        json::Kind::Boolean => out.push((document == "true").into()),
        json::Kind::Array => {
            out.extend((json::elements(document).count() as u32).to_be_bytes());
            json::elements(document).for_each(|element| write_json(element, false, out));
        }
        json::Kind::Object => {
            out.extend((json::members(document).count() as u32).to_be_bytes());
            for (name, member) in json::members(document) {
                write_bytes(json::string(name).as_bytes(), out);
                write_json(member, false, out);
            }
        }
    }
}

// A numeric's key is 3 bytes of exponent, then its significant digits in groups of 19. A group is 8 bytes and a
// ninth that says whether another follows. A negative number is the complement of its magnitude. So the key of
// a number of up to 19 digits has 12 bytes, and fits in a view.
const GROUP_DIGITS: usize = 19;
const EXPONENT_BIAS: i32 = 0xc0_0000;
const ZERO_KEY: [u8; 12] = [0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// The key in the high 12 bytes.
#[inline(always)]
fn short_key(digits: i64, scale: i32) -> u128 {
    let Some(log) = digits.unsigned_abs().checked_ilog10() else { return 1 << 127 };
    let group = digits.unsigned_abs() * POWERS_OF_TEN[GROUP_DIGITS - 1 - log as usize] as u64;
    let key = ((EXPONENT_BIAS + log as i32 - scale) as u128) << 104 | u128::from(group) << 40;
    if digits < 0 { !key >> 32 << 32 } else { key }
}

fn write_numeric(number: &Numeric, out: &mut Vec<u8>) {
    let small = number.to_scaled().map(|(digits, _)| digits);
    if let Some(Ok(digits)) = small.map(i64::try_from) {
        let key =
            if digits == 0 { &ZERO_KEY[..] } else { &short_key(digits, number.scale()).to_be_bytes()[..12] };
        return out.extend_from_slice(key);
    }
    let start = out.len();
    if number.is_finite() {
        let (mut buffer, large) = (itoa::Buffer::new(), small.is_none().then(|| number.digits().to_string()));
        let digits =
            large.as_deref().unwrap_or_else(|| buffer.format(small.unwrap_or(0))).trim_start_matches('-');
        out.extend(&(EXPONENT_BIAS + digits.len() as i32 - 1 - number.scale()).to_be_bytes()[1..]);
        let mut groups = digits.trim_end_matches('0').as_bytes().chunks(GROUP_DIGITS);
        while let Some(group) = groups.next() {
            let value = group.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
            out.extend((value * POWERS_OF_TEN[GROUP_DIGITS - group.len()] as u64).to_be_bytes());
            out.push((groups.len() > 0).into());
        }
    } else {
        out.push(if number.is_nan() { 0xff } else { 0xfe });
    }
    if number.signum() < 0 {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

fn numeric_keys(column: &ArrayRef) -> ArrayRef {
    let view = |digits: i64, scale: i8| short_key(digits, scale.into()).swap_bytes() << 32 | 12;
    let inline = match Reader::new(column) {
        Reader::Narrow(digits, scale) => simd::map(digits, |digits| view(digits, scale)),
        Reader::Wide(digits, scale) if digits.iter().all(|digits| i64::try_from(*digits).is_ok()) => {
            simd::map(digits, |digits| view(digits as i64, scale))
        }
        reader => {
            let mut views = ViewBuilder::with_capacity(column.len());
            (0..column.len()).for_each(|row| views.write(|out| write_numeric(&reader.get(row), out)));
            return views.take_bytes(column.nulls().cloned());
        }
    };
    // SAFETY: every view has 12 bytes, which it holds itself.
    Arc::new(unsafe { BinaryViewArray::new_unchecked(inline.into(), [].into(), column.nulls().cloned()) })
}
