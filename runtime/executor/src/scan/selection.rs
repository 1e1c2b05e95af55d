//! The rows of a row group that have passed a scan's tests so far.

use arrow_buffer::BooleanBuffer;
use damson_types::scan::{Rows, Visible};
use damson_types::simd;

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
        !matches!(self.form, Form::List(_)) && self.count * ratio >= self.group_rows
    }

    /// Lets `change` clear bits of the mask. The selection must not be a list.
    fn change_mask(&mut self, change: impl FnOnce(&mut [u64])) {
        let mut words = match std::mem::replace(&mut self.form, Form::All) {
            Form::Mask(words) => words,
            _ => BooleanBuffer::new_set(self.group_rows)
                .bit_chunks()
                .iter_padded()
                .take(self.group_rows.div_ceil(64))
                .collect(),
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
            Form::Mask(words) => list_bits(&words, self.count),
            Form::List(rows) => rows,
        }
    }

    /// The rows that are left, in runs of at most `size`.
    pub fn chunks(&mut self, size: usize) -> Vec<Rows<'_>> {
        if matches!(self.form, Form::Mask(_)) {
            self.form = Form::List(self.take_list());
        }
        match &self.form {
            Form::List(rows) => rows.chunks(size).map(Rows::Listed).collect(),
            _ => ranges(self.group_rows, size),
        }
    }
}

pub fn ranges(rows: usize, size: usize) -> Vec<Rows<'static>> {
    (0..rows).step_by(size).map(|start| Rows::Range(start, rows.min(start + size))).collect()
}

/// For each byte, the positions of its set bits.
static BIT_POSITIONS: [[u16; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut step = 0;
    while step < 256 * 8 {
        let (byte, bit) = (step / 8, step % 8);
        if byte >> bit & 1 == 1 {
            table[byte][(byte as u32 & ((1 << bit) - 1)).count_ones() as usize] = bit as u16;
        }
        step += 1;
    }
    table
};

fn list_bits(words: &[u64], count: usize) -> Vec<u16> {
    let mut rows = vec![0u16; count + 8];
    let slots = rows.as_mut_slice();
    simd::run(
        #[inline(always)]
        move || {
            let mut filled = 0;
            for (position, &word) in words.iter().enumerate().filter(|(_, word)| **word != 0) {
                for (part, byte) in word.to_le_bytes().into_iter().enumerate() {
                    let (first, bits) =
                        ((position * 64 + part * 8) as u16, &BIT_POSITIONS[usize::from(byte)]);
                    slots[filled..filled + 8]
                        .copy_from_slice(&std::array::from_fn::<u16, 8, _>(|i| first + bits[i]));
                    filled += byte.count_ones() as usize;
                }
            }
        },
    );
    rows.truncate(count);
    rows
}
