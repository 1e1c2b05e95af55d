//! `damson serve`: one process of a cluster, in the foreground.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result};
use damson_control::Process;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::log_file;
use crate::target::Target;

pub fn run(target: &Target) -> Result<()> {
    let process = Process::load(&target.directory()?)?;
    start_logging(target.json, log_file::path(&target.directory()?))?;
    umask(Mode::RWXG | Mode::RWXO);
    for resource in [Resource::Nofile, Resource::Memlock] {
        let most = getrlimit(resource).maximum;
        if let Err(error) = setrlimit(resource, Rlimit { current: most, maximum: most }) {
            tracing::warn!(?resource, %error, "could not raise a limit");
        }
    }
    if process.is_master() {
        return Ok(damson_master::serve(process)?);
    }

    Ok(damson_segment::serve(process)?)
}

/// `DAMSON_LOG` is a level, or a list like `info,damson_master=debug`.
fn start_logging(as_json: bool, file: PathBuf) -> Result<()> {
    let filter = match std::env::var("DAMSON_LOG") {
        Ok(levels) => levels.parse().context("DAMSON_LOG")?,
        Err(_) => Targets::new().with_default(LevelFilter::INFO),
    };
    log_file::Writer::start(file)?;
    let lines = tracing_subscriber::fmt::layer().with_writer(|| log_file::Writer).log_internal_errors(false);
    let lines = match as_json {
        true => lines.json().flatten_event(true).boxed(),
        false => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}
