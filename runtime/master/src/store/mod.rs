//! Everything that the master keeps on disk, as keys and bytes.
//!
//! Writes take effect in the order of their calls. Those that arrive during one flush share the next.
//!
//! While a flush hangs, nobody can know whether its group will be durable. Later writes are refused until it ends.

mod files;
mod journal;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use damson_control::master_log::LogImage;
use damson_control::message::LogUpdate;
use damson_types::{Error, Result, SqlState};
use files::Files;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot, watch};

use crate::failover::{LogCopies, release_reserve};

#[derive(Clone, Debug)]
pub enum Edit {
    Put(String, Vec<u8>),
    Delete(String),
}

impl Edit {
    pub fn put(key: impl Into<String>, value: &impl Serialize) -> Edit {
        Edit::Put(key.into(), serde_json::to_vec(value).expect("the master's state has only string keys"))
    }

    fn parts(&self) -> (&str, Option<&[u8]>) {
        match self {
            Edit::Put(key, value) => (key, Some(value)),
            Edit::Delete(key) => (key, None),
        }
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
    /// How long the running flush has taken, as `watch` counts time.
    flushing: Cell<Option<Duration>>,
    /// Set while that is too long.
    hang: watch::Sender<Option<Error>>,
}

impl Store {
    /// Replaces the store with a copy that a host kept. What was there is set aside.
    pub fn restore(directory: &Path, image: LogImage) -> Result<()> {
        let entries: Vec<_> = image.entries.into_iter().map(|(key, value)| Edit::Put(key, value)).collect();
        Files::replace(directory, image.position, &entries)
    }

    pub fn open(directory: &Path) -> Result<(Rc<Store>, Contents)> {
        let (files, contents) = match Files::open(directory) {
            Err(error) if error.state == SqlState::DISK_FULL && release_reserve(directory) => {
                Files::open(directory)
            }
            opened => opened,
        }?;
        let copies = Rc::new(LogCopies::new(LogImage { position: files.group, entries: contents.0.clone() }));
        let store = Rc::new(Store { copies, ..Store::default() });
        damson_reactor::spawn_local(store.clone().write_groups(files)).detach();
        Ok((store, contents))
    }

    /// Makes the edits durable, all or none, and then calls `done`. An error means none.
    pub fn write_then(&self, edits: Vec<Edit>, done: impl FnOnce(Result<()>) + 'static) {
        self.edits.borrow_mut().extend(edits);
        self.completions.borrow_mut().push(Box::new(done));
        self.has_work.notify_one();
    }

    /// The write goes ahead even if the future is dropped, and may do so after it has failed for a hang.
    pub fn write(&self, edits: Vec<Edit>) -> impl Future<Output = Result<()>> + use<> {
        let (done, outcome) = oneshot::channel();
        self.write_then(edits, |result| drop(done.send(result)));
        let hung = self.until_hung();
        async {
            tokio::select! {
                biased;
                Ok(result) = outcome => result,
                error = hung => Err(error),
            }
        }
    }

    pub fn is_hung(&self) -> bool {
        self.hang.borrow().is_some()
    }

    pub fn until_hung(&self) -> impl Future<Output = Error> + use<> {
        let mut hang = self.hang.subscribe();
        async move {
            let error = hang.wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
            error.unwrap_or_else(|| Error::internal("the master's store has stopped"))
        }
    }

    /// Call it each time that `passed` has, so that a master that was itself held up does not blame its disk. Once a
    /// flush has taken over `limit`, it fails the writes that wait behind it, and returns their error.
    pub fn watch(&self, passed: Duration, limit: Duration) -> Option<Error> {
        self.flushing.update(|taken| Some(taken? + passed));
        self.flushing.get().filter(|&taken| taken > limit)?;
        let error = Error::new(SqlState::IO_ERROR, "the master cannot write its log")
            .detail(format!("Its disk, or with mirrors every host's, has not answered for {limit:?}."));
        if self.hang.send_replace(Some(error.clone())).is_none() {
            tracing::error!("a write of the log hangs");
        }
        self.edits.take();
        self.completions.take().into_iter().for_each(|done| done(Err(error.clone())));
        Some(error)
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

    async fn write_groups(self: Rc<Self>, mut files: Files) {
        loop {
            self.has_work.notified().await;
            let completions = self.completions.take();
            if completions.is_empty() {
                continue;
            }
            let mut edits = self.deferred.take();
            let deferred = edits.len();
            edits.append(&mut self.edits.borrow_mut());
            self.flushing.set(Some(Duration::ZERO));
            let result;
            ((files, result), edits) =
                damson_reactor::blocking(move || (files.write_or_recover(&edits), edits)).await;
            if result.is_ok() {
                let edits = edits.into_iter().map(Edit::into_pair).collect();
                self.copies.append(LogUpdate { position: files.group, whole: false, edits }).await;
            } else {
                self.deferred.borrow_mut().extend(edits.drain(..deferred));
            }
            self.flushing.set(None);
            if self.is_hung() {
                tracing::info!("the write of the log has ended");
                self.hang.send_replace(None);
            }
            completions.into_iter().for_each(|done| done(result.clone()));
        }
    }
}
