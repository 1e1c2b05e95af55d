//! Messages from any thread to one task. Unlike a channel, it lets a sender wake the receiver once for a batch.
//!
//! The queue is unbounded: each user bounds what it sends, as streams do by credit.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::{Context, Poll};

use crossbeam::queue::SegQueue;
use futures::task::AtomicWaker;

struct Shared<T> {
    queue: SegQueue<T>,
    receiver: AtomicWaker,
    closed: AtomicBool,
}

/// The sending half.
pub struct Address<T>(Arc<Shared<T>>);

/// The receiving half.
pub struct Mailbox<T>(Arc<Shared<T>>);

pub fn mailbox<T>() -> (Address<T>, Mailbox<T>) {
    let shared =
        Arc::new(Shared { queue: SegQueue::new(), receiver: AtomicWaker::new(), closed: false.into() });
    (Address(shared.clone()), Mailbox(shared))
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
        // Pairs with the fence in the mailbox's drop: it sees the message, or we see its flag.
        fence(Ordering::SeqCst);
        if self.is_closed() {
            while self.0.queue.pop().is_some() {}
        } else {
            self.0.receiver.wake();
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
        self.0.queue.pop()
    }

    /// Waits for the next message, even if no address is left. Dropping the future loses nothing.
    pub async fn recv(&mut self) -> T {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    pub fn poll_recv(&mut self, cx: &mut Context) -> Poll<T> {
        let after_registering = || {
            self.0.receiver.register(cx.waker());
            self.try_recv()
        };
        self.try_recv().or_else(after_registering).map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for Mailbox<T> {
    fn drop(&mut self) {
        self.0.closed.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        while self.try_recv().is_some() {}
    }
}
