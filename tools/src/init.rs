//! `damson init`: a directory for each machine, with settings, keys and a systemd unit.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use damson_control::config::ClusterConfig;
use damson_control::write_private;
use serde_json::json;

use crate::local::LocalCluster;
use crate::target::Target;

const UNIT: &str = include_str!("../deploy/damson.service");

#[derive(Args)]
pub struct Options {
    /// The cluster's description. Run again after editing it: keys and data are kept
    #[arg(long, value_name = "cluster.toml")]
    config: PathBuf,
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        let (directory, config) = (target.local_directory()?, ClusterConfig::load(&self.config)?);
        let is_whole = !LocalCluster::exists(&directory) || LocalCluster::open(&directory)?.is_whole();
        ensure!(is_whole, "{} is the directory of one process, not of its cluster", directory.display());
        damson_control::init(&directory, &config)?;
        let cluster = LocalCluster::open(&directory)?;
        let mut words =
            "Copy each directory to its machine, and run it there with its systemd unit or:".to_owned();
        for name in cluster.processes() {
            let home = cluster.home(name);
            write_private(
                &home.join(format!("damson-{name}.service")),
                UNIT.replace("NAME", name).as_bytes(),
            )?;
            words += &format!("\n  damson serve --data {}", home.display());
        }
        words += &format!("\nKeep {} safe: it can issue keys for this cluster.", directory.display());
        let homes: Vec<_> = cluster
            .processes()
            .map(|name| json!({ "name": name, "directory": cluster.home(name) }))
            .collect();
        target.report(&words, json!({ "processes": homes }))
    }
}
