//! The engine, as one statement of one transaction uses it.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use arrow_buffer::BooleanBuffer;
use damson_control::message::{Conflicts, FromSegment, Outcome};
use damson_engine::{Claim, Destination, Engine, View, Writer};
use damson_executor::{Inserter, Pending, Tables};
use damson_plan::write::{ClaimAction, Target};
use damson_types::ids::{IndexId, QueryId, StorageId};
use damson_types::scan::{Index, KeyRange, RowGroup, Rows};
use damson_types::{Batch, Result, Type, Value, column};

use super::PlanRun;
use super::external::ExternalInserter;
use crate::session::Session;

pub struct Statement {
    pub session: Rc<Session>,
    pub query: QueryId,
    view: Cell<View>,
    is_rerun: Cell<bool>,
    writer: OnceCell<Writer>,
}

impl Statement {
    pub fn new(session: Rc<Session>, query: QueryId, view: View) -> Statement {
        Statement { session, query, view: view.into(), is_rerun: false.into(), writer: OnceCell::new() }
    }

    pub fn engine(&self) -> &Engine {
        &self.session.primary.engine
    }

    pub fn writer(&self) -> &Writer {
        self.writer.get_or_init(|| {
            let (outbox, query) = (self.session.outbox.clone(), self.query);
            let on_wait =
                move |holder, waiting| outbox.send(&FromSegment::RowWait { query, holder, waiting });
            self.engine().writer(self.view.get(), Rc::new(on_wait))
        })
    }

    /// Moves on to the newest commit that has reached this segment, which the master has published as a snapshot.
    /// Fails if the statement has something to undo, or there is no newer commit.
    pub fn start_again(&self) -> bool {
        let (snapshot, writer) = (self.session.newest_commit(), self.writer());
        if writer.has_changed_rows() || snapshot <= self.view.get().snapshot {
            return false;
        }
        self.view.update(|view| View { snapshot, ..view });
        writer.set_snapshot(snapshot);
        self.is_rerun.set(true);
        true
    }

    pub fn is_rerun(&self) -> bool {
        self.is_rerun.get()
    }

    /// Deletes the rows that an index on one `int8` has under these keys.
    pub async fn delete_keys(&self, storage: StorageId, index: &Index, keys: &[i64]) -> Result<()> {
        let range = |key: &i64| KeyRange { prefix: vec![Value::Int(*key)], ..KeyRange::default() };
        let ranges: Vec<_> = keys.iter().map(range).collect();
        for found in self.engine().row_groups(self.view.get(), storage, Some((index, &ranges))).await? {
            let ids = found.row_ids().await?.read(&Type::Int8, Rows::Range(0, found.rows()));
            let ids = column::integers(&ids).expect("row ids are integers");
            self.writer().claim(storage, &ids, Claim::Delete).await?;
        }
        Ok(())
    }

    /// Says where the transaction stands here, after a statement that succeeded.
    pub async fn conclude(&self, mut outcome: Outcome, prepare: bool) -> Result<Outcome> {
        let (engine, transaction) = (self.engine(), self.view.get().transaction);
        outcome.wrote = engine.has_written(transaction);
        if outcome.wrote && prepare {
            engine.prepare(transaction).await?;
            outcome.prepared = true;
        }
        Ok(outcome)
    }
}

impl Tables for PlanRun {
    fn row_groups<'a>(
        &'a self,
        storage: StorageId,
        lookup: Option<(&'a Index, &'a [KeyRange])>,
    ) -> Pending<'a, Vec<Rc<dyn RowGroup>>> {
        let (engine, view) = (self.statement.engine(), self.statement.view.get());
        match self.moving.and_then(|moving| moving.except) {
            None => Box::pin(engine.row_groups(view, storage, lookup)),
            Some(except) => Box::pin(engine.changed_rows(storage, view.snapshot, except)),
        }
    }

    fn on_scanned(&self, rows: usize) {
        self.progress.on_read(rows);
    }

    fn inserter<'a>(
        &'a self,
        target: &'a Target,
        skip_conflicts: &'a [IndexId],
    ) -> Result<Box<dyn Inserter + 'a>> {
        if let Some(table) = &target.external {
            return Ok(Box::new(ExternalInserter::new(
                &self.session().primary.replica,
                table,
                self.settings.context()?,
            )?));
        }
        let Target { storage, attributes, indexes, .. } = target;
        let destination = Destination {
            storage: *storage,
            attributes,
            indexes,
            skip_conflicts,
            retry_conflicts: match self.conflicts {
                Conflicts::Fatal if !skip_conflicts.is_empty() => skip_conflicts,
                _ => &target.retry_conflicts,
            },
        };
        Ok(Box::new(TableInserter(self.statement.writer().inserter(destination))))
    }

    fn claim<'a>(
        &'a self,
        storage: StorageId,
        row_ids: &'a [i64],
        action: ClaimAction,
    ) -> Pending<'a, BooleanBuffer> {
        if self.moving.is_some() {
            return Box::pin(async move {
                self.statement.writer().move_away(storage, row_ids).await?;
                Ok(BooleanBuffer::new_set(row_ids.len()))
            });
        }
        let claim = match action {
            ClaimAction::Delete => Claim::Delete,
            ClaimAction::Lock => Claim::Lock,
        };
        Box::pin(self.statement.writer().claim(storage, row_ids, claim))
    }
}

struct TableInserter<'a>(damson_engine::Inserter<'a>);

impl Inserter for TableInserter<'_> {
    fn insert(&mut self, batch: Batch) -> Pending<'_, Option<BooleanBuffer>> {
        Box::pin(self.0.insert(batch))
    }

    fn finish(&mut self) -> Pending<'_, ()> {
        Box::pin(self.0.finish())
    }
}
