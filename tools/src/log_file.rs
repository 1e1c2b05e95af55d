//! A process's log: its standard error, and the file to which `damson start` sends that.

use std::ffi::c_int;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

const MAX_BYTES: u64 = 16 << 20;

/// How long a caller waits for its line to be written, since it may be about to abort.
const LINE_PATIENCE: Duration = Duration::from_millis(500);

/// How long a process that exits waits for its last lines.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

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
pub struct Writer;

/// Each with a sender that is dropped once the line is written.
static LINES: OnceLock<mpsc::SyncSender<(Vec<u8>, mpsc::Sender<()>)>> = OnceLock::new();
static IS_STUCK: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    // SAFETY: this is its signature in C, and it only records a function, which lives as long as the process.
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

impl Writer {
    /// Once in a process.
    pub fn start(log: PathBuf) -> io::Result<()> {
        let (lines, waiting) = mpsc::sync_channel(MAX_WAITING_LINES);
        _ = LINES.set(lines);
        thread::Builder::new().name("log".into()).spawn(move || {
            for (line, _done) in waiting {
                bound(&log);
                _ = io::stderr().write_all(&line);
                IS_STUCK.store(false, Relaxed);
            }
        })?;
        atexit(drain);
        Ok(())
    }
}

/// The last lines say why the process stops, which may be that its disk is slow.
extern "C" fn drain() {
    let (written, started) = (queue(&[]), Instant::now());
    // Thread-local state is gone by now, and a wait on the channel would use some.
    while written.try_recv() == Err(mpsc::TryRecvError::Empty) && started.elapsed() < EXIT_PATIENCE {
        thread::sleep(Duration::from_millis(1));
    }
}

/// The channel closes when the line is written, or lost.
fn queue(line: &[u8]) -> mpsc::Receiver<()> {
    let (done, written) = mpsc::channel();
    _ = LINES.get().map(|lines| lines.try_send((line.into(), done)));
    written
}

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let written = queue(line);
        if !IS_STUCK.load(Relaxed)
            && written.recv_timeout(LINE_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            IS_STUCK.store(true, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
