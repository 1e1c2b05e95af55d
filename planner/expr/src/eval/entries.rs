//! A few values, from which a column is made by naming one for each row.

use arrow_buffer::NullBuffer;
use damson_types::{ArrayRef, Layout, column, simd};

#[derive(Clone)]
pub struct Entries {
    values: ArrayRef,
    /// For text: the values as a dictionary. It is the same one for every batch, so readers can recognise it.
    dictionary: Option<ArrayRef>,
}

impl Entries {
    pub fn new(values: &ArrayRef, layout: Layout) -> Entries {
        let values = column::flatten(values);
        Entries { dictionary: (layout == Layout::Text).then(|| column::without_nulls(&values)), values }
    }

    /// The value for each code. Text keeps the codes.
    pub fn spread(&self, codes: Vec<u16>) -> ArrayRef {
        let Some(dictionary) = self.dictionary.clone() else {
            return column::take(&self.values, &simd::map(&codes, u32::from));
        };
        let largest = codes.iter().copied().max();
        assert!(largest.is_none_or(|code| usize::from(code) < dictionary.len()), "a code has no entry");
        let nulls = self.values.nulls().filter(|nulls| nulls.null_count() > 0);
        let nulls =
            nulls.map(|nulls| NullBuffer::new(simd::test(&codes, |code| nulls.is_valid(code.into()))));
        // SAFETY: the codes were just checked.
        unsafe { column::dictionary(codes, nulls.filter(|nulls| nulls.null_count() > 0), dictionary) }
    }
}
