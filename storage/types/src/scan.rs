//! What a scan reads: row groups, and their columns in the form in which the cache keeps them.

use std::rc::Rc;

use arrow_array::types::{Int16Type, Int32Type, Int64Type};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer};
use futures::future::LocalBoxFuture;

use crate::ids::{AttributeId, IndexId};
use crate::{ArrayRef, Layout, Result, Type, Value, column, simd};

/// A row's place in its group fits 16 bits.
pub const MAX_GROUP_ROWS: usize = 1 << 16;

/// A stored column.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Attribute {
    pub id: AttributeId,
    pub ty: Type,
    /// Its value in rows that were written before it was added.
    pub missing: Value,
}

/// An index on a segment.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Index {
    pub id: IndexId,
    /// For the message of a violation.
    pub name: String,
    pub key: Vec<Attribute>,
    pub key_names: Vec<String>,
    pub unique: bool,
}

/// The index entries whose key starts with `prefix`, and whose next column is within the bounds.
/// Bounds are inclusive; the scan's filter makes the exact test. No value is NULL.
#[derive(Clone, Debug, Default)]
pub struct KeyRange {
    pub prefix: Vec<Value>,
    pub low: Option<Value>,
    pub high: Option<Value>,
}

/// Up to `MAX_GROUP_ROWS` rows of a table, as one snapshot sees them.
pub trait RowGroup {
    /// Counts invisible rows too.
    fn rows(&self) -> usize;

    /// The rows to read: visible ones and, in an index lookup, found ones. `None` means all.
    fn visible(&self) -> Option<Visible>;

    /// Bounds on the non-NULL values of an integer or `Layout::Decimal` column, known without reading it.
    fn range(&self, attribute: &Attribute) -> Option<(i64, i64)>;

    fn block<'a>(&'a self, attribute: &'a Attribute) -> LocalBoxFuture<'a, Result<Rc<Block>>>;

    /// The rows' ids, as a block of `Type::Int8`.
    fn row_ids(&self) -> LocalBoxFuture<'_, Result<Rc<Block>>>;

    /// Starts reading blocks that the scan will soon ask for.
    fn read_ahead(&self, _attributes: &[Attribute]) {}
}

pub enum Visible {
    Mask(BooleanBuffer),
    /// In ascending order.
    Rows(Vec<u16>),
}

/// One column of a row group. Codes are whole bytes, so filters and lookups need no unpacking.
pub enum Block {
    /// Integers and `Layout::Decimal`: each value is `base` plus its code.
    Narrow { base: i64, codes: Codes, nulls: Option<NullBuffer> },
    /// Text with few distinct values. Codes are `U8` or `U16`, and valid in NULL rows too. `values` is a
    /// `StringViewArray` of distinct strings without NULLs.
    Dictionary { codes: Codes, values: ArrayRef, nulls: Option<NullBuffer> },
    /// Any column. Long strings should lie in one buffer in row order, which lets `LIKE` search it whole.
    Plain(ArrayRef),
}

pub enum Codes {
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
}

/// Evaluates `$body` with `$slice` bound to the codes, whatever their width.
#[macro_export]
macro_rules! with_codes {
    ($codes:expr, $slice:ident => $body:expr) => {
        match $codes {
            $crate::scan::Codes::U8($slice) => $body,
            $crate::scan::Codes::U16($slice) => $body,
            $crate::scan::Codes::U32($slice) => $body,
        }
    };
}

impl Block {
    pub fn rows(&self) -> usize {
        match self {
            Block::Narrow { codes, .. } | Block::Dictionary { codes, .. } => {
                with_codes!(codes, codes => codes.len())
            }
            Block::Plain(column) => column.len(),
        }
    }

