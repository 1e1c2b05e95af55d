//! Estimates of rows and of distinct values.
//!
//! Planning goes up the tree, so each column has one profile, which describes it at the point reached so far.

mod overlap;
mod sample;
mod selectivity;
mod skew;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use damson_expr::{Expr, ExprKind};
use damson_types::ids::ColumnId;
use damson_types::statistics::{ColumnStatistics, TableStatistics};
use damson_types::{ArrayRef, Layout, Type};
use foldhash::HashMap;

/// The distinct values assumed of a column of which nothing is known, if there are as many rows.
const UNKNOWN_DISTINCT: f64 = 200.0;

/// Below this, the number of groups changes no plan.
const MANY_GROUPS: f64 = 1_000.0;

#[derive(Default)]
pub struct Estimator {
    profiles: Vec<Profile>,
    /// The sampled rows of each scan that meet its conditions.
    passed: HashMap<ColumnId, BooleanBuffer>,
    /// Set if an estimate was a guess that the values of the parameters would have improved.
    pub guessed: Cell<bool>,
}

#[derive(Clone, Default)]
pub struct Profile {
    pub stored: Option<Stored>,
    /// Which scan or aggregate made the column, and the most rows of it that are left.
    pub origin: Option<(ColumnId, f64)>,
    /// Its least and greatest value, if it is stored as an integer.
    pub range: Option<(i64, i64)>,
    /// How many values the column is drawn from. Only conditions on the column itself lower it.
    domain: Cell<Option<f64>>,
    /// The most values that it can still have.
    limit: Option<f64>,
    /// The part of its stored values that conditions on it have let through.
    kept: Option<f64>,
    /// Whether its values are 1, 2 and so on, as ranks are.
    is_rank: bool,
    /// What computes it. Its domain is worked out only if asked for.
    definition: Option<Rc<Expr>>,
    /// The stored sample, as a column.
    sampled: OnceCell<ArrayRef>,
}

/// A column of a table with statistics.
#[derive(Clone)]
pub struct Stored {
    pub table: Arc<TableStatistics>,
    pub place: usize,
    /// The rows that the scan reads, which for a partitioned table are more than `table` describes.
    pub rows: f64,
    /// Of all those rows.
    pub range: Option<(i64, i64)>,
}

impl Stored {
    pub fn column(&self) -> &ColumnStatistics {
        &self.table.columns[self.place]
    }

    fn distinct(&self) -> f64 {
        let (column, described) = (self.column(), self.table.rows.max(1) as f64);
        let distinct =
            column.distinct.estimate().min(column.range.map_or(f64::MAX, span)).clamp(1.0, described);
        let growth = self.rows / described;
        // Other partitions have other values if this one's are mostly unique, or if they widen the range.
        let widening = self.range.zip(column.range).map_or(1.0, |(all, own)| span(all) / span(own));
        distinct * if distinct > 0.1 * described { growth } else { widening.min(growth) }
    }
}

fn span((low, high): (i64, i64)) -> f64 {
    high as f64 - low as f64 + 1.0
}

impl Profile {
    pub fn new(stored: Option<Stored>, origin: ColumnId, rows: f64) -> Profile {
        Profile {
            range: stored.as_ref().and_then(|stored| stored.range),
            stored,
            origin: Some((origin, rows)),
            ..Profile::default()
        }
    }

    pub fn rank(highest: f64) -> Profile {
        Profile { is_rank: true, ..Profile::default().with_domain(highest) }
    }

    pub fn with_range(self, range: Option<(i64, i64)>) -> Profile {
        Profile { range, ..self }
    }

    pub fn with_domain(self, domain: f64) -> Profile {
        Profile { domain: Cell::new(Some(domain)), ..self }
    }

    fn domain(&self, estimator: &Estimator) -> Option<f64> {
        if self.domain.get().is_none() {
            let computed = || crate::tree::deep(|| estimator.known_domain(self.definition.as_ref()?));
            self.domain.set(self.stored.as_ref().map(Stored::distinct).or_else(computed));
        }
        self.domain.get().map(|domain| (domain * self.kept.unwrap_or(1.0)).max(1.0))
    }
}

/// How many of `values` equally likely values turn up in `rows` draws.
pub fn drawn(values: f64, rows: f64) -> f64 {
    (-values * (-rows / values).exp_m1()).max(1.0)
}

/// The cost of copying a value, in units of one number.
pub fn width(ty: &Type) -> f64 {
    if matches!(ty.layout(), Layout::Text | Layout::Bytes) { 3.0 } else { 1.0 }
}

impl Estimator {
    pub fn profile(&self, id: ColumnId) -> Option<&Profile> {
        self.profiles.get(id.0 as usize)
    }

    fn profile_mut(&mut self, id: ColumnId) -> &mut Profile {
        let place = id.0 as usize;
        if place >= self.profiles.len() {
            self.profiles.resize(place + 1, Profile::default());
        }
        &mut self.profiles[place]
    }

    pub fn set(&mut self, id: ColumnId, profile: Profile) {
        *self.profile_mut(id) = profile;
    }

    /// Gives a computed column what is known of its expression.
    pub fn define(&mut self, id: ColumnId, expr: &Expr) {
        let profile = match expr.as_column() {
            Some(source) => self.profile(source).cloned().unwrap_or_default(),
            None => Profile { definition: Some(Rc::new(expr.clone())), ..Profile::default() },
        };
        self.set(id, profile);
    }

