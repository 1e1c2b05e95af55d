//! Matches probe batches with a build side that is in memory, and returns what the kind of join asks for.

use std::ops::Range;
use std::rc::Rc;

use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;
use damson_expr::Expr;
use damson_expr::eval::Program;
use damson_plan::sliced::JoinKind;
use damson_types::column::{BATCH_ROWS, NO_ROW};
use damson_types::ids::ColumnId;
use damson_types::{ArrayRef, Batch, Result, column, simd};

use super::alternatives::{Alternatives, Candidates};
use super::bands::{self, Band};
use super::null_aware::Unknowns;
use super::table::{KeyIndex, PairLister, Pairs, RowsByKey, forget_nulls};
use super::{Joiner, MIN_ROWS_PER_KEY};
use crate::key_filter::KeySet;
use crate::output::{Output, flow, ids, positions};
use crate::streaming::more_than_one_row;
use crate::{Flow, paced};

/// Where a column of a pair comes from.
#[derive(Clone, Copy)]
enum Origin {
    Probe(usize),
    Build(usize),
    Mark,
}

/// An expression over pairs of rows.
struct PairTest<'a> {
    program: Program<'a>,
    reads: Vec<Origin>,
}

pub struct Prober<'a> {
    join: &'a Joiner<'a>,
    kind: &'a JoinKind,
    build: Batch,
    /// For each column of `build` that leaves as a dictionary, its entries.
    entries: Vec<Option<ArrayRef>>,
    index: KeyIndex,
    /// `None` if it is enough to know which keys occur.
    by_key: Option<RowsByKey>,
    bands: Vec<Band<'a>>,
    alternatives: Option<Alternatives<'a>>,
    returned: Vec<Origin>,
    residual: Option<PairTest<'a>>,
    mark_test: Option<PairTest<'a>>,
    unknowns: Option<Unknowns>,
    /// For kinds that return build rows at the end: by row, or by key number if there is no `by_key`.
    build_matched: Vec<bool>,
}

fn returns_pairs(kind: &JoinKind) -> bool {
    matches!(kind, JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full | JoinKind::Single)
}

fn tracks_build_rows(kind: &JoinKind) -> bool {
    matches!(kind, JoinKind::Right | JoinKind::Full | JoinKind::RightSemi | JoinKind::RightAnti)
}

impl Joiner<'_> {
    fn origins(&self, wanted: Vec<ColumnId>) -> Result<Vec<Origin>> {
        let [probe, build] = self.inputs.map(ids);
        let mark = match self.plan.kind {
            JoinKind::Mark { mark, .. } | JoinKind::MarkIn { mark } => vec![mark],
            _ => vec![],
        };
        let origin = |position: usize| match position.checked_sub(probe.len()) {
            None => Origin::Probe(position),
            Some(position) if position < build.len() => Origin::Build(position),
            Some(_) => Origin::Mark,
        };
        Ok(positions(wanted, &[probe.as_slice(), &build, &mark].concat())?.into_iter().map(origin).collect())
    }

    fn pair_test(&self, expr: Option<&Expr>) -> Result<Option<PairTest<'_>>> {
        let Some(expr) = expr else { return Ok(None) };
        let columns = expr.distinct_columns();
        Ok(Some(PairTest {
            program: self.context.program_over([expr], &columns)?,
            reads: self.origins(columns)?,
        }))
    }
}

impl<'a> Prober<'a> {
    pub(super) async fn new(
        join: &'a Joiner<'a>,
        build: Batch,
        sets: &[Option<Rc<KeySet>>],
    ) -> Result<Prober<'a>> {
        let kind = &join.plan.kind;
        let residual = join.pair_test(join.plan.residual.as_ref())?;
        let mark_test =
            join.pair_test(if let JoinKind::Mark { test, .. } = kind { test.as_ref() } else { None })?;
        let needs_rows = returns_pairs(kind) || residual.is_some() || mark_test.is_some();

