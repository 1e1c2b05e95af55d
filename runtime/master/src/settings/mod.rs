//! A session's settings, as an immutable value that a transaction or a savepoint can go back to.

pub mod definitions;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState, Zone};

use crate::wire::backend::Severity;

#[derive(Clone)]
pub struct Settings(Rc<Values>);

/// The fields besides `changed` save looking things up at each statement.
#[derive(Clone)]
pub struct Values {
    /// By lower-case name.
    changed: BTreeMap<String, String>,
    pub session_user: Oid,
    /// From `SET ROLE`, or the owner of a `SECURITY DEFINER` function.
    pub role: Option<Oid>,
    /// Within a `SECURITY DEFINER` function, the users cannot be changed.
    pub is_definer: bool,
    pub zone: Zone,
    pub search_path: Vec<String>,
    pub statement_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub log_from: Option<Duration>,
    pub least_severity: Severity,
    pub isolation: Isolation,
    pub read_only: bool,
    /// From `plan_cache_mode`. `None` leaves it to the planner.
    pub reuse_plans: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// Runs as `ReadCommitted`, as it does in PostgreSQL.
    ReadUncommitted,
    #[default]
    ReadCommitted,
    RepeatableRead,
}

impl Isolation {
    pub fn name(self) -> &'static str {
        match self {
            Isolation::ReadUncommitted => "read uncommitted",
            Isolation::ReadCommitted => "read committed",
            Isolation::RepeatableRead => "repeatable read",
        }
    }

    /// From a value that has been normalised.
    pub fn named(name: &str) -> Isolation {
        let others = [Isolation::ReadUncommitted, Isolation::RepeatableRead];
        others.into_iter().find(|level| level.name() == name).unwrap_or(Isolation::ReadCommitted)
    }
}

impl std::ops::Deref for Settings {
    type Target = Values;

    fn deref(&self) -> &Values {
        &self.0
    }
}

impl Settings {
    pub fn new(user: Oid) -> Settings {
        Settings(Rc::new(Values {
            changed: BTreeMap::new(),
            session_user: user,
            role: None,
            is_definer: false,
            zone: Zone::default(),
            search_path: vec!["$user".into(), "public".into()],
            statement_timeout: None,
            lock_timeout: None,
            idle_timeout: None,
            idle_in_transaction_timeout: None,
            log_from: None,
            least_severity: Severity::Notice,
            isolation: Isolation::ReadCommitted,
            read_only: false,
            reuse_plans: None,
        }))
    }

    /// True only if nothing differs. A cheap test, which may miss that two are equal.
    pub fn is(&self, other: &Settings) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    pub fn current_user(&self) -> Oid {
        self.role.unwrap_or(self.session_user)
    }

    pub fn set_users(&mut self, session_user: Oid, role: Option<Oid>) {
        let values = Rc::make_mut(&mut self.0);
        (values.session_user, values.role) = (session_user, role);
    }

    pub fn become_definer(&mut self, owner: Oid) {
        let values = Rc::make_mut(&mut self.0);
        (values.role, values.is_definer) = (Some(owner), true);
    }

    /// `name` is in lower case, here and below.
    pub fn get(&self, name: &str) -> Result<&str> {
        let default =
            || definitions::find(name).map(|known| known.default).or_else(|| definitions::hint_default(name));
        self.changed.get(name).map(String::as_str).or_else(default).ok_or_else(|| unrecognized(name))
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name) == Ok("on")
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let value = match definitions::find(name) {
            Some(definition) => definition.normalise(value)?,
            None if name.contains('.') || definitions::hint_default(name).is_some() => value.into(),
            None => return Err(unrecognized(name)),
        };
        let values = Rc::make_mut(&mut self.0);
        let duration = || definitions::milliseconds(&value).map(Duration::from_millis);
        let limit = || duration().filter(|limit| !limit.is_zero());
        match name {
            "timezone" => values.zone = Zone::named(&value)?,
            "search_path" => values.search_path = definitions::names(&value).unwrap_or_default(),
            "statement_timeout" => values.statement_timeout = limit(),
            "lock_timeout" => values.lock_timeout = limit(),
            "idle_session_timeout" => values.idle_timeout = limit(),
            "idle_in_transaction_session_timeout" => values.idle_in_transaction_timeout = limit(),
            "log_min_duration_statement" => values.log_from = duration(),
            "client_min_messages" => values.least_severity = least_severity(&value),
            "default_transaction_isolation" => values.isolation = Isolation::named(&value),
            "default_transaction_read_only" => values.read_only = value == "on",
            "plan_cache_mode" => {
                values.reuse_plans = (value != "auto").then(|| value == "force_generic_plan")
            }
            _ => {}
        }
        values.changed.insert(name.into(), value);
        Ok(())
    }

    /// Goes back to `initial` in all but the users.
    pub fn reset_all(&mut self, initial: &Settings) {
        let before = std::mem::replace(self, initial.clone());
        self.set_users(before.session_user, before.role);
        Rc::make_mut(&mut self.0).is_definer = before.is_definer;
    }
}

fn least_severity(level: &str) -> Severity {
    match level {
        "error" => Severity::Error,
        "warning" => Severity::Warning,
        "notice" | "info" => Severity::Notice,
        "log" => Severity::Log,
        _ => Severity::Debug,
    }
}

fn unrecognized(name: &str) -> Error {
    Error::new(SqlState::UNDEFINED_OBJECT, format!("unrecognized configuration parameter \"{name}\""))
}
