//! Asks the master what is running and what the segments use, and turns their counters into rates.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use damson_types::text::quote_literal;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use crate::client::Client;
use crate::shell::visible;
use crate::start::counted;
use crate::status::{Status, Usage};
use crate::target::Target;

const ACTIVITY: &str = "SELECT pid, usename, datname, state, wait_event_type, query_start, \
    extract(epoch FROM clock_timestamp() - query_start), query, query_id, rows_read, rows_to_read, spill_bytes \
    FROM pg_catalog.pg_stat_activity LEFT JOIN ( \
        SELECT query_id, sum(rows_read) AS rows_read, sum(spill_bytes) AS spill_bytes, \
            CASE WHEN count(rows_to_read) = count(*) THEN sum(rows_to_read) END AS rows_to_read \
        FROM gp_toolkit.gp_query_progress GROUP BY query_id) progress USING (query_id) \
    WHERE pid <> pg_backend_pid() ORDER BY query_start, pid";

#[derive(Default, Serialize)]
pub struct View {
    pub problems: Vec<String>,
    pub sessions: usize,
    /// The busiest segment's CPU time over the mean. `None` while there is little to compare.
    pub cpu_skew: Option<f64>,
    pub segments: Vec<SegmentLoad>,
    pub queries: Vec<Query>,
}

#[derive(Serialize)]
pub struct SegmentLoad {
    content: i32,
    host: String,
    pub up: bool,
    cpu_percent: f64,
    sent_bytes_per_second: u64,
    received_bytes_per_second: u64,
    #[serde(flatten)]
    usage: Usage,
}

/// A session that is running a statement, or is in a transaction.
#[derive(Clone, Serialize)]
pub struct Query {
    pub pid: u32,
    user: String,
    database: String,
    state: String,
    started: String,
    seconds: f64,
    pub text: String,
    query_id: Option<u64>,
    /// These three are known once the segments have reported on it.
    rows_read: Option<u64>,
    rows_to_read: Option<u64>,
    spill_bytes: Option<u64>,
}

impl Query {
    /// The share of its tables that it has scanned, or else the rows that it has read.
    fn progress(&self) -> String {
        match (self.rows_read, self.rows_to_read) {
            (Some(read), Some(all @ 1..)) => format!("{}%", read.min(all) * 100 / all),
            (Some(read @ 1..), _) => format!("{} rows", HumanCount(read)),
            _ => String::new(),
        }
    }
}

pub struct Sampler<'a> {
    target: &'a Target,
    client: Option<Client>,
    /// By segment and host.
    previous: HashMap<(i32, String), (Instant, Usage)>,
}

impl<'a> Sampler<'a> {
    pub fn new(target: &'a Target) -> Sampler<'a> {
        Sampler { target, client: None, previous: HashMap::new() }
    }

    /// After a failure, the next sample connects again.
    pub fn sample(&mut self) -> Result<View> {
        let client = self.client.take().map_or_else(|| self.target.connect(), Ok)?;
        let (status, now) = (Status::fetch(&client)?, Instant::now());
        let mut view = View { problems: status.problems, ..View::default() };
        for copy in status.segments.into_iter().filter(|copy| copy.role == 'p') {
            let usage = copy.usage.unwrap_or_default();
            let before = self.previous.insert((copy.content, copy.host.clone()), (now, usage));
            let rate = |counter: fn(&Usage) -> u64| {
                before.map_or(0.0, |(then, earlier)| {
                    counter(&usage).saturating_sub(counter(&earlier)) as f64 / (now - then).as_secs_f64()
                })
            };
            view.segments.push(SegmentLoad {
                content: copy.content,
                host: copy.host,
                up: copy.status == 'u',
                cpu_percent: (rate(|usage| usage.cpu_nanos) / 1e7).min(100.0),
                sent_bytes_per_second: rate(|usage| usage.sent_bytes) as u64,
                received_bytes_per_second: rate(|usage| usage.received_bytes) as u64,
                usage,
            });
        }
        let cpu = || view.segments.iter().map(|segment| segment.cpu_percent);
        let busiest = cpu().fold(0.0, f64::max);
        view.cpu_skew = (busiest >= 10.0).then(|| busiest * cpu().count() as f64 / cpu().sum::<f64>());
        view.add_sessions(&client)?;
        self.client = Some(client);
        Ok(view)
    }

    /// Leaves the session alone if it has gone on to another statement.
    pub fn cancel(&self, query: &Query) -> Result<String> {
        let same = format!(
            "pid = {} AND query_start = {} AND state = 'active'",
            query.pid,
            quote_literal(&query.started)
        );
        let cancelled = self.target.connect()?.column(&format!(
            "SELECT pg_cancel_backend(pid) FROM pg_catalog.pg_stat_activity WHERE {same}"
        ))?;
        Ok(if cancelled == ["t"] { "Cancelled." } else { "That statement is not running any more." }
            .to_owned())
    }
}

impl View {
    pub const SEGMENT_HEADINGS: [&str; 10] =
        ["segment", "host", "cpu", "queries", "memory", "cache", "of", "spill", "sent/s", "received/s"];
    pub const QUERY_HEADINGS: [&str; 8] =
        ["pid", "user", "database", "state", "seconds", "read", "spill", "query"];

