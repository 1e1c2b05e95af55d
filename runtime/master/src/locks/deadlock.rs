//! One graph of who waits for whom, over table locks and the row waits of all segments.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use damson_types::{Error, SqlState};

use super::{Lockable, Locks};
use crate::Master;
use crate::session::{Pid, Session};

/// A younger wait may already be over, with the news still on its way.
const SETTLED_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Edge {
    waiter: Pid,
    blocker: Pid,
    since: Instant,
    /// Set if the blocker is only ahead in this queue, and holds nothing.
    queue: Option<Lockable>,
}

/// The sessions that `waiter` waits for.
pub fn blockers(master: &Master, waiter: Pid) -> Vec<Pid> {
    let mut blockers: Vec<_> =
        edges(master).iter().filter(|edge| edge.waiter == waiter).map(|edge| edge.blocker).collect();
    blockers.sort_unstable();
    blockers.dedup();
    blockers
}

/// Enforces `lock_timeout`, on waits for tables and rows alike.
pub fn expire_waits(master: &Master) {
    for Edge { waiter, since, .. } in edges(master) {
        let has_expired = |session: &Rc<Session>| {
            session.settings().lock_timeout.is_some_and(|limit| since.elapsed() >= limit)
        };
        if let Some(session) = master.session(waiter).filter(has_expired) {
            session.interrupt(Error::new(
                SqlState::LOCK_NOT_AVAILABLE,
                "canceling statement due to lock timeout",
            ));
        }
    }
}

/// Breaks each cycle: by reordering a queue if that is enough, or else by failing the wait that closed it.
pub fn break_deadlocks(master: &Master) {
    let mut edges = edges(master);
    edges.retain(|edge| edge.since.elapsed() >= SETTLED_AFTER);
    loop {
        let hard: Vec<_> = edges.iter().filter(|edge| edge.queue.is_none()).copied().collect();
        let Some(cycle) = find_cycle(&hard) else { break };
        let victim = cycle.iter().max_by_key(|edge| edge.since).expect("a cycle has edges").waiter;
        let lines: Vec<_> = cycle
            .iter()
            .map(|edge| format!("Process {} waits for process {}.", edge.waiter, edge.blocker))
            .collect();
        let error = Error::new(SqlState::DEADLOCK_DETECTED, "deadlock detected").detail(lines.join("\n"));
        master.session(victim).inspect(|session| session.interrupt(error));
        edges.retain(|edge| edge.waiter != victim);
    }
    let cycle = find_cycle(&edges).unwrap_or_default();
    if let Some((waiter, target)) = cycle.iter().find_map(|edge| Some((edge.waiter, edge.queue?))) {
        master.locks.change(target, |queue| queue.waiting.sort_by_key(|other| other.lock.owner != waiter));
    }
}

fn edges(master: &Master) -> Vec<Edge> {
    let (mut edges, row_waits) = (table_edges(&master.locks), master.cluster.row_waits());
    if !row_waits.is_empty() {
        let owners: HashMap<_, _> =
            master.sessions().iter().map(|session| (session.transaction_id(), session.pid)).collect();
        edges.extend(row_waits.iter().filter_map(|wait| {
            Some(Edge {
                waiter: wait.waiter,
                blocker: *owners.get(&wait.holder)?,
                since: wait.since,
                queue: None,
            })
        }));
    }
    edges
}

fn table_edges(locks: &Locks) -> Vec<Edge> {
    let mut edges = vec![];
    for (&target, queue) in locks.queues.borrow().iter() {
        for (place, waiter) in queue.waiting.iter().enumerate() {
            let edge =
                |blocker, queue| Edge { waiter: waiter.lock.owner, blocker, since: waiter.since, queue };
            edges.extend(queue.holders_against(&waiter.lock).map(|blocker| edge(blocker, None)));
            edges.extend(
                queue.waiters_against(&waiter.lock, place).map(|blocker| edge(blocker, Some(target))),
            );
        }
    }
    edges
}

/// A depth-first search, which uses up each edge once.
fn find_cycle(edges: &[Edge]) -> Option<Vec<Edge>> {
    let mut unused: HashMap<Pid, Vec<Edge>> = HashMap::new();
    edges.iter().for_each(|edge| unused.entry(edge.waiter).or_default().push(*edge));
    for start in edges.iter().map(|edge| edge.waiter) {
        let mut path: Vec<Edge> = vec![];
        loop {
            let here = path.last().map_or(start, |edge| edge.blocker);
            match unused.get_mut(&here).and_then(Vec::pop) {
                Some(edge) => {
                    path.push(edge);
                    if let Some(first) = path.iter().position(|earlier| earlier.waiter == edge.blocker) {
                        return Some(path.split_off(first));
                    }
                }
                None if path.pop().is_none() => break,
                None => {}
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(waits: &[(Pid, Pid)]) -> Option<Vec<Pid>> {
        let edge = |&(waiter, blocker)| Edge { waiter, blocker, since: Instant::now(), queue: None };
        let cycle = find_cycle(&waits.iter().map(edge).collect::<Vec<_>>())?;
        Some(cycle.iter().map(|edge| edge.waiter).collect())
    }

    #[test]
    fn finds_the_cycle_without_those_that_only_wait_for_it() {
        assert_eq!(members(&[(9, 1), (1, 2), (2, 3), (2, 7), (3, 1)]), Some(vec![1, 2, 3]));
        assert_eq!(members(&[(1, 2), (1, 3), (2, 4), (3, 4)]), None);
    }
}
