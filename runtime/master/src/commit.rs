//! Drives the commit [`Coordinator`] with the real log and streams.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use damson_catalog::{Catalog, Change};
use damson_control::commit::{Action, Coordinator, Record};
use damson_control::message::ToSegment;
use damson_types::ids::{CommitNumber, SegmentId, TransactionId};
use damson_types::{Error, Result};
use tokio::sync::{Mutex, oneshot};

use crate::store::{Contents, Edit};
use crate::{Master, stored_catalog};

const PREFIX: &str = "commit/";
const NEWEST_KEY: &str = "newest_commit";

type StoredRecord = (CommitNumber, TransactionId, Vec<SegmentId>);

pub struct Commits {
    coordinator: RefCell<Coordinator>,
    waiting: RefCell<HashMap<TransactionId, Waiting>>,
    /// Commits that change the catalog take turns, so that each is checked against the one before.
    catalog_turn: Mutex<()>,
}

struct Waiting {
    edits: Vec<Edit>,
    /// Published in the same step as the snapshot.
    catalog: Option<(Catalog, Vec<Change>)>,
    done: oneshot::Sender<Result<()>>,
}

impl Commits {
    pub fn load(contents: &Contents) -> Result<Commits> {
        let records = contents.all::<StoredRecord>(PREFIX)?.into_iter();
        let records = records.map(|(number, transaction, writers)| Record { number, transaction, writers });
        let coordinator = Coordinator::new(contents.get(NEWEST_KEY)?.unwrap_or_default(), records);
        Ok(Commits {
            coordinator: coordinator.into(),
            waiting: RefCell::default(),
            catalog_turn: Mutex::new(()),
        })
    }

    pub fn newest(&self) -> CommitNumber {
        self.coordinator.borrow().snapshot()
    }

    /// Fails if the transaction has lost writes.
    pub fn check(&self, transaction: TransactionId) -> Result<()> {
        self.coordinator.borrow().check(transaction)
    }

    pub fn writers(&self, transaction: TransactionId) -> Vec<SegmentId> {
        self.coordinator.borrow().writers(transaction).collect()
    }
}

impl Master {
    /// Reports an event, and carries out what follows from it.
    pub fn coordinate<T>(self: &Rc<Self>, event: impl FnOnce(&mut Coordinator) -> T) -> T {
        let result = event(&mut self.commits.coordinator.borrow_mut());
        self.carry_out_actions();
        result
    }

    /// After an error the caller aborts. The future must not be dropped: only it learns the outcome.
    pub async fn commit(self: &Rc<Self>, transaction: TransactionId, changes: &[Change]) -> Result<()> {
        self.commits.check(transaction)?;
        if changes.is_empty() {
            return self.decide(transaction, vec![], None).await;
        }
        let _turn = self.commits.catalog_turn.lock().await;
        let catalog = self.catalog().apply(changes)?;
        let edits = stored_catalog::edits(changes, &catalog, self.ids.next_oid());
        self.commits.check(transaction)?;
        self.decide(transaction, edits, Some((catalog, changes.to_vec()))).await?;
        for object in changes.iter().filter_map(|change| change.after.as_ref()) {
            object
                .resource_group()
                .inspect(|group| self.admission.set_concurrency(object.oid, group.concurrency));
        }
        for dropped in changes.iter().filter(|change| change.after.is_none()) {
            self.truncate_error_log(dropped.oid);
        }
        Ok(())
    }

    async fn decide(
        self: &Rc<Self>,
        transaction: TransactionId,
        edits: Vec<Edit>,
        catalog: Option<(Catalog, Vec<Change>)>,
    ) -> Result<()> {
        if edits.is_empty() && self.commits.writers(transaction).is_empty() {
            catalog.into_iter().for_each(|(catalog, changes)| self.publish(catalog, &changes));
            self.coordinate(|coordinator| coordinator.abort(transaction));
            return Ok(());
        }
        let (done, outcome) = oneshot::channel();
        self.commits.waiting.borrow_mut().insert(transaction, Waiting { edits, catalog, done });
        self.coordinate(|coordinator| coordinator.commit(transaction));
        outcome.await.map_err(|_| Error::internal("a commit was left undecided"))?
    }

    fn carry_out_actions(self: &Rc<Self>) {
        let next = || self.commits.coordinator.borrow_mut().poll_action();
        while let Some(action) = next() {
            match action {
                Action::Prepare { segment, transaction } => {
                    self.cluster.send(segment, &ToSegment::Prepare(transaction))
                }
                Action::Abort { segment, transaction } => {
                    self.cluster.send(segment, &ToSegment::Abort(transaction))
                }
                Action::Commit { segment, transaction, number } => {
                    self.cluster.send_commit(segment, transaction, number);
                }
                Action::Log(record) => self.log(record),
                Action::Forget(number) => self.store.defer(Edit::Delete(key(number))),
                Action::Finish { transaction, outcome } => self.finish(transaction, outcome.map(drop)),
            }
        }
    }

    fn log(self: &Rc<Self>, Record { number, transaction, writers }: Record) {
        let mut waiting = self.commits.waiting.borrow_mut();
        let mut edits =
            std::mem::take(&mut waiting.get_mut(&transaction).expect("someone waits for each commit").edits);
        edits.extend([
            Edit::put(key(number), &(number, transaction, writers)),
            Edit::put(NEWEST_KEY, &number),
        ]);
        let master = self.clone();
        self.store.write_then(edits, move |result| {
            master.coordinate(|coordinator| match result {
                Ok(()) => coordinator.on_logged(number),
                Err(error) => coordinator.on_not_logged(number, error),
            })
        });
    }

    fn finish(&self, transaction: TransactionId, outcome: Result<()>) {
        let waiting =
            self.commits.waiting.borrow_mut().remove(&transaction).expect("someone waits for each commit");
        if let (Ok(()), Some((catalog, changes))) = (&outcome, waiting.catalog) {
            self.snapshots.moves.note(&changes, self.commits.newest());
            self.publish(catalog, &changes);
        }
        let _ = waiting.done.send(outcome);
    }

    /// In one step, or a segment that returned in between would drop what older snapshots still read.
    fn publish(&self, catalog: Catalog, changes: &[Change]) {
        self.retire(catalog.unused(changes));
        self.publish_catalog(catalog);
    }
}

fn key(number: CommitNumber) -> String {
    format!("{PREFIX}{number}")
}
