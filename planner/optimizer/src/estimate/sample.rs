//! Evaluates expressions on a table's sample.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use damson_expr::eval::{Detached, Program};
use damson_expr::{Expr, Settings, Volatility};
use damson_types::ids::ColumnId;
use damson_types::statistics::TableStatistics;
use damson_types::{ArrayRef, Batch, Type, column, hash, rows};
use futures::FutureExt;

use super::Estimator;

/// A larger expression is estimated from its form.
const MAX_NODES: usize = 200;

/// A scan and its sample. Columns that have the same one are sampled in the same rows.
pub type Origin = (ColumnId, *const TableStatistics, usize);

/// Which sampled rows of one scan meet some conditions.
pub struct Sample {
    pub origin: Origin,
    pub hits: BooleanBuffer,
    /// Whether the sample is the whole table.
    complete: bool,
}

/// The values of some expressions in each sampled row.
struct Evaluated {
    origin: Origin,
    columns: Vec<ArrayRef>,
    complete: bool,
}

impl Sample {
    pub fn of(estimator: &Estimator, terms: &[&Expr]) -> Option<Sample> {
        let Evaluated { origin, columns, complete } = estimator.evaluate(terms)?;
        let hits = columns.iter().map(|values| column::true_rows(values)).reduce(|a, b| &a & &b)?;
        Some(Sample { origin, hits, complete })
    }

    pub fn intersect(&mut self, other: &Sample) {
        self.hits = &self.hits & &other.hits;
    }

    /// With fewer than `trusted` hits, it is `guess`, as far as the sample allows that.
    pub fn share(&self, trusted: usize, guess: impl FnOnce() -> f64) -> f64 {
        let (hits, rows) = (self.hits.count_set_bits(), self.hits.len() as f64);
        let seen = hits as f64;
        if self.complete || hits >= trusted {
            return seen.max(0.5) / rows;
        }
        let error = 2.0 * seen.sqrt();
        guess().clamp((seen - error).max(0.0) / rows, (seen + error + 1.0) / rows)
    }
}

impl Estimator {
    /// `None` unless the expressions read one table, depend on nothing else, and raise no error.
    fn evaluate(&self, exprs: &[&Expr]) -> Option<Evaluated> {
        let parts = || exprs.iter().flat_map(|expr| expr.walk());
        if parts().nth(MAX_NODES).is_some()
            || parts().any(|part| part.own_volatility() != Volatility::Immutable)
        {
            return None;
        }
        let (mut ids, mut columns, mut source) = (vec![], vec![], None);
        for (id, ty) in parts().filter_map(|part| Some((part.as_column()?, &part.ty))) {
            let profile = self.profile(id)?;
            let (stored, (origin, _)) = (profile.stored.as_ref()?, profile.origin?);
            let count = stored.column().sample.len();
            // Long values are sampled cut short, which leaves no valid JSON.
            let is_usable = count > 0 && !matches!(ty, Type::Json | Type::Jsonb);
            let this = ((origin, Arc::as_ptr(&stored.table), count), count as f64 >= stored.rows);
            if !is_usable || *source.get_or_insert(this) != this {
                return None;
            }
            if !ids.contains(&id) {
                ids.push(id);
                columns
                    .push(profile.sampled.get_or_init(|| rows::column(ty, &stored.column().sample)).clone());
            }
        }
        let (origin @ (.., count), complete) = source?;
        let session = Detached { settings: &Settings::default(), parameters: &[] };
        let program = Program::new(exprs.iter().copied(), &ids, &session).ok()?;
        let columns = program.columns(&Batch::new(columns, count)).now_or_never()?.ok()?;
        Some(Evaluated { origin, columns, complete })
    }

    /// How many combinations of values the expressions have, if the sample has seen most of them.
    pub(super) fn sampled_distinct(&self, exprs: &[&Expr]) -> Option<f64> {
        let Evaluated { columns, complete, .. } = self.evaluate(exprs)?;
        let each =
            columns.iter().zip(exprs).map(|(values, expr)| hash::column(&column::flatten(values), &expr.ty));
        let hashes = each
            .reduce(|a, b| a.iter().zip(b).map(|(a, b)| a.rotate_left(21).wrapping_mul(31) ^ b).collect())?;
        count_values(hashes, complete)
    }
}

/// How many values there are, if a sample with these hashes has seen most of them.
/// The unseen are estimated as in Chao, "Nonparametric Estimation of the Number of Classes" (1984).
pub(super) fn count_values(mut hashes: Vec<u64>, complete: bool) -> Option<f64> {
    hashes.sort_unstable();
    let seen = |times: Option<usize>| {
        hashes.chunk_by(u64::eq).filter(|run| times.is_none_or(|times| run.len() == times)).count() as f64
    };
    let (once, twice) = (seen(Some(1)), seen(Some(2)));
    let unseen = if complete { 0.0 } else { once * once / (2.0 * (twice + 1.0)) };
    (complete || once <= 0.2 * hashes.len() as f64).then(|| seen(None) + unseen)
}
