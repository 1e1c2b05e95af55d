//! Variance, covariance and regression.
//!
//! Floats use the updates of Youngs and Cramer, and merge by the formulas of Chan, Golub and LeVeque.
//! Integers and numerics sum their squares exactly.

use arrow_array::cast::AsArray;
use arrow_buffer::NullBuffer;
use damson_types::numeric::{self, Reader, quotient_scale};
use damson_types::view_builder::ViewBuilder;
use damson_types::{ArrayRef, ColumnBuilder, Numeric, Result, Type, Value, column, simd};

use super::Parts;
use crate::Arithmetic::{Divide, Multiply, Subtract};
use crate::aggregate::sum::ExactSum;
use crate::aggregate::{Accumulator, AggregateCall, Groups, for_each_valid};
use crate::errors::float_out_of_range;
use crate::function::numeric_math::square_root;
use crate::function::{Row, floats, internal};
use crate::{Expr, Settings};

/// The sums of the values, and of the products of their distances from their means.
#[derive(Clone, Copy, Default)]
struct Moments {
    count: f64,
    x: f64,
    y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Moments {
    fn read(bytes: &[u8]) -> Moments {
        let field =
            |place: usize| bytes.as_chunks().0.get(place).map_or(0.0, |field| f64::from_le_bytes(*field));
        Moments { count: field(0), x: field(1), y: field(2), xx: field(3), yy: field(4), xy: field(5) }
    }

    fn write(&self, out: &mut Vec<u8>) {
        [self.count, self.x, self.y, self.xx, self.yy, self.xy]
            .iter()
            .for_each(|field| out.extend(field.to_le_bytes()));
    }

    #[inline(always)]
    fn add(&mut self, x: f64, y: f64) {
        let before = self.count;
        (self.count, self.x, self.y) = (before + 1.0, self.x + x, self.y + y);
        // For a first value the distances are zero, or NaN if it is not finite.
        let (dx, dy, weight) =
            (x * self.count - self.x, y * self.count - self.y, 1.0 / (self.count * before).max(1.0));
        (self.xx, self.yy, self.xy) =
            (self.xx + dx * dx * weight, self.yy + dy * dy * weight, self.xy + dx * dy * weight);
    }

    fn merge(&mut self, other: Moments) {
        if self.count == 0.0 {
            *self = other;
        } else if other.count > 0.0 {
            let (dx, dy) =
                (self.x / self.count - other.x / other.count, self.y / self.count - other.y / other.count);
            let weight = self.count * other.count / (self.count + other.count);
            (self.count, self.x, self.y) = (self.count + other.count, self.x + other.x, self.y + other.y);
            self.xx += other.xx + dx * dx * weight;
            self.yy += other.yy + dy * dy * weight;
            self.xy += other.xy + dx * dy * weight;
        }
    }
}

struct MomentStates {
    merges: bool,
    states: Vec<Moments>,
}

pub fn accumulator(merges: bool) -> Box<dyn Accumulator> {
    Box::new(MomentStates { merges, states: vec![] })
}

impl Accumulator for MomentStates {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.states.resize(group_count, Moments::default());
        // The arguments are (y, x), or one that serves as both.
        let (states, y, x) = (self.states.as_mut_slice(), &args[0], &args[args.len() - 1]);
        if self.merges {
            for_each_valid(groups, x.nulls(), |row, group| {
                states[group].merge(Moments::read(x.as_binary_view().value(row)))
            });
        } else {
            let (nulls, x, y) = (NullBuffer::union(x.nulls(), y.nulls()), floats(x), floats(y));
            for_each_valid(groups, nulls.as_ref(), |row, group| states[group].add(x[row], y[row]));
        }
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        self.states.resize(group_count, Moments::default());
        let mut views = ViewBuilder::with_capacity(group_count);
        self.states.iter().for_each(|state| views.write(|out| state.write(out)));
        Ok(views.take_bytes(None))
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.states.as_slice())
    }
}

pub(super) fn statistic(parts: &mut Parts) -> Expr {
    internal(
        "float_statistic",
        vec![Expr::text(parts.whole.name()), parts.named("moments", Type::Bytea)],
        Type::Float8,
    )
}

