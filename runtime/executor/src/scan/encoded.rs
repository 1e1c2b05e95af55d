//! Tests that run on a block's codes, without decoding it.

use arrow_buffer::BooleanBuffer;
use damson_types::scan::{Block, Code, Codes};
use damson_types::{column, with_codes};

use super::selection::Selection;
use crate::key_filter::{KeySet, Members, bitmap_contains, bloom_contains};

pub fn keep_valid(selection: &mut Selection, block: &Block) {
    if let Some(nulls) = block.nulls().filter(|nulls| nulls.null_count() > 0) {
        selection.keep_mask(nulls.inner());
    }
}

/// Keeps the integers from `low` to `high`. NULL rows may go either way.
pub fn keep_range(selection: &mut Selection, block: &Block, (low, high): (i64, i64)) {
    match block {
        Block::Narrow { base, codes, .. } => {
            let (first, last) = (i128::from(low) - i128::from(*base), i128::from(high) - i128::from(*base));
            with_codes!(codes, codes => keep_codes_between(selection, codes, first, last));
        }
        _ => with_integers(block, |values| {
            selection.keep_by_vector(values, move |value| (low <= value) & (value <= high))
        }),
    }
}

fn with_integers(block: &Block, read: impl FnOnce(&[i64])) {
    let Block::Plain(values) = block else { unreachable!("integers are narrow or plain") };
    read(&column::integers(values).expect("the column has an integer layout"));
}

fn keep_codes_between<C: Code>(selection: &mut Selection, codes: &[C], first: i128, last: i128) {
    let (first, last) = (first.max(0), last.min(C::MAX.widen().into()));
    match (C::try_from(first as u64), C::try_from(last as u64)) {
        (Ok(low), Ok(high)) if first <= last => {
            let span = high.wrapping_sub(low);
            selection.keep_by_vector(codes, move |code| code.wrapping_sub(low) <= span);
        }
        _ => selection.clear(),
    }
}

/// NULL rows may go either way.
pub fn keep_members(selection: &mut Selection, block: &Block, set: &KeySet) {
    let range @ (low, _) = set.range.get();
    match (&set.members, block) {
        (Members::WholeRange, _) => keep_range(selection, block, range),
        (Members::Bitmap(words), Block::Narrow { base, codes, .. }) => {
            with_codes!(codes, codes => selection.keep_in_bitmap(codes, base.wrapping_sub(low) as u64, words));
        }
        (Members::Bloom(words), &Block::Narrow { base, ref codes, .. }) => {
            let words = words.as_slice();
            with_codes!(codes, codes => selection.keep_values(codes, move |code| bloom_contains(words, base.wrapping_add(code.widen().into()))));
        }
        (Members::Bitmap(words), _) => with_integers(block, |keys| {
            selection.keep_values(keys, |key| bitmap_contains(words, key.wrapping_sub(low) as u64))
        }),
        (Members::Bloom(words), _) => {
            with_integers(block, |keys| selection.keep_values(keys, |key| bloom_contains(words, key)))
        }
    }
}

/// Keeps the codes whose bit is set in `wanted`.
pub fn keep_codes(selection: &mut Selection, codes: &Codes, wanted: &BooleanBuffer) {
    with_codes!(codes, codes => keep_wanted(selection, codes, wanted));
}

fn keep_wanted<C: Code>(selection: &mut Selection, codes: &[C], wanted: &BooleanBuffer) {
    let runs: Vec<(usize, usize)> = wanted.set_slices().take(5).collect();
    let bounds = |&(start, end): &(usize, usize)| {
        Some((C::try_from(start as u64).ok()?, C::try_from((end - 1 - start) as u64).ok()?))
    };
    match runs.iter().map(bounds).collect::<Option<Vec<(C, C)>>>().as_deref() {
        Some([]) => selection.clear(),
        Some(&[(low, span)]) => selection.keep_by_vector(codes, move |code| code.wrapping_sub(low) <= span),
        Some(few) if few.len() <= 4 => {
            let runs: [(C, C); 4] = std::array::from_fn(|run| few[run.min(few.len() - 1)]);
            let within = move |code: C, run: usize| code.wrapping_sub(runs[run].0) <= runs[run].1;
            selection.keep_by_vector(codes, move |code| {
                within(code, 0) | within(code, 1) | within(code, 2) | within(code, 3)
            });
        }
        _ => {
            let mut bitmap = vec![0u32; wanted.len() / 32 + 1];
            wanted.set_indices().for_each(|code| bitmap[code / 32] |= 1 << (code % 32));
            selection.keep_in_bitmap(codes, 0, &bitmap);
        }
    }
}
