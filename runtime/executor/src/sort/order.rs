//! Sorts row numbers by columns, as a radix sort on one 64-bit word at a time.
//!
//! Neighbouring integer columns share a word where their ranges allow. A string gives a word for every seven
//! bytes. Only rows that tie on one word are given the next.

use std::ops::Range;

use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use damson_expr::SortKey;
use damson_types::views::Views;
use damson_types::{ArrayRef, column, key, simd};

use crate::context::Context;

pub struct SortColumn {
    /// Flat. Integers, or bytes.
    values: ArrayRef,
    descending: bool,
    nulls_first: bool,
}

impl SortColumn {
    /// Of flat integers.
    pub fn ascending(values: ArrayRef) -> SortColumn {
        SortColumn { values, descending: false, nulls_first: false }
    }

    pub async fn all(context: &Context<'_>, columns: &[ArrayRef], keys: &[SortKey]) -> Vec<SortColumn> {
        let mut all = vec![];
        for (values, key) in columns.iter().zip(keys) {
            let ty = &key.expr.ty;
            let comparable = |rows: Range<usize>| {
                column::flatten(&key::comparable(&values.slice(rows.start, rows.len()), ty))
            };
            let values = match values.data_type() {
                DataType::Decimal64(..) => values.clone(),
                flat if key::is_comparable(ty) && !matches!(flat, DataType::Dictionary(..)) => values.clone(),
                _ => context.column(ty, values.len(), comparable).await,
            };
            all.push(SortColumn { values, descending: key.descending, nulls_first: key.nulls_first });
        }
        all
    }

    fn integers(&self, rows: Range<usize>) -> Option<Vec<i64>> {
        column::integer_keys(&self.values.slice(rows.start, rows.len())).map(Vec::from)
    }
}

enum Level<'a> {
    Words { words: Vec<u64>, bits: u32 },
    Strings { strings: Views<'a>, nulls: Option<&'a NullBuffer>, flip: u64 },
}

const BYTES_PER_WORD: usize = 7;

async fn levels<'a>(context: &Context<'_>, columns: &'a [SortColumn], rows: usize) -> Vec<Level<'a>> {
    let mut levels = vec![];
    for column in columns {
        let nulls = column.values.nulls().filter(|nulls| nulls.null_count() > 0);
        if let Some(nulls) = nulls {
            let places = |rows: Range<usize>| {
                rows.map(|row| u64::from(nulls.is_valid(row) == column.nulls_first)).collect()
            };
            add_words(context, &mut levels, rows, 1, places).await;
        }
        if column.integers(0..0).is_none() {
            let flip = if column.descending { !0 } else { 0 };
            levels.push(Level::Strings { strings: Views::of(&column.values), nulls, flip });
            continue;
        }
        let (integers, mut bounds) = (|rows| column.integers(rows).unwrap_or_default(), vec![]);
        context
            .in_steps(rows, |rows| bounds.extend(simd::bounds(&integers(rows)).map(<[i64; 2]>::from)))
            .await;
        let (low, high) = simd::bounds(bounds.as_flattened()).unwrap_or_default();
        let origin = if column.descending { high } else { low };
        let offsets = |rows: Range<usize>| {
            let mut words = simd::map(&integers(rows.clone()), move |value| value.abs_diff(origin));
            let nulls = nulls.map(|nulls| !&nulls.inner().slice(rows.start, rows.len()));
            nulls.inspect(|nulls| nulls.set_indices().for_each(|row| words[row] = 0));
            words
        };
        add_words(context, &mut levels, rows, 64 - high.abs_diff(low).leading_zeros(), offsets).await;
    }
    levels
}

