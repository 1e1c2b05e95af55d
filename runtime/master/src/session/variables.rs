//! `SET`, `SHOW` and `ALTER SYSTEM`, with the settings that are really the session's or the transaction's state.

use damson_sql::TransactionModes;
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState, Value};
use tokio::sync::oneshot;

use super::Session;
use super::statement::outside_block;
use crate::commit::outcome_unknown;
use crate::master::DEFAULTS_KEY;
use crate::query::rows::text_columns;
use crate::query::{Columns, Completion, Rows};
use crate::settings::definitions::{self, DEFINITIONS, REPORTED};
use crate::settings::{Isolation, Settings};
use crate::store::Edit;
use crate::wire::backend::{self, Severity};

const DOCTOR: &str = "damson.doctor";
const METRICS: &str = "damson.metrics";
const STATUS: &str = "damson.status";

/// Only a superuser may set these.
const PRIVILEGED: [&str; 2] = ["log_min_duration_statement", "log_statement"];

#[derive(Clone)]
pub struct Layers {
    current: Settings,
    /// Without the effects of `SET LOCAL`.
    lasting: Settings,
    /// What `RESET` gives.
    initial: Settings,
}

impl Layers {
    pub fn new(settings: Settings) -> Layers {
        Layers { current: settings.clone(), lasting: settings.clone(), initial: settings }
    }

    pub fn on_commit(&mut self) {
        self.current = self.lasting.clone();
    }
}

impl Session {
    pub fn settings(&self) -> Settings {
        self.settings.borrow().current.clone()
    }

    /// What `RESET` gives.
    pub fn initial_settings(&self) -> Settings {
        self.settings.borrow().initial.clone()
    }

    /// For a function's own settings and owner, which hold until the caller puts back what it found.
    pub fn replace_settings(&self, settings: Settings) {
        self.settings.borrow_mut().current = settings;
    }

    /// A stored setting that has become invalid is only a warning, or nobody could log in to mend it.
    pub(super) fn apply_login_settings(&self) -> Result<()> {
        let of_cluster = self.master.defaults.borrow().clone();
        let of_role = self.master.catalog().login_settings(self.login.user, self.login.database);
        for (name, value) in of_cluster.into_iter().chain(of_role) {
            if let Err(error) = self.assign(&name.to_ascii_lowercase(), Some(&value), false) {
                self.notify(Severity::Warning, &error);
            }
        }
        self.login.settings.iter().try_for_each(|(name, value)| self.set(name, Some(value), false))?;
        self.settings.replace(Layers::new(self.settings()));
        Ok(())
    }

    /// Tells the client of those that have changed since it was last told.
    pub(super) fn report_settings(&self) {
        let (settings, mut reported) = (self.settings(), self.reported.borrow_mut());
        if reported.as_ref().is_some_and(|(then, _)| then.is(&settings)) {
            return;
        }
        let values = REPORTED.map(|name| self.show(name).unwrap_or_default());
        for (place, (name, value)) in REPORTED.iter().zip(&values).enumerate() {
            if reported.as_ref().is_none_or(|(_, before)| before[place] != *value) {
                backend::parameter_status(&mut self.client.output(), name, value);
            }
        }
        *reported = Some((settings, values.into()));
    }

    pub fn show(&self, name: &str) -> Result<String> {
        let (settings, catalog) = (self.settings(), self.catalog().unwrap_or_else(|_| self.master.catalog()));
        let switch = |on: bool| if on { "on" } else { "off" };
        let name = name.to_ascii_lowercase();
        Ok(match name.as_str() {
            "role" => settings.role.map_or("none", |role| catalog.role_name(role)),
            "session_authorization" => catalog.role_name(settings.session_user),
            "is_superuser" => switch(catalog.is_superuser(settings.current_user())),
            "transaction_isolation" => self.transaction.borrow().isolation.name(),
            "transaction_read_only" => switch(self.transaction.borrow().read_only),
            "gp_session_id" => return Ok(self.pid.to_string()),
            METRICS => {
                return Ok(self
                    .master
                    .metrics
                    .address
                    .get()
                    .map_or(String::new(), |address| format!("http://{address}/metrics")));
            }
            STATUS => {
                self.require_superuser("see the cluster's status")?;
                return Ok(self.master.monitor.status(&self.master.network.problems()));
            }
            name if self.custom_settings.borrow().contains(name) => settings.get(name).unwrap_or_default(),
            name => settings.get(name)?,
        }
        .into())
    }

