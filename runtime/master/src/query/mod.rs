//! Runs a plan: dispatches it, runs the master's slices, and tries again where that is safe.

mod environment;
mod held;
mod planned;
pub mod rows;
mod workers;

use std::rc::Rc;
use std::time::Duration;

use damson_control::Gangs;
use damson_control::message::{Call, Conflicts, Moving, Outcome, Work};
use damson_executor::{Spools, run_slice};
use damson_expr::Settings;
use damson_expr::eval::{SessionCall, constant};
use damson_interconnect::frame;
use damson_plan::explain::SliceRun;
use damson_plan::sliced::{Operator, Placement, Source};
use damson_types::copy::RejectedRow;
use damson_types::ids::{Oid, SegmentId, SliceId};
use damson_types::{Batch, Error, Result, SqlState, Value, hash};
use environment::{Destination, Shared, SliceEnvironment};
use futures::future::{select_all, try_join4};
pub use held::Held;
pub use planned::Planned;
pub use rows::{Columns, Completion, Count, Rows, Sink};
use tokio::sync::Mutex;
pub use workers::Workers;

use crate::cluster::{Flight, Link, Order, is_contact_error};
use crate::session::Session;
use crate::session::copy::CopyInput;
use crate::snapshots::Snapshot;

/// Each rerun holds the rows that the earlier ones locked, so only rows that are new to it can conflict.
const MAX_RERUNS: usize = 1000;

/// How many times a read starts again after losing a segment.
pub const MAX_RETRIES: usize = 5;

/// The interconnect may learn of a host's death this much sooner than its stream does.
const LINK_NEWS_DELAY: Duration = Duration::from_millis(100);

pub struct Execution {
    pub session: Rc<Session>,
    pub planned: Rc<Planned>,
    pub parameters: Rc<[Value]>,
    pub analyze: bool,
    pub moving: Option<Moving>,
    /// Whether the transaction commits as soon as this succeeds, with nothing evaluated in between.
    pub commits_next: bool,
    pub input: Option<CopyInput>,
    /// The table that `input` is for.
    pub loaded_table: Option<Oid>,
    settings: Settings,
    snapshot: Snapshot,
    order: Order,
}

#[derive(Default)]
pub struct Finished {
    pub rows_changed: u64,
    pub runs: Vec<SliceRun>,
    pub rejected: u64,
    pub rejected_rows: Vec<RejectedRow>,
}

enum Failure {
    /// With a concurrent writer.
    Conflict(Error),
    SegmentLost(Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Other(error)
    }
}

impl Execution {
    /// Fixes what the statement will see, however much later it runs.
    pub fn new(
        session: &Rc<Session>,
        planned: Rc<Planned>,
        parameters: Rc<[Value]>,
        snapshot: Snapshot,
    ) -> Result<Execution> {
        Ok(Execution {
            order: session.order(&snapshot)?,
            settings: session.statement_settings(),
            session: session.clone(),
            analyze: false,
            moving: None,
            commits_next: false,
            input: None,
            loaded_table: None,
            planned,
            parameters,
            snapshot,
        })
    }

    /// Without a sink, its rows are dropped.
    pub async fn run(mut self, sink: Option<&Sink>) -> Result<Finished> {
        let (session, writes) = (self.session.clone(), !self.planned.writes.slices.is_empty());
        let before = writes.then(|| session.mark_before(self.order.statement));
        let (mut reruns, mut retries) = (0, 0);
        loop {
            let destination =
                Destination { sink, held: writes.then(Mutex::default), has_effects: false.into() };
            let failure = match self.attempt(&destination).await {
                Ok(mut finished) => {
                    let loaded = self.loaded_table;
                    drop(self);
                    if finished.rejected > 0 {
                        session
                            .report_rejects(
                                loaded,
                                finished.rejected,
                                std::mem::take(&mut finished.rejected_rows),
                            )
                            .await?;
                    }
                    if let (Some(held), Some(sink)) = (destination.held, sink) {
                        held.into_inner().release(sink).await?;
                    }
                    return Ok(finished);
                }
                Err(failure) => failure,
            };
            session.master.commits.check(self.order.transaction)?;
            match (failure, &before) {
                (Failure::Conflict(_), Some(before)) if self.may_rerun() && reruns < MAX_RERUNS => {
                    reruns += 1;
                    session.undo_attempt(before);
                    self.snapshot = session.master.snapshot();
                    self.order = session.order(&self.snapshot)?;
                }
                (Failure::SegmentLost(_), None)
                    if !destination.has_effects.get() && retries < MAX_RETRIES =>
                {
                    retries += 1
                }
                (Failure::SegmentLost(error), Some(_)) => return Err(retryable(error)),
                (Failure::Conflict(error) | Failure::SegmentLost(error) | Failure::Other(error), _) => {
                    return Err(error);
                }
            }
        }
    }

