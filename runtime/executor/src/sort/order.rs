//! Sorts row numbers by columns, as a radix sort on one 64-bit word at a time.
//!
//! Neighbouring integer columns share a word where their ranges allow. A string gives a word for every seven
//! bytes. Only rows that tie on one word are given the next.

use std::ops::Range;

use arrow_buffer::NullBuffer;
use damson_expr::SortKey;
use damson_types::views::Views;
use damson_types::{ArrayRef, Type, column, key, simd};

use crate::context::Context;

pub struct SortColumn {
    /// Flat. Integers, or bytes.
    values: ArrayRef,
    descending: bool,
    nulls_first: bool,
}

impl SortColumn {
    pub fn new(values: &ArrayRef, ty: &Type, descending: bool, nulls_first: bool) -> SortColumn {
        let is_integers = matches!(values.data_type(), arrow_schema::DataType::Decimal64(..));
        let values = if is_integers { values.clone() } else { column::flatten(&key::comparable(values, ty)) };
        SortColumn { values, descending, nulls_first }
    }

    pub fn all(columns: &[ArrayRef], keys: &[SortKey]) -> Vec<SortColumn> {
        columns
            .iter()
            .zip(keys)
            .map(|(values, key)| SortColumn::new(values, &key.expr.ty, key.descending, key.nulls_first))
            .collect()
    }
}

enum Level<'a> {
    Words { words: Vec<u64>, bits: u32 },
    Strings { strings: Views<'a>, nulls: Option<&'a NullBuffer>, flip: u64 },
}

const BYTES_PER_WORD: usize = 7;

fn levels(columns: &[SortColumn], rows: usize) -> Vec<Level<'_>> {
    let mut levels = vec![];
    for column in columns {
        let nulls = column.values.nulls().filter(|nulls| nulls.null_count() > 0);
        if let Some(nulls) = nulls {
            add_words(
                &mut levels,
                simd::generate(rows, |row| u64::from(nulls.is_valid(row) == column.nulls_first)),
                1,
            );
        }
        let Some(values) = column::integer_keys(&column.values) else {
            levels.push(Level::Strings {
                strings: Views::of(&column.values),
                nulls,
                flip: if column.descending { !0 } else { 0 },
            });
            continue;
        };
        let (low, high) = simd::bounds(&values).unwrap_or_default();
        let origin = if column.descending { high } else { low };
        let mut words = simd::map(&values, move |value| value.abs_diff(origin));
        nulls.inspect(|nulls| (!nulls.inner()).set_indices().for_each(|row| words[row] = 0));
        add_words(&mut levels, words, 64 - high.abs_diff(low).leading_zeros());
    }
    levels
}

fn add_words(levels: &mut Vec<Level>, more: Vec<u64>, more_bits: u32) {
    match levels.last_mut() {
        _ if more_bits == 0 => {}
        Some(Level::Words { words, bits }) if *bits + more_bits <= 64 => {
            words.iter_mut().zip(more).for_each(|(word, more)| *word = *word << more_bits | more);
            *bits += more_bits;
        }
        _ => levels.push(Level::Words { words: more, bits: more_bits }),
    }
}

/// Seven bytes from `start`, then how many bytes are left, counting to eight.
#[inline]
fn string_word(bytes: &[u8], start: usize) -> u64 {
    let rest = &bytes[start.min(bytes.len())..];
    match rest.first_chunk::<8>() {
        Some(chunk) => u64::from_be_bytes(*chunk) & !0xFF | 8,
        None => rest
            .iter()
            .zip((1..8).rev())
            .fold(rest.len() as u64, |word, (&byte, place)| word | u64::from(byte) << (8 * place)),
    }
}

/// A word and its row.
type Item = (u64, u32);

/// A stretch of the items that is not yet in order.
struct Stretch {
    range: Range<usize>,
    level: usize,
    /// How many words of a string level its rows are known to share.
    depth: usize,
    /// Whether the items hold the words of that level and depth already.
    has_words: bool,
}

