//! The databases that a suite can run on.

mod embedded;
mod server;

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
pub use embedded::{Embedded, Library, python_with};
use indicatif::ProgressBar;
use rustix::fs::{Advice, fadvise};
pub use server::Server;

use crate::answer::Row;
use crate::suites::Table;

pub trait Engine {
    fn name(&self) -> &str;

    fn version(&self) -> &str;

    /// The rows of the table, if it exists.
    fn count(&mut self, table: &Table) -> Result<Option<u64>>;

    /// Replaces the table, and advances `progress` by its rows.
    fn load(&mut self, table: &Table, progress: &ProgressBar) -> Result<()>;

    fn rows(&mut self, sql: &str) -> Result<Vec<Row>>;

    /// How long the query takes to deliver its last row.
    fn time(&mut self, sql: &str) -> Result<Duration>;

    /// Runs each list of queries on its own connection, all at once. Gives the time of every query.
    fn streams(&mut self, streams: &[Vec<String>]) -> Result<Vec<Duration>>;

    /// Restarts the engine, with none of its files in the operating system's cache.
    fn restart_cold(&mut self) -> Result<()>;

    /// `None` if its files are out of our reach.
    fn bytes_on_disk(&mut self) -> Result<Option<u64>>;
}

fn for_each_file(directory: &Path, visit: &mut dyn FnMut(&Path) -> Result<()>) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => for_each_file(&entry.path(), visit)?,
            kind if kind.is_file() => visit(&entry.path())?,
            _ => {}
        }
    }
    Ok(())
}

fn directory_bytes(directory: &Path) -> Result<u64> {
    let mut total = 0;
    for_each_file(directory, &mut |path| {
        // A running engine may delete a file under us.
        total += fs::metadata(path).map_or(0, |file| file.len());
        Ok(())
    })?;
    Ok(total)
}

fn evict_from_cache(directory: &Path) -> Result<()> {
    for_each_file(directory, &mut |path| {
        let file = File::open(path)?;
        // Dirty pages would stay.
        file.sync_data()?;
        Ok(fadvise(file, 0, None, Advice::DontNeed)?)
    })
}

/// The table's data, advancing `progress` as it is taken.
fn tracked(table: &Table, progress: &ProgressBar) -> impl Iterator<Item = Vec<u8>> {
    table.data().inspect(|part| progress.inc(memchr::memchr_iter(b'\n', part).count() as u64))
}
