//! Sends a script through psql, psycopg or JDBC.

use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use damson_bench::engines::python_with;
use tokio_postgres::config::Host;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Client {
    Psql,
    Psycopg,
    /// Needs Java, and the driver at `JDBC_JAR` or where Debian puts it
    Jdbc,
}

pub struct Run {
    pub seconds: f64,
    /// Equal for equal answers.
    pub output: Vec<u8>,
}

impl Client {
    /// A statement with parameters is sent as a batch of `batch_rows`.
    pub fn run(self, url: &str, database: &str, script: &str, batch_rows: usize) -> Result<Run> {
        let directory = tempfile::tempdir()?;
        let write = |name: &str, text: &str| fs::write(directory.path().join(name), text);
        write("script.sql", script)?;
        let (jar, rows) = (env::var("JDBC_JAR"), batch_rows.to_string());
        let python;
        let arguments = match self {
            Client::Psql => vec!["psql", "-XAt", "--set=ON_ERROR_STOP=1", "--file=script.sql"],
            Client::Psycopg => {
                python = python_with("psycopg[binary]")?.display().to_string();
                vec![&python, "-c", include_str!("send.py"), &rows]
            }
            Client::Jdbc => {
                write("Send.java", include_str!("Send.java"))?;
                vec![
                    "java",
                    "-cp",
                    jar.as_deref().unwrap_or("/usr/share/java/postgresql.jar"),
                    "Send.java",
                    &rows,
                ]
            }
        };
        let mut command = Command::new(arguments[0]);
        command
            .args(&arguments[1..])
            .current_dir(&directory)
            .envs(environment(url)?)
            .env("PGDATABASE", database);
        let start = Instant::now();
        let output = command.output().with_context(|| format!("could not run {}", arguments[0]))?;
        let (elapsed, remarks) = (start.elapsed(), String::from_utf8_lossy(&output.stderr));
        ensure!(
            output.status.success(),
            "{}",
            &remarks[remarks.floor_char_boundary(remarks.len().saturating_sub(500))..]
        );
        let seconds = match self {
            Client::Psql => elapsed.as_secs_f64(),
            // The others are slow to start, so they time themselves.
            _ => remarks.lines().next_back().unwrap_or_default().parse()?,
        };
        Ok(Run { seconds, output: output.stdout })
    }
}

/// A URL as libpq's variables.
pub fn environment(url: &str) -> Result<Vec<(&'static str, String)>> {
    let config = damson_bench::tls::config(url)?;
    let Some(Host::Tcp(host)) = config.get_hosts().first() else { anyhow::bail!("the URL must name a host") };
    let variables = [
        ("PGHOST", Some(host.clone())),
        ("PGPORT", Some(config.get_ports().first().unwrap_or(&5432).to_string())),
        ("PGUSER", config.get_user().map(str::to_owned)),
        ("PGPASSWORD", config.get_password().map(|password| String::from_utf8_lossy(password).into_owned())),
    ];
    Ok(variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
}
