//! Runs tasks one poll at a time, in an order drawn from a seed.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures::future::LocalBoxFuture;

use super::Dice;

/// Dropping it drops its tasks wherever they wait, as the death of a process does.
pub struct Scheduler {
    dice: Dice,
    tasks: RefCell<Vec<Task>>,
}

struct Task {
    future: LocalBoxFuture<'static, ()>,
    is_woken: Arc<Flag>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Flag>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Scheduler {
    pub fn new(dice: Dice) -> Scheduler {
        Scheduler { dice, tasks: RefCell::default() }
    }

    /// The result appears in the cell when the task ends.
    pub fn spawn<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> Rc<RefCell<Option<T>>> {
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        let future = Box::pin(async move { drop(slot.replace(Some(future.await))) });
        self.tasks.borrow_mut().push(Task { future, is_woken: Arc::new(Flag(AtomicBool::new(true))) });
        result
    }

    /// Polls one task, and returns whether any was ready.
    pub fn step(&self) -> bool {
        let mut tasks = self.tasks.borrow_mut();
        let (count, first) = (tasks.len(), self.dice.below(tasks.len().max(1)));
        let is_ready = |&place: &usize| tasks[place].is_woken.0.swap(false, Ordering::Relaxed);
        let Some(place) = (first..count).chain(0..first).find(is_ready) else { return false };
        let mut task = tasks.swap_remove(place);
        drop(tasks);
        let waker = Waker::from(task.is_woken.clone());
        if task.future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            self.tasks.borrow_mut().push(task);
        }
        true
    }

    /// Runs the tasks beside `future` until it ends. Panics if all are waiting.
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, is_woken) = (std::pin::pin!(future), Arc::new(Flag(AtomicBool::new(true))));
        let waker = Waker::from(is_woken.clone());
        loop {
            if is_woken.0.swap(false, Ordering::Relaxed)
                && let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return result;
            }
            assert!(self.step() || is_woken.0.load(Ordering::Relaxed), "every task is waiting");
        }
    }
}

/// Lets another task, or a crash, come first.
pub async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
