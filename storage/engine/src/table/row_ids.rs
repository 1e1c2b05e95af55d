//! The ids of a group's rows, in ascending order.

use damson_types::Result;
use damson_types::scan::{Block, MAX_GROUP_ROWS};

use crate::codec::{Input, Put, malformed};
use crate::columns::narrow;

/// The most by which the ids of one group differ.
pub const MAX_SPAN: i64 = u32::MAX as i64;

#[derive(Clone, Debug)]
pub struct RowIds {
    /// No id is less, and the ids of earlier groups are. It names the group in the log.
    pub base: i64,
    count: usize,
    /// From `base`. Empty while the ids have no gaps.
    offsets: Vec<u32>,
}

impl RowIds {
    pub fn dense(base: i64, count: usize) -> RowIds {
        RowIds { base, count, offsets: Vec::new() }
    }

    pub fn listed(base: i64, ids: impl Iterator<Item = i64>) -> RowIds {
        let mut listed = RowIds::dense(base, 0);
        ids.for_each(|id| listed.push(id, 1));
        listed
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Adds `count` ids from `first` on.
    pub fn push(&mut self, first: i64, count: usize) {
        let offset = (first - self.base) as u32;
        if !self.offsets.is_empty() || offset as usize != self.count {
            self.offsets.extend(self.offsets.len() as u32..self.count as u32);
            self.offsets.extend((0..count as u32).map(|step| offset + step));
        }
        self.count += count;
    }

    pub fn get(&self, row: usize) -> i64 {
        self.base + self.offsets.get(row).map_or(row as i64, |&offset| offset.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = i64> {
        (0..self.count).map(|row| self.get(row))
    }

    /// One more than the last id.
    pub fn end(&self) -> i64 {
        self.count.checked_sub(1).map_or(self.base, |last| self.get(last) + 1)
    }

    /// The number of ids below `id`.
    pub fn rank(&self, id: i64) -> usize {
        if self.offsets.is_empty() {
            (id - self.base).clamp(0, self.count as i64) as usize
        } else {
            self.offsets.partition_point(|&offset| i64::from(offset) < id - self.base)
        }
    }

    pub fn find(&self, id: i64) -> Option<usize> {
        Some(self.rank(id)).filter(|&row| row < self.count && self.get(row) == id)
    }

    pub fn block(&self) -> Block {
        let ids: Vec<i64> = self.iter().collect();
        let codes =
            narrow(&ids, (self.base, (self.end() - 1).max(self.base))).expect("a group's span is limited");
        Block::Narrow { base: self.base, codes, nulls: None }
    }

    pub fn put(&self, output: &mut Vec<u8>) {
        output.signed(self.base);
        if self.offsets.is_empty() {
            put_stretches([(self.base, self.count)].into_iter().filter(|_| self.count > 0), output);
        } else {
            put_ids(self.iter(), output);
        }
    }

    pub fn read(input: &mut Input) -> Result<RowIds> {
        let mut ids = RowIds::dense(valid_id(input.signed()?)?, 0);
        for (first, count) in read_stretches(input)? {
            if first < ids.end()
                || first - ids.base > MAX_SPAN + 1 - count as i64
                || ids.len() + count > MAX_GROUP_ROWS
            {
                return Err(malformed());
            }
            ids.push(first, count);
        }
        Ok(ids)
    }
}

/// Checks an id that was read. No table reaches the bound, below which sums and differences cannot overflow.
pub fn valid_id(id: i64) -> Result<i64> {
    if (0..1 << 62).contains(&id) { Ok(id) } else { Err(malformed()) }
}

/// Any ids, as stretches of consecutive ones.
pub fn put_ids(ids: impl Iterator<Item = i64>, output: &mut Vec<u8>) {
    let mut ids = ids.peekable();
    let stretches = std::iter::from_fn(|| {
        let (first, mut count) = (ids.next()?, 1);
        while ids.next_if_eq(&(first + count as i64)).is_some() {
            count += 1;
        }
        Some((first, count))
    });
    put_stretches(stretches, output);
}

fn put_stretches(stretches: impl Iterator<Item = (i64, usize)>, output: &mut Vec<u8>) {
    let mut previous = 0;
    for (first, count) in stretches {
        output.count(count);
        output.signed(first - std::mem::replace(&mut previous, first));
    }
    output.count(0);
}

/// The first id and the length of each stretch.
pub fn read_stretches(input: &mut Input) -> Result<Vec<(i64, usize)>> {
    let (mut stretches, mut first) = (Vec::new(), 0i64);
    while let count @ 1.. = input.count(u32::MAX as usize)? {
        first = valid_id(first.saturating_add(input.signed()?))?;
        stretches.push((first, count));
    }
    Ok(stretches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_no_table_reaches_are_refused() {
        let read = |base: i64, first: i64| {
            let mut bytes = Vec::new();
            bytes.signed(base);
            put_stretches([(first, 2)].into_iter(), &mut bytes);
            RowIds::read(&mut Input(&bytes)).map(|ids| ids.iter().collect::<Vec<_>>())
        };
        assert_eq!(read(5, 7).unwrap(), [7, 8]);
        for (base, first) in [(i64::MIN, 7), (i64::MAX, i64::MAX), (5, i64::MAX), (-1, 0)] {
            assert!(read(base, first).is_err(), "{base}, {first}");
        }
    }
}