    fn add_sessions(&mut self, client: &Client) -> Result<()> {
        let rows = client.rows(ACTIVITY)?;
        self.sessions = rows.len();
        for row in rows.iter().filter(|row| row.get(3) != Some("idle")) {
            let [pid, user, database, state, wait, started, seconds, text] =
                std::array::from_fn(|at| row.get(at).unwrap_or_default().to_owned());
            let [query_id, rows_read, rows_to_read, spill_bytes] =
                std::array::from_fn(|at| row.get(8 + at)?.parse().ok());
            let state =
                if state == "active" && !wait.is_empty() { format!("waiting: {wait}") } else { state };
            self.queries.push(Query {
                pid: pid.parse()?,
                user,
                database,
                state,
                started,
                seconds: seconds.parse().unwrap_or(0.0),
                text,
                query_id,
                rows_read,
                rows_to_read,
                spill_bytes,
            });
        }
        Ok(())
    }

    pub fn summary(&self) -> String {
        let health = if self.problems.is_empty() { "Healthy" } else { "NOT HEALTHY" };
        let skew =
            self.cpu_skew.map_or(String::new(), |skew| format!(", skew {skew:.2} (busiest over mean)"));
        format!(
            "{health}: {}, {}, {} busy{skew}",
            counted(self.segments.len(), "segment"),
            counted(self.sessions, "session"),
            self.queries.len()
        )
    }

    pub fn segment_rows(&self) -> Vec<Vec<String>> {
        let row = |segment: &SegmentLoad| {
            let (usage, cpu) = (
                &segment.usage,
                if segment.up { format!("{:.0}%", segment.cpu_percent) } else { "DOWN".to_owned() },
            );
            let memory =
                [usage.query_memory_bytes, usage.cache_bytes, usage.memory_limit_bytes, usage.spill_bytes];
            let sizes =
                memory.into_iter().chain([segment.sent_bytes_per_second, segment.received_bytes_per_second]);
            let labels = [
                segment.content.to_string(),
                segment.host.clone(),
                cpu,
                HumanCount(usage.queries).to_string(),
            ];
            labels.into_iter().chain(sizes.map(|bytes| HumanBytes(bytes).to_string())).collect()
        };
        self.segments.iter().map(row).collect()
    }

    pub fn query_rows(&self) -> Vec<Vec<String>> {
        let row = |query: &Query| {
            let cells = [
                &query.pid.to_string(),
                &query.user,
                &query.database,
                &query.state,
                &format!("{:.1}", query.seconds),
                &query.progress(),
                &query
                    .spill_bytes
                    .filter(|bytes| *bytes > 0)
                    .map_or(String::new(), |bytes| HumanBytes(bytes).to_string()),
                &query.text,
            ];
            cells.map(|cell| one_line(cell)).to_vec()
        };
        self.queries.iter().map(row).collect()
    }
}

/// The start of a text, safe to show.
pub fn one_line(text: &str) -> String {
    visible(&format!("{:.200}", text.split_whitespace().take(100).collect::<Vec<_>>().join(" ")))
}
