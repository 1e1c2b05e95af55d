//! The store on disk: a redb database, and a journal of the groups that it does not hold yet.

use std::collections::BTreeMap;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use damson_types::{Error, Result, SqlState};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::journal::Journal;
use super::{Contents, Edit};
use crate::failover::release_reserve;

const DATABASE_FILE: &str = "state.redb";
const JOURNAL_FILE: &str = "state.journal";

const TABLE: TableDefinition<&str, &[u8]> = TableDefinition::new("state");
const CACHE_BYTES: usize = 4 << 20;

/// Of both files.
const FORMAT_VERSION: u32 = 1;
const FORMAT_KEY: &str = "format";
/// The number of the last group that the database holds.
const GROUP_KEY: &str = "group";

pub struct Files {
    /// Counts the groups that are durable.
    pub group: u64,
    directory: PathBuf,
    database: Database,
    journal: Journal,
    /// What the journal holds, by key.
    pending: BTreeMap<String, Option<Vec<u8>>>,
}

impl Files {
    pub fn open(directory: &Path) -> Result<(Files, Contents)> {
        let path = directory.join(DATABASE_FILE);
        let unopened =
            |error| convert(error).detail(format!("The master could not open {}.", path.display()));
        [DATABASE_FILE, JOURNAL_FILE].iter().try_for_each(|name| uncache(&directory.join(name)))?;
        let (database, mut contents) = read(&path).map_err(unopened)?;
        if let Some(version) = contents.get::<u32>(FORMAT_KEY)?.filter(|&version| version > FORMAT_VERSION) {
            let message = format!("{} has format version {version}, from a newer release", path.display());
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                .detail(format!("This release reads versions up to {FORMAT_VERSION}.")));
        }
        let held = contents.get(GROUP_KEY)?.unwrap_or(0);
        let (journal, groups) = Journal::open(&directory.join(JOURNAL_FILE), held)?;
        let group = held + groups.len() as u64;
        let pending: BTreeMap<_, _> = groups.into_iter().flatten().collect();
        for (key, value) in pending.clone() {
            match value {
                Some(value) => contents.0.insert(key, value),
                None => contents.0.remove(&key),
            };
        }
        Ok((Files { group, directory: directory.into(), database, journal, pending }, contents))
    }

    /// Makes new files that hold `entries`, as of group number `group`. What was there is set aside.
    pub fn replace(directory: &Path, group: u64, entries: &[Edit]) -> Result<()> {
        for name in [DATABASE_FILE, JOURNAL_FILE].into_iter().filter(|name| directory.join(name).exists()) {
            std::fs::rename(directory.join(name), directory.join(format!("{name}.replaced")))?;
        }
        Files { group, ..Files::open(directory)?.0 }.checkpoint(entries).map_err(convert)
    }

    /// After a full disk, reopening shows what was written, and the reserve makes room for one more try. After any
    /// other failure nothing that we read back can be trusted, and no client may be told an outcome, so the process
    /// stops.
    pub fn write_or_recover(mut self, edits: &[Edit]) -> (Files, Result<()>) {
        let Err(error) = self.write(edits) else { return (self, Ok(())) };
        let Files { directory, database, group, .. } = self;
        drop(database);
        let error = error.detail(format!("The master could not write its log in {}.", directory.display()));
        let has_room = error.state == SqlState::DISK_FULL && release_reserve(&directory);
        match (error.state == SqlState::DISK_FULL).then(|| Files::open(&directory)) {
            Some(Ok((files, _))) if files.group > group => (files, Ok(())),
            Some(Ok((files, _))) if has_room => files.write_or_recover(edits),
            Some(Ok((files, _))) => (files, Err(error)),
            _ => {
                tracing::error!("stopping: {error}");
                std::process::exit(1)
            }
        }
    }

    fn write(&mut self, edits: &[Edit]) -> Result<()> {
        // The first group goes to the database, with the format.
        if self.group == 0 || !self.journal.append(self.group + 1, edits)? {
            return self.checkpoint(edits).map_err(convert);
        }
        self.pending.extend(edits.iter().cloned().map(Edit::into_pair));
        self.group += 1;
        Ok(())
    }

    /// Writes what the journal holds, and one more group, to the database.
    fn checkpoint(&mut self, edits: &[Edit]) -> Result<(), redb::Error> {
        let transaction = self.database.begin_write()?;
        let mut table = transaction.open_table(TABLE)?;
        let own = [Edit::put(FORMAT_KEY, &FORMAT_VERSION), Edit::put(GROUP_KEY, &(self.group + 1))];
        let pending = self.pending.iter().map(|(key, value)| (key.as_str(), value.as_deref()));
        for (key, value) in pending.chain(edits.iter().chain(&own).map(Edit::parts)) {
            match value {
                Some(value) => table.insert(key, value)?,
                None => table.remove(key)?,
            };
        }
        drop(table);
        transaction.commit()?;
        self.group += 1;
        self.pending.clear();
        self.journal.rewind();
        Ok(())
    }
}

