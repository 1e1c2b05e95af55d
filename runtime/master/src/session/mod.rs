//! One client's session: its state, and the life of the task that serves it.

mod backup;
mod batch;
mod command;
pub mod copy;
mod cursor;
mod ddl;
mod deliver;
mod expand;
mod explain;
pub mod functions;
mod interrupt;
mod prepared;
mod protocol;
mod statement;
mod transaction;
mod variables;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

pub use cursor::Portal;
use damson_catalog::SearchPath;
use damson_types::ids::{Oid, QueryId, StatementNumber};
use damson_types::{Error, text};
pub use prepared::{Prepared, parse};

use self::interrupt::Interrupts;
use self::transaction::Transaction;
use crate::Master;
use crate::login::Login;
use crate::routine::Routines;
use crate::settings::Settings;
use crate::snapshots::Snapshot;
use crate::wire::Client;
use crate::wire::backend::{self, Severity};

/// While the log hangs, a session that has ended tries this often to drop its temporary tables.
const HUNG_LOG_PAUSE: Duration = Duration::from_millis(200);

/// What clients take for a process id.
pub type Pid = i32;

pub struct Session {
    pub master: Rc<Master>,
    pub pid: Pid,
    pub login: Login,
    /// A `timestamptz`.
    pub started: i64,
    pub activity: RefCell<Activity>,
    /// How many functions are running, one within another.
    pub depth: Cell<u32>,
    /// Within a function that is not volatile, statements see what its caller sees.
    pub inherited_view: RefCell<Option<(Snapshot, StatementNumber)>>,
    /// Whether the procedure or block that is running may end the transaction.
    pub may_commit: Cell<bool>,
    pub routines: Routines,
    client: Client,
    secret: i32,
    /// Set once it has ever made one.
    has_temporary_schema: Cell<bool>,
    interrupts: Interrupts,
    settings: RefCell<variables::Layers>,
    /// The settings, and the values of the reported ones, as the client knows them.
    reported: RefCell<Option<(Settings, Vec<String>)>>,
    /// The settings that the session has made up. They stay known whatever is rolled back or reset.
    custom_settings: RefCell<HashSet<String>>,
    transaction: RefCell<Transaction>,
    prepared: RefCell<HashMap<String, Rc<Prepared>>>,
    portals: RefCell<HashMap<String, Rc<Portal>>>,
    /// For `currval`, by sequence, and for `lastval`.
    drawn: RefCell<(HashMap<Oid, i64>, Option<i64>)>,
}

/// For `pg_stat_activity`. Times are `timestamptz` values.
#[derive(Clone, Default)]
pub struct Activity {
    pub is_active: bool,
    /// The statement that is running, or that ran last.
    pub query: Rc<str>,
    /// Of the statement's latest plan. Segments know it too.
    pub query_id: Option<QueryId>,
    /// How many times the client has set it to work.
    pub commands: u64,
    pub query_start: i64,
    pub state_change: i64,
}

/// Serves a client that has logged in, until it leaves.
pub async fn run(master: Rc<Master>, client: Client, login: Login) {
    let session = Rc::new(Session {
        pid: master.ids.pid(),
        started: text::now(),
        activity: RefCell::default(),
        depth: Cell::new(0),
        inherited_view: RefCell::default(),
        may_commit: Cell::new(false),
        routines: Routines::default(),
        has_temporary_schema: Cell::new(false),
        secret: rand::random(),
        interrupts: Interrupts::default(),
        settings: RefCell::new(variables::Layers::new(Settings::new(login.user))),
        reported: RefCell::default(),
        custom_settings: RefCell::default(),
        transaction: RefCell::default(),
        prepared: RefCell::default(),
        portals: RefCell::default(),
        drawn: RefCell::default(),
        master,
        login,
        client,
    });
    session.master.add_session(&session);
    let farewell = damson_control::caught(session.converse()).await.err();
    session.close().await;
    if let Some(error) = farewell {
        backend::report(&mut session.client.output(), Severity::Fatal, &error);
        damson_reactor::timeout(Duration::from_secs(1), session.client.flush()).await;
    }
}

impl Session {
    pub fn search_path(&self) -> SearchPath {
        let settings = self.settings();
        let catalog = self.catalog().unwrap_or_else(|_| self.master.catalog());
        catalog.search_path(
            self.login.database,
            settings.current_user(),
            self.pid as u32,
            &settings.search_path,
        )
    }

    pub fn text_context(&self) -> text::Context {
        text::Context {
            zone: self.settings().zone.clone(),
            now: self.transaction_start().unwrap_or_else(text::now),
        }
    }

    pub fn statement_settings(&self) -> damson_expr::Settings {
        let statement_start = self.activity.borrow().query_start;
        damson_expr::Settings {
            time_zone: self.settings().zone.name().into(),
            transaction_start: self.transaction_start().unwrap_or(statement_start),
            statement_start,
        }
    }

    pub fn notify(&self, severity: Severity, notice: &Error) {
        if severity >= self.settings().least_severity {
            backend::report(&mut self.client.output(), severity, notice);
            self.interrupts.has_notices.set(true);
        }
    }

    /// Waits for a client that is slow to read a function's notices.
    pub async fn drain_notices(&self) -> damson_types::Result<()> {
        self.client.flush_if_full().await
    }

    async fn close(self: &Rc<Self>) {
        self.abort_transaction();
        drop((self.portals.take(), self.prepared.take()));
        while self.has_temporary_schema.get()
            && let Err(error) = self.drop_temporary_objects().await
        {
            self.abort_transaction();
            if !self.master.store.is_hung() {
                tracing::warn!(session = self.pid, %error, "could not drop a session's temporary tables");
                break;
            }
            damson_reactor::sleep(HUNG_LOG_PAUSE).await;
        }
        self.master.locks.forget(self.pid);
        self.master.remove_session(self.pid);
    }

    async fn drop_temporary_objects(self: &Rc<Self>) -> damson_types::Result<()> {
        self.begin_if_idle();
        self.discard_temporary().await?;
        self.commit().await
    }
}
