//! A scan's conditions, each in the form that tests a row group fastest, and the order to try them in.

use std::rc::Rc;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use damson_expr::eval::Program;
use damson_expr::{Comparison, Expr, ExprKind, Volatility};
use damson_types::column::BATCH_ROWS;
use damson_types::ids::ColumnId;
use damson_types::scan::{Block, Codes, Rows};
use damson_types::{Batch, Layout, Result, Value, column};

use super::selection::{Selection, ranges};
use super::{Fields, Group, encoded};
use crate::context::Context;
use crate::key_filter::{KeyFilter, KeySet, Members, PassRate, is_filterable};

pub struct Predicate<'a> {
    test: Test<'a>,
    /// Roughly, nanoseconds for a row. Infinite if it may fail: those run last, in the order written.
    cost: f64,
    rate: PassRate,
}

enum Test<'a> {
    /// An integer column is within inclusive bounds.
    Range {
        field: usize,
        bounds: (i64, i64),
    },
    Keys {
        field: usize,
        set: Rc<KeySet>,
    },
    General {
        fields: Vec<usize>,
        program: Program<'a>,
        pure: bool,
    },
}

pub async fn compile<'a>(
    context: &'a Context<'_>,
    fields: &Fields<'_>,
    conjuncts: &[Expr],
    filters: &[KeyFilter],
) -> Result<Vec<Predicate<'a>>> {
    let mut predicates: Vec<Predicate> = vec![];
    let new = |test, cost| Predicate { test, cost, rate: PassRate::default() };
    for conjunct in conjuncts {
        let Some((column, (low, high))) = as_range(context, conjunct).await else {
            let cost = if context.reads_failure(conjunct) { f64::INFINITY } else { cost(conjunct) };
            predicates.push(new(general(context, fields, conjunct)?, cost));
            continue;
        };
        let field = fields.position(column)?;
        let earlier = predicates.iter_mut().find_map(|predicate| match &mut predicate.test {
            Test::Range { field: same, bounds } if *same == field => Some(bounds),
            _ => None,
        });
        match earlier {
            Some(bounds) => *bounds = (bounds.0.max(low), bounds.1.min(high)),
            None => predicates.push(new(Test::Range { field, bounds: (low, high) }, 0.05)),
        }
    }
    for filter in
        filters.iter().filter(|filter| filter.set.listed.as_ref().is_none_or(|(_, ty)| is_filterable(ty)))
    {
        let cost = match filter.set.members {
            Members::WholeRange => 0.05,
            Members::Bitmap(_) => 0.4,
            Members::Bloom(_) => 1.0,
        };
        predicates
            .push(new(Test::Keys { field: fields.position(filter.column)?, set: filter.set.clone() }, cost));
    }
    Ok(predicates)
}

fn general<'a>(context: &'a Context<'_>, fields: &Fields, conjunct: &Expr) -> Result<Test<'a>> {
    let columns = conjunct.distinct_columns();
    Ok(Test::General {
        fields: columns.iter().map(|id| fields.position(*id)).collect::<Result<_>>()?,
        program: context.program_over([conjunct], &columns)?,
        pure: is_pure(conjunct),
    })
}

pub fn is_pure(expr: &Expr) -> bool {
    expr.volatility() != Volatility::Volatile
        && !expr.walk().any(|part| matches!(part.kind, ExprKind::SessionCall(_)))
}

fn cost(conjunct: &Expr) -> f64 {
    let own = |part: &Expr| match part.kind {
        _ if part.columns().next().is_none() && is_pure(part) => 0.0,
        ExprKind::Column(_) if part.ty.layout() == Layout::Text => 0.3,
        ExprKind::Like { .. } => 3.0,
        ExprKind::Column(_) | ExprKind::Compare(_) | ExprKind::InList | ExprKind::IsNull => 0.15,
        ExprKind::And | ExprKind::Or | ExprKind::Not => 0.05,
        _ => f64::INFINITY,
    };
    conjunct.walk().map(own).sum()
}

/// The bounds that a comparison with a constant sets on an integer or `Decimal` column.
async fn as_range(context: &Context<'_>, conjunct: &Expr) -> Option<(ColumnId, (i64, i64))> {
    let (ExprKind::Compare(comparison), [left, right]) = (&conjunct.kind, conjunct.args.as_slice()) else {
        return None;
    };
    let (column, comparison, other) = match left.as_column() {
        Some(_) => (left, *comparison, right),
        None => (right, comparison.mirrored(), left),
    };
    let id = column
        .as_column()
        .filter(|_| is_filterable(&column.ty) && other.columns().next().is_none() && is_pure(other))?;
    // The nearest representable values at or below, and at or above, the constant.
    let (floor, ceiling) = match (context.value(other).await.ok()?, column.ty.layout()) {
        (Value::Int(value), _) => (i128::from(value), i128::from(value)),
        (Value::Numeric(value), Layout::Decimal(scale)) => {
            let (digits, own_scale) = value.to_scaled()?;
            let power = |exponent: i16| 10i128.checked_pow(exponent.max(0) as u32);
            let (digits, divisor) = (
                digits.checked_mul(power(i16::from(scale) - own_scale)?)?,
                power(own_scale - i16::from(scale))?,
            );
            (digits.div_euclid(divisor), digits.div_euclid(divisor) + i128::from(digits % divisor != 0))
        }
        _ => return None,
    };
    let (low, high) = match comparison {
        Comparison::Equal => (ceiling, floor),
        Comparison::Less => (i128::MIN, ceiling.checked_sub(1)?),
        Comparison::LessOrEqual => (i128::MIN, floor),
        Comparison::Greater => (floor.checked_add(1)?, i128::MAX),
        Comparison::GreaterOrEqual => (ceiling, i128::MAX),
        Comparison::NotEqual | Comparison::Same => return None,
    };
    let bounds =
        i64::try_from(low.max(i64::MIN.into())).ok().zip(i64::try_from(high.min(i64::MAX.into())).ok());
    Some((id, bounds.unwrap_or((0, -1))))
}

