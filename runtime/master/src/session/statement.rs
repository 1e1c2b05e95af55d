//! Starts a statement of any kind.

use std::rc::Rc;

use damson_control::message::{Outcome, Work};
use damson_plan::logical::Query;
use damson_sql::Statement;
use damson_types::ids::SegmentId;
use damson_types::{Error, Result, SqlState, Value};

use super::prepared::Compiled;
use super::transaction::Block;
use super::{Prepared, Session};
use crate::cluster::{Flight, is_contact_error};
use crate::query::{Columns, Completion, Execution, Planned, Rows};
use crate::routine;
use crate::snapshots::Snapshot;
use crate::wire::backend::{STALE_STATEMENT, Severity};

impl Session {
    /// A query has its locks, snapshot and plan when this returns, and runs as its rows are read. Anything else
    /// has run. `is_last` says that an implicit transaction ends with it.
    pub async fn start(
        self: &Rc<Self>,
        prepared: &Rc<Prepared>,
        parameters: Rc<[Value]>,
        is_last: bool,
    ) -> Result<Rows> {
        self.check_not_failed(prepared)?;
        if prepared.statement.is_none() {
            return Ok(Rows::ended(Completion::plain("")));
        }
        if let (Some(command), Some(statement)) = (prepared.command(), &prepared.statement) {
            return Box::pin(self.run_command(command, statement.tag(), prepared, parameters, is_last)).await;
        }
        let (compiled, newest) = self.compile(prepared).await?;
        self.admit(prepared, &compiled, &parameters)?;
        let Statement::Query(query) = &compiled.bound.statement else {
            return Box::pin(self.run_utility(&compiled, parameters, newest)).await;
        };
        let snapshot = self.statement_snapshot(newest);
        let mut execution = if self.master.snapshots.moves.any_after(snapshot.number) {
            Box::pin(self.execution(query, &compiled.catalog, &parameters, snapshot)).await?
        } else {
            let planned = self.plan(prepared, &compiled, query, &parameters).await?;
            Execution::new(self, planned, parameters, snapshot)?
        };
        execution.commits_next = is_last && self.stands_alone() && compiled.columns.is_none();
        Ok(stream(execution, compiled.columns.clone(), compiled.bound.tag))
    }

