//! Divides a match among its groups by PostgreSQL's rule: from left to right, each part takes the longest text, or
//! the shortest if it prefers that, which still lets the rest match.
//!
//! One automaton finds where a part can end and another, reading backwards, where the rest can start.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use damson_types::Result;
use regex_automata::hybrid::dfa::{Cache, DFA, OverlappingState};
use regex_automata::nfa::thompson;
use regex_automata::{Anchored, Input, MatchKind};

use super::matcher::{Groups, rejected};
use super::shape::{Group, Piece};

/// How to find the groups in a text that some part of a pattern is known to match.
pub enum Division {
    /// There are none.
    Plain,
    Capture(usize, Box<Division>),
    /// The first branch that matches the whole text has them.
    Branches(Vec<(Automaton, Division)>),
    Sequence(Vec<Step>),
    Repeat(Box<Repeat>),
}

pub struct Step {
    own: Automaton,
    rest: Automaton,
    shortest: bool,
    inner: Division,
}

/// A repeat that may match no times. Its last round has the groups.
pub struct Repeat {
    once: Automaton,
    /// What may follow each round. The last stands for all later rounds.
    rests: Vec<Automaton>,
    shortest: bool,
    inner: Division,
}

/// It is built when it is first used.
pub struct Automaton {
    source: String,
    backwards: bool,
    built: OnceCell<Box<(DFA, RefCell<Cache>)>>,
}

impl Automaton {
    pub fn new(source: String, backwards: bool) -> Automaton {
        Automaton { source, backwards, built: OnceCell::new() }
    }

    fn build(&self) -> Result<&(DFA, RefCell<Cache>)> {
        if let Some(built) = self.built.get() {
            return Ok(built);
        }
        let automaton = DFA::builder()
            .configure(DFA::config().match_kind(MatchKind::All).skip_cache_capacity_check(true))
            .thompson(thompson::Config::new().reverse(self.backwards))
            .build(&self.source)
            .map_err(rejected)?;
        let cache = RefCell::new(automaton.create_cache());
        Ok(self.built.get_or_init(|| Box::new((automaton, cache))))
    }

    /// Of the matches from the span's start that are `wanted`, the end of the longest or the shortest.
    /// Backwards, start and end change places.
    pub fn end(
        &self,
        text: &str,
        span: Range<usize>,
        shortest: bool,
        mut wanted: impl FnMut(usize) -> bool,
    ) -> Result<Option<usize>> {
        let (automaton, cache) = self.build()?;
        let (input, cache) = (Input::new(text).range(span).anchored(Anchored::Yes), &mut *cache.borrow_mut());
        let search =
            if self.backwards { DFA::try_search_overlapping_rev } else { DFA::try_search_overlapping_fwd };
        let (mut state, mut best) = (OverlappingState::start(), None);
        while best.is_none() || !shortest {
            search(automaton, cache, &input, &mut state).map_err(rejected)?;
            let Some(found) = state.get_match() else { break };
            best = Some(found.offset()).filter(|end| wanted(*end)).or(best);
        }
        Ok(best)
    }

    /// Where the matches that end with the span start, in descending order.
    fn starts(&self, text: &str, span: Range<usize>) -> Result<Vec<usize>> {
        let mut starts = vec![];
        self.end(text, span, false, |start| {
            starts.push(start);
            false
        })?;
        Ok(starts)
    }

    fn matches(&self, text: &str, span: Range<usize>) -> Result<bool> {
        Ok(self.end(text, span.clone(), true, |end| end == span.end)?.is_some())
    }
}

fn is_among(starts: &[usize], place: usize) -> bool {
    starts.binary_search_by(|start| place.cmp(start)).is_ok()
}

/// Pieces whose boundary with the next is chosen at once.
struct Part {
    source: String,
    shortest: Option<bool>,
    /// Whether a plain piece that prefers alike may join it.
    open: bool,
    inner: Division,
}

/// Makes divisions. It holds the flags with which every source starts.
pub struct Planner<'a>(pub &'a str);

