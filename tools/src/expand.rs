//! `damson expand`: adds segments or retires a host, then moves the rows that have changed owner.
//!
//! Each table moves in one transaction, and the catalog says which have. So a rerun goes on where the last stopped.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use damson_control::config::{Address, ClusterConfig, HostConfig};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio_postgres::error::SqlState;

use crate::client::{Client, server_error};
use crate::local::{LocalCluster, POLL_INTERVAL};
use crate::recover::{runs_here, wait_for_mirrors};
use crate::start::{self, counted};
use crate::status::{Described, Status};
use crate::target::Target;

/// For the master to take up a changed `cluster.toml`.
const CONFIG_PATIENCE: Duration = Duration::from_secs(30);

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// A move waits this long for the table's long transactions. It holds up nobody meanwhile.
const SETTINGS: &str = "SET lock_timeout = '1h'; SET statement_timeout = 0";

/// For a move that lost a segment, or met a change to the table's definition.
const ATTEMPTS: u32 = 5;

/// Replicated tables go first: until they have moved, joins must broadcast them.
const TABLES_TO_MOVE: &str = "
    SELECT format('%I.%I', n.nspname, c.relname)
    FROM gp_distribution_policy p JOIN pg_class c ON c.oid = p.localoid JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE NOT c.relispartition AND c.relpersistence <> 't' AND p.numsegments < SEGMENTS
    ORDER BY p.policytype DESC, c.oid";

#[derive(Args)]
pub struct Options {
    /// Primary segments in all [default: as cluster.toml says]
    #[arg(long, value_parser = value_parser!(u16).range(1..=1024))]
    segments: Option<u16>,
    /// Host processes in all, for a cluster on this machine
    #[arg(long, value_parser = value_parser!(u16).range(1..=1024), requires = "segments")]
    hosts: Option<u16>,
    /// Move every copy off this host, so that it can be switched off
    #[arg(long, value_name = "HOST")]
    retire: Option<String>,
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        let local = (!target.is_remote()).then(|| LocalCluster::open(&target.directory()?)).transpose()?;
        let mut segments = self.segments.map(usize::from);
        match local.filter(LocalCluster::is_whole) {
            Some(cluster) => segments = Some(self.reconfigure(&cluster, target)?),
            None => {
                ensure!(self.hosts.is_none(), "describe new hosts in cluster.toml, and run `damson init`")
            }
        }
        let segments = await_topology(&target.connect()?, &self.described(target, segments)?)?;
        let moved = move_tables(target, segments)?;
        let mut words =
            format!("The cluster has {}; {} moved.", counted(segments, "segment"), counted(moved, "table"));
        if let Some(host) = &self.retire {
            words += &format!(" Host {host} holds nothing, and may be switched off.");
        }
        target.report(&words, json!({ "segments": segments, "moved_tables": moved, "retired": self.retire }))
    }

    /// Rewrites `cluster.toml`, which the master watches. Returns the number of segments.
    fn reconfigure(&self, cluster: &LocalCluster, target: &Target) -> Result<usize> {
        let mut config = cluster.config.clone();
        if let Some(name) = &self.retire {
            let host = config.hosts.iter_mut().find(|host| host.name == *name);
            host.with_context(|| format!("there is no host {name}"))?.retire = true;
        }
        while config.hosts.len() < self.hosts.unwrap_or(0).into() {
            ensure!(runs_here(cluster), "describe new hosts in cluster.toml, and run `damson init`");
            let name = (1..).map(|number| format!("sdw{number}")).find(|name| config.host(name).is_none());
            config.hosts.push(HostConfig::new(name.context("no name is free")?, Address::loopback(0), 0));
        }
        if let Some(segments) = self.segments {
            deal_segments(&mut config, segments.into())?;
        }
        damson_control::init(&cluster.directory, &config)?;
        if runs_here(cluster) {
            start::Options::default().start(target)?;
        }
        Ok(config.segment_count())
    }

    /// What the master's `cluster.toml` asks for, which must be all that this command does.
    fn described(&self, target: &Target, segments: Option<usize>) -> Result<Described> {
        let status = Status::fetch(&target.connect()?)?;
        let described = status.described.with_context(|| status.problems.join("\n"))?;
        ensure!(
            segments.is_none_or(|segments| segments == described.segments)
                && self.retire.iter().all(|host| described.retiring.contains(host)),
            "the master's cluster.toml does not have this change: copy the new one into its directory"
        );
        Ok(described)
    }
}

