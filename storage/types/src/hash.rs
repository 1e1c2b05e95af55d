//! The hash that places rows on segments. Stored tables depend on it, so it never changes.
//!
//! Values that are equal in SQL hash alike across types: whole numbers of every type hash as integers, a date
//! as its midnight, and strings without their trailing spaces.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int16Type, Int32Type, Int64Type, UInt16Type};

use crate::ids::SegmentId;
use crate::numeric::Reader;
use crate::views::Views;
use crate::{ArrayRef, Layout, Numeric, Type, Value, calendar, key, rows, simd};

pub const BUCKETS: usize = 4096;

const NULL_HASH: u64 = 0x3c6e_f372_fe94_f82b;
const ODD: [u64; 3] = [0x9e37_79b9_7f4a_7c15, 0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb];

/// The bucket of each row of a key's columns.
pub fn buckets<'a>(key: impl IntoIterator<Item = (&'a ArrayRef, &'a Type)>, rows: usize) -> Vec<u16> {
    let hashes = key.into_iter().map(|(values, ty)| column(values, ty)).reduce(|mut hashes, next| {
        hashes.iter_mut().zip(next).for_each(|(hash, next)| *hash = combine(*hash, next));
        hashes
    });
    hashes.map_or_else(|| vec![0; rows], |hashes| simd::map(&hashes, bucket_of))
}

/// The bucket of one key.
pub fn bucket<'a>(key: impl IntoIterator<Item = (&'a Value, &'a Type)>) -> u16 {
    key.into_iter().map(|(one, ty)| value(one, ty)).reduce(combine).map_or(0, bucket_of)
}

/// Deals the buckets evenly, such that a map for more segments differs only in the buckets of the new ones.
/// Stored rows are placed by it, so it must never change.
pub fn bucket_map(segments: u16) -> Vec<SegmentId> {
    let mut owned: Vec<Vec<u16>> = vec![(0..BUCKETS as u16).collect()];
    for count in 2..=usize::from(segments) {
        let share = |segment: usize| BUCKETS / count + usize::from(segment < BUCKETS % count);
        let spare =
            owned.iter_mut().enumerate().flat_map(|(at, held)| held.split_off(share(at).min(held.len())));
        let taken = spare.collect();
        owned.push(taken);
    }
    let mut map = vec![SegmentId(0); BUCKETS];
    for (segment, buckets) in owned.iter().enumerate() {
        buckets.iter().for_each(|&bucket| map[usize::from(bucket)] = SegmentId(segment as u16));
    }
    map
}

/// A 64-bit hash of each row, for sketches.
pub fn column(column: &ArrayRef, ty: &Type) -> Vec<u64> {
    if let Some(coded) = column.as_dictionary_opt::<UInt16Type>() {
        if coded.values().len() > column.len() || coded.values().is_empty() {
            return self::column(&crate::column::flatten(column), ty);
        }
        let entries = self::column(coded.values(), ty);
        return mark_nulls(simd::gather(&entries, coded.keys().values(), |hash| hash), column);
    }
    let rows = 0..column.len();
    let hashes = match (ty.layout(), ty) {
        (_, Type::Date) => simd::map(column.as_primitive::<Int32Type>().values(), |days| date(days.into())),
        (Layout::Int32, _) => {
            simd::map(column.as_primitive::<Int32Type>().values(), |value| integer(value.into()))
        }
        (Layout::Int64, _) => simd::map(column.as_primitive::<Int64Type>().values(), integer),
        (Layout::Int16, _) => {
            simd::map(column.as_primitive::<Int16Type>().values(), |value| integer(value.into()))
        }
        (Layout::Float64, _) => simd::map(column.as_primitive::<Float64Type>().values(), float),
        (_, Type::Numeric(_)) => match Reader::new(column) {
            Reader::Narrow(digits, scale) => {
                digits.iter().map(|digits| decimal(*digits, scale.into())).collect()
            }
            reader => rows.map(|row| numeric(&reader.get(row))).collect(),
        },
        (Layout::Text, _) if *ty != Type::Jsonb => each_string(column, string),
        _ if ty.is_plain_bytes() => each_string(column, bytes),
        _ => rows.map(|row| value(&rows::get(column, ty, row), ty)).collect(),
    };
    mark_nulls(hashes, column)
}

