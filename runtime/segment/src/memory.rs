//! One budget for a segment. Queries take what they need, up to most of it, and the cache has the rest.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use damson_control::message::ResourceGroup;
use damson_engine::{Engine, Tuning};
use damson_executor::MemoryBudget;

use crate::resident::Allowance;

/// Queries leave this part of the budget.
const CACHE_SHARE_DIVISOR: usize = 4;

/// The cache keeps at least this part, whatever else the process holds.
const CACHE_FLOOR_DIVISOR: usize = 16;

/// The cache's limit moves in steps of this part of the budget, so that most reservations do not touch it.
const CACHE_STEP_DIVISOR: usize = 64;

pub struct Memory {
    queries: Rc<MemoryBudget>,
    cache: Rc<CacheLimit>,
    allowance: Allowance,
    /// For each resource group, with its percentage.
    groups: RefCell<HashMap<u32, (u8, Rc<MemoryBudget>)>>,
}

/// Recent rows, which are not yet in files, take at most this part of the budget, but may always have some.
const TAIL_DIVISOR: usize = 16;
const MIN_TAIL_BYTES: usize = 4 << 20;

/// Likewise the rows that loads gather for their next files.
const GATHERED_DIVISOR: usize = 6;
const MIN_GATHERED_BYTES: usize = 16 << 20;

/// Of the budget. A lock takes about a tenth of this.
const BYTES_PER_LOCKED_ROW: usize = 256;

impl Memory {
    pub fn tuning(bytes: usize) -> Tuning {
        let usual = Tuning::default();
        Tuning {
            tail_bytes: (bytes / TAIL_DIVISOR).clamp(MIN_TAIL_BYTES, usual.tail_bytes),
            gathered_bytes: (bytes / GATHERED_DIVISOR).clamp(MIN_GATHERED_BYTES, usual.gathered_bytes),
            locked_rows: (bytes / BYTES_PER_LOCKED_ROW).max(usual.locked_rows),
            ..usual
        }
    }

    pub fn new(bytes: usize, engine: Engine) -> Memory {
        let queries = MemoryBudget::new(bytes - bytes / CACHE_SHARE_DIVISOR);
        let cache = Rc::new(CacheLimit {
            engine,
            budget: bytes,
            queries: 0.into(),
            overhead: 0.into(),
            set: 0.into(),
        });
        cache.update();
        let limited = cache.clone();
        queries.on_change(move |used| {
            limited.queries.set(used);
            limited.update();
        });
        Memory { queries, cache, allowance: Allowance::new(bytes), groups: RefCell::default() }
    }

    /// Takes what the process holds unaccounted out of the cache, and gives it back slowly. Call it often.
    pub fn correct(&self) {
        let CacheLimit { budget, overhead, .. } = &*self.cache;
        overhead.set(match self.allowance.excess() {
            0 => overhead.get().saturating_sub(budget / CACHE_STEP_DIVISOR / 4),
            excess => (overhead.get() + excess / 4).min(budget / 2),
        });
        self.cache.update();
    }

    pub fn query_bytes(&self) -> usize {
        self.queries.used()
    }

    /// `None` for a group that has run nothing here of late.
    pub fn budget_of(&self, group: u32) -> Option<Rc<MemoryBudget>> {
        self.groups.borrow().get(&group).map(|(_, budget)| budget.clone())
    }

    pub fn retain_groups(&self, is_kept: impl Fn(u32) -> bool) {
        self.groups.borrow_mut().retain(|&group, _| is_kept(group));
    }

    /// What a group's queries reserve counts against the segment's budget too.
    pub fn budget(&self, group: ResourceGroup) -> Rc<MemoryBudget> {
        let percent = group.memory_percent;
        if group == ResourceGroup::default() {
            return self.queries.clone();
        }
        let mut groups = self.groups.borrow_mut();
        if let Some((_, budget)) = groups.get(&group.id).filter(|(known, _)| *known == percent) {
            return budget.clone();
        }
        let budget = self.queries.part(self.queries.limit() / 100 * usize::from(percent));
        groups.insert(group.id, (percent, budget.clone()));
        budget
    }
}

struct CacheLimit {
    engine: Engine,
    budget: usize,
    queries: Cell<usize>,
    overhead: Cell<usize>,
    set: Cell<usize>,
}

impl CacheLimit {
    fn update(&self) {
        let step = (self.budget / CACHE_STEP_DIVISOR).max(1);
        let taken = (self.queries.get() + self.overhead.get() + 1).next_multiple_of(step);
        let limit = self.budget.saturating_sub(taken).max(self.budget / CACHE_FLOOR_DIVISOR);
        if self.set.replace(limit) != limit {
            self.engine.set_cache_limit(limit);
        }
    }
}
