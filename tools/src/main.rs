//! The `damson` command: runs a cluster's processes, and is its administrator's client.

mod backup;
mod client;
mod config;
mod demo;
mod doctor;
mod expand;
mod export;
mod fileserver;
mod init;
mod load;
mod local;
mod log_file;
mod names;
mod recover;
mod serve;
mod shell;
mod start;
mod status;
mod target;
mod top;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use serde_json::json;
use target::Target;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A shared-nothing analytic SQL database that speaks PostgreSQL's protocol.
#[derive(Parser)]
#[command(name = "damson", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Start a local cluster, load TPC-H, time its queries and say how to connect
    Demo(demo::Options),
    /// Start a local cluster, creating it if there is none
    Start(start::Options),
    /// Stop the cluster's processes on this machine
    Stop,
    /// Print the administrator's URL, with its password
    Url,
    /// Show hosts and segments; exits with 0 only when all is healthy
    Status,
    /// Test every UDP path and each machine's settings, and say what to fix
    Doctor,
    /// Run SQL, from a prompt, a file or an argument
    Sql(shell::Options),
    /// Load CSV, TSV or Parquet files into a table, all or nothing
    Load(load::Options),
    /// Write a table or a query's rows to a CSV, TSV or Parquet file
    Export(export::Options),
    /// Serve a directory's files to external tables with gpfdist:// locations
    Fileserver(fileserver::Options),
    /// Write a directory for each machine of a cluster, with its settings and keys
    Init(init::Options),
    /// Run the master or a host in the foreground; --data names that process's directory
    Serve,
    /// Bring every copy of every segment back in sync, or rebuild a lost master
    Recover(recover::Options),
    /// Give each segment back to its preferred host, while queries run
    Rebalance,
    /// Add segments or retire a host, while queries run; run it again if it was interrupted
    Expand(expand::Options),
    /// Watch queries and segments, and cancel a query
    Top(top::Options),
    /// Show or change the cluster's settings
    Config(config::Options),
    /// Back up every database at one moment, while the cluster runs
    Backup(backup::Options),
    /// Restore a backup into an empty cluster of any size
    Restore(backup::restore::Options),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn run(command: Command, target: &Target, matches: &ArgMatches) -> Result<ExitCode> {
    match command {
        Command::Demo(options) => options.run(target)?,
        Command::Start(options) => options.run(target)?,
        Command::Stop => start::stop(target)?,
        Command::Url => {
            let url = target.url()?;
            target.report(&url, json!({ "url": url }))?;
        }
        Command::Status => return status::run(target),
        Command::Doctor => return doctor::run(target),
        Command::Sql(options) => options.run(target, matches.subcommand_matches("sql").unwrap_or(matches))?,
        Command::Load(options) => options.run(target)?,
        Command::Export(options) => options.run(target)?,
        Command::Fileserver(options) => options.run(target)?,
        Command::Init(options) => options.run(target)?,
        Command::Serve => serve::run(target)?,
        Command::Recover(options) => options.run(target)?,
        Command::Rebalance => recover::rebalance(target)?,
        Command::Expand(options) => options.run(target)?,
        Command::Top(options) => options.run(target)?,
        Command::Config(options) => options.run(target)?,
        Command::Backup(options) => options.run(target)?,
        Command::Restore(options) => options.run(target)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "damson", &mut script);
            std::io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let matches = Arguments::command().get_matches();
    let Arguments { command, target } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    run(command, &target, &matches).unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough is no fault.
        if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
            eprintln!("damson: {}", client::describe(&error));
        }
        ExitCode::FAILURE
    })
}

#[test]
fn the_options_are_consistent() {
    Arguments::command().debug_assert();
}
