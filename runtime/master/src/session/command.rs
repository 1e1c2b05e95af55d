//! The statements that act on the session: transaction control, prepared statements and `DISCARD`.

use std::rc::Rc;

use damson_sql::{Command, Discard, Parsed, TransactionModes};
use damson_types::{Error, Result, SqlState, Value};

use super::statement::outside_block;
use super::transaction::{Block, Mark};
use super::{Prepared, Session, protocol};
use crate::query::{Completion, Rows};
use crate::routine;
use crate::wire::backend::Severity;

impl Session {
    pub(super) async fn run_command(
        self: &Rc<Self>,
        command: &Command,
        mut tag: &'static str,
        prepared: &Rc<Prepared>,
        parameters: Rc<[Value]>,
        is_last: bool,
    ) -> Result<Rows> {
        use Command::*;
        if self.depth.get() > 0
            && matches!(
                command,
                Begin(_) | Commit { .. } | Rollback { .. } | Savepoint(_) | Release(_) | RollbackTo(_)
            )
        {
            return Err(Error::unsupported(format!("{tag} within a function")));
        }
        match command {
            Begin(modes) => self.begin(modes)?,
            Commit { chain } => tag = self.end_block(tag, self.block() != Block::Failed, *chain).await?,
            Rollback { chain } => tag = self.end_block(tag, false, *chain).await?,
            Savepoint(name) => self.savepoint(name)?,
            Release(name) => drop(self.unwind_savepoints("RELEASE SAVEPOINT", name)?),
            RollbackTo(name) => self.roll_back_to_savepoint(name)?,
            SetTransaction { modes, session } => self.set_transaction(modes, *session)?,
            Set { name, value, local } => self.run_set(name, value.as_deref(), *local)?,
            Reset(Some(name)) => self.set(name, None, false)?,
            Reset(None) => self.reset_all(),
            Show(name) => return Box::pin(self.run_show(name.as_deref())).await,
            AlterSystem { name, value } => self.alter_system(name.as_deref(), value.as_deref()).await?,
            Explain { options, statement } => {
                return Box::pin(self.explain(options, prepared.inner(statement), parameters)).await;
            }
            Prepare { name, parameters, statement } => {
                let prepared = Prepared::new(statement.clone(), parameters.clone());
                Box::pin(self.keep_prepared(
                    name,
                    Prepared {
                        shown: protocol::shown(statement.text()),
                        origin: Some((damson_types::text::now(), true)),
                        ..prepared
                    },
                ))
                .await?
            }
            Execute { name, arguments } => {
                let (target, arguments) =
                    Box::pin(self.resolve_execute(name, arguments.as_ref(), prepared, parameters)).await?;
                return Box::pin(self.start(&target, arguments, is_last)).await;
            }
            Deallocate(Some(name)) => {
                drop(self.find_prepared(name).map(|_| self.prepared.borrow_mut().remove(name))?)
            }
            Deallocate(None) => self.prepared.borrow_mut().retain(|name, _| name.is_empty()),
            Declare { name, query, binary, hold, .. } => {
                Box::pin(self.declare(name, prepared.inner(query), parameters, *binary, *hold)).await?
            }
            Fetch { cursor, direction, skip } => {
                return Box::pin(self.fetch(cursor, *direction, *skip)).await;
            }
            Close(Some(name)) => self.close_cursor(name)?,
            Close(None) => self.close_portals(|_| true),
            Discard(what) => Box::pin(self.discard(*what)).await?,
            Do(body) => Box::pin(routine::run_block(self, body)).await?,
            Nothing => {}
        }
        Ok(Rows::ended(Completion::plain(tag)))
    }

    fn begin(&self, modes: &TransactionModes) -> Result<()> {
        if self.block() == Block::Explicit {
            let warning =
                Error::new(SqlState::ACTIVE_SQL_TRANSACTION, "there is already a transaction in progress");
            self.notify(Severity::Warning, &warning);
        }
        self.set_modes(modes, "")?;
        self.transaction.borrow_mut().block = Block::Explicit;
        Ok(())
    }

