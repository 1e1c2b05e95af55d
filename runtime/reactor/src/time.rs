//! Sleeping and deadlines. Both drivers round up to about a millisecond.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;

use crate::Driver;

/// A future that is ready from its deadline on.
pub struct Timer {
    deadline: Instant,
    armed: Option<Armed>,
}

enum Armed {
    /// glommio's timer registers anew at each poll, so it is polled once for each waker.
    Glommio {
        _timer: glommio::timer::Timer,
        waker: Waker,
    },
    Tokio(Pin<Box<tokio::time::Sleep>>),
}

impl Timer {
    pub fn deadline(&self) -> Instant {
        self.deadline
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        let Some(left) = self.deadline.checked_duration_since(Instant::now()) else { return Poll::Ready(()) };
        match (&mut self.armed, Driver::current()) {
            (Some(Armed::Tokio(sleep)), _) => sleep.poll_unpin(cx),
            // Near the deadline this may be the timer's own wake-up, come early.
            (Some(Armed::Glommio { waker, .. }), _)
                if waker.will_wake(cx.waker()) && left > EARLIEST_WAKE =>
            {
                Poll::Pending
            }
            (_, Driver::IoUring) => {
                let mut timer = glommio::timer::Timer::new(left);
                let poll = timer.poll_unpin(cx).map(drop);
                self.armed = Some(Armed::Glommio { _timer: timer, waker: cx.waker().clone() });
                poll
            }
            (_, Driver::Portable) => {
                self.armed = Some(Armed::Tokio(Box::pin(tokio::time::sleep_until(self.deadline.into()))));
                self.poll(cx)
            }
        }
    }
}

/// One tick of glommio's timing wheel.
const EARLIEST_WAKE: Duration = Duration::from_millis(1);

pub fn sleep_until(deadline: Instant) -> Timer {
    Timer { deadline, armed: None }
}

pub fn sleep(duration: Duration) -> Timer {
    sleep_until(Instant::now() + duration)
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
