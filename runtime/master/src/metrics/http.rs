//! Serves `/metrics` in Prometheus's text format, `/health` and `/ready`.

use std::fmt::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use damson_control::message::Usage;
use damson_reactor::{sleep, spawn_local, timeout};
use damson_types::ids::SegmentId;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::Master;

const MAX_REQUESTS: usize = 32;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

type Measure = fn(&Usage) -> f64;

/// Reported for each copy of each segment. A name that ends in `_total` is a counter.
const OF_SEGMENTS: [(&str, &str, Measure); 9] = [
    ("cpu_seconds_total", "CPU time of its core, which other segments may share", |usage| {
        usage.cpu_nanos as f64 / 1e9
    }),
    ("queries", "Queries that are running", |usage| usage.queries.into()),
    ("memory_limit_bytes", "Its budget for queries and cache", |usage| usage.memory_limit_bytes as f64),
    ("query_memory_bytes", "Memory that queries hold", |usage| usage.query_memory_bytes as f64),
    ("cache_bytes", "Memory that the cache holds", |usage| usage.cache_bytes as f64),
    ("spill_bytes", "Spill files on disk", |usage| usage.spill_bytes as f64),
    ("sent_bytes_total", "Sent over the interconnect", |usage| usage.sent_bytes as f64),
    ("received_bytes_total", "Received over the interconnect", |usage| usage.received_bytes as f64),
    ("disk_free_bytes", "Free space where its data is", |usage| usage.disk_free_bytes as f64),
];

pub async fn serve(master: Rc<Master>, listener: TcpListener) {
    let requests = Arc::new(Semaphore::new(MAX_REQUESTS));
    while let Ok(permit) = requests.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let master = master.clone();
        spawn_local(async move { drop((timeout(REQUEST_TIMEOUT, answer(&master, socket)).await, permit)) })
            .detach();
    }
}

async fn answer(master: &Master, mut socket: TcpStream) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut socket).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match request.split([' ', '?']).take(2).collect::<Vec<_>>()[..] {
        ["GET", "/metrics"] => ("200 OK", metrics(master)),
        ["GET", "/health"] => ("200 OK", "alive\n".into()),
        ["GET", "/ready"] if is_ready(master) => ("200 OK", "ready\n".into()),
        ["GET", "/ready"] => ("503 Service Unavailable", "a segment is down: run `damson status`\n".into()),
        _ => ("404 Not Found", "try GET /metrics, /health or /ready\n".into()),
    };
    let headers = format!(
        "Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    socket.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await
}

fn is_ready(master: &Master) -> bool {
    (0..master.monitor.topology().segment_count())
        .all(|segment| master.cluster.link(SegmentId(segment)).is_some())
}

fn metrics(master: &Master) -> String {
    let (mut page, metrics, topology) = (Page::default(), &master.metrics, master.monitor.topology());
    let sessions = master.sessions();
    let active = sessions.iter().filter(|session| session.activity.borrow().is_active).count();
    let waits = master.locks.list().iter().filter(|(_, since)| since.is_some()).count()
        + master.cluster.row_waits().len();
    page.family("ready", "Whether every segment is serving").sample("", &[], is_ready(master).into());
    page.family("sessions", "Clients that are logged in")
        .sample("", &[("state", "active")], active as f64)
        .sample("", &[("state", "idle")], (sessions.len() - active) as f64);
    page.family("lock_waits", "Waits for a table, a row or an advisory lock").sample("", &[], waits as f64);
    page.family("transactions_total", "Transactions that have ended")
        .sample("", &[("outcome", "commit")], metrics.commits.get() as f64)
        .sample("", &[("outcome", "rollback")], metrics.aborts.get() as f64);
    page.family("snapshot_age_commits", "Commits since the oldest snapshot in use").sample(
        "",
        &[],
        (master.commits.newest().0 - master.horizon().0) as f64,
    );

    let latencies = metrics.latencies.borrow();
    page.family_of_type(
        "statement_seconds",
        "From a client's request to its answer, since the start",
        "summary",
    );
    for quantile in [0.5, 0.9, 0.99, 0.999] {
        page.sample(
            "",
            &[("quantile", &quantile.to_string())],
            latencies.value_at_quantile(quantile) as f64 / 1e6,
        );
    }
    page.sample("_sum", &[], metrics.total_micros.get() as f64 / 1e6).sample(
        "_count",
        &[],
        latencies.len() as f64,
    );

    page.family("host_up", "Whether a host answers");
    for host in &topology.hosts {
        page.sample("", &[("host", &host.name)], host.up.into());
    }
    page.family("mirror_in_sync", "Whether a segment's mirror could take over");
    for id in topology.segment_ids().filter(|&id| topology.segment(id).mirror.is_some()) {
        page.sample("", &[("segment", &id.to_string())], topology.segment(id).in_sync.into());
    }
    let replicas = master.monitor.replicas();
    for (name, help, measure) in OF_SEGMENTS {
        page.family(&format!("segment_{name}"), help);
        for (host, status) in &replicas {
            page.sample(
                "",
                &[("segment", &status.segment.to_string()), ("host", &topology.host(*host).name)],
                measure(&status.usage),
            );
        }
    }
    page.family("group_transactions", "Transactions of a resource group");
    for group in master
        .catalog()
        .children(damson_catalog::oids::CLUSTER)
        .filter(|object| object.resource_group().is_some())
    {
        let usage = master.admission.usage(group.oid);
        page.sample("", &[("group", &group.name), ("state", "running")], usage.running.into());
        page.sample("", &[("group", &group.name), ("state", "queueing")], usage.queueing.into());
    }
    page.text
}

#[derive(Default)]
struct Page {
    text: String,
    family: String,
}

impl Page {
    fn family(&mut self, name: &str, help: &str) -> &mut Page {
        self.family_of_type(name, help, if name.ends_with("_total") { "counter" } else { "gauge" })
    }

    fn family_of_type(&mut self, name: &str, help: &str, kind: &str) -> &mut Page {
        self.family = format!("damson_{name}");
        let _ = write!(self.text, "# HELP {0} {help}.\n# TYPE {0} {kind}\n", self.family);
        self
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: f64) -> &mut Page {
        let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: Vec<_> =
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.text, "{}{suffix}{labels} {value}", self.family);
        self
    }
}