    /// Returns the command tag.
    async fn end_block(
        self: &Rc<Self>,
        tag: &'static str,
        commit: bool,
        chain: bool,
    ) -> Result<&'static str> {
        let (block, modes) = {
            let transaction = self.transaction.borrow();
            (transaction.block, (transaction.isolation, transaction.read_only))
        };
        if !matches!(block, Block::Explicit | Block::Failed) {
            if chain {
                return Err(outside_block(&format!("{tag} AND CHAIN")));
            }
            let warning =
                Error::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress");
            self.notify(Severity::Warning, &warning);
        }
        if commit {
            self.commit().await?;
        } else {
            self.master.metrics.on_transaction(false);
            self.abort_transaction();
        }
        if chain {
            self.begin_if_idle();
            let mut transaction = self.transaction.borrow_mut();
            (transaction.block, (transaction.isolation, transaction.read_only)) = (Block::Explicit, modes);
        }
        Ok(if commit { "COMMIT" } else { "ROLLBACK" })
    }

    fn savepoint(&self, name: &str) -> Result<()> {
        if self.block() != Block::Explicit {
            return Err(outside_block("SAVEPOINT"));
        }
        let mark = self.mark();
        self.transaction.borrow_mut().savepoints.push((name.into(), mark));
        Ok(())
    }

    /// Removes the newest savepoint of this name, and those after it.
    fn unwind_savepoints(&self, action: &str, name: &str) -> Result<Mark> {
        if !matches!(self.block(), Block::Explicit | Block::Failed) {
            return Err(outside_block(action));
        }
        let savepoints = &mut self.transaction.borrow_mut().savepoints;
        let missing = || {
            Error::new(
                SqlState::INVALID_SAVEPOINT_SPECIFICATION,
                format!("savepoint \"{name}\" does not exist"),
            )
        };
        let place = savepoints.iter().rposition(|(known, _)| known == name).ok_or_else(missing)?;
        Ok(savepoints.split_off(place).swap_remove(0).1)
    }

    fn roll_back_to_savepoint(&self, name: &str) -> Result<()> {
        self.roll_back_to(&self.unwind_savepoints("ROLLBACK TO SAVEPOINT", name)?);
        self.transaction.borrow_mut().block = Block::Explicit;
        self.savepoint(name)
    }

    /// The statement that `EXECUTE` names, and the values of its arguments.
    pub(super) async fn resolve_execute(
        self: &Rc<Self>,
        name: &str,
        arguments: Option<&Parsed>,
        outer: &Prepared,
        parameters: Rc<[Value]>,
    ) -> Result<(Rc<Prepared>, Rc<[Value]>)> {
        let target = self.find_prepared(name)?;
        let types = target.parameter_types();
        let wrong_count = || {
            Error::new(
                SqlState::SYNTAX_ERROR,
                format!("wrong number of parameters for prepared statement \"{name}\""),
            )
            .detail(format!("Expected {} parameters.", types.len()))
        };
        let arguments = match arguments {
            _ if types.is_empty() => return Ok((target, Rc::default())),
            None => return Err(wrong_count()),
            Some(arguments) => arguments.clone(),
        };
        let query = |results| {
            Rc::new(Prepared::in_function(
                arguments.clone(),
                outer.parameter_types().to_vec(),
                outer.variables.clone(),
                results,
            ))
        };
        if self
            .compile(&query(None))
            .await?
            .0
            .columns
            .as_ref()
            .is_none_or(|columns| columns.len() != types.len())
        {
            return Err(wrong_count());
        }
        let mut rows = Box::pin(self.start(&query(Some(types.to_vec())), parameters, false)).await?;
        Ok((target, rows.next_row().await?.ok_or_else(wrong_count)?.into()))
    }

    async fn discard(self: &Rc<Self>, what: Discard) -> Result<()> {
        if what == Discard::All {
            self.forbid_block("DISCARD ALL")?;
            self.close_portals(|_| true);
            self.prepared.borrow_mut().clear();
            self.set("session_authorization", None, false)?;
            self.reset_all();
            self.master.locks.release_session_locks(self.pid);
        }
        if matches!(what, Discard::All | Discard::Sequences) {
            self.drawn.take();
        }
        if matches!(what, Discard::All | Discard::Temporary) {
            self.discard_temporary().await?;
        }
        self.routines.clear();
        self.prepared.borrow().values().for_each(|prepared| drop(prepared.compiled.take()));
        Ok(())
    }
}
