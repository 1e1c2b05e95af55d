//! The files of one copy of a segment.
//!
//! A log is written under its own name. Any other file is written as `<name>.part` and takes its name when it is
//! first synced. So two copies that have such a file under the same name and size have the same bytes.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::TryLockError;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use damson_control::{create_private_directory, write_private};
use damson_reactor::fs::{self, File};
use damson_reactor::{Waits, blocking};
use damson_types::{Error, Result, SqlState};

/// Present while the directory is a whole copy, though maybe an old one. It names the cluster.
const WHOLE_MARK: &str = "whole";
const PART_SUFFIX: &str = ".part";

/// Past this, files that have nothing to sync are closed.
const MAX_OPEN_FILES: usize = 256;

pub struct Directory {
    path: PathBuf,
    cluster: String,
    files: RefCell<HashMap<String, Rc<OpenFile>>>,
    waits: Waits,
    /// Keeps other processes, and other epochs, out.
    _lock: std::fs::File,
}

struct OpenFile {
    file: File,
    naming: Cell<Naming>,
    /// Written since the last sync began.
    unsynced: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Part,
    /// It has its name, which a crash could still take away.
    Fresh,
    Durable,
    Removed,
}

pub fn is_log(name: &str) -> bool {
    name.ends_with(".log")
}

impl Directory {
    pub async fn open(path: &Path, cluster: String, waits: Waits) -> Result<Directory> {
        let (owned, _wait) = (path.to_owned(), waits.begin());
        blocking(move || create_private_directory(&owned)).await?;
        let _lock = lock(path)?;
        if std::fs::read_to_string(path.join(WHOLE_MARK)).is_ok_and(|owner| owner != cluster) {
            let message = format!("{} belongs to another cluster", path.display());
            return Err(Error::new(SqlState::OBJECT_IN_USE, message));
        }
        let directory = Directory { path: path.into(), cluster, files: RefCell::default(), waits, _lock };
        directory.discard_parts().await?;
        // A killed process may have left names that are not durable. From here on, all that exist count as that.
        fs::sync_directory(path).await?;
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_whole(&self) -> bool {
        self.path.join(WHOLE_MARK).exists()
    }

    pub async fn set_whole(&self, whole: bool) -> Result<()> {
        let (mark, cluster) = (self.path.join(WHOLE_MARK), self.cluster.clone());
        let _wait = self.waits.begin();
        if !whole {
            unless_missing(fs::remove(&mark).await)?;
            return Ok(fs::sync_directory(&self.path).await?);
        }
        blocking(move || write_private(&mark, cluster.as_bytes())).await
    }

    /// Removes the files that were never synced.
    pub async fn discard_parts(&self) -> io::Result<()> {
        self.files.borrow_mut().clear();
        for name in fs::list(&self.path).await?.iter().filter(|name| name.ends_with(PART_SUFFIX)) {
            unless_missing(fs::remove(&self.path.join(name)).await)?;
        }
        Ok(())
    }

    /// Has every file that was there when it was called, and is still there.
    pub async fn list(&self) -> io::Result<Vec<(String, u64)>> {
        // A file that takes its name while the directory is being read may be missed under both.
        let mut names: Vec<_> = self.files.borrow().keys().cloned().collect();
        let found = fs::list(&self.path).await?.into_iter();
        names.extend(
            found.filter(|name| name != WHOLE_MARK && !name.starts_with('.') && !name.ends_with(PART_SUFFIX)),
        );
        names.sort_unstable();
        names.dedup();
        let sized = |name: String| Some(self.size(&name).transpose()?.map(|size| (name, size)));
        names.into_iter().filter_map(sized).collect()
    }

    /// `None` if there is no such file.
    pub fn size(&self, name: &str) -> io::Result<Option<u64>> {
        match self.files.borrow().get(name) {
            Some(open) => open.file.size().map(Some),
            None => unless_missing(std::fs::metadata(self.path.join(name)).map(|found| found.len())),
        }
    }

    pub fn is_unsynced(&self, name: &str) -> bool {
        self.files.borrow().get(name).is_some_and(|open| open.unsynced.get())
    }

    pub async fn read(&self, name: &str, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.file(name, false)?.file.read_at(offset, length).await
    }

    pub fn read_ahead(&self, name: &str, offset: u64, length: usize) {
        if let Ok(open) = self.file(name, false) {
            open.file.read_ahead(offset, length);
        }
    }

    pub async fn write(&self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let open = self.file(name, true)?;
        open.unsynced.set(true);
        open.file.write_at(offset, bytes).await
    }

    /// Covers the writes made before this call, even if the future is first polled later. A file that has been
    /// removed needs nothing.
    pub fn sync(&self, name: &str) -> impl Future<Output = io::Result<()>> + use<'_> {
        let open = self.file(name, false).inspect(|open| open.unsynced.set(false));
        let name = name.to_owned();
        async move {
            let Some(open) = unless_missing(open)? else { return Ok(()) };
            open.file.sync().await?;
            if open.naming.get() == Naming::Part {
                std::fs::rename(self.part_path(&name), self.path.join(&name))?;
                open.naming.set(Naming::Fresh);
            }
            if open.naming.get() == Naming::Fresh {
                let _wait = self.waits.begin();
                fs::sync_directory(&self.path).await?;
                open.naming.set(Naming::Durable);
            }
            Ok(())
        }
    }