/// `more` gives the words of some rows.
async fn add_words(
    context: &Context<'_>,
    levels: &mut Vec<Level<'_>>,
    rows: usize,
    more_bits: u32,
    more: impl Fn(Range<usize>) -> Vec<u64>,
) {
    match levels.last_mut() {
        _ if more_bits == 0 => {}
        Some(Level::Words { words, bits }) if *bits + more_bits <= 64 => {
            let append = |rows: Range<usize>| {
                words[rows.clone()]
                    .iter_mut()
                    .zip(more(rows))
                    .for_each(|(word, more)| *word = *word << more_bits | more)
            };
            context.in_steps(rows, append).await;
            *bits += more_bits;
        }
        _ => {
            let mut words = Vec::with_capacity(rows);
            context.in_steps(rows, |rows| words.extend(more(rows))).await;
            levels.push(Level::Words { words, bits: more_bits });
        }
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
    order_part(context, columns, rows, 0..rows).await
}

/// The rows, in order at the `wanted` places. Those before and after them are only on the right side.
pub async fn order_part(
    context: &Context<'_>,
    columns: &[SortColumn],
    rows: usize,
    wanted: Range<usize>,
) -> Vec<u32> {
    let levels = levels(context, columns, rows).await;
    let mut items: Vec<Item> = context.generate(rows, |row| (0, row as u32)).await;
    let (mut scratch, mut since_pause) = (vec![], 0);
    let mut pending = vec![Stretch { range: 0..rows, level: 0, depth: 0, has_words: false }];
    while let Some(stretch) = pending.pop() {
        let is_wanted = stretch.range.start < wanted.end && wanted.start < stretch.range.end;
        let Some(level) = levels.get(stretch.level).filter(|_| is_wanted) else { continue };
        let part = &mut items[stretch.range.clone()];
        let mut differing = 0;
        let mut prepare = |step: Range<usize>| {
            if !stretch.has_words {
                fill(&mut part[step.clone()], level, stretch.depth);
            }
            differing = part[step].iter().fold(differing, |bits, item| bits | (item.0 ^ part[0].0));
        };
        match stretch.range.len() {
            rows @ ..=SMALL_STRETCH => prepare(0..rows),
            rows => context.in_steps(rows, prepare).await,
        }
        if part.len() > SMALL_STRETCH && differing != 0 {
            let buckets = distribute(context, part, &mut scratch, differing, stretch.range.start).await;
            pending.extend(buckets.into_iter().map(|range| Stretch { range, has_words: true, ..stretch }));
        } else {
            part.sort_unstable_by_key(|item| item.0);
            if stretch.level + 1 < levels.len() || matches!(level, Level::Strings { .. }) {
                push_ties(part, &levels[stretch.level..], &stretch, &mut pending);
            }
        }
        since_pause += part.len();
        if since_pause > 1 << 14 {
            since_pause = 0;
            context.pause().await;
        }
    }
    context.generate(rows, |place| items[place].1).await
}

fn fill(items: &mut [Item], level: &Level, depth: usize) {
    match level {
        Level::Words { words, .. } => items.iter_mut().for_each(|item| item.0 = words[item.1 as usize]),
        Level::Strings { strings, nulls, flip } => {
            for place in 0..items.len() {
                items.get(place + 16).inspect(|ahead| simd::prefetch(strings.views, ahead.1 as usize));
                items.get(place + 8).inspect(|ahead| strings.prefetch(ahead.1 as usize));
                let item = &mut items[place];
                let row = item.1 as usize;
                let bytes =
                    if nulls.is_some_and(|nulls| nulls.is_null(row)) { &[] } else { strings.bytes(row) };
                item.0 = string_word(bytes, depth * BYTES_PER_WORD) ^ flip;
            }
        }
    }
}

/// Groups the items by the highest bits in which they differ. Returns the groups of more than one.
async fn distribute(
    context: &Context<'_>,
    items: &mut [Item],
    scratch: &mut Vec<Item>,
    differing: u64,
    offset: usize,
) -> Vec<Range<usize>> {
    let bits = (items.len().ilog2() - 4).min(MAX_RADIX_BITS);
    let shift = (64 - differing.leading_zeros()).saturating_sub(bits);
    let bucket = |item: &Item| (item.0 >> shift) as usize & ((1 << bits) - 1);
    let mut next = vec![0; 1 << bits];
    scratch.clear();
    scratch.reserve(items.len());
    let count = |step: Range<usize>| {
        items[step.clone()].iter().for_each(|item| next[bucket(item)] += 1);
        scratch.extend_from_slice(&items[step]);
    };
    context.in_steps(items.len(), count).await;
    let (mut ranges, mut start) = (vec![], 0);
    for next in &mut next {
        let count = std::mem::replace(next, start);
        ranges.extend((count > 1).then_some(offset + start..offset + start + count));
        start += count;
    }
    let place = |step: Range<usize>| {
        for item in &scratch[step] {
            let next = &mut next[bucket(item)];
            items[*next] = *item;
            *next += 1;
        }
    };
    context.in_steps(scratch.len(), place).await;
    ranges
}

/// `levels` starts with the one that the items were sorted by.
fn push_ties(sorted: &[Item], levels: &[Level], stretch: &Stretch, pending: &mut Vec<Stretch>) {
    let (level, mut start) = (&levels[0], stretch.range.start);
    for tied in sorted.chunk_by(|a, b| a.0 == b.0) {
        if tied.len() > 1 {
            let continues = matches!(level, Level::Strings { flip, .. } if (tied[0].0 ^ flip) as u8 == 8);
            if let (Some(Level::Words { words, .. }), false) = (levels.get(1), continues) {
                tied.iter().take(simd::PREFETCH_ROWS).for_each(|item| simd::prefetch(words, item.1 as usize));
            }
            let (level, depth) =
                if continues { (stretch.level, stretch.depth + 1) } else { (stretch.level + 1, 0) };
            pending.push(Stretch { range: start..start + tied.len(), level, depth, has_words: false });
        }
        start += tied.len();
    }
}
