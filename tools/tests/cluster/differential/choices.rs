//! The random choices behind a generated case, kept so that the case can be made smaller.
//!
//! Zero is always the simplest choice. Choices nest as the SQL does, so any part can be made its simplest.

use std::ops::Range;

pub struct Choices {
    /// SplitMix64, which unlike a library's generator gives the same cases in every release.
    state: u64,
    replayed: Option<std::vec::IntoIter<u32>>,
    made: Vec<u32>,
    parts: Vec<Range<usize>>,
    in_simplest_part: bool,
}

impl Choices {
    pub fn seeded(seed: u64) -> Choices {
        Choices { state: seed, replayed: None, made: vec![], parts: vec![], in_simplest_part: false }
    }

    fn replaying(made: Vec<u32>) -> Choices {
        Choices { replayed: Some(made.into_iter()), ..Choices::seeded(0) }
    }

    fn random(&mut self) -> u32 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) >> 32) as u32
    }

    pub fn below(&mut self, count: usize) -> usize {
        if self.in_simplest_part {
            return 0;
        }
        let drawn = match &mut self.replayed {
            Some(replayed) => replayed.next().unwrap_or(0),
            None => self.random(),
        };
        self.made.push(drawn % count as u32);
        drawn as usize % count
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// Starts a part. Pass the result to `close`.
    pub fn open(&mut self) -> (usize, bool) {
        let opened = (self.made.len(), self.in_simplest_part);
        self.in_simplest_part = self.below(1 << 30) == 0;
        opened
    }

    pub fn close(&mut self, (start, was_simplest): (usize, bool)) {
        self.in_simplest_part = was_simplest;
        if self.made.len() > start + 1 {
            self.parts.push(start..self.made.len());
        }
    }

    /// Simplifies for as long as `fails` holds. That must generate a case from the choices that it is given.
    pub fn shrink(mut self, mut fails: impl FnMut(&mut Choices) -> bool) {
        let mut next = 0;
        loop {
            self.parts.sort_by_key(|part| std::cmp::Reverse(part.len()));
            let Some(part) = self.parts.get(next) else { return };
            let mut simpler = self.made.clone();
            simpler.splice(part.clone(), [0]);
            let mut trial = Choices::replaying(simpler);
            if fails(&mut trial) && trial.made.len() < self.made.len() {
                (self, next) = (trial, next.saturating_sub(3));
            } else {
                next += 1;
            }
        }
    }
}
