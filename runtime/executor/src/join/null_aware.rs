//! When `x IN (SELECT y ...)` without a match is NULL rather than false.

use arrow_buffer::BooleanBuffer;
use damson_types::column::NO_ROW;
use damson_types::{ArrayRef, Batch};

use super::Joiner;
use super::table::{KeyIndex, forget_nulls};

/// What a set of build rows has in its last key.
#[derive(Clone, Copy, Default)]
pub struct NullsSeen {
    any_row: bool,
    any_null: bool,
}

impl NullsSeen {
    pub fn note(&mut self, last_key: Option<&ArrayRef>) {
        self.any_row = true;
        self.any_null |= last_key.is_some_and(|key| key.null_count() > 0);
    }

    fn leaves_unknown(self, tested_is_null: bool) -> bool {
        self.any_null || self.any_row && tested_is_null
    }
}

pub enum Unknowns {
    Uncorrelated(NullsSeen),
    /// By the number of the keys before the last.
    Correlated(Box<KeyIndex>, Vec<NullsSeen>),
}

impl Unknowns {
    pub(super) async fn new(join: &Joiner<'_>, build: &Batch) -> Unknowns {
        let Some((last, others @ [_, ..])) = join.keys(build).split_last() else {
            return Unknowns::Uncorrelated(join.nulls_seen);
        };
        let (index, mut numbers) =
            KeyIndex::hashed(join.context, others, &join.key_types[..others.len()], build.rows).await;
        forget_nulls(&mut numbers, join.usable(others).as_ref());
        let mut seen = vec![NullsSeen::default(); index.key_count];
        for (row, number) in numbers.into_iter().enumerate().filter(|(_, number)| *number != NO_ROW) {
            let seen = &mut seen[number as usize];
            *seen = NullsSeen { any_row: true, any_null: seen.any_null || last.is_null(row) };
        }
        Unknowns::Correlated(Box::new(index), seen)
    }

    /// The probe rows whose answer is NULL unless they have a match.
    pub fn rows(&mut self, keys: &[ArrayRef], rows: usize) -> BooleanBuffer {
        let (last, others) = keys.split_last().expect("IN has a key");
        match self {
            Unknowns::Uncorrelated(seen) => {
                BooleanBuffer::collect_bool(rows, |row| seen.leaves_unknown(last.is_null(row)))
            }
            Unknowns::Correlated(index, seen) => {
                let numbers = index.find(others, rows, None);
                BooleanBuffer::collect_bool(rows, |row| {
                    seen.get(numbers[row] as usize).is_some_and(|seen| seen.leaves_unknown(last.is_null(row)))
                })
            }
        }
    }
}
