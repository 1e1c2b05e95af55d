//! Moves a table's rows to new segments while others read and write it.
//!
//! All of it is one transaction, so a crash leaves the table as it was. The first round copies the rows that one
//! snapshot sees, and marks their originals as moved, which locks none of them. Each later round takes a newer
//! snapshot, deletes the copies of rows that are gone, and copies the rows that have come. It costs only what has
//! changed. The last round runs with writers shut out, so that nothing changes between it and the commit.

use std::collections::HashMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use damson_catalog::Stored;
use damson_control::message::{Moving, Work};
use damson_plan::logical::Query;
use damson_reactor::{sleep, timeout};
use damson_sql::{LockMode, Move};
use damson_types::ids::{Oid, SegmentId, StorageId};
use damson_types::{Error, Result, SqlState, Value, column};

use super::Session;
use super::statement::{stream, unnamed_columns};
use crate::locks::{Lock, Lockable};
use crate::query::{Execution, Planned};
use crate::snapshots::Snapshot;

/// Writers queue behind our wait for their lock, so it lasts no longer than this.
const LOCK_WAIT: Duration = Duration::from_millis(500);

/// Writers are let in again if the wait and the last round take longer than this together.
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Writers are shut out only after a round that took less than this.
const SHORT_ROUND: Duration = Duration::from_secs(1);

/// Writers are left alone for this long after a pause that was in vain.
const RESPITE: Duration = Duration::from_secs(1);

/// About the most copies that one message deletes.
const COPIES_PER_MESSAGE: usize = 65_536;

struct Mover<'a> {
    session: &'a Rc<Session>,
    step: &'a Move,
    old_segments: u16,
    list: Rc<Planned>,
    writes: Vec<Rc<Planned>>,
}

impl Session {
    /// Returns with writers shut out, until the transaction ends.
    pub(super) async fn move_table(self: &Rc<Self>, step: &Move, mut copied: Snapshot) -> Result<()> {
        let mover = Mover::new(self, step).await?;
        let mut started = Instant::now();
        mover.copy(&copied, None).await?;
        let deadline = self.settings().lock_timeout.map(|limit| Instant::now() + limit);
        loop {
            if started.elapsed() < SHORT_ROUND {
                if mover.try_last_round(&mut copied).await? {
                    return Ok(());
                }
                sleep(RESPITE).await;
            }
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(Error::new(
                    SqlState::LOCK_NOT_AVAILABLE,
                    "canceling statement due to lock timeout",
                )
                .detail("The table's writers left no short gap in which to finish moving it."));
            }
            started = Instant::now();
            mover.catch_up(&mut copied).await?;
        }
    }
}

impl<'a> Mover<'a> {
    async fn new(session: &'a Rc<Session>, step: &'a Move) -> Result<Mover<'a>> {
        let old_segments = session.master.monitor.topology().bucket_maps[step.old_map as usize];
        let parameters = [Value::Int(old_segments.into())];
        let plan =
            |query: &Query| Planned::new(session, query.clone(), &step.catalog, Some(&parameters), false);
        let mut writes = vec![plan(&step.copy).await?];
        if let Some(remove) = &step.remove {
            writes.push(plan(remove).await?);
        }
        Ok(Mover { session, step, old_segments, list: plan(&step.list).await?, writes })
    }

    /// Returns whether it was the last. If not, writers go on.
    async fn try_last_round(&self, copied: &mut Snapshot) -> Result<bool> {
        let (locks, owner, started) = (&self.session.master.locks, self.session.pid, Instant::now());
        let held = locks.count(owner);
        let shut_out = async {
            for &table in &self.step.tables {
                let target = Lockable::Relation(table);
                locks.acquire(Lock { owner, target, mode: LockMode::Exclusive, for_session: false }).await;
            }
        };
        let is_locked = timeout(LOCK_WAIT, shut_out).await.is_some();
        let mut round = pin!(self.catch_up(copied));
        if is_locked
            && let Some(outcome) = timeout(MAX_PAUSE.saturating_sub(started.elapsed()), &mut round).await
        {
            return outcome.map(|()| true);
        }
        locks.release_from(owner, held);
        round.await.map(|()| false)
    }

    /// Brings the copies from the snapshot `copied` to the newest.
    async fn catch_up(&self, copied: &mut Snapshot) -> Result<()> {
        let newest = self.session.master.snapshot();
        if newest.number != copied.number {
            // An updated row's old copy must go first, or the new one would break a unique key.
            self.delete_stale_copies(copied, &newest).await?;
            self.copy(&newest, Some(copied)).await?;
            *copied = newest;
        }
        Ok(())
    }

    async fn copy(&self, snapshot: &Snapshot, except: Option<&Snapshot>) -> Result<()> {
        for plan in &self.writes {
            self.execution(plan, snapshot, except)?.run(None).await?;
        }
        Ok(())
    }

    async fn delete_stale_copies(&self, copied: &Snapshot, newest: &Snapshot) -> Result<()> {
        let execution = self.execution(&self.list, copied, Some(newest))?;
        let mut rows = stream(execution, Some(unnamed_columns(&self.step.list)), "SELECT");
        let (mut gone, mut count) = (HashMap::<Oid, Vec<i64>>::new(), 0);
        while let Some(batch) = rows.next(COPIES_PER_MESSAGE).await? {
            let columns: Vec<_> = batch.columns.iter().map(column::flatten).collect();
            let [tables, names] =
                [0, 1].map(|place| column::integers(&columns[place]).expect("both are integers"));
            for (&table, &name) in tables.iter().zip(names.iter()) {
                gone.entry(Oid(table as u32)).or_default().push(name);
            }
            count += batch.rows;
            if count >= COPIES_PER_MESSAGE {
                self.delete_copies(std::mem::take(&mut gone)).await?;
                count = 0;
            }
        }
        if count > 0 { self.delete_copies(gone).await } else { Ok(()) }
    }

    async fn delete_copies(&self, gone: HashMap<Oid, Vec<i64>>) -> Result<()> {
        let in_storage = |(table, mut names): (Oid, Vec<i64>)| {
            names.sort_unstable();
            (self.step.catalog.table(table).expect("the plan scans this catalog").storage, names)
        };
        // Where no original is removed, all rows are copied, to every segment.
        let first_segment = SegmentId(if self.step.remove.is_some() { self.old_segments } else { 0 });
        let (originals, index) = (gone.into_iter().map(in_storage).collect(), self.step.index.clone());
        self.session.on_all_segments(Work::DeleteCopies { originals, index, first_segment }).await.map(drop)
    }

    fn execution(
        &self,
        plan: &Rc<Planned>,
        snapshot: &Snapshot,
        except: Option<&Snapshot>,
    ) -> Result<Execution> {
        let parameters = Rc::new([Value::Int(self.old_segments.into())]);
        let mut execution = Execution::new(self.session, plan.clone(), parameters, snapshot.clone())?;
        execution.moving = Some(Moving { except: except.map(|except| except.number) });
        Ok(execution)
    }
}

impl Drop for Mover<'_> {
    fn drop(&mut self) {
        self.session.master.discard(&[Stored::Index(StorageId::default(), self.step.index.id)]);
    }
}
