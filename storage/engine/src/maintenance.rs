//! The work that no statement waits for: settling versions, compacting, merging runs and removing files.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use damson_types::Result;
use damson_types::ids::StorageId;

use crate::engine::Core;
use crate::index::merge_runs;
use crate::log::Position;
use crate::table::Table;
use crate::table::compaction::{Effort, compact, drop_undone};

/// A round rewrites at most this many files of a table, so that the other tables get their turn.
const STEPS_PER_ROUND: usize = 16;
/// The log is cut back after this many rounds without a record.
const IDLE_ROUNDS: u32 = 5;
/// After a failure, such as a full disk, nothing is rewritten for this many rounds.
const ROUNDS_AFTER_FAILURE: u32 = 20;

#[derive(Default)]
pub struct Maintenance {
    /// The tables that may have work.
    pub touched: RefCell<BTreeSet<StorageId>>,
    last_position: Cell<Position>,
    idle_rounds: Cell<u32>,
    rounds_to_skip: Cell<u32>,
}

/// A table that fails does not hold up the others. The first failure is returned.
pub async fn round(core: &Core) -> Result<()> {
    let state = &core.maintenance;
    let may_write = state.rounds_to_skip.replace(state.rounds_to_skip.get().saturating_sub(1)) == 0;
    let mut outcome = Ok(());
    let touched: Vec<StorageId> = state.touched.borrow().iter().copied().collect();
    for storage in touched {
        state.touched.borrow_mut().remove(&storage);
        let Some(table) = core.existing_table(storage) else { continue };
        let is_done = tend(core, &table, Effort::Routine, if may_write { STEPS_PER_ROUND } else { 0 }).await;
        if is_done != Ok(true) {
            core.touch(&table);
        }
        outcome = outcome.and(is_done.map(drop));
        core.files.disk.pause().await;
    }
    if may_write {
        outcome = outcome.and(shrink_tails(core).await);
    }
    if outcome.is_err() {
        state.rounds_to_skip.set(ROUNDS_AFTER_FAILURE);
    }
    let is_idle = state.last_position.replace(core.log.appended()) == core.log.appended();
    state.idle_rounds.set(if is_idle { state.idle_rounds.get().saturating_add(1) } else { 0 });
    if state.idle_rounds.get() == IDLE_ROUNDS && core.log.is_bloated(core.tails.bytes()) {
        core.log.request_checkpoint();
    }
    if is_idle || core.files.has_garbage() {
        outcome = outcome.and(remove_garbage(core).await);
    }
    outcome
}

/// Returns whether the table has no work left.
pub async fn tend(core: &Core, table: &Table, effort: Effort, steps: usize) -> Result<bool> {
    drop_undone(core, table);
    let is_settled = table.tidy(core.horizon.get(), &core.tails);
    let indexes: Vec<_> = table.indexes.borrow().values().cloned().collect();
    for _ in 0..steps {
        let mut has_worked = compact(core, table, effort).await?;
        for index in &indexes {
            has_worked |= merge_runs(core, table, index, effort).await?;
        }
        if !has_worked {
            return Ok(is_settled);
        }
    }
    Ok(false)
}

pub async fn remove_garbage(core: &Core) -> Result<()> {
    let synced = core.log.sync().await;
    core.files.remove_garbage(core.log.durable(), synced.is_err()).await;
    synced
}

/// Moves the largest tails to files, if all of them together are past their limit.
pub async fn shrink_tails(core: &Core) -> Result<()> {
    if core.tails.bytes() <= core.tuning.tail_bytes {
        return Ok(());
    }
    let tail_bytes = |table: &Table| -> usize {
        table
            .groups
            .borrow()
            .iter()
            .filter(|group| group.tail().is_some())
            .map(|group| group.data.memory_bytes())
            .sum()
    };
    let mut tables: Vec<_> =
        core.tables.borrow().values().map(|table| (tail_bytes(table), table.clone())).collect();
    tables.sort_by_key(|(bytes, _)| *bytes);
    // Tails that only running scans still hold are beyond our reach.
    let mut total: usize = tables.iter().map(|(bytes, _)| bytes).sum();
    while let Some((bytes, table)) = tables.pop().filter(|_| total > core.tuning.tail_bytes / 4 * 3) {
        table.tidy(core.horizon.get(), &core.tails);
        for _ in 0..STEPS_PER_ROUND {
            if tail_bytes(&table) == 0 || !compact(core, &table, Effort::FreeMemory).await? {
                break;
            }
        }
        total -= bytes;
    }
    Ok(())
}