impl Planner<'_> {
    fn automaton(&self, source: &str, backwards: bool) -> Automaton {
        Automaton::new(format!("{}{source}", self.0), backwards)
    }

    pub fn group(&self, group: &Group) -> Division {
        let branch = |pieces: &Vec<Piece>| {
            (
                self.automaton(&pieces.iter().map(Piece::source).collect::<String>(), false),
                self.branch(pieces),
            )
        };
        let inner = match group.branches.as_slice() {
            _ if !group.pieces().any(Piece::captures) => Division::Plain,
            [only] => self.branch(only),
            branches => Division::Branches(branches.iter().map(branch).collect()),
        };
        match group.capture {
            Some(number) => Division::Capture(number, Box::new(inner)),
            None => inner,
        }
    }

    fn branch(&self, pieces: &[Piece]) -> Division {
        let mut parts: Vec<Part> = vec![];
        for piece in pieces.iter().filter(|piece| piece.most != Some(0)) {
            let (shortest, plain) = (piece.shortest(), !piece.captures() && !is_mixed(piece));
            match parts.last_mut().filter(|last| last.open && plain) {
                Some(last) if last.shortest.zip(shortest).is_none_or(|(a, b)| a == b) => {
                    last.source += &piece.source();
                    last.shortest = last.shortest.or(shortest);
                }
                clash => {
                    let open = plain && clash.is_none();
                    parts.push(Part { source: piece.source(), shortest, open, inner: self.piece(piece) });
                }
            }
        }
        self.sequence(parts)
    }

    fn sequence(&self, parts: Vec<Part>) -> Division {
        let (mut rest, mut steps) = (String::new(), vec![]);
        for Part { source, shortest, inner, .. } in parts.into_iter().rev() {
            if !steps.is_empty() || !matches!(inner, Division::Plain) {
                let (own, rest) = (self.automaton(&source, false), self.automaton(&rest, true));
                steps.push(Step { own, rest, shortest: shortest == Some(true), inner });
            }
            rest.insert_str(0, &source);
        }
        steps.reverse();
        Division::Sequence(steps)
    }

    fn piece(&self, piece: &Piece) -> Division {
        let Some(group) = piece.group.as_ref().filter(|_| piece.captures()) else { return Division::Plain };
        let (inner, atom) = (self.group(group), &piece.atom);
        match (piece.least, piece.most) {
            (1, Some(1)) => inner,
            (0, most) => {
                let rest = |most| self.automaton(&piece.quantified(atom, 0, most), true);
                let rests = most
                    .map_or_else(|| vec![rest(None)], |most| (0..most).rev().map(Some).map(rest).collect());
                let (once, shortest) = (self.automaton(atom, false), group.shortest() == Some(true));
                Division::Repeat(Box::new(Repeat { once, rests, shortest, inner }))
            }
            (least, most) => {
                let part = |source, inner| Part { source, shortest: piece.shortest(), open: false, inner };
                let earlier = piece.quantified(atom, least - 1, most.map(|most| most - 1));
                self.sequence(vec![part(earlier, Division::Plain), part(atom.clone(), inner)])
            }
        }
    }
}

fn is_mixed(piece: &Piece) -> bool {
    let prefers = |shortest| {
        piece.lazy == Some(shortest)
            || piece.group.as_ref().is_some_and(|group| group.has_preference(shortest))
    };
    prefers(true) && prefers(false)
}

impl Division {
    pub fn apply(&self, text: &str, span: Range<usize>, groups: &mut Groups) -> Result<()> {
        match self {
            Division::Plain => {}
            Division::Capture(number, inner) => {
                groups[*number] = Some(span.clone());
                inner.apply(text, span, groups)?;
            }
            Division::Branches(branches) => {
                for (automaton, inner) in branches {
                    if automaton.matches(text, span.clone())? {
                        return inner.apply(text, span, groups);
                    }
                }
            }
            Division::Sequence(steps) => {
                let mut start = span.start;
                for Step { own, rest, shortest, inner } in steps {
                    let starts = rest.starts(text, start..span.end)?;
                    let end = match starts.as_slice() {
                        [only] => *only,
                        _ => own
                            .end(text, start..span.end, *shortest, |end| is_among(&starts, end))?
                            .unwrap_or(start),
                    };
                    inner.apply(text, start..end, groups)?;
                    start = end;
                }
            }
            Division::Repeat(repeat) => {
                if let Some(last) = repeat.last_round(text, span)? {
                    repeat.inner.apply(text, last, groups)?;
                }
            }
        }
        Ok(())
    }
}

impl Repeat {
    fn last_round(&self, text: &str, span: Range<usize>) -> Result<Option<Range<usize>>> {
        if span.is_empty() {
            return Ok((!self.shortest && self.once.matches(text, span.clone())?).then_some(span));
        }
        let (mut start, mut rests, mut starts) = (span.start, self.rests.iter(), vec![]);
        loop {
            if let Some(rest) = rests.next() {
                starts = rest.starts(text, start..span.end)?;
            }
            match self
                .once
                .end(text, start..span.end, self.shortest, |end| end > start && is_among(&starts, end))?
            {
                Some(end) if end < span.end => start = end,
                end => return Ok(end.map(|end| start..end)),
            }
        }
    }
}
