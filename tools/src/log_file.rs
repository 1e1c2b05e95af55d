//! A process's log: its standard error, and the file to which `damson start` sends that.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, thread};

const MAX_BYTES: u64 = 16 << 20;

/// How long a caller waits for its line to be written, since it may be about to exit.
const LINE_PATIENCE: Duration = Duration::from_millis(500);

/// Further lines are lost.
const MAX_WAITING_LINES: usize = 1000;

pub fn path(home: &Path) -> PathBuf {
    home.join("log")
}

/// Moves a large log's lines to `log.old`. The file itself stays, since its process has it open for appending.
/// A failure can be logged nowhere, and on a full disk the room is worth more than the lines.
pub fn bound(log: &Path) {
    if fs::metadata(log).is_ok_and(|found| found.len() > MAX_BYTES) {
        _ = fs::copy(log, log.with_extension("old"));
        _ = fs::write(log, "");
    }
}

/// Writes to standard error from a thread of its own, so that a disk that hangs does not stop those who report that.
pub struct Writer {
    /// Each with a sender that is dropped once the line is written.
    lines: mpsc::SyncSender<(Vec<u8>, mpsc::Sender<()>)>,
    is_stuck: Arc<AtomicBool>,
}

impl Writer {
    pub fn start(log: PathBuf) -> io::Result<Writer> {
        let (lines, waiting) = mpsc::sync_channel(MAX_WAITING_LINES);
        let writer = Writer { lines, is_stuck: Arc::default() };
        let is_stuck = writer.is_stuck.clone();
        thread::Builder::new().name("log".into()).spawn(move || {
            for (line, _done) in waiting {
                bound(&log);
                _ = io::stderr().write_all(&line);
                is_stuck.store(false, Relaxed);
            }
        })?;
        Ok(writer)
    }
}

impl Write for &Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (done, written) = mpsc::channel();
        _ = self.lines.try_send((line.into(), done));
        if !self.is_stuck.load(Relaxed)
            && written.recv_timeout(LINE_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            self.is_stuck.store(true, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
