//! A column stored as its difference from an earlier one, such as an end date from its start.

use damson_types::{Result, simd};

use super::{Strings, Values, integers};
use crate::codec::{Input, Put, malformed};

/// Starts such a column, in place of a form's tag.
const MARK: u8 = 0x7f;
/// How many columns back a base is sought.
const REACH: usize = 3;
const TRIAL_ROWS: usize = 1024;

fn differences(words: &[i64], base: &[i64]) -> Vec<i64> {
    simd::generate(words.len(), |row| words[row].wrapping_sub(base[row]))
}

/// The base that saves most, if that is a quarter: reading the column then means reading the base too.
/// `bases` has the choice for each earlier column, since a base has no base itself.
pub fn choose_base(columns: &[Values], bases: &[Option<usize>]) -> Option<usize> {
    let (place, values) = (bases.len(), &columns[bases.len()]);
    let trial = values.words.get(..TRIAL_ROWS).filter(|_| values.form.is_integer())?;
    let size = |words: &[i64]| {
        let mut output = Vec::new();
        integers::encode(words, &mut output);
        output.len()
    };
    // A NULL row holds a neighbour's word, which is far from this row's base.
    let relative = |base: usize| {
        let valid = values.valid.iter().copied().take(TRIAL_ROWS).collect();
        Values::new(values.form, differences(trial, &columns[base].words), Strings::default(), valid).words
    };
    let candidates = (place.saturating_sub(REACH)..place)
        .filter(|&base| bases[base].is_none() && columns[base].form == values.form);
    let sized =
        candidates.filter(|&base| columns[base].valid.is_empty()).map(|base| (size(&relative(base)), base));
    sized.min().filter(|(relative, _)| 4 * relative < 3 * size(trial)).map(|(_, base)| base)
}

/// Writes the mark, and returns the column to encode after it.
pub fn subtract(values: &Values, columns: &[Values], base: usize, output: &mut Vec<u8>) -> Values {
    output.push(MARK);
    output.count(base);
    Values::new(
        values.form,
        differences(&values.words, &columns[base].words),
        Strings::default(),
        values.valid.clone(),
    )
}

/// The place of the column's base, if it has one, and its encoding.
pub fn split(bytes: &[u8], place: usize) -> Result<(Option<usize>, &[u8])> {
    let Some(rest) = bytes.strip_prefix(&[MARK]) else { return Ok((None, bytes)) };
    let mut input = Input(rest);
    Ok((Some(input.count(place.checked_sub(1).ok_or_else(malformed)?)?), input.0))
}

pub fn add(mut differences: Values, base: &Values) -> Values {
    let pairs = differences.words.iter_mut().zip(&base.words);
    simd::run(
        #[inline(always)]
        || pairs.for_each(|(word, base)| *word = word.wrapping_add(*base)),
    );
    Values::new(differences.form, differences.words, differences.strings, differences.valid)
}
