//! `damson status`: the master's view of hosts and segments, or what can be seen without a master.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use damson_control::MASTER_NAME;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::client::{Client, describe};
use crate::local::LocalCluster;
use crate::shell::table;
use crate::target::Target;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    pub master: Master,
    pub hosts: Vec<Host>,
    pub segments: Vec<Segment>,
    /// New segments run queries only once they have all started.
    pub active_segments: usize,
    /// `None` if the master cannot read its `cluster.toml`.
    pub described: Option<Described>,
    pub healthy: bool,
    /// In words, each with what to run.
    pub problems: Vec<String>,
}

/// What the master's `cluster.toml` asks for.
#[derive(Serialize, Deserialize)]
pub struct Described {
    pub segments: usize,
    pub retiring: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Master {
    pid: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pid: Option<u32>,
    pub up: bool,
    driver: Option<String>,
    #[serde(flatten)]
    more: Map<String, Value>,
}

/// One copy of a segment, in the letters of `gp_segment_configuration`.
#[derive(Serialize, Deserialize)]
pub struct Segment {
    pub content: i32,
    pub role: char,
    pub preferred_role: char,
    pub mode: char,
    pub status: char,
    pub host: String,
    datadir: String,
    pub usage: Option<Usage>,
    #[serde(flatten)]
    pub more: Map<String, Value>,
}

/// What a copy uses now, and has used since its host started.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_nanos: u64,
    pub queries: u64,
    pub memory_limit_bytes: u64,
    pub query_memory_bytes: u64,
    pub cache_bytes: u64,
    pub spill_files: u64,
    pub spill_bytes: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub resynchronised_bytes: u64,
    pub disk_free_bytes: u64,
}

impl Status {
    pub fn fetch(client: &Client) -> Result<Status> {
        serde_json::from_str(&client.value_within(PATIENCE, "SHOW damson.status")?)
            .context("the master's status")
    }

    /// What the directory shows when the master does not answer.
    fn without_master(target: &Target, error: &anyhow::Error) -> Result<Status> {
        if target.is_remote() {
            return Ok(Status { problems: vec![describe(error)], ..Status::default() });
        }
        let cluster = LocalCluster::open(&target.directory()?)?;
        let host = |name: &str| {
            let pid = cluster.pid(name);
            Host { name: name.to_owned(), pid, up: pid.is_some(), driver: None, more: Map::new() }
        };
        let (pid, damson) = (cluster.pid(MASTER_NAME), target.command_line());
        let problem = match pid {
            Some(_) => format!("the master is running, but: {}", describe(error)),
            None if cluster.master().is_err() => {
                format!("the master's directory is lost: run `{damson} recover --master`")
            }
            None => format!("the master is not running: run `{damson} start`"),
        };
        let hosts = cluster.hosts().map(host).collect();
        Ok(Status { master: Master { pid }, hosts, problems: vec![problem], ..Status::default() })
    }

    /// Every segment has a primary that is up.
    pub fn is_serving(&self) -> bool {
        !self.segments.is_empty() && self.segments.iter().all(|copy| copy.role != 'p' || copy.status == 'u')
    }

    /// Every host and every copy is up and in sync, though perhaps not in its preferred role.
    pub fn is_complete(&self) -> bool {
        self.hosts.iter().all(|host| host.up) && self.segments.iter().all(Segment::is_ready)
    }

    fn in_words(&self) -> String {
        let pid = |pid: Option<u32>| pid.map_or(String::new(), |pid| pid.to_string());
        let up = |is_up| if is_up { "up" } else { "DOWN" }.to_owned();
        let master =
            vec![MASTER_NAME.to_owned(), up(!self.segments.is_empty()), pid(self.master.pid), String::new()];
        let host = |host: &Host| {
            vec![host.name.clone(), up(host.up), pid(host.pid), host.driver.clone().unwrap_or_default()]
        };
        let processes: Vec<_> = [master].into_iter().chain(self.hosts.iter().map(host)).collect();
        let mut words = table(&["process", "state", "pid", "I/O"], &processes);
        if !self.segments.is_empty() {
            let copies: Vec<_> = self.segments.iter().map(Segment::in_words).collect();
            words = words + "\n" + &table(&["segment", "role", "state", "host", "directory"], &copies);
        }
        words += if self.healthy { "\nHealthy." } else { "\nNot healthy:" };
        words + &self.problems.iter().map(|problem| format!("\n- {problem}")).collect::<String>()
    }
}

impl Segment {
    pub fn is_ready(&self) -> bool {
        self.status == 'u' && (self.role == 'p' || self.mode == 's')
    }

    fn in_words(&self) -> Vec<String> {
        let role = match (self.role, self.preferred_role) {
            ('p', 'p') => "primary",
            ('p', _) => "primary (promoted)",
            (_, 'p') => "mirror (was primary)",
            _ => "mirror",
        };
        let state = match (self.status, self.role, self.mode) {
            ('u', 'm', 's') => "in sync",
            ('u', 'm', _) => "catching up",
            ('u', ..) => "up",
            _ => "DOWN",
        };
        vec![
            self.content.to_string(),
            role.to_owned(),
            state.to_owned(),
            self.host.clone(),
            self.datadir.clone(),
        ]
    }
}

pub fn run(target: &Target) -> Result<ExitCode> {
    let status = target.url().and_then(|url| Status::fetch(&Client::connect(&url)?));
    let status = status.or_else(|error| Status::without_master(target, &error))?;
    target.report(&status.in_words(), serde_json::to_value(&status)?)?;
    Ok(if status.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
