//! Evaluates plain conditions on a table's sample.

use std::cmp::Ordering;

use damson_expr::{Comparison, Expr, ExprKind};
use damson_types::ids::ColumnId;
use damson_types::{Type, Value, key};

use super::Estimator;

/// A longer `IN` list is estimated from its length.
const MAX_LIST: usize = 32;

/// Which sampled rows of one scan meet some conditions.
pub struct Sample {
    pub origin: ColumnId,
    hits: Vec<bool>,
    /// Whether the sample is the whole table.
    complete: bool,
}

impl Sample {
    /// `None` unless all the terms are plain, and read one table.
    pub fn of(estimator: &Estimator, terms: &[&Expr]) -> Option<Sample> {
        let profile = estimator.profile(terms[0].columns().next()?)?;
        let (stored, (origin, _)) = (profile.stored.as_ref()?, profile.origin?);
        let rows = stored.table.sample_rows();
        let mut sample = Sample { origin, hits: vec![true; rows], complete: rows as f64 >= stored.rows };
        let evaluator = Evaluator { estimator, origin, rows };
        for term in terms {
            sample.hits.iter_mut().zip(evaluator.hits(term, true)?).for_each(|(hit, also)| *hit &= also);
        }
        (rows > 0).then_some(sample)
    }

    pub fn intersect(&mut self, other: &Sample) {
        self.hits.iter_mut().zip(&other.hits).for_each(|(hit, also)| *hit &= also);
    }

    /// With fewer than `trusted` hits, it is `guess`, as far as the sample allows that.
    pub fn share(&self, trusted: usize, guess: impl FnOnce() -> f64) -> f64 {
        let (hits, rows) = (self.hits.iter().filter(|hit| **hit).count(), self.hits.len() as f64);
        let seen = hits as f64;
        if self.complete || hits >= trusted {
            return seen.max(0.5) / rows;
        }
        let error = 2.0 * seen.sqrt();
        guess().clamp((seen - error).max(0.0) / rows, (seen + error + 1.0) / rows)
    }
}

struct Evaluator<'a> {
    estimator: &'a Estimator,
    origin: ColumnId,
    rows: usize,
}

impl Evaluator<'_> {
    fn values(&self, expr: &Expr) -> Option<&[Value]> {
        let profile = self.estimator.profile(expr.as_column()?)?;
        let values = &profile.stored.as_ref()?.column().sample;
        (profile.origin?.0 == self.origin && values.len() == self.rows).then_some(values)
    }

    /// The rows in which the condition is `wanted`, and so not NULL.
    fn hits(&self, condition: &Expr, wanted: bool) -> Option<Vec<bool>> {
        let args = &condition.args;
        let each = |column: &Expr, test: &dyn Fn(usize, &Value) -> bool| -> Option<Vec<bool>> {
            let values = self.values(column)?.iter().enumerate();
            Some(values.map(|(row, value)| !value.is_null() && test(row, value) == wanted).collect())
        };
        match condition.kind {
            ExprKind::Column(_) => each(condition, &|_, value| *value == Value::Bool(true)),
            ExprKind::Not => self.hits(&args[0], !wanted),
            ExprKind::IsNull => {
                Some(self.values(&args[0])?.iter().map(|value| value.is_null() == wanted).collect())
            }
            ExprKind::And | ExprKind::Or if args.len() <= MAX_LIST => {
                let needs_all = (condition.kind == ExprKind::And) == wanted;
                args.iter().try_fold(vec![needs_all; self.rows], |so_far, term| {
                    let pairs = so_far.into_iter().zip(self.hits(term, wanted)?);
                    Some(pairs.map(|(a, b)| if needs_all { a && b } else { a || b }).collect())
                })
            }
            ExprKind::Compare(comparison) => {
                let holds = |left: &Value, right: &Value| compares(left, comparison, right, &args[0].ty);
                match args[1].as_constant() {
                    Some(constant) => each(&args[0], &|_, value| holds(value, constant)),
                    None => self
                        .values(&args[1])
                        .and_then(|others| each(&args[0], &|row, value| holds(value, &others[row]))),
                }
            }
            ExprKind::InList if args.len() <= MAX_LIST => {
                let list: Vec<&Value> = args[1..].iter().map(Expr::as_constant).collect::<Option<_>>()?;
                each(&args[0], &|_, value| {
                    list.iter().any(|item| compares(value, Comparison::Equal, item, &args[0].ty))
                })
            }
            ExprKind::Like { ignore_case: false } => {
                let Value::Text(pattern) = args[1].as_constant()? else { return None };
                let parts: Vec<&str> =
                    (!pattern.contains(['_', '\\'])).then(|| pattern.split('%').collect())?;
                each(&args[0], &|_, value| matches!(value, Value::Text(text) if is_like(text, &parts)))
            }
            _ => None,
        }
    }
}

fn compares(left: &Value, comparison: Comparison, right: &Value, ty: &Type) -> bool {
    let order: Ordering = match (left, right) {
        (_, Value::Null) => return false,
        (Value::Int(left), Value::Int(right)) => left.cmp(right),
        (Value::Text(left), Value::Text(right)) => left.cmp(right),
        _ => key::compare(left, right, ty),
    };
    comparison.holds(order)
}

/// Whether the text is these parts with anything between them.
fn is_like(text: &str, parts: &[&str]) -> bool {
    let [first, middle @ .., last] = parts else { return parts == [text] };
    let rest = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    rest.and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}
