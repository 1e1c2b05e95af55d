//! `damson expand`: adds segments or retires a host, then moves the rows that have changed owner.
//!
//! Each table moves in one transaction, and the catalog says which have. So a rerun goes on where the last stopped.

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
use crate::status::Status;
use crate::target::Target;

/// For the master to take up a changed `cluster.toml`.
const CONFIG_PATIENCE: Duration = Duration::from_secs(30);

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
        let segments = self.await_topology(&target.connect()?, segments)?;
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

    /// Waits until the new segments are in use, and the retiring host is empty.
    fn await_topology(&self, client: &Client, segments: Option<usize>) -> Result<usize> {
        let is_there = |status: &Status| {
            let retired = status.hosts.iter().all(|host| Some(&host.name) != self.retire.as_ref());
            let primaries = status.segments.iter().filter(|copy| copy.role == 'p').count();
            retired && status.active_segments == segments.unwrap_or(primaries)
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
                "the master's cluster.toml does not have this change: copy the new one into its directory"
            );
            thread::sleep(POLL_INTERVAL * 5);
        }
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
    let style = ProgressStyle::with_template("Moving {wide_bar} {pos}/{len} {msg}")?;
    let bar = ProgressBar::new(0).with_style(style);
    for database in
        target.connect()?.column("SELECT datname FROM pg_database WHERE datallowconn ORDER BY 1")?
    {
        let client = Client::connect_to(&target.url()?, Some(&database))?;
        client.execute(SETTINGS)?;
        // A table that was being created when the segments came appears later.
        while let tables @ [_, ..] =
            &client.column(&TABLES_TO_MOVE.replace("SEGMENTS", &segments.to_string()))?[..]
        {
            bar.inc_length(tables.len() as u64);
            for table in tables {
                bar.set_message(table.clone());
                move_table(&client, table)
                    .with_context(|| format!("could not move {table} in {database}"))?;
                bar.inc(1);
            }
        }
    }
    bar.finish_and_clear();
    Ok(bar.position() as usize)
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
