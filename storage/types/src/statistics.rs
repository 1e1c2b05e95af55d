//! What the planner knows of a table's values. Segments gather it as they write, and the master merges theirs.

use crate::Value;
use crate::ids::AttributeId;

/// The most rows in a table's sample.
pub const SAMPLE_ROWS: usize = 1024;

/// A sampled string is cut to about this many bytes. Any other value that is longer is sampled as NULL.
pub const SAMPLE_VALUE_BYTES: usize = 256;

#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct TableStatistics {
    /// Counts the rows of open transactions too.
    pub rows: u64,
    pub columns: Vec<ColumnStatistics>,
}

/// Deleted rows count here until they are compacted away.
#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct ColumnStatistics {
    pub attribute: AttributeId,
    pub null_fraction: f64,
    /// Over all rows, NULL or not.
    pub average_bytes: f64,
    /// The least and greatest value of an integer layout, or the digits of a `Layout::Decimal`.
    pub range: Option<(i64, i64)>,
    pub distinct: DistinctSketch,
    /// A uniform sample, NULLs included. Place `i` is the same row in every column of the table, so a whole
    /// predicate can be evaluated on it. It is all the rows of a small table.
    pub sample: Vec<Value>,
}

impl TableStatistics {
    pub fn column(&self, attribute: AttributeId) -> Option<&ColumnStatistics> {
        self.columns.iter().find(|column| column.attribute == attribute)
    }

    pub fn sample_rows(&self) -> usize {
        self.columns.first().map_or(0, |column| column.sample.len())
    }

    /// The statistics of the union of `parts`: files, segments or partitions. Columns are matched by place.
    pub fn merge(parts: &[&TableStatistics]) -> TableStatistics {
        let width = parts.iter().map(|part| part.columns.len()).max().unwrap_or(0);
        let rows = parts.iter().map(|part| part.rows).sum();
        let filled: Vec<&TableStatistics> =
            parts.iter().copied().filter(|part| part.rows > 0 && part.columns.len() == width).collect();
        if filled.is_empty() {
            return TableStatistics {
                rows,
                columns: parts.first().map_or(Vec::new(), |part| part.columns.clone()),
            };
        }
        let picks = pick_sample(&filled);
        let columns = (0..width).map(|place| merge_column(&filled, place, &picks)).collect();
        TableStatistics { rows, columns }
    }
}

/// Chooses sampled rows, as a part and a place in its sample, so that each part has its share by rows.
fn pick_sample(parts: &[&TableStatistics]) -> Vec<(usize, usize)> {
    let rows: f64 = parts.iter().map(|part| part.rows as f64).sum();
    let rates = parts.iter().map(|part| part.sample_rows().max(1) as f64 / part.rows as f64);
    let rate = rates.fold((SAMPLE_ROWS as f64 / rows).min(1.0), f64::min);
    let (mut picks, mut due) = (Vec::new(), 0.5);
    for (number, part) in parts.iter().enumerate() {
        due += part.rows as f64 * rate;
        let held = part.sample_rows();
        let count = (due as usize).saturating_sub(picks.len()).min(held);
        picks.extend((0..count).map(|pick| (number, (2 * pick + 1) * held / (2 * count))));
    }
    picks
}

fn merge_column(parts: &[&TableStatistics], place: usize, picks: &[(usize, usize)]) -> ColumnStatistics {
    let columns = || parts.iter().map(|part| &part.columns[place]);
    let rows: f64 = parts.iter().map(|part| part.rows as f64).sum();
    let mean = |figure: fn(&ColumnStatistics) -> f64| {
        parts.iter().map(|part| figure(&part.columns[place]) * part.rows as f64).sum::<f64>() / rows
    };
    let distinct = match parts {
        [only] => only.columns[place].distinct.clone(),
        _ => {
            let mut counter = DistinctCounter::default();
            columns().for_each(|column| counter.merge(&column.distinct));
            counter.finish()
        }
    };
    ColumnStatistics {
        attribute: parts[0].columns[place].attribute,
        null_fraction: mean(|column| column.null_fraction),
        average_bytes: mean(|column| column.average_bytes),
        range: hull(columns().filter_map(|column| column.range)),
        distinct,
        sample: picks.iter().map(|&(part, row)| parts[part].columns[place].sample[row].clone()).collect(),
    }
}