        let (keys, usable) = (join.keys(&build), join.usable(join.keys(&build)));
        let ranked = if let [Some(set)] = sets { KeyIndex::ranked(set, build.rows) } else { None };
        let (index, mut numbers) = match ranked {
            Some(index) if !needs_rows => (index, vec![]),
            Some(mut index) => {
                let mut numbers = Vec::with_capacity(build.rows);
                let find = |rows: Range<usize>| {
                    numbers.extend(index.find(&[keys[0].slice(rows.start, rows.len())], rows.len(), None))
                };
                join.context.in_steps(build.rows, find).await;
                (index, numbers)
            }
            None => KeyIndex::hashed(join.context, keys, &join.key_types, build.rows).await,
        };
        let (mut by_key, mut bands, mut alternatives) = (None, vec![], None);
        if needs_rows {
            forget_nulls(&mut numbers, usable.as_ref());
            let by_key = by_key.insert(RowsByKey::new(join.context, &numbers, index.key_count).await);
            if let RowsByKey::Many { starts, rows } = by_key
                && rows.len() >= MIN_ROWS_PER_KEY * index.key_count
            {
                bands = bands::sort(join, &build, starts, rows).await?;
                alternatives = Alternatives::new(join, numbers)?;
            }
        }
        let tracked = if needs_rows { build.rows } else { index.key_count };
        let unknowns = match kind {
            JoinKind::MarkIn { .. } => Some(Unknowns::new(join, &build).await),
            _ => None,
        };
        let build_matched = vec![false; if tracks_build_rows(kind) { tracked } else { 0 }];
        let returned = join.origins(ids(join.node))?;
        Ok(Prober {
            join,
            kind,
            entries: build.columns.iter().map(dictionary_entries).collect(),
            build,
            index,
            by_key,
            bands,
            alternatives,
            returned,
            residual,
            mark_test,
            unknowns,
            build_matched,
        })
    }

    /// A ranked index knows nothing of NULL, even where the join takes it for a value.
    fn find(&mut self, batch: &Batch) -> Vec<u32> {
        let keys = self.join.keys(batch);
        let usable = match (keys, self.join.keys(&self.build)) {
            ([key], [built]) if built.null_count() == 0 => key.nulls().cloned(),
            _ => self.join.usable(keys),
        };
        self.index.find(keys, batch.rows, usable.as_ref())
    }

    pub async fn probe(&mut self, batch: Batch, output: &mut Output<'_>) -> Result<Flow> {
        let numbers = self.find(&batch);
        let mut outcome =
            Outcome::new(if self.by_key.is_some() && *self.kind != JoinKind::Inner { batch.rows } else { 0 });
        let matched = if let Some(by_key) = self.by_key.take() {
            let mut stretches = by_key.stretches(&numbers);
            for band in &self.bands {
                band.narrow(&batch, &mut stretches).await;
            }
            let mut alternatives = self.alternatives.take();
            let flow = if let Some(alternatives) = &mut alternatives
                && let Some(arms) = alternatives
                    .narrow([&batch, &self.build], &numbers, &stretches, !self.bands.is_empty())
                    .await
            {
                self.probe_arms(&batch, &arms, &mut outcome, output).await
            } else {
                let lister = PairLister::new(&by_key, &numbers, stretches);
                self.probe_pairs(&batch, lister, &[], &mut outcome, output).await
            };
            (self.by_key, self.alternatives) = (Some(by_key), alternatives);
            flow!(flow);
            simd::test(&outcome.matched, |matched| matched)
        } else {
            let matched = self.build_matched.as_mut_slice();
            if tracks_build_rows(self.kind) {
                numbers.iter().for_each(|&number| {
                    matched.get_mut(number as usize).into_iter().for_each(|matched| *matched = true)
                });
            }
            simd::test(&numbers, |number| number != NO_ROW)
        };
        let rows = match self.kind {
            JoinKind::Semi => self.probe_rows(&batch, None).filter(&matched),
            JoinKind::Anti | JoinKind::Left | JoinKind::Full | JoinKind::Single => {
                self.probe_rows(&batch, None).filter(&!&matched)
            }
            JoinKind::Mark { .. } | JoinKind::MarkIn { .. } => {
                let unknown = match (&mut self.unknowns, &self.mark_test) {
                    (Some(unknowns), _) => Some(unknowns.rows(self.join.keys(&batch), batch.rows)),
                    (_, Some(_)) => Some(simd::test(&outcome.unknown, |unknown| unknown)),
                    _ => None,
                };
                let nulls = unknown.map(|unknown| NullBuffer::new(&!&unknown | &matched));
                self.probe_rows(&batch, Some(column::booleans(matched, nulls)))
            }
            JoinKind::Inner | JoinKind::Right | JoinKind::RightSemi | JoinKind::RightAnti => {
                return Ok(Flow::More);
            }
        };
        output.push_picked(rows).await
    }

    /// Tries one candidate of each row before the rest, since that often settles it.
    async fn probe_arms(
        &mut self,
        batch: &Batch,
        arms: &[Candidates<'_>],
        outcome: &mut Outcome,
        output: &mut Output<'_>,
    ) -> Result<Flow> {
        for (place, arm) in arms.iter().enumerate() {
            let tried = if self.join.needs_one_match() { &[] } else { &arms[..place] };
            for part in [0..1, 1..u32::MAX] {
                let mut stretches = arm.stretches();
                for (row, stretch) in stretches.iter_mut().enumerate() {
                    let is_settled = self.join.needs_one_match() && outcome.matched[row];
                    let length = if is_settled { 0 } else { stretch.end - stretch.start };
                    *stretch = stretch.start + part.start.min(length)..stretch.start + part.end.min(length);
                }
                let lister = PairLister::new(arm.by_key, &[], stretches);
                flow!(self.probe_pairs(batch, lister, tried, outcome, output).await);
            }
        }
        Ok(Flow::More)
    }

    /// Skips the pairs that have been `tried`.
    async fn probe_pairs(
        &mut self,
        batch: &Batch,
        mut lister: PairLister<'_>,
        tried: &[Candidates<'_>],
        outcome: &mut Outcome,
        output: &mut Output<'_>,
    ) -> Result<Flow> {
        while let Some(mut pairs) = lister.next() {
            for arm in tried {
                pairs = pairs.filter(&arm.lack(&pairs));
            }
            if let Some(residual) = &self.residual {
                pairs = pairs.filter(
                    &residual.program.true_rows(&self.pair_rows(&residual.reads, batch, &pairs)).await?,
                );
            }
            if let Some(test) = &self.mark_test {
                let answers =
                    test.program.columns(&self.pair_rows(&test.reads, batch, &pairs)).await?.remove(0);
                if let Some(nulls) = answers.nulls() {
                    (!nulls.inner())
                        .set_indices()
                        .for_each(|pair| outcome.unknown[pairs.probe[pair] as usize] = true);
                }
                pairs = pairs.filter(&column::true_rows(&answers));
            }
            if tracks_build_rows(self.kind) {
                pairs.build.iter().for_each(|&row| self.build_matched[row as usize] = true);
            }
            if *self.kind != JoinKind::Inner && outcome.note(&pairs.probe) && *self.kind == JoinKind::Single {
                return Err(more_than_one_row());
            }
            if returns_pairs(self.kind) {
                flow!(output.push_picked(self.pair_rows(&self.returned, batch, &pairs)).await);
            } else if self.join.needs_one_match() {
                lister.skip_settled(&outcome.matched);
            }
            self.join.context.pause().await;
        }
        Ok(Flow::More)
    }

    fn pair_rows(&self, origins: &[Origin], batch: &Batch, pairs: &Pairs) -> Batch {
        let is_whole = pairs.is_each_probe_row_once(batch.rows);
        let columns = origins.iter().map(|origin| match *origin {
            Origin::Probe(position) if is_whole => batch.columns[position].clone(),
            Origin::Probe(position) => column::take(&batch.columns[position], &pairs.probe),
            Origin::Build(position) => self.build_column(position, &pairs.build),
            Origin::Mark => unreachable!("a mark join returns no pairs"),
        });
        Batch::new(columns.collect(), pairs.probe.len())
    }

    fn build_column(&self, position: usize, rows: &[u32]) -> ArrayRef {
        let values = &self.build.columns[position];
        let Some(entries) = &self.entries[position] else { return column::take(values, rows) };
        let last = entries.len().saturating_sub(1) as u32;
        let codes = simd::map(rows, move |row| row.min(last) as u16);
        // SAFETY: no code exceeds the last position, and an empty column has no rows to take.
        unsafe { column::dictionary(codes, column::take_nulls(values, rows), entries.clone()) }
    }

    /// The probe rows, with NULL for the build side's columns.
    fn probe_rows(&self, batch: &Batch, mark: Option<ArrayRef>) -> Batch {
        let columns =
            self.returned.iter().zip(&self.join.node.columns).map(|(origin, column)| match (origin, &mark) {
                (Origin::Probe(position), _) => batch.columns[*position].clone(),
                (Origin::Mark, Some(mark)) => mark.clone(),
                _ => column::nulls(&column.ty, batch.rows),
            });
        Batch::new(columns.collect(), batch.rows)
    }

    /// Returns the build rows that are due once every probe row has been seen.
    pub async fn finish(mut self, output: &mut Output<'_>) -> Result<Flow> {
        if !tracks_build_rows(self.kind) {
            return Ok(Flow::More);
        }
        for step in paced::steps(self.build.rows) {
            let build = self.build.slice(step.start, step.len());
            let matched = match self.by_key {
                Some(_) => simd::test(&self.build_matched[step], |matched| matched),
                None => simd::test(&self.find(&build), |number| {
                    self.build_matched.get(number as usize) == Some(&true)
                }),
            };
            let due = column::set_rows(&if *self.kind == JoinKind::RightSemi { matched } else { !&matched });
            flow!(self.push_build_rows(&build, &due, output).await);
            self.join.context.pause().await;
        }
        Ok(Flow::More)
    }

    async fn push_build_rows(&self, build: &Batch, due: &[u32], output: &mut Output<'_>) -> Result<Flow> {
        for rows in due.chunks(BATCH_ROWS) {
            let columns =
                self.returned.iter().zip(&self.join.node.columns).map(|(origin, column)| match origin {
                    Origin::Build(position) => column::take(&build.columns[*position], rows),
                    _ => column::nulls(&column.ty, rows.len()),
                });
            flow!(output.push_picked(Batch::new(columns.collect(), rows.len())).await);
        }
        Ok(Flow::More)
    }
}

/// Text from a small build side leaves as a dictionary, whose codes are the row numbers.
fn dictionary_entries(values: &ArrayRef) -> Option<ArrayRef> {
    let is_small_text = *values.data_type() == DataType::Utf8View && values.len() <= usize::from(u16::MAX);
    is_small_text.then(|| column::without_nulls(values))
}

/// What the pairs have shown of each probe row.
struct Outcome {
    matched: Vec<bool>,
    unknown: Vec<bool>,
}

impl Outcome {
    fn new(rows: usize) -> Outcome {
        Outcome { matched: vec![false; rows], unknown: vec![false; rows] }
    }

    /// Whether any of the rows had matched before.
    fn note(&mut self, rows: &[u32]) -> bool {
        rows.iter()
            .fold(false, |again, &row| again | std::mem::replace(&mut self.matched[row as usize], true))
    }
}

impl Pairs {
    fn filter(&self, keep: &BooleanBuffer) -> Pairs {
        let kept = column::set_rows(keep);
        Pairs {
            probe: simd::gather(&self.probe, &kept, |row| row),
            build: simd::gather(&self.build, &kept, |row| row),
        }
    }

    fn is_each_probe_row_once(&self, rows: usize) -> bool {
        self.probe.len() == rows
            && self.probe.iter().zip(0..).fold(true, |same, (&row, place)| same & (row == place))
    }
}
