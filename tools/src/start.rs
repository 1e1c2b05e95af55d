//! `damson start` and `damson stop`: a cluster whose processes all run on this machine.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::net::TcpListener;
use std::num::NonZero;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use damson_control::MASTER_NAME;
use damson_control::config::{Address, ByteSize, ClusterConfig};
use serde_json::json;

use crate::client::describe;
use crate::local::{Launched, LocalCluster, POLL_INTERVAL};
use crate::status::Status;
use crate::target::Target;

pub const DEFAULT_PORT: u16 = 5432;

const START_PATIENCE: Duration = Duration::from_secs(60);

/// How long a cluster that serves queries is given to bring its mirrors in sync too.
const MIRROR_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Args, Clone, Default)]
#[group(id = "cluster")]
pub struct Options {
    /// The port for clients, or 0 for any free one [default: 5432]
    #[arg(long, short)]
    pub port: Option<u16>,
    /// Host processes [default: 1, or 2 with mirrors]
    #[arg(long, value_parser = value_parser!(u16).range(1..=1024))]
    hosts: Option<u16>,
    /// Primary segments in all [default: one for each core]
    #[arg(long, value_parser = value_parser!(u16).range(1..=1024))]
    segments: Option<u16>,
    /// Give each segment a mirror on another host
    #[arg(long)]
    mirrors: bool,
    /// Memory for each segment, such as 4GB [default: a share of the machine's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        let (cluster, started) = self.start(target)?;
        let (config, damson) = (&cluster.config, target.command_line());
        let words = format!(
            "Damson is {} on {}: {}{} on {}.\nConnect with `{damson} sql`, or `psql \"$({damson} url)\"`.",
            if started.is_empty() { "already running" } else { "running" },
            config.master.listen,
            counted(config.segment_count(), "segment"),
            if config.has_mirrors() { " with mirrors" } else { "" },
            counted(config.hosts.len(), "host"),
        );
        target.report(&words, json!({ "listen": config.master.listen, "started": started }))
    }

    /// Returns when the cluster serves queries, with the names of the processes that it had to start.
    pub fn start(&self, target: &Target) -> Result<(LocalCluster, Vec<String>)> {
        let directory = target.local_directory()?;
        if !LocalCluster::exists(&directory) {
            self.create(&directory)?;
        }
        // Two commands must not start one process twice.
        let turn = File::open(&directory)?;
        turn.lock()?;
        let mut cluster = LocalCluster::open(&directory)?;
        ensure!(
            cluster.is_whole(),
            "{} is the directory of one process: run it with `damson serve`",
            directory.display()
        );
        self.reconfigure(&mut cluster)?;
        let mut launched = Vec::new();
        match launch_and_wait(&cluster, target, &mut launched) {
            Ok(()) => Ok((cluster, launched.into_iter().map(|process| process.name).collect())),
            Err(error) => {
                launched.iter_mut().rev().for_each(Launched::kill);
                Err(error)
            }
        }
    }

    fn create(&self, directory: &Path) -> Result<()> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get).min(1024) as u16;
        let hosts = self.hosts.unwrap_or(if self.mirrors { 2 } else { 1 });
        let port = match self.port.unwrap_or(DEFAULT_PORT) {
            0 => free_port()?,
            port => port,
        };
        let config = ClusterConfig::local(
            port,
            hosts,
            self.segments.unwrap_or(cores.max(hosts)),
            self.mirrors,
            self.memory,
        )?;
        check_free(&config.master.listen)?;
        damson_control::create_private_directory(directory)?;
        let turn = File::open(directory).with_context(|| directory.display().to_string())?;
        turn.lock()?;
        if !LocalCluster::exists(directory) {
            damson_control::init(directory, &config)?;
        }
        Ok(())
    }

    /// Applies the options, and any edit of `cluster.toml`, to a cluster that exists.
    fn reconfigure(&self, cluster: &mut LocalCluster) -> Result<()> {
        let mut config = cluster.config.clone();
        let (segments, hosts) = (config.segment_count(), config.hosts.len());
        if self.segments.is_some_and(|n| usize::from(n) != segments)
            || self.hosts.is_some_and(|n| usize::from(n) != hosts)
        {
            let (segments, hosts) = (counted(segments, "segment"), counted(hosts, "host"));
            bail!(
                "this cluster has {segments} on {hosts}: `damson expand` grows it, and --data names another"
            );
        }
        let is_stopped = cluster.processes().all(|name| cluster.pid(name).is_none());
        let master_runs = cluster.pid(MASTER_NAME).is_some();
        let listen = &mut config.master.listen;
        listen.port = match self.port {
            Some(0) if !master_runs && check_free(listen).is_err() => free_port()?,
            Some(0) | None => listen.port,
            Some(port) => port,
        };
        config.memory = self.memory.or(config.memory);
        let needs_restart = (master_runs && config.master != cluster.config.master)
            || (!is_stopped && config.memory != cluster.config.memory);
        ensure!(
            !needs_restart,
            "the cluster is running with another port or memory size: `damson stop` it first"
        );
        if !master_runs {
            check_free(&config.master.listen)?;
        }
        if self.mirrors {
            config.mirrors = Some(true);
        }
        // Writing a lost master's directory anew would start an empty cluster over the hosts' data.
        cluster.master().context("the master's directory is lost: `damson recover --master` rebuilds it")?;
        damson_control::init(&cluster.directory, &config)?;
        cluster.config = config;
        Ok(())
    }
}