/// Puts first the tests that remove the most rows for their cost.
pub fn reorder(predicates: &mut [Predicate]) {
    let rank = |predicate: &Predicate| predicate.cost / (1.001 - predicate.rate.fraction().unwrap_or(0.0));
    predicates.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
}

impl Predicate<'_> {
    /// The field and the bounds that its values must be in, if NULL cannot pass.
    fn bounds(&self) -> Option<(usize, (i64, i64))> {
        match &self.test {
            Test::Range { field, bounds } => Some((*field, *bounds)),
            Test::Keys { field, set } if !set.has_null.get() => Some((*field, set.range.get())),
            _ => None,
        }
    }

    /// Whether the zone map shows that no row passes.
    pub fn excludes(&self, group: &Group) -> bool {
        self.bounds().is_some_and(|(field, (low, high))| {
            low > high || group.range(field).is_some_and(|(least, greatest)| greatest < low || high < least)
        })
    }

    pub async fn apply(&mut self, group: &Group<'_>, selection: &mut Selection) -> Result<()> {
        let before = selection.count();
        match &self.test {
            Test::Range { field, bounds: bounds @ (low, high) } => {
                let block = group.block(*field).await?;
                if group.range(*field).is_none_or(|(least, greatest)| least < *low || *high < greatest) {
                    encoded::keep_range(selection, &block, *bounds);
                }
                encoded::keep_valid(selection, &block);
            }
            Test::Keys { set, .. } if !set.is_worth_trying(&mut self.rate) => return Ok(()),
            Test::Keys { field, set } => {
                let block = group.block(*field).await?;
                if !set.has_null.get() || block.nulls().is_none() {
                    encoded::keep_members(selection, &block, set);
                    encoded::keep_valid(selection, &block);
                }
            }
            Test::General { fields, program, pure } => {
                keep_true(group, fields, program, *pure, selection).await?
            }
        }
        self.rate.record(before, selection.count());
        Ok(())
    }
}

async fn keep_true(
    group: &Group<'_>,
    fields: &[usize],
    program: &Program<'_>,
    pure: bool,
    selection: &mut Selection,
) -> Result<()> {
    // The first two ways also test values that are not selected. If one of those fails, the last way decides.
    if let ([field], true) = (fields, pure)
        && keep_by_domain(group, *field, program, selection).await?
    {
        return Ok(());
    }
    let is_cheap = fields.iter().all(|&field| is_filterable(group.ty(field)));
    if pure
        && is_cheap
        && selection.is_denser_than(5)
        && let Ok(answers) = answer(group, fields, program, ranges(group.rows(), BATCH_ROWS)).await
    {
        selection.keep_mask(&answers);
        return Ok(());
    }
    let answers = answer(group, fields, program, selection.chunks(BATCH_ROWS)).await?;
    selection.keep_answered(&answers);
    Ok(())
}

async fn answer(
    group: &Group<'_>,
    fields: &[usize],
    program: &Program<'_>,
    chunks: Vec<Rows<'_>>,
) -> Result<BooleanBuffer> {
    let blocks = group.blocks(fields).await?;
    let mut answers = BooleanBufferBuilder::new(chunks.iter().map(|rows| rows.count()).sum());
    for rows in chunks {
        answers.append_buffer(&program.true_rows(&group.read(fields, &blocks, rows)).await?);
        group.context.pause().await;
    }
    Ok(answers.finish())
}

/// Tests each value that a block can hold, instead of each row. Says whether that was possible and worth it.
async fn keep_by_domain(
    group: &Group<'_>,
    field: usize,
    program: &Program<'_>,
    selection: &mut Selection,
) -> Result<bool> {
    let (block, ty) = (group.block(field).await?, group.ty(field));
    let (codes, domain) = match (&*block, group.range(field)) {
        (Block::Dictionary { codes, values, .. }, _) if values.len() <= selection.count() => {
            (codes, values.clone())
        }
        (Block::Narrow { base, codes: codes @ (Codes::U8(_) | Codes::U16(_)), .. }, Some((_, greatest)))
            if greatest.abs_diff(*base) < selection.count() as u64 / 8 && *base <= greatest =>
        {
            (codes, column::from_integers(ty, (*base..=greatest).collect(), None))
        }
        _ => return Ok(false),
    };
    let rows = domain.len();
    let Ok(wanted) = program.true_rows(&Batch::new(vec![domain], rows)).await else { return Ok(false) };
    if block.nulls().is_some() {
        let null_passes = program.true_rows(&Batch::new(vec![column::nulls(ty, 1)], 1)).await;
        if !null_passes.is_ok_and(|passes| !passes.value(0)) {
            return Ok(false);
        }
    }
    encoded::keep_codes(selection, codes, &wanted);
    encoded::keep_valid(selection, &block);
    Ok(true)
}
