//! The rows of a row group that have passed a scan's tests so far.

use arrow_buffer::BooleanBuffer;

use damson_types::scan::{Code, Rows, Visible};
use damson_types::simd;

use crate::key_filter::bitmap_contains;

/// While one row in this many is left, testing all rows with vectors beats visiting those that are left.
const DENSE_RATIO: usize = 12;

pub struct Selection {
    group_rows: usize,
    count: usize,
    form: Form,
}

enum Form {
    All,
    Mask(Vec<u64>),
    List(Vec<u16>),
}

impl Selection {
    pub fn new(group_rows: usize, visible: Option<Visible>) -> Selection {
        let mut selection = Selection { group_rows, count: group_rows, form: Form::All };
        match visible {
            Some(Visible::Mask(mask)) => selection.keep_mask(&mask),
            Some(Visible::Rows(rows)) => selection.set_list(rows),
            None => {}
        }
        selection
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn clear(&mut self) {
        self.set_list(vec![]);
    }

    fn set_list(&mut self, rows: Vec<u16>) {
        (self.count, self.form) = (rows.len(), Form::List(rows));
    }

    /// Whether at least one row in `ratio` is left, and a mask says which.
    pub fn is_denser_than(&self, ratio: usize) -> bool {
        matches!(self.form, Form::All | Form::Mask(_)) && self.count * ratio >= self.group_rows
    }

    /// Lets `change` clear bits of the mask. The selection must not be a list.
    fn change_mask(&mut self, change: impl FnOnce(&mut [u64])) {
        let mut words = match std::mem::replace(&mut self.form, Form::All) {
            Form::Mask(words) => words,
            _ => {
                let last = Some((1 << (self.group_rows % 64)) - 1).filter(|bits| *bits != 0);
                std::iter::repeat_n(u64::MAX, self.group_rows / 64).chain(last).collect()
            }
        };
        change(&mut words);
        self.count = simd::run(
            #[inline(always)]
            || words.iter().map(|word| word.count_ones() as usize).sum(),
        );
        if self.count < self.group_rows {
            self.form = Form::Mask(words);
        }
    }

    /// `mask` has a bit for each row of the group.
    pub fn keep_mask(&mut self, mask: &BooleanBuffer) {
        match self.form {
            Form::List(_) => self.keep_rows(|row| mask.value(row)),
            _ => self.change_mask(|words| {
                words.iter_mut().zip(mask.bit_chunks().iter_padded()).for_each(|(word, bits)| *word &= bits)
            }),
        }
    }

    /// For a test that the compiler can turn into vector code.
    #[inline]
    pub fn keep_by_vector<T: Copy>(&mut self, values: &[T], test: impl Fn(T) -> bool + Copy) {
        if !self.is_denser_than(DENSE_RATIO) {
            return self.keep_values(values, test);
        }
        self.change_mask(|words| {
            simd::run(
                #[inline(always)]
                move || {
                    simd::test_words(
                        values,
                        values,
                        move |value, _| test(value),
                        |position, bits| words[position] &= bits,
                    )
                },
            )
        });
    }

    #[inline]
    pub fn keep_values<T: Copy>(&mut self, values: &[T], test: impl Fn(T) -> bool) {
        if !matches!(self.form, Form::All) {
            return self.keep_rows(move |row| test(values[row]));
        }
        let mask = simd::test(values, test);
        self.keep_mask(&mask);
    }

    /// Keeps the codes whose bit, `offset` places on, is set in `bitmap`. The bitmap's last bit is clear.
    pub fn keep_in_bitmap<C: Code>(&mut self, codes: &[C], offset: u64, bitmap: &[u32]) {
        let contains = move |code: C| bitmap_contains(bitmap, offset.wrapping_add(code.widen().into()));
        match self.is_denser_than(2).then(|| super::gather::test_bits(codes, offset, bitmap)).flatten() {
            Some(mut answers) => {
                let rest = &codes[answers.len() * 64..];
                answers.push(rest.iter().rev().fold(0, |word, &code| word << 1 | u64::from(contains(code))));
                self.change_mask(|words| {
                    words.iter_mut().zip(answers).for_each(|(word, bits)| *word &= bits)
                });
            }
            None => self.keep_values(codes, contains),
        }
    }

    /// Visits each row that is left, without a branch on the outcome.
    #[inline]
    pub fn keep_rows(&mut self, test: impl Fn(usize) -> bool) {
        let mut rows = self.take_list();
        let slots = rows.as_mut_slice();
        let kept = simd::run(
            #[inline(always)]
            move || {
                let mut kept = 0;
                for position in 0..slots.len() {
                    let row = slots[position];
                    // SAFETY: `kept` never exceeds `position`.
                    unsafe { *slots.get_unchecked_mut(kept) = row };
                    kept += usize::from(test(row.into()));
                }
                kept
            },
        );
        rows.truncate(kept);
        self.set_list(rows);
    }

    /// `answers` has a bit for each row that is left.
    pub fn keep_answered(&mut self, answers: &BooleanBuffer) {
        if matches!(self.form, Form::All) {
            return self.keep_mask(answers);
        }
        let rows = self.take_list();
        self.set_list(answers.set_indices().map(|position| rows[position]).collect());
    }

    fn take_list(&mut self) -> Vec<u16> {
        match std::mem::replace(&mut self.form, Form::All) {
            Form::All => (0..self.group_rows).map(|row| row as u16).collect(),
            Form::Mask(words) => simd::set_bits(words.into_iter(), self.count),
            Form::List(rows) => rows,
        }
    }

    /// The rows that are left, in runs of at most `size`.
    pub fn chunks(&mut self, size: usize) -> Vec<Rows<'_>> {
        if matches!(self.form, Form::Mask(_)) && !simd::is_dense(self.count, self.group_rows) {
            self.form = Form::List(self.take_list());
        }
        match &self.form {
            Form::All => ranges(self.group_rows, size),
            Form::Mask(words) => masks(words, size),
            Form::List(rows) => rows.chunks(size).map(Rows::Listed).collect(),
        }
    }
}

pub fn ranges(rows: usize, size: usize) -> Vec<Rows<'static>> {
    (0..rows).step_by(size).map(|start| Rows::Range(start, rows.min(start + size))).collect()
}

/// Stretches of the words that each have at most `size` bits set, and at least one.
fn masks(words: &[u64], size: usize) -> Vec<Rows<'_>> {
    let (mut chunks, mut first, mut count) = (vec![], 0, 0);
    for (place, word) in words.iter().enumerate() {
        count += word.count_ones() as usize;
        if count + 64 > size || count > 0 && place + 1 == words.len() {
            chunks.push(Rows::Masked { start: 64 * first, words: &words[first..=place], count });
            count = 0;
        }
        first = if count == 0 { place + 1 } else { first };
    }
    chunks
}
