//! Clusters on free ports in temporary directories, and sessions with them. Any fault is a panic.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use bytes::Bytes;
use damson_bench::cluster::Cluster;
use futures::{SinkExt, TryStreamExt};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_postgres::error::DbError;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

/// Nothing in a test takes this long unless it hangs.
const PATIENCE: Duration = Duration::from_secs(120);

/// Stopped and removed on drop. If the test failed, its logs are printed first.
pub struct TestCluster {
    cluster: Cluster,
    scratch: TempDir,
}

/// What a `damson` command did.
#[derive(Debug)]
pub struct Ran {
    pub is_ok: bool,
    pub stdout: String,
    pub stderr: String,
}

impl TestCluster {
    /// A directory with no cluster in it yet. `DAMSON` names another program to test, such as an optimised build.
    pub fn empty() -> TestCluster {
        let scratch = tempfile::Builder::new().prefix("damson-test-").tempdir().unwrap();
        let program = std::env::var_os("DAMSON").unwrap_or(env!("CARGO_BIN_EXE_damson").into());
        let cluster = Cluster::at(Path::new(&program), &scratch.path().join("data")).unwrap();
        TestCluster { cluster, scratch }
    }

    /// `options` are those of `damson start`, such as `--hosts 2 --segments 3`.
    pub fn start(options: &str) -> TestCluster {
        let cluster = TestCluster::empty();
        cluster
            .ok(&["start", "--port", "0"].into_iter().chain(options.split_whitespace()).collect::<Vec<_>>());
        cluster
    }

    /// Restarts one host as if on an older processor.
    pub fn without_avx512_on(self, host: &str) -> TestCluster {
        self.signal(host, Signal::KILL);
        let started = self.cluster.command().env("DAMSON_NO_AVX512", "1").arg("start").output().unwrap();
        assert!(started.status.success(), "{started:?}");
        self
    }

    pub fn directory(&self) -> &Path {
        self.cluster.directory()
    }

    /// The path of a file of the test's own, which commands can also name without a directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn url(&self) -> String {
        self.cluster.url().unwrap()
    }

    pub fn connect(&self) -> Session {
        Session::connect(&self.url()).unwrap()
    }

    /// Runs a `damson` command on this cluster, with `input` as its standard input.
    pub fn run(&self, arguments: &[&str], input: &[u8]) -> Ran {
        let mut command = self.cluster.command();
        command.args(arguments).current_dir(self.scratch.path());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            // A command that fails may not read its input.
            scope.spawn(move || stdin.write_all(input).ok());
            child.wait_with_output().unwrap()
        });
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran { is_ok: output.status.success(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments, b"");
        assert!(ran.is_ok, "damson {arguments:?}: {}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    /// Checks that a command fails, with these words in its complaint.
    #[track_caller]
    pub fn refuses(&self, arguments: &[&str], words: &str) {
        let ran = self.run(arguments, b"");
        assert!(
            !ran.is_ok && ran.stderr.contains(words),
            "damson {arguments:?} did not fail with {words:?}: {ran:?}"
        );
    }

    /// `damson status --json`, healthy or not.
    pub fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.run(&["status", "--json"], b"").stdout).unwrap()
    }

    /// Signals `master` or a host such as `sdw1`. After `Signal::KILL`, returns when the process has ended.
    pub fn signal(&self, name: &str, signal: Signal) {
        kill_process(self.pid(name).expect("the process runs"), signal).unwrap();
        eventually("the process ends", || signal != Signal::KILL || self.pid(name).is_none());
    }

    pub fn pid(&self, name: &str) -> Option<Pid> {
        Pid::from_raw(damson_control::running_pid(&self.directory().join(name))? as i32)
    }

    /// A figure of a process's memory, such as `VmRSS`, in bytes.
    pub fn memory(&self, name: &str, figure: &str) -> u64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.pid(name).expect("it runs"))).unwrap();
        let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
    }

    /// Lets a process allocate only this much more.
    pub fn cap_memory(&self, name: &str, bytes: u64) {
        let most = Some(self.memory(name, "VmData") + bytes);
        prlimit(self.pid(name), Resource::Data, Rlimit { current: most, maximum: None }).unwrap();
    }

    /// A panic that a process caught is still a fault.
    #[track_caller]
    pub fn assert_no_panics(&self) {
        for (name, log) in self.logs() {
            let start =
                ["panicked at", "overflowed its stack", "memory allocation of"].map(|sign| log.find(sign));
            if let Some(start) = start.into_iter().flatten().min() {
                panic!("{name}: {:.1000}", &log[start..]);
            }
        }
    }

    /// How often the processes have logged these words.
    pub fn times_logged(&self, words: &str) -> usize {
        self.logs().map(|(_, log)| log.matches(words).count()).sum()
    }

    /// Each process's name and log.
    fn logs(&self) -> impl Iterator<Item = (String, String)> {
        fs::read_dir(self.directory()).into_iter().flatten().flatten().filter_map(|entry| {
            let log = String::from_utf8_lossy(&fs::read(entry.path().join("log")).ok()?).into_owned();
            Some((entry.file_name().into_string().ok()?, log))
        })
    }

    pub fn restart(&self) {
        self.ok(&["stop"]);
        self.ok(&["start"]);
    }
}

