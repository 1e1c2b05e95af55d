//! `sum` of floats.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use damson_types::{ArrayRef, Result, Type, column, simd};

use super::{Accumulator, Groups, Seen, for_each_valid, update_states};
use crate::errors::float_out_of_range;

/// The bits of a NaN that no arithmetic makes. It stands for a tentative sum that overflowed.
const OVERFLOWED: u64 = 0x7ffc_5a3d_91e7_0b26;

#[derive(Default)]
pub struct FloatSum {
    single_precision: bool,
    /// Whether a sum that overflows is `OVERFLOWED`, and fails only the sum that it is later added to.
    is_tentative: bool,
    sums: Vec<f64>,
    seen: Seen,
    /// The groups that have had an infinity or NaN, and whether one was `OVERFLOWED`. In any other group, an infinite
    /// sum is an overflow.
    given_non_finite: foldhash::HashMap<usize, bool>,
}

impl FloatSum {
    pub fn new(result: &Type) -> FloatSum {
        FloatSum { single_precision: *result == Type::Float4, ..FloatSum::default() }
    }

    pub fn tentative() -> FloatSum {
        FloatSum { is_tentative: true, ..FloatSum::default() }
    }

    fn grow(&mut self, group_count: usize) {
        // Adding to -0 keeps the sign of a sum of zeros.
        self.sums.resize(group_count, -0.0);
        self.seen.grow(group_count);
    }
}

impl Accumulator for FloatSum {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.grow(group_count);
        let widened =
            args[0].as_primitive_opt::<Float32Type>().map(|values| simd::map(values.values(), f64::from));
        let values: &[f64] =
            widened.as_deref().unwrap_or_else(|| args[0].as_primitive::<Float64Type>().values());
        let nulls = args[0].nulls().filter(|nulls| nulls.null_count() > 0);
        self.seen.mark(groups, nulls);
        let non_finite = simd::test(values, |value| !value.is_finite());
        for row in non_finite.set_indices().filter(|&row| args[0].is_valid(row)) {
            *self.given_non_finite.entry(groups.of(row)).or_default() |= values[row].to_bits() == OVERFLOWED;
        }
        let sums = self.sums.as_mut_slice();
        match (groups, nulls, self.single_precision) {
            (_, _, true) => for_each_valid(groups, nulls, |row, group| {
                sums[group] = f64::from((sums[group] + values[row]) as f32)
            }),
            (Groups::One(_), None, _) => sums[0] = values.iter().fold(sums[0], |sum, value| sum + value),
            _ => update_states(sums, groups, nulls, |sums, row, group| sums[group] += values[row]),
        }
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        self.grow(group_count);
        let non_finite = simd::test(&self.sums, |sum| !sum.is_finite());
        for group in non_finite.set_indices().filter(|group| self.given_non_finite.get(group) != Some(&false))
        {
            if !self.is_tentative {
                return Err(float_out_of_range("overflow"));
            }
            self.sums[group] = f64::from_bits(OVERFLOWED);
        }
        Ok(match self.single_precision {
            true => {
                column::primitive::<Float32Type>(simd::map(&self.sums, |sum| sum as f32), self.seen.nulls())
            }
            false => column::primitive::<Float64Type>(self.sums.clone(), self.seen.nulls()),
        })
    }

    fn memory_bytes(&self) -> usize {
        9 * self.sums.capacity() + 17 * self.given_non_finite.capacity()
    }
}
