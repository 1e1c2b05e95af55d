//! Makes files and directories so that a crash leaves either the old state or the new.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// A draft's name takes only this much of its target's, which may be as long as a name can be.
const NAME_BYTES: usize = 200;

/// The next contents of a file. They gather beside it in `.<name>.draft0`, or under the next number that no other
/// writer has locked. So a later draft replaces one that a crash left behind. One that is dropped is removed.
pub struct Draft {
    pub file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    pub fn of(target: &Path, mode: u32) -> io::Result<Draft> {
        let target = std::path::absolute(target)?;
        let name = target.file_name().unwrap_or_default().display().to_string();
        let name = &name[..name.floor_char_boundary(NAME_BYTES)];
        for number in 0.. {
            let path = target.with_file_name(format!(".{name}.draft{number}"));
            remove_if_abandoned(&path);
            let file = match File::options().write(true).create_new(true).mode(mode).open(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                created => created?,
            };
            // Until it is locked, another writer may take it for abandoned.
            if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && is_at(&file, &path) {
                return Ok(Draft { file, path, target });
            }
        }
        unreachable!("a directory has only so many names")
    }

    pub fn publish(self) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, &self.target)?;
        sync_parent(&self.target)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if is_at(&self.file, &self.path) {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// On a file system with no locks, none is known to be.
fn remove_if_abandoned(path: &Path) {
    if path.symlink_metadata().is_ok_and(|found| found.is_file())
        && let Ok(file) = File::options().write(true).open(path)
        && file.try_lock().is_ok()
        && is_at(&file, path)
    {
        _ = fs::remove_file(path);
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.symlink_metadata()), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

/// Replaces a file with one that only its owner can read.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = Draft::of(path, 0o600)?;
    draft.file.write_all(bytes)?;
    draft.publish()
}

/// With its parents, for their owner only.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing: Vec<_> = path.ancestors().take_while(|part| !part.exists()).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    missing.into_iter().try_for_each(sync_parent)
}

/// A new name is durable only once the directory above it has been synced.
fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_have_the_longest_name() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("€".repeat(85));
        write_private(&path, b"whole").unwrap();
        assert_eq!(fs::read(path).unwrap(), b"whole");
    }

    #[test]
    fn writers_of_one_file_do_not_mix_and_no_draft_stays() {
        let directory = tempfile::tempdir().unwrap();
        let (path, files) = (directory.path().join("file"), || fs::read_dir(&directory).unwrap().count());
        fs::write(directory.path().join(".file.draft0"), "left by a crash").unwrap();
        let mut unfinished = Draft::of(&path, 0o600).unwrap();
        unfinished.file.write_all(b"unfinished").unwrap();
        let write = |byte| {
            write_private(&path, &[byte; 100]).unwrap();
            let found = fs::read(&path).unwrap();
            assert_eq!(found, [found[0]; 100]);
        };
        std::thread::scope(|scope| {
            for byte in 0..4 {
                scope.spawn(move || (0..25).for_each(|_| write(byte)));
            }
        });
        assert_eq!(files(), 2);
        drop(unfinished);
        assert_eq!(files(), 1);
    }
}
