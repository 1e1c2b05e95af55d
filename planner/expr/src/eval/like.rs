//! `LIKE` and `ILIKE`. Under collation C, only ASCII letters have another case.

use std::collections::hash_map::Entry;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray};
use arrow_buffer::BooleanBuffer;
use damson_types::cpu::Cpu;
use damson_types::views::Views;
use damson_types::{ArrayRef, Error, Result, SqlState, column, simd};

use super::Operand;
use crate::needle::Needle;

/// Stands for `_` in a part. UTF-8 has no such byte.
const ANY_CHARACTER: u8 = 0xFF;

/// A pattern, cut at each `%`. Taking the earliest match of each middle part is always right.
pub struct Pattern {
    first: Vec<u8>,
    middle: Vec<Needle>,
    /// The longest stretch of a middle part that has no `_`.
    longest: Option<Box<Needle>>,
    /// `None` if there is no `%`.
    last: Option<Vec<u8>>,
    has_underscore: bool,
    ignore_case: bool,
}

impl Pattern {
    pub fn new(pattern: &str, ignore_case: bool) -> Result<Pattern> {
        let (mut parts, mut part, mut bytes) = (vec![], vec![], pattern.bytes());
        while let Some(byte) = bytes.next() {
            match byte {
                b'%' => parts.push(std::mem::take(&mut part)),
                b'_' => part.push(ANY_CHARACTER),
                b'\\' => part.push(bytes.next().ok_or_else(|| {
                    Error::new(
                        SqlState::INVALID_ESCAPE_SEQUENCE,
                        "LIKE pattern must not end with escape character",
                    )
                })?),
                _ => part.push(byte),
            }
        }
        parts.push(part);
        if ignore_case {
            parts.iter_mut().for_each(|part| part.make_ascii_lowercase());
        }
        let has_underscore = parts.iter().any(|part| part.contains(&ANY_CHARACTER));
        let first = parts.remove(0);
        let last = parts.pop();
        let middle = parts.iter().filter(|part| !part.is_empty()).map(|part| Needle::new(part, ignore_case));
        let stretches = parts.iter().flat_map(|part| part.split(|byte| *byte == ANY_CHARACTER));
        let longest = stretches.filter(|bytes| !bytes.is_empty()).max_by_key(|bytes| bytes.len());
        let longest = longest.map(|bytes| Box::new(Needle::new(bytes, ignore_case)));
        Ok(Pattern { first, middle: middle.collect(), longest, last, has_underscore, ignore_case })
    }

    pub fn test(&self, column: &ArrayRef) -> ArrayRef {
        let (strings, mut lowered) = (Views::of(column), vec![]);
        // One quick search rules out most rows.
        let open = match &self.longest {
            Some(needle) if simd::has_avx512() => needle.screen(strings),
            Some(needle) if let Some(answers) = self.search_whole_buffer(needle, &strings) => {
                return column::booleans(answers, column.nulls().cloned());
            }
            _ => BooleanBuffer::new_set(strings.len()),
        };
        let mut answers = vec![false; strings.len()];
        simd::run_on(
            #[inline(always)]
            |cpu| {
                for row in column::set_rows(&open).into_iter().map(|row| row as usize) {
                    answers[row] = self.matches_any_case(cpu, strings.bytes(row), &mut lowered);
                }
            },
        );
        let answers = simd::test(&answers, |answer| answer);
        column::booleans(answers, column.nulls().cloned())
    }

