//! The write-ahead log. Records gather in memory, and one task writes and syncs all that have gathered.
//!
//! A change and its record are made together, with no wait between them. So the state at any wait is exactly what
//! the records so far describe, and a checkpoint of it can stand for them.

mod checkpoint;
pub mod frame;
pub mod record;
pub mod recovery;

use std::cell::{Cell, RefCell};

use bytes::Bytes;
use damson_types::{Error, Result, SqlState};

use self::frame::HEADER_BYTES;
use crate::engine::Core;
use crate::files::{Kind, Removal, write_error};
use crate::sync::Signal;

/// Zeros are written ahead of the records. A sync that changes no size is faster, and a full disk leaves room to abort.
const PADDING_BYTES: (u64, u64) = (32 << 10, 256 << 10);
/// Writers wait for the log while more than this is unwritten.
const BUFFER_BYTES: usize = 4 << 20;

/// The number of records since the engine was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(u64);

#[derive(Default)]
pub struct Log {
    buffer: RefCell<Vec<u8>>,
    appended: Cell<Position>,
    durable: Cell<Position>,
    /// What the running flush will make durable.
    flushing: Cell<Option<Position>>,
    /// There is none until a first checkpoint has been written.
    file: RefCell<Option<LogFile>>,
    wants_flush: Cell<bool>,
    wants_checkpoint: Cell<bool>,
    requested: Signal,
    /// The number of flushes that have failed, and why the newest flush did.
    failures: Cell<u64>,
    failure: RefCell<Option<Error>>,
    is_stopped: Cell<bool>,
    flushed: Signal,
}

#[derive(Clone)]
struct LogFile {
    name: String,
    checkpoint_bytes: u64,
    /// The bytes that the tails took in memory at the checkpoint.
    tail_bytes: usize,
    end: u64,
    padded_end: u64,
}

enum Fault {
    /// The bytes can be written again later.
    Write(Error),
    /// The kernel may have dropped what it could not write, so nothing can be trusted until recovery.
    Sync(std::io::Error),
}

impl Log {
    pub fn append(&self, record: impl FnOnce(&mut Vec<u8>)) -> Position {
        record(&mut self.buffer.borrow_mut());
        self.appended.set(Position(self.appended.get().0 + 1));
        self.appended.get()
    }

    pub fn appended(&self) -> Position {
        self.appended.get()
    }

    pub fn durable(&self) -> Position {
        self.durable.get()
    }

    pub fn request_flush(&self) {
        self.wants_flush.set(true);
        self.requested.notify();
    }

    pub fn request_checkpoint(&self) {
        self.wants_checkpoint.set(true);
        self.append(|_| {});
    }

    /// Whether a checkpoint would give back much of the log's size.
    pub fn is_bloated(&self, tail_bytes: usize) -> bool {
        const SLACK_BYTES: u64 = 64 << 10;
        self.file.borrow().as_ref().is_some_and(|file| {
            let freed = file.end - file.checkpoint_bytes + file.tail_bytes.saturating_sub(tail_bytes) as u64;
            freed > SLACK_BYTES + file.checkpoint_bytes / 4
        })
    }

