//! Carries out one dispatch: the slices of a plan, or some other work on tables.

mod calls;
mod copy;
mod environment;
mod external;
mod progress;
mod tables;

use std::rc::Rc;

use damson_control::message::{Conflicts, Dispatch, Moving, Outcome, StorageSize, Work};
use damson_control::motion::{Motions, Place};
use damson_engine::{Size, View};
use damson_executor::{MemoryBudget, Spools, run_slice};
use damson_expr::Settings;
use damson_plan::report::Report;
use damson_plan::sliced::Plan;
use damson_types::ids::{QueryId, SliceId};
use damson_types::{Result, SqlState, Value};
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryStreamExt};

use self::calls::Calls;
use self::copy::CopyInput;
use self::environment::SliceEnvironment;
use self::progress::Progress;
use self::tables::Statement;
use crate::session::Session;

/// Reruns here hold no locks, and could lose the same row for ever. After this many, the master takes over.
const MAX_RERUNS: usize = 16;

/// What the slices of one query share on one segment.
pub struct PlanRun {
    pub motions: Motions,
    pub copy: CopyInput,
    pub calls: Calls,
    statement: Rc<Statement>,
    plan: Rc<Plan>,
    parameters: Vec<Value>,
    settings: Settings,
    analyze: bool,
    moving: Option<Moving>,
    progress: Progress,
    memory: Rc<MemoryBudget>,
    conflicts: Conflicts,
}

type Started = (Option<Rc<PlanRun>>, LocalBoxFuture<'static, Result<Outcome>>);

/// Nothing runs until the future is polled. The run takes the messages that are addressed to the query.
pub fn start(session: &Rc<Session>, dispatch: Dispatch) -> Result<Started> {
    let Dispatch { query, work, snapshot, transaction, statement, prepare, conflicts, group, .. } = dispatch;
    let statement =
        Rc::new(Statement::new(session.clone(), query, View { snapshot, transaction, statement }));
    let Work::Plan { plan, gangs, parameters, settings, analyze, moving } = work else {
        return Ok((
            None,
            async move { statement.conclude(administer(&statement, work).await?, prepare).await }
                .boxed_local(),
        ));
    };
    let replica = &session.primary.replica;
    let place = Place::Segment { id: replica.id, outbox: session.outbox.clone() };
    let run = Rc::new(PlanRun {
        plan: session.plan(plan)?,
        motions: Motions::new(query, gangs, replica.core.topology(), replica.core.endpoint.clone(), place),
        copy: CopyInput::default(),
        calls: Calls::default(),
        memory: session.primary.memory.budget(group),
        conflicts,
        statement,
        parameters,
        settings,
        analyze,
        moving,
        progress: Progress::default(),
    });
    Ok((
        Some(run.clone()),
        async move { run.statement.conclude(run.execute().await?, prepare).await }.boxed_local(),
    ))
}

impl PlanRun {
    fn query(&self) -> QueryId {
        self.statement.query
    }

    fn session(&self) -> &Session {
        &self.statement.session
    }

    async fn execute(&self) -> Result<Outcome> {
        let mut reruns = 0..if self.conflicts == Conflicts::RerunHere { MAX_RERUNS } else { 0 };
        loop {
            match self.attempt().await {
                Err(error)
                    if error.state == SqlState::SERIALIZATION_FAILURE
                        && reruns.next().is_some()
                        && !self.calls.has_called()
                        && self.statement.start_again() => {}
                outcome => return outcome,
            }
        }
    }

    /// The first error ends all the slices.
    async fn attempt(&self) -> Result<Outcome> {
        let spools = &Spools::default();
        let slices: Vec<_> =
            self.motions.gangs().slices_of(Some(self.session().primary.replica.id)).collect();
        let reports = match slices[..] {
            [only] => vec![self.execute_slice(only, spools).await?],
            _ => {
                slices
                    .iter()
                    .map(|&id| self.execute_slice(id, spools))
                    .collect::<FuturesUnordered<_>>()
                    .try_collect()
                    .await?
            }
        };
        let (rejected, rejected_rows) = self.copy.take_rejected();
        Ok(Outcome { reports, rejected, rejected_rows, ..Outcome::default() })
    }

    async fn execute_slice(&self, id: SliceId, spools: &Spools) -> Result<(SliceId, Report)> {
        let slice = &self.plan.slices[usize::from(id.0)];
        let report =
            run_slice(id, slice, &SliceEnvironment { run: self, id, slice, spools }, self.analyze).await?;
        self.motions.close_inputs_of(id);
        Ok((id, report))
    }
}

async fn administer(statement: &Statement, work: Work) -> Result<Outcome> {
    let (engine, segment) = (statement.engine(), statement.session.primary.replica.id);
    let mut outcome = Outcome::default();
    match work {
        Work::Plan { .. } => unreachable!("plans have a run of their own"),
        Work::BuildIndex { storage, index } => statement.writer().build_index(storage, &index).await?,
        Work::DeleteCopies { originals, index, first_segment } => {
            for (storage, originals) in originals.iter().filter(|_| segment >= first_segment) {
                statement.delete_keys(*storage, &index, originals).await?;
            }
        }
        Work::Sizes(storages) => {
            for storage in storages {
                let Size { rows, deleted_rows, table_bytes, index_bytes } = engine.size(storage);
                outcome.sizes.push(StorageSize {
                    segment,
                    storage,
                    rows,
                    deleted_rows,
                    table_bytes,
                    index_bytes,
                });
            }
        }
        Work::Statistics(tables) => outcome.statistics = engine.statistics_of(&tables).await?,
        Work::Vacuum(storages) => {
            for storage in storages {
                engine.vacuum(storage).await?;
            }
        }
    }
    Ok(outcome)
}
