//! `generate_series`, whose rows are made only as they are read.

use std::cmp::Ordering;
use std::collections::VecDeque;

use damson_types::builder::integer_column;
use damson_types::column::BATCH_ROWS;
use damson_types::{Numeric, Result, Type, Value, Zone, key, rows};

use super::{Expansion, Expansions};
use crate::Arithmetic;
use crate::errors::bad_argument;
use crate::function::time::arithmetic::add;
use crate::function::{Call, Row};

/// What `start` makes of each row of arguments without NULLs, and that row's number.
fn starts<T>(call: &Call, start: fn(&Row) -> Result<T>) -> Result<VecDeque<(u32, T)>> {
    let (mut row, mut all) = (Row::new(call)?, VecDeque::new());
    for position in 0..call.rows {
        row.position = position;
        if !(0..row.count()).any(|arg| row.is_null(arg)) {
            all.push_back((position as u32, start(&row)?));
        }
    }
    Ok(all)
}

fn zero_step<T>() -> Result<T> {
    bad_argument("step size cannot equal zero")
}

struct Integers {
    next: i64,
    step: i64,
    remaining: u128,
}

pub fn integers(call: &Call) -> Result<Expansions> {
    let layout = call.result.layout();
    let mut pending =
        starts(call, |r| match (r.int(0), i128::from(r.int(1)) - i128::from(r.int(0)), r.int_or(2, 1)) {
            (_, _, 0) => zero_step(),
            (next, span, step) if span != 0 && (span < 0) != (step < 0) => {
                Ok(Integers { next, step, remaining: 0 })
            }
            (next, span, step) => {
                Ok(Integers { next, step, remaining: (span / i128::from(step)) as u128 + 1 })
            }
        })?;
    Ok(Box::new(std::iter::from_fn(move || {
        let (mut values, mut input_rows) = (Vec::new(), Vec::new());
        while let Some((row, series)) = pending.front_mut().filter(|_| values.len() < BATCH_ROWS) {
            let (first, step, count) =
                (series.next, series.step, series.remaining.min((BATCH_ROWS - values.len()) as u128));
            let nth = move |place: i64| first.wrapping_add(place.wrapping_mul(step));
            values.extend((0..count as i64).map(nth));
            input_rows.resize(values.len(), *row);
            (series.next, series.remaining) = (nth(count as i64), series.remaining - count);
            if series.remaining == 0 {
                pending.pop_front();
            }
        }
        (!values.is_empty())
            .then(|| Ok(Expansion { input_rows, columns: vec![integer_column(values, layout, None)] }))
    })))
}

struct Values {
    next: Value,
    stop: Value,
    step: Value,
    /// How a value beyond the end compares with `stop`.
    beyond: Ordering,
}

fn start_values(r: &Row) -> Result<Values> {
    let step = if r.count() > 2 { r.value(2) } else { Value::Numeric(Numeric::ONE) };
    let (next, stop) = (r.value(0), r.value(1));
    for (what, value) in [("start value", &next), ("stop value", &stop), ("step size", &step)] {
        match value {
            Value::Numeric(number) if !number.is_finite() => {
                return bad_argument(format!(
                    "{what} cannot be {}",
                    if number.is_nan() { "NaN" } else { "infinity" }
                ));
            }
            _ => {}
        }
    }
    let beyond = match &step {
        Value::Interval(span) => span.span().cmp(&0),
        Value::Numeric(number) => number.signum().cmp(&0),
        _ => Ordering::Equal,
    };
    if beyond.is_eq() { zero_step() } else { Ok(Values { next, stop, step, beyond }) }
}

impl Values {
    fn advance(&mut self, ty: &Type, zone: Option<&Zone>) -> Result<Option<Value>> {
        if key::compare(&self.next, &self.stop, ty) == self.beyond {
            return Ok(None);
        }
        let after = match (&self.next, &self.step) {
            (Value::Int(timestamp), Value::Interval(step)) => Value::Int(add(*timestamp, *step, zone)?),
            (Value::Numeric(number), Value::Numeric(step)) => {
                Value::Numeric(number.apply(Arithmetic::Add, step)?)
            }
            _ => return Ok(None),
        };
        Ok(Some(std::mem::replace(&mut self.next, after)))
    }
}

/// A series of numerics or timestamps.
pub fn values(call: &Call) -> Result<Expansions> {
    let (mut pending, ty) = (starts(call, start_values)?, call.result.clone());
    let zone = Some(call.settings.context()?.zone).filter(|_| matches!(ty, Type::TimestampTz(_)));
    let mut next_batch = move || {
        let (mut values, mut input_rows) = (Vec::new(), Vec::new());
        while let Some((row, series)) = pending.front_mut().filter(|_| values.len() < BATCH_ROWS) {
            if let Some(value) = series.advance(&ty, zone.as_ref())? {
                values.push(value);
                input_rows.push(*row);
            } else {
                pending.pop_front();
            }
        }
        Ok((!values.is_empty()).then(|| Expansion { input_rows, columns: vec![rows::column(&ty, &values)] }))
    };
    Ok(Box::new(std::iter::from_fn(move || next_batch().transpose())))
}