fn launch_and_wait(cluster: &LocalCluster, target: &Target, launched: &mut Vec<Launched>) -> Result<()> {
    for name in cluster.processes().filter(|name| cluster.pid(name).is_none()) {
        launched.push(cluster.launch(name)?);
    }
    let (started, mut serving_since, mut client) = (Instant::now(), None, None);
    loop {
        thread::sleep(POLL_INTERVAL);
        launched.iter_mut().try_for_each(Launched::check_alive)?;
        let connection = client.take().map_or_else(|| target.connect(), Ok);
        let status = connection.and_then(|connection| Ok((Status::fetch(&connection)?, connection)));
        let obstacle = match status.map(|(status, connection)| (status, client.insert(connection))) {
            Ok((status, _)) if !status.is_serving() => status.problems.join("; "),
            Ok((status, _)) if status.is_complete() => return Ok(()),
            Ok((status, _)) if serving_since.get_or_insert_with(Instant::now).elapsed() > MIRROR_PATIENCE => {
                status.problems.iter().for_each(|problem| eprintln!("warning: {problem}"));
                return Ok(());
            }
            Ok(_) => continue,
            Err(error) => describe(&error),
        };
        ensure!(
            started.elapsed() < START_PATIENCE,
            "the cluster did not start in {} s: {obstacle}",
            START_PATIENCE.as_secs()
        );
    }
}

pub fn stop(target: &Target) -> Result<()> {
    let cluster = LocalCluster::open(&target.local_directory()?)?;
    let stopped = cluster.stop(cluster.processes())?;
    for name in cluster.processes() {
        ensure!(cluster.await_unlocked(name), "{name} runs in another container: stop it there");
    }
    target.report(
        if stopped.is_empty() { "Damson was not running." } else { "Damson has stopped." },
        json!({ "stopped": stopped }),
    )
}

pub fn check_free(address: &Address) -> Result<()> {
    let bound = TcpListener::bind(address.pair());
    bound.map(drop).with_context(|| format!("cannot listen on {address} (--port chooses another port)"))
}

/// Below the range of outgoing connections' ports, so that it is still free at a later start.
fn free_port() -> Result<u16> {
    let random = RandomState::new();
    let mut ports = (0..100).map(|attempt| 15_000 + (random.hash_one(attempt) % 17_000) as u16);
    ports.find(|port| check_free(&Address::loopback(*port)).is_ok()).context("found no free port")
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
