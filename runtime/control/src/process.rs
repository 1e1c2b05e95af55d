//! The directory of one process, and the directory in which a cluster is made.
//!
//! ```text
//! DIR/cluster.toml  DIR/authority.toml
//! DIR/<name>/cluster.toml  keys.toml  lock (holds the pid)  port (a host's control port)
//! ```

use std::fs::{File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use damson_formats::durable;
use damson_types::{Error, Result, SqlState};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::{self, Address, ClusterConfig, HostConfig, invalid};
use crate::{Authority, Credentials};

pub const MASTER_NAME: &str = "master";

const AUTHORITY_FILE: &str = "authority.toml";
const KEYS_FILE: &str = "keys.toml";
const LOCK_FILE: &str = "lock";
const PORT_FILE: &str = "port";

/// `running_pid` holds the lock for a moment, which must not stop a process from starting.
const LOCK_PATIENCE: Duration = Duration::from_millis(200);

/// Writes a directory for each process. Keys that exist are kept, so it also applies a changed `config`, adds a
/// host, or replaces a directory that was lost.
pub fn init(directory: &Path, config: &ClusterConfig) -> Result<()> {
    config.check()?;
    let text = config.to_toml()?;
    let names = || config.hosts.iter().map(|host| host.name.as_str()).chain([MASTER_NAME]);
    create_private_directory(directory)?;
    if !directory.join(AUTHORITY_FILE).exists() {
        if let Some(name) = names().find(|name| directory.join(name).join(KEYS_FILE).exists()) {
            let directory = directory.display();
            return Err(invalid(format!(
                "{directory} has keys for {name}, but its {AUTHORITY_FILE} is missing"
            )));
        }
        write_toml(&directory.join(AUTHORITY_FILE), &Authority::generate()?)?;
    }
    let authority = Authority::load(directory)?;
    for name in names() {
        let home = directory.join(name);
        create_private_directory(&home)?;
        if !home.join(KEYS_FILE).exists() {
            write_toml(&home.join(KEYS_FILE), &authority.issue(name)?)?;
        }
        write_if_changed(&home.join(config::FILE_NAME), &text)?;
    }
    // Last, since it is the sign that the cluster exists.
    write_if_changed(&directory.join(config::FILE_NAME), &text)
}

fn write_if_changed(path: &Path, text: &str) -> Result<()> {
    match std::fs::read_to_string(path) {
        Ok(present) if present == text => Ok(()),
        _ => write_private(path, text.as_bytes()),
    }
}

impl Authority {
    pub fn load(cluster_directory: &Path) -> Result<Authority> {
        read_toml(&cluster_directory.join(AUTHORITY_FILE))
    }
}

/// What `init` wrote for one process.
#[derive(Clone)]
pub struct Process {
    pub directory: PathBuf,
    pub config: ClusterConfig,
    pub credentials: Credentials,
}

impl Process {
    pub fn load(directory: &Path) -> Result<Process> {
        if !directory.join(KEYS_FILE).exists() {
            return Err(invalid(format!(
                "{} is not the directory of a master or a host",
                directory.display()
            ))
            .hint("`damson init` writes one for each process."));
        }
        Ok(Process {
            directory: directory.canonicalize().map_err(at(directory))?,
            config: ClusterConfig::load(&directory.join(config::FILE_NAME))?,
            credentials: read_toml(&directory.join(KEYS_FILE))?,
        })
    }

    pub fn name(&self) -> &str {
        &self.credentials.name
    }

    pub fn is_master(&self) -> bool {
        self.name() == MASTER_NAME
    }

    pub fn host(&self) -> Result<&HostConfig> {
        let missing = || invalid(format!("{} has no host \"{}\"", config::FILE_NAME, self.name()));
        self.config.host(self.name()).ok_or_else(missing)
    }

    /// Says which control port this host took, for a master beside it.
    pub fn publish_port(&self, port: u16) -> Result<()> {
        let path = self.directory.join(PORT_FILE);
        open_in_place(&path).and_then(|file| write_number(&file, port.into())).map_err(at(&path))
    }

    /// Where to call `host` now. Ask at each attempt: a host with port 0 moves when it restarts.
    pub fn address_of(&self, host: &HostConfig) -> Result<Address> {
        let mut address = host.public_address().clone();
        if address.port == 0 {
            let path = self.directory.with_file_name(&host.name).join(PORT_FILE);
            let port = std::fs::read_to_string(path).ok().and_then(|text| text.trim().parse().ok());
            address.port =
                port.ok_or_else(|| Error::new(SqlState::CONNECTION_FAILURE, "it has not started"))?;
        }
        Ok(address)
    }
}

/// Keeps a second process out of a directory until this one drops it or dies.
pub struct DirectoryLock {
    _file: File,
}

impl DirectoryLock {
    pub fn acquire(directory: &Path) -> Result<DirectoryLock> {
        let path = directory.join(LOCK_FILE);
        let (file, started) = (open_in_place(&path).map_err(at(&path))?, Instant::now());
        while let Err(error) = file.try_lock() {
            match error {
                TryLockError::Error(error) => return Err(at(&path)(error)),
                _ if started.elapsed() < LOCK_PATIENCE => std::thread::sleep(LOCK_PATIENCE / 20),
                _ => {
                    let holder = running_pid(directory).map_or(String::new(), |pid| format!(" (pid {pid})"));
                    let message = format!("{} is in use by another process{holder}", directory.display());
                    return Err(Error::new(SqlState::OBJECT_IN_USE, message));
                }
            }
        }
        write_number(&file, std::process::id()).map_err(at(&path))?;
        Ok(DirectoryLock { _file: file })
    }
}

/// The process that holds a directory now.
pub fn running_pid(directory: &Path) -> Option<u32> {
    let file = File::open(directory.join(LOCK_FILE)).ok()?;
    let held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    std::io::read_to_string(file).ok().filter(|_| held)?.trim().parse().ok()
}

/// Replaces a file, atomically and durably, with one that only its owner can read.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    durable::write_private(path, bytes).map_err(at(path))
}

