//! `damson recover` and `damson rebalance`: from a failure back to a healthy cluster.

use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Args;
use damson_control::MASTER_NAME;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::client::Client;
use crate::local::{LocalCluster, POLL_INTERVAL};
use crate::start::{self, counted};
use crate::status::Status;
use crate::target::Target;

/// Waiting ends when nothing has moved for this long.
const STALL_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Options {
    /// Rebuild a lost master from the hosts' copies of its log. To move it, edit cluster.toml first
    #[arg(long)]
    master: bool,
    /// Rebuild the master even if a host does not answer, which may lose the newest commits
    #[arg(long, requires = "master")]
    force: bool,
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        if self.master {
            return self.rebuild_master(target);
        }
        if !target.is_remote() && runs_here(&LocalCluster::open(&target.directory()?)?) {
            start::Options::default().start(target)?;
        }
        wait_for_mirrors(&target.connect()?)?;
        let status = Status::fetch(&target.connect()?)?;
        let advice =
            if misplaced(&status) > 0 { " `damson rebalance` restores their preferred roles." } else { "" };
        target.report(&format!("Every copy is up and in sync.{advice}"), serde_json::to_value(&status)?)
    }

    fn rebuild_master(&self, target: &Target) -> Result<()> {
        let cluster = LocalCluster::open(&target.local_directory()?)?;
        ensure!(cluster.pid(MASTER_NAME).is_none(), "the master is running: stop it first");
        if cluster.is_whole() {
            damson_control::init(&cluster.directory, &cluster.config)?;
        }
        if runs_here(&cluster) {
            start_hosts(&cluster)?;
        }
        let source = damson_master::rebuild(&cluster.master()?, self.force)?;
        let mut words = format!("The master was rebuilt from the copy of its log on {source}.");
        if runs_here(&cluster) {
            start::Options::default().start(target)?;
        } else {
            words += &format!("\nRun it with `damson serve --data {}`.", cluster.home(MASTER_NAME).display());
        }
        target.report(&words, json!({ "source": source }))
    }
}

pub fn rebalance(target: &Target) -> Result<()> {
    let client = target.connect()?;
    let (moved, started) = (misplaced(&wait_for_mirrors(&client)?), Instant::now());
    while misplaced(&wait_for_mirrors(&client)?) > 0 {
        ensure!(started.elapsed() < STALL_PATIENCE, "segments keep failing over: see `damson status`");
        client.execute("SELECT damson_rebalance()")?;
        thread::sleep(POLL_INTERVAL * 5);
    }
    let words = format!("Every segment is on its preferred host; {} moved.", counted(moved, "segment"));
    target.report(&words, json!({ "moved": moved }))
}

fn misplaced(status: &Status) -> usize {
    status.segments.iter().filter(|copy| copy.role == 'p' && copy.preferred_role != 'p').count()
}

/// Whether this directory's processes are meant to run on this machine.
pub fn runs_here(cluster: &LocalCluster) -> bool {
    let is_loopback =
        |machine: &str| machine.parse().map_or(machine == "localhost", |ip: IpAddr| ip.is_loopback());
    cluster.is_whole() && cluster.config.hosts.iter().all(|host| is_loopback(&host.public_address().machine))
}

/// Returns when they listen.
fn start_hosts(cluster: &LocalCluster) -> Result<()> {
    let master = cluster.master()?;
    for host in cluster.config.hosts.iter().filter(|host| cluster.pid(&host.name).is_none()) {
        let (mut launched, started) = (cluster.launch(&host.name)?, Instant::now());
        while !master
            .address_of(host)
            .is_ok_and(|address| std::net::TcpStream::connect(address.pair()).is_ok())
        {
            launched.check_alive()?;
            ensure!(started.elapsed() < STALL_PATIENCE, "{} has not begun to listen", host.name);
            thread::sleep(POLL_INTERVAL);
        }
    }
    Ok(())
}

/// Waits until every host and copy is up and in sync, for as long as there is progress.
pub fn wait_for_mirrors(client: &Client) -> Result<Status> {
    let style = ProgressStyle::with_template("Resynchronising {wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = ProgressBar::new(0).with_style(style);
    let (mut last, mut moved) = (None, Instant::now());
    loop {
        let status = Status::fetch(client)?;
        if status.is_complete() {
            bar.finish_and_clear();
            return Ok(status);
        }
        let sum =
            |field| status.segments.iter().filter_map(|copy| copy.more.get("resync")?[field].as_u64()).sum();
        let progress = (sum("copied_bytes"), status.segments.iter().filter(|copy| copy.is_ready()).count());
        bar.set_length(sum("total_bytes"));
        bar.set_position(progress.0);
        if last.replace(progress) != Some(progress) {
            moved = Instant::now();
        } else if moved.elapsed() > STALL_PATIENCE {
            bar.finish_and_clear();
            bail!(
                "nothing has moved for {} s:\n- {}",
                STALL_PATIENCE.as_secs(),
                status.problems.join("\n- ")
            );
        }
        thread::sleep(POLL_INTERVAL * 5);
    }
}
