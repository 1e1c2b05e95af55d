//! Sessions, their locks and their settings.

use std::rc::Rc;

use damson_types::ids::Oid;
use damson_types::{Batch, Value, text};

use super::cell::{Cell, columns};
use super::{Relation, Routine, Rows, Scope, Wanted};
use crate::locks::Lockable;
use crate::metrics::SlowStatement;
use crate::session::{Pid, Portal, Prepared, Session};
use crate::settings::definitions::{DEFINITIONS, Definition, Kind};
use crate::wire::backend::TransactionStatus;

pub const RELATIONS: &[Relation] = &[
    Relation {
        oid: 12_200,
        name: "pg_stat_activity",
        columns: "datid oid, datname name, pid int4, sess_id int4, leader_pid int4, usesysid oid, usename name, \
            application_name text, client_addr inet, client_hostname text, client_port int4, \
            backend_start timestamptz, xact_start timestamptz, query_start timestamptz, state_change timestamptz, \
            wait_event_type text, wait_event text, state text, backend_xid int8, backend_xmin int8, query_id int8, \
            query text, backend_type text, waiting bool, waiting_reason text, rsgid oid, rsgname text, \
            rsgqueueduration interval",
        rows: Rows::Columns(activity),
    },
    Relation {
        oid: 12_201,
        name: "pg_locks",
        columns: "locktype text, database oid, relation oid, page int4, tuple int2, virtualxid text, \
            transactionid int8, classid oid, objid oid, objsubid int2, virtualtransaction text, pid int4, \
            mode text, granted bool, fastpath bool, waitstart timestamptz, mppsessionid int4, mppiswriter bool, \
            gp_segment_id int4",
        rows: Rows::Columns(locks),
    },
    Relation {
        oid: 12_202,
        name: "pg_settings",
        columns: "name text, setting text, unit text, category text, short_desc text, extra_desc text, \
            context text, vartype text, source text, min_val text, max_val text, enumvals _text, boot_val text, \
            reset_val text, sourcefile text, sourceline int4, pending_restart bool",
        rows: Rows::Columns(settings),
    },
    Relation {
        oid: 12_203,
        name: "pg_prepared_statements",
        columns: "name text, statement text, prepare_time timestamptz, parameter_types _regtype, from_sql bool",
        rows: Rows::Columns(prepared_statements),
    },
    Relation {
        oid: 12_204,
        name: "pg_cursors",
        columns: "name text, statement text, is_holdable bool, is_binary bool, is_scrollable bool",
        rows: Rows::Columns(cursors),
    },
    Relation {
        oid: 12_205,
        name: "gp_toolkit.gp_slow_queries",
        columns: "datname name, pid int4, usename name, query_start timestamptz, milliseconds float8, query text, \
            query_id int8",
        rows: Rows::Columns(slow_queries),
    },
    Relation {
        oid: 12_206,
        name: "gp_toolkit.gp_locks_on_relation",
        columns: "lorlocktype text, lordatabase oid, lorrelname name, lorrelation oid, lortransaction int8, \
            lorpid int4, lormode text, lorgranted bool, lorcurrentquery text",
        rows: Rows::Columns(locks_on_relations),
    },
];

pub const ROUTINES: &[Routine] = &[];

impl Scope {
    pub(super) fn object_name(&self, oid: Oid) -> Option<&String> {
        self.catalog.get(oid).map(|object| &object.name)
    }

    pub(super) fn may_watch(&self, user: Oid) -> bool {
        self.catalog.acts_as(self.role, user)
    }

    fn watched_text<'a>(&self, user: Oid, query: &'a str) -> &'a str {
        if self.may_watch(user) { query } else { "<insufficient privilege>" }
    }

    pub(super) fn current_query(&self, session: &Session) -> String {
        self.watched_text(session.login.user, &session.activity.borrow().query).into()
    }
}

/// A lock that is held or awaited, here or on a segment.
struct LockRow {
    session: Rc<Session>,
    /// `None` for a wait for another transaction's row.
    target: Option<Lockable>,
    holder: Option<u64>,
    mode: String,
    waiting_since: Option<i64>,
    segment: i32,
}

