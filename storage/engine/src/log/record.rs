//! The log's records: how each is written, and beside it how it is replayed.

use std::ops::Range;
use std::rc::Rc;

use damson_types::Result;
use damson_types::ids::{CommitNumber, IndexId, StatementNumber, StorageId, TransactionId};
use damson_types::scan::MAX_GROUP_ROWS;

use crate::codec::{Input, Put, malformed};
use crate::columns::{Form, Rows, Values};
use crate::engine::Core;
use crate::files::ColumnFile;
use crate::index::{Run, TableIndex};
use crate::table::row_ids::{put_ids, read_stretches, valid_id};
use crate::table::{Data, Group, RowIds, Table, Tail};
use crate::transactions::{State, Version};

const TABLE: u8 = 1;
const GROUP: u8 = 2;
const APPEND: u8 = 3;
const INSERTED: u8 = 4;
const DELETED: u8 = 5;
const REPLACE: u8 = 6;
const RUNS: u8 = 7;
const DROP_INDEX: u8 = 8;
const DROP_TABLE: u8 = 9;
const ROLL_BACK: u8 = 10;
/// Some logs have it. It says nothing that the writes do not.
const PREPARE: u8 = 11;
const COMMIT: u8 = 12;
const ABORT: u8 = 13;
const MOVED: u8 = 14;

/// Each record is its kind, then the id of its storage or its transaction.
fn start(output: &mut Vec<u8>, kind: u8, subject: u64) {
    output.push(kind);
    output.number(subject);
}

pub fn replay(core: &Core, input: &mut Input) -> Result<()> {
    let (kind, subject) = (input.byte()?, input.number()?);
    let (table, transaction) = (|| core.table(StorageId(subject)), TransactionId(subject));
    match kind {
        TABLE => table().next_row.set(valid_id(input.signed()?)?),
        GROUP => replay_group(core, &table(), input)?,
        APPEND => replay_append(core, &table(), input)?,
        INSERTED => replay_inserted(core, &table(), input)?,
        DELETED | MOVED => replay_removed(core, &table(), kind, input)?,
        REPLACE => replay_replace(core, &table(), input)?,
        RUNS => replay_runs(core, &table(), input)?,
        DROP_INDEX => _ = table().indexes.borrow_mut().remove(&IndexId(input.number()?)),
        DROP_TABLE => _ = core.tables.borrow_mut().remove(&StorageId(subject)),
        ROLL_BACK => {
            let from = StatementNumber(input.small()?);
            core.transactions.borrow_mut().entry(transaction).and_modify(|open| open.roll_back(from, false));
        }
        PREPARE => {}
        COMMIT | ABORT => {
            let outcome =
                if kind == COMMIT { State::Committed(CommitNumber(input.number()?)) } else { State::Aborted };
            core.transactions
                .borrow_mut()
                .remove(&transaction)
                .into_iter()
                .for_each(|open| open.end(outcome));
        }
        _ => return Err(malformed()),
    }
    Ok(())
}

const SETTLED: u8 = 0;
const PENDING: u8 = 1;
const COMMITTED: u8 = 2;

/// `None` is a version that every snapshot sees.
fn put_version(version: Option<&Version>, output: &mut Vec<u8>) {
    match version.map(|version| (version, version.state())) {
        None => output.push(SETTLED),
        Some((_, State::Committed(number))) => start(output, COMMITTED, number.0),
        Some((version, state)) => {
            assert_eq!(state, State::Pending, "undone writes are not logged");
            start(output, PENDING, version.transaction.0);
            output.number(version.statement.0.into());
        }
    }
}

fn read_version(core: &Core, input: &mut Input) -> Result<Option<Rc<Version>>> {
    Ok(match input.byte()? {
        SETTLED => None,
        COMMITTED => Some(Version::new(
            TransactionId(0),
            StatementNumber(0),
            State::Committed(CommitNumber(input.number()?)),
        )),
        PENDING => {
            let (transaction, statement) = (TransactionId(input.number()?), StatementNumber(input.small()?));
            Some(core.logged_transaction(transaction).version(transaction, statement))
        }
        _ => return Err(malformed()),
    })
}

pub fn table(output: &mut Vec<u8>, table: &Table) {
    start(output, TABLE, table.storage.0);
    output.signed(table.next_row.get());
}

/// A new last group.
pub fn group(output: &mut Vec<u8>, storage: StorageId, group: &Group, inserter: Option<&Version>) {
    start(output, GROUP, storage.0);
    put_version(inserter, output);
    group.ids.put(output);
    output.push(group.tail().is_some().into());
    match &group.data {
        Data::File(file) => file.put(output),
        Data::Tail(tail) => tail.rows().put(output),
    }
}

fn replay_group(core: &Core, table: &Table, input: &mut Input) -> Result<()> {
    let (inserter, ids) = (read_version(core, input)?, RowIds::read(input)?);
    let (rows, data) = if input.byte()? == 0 {
        ColumnFile::read(input, &core.files).map(|file| (file.rows, Data::File(Rc::new(file))))?
    } else {
        Rows::read(input).map(|rows| (rows.count, Data::Tail(Tail::new(rows, &core.tails))))?
    };
    if rows != ids.len() {
        return Err(malformed());
    }
    table.push(Group::new(ids, data, inserter.as_ref()));
    Ok(())
}

/// Rows for the last group, which take the table's next ids.
pub fn append(output: &mut Vec<u8>, storage: StorageId, rows: &Rows, inserter: &Version) {
    start(output, APPEND, storage.0);
    put_version(Some(inserter), output);
    rows.put(output);
}

