//! A cluster's directory on this machine, and the background processes that run from it.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use damson_control::config::{ClusterConfig, FILE_NAME};
use damson_control::{MASTER_NAME, Process, running_pid};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use crate::log_file;

/// After this a process that was asked to stop is killed, which loses no committed data.
const STOP_PATIENCE: Duration = Duration::from_secs(30);

/// The milliseconds for which mimalloc keeps freed memory. With its default, a query after a short pause spends
/// much of its time faulting in what the last one gave back.
const PURGE_DELAY: (&str, &str) = ("MIMALLOC_PURGE_DELAY", "10000");

pub const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct LocalCluster {
    pub directory: PathBuf,
    pub config: ClusterConfig,
    /// Set if the directory is that of one process, as `init` made it for copying to its machine.
    only_process: Option<String>,
}

impl LocalCluster {
    pub fn exists(directory: &Path) -> bool {
        directory.join(FILE_NAME).exists()
    }

    pub fn open(directory: &Path) -> Result<LocalCluster> {
        ensure!(
            Self::exists(directory),
            "there is no cluster in {}: `damson start` creates one",
            directory.display()
        );
        let only_process = Process::load(directory).ok().map(|process| process.name().to_owned());
        let config = ClusterConfig::load(&directory.join(FILE_NAME))?;
        Ok(LocalCluster { directory: directory.to_owned(), config, only_process })
    }

    pub fn is_whole(&self) -> bool {
        self.only_process.is_none()
    }

    pub fn home(&self, name: &str) -> PathBuf {
        if self.only_process.as_deref() == Some(name) {
            self.directory.clone()
        } else {
            self.directory.join(name)
        }
    }

    pub fn master(&self) -> Result<Process> {
        Ok(Process::load(&self.home(MASTER_NAME))?)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.config.hosts.iter().map(|host| host.name.as_str())
    }

    pub fn processes(&self) -> impl Iterator<Item = &str> {
        self.hosts().chain([MASTER_NAME])
    }

    pub fn pid(&self, name: &str) -> Option<u32> {
        running_pid(&self.home(name))
    }

    /// Whether the directory is free, or becomes so in the time that an ending process takes to close its files.
    pub fn await_unlocked(&self, name: &str) -> bool {
        let deadline = Instant::now() + STOP_PATIENCE / 3;
        while self.pid(name).is_some() && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
        self.pid(name).is_none()
    }

    /// Starts `damson serve` in a session of its own, so that it outlives the terminal.
    pub fn launch(&self, name: &str) -> Result<Launched> {
        let log = log_file::path(&self.home(name));
        log_file::bound(&log);
        let output = File::options().create(true).append(true).mode(0o600).open(&log);
        let output = output.with_context(|| log.display().to_string())?;
        let log_start = output.metadata()?.len();
        let mut command = Command::new(env::current_exe()?);
        command.arg("serve").arg("--data").arg(self.home(name)).current_dir(self.home(name));
        command.env(PURGE_DELAY.0, env::var_os(PURGE_DELAY.0).unwrap_or(PURGE_DELAY.1.into()));
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        // SAFETY: `setsid` is one system call, and touches no lock or memory of the forked process.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        Ok(Launched { name: name.to_owned(), child: command.spawn()?, log, log_start })
    }

    /// Stops those of the named processes that run, and gives their names.
    pub fn stop<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<&'a str>> {
        let running: Vec<(&str, u32)> =
            names.into_iter().filter_map(|name| Some((name, self.pid(name)?))).collect();
        // The master goes first, or it would take the hosts' going for a failure.
        let (master, hosts): (Vec<_>, Vec<_>) = running.iter().partition(|(name, _)| *name == MASTER_NAME);
        terminate(&master)?;
        terminate(&hosts)?;
        Ok(running.into_iter().map(|(name, _)| name).collect())
    }
}

fn terminate(processes: &[(&str, u32)]) -> Result<()> {
    for signals in [&[Signal::TERM, Signal::CONT][..], &[Signal::KILL]] {
        for (name, pid) in processes.iter().filter(|(_, pid)| is_serving(*pid)) {
            if signals == [Signal::KILL] {
                eprintln!("{name} did not stop within {} s: killing it", STOP_PATIENCE.as_secs());
            }
            for signal in signals {
                match kill_process(Pid::from_raw(*pid as i32).context("a lock file holds pid 0")?, *signal) {
                    Ok(()) | Err(Errno::SRCH) => {}
                    Err(error) => bail!("could not stop {name} (pid {pid}): {error}"),
                }
            }
        }
        let deadline = Instant::now() + STOP_PATIENCE;
        while Instant::now() < deadline {
            if !processes.iter().any(|(_, pid)| is_serving(*pid)) {
                return Ok(());
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
    bail!("a process has not ended even after SIGKILL")
}

/// The pid in a lock file may be from another container, where it means another process.
fn is_serving(pid: u32) -> bool {
    let arguments = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    arguments.split(|byte| *byte == 0).any(|argument| argument == b"serve")
}

/// A process that this command started.
pub struct Launched {
    pub name: String,
    child: Child,
    log: PathBuf,
    log_start: u64,
}

impl Launched {
    /// Fails, with the process's last words, if it has ended.
    pub fn check_alive(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let (mut file, mut log) = (File::open(&self.log)?, Vec::new());
        file.seek(SeekFrom::Start(self.log_start))?;
        file.read_to_end(&mut log)?;
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<&str> = log.lines().map(|line| line.trim_start_matches("damson: ")).collect();
        let last_words = lines[lines.len().saturating_sub(5)..].join("\n  ");
        bail!("{} could not start ({status}). From {}:\n  {last_words}", self.name, self.log.display())
    }

    /// For a start that failed. Any moment is safe to kill a process at.
    pub fn kill(&mut self) {
        if self.child.kill().is_ok() {
            self.child.wait().ok();
        }
    }
}
