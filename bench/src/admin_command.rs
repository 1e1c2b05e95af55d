//! `damson-bench admin`: the administrator's commands on a mirrored cluster, at a tenth of a database and in full.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use damson_bench::cluster::Cluster;
use damson_bench::engines::{Engine, Server};
use damson_bench::report::{Latency, hardware};
use rustix::process::{Pid, Signal, kill_process};

use crate::load_command::timed;
use crate::statements::client::{Client, environment};
use crate::suite_command::ClusterOptions;

/// Made on PostgreSQL, and dropped afterwards.
const DATABASE: &str = "damson_bench_admin";

const COUNT: &str = "SELECT count(*) FROM large";

/// Of the commands that change nothing. The median is shown.
const QUICK_RUNS: usize = 5;

#[derive(Args)]
pub struct Options {
    /// Tables of 100 rows
    #[arg(long, default_value_t = 1000)]
    tables: u64,
    /// Rows of the one large table
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u64).range(100..))]
    rows: u64,
    /// A PostgreSQL on which to time psql, pg_dump and pg_restore
    #[arg(long, value_name = "URL")]
    postgres_url: Option<String>,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Clone, Copy)]
struct Size {
    tables: u64,
    rows: u64,
}

type Times = Vec<(&'static str, Duration)>;

impl Options {
    pub fn run(&self) -> Result<()> {
        let sizes = [10, 1].map(|part| Size { tables: self.tables / part, rows: self.rows / part });
        let mut columns = sizes.iter().map(|size| self.time_damson(*size)).collect::<Result<Vec<_>>>()?;
        if let Some(url) = &self.postgres_url {
            columns.extend([time_postgres(url, sizes[0])?, time_postgres(url, sizes[1])?]);
        }
        println!("Seconds with {} tables and {} rows, on {}", self.tables, self.rows, hardware());
        let peer = if self.postgres_url.is_some() { "   a tenth PostgreSQL    speed" } else { "" };
        println!("{:<12}{:>10}{:>11}{peer}", "command", "a tenth", "Damson");
        for (name, _) in &columns[0] {
            let seconds = |times: &Times| Some(times.iter().find(|time| time.0 == *name)?.1.as_secs_f64());
            let seconds: Vec<f64> = columns.iter().filter_map(seconds).collect();
            print!("{name:<12}");
            seconds.chunks(2).for_each(|pair| print!("{:>10.3}{:>11.3}", pair[0], pair[1]));
            if let [_, ours, _, theirs] = seconds[..] {
                print!("{:>8.2}x", theirs / ours);
            }
            println!();
        }
        Ok(())
    }

    fn time_damson(&self, size: Size) -> Result<Times> {
        let scratch = tempfile::Builder::new().prefix("damson-bench-").tempdir()?;
        let start = |name: &str| self.cluster.with_mirrors().start(&scratch.path().join(name));
        let time = |cluster: &Cluster, name: &'static str, more: &[&str]| {
            anyhow::Ok((name, timed(cluster.command().arg(name).args(more)).context(name)?))
        };
        let (backup, began) = (scratch.path().join("backup").display().to_string(), Instant::now());
        let cluster = start("first")?;
        let mut times = vec![("first start", began.elapsed())];
        Client::Psql.run(&cluster.url()?, "damson", &size.script(), 0)?;
        times.extend([time(&cluster, "stop", &[])?, time(&cluster, "start", &[])?]);
        times.push(("status", median(cluster.command().arg("status"))?));
        times.push(("sql -c", median(cluster.command().args(["sql", "-c", "SELECT 1"]))?));
        times.extend([time(&cluster, "doctor", &[])?, time(&cluster, "backup", &[&backup])?]);
        drop(cluster);

        let cluster = start("second")?;
        times.push(time(&cluster, "restore", &[&backup])?);
        let segments = kill_a_host(&cluster)?;
        // The host misses a tenth more rows. The count waits for the failover.
        check_rows(&cluster, size.rows)?;
        cluster.run(&["sql", "-c", &format!("INSERT INTO large {}", rows(size.rows / 10))])?;
        times.extend([time(&cluster, "recover", &[])?, time(&cluster, "rebalance", &[])?]);
        times.push(time(&cluster, "expand", &["--segments", &(2 * segments).to_string()])?);
        check_rows(&cluster, size.rows + size.rows / 10)?;
        Ok(times)
    }
}

impl Size {
    fn script(self) -> String {
        let small = (0..self.tables).map(|number| format!("CREATE TABLE small_{number} AS {};\n", rows(100)));
        small.chain([format!("CREATE TABLE large AS {};", rows(self.rows))]).collect()
    }
}

fn rows(count: u64) -> String {
    format!(
        "SELECT n, n % 1000 AS store, date '2020-01-01' + (n % 999)::int AS day, md5(n::text) AS note \
         FROM generate_series(1, {count}::bigint) n"
    )
}

fn median(command: &mut Command) -> Result<Duration> {
    let times = (0..QUICK_RUNS).map(|_| timed(command)).collect::<Result<Vec<_>>>()?;
    Ok(Duration::from_secs_f64(Latency::of(&times).context("no runs")?.median_ms / 1e3))
}

fn check_rows(cluster: &Cluster, rows: u64) -> Result<()> {
    let found = cluster.run(&["sql", "-tAc", COUNT])?;
    ensure!(found.trim() == rows.to_string(), "the table has {} rows, not {rows}", found.trim());
    Ok(())
}

/// Gives the number of segments.
fn kill_a_host(cluster: &Cluster) -> Result<u64> {
    let status: serde_json::Value = serde_json::from_str(&cluster.run(&["status", "--json"])?)?;
    let pid = status["hosts"][1]["pid"].as_i64().and_then(|pid| Pid::from_raw(pid as i32));
    kill_process(pid.context("the second host is not running")?, Signal::KILL)?;
    status["active_segments"].as_u64().context("the status has no count of segments")
}

/// The dump is compressed with gzip's quickest level, and has as many jobs as `damson backup`.
fn time_postgres(url: &str, size: Size) -> Result<Times> {
    let (scratch, mut server) = (tempfile::tempdir()?, Server::connect(url)?);
    let jobs = format!("--jobs={}", std::thread::available_parallelism()?.get().min(8));
    let command = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(["--dbname", DATABASE]).args(arguments).envs(environment(url)?).current_dir(&scratch);
        anyhow::Ok(command)
    };
    let mut renew = || {
        server.rows(&format!("DROP DATABASE IF EXISTS {DATABASE}"))?;
        server.rows(&format!("CREATE DATABASE {DATABASE}"))
    };
    renew()?;
    Client::Psql.run(url, DATABASE, &format!("{} VACUUM ANALYZE", size.script()), 0)?;
    let mut times = vec![("sql -c", median(&mut command("psql", &["-Xc", "SELECT 1"])?)?)];
    times.push(("backup", timed(&mut command("pg_dump", &["-Fd", "-Z1", &jobs, "--file=dump"])?)?));
    renew()?;
    times.push(("restore", timed(&mut command("pg_restore", &[&jobs, "dump"])?)?));
    server.rows(&format!("DROP DATABASE {DATABASE}"))?;
    Ok(times)
}
