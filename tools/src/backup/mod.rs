//! `damson backup`: every database at one snapshot, while reads and writes go on.
//!
//! Each segment's rows of each large table are one stream of binary `COPY`, so a backup restores onto any number of
//! segments. Streams are cut into pieces by their content, and a piece that the archive has is not copied again.

mod archive;
mod objects;
pub mod restore;

use std::collections::HashSet;
use std::num::NonZero;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use archive::{Archive, Counter, Manifest, Part};
use clap::Args;
use damson_catalog::{Catalog, Object, Policy};
use damson_types::text::quote_literal;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use objects::{counters, database_of, qualified_name, tables};
use serde_json::json;

use crate::client::Client;
use crate::start::counted;
use crate::status::Status;
use crate::target::Target;

/// How often a backup begins again because tables were created or dropped as it took its snapshot.
const SNAPSHOT_ATTEMPTS: usize = 10;

/// Waiting longer for a lock could be a deadlock between the backup's own connections and a waiting `DROP`.
const LOCK_PATIENCE: &str = "60s";

/// Those that are not worth a stream and a file for each segment.
const SMALL_TABLES: &str = "SELECT sotdoid FROM gp_toolkit.gp_size_of_table_disk WHERE sotdsize < 256 * 1024";

#[derive(Args)]
pub struct Options {
    /// A directory, or s3://bucket/prefix. Earlier backups there are kept, and share their data with this one
    path: String,
    #[command(flatten)]
    jobs: Jobs,
}

#[derive(Args)]
pub struct Jobs {
    /// Streams to copy at once [default: one for each core, up to 8]
    #[arg(long, short)]
    jobs: Option<NonZero<usize>>,
}

impl Jobs {
    fn count(&self) -> usize {
        self.jobs.map_or_else(|| thread::available_parallelism().map_or(1, NonZero::get).min(8), NonZero::get)
    }
}

/// The catalog at the snapshot, and for each database with tables, connections that read at the snapshot.
struct Snapshot {
    objects: Vec<String>,
    catalog: Catalog,
    readers: Vec<(String, Vec<Client>)>,
    /// Keeps the snapshot alive.
    _holder: Client,
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        let (started, archive) = (Instant::now(), Archive::open(&self.path)?);
        let stored = archive.stored_pieces()?;
        let mut snapshot = Snapshot::take(target, self.jobs.count())?;
        let segments =
            Status::fetch(&target.connect()?)?.segments.iter().filter(|copy| copy.role == 'p').count();
        let mut manifest = Manifest::new(std::mem::take(&mut snapshot.objects));
        let progress = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("backing up {msg}: {bytes} read")?);
        let catalog = &snapshot.catalog;
        for (database, readers) in std::mem::take(&mut snapshot.readers) {
            for sequence in counters(catalog).filter(|object| database_of(catalog, object) == database) {
                let row = readers[0].rows(&format!(
                    "SELECT last_value, is_called FROM {}",
                    qualified_name(catalog, sequence)
                ))?;
                let last =
                    row.first().and_then(|row| row.get(0)).context("a sequence has no value")?.parse()?;
                manifest.counters.push(Counter {
                    sequence: sequence.oid,
                    last,
                    is_called: row[0].get(1) == Some("t"),
                });
            }
            let tables = tables(catalog).filter(|table| database_of(catalog, table) == database);
            let small: HashSet<String> = readers[0].column(SMALL_TABLES)?.into_iter().collect();
            let streams = tables.flat_map(|table| {
                let is_small = small.contains(&table.oid.to_string());
                queries(catalog, table, segments, is_small).into_iter().map(move |query| (table, query))
            });
            manifest.parts.extend(in_parallel(readers, streams.collect(), |client, (table, query)| {
                progress.set_message(table.name.clone());
                let mut writer = archive.writer(&stored, &progress);
                let copied = client
                    .copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)"), |row| writer.push(row));
                copied.with_context(|| format!("reading {}", table.name))?;
                Ok(Part { table: table.oid, pieces: writer.finish()? })
            })?);
        }
        let name = archive.add(&manifest)?;
        progress.finish_and_clear();
        let (tables, written, seconds) =
            (tables(catalog).count(), archive.bytes_written(), started.elapsed().as_secs_f64());
        let words = format!(
            "Backup {name} has {}. It added {} to {} in {seconds:.1} s.",
            counted(tables, "table"),
            HumanBytes(written),
            self.path
        );
        target.report(&words, json!({ "name": name, "tables": tables, "bytes_read": progress.position(), "bytes_written": written, "seconds": seconds }))
    }
}

