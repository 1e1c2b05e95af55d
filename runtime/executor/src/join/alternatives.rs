//! Narrows a probe row's candidates by the `OR`s of a join, so that it need not meet every row of its key.
//!
//! The `OR`s are multiplied out into arms. An arm has equalities between the sides, and conditions on one side alone;
//! the build rows that pass its conditions are indexed by its equalities, once a probe row needs them. That serves
//! `a.x = b.x OR a.y = b.y`, and the `a.x = b.x OR a.x IS NULL OR b.x IS NULL` of `NOT IN`. The join still tests each pair.

use std::ops::Range;

use arrow_array::types::Int32Type;
use arrow_buffer::BooleanBuffer;
use damson_expr::eval::Program;
use damson_expr::{Comparison, Expr, ExprKind};
use damson_plan::sliced::{JoinKey, Node};
use damson_types::column::{BATCH_ROWS, NO_ROW};
use damson_types::{Batch, Result, Type, column, simd};

use super::table::{Pairs, RowsByKey};
use super::{Joiner, MIN_ROWS_PER_KEY, is_of, shared_type};
use crate::Reservation;
use crate::keys::KeyTable;

/// Enough for `NOT IN` on four columns. Further `OR`s are left to the test of pairs.
const MAX_ARMS: usize = 81;

/// What is true of the pairs that meet one arm.
#[derive(Clone, Default)]
struct Terms {
    keys: Vec<JoinKey>,
    /// Of the probe and the build side.
    conditions: [Vec<Expr>; 2],
}

impl Terms {
    /// Leaves out the terms that are of no help.
    fn of(arm: &Expr, inputs: [&Node; 2]) -> Terms {
        let mut terms = Terms::default();
        for term in arm.clone().into_conjuncts() {
            match inputs.iter().position(|input| is_of(&term, input)) {
                Some(side) => terms.conditions[side].push(term),
                None => terms.keys.extend(as_key(&term, inputs)),
            }
        }
        terms
    }

    fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.conditions.iter().all(Vec::is_empty)
    }

    fn and(&self, other: &Terms) -> Terms {
        let both = |side: usize| [&self.conditions[side][..], &other.conditions[side]].concat();
        Terms { keys: [&self.keys[..], &other.keys].concat(), conditions: [0, 1].map(both) }
    }

    /// Gives whether a row of that side can meet the arm, and then its keys.
    fn program<'a>(&self, join: &'a Joiner<'a>, side: usize) -> Result<Program<'a>> {
        let own = |key: &JoinKey| [&key.probe, &key.build][side].clone();
        let not_null =
            self.keys.iter().filter(|key| !key.nulls_equal).map(|key| own(key).null_test().negated());
        let passes = Expr::all(self.conditions[side].iter().cloned().chain(not_null));
        let outputs: Vec<Expr> = [passes].into_iter().chain(self.keys.iter().map(own)).collect();
        join.context.program(&outputs, join.inputs[side])
    }
}

fn as_key(term: &Expr, inputs: [&Node; 2]) -> Option<JoinKey> {
    let (ExprKind::Compare(comparison @ (Comparison::Equal | Comparison::Same)), [a, b]) =
        (&term.kind, &term.args[..])
    else {
        return None;
    };
    let (probe, build) = [(a, b), (b, a)]
        .into_iter()
        .find(|(probe, build)| is_of(probe, inputs[0]) && is_of(build, inputs[1]))?;
    Some(JoinKey { probe: probe.clone(), build: build.clone(), nulls_equal: *comparison == Comparison::Same })
}

/// The ways for a term to be true.
fn choices_of(term: &Expr, inputs: [&Node; 2]) -> Vec<Terms> {
    let joins_sides = !inputs.iter().any(|input| is_of(term, input));
    match (&term.kind, &term.args[..]) {
        (ExprKind::Or, arms) if joins_sides => arms.iter().flat_map(|arm| choices_of(arm, inputs)).collect(),
        (ExprKind::InList, [value, list @ ..]) if joins_sides => {
            let equality = |item: &Expr| value.clone().compare(Comparison::Equal, item.clone());
            list.iter().map(|item| Terms::of(&equality(item), inputs)).collect()
        }
        _ => vec![Terms::of(term, inputs)],
    }
}