    pub(super) fn admit(&self, prepared: &Prepared, compiled: &Compiled, parameters: &[Value]) -> Result<()> {
        let bound = &compiled.bound;
        if bound.parameters.len() > parameters.len() {
            let message = format!("there is no parameter ${}", bound.parameters.len());
            return Err(Error::new(SqlState::UNDEFINED_PARAMETER, message));
        }
        if prepared.promised.get().is_some_and(|promised| !is_same_shape(promised, &compiled.columns)) {
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, STALE_STATEMENT));
        }
        let action = bound.tag.trim_end_matches(" 0");
        if bound.writes {
            self.check_writable(action)?;
        }
        if (bound.writes || !matches!(bound.tag, "SELECT" | "CALL")) && self.inherited_view.borrow().is_some()
        {
            return Err(Error::new(
                SqlState::FEATURE_NOT_SUPPORTED,
                format!("{action} is not allowed in a non-volatile function"),
            ));
        }
        bound.notices.iter().for_each(|notice| {
            self.notify(
                if notice.state.as_str().starts_with("01") { Severity::Warning } else { Severity::Notice },
                notice,
            )
        });
        Ok(())
    }

    async fn run_utility(
        self: &Rc<Self>,
        compiled: &Compiled,
        parameters: Rc<[Value]>,
        newest: Snapshot,
    ) -> Result<Rows> {
        let tag = compiled.bound.tag;
        let completion = match &compiled.bound.statement {
            Statement::Ddl(ddl) => self.run_ddl(ddl, tag, &parameters, newest).await?,
            Statement::CopyFrom(copy) | Statement::CopyTo(copy) => {
                let snapshot = self.statement_snapshot(newest);
                let execution = self.execution(&copy.query, &compiled.catalog, &parameters, snapshot).await?;
                match &compiled.bound.statement {
                    Statement::CopyFrom(_) => self.copy_from(copy, execution).await?,
                    _ => self.copy_to(copy, execution).await?,
                }
            }
            Statement::Call { procedure, arguments } => {
                let execution = self
                    .execution(arguments, &compiled.catalog, &parameters, self.statement_snapshot(newest))
                    .await?;
                let mut rows = stream(execution, Some(unnamed_columns(arguments)), tag);
                let arguments = rows.next_row().await?.unwrap_or_default();
                rows.finish().await?;
                let outputs = routine::call_procedure(self, *procedure, arguments).await?;
                match compiled.columns.clone() {
                    Some(columns) => return Ok(Rows::of_values(columns, &[outputs], Completion::plain(tag))),
                    None => Completion::plain(tag),
                }
            }
            Statement::Lock { .. } => self.require_block(tag).map(|()| Completion::plain(tag))?,
            Statement::Maintain { tables, vacuum, analyze } => {
                self.maintain(tables, *vacuum, *analyze).await.map(|()| Completion::plain(tag))?
            }
            Statement::Query(_) | Statement::Command(_) => {
                return Err(Error::internal("not a utility statement"));
            }
        };
        Ok(Rows::ended(completion))
    }

    /// Plans a query that runs once.
    pub(super) async fn execution(
        self: &Rc<Self>,
        query: &Query,
        catalog: &damson_catalog::Catalog,
        parameters: &Rc<[Value]>,
        snapshot: Snapshot,
    ) -> Result<Execution> {
        let (mut query, mut catalog, moves) = (query.clone(), catalog.clone(), &self.master.snapshots.moves);
        if moves.any_after(snapshot.number) {
            moves.look_back(snapshot.number, &mut query, &mut catalog)?;
        }
        let planned = Planned::new(self, query, &catalog, Some(parameters), false).await?;
        Execution::new(self, planned, parameters.clone(), snapshot)
    }

    pub(super) fn require_block(&self, action: &str) -> Result<()> {
        match self.stands_alone() {
            true => Err(outside_block(action)),
            false => Ok(()),
        }
    }

    /// Makes the statement a transaction of its own, or fails.
    pub(super) fn forbid_block(&self, action: &str) -> Result<()> {
        let mut transaction = self.transaction.borrow_mut();
        let place = match transaction.block {
            Block::Implicit if self.depth.get() > 0 => "be executed from a function",
            Block::Implicit if transaction.has_completed => "be executed within a pipeline",
            Block::Implicit => {
                transaction.ends_with_statement = true;
                return Ok(());
            }
            _ => "run inside a transaction block",
        };
        Err(Error::new(SqlState::ACTIVE_SQL_TRANSACTION, format!("{action} cannot {place}")))
    }

    /// Runs work other than a plan. The outcomes are in order of segment.
    pub async fn on_all_segments(&self, work: Work) -> Result<Vec<(SegmentId, Outcome)>> {
        let segments: Vec<_> = (0..self.master.monitor.topology().segment_count()).map(SegmentId).collect();
        let mut retries = 0..crate::query::MAX_RETRIES;
        loop {
            let (links, snapshot) = (self.master.links(&segments).await?, self.master.snapshot());
            let flight = Flight::new(&self.master, &links, self.order(&snapshot)?, None);
            flight.dispatch(&|_| work.clone())?;
            match flight.reported().await {
                Err(error) if is_contact_error(&error) && retries.next().is_some() => {}
                outcome => return outcome.map(|()| flight.finish()),
            }
        }
    }
}

pub(super) fn outside_block(action: &str) -> Error {
    Error::new(
        SqlState::NO_ACTIVE_SQL_TRANSACTION,
        format!("{action} can only be used in transaction blocks"),
    )
}

pub(super) fn stream(execution: Execution, columns: Option<Columns>, tag: &'static str) -> Rows {
    Rows::new(columns, |sink| {
        Box::pin(async move {
            let changed = execution.run(Some(&sink)).await?.rows_changed;
            Ok(if tag == "SELECT" { Completion::returned(tag) } else { Completion::counted(tag, changed) })
        })
    })
}

pub(super) fn unnamed_columns(query: &Query) -> Columns {
    query
        .output
        .iter()
        .map(|column| damson_sql::ResultColumn { name: String::new(), ty: column.ty.clone(), origin: None })
        .collect()
}

fn is_same_shape(promised: &Option<Columns>, actual: &Option<Columns>) -> bool {
    match (promised, actual) {
        (Some(a), Some(b)) => {
            Rc::ptr_eq(a, b) || a.iter().map(|column| &column.ty).eq(b.iter().map(|column| &column.ty))
        }
        _ => promised.is_some() == actual.is_some(),
    }
}
