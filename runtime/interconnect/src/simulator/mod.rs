//! Runs the real protocol and streams over a simulated network, in simulated time, from a seed.
//!
//! Every message is checked for its place and its content. A stream may end in an error only in a scenario with
//! an outage longer than the links' patience, and none may hang.

mod machine;
mod scenario;
#[cfg(test)]
mod tests;
mod wire;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use crate::Stats;
use machine::Machine;
pub use scenario::{Faults, Gathering, Scenario};
use wire::Wire;

/// A run that is not over after this much simulated time has hung.
const TIME_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// Simulated, until the last reader was done.
    pub elapsed: Duration,
    pub bytes_read: u64,
    pub readers_failed: usize,
    /// The most that any endpoint held for streams and links at one time, sampled.
    pub peak_held_bytes: u64,
    pub stats: Stats,
}

enum Happening {
    Arrival { from: std::net::SocketAddr, packet: Vec<u8> },
    Alarm,
}

/// What is going to happen to which machine, in order of time and then of scheduling.
#[derive(Default)]
struct Agenda {
    order: BinaryHeap<Reverse<(Instant, u64, usize)>>,
    slots: Vec<Option<(usize, Happening)>>,
    free: Vec<usize>,
    scheduled: u64,
}

impl Agenda {
    fn add(&mut self, at: Instant, machine: usize, happening: Happening) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some((machine, happening));
        self.scheduled += 1;
        self.order.push(Reverse((at, self.scheduled, slot)));
    }

    fn next(&mut self) -> (Instant, usize, Happening) {
        let Reverse((at, _, slot)) = self.order.pop().expect("every machine has a tick ahead");
        let (machine, happening) = self.slots[slot].take().expect("a slot is used once");
        self.free.push(slot);
        (at, machine, happening)
    }
}

/// The error says which promise was broken.
pub fn run(scenario: &Scenario) -> Result<Outcome, String> {
    let start = Instant::now();
    let (mut agenda, mut wire) = (Agenda::default(), Wire::new(scenario, start));
    let mut machines = Machine::all(scenario, start);
    (0..machines.len()).for_each(|machine| agenda.add(start, machine, Happening::Alarm));
    let mut outcome = Outcome::default();
    let mut busy = machines.iter().filter(|machine| !machine.is_done()).count();
    while busy > 0 {
        let (now, number, happening) = agenda.next();
        if now - start > TIME_LIMIT {
            return Err(format!("seed {}: {busy} endpoints hang", scenario.seed));
        }
        let machine = &mut machines[number];
        busy -= usize::from(!machine.is_done());
        machine
            .step(happening, now, &mut wire, &mut agenda)
            .map_err(|fault| format!("seed {}: {fault}", scenario.seed))?;
        busy += usize::from(!machine.is_done());
        outcome.elapsed = now - start;
    }
    machines.iter_mut().for_each(|machine| machine.add_to(&mut outcome));
    Ok(outcome)
}
