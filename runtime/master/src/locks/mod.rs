//! PostgreSQL's table and advisory locks. Row locks are on the segments, which report their waits.

mod deadlock;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Instant;

use damson_sql::LockMode;
use damson_types::ids::Oid;
pub use deadlock::{blockers, break_deadlocks, expire_waits};
use foldhash::fast::RandomState;
use tokio::sync::oneshot;

use crate::session::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lockable {
    Relation(Oid),
    /// One `bigint` and a `pair` of integers never name the same lock.
    Advisory {
        database: Oid,
        key: i64,
        pair: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock {
    pub owner: Pid,
    pub target: Lockable,
    pub mode: LockMode,
    /// It outlasts the transaction, and is held as many times as it was taken.
    pub for_session: bool,
}

#[derive(Default)]
pub struct Locks {
    queues: RefCell<HashMap<Lockable, Queue, RandomState>>,
    /// The locks of each session's transaction, in the order in which it took them.
    taken: RefCell<HashMap<Pid, Vec<Lock>, RandomState>>,
    advisory_count: Cell<usize>,
}

#[derive(Default)]
struct Queue {
    held: Vec<Lock>,
    waiting: Vec<Waiter>,
}

struct Waiter {
    lock: Lock,
    since: Instant,
    grant: oneshot::Sender<()>,
}

/// For each mode, weakest first, a bit for each mode that it conflicts with.
const CONFLICTS: [u8; 8] =
    [0b1000_0000, 0b1100_0000, 0b1111_0000, 0b1111_1000, 0b1110_1100, 0b1111_1100, 0b1111_1110, 0b1111_1111];

impl Lock {
    fn is_advisory(&self) -> bool {
        matches!(self.target, Lockable::Advisory { .. })
    }

    fn conflicts_with(&self, other: &Lock) -> bool {
        self.owner != other.owner && CONFLICTS[self.mode as usize] >> other.mode as u8 & 1 == 1
    }
}

impl Queue {
    /// At the end, unless its owner already blocks a waiter: it would then be waiting for itself.
    fn place_for(&self, lock: &Lock) -> usize {
        let is_blocked_by_owner = |waiter: &Waiter| {
            self.held.iter().any(|held| held.owner == lock.owner && held.conflicts_with(&waiter.lock))
        };
        self.waiting.iter().position(is_blocked_by_owner).unwrap_or(self.waiting.len())
    }

    fn holders_against(&self, lock: &Lock) -> impl Iterator<Item = Pid> {
        self.held.iter().filter(|held| held.conflicts_with(lock)).map(|held| held.owner)
    }

    fn waiters_against(&self, lock: &Lock, place: usize) -> impl Iterator<Item = Pid> {
        self.waiting[..place]
            .iter()
            .filter(|ahead| ahead.lock.conflicts_with(lock))
            .map(|ahead| ahead.lock.owner)
    }

    fn admits(&self, lock: &Lock, place: usize) -> bool {
        self.holders_against(lock).chain(self.waiters_against(lock, place)).next().is_none()
    }
}

impl Locks {
    /// `Some(true)` if it was taken now, `Some(false)` if it was already held, `None` if that means waiting.
    pub fn try_acquire(&self, lock: Lock) -> Option<bool> {
        let mut queues = self.queues.borrow_mut();
        let queue = queues.entry(lock.target).or_default();
        if !lock.for_session && queue.held.contains(&lock) {
            return Some(false);
        }
        queue.admits(&lock, queue.place_for(&lock)).then(|| self.grant(queue, lock))?;
        Some(true)
    }

    /// Dropping the future leaves the queue.
    pub async fn acquire(&self, lock: Lock) {
        struct Leave<'a>(&'a Locks, Lock);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.change(self.1.target, |queue| queue.waiting.retain(|waiter| waiter.lock != self.1));
            }
        }
        if self.try_acquire(lock).is_none() {
            let ((grant, granted), _leave) = (oneshot::channel(), Leave(self, lock));
            self.change(lock.target, |queue| {
                queue.waiting.insert(queue.place_for(&lock), Waiter { lock, since: Instant::now(), grant });
            });
            let _ = granted.await;
        }
    }

    /// How many locks the owner's transaction has, for `release_from`.
    pub fn count(&self, owner: Pid) -> usize {
        self.taken.borrow().get(&owner).map_or(0, Vec::len)
    }

    /// Releases all but the first `count` locks of the owner's transaction.
    pub fn release_from(&self, owner: Pid, count: usize) {
        let next = || self.taken.borrow_mut().get_mut(&owner).filter(|taken| taken.len() > count)?.pop();
        while let Some(lock) = next() {
            self.release(lock);
        }
    }

    /// Returns whether it was held.
    pub fn release(&self, lock: Lock) -> bool {
        let was_held = self.change(lock.target, |queue| {
            queue
                .held
                .iter()
                .position(|held| *held == lock)
                .map(|place| queue.held.swap_remove(place))
                .is_some()
        });
        self.advisory_count.update(|count| count - usize::from(was_held && lock.is_advisory()));
        was_held
    }

    /// How many advisory locks all sessions hold.
    pub fn advisory_count(&self) -> usize {
        self.advisory_count.get()
    }

    pub fn has_session_locks(&self, owner: Pid) -> bool {
        self.queues
            .borrow()
            .values()
            .flat_map(|queue| &queue.held)
            .any(|lock| lock.for_session && lock.owner == owner)
    }

    pub fn release_session_locks(&self, owner: Pid) {
        for (lock, _) in self.list().into_iter().filter(|(lock, _)| lock.owner == owner && lock.for_session) {
            self.release(lock);
        }
    }

    pub fn forget(&self, owner: Pid) {
        self.release_from(owner, 0);
        self.release_session_locks(owner);
        self.taken.borrow_mut().remove(&owner);
    }

    /// Every lock and, for one that is not granted yet, since when it has been awaited.
    pub fn list(&self) -> Vec<(Lock, Option<Instant>)> {
        let queues = self.queues.borrow();
        let held = queues.values().flat_map(|queue| &queue.held).map(|&lock| (lock, None));
        let waiting =
            queues.values().flat_map(|queue| &queue.waiting).map(|waiter| (waiter.lock, Some(waiter.since)));
        held.chain(waiting).collect()
    }

    /// Changes a queue, then grants what can be granted.
    fn change<T>(&self, target: Lockable, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queues = self.queues.borrow_mut();
        let queue = queues.entry(target).or_default();
        let (result, mut place) = (change(queue), 0);
        while let Some(waiter) = queue.waiting.get(place) {
            if queue.admits(&waiter.lock, place) {
                let waiter = queue.waiting.remove(place);
                self.grant(queue, waiter.lock);
                let _ = waiter.grant.send(());
            } else {
                place += 1;
            }
        }
        if queue.held.is_empty() && queue.waiting.is_empty() {
            queues.remove(&target);
        }
        result
    }

    fn grant(&self, queue: &mut Queue, lock: Lock) {
        queue.held.push(lock);
        self.advisory_count.update(|count| count + usize::from(lock.is_advisory()));
        if !lock.for_session {
            self.taken.borrow_mut().entry(lock.owner).or_default().push(lock);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn lock(owner: Pid, mode: LockMode) -> Lock {
        Lock { owner, target: Lockable::Relation(Oid(1)), mode, for_session: false }
    }

    #[test]
    fn conflicts_are_symmetric() {
        for (a, b) in (0..8).flat_map(|a| (0..8).map(move |b| (a, b))) {
            assert_eq!(CONFLICTS[a] >> b & 1, CONFLICTS[b] >> a & 1, "{a} {b}");
        }
    }

    #[test]
    fn newcomers_queue_behind_a_waiter_but_its_blocker_does_not() {
        let locks = Locks::default();
        assert_eq!(locks.try_acquire(lock(1, LockMode::AccessShare)), Some(true));
        let mut exclusive = Box::pin(locks.acquire(lock(2, LockMode::AccessExclusive)));
        assert_eq!(exclusive.as_mut().now_or_never(), None);
        assert_eq!(locks.try_acquire(lock(3, LockMode::AccessShare)), None);
        assert_eq!(locks.try_acquire(lock(1, LockMode::RowExclusive)), Some(true));
        locks.release_from(1, 1);
        assert_eq!(exclusive.as_mut().now_or_never(), None);
        locks.release_from(1, 0);
        assert_eq!(exclusive.now_or_never(), Some(()));
        locks.forget(2);
        assert!(locks.queues.borrow().is_empty());
    }

    #[test]
    fn a_waiter_that_gives_up_lets_the_next_one_in() {
        let locks = Locks::default();
        locks.try_acquire(lock(1, LockMode::AccessShare));
        let mut exclusive = Box::pin(locks.acquire(lock(2, LockMode::AccessExclusive)));
        let mut shared = Box::pin(locks.acquire(lock(3, LockMode::AccessShare)));
        assert_eq!((exclusive.as_mut().now_or_never(), shared.as_mut().now_or_never()), (None, None));
        drop(exclusive);
        assert_eq!(shared.now_or_never(), Some(()));
    }
}
