//! Everything that the master keeps on disk, as keys and bytes in one redb table.
//!
//! Writes take effect in the order of their calls. Those that arrive during one flush share the next.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use damson_control::master_log::LogImage;
use damson_control::message::LogUpdate;
use damson_types::{Error, Result, SqlState};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot};

use crate::failover::{LogCopies, release_reserve};

const FILE_NAME: &str = "state.redb";
const TABLE: TableDefinition<&str, &[u8]> = TableDefinition::new("state");
const CACHE_BYTES: usize = 4 << 20;

const FORMAT_VERSION: u32 = 1;
const FORMAT_KEY: &str = "format";
/// Counts the groups written, which tells whether one that failed took effect after all.
const GROUP_KEY: &str = "group";

#[derive(Clone, Debug)]
pub enum Edit {
    Put(String, Vec<u8>),
    Delete(String),
}

impl Edit {
    pub fn put(key: impl Into<String>, value: &impl Serialize) -> Edit {
        Edit::Put(key.into(), serde_json::to_vec(value).expect("the master's state has only string keys"))
    }

    fn into_pair(self) -> (String, Option<Vec<u8>>) {
        match self {
            Edit::Put(key, value) => (key, Some(value)),
            Edit::Delete(key) => (key, None),
        }
    }
}

/// What the store held when it was opened.
#[derive(Default)]
pub struct Contents(std::collections::BTreeMap<String, Vec<u8>>);

impl Contents {
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.0.get(key).map(|bytes| decode(key, bytes)).transpose()
    }

    /// The values whose keys start with `prefix`.
    pub fn all<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        self.entries(prefix).map(|(key, bytes)| decode(key, bytes)).collect()
    }

    pub fn entries(&self, prefix: &str) -> impl Iterator<Item = (&String, &Vec<u8>)> {
        self.0.range(prefix.to_string()..).take_while(move |(key, _)| key.starts_with(prefix))
    }
}

fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        Error::new(SqlState::DATA_CORRUPTED, format!("the master's record \"{key}\" is unreadable: {error}"))
    })
}

type Completion = Box<dyn FnOnce(Result<()>)>;

#[derive(Default)]
pub struct Store {
    edits: RefCell<Vec<Edit>>,
    deferred: RefCell<Vec<Edit>>,
    completions: RefCell<Vec<Completion>>,
    has_work: Notify,
    copies: Rc<LogCopies>,
}

impl Store {
    /// Replaces the store with a copy that a host kept. What was there is set aside.
    pub fn restore(directory: &Path, image: LogImage) -> Result<()> {
        let path = directory.join(FILE_NAME);
        if path.exists() {
            std::fs::rename(&path, path.with_extension("replaced"))?;
        }
        let mut file = File { group: image.position, ..File::open(path)?.0 };
        let entries = image.entries.into_iter().map(|(key, value)| Edit::Put(key, value));
        file.write(&entries.chain([Edit::put(FORMAT_KEY, &FORMAT_VERSION)]).collect::<Vec<_>>())
            .map_err(convert)
    }

    pub fn open(directory: &Path) -> Result<(Rc<Store>, Contents)> {
        let (file, contents) = match File::open(directory.join(FILE_NAME)) {
            Err(error) if error.state == SqlState::DISK_FULL && release_reserve(directory) => {
                File::open(directory.join(FILE_NAME))
            }
            opened => opened,
        }?;
        let copies = Rc::new(LogCopies::new(LogImage { position: file.group, entries: contents.0.clone() }));
        let store = Rc::new(Store { copies, ..Store::default() });
        damson_reactor::spawn_local(store.clone().write_groups(file)).detach();
        Ok((store, contents))
    }

    /// Makes the edits durable, all or none, and then calls `done`. An error means none.
    pub fn write_then(&self, edits: Vec<Edit>, done: impl FnOnce(Result<()>) + 'static) {
        self.edits.borrow_mut().extend(edits);
        self.completions.borrow_mut().push(Box::new(done));
        self.has_work.notify_one();
    }

    /// The write goes ahead even if the future is dropped.
    pub fn write(&self, edits: Vec<Edit>) -> impl Future<Output = Result<()>> + use<> {
        let (done, outcome) = oneshot::channel();
        self.write_then(edits, |result| drop(done.send(result)));
        async { outcome.await.unwrap_or_else(|_| Err(Error::internal("the master's store has stopped"))) }
    }

    /// For an edit whose loss is harmless. It goes with the next group, ahead of that group's own edits.
    pub fn defer(&self, edit: Edit) {
        self.deferred.borrow_mut().push(edit);
    }

