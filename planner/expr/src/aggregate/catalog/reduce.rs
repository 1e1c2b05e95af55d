//! Aggregates whose state is one value of their own type.

use arrow_array::cast::AsArray;
use arrow_array::types::IntervalMonthDayNanoType;
use damson_types::builder::integer_column;
use damson_types::{ArrayRef, Interval, Layout, Result, Type, Value, column, rows, simd};

use crate::Settings;
use crate::aggregate::{Accumulator, AggregateCall, Groups, for_each_valid};
use crate::function::time::arithmetic::combine;

struct Bits {
    operation: fn(i64, i64) -> i64,
    layout: Layout,
    states: Vec<Option<i64>>,
}

pub fn bits(call: &AggregateCall, operation: fn(i64, i64) -> i64) -> Box<dyn Accumulator> {
    Box::new(Bits { operation, layout: call.ty.layout(), states: vec![] })
}

impl Accumulator for Bits {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.states.resize(group_count, None);
        let values = column::integers(&args[0]).unwrap_or_default();
        for_each_valid(groups, args[0].nulls(), |row, group| {
            self.states[group] =
                Some(self.states[group].map_or(values[row], |state| (self.operation)(state, values[row])));
        });
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        self.states.resize(group_count, None);
        let valid = simd::test(&self.states, |state| state.is_some());
        Ok(integer_column(
            simd::map(&self.states, Option::unwrap_or_default),
            self.layout,
            Some(valid.into()),
        ))
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.states.as_slice())
    }
}

struct IntervalSum(Vec<Option<Interval>>);

pub fn interval_sum(_: &AggregateCall, _: &Settings) -> Box<dyn Accumulator> {
    Box::new(IntervalSum(vec![]))
}

impl Accumulator for IntervalSum {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.0.resize(group_count, None);
        for (row, span) in args[0].as_primitive::<IntervalMonthDayNanoType>().iter().enumerate() {
            if let Some(span) = span {
                let sum = &mut self.0[groups.of(row)];
                *sum = Some(combine(sum.unwrap_or_default(), span.into(), 1)?);
            }
        }
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        self.0.resize(group_count, None);
        let sums: Vec<Value> = self.0.iter().map(|sum| sum.map_or(Value::Null, Value::Interval)).collect();
        Ok(rows::column(&Type::Interval, &sums))
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}
