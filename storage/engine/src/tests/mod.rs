//! Tests of the engine through its public face, on a simulated disk.

mod columns;
mod durability;
mod format;
mod fuzz;
mod indexes;
mod moves;
mod versions;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use damson_types::ids::{AttributeId, CommitNumber, IndexId, StatementNumber, StorageId, TransactionId};
use damson_types::scan::{Attribute, Index, KeyRange, RowGroup, Rows, Visible};
use damson_types::statistics::TableStatistics;
use damson_types::{Batch, Result, Type, Value, column, rows};

use crate::simulation::{Dice, Scheduler, SimulatedDisk};
use crate::{Claim, Destination, Disk, Engine, Tuning, View, Writer};

const STORAGE: StorageId = StorageId(7);
const SMALL: Tuning = Tuning {
    file_rows: 16,
    tail_bytes: 1 << 20,
    gathered_bytes: 1 << 20,
    log_bytes: 4096,
    recent_index_entries: 32,
    locked_rows: 1 << 20,
};

type Row = Vec<Value>;

fn attributes(types: &[Type]) -> Vec<Attribute> {
    types
        .iter()
        .zip(1..)
        .map(|(ty, id)| Attribute { id: AttributeId(id), ty: ty.clone(), missing: Value::Null })
        .collect()
}

fn index(id: u64, key: &[Attribute], unique: bool) -> Index {
    let key_names = key.iter().map(|attribute| format!("c{}", attribute.id)).collect();
    Index { id: IndexId(id), name: format!("index{id}"), key: key.to_vec(), key_names, unique }
}

/// Rows of a key and ten times that.
fn pairs(keys: impl IntoIterator<Item = i64>) -> Vec<Row> {
    keys.into_iter().map(|key| vec![Value::Int(key), Value::Int(10 * key)]).collect()
}

/// One table of an engine, and a master's part in using it.
#[derive(Clone)]
struct Fixture {
    disk: Rc<SimulatedDisk>,
    tasks: Rc<Scheduler>,
    engine: Engine,
    tuning: Tuning,
    attributes: Vec<Attribute>,
    indexes: Vec<Index>,
    skip_conflicts: Vec<IndexId>,
    retry_conflicts: Vec<IndexId>,
    /// Numbers transactions, commits and epochs.
    clock: Rc<Cell<u64>>,
    waits: Rc<RefCell<Vec<TransactionId>>>,
}

impl Fixture {
    fn new(types: &[Type], tuning: Tuning) -> Fixture {
        Fixture::open(Rc::new(SimulatedDisk::new(Dice::new(0))), types, tuning).unwrap()
    }

    fn of_pairs() -> Fixture {
        Fixture::new(&[Type::Int8, Type::Int4], SMALL)
    }

    fn keyed() -> Fixture {
        let fixture = Fixture::of_pairs();
        Fixture { indexes: vec![index(1, &fixture.attributes[..1], true)], ..fixture }
    }

    fn open(disk: Rc<SimulatedDisk>, types: &[Type], tuning: Tuning) -> Result<Fixture> {
        let (tasks, engine) = start(disk.clone(), 1, tuning)?;
        let (indexes, skip_conflicts, retry_conflicts, waits) = Default::default();
        let (attributes, clock) = (attributes(types), Rc::new(Cell::new(1)));
        Ok(Fixture {
            disk,
            tasks,
            engine,
            tuning,
            attributes,
            indexes,
            skip_conflicts,
            retry_conflicts,
            clock,
            waits,
        })
    }

    fn crash(&mut self) {
        self.disk.lose_power();
        (self.tasks, self.engine) = start(self.disk.clone(), self.tick(), self.tuning).unwrap();
    }

    fn tick(&self) -> u64 {
        self.clock.replace(self.clock.get() + 1) + 1
    }

    fn begin(&self) -> View {
        let now = self.tick();
        View { snapshot: CommitNumber(now), transaction: TransactionId(now), statement: StatementNumber(1) }
    }

    fn commit(&self, view: View) {
        self.tasks.run(self.engine.prepare(view.transaction)).unwrap();
        self.engine.commit(view.transaction, CommitNumber(self.tick()));
        self.tasks.run(self.engine.sync()).unwrap();
    }

    /// Ends all snapshots, and lets maintenance finish.
    fn settle(&self) {
        self.engine.set_horizon(CommitNumber(self.clock.get()));
        (0..8).for_each(|_| self.tasks.run(self.engine.maintain()).unwrap());
    }

    fn writer(&self, view: View) -> Writer {
        let waits = self.waits.clone();
        let on_wait = move |holder, is_waiting| match is_waiting {
            true => waits.borrow_mut().push(holder),
            false => waits.borrow_mut().retain(|other| *other != holder),
        };
        self.engine.writer(view, Rc::new(on_wait))
    }

    fn batch(&self, values: &[Row]) -> Batch {
        let column = |(place, attribute): (usize, &Attribute)| {
            rows::column(&attribute.ty, &values.iter().map(|row| row[place].clone()).collect::<Vec<_>>())
        };
        Batch::new(self.attributes.iter().enumerate().map(column).collect(), values.len())
    }