    pub fn copies(&self) -> &Rc<LogCopies> {
        &self.copies
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.borrow().is_empty()
    }

    async fn write_groups(self: Rc<Self>, mut file: File) {
        loop {
            self.has_work.notified().await;
            let completions = self.completions.take();
            if completions.is_empty() {
                continue;
            }
            let mut edits = self.deferred.take();
            edits.append(&mut self.edits.borrow_mut());
            let result;
            ((file, result), edits) =
                damson_reactor::blocking(move || (file.write_or_recover(&edits), edits)).await;
            if result.is_ok() {
                let edits = edits.into_iter().map(Edit::into_pair).collect();
                self.copies.append(LogUpdate { position: file.group, whole: false, edits }).await;
            }
            completions.into_iter().for_each(|done| done(result.clone()));
        }
    }
}

struct File {
    path: PathBuf,
    database: Database,
    group: u64,
}

impl File {
    fn open(path: PathBuf) -> Result<(File, Contents)> {
        let describe = |error: redb::Error| match error {
            redb::Error::DatabaseAlreadyOpen => {
                Error::new(SqlState::OBJECT_IN_USE, format!("another master is using {}", path.display()))
            }
            error => convert(error).detail(format!("The master could not open {}.", path.display())),
        };
        let (database, contents) = read(&path).map_err(describe)?;
        if let Some(version) = contents.get::<u32>(FORMAT_KEY)?.filter(|&version| version > FORMAT_VERSION) {
            let message = format!("{} has format version {version}, from a newer release", path.display());
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                .detail(format!("This release reads versions up to {FORMAT_VERSION}.")));
        }
        let group = contents.get(GROUP_KEY)?.unwrap_or(0);
        Ok((File { path, database, group }, contents))
    }

    /// After a full disk, reopening shows what was written, and the reserve makes room for one more try. After any
    /// other failure nothing that we read back can be trusted, and no client may be told an outcome, so the process
    /// stops.
    fn write_or_recover(mut self, edits: &[Edit]) -> (File, Result<()>) {
        let Err(error) = self.write(edits).map_err(convert) else { return (self, Ok(())) };
        let File { path, database, group } = self;
        drop(database);
        let error = error.detail(format!("The master could not write {}.", path.display()));
        let has_room = error.state == SqlState::DISK_FULL && path.parent().is_some_and(release_reserve);
        match (error.state == SqlState::DISK_FULL).then(|| File::open(path)) {
            Some(Ok((file, _))) if file.group > group => (file, Ok(())),
            Some(Ok((file, _))) if has_room => file.write_or_recover(edits),
            Some(Ok((file, _))) => (file, Err(error)),
            _ => {
                tracing::error!("stopping, because the master's log cannot be written: {error}");
                std::process::exit(1)
            }
        }
    }

    fn write(&mut self, edits: &[Edit]) -> Result<(), redb::Error> {
        let transaction = self.database.begin_write()?;
        let mut table = transaction.open_table(TABLE)?;
        let format = (self.group == 0).then(|| Edit::put(FORMAT_KEY, &FORMAT_VERSION));
        for edit in edits.iter().chain(&format).chain([&Edit::put(GROUP_KEY, &(self.group + 1))]) {
            match edit {
                Edit::Put(key, value) => table.insert(key.as_str(), value.as_slice())?,
                Edit::Delete(key) => table.remove(key.as_str())?,
            };
        }
        drop(table);
        transaction.commit()?;
        self.group += 1;
        Ok(())
    }
}

fn read(path: &Path) -> Result<(Database, Contents), redb::Error> {
    use std::os::unix::fs::OpenOptionsExt;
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
        redb::Error::Corrupted(reason) => Error::new(SqlState::DATA_CORRUPTED, reason),
        other => Error::new(SqlState::IO_ERROR, other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_edits_and_refuses_a_second_opener_and_a_newer_format() {
        let directory = tempfile::tempdir().unwrap();
        let open = || File::open(directory.path().join("state"));
        let (mut file, _) = open().unwrap();
        file.write(&[
            Edit::put("a/1", &1),
            Edit::put("a/2", &2),
            Edit::put("b", &3),
            Edit::Delete("a/1".into()),
        ])
        .unwrap();
        assert_eq!(open().err().unwrap().state, SqlState::OBJECT_IN_USE);
        drop(file);
        let (mut file, contents) = open().unwrap();
        assert_eq!(contents.all::<u32>("a/"), Ok(vec![2]));
        file.write(&[Edit::put(FORMAT_KEY, &(FORMAT_VERSION + 1))]).unwrap();
        drop(file);
        assert_eq!(open().err().unwrap().state, SqlState::FEATURE_NOT_SUPPORTED);
    }
}