/// The least range that has all of these.
pub fn hull(ranges: impl IntoIterator<Item = (i64, i64)>) -> Option<(i64, i64)> {
    ranges.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

const REGISTER_BITS: u32 = 11;
const REGISTERS: usize = 1 << REGISTER_BITS;
const RANK_BITS: u32 = 16 - REGISTER_BITS;

/// A HyperLogLog sketch (Flajolet et al., 2007) of the values that are not NULL. Its standard error is 2.3%.
#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct DistinctSketch {
    /// The registers that are not zero: each one's number in the high bits, and its rank in the low five.
    pub registers: Vec<u16>,
}

impl DistinctSketch {
    pub fn estimate(&self) -> f64 {
        let (all, empty) = (REGISTERS as f64, REGISTERS.saturating_sub(self.registers.len()) as f64);
        let weights = self.registers.iter().map(|&entry| 1.0 / (1u64 << rank(entry)) as f64);
        let estimate = 0.7213 / (1.0 + 1.079 / all) * all * all / (empty + weights.sum::<f64>());
        if estimate <= 2.5 * all && empty > 0.0 { (all * (all / empty).ln()).round() } else { estimate }
    }
}

fn rank(entry: u16) -> u8 {
    (entry & ((1 << RANK_BITS) - 1)) as u8
}

/// Builds a `DistinctSketch`. It holds the rank of every register.
pub struct DistinctCounter(pub [u8; REGISTERS]);

impl Default for DistinctCounter {
    fn default() -> DistinctCounter {
        DistinctCounter([0; REGISTERS])
    }
}

impl DistinctCounter {
    #[inline]
    pub fn add(&mut self, hash: u64) {
        let register = &mut self.0[(hash >> (64 - REGISTER_BITS)) as usize];
        let rank = (hash | 1 << 30).trailing_zeros() as u8 + 1;
        if rank > *register {
            *register = rank;
        }
    }

    pub fn merge(&mut self, sketch: &DistinctSketch) {
        for &entry in &sketch.registers {
            let register = &mut self.0[usize::from(entry >> RANK_BITS)];
            *register = rank(entry).max(*register);
        }
    }

    pub fn finish(&self) -> DistinctSketch {
        let mut registers = Vec::new();
        // Most are zero if there are few values, as in each of many partitions.
        for (word, ranks) in (0..).zip(self.0.as_chunks::<8>().0) {
            let mut rest = u64::from_le_bytes(*ranks);
            while rest != 0 {
                let byte = rest.trailing_zeros() as u16 / 8;
                registers.push((8 * word + byte) << RANK_BITS | u16::from(ranks[usize::from(byte)]));
                rest &= !(0xff << (8 * byte));
            }
        }
        DistinctSketch { registers }
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{DefaultHasher, Hash, Hasher};
    use std::ops::Range;

    use super::*;

    fn part(values: Range<i64>) -> TableStatistics {
        let mut distinct = DistinctCounter::default();
        for value in values.clone() {
            let mut hasher = DefaultHasher::new();
            value.hash(&mut hasher);
            distinct.add(hasher.finish());
        }
        let rows = values.clone().count();
        let column = ColumnStatistics {
            range: Some((values.start, values.end - 1)),
            distinct: distinct.finish(),
            sample: values.step_by(rows.div_ceil(SAMPLE_ROWS)).map(Value::Int).collect(),
            ..Default::default()
        };
        TableStatistics { rows: rows as u64, columns: vec![column] }
    }

    #[test]
    fn small_parts_merge_into_all_their_rows() {
        let merged = TableStatistics::merge(&[&part(0..10), &TableStatistics::default(), &part(10..25)]);
        assert_eq!(merged, part(0..25));
        assert_eq!(merged.columns[0].distinct.estimate(), 25.0);
    }

    #[test]
    fn large_parts_are_sampled_by_their_rows_and_counted_once() {
        let merged = TableStatistics::merge(&[&part(0..10_000), &part(10_000..100_000), &part(0..10_000)]);
        let column = &merged.columns[0];
        let low = column.sample.iter().filter(|value| matches!(value, Value::Int(..10_000))).count();
        assert!((column.sample.len(), low) == (1024, 186), "{low} of {}", column.sample.len());
        assert!((93_000.0..107_000.0).contains(&column.distinct.estimate()));
        assert_eq!(column.range, Some((0, 99_999)));
    }
}
