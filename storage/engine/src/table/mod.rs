//! One storage on this segment: its row groups in the order of their row ids, its row locks and its indexes.

pub mod compaction;
mod deletes;
mod group;
pub mod row_ids;
pub mod scan;
mod stamps;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::rc::Rc;

use damson_types::ids::{CommitNumber, IndexId, StorageId};
use hashbrown::HashMap;

pub use self::group::{Data, Group, Tail};
pub use self::row_ids::RowIds;
pub use self::stamps::{Row, Stamps};
use crate::columns::Rows;
use crate::files::{ColumnFile, File};
use crate::index::TableIndex;
use crate::sync::{Lock, Meter};
use crate::transactions::Version;

#[derive(Default)]
pub struct Table {
    pub storage: StorageId,
    pub groups: RefCell<Groups>,
    pub next_row: Cell<i64>,
    pub indexes: RefCell<BTreeMap<IndexId, Rc<TableIndex>>>,
    /// Rows that are locked but not deleted. Locks are not logged: none outlives its transaction's vote by much.
    pub locks: RefCell<HashMap<i64, Rc<Version>>>,
    /// The rows, in ascending order, of each statement that waits to learn whether their keys are free.
    pub unchecked: RefCell<Vec<Rc<[i64]>>>,
    /// Tails that start below this id take no more rows.
    pub sealed_below: Cell<i64>,
    pub compacting: Lock,
    pub is_dropped: Cell<bool>,
}

#[derive(Default)]
pub struct Groups(pub Vec<Group>);

impl Deref for Groups {
    type Target = [Group];

    fn deref(&self) -> &[Group] {
        &self.0
    }
}

impl Groups {
    /// The place of the row's group, and the row's place in that.
    pub fn find(&self, id: i64) -> Option<(usize, usize)> {
        let place = self.partition_point(|group| group.ids.base <= id).checked_sub(1)?;
        Some((place, self[place].ids.find(id)?))
    }

    pub fn row(&self, id: i64) -> Option<Row<'_>> {
        self.find(id).map(|(group, row)| self[group].stamps.row(row))
    }

    pub fn is_gone(&self, id: i64, horizon: CommitNumber) -> bool {
        self.row(id).is_none_or(|row| row.is_gone(horizon))
    }

    /// The first group that has an id of at least `id`.
    pub fn from(&self, id: i64) -> Option<&Group> {
        let start = self.partition_point(|group| group.ids.base <= id).saturating_sub(1);
        self[start..].iter().find(|group| group.ids.rank(id) < group.rows())
    }

    pub fn live_rows(&self) -> usize {
        self.iter().map(Group::live_rows).sum()
    }

    /// Puts `new` in the place of the groups whose bases are in `bases`. Its rows keep their stamps.
    pub fn replace(&mut self, bases: Range<i64>, new: Option<(RowIds, ColumnFile)>) -> Vec<Group> {
        let new = new.map(|(ids, file)| {
            let mut stamps = Stamps::default();
            ids.iter().enumerate().for_each(|(row, id)| stamps.copy(row, self.row(id)));
            Group { ids: Rc::new(ids), data: Data::File(Rc::new(file)), stamps }
        });
        let [start, end] =
            [bases.start, bases.end].map(|base| self.partition_point(|group| group.ids.base < base));
        self.0.splice(start..end, new).collect()
    }
}

impl Table {
    pub fn index(&self, id: IndexId) -> Rc<TableIndex> {
        self.indexes.borrow_mut().entry(id).or_insert_with(|| TableIndex::new(id)).clone()
    }

    /// Adds a group whose ids follow all others.
    pub fn push(&self, group: Group) {
        self.next_row.set(self.next_row.get().max(group.ids.end()));
        self.groups.borrow_mut().0.push(group);
    }

    /// Adds rows to the last group, which is a tail.
    pub fn append(&self, rows: &Rows, version: &Rc<Version>) {
        let first = self.next_row.replace(self.next_row.get() + rows.count as i64);
        self.groups
            .borrow_mut()
            .0
            .last_mut()
            .expect("the caller has found a tail")
            .append(first, rows, version);
    }

    /// Returns whether nothing is left to settle.
    pub fn tidy(&self, horizon: CommitNumber, tails: &Meter) -> bool {
        let mut locks = self.locks.borrow_mut();
        locks.retain(|_, version| version.holds_locks());
        let kept = locks.len();
        locks.shrink_to(4 * kept);
        let mut groups = self.groups.borrow_mut();
        groups.0.iter_mut().for_each(|group| group.tidy(horizon, tails));
        locks.is_empty() && groups.iter().all(|group| group.stamps.is_settled())
    }

    pub fn for_each_file(&self, mut visit: impl FnMut(&File)) {
        for group in self.groups.borrow().iter() {
            if let Data::File(columns) = &group.data {
                visit(&columns.file);
            }
        }
        self.indexes.borrow().values().for_each(|index| index.runs().iter().for_each(|run| visit(&run.file)));
    }
}