    /// When strings lie end to end, one long search for a part rules out most rows without a call for each.
    fn search_whole_buffer(&self, needle: &Needle, strings: &Views) -> Option<BooleanBuffer> {
        let (buffer, first) = strings.dense_span().filter(|_| self.first.is_empty())?;
        let (lowered, mut scratch) = (self.ignore_case.then(|| buffer.to_ascii_lowercase()), vec![]);
        let buffer = lowered.as_deref().unwrap_or(buffer);
        let find_from = |start: usize| {
            needle
                .find(Cpu::PLAIN, &buffer[start..])
                .map_or(usize::MAX, |found| start + found + needle.bytes().len())
        };
        let is_enough =
            !self.has_underscore && self.middle.len() == 1 && self.last.as_ref().is_some_and(Vec::is_empty);
        // Where the first occurrence at or after the current string ends.
        let mut found_end = 0;
        Some(BooleanBuffer::collect_bool(strings.len(), |row| {
            let view = strings.views[row];
            if Views::is_inline(view) {
                return self.matches_any_case(Cpu::PLAIN, strings.bytes(row), &mut scratch);
            }
            let start = Views::offset(view) - first;
            if found_end < start + needle.bytes().len() {
                found_end = find_from(start);
            }
            let end = start + Views::length(view);
            found_end <= end && (is_enough || self.matches(Cpu::PLAIN, &buffer[start..end]))
        }))
    }

    #[inline(always)]
    fn matches_any_case(&self, cpu: Cpu, text: &[u8], lowered: &mut Vec<u8>) -> bool {
        let needles_fold_case = cpu.is_wide() && !self.has_underscore;
        if !self.ignore_case
            || needles_fold_case && self.first.is_empty() && self.last.as_ref().is_some_and(Vec::is_empty)
        {
            return self.matches(cpu, text);
        }
        lowered.clear();
        lowered.extend(text.iter().map(u8::to_ascii_lowercase));
        self.matches(cpu, lowered)
    }

    #[inline(always)]
    fn matches(&self, cpu: Cpu, text: &[u8]) -> bool {
        let Some(mut rest) = self.after(text, &self.first) else { return false };
        let Some(last) = &self.last else { return rest.is_empty() };
        for part in &self.middle {
            let found = match self.has_underscore {
                false => part.find(cpu, rest).map(|start| &rest[start + part.bytes().len()..]),
                true => character_starts(rest).find_map(|start| self.after(&rest[start..], part.bytes())),
            };
            let Some(after) = found else { return false };
            rest = after;
        }
        last.is_empty()
            || match self.has_underscore {
                false => rest.ends_with(last),
                true => character_starts(rest)
                    .rev()
                    .any(|start| self.after(&rest[start..], last).is_some_and(<[u8]>::is_empty)),
            }
    }

    /// What follows `part`, if the text starts with it.
    #[inline]
    fn after<'t>(&self, mut text: &'t [u8], part: &[u8]) -> Option<&'t [u8]> {
        for &wanted in part {
            let (&found, rest) = text.split_first()?;
            text = match wanted {
                ANY_CHARACTER => &rest[character_starts(rest).next().unwrap_or(rest.len())..],
                _ if wanted == found => rest,
                _ => return None,
            };
        }
        Some(text)
    }
}

fn character_starts(text: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    (0..text.len()).filter(|&position| text[position] & 0xC0 != 0x80)
}

/// For a pattern that is not constant. Those of a join repeat, so each is compiled once for the batch.
pub fn test_each(texts: &Operand, patterns: &Operand, ignore_case: bool, rows: usize) -> Result<ArrayRef> {
    let (text_values, pattern_values) = (texts.values.as_string_view(), patterns.values.as_string_view());
    let (mut answers, mut lowered) = (Vec::with_capacity(rows), vec![]);
    let mut compiled = foldhash::HashMap::default();
    for row in 0..rows {
        let (text, pattern) = (texts.position(row), patterns.position(row));
        answers.push(match text_values.is_valid(text) && pattern_values.is_valid(pattern) {
            true => {
                let pattern = match compiled.entry(pattern_values.value(pattern)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        new.insert(Pattern::new(pattern_values.value(pattern), ignore_case)?)
                    }
                };
                Some(pattern.matches_any_case(Cpu::PLAIN, text_values.value(text).as_bytes(), &mut lowered))
            }
            false => None,
        });
    }
    Ok(std::sync::Arc::new(BooleanArray::from(answers)))
}