/// The `OR`s that are worth indexing, each as its choices.
fn clauses_of(residual: &Expr, inputs: [&Node; 2]) -> Vec<Vec<Terms>> {
    let (mut clauses, mut arms) = (vec![], 1);
    for term in residual.clone().into_conjuncts() {
        let choices = choices_of(&term, inputs);
        let helps =
            !choices.iter().any(Terms::is_empty) && choices.iter().any(|choice| !choice.keys.is_empty());
        if helps && arms * choices.len() <= MAX_ARMS {
            arms *= choices.len();
            clauses.push(choices);
        }
    }
    clauses
}

/// Every pair that meets all the clauses meets at least one of these.
fn arms_of<'a>(join: &'a Joiner<'a>, clauses: &[Vec<Terms>]) -> Result<Vec<Arm<'a>>> {
    let multiply = |arms: Vec<Terms>, choices: Vec<Terms>| {
        arms.iter().flat_map(|arm| choices.iter().map(|choice| arm.and(choice))).collect()
    };
    let arm = |terms: &Terms| {
        let key_types = [Type::Int4].into_iter().chain(terms.keys.iter().map(shared_type)).collect();
        Ok(Arm { programs: [terms.program(join, 0)?, terms.program(join, 1)?], key_types, index: None })
    };
    clauses.iter().cloned().reduce(multiply).unwrap_or_default().iter().map(arm).collect()
}

pub struct Alternatives<'a> {
    join: &'a Joiner<'a>,
    /// Each build row's number by the join's own keys, which every arm takes as its first key.
    build_numbers: Vec<u32>,
    clauses: Vec<Vec<Terms>>,
    arms: Vec<Arm<'a>>,
}

struct Arm<'a> {
    /// For the probe and the build side.
    programs: [Program<'a>; 2],
    key_types: Vec<Type>,
    index: Option<Index>,
}

struct Index {
    table: KeyTable,
    /// Of each build row. Empty if the join can stand meeting a pair twice.
    numbers: Vec<u32>,
    by_key: RowsByKey,
    _reserved: Reservation,
}

/// The pairs of one probe batch that meet one arm.
pub struct Candidates<'i> {
    pub by_key: &'i RowsByKey,
    build_numbers: &'i [u32],
    probe_numbers: Vec<u32>,
}

impl Candidates<'_> {
    pub fn stretches(&self) -> Vec<Range<u32>> {
        self.by_key.stretches(&self.probe_numbers)
    }

    /// The pairs that are not among them. Not for a join that needs only one match.
    pub fn lack(&self, pairs: &Pairs) -> BooleanBuffer {
        simd::test_pairs(&pairs.probe, &pairs.build, |probe, build| {
            let number = self.probe_numbers[probe as usize];
            number == NO_ROW || number != self.build_numbers[build as usize]
        })
    }
}

fn count_pairs(stretches: &[Range<u32>]) -> usize {
    stretches.iter().map(ExactSizeIterator::len).sum()
}

