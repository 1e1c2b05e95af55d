//! `sum` of integers and numerics.

use arrow_array::Array;
use arrow_array::types::Int64Type;
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use damson_types::numeric::{self, Arithmetic};
use damson_types::{ArrayRef, Error, Layout, Numeric, Result, SqlState, Type, column, simd};

use super::{
    Accumulator, FEW_GROUPS, Groups, MASKED_GROUPS, Seen, expect, long_runs, striped_totals, update_states,
};

/// Sums values of each scale apart, because a sum's scale is the largest among its own values.
pub struct ExactSum {
    result: Type,
    zero_if_empty: bool,
    lanes: Vec<Lane>,
    /// What fits no lane. Empty until needed.
    large: Vec<Option<Numeric>>,
}

/// A group's sum is its `low` plus its `carry`.
struct Lane {
    scale: i8,
    low: Vec<i64>,
    /// Empty until a sum outgrows 64 bits.
    carry: Vec<i128>,
    seen: Seen,
}

/// Larger values go to `ExactSum::large`, so that no count of rows can overflow a carry.
const MAX_LANE_VALUE: u128 = 1 << 80;
const MAX_LANE_SCALE: i16 = 38;

impl Lane {
    #[inline(always)]
    fn add(low: &mut [i64], carry: &mut Vec<i128>, group: usize, value: i64) {
        match low[group].checked_add(value) {
            Some(sum) => low[group] = sum,
            None => Lane::add_wide(carry, low.len(), group, value.into()),
        }
    }

    fn add_wide(carry: &mut Vec<i128>, group_count: usize, group: usize, value: i128) {
        carry.resize(group_count, 0);
        carry[group] += value;
    }

    /// Sets the NULLs aside first, which costs less than a test for each row.
    fn add_valid(&mut self, values: &[i64], nulls: &NullBuffer, groups: Groups) {
        let (words, count) =
            (Vec::from_iter(nulls.inner().bit_chunks().iter_padded()), nulls.len() - nulls.null_count());
        let values = simd::select(values, &words, count);
        match groups {
            Groups::One(_) => self.add_all(&values, Groups::One(count)),
            Groups::Each(groups) => self.add_all(&values, Groups::Each(&simd::select(groups, &words, count))),
        }
    }

    fn add_all(&mut self, values: &[i64], groups: Groups) {
        self.seen.mark(groups, None);
        let (low, carry) = (self.low.as_mut_slice(), &mut self.carry);
        match batch_sums(values, groups, low.len()) {
            Some(sums) => sums.into_iter().for_each(|(group, sum)| Lane::add(low, carry, group, sum)),
            None => {
                update_states(low, groups, None, |low, row, group| Lane::add(low, carry, group, values[row]))
            }
        }
    }

    fn total(&self, group: usize) -> i128 {
        i128::from(self.low[group]) + self.carry.get(group).unwrap_or(&0)
    }
}

/// One batch's sums for few groups or long runs, without a check for each row. `None` if they might have overflowed.
fn batch_sums(values: &[i64], groups: Groups, group_count: usize) -> Option<Vec<(usize, i64)>> {
    let runs = if let Groups::Each(groups) = groups { long_runs(groups) } else { None };
    if group_count > FEW_GROUPS && runs.is_none() || values.len() < FEW_GROUPS {
        return None;
    }
    let (total, magnitude) = simd::run(
        #[inline(always)]
        || {
            let (mut total, mut magnitude) = (0i64, 0);
            for &value in values {
                total = total.wrapping_add(value);
                magnitude |= value ^ (value >> 63);
            }
            (total, magnitude)
        },
    );
    magnitude.checked_add(1)?.checked_mul(values.len() as i64)?;
    let Groups::Each(groups) = groups else { return Some(vec![(0, total)]) };
    if let Some(runs) = runs {
        return Some(runs.into_iter().map(|(group, rows)| (group, values[rows].iter().sum())).collect());
    }
    if group_count <= MASKED_GROUPS && simd::has_avx512() {
        let sum_of = |wanted: u32| {
            let pairs = values.iter().zip(groups);
            simd::run(
                #[inline(always)]
                move || pairs.fold(0, |sum, (&value, &group)| sum + if group == wanted { value } else { 0 }),
            )
        };
        let mut sums: Vec<(usize, i64)> =
            (1..group_count).map(|group| (group, sum_of(group as u32))).collect();
        sums.push((0, sums.iter().fold(total, |rest, (_, sum)| rest - sum)));
        return Some(sums);
    }
    let values = &values[..groups.len()];
    Some(striped_totals(groups, group_count, |row| values[row]).into_iter().enumerate().collect())
}

impl ExactSum {
    pub fn new(result: &Type, zero_if_empty: bool) -> ExactSum {
        ExactSum { result: result.clone(), zero_if_empty, lanes: vec![], large: vec![] }
    }

    /// Finds or makes the lane, and grows it.
    fn lane_place(&mut self, scale: i8, group_count: usize) -> usize {
        let position = self.lanes.iter().position(|lane| lane.scale == scale).unwrap_or_else(|| {
            self.lanes.push(Lane { scale, low: vec![], carry: vec![], seen: Seen::default() });
            self.lanes.len() - 1
        });
        let lane = &mut self.lanes[position];
        lane.low.resize(group_count, 0);
        lane.seen.grow(group_count);
        position
    }

