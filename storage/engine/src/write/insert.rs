//! Gathers a statement's rows. Many go straight to a file; few go to the table's tail and the log.

use std::rc::Rc;

use arrow_buffer::BooleanBuffer;
use damson_types::ids::{IndexId, StorageId};
use damson_types::scan::{Attribute, Block, Index, MAX_GROUP_ROWS, Rows as Chosen};
use damson_types::{ArrayRef, Batch, Result};

use super::Statement;
use super::unique::{Checker, Keys, Verdict};
use crate::columns::{Rows, Values, missing_block};
use crate::files::ColumnFile;
use crate::index::key::Entries;
use crate::log::record;
use crate::sync::Charge;
use crate::table::compaction::{GROUP_BYTES, is_open};
use crate::table::{Data, Group, RowIds, Table, Tail};

/// Where an `Inserter` puts rows.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub storage: StorageId,
    pub attributes: &'a [Attribute],
    pub indexes: &'a [Index],
    /// Rows that would break one of these are dropped, as in `ON CONFLICT DO NOTHING`.
    pub skip_conflicts: &'a [IndexId],
    /// In these, a key that was committed after the snapshot gives 40001, even if they skip conflicts.
    pub retry_conflicts: &'a [IndexId],
}

pub struct Inserter<'a> {
    statement: Rc<Statement>,
    destination: Destination<'a>,
    gathered: Rows,
    charge: Charge,
    /// Keys that another row has, which the statement may yet delete.
    doubtful: Vec<Keys<'a>>,
}

impl<'a> Inserter<'a> {
    pub(super) fn new(statement: Rc<Statement>, destination: Destination<'a>) -> Inserter<'a> {
        let gathered = Rows::new(destination.attributes.iter().map(|attribute| attribute.id).collect());
        Inserter {
            charge: statement.core.gathered.charge(0),
            statement,
            destination,
            gathered,
            doubtful: Vec::new(),
        }
    }

    /// Returns the rows that were stored, or `None` for all.
    pub async fn insert(&mut self, batch: Batch) -> Result<Option<BooleanBuffer>> {
        let mut skipped = Vec::new();
        let mut start = 0;
        while start < batch.rows {
            let piece = self.next_piece(&batch, start);
            self.gathered.append_batch(&piece);
            self.charge.set(self.gathered.memory_bytes().max(self.charge.bytes()));
            if self.is_full() || !self.destination.skip_conflicts.is_empty() {
                skipped.extend(self.store().await?.into_iter().map(|row| start + row));
            }
            start += piece.rows;
        }
        Ok((!skipped.is_empty())
            .then(|| BooleanBuffer::collect_bool(batch.rows, |row| skipped.binary_search(&row).is_err())))
    }

    /// Follows the last batch, and the statement's deletes.
    pub async fn finish(&mut self) -> Result<()> {
        if self.gathered.count > 0 {
            self.store().await?;
        }
        if !self.doubtful.is_empty() {
            let table = self.statement.core.table(self.destination.storage);
            let checker = Checker {
                statement: &self.statement,
                table: &table,
                destination: self.destination,
                is_final: true,
            };
            for keys in std::mem::take(&mut self.doubtful) {
                checker.check(vec![keys]).await?;
            }
        }
        Ok(())
    }

    fn next_piece(&self, batch: &Batch, start: usize) -> Batch {
        let rows = (batch.rows - start).min(MAX_GROUP_ROWS - self.gathered.count);
        let mut piece = if rows == batch.rows { batch.clone() } else { batch.slice(start, rows) };
        while piece.rows > 1 && piece.bytes() > GROUP_BYTES {
            piece = piece.slice(0, piece.rows / 2);
        }
        piece
    }

    fn is_full(&self) -> bool {
        let (all, own) = (&self.statement.core.gathered, self.charge.bytes());
        self.gathered.count == MAX_GROUP_ROWS
            || self.gathered.memory_bytes() >= GROUP_BYTES
            || (all.bytes() > self.statement.core.tuning.gathered_bytes && own >= all.bytes() / all.charges())
    }

    /// Returns the places, in ascending order, of the gathered rows that were skipped.
    async fn store(&mut self) -> Result<Vec<usize>> {
        let empty = Rows::new(self.gathered.attributes.clone());
        let mut rows = std::mem::replace(&mut self.gathered, empty);
        let (statement, destination) = (&*self.statement, self.destination);
        let (core, table) = (&*statement.core, statement.core.table(destination.storage));
        statement.has_changed_rows.set(true);
        core.log.make_room().await?;
        let first = if core.tuning.is_worth_a_file(rows.count, rows.memory_bytes()) {
            Box::pin(store_in_file(statement, &table, &rows)).await?
        } else {
            if core.tails.bytes() > 2 * core.tuning.tail_bytes {
                Box::pin(crate::maintenance::shrink_tails(core)).await?;
            }
            store_in_tail(statement, &table, &rows)?
        };
        let verdict = self.index(&table, &rows, first).await?;
        // A load that filled one group is likely to fill another, and fresh pages cost as much as encoding.
        if rows.count == MAX_GROUP_ROWS && core.gathered.bytes() <= core.tuning.gathered_bytes / 2 {
            rows.columns.iter_mut().for_each(Values::clear);
            self.gathered.columns = rows.columns;
        } else {
            self.charge.set(0);
        }

        self.doubtful.extend(verdict.doubtful);
        Ok(verdict.skipped.into_iter().map(|id| (id - first) as usize).collect())
    }

    async fn index(&self, table: &Table, rows: &Rows, first: i64) -> Result<Verdict<'a>> {
        let (statement, destination, core) = (&*self.statement, self.destination, &self.statement.core);
        let (ids, mut keys) = (first..first + rows.count as i64, Vec::new());
        for definition in destination.indexes {
            let columns: Vec<ArrayRef> =
                definition.key.iter().map(|attribute| key_column(rows, attribute)).collect();
            let entries = Entries::new(definition, &columns, ids.clone(), ids.clone());
            table.index(definition.id).catch_up(core, table, definition, Some(&entries)).await?;
            if definition.unique {
                keys.push(Keys::new(definition, entries));
            }
        }
        Checker { statement, table, destination, is_final: false }.check(keys).await
    }
}