    fn last_failure(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// Waits until every record so far is durable.
    pub async fn sync(&self) -> Result<()> {
        self.sync_to(self.appended()).await
    }

    /// Waits until the records up to `goal` are durable.
    pub async fn sync_to(&self, goal: Position) -> Result<()> {
        let failures = self.failures.get();
        if self.flushing.get().unwrap_or(self.durable()) < goal {
            self.request_flush();
        }
        let has_failed =
            || self.is_stopped.get() || (self.failures.get() > failures && self.failure.borrow().is_some());
        self.flushed.until(|| self.durable() >= goal || has_failed()).await;
        if self.durable() >= goal && !self.is_stopped.get() { Ok(()) } else { self.last_failure() }
    }

    /// Called before adding much, so that the buffer stays small even while the disk is full.
    pub async fn make_room(&self) -> Result<()> {
        if self.buffer.borrow().len() > BUFFER_BYTES || self.is_stopped.get() {
            self.sync().await
        } else {
            Ok(())
        }
    }
}

/// Flushes whenever asked, until a sync fails.
pub async fn run(core: &Core) -> Error {
    let log = &core.log;
    loop {
        log.requested.until(|| log.wants_flush.get()).await;
        log.wants_flush.set(false);
        if let Err(error) = flush(core).await
            && log.is_stopped.get()
        {
            return error;
        }
    }
}

async fn flush(core: &Core) -> Result<()> {
    let log = &core.log;
    let (goal, mut records) = (log.appended(), log.buffer.take());
    if goal == log.durable() {
        log.buffer.replace(records);
        return Ok(());
    }
    log.buffer.borrow_mut().reserve(1024);
    log.flushing.set(Some(goal));
    let written = write(core, &records).await;
    log.flushing.set(None);
    let failure = match written {
        Ok(()) => {
            log.durable.set(goal);
            None
        }
        Err(Fault::Write(error)) => {
            records.append(&mut log.buffer.borrow_mut());
            log.buffer.replace(records);
            Some(error)
        }
        Err(Fault::Sync(error)) => {
            log.is_stopped.set(true);
            Some(Error::new(
                SqlState::IO_ERROR,
                format!("could not sync to disk, so the segment has stopped: {error}"),
            ))
        }
    };
    log.failures.set(log.failures.get() + u64::from(failure.is_some()));
    log.failure.replace(failure);
    log.flushed.notify();
    log.last_failure()
}

async fn write(core: &Core, records: &[u8]) -> Result<(), Fault> {
    let current = core.log.file.borrow().clone();
    let is_long =
        |file: &LogFile| file.end - file.checkpoint_bytes > file.checkpoint_bytes.max(core.tuning.log_bytes);
    let is_due = core.log.wants_checkpoint.replace(false) || current.as_ref().is_none_or(is_long);
    let checkpoint = is_due.then(|| (checkpoint::records(core), core.tails.bytes()));
    core.files.sync_published().await.map_err(Fault::Sync)?;
    if let Some((state, tail_bytes)) = checkpoint {
        match start_file(core, &state, tail_bytes).await {
            Ok(new) => {
                core.log.file.replace(Some(new));
                current.into_iter().for_each(|old| core.files.discard(old.name, Removal::Now));
                return Ok(());
            }
            Err(Fault::Write(error)) if current.is_some() => tracing::warn!("checkpoint put off: {error}"),
            Err(fault) => return Err(fault),
        }
    }
    let mut file = current.expect("a checkpoint was due");
    write_frame(core, &mut file, records).await?;
    core.files.disk.sync(&file.name).await.map_err(Fault::Sync)?;
    core.log.file.replace(Some(file));
    Ok(())
}

/// The header is written last: a file that could not be finished must not pass for the newest log.
async fn start_file(core: &Core, checkpoint: &[u8], tail_bytes: usize) -> Result<LogFile, Fault> {
    let name = core.files.new_id().name(Kind::Log);
    let start = HEADER_BYTES as u64;
    let checkpoint_bytes = start + (frame::FRAME_HEADER_BYTES + checkpoint.len()) as u64;
    let mut file = LogFile { name, checkpoint_bytes, tail_bytes, end: start, padded_end: 0 };
    let mut written = write_frame(core, &mut file, checkpoint).await;
    if written.is_ok() {
        written = write_at(core, &file.name, 0, frame::header()).await;
    }
    if let Err(fault) = written {
        _ = core.files.disk.remove(&file.name).await;
        return Err(fault);
    }
    core.files.disk.sync(&file.name).await.map_err(Fault::Sync)?;
    Ok(file)
}

async fn write_frame(core: &Core, file: &mut LogFile, records: &[u8]) -> Result<(), Fault> {
    let frame = frame::frame(&file.name, file.end, records);
    let end = file.end + frame.len() as u64;
    write_at(core, &file.name, file.end, frame).await?;
    file.end = end;
    let padding = (end - file.checkpoint_bytes).clamp(PADDING_BYTES.0, PADDING_BYTES.1);
    if file.padded_end < end + PADDING_BYTES.0 / 2 {
        let start = file.padded_end.max(end);
        if write_at(core, &file.name, start, vec![0; padding as usize]).await.is_ok() {
            file.padded_end = start + padding;
        }
    }
    Ok(())
}

async fn write_at(core: &Core, name: &str, offset: u64, bytes: Vec<u8>) -> Result<(), Fault> {
    core.files
        .disk
        .write(name, offset, Bytes::from(bytes))
        .await
        .map_err(|error| Fault::Write(write_error(name, error)))
}