/// Up to this many items, a comparison sort beats another radix pass.
const SMALL_STRETCH: usize = 192;
const MAX_RADIX_BITS: u32 = 11;

/// The rows in order. Ties are in no particular order.
pub async fn order(context: &Context<'_>, columns: &[SortColumn], rows: usize) -> Vec<u32> {
    let levels = levels(columns, rows);
    let mut items: Vec<Item> = (0..rows as u32).map(|row| (0, row)).collect();
    let (mut scratch, mut since_pause) = (vec![], 0);
    let mut pending = vec![Stretch { range: 0..rows, level: 0, depth: 0, has_words: false }];
    while let Some(stretch) = pending.pop() {
        let Some(level) = levels.get(stretch.level) else { continue };
        let part = &mut items[stretch.range.clone()];
        if !stretch.has_words {
            fill(part, level, stretch.depth);
        }
        let differing = part.iter().fold(0, |bits, item| bits | (item.0 ^ part[0].0));
        if part.len() > SMALL_STRETCH && differing != 0 {
            let buckets = distribute(part, &mut scratch, differing, stretch.range.start);
            pending.extend(buckets.into_iter().map(|range| Stretch { range, has_words: true, ..stretch }));
        } else {
            part.sort_unstable_by_key(|item| item.0);
            if stretch.level + 1 < levels.len() || matches!(level, Level::Strings { .. }) {
                push_ties(part, level, &stretch, &mut pending);
            }
        }
        since_pause += part.len();
        if since_pause > 1 << 14 {
            since_pause = 0;
            context.pause().await;
        }
    }
    items.iter().map(|item| item.1).collect()
}

fn fill(items: &mut [Item], level: &Level, depth: usize) {
    match level {
        Level::Words { words, .. } => items.iter_mut().for_each(|item| item.0 = words[item.1 as usize]),
        Level::Strings { strings, nulls, flip } => {
            for item in items {
                let row = item.1 as usize;
                let bytes =
                    if nulls.is_some_and(|nulls| nulls.is_null(row)) { &[] } else { strings.bytes(row) };
                item.0 = string_word(bytes, depth * BYTES_PER_WORD) ^ flip;
            }
        }
    }
}

/// Groups the items by the highest bits in which they differ. Returns the groups of more than one.
fn distribute(
    items: &mut [Item],
    scratch: &mut Vec<Item>,
    differing: u64,
    offset: usize,
) -> Vec<Range<usize>> {
    let bits = (items.len().ilog2() - 4).min(MAX_RADIX_BITS);
    let shift = (64 - differing.leading_zeros()).saturating_sub(bits);
    let bucket = |item: &Item| (item.0 >> shift) as usize & ((1 << bits) - 1);
    let mut next = vec![0; 1 << bits];
    items.iter().for_each(|item| next[bucket(item)] += 1);
    let (mut ranges, mut start) = (vec![], 0);
    for next in &mut next {
        let count = std::mem::replace(next, start);
        ranges.extend((count > 1).then_some(offset + start..offset + start + count));
        start += count;
    }
    scratch.clear();
    scratch.extend_from_slice(items);
    for item in scratch.iter() {
        let next = &mut next[bucket(item)];
        items[*next] = *item;
        *next += 1;
    }
    ranges
}

fn push_ties(sorted: &[Item], level: &Level, stretch: &Stretch, pending: &mut Vec<Stretch>) {
    let mut start = stretch.range.start;
    for tied in sorted.chunk_by(|a, b| a.0 == b.0) {
        if tied.len() > 1 {
            let continues = matches!(level, Level::Strings { flip, .. } if (tied[0].0 ^ flip) as u8 == 8);
            let (level, depth) =
                if continues { (stretch.level, stretch.depth + 1) } else { (stretch.level + 1, 0) };
            pending.push(Stretch { range: start..start + tied.len(), level, depth, has_words: false });
        }
        start += tied.len();
    }
}
