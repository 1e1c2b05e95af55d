//! What a host keeps for the master: who it is and, with mirrors, a copy of its log.

mod format;

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use damson_control::master_log::LogImage;
use damson_control::message::{FromHost, LogUpdate, MasterIdentity};
use damson_control::stream::Outbox;
use damson_control::write_private;
use damson_types::{Error, Result, SqlState};

use self::format::{decode, encode_identity, encode_update};

const FILE_NAME: &str = "master-log";

/// The file has this much room for updates, as zeros, so that a flush seldom changes its size. It is rewritten
/// when they fill that, or as much again as the whole log takes.
const ROOM_BYTES: usize = 2 << 20;

pub struct MasterLog {
    identity: Cell<Option<MasterIdentity>>,
    image: RefCell<LogImage>,
    /// What updates may still add to the file.
    room: Cell<usize>,
    writer: mpsc::Sender<Job>,
}

type Completion = Box<dyn FnOnce(&Result<()>) + Send>;

enum Job {
    Replace {
        bytes: Vec<u8>,
        room: usize,
    },
    Append(Vec<u8>),
    /// Runs when the jobs before it are durable.
    Then(Completion),
}

impl MasterLog {
    pub fn open(directory: &Path) -> Result<MasterLog> {
        let path = directory.join(FILE_NAME);
        let (identity, image) = match std::fs::read(&path) {
            Ok(bytes) => {
                decode(&bytes).map(|(identity, image)| (Some(identity), image)).map_err(|mut error| {
                    error.message = format!("{}: {}", path.display(), error.message);
                    error
                })?
            }
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => (None, LogImage::default()),
            Err(error) => return Err(error.into()),
        };
        let (writer, jobs) = mpsc::channel();
        std::thread::Builder::new().name("master log".into()).spawn(|| write_jobs(path, jobs))?;
        Ok(MasterLog { identity: identity.into(), image: image.into(), room: 0.into(), writer })
    }

    /// Refuses a master that must not be obeyed. Otherwise it is on record before this returns.
    pub fn admit(&self, master: MasterIdentity) -> Result<()> {
        let known = self.identity.get();
        if let Some(known) = known {
            let log_position = known.log_position.max(self.image.borrow().position);
            master.check_succeeds(&MasterIdentity { log_position, ..known })?;
            if (known.generation, known.start_count) == (master.generation, master.start_count) {
                return Ok(());
            }
        }
        let (done, outcome) = mpsc::channel();
        self.identity.set(Some(master));
        self.rewrite();
        self.submit(Job::Then(Box::new(move |result| drop(done.send(result.clone())))));
        let outcome = outcome.recv().unwrap_or_else(|_| Err(Error::internal("the log's writer has stopped")));
        match outcome {
            // Only a master can free space, by dropping tables.
            Err(error) if error.state == SqlState::DISK_FULL && known.is_some() => Ok(()),
            other => other.inspect_err(|_| self.identity.set(known)),
        }
    }

    pub fn whole(&self) -> LogUpdate {
        self.image.borrow().to_update()
    }

    /// Answers `Logged` when the update is durable.
    pub fn append(&self, update: LogUpdate, outbox: Outbox<FromHost>) {
        let (position, record) = (update.position, (!update.whole).then(|| encode_update(&update)));
        self.image.borrow_mut().apply(update);
        match record.filter(|record| record.len() <= self.room.get()) {
            Some(record) => {
                self.room.update(|room| room - record.len());
                self.submit(Job::Append(record));
            }
            None => self.rewrite(),
        }
        self.submit(Job::Then(Box::new(move |result| match result {
            Ok(()) => outbox.send(&FromHost::Logged(position)),
            Err(error) => outbox.send(&FromHost::NotLogged(error.clone())),
        })));
    }

    fn rewrite(&self) {
        let (Some(identity), image) = (self.identity.get(), self.image.borrow()) else { return };
        let bytes = [encode_identity(&identity), encode_update(&image.to_update())].concat();
        let room = if image.entries.is_empty() { 0 } else { ROOM_BYTES.max(bytes.len()) };
        self.room.set(room);
        self.submit(Job::Replace { bytes, room });
    }

    fn submit(&self, job: Job) {
        self.writer.send(job).expect("the writer runs until its channel closes");
    }
}

/// After a failure nothing is acknowledged until the file has been replaced.
fn write_jobs(path: PathBuf, jobs: mpsc::Receiver<Job>) {
    let mut state = Err(Error::internal("the copy of the master's log is not open"));
    while let Ok(first) = jobs.recv() {
        let (mut waiting, mut appended) = (Vec::new(), false);
        for job in std::iter::once(first).chain(jobs.try_iter()) {
            match job {
                Job::Replace { bytes, room } => state = replace(&path, bytes, room),
                Job::Append(bytes) => {
                    appended = true;
                    state = state.and_then(|(file, end): (File, u64)| {
                        file.write_all_at(&bytes, end)?;
                        Ok((file, end + bytes.len() as u64))
                    });
                }
                Job::Then(done) => waiting.push(done),
            }
        }
        if appended {
            state = state.and_then(|(file, end)| Ok(file.sync_data().map(|()| (file, end))?));
        }
        let result = state.as_ref().map(drop).map_err(Error::clone);
        waiting.into_iter().for_each(|done| done(&result));
    }
}

fn replace(path: &Path, mut bytes: Vec<u8>, room: usize) -> Result<(File, u64)> {
    let end = bytes.len();
    bytes.resize(end + room, 0);
    write_private(path, &bytes)?;
    Ok((File::options().write(true).open(path)?, end as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASTER: MasterIdentity =
        MasterIdentity { lineage: 7, generation: 0, start_count: 2, log_position: 1 };

    #[test]
    fn an_older_master_is_refused_after_a_restart() {
        let directory = tempfile::tempdir().unwrap();
        MasterLog::open(directory.path()).unwrap().admit(MASTER).unwrap();
        let refusal =
            MasterLog::open(directory.path()).unwrap().admit(MasterIdentity { start_count: 1, ..MASTER });
        assert_eq!(refusal.unwrap_err().state, MasterIdentity::FENCED);
    }
}
