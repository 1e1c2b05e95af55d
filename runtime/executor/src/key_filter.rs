//! Run-time filters: what a join's build side, or a top-N, has learnt about the rows that can still matter.
//!
//! They travel down the plan with `Context::run`. They are advice: whoever made one still checks each row.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use damson_expr::{Expr, ExprKind};
use damson_plan::sliced::Node;
use damson_types::ids::ColumnId;
use damson_types::{ArrayRef, Batch, Layout, Type, column, simd};

use crate::context::Context;
use crate::keys::mix;

#[derive(Clone)]
pub struct KeyFilter {
    /// Has an integer or `Decimal` layout, unless the set only lists its keys.
    pub column: ColumnId,
    pub set: Rc<KeySet>,
}

/// Some 64-bit keys, and perhaps a few more.
pub struct KeySet {
    /// Inclusive. A top-N narrows it as it goes.
    pub range: Cell<(i64, i64)>,
    pub members: Members,
    pub has_null: Cell<bool>,
    /// For a top-N: whether the greatest keys are the best, not the least.
    pub prefers_high: Option<bool>,
    /// A join's keys, if they are few enough to look up in an index.
    pub listed: Option<(ArrayRef, Type)>,
}

pub enum Members {
    WholeRange,
    /// Exact: a bit for each value from the start of the range, and then at least one clear bit.
    Bitmap(Vec<u32>),
    /// Each key sets a few bits of one word. The length is a power of two.
    Bloom(Vec<u64>),
}

/// A bitmap may always have this many bits for each key.
const BITMAP_BITS_PER_KEY: u64 = 1024;
/// To spare a large probe side from hashing, it may have this many more: it still fits the L2 cache.
const MAX_SPARE_BITS: u64 = 1 << 23;
const MAX_BITMAP_BITS: u64 = 1 << 30;
/// A larger Bloom filter would miss the cache as often as the join's own table.
const MAX_BLOOM_KEYS: usize = 4 << 20;

const MAX_LISTED_KEYS: usize = 10_000;

impl KeySet {
    pub fn everything() -> KeySet {
        KeySet { has_null: Cell::new(true), ..KeySet::new((i64::MIN, i64::MAX), Members::WholeRange) }
    }

    fn new(range: (i64, i64), members: Members) -> KeySet {
        KeySet {
            range: Cell::new(range),
            members,
            has_null: Cell::new(false),
            prefers_high: None,
            listed: None,
        }
    }

    /// The values of a join's key, but for NULL. `None` if no scan could use them.
    pub async fn of(context: &Context<'_>, keys: &ArrayRef, ty: &Type, probe_rows: f64) -> Option<KeySet> {
        let listed = (keys.len() <= MAX_LISTED_KEYS).then(|| (keys.clone(), ty.clone()));
        if !is_filterable(ty) {
            let can_list = listed.is_some() && matches!(ty, Type::Text | Type::Varchar(_) | Type::Uuid);
            return can_list.then(|| KeySet { listed, ..KeySet::everything() });
        }
        let (mut low, mut high, count) = (i64::MAX, i64::MIN, keys.len() - keys.null_count());
        each_step(context, keys, |keys| {
            (low, high) =
                simd::bounds(keys).map_or((low, high), |(least, most)| (low.min(least), high.max(most)))
        })
        .await;
        let span = high.abs_diff(low).saturating_add(1);
        let affordable = count as u64 * BITMAP_BITS_PER_KEY + MAX_SPARE_BITS.min((probe_rows * 256.0) as u64);
        let members = if count == 0 {
            (low, high) = (0, -1);
            Members::WholeRange
        } else if span <= affordable.min(MAX_BITMAP_BITS) {
            let mut words = vec![0; span as usize / 32 + 1];
            each_step(context, keys, |keys| set_bits(&mut words, keys, low)).await;
            Members::Bitmap(words)
        } else if count <= MAX_BLOOM_KEYS {
            let mut words = vec![0; (count / 3).max(512).next_power_of_two()];
            each_step(context, keys, |keys| set_bloom_bits(&mut words, keys)).await;
            Members::Bloom(words)
        } else {
            Members::WholeRange
        };
        Some(KeySet { listed, ..KeySet::new((low, high), members) })
    }

    /// Whether it is sure to pass every row, for now.
    pub fn is_everything(&self) -> bool {
        matches!(self.members, Members::WholeRange)
            && self.range.get() == (i64::MIN, i64::MAX)
            && self.has_null.get()
    }

    /// Whether it should have this turn. A plain range costs too little to skip.
    pub fn is_worth_trying(&self, rate: &mut PassRate) -> bool {
        if matches!(self.members, Members::WholeRange) {
            !self.is_everything()
        } else {
            rate.is_worth_trying()
        }
    }

    fn test(&self, column: &ArrayRef) -> Option<arrow_buffer::BooleanBuffer> {
        let (keys, (low, high)) = (column::integers(column)?, self.range.get());
        let members = match &self.members {
            Members::WholeRange => simd::test(&keys, move |key| (low <= key) & (key <= high)),
            Members::Bitmap(words) => {
                simd::test(&keys, move |key| bitmap_contains(words, key.wrapping_sub(low) as u64))
            }
            Members::Bloom(words) => simd::test(&keys, move |key| bloom_contains(words, key)),
        };
        Some(match (column.nulls(), self.has_null.get()) {
            (Some(nulls), true) => &members | &!nulls.inner(),
            (Some(nulls), false) => &members & nulls.inner(),
            (None, _) => members,
        })
    }
}