    fn may_rerun(&self) -> bool {
        self.order.conflicts != Conflicts::Fatal && self.input.is_none()
    }

    async fn attempt(&self, destination: &Destination<'_>) -> Result<Finished, Failure> {
        let (master, planned) = (&self.session.master, &self.planned);
        let gangs =
            Gangs::resolve(&planned.optimized.plan, planned.segments, |placement| self.holder(placement))?;
        let turn = if planned.needs_turn { Box::pin(master.memory_turn()).await } else { None };
        let links = master.links(&gangs.segments()).await?;
        let writers = self.enlist(&gangs)?;
        // With a second writer, a conflict there could call for a rerun after this one has prepared.
        let mut order = Order { prepare: self.commits_next && writers.len() == 1, ..self.order };
        if self.may_rerun() && links.len() == 1 && !gangs.has_motions() {
            order.conflicts = Conflicts::RerunHere;
        }
        let flight = Flight::new(master, &links, order, Some(gangs));
        self.session.activity.borrow_mut().query_id = Some(flight.id());
        flight.hold(turn);
        flight.dispatch(&|link| self.work(link, flight.motions().gangs()))?;
        let shared = Shared {
            execution: self,
            motions: flight.motions(),
            spools: Spools::default(),
            destination,
            call_turn: Mutex::new(()),
        };
        let mut is_from_segment = false;
        let reported = async { flight.reported().await.inspect_err(|_| is_from_segment = true) };
        match try_join4(
            reported,
            self.run_slices(&shared),
            answer_calls(&shared, &flight),
            self.feed(&flight),
        )
        .await
        {
            Ok(((), runs, (), ())) => Ok(self.conclude(runs, flight.finish(), &writers)),
            Err(error) => Err(diagnose(&flight, error, is_from_segment).await),
        }
    }

    fn holder(&self, placement: &Placement) -> Result<SegmentId> {
        let key = placement.keys.iter().map(|key| constant(key, &self.settings, &self.parameters));
        let key = key.collect::<Result<Vec<_>>>()?;
        let bucket = hash::bucket(key.iter().zip(placement.keys.iter().map(|key| &key.ty)));
        Ok(self.session.master.bucket_map(placement.map_version)?[usize::from(bucket)])
    }

    fn enlist(&self, gangs: &Gangs) -> Result<Vec<SegmentId>> {
        let (master, transaction) = (&self.session.master, self.order.transaction);
        master.commits.check(transaction)?;
        let slices = self.planned.writes.slices.iter();
        let mut writers: Vec<_> = slices.flat_map(|&slice| gangs.members(slice).iter().flatten()).collect();
        writers.sort_unstable();
        writers.dedup();
        writers.iter().try_for_each(|&segment| {
            master.coordinate(|coordinator| coordinator.enlist(transaction, segment))
        })?;
        Ok(writers)
    }

    fn work(&self, link: &Link, gangs: &Gangs) -> Work {
        Work::Plan {
            plan: link.refer_to_plan(self.planned.id, &self.planned.bytes),
            gangs: gangs.clone(),
            parameters: self.parameters.to_vec(),
            settings: self.settings.clone(),
            analyze: self.analyze,
            moving: self.moving,
        }
    }

