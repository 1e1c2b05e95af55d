//! Who inserted and who deleted each row of a group, for as long as snapshots differ about it.

use std::ops::Range;
use std::rc::Rc;

use arrow_buffer::{BooleanBuffer, Buffer};
use damson_types::ids::CommitNumber;

use super::deletes::{Bitmap, Deletes};
use crate::transactions::{State, Version, View};

/// A row with no stamp is visible to all.
#[derive(Default)]
pub struct Stamps {
    /// The rows that no snapshot sees, now or later.
    pub dead: Bitmap,
    pub deletes: Deletes,
    /// The rows that were copied to another segment. They go as deleted ones do, but hold no writer up.
    pub moves: Deletes,
    /// In row order.
    inserts: Vec<(Range<usize>, Rc<Version>)>,
}

/// One row's stamps.
pub struct Row<'a> {
    pub is_dead: bool,
    pub inserter: Option<&'a Rc<Version>>,
    pub deleter: Option<&'a Rc<Version>>,
    pub mover: Option<&'a Rc<Version>>,
}

impl Row<'_> {
    /// The statements that deleted it or moved it away.
    pub fn removers(&self) -> impl Iterator<Item = &Rc<Version>> {
        self.deleter.into_iter().chain(self.mover)
    }

    pub fn is_visible(&self, view: &View) -> bool {
        !self.is_dead
            && self.inserter.is_none_or(|version| version.is_visible(view))
            && !self.removers().any(|version| version.is_visible(view))
    }

    /// Whether `settle` has found it dead, or would.
    pub fn is_gone(&self, horizon: CommitNumber) -> bool {
        self.is_dead
            || self.inserter.is_some_and(|version| version.is_undone())
            || self.removers().any(|version| version.is_settled(horizon))
    }
}

impl Stamps {
    pub fn row(&self, row: usize) -> Row<'_> {
        let insert = self.inserts.get(self.inserts.partition_point(|(rows, _)| rows.end <= row));
        Row {
            is_dead: self.dead.contains(row),
            inserter: insert.filter(|(rows, _)| rows.start <= row).map(|(_, version)| version),
            deleter: self.deletes.deleter(row),
            mover: self.moves.deleter(row),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.inserts.is_empty() && self.removals() == 0
    }

    /// The rows that are deleted or moved, and not yet dead. One that is both counts twice.
    pub fn removals(&self) -> usize {
        self.deletes.count() + self.moves.count()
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

    /// The rows follow all others that were inserted.
    pub fn insert(&mut self, rows: Range<usize>, version: &Rc<Version>) {
        match self.inserts.last_mut() {
            Some((last, inserter)) if last.end == rows.start && Rc::ptr_eq(inserter, version) => {
                last.end = rows.end
            }
            _ => self.inserts.push((rows, version.clone())),
        }
    }

    /// Gives `row`, which follows all that were copied before, the stamps of another.
    pub fn copy(&mut self, row: usize, from: Option<Row>) {
        let Some(from) = from.filter(|from| !from.is_dead) else { return self.dead.insert(row) };
        from.inserter.inspect(|version| self.insert(row..row + 1, version));
        from.deleter.inspect(|version| self.deletes.insert(row, version));
        from.mover.inspect(|version| self.moves.insert(row, version));
    }

    /// Forgets the versions about which all snapshots from `horizon` on agree.
    pub fn settle(&mut self, horizon: CommitNumber) {
        self.inserts.retain(|(rows, version)| {
            if version.is_undone() {
                rows.clone().for_each(|row| self.dead.insert(row));
            }
            !version.is_undone() && !version.is_settled(horizon)
        });
        self.deletes.settle(horizon, &mut self.dead);
        self.moves.settle(horizon, &mut self.dead);
    }

    /// The rows that are visible to `view` and not to `other`. Neither may see a move that the other does not.
    pub fn difference(&self, rows: usize, view: &View, other: &View) -> BooleanBuffer {
        let is_alike = self.inserts.is_empty() && self.deletes.count() == 0;
        match (!is_alike).then(|| self.visible(rows, other)).flatten() {
            None => BooleanBuffer::new_unset(rows),
            Some(seen) => self.visible(rows, view).map_or_else(|| !&seen, |visible| &visible & &!&seen),
        }
    }

    /// Which of the group's `rows` rows are visible, or `None` for all.
    pub fn visible(&self, rows: usize, view: &View) -> Option<BooleanBuffer> {
        let mut hidden = self.dead.clone();
        for (unseen, _) in self.inserts.iter().filter(|(_, version)| !version.is_visible(view)) {
            if unseen.len() == rows {
                return Some(BooleanBuffer::new_unset(rows));
            }
            unseen.clone().for_each(|row| hidden.insert(row));
        }
        self.deletes.hide(view, &mut hidden);
        self.moves.hide(view, &mut hidden);
        (hidden.count() > 0)
            .then(|| BooleanBuffer::new(Buffer::from_vec(hidden.into_complement(rows)), 0, rows))
    }
}
