//! The share of rows that a condition keeps.

use damson_expr::{Comparison, Expr, ExprKind};
use damson_types::ids::ColumnId;
use damson_types::{Layout, Value};

use super::Estimator;
use super::sample::Sample;
use crate::scalar::{as_equality, as_integer, is_fixed, reads_columns};

/// With fewer hits than this, a sample says only that the condition is rare.
const TRUSTED_HITS: usize = 4;

/// What an estimate of some terms learns on the way.
#[derive(Default)]
struct Findings {
    /// The share that is kept of each column that terms restrict by themselves.
    shares: Vec<(ColumnId, f64)>,
    /// For each table, the rows that meet its terms, and their share if the terms were independent.
    sampled: Vec<(Sample, f64)>,
}

impl Estimator {
    /// The share of `rows` that meet all the terms. Narrows the profiles of the columns that they restrict.
    pub fn restrict(&mut self, terms: &[Expr], rows: f64) -> f64 {
        let mut findings = Findings::default();
        let share = self.conjunction(&terms.iter().collect::<Vec<_>>(), rows, &mut findings);
        for (sample, _) in findings.sampled {
            self.passed.entry(sample.origin.0).or_insert(sample.hits);
        }
        for (id, kept) in findings.shares {
            let profile = self.profile_mut(id);
            profile.kept = Some(profile.kept.unwrap_or(1.0) * kept);
        }
        for (column, value) in terms.iter().filter_map(as_equality) {
            if let (Some(id), true) = (column.as_column(), is_fixed(value)) {
                self.limit_values(id, 1.0);
            }
        }
        share
    }

    pub fn selectivity(&self, term: &Expr, rows: f64) -> f64 {
        self.conjunction(&[term], rows, &mut Findings::default())
    }

    pub fn selectivity_of_all(&self, terms: &[&Expr], rows: f64) -> f64 {
        self.conjunction(terms, rows, &mut Findings::default())
    }

    fn conjunction(&self, terms: &[&Expr], rows: f64, findings: &mut Findings) -> f64 {
        let mut groups: Vec<(Option<ColumnId>, Vec<&Expr>)> = vec![];
        for term in terms {
            let mut columns = term.columns();
            let only = columns.next().filter(|first| columns.all(|other| other == *first));
            match groups.iter_mut().find(|(column, _)| only.is_some() && *column == only) {
                Some((_, group)) => group.push(term),
                None => groups.push((only, vec![term])),
            }
        }
        let (mut share, Findings { shares, sampled }) = (1.0, findings);
        for (column, group) in groups {
            let sample = if self.is_rare_equality(&group) { None } else { Sample::of(self, &group) };
            let guess = || self.guess_all(&group, rows);
            let kept = sample.as_ref().map_or_else(guess, |sample| sample.share(TRUSTED_HITS, guess));
            shares.extend(column.map(|id| (id, kept)));
            let Some(sample) = sample else {
                share *= kept;
                continue;
            };
            // Conditions on one table are counted together, so correlation between them shows.
            match sampled.iter_mut().find(|(other, _)| other.origin == sample.origin) {
                Some((both, independent)) => {
                    both.intersect(&sample);
                    *independent *= kept;
                }
                None => sampled.push((sample, kept)),
            }
        }
        sampled.iter().fold(share, |share, (sample, independent)| {
            share * sample.share(8 * TRUSTED_HITS, || *independent)
        })
    }

    /// Whether it looks up one value of a column that is close to a key.
    fn is_rare_equality(&self, group: &[&Expr]) -> bool {
        let mut columns =
            group.iter().filter_map(|term| as_equality(term)).filter(|(_, value)| is_fixed(value));
        columns.any(|(column, _)| {
            self.table_rows(column).is_some_and(|rows| self.domain(column, 1.0) > 0.9 * rows)
        })
    }

    fn guess_all(&self, group: &[&Expr], rows: f64) -> f64 {
        if let Some(share) = self.interpolate(group) {
            return share;
        }
        let bounds = |wanted: [Comparison; 2]| {
            group.iter().any(
                |term| matches!(term.kind, ExprKind::Compare(comparison) if wanted.contains(&comparison)),
            )
        };
        let between = bounds([Comparison::Less, Comparison::LessOrEqual])
            && bounds([Comparison::Greater, Comparison::GreaterOrEqual]);
        group.iter().map(|term| self.guess(term, rows)).product::<f64>() * if between { 0.05 } else { 1.0 }
    }

    /// The share of an integer column's range that comparisons with constants leave.
    fn interpolate(&self, group: &[&Expr]) -> Option<f64> {
        let column =
            group[0].args.first().filter(|column| !matches!(column.ty.layout(), Layout::Decimal(_)))?;
        let (least, most) = self.stored(column)?.column().range?;
        let (mut low, mut high) = (least, most);
        for term in group {
            let bound = as_integer(term.args.get(1)?)?;
            match term.kind {
                ExprKind::Compare(Comparison::Less | Comparison::LessOrEqual) => high = high.min(bound),
                ExprKind::Compare(Comparison::Greater | Comparison::GreaterOrEqual) => low = low.max(bound),
                _ => return None,
            }
        }
        Some((high as f64 - low as f64 + 1.0).max(1.0) / (most as f64 - least as f64 + 1.0))
    }

    fn guess(&self, term: &Expr, rows: f64) -> f64 {
        let args = &term.args;
        let one_value =
            |expr: &Expr| 1.0 / self.known_domain(expr).unwrap_or(super::UNKNOWN_DISTINCT.min(rows)).max(1.0);
        let equal = || args.iter().filter(|side| reads_columns(side)).map(one_value).fold(1.0, f64::min);
        let has_parameter = || args.iter().any(|arg| is_fixed(arg) && arg.as_constant().is_none());
        match &term.kind {
            ExprKind::Constant(value) => f64::from(*value == Value::Bool(true)),
            _ if is_fixed(term) => 1.0,
            ExprKind::And => self.selectivity_of_all(&args.iter().collect::<Vec<_>>(), rows),
            ExprKind::Or => 1.0 - args.iter().map(|arm| 1.0 - self.selectivity(arm, rows)).product::<f64>(),
            ExprKind::Not => (1.0 - self.guess(&args[0], rows)).max(0.01),
            ExprKind::IsNull => self.stored(&args[0]).map_or(0.05, |stored| stored.column().null_fraction),
            ExprKind::Compare(Comparison::Equal | Comparison::Same) => equal(),
            ExprKind::Compare(Comparison::NotEqual) => (1.0 - equal()).max(0.5),
            ExprKind::InList => (one_value(&args[0]) * (args.len() - 1) as f64).min(1.0),
            ExprKind::Compare(Comparison::Less | Comparison::LessOrEqual)
                if args[0]
                    .as_column()
                    .and_then(|id| self.profile(id))
                    .is_some_and(|profile| profile.is_rank) =>
            {
                (as_integer(&args[1]).unwrap_or(10).max(1) as f64 * one_value(&args[0])).min(1.0)
            }
            ExprKind::Compare(_) | ExprKind::Like { .. } => {
                self.guessed.set(self.guessed.get() || has_parameter());
                let is_computed =
                    args[0].as_column().is_some() && self.stored(&args[0]).is_none() && is_fixed(&args[1]);
                if is_computed || matches!(term.kind, ExprKind::Like { .. }) { 0.1 } else { 0.33 }
            }
            _ => 0.33,
        }
    }
}