    async fn run_slices(&self, shared: &Shared<'_>) -> Result<Vec<SliceRun>> {
        let run = |id: SliceId| async move {
            let slice = &self.planned.optimized.plan.slices[usize::from(id.0)];
            let here = SliceEnvironment { shared, id, output: &slice.output };
            let report = match self.planned.computes_alone {
                true => {
                    Box::pin(self.session.master.workers.run(&self.planned.optimized, &here, self.analyze))
                        .await?
                }
                false => run_slice(id, slice, &here, self.analyze).await?,
            };
            shared.motions.close_inputs_of(id);
            Ok(SliceRun { slice: id, segment: None, report })
        };
        let mut running: Vec<_> =
            shared.motions.gangs().slices_of(None).map(|id| Box::pin(run(id))).collect();
        let mut runs = vec![];
        while !running.is_empty() {
            let finished: Result<SliceRun>;
            (finished, _, running) = select_all(running).await;
            runs.push(finished?);
        }
        Ok(runs)
    }

    /// Deals a `COPY` stream to the segments that parse it.
    async fn feed(&self, flight: &Flight<'_>) -> Result<()> {
        let Some(input) = &self.input else { return Ok(()) };
        for (id, slice) in (0..).zip(&self.planned.optimized.plan.slices) {
            for node in slice.root.walk() {
                if let Operator::Source(Source::Copy { options, table, column_names }) = &node.operator {
                    let parsers: Vec<_> =
                        flight.motions().gangs().members(SliceId(id)).iter().flatten().collect();
                    let splitter = damson_formats::Splitter::new(options, table, column_names)?;
                    flight.begin_copy(&parsers);
                    Box::pin(input.deal(&self.session, splitter, flight)).await?;
                    return flight.end_copy(&parsers);
                }
            }
        }
        Err(Error::internal("the plan of a COPY reads no stream"))
    }

    fn conclude(
        &self,
        runs: Vec<SliceRun>,
        outcomes: Vec<(SegmentId, Outcome)>,
        writers: &[SegmentId],
    ) -> Finished {
        let (master, transaction) = (&self.session.master, self.order.transaction);
        let mut finished = Finished { runs, ..Finished::default() };
        // Otherwise another statement of the transaction may have written there since the report.
        let is_alone = self.session.is_only_statement(self.order.statement);
        for (segment, outcome) in outcomes {
            if outcome.prepared {
                master.coordinate(|coordinator| coordinator.on_vote(transaction, segment, Ok(())));
            } else if !outcome.wrote && is_alone && writers.binary_search(&segment).is_ok() {
                master.coordinate(|coordinator| coordinator.withdraw(transaction, segment));
            }
            let run = |(slice, report)| SliceRun { slice, segment: Some(segment), report };
            finished.runs.extend(outcome.reports.into_iter().map(run));
            finished.rejected += outcome.rejected;
            finished.rejected_rows.extend(outcome.rejected_rows);
        }
        finished.rows_changed = finished.runs.iter().map(|run| run.report.rows_changed).sum();
        self.planned.writes.record(master, finished.rows_changed);
        finished
    }
}

/// A call that fails ends the statement here, so that its error is never taken for a segment's.
async fn answer_calls(shared: &Shared<'_>, flight: &Flight<'_>) -> Result<()> {
    while let Some((segment, Call { call, function, args, arg_types, result, .. })) = flight.next_call().await
    {
        let args = frame::decode(args.into())?;
        let rows = args.rows;
        let column = Box::pin(shared.call(SessionCall {
            function: &function,
            args,
            arg_types: &arg_types,
            result: &result,
        }))
        .await?;
        flight.answer(segment, call, frame::encode(&Batch::new(vec![column], rows)))?;
    }
    Ok(())
}

async fn diagnose(flight: &Flight<'_>, mut error: Error, mut is_from_segment: bool) -> Failure {
    if !is_from_segment && let Some(cause) = flight.cause_of(&error).await {
        (error, is_from_segment) = (cause, true);
    }
    if is_contact_error(&error) {
        // Clients take class 08 to mean that their own connection is broken.
        error.state = SqlState::INTERCONNECTION_ERROR;
        if !flight.lost_a_link() {
            damson_reactor::sleep(LINK_NEWS_DELAY).await;
        }
        return if flight.lost_a_link() { Failure::SegmentLost(error) } else { Failure::Other(error) };
    }
    match is_from_segment && error.state == SqlState::SERIALIZATION_FAILURE {
        true => Failure::Conflict(error),
        false => Failure::Other(error),
    }
}

fn retryable(mut error: Error) -> Error {
    error.state = SqlState::SERIALIZATION_FAILURE;
    error.hint("Retry the transaction.")
}