impl LockRow {
    fn all(scope: &Scope) -> Vec<LockRow> {
        let (master, now) = (&scope.session.master, text::now());
        let time = |since: std::time::Instant| now - since.elapsed().as_micros() as i64;
        let here = master.locks.list().into_iter().filter_map(|(lock, since)| {
            let (session, mode) = (master.session(lock.owner)?, format!("{:?}Lock", lock.mode));
            Some(LockRow {
                session,
                target: Some(lock.target),
                holder: None,
                mode,
                waiting_since: since.map(time),
                segment: -1,
            })
        });
        let on_segments = master.cluster.row_waits().into_iter().filter_map(|wait| {
            let (session, holder, segment) =
                (master.session(wait.waiter)?, Some(wait.holder.0), wait.segment.0.into());
            Some(LockRow {
                session,
                target: None,
                holder,
                mode: "ShareLock".into(),
                waiting_since: Some(time(wait.since)),
                segment,
            })
        });
        here.chain(on_segments).collect()
    }

    fn kind(&self) -> &'static str {
        match self.target {
            Some(Lockable::Relation(_)) => "relation",
            Some(Lockable::Advisory { .. }) => "advisory",
            None => "transactionid",
        }
    }

    fn relation(&self) -> Option<Oid> {
        if let Some(Lockable::Relation(oid)) = self.target { Some(oid) } else { None }
    }

    fn advisory(&self) -> Option<(i64, bool)> {
        if let Some(Lockable::Advisory { key, pair, .. }) = self.target { Some((key, pair)) } else { None }
    }
}

fn activity(scope: &Scope, wanted: &Wanted) -> Batch {
    let waits: Vec<(Pid, _)> = LockRow::all(scope)
        .iter()
        .filter(|lock| lock.waiting_since.is_some())
        .map(|lock| (lock.session.pid, lock.kind()))
        .collect();
    let wait = |session: &Session| match waits.iter().find(|(pid, _)| *pid == session.pid) {
        Some((_, kind)) => Some(("Lock", *kind, Some("lock"))),
        None if session.is_queueing() => Some(("ResourceGroup", "ResourceGroup", Some("resgroup"))),
        None => (!session.activity.borrow().is_active).then_some(("Client", "ClientRead", None)),
    };
    let group = |session: &Session| scope.catalog.role(session.settings().current_user())?.resource_group;
    let public = columns!(|session: &Session|
        datid => session.login.database,
        datname => scope.object_name(session.login.database),
        pid | sess_id => session.pid,
        usesysid => session.login.user,
        usename => scope.object_name(session.login.user),
        application_name => session.settings().get("application_name").ok(),
        query => scope.current_query(session),
        backend_type => "client backend",
        rsgid => group(session),
        rsgname => group(session).and_then(|group| scope.object_name(group)),
    );
    let private = columns!(|session: &Session|
        client_addr => session.login.peer.ip(),
        client_port => u32::from(session.login.peer.port()),
        backend_start => session.started,
        xact_start => session.transaction_start(),
        query_start => Some(session.activity.borrow().query_start).filter(|&start| start != 0),
        state_change => session.activity.borrow().state_change,
        wait_event_type => wait(session).map(|wait| wait.0),
        wait_event => wait(session).map(|wait| wait.1),
        waiting => wait(session).is_some_and(|wait| wait.2.is_some()),
        waiting_reason => wait(session).and_then(|wait| wait.2),
        state => state(session),
        query_id => session.activity.borrow().query_id.map(|id| id.0),
        backend_xid => session.transaction_start().map(|_| session.transaction_id().0),
    );
    wanted.fill(scope.session.master.sessions(), |session, column| {
        public(session, column)
            .or_else(|| private(session, column).filter(|_| scope.may_watch(session.login.user)))
    })
}

fn state(session: &Session) -> &'static str {
    match session.transaction_status() {
        _ if session.activity.borrow().is_active => "active",
        TransactionStatus::Idle => "idle",
        TransactionStatus::InBlock => "idle in transaction",
        TransactionStatus::Failed => "idle in transaction (aborted)",
    }
}

