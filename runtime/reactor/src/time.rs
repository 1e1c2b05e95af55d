//! Sleeping and deadlines.
//!
//! tokio's timers round up to a millisecond, which is too coarse for the interconnect. So a thread keeps its own
//! ordered deadlines behind one timerfd, which is set only when the first one moves earlier. A timeout that never
//! fires then costs no system call.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use crate::Readiness;

/// Longer waits are cut to this, so that adding them to the time cannot overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 365 * 86_400);

thread_local! {
    static CLOCK: RefCell<Option<Clock>> = const { RefCell::new(None) };
}

struct Clock {
    alarm: OwnedFd,
    alarm_at: Option<Instant>,
    sleepers: BTreeMap<(Instant, u64), Waker>,
    tickets: u64,
}

impl Clock {
    fn wake_by(&mut self, deadline: Instant) {
        if self.alarm_at.is_none_or(|at| deadline < at) {
            // Zero would turn the alarm off.
            let wait = deadline
                .saturating_duration_since(Instant::now())
                .clamp(Duration::from_nanos(1), LONGEST_WAIT);
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: wait.try_into().expect("the wait is bounded"),
            };
            timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &once).expect("the time is valid");
            self.alarm_at = Some(deadline);
        }
    }

    fn take_due(&mut self) -> BTreeMap<(Instant, u64), Waker> {
        // This only resets the descriptor, which is not ready if the alarm has been set again since.
        let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        let later = self.sleepers.split_off(&(Instant::now(), u64::MAX));
        self.alarm_at = None;
        if let Some((deadline, _)) = later.keys().next() {
            self.wake_by(*deadline);
        }
        std::mem::replace(&mut self.sleepers, later)
    }
}

/// Gives this thread its clock, and returns the task that runs it.
pub(crate) fn start_clock() -> io::Result<impl Future<Output = ()>> {
    let alarm = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
    let mut readiness = Readiness::for_reading(&alarm)?;
    CLOCK.set(Some(Clock { alarm, alarm_at: None, sleepers: BTreeMap::new(), tickets: 0 }));
    Ok(async move {
        loop {
            readiness.readable().await.expect("cannot poll a timerfd");
            with_clock(Clock::take_due).into_iter().flatten().for_each(|(_, sleeper)| sleeper.wake());
        }
    })
}

pub(crate) fn stop_clock() {
    drop(CLOCK.take());
}

fn with_clock<T>(work: impl FnOnce(&mut Clock) -> T) -> Option<T> {
    CLOCK.with_borrow_mut(|clock| clock.as_mut().map(work))
}

/// A future that is ready from its deadline on.
pub struct Timer {
    deadline: Instant,
    /// With the deadline, its key among the clock's sleepers.
    ticket: Option<u64>,
}

impl Timer {
    pub fn deadline(&self) -> Instant {
        self.deadline
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        let Timer { deadline, ticket } = self.get_mut();
        if Instant::now() >= *deadline {
            return Poll::Ready(());
        }
        with_clock(|clock| {
            clock.tickets += 1;
            clock.wake_by(*deadline);
            clock.sleepers.insert((*deadline, *ticket.get_or_insert(clock.tickets)), cx.waker().clone())
        })
        .expect("only a thread of the reactor has a clock");
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            with_clock(|clock| clock.sleepers.remove(&(self.deadline, ticket)));
        }
    }
}

pub fn sleep_until(deadline: Instant) -> Timer {
    Timer { deadline, ticket: None }
}

pub fn sleep(duration: Duration) -> Timer {
    sleep_until(Instant::now() + duration.min(LONGEST_WAIT))
}

/// The future's output, or `None` if it takes longer than `limit`.
pub async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut timer) = (pin!(future), sleep(limit));
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => timer.poll_unpin(cx).map(|()| None),
    })
    .await
}
