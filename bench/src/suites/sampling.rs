//! Skewed choices, made-up words and dates for the generated suites.

use std::fmt;

use rand::RngExt;

use super::Random;

/// A number below `count`, with roughly Zipf's law: each tenfold range of ranks is equally likely.
pub fn zipf(random: &mut Random, count: u64) -> u64 {
    (((count + 1) as f64).powf(random.random::<f64>()) as u64).clamp(1, count) - 1
}

/// A number below `count`, with a milder skew than `zipf`: the first 1% gets a tenth of the draws.
pub fn skewed(random: &mut Random, count: u64) -> u64 {
    (random.random::<f64>().powi(2) * count as f64) as u64
}

/// An attribute of the thing numbered `id`: the same for the same arguments, otherwise as if random.
pub fn attribute(id: u64, which: u64) -> u64 {
    let mixed = (id.wrapping_add(1) ^ (which << 48)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ (mixed >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed ^ (mixed >> 29)
}

/// One of `choices` by `number`, favouring the first ones.
pub fn favoured<'a>(choices: &[&'a str], number: u64) -> &'a str {
    let fraction = (number % 10_000) as f64 / 10_000.0;
    choices[(fraction * fraction * choices.len() as f64) as usize]
}

/// A pronounceable word, different for each number.
pub struct Word(pub u64);

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SYLLABLES: [&str; 24] = [
            "ka", "lo", "mi", "ren", "sto", "vu", "bar", "ne", "ti", "gor", "sa", "pel", "du", "fin", "o",
            "cra", "ze", "hal", "wi", "jun", "bri", "te", "mos", "ya",
        ];
        let mut rest = self.0 + SYLLABLES.len() as u64;
        while rest > 0 {
            f.write_str(SYLLABLES[rest as usize % SYLLABLES.len()])?;
            rest /= SYLLABLES.len() as u64;
        }
        Ok(())
    }
}

/// An amount in hundredths.
pub struct Cents(pub i64);

impl fmt::Display for Cents {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        write!(f, "{sign}{}.{:02}", self.0.abs() / 100, self.0.abs() % 100)
    }
}

/// A value, or COPY's NULL.
pub struct OrNull<T>(pub Option<T>);

impl<T: fmt::Display> fmt::Display for OrNull<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(f),
            None => f.write_str("\\N"),
        }
    }
}

/// Appends tab-separated fields to a `String`.
macro_rules! fields {
    ($out:expr, $first:expr $(, $rest:expr)* $(,)?) => {{
        $crate::suites::sampling::append($out, &$first);
        $($out.push('\t'); $crate::suites::sampling::append($out, &$rest);)*
    }};
}
pub(super) use fields;

pub fn append(out: &mut String, value: &dyn fmt::Display) {
    fmt::Write::write_fmt(out, format_args!("{value}")).expect("a String takes any write");
}
