//! Finds the matches that PostgreSQL would.
//!
//! The `regex` crate finds where the first match starts, in linear time. It ends a match by the order of
//! alternatives, where PostgreSQL takes the longest or the shortest, so an automaton looks for that end, and
//! [`divide`](super::divide) for the groups. Only patterns with back references or lookaround are matched by
//! backtracking.

use std::cell::RefCell;
use std::ops::Range;

use damson_types::{Error, Result};
use regex::{CaptureLocations, Regex};

use super::divide::{Automaton, Division, Planner};
use super::shape::{Group, Piece};
use super::translate::{Flags, Translated, invalid};

/// A search that backtracks more often than this fails.
const MAX_BACKTRACKS: usize = 3_000_000;

/// The first is the whole match.
pub type Groups = [Option<Range<usize>>];

pub struct Pattern {
    pub flags: Flags,
    engine: Engine,
    /// Of the last match that asked for them.
    groups: RefCell<Box<Groups>>,
}

enum Engine {
    /// The crate's own match and groups are PostgreSQL's.
    Straight(Regex, RefCell<CaptureLocations>),
    Ambiguous(Ambiguous),
    Backtracking(Box<Backtracking>),
}

struct Ambiguous {
    regex: Regex,
    ends: Automaton,
    shortest: bool,
    division: Division,
}

struct Backtracking {
    regex: fancy_regex::Regex,
    /// The pattern with its branches in the opposite order, and the number that each of its groups has in `regex`.
    /// An answer that depends on that order may not be PostgreSQL's.
    reversed: Option<(fancy_regex::Regex, Vec<usize>)>,
    /// Some parts prefer their shortest match and some their longest, so only whether it matches is known.
    is_mixed: bool,
    /// Which round of a repeat gives a group its text is not known.
    repeats_group: bool,
}

pub fn rejected(cause: impl ToString) -> Error {
    invalid(cause.to_string().lines().last().unwrap_or_default().trim_start_matches("error: "))
}

impl Pattern {
    pub fn new(translated: Translated) -> Result<Pattern> {
        let Translated { options, shape, flags, captures, .. } = &translated;
        let engine = if translated.looks_around || translated.refers_back {
            Engine::Backtracking(Box::new(Backtracking::new(&translated)?))
        } else {
            let regex = Regex::new(&translated.source).map_err(rejected)?;
            if shape.is_straight() {
                let locations = RefCell::new(regex.capture_locations());
                Engine::Straight(regex, locations)
            } else {
                Engine::Ambiguous(Ambiguous {
                    regex,
                    ends: Automaton::new(translated.source.clone(), false),
                    shortest: shape.shortest() == Some(true),
                    division: Planner(options).group(shape),
                })
            }
        };
        Ok(Pattern { flags: *flags, engine, groups: RefCell::new(vec![None; captures + 1].into()) })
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
            Engine::Straight(regex, _) | Engine::Ambiguous(Ambiguous { regex, .. }) => {
                Ok(regex.is_match(text))
            }
            Engine::Backtracking(engine) => engine.regex.is_match(text).map_err(too_complex),
        }
    }

    /// The first match from the byte `start` on. With `capture`, `group` then tells its groups.
    pub fn search(&self, text: &str, start: usize, capture: bool) -> Result<Option<Range<usize>>> {
        let mut groups = self.groups.borrow_mut();
        let groups = if capture { &mut groups[..] } else { &mut groups[..1] };
        groups.fill(None);
        match &self.engine {
            _ if start > text.len() => {}
            Engine::Straight(regex, _) if groups.len() == 1 => {
                groups[0] = regex.find_at(text, start).map(|found| found.range())
            }
            Engine::Straight(regex, locations) => {
                let locations = &mut *locations.borrow_mut();
                if regex.captures_read_at(locations, text, start).is_some() {
                    (0..).zip(&mut *groups).for_each(|(number, group)| {
                        *group = locations.get(number).map(|(start, end)| start..end)
                    });
                }
            }
            Engine::Ambiguous(engine) => engine.search(text, start, groups)?,
            Engine::Backtracking(engine) => engine.search(text, start, groups)?,
        }
        Ok(groups[0].clone())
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

impl Ambiguous {
    fn search(&self, text: &str, start: usize, groups: &mut Groups) -> Result<()> {
        let Some(mut found) = self.regex.find_at(text, start).map(|found| found.range()) else {
            return Ok(());
        };
        if self.shortest || found.end < text.len() {
            found.end =
                self.ends.end(text, found.start..text.len(), self.shortest, |_| true)?.unwrap_or(found.end);
        }
        groups[0] = Some(found.clone());
        if groups.len() > 1 { self.division.apply(text, found, groups) } else { Ok(()) }
    }
}

impl Backtracking {
    fn new(translated: &Translated) -> Result<Backtracking> {
        let shape = &translated.shape;
        let lazy = shape.has_preference(true);
        let build = |source: &str| {
            fancy_regex::RegexBuilder::new(&translated.for_backtracking(source))
                .backtrack_limit(MAX_BACKTRACKS)
                .leftmost_longest(!lazy && (translated.refers_back || !shape.is_straight()))
                .build()
                .map_err(rejected)
        };
        let varies = |group: &Group| group.has_preference(true) || group.has_preference(false);
        let is_unsure = |piece: &Piece| {
            piece.most != Some(1) && piece.captures() && piece.group.as_ref().is_some_and(varies)
        };
        let (mut numbers, mut reversed) = (vec![0], None);
        if shape.any(&|group| group.branches.len() > 1) {
            let source = translated.options.clone() + &shape.reversed(&mut numbers);
            // Back references go by number.
            if !translated.refers_back || numbers.is_sorted() {
                reversed = Some((build(&source)?, numbers));
            }
        }
        Ok(Backtracking {
            regex: build(&translated.source)?,
            reversed,
            is_mixed: lazy && shape.has_preference(false),
            repeats_group: shape.any(&|group| group.pieces().any(is_unsure)),
        })
    }

    fn search(&self, text: &str, start: usize, groups: &mut Groups) -> Result<()> {
        let Some(found) = self.regex.captures_from_pos(text, start).map_err(too_complex)? else {
            return Ok(());
        };
        (0..)
            .zip(&mut *groups)
            .for_each(|(number, group)| *group = found.get(number).map(|part| part.range()));
        let mut is_unsure = self.is_mixed || self.repeats_group && groups.len() > 1;
        if let Some((regex, numbers)) = &self.reversed
            && let Some(other) = regex.captures_from_pos(text, start).map_err(too_complex)?
        {
            let differs = |(own, number): (usize, &usize)| {
                groups.get(*number).is_some_and(|group| *group != other.get(own).map(|part| part.range()))
            };
            is_unsure |= numbers.iter().enumerate().any(differs);
        }
        if is_unsure {
            return Err(Error::unsupported(
                "choosing among the matches of a regular expression with lookaround or back references",
            ));
        }
        Ok(())
    }
}
