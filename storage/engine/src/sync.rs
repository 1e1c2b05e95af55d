//! Waiting and counting among the tasks of one thread.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

#[derive(Default)]
pub struct Signal(RefCell<Vec<Waker>>);

impl Signal {
    pub fn notify(&self) {
        self.0.take().into_iter().for_each(Waker::wake);
    }

    /// Tests `done` now, and after each `notify`.
    pub async fn until(&self, done: impl Fn() -> bool) {
        poll_fn(|context| {
            if done() {
                return Poll::Ready(());
            }
            let mut waiting = self.0.borrow_mut();
            if !waiting.last().is_some_and(|last| last.will_wake(context.waker())) {
                waiting.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }
}

#[derive(Default)]
pub struct Lock {
    held: Cell<bool>,
    released: Signal,
}

impl Lock {
    pub async fn acquire(&self) -> OnDrop<impl FnMut()> {
        self.released.until(|| !self.held.get()).await;
        self.held.set(true);
        OnDrop(|| {
            self.held.set(false);
            self.released.notify();
        })
    }
}

/// Cleans up however a future ends.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// A total of bytes in memory.
#[derive(Clone, Default)]
pub struct Meter(Rc<Cell<usize>>);

impl Meter {
    pub fn bytes(&self) -> usize {
        self.0.get()
    }

    pub fn charges(&self) -> usize {
        Rc::strong_count(&self.0) - 1
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        let charge = Charge { meter: self.clone(), bytes: Cell::new(0) };
        charge.set(bytes);
        charge
    }
}

/// One part of a `Meter`'s total, until it is dropped.
pub struct Charge {
    meter: Meter,
    bytes: Cell<usize>,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    pub fn set(&self, bytes: usize) {
        self.meter.0.set(self.meter.bytes() - self.bytes.replace(bytes) + bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
