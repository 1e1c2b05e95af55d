//! `damson restore`: checks a whole backup, and then makes the cluster a copy of it.
//!
//! Rows are loaded into a draft of the catalog, whose schemas have other names. So a restore that was cut short
//! cannot be mistaken for a whole one.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use damson_catalog::{Catalog, ColumnDefault, Database, Definition, Object, TableKind, oids, quote_literal};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde_json::json;

use super::archive::{Archive, Manifest, Part};
use super::objects::{self, database_of, qualified_name, tables};
use super::{Jobs, in_parallel};
use crate::start::counted;
use crate::target::Target;

#[derive(Args)]
pub struct Options {
    /// The directory, or s3://bucket/prefix, that was given to `damson backup`
    path: String,
    /// Which backup [default: the newest]
    #[arg(long, value_name = "NAME")]
    backup: Option<String>,
    /// Only list the backups
    #[arg(long)]
    list: bool,
    /// Only check that the backup is whole; this needs no cluster
    #[arg(long, conflicts_with = "overwrite")]
    verify: bool,
    /// Drop every database, table and role that the cluster has
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    jobs: Jobs,
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        let (started, archive) = (Instant::now(), Archive::open(&self.path)?);
        let backups = archive.backups()?;
        let newest = backups.last().with_context(|| format!("{} has no complete backup", self.path))?;
        if self.list {
            return target.report(&backups.join("\n"), json!({ "backups": backups }));
        }
        let name = self.backup.as_ref().unwrap_or(newest);
        ensure!(backups.contains(name), "there is no backup {name}: --list shows them");
        let manifest = archive.manifest(name)?;
        if self.verify {
            self.check(&archive, &manifest)?;
            return target
                .report(&format!("Backup {name} is whole."), json!({ "name": name, "whole": true }));
        }
        self.founding_objects(target)?;
        self.check(&archive, &manifest).context("nothing was restored")?;
        let (rows, tables) = self
            .restore(target, &archive, &manifest)
            .context("the restore is incomplete (run it again with --overwrite)")?;
        let seconds = started.elapsed().as_secs_f64();
        let words = format!(
            "Restored backup {name}: {} rows in {}, in {seconds:.1} s.",
            HumanCount(rows),
            counted(tables, "table")
        );
        target.report(&words, json!({ "name": name, "tables": tables, "rows": rows, "seconds": seconds }))
    }

    /// The administrator, the first database and its schema. Fails if the cluster has more, and may not lose it.
    fn founding_objects(&self, target: &Target) -> Result<Vec<Object>> {
        let client = objects::connect(target, None)?;
        let present = objects::catalog(&objects::fetch(&client)?)?;
        let (founding, made): (Vec<_>, Vec<_>) = present
            .objects()
            .map(|object| Object::clone(object))
            .partition(|object| object.oid < oids::FIRST_USER);
        if let Some(object) = made.first().filter(|_| !self.overwrite) {
            let (noun, name) = (object.noun(), &object.name);
            anyhow::bail!(
                "the cluster is not empty (it has the {noun} {name}): --overwrite drops all that it has"
            );
        }
        let names = [oids::ADMINISTRATOR, oids::FIRST_DATABASE]
            .map(|oid| present.get(oid).map_or("", |object| &object.name));
        let session = client.rows("SELECT current_user, current_database()")?;
        ensure!(
            [0, 1].map(|at| session[0].get(at).unwrap_or_default()) == names,
            "connect as {} to the database {}",
            names[0],
            names[1]
        );
        let password = founding.iter().find_map(Object::role).and_then(|role| role.password.clone());
        Ok(Catalog::first_objects(names[0], password, names[1]))
    }

    fn check(&self, archive: &Archive, manifest: &Manifest) -> Result<()> {
        let progress = progress_bar("checking", manifest)?;
        let pieces = manifest.parts.iter().flat_map(|part| &part.pieces).collect();
        in_parallel(vec![(); self.jobs.count()], pieces, |(), piece| {
            archive.read(piece).map(|_| progress.inc(piece.bytes as u64))
        })?;
        progress.finish_and_clear();
        Ok(())
    }

    /// Gives the counts of rows and of tables.
    fn restore(&self, target: &Target, archive: &Archive, manifest: &Manifest) -> Result<(u64, usize)> {
        let (client, founding) = (objects::connect(target, None)?, self.founding_objects(target)?);
        let wanted = adopted(objects::catalog(&manifest.objects)?, &founding);
        let mut draft = Catalog::default();
        wanted.objects().for_each(|object| draft.put(drafted(object)));
        objects::replace(&client, &founding)?;
        objects::replace(&client, draft.objects().map(AsRef::as_ref))?;
        let rows = self.load(target, archive, manifest, &draft)?;
        objects::replace(&client, wanted.objects().map(AsRef::as_ref))?;
        Ok((rows, tables(&wanted).count()))
    }

    fn load(&self, target: &Target, archive: &Archive, manifest: &Manifest, draft: &Catalog) -> Result<u64> {
        let relation = |oid| draft.get(oid).context("the manifest names a relation that it does not define");
        let mut databases: BTreeMap<&str, (Vec<String>, Vec<&Part>)> = BTreeMap::new();
        for counter in &manifest.counters {
            let sequence = relation(counter.sequence)?;
            let set = format!(
                "SELECT setval({}, {}, {})",
                quote_literal(&qualified_name(draft, sequence)),
                counter.last,
                counter.is_called
            );
            databases.entry(database_of(draft, sequence)).or_default().0.push(set);
        }
        for part in &manifest.parts {
            databases.entry(database_of(draft, relation(part.table)?)).or_default().1.push(part);
        }
        let (progress, mut rows) = (progress_bar("restoring", manifest)?, 0);
        for (database, (counters, parts)) in databases {
            let clients = (0..self.jobs.count())
                .map(|_| objects::connect(target, Some(database)))
                .collect::<Result<Vec<_>>>()?;
            counters.iter().try_for_each(|set| clients[0].execute(set))?;
            // A commit for each part would be most of the time that small tables take.
            clients.iter().try_for_each(|client| client.execute("BEGIN"))?;
            let counts = in_parallel(clients.iter().collect(), parts, |client, part| {
                client.copy_in(
                    &format!(
                        "COPY {} FROM STDIN (FORMAT binary)",
                        qualified_name(draft, relation(part.table)?)
                    ),
                    |send| {
                        part.pieces.iter().try_for_each(|piece| {
                            send(archive.read(piece)?).map(|()| progress.inc(piece.bytes as u64))
                        })
                    },
                )
            });
            rows += counts?.iter().sum::<u64>();
            clients.iter().try_for_each(|client| client.execute("COMMIT"))?;
        }
        progress.finish_and_clear();
        Ok(rows)
    }
}