    fn destination(&self) -> Destination<'_> {
        let Fixture { attributes, indexes, skip_conflicts, retry_conflicts, .. } = self;
        Destination { storage: STORAGE, attributes, indexes, skip_conflicts, retry_conflicts }
    }

    /// Returns the number of rows that were stored.
    async fn insert_batches(&self, view: View, batches: Vec<Batch>) -> Result<usize> {
        let (mut inserter, mut stored) = (self.writer(view).inserter(self.destination()), 0);
        for batch in batches {
            let rows = batch.rows;
            stored += inserter.insert(batch).await?.map_or(rows, |kept| kept.count_set_bits());
        }
        inserter.finish().await.map(|()| stored)
    }

    fn insert(&self, view: View, rows: &[Row]) -> Result<usize> {
        self.tasks.run(self.insert_batches(view, vec![self.batch(rows)]))
    }

    fn load(&self, rows: &[Row]) {
        let view = self.begin();
        self.insert(view, rows).unwrap();
        self.commit(view);
    }

    /// Starts `work`, and runs it until it ends or waits.
    fn start<T: 'static>(&self, work: impl AsyncFnOnce(&Fixture) -> T + 'static) -> Rc<RefCell<Option<T>>> {
        let fixture = self.clone();
        let result = self.tasks.spawn(async move { work(&fixture).await });
        self.run_all();
        result
    }

    fn run_all(&self) {
        while self.tasks.step() {}
    }

    async fn read(&self, view: View, lookup: Option<(&Index, &[KeyRange])>) -> Result<Vec<(i64, Row)>> {
        let mut all = Vec::new();
        for group in self.engine.row_groups(view, STORAGE, lookup).await? {
            all.extend(read_group(&*group, &self.attributes).await?);
        }
        Ok(all)
    }

    fn rows(&self, view: View) -> Vec<Row> {
        self.tasks.run(self.read(view, None)).unwrap().into_iter().map(|(_, row)| row).collect()
    }

    fn rows_now(&self) -> Vec<Row> {
        self.rows(self.begin())
    }

    /// Claims the rows whose first column is in `keys`.
    async fn claim_keys(&self, view: View, keys: std::ops::Range<i64>, claim: Claim) -> Result<usize> {
        let is_chosen = |row: &Row| matches!(row[0], Value::Int(key) if keys.contains(&key));
        let ids: Vec<i64> = self
            .read(view, None)
            .await?
            .iter()
            .filter(|(_, row)| is_chosen(row))
            .map(|(id, _)| *id)
            .collect();
        Ok(self.writer(view).claim(STORAGE, &ids, claim).await?.count_set_bits())
    }

    fn delete(&self, view: View, keys: std::ops::Range<i64>) -> Result<usize> {
        self.tasks.run(self.claim_keys(view, keys, Claim::Delete))
    }

    fn statistics(&self) -> TableStatistics {
        self.tasks.run(self.engine.statistics_of(&[(STORAGE, self.attributes.clone())])).unwrap().remove(0)
    }

    fn files(&self, extension: &str) -> Vec<String> {
        self.disk.contents().into_keys().filter(|name| name.ends_with(extension)).collect()
    }
}

fn start(disk: Rc<dyn Disk>, epoch: u64, tuning: Tuning) -> Result<(Rc<Scheduler>, Engine)> {
    let tasks = Rc::new(Scheduler::new(Dice::new(epoch)));
    let engine = tasks.run(Engine::open_tuned(disk, epoch, tuning))?;
    let running = engine.clone();
    tasks.spawn(async move { running.run().await });
    Ok((tasks, engine))
}

/// The transaction's next statement.
fn next(view: View) -> View {
    View { statement: StatementNumber(view.statement.0 + 1), ..view }
}

async fn read_group(group: &dyn RowGroup, attributes: &[Attribute]) -> Result<Vec<(i64, Row)>> {
    let visible: Vec<u16> = match group.visible() {
        None => (0..group.rows()).map(|row| row as u16).collect(),
        Some(Visible::Mask(mask)) => mask.set_indices().map(|row| row as u16).collect(),
        Some(Visible::Rows(rows)) => rows,
    };
    let ids = group.row_ids().await?.read(&Type::Int8, Rows::Listed(&visible));
    let mut read: Vec<(i64, Row)> =
        column::integers(&ids).unwrap().iter().map(|&id| (id, Vec::new())).collect();
    for attribute in attributes {
        let values = group.block(attribute).await?.read(&attribute.ty, Rows::Listed(&visible));
        if let Some(((low, high), words)) = group.range(attribute).zip(column::integers(&values)) {
            assert!((0..words.len()).all(|row| values.is_null(row) || (low..=high).contains(&words[row])));
        }
        read.iter_mut()
            .enumerate()
            .for_each(|(row, read)| read.1.push(rows::get(&values, &attribute.ty, row)));
    }
    Ok(read)
}
