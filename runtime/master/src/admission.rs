//! The two queues in which work waits for its turn. Neither can be part of a deadlock.
//!
//! A transaction takes a slot of its resource group before it has any lock, and keeps it to its end. A plan that
//! needs much memory takes a turn that it gives up as soon as it waits for anything but the segments.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use damson_plan::sliced::{Gang, Operator, Plan};
use damson_types::ids::Oid;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::Master;

/// The least memory on a segment that is worth giving to a large plan. With less it would mostly spill.
const BYTES_PER_TURN: u64 = 32 << 20;
const TURNS: std::ops::RangeInclusive<u64> = 4..=64;

/// An operator that holds fewer rows than this, on one segment, needs no turn.
const LARGE_ROWS: f64 = 50_000.0;

#[derive(Default)]
pub struct Admission {
    groups: RefCell<HashMap<Oid, Rc<RefCell<Group>>>>,
    turns: OnceCell<Arc<Semaphore>>,
}

/// What a resource group's transactions are doing, and have done since the master started.
#[derive(Clone, Copy, Default)]
pub struct GroupUsage {
    pub running: u32,
    pub queueing: u32,
    pub queued: u64,
    pub executed: u64,
    pub queue_time: Duration,
}

#[derive(Default)]
struct Group {
    concurrency: u32,
    usage: GroupUsage,
    queue: VecDeque<oneshot::Sender<Slot>>,
}

/// Dropping it lets the next transaction in.
pub struct Slot(Rc<RefCell<Group>>);

impl Admission {
    pub async fn enter_group(&self, oid: Oid, concurrency: u32) -> Option<Slot> {
        let group = self.groups.borrow_mut().entry(oid).or_default().clone();
        let ((grant, mut granted), since) = (oneshot::channel(), Instant::now());
        group.borrow_mut().concurrency = concurrency;
        group.borrow_mut().queue.push_back(grant);
        admit(&group);
        if let Ok(slot) = granted.try_recv() {
            return Some(slot);
        }
        group.borrow_mut().usage.queued += 1;
        let slot = granted.await.ok();
        group.borrow_mut().usage.queue_time += since.elapsed();
        slot
    }

    /// After `ALTER RESOURCE GROUP`, so that waiters need not wait for the next to come or go.
    pub fn set_concurrency(&self, oid: Oid, concurrency: u32) {
        if let Some(group) = self.groups.borrow().get(&oid) {
            group.borrow_mut().concurrency = concurrency;
            admit(group);
        }
    }

    /// After `DROP RESOURCE GROUP`. Those who are in it, or in its queue, go on.
    pub fn forget(&self, oid: Oid) {
        self.groups.borrow_mut().remove(&oid);
    }

    pub fn usage(&self, oid: Oid) -> GroupUsage {
        self.groups.borrow().get(&oid).map_or_else(GroupUsage::default, |group| {
            let group = group.borrow();
            GroupUsage {
                queueing: group.queue.iter().filter(|waiter| !waiter.is_closed()).count() as u32,
                ..group.usage
            }
        })
    }
}

fn admit(shared: &Rc<RefCell<Group>>) {
    let mut group = shared.borrow_mut();
    group.queue.retain(|waiter| !waiter.is_closed());
    while group.usage.running < group.concurrency
        && let Some(waiter) = group.queue.pop_front()
    {
        group.usage.running += 1;
        group.usage.executed += 1;
        assert!(waiter.send(Slot(shared.clone())).is_ok(), "the waiter was there a moment ago");
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.borrow_mut().usage.running -= 1;
        admit(&self.0);
    }
}

pub fn needs_turn(plan: &Plan) -> bool {
    let mut nodes =
        plan.slices.iter().filter(|slice| slice.gang != Gang::Master).flat_map(|slice| slice.root.walk());
    nodes.any(|node| match &node.operator {
        Operator::Join(_) => node.inputs[1].estimated_rows >= LARGE_ROWS,
        Operator::Aggregate(_) | Operator::Sort { limit: None, .. } | Operator::Window(_) => {
            node.estimated_rows >= LARGE_ROWS
        }
        _ => false,
    })
}

impl Master {
    /// The number of turns is fixed once the segments have said how much memory they have.
    pub async fn memory_turn(&self) -> Option<OwnedSemaphorePermit> {
        if self.admission.turns.get().is_none() {
            let limits =
                self.monitor.replicas().into_iter().map(|(_, status)| status.usage.memory_limit_bytes);
            let turns = (limits.filter(|&bytes| bytes > 0).min()? / BYTES_PER_TURN)
                .clamp(*TURNS.start(), *TURNS.end());
            self.admission.turns.get_or_init(|| Arc::new(Semaphore::new(turns as usize)));
        }
        self.admission.turns.get()?.clone().acquire_owned().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_slot_passes_to_the_first_waiter_that_is_still_there() {
        let admission = Admission::default();
        let enter = || Box::pin(admission.enter_group(Oid(1), 1));
        let first = enter().now_or_never().unwrap();
        let mut waiters = vec![enter(), enter(), enter()];
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        drop((waiters.remove(0), first));
        assert!(waiters[1].as_mut().now_or_never().is_none());
        // The second leaves without having taken up its slot.
        drop(waiters.remove(0));
        assert!(waiters.remove(0).now_or_never().is_some());
        assert_eq!(admission.usage(Oid(1)).running, 0);
    }
}