fn key_column(rows: &Rows, attribute: &Attribute) -> ArrayRef {
    let missing =
        || Block::read(&missing_block(attribute, rows.count), &attribute.ty, Chosen::Range(0, rows.count));
    rows.column(attribute.id).map_or_else(missing, |values| values.clone().into_array())
}

/// Returns the first row's id.
async fn store_in_file(statement: &Statement, table: &Table, rows: &Rows) -> Result<i64> {
    let core = &statement.core;
    let table_rows = table.groups.borrow().live_rows() + rows.count;
    let columns = ColumnFile::write(&core.files, rows, table_rows).await?;
    statement.begin_write(table, true)?;
    columns.file.publish();
    // The file is synced while the statement prepares the next.
    core.log.request_flush();
    Ok(add_group(statement, table, rows.count, Data::File(Rc::new(columns))))
}

fn store_in_tail(statement: &Statement, table: &Table, rows: &Rows) -> Result<i64> {
    statement.begin_write(table, true)?;
    let takes_rows =
        |last: &Group| is_open(table, last, rows.count) && last.data.attributes() == rows.attributes;
    if !table.groups.borrow().last().is_some_and(takes_rows) {
        return Ok(add_group(
            statement,
            table,
            rows.count,
            Data::Tail(Tail::new(rows.clone(), &statement.core.tails)),
        ));
    }
    let first = table.next_row.get();
    statement.core.log.append(|output| record::append(output, table.storage, rows, &statement.version));
    table.append(rows, &statement.version);
    Ok(first)
}

fn add_group(statement: &Statement, table: &Table, rows: usize, data: Data) -> i64 {
    let first = table.next_row.get();
    let group = Group::new(RowIds::dense(first, rows), data, Some(&statement.version));
    statement
        .core
        .log
        .append(|output| record::group(output, table.storage, &group, Some(&statement.version)));
    table.push(group);
    first
}