impl<'a> Alternatives<'a> {
    pub(super) fn new(join: &'a Joiner<'a>, build_numbers: Vec<u32>) -> Result<Option<Alternatives<'a>>> {
        let clauses =
            join.plan.residual.as_ref().map_or(vec![], |residual| clauses_of(residual, join.inputs));
        let arms = arms_of(join, &clauses)?;
        Ok((!arms.is_empty()).then_some(Alternatives { join, build_numbers, clauses, arms }))
    }

    /// The candidates under each arm, if they are fewer than the `stretches` of the rows' own keys.
    ///
    /// If memory is short, or an expression fails for a row that perhaps no pair would have brought to it, it goes on
    /// with one `OR` less. With none, the test of pairs decides.
    pub async fn narrow(
        &mut self,
        sides: [&Batch; 2],
        numbers: &[u32],
        stretches: &[Range<u32>],
        has_bands: bool,
    ) -> Option<Vec<Candidates<'_>>> {
        let pairs = count_pairs(stretches);
        if pairs < MIN_ROWS_PER_KEY * numbers.len() {
            return None;
        }
        let found = loop {
            match self.find(sides, numbers).await {
                _ if self.arms.is_empty() => return None,
                Some(found) => break found,
                None => {
                    self.clauses.pop();
                    self.arms = arms_of(self.join, &self.clauses).unwrap_or_default();
                }
            }
        };
        let candidates = found.into_iter().filter_map(|(place, probe_numbers)| {
            let index = self.arms[place].index.as_ref()?;
            Some(Candidates { by_key: &index.by_key, build_numbers: &index.numbers, probe_numbers })
        });
        let candidates: Vec<Candidates> = candidates.collect();
        let narrowed = || candidates.iter().map(|arm| count_pairs(&arm.stretches())).sum::<usize>();
        // Many candidates are no burden if the first one settles the row, but they know nothing of bands.
        let settles_early = self.join.needs_one_match() && !has_bands;
        (settles_early || narrowed() < pairs).then_some(candidates)
    }

    /// The places of the arms that some pair may meet, each with the probe rows' numbers in its index.
    async fn find(&mut self, [batch, build]: [&Batch; 2], numbers: &[u32]) -> Option<Vec<(usize, Vec<u32>)>> {
        let mut found = vec![];
        for (place, arm) in self.arms.iter_mut().enumerate() {
            let (rows, keys) = arm.keys(0, batch, numbers).await?;
            if rows.is_empty() {
                continue;
            }
            let index = match &mut arm.index {
                Some(index) => index,
                None => arm.index.insert(arm.make_index(self.join, build, &self.build_numbers).await?),
            };
            if index.table.len() > 0 {
                found.push((place, scatter(&rows, index.table.find(&keys.columns, keys.rows), batch.rows)));
            }
        }
        Some(found)
    }
}

impl Arm<'_> {
    /// The rows of one side that can meet it, and their keys.
    async fn keys(&self, side: usize, batch: &Batch, numbers: &[u32]) -> Option<(Vec<u32>, Batch)> {
        let mut columns = self.programs[side].columns(batch).await.ok()?;
        let passes = &column::true_rows(&columns[0]) & &simd::test(numbers, |number| number != NO_ROW);
        columns[0] = column::primitive::<Int32Type>(simd::map(numbers, |number| number as i32), None);
        Some((column::set_rows(&passes), Batch::new(columns, batch.rows).filter(&passes)))
    }

    /// `None` if an expression fails, or there is no memory for it.
    async fn make_index(&self, join: &Joiner<'_>, build: &Batch, by_join_key: &[u32]) -> Option<Index> {
        let (context, mut numbers) = (join.context, Vec::with_capacity(build.rows));
        let (mut table, mut reserved) =
            (KeyTable::new(self.key_types.clone(), 0), context.environment.memory().reserve());
        for (chunk, by_join_key) in build.chunks(BATCH_ROWS).zip(by_join_key.chunks(BATCH_ROWS)) {
            let (rows, keys) = self.keys(1, &chunk, by_join_key).await?;
            let inserted = if rows.is_empty() {
                vec![]
            } else {
                table.insert_paced(context, &keys.columns, keys.rows).await
            };
            numbers.extend(scatter(&rows, inserted, chunk.rows));
            let bytes = table.memory_bytes() + 4 * (table.len() + 2 * build.rows);
            if !reserved.try_resize(bytes) {
                return None;
            }
            context.pause().await;
        }
        let by_key = RowsByKey::many(context, &numbers, table.len()).await;
        if join.needs_one_match() {
            let indexed_rows =
                std::mem::take(&mut numbers).into_iter().filter(|number| *number != NO_ROW).count();
            reserved.resize(table.memory_bytes() + 4 * (table.len() + indexed_rows));
        }
        Some(Index { table, numbers, by_key, _reserved: reserved })
    }
}

/// Gives `rows` their numbers, and the rest of `count` rows none.
fn scatter(rows: &[u32], numbers: Vec<u32>, count: usize) -> Vec<u32> {
    let mut all = vec![NO_ROW; count];
    rows.iter().zip(numbers).for_each(|(&row, number)| all[row as usize] = number);
    all
}
