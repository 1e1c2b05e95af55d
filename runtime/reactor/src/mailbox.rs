//! Messages from any thread to one task: a queue, and an eventfd that is written only when the task waits.
//!
//! No waker crosses a thread. The queue is unbounded: each user bounds what it sends, as streams do by credit.

use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::{Context, Poll, ready};

use crossbeam::queue::SegQueue;
use rustix::event::{EventfdFlags, eventfd};

use crate::Readiness;

struct Shared<T> {
    queue: SegQueue<T>,
    waiting: AtomicBool,
    closed: AtomicBool,
    bell: OwnedFd,
}

/// The sending half, for any thread.
pub struct Address<T>(Arc<Shared<T>>);

/// The receiving half. It may move to another thread until it is first waited on.
pub struct Mailbox<T> {
    shared: Arc<Shared<T>>,
    bell: Option<ThreadBound<Readiness>>,
}

pub fn mailbox<T>() -> io::Result<(Address<T>, Mailbox<T>)> {
    let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    let shared =
        Arc::new(Shared { queue: SegQueue::new(), waiting: false.into(), closed: false.into(), bell });
    Ok((Address(shared.clone()), Mailbox { shared, bell: None }))
}

impl<T> Address<T> {
    /// Never waits. If the mailbox is gone, the message is dropped.
    pub fn send(&self, message: T) {
        self.push(message);
        self.wake();
    }

    /// Queues a message without waking the receiver. Call `wake` after the last of a batch.
    pub fn push(&self, message: T) {
        self.0.queue.push(message);
    }

    pub fn wake(&self) {
        // Pairs with the receiver's fences: it sees the message, or we see its flag.
        fence(Ordering::SeqCst);
        if self.is_closed() {
            while self.0.queue.pop().is_some() {}
        } else if self.0.waiting.load(Ordering::Relaxed) && self.0.waiting.swap(false, Ordering::Relaxed) {
            rustix::io::write(&self.0.bell, &1u64.to_ne_bytes()).expect("an eventfd's counter cannot fill");
        }
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.load(Ordering::Relaxed)
    }
}

impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        Address(self.0.clone())
    }
}

impl<T> Mailbox<T> {
    pub fn try_recv(&self) -> Option<T> {
        self.shared.queue.pop()
    }

    /// Waits for the next message, even if no address is left. Dropping the future loses nothing.
    pub async fn recv(&mut self) -> T {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    pub fn poll_recv(&mut self, cx: &mut Context) -> Poll<T> {
        let shared = &self.shared;
        loop {
            if let Some(message) = shared.queue.pop() {
                return Poll::Ready(message);
            }
            shared.waiting.store(true, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            if shared.queue.is_empty() {
                let watch = || {
                    ThreadBound::new(Readiness::for_reading(&shared.bell).expect("cannot watch an eventfd"))
                };
                ready!(self.bell.get_or_insert_with(watch).get().poll_readable(cx))
                    .expect("cannot poll an eventfd");
                // This only resets the counter, which a spurious wake-up finds at zero already.
                let _ = rustix::io::read(&shared.bell, &mut [0; 8]);
            }
        }
    }
}

impl<T> Drop for Mailbox<T> {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        while self.try_recv().is_some() {}
    }
}

/// A value that may be carried to another thread, but not used or dropped there.
struct ThreadBound<T> {
    value: Option<T>,
    owner: u64,
}

// SAFETY: the value is reached only through `get` and `drop`, which check that they run on its own thread.
unsafe impl<T> Send for ThreadBound<T> {}

fn thread_number() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}

impl<T> ThreadBound<T> {
    fn new(value: T) -> Self {
        ThreadBound { value: Some(value), owner: thread_number() }
    }

    fn get(&mut self) -> &mut T {
        assert_eq!(self.owner, thread_number(), "a mailbox moved to another thread after it was waited on");
        self.value.as_mut().expect("only `drop` takes the value")
    }
}

impl<T> Drop for ThreadBound<T> {
    fn drop(&mut self) {
        if self.owner != thread_number() {
            std::mem::forget(self.value.take());
        }
    }
}
