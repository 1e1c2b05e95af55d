//! `count`.

use arrow_array::types::Int64Type;
use damson_types::{ArrayRef, Result, column, simd};

use super::{
    Accumulator, FEW_GROUPS, Groups, MASKED_GROUPS, expect, long_runs, striped_totals, update_states,
};

#[derive(Default)]
pub struct Count {
    counts: Vec<i64>,
}

impl Accumulator for Count {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        self.counts.resize(group_count, 0);
        let nulls = args.first().and_then(|values| values.nulls()).filter(|nulls| nulls.null_count() > 0);
        match (groups, nulls) {
            (Groups::One(rows), _) => {
                self.counts[0] += (rows - nulls.map_or(0, |nulls| nulls.null_count())) as i64
            }
            (Groups::Each(groups), None) if group_count <= 2 * MASKED_GROUPS && simd::has_avx512() => {
                for (count, wanted) in self.counts.iter_mut().zip(0..) {
                    *count += i64::from(simd::run(
                        #[inline(always)]
                        || groups.iter().fold(0, |count, &group| count + u32::from(group == wanted)),
                    ));
                }
            }
            (Groups::Each(groups), None) if let Some(runs) = long_runs(groups) => {
                runs.into_iter().for_each(|(group, rows)| self.counts[group] += rows.len() as i64)
            }
            (Groups::Each(groups), None) if group_count <= FEW_GROUPS && groups.len() >= FEW_GROUPS => {
                let totals = striped_totals(groups, group_count, |_| 1);
                self.counts.iter_mut().zip(totals).for_each(|(count, more)| *count += more);
            }
            _ => update_states(&mut self.counts, groups, nulls, |counts, _, group| counts[group] += 1),
        }
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        self.counts.resize(group_count, 0);
        Ok(column::primitive::<Int64Type>(self.counts.clone(), None))
    }

    fn into_column(mut self: Box<Self>, group_count: usize) -> Result<ArrayRef> {
        self.counts.resize(group_count, 0);
        Ok(column::primitive::<Int64Type>(self.counts, None))
    }

    fn expect(&mut self, group_count: usize) {
        expect(&mut self.counts, group_count);
    }

    fn memory_bytes(&self) -> usize {
        self.counts.capacity() * size_of::<i64>()
    }
}