    /// For values that are wide, or differ in scale.
    fn add_each(&mut self, values: &dyn Array, groups: Groups, group_count: usize) -> Result<()> {
        if let Groups::One(_) = groups
            && let Some(sums) = numeric::sums_by_scale(values)
        {
            for (scale, sum) in sums {
                let place = self.lane_place(scale, group_count);
                self.lanes[place].seen.insert(0);
                Lane::add_wide(&mut self.lanes[place].carry, group_count, 0, sum);
            }
            return Ok(());
        }
        let (reader, nulls) = (numeric::Reader::new(values), values.nulls());
        // Each scale's lane, once it has been grown for this batch.
        let mut places = [None; MAX_LANE_SCALE as usize + 1];
        for row in (0..values.len()).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row))) {
            let (value, group) = (reader.get(row), groups.of(row));
            match value.to_scaled() {
                Some((digits, scale @ 0..=MAX_LANE_SCALE)) if digits.unsigned_abs() < MAX_LANE_VALUE => {
                    let place = *places[scale as usize]
                        .get_or_insert_with(|| self.lane_place(scale as i8, group_count));
                    self.lanes[place].seen.insert(group);
                    Lane::add_wide(&mut self.lanes[place].carry, group_count, group, digits);
                }
                _ => {
                    self.large.resize(group_count, None);
                    self.large[group] = Some(plus(self.large[group].take(), value)?);
                }
            }
        }
        Ok(())
    }

    fn narrow_column(&self, sums: Vec<i64>, scale: i8, nulls: Option<NullBuffer>) -> ArrayRef {
        match self.result.layout() {
            Layout::Int64 => column::primitive::<Int64Type>(sums, nulls),
            _ => column::decimal64(sums, scale, nulls),
        }
    }

    fn finish_lane(&self, lane: &Lane) -> Result<ArrayRef> {
        let nulls = lane.seen.nulls().filter(|_| !self.zero_if_empty);
        let totals = || (0..lane.low.len()).map(|group| lane.total(group));
        let narrow = match lane.carry.is_empty() {
            true => Some(lane.low.clone()),
            false => totals().map(|total| i64::try_from(total).ok()).collect(),
        };
        match (narrow, self.result.layout()) {
            (Some(sums), _) => Ok(self.narrow_column(sums, lane.scale, nulls)),
            (None, Layout::Int64) => {
                Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "bigint out of range"))
            }

            (None, _) => Ok(column::decimal128(totals().collect::<Vec<_>>(), lane.scale, nulls)),
        }
    }

    fn total(&self, group: usize) -> Result<Option<Numeric>> {
        let mut total = self.large.get(group).cloned().flatten();
        for lane in self.lanes.iter().filter(|lane| lane.seen.contains(group)) {
            total = Some(plus(total, Numeric::from_scaled(lane.total(group), lane.scale.into()))?);
        }
        Ok(total)
    }
}

fn plus(sum: Option<Numeric>, value: Numeric) -> Result<Numeric> {
    match sum {
        Some(sum) => sum.apply(Arithmetic::Add, &value),
        None => Ok(value),
    }
}

impl Accumulator for ExactSum {
    fn update(&mut self, args: &[ArrayRef], groups: Groups, group_count: usize) -> Result<()> {
        let values = args[0].as_ref();
        if values.null_count() == values.len() {
            return Ok(());
        }
        let Some(digits) = column::integers(values) else {
            return self.add_each(values, groups, group_count);
        };
        let scale = if let DataType::Decimal64(_, scale) = values.data_type() { *scale } else { 0 };
        let place = self.lane_place(scale, group_count);
        match values.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => self.lanes[place].add_valid(&digits, nulls, groups),
            None => self.lanes[place].add_all(&digits, groups),
        }
        Ok(())
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        let scales: Vec<i8> = self.lanes.iter().map(|lane| lane.scale).collect();
        for scale in if scales.is_empty() { vec![0] } else { scales } {
            self.lane_place(scale, group_count);
        }
        if let ([lane], true) = (self.lanes.as_slice(), self.large.is_empty()) {
            return self.finish_lane(lane);
        }
        Ok(numeric::column(&(0..group_count).map(|group| self.total(group)).collect::<Result<Vec<_>>>()?))
    }

    fn into_column(mut self: Box<Self>, group_count: usize) -> Result<ArrayRef> {
        match self.lanes.as_mut_slice() {
            [lane] if lane.carry.is_empty() && lane.low.len() == group_count && self.large.is_empty() => {
                let (sums, scale) = (std::mem::take(&mut lane.low), lane.scale);
                let nulls = lane.seen.nulls().filter(|_| !self.zero_if_empty);
                Ok(self.narrow_column(sums, scale, nulls))
            }
            _ => self.finish(group_count),
        }
    }

    fn expect(&mut self, group_count: usize) {
        self.lanes.iter_mut().take(1).for_each(|lane| expect(&mut lane.low, group_count));
    }

    fn memory_bytes(&self) -> usize {
        let lanes = self.lanes.iter().map(|lane| 9 * lane.low.capacity() + 16 * lane.carry.capacity());
        lanes.sum::<usize>() + 64 * self.large.len()
    }
}
