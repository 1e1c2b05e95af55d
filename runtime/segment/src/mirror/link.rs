//! The primary's end of one session.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use damson_interconnect::{Receiver, Sender};
use damson_reactor::sleep;
use damson_types::Result;
use futures::channel::oneshot;
use tokio::sync::Notify;

use super::wire::{Note, Request, fault};

/// Writers wait while more than this has yet to be sent.
const BACKLOG_BYTES: usize = 4 << 20;

/// Silence is counted in these, so that a primary that was itself held up does not blame its mirror.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Link {
    /// Files that the mirror does not have whole yet, and so must not sync.
    pub uncopied: RefCell<HashSet<String>>,
    backlog: RefCell<VecDeque<Bytes>>,
    backlog_bytes: Cell<usize>,
    posted: Notify,
    drained: Notify,
    tickets: Cell<u64>,
    waiting: RefCell<BTreeMap<u64, oneshot::Sender<Bytes>>>,
    answers: Cell<u64>,
    closed: Cell<bool>,
}

impl Link {
    pub fn post(&self, note: &Note, bytes: &[u8]) {
        if !self.closed.get() {
            let message = note.encode(bytes);
            self.backlog_bytes.update(|total| total + message.len());
            self.backlog.borrow_mut().push_back(message);
            self.posted.notify_one();
        }
    }

    /// The request is posted at once. The receiver fails if the session ends first.
    pub fn ask(&self, request: Request) -> oneshot::Receiver<Bytes> {
        let (ticket, (sender, answer)) = (self.tickets.replace(self.tickets.get() + 1), oneshot::channel());
        if !self.closed.get() {
            self.waiting.borrow_mut().insert(ticket, sender);
            self.post(&Note::Ask { ticket, request }, &[]);
        }
        answer
    }

    pub async fn room(&self) {
        while self.backlog_bytes.get() > BACKLOG_BYTES && !self.closed.get() {
            self.drained.notified().await;
        }
    }

    pub fn close(&self) {
        self.closed.set(true);
        self.backlog.take();
        self.waiting.take();
        self.drained.notify_waiters();
    }

    /// A mirror that owes an answer, and gives none within `patience`, has a disk that hangs.
    pub async fn run(&self, sender: Sender, receiver: Receiver, patience: Duration) -> Result<Infallible> {
        tokio::select! {
            biased;
            failed = self.send(sender) => failed,
            failed = self.take_answers(receiver) => failed,
            failed = self.watch(patience) => failed,
        }
    }

    async fn send(&self, mut sender: Sender) -> Result<Infallible> {
        loop {
            let Some(message) = self.backlog.borrow_mut().pop_front() else {
                self.posted.notified().await;
                continue;
            };
            let length = message.len();
            if !sender.send_bytes(message).await? {
                return Err(fault("has ended the session"));
            }
            self.backlog_bytes.update(|total| total - length);
            self.drained.notify_waiters();
        }
    }

    async fn take_answers(&self, mut receiver: Receiver) -> Result<Infallible> {
        loop {
            let (Note::Answer { ticket }, bytes) = Note::receive(&mut receiver).await? else {
                return Err(fault("spoke out of turn"));
            };
            self.answers.update(|count| count + 1);
            if let Some(asker) = self.waiting.borrow_mut().remove(&ticket) {
                let _ = asker.send(bytes);
            }
        }
    }

    async fn watch(&self, patience: Duration) -> Result<Infallible> {
        let (mut seen, mut silence) = (None, Duration::ZERO);
        loop {
            sleep(WATCH_INTERVAL).await;
            silence += WATCH_INTERVAL;
            let progress = Some((self.answers.get(), self.backlog_bytes.get()));
            let owed = !self.waiting.borrow().is_empty() || self.backlog_bytes.get() > 0;
            if std::mem::replace(&mut seen, progress) != progress || !owed {
                silence = Duration::ZERO;
            } else if silence > patience {
                return Err(fault("has stopped answering"));
            }
        }
    }
}
