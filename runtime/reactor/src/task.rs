//! Tasks on either driver.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use tokio::task::JoinHandle;

use crate::{Driver, TaskQueue};

/// A running task. Dropping it cancels the task, whose future is dropped on the core's next turn.
///
/// A panic in a task is not caught, and ends a glommio core.
#[must_use = "dropping a task cancels it"]
pub struct Task<T>(Option<Handle<T>>);

enum Handle<T> {
    Glommio(glommio::Task<T>),
    Tokio(JoinHandle<T>),
}

impl<T: 'static> Task<T> {
    pub(crate) fn new(future: impl Future<Output = T> + 'static) -> Task<T> {
        Task(Some(match Driver::current() {
            // Unlike `glommio::spawn_local`, this does not poll the future before it returns.
            Driver::IoUring => Handle::Glommio(
                glommio::spawn_local_into(future, Default::default()).expect("the default queue exists"),
            ),
            Driver::Portable => Handle::Tokio(tokio::task::spawn_local(future)),
        }))
    }

    /// Lets the task run on by itself.
    pub fn detach(mut self) {
        if let Some(Handle::Glommio(task)) = self.0.take() {
            task.detach();
        }
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<T> {
        match self.0.as_mut().expect("only `detach` takes the handle") {
            Handle::Glommio(task) => task.poll_unpin(cx),
            Handle::Tokio(task) => {
                task.poll_unpin(cx).map(|done| done.unwrap_or_else(|e| resume_unwind(e.into_panic())))
            }
        }
    }
}

impl<T> Unpin for Task<T> {}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Some(Handle::Tokio(task)) = &self.0 {
            task.abort();
        }
    }
}

/// Starts a task in the caller's task queue. It first runs once the caller waits.
pub fn spawn_local<T: 'static>(future: impl Future<Output = T> + 'static) -> Task<T> {
    TaskQueue::current().spawn(future)
}