/// The backup's catalog, in which the cluster's own URL still works.
fn adopted(mut catalog: Catalog, founding: &[Object]) -> Catalog {
    for own in founding.iter().filter(|own| own.parent == oids::CLUSTER) {
        let mut object = Object::clone(catalog.get(own.oid).map_or(own, AsRef::as_ref));
        object.name = own.name.clone();
        if let (Some(role), Some(own)) = (object.role_mut(), own.role()) {
            role.password = own.password.clone();
        }
        catalog.put(object);
    }
    catalog
}

/// The object as it must be while rows are loaded, exactly as they were stored.
fn drafted(object: &Object) -> Object {
    let mut object = object.clone();
    match &mut object.definition {
        Definition::Schema => object.name = format!("restoring_{}", object.oid),
        Definition::Database(database) => *database = Database::default(),
        Definition::Role(role) => role.settings.clear(),
        Definition::Table(table) => {
            // Old rows may break a constraint that was added NOT VALID.
            table.constraints.clear();
            table.columns.iter_mut().for_each(|column| {
                drop(column.default.take_if(|default| matches!(default, ColumnDefault::Generated { .. })))
            });
            if matches!(table.kind, TableKind::Materialized { .. }) {
                table.kind = TableKind::Plain;
            }
        }
        _ => {}
    }
    object
}

fn progress_bar(task: &'static str, manifest: &Manifest) -> Result<ProgressBar> {
    let bytes = manifest.parts.iter().flat_map(|part| &part.pieces).map(|piece| piece.bytes as u64).sum();
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    Ok(ProgressBar::new(bytes).with_style(style).with_message(task))
}
