//! Tasks, and how a long one takes turns with the others.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::task::JoinHandle;

use crate::{Driver, task_queue};

/// How long a task runs before `should_yield` asks it to stop.
pub(crate) const TIME_SLICE: Duration = Duration::from_millis(1);

thread_local! {
    /// The portable driver has no timer to interrupt a task, so it reads the clock.
    pub(crate) static TURN_STARTED: Cell<Instant> = Cell::new(Instant::now());
}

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
    /// Lets the task run on by itself.
    pub fn detach(mut self) {
        if let Some(Handle::Glommio(task)) = self.0.take() {
            task.detach();
        }
    }

    pub(crate) fn on_glommio(
        future: impl Future<Output = T> + 'static,
        queue: glommio::TaskQueueHandle,
    ) -> Task<T> {
        // Unlike `glommio::spawn_local`, this does not poll the future before it returns.
        let task = glommio::spawn_local_into(future, queue).expect("task queues are never removed");
        Task(Some(Handle::Glommio(task)))
    }

    pub(crate) fn on_tokio(future: impl Future<Output = T> + 'static) -> Task<T> {
        Task(Some(Handle::Tokio(tokio::task::spawn_local(future))))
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
    match Driver::current() {
        Driver::IoUring => Task::on_glommio(future, glommio::executor().current_task_queue()),
        Driver::Portable => Task::on_tokio(task_queue::charged(task_queue::current_account(), future)),
    }
}

/// Whether this task has had its turn. Cheap enough to ask at every batch.
#[inline]
pub fn should_yield() -> bool {
    match Driver::current() {
        Driver::IoUring => glommio::executor().need_preempt(),
        Driver::Portable => TURN_STARTED.get().elapsed() >= TIME_SLICE,
    }
}

/// Lets other tasks run.
pub async fn yield_now() {
    match Driver::current() {
        Driver::IoUring => glommio::executor().yield_task_queue_now().await,
        Driver::Portable => {
            task_queue::wait_for_turn().await;
            TURN_STARTED.set(Instant::now());
        }
    }
}

pub async fn yield_if_needed() {
    if should_yield() {
        yield_now().await;
    }
}

/// Runs a call that may block on a helper thread. It runs to its end even if the future is dropped.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    let caught = || catch_unwind(AssertUnwindSafe(call));
    let outcome = match Driver::current() {
        Driver::IoUring => glommio::executor().spawn_blocking(caught).await,
        Driver::Portable => {
            tokio::task::spawn_blocking(caught).await.expect("the runtime outlives its tasks")
        }
    };
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}
