//! Drives the commit [`Coordinator`] with the real log and streams.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use damson_catalog::{Catalog, Change};
use damson_control::commit::{Action, Coordinator, Record};
use damson_control::message::ToSegment;
use damson_types::ids::{CommitNumber, SegmentId, TransactionId};
use damson_types::{Error, Result, SqlState};
use tokio::sync::{Mutex, oneshot};

use crate::store::{Contents, Edit};
use crate::{Master, stored_catalog};

const PREFIX: &str = "commit/";
const NEWEST_KEY: &str = "newest_commit";

const TRANSACTION_RESOLUTION_UNKNOWN: SqlState = SqlState(*b"08007");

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
        let _turn = tokio::select! {
            biased;
            turn = self.commits.catalog_turn.lock() => turn,
            error = self.store.until_hung() => return Err(error),
        };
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
            self.admission.forget(dropped.oid);
        }
        Ok(())
    }

    /// Lets go of the clients whose records are in a write that hangs. Their sessions keep their locks, and wait on.
    pub fn dismiss_clients_in_doubt(&self, cause: Error) {
        let in_doubt: HashSet<_> = self.commits.coordinator.borrow().in_doubt().collect();
        let error = outcome_unknown(cause);
        for session in self.sessions().iter().filter(|session| in_doubt.contains(&session.transaction_id())) {
            session.hang_up(error.clone());
        }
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

/// For a client whose change is in the write that hangs.
pub fn outcome_unknown(cause: Error) -> Error {
    let message = format!("the outcome of the commit is unknown, because {}", cause.message);
    Error::new(TRANSACTION_RESOLUTION_UNKNOWN, message)
        .detail(cause.detail.clone().unwrap_or_default())
        .hint("Once the disk answers, or the master restarts, look whether the transaction took effect.")
}

fn key(number: CommitNumber) -> String {
    format!("{PREFIX}{number}")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use damson_catalog::{Column, Definition, Object, Policy, ResourceGroup, Table, oids};
    use damson_control::config::ClusterConfig;
    use damson_control::{MASTER_NAME, Process};
    use damson_reactor::{Driver, block_on, yield_now};
    use damson_types::Type;
    use damson_types::ids::{Oid, StorageId};
    use futures::FutureExt;

    use super::*;

    const OID: Oid = Oid(20_000);

    /// Gives `test` a master with no hosts, and the change that drops an object which it has just created.
    fn with_object(parent: Oid, definition: Definition, test: impl AsyncFnOnce(Rc<Master>, &[Change])) {
        let directory = tempfile::tempdir().unwrap();
        damson_control::init(directory.path(), &ClusterConfig::local(0, 1, 1, false, None).unwrap()).unwrap();
        let object = Some(Arc::new(Object::new(OID, "doomed", parent, oids::ADMINISTRATOR, definition)));
        let run = async {
            let master = Master::start(Process::load(&directory.path().join(MASTER_NAME))?).await?;
            let creation = Change { oid: OID, before: None, after: object.clone() };
            master.commit(master.ids.transaction(), &[creation]).await?;
            test(master, &[Change { oid: OID, before: object, after: None }]).await;
            Ok::<_, Error>(())
        };
        block_on(Driver::Portable, run).unwrap().unwrap();
    }

    #[test]
    fn a_segment_that_returns_just_after_a_drop_keeps_what_an_older_snapshot_reads() {
        let table = Table::new(Column::list([("id", Type::Int4)]), StorageId(7), Policy::Random, 0);
        with_object(oids::FIRST_PUBLIC_SCHEMA, Definition::Table(table), async |master, dropping| {
            let is_garbage = || {
                let order = master.garbage_among(vec![StorageId(7)], vec![]);
                matches!(order, ToSegment::Drop { storages, .. } if !storages.is_empty())
            };
            let older = master.snapshot();
            let mut commit = Box::pin(master.commit(master.ids.transaction(), dropping));
            assert!(commit.as_mut().now_or_never().is_none());
            while master.catalog().get(OID).is_some() {
                yield_now().await;
            }
            // The committing session has not run again yet.
            assert!(!is_garbage());
            commit.await.unwrap();
            drop(older);
            master.collect_garbage();
            assert!(is_garbage());
        });
    }

    #[test]
    fn a_dropped_resource_group_is_forgotten() {
        let group = ResourceGroup { concurrency: 1, cpu_share: 1, memory_percent: None };
        with_object(oids::CLUSTER, Definition::ResourceGroup(group), async |master, dropping| {
            master.admission.enter_group(OID, 1).await;
            assert_eq!(master.admission.usage(OID).executed, 1);
            master.commit(master.ids.transaction(), dropping).await.unwrap();
            assert_eq!(master.admission.usage(OID).executed, 0);
        });
    }
}
