//! How long tasks take turns on a core, and how queues of them divide it by shares.
//!
//! A task that yields joins a line. Each time the core has looked at its descriptors and run whatever they woke,
//! one task leaves the line: the first of the queue that has had the least time for its shares. So a short task
//! waits for at most one time slice, however many long ones there are.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::Task;
use crate::task::PanicAlarm;

/// How long a core runs before `should_yield` asks it to look up.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// How much of the time that a queue left unused it may make up for. Queries often wait a moment for other cores.
const CREDIT: Duration = Duration::from_millis(200);

/// The most shares, and those of tasks outside any queue.
const MAX_SHARES: u32 = 1000;

thread_local! {
    static TURN_ENDS: Cell<Instant> = Cell::new(Instant::now());
    static RUNNING: RefCell<Option<TaskQueue>> = const { RefCell::new(None) };
    static LINE: RefCell<Line> = RefCell::default();
}

#[derive(Default)]
struct Line {
    waiting: Vec<Rc<Place>>,
    usher: Option<Waker>,
    /// The usage of the queue that was let in last. A queue that has been idle restarts `CREDIT` behind it.
    floor: u64,
}

struct Place {
    queue: TaskQueue,
    /// Taken when its turn comes.
    waker: RefCell<Option<Waker>>,
}

/// A group of tasks, with the tasks that they spawn.
#[derive(Clone)]
pub struct TaskQueue(Rc<Account>);

struct Account {
    shares: Cell<u32>,
    /// Nanoseconds of CPU, divided by the shares.
    usage: Cell<u64>,
}

impl TaskQueue {
    /// Busy queues get CPU in proportion to their `shares`, from 1 to 1,000.
    pub fn with_shares(shares: u32) -> TaskQueue {
        TaskQueue(Rc::new(Account { shares: shares.clamp(1, MAX_SHARES).into(), usage: 0.into() }))
    }

    pub fn set_shares(&self, shares: u32) {
        self.0.shares.set(shares.clamp(1, MAX_SHARES));
    }

    pub fn spawn<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> Task<T> {
        Task::new(self.clone().charge_for(future))
    }

    /// That of the running task.
    pub(crate) fn current() -> TaskQueue {
        RUNNING.with_borrow(Clone::clone).unwrap_or_else(|| TaskQueue::with_shares(MAX_SHARES))
    }

    fn usage(&self) -> u64 {
        self.0.usage.get()
    }

    fn weigh(&self, time: Duration) -> u64 {
        time.as_nanos() as u64 / u64::from(self.0.shares.get())
    }

    async fn charge_for<T>(self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let started = Instant::now();
            self.begin(started);
            let _alarm = PanicAlarm;
            let poll = future.as_mut().poll(cx);
            RUNNING.take();
            self.0.usage.update(|usage| usage + self.weigh(started.elapsed()));
            poll
        })
        .await
    }

    fn begin(&self, now: Instant) {
        RUNNING.set(Some(self.clone()));
        let is_ahead = LINE.with_borrow(|line| {
            self.0.usage.update(|usage| usage.max(line.floor.saturating_sub(self.weigh(CREDIT))));
            line.waiting.iter().any(|other| other.queue.usage() + self.weigh(4 * TIME_SLICE) < self.usage())
        });
        if is_ahead {
            // A task that often waits for something else would otherwise never stand in line.
            TURN_ENDS.set(now);
        }
    }
}

/// The core has just looked at its descriptors.
pub(crate) fn start_turn() {
    TURN_ENDS.set(Instant::now() + TIME_SLICE);
}

/// Whether this task has had its turn. It costs one reading of the clock.
#[inline]
pub fn should_yield() -> bool {
    Instant::now() >= TURN_ENDS.get()
}

pub async fn yield_if_needed() {
    if should_yield() {
        yield_now().await;
    }
}

/// Lets the core look at its descriptors and timers, and other tasks run.
pub async fn yield_now() {
    stand_in_line(TaskQueue::current()).await;
    start_turn();
}

async fn stand_in_line(queue: TaskQueue) {
    let place = Rc::new(Place { queue, waker: Some(Waker::noop().clone()).into() });
    let usher = LINE.with_borrow_mut(|line| {
        line.waiting.push(place.clone());
        line.usher.take()
    });
    usher.into_iter().for_each(Waker::wake);
    poll_fn(|cx| {
        place.waker.borrow_mut().as_mut().map_or(Poll::Ready(()), |waker| {
            waker.clone_from(cx.waker());
            Poll::Pending
        })
    })
    .await;
}

/// Runs `main`, in a queue of its own, beside the task that lets others out of the line.
pub(crate) async fn with_turns<T>(main: impl Future<Output = T>) -> T {
    let _usher = Task::new(usher());
    let output = TaskQueue::with_shares(MAX_SHARES).charge_for(main).await;
    drop(LINE.take());
    output
}

async fn usher() {
    loop {
        poll_fn(|cx| {
            LINE.with_borrow_mut(|line| {
                line.usher = line.waiting.is_empty().then(|| cx.waker().clone());
                if line.waiting.is_empty() { Poll::Pending } else { Poll::Ready(()) }
            })
        })
        .await;
        // tokio looks at its descriptors before it returns from this. What they wake has a turn of its own.
        start_turn();
        tokio::task::yield_now().await;
        LINE.with_borrow_mut(Line::let_one_in).into_iter().for_each(Waker::wake);
    }
}

impl Line {
    fn let_one_in(&mut self) -> Option<Waker> {
        // A place that only the line holds was that of a cancelled task.
        self.waiting.retain(|place| Rc::strong_count(place) > 1);
        let first = (0..self.waiting.len()).min_by_key(|&position| self.waiting[position].queue.usage())?;
        let place = self.waiting.remove(first);
        self.floor = self.floor.max(place.queue.usage());
        place.waker.take()
    }
}