/// A segment gives its rows in the same order each time, which is what lets pieces repeat.
fn queries(catalog: &Catalog, table: &Object, segments: usize, is_small: bool) -> Vec<String> {
    let all = format!("SELECT * FROM {}", qualified_name(catalog, table));
    let of_segment = |segment| {
        format!("{all} WHERE gp_segment_id {} {segment}", if segment + 1 < segments { "=" } else { ">=" })
    };
    match table.table().map(|table| &table.policy) {
        Some(Policy::Replicated) => vec![all],
        _ if is_small => vec![format!("{all} ORDER BY gp_segment_id, ctid")],
        _ => (0..segments).map(of_segment).collect(),
    }
}

impl Snapshot {
    /// Locks come first, since `TRUNCATE` and rewrites are seen even by an older snapshot.
    fn take(target: &Target, jobs: usize) -> Result<Snapshot> {
        for _ in 0..SNAPSHOT_ATTEMPTS {
            let holder = objects::connect(target, None)?;
            let planned = objects::catalog(&objects::fetch(&holder)?)?;
            let readers = match lock_tables(target, &planned, jobs) {
                Err(error) if objects::is_gone(&error) => continue,
                readers => readers?,
            };
            holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
            let id = holder.column("SELECT pg_export_snapshot()")?.concat();
            let objects = objects::fetch(&holder)?;
            let catalog = objects::catalog(&objects)?;
            let names = |catalog| {
                tables(catalog)
                    .chain(counters(catalog))
                    .map(move |object| (object.oid, qualified_name(catalog, object)))
            };
            if names(&planned).eq(names(&catalog)) {
                let adopt = format!("SET TRANSACTION SNAPSHOT {}", quote_literal(&id));
                readers
                    .iter()
                    .flat_map(|(_, clients)| clients)
                    .try_for_each(|client| client.execute(&adopt))?;
                return Ok(Snapshot { objects, catalog, readers, _holder: holder });
            }
        }
        bail!("tables were created or dropped during each of {SNAPSHOT_ATTEMPTS} attempts to take a snapshot")
    }
}

fn lock_tables(target: &Target, catalog: &Catalog, jobs: usize) -> Result<Vec<(String, Vec<Client>)>> {
    let databases: std::collections::BTreeSet<&str> =
        tables(catalog).chain(counters(catalog)).map(|object| database_of(catalog, object)).collect();
    let open = |database: &str| {
        let tables = tables(catalog).filter(|table| database_of(catalog, table) == database);
        let locks: Vec<String> = tables
            .map(|table| format!("LOCK TABLE {} IN ACCESS SHARE MODE", qualified_name(catalog, table)))
            .collect();
        let client = objects::connect(target, Some(database))?;
        client.execute(&format!("SET lock_timeout = '{LOCK_PATIENCE}'"))?;
        client.execute(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {}", locks.join("; ")))?;
        Ok(client)
    };
    databases
        .into_iter()
        .map(|database| Ok((database.to_owned(), (0..jobs).map(|_| open(database)).collect::<Result<_>>()?)))
        .collect()
}

/// Gives the tasks to the workers, each on a thread of its own. The first failure stops them all.
fn in_parallel<Worker: Send, Task: Send, Output: Send>(
    workers: Vec<Worker>,
    tasks: Vec<Task>,
    work: impl Fn(&Worker, Task) -> Result<Output> + Sync,
) -> Result<Vec<Output>> {
    let tasks = Mutex::new(tasks.into_iter());
    let next = || tasks.lock().expect("nothing panics under the lock").next();
    let run = |worker: Worker| {
        let outputs = std::iter::from_fn(next).map(|task| work(&worker, task));
        outputs.collect::<Result<Vec<_>>>().inspect_err(|_| while next().is_some() {})
    };
    thread::scope(|scope| {
        let threads: Vec<_> = workers.into_iter().map(|worker| scope.spawn(|| run(worker))).collect();
        let outputs = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok(outputs.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}