/// Visits the values that are not NULL.
async fn each_step(context: &Context<'_>, keys: &ArrayRef, mut visit: impl FnMut(&[i64])) {
    let step = |rows: Range<usize>| {
        let keys = Batch::new(vec![keys.slice(rows.start, rows.len())], rows.len());
        let valid = keys.columns[0].nulls().cloned().map_or(keys.clone(), |nulls| keys.filter(nulls.inner()));
        visit(&column::integers(&valid.columns[0]).expect("the layout is an integer"));
    };
    context.in_steps(keys.len(), step).await
}

fn set_bits(words: &mut [u32], keys: &[i64], low: i64) {
    for &key in keys {
        let bit = key.wrapping_sub(low) as usize;
        words[bit / 32] |= 1 << (bit % 32);
    }
}

fn set_bloom_bits(words: &mut [u64], keys: &[i64]) {
    for &key in keys {
        let (word, bits) = bloom_place(key, words.len());
        words[word] |= bits;
    }
}

#[inline(always)]
pub fn bitmap_contains(words: &[u32], bit: u64) -> bool {
    let bit = bit.min(words.len() as u64 * 32 - 1) as usize;
    words[bit / 32] >> (bit % 32) & 1 != 0
}

#[inline(always)]
fn bloom_place(key: i64, words: usize) -> (usize, u64) {
    let hash = mix(key as u64);
    ((hash >> 32) as usize & (words - 1), 1 << (hash & 63) | 1 << (hash >> 6 & 63) | 1 << (hash >> 12 & 63))
}

#[inline(always)]
pub fn bloom_contains(words: &[u64], key: i64) -> bool {
    let (word, bits) = bloom_place(key, words.len());
    words[word] & bits == bits
}

pub fn is_filterable(ty: &Type) -> bool {
    matches!(ty.layout(), Layout::Int16 | Layout::Int32 | Layout::Int64 | Layout::Decimal(_))
}

/// The column whose values an expression has unchanged.
pub fn source_column(expr: &Expr) -> Option<ColumnId> {
    match (&expr.kind, expr.args.first().map(|arg| &arg.ty), &expr.ty) {
        (ExprKind::Cast(_), Some(Type::Int2 | Type::Int4), Type::Int4 | Type::Int8)
        | (ExprKind::Cast(_), Some(Type::Varchar(_)), Type::Text) => source_column(&expr.args[0]),
        _ => expr.as_column(),
    }
}

/// The filters on an input's columns that follow from those on an operator's.
pub fn through(filters: &[KeyFilter], source: impl Fn(ColumnId) -> Option<ColumnId>) -> Vec<KeyFilter> {
    filters
        .iter()
        .filter_map(|filter| Some(KeyFilter { column: source(filter.column)?, set: filter.set.clone() }))
        .collect()
}

/// The filters on columns that are among these keys.
pub fn on_keys(filters: &[KeyFilter], keys: &[Expr]) -> Vec<KeyFilter> {
    through(filters, |id| keys.iter().any(|key| key.as_column() == Some(id)).then_some(id))
}

/// The filters on columns that an input has.
pub fn within(filters: &[KeyFilter], input: &Node) -> Vec<KeyFilter> {
    through(filters, |id| input.columns.iter().any(|column| column.id == id).then_some(id))
}

/// How many of its rows a test has passed.
#[derive(Clone, Copy, Default)]
pub struct PassRate {
    tested: usize,
    passed: usize,
    skipped: usize,
}

/// A filter that passes nearly all rows is tried again after this many turns, since the data may change.
const RETRY_TURNS: usize = 16;

impl PassRate {
    /// Recent rows count most.
    pub fn record(&mut self, tested: usize, passed: usize) {
        (self.tested, self.passed) = (self.tested / 2 + tested, self.passed / 2 + passed);
    }

    pub fn fraction(&self) -> Option<f64> {
        (self.tested > 0).then(|| self.passed as f64 / self.tested as f64)
    }

    /// Whether a run-time filter should have this turn.
    fn is_worth_trying(&mut self) -> bool {
        let idle = self.fraction().is_some_and(|fraction| fraction > 0.8);
        self.skipped = if idle { (self.skipped + 1) % RETRY_TURNS } else { 0 };
        self.skipped == 0
    }
}

/// Applies run-time filters to batches that come from somewhere other than a scan.
pub struct BatchFilter<'a> {
    filters: Vec<(usize, &'a KeySet, PassRate)>,
}

impl<'a> BatchFilter<'a> {
    pub fn new(filters: &'a [KeyFilter], node: &Node) -> BatchFilter<'a> {
        let position = |id| node.columns.iter().position(|column| column.id == id);
        let placed = filters
            .iter()
            .filter_map(|filter| Some((position(filter.column)?, &*filter.set, PassRate::default())));
        BatchFilter { filters: placed.collect() }
    }

    pub fn apply(&mut self, mut batch: Batch) -> Batch {
        for (position, set, rate) in &mut self.filters {
            if let Some(keep) =
                set.is_worth_trying(rate).then(|| set.test(&batch.columns[*position])).flatten()
            {
                rate.record(batch.rows, keep.count_set_bits());
                batch = batch.filter(&keep);
            }
        }
        batch
    }
}
