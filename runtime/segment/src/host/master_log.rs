//! What a host keeps for the master: who it is and, with mirrors, a copy of its log.
//!
//! Both are in one file of records, each with its length and CRC-32 in front. The first record is the format
//! version and the identity, and the second the whole log. Each later one is an update. A crash can tear only the
//! last, which was never acknowledged. The layout is in `docs/failover.md`.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use bytes::{Buf, BufMut};
use damson_control::master_log::{LogImage, put_edit, read_edits};
use damson_control::message::{FromHost, LogUpdate, MasterIdentity};
use damson_control::stream::Outbox;
use damson_control::write_private;
use damson_types::{Error, Result, SqlState};

const FILE_NAME: &str = "master-log";
const FORMAT_VERSION: u32 = 1;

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

fn record(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), &crc32fast::hash(body).to_le_bytes(), body].concat()
}

fn encode_identity(identity: &MasterIdentity) -> Vec<u8> {
    let MasterIdentity { lineage, generation, start_count, log_position } = *identity;
    let mut body = FORMAT_VERSION.to_le_bytes().to_vec();
    [lineage, generation, start_count, log_position].into_iter().for_each(|field| body.put_u64_le(field));
    record(&body)
}

fn encode_update(update: &LogUpdate) -> Vec<u8> {
    let mut body = update.position.to_le_bytes().to_vec();
    update.edits.iter().for_each(|(key, value)| put_edit(&mut body, key, value.as_deref()));
    record(&body)
}

fn next_record<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, checksum) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u32_le().ok()?);
    bytes.split_off(..length as usize).filter(|body| length > 0 && crc32fast::hash(body) == checksum)
}

fn decode(mut bytes: &[u8]) -> Result<(MasterIdentity, LogImage)> {
    let damaged = || {
        Error::new(SqlState::DATA_CORRUPTED, "the file is damaged")
            .hint("Remove it; the master will send it again.")
    };
    let mut first = next_record(&mut bytes).ok_or_else(damaged)?;
    let version = first.try_get_u32_le().map_err(|_| damaged())?;
    if version > FORMAT_VERSION {
        let message =
            format!("it has format version {version}, and this release reads up to {FORMAT_VERSION}");
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
    }
    let mut field = || first.try_get_u64_le().map_err(|_| damaged());
    let identity = MasterIdentity {
        lineage: field()?,
        generation: field()?,
        start_count: field()?,
        log_position: field()?,
    };
    let mut image = LogImage::default();
    image.apply(next_record(&mut bytes).and_then(decode_update).ok_or_else(damaged)?);
    while let Some(update) = next_record(&mut bytes).and_then(decode_update) {
        image.apply(update);
    }
    Ok((identity, image))
}

fn decode_update(mut body: &[u8]) -> Option<LogUpdate> {
    Some(LogUpdate { position: body.try_get_u64_le().ok()?, whole: false, edits: read_edits(body)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASTER: MasterIdentity =
        MasterIdentity { lineage: 7, generation: 0, start_count: 2, log_position: 1 };

    #[test]
    fn a_torn_update_is_dropped_whole() {
        let put = |key: &str| (key.to_string(), Some(key.as_bytes().to_vec()));
        let whole = LogUpdate { position: 1, whole: false, edits: vec![put("a"), put("b")] };
        let last = LogUpdate { position: 2, whole: false, edits: vec![("a".into(), None), put("c")] };
        let start = [encode_identity(&MASTER), encode_update(&whole)].concat();
        let bytes = [start.clone(), encode_update(&last)].concat();
        let keys =
            |bytes: &[u8]| decode(bytes).map(|(_, image)| image.entries.into_keys().collect::<String>());
        assert_eq!(keys(&[&bytes[..], &[0; 64]].concat()).unwrap(), "bc");
        for cut in 0..bytes.len() {
            assert_eq!(keys(&bytes[..cut]).ok().as_deref(), (cut >= start.len()).then_some("ab"), "{cut}");
        }
    }

    #[test]
    fn an_older_master_is_refused_after_a_restart() {
        let directory = tempfile::tempdir().unwrap();
        MasterLog::open(directory.path()).unwrap().admit(MASTER).unwrap();
        let refusal =
            MasterLog::open(directory.path()).unwrap().admit(MasterIdentity { start_count: 1, ..MASTER });
        assert_eq!(refusal.unwrap_err().state, MasterIdentity::FENCED);
    }
}