    pub(super) async fn run_show(&self, name: Option<&str>) -> Result<Rows> {
        let text = |text: &str| Value::Text(text.into());
        let line = |known: &definitions::Definition| {
            Ok(vec![text(known.name), Value::Text(self.show(known.name)?), text(known.description)])
        };
        let lines = match name {
            Some(DOCTOR) => {
                self.require_superuser("test the network")?;
                vec![vec![Value::Text(damson_interconnect::examine(&self.master.endpoint).await)]]
            }
            Some(name) => vec![vec![Value::Text(self.show(name)?)]],
            None => DEFINITIONS.iter().map(line).collect::<Result<_>>()?,
        };
        Ok(Rows::of_values(show_columns(name), &lines, Completion::plain("SHOW")))
    }

    pub(super) fn run_set(&self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        if local && self.stands_alone() {
            self.notify(Severity::Warning, &outside_block("SET LOCAL"));
        }
        self.set(name, value, local)
    }

    /// `None` resets it.
    pub fn set(&self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let name = name.to_ascii_lowercase();
        if PRIVILEGED.contains(&name.as_str()) {
            self.require_superuser(&format!("set parameter \"{name}\""))?;
        }
        self.assign(&name, value, local)
    }

    fn assign(&self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let (settings, initial) = (self.settings(), self.initial_settings());
        if matches!(name, "role" | "session_authorization") {
            let (user, role) = self.choose_users(name, value, &settings)?;
            return self.change_settings(local, &|settings| {
                settings.set_users(user, role);
                Ok(())
            });
        }
        let value = value.unwrap_or_else(|| initial.get(name).unwrap_or_default());
        if name.contains('.') {
            self.custom_settings.borrow_mut().insert(name.into());
        }
        let normalised = || definitions::find(name).expect("these settings exist").normalise(value);
        match name {
            "transaction_isolation" => self.set_isolation(Isolation::named(&normalised()?)),
            "transaction_read_only" => self.set_read_only(normalised()? == "on"),
            "transaction_snapshot" => self.import_snapshot(value),
            _ => self.change_settings(local, &|settings| settings.set(name, value)),
        }
    }

    fn change_settings(&self, local: bool, change: &dyn Fn(&mut Settings) -> Result<()>) -> Result<()> {
        let mut layers = self.settings.borrow_mut();
        let is_shared = layers.current.is(&layers.lasting);
        change(&mut layers.current)?;
        match (local, is_shared) {
            (true, _) => {}
            (false, true) => layers.lasting = layers.current.clone(),
            (false, false) => change(&mut layers.lasting)?,
        }
        Ok(())
    }

