//! One budget for a segment's queries. Operators that hold rows reserve from it, and spill when refused.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use damson_types::{Error, SqlState};

type Listener = Box<dyn Fn(usize)>;

pub struct MemoryBudget {
    limit: usize,
    used: Cell<usize>,
    /// What is reserved here is reserved there too.
    whole: Option<Rc<MemoryBudget>>,
    listener: RefCell<Option<Listener>>,
}

impl MemoryBudget {
    pub fn new(limit_bytes: usize) -> Rc<MemoryBudget> {
        Rc::new(MemoryBudget {
            limit: limit_bytes,
            used: Cell::new(0),
            whole: None,
            listener: RefCell::new(None),
        })
    }

    /// A part of this budget, for some of its queries.
    pub fn part(self: &Rc<Self>, limit_bytes: usize) -> Rc<MemoryBudget> {
        let whole = Some(self.clone());
        Rc::new(MemoryBudget { limit: limit_bytes, used: Cell::new(0), whole, listener: RefCell::new(None) })
    }

    /// What the others leave to a holder of `own` bytes.
    fn room(&self, own: usize) -> usize {
        let here = self.limit.saturating_sub(self.used() - own);
        self.whole.as_ref().map_or(here, |whole| here.min(whole.room(own)))
    }

    fn exchange(&self, old: usize, new: usize) {
        self.used.set(self.used() - old + new);
        self.listener.borrow().iter().for_each(|listener| listener(self.used()));
        self.whole.iter().for_each(|whole| whole.exchange(old, new));
    }

    /// Reports each change of `used`, so that a cache can take the rest and give it back.
    pub fn on_change(&self, listener: impl Fn(usize) + 'static) {
        self.listener.replace(Some(Box::new(listener)));
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    pub fn reserve(self: &Rc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0, peak: 0 }
    }
}

/// Gives its bytes back when it is dropped.
pub struct Reservation {
    budget: Rc<MemoryBudget>,
    bytes: usize,
    peak: usize,
}

impl Reservation {
    /// One holder gets at most half of what the others leave, so that the operators after it can still run.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        let granted = bytes <= self.bytes || bytes <= self.budget.room(self.bytes) / 2;
        if granted {
            self.resize(bytes);
        }
        granted
    }

    /// For what cannot spill: fails only past the whole budget.
    pub fn require(&mut self, bytes: usize, purpose: &str) -> Result<(), Error> {
        if bytes > self.budget.limit.max(MIN_REQUIRED_BYTES) {
            return Err(Error::new(SqlState::OUT_OF_MEMORY, "out of memory")
                .detail(format!("{purpose} needs {bytes} bytes; a segment has {}.", self.budget.limit)));
        }
        self.resize(bytes);
        Ok(())
    }

    pub fn resize(&mut self, bytes: usize) {
        if bytes == self.bytes {
            return;
        }
        self.budget.exchange(self.bytes, bytes);
        self.bytes = bytes;
        self.peak = self.peak.max(bytes);
    }

    pub fn peak(&self) -> usize {
        self.peak
    }
}

/// Even under a tiny budget, which tests use to force spilling, an operator may hold this much.
const MIN_REQUIRED_BYTES: usize = 16 << 20;

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