fn locks(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        LockRow::all(scope),
        columns!(|lock: &LockRow|
            locktype => lock.kind(),
            database => lock.target.map(|_| lock.session.login.database),
            relation => lock.relation(),
            transactionid => lock.holder,
            classid => lock.advisory().map(|(key, _)| (key >> 32) as u32),
            objid => lock.advisory().map(|(key, _)| key as u32),
            objsubid => lock.advisory().map(|(_, pair)| 1 + i16::from(pair)),
            virtualtransaction => format!("{}/{}", lock.session.pid, lock.session.transaction_id()),
            pid | mppsessionid => lock.session.pid,
            mode => &lock.mode,
            granted => lock.waiting_since.is_none(),
            fastpath => false,
            waitstart => lock.waiting_since,
            mppiswriter => true,
            gp_segment_id => lock.segment,
        ),
    )
}

fn locks_on_relations(scope: &Scope, wanted: &Wanted) -> Batch {
    let is_here =
        |lock: &LockRow| lock.relation().is_some() && lock.session.login.database == scope.path.database;
    wanted.fill(
        LockRow::all(scope).into_iter().filter(is_here),
        columns!(|lock: &LockRow|
            lorlocktype => lock.kind(),
            lordatabase => lock.session.login.database,
            lorrelname => lock.relation().and_then(|oid| scope.object_name(oid)),
            lorrelation => lock.relation(),
            lortransaction => lock.session.transaction_id().0,
            lorpid => lock.session.pid,
            lormode => &lock.mode,
            lorgranted => lock.waiting_since.is_none(),
            lorcurrentquery => scope.current_query(&lock.session),
        ),
    )
}

/// A setting, its value as `Definition::describe` gives it, the value that `RESET` gives, and its source.
type SettingRow = (&'static Definition, (String, Option<&'static str>, &'static str), String, &'static str);

fn settings(scope: &Scope, wanted: &Wanted) -> Batch {
    let (session, initial) = (&scope.session, scope.session.initial_settings());
    let rows = DEFINITIONS.iter().map(|known| {
        let (name, value) = (known.name.to_ascii_lowercase(), session.show(known.name).unwrap_or_default());
        let reset = initial.get(&name).unwrap_or_default().to_owned();
        let source = match () {
            _ if value != reset && known.kind != Kind::Fixed => "session",
            _ if session.master.defaults.borrow().get(&name).is_some() => "configuration file",
            _ if reset != known.default => "client",
            _ => "default",
        };
        (known, known.describe(&value), known.describe(&reset).0, source)
    });
    wanted.fill(rows, columns!(|(known, (value, unit, ty), reset, source): &SettingRow|
        name => known.name,
        setting => value,
        unit => *unit,
        short_desc => known.description,
        context => if known.kind == Kind::Fixed { "internal" } else { "user" },
        vartype => *ty,
        source => *source,
        enumvals => if let Kind::Choice(choices, _) = known.kind { choices.to_vec().cell() } else { Value::Null },
        boot_val => known.describe(known.default).0,
        reset_val => reset,
        pending_restart => false,
    ))
}

fn prepared_statements(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        scope.session.prepared_statements(),
        columns!(|(name, prepared): &(String, Rc<Prepared>)|
            name => name,
            statement => prepared.text(),
            prepare_time => prepared.origin.map(|(time, _)| time),
            parameter_types => prepared.parameter_types().iter().map(|ty| ty.oid()).collect::<Vec<_>>(),
            from_sql => prepared.origin.map(|(_, from_sql)| from_sql),
        ),
    )
}

fn cursors(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        scope.session.cursors(),
        columns!(|(name, portal): &(String, Rc<Portal>)|
            name => name,
            statement => portal.prepared.text(),
            is_holdable => portal.hold,
            is_binary => portal.is_binary(),
            is_scrollable => false,
        ),
    )
}

fn slow_queries(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        scope.session.master.metrics.slow.borrow().iter(),
        columns!(|slow: &&SlowStatement|
            datname => scope.object_name(slow.database),
            pid => slow.session,
            query_id => slow.query_id.map(|id| id.0),
            usename => scope.object_name(slow.user),
            query_start => slow.started,
            milliseconds => slow.micros as f64 / 1e3,
            query => scope.watched_text(slow.user, &slow.query),
        ),
    )
}
