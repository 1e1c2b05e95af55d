//! Rewrites neighbouring groups as one file: to move a tail to disk, to shed dead rows, or to join small groups.
//!
//! Rows keep their ids and their order. Stamps are copied only when the new file is ready, so writers never wait.

use std::ops::Range;

use damson_types::Result;
use damson_types::scan::MAX_GROUP_ROWS;

use super::row_ids::MAX_SPAN;
use super::{Data, Group, RowIds, Table};
use crate::columns::Rows;
use crate::engine::Core;
use crate::files::{ColumnFile, Removal};
use crate::log::{Position, record};

/// A group holds about this much at most when decoded, unless one row is larger.
pub const GROUP_BYTES: usize = 64 << 20;
/// A tail of this size takes no more rows.
const TAIL_BYTES: usize = 4 << 20;
/// Small groups are joined once there are this many, so each row is rewritten a logarithmic number of times.
const LEAST_JOINED: usize = 4;
const MOST_JOINED: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Routine,
    /// Also moves every tail to disk.
    FreeMemory,
    /// Also sheds every dead row.
    Vacuum,
}

/// Whether the table's last group can take `more` rows.
pub fn is_open(table: &Table, group: &Group, more: usize) -> bool {
    group.tail().is_some()
        && group.ids.base >= table.sealed_below.get()
        && group.data.memory_bytes() < TAIL_BYTES
        // Counting ids, not rows, keeps the limit in a replay, which sheds no dead rows.
        && (table.next_row.get() - group.ids.base) as usize + more <= MAX_GROUP_ROWS
}

/// Does one step, and returns whether there was one to do.
pub async fn compact(core: &Core, table: &Table, effort: Effort) -> Result<bool> {
    let _alone = table.compacting.acquire().await;
    if table.is_dropped.get() {
        return Ok(false);
    }
    let Some((bases, ids, sources)) = plan(core, table, effort) else { return Ok(false) };
    let mut new = None;
    if ids.len() > 0 {
        let table_rows = table.groups.borrow().live_rows();
        let rows = gather(core, &sources).await?;
        new = Some((ids, ColumnFile::write(&core.files, &rows, table_rows).await?));
    }
    if !table.is_dropped.get() {
        replace(core, table, bases, new, Removal::After);
    }
    Ok(true)
}

/// Removes the files of statements that were undone, which needs no room on the disk.
pub fn drop_undone(core: &Core, table: &Table) {
    let is_undone = |group: &&Group| group.tail().is_none() && group.stamps.is_undone(group.rows());
    let bases: Vec<i64> =
        table.groups.borrow().iter().filter(is_undone).map(|group| group.ids.base).collect();
    bases.into_iter().for_each(|base| replace(core, table, base..base + 1, None, Removal::Unread));
}

fn replace(
    core: &Core,
    table: &Table,
    bases: Range<i64>,
    new: Option<(RowIds, ColumnFile)>,
    removal: fn(Position) -> Removal,
) {
    new.iter().for_each(|(_, columns)| columns.file.publish());
    let logged = core.log.append(|output| record::replace(output, table.storage, &bases, new.as_ref()));
    for old in table.groups.borrow_mut().replace(bases, new) {
        if let Data::File(columns) = old.data {
            columns.file.retire(removal(logged));
        }
    }
}

type Source = (Data, Vec<u16>);

fn plan(core: &Core, table: &Table, effort: Effort) -> Option<(Range<i64>, RowIds, Vec<Source>)> {
    let all = table.groups.borrow();
    let stays_open = |last: &Group| {
        is_open(table, last, 1)
            && (effort == Effort::Routine || last.rows() == 0 || !is_due(core, last, effort))
    };
    let closed = &all[..all.len() - usize::from(all.last().is_some_and(stays_open))];
    let chosen = &closed[choose(core, closed, effort)?];
    let bases = chosen[0].ids.base..chosen[chosen.len() - 1].ids.base + 1;
    table.sealed_below.set(table.sealed_below.get().max(bases.end));
    let sources: Vec<Source> = chosen.iter().map(|group| (group.data.clone(), group.survivors(0))).collect();
    let ids = RowIds::listed(
        bases.start,
        chosen.iter().zip(&sources).flat_map(|(group, (_, rows))| group.ids_of(rows)),
    );
    Some((bases, ids, sources))
}

fn is_due(core: &Core, group: &Group, effort: Effort) -> bool {
    let dead = group.stamps.dead.count();
    match group.data {
        Data::Tail(_) => {
            effort == Effort::FreeMemory
                || core.tuning.is_worth_a_file(group.rows(), group.data.memory_bytes())
        }
        Data::File(_) => {
            can_move(group) && (3 * dead >= group.rows() || (effort == Effort::Vacuum && dead > 0))
        }
    }
}

/// A file of an open transaction may yet be removed whole.
fn can_move(group: &Group) -> bool {
    group.tail().is_some() || !group.stamps.has_pending_inserts()
}

fn choose(core: &Core, groups: &[Group], effort: Effort) -> Option<Range<usize>> {
    if let Some(first) = groups.iter().position(|group| group.live_rows() == 0) {
        return Some(
            first..first + groups[first..].iter().take_while(|group| group.live_rows() == 0).count(),
        );
    }
    (0..groups.len()).find_map(|first| {
        let count =
            worth_joining(&groups[first..], effort).or(is_due(core, &groups[first], effort).then_some(1))?;
        Some(first..first + count)
    })
}

/// How many of the first groups to join: as many as fit, provided that none is most of the result.
fn worth_joining(groups: &[Group], effort: Effort) -> Option<usize> {
    let (base, attributes) = (groups[0].ids.base, groups[0].data.attributes());
    let (mut rows, mut bytes, mut largest, mut best) = (0, 0, 0, None);
    for (count, group) in (1..=MOST_JOINED).zip(groups) {
        rows += group.live_rows();
        bytes += group.data.memory_bytes() / group.rows() * group.live_rows();
        largest = largest.max(group.live_rows());
        let fits = rows <= MAX_GROUP_ROWS && bytes <= GROUP_BYTES && group.ids.end() - base <= MAX_SPAN;
        if !fits || !can_move(group) || group.data.attributes() != attributes {
            break;
        }
        if (count >= LEAST_JOINED && 2 * largest <= rows) || (count > 1 && effort == Effort::Vacuum) {
            best = Some(count);
        }
    }
    best
}

async fn gather(core: &Core, sources: &[Source]) -> Result<Rows> {
    let mut gathered = Rows::new(sources[0].0.attributes());
    for (data, rows) in sources {
        let kept = rows.iter().map(|&row| usize::from(row));
        for (place, values) in gathered.columns.iter_mut().enumerate() {
            values.append(&match data {
                Data::Tail(tail) => tail.rows().columns[place].take(kept.clone()),
                Data::File(file) => file.decode(place).await?.into_values().take(kept.clone()),
            });
            core.files.disk.pause().await;
        }
        gathered.count += rows.len();
    }
    Ok(gathered)
}
