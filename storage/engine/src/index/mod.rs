//! Indexes, as log-structured merge trees (O'Neil et al., 1996) from keys to row ids.
//!
//! An index is derived from its table and knows nothing of versions. Its runs cover the rows below some id, and the
//! entries of later rows are in memory only. Whoever uses it first brings it up to date from the table, so building
//! an index, recovering one and inserting into one are the same step.

pub mod key;
mod merge;
mod run;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::{Bound, Range};
use std::rc::Rc;

use damson_types::Result;
use damson_types::ids::IndexId;
use damson_types::scan::Index;
use smallvec::SmallVec;

use self::key::{Bounds, Entries, row_id};
pub use self::merge::merge_runs;
pub use self::run::Run;
use self::run::RunWriter;
use crate::columns::Strings;
use crate::engine::Core;
use crate::files::Removal;
use crate::log::record;
use crate::sync::Lock;
use crate::table::Table;
use crate::table::compaction::Effort;

/// With more runs than this, a writer merges some itself: maintenance is not keeping up.
const MOST_RUNS: usize = 24;
/// A search gives the core up after this many ranges.
const RANGES_PER_STEP: usize = 4096;

type Entry = SmallVec<[u8; 24]>;

#[derive(Default)]
pub struct TableIndex {
    pub id: IndexId,
    /// Oldest first.
    runs: RefCell<Rc<[Rc<Run>]>>,
    recent: RefCell<BTreeSet<Entry>>,
    /// Every row below this id has its entry, unless it is gone.
    end_row: Cell<i64>,
    adding: Lock,
    merging: Lock,
}

impl TableIndex {
    pub fn new(id: IndexId) -> Rc<TableIndex> {
        Rc::new(TableIndex { id, ..TableIndex::default() })
    }

    pub fn runs(&self) -> Rc<[Rc<Run>]> {
        self.runs.borrow().clone()
    }

    pub fn restore(&self, runs: Vec<Rc<Run>>) {
        self.end_row.set(runs.last().map_or(0, |run| run.end_row));
        self.runs.replace(runs.into());
    }

    pub fn recent_bytes(&self) -> usize {
        self.recent.borrow().len() * size_of::<Entry>()
    }

    fn is_part_of(&self, table: &Table) -> bool {
        !table.is_dropped.get()
            && table.indexes.borrow().get(&self.id).is_some_and(|index| std::ptr::eq(&**index, self))
    }

    /// Indexes every row that the table has now. `ready` saves reading back the rows that the caller just wrote.
    pub async fn catch_up(
        &self,
        core: &Core,
        table: &Table,
        definition: &Index,
        ready: Option<&Entries>,
    ) -> Result<()> {
        let goal = table.next_row.get();
        while self.end_row.get() < goal {
            let alone = self.adding.acquire().await;
            let start = self.end_row.get();
            match ready.filter(|ready| ready.rows.start == start) {
                _ if start >= goal => {}
                Some(ready) => self.add(core, table, ready).await?,
                None => {
                    let entries = Box::pin(read_entries(core, table, definition, start)).await?;
                    self.add(core, table, &entries).await?;
                }
            }
            drop(alone);
            if self.runs.borrow().len() > MOST_RUNS {
                Box::pin(merge_runs(core, table, self, Effort::Routine)).await?;
            }
        }
        Ok(())
    }

    async fn add(&self, core: &Core, table: &Table, entries: &Entries) -> Result<()> {
        let limit = core.tuning.recent_index_entries;
        let total = || self.recent.borrow().len() + entries.sorted.len();
        let is_full = total() > limit && {
            let groups = table.groups.borrow();
            self.recent.borrow_mut().retain(|entry| !groups.is_gone(row_id(entry), core.horizon.get()));
            total() > limit / 2
        };
        if is_full {
            Box::pin(self.write_run(core, table, entries)).await?;
        } else {
            self.recent.borrow_mut().extend(entries.sorted.iter().map(Entry::from_slice));
        }
        self.end_row.set(entries.rows.end);
        Ok(())
    }