    pub async fn remove(&self, name: &str) -> io::Result<()> {
        let naming = self.files.borrow_mut().remove(name).map(|open| open.naming.replace(Naming::Removed));
        let path = if naming == Some(Naming::Part) { self.part_path(name) } else { self.path.join(name) };
        let _wait = self.waits.begin();
        let removed = unless_missing(fs::remove(&path).await);
        // A reader may have opened it again meanwhile.
        self.files.borrow_mut().remove(name);
        removed.map(drop)
    }

    fn file(&self, name: &str, create: bool) -> io::Result<Rc<OpenFile>> {
        let mut files = self.files.borrow_mut();
        if let Some(open) = files.get(name) {
            return Ok(open.clone());
        }
        if files.len() >= MAX_OPEN_FILES {
            let idle = |open: &Rc<OpenFile>| {
                Rc::strong_count(open) == 1 && !open.unsynced.get() && open.naming.get() == Naming::Durable
            };
            files.extract_if(|_, open| idle(open)).take(MAX_OPEN_FILES / 8).for_each(drop);
        }
        let (file, naming) = self.open_file(name, create)?;
        let file = File::new(file, self.waits.clone());
        let open = Rc::new(OpenFile { file, naming: naming.into(), unsynced: false.into() });
        files.insert(name.into(), open.clone());
        Ok(open)
    }

    fn open_file(&self, name: &str, create: bool) -> io::Result<(std::fs::File, Naming)> {
        use std::os::unix::fs::OpenOptionsExt;
        let mut options = std::fs::File::options();
        match options.read(true).write(true).mode(0o600).open(self.path.join(name)) {
            Err(error) if create && error.kind() == ErrorKind::NotFound => {}
            found => return Ok((found?, Naming::Durable)),
        }
        let (path, naming) = if is_log(name) {
            (self.path.join(name), Naming::Fresh)
        } else {
            (self.part_path(name), Naming::Part)
        };
        Ok((options.create(true).truncate(true).open(path)?, naming))
    }

    fn part_path(&self, name: &str) -> PathBuf {
        self.path.join(format!("{name}{PART_SUFFIX}"))
    }
}

fn lock(directory: &Path) -> Result<std::fs::File> {
    let held = std::fs::File::open(directory)?;
    match held.try_lock() {
        Ok(()) => Ok(held),
        Err(TryLockError::Error(error)) => Err(error.into()),
        Err(TryLockError::WouldBlock) => Err(Error::new(
            SqlState::OBJECT_IN_USE,
            format!("directory \"{}\" is in use by another process", directory.display()),
        )),
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use damson_reactor::{Driver, block_on};

    use super::*;

    #[test]
    fn a_directory_has_one_owner_and_keeps_only_what_was_synced() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("host/segment0");
        let open = || Directory::open(&path, "ours".into(), Waits::default());
        let test = async {
            let first = open().await?;
            assert_eq!(open().await.err().map(|error| error.state), Some(SqlState::OBJECT_IN_USE));
            first.write("kept", 0, b"bytes").await?;
            first.write("lost", 0, b"bytes").await?;
            first.sync("kept").await?;
            drop(first);
            assert_eq!(open().await?.list().await?, [("kept".into(), 5)]);
            Ok::<_, Error>(())
        };
        block_on(Driver::detect(), test).unwrap().unwrap();
    }
}