fn open_in_place(path: &Path) -> std::io::Result<File> {
    OpenOptions::new().create(true).truncate(false).write(true).mode(0o600).open(path)
}

/// One write of a fixed width: a reader never sees a mixture, and a full disk has room for it.
fn write_number(mut file: &File, number: u32) -> std::io::Result<()> {
    file.write_all(format!("{number:<10}\n").as_bytes())
}

/// Durably, and with its parents.
pub fn create_private_directory(path: &Path) -> Result<()> {
    durable::create_private_directory(path).map_err(at(path))
}

fn write_toml(path: &Path, value: &impl Serialize) -> Result<()> {
    write_private(path, toml::to_string(value).map_err(|error| invalid(error.to_string()))?.as_bytes())
}

/// The error does not quote the file, which holds secrets.
fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = std::fs::read_to_string(path).map_err(at(path))?;
    toml::from_str(&text)
        .map_err(|error| invalid(format!("{} is damaged: {}", path.display(), error.message())))
}

fn at(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| {
        let mut error = Error::from(error);
        error.message = format!("{}: {}", path.display(), error.message);
        error
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn secrets_are_private_and_kept() {
        let directory = tempfile::tempdir().unwrap();
        let config = ClusterConfig::local(5432, 1, 1, false, None).unwrap();
        let load = |name| Process::load(&directory.path().join(name)).unwrap().credentials;
        init(directory.path(), &config).unwrap();
        let password = load("master").password.unwrap();
        assert_eq!(load("sdw1").password, None);
        for secret in ["authority.toml", "master/keys.toml", "sdw1/keys.toml"] {
            assert_eq!(directory.path().join(secret).metadata().unwrap().permissions().mode() & 0o077, 0);
        }
        std::fs::remove_dir_all(directory.path().join("master")).unwrap();
        init(directory.path(), &config).unwrap();
        assert_eq!(load("master").password, Some(password));
        assert_eq!(load("master").cluster_id(), load("sdw1").cluster_id());
    }

    #[test]
    fn a_directory_has_one_holder() {
        let directory = tempfile::tempdir().unwrap();
        let lock = DirectoryLock::acquire(directory.path()).unwrap();
        assert_eq!(running_pid(directory.path()), Some(std::process::id()));
        assert_eq!(DirectoryLock::acquire(directory.path()).err().unwrap().state, SqlState::OBJECT_IN_USE);
        drop(lock);
        assert_eq!(running_pid(directory.path()), None);
    }
}
