//! A column of a row group as bytes in a file.

use damson_types::scan::Block;
use damson_types::statistics::DistinctCounter;
use damson_types::{Result, Type, simd};

use super::dictionary::Dictionary;
use super::{Form, Strings, Values, integers, summary};
use crate::codec::{Input, malformed};

const WORDS: u8 = 0;
const STRINGS: u8 = 1;
const DICTIONARY: u8 = 2;
/// Doubles that are short decimals, as integers and a power of ten.
const DECIMAL_FLOATS: u8 = 3;

const POWERS_OF_TEN: [f64; 7] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6];

/// Also counts the distinct values, which a dictionary makes nearly free.
pub fn encode(values: &Values, output: &mut Vec<u8>) -> DistinctCounter {
    values.form.put(output);
    integers::encode(&simd::map(&values.valid, i64::from), output);
    if !values.form.is_string() {
        encode_words(values, output);
    } else if let Some(dictionary) = Dictionary::of(&values.strings) {
        output.push(DICTIONARY);
        integers::encode(&dictionary.codes, output);
        dictionary.entries.encode(output);
        if values.valid.is_empty() {
            return summary::count_distinct(&Values::new(
                values.form,
                Vec::new(),
                dictionary.entries,
                Vec::new(),
            ));
        }
    } else {
        output.push(STRINGS);
        values.strings.encode(output);
    }
    summary::count_distinct(values)
}

fn encode_words(values: &Values, output: &mut Vec<u8>) {
    let digits = |word: i64, power: f64| (f64::from_bits(word as u64) * power).round() as i64;
    let is_exact =
        |power: &f64| values.words.iter().all(|&word| from_digits(digits(word, *power), *power) == word);
    match (values.form == Form::Float64).then(|| POWERS_OF_TEN.iter().position(is_exact)).flatten() {
        Some(places) => {
            output.extend([DECIMAL_FLOATS, places as u8]);
            integers::encode(&simd::map(&values.words, |word| digits(word, POWERS_OF_TEN[places])), output);
        }
        None => {
            output.push(WORDS);
            integers::encode(&values.words, output);
        }
    }
}

fn from_digits(digits: i64, power: f64) -> i64 {
    (digits as f64 / power).to_bits() as i64
}

pub enum Decoded {
    Flat(Values),
    Coded(Form, Dictionary, Vec<bool>),
}

pub fn decode(bytes: &[u8], rows: usize) -> Result<Decoded> {
    let input = &mut Input(bytes);
    let form = Form::read(input)?;
    let valid = simd::map(&integers::decode(input)?, |valid| valid != 0);
    let fits = |length: usize| length == rows && (valid.is_empty() || valid.len() == rows);
    let (words, strings) = match (input.byte()?, form.is_string()) {
        (WORDS, false) => (integers::decode(input)?, Strings::default()),
        (DECIMAL_FLOATS, false) => {
            let power = POWERS_OF_TEN[input.count(POWERS_OF_TEN.len() - 1)?];
            (simd::map(&integers::decode(input)?, |digits| from_digits(digits, power)), Strings::default())
        }
        (STRINGS, true) => (Vec::new(), Strings::decode(input)?),
        (DICTIONARY, true) => {
            let dictionary = Dictionary { codes: integers::decode(input)?, entries: Strings::decode(input)? };
            let (low, high) = integers::bounds(&dictionary.codes);
            if !fits(dictionary.codes.len()) || low < 0 || high >= dictionary.entries.len() as i64 {
                return Err(malformed());
            }
            return Ok(Decoded::Coded(form, dictionary, valid));
        }
        _ => return Err(malformed()),
    };
    if fits(words.len() + strings.len()) {
        Ok(Decoded::Flat(Values::new(form, words, strings, valid)))
    } else {
        Err(malformed())
    }
}

impl Decoded {
    pub fn into_values(self) -> Values {
        match self {
            Decoded::Flat(values) => values,
            Decoded::Coded(form, dictionary, valid) => {
                Values::new(form, Vec::new(), dictionary.expand(), valid)
            }
        }
    }

    pub fn into_block(self, ty: &Type) -> Block {
        match self {
            Decoded::Coded(Form::Text, dictionary, valid) => dictionary.into_block(&valid),
            other => other.into_values().into_block(ty),
        }
    }
}
