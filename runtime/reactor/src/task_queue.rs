//! Groups of tasks that divide a core by shares.
//!
//! glommio does this itself. On tokio each queue has an account of its time divided by its shares, and a task
//! that yields does not resume while a queue with a smaller account is waiting too.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use glommio::{Latency, Shares, SharesManager, TaskQueueHandle};

use crate::task::TURN_STARTED;
use crate::{Driver, Task};

/// The most shares, and those of tasks outside any queue.
const MAX_SHARES: u32 = 1000;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Account>>> = const { RefCell::new(None) };
    static WAITING: RefCell<Vec<Rc<Account>>> = const { RefCell::new(Vec::new()) };
    /// The account of the queue that resumed last. A queue that was idle restarts from here.
    static FLOOR: Cell<u64> = const { Cell::new(0) };
}

/// Lives as long as its core, so make one for each resource group and not for each query.
#[derive(Clone)]
pub struct TaskQueue {
    account: Rc<Account>,
    glommio: Option<TaskQueueHandle>,
}

#[derive(Default)]
pub(crate) struct Account {
    shares: Cell<u32>,
    weighted_nanos: Cell<u64>,
}

impl SharesManager for Account {
    fn shares(&self) -> usize {
        self.shares.get() as usize
    }

    fn adjustment_period(&self) -> Duration {
        Duration::from_millis(100)
    }
}

impl TaskQueue {
    /// Busy queues get CPU in proportion to their `shares`, from 1 to 1,000.
    pub fn new(name: &str, shares: u32) -> TaskQueue {
        let account = Rc::new(Account { shares: shares.clamp(1, MAX_SHARES).into(), ..Account::default() });
        let glommio = (Driver::current() == Driver::IoUring).then(|| {
            glommio::executor().create_task_queue(
                Shares::Dynamic(account.clone()),
                Latency::NotImportant,
                name,
            )
        });
        TaskQueue { account, glommio }
    }

    pub fn set_shares(&self, shares: u32) {
        self.account.shares.set(shares.clamp(1, MAX_SHARES));
    }

    pub fn spawn<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> Task<T> {
        match self.glommio {
            Some(queue) => Task::on_glommio(future, queue),
            None => Task::on_tokio(charged(Some(self.account.clone()), future)),
        }
    }
}

pub(crate) fn current_account() -> Option<Rc<Account>> {
    CURRENT.with_borrow(Clone::clone)
}

/// Starts a turn at each poll of `future`, and charges its length to `account`.
pub(crate) async fn charged<T>(account: Option<Rc<Account>>, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    poll_fn(|cx| {
        let started = Instant::now();
        TURN_STARTED.set(started);
        CURRENT.set(account.clone());
        let poll = future.as_mut().poll(cx);
        if let Some(account) = CURRENT.take() {
            let weighted = started.elapsed().as_nanos() as u64 / u64::from(account.shares.get());
            account.weighted_nanos.update(|nanos| nanos.max(FLOOR.get()) + weighted);
        }
        poll
    })
    .await
}

pub(crate) async fn wait_for_turn() {
    let Some(account) = current_account() else { return tokio::task::yield_now().await };
    let _waiting = Waiting::new(&account);
    loop {
        tokio::task::yield_now().await;
        let mine = account.weighted_nanos.get();
        if WAITING.with_borrow(|all| all.iter().all(|other| other.weighted_nanos.get() >= mine)) {
            return FLOOR.set(mine.max(FLOOR.get()));
        }
    }
}

/// An entry in `WAITING`, which a cancelled task must not leave behind.
struct Waiting<'a>(&'a Rc<Account>);

impl Waiting<'_> {
    fn new(account: &Rc<Account>) -> Waiting<'_> {
        WAITING.with_borrow_mut(|all| all.push(account.clone()));
        Waiting(account)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        WAITING.with_borrow_mut(|all| {
            all.iter().position(|other| Rc::ptr_eq(other, self.0)).map(|at| all.swap_remove(at))
        });
    }
}