    pub fn nulls(&self) -> Option<&NullBuffer> {
        match self {
            Block::Narrow { nulls, .. } | Block::Dictionary { nulls, .. } => nulls.as_ref(),
            Block::Plain(column) => column.nulls(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let code_bytes = |codes: &Codes| with_codes!(codes, codes => size_of_val(codes.as_slice()));
        let null_bytes = self.nulls().map_or(0, |nulls| nulls.len() / 8);
        match self {
            Block::Narrow { codes, .. } => code_bytes(codes) + null_bytes,
            Block::Dictionary { codes, values, .. } => {
                code_bytes(codes) + values.get_array_memory_size() + null_bytes
            }
            Block::Plain(column) => column.get_array_memory_size(),
        }
    }

    /// Decodes the chosen rows. Text with a dictionary stays a dictionary.
    pub fn read(&self, ty: &Type, rows: Rows) -> ArrayRef {
        let nulls = || self.nulls().and_then(|nulls| rows.nulls(nulls));
        match self {
            Block::Narrow { base, codes, .. } => {
                with_codes!(codes, codes => read_integers(*base, codes, ty, rows, nulls()))
            }
            Block::Dictionary { codes, values, .. } => {
                let codes = with_codes!(codes, codes => rows.gather(codes, |code| Code::widen(code) as u16));
                // SAFETY: the block's codes are valid positions in its dictionary.
                unsafe { column::dictionary(codes, nulls(), values.clone()) }
            }
            Block::Plain(column) => match rows {
                Rows::Range(start, end) => column.slice(start, end - start),
                Rows::Listed(rows) => column::take(column, &simd::map(rows, u32::from)),
                Rows::Masked { start, words, count } => column::select(
                    &column.slice(start, (column.len() - start).min(64 * words.len())),
                    words,
                    count,
                ),
            },
        }
    }
}

/// An element of `Codes`.
pub trait Code: ArrowNativeType + Ord + TryFrom<u64> {
    const MAX: Self;
    fn widen(self) -> u32;
    fn wrapping_sub(self, other: Self) -> Self;
}

macro_rules! impl_code {
    ($($code:ty),*) => {$(
        impl Code for $code {
            const MAX: Self = <$code>::MAX;

            #[inline(always)]
            fn widen(self) -> u32 {
                self.into()
            }

            #[inline(always)]
            fn wrapping_sub(self, other: Self) -> Self {
                <$code>::wrapping_sub(self, other)
            }
        }
    )*};
}
impl_code!(u8, u16, u32);

/// Some rows of a block.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// From the first, up to but not including the second.
    Range(usize, usize),
    /// In ascending order.
    Listed(&'a [u16]),
    /// The `count` rows from `start` on whose bits are set.
    Masked { start: usize, words: &'a [u64], count: usize },
}

impl Rows<'_> {
    pub fn count(self) -> usize {
        match self {
            Rows::Range(start, end) => end - start,
            Rows::Listed(rows) => rows.len(),
            Rows::Masked { count, .. } => count,
        }
    }

    fn nulls(self, nulls: &NullBuffer) -> Option<NullBuffer> {
        let chosen = match self {
            Rows::Range(start, end) => nulls.slice(start, end - start),
            Rows::Listed(rows) => simd::test(rows, |row| nulls.is_valid(row.into())).into(),
            Rows::Masked { start, words, count } => {
                simd::select_bits(&nulls.inner().slice(start, nulls.len() - start), words, count).into()
            }
        };
        (chosen.null_count() > 0).then_some(chosen)
    }

    #[inline]
    fn gather<C: Code, T>(self, codes: &[C], decode: impl Fn(C) -> T) -> Vec<T> {
        match self {
            Rows::Range(start, end) => simd::map(&codes[start..end], decode),
            Rows::Listed(rows) => simd::gather(codes, rows, decode),
            Rows::Masked { start, words, count } => {
                simd::map(&simd::select(&codes[start..], words, count), decode)
            }
        }
    }
}

fn read_integers<C: Code>(
    base: i64,
    codes: &[C],
    ty: &Type,
    rows: Rows,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    let value = move |code: C| base.wrapping_add(code.widen().into());
    match ty.layout() {
        Layout::Int16 => {
            column::primitive::<Int16Type>(rows.gather(codes, move |code| value(code) as i16), nulls)
        }
        Layout::Int32 => {
            column::primitive::<Int32Type>(rows.gather(codes, move |code| value(code) as i32), nulls)
        }
        Layout::Decimal(scale) => column::decimal64(rows.gather(codes, value), scale, nulls),
        _ => column::primitive::<Int64Type>(rows.gather(codes, value), nulls),
    }
}