/// Waits until the new segments are in use and the retiring hosts are empty. Returns the number of segments.
fn await_topology(client: &Client, described: &Described) -> Result<usize> {
    let is_there = |status: &Status| {
        let primaries = status.segments.iter().filter(|copy| copy.role == 'p').count();
        status.active_segments == primaries.max(described.segments)
            && status.hosts.iter().all(|host| !described.retiring.contains(&host.name))
    };
    let (mut places, mut changed) = (Vec::new(), Instant::now());
    loop {
        let status = wait_for_mirrors(client)?;
        if is_there(&status) {
            return Ok(status.active_segments);
        }
        let now: Vec<_> = status.segments.into_iter().map(|copy| copy.host).collect();
        if std::mem::replace(&mut places, now) != places {
            changed = Instant::now();
        }
        ensure!(
            changed.elapsed() < CONFIG_PATIENCE,
            "the cluster is not as its cluster.toml says: see `damson status`"
        );
        thread::sleep(POLL_INTERVAL * 5);
    }
}

/// Gives each new segment to the host that has the fewest.
fn deal_segments(config: &mut ClusterConfig, segments: usize) -> Result<()> {
    let present = config.segment_count();
    ensure!(
        segments >= present,
        "the cluster has {present} segments, and can only grow; a restore can shrink it"
    );
    for _ in present..segments {
        let host = config.hosts.iter_mut().filter(|host| !host.retire).min_by_key(|host| host.segments);
        host.context("the last host cannot retire")?.segments += 1;
    }
    Ok(())
}

fn move_tables(target: &Target, segments: usize) -> Result<usize> {
    let style = ProgressStyle::with_template("Moving {wide_bar} {pos}/{len} {msg} {prefix}")?;
    let bar = ProgressBar::new(0).with_style(style);
    let watcher = target.connect()?;
    for database in watcher.column("SELECT datname FROM pg_database WHERE datallowconn ORDER BY 1")? {
        let client = Client::connect_to(&target.url()?, Some(&database))?;
        client.execute(SETTINGS)?;
        let pid = client.column("SELECT pg_backend_pid()")?.concat();
        // A table that was being created when the segments came appears later.
        while let tables @ [_, ..] =
            &client.column(&TABLES_TO_MOVE.replace("SEGMENTS", &segments.to_string()))?[..]
        {
            bar.inc_length(tables.len() as u64);
            for table in tables {
                bar.set_message(table.clone());
                showing_rows(&watcher, &pid, &bar, || move_table(&client, table))
                    .with_context(|| format!("could not move {table} in {database}"))?;
                bar.inc(1);
            }
        }
    }
    bar.finish_and_clear();
    Ok(bar.position() as usize)
}

/// Shows how far the session `pid` has come, for as long as `work` takes.
fn showing_rows<T>(watcher: &Client, pid: &str, bar: &ProgressBar, work: impl FnOnce() -> T) -> T {
    let query = format!(
        "SELECT least(100, floor(100 * sum(rows_read) / nullif(sum(rows_to_read), 0))) || '% scanned'
         FROM gp_toolkit.gp_query_progress WHERE pid = {pid} HAVING sum(rows_read) > 0"
    );
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while !bar.is_hidden() && ended.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout)
            {
                bar.set_prefix(watcher.column(&query).unwrap_or_default().concat());
            }
        });
        let _running = running;
        work()
    })
}

fn move_table(client: &Client, table: &str) -> Result<()> {
    let retried = [SqlState::T_R_DEADLOCK_DETECTED, SqlState::T_R_SERIALIZATION_FAILURE];
    let attempt = || client.execute(&format!("ALTER TABLE IF EXISTS {table} EXPAND TABLE"));
    for _ in 1..ATTEMPTS {
        match attempt() {
            Err(error) if server_error(&error).is_some_and(|error| retried.contains(error.code())) => {
                thread::sleep(Duration::from_millis(500));
            }
            done => return done,
        }
    }
    attempt()
}
