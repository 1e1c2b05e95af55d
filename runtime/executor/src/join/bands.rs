//! Narrows a probe row's candidates by the inequalities of a join, so that it need not meet every row of its key.
//!
//! The build rows of each key are sorted by one bounded expression. For `build >= probe`, no row can match before
//! the running maximum reaches the probe's value; for `build <= probe`, none after the running minimum from the end
//! has passed it. That serves a band around a value and a lookup among intervals alike. The join still tests each pair.

use std::ops::Range;

use arrow_array::types::{Int32Type, Int64Type};
use damson_expr::eval::Program;
use damson_expr::{Comparison, Expr, ExprKind};
use damson_plan::sliced::Node;
use damson_types::{Batch, Result, Type, column, simd};

use super::{Joiner, is_of};
use crate::paced::STEP_ROWS;
use crate::sort::{SortColumn, order, ordinals};

pub struct Band<'a> {
    probe: Program<'a>,
    ty: Type,
    /// Whether build values must be at least the probe's, not at most.
    is_floor: bool,
    /// By place among the sorted rows. It never falls within a key.
    envelope: Vec<i64>,
}

/// A term that compares an expression of the probe side with one of the build side.
struct Bound {
    probe: Expr,
    build: Expr,
    is_floor: bool,
}

impl Bound {
    fn of(term: Expr, [probe, build]: [&Node; 2]) -> Option<Bound> {
        let is_less = match term.kind {
            ExprKind::Compare(Comparison::Less | Comparison::LessOrEqual) => true,
            ExprKind::Compare(Comparison::Greater | Comparison::GreaterOrEqual) => false,
            _ => return None,
        };
        let [left, right] = <[Expr; 2]>::try_from(term.args).ok()?;
        if ordered_as(&left.ty) != ordered_as(&right.ty) {
            None
        } else if is_of(&left, probe) && is_of(&right, build) {
            Some(Bound { probe: left, build: right, is_floor: is_less })
        } else {
            (is_of(&left, build) && is_of(&right, probe)).then_some(Bound {
                probe: right,
                build: left,
                is_floor: !is_less,
            })
        }
    }
}

/// A type that gives the same ordinals to equal values of all the types that map to it.
fn ordered_as(ty: &Type) -> Type {
    match ty {
        Type::Int2 | Type::Int4 => Type::Int8,
        Type::Varchar(_) => Type::Text,
        _ => ty.bare(),
    }
}

/// The ordinal for a NULL build value that keeps it out of every band.
fn beyond(is_floor: bool) -> i64 {
    if is_floor { i64::MIN } else { i64::MAX }
}

/// Sorts the `rows` of each key, which `starts` divides, if the join has bounds to search them by.
pub(super) async fn sort<'a>(
    join: &'a Joiner<'a>,
    build: &Batch,
    starts: &[u32],
    rows: &mut Vec<u32>,
) -> Result<Vec<Band<'a>>> {
    let (context, mut bands) = (join.context, vec![]);
    let terms = join.plan.residual.clone().map_or(vec![], Expr::into_conjuncts);
    for bound in terms.into_iter().filter_map(|term| Bound::of(term, join.inputs)) {
        let ty = ordered_as(&bound.build.ty);
        let program = context.program([&bound.build], join.inputs[1])?;
        let Some(values) = build_ordinals(join, &program, build, &ty, beyond(bound.is_floor)).await else {
            continue;
        };
        if bands.is_empty() {
            *rows = sorted(join, &values, starts, rows).await;
        }
        let mut envelope = context.generate(rows.len(), |place| values[rows[place] as usize]).await;
        for key in starts.windows(2) {
            let (run, mut extreme) =
                (envelope[key[0] as usize..key[1] as usize].iter_mut(), beyond(bound.is_floor));
            match bound.is_floor {
                true => run.for_each(|value| [*value, extreme] = [extreme.max(*value); 2]),
                false => run.rev().for_each(|value| [*value, extreme] = [extreme.min(*value); 2]),
            }
        }
        bands.push(Band {
            probe: context.program([&bound.probe], join.inputs[0])?,
            ty,
            is_floor: bound.is_floor,
            envelope,
        });
    }
    Ok(bands)
}

/// `None` if the expression fails, perhaps for a row that no pair would have brought to it.
async fn build_ordinals(
    join: &Joiner<'_>,
    program: &Program<'_>,
    build: &Batch,
    ty: &Type,
    null: i64,
) -> Option<Vec<i64>> {
    let mut values = Vec::with_capacity(build.rows);
    for chunk in build.chunks(STEP_ROWS) {
        values.extend(ordinals(&program.columns(&chunk).await.ok()?[0], ty, null));
        join.context.pause().await;
    }
    Some(values)
}

async fn sorted(join: &Joiner<'_>, values: &[i64], starts: &[u32], rows: &[u32]) -> Vec<u32> {
    let context = join.context;
    let keys = starts
        .windows(2)
        .zip(0..)
        .flat_map(|(key, number)| std::iter::repeat_n(number, (key[1] - key[0]) as usize));
    let columns = [
        column::primitive::<Int32Type>(keys.collect::<Vec<i32>>(), None),
        column::primitive::<Int64Type>(
            context.generate(rows.len(), |place| values[rows[place] as usize]).await,
            None,
        ),
    ];
    let places = order(context, &columns.map(SortColumn::ascending), rows.len()).await;
    context.generate(rows.len(), |place| rows[places[place] as usize]).await
}

impl Band<'_> {
    /// Narrows each probe row's stretch of the sorted rows. If its expression fails, the test of pairs decides.
    pub async fn narrow(&self, batch: &Batch, stretches: &mut [Range<u32>]) {
        let Ok(values) = self.probe.columns(batch).await else { return };
        let values = ordinals(&values[0], &self.ty, !beyond(self.is_floor));
        simd::run(|| {
            for (stretch, value) in stretches.iter_mut().zip(values) {
                let envelope = &self.envelope[stretch.start as usize..stretch.end as usize];
                match self.is_floor {
                    true => stretch.start += envelope.partition_point(|other| *other < value) as u32,
                    false => {
                        stretch.end = stretch.start + envelope.partition_point(|other| *other <= value) as u32
                    }
                }
            }
        });
    }
}