/// Makes reads show what is durable. What a killed process wrote may not have reached the disk yet, and what a
/// failed sync did not write stays in the page cache, where no later sync looks at it.
fn uncache(path: &Path) -> std::io::Result<()> {
    if path.exists() {
        let file = std::fs::File::open(path)?;
        file.sync_data()?;
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}

fn read(path: &Path) -> Result<(Database, Contents), redb::Error> {
    // It holds password verifiers.
    std::fs::File::options().create(true).append(true).mode(0o600).open(path)?;
    std::fs::File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()?;
    let database =
        Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).create(path)?;
    let mut contents = Contents::default();
    match database.begin_read()?.open_table(TABLE) {
        Err(redb::TableError::TableDoesNotExist(_)) => {}
        table => {
            for entry in table?.iter()? {
                let (key, value) = entry?;
                contents.0.insert(key.value().into(), value.value().into());
            }
        }
    }
    Ok((database, contents))
}

fn convert(error: redb::Error) -> Error {
    match error {
        redb::Error::Io(error) => error.into(),
        redb::Error::DatabaseAlreadyOpen => {
            Error::new(SqlState::OBJECT_IN_USE, "another master is using this directory")
        }
        redb::Error::Corrupted(reason) => Error::new(SqlState::DATA_CORRUPTED, reason),
        other => Error::new(SqlState::IO_ERROR, other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use rand::{RngExt, SeedableRng};

    use super::*;

    fn failure(directory: &Path) -> Option<SqlState> {
        Files::open(directory).err().map(|error| error.state)
    }

    #[test]
    fn reopening_gives_what_was_written_across_laps_of_the_journal() {
        let (directory, mut random) = (tempfile::tempdir().unwrap(), rand::rngs::StdRng::seed_from_u64(1));
        let mut expected = BTreeMap::new();
        for round in 0..12 {
            let (mut files, contents) = Files::open(directory.path()).unwrap();
            assert!(contents.entries("key").eq(&expected) && files.group == round * 5);
            assert_eq!(failure(directory.path()), Some(SqlState::OBJECT_IN_USE));
            for _ in 0..5 {
                let [kept, dropped] = [0; 2].map(|_| format!("key{}", random.random_range(0..6)));
                let value =
                    vec![random.random(); random.random_range(0..400_000) >> (random.random_range(0..4) * 4)];
                files
                    .write(&[Edit::Delete(dropped.clone()), Edit::Put(kept.clone(), value.clone())])
                    .unwrap();
                expected.remove(&dropped);
                expected.insert(kept, value);
            }
        }
    }

    #[test]
    fn a_torn_last_group_is_dropped_and_earlier_damage_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let mut files = Files::open(directory.path()).unwrap().0;
        (0..4).for_each(|number| files.write(&[Edit::put("key", &number)]).unwrap());
        drop(files);
        let journal = std::fs::File::options().write(true).open(directory.path().join(JOURNAL_FILE)).unwrap();
        journal.write_all_at(b"!", 2 * 512 + 20).unwrap();
        assert_eq!(Files::open(directory.path()).unwrap().1.get("key"), Ok(Some(2)));
        journal.write_all_at(b"!", 20).unwrap();
        assert_eq!(failure(directory.path()), Some(SqlState::DATA_CORRUPTED));
    }

    #[test]
    fn a_newer_format_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let files = Files::open(directory.path()).unwrap().0;
        let transaction = files.database.begin_write().unwrap();
        transaction.open_table(TABLE).unwrap().insert(FORMAT_KEY, &b"2"[..]).unwrap();
        transaction.commit().unwrap();
        drop(files);
        assert_eq!(failure(directory.path()), Some(SqlState::FEATURE_NOT_SUPPORTED));
    }
}
