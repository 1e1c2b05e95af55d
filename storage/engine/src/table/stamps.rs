//! Who inserted and who deleted each row of a group, for as long as snapshots differ about it.

use std::ops::Range;
use std::rc::Rc;

use arrow_buffer::bit_iterator::BitIndexIterator;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use damson_types::ids::CommitNumber;
use hashbrown::HashMap;

use crate::transactions::{State, Version, View};

/// A row with no stamp is visible to all.
#[derive(Default)]
pub struct Stamps {
    /// A bit for each row that no snapshot sees, now or later. It may be short.
    dead: Vec<u64>,
    dead_rows: usize,
    /// In row order.
    inserts: Vec<(Range<usize>, Rc<Version>)>,
    deletes: HashMap<u16, Rc<Version>>,
    /// The versions in `deletes`, so that a large open delete costs `settle` nothing.
    deleters: Vec<Rc<Version>>,
}

/// One row's stamps.
pub struct Row<'a> {
    pub is_dead: bool,
    pub inserter: Option<&'a Rc<Version>>,
    pub deleter: Option<&'a Rc<Version>>,
}

impl Row<'_> {
    pub fn is_visible(&self, view: &View) -> bool {
        !self.is_dead
            && self.inserter.is_none_or(|version| version.is_visible(view))
            && !self.deleter.is_some_and(|version| version.is_visible(view))
    }

    /// Whether `settle` has found it dead, or would.
    pub fn is_gone(&self, horizon: CommitNumber) -> bool {
        self.is_dead
            || self.inserter.is_some_and(|version| version.is_undone())
            || self.deleter.is_some_and(|version| version.is_settled(horizon))
    }
}

impl Stamps {
    pub fn row(&self, row: usize) -> Row<'_> {
        let insert = self.inserts.get(self.inserts.partition_point(|(rows, _)| rows.end <= row));
        Row {
            is_dead: self.is_dead(row),
            inserter: insert.filter(|(rows, _)| rows.start <= row).map(|(_, version)| version),
            deleter: self.deletes.get(&(row as u16)),
        }
    }

    pub fn is_dead(&self, row: usize) -> bool {
        self.dead.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    pub fn dead(&self) -> impl Iterator<Item = usize> {
        BitIndexIterator::new(bytemuck::cast_slice(&self.dead), 0, 64 * self.dead.len())
    }

    pub fn dead_rows(&self) -> usize {
        self.dead_rows
    }

    /// Dead rows, and those that will be unless a transaction aborts.
    pub fn deleted_rows(&self) -> usize {
        self.dead_rows + self.deletes.len()
    }

    pub fn is_settled(&self) -> bool {
        self.inserts.is_empty() && self.deletes.is_empty()
    }

    pub fn has_pending_inserts(&self) -> bool {
        self.inserts.iter().any(|(_, version)| version.state() == State::Pending)
    }

    /// Whether one statement inserted all of `rows` rows, and was undone.
    pub fn is_undone(&self, rows: usize) -> bool {
        matches!(&self.inserts[..], [(all, version)] if all.len() == rows && version.is_undone())
    }

    pub fn inserts(&self) -> &[(Range<usize>, Rc<Version>)] {
        &self.inserts
    }

    pub fn deletes(&self) -> impl Iterator<Item = (usize, &Rc<Version>)> {
        self.deletes.iter().map(|(&row, version)| (row.into(), version))
    }

    /// The rows follow all others that were inserted.
    pub fn insert(&mut self, rows: Range<usize>, version: &Rc<Version>) {
        match self.inserts.last_mut() {
            Some((last, inserter)) if last.end == rows.start && Rc::ptr_eq(inserter, version) => {
                last.end = rows.end
            }
            _ => self.inserts.push((rows, version.clone())),
        }
    }

    pub fn delete(&mut self, row: usize, version: &Rc<Version>) {
        const RECENT_DELETERS: usize = 4;
        self.deletes.insert(row as u16, version.clone());
        if !self.deleters.iter().rev().take(RECENT_DELETERS).any(|recent| Rc::ptr_eq(recent, version)) {
            self.deleters.push(version.clone());
        }
    }

    pub fn kill(&mut self, row: usize) {
        if !self.is_dead(row) {
            self.dead.resize(self.dead.len().max(row / 64 + 1), 0);
            self.dead[row / 64] |= 1 << (row % 64);
            self.dead_rows += 1;
        }
    }

    /// Gives `row`, which follows all that were copied before, the stamps of another.
    pub fn copy(&mut self, row: usize, from: Option<Row>) {
        let Some(from) = from.filter(|from| !from.is_dead) else { return self.kill(row) };
        from.inserter.inspect(|version| self.insert(row..row + 1, version));
        from.deleter.inspect(|version| self.delete(row, version));
    }

    /// Forgets the versions about which all snapshots from `horizon` on agree.
    pub fn settle(&mut self, horizon: CommitNumber) {
        let mut inserts = std::mem::take(&mut self.inserts);
        inserts.retain(|(rows, version)| {
            if version.is_undone() {
                rows.clone().for_each(|row| self.kill(row));
            }
            !version.is_undone() && !version.is_settled(horizon)
        });
        self.inserts = inserts;

        let is_over = |version: &Version| version.is_settled(horizon) || version.state() == State::Aborted;
        let before = self.deleters.len();
        self.deleters.retain(|version| !is_over(version));
        if self.deleters.len() < before {
            let mut deletes = std::mem::take(&mut self.deletes);
            deletes.retain(|&row, version| {
                if version.is_settled(horizon) {
                    self.kill(row.into());
                }
                !is_over(version)
            });
            deletes.shrink_to(4 * deletes.len());
            self.deletes = deletes;
        }
    }

    /// The visible rows among the first `rows`, or `None` for all.
    pub fn visible(&self, rows: usize, view: &View) -> Option<BooleanBuffer> {
        let mut hidden = self.inserts.iter().filter(|(_, version)| !version.is_visible(view)).peekable();
        let has_deletes = self.deleters.iter().any(|version| version.is_visible(view));
        if self.dead_rows == 0 && !has_deletes && hidden.peek().is_none() {
            return None;
        }
        let live: Vec<u64> =
            (0..rows.div_ceil(64)).map(|word| self.dead.get(word).map_or(u64::MAX, |dead| !dead)).collect();
        let mut mask = BooleanBufferBuilder::new_from_buffer(live.into(), rows);
        for (hidden, _) in hidden {
            if hidden.len() == rows {
                return Some(BooleanBuffer::new_unset(rows));
            }
            hidden.clone().for_each(|row| mask.set_bit(row, false));
        }
        if has_deletes {
            self.deletes()
                .filter(|(_, version)| version.is_visible(view))
                .for_each(|(row, _)| mask.set_bit(row, false));
        }
        Some(mask.finish())
    }
}
