//! The resource groups on one core: a task queue for each, and how much of the core it has had of late.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use damson_control::message::ResourceGroup;
use damson_reactor::{Task, TaskQueue};

/// The least time over which CPU is averaged.
const WINDOW: Duration = Duration::from_secs(1);

/// A group that has had no query for this long is forgotten: it may have been dropped.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Groups(RefCell<HashMap<u32, Group>>);

struct Group {
    queue: TaskQueue,
    window_start: Instant,
    /// How long its queries have had the core in this window.
    busy: Rc<Cell<Duration>>,
    /// In the window before.
    cpu_percent: f64,
    last_in_use: Instant,
}

impl Groups {
    /// Runs a query on its group's share of the core.
    pub fn spawn(&self, group: ResourceGroup, query: impl Future<Output = ()> + 'static) -> Task<()> {
        let mut groups = self.0.borrow_mut();
        let Group { queue, busy, .. } = groups.entry(group.id).or_insert_with(|| Group {
            queue: TaskQueue::with_shares(group.cpu_shares),
            window_start: Instant::now(),
            busy: Rc::default(),
            cpu_percent: 0.0,
            last_in_use: Instant::now(),
        });
        queue.set_shares(group.cpu_shares);
        queue.spawn(timed(query, busy.clone()))
    }

    /// Also forgets the groups that are idle.
    pub fn cpu_percents(&self, now: Instant) -> Vec<(u32, f64)> {
        let mut groups = self.0.borrow_mut();
        groups.retain(|_, group| {
            // Each running query holds the counter.
            if Rc::strong_count(&group.busy) > 1 || !group.busy.get().is_zero() {
                group.last_in_use = now;
            }
            now - group.last_in_use < IDLE_LIMIT
        });
        let percent = |(id, group): (&u32, &mut Group)| {
            let passed = now - group.window_start;
            if passed >= WINDOW {
                group.cpu_percent = 100.0 * group.busy.take().div_duration_f64(passed);
                group.window_start = now;
            }
            (*id, group.cpu_percent)
        };
        groups.iter_mut().map(percent).collect()
    }
}

async fn timed(query: impl Future<Output = ()>, busy: Rc<Cell<Duration>>) {
    let mut query = pin!(query);
    poll_fn(|cx| {
        let (started, poll) = (Instant::now(), query.as_mut().poll(cx));
        busy.update(|busy| busy + started.elapsed());
        poll
    })
    .await
}

#[cfg(test)]
mod tests {
    use damson_reactor::{Driver, block_on};

    use super::*;

    #[test]
    fn only_a_group_with_no_query_is_forgotten() {
        let test = async {
            let (groups, group) = (Groups::default(), |id| ResourceGroup { id, ..ResourceGroup::default() });
            let _running = groups.spawn(group(1), std::future::pending());
            groups.spawn(group(2), async {}).await;
            let known = |after| groups.cpu_percents(Instant::now() + after).into_iter().map(|(id, _)| id);
            assert_eq!(known(WINDOW).count(), 2);
            assert!(known(WINDOW + IDLE_LIMIT).eq([1]));
        };
        block_on(Driver::Portable, test).unwrap();
    }
}
