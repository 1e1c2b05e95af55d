//! A local cluster, driven through the `damson` program and stopped on drop.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

pub struct Cluster {
    program: PathBuf,
    directory: PathBuf,
    /// Stops the cluster when its input closes, which happens even if this process is killed.
    watchdog: Child,
}

impl Cluster {
    /// Takes charge of a directory, in which there may be no cluster yet.
    pub fn at(program: &Path, directory: &Path) -> Result<Cluster> {
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", r#"read _; exec "$0" stop --data "$1""#]).args([program, directory]);
        watchdog.env_remove("DAMSON_URL").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = watchdog.process_group(0).spawn()?;
        Ok(Cluster { program: program.to_owned(), directory: directory.to_owned(), watchdog })
    }

    /// Starts the cluster in `directory` on a free port. `options` go to `damson start`.
    pub fn start(program: &Path, directory: &Path, options: &[&str]) -> Result<Cluster> {
        let cluster = Cluster::at(program, directory)?;
        cluster.run(&[&["start", "--port", "0"], options].concat())?;
        Ok(cluster)
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn url(&self) -> Result<String> {
        Ok(self.run(&["url"])?.trim().to_owned())
    }

    pub fn stop(&self) -> Result<()> {
        self.run(&["stop"]).map(drop)
    }

    /// Starts whichever of its processes are not running.
    pub fn resume(&self) -> Result<()> {
        self.run(&["start"]).map(drop)
    }

    /// The `damson` program, aimed at this cluster.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env("DAMSON_DATA", &self.directory).env_remove("DAMSON_URL");
        command
    }

    /// Runs a `damson` command that must succeed, and gives its output.
    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        let output = self.command().args(arguments).output();
        let output = output.with_context(|| format!("could not run {}", self.program.display()))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "damson {} failed: {}", arguments.join(" "), complaint.trim());
        Ok(String::from_utf8(output.stdout)?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.watchdog.wait().ok();
    }
}