impl Drop for TestCluster {
    fn drop(&mut self) {
        for (name, log) in thread::panicking().then(|| self.logs()).into_iter().flatten() {
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- log of {name}\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}

/// A number from the environment, which makes a test longer or different.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// A server that a test runs beside its cluster. It is killed on drop.
pub struct Helper(pub Child);

impl Drop for Helper {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Waits until something holds.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// One blocking connection. It can be moved to another thread.
pub struct Session {
    pub client: Client,
    runtime: Runtime,
}

/// The result of the last statement in a simple query.
#[derive(Debug, Default)]
pub struct Reply {
    pub width: usize,
    /// As sqllogictest spells values: with `NULL` and `(empty)`.
    pub rows: Vec<Vec<String>>,
    pub count: u64,
}

impl Session {
    pub fn connect(url: &str) -> Result<Session, tokio_postgres::Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls))?;
        runtime.spawn(connection);
        Ok(Session { client, runtime })
    }

    /// Runs work on `self.client`.
    #[track_caller]
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await }).expect("the server hangs")
    }

    #[track_caller]
    pub fn try_query(&self, sql: &str) -> Result<Reply, tokio_postgres::Error> {
        let (mut current, mut last) = (Reply::default(), Reply::default());
        let spell = |value: Option<&str>| {
            value.map_or("NULL", |text| if text.is_empty() { "(empty)" } else { text }).to_owned()
        };
        for message in self.wait(self.client.simple_query(sql))? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => current.width = columns.len(),
                SimpleQueryMessage::Row(row) => {
                    current.rows.push((0..row.len()).map(|at| spell(row.get(at))).collect())
                }
                SimpleQueryMessage::CommandComplete(count) => {
                    last = Reply { count, ..std::mem::take(&mut current) }
                }
                _ => {}
            }
        }
        Ok(last)
    }

    /// Runs SQL that must succeed. Gives its rows as lines, with spaces between values.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        match self.try_query(sql) {
            Ok(reply) => reply.rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join("\n"),
            Err(error) => panic!("{sql}: {error:?}"),
        }
    }

    /// Checks that the SQL fails with this SQLSTATE.
    #[track_caller]
    pub fn fails(&self, sql: &str, state: &str) -> DbError {
        match self.try_query(sql).map_err(|error| error.as_db_error().cloned().ok_or(error)) {
            Err(Ok(error)) if error.code().code() == state => error,
            other => panic!("{sql}: expected {state}, got {other:?}"),
        }
    }

    pub fn copy_in(&self, sql: &str, data: &[u8]) -> Result<u64, tokio_postgres::Error> {
        self.wait(async {
            let mut sink = pin!(self.client.copy_in(sql).await?);
            for piece in data.chunks(64 << 10) {
                sink.send(Bytes::copy_from_slice(piece)).await?;
            }
            sink.finish().await
        })
    }

    pub fn copy_out(&self, sql: &str) -> Vec<u8> {
        let pieces = self.wait(async { self.client.copy_out(sql).await?.try_collect::<Vec<Bytes>>().await });
        pieces.unwrap().concat()
    }
}
