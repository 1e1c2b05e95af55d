//! What the planner knows of each table's rows.
//!
//! Segments gather statistics as they write. The master fetches them before it plans a query on a table that
//! has changed enough, and keeps them only in memory.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use damson_catalog::{Object, Policy};
use damson_control::message::Work;
use damson_types::ids::StorageId;
use damson_types::statistics::TableStatistics;
use damson_types::{Result, Value};

use crate::session::Session;

/// Statistics are stale once one row in this many has changed, and a few more.
const STALE_RATIO: u64 = 10;
const STALE_ROWS: u64 = 5;

/// Kept plans are made again once a table has doubled or halved, by at least this many rows.
const REPLAN_ROWS: u64 = 200;

/// Past this much in all, the statistics that no plan has used for `IDLE_TIME` are forgotten.
const KEPT_BYTES: usize = 256 << 20;
const IDLE_TIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Statistics {
    known: RefCell<HashMap<StorageId, Known>>,
    generation: Cell<u64>,
}

struct Known {
    statistics: Arc<TableStatistics>,
    bytes: usize,
    used: Cell<Instant>,
    /// Since they were fetched.
    changed_rows: u64,
    /// The rows when plans were last made to notice its size, and how many have come or gone since.
    planned_rows: u64,
    growth: i64,
}

impl Statistics {
    pub fn get(&self, storage: StorageId) -> Option<Arc<TableStatistics>> {
        self.known.borrow().get(&storage).map(|known| known.statistics.clone())
    }

    /// Changes when plans that were kept may have become poor.
    pub fn generation(&self) -> u64 {
        self.generation.get()
    }

    pub fn forget(&self, storage: StorageId) {
        self.known.borrow_mut().remove(&storage);
    }

    pub fn invalidate(&self, storage: StorageId) {
        self.forget(storage);
        self.generation.update(|generation| generation + 1);
    }

    pub fn on_written(&self, storage: StorageId, rows: u64, growth: i64) {
        if let Some(known) = self.known.borrow_mut().get_mut(&storage) {
            known.changed_rows += rows;
            known.growth += growth;
            let expected = known.planned_rows.saturating_add_signed(known.growth);
            if expected.max(known.planned_rows) > 2 * expected.min(known.planned_rows) + REPLAN_ROWS {
                (known.planned_rows, known.growth) = (expected, 0);
                self.generation.update(|generation| generation + 1);
            }
        }
    }

    fn is_fresh(&self, object: &Object) -> bool {
        let Some(table) = object.table().filter(|table| table.is_stored()) else { return true };
        self.known.borrow().get(&table.storage).is_some_and(
            |Known { statistics, changed_rows, used, .. }| {
                used.set(Instant::now());
                let slack = STALE_ROWS.min(statistics.rows);
                *changed_rows <= statistics.rows / STALE_RATIO + slack
                    && table.columns.iter().rev().take(1).all(|column| statistics.column(column.id).is_some())
            },
        )
    }

    fn set(&self, storage: StorageId, statistics: TableStatistics) {
        let mut known = self.known.borrow_mut();
        let (planned_rows, growth) =
            known.get(&storage).map_or((statistics.rows, 0), |old| (old.planned_rows, old.growth));
        let (bytes, used) = (bytes_of(&statistics), Instant::now().into());
        known.insert(
            storage,
            Known { statistics: Arc::new(statistics), bytes, used, changed_rows: 0, planned_rows, growth },
        );
    }

    fn trim(&self, most_bytes: usize, now: Instant) {
        let mut known = self.known.borrow_mut();
        if known.values().map(|known| known.bytes).sum::<usize>() > most_bytes
            && known.extract_if(|_, known| now - known.used.get() > IDLE_TIME).count() > 0
        {
            // A kept plan would no longer hear that its table has grown.
            self.generation.update(|generation| generation + 1);
        }
    }
}

fn bytes_of(statistics: &TableStatistics) -> usize {
    let of_value = |value: &Value| match value {
        Value::Text(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::List(values) => size_of_val(&values[..]),
        _ => 0,
    };
    let columns = statistics.columns.iter().map(|column| {
        size_of_val(&column.distinct.registers[..])
            + size_of_val(&column.sample[..])
            + column.sample.iter().map(of_value).sum::<usize>()
    });
    columns.sum()
}

impl Session {
    /// Fetches the statistics of those tables whose own are missing or stale.
    pub async fn refresh_statistics(&self, tables: &[Arc<Object>]) -> Result<()> {
        let statistics = &self.master.statistics;
        let stale: Vec<_> = tables
            .iter()
            .filter(|table| !statistics.is_fresh(table))
            .filter_map(|table| table.table())
            .collect();
        if stale.is_empty() {
            return Ok(());
        }
        let wanted: Vec<_> = stale.iter().map(|table| (table.storage, table.attributes())).collect();
        let copies: Vec<_> = stale
            .iter()
            .map(|table| if table.policy == Policy::Replicated { 1 } else { usize::MAX })
            .collect();
        let outcomes = self.on_all_segments(Work::Statistics(wanted)).await?;
        let merge = move || {
            let merged = copies.into_iter().enumerate().map(|(place, copies)| {
                let parts =
                    outcomes.iter().take(copies).filter_map(|(_, outcome)| outcome.statistics.get(place));
                TableStatistics::merge(&parts.collect::<Vec<_>>())
            });
            merged.collect::<Vec<_>>()
        };
        for (table, merged) in stale.iter().zip(damson_reactor::blocking(merge).await) {
            statistics.set(table.storage, merged);
        }
        statistics.trim(KEPT_BYTES, Instant::now());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use damson_types::statistics::ColumnStatistics;

    use super::*;

    #[test]
    fn past_the_limit_only_idle_statistics_are_forgotten() {
        let (statistics, later) = (Statistics::default(), Instant::now() + 2 * IDLE_TIME);
        let column = ColumnStatistics { sample: vec![Value::Text("x".repeat(1000))], ..Default::default() };
        let tables = [StorageId(1), StorageId(2)];
        for storage in tables {
            statistics.set(storage, TableStatistics { rows: 1, columns: vec![column.clone()] });
        }
        statistics.known.borrow()[&tables[1]].used.set(later);
        let kept_within = |bytes| {
            statistics.trim(bytes, later);
            (tables.map(|storage| statistics.get(storage).is_some()), statistics.generation())
        };
        assert_eq!(kept_within(3000), ([true, true], 0));
        assert_eq!(kept_within(500), ([false, true], 1));
        assert_eq!(kept_within(500), ([false, true], 1));
    }
}
