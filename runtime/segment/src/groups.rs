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

#[derive(Default)]
pub struct Groups(RefCell<HashMap<u32, Group>>);

struct Group {
    queue: TaskQueue,
    window_start: Instant,
    /// How long its queries have had the core in this window.
    busy: Rc<Cell<Duration>>,
    /// In the window before.
    cpu_percent: f64,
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
        });
        queue.set_shares(group.cpu_shares);
        queue.spawn(timed(query, busy.clone()))
    }

    pub fn cpu_percents(&self) -> Vec<(u32, f64)> {
        let now = Instant::now();
        let percent = |(id, group): (&u32, &mut Group)| {
            let passed = now - group.window_start;
            if passed >= WINDOW {
                group.cpu_percent = 100.0 * group.busy.take().div_duration_f64(passed);
                group.window_start = now;
            }
            (*id, group.cpu_percent)
        };
        self.0.borrow_mut().iter_mut().map(percent).collect()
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