pub fn finish(r: &Row) -> Result<f64> {
    let Moments { count, x, y, xx, yy, xy } = Moments::read(r.bytes(1));
    if xx.is_infinite() || yy.is_infinite() {
        return Err(float_out_of_range("overflow"));
    }
    let sample = |sum: f64| (count > 1.0).then(|| sum / (count - 1.0));
    r.or_null(match r.text(0) {
        "regr_count" => Some(count),
        _ if count == 0.0 => None,
        "var_pop" => Some(xx / count),
        "stddev_pop" => Some((xx / count).sqrt()),
        "var_samp" | "variance" => sample(xx),
        "stddev_samp" | "stddev" => sample(xx).map(f64::sqrt),
        "covar_pop" => Some(xy / count),
        "covar_samp" => sample(xy),
        "regr_avgx" => Some(x / count),
        "regr_avgy" => Some(y / count),
        "regr_sxx" => Some(xx),
        "regr_syy" => Some(yy),
        "regr_sxy" => Some(xy),
        _ if xx == 0.0 => None,
        "regr_slope" => Some(xy / xx),
        "regr_intercept" => Some((y - x * xy / xx) / count),
        "regr_r2" => Some(if yy == 0.0 { 1.0 } else { xy * xy / (xx * yy) }),
        _ => (yy != 0.0).then(|| xy / (xx * yy).sqrt()),
    })
}

/// Not `sum(x * x)`, which `DISTINCT` would get wrong.
struct SumOfSquares(ExactSum);

pub fn sum_of_squares(call: &AggregateCall, _: &Settings) -> Box<dyn Accumulator> {
    Box::new(SumOfSquares(ExactSum::new(&call.ty, false)))
}

impl Accumulator for SumOfSquares {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        let (values, nulls) = (&args[0], args[0].nulls().cloned());
        let scale =
            if let arrow_schema::DataType::Decimal64(_, scale) = values.data_type() { 2 * *scale } else { 0 };
        let squares = match column::integers(values) {
            Some(digits)
                if scale <= 18 && digits.iter().fold(0, |bits, x| bits | x.unsigned_abs()) < 1 << 31 =>
            {
                column::decimal64(simd::map(&digits, |x| x * x), scale, nulls)
            }
            Some(digits) => {
                column::decimal128(simd::map(&digits, |x| i128::from(x) * i128::from(x)), scale, nulls)
            }
            None => {
                let numbers =
                    (0..values.len()).map(|row| values.is_valid(row).then(|| Reader::new(values).get(row)));
                numeric::column(
                    &numbers
                        .map(|x| x.map(|x| x.apply(Multiply, &x)).transpose())
                        .collect::<Result<Vec<_>>>()?,
                )
            }
        };
        self.0.update(&[squares], groups, group_count)
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        self.0.finish(group_count)
    }

    fn memory_bytes(&self) -> usize {
        self.0.memory_bytes()
    }
}

pub(super) fn exact_spread(parts: &mut Parts) -> Expr {
    let ty = Type::Numeric(None);
    let args = vec![
        Expr::text(parts.whole.name()),
        parts.count(),
        parts.sum(),
        parts.named("sum_of_squares", ty.clone()),
    ];
    internal("exact_spread", args, ty)
}

pub fn finish_exact(r: &Row, out: &mut ColumnBuilder) -> Result<()> {
    let (name, count, sum) = (r.text(0), Numeric::from(r.int(1)), r.numeric(2));
    let freedom = Numeric::from(r.int(1) - i64::from(!name.ends_with("_pop")));
    let top = count.apply(Multiply, &r.numeric(3))?.apply(Subtract, &sum.apply(Multiply, &sum)?)?;
    let bottom = count.apply(Multiply, &freedom)?;
    out.push(&match top.signum() {
        _ if freedom.is_zero() => Value::Null,
        ..=0 => Value::Numeric(Numeric::ZERO),
        _ if name.starts_with("var") => Value::Numeric(top.apply(Divide, &bottom)?),
        _ => Value::Numeric(square_root(&top.apply(Divide, &bottom)?, quotient_scale(&top, &bottom))?),
    });
    Ok(())
}