/// Whether a cast from one type to the other leaves each value's hash as it was.
pub fn cast_keeps_hash(from: &Type, to: &Type) -> bool {
    match (from, to) {
        _ if from == to || from.bare() == *to => true,
        (
            Type::Int2 | Type::Int4 | Type::Int8,
            Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(None),
        ) => true,
        (Type::Int2 | Type::Int4 | Type::Int8, Type::Numeric(Some(digits))) => digits.scale >= 0,
        (Type::Numeric(Some(from)), Type::Numeric(Some(to))) => to.scale >= from.scale,
        (Type::Int2, Type::Float4) | (Type::Int2 | Type::Int4 | Type::Float4, Type::Float8) => true,
        (Type::Date, Type::Timestamp(_)) => true,
        (Type::Oid | Type::Reg(_), Type::Oid | Type::Reg(_) | Type::Int8) => true,
        (_, Type::Text | Type::Varchar(None) | Type::Char(None)) => from.is_string(),
        _ => false,
    }
}

#[inline(always)]
fn each_string(column: &ArrayRef, hash: impl Fn(&[u8]) -> u64) -> Vec<u64> {
    let strings = Views::of(column);
    simd::generate(strings.len(), |row| {
        strings.prefetch(row + 16);
        hash(strings.bytes(row))
    })
}

fn mark_nulls(mut hashes: Vec<u64>, column: &ArrayRef) -> Vec<u64> {
    if let Some(nulls) = column.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| hashes[row] = NULL_HASH);
    }
    hashes
}

fn value(value: &Value, ty: &Type) -> u64 {
    match value {
        Value::Null => NULL_HASH,
        Value::Bool(truth) => integer((*truth).into()),
        Value::Int(days) if *ty == Type::Date => date(*days),
        Value::Int(value) => integer(*value),
        Value::Float(value) => float(*value),
        Value::Numeric(number) => numeric(number),
        Value::Text(text) if *ty != Type::Jsonb => string(text.as_bytes()),
        Value::Bytes(value) => bytes(value),
        _ => bytes(&key::bytes(value, ty)),
    }
}

#[inline(always)]
fn bucket_of(hash: u64) -> u16 {
    (hash >> (64 - BUCKETS.ilog2())) as u16
}

#[inline(always)]
fn combine(hash: u64, next: u64) -> u64 {
    hash.wrapping_mul(ODD[0]).wrapping_add(next)
}

/// The output function of SplitMix64.
#[inline(always)]
fn integer(value: i64) -> u64 {
    let mixed = (value as u64).wrapping_add(ODD[0]);
    let mixed = (mixed ^ mixed >> 30).wrapping_mul(ODD[1]);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(ODD[2]);
    mixed ^ mixed >> 31
}

#[inline(always)]
fn date(days: i64) -> u64 {
    integer(calendar::midnight(days))
}

#[inline(always)]
fn float(value: f64) -> u64 {
    integer(if value as i64 as f64 == value { value as i64 } else { key::float_key(value) })
}

#[inline(always)]
fn decimal(mut digits: i64, mut scale: i64) -> u64 {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    integer(digits.wrapping_add(scale.wrapping_mul(ODD[1] as i64)))
}

fn numeric(number: &Numeric) -> u64 {
    let narrow = |number: &Numeric| {
        let (digits, scale) = number.to_scaled()?;
        Some(decimal(digits.try_into().ok()?, scale.into()))
    };
    narrow(number).or_else(|| narrow(&number.trimmed())).unwrap_or_else(|| {
        let mut stored = Vec::new();
        number.trimmed().write_stored(&mut stored);
        bytes(&stored)
    })
}

#[inline]
fn string(mut text: &[u8]) -> u64 {
    while let [rest @ .., b' '] = text {
        text = rest;
    }
    bytes(text)
}

#[inline]
pub(crate) fn bytes(bytes: &[u8]) -> u64 {
    let step = |hash: u64, word: u64| {
        let product = u128::from(hash ^ word) * u128::from(ODD[1]);
        product as u64 ^ (product >> 64) as u64
    };
    let hash =
        bytes.as_chunks::<8>().0.iter().fold(ODD[2], |hash, word| step(hash, u64::from_le_bytes(*word)));
    let last = match bytes.last_chunk::<8>() {
        Some(word) => u64::from_le_bytes(*word),
        None => (crate::view_builder::inline_view(bytes) >> 32) as u64,
    };
    integer(step(hash.wrapping_add((bytes.len() as u64).wrapping_mul(ODD[0])), last) as i64)
}
