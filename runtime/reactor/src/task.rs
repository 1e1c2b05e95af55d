//! Tasks that are cancelled when they are dropped.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::TaskQueue;

thread_local! {
    static PANICKED: std::rc::Rc<Notify> = Default::default();
}

/// A running task. Dropping it cancels the task, whose future is dropped on the core's next turn.
///
/// A panic in a task passes to whoever awaits it, and to `block_on`.
#[must_use = "dropping a task cancels it"]
pub struct Task<T>(Option<JoinHandle<T>>);

impl<T: 'static> Task<T> {
    pub(crate) fn new(future: impl Future<Output = T> + 'static) -> Task<T> {
        Task(Some(tokio::task::spawn_local(future)))
    }

    /// Lets the task run on by itself.
    pub fn detach(mut self) {
        self.0.take();
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<T> {
        let task = self.0.as_mut().expect("only `detach` takes the handle");
        task.poll_unpin(cx).map(|done| done.unwrap_or_else(|error| resume_unwind(error.into_panic())))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

/// Starts a task in the caller's task queue. It first runs once the caller waits.
pub fn spawn_local<T: 'static>(future: impl Future<Output = T> + 'static) -> Task<T> {
    TaskQueue::current().spawn(future)
}

/// Held while a task is polled.
pub(crate) struct PanicAlarm;

impl Drop for PanicAlarm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            PANICKED.with(|panicked| panicked.notify_one());
        }
    }
}

/// Waits until a task of this thread has panicked.
pub(crate) async fn a_panic() {
    PANICKED.with(Clone::clone).notified().await;
}