    fn known_domain(&self, expr: &Expr) -> Option<f64> {
        let of_args = |args: &[Expr]| args.iter().map(|arg| self.known_domain(arg)).product::<Option<f64>>();
        match &expr.kind {
            ExprKind::Column(id) => self.profile(*id)?.domain(self),
            _ if expr.own_volatility() == damson_expr::Volatility::Volatile => None,
            _ if expr.ty == Type::Bool && !expr.args.is_empty() => Some(2.0),
            ExprKind::Case => {
                let results = expr.args.iter().skip(1).step_by(2).chain(expr.args.last());
                results.map(|result| self.known_domain(result)).sum()
            }
            ExprKind::Arithmetic(operation) => match (operation, crate::scalar::as_integer(&expr.args[1])) {
                (damson_expr::Arithmetic::Remainder, Some(modulus)) => {
                    Some(of_args(&expr.args).unwrap_or(f64::MAX).min((modulus as f64).abs().max(1.0)))
                }
                (damson_expr::Arithmetic::Divide, _) if expr.ty.is_integer() => {
                    self.sampled_distinct(&[expr]).or_else(|| of_args(&expr.args))
                }
                _ => of_args(&expr.args),
            },
            // One that loses detail, such as from a timestamp to a date.
            ExprKind::Cast(_) if crate::scalar::hashed_part(expr) == expr => {
                self.sampled_distinct(&[expr]).or_else(|| of_args(&expr.args))
            }
            ExprKind::Call(_) => {
                self.sampled_distinct(&[expr]).or_else(|| Some(of_args(&expr.args)?.powf(0.9)))
            }
            _ => of_args(&expr.args),
        }
    }

    /// How many values a join key is drawn from. With nothing known, it is taken to be a key of its `rows`.
    pub fn domain(&self, expr: &Expr, rows: f64) -> f64 {
        self.known_domain(expr).unwrap_or(rows).max(1.0)
    }

    /// Like `domain`, but before any condition on the column.
    pub fn whole_domain(&self, expr: &Expr, rows: f64) -> f64 {
        let profile = crate::scalar::without_widening(expr).as_column().and_then(|id| self.profile(id));
        self.domain(expr, rows) / profile.and_then(|profile| profile.kept).unwrap_or(1.0).max(1e-9)
    }

    /// The most values that an expression can have at this point.
    pub fn values(&self, expr: &Expr, rows: f64) -> f64 {
        let profile = crate::scalar::without_widening(expr).as_column().and_then(|id| self.profile(id));
        let limit = profile.and_then(|profile| profile.limit).unwrap_or(f64::MAX);
        self.known_domain(expr).unwrap_or(UNKNOWN_DISTINCT.max(rows / 10.0)).min(limit).min(rows).max(1.0)
    }

    /// How many groups these keys make.
    pub fn groups<'a>(&self, keys: impl IntoIterator<Item = &'a Expr>, rows: f64) -> f64 {
        let mut origins = Vec::<(Option<(ColumnId, f64)>, Vec<&Expr>)>::new();
        for key in keys {
            let origin = key.as_column().and_then(|id| self.profile(id)?.origin);
            match origins
                .iter_mut()
                .find(|(other, _)| origin.is_some() && other.map(|(id, _)| id) == origin.map(|(id, _)| id))
            {
                Some((_, together)) => together.push(key),
                None => origins.push((origin, vec![key])),
            }
        }
        // Keys with one origin have no more combinations than it has rows, and fewer if they are correlated.
        let combinations = |(origin, keys): &(Option<(ColumnId, f64)>, Vec<&Expr>)| {
            let each = || keys.iter().map(|key| self.values(key, rows));
            let most = each().product::<f64>().min(origin.map_or(rows, |(_, rows)| rows));
            let may_be_seen =
                keys.len() > 1 && most > MANY_GROUPS && each().all(|values| values < MANY_GROUPS);
            may_be_seen.then(|| self.sampled_distinct(keys)).flatten().map_or(most, |seen| seen.min(most))
        };
        origins.iter().map(combinations).product::<f64>().clamp(1.0, rows.max(1.0))
    }

    pub fn limit_values(&mut self, id: ColumnId, most: f64) {
        let limit = &mut self.profile_mut(id).limit;
        *limit = Some(limit.map_or(most, |limit| limit.min(most)));
    }

    /// Notes that of a column's rows, `before` have become `after` by a choice that does not depend on it.
    pub fn thin(&mut self, id: ColumnId, before: f64, after: f64) {
        let profile = self.profile_mut(id);
        if let Some((_, rows)) = &mut profile.origin {
            *rows = rows.min(after);
        }
        if after < before {
            self.limit_values(id, after);
        }
    }

    /// The share of its table's rows that are left.
    pub fn kept_share(&self, id: ColumnId) -> f64 {
        let known =
            self.profile(id).and_then(|profile| Some((profile.origin?.1, profile.stored.as_ref()?.rows)));
        known.map_or(1.0, |(left, all)| left / all)
    }

    /// The rows of the table that a column comes from.
    pub fn table_rows(&self, expr: &Expr) -> Option<f64> {
        Some(self.stored(expr)?.rows)
    }

    /// The rows of the one scanned table that all these columns come from.
    pub fn common_table_rows<'a>(&self, mut exprs: impl Iterator<Item = &'a Expr>) -> Option<f64> {
        let origin = |expr| Some(self.profile(crate::scalar::without_widening(expr).as_column()?)?.origin?.0);
        let first = exprs.next()?;
        exprs.all(|other| origin(other) == origin(first)).then(|| self.table_rows(first))?
    }

    fn stored(&self, expr: &Expr) -> Option<&Stored> {
        self.profile(crate::scalar::without_widening(expr).as_column()?)?.stored.as_ref()
    }
}
