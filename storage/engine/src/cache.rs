//! Decoded blocks and index pages, within a limit in bytes.
//!
//! Each value lives in a slot of its owner, so a hit needs no lookup. Victims are drawn at random and get a second
//! chance, which keeps part of a table that is scanned again and again but does not fit.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use crate::columns::mix;
use crate::sync::{Charge, Meter};

const DEFAULT_LIMIT_BYTES: usize = 256 << 20;

pub struct Cache {
    pub meter: Meter,
    limit: Cell<usize>,
    filled: RefCell<Vec<Weak<dyn Evict>>>,
    draws: Cell<u64>,
}

pub struct Slot<T>(Rc<Contents<T>>);

struct Contents<T> {
    value: RefCell<Option<(Rc<T>, Charge)>>,
    used: Cell<bool>,
}

trait Evict {
    /// Whether it has let go of its value.
    fn evict(&self) -> bool;
}

impl<T> Evict for Contents<T> {
    fn evict(&self) -> bool {
        !self.used.replace(false) && {
            self.value.take();
            true
        }
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Slot<T> {
        Slot(Rc::new(Contents { value: RefCell::new(None), used: Cell::new(false) }))
    }
}

impl<T> Slot<T> {
    pub fn get(&self) -> Option<Rc<T>> {
        self.0.used.set(true);
        self.0.value.borrow().as_ref().map(|(value, _)| value.clone())
    }

    pub fn is_filled(&self) -> bool {
        self.0.value.borrow().is_some()
    }
}

impl Default for Cache {
    fn default() -> Cache {
        Cache {
            meter: Meter::default(),
            limit: Cell::new(DEFAULT_LIMIT_BYTES),
            filled: RefCell::default(),
            draws: Cell::new(0),
        }
    }
}

impl Cache {
    pub fn set_limit(&self, bytes: usize) {
        self.limit.set(bytes);
        self.trim();
    }

    pub fn fill<T: 'static>(&self, slot: &Slot<T>, value: T, bytes: usize) -> Rc<T> {
        let value = Rc::new(value);
        if slot.0.value.replace(Some((value.clone(), self.meter.charge(bytes)))).is_none() {
            slot.0.used.set(false);
            let mut filled = self.filled.borrow_mut();
            if filled.len() > 2 * self.meter.charges() {
                filled.retain(|slot| slot.strong_count() > 0);
            }
            filled.push(Rc::downgrade(&slot.0) as Weak<dyn Evict>);
        }
        self.trim();
        value
    }

    fn trim(&self) {
        let mut filled = self.filled.borrow_mut();
        while self.meter.bytes() > self.limit.get() && !filled.is_empty() {
            let victim = mix(self.draws.replace(self.draws.get() + 1)) as usize % filled.len();
            if filled[victim].upgrade().is_none_or(|slot| slot.evict()) {
                filled.swap_remove(victim);
            }
        }
    }
}