fn replay_append(core: &Core, table: &Table, input: &mut Input) -> Result<()> {
    let (inserter, rows) = (read_version(core, input)?.ok_or_else(malformed)?, Rows::read(input)?);
    let fits = |last: &Group| {
        last.tail().is_some_and(|tail| {
            tail.rows().columns.iter().zip(&rows.columns).all(|(old, new)| are_alike(old, new))
        }) && last.rows() + rows.count <= MAX_GROUP_ROWS
            && last.data.attributes() == rows.attributes
    };
    if !table.groups.borrow().last().is_some_and(fits) {
        return Err(malformed());
    }
    table.append(&rows, &inserter);
    Ok(())
}

/// Pieces of a column differ in form only if it is numeric, or one of them is all NULLs.
fn are_alike(one: &Values, other: &Values) -> bool {
    let both = [one, other];
    one.form == other.form
        || both.iter().all(|values| matches!(values.form, Form::Decimal(_) | Form::Bytes))
        || both.iter().any(|values| values.nulls() == values.len())
}

/// In a checkpoint: who inserted some rows of the last group.
pub fn inserted(output: &mut Vec<u8>, storage: StorageId, rows: &Range<usize>, inserter: &Version) {
    start(output, INSERTED, storage.0);
    put_version(Some(inserter), output);
    output.count(rows.start);
    output.count(rows.end);
}

fn replay_inserted(core: &Core, table: &Table, input: &mut Input) -> Result<()> {
    let inserter = read_version(core, input)?.ok_or_else(malformed)?;
    let mut groups = table.groups.borrow_mut();
    let last = groups.0.last_mut().ok_or_else(malformed)?;
    let rows = input.count(last.rows())?..input.count(last.rows())?;
    last.stamps.insert(rows, &inserter);
    Ok(())
}

/// With no deleter, the rows are dead.
pub fn deleted(
    output: &mut Vec<u8>,
    storage: StorageId,
    ids: impl Iterator<Item = i64>,
    deleter: Option<&Version>,
) {
    start(output, DELETED, storage.0);
    put_version(deleter, output);
    put_ids(ids, output);
}

/// Rows that went to another segment.
pub fn moved(output: &mut Vec<u8>, storage: StorageId, ids: impl Iterator<Item = i64>, mover: &Version) {
    start(output, MOVED, storage.0);
    put_version(Some(mover), output);
    put_ids(ids, output);
}

fn replay_removed(core: &Core, table: &Table, kind: u8, input: &mut Input) -> Result<()> {
    let (deleter, mut groups) = (read_version(core, input)?, table.groups.borrow_mut());
    for id in read_stretches(input)?.into_iter().flat_map(|(first, count)| (first..).take(count)) {
        let (group, row) = groups.find(id).ok_or_else(malformed)?;
        match &deleter {
            Some(mover) if kind == MOVED => groups.0[group].stamps.moves.insert(row, mover),
            Some(deleter) => groups.0[group].stamps.deletes.insert(row, deleter),
            None => groups.0[group].stamps.dead.insert(row),
        }
    }
    Ok(())
}

pub fn replace(
    output: &mut Vec<u8>,
    storage: StorageId,
    bases: &Range<i64>,
    new: Option<&(RowIds, ColumnFile)>,
) {
    start(output, REPLACE, storage.0);
    output.signed(bases.start);
    output.signed(bases.end);
    output.push(new.is_some().into());
    if let Some((ids, file)) = new {
        ids.put(output);
        file.put(output);
    }
}

fn replay_replace(core: &Core, table: &Table, input: &mut Input) -> Result<()> {
    let bases = input.signed()?..input.signed()?;
    let new = if input.byte()? == 0 {
        None
    } else {
        Some((RowIds::read(input)?, ColumnFile::read(input, &core.files)?))
    };
    if bases.is_empty() || new.as_ref().is_some_and(|(ids, file)| ids.len() != file.rows) {
        return Err(malformed());
    }
    table.groups.borrow_mut().replace(bases, new);
    Ok(())
}

/// All the runs that the index now has.
pub fn runs(output: &mut Vec<u8>, storage: StorageId, index: &TableIndex) {
    start(output, RUNS, storage.0);
    output.number(index.id.0);
    output.count(index.runs().len());
    index.runs().iter().for_each(|run| run.put(output));
}

fn replay_runs(core: &Core, table: &Table, input: &mut Input) -> Result<()> {
    let index = table.index(IndexId(input.number()?));
    index.restore(input.list(|input| Run::read(input, &core.files).map(Rc::new))?);
    Ok(())
}

pub fn drop_index(output: &mut Vec<u8>, storage: StorageId, index: IndexId) {
    start(output, DROP_INDEX, storage.0);
    output.number(index.0);
}

pub fn drop_table(output: &mut Vec<u8>, storage: StorageId) {
    start(output, DROP_TABLE, storage.0);
}

pub fn roll_back(output: &mut Vec<u8>, transaction: TransactionId, from: StatementNumber) {
    start(output, ROLL_BACK, transaction.0);
    output.number(from.0.into());
}

pub fn outcome(output: &mut Vec<u8>, transaction: TransactionId, outcome: State) {
    match outcome {
        State::Committed(number) => {
            start(output, COMMIT, transaction.0);
            output.number(number.0);
        }
        _ => start(output, ABORT, transaction.0),
    }
}
