//! DuckDB and ClickHouse, each as its PyPI package in a Python process that runs `peer.py`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Engine, directory_bytes, evict_from_cache, tracked};
use crate::answer::Row;
use crate::suites::Table;

#[derive(Clone, Copy)]
pub enum Library {
    DuckDb,
    ClickHouse,
}

impl Library {
    fn name(self) -> &'static str {
        match self {
            Library::DuckDb => "DuckDB",
            Library::ClickHouse => "ClickHouse",
        }
    }

    fn package(self) -> &'static str {
        match self {
            Library::DuckDb => "duckdb",
            Library::ClickHouse => "chdb",
        }
    }
}

/// The Python of a virtual environment in the user's cache, into which the package is installed once.
pub fn python_with(package: &str) -> Result<PathBuf> {
    let home = || Some(env::home_dir()?.join(".cache"));
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home).context("HOME is not set")?;
    let environment = cache.join("damson-bench").join(package.replace(['[', ']'], "-"));
    let (python, installed) = (environment.join("bin/python"), environment.join("installed"));
    if !installed.exists() {
        eprintln!("Installing {package} from PyPI into {}", environment.display());
        run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
        let install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", package];
        run(Command::new(&python).args(install))?;
        fs::write(installed, "")?;
    }
    Ok(python)
}

fn run(command: &mut Command) -> Result<()> {
    let status =
        command.stdout(std::io::stderr()).status().with_context(|| format!("could not run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

pub struct Embedded {
    library: Library,
    directory: PathBuf,
    process: Process,
    version: String,
}

impl Embedded {
    /// Opens or creates the library's database under `parent`.
    pub fn open(library: Library, parent: &Path) -> Result<Embedded> {
        let directory = parent.join(library.package());
        fs::create_dir_all(&directory)?;
        let mut process = Process::start(library, &directory)?;
        let version = process.call("version", json!([]))?;
        Ok(Embedded { library, directory, process, version })
    }

    /// Replaces the table with the rows of a file, and gives the time that reading it took.
    pub fn load_file(&mut self, table: &Table, file: &Path, format: &str) -> Result<Duration> {
        let schema = &table.schema;
        let description = json!({
            "name": schema.name,
            "columns": schema.columns().collect::<Vec<_>>(),
            "sorted_by": schema.sorted_by,
            "nullable": schema.nullable,
            "few_values": schema.few_values,
        });
        Ok(Duration::from_secs_f64(self.process.call("load", json!([description, file, format]))?))
    }
}

impl Engine for Embedded {
    fn name(&self) -> &str {
        self.library.name()
    }

    fn version(&self) -> &str {
        &self.version
    }

    fn count(&mut self, table: &Table) -> Result<Option<u64>> {
        self.process.call("count", json!([table.schema.name]))
    }

    fn load(&mut self, table: &Table, progress: &ProgressBar) -> Result<()> {
        let path = tempfile::NamedTempFile::new_in(&self.directory)?.into_temp_path();
        let mut file = File::create(&path)?;
        tracked(table, progress).try_for_each(|part| file.write_all(&part))?;
        self.load_file(table, &path, "text").map(drop)
    }

    fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.process.call("rows", json!([sql]))
    }

    fn time(&mut self, sql: &str) -> Result<Duration> {
        Ok(Duration::from_secs_f64(self.process.call("time", json!([sql]))?))
    }

    fn streams(&mut self, streams: &[Vec<String>]) -> Result<Vec<Duration>> {
        let seconds: Vec<f64> = self.process.call("streams", json!([streams]))?;
        Ok(seconds.into_iter().map(Duration::from_secs_f64).collect())
    }

    fn restart_cold(&mut self) -> Result<()> {
        self.process.end();
        evict_from_cache(&self.directory)?;
        self.process = Process::start(self.library, &self.directory)?;
        self.process.call::<String>("version", json!([])).map(drop)
    }

    fn bytes_on_disk(&mut self) -> Result<Option<u64>> {
        directory_bytes(&self.directory).map(Some)
    }
}

/// Takes a line of JSON for each call, and answers with one.
struct Process {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Process {
    fn start(library: Library, directory: &Path) -> Result<Process> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get).to_string();
        let mut command = Command::new(python_with(library.package())?);
        command.args(["-c", include_str!("peer.py"), library.package(), &cores]).arg(directory);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Ok(Process { child, replies })
    }

    fn call<T: DeserializeOwned>(&mut self, method: &str, arguments: Value) -> Result<T> {
        let requests = self.child.stdin.as_mut().context("the peer has stopped")?;
        requests.write_all(format!("{}\n", json!([method, arguments])).as_bytes())?;
        let mut line = String::new();
        ensure!(self.replies.read_line(&mut line)? > 0, "the peer's process ended");
        serde_json::from_str::<Result<T, String>>(&line)?.map_err(|message| anyhow!(message))
    }

    /// Waiting closes its input, at which it exits.
    fn end(&mut self) {
        self.child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
