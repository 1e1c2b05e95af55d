//! Applies changes to the catalog, and runs the steps that bring the rows into line with them.

use std::rc::Rc;

use damson_catalog::{Change, Object};
use damson_control::message::Work;
use damson_sql::{Context, Ddl, Step};
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState, Value};

use super::Session;
use super::statement::{stream, unnamed_columns};
use crate::query::{Completion, Count};
use crate::snapshots::Snapshot;

impl Session {
    pub(super) async fn run_ddl(
        self: &Rc<Self>,
        ddl: &Ddl,
        tag: &'static str,
        parameters: &Rc<[Value]>,
        newest: Snapshot,
    ) -> Result<Completion> {
        for change in &ddl.changes {
            self.check_change(change, tag).await?;
        }
        self.change_catalog(&ddl.changes)?;
        // Rewriting or checking a table must see all its rows, however old the transaction's snapshot is.
        let fills_from_query = ["SELECT", "CREATE TABLE", "CREATE MATERIALIZED", "REFRESH"]
            .iter()
            .any(|start| tag.starts_with(start));
        let snapshot = if fills_from_query { self.statement_snapshot(newest) } else { newest };
        let _rights = ddl.role.map(|owner| crate::routine::act_as(self, owner)).transpose()?;
        let mut completion = Completion::plain(tag);
        for step in &ddl.steps {
            match step {
                Step::Write { query, catalog, counted } => {
                    let execution = self.execution(query, catalog, parameters, snapshot.clone()).await?;
                    let written = stream(execution, None, "INSERT 0").finish().await?;
                    completion.count = if *counted { written.count } else { Count::None };
                }
                Step::Verify { query, catalog, error } => {
                    let execution = self.execution(query, catalog, parameters, snapshot.clone()).await?;
                    if stream(execution, Some(unnamed_columns(query)), "SELECT").next(1).await?.is_some() {
                        return Err(error.clone());
                    }
                }
                Step::BuildIndex { storage, index } => {
                    self.on_all_segments(Work::BuildIndex { storage: *storage, index: index.clone() })
                        .await?;
                }
                Step::Move(step) => Box::pin(self.move_table(step, snapshot.clone())).await?,
            }
        }
        if !ddl.steps.is_empty() {
            // What was fetched to plan the steps is of tables that they had yet to fill.
            let tables = ddl.changes.iter().filter_map(|change| change.after.as_ref()?.table());
            tables.for_each(|table| self.master.statistics.forget(table.storage));
        }
        Ok(completion)
    }

    /// What the binder cannot know: other sessions, and this one's cursors.
    async fn check_change(&self, change: &Change, tag: &str) -> Result<()> {
        let is_database = change.before.iter().chain(&change.after).any(|object| object.database().is_some());
        if let Some(object) = change
            .after
            .as_ref()
            .filter(|_| tag.starts_with("CREATE") && self.settings().is_on("check_function_bodies"))
        {
            crate::routine::check(object)?;
        }
        match (&change.before, &change.after) {
            (None, _) if is_database => self.forbid_block(tag),
            (Some(database), Some(after)) if is_database && database.name != after.name => {
                self.wait_until_unused(database).await
            }
            (Some(database), None) if is_database => {
                self.forbid_block(tag)?;
                self.wait_until_unused(database).await
            }
            (Some(table), after)
                if table.table().is_some()
                    && after.as_ref().is_none_or(|after| after.table() != table.table()) =>
            {
                match self.has_cursor_on(table.oid) {
                    true => Err(in_use(format!(
                        "cannot {tag} \"{}\" because it is being used by active queries in this session",
                        table.name
                    ))),
                    false => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    /// A client that has just left may not be gone yet.
    async fn wait_until_unused(&self, database: &Object) -> Result<()> {
        if database.oid == self.login.database {
            return Err(in_use("cannot drop or rename the currently open database".into()));
        }
        for _ in 0..200 {
            if self.master.sessions().iter().all(|session| session.login.database != database.oid) {
                return Ok(());
            }
            damson_reactor::sleep(std::time::Duration::from_millis(10)).await;
        }
        Err(in_use(format!("database \"{}\" is being accessed by other users", database.name)))
    }

    pub(super) async fn apply_on_commit(self: &Rc<Self>) -> Result<()> {
        self.run_implied(damson_sql::before_commit).await
    }

    pub(super) async fn discard_temporary(self: &Rc<Self>) -> Result<()> {
        self.run_implied(damson_sql::discard_temporary).await
    }

    async fn run_implied(self: &Rc<Self>, make: fn(&Context) -> Result<Ddl>) -> Result<()> {
        let ddl = self.binder(self.catalog()?, &super::Prepared::default(), make)()?;
        if !ddl.changes.is_empty() {
            self.run_ddl(&ddl, "DROP TABLE", &Rc::default(), self.master.snapshot()).await?;
        }
        Ok(())
    }

    pub(super) async fn maintain(&self, tables: &[Oid], vacuum: bool, analyze: bool) -> Result<()> {
        let catalog = self.catalog()?;
        let tables: Vec<_> = tables.iter().filter_map(|&table| catalog.get(table).cloned()).collect();
        let storages: Vec<_> = tables.iter().filter_map(|table| Some(table.table()?.storage)).collect();
        if vacuum {
            self.forbid_block("VACUUM")?;
            self.on_all_segments(Work::Vacuum(storages.clone())).await?;
        }
        if analyze {
            storages.iter().for_each(|&storage| self.master.statistics.invalidate(storage));
            self.refresh_statistics(&tables).await?;
        }
        Ok(())
    }
}

fn in_use(message: String) -> Error {
    Error::new(SqlState::OBJECT_IN_USE, message)
}
