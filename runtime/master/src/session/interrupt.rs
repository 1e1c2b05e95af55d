//! What can stop a session's work: a cancel, a timeout, a deadlock, a client that has gone, or a panic.
//!
//! Stopping is dropping the work's future. Only a commit is left to finish.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use damson_reactor::{Timer, sleep};
use damson_types::{Error, Result, SqlState};
use futures::FutureExt;

use super::Session;
use crate::wire::backend::{self, Severity};

#[derive(Default)]
pub struct Interrupts {
    /// Fails the statement.
    pending: RefCell<Option<Error>>,
    /// Ends the session.
    fatal: RefCell<Option<Error>>,
    waker: RefCell<Option<Waker>>,
    pub is_committing: Cell<bool>,
    /// Whether the client was let go during the running commit.
    pub has_hung_up: Cell<bool>,
    pub has_notices: Cell<bool>,
}

impl Interrupts {
    fn listen(&self, cx: &Context) {
        let mut waker = self.waker.borrow_mut();
        if waker.as_ref().is_none_or(|waker| !waker.will_wake(cx.waker())) {
            *waker = Some(cx.waker().clone());
        }
    }

    fn raise(&self, slot: &RefCell<Option<Error>>, error: Error) {
        slot.borrow_mut().get_or_insert(error);
        self.waker.borrow().iter().for_each(Waker::wake_by_ref);
    }
}

impl Session {
    /// Fails the running statement. An idle session takes no notice.
    pub fn interrupt(&self, error: Error) {
        self.interrupts.raise(&self.interrupts.pending, error);
    }

    pub fn cancel(&self) {
        self.interrupt(Error::new(SqlState::QUERY_CANCELED, "canceling statement due to user request"));
    }

    pub fn cancel_with_secret(&self, secret: i32) {
        if secret == self.secret {
            self.cancel();
        }
    }

    pub fn terminate(&self) {
        let error =
            Error::new(SqlState::ADMIN_SHUTDOWN, "terminating connection due to administrator command");
        self.interrupts.raise(&self.interrupts.fatal, error);
    }

    /// Gives the client its last error now, though the session must still see its commit to the end.
    pub fn hang_up(&self, error: Error) {
        if !self.interrupts.has_hung_up.replace(true) {
            backend::report(&mut self.client.output(), Severity::Fatal, &error);
            self.client.hang_up();
            self.interrupts.raise(&self.interrupts.fatal, error);
        }
    }

    pub(super) fn fatal_error(&self) -> Result<()> {
        self.interrupts.fatal.borrow().clone().map_or(Ok(()), Err)
    }

    /// Runs a statement until it ends or is interrupted.
    pub(super) async fn attend<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(damson_control::caught(work));
        let mut deadline = self.settings().statement_timeout.map(sleep);
        let outcome = poll_fn(|cx| match work.poll_unpin(cx) {
            Poll::Ready(outcome) => Poll::Ready(outcome),
            Poll::Pending if self.interrupts.is_committing.get() => Poll::Pending,
            Poll::Pending => self.poll_interrupted(cx, &mut deadline).map(Err),
        });
        outcome.await
    }

    fn poll_interrupted(&self, cx: &mut Context, deadline: &mut Option<Timer>) -> Poll<Error> {
        let interrupts = &self.interrupts;
        interrupts.listen(cx);
        if interrupts.has_notices.get() && self.client.poll_flush(cx).is_ready() {
            interrupts.has_notices.set(false);
        }
        if let Poll::Ready(error) = self.client.poll_gone(cx) {
            interrupts.fatal.borrow_mut().get_or_insert(error);
        }
        if let Some(error) = self.fatal_error().err().or_else(|| interrupts.pending.take()) {
            return Poll::Ready(error);
        }
        let expired = deadline.as_mut().map_or(Poll::Pending, |deadline| deadline.poll_unpin(cx));
        expired.map(|()| Error::new(SqlState::QUERY_CANCELED, "canceling statement due to statement timeout"))
    }

    /// Waits for the client between statements. Any error is fatal.
    pub(super) async fn idle<T>(&self, wait: impl Future<Output = Result<T>>) -> Result<T> {
        let (mut wait, mut deadline) = (std::pin::pin!(wait), self.idle_limit().map(sleep));
        let outcome = poll_fn(|cx| {
            self.fatal_error()?;
            self.interrupts.listen(cx);
            match (wait.poll_unpin(cx), &mut deadline) {
                (Poll::Pending, Some(deadline)) => {
                    deadline.poll_unpin(cx).map(|()| Err(self.idle_too_long()))
                }
                (poll, _) => poll,
            }
        });
        let outcome = outcome.await;
        if !self.activity.borrow().is_active {
            self.interrupts.pending.take();
        }
        outcome
    }

    fn idle_limit(&self) -> Option<Duration> {
        let settings = self.settings();
        if self.transaction_start().is_some() {
            settings.idle_in_transaction_timeout
        } else {
            settings.idle_timeout
        }
    }

    fn idle_too_long(&self) -> Error {
        let (state, name) = match self.transaction_start() {
            Some(_) => (SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT, "idle-in-transaction"),
            None => (SqlState(*b"57P05"), "idle-session"),
        };
        Error::new(state, format!("terminating connection due to {name} timeout"))
    }
}
