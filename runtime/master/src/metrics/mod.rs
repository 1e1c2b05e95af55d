//! Counts of what sessions do, and the slowest recent statements.

pub mod http;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use damson_types::ids::{Oid, QueryId};
use hdrhistogram::Histogram;

use crate::session::{Pid, Session};

/// A statement is slow from here on, unless `log_min_duration_statement` says otherwise.
const SLOW_MICROS: u64 = 1_000_000;
const KEPT_SLOW_STATEMENTS: usize = 1000;

pub struct Metrics {
    /// In microseconds.
    pub latencies: RefCell<Histogram<u64>>,
    pub total_micros: Cell<u64>,
    /// Where they are served.
    pub address: Cell<Option<std::net::SocketAddr>>,
    pub commits: Cell<u64>,
    pub aborts: Cell<u64>,
    /// Oldest first.
    pub slow: RefCell<VecDeque<SlowStatement>>,
}

pub struct SlowStatement {
    pub session: Pid,
    pub query_id: Option<QueryId>,
    pub user: Oid,
    pub database: Oid,
    pub started: i64,
    pub micros: u64,
    pub query: Rc<str>,
}

impl Default for Metrics {
    fn default() -> Metrics {
        let latencies = Histogram::new(2).expect("two digits is a valid precision").into();
        Metrics {
            latencies,
            total_micros: Cell::new(0),
            address: Cell::new(None),
            commits: Cell::new(0),
            aborts: Cell::new(0),
            slow: RefCell::default(),
        }
    }
}

impl Metrics {
    pub fn on_transaction(&self, committed: bool) {
        (if committed { &self.commits } else { &self.aborts }).update(|count| count + 1);
    }

    pub fn on_statement(&self, session: &Session, micros: u64) {
        let _ = self.latencies.borrow_mut().record(micros);
        self.total_micros.update(|total| total + micros);
        let log_from = session.settings().log_from.map(|from| from.as_micros() as u64);
        if micros < log_from.unwrap_or(SLOW_MICROS) {
            return;
        }
        let activity = session.activity.borrow();
        let query = without_secrets(&activity.query);
        if log_from.is_some() {
            tracing::info!(
                session = session.pid,
                query_id = activity.query_id.map(|id| id.0),
                milliseconds = micros / 1000,
                ?query,
                "slow statement"
            );
        }
        let (user, database, mut slow) = (session.login.user, session.login.database, self.slow.borrow_mut());
        if slow.len() == KEPT_SLOW_STATEMENTS {
            slow.pop_front();
        }
        slow.push_back(SlowStatement {
            session: session.pid,
            query_id: activity.query_id,
            user,
            database,
            started: activity.query_start,
            micros,
            query,
        });
    }
}

/// Cuts a statement off where a password or a key may follow.
fn without_secrets(query: &Rc<str>) -> Rc<str> {
    let lower = query.to_ascii_lowercase();
    let ends = ["password", "secret"].into_iter().filter_map(|word| Some(lower.find(word)? + word.len()));
    ends.min().map_or_else(|| query.clone(), |end| format!("{} ...", &query[..end]).into())
}
