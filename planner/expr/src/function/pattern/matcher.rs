//! Finds the matches that PostgreSQL would.
//!
//! The `regex` crate finds where the first match starts, in linear time. It ends a match by the order of
//! alternatives, where PostgreSQL takes the longest or the shortest, so an automaton looks for that end. Only
//! patterns with back references or lookaround are matched by backtracking.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use damson_types::{Error, Result};
use regex::{CaptureLocations, Regex};
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::{Anchored, Input, MatchKind};

use super::translate::{Flags, Translated, invalid};

/// A search that backtracks more often than this fails.
const MAX_BACKTRACKS: usize = 10_000_000;

pub struct Pattern {
    pub flags: Flags,
    engine: Engine,
    /// The groups of the last match that asked for them. The first is the whole match.
    groups: RefCell<Vec<Option<Range<usize>>>>,
}

enum Engine {
    Linear(Box<Linear>),
    Backtracking(fancy_regex::Regex),
}

struct Linear {
    regex: Regex,
    locations: RefCell<CaptureLocations>,
    /// Absent if a match can end in only one way.
    ends: Option<(DFA, RefCell<Cache>)>,
    shortest: bool,
    /// The same pattern, but it must reach the end of its text.
    to_the_end: OnceCell<Option<Regex>>,
}

fn rejected(cause: impl ToString) -> Error {
    invalid(cause.to_string().lines().last().unwrap_or_default().trim_start_matches("error: "))
}

impl Pattern {
    pub fn new(translated: Translated) -> Result<Pattern> {
        let Translated { source, flags, backtracks, ambiguous, shortest } = translated;
        let (groups, engine) = if backtracks {
            let mut builder = fancy_regex::RegexBuilder::new(&source);
            let regex = builder
                .backtrack_limit(MAX_BACKTRACKS)
                .leftmost_longest(ambiguous && !shortest)
                .build()
                .map_err(rejected)?;
            (regex.captures_len(), Engine::Backtracking(regex))
        } else {
            let regex = Regex::new(&source).map_err(rejected)?;
            let config = DFA::config().match_kind(MatchKind::All).skip_cache_capacity_check(true);
            let ends = ambiguous
                .then(|| DFA::builder().configure(config).build(&source).map_err(rejected))
                .transpose()?;
            let ends = ends.map(|automaton| (automaton.clone(), RefCell::new(automaton.create_cache())));
            let locations = RefCell::new(regex.capture_locations());
            (
                regex.captures_len(),
                Engine::Linear(Box::new(Linear {
                    regex,
                    locations,
                    ends,
                    shortest,
                    to_the_end: OnceCell::new(),
                })),
            )
        };
        Ok(Pattern { flags, engine, groups: RefCell::new(vec![None; groups]) })
    }

    /// Not counting the whole match.
    pub fn groups(&self) -> usize {
        self.groups.borrow().len() - 1
    }

    pub fn group(&self, number: usize) -> Option<Range<usize>> {
        self.groups.borrow().get(number)?.clone()
    }

    #[inline]
    pub fn is_match(&self, text: &str) -> Result<bool> {
        match &self.engine {
            Engine::Linear(linear) => Ok(linear.regex.is_match(text)),
            Engine::Backtracking(regex) => regex.is_match(text).map_err(too_complex),
        }
    }

    /// The first match from the byte `start` on. With `capture`, `group` then tells its groups.
    pub fn search(&self, text: &str, start: usize, capture: bool) -> Result<Option<Range<usize>>> {
        let mut groups = self.groups.borrow_mut();
        match &self.engine {
            _ if start > text.len() => Ok(None),
            Engine::Linear(linear) => {
                Ok(linear.search(text, start, if capture { &mut groups } else { &mut [] }))
            }
            Engine::Backtracking(regex) => {
                let Some(found) = regex.captures_from_pos(text, start).map_err(too_complex)? else {
                    return Ok(None);
                };
                groups
                    .iter_mut()
                    .enumerate()
                    .for_each(|(number, group)| *group = found.get(number).map(|part| part.range()));
                Ok(groups[0].clone())
            }
        }
    }

    /// Unlike the libraries' iterators, it gives an empty match right after another match, as PostgreSQL does.
    pub fn matches<'a>(
        &'a self,
        text: &'a str,
        mut start: usize,
        capture: bool,
    ) -> impl Iterator<Item = Result<Range<usize>>> + 'a {
        std::iter::from_fn(move || {
            let found = self.search(text, std::mem::replace(&mut start, usize::MAX), capture).transpose()?;
            Some(found.inspect(|found| {
                start = found.end
                    + if found.is_empty() {
                        text[found.end..].chars().next().map_or(1, char::len_utf8)
                    } else {
                        0
                    };
            }))
        })
    }
}

fn too_complex(_: fancy_regex::Error) -> Error {
    invalid("regular expression is too complex")
}

impl Linear {
    fn search(&self, text: &str, start: usize, groups: &mut [Option<Range<usize>>]) -> Option<Range<usize>> {
        let first = match groups.len() {
            ..=1 => self.regex.find_at(text, start)?.range(),
            _ => capture(&self.regex, &mut self.locations.borrow_mut(), text, start, groups)?,
        };
        let found = first.start..self.preferred_end(text, &first).unwrap_or(first.end);
        if found != first
            && groups.len() > 1
            && let Some(regex) =
                self.to_the_end.get_or_init(|| Regex::new(&format!(r"(?:{})\z", self.regex)).ok())
        {
            capture(regex, &mut regex.capture_locations(), &text[..found.end], found.start, groups);
        }
        groups.iter_mut().take(1).for_each(|whole| *whole = Some(found.clone()));
        Some(found)
    }

    fn preferred_end(&self, text: &str, first: &Range<usize>) -> Option<usize> {
        let (automaton, cache) = self.ends.as_ref().filter(|_| self.shortest || first.end < text.len())?;
        let input = Input::new(text).range(first.start..).anchored(Anchored::Yes).earliest(self.shortest);
        Some(automaton.try_search_fwd(&mut cache.borrow_mut(), &input).ok()??.offset())
    }
}

fn capture(
    regex: &Regex,
    locations: &mut CaptureLocations,
    text: &str,
    start: usize,
    groups: &mut [Option<Range<usize>>],
) -> Option<Range<usize>> {
    let found = regex.captures_read_at(locations, text, start)?.range();
    groups
        .iter_mut()
        .enumerate()
        .for_each(|(number, group)| *group = locations.get(number).map(|(start, end)| start..end));
    Some(found)
}
