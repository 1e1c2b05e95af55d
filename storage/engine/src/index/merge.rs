//! Merges an index's runs, so that lookups search few, and drops the entries of dead rows.

use std::ops::Range;
use std::rc::Rc;

use damson_types::Result;

use super::TableIndex;
use super::key::{is_less, row_id};
use super::run::{Run, RunWriter};
use crate::columns::Strings;
use crate::engine::Core;
use crate::table::compaction::Effort;
use crate::table::{Groups, Table};

const LEAST_MERGED: usize = 4;
const MOST_MERGED: usize = 16;

/// Does one merge, and returns whether there was one to do.
pub async fn merge_runs(core: &Core, table: &Table, index: &TableIndex, effort: Effort) -> Result<bool> {
    let _alone = index.merging.acquire().await;
    let runs = index.runs();
    let Some(chosen) = choose(&runs, &table.groups.borrow(), effort).filter(|_| index.is_part_of(table))
    else {
        return Ok(false);
    };
    let merged = merge(core, table, &runs[chosen.clone()]).await?;
    // Runs that were added meanwhile come later, so the places still hold.
    index.replace_runs(core, table, chosen, merged);
    Ok(true)
}

fn choose(runs: &[Rc<Run>], groups: &Groups, effort: Effort) -> Option<Range<usize>> {
    let alike = (0..runs.len()).find_map(|first| {
        let (mut total, mut largest, mut best) = (0, 0, None);
        for (count, run) in (1..=MOST_MERGED).zip(&runs[first..]) {
            (total, largest) = (total + run.entries, largest.max(run.entries));
            if count >= LEAST_MERGED && 3 * largest <= total {
                best = Some(first..first + count);
            }
        }
        best
    });
    let tolerance = if effort == Effort::Vacuum { 1.0 } else { 1.5 };
    let is_wasteful = |&place: &usize| {
        let start = place.checked_sub(1).map_or(0, |previous| runs[previous].end_row);
        tolerance * (most_live_rows(groups, start..runs[place].end_row) as f64) < runs[place].entries as f64
    };
    alike.or_else(|| (0..runs.len()).find(is_wasteful).map(|place| place..place + 1))
}

fn most_live_rows(groups: &Groups, ids: Range<i64>) -> usize {
    let first = groups.partition_point(|group| group.ids.base <= ids.start).saturating_sub(1);
    let overlapping = groups[first..].iter().take_while(|group| group.ids.base < ids.end);
    overlapping
        .map(|group| (group.ids.rank(ids.end) - group.ids.rank(ids.start)).min(group.live_rows()))
        .sum()
}

struct Cursor<'a> {
    run: &'a Run,
    number: usize,
    page: Strings,
    row: usize,
}

impl Cursor<'_> {
    fn entry(&self) -> &[u8] {
        self.page.get(self.row)
    }
}

async fn merge(core: &Core, table: &Table, runs: &[Rc<Run>]) -> Result<Option<Rc<Run>>> {
    let mut writer = RunWriter::new(&core.files);
    // In the order of their entries.
    let mut cursors: Vec<Cursor> = Vec::new();
    for run in runs {
        cursors.extend(run.read_page(0).await?.map(|page| Cursor { run, number: 0, page, row: 0 }));
    }
    cursors.sort_by(|a, b| a.entry().cmp(b.entry()));
    while let Some(least) = cursors.first_mut() {
        let is_gone = table.groups.borrow().is_gone(row_id(least.entry()), core.horizon.get());
        if !is_gone && writer.push(least.entry()) {
            writer.end_page().await?;
        }
        least.row += 1;
        if least.row == least.page.len() {
            core.files.disk.pause().await;
            let Some(page) = least.run.read_page(least.number + 1).await? else {
                cursors.remove(0);
                continue;
            };
            (least.number, least.page, least.row) = (least.number + 1, page, 0);
        }
        let passed =
            cursors[1..].iter().take_while(|other| is_less(other.entry(), cursors[0].entry())).count();
        cursors[..=passed].rotate_left(1);
    }
    writer.finish(runs[runs.len() - 1].end_row).await
}
