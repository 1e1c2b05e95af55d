//! A disk and a scheduler that misbehave from a seed, for the tests of the engine and of the commit protocol.

mod disk;
mod scheduler;

use std::cell::Cell;
use std::rc::Rc;

pub use self::disk::SimulatedDisk;
pub use self::scheduler::{Scheduler, yield_now};
use crate::columns::mix;

/// Clones draw from one sequence.
#[derive(Clone)]
pub struct Dice(Rc<Cell<u64>>);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(Rc::new(Cell::new(mix(seed))))
    }

    pub fn word(&self) -> u64 {
        mix(self.0.replace(self.0.get().wrapping_add(1)))
    }

    pub fn below(&self, limit: usize) -> usize {
        (self.word() % limit as u64) as usize
    }

    pub fn one_in(&self, times: usize) -> bool {
        self.below(times) == 0
    }
}