    /// Moves the recent entries, and `entries`, to a new run.
    async fn write_run(&self, core: &Core, table: &Table, entries: &Entries) -> Result<()> {
        let mut recent = Strings::default();
        self.recent.borrow().iter().for_each(|entry| recent.push(entry));
        let (mut old, mut new) = (recent.iter().peekable(), entries.sorted.iter().peekable());
        let mut writer = RunWriter::new(&core.files);
        while let Some(entry) =
            old.next_if(|old| new.peek().is_none_or(|new| old < new)).or_else(|| new.next())
        {
            if writer.push(entry) {
                writer.end_page().await?;
                core.files.disk.pause().await;
            }
        }
        let run = writer.finish(entries.rows.end).await?;
        let end = self.runs.borrow().len();
        self.replace_runs(core, table, end..end, run);
        self.recent.take();
        core.log.request_flush();
        Ok(())
    }

    fn replace_runs(&self, core: &Core, table: &Table, old: Range<usize>, new: Option<Rc<Run>>) {
        let mut runs = self.runs().to_vec();
        let removed: Vec<_> = runs.splice(old.clone(), new.clone()).collect();
        self.runs.replace(runs.into());
        if self.is_part_of(table) {
            new.iter().for_each(|run| run.file.publish());
            let logged = core.log.append(|output| record::runs(output, table.storage, self));
            removed.iter().for_each(|run| run.file.retire(Removal::After(logged)));
            core.touch(table);
        }
    }

    /// The place in `ranges` and the row id of each entry within one of them. Some of those rows may be gone.
    pub async fn find(&self, core: &Core, table: &Table, ranges: &[Bounds<'_>]) -> Result<Vec<(usize, i64)>> {
        let (mut found, runs) = (self.find_recent(core, table, ranges), self.runs());
        for (step, ranges) in ranges.chunks(RANGES_PER_STEP).enumerate() {
            if step > 0 {
                core.files.disk.pause().await;
            }
            let before = found.len();
            for run in runs.iter() {
                run.find(ranges, &core.cache, &mut found).await?;
            }
            found[before..].iter_mut().for_each(|(place, _)| *place += step * RANGES_PER_STEP);
        }
        Ok(found)
    }

    /// Also removes the entries of rows that are gone, which keeps a key that is updated often cheap.
    fn find_recent(&self, core: &Core, table: &Table, ranges: &[Bounds]) -> Vec<(usize, i64)> {
        let (mut recent, groups) = (self.recent.borrow_mut(), table.groups.borrow());
        let (mut found, mut gone) = (Vec::new(), Vec::new());
        let ranges = if recent.is_empty() { &[] } else { ranges };
        for (place, range) in ranges.iter().enumerate() {
            let entries = recent.range::<[u8], _>((Bound::Included(range.low), Bound::Unbounded));
            for entry in entries.take_while(|entry| range.reaches(entry)) {
                if groups.is_gone(row_id(entry), core.horizon.get()) {
                    gone.push(entry.clone());
                } else {
                    found.push((place, row_id(entry)));
                }
            }
            gone.drain(..).for_each(|entry| _ = recent.remove(&entry));
        }
        found
    }
}

/// The entries of one group's rows, from the id `start` on.
pub async fn read_entries(core: &Core, table: &Table, definition: &Index, start: i64) -> Result<Entries> {
    let next = table.groups.borrow().from(start).map(|group| {
        let mut rows = group.survivors(group.ids.rank(start));
        rows.retain(|&row| !group.stamps.row(row.into()).is_gone(core.horizon.get()));
        (group.data.clone(), group.ids.clone(), rows)
    });
    let Some((data, ids, rows)) = next else {
        return Ok(Entries::new(definition, &[], [].into_iter(), start..table.next_row.get()));
    };
    let mut columns = Vec::new();
    for attribute in definition.key.iter().filter(|_| !rows.is_empty()) {
        columns.push(data.column(attribute, &rows, &core.cache).await?);
    }
    core.files.disk.pause().await;
    Ok(Entries::new(definition, &columns, rows.iter().map(|&row| ids.get(row.into())), start..ids.end()))
}