    /// The session user and role after setting one of them.
    fn choose_users(
        &self,
        name: &str,
        value: Option<&str>,
        settings: &Settings,
    ) -> Result<(Oid, Option<Oid>)> {
        let denied = |message: String| Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
        if settings.is_definer {
            return denied(format!("cannot set parameter \"{name}\" within security-definer function"));
        }
        let catalog = self.catalog()?;
        let find = |role: &str| {
            let missing =
                || Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("role \"{role}\" does not exist"));
            catalog.role_named(role).map(|role| role.oid).ok_or_else(missing)
        };
        match (name, value.filter(|&value| value != "none").map(find).transpose()?) {
            ("role", Some(role)) if !catalog.is_member(settings.session_user, role) => {
                denied(format!("permission denied to set role \"{}\"", catalog.role_name(role)))
            }
            ("role", role) => Ok((settings.session_user, role)),
            (_, Some(user)) if user != self.login.user && !catalog.is_superuser(self.login.user) => denied(
                format!("permission denied to set session authorization \"{}\"", catalog.role_name(user)),
            ),
            (_, user) => Ok((user.unwrap_or(self.login.user), None)),
        }
    }

    pub(super) fn reset_all(&self) {
        let Layers { current, lasting, initial } = &mut *self.settings.borrow_mut();
        current.reset_all(initial);
        lasting.reset_all(initial);
    }

    pub(super) fn set_transaction(&self, modes: &TransactionModes, for_session: bool) -> Result<()> {
        if !for_session && self.stands_alone() {
            self.notify(Severity::Warning, &outside_block("SET TRANSACTION"));
        }
        self.set_modes(modes, if for_session { "default_" } else { "" })
    }

    pub(super) fn set_modes(&self, modes: &TransactionModes, prefix: &str) -> Result<()> {
        if let Some(isolation) = modes.isolation {
            let level = match isolation {
                damson_sql::Isolation::ReadUncommitted => Isolation::ReadUncommitted,
                damson_sql::Isolation::ReadCommitted => Isolation::ReadCommitted,
                damson_sql::Isolation::RepeatableRead => Isolation::RepeatableRead,
                damson_sql::Isolation::Serializable => {
                    return Err(
                        Error::unsupported("the SERIALIZABLE isolation level").hint("Use REPEATABLE READ.")
                    );
                }
            };
            self.assign(&format!("{prefix}transaction_isolation"), Some(level.name()), false)?;
        }
        let read_only = modes.read_only.map(|read_only| read_only.to_string());
        read_only.map_or(Ok(()), |value| {
            self.assign(&format!("{prefix}transaction_read_only"), Some(&value), false)
        })
    }

    fn set_isolation(&self, isolation: Isolation) -> Result<()> {
        let mut transaction = self.transaction.borrow_mut();
        if isolation != transaction.isolation && (transaction.has_read || !transaction.savepoints.is_empty())
        {
            return Err(too_late("SET TRANSACTION ISOLATION LEVEL must be called before any query"));
        }
        transaction.isolation = isolation;
        Ok(())
    }

    fn set_read_only(&self, read_only: bool) -> Result<()> {
        let mut transaction = self.transaction.borrow_mut();
        if transaction.read_only && !read_only && (transaction.has_read || !transaction.savepoints.is_empty())
        {
            return Err(too_late("transaction read-write mode must be set before any query"));
        }
        transaction.read_only = read_only;
        Ok(())
    }

    /// `pg_export_snapshot`. The snapshot lasts as long as the transaction.
    pub(super) fn export_snapshot(&self) -> String {
        let snapshot = self.statement_snapshot(self.master.snapshot());
        let name = format!("{}-{}", self.pid, snapshot.number);
        self.transaction.borrow_mut().exported.push(snapshot);
        name
    }

    fn import_snapshot(&self, name: &str) -> Result<()> {
        let exported = name.split_once('-').and_then(|(pid, number)| {
            let exporter = self.master.session(pid.parse().ok()?)?;
            exporter
                .transaction
                .borrow()
                .exported
                .iter()
                .find(|snapshot| snapshot.number.to_string() == number)
                .cloned()
        });
        let mut transaction = self.transaction.borrow_mut();
        if transaction.has_read {
            return Err(too_late("SET TRANSACTION SNAPSHOT must be called before any query"));
        }
        if transaction.isolation != Isolation::RepeatableRead {
            return Err(Error::unsupported("importing a snapshot below the REPEATABLE READ isolation level"));
        }
        let invalid = || {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("invalid snapshot identifier: \"{name}\""))
        };
        (transaction.snapshot, transaction.has_read) = (Some(exported.ok_or_else(invalid)?), true);
        Ok(())
    }

    /// Takes effect for new sessions.
    pub(super) async fn alter_system(&self, name: Option<&str>, value: Option<&str>) -> Result<()> {
        self.require_superuser("alter the system's settings")?;
        self.forbid_block("ALTER SYSTEM")?;
        let (master, store) = (self.master.clone(), &self.master.store);
        let turn = tokio::select! {
            biased;
            error = store.until_hung() => return Err(error),
            turn = master.defaults_turn.clone().lock_owned() => turn,
        };
        let mut defaults = master.defaults.borrow().clone();
        match (name, value) {
            (Some(name), Some(value)) => {
                if name == "role" || name == "session_authorization" || name.starts_with("transaction_") {
                    return Err(Error::new(
                        SqlState::CANT_CHANGE_RUNTIME_PARAM,
                        format!("parameter \"{name}\" cannot be changed"),
                    ));
                }
                self.settings().set(name, value)?;
                defaults.insert(name.into(), value.into());
            }
            (Some(name), None) => drop(defaults.remove(name)),
            (None, _) => defaults.clear(),
        }
        // The write may outlast this statement, so it is the write that puts the change into effect.
        let (done, outcome) = oneshot::channel();
        store.write_then(vec![Edit::put(DEFAULTS_KEY, &defaults)], move |result| {
            _ = done.send(result.map(|()| drop(master.defaults.replace(defaults))));
            drop(turn);
        });
        tokio::select! {
            biased;
            Ok(result) = outcome => result,
            cause = store.until_hung() => Err(outcome_unknown(cause)),
        }
    }

    pub fn require_superuser(&self, action: &str) -> Result<()> {
        match self.catalog()?.is_superuser(self.settings().current_user()) {
            true => Ok(()),
            false => {
                Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("permission denied to {action}")))
            }
        }
    }
}

pub(super) fn show_columns(name: Option<&str>) -> Columns {
    match name {
        Some(name) => text_columns(&[definitions::find(name).map_or(name, |known| known.name)]),
        None => text_columns(&["name", "setting", "description"]),
    }
}

fn too_late(message: &str) -> Error {
    Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message)
}
