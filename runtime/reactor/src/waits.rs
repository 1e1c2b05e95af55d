//! The operations that a disk has yet to answer, by which its owner can tell that it hangs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// When each began. Clones share the list.
#[derive(Clone, Default)]
pub struct Waits(Arc<Mutex<Vec<Instant>>>);

/// Ends when it is dropped.
pub struct Wait {
    among: Waits,
    since: Instant,
}

impl Waits {
    pub fn begin(&self) -> Wait {
        let since = Instant::now();
        self.list().push(since);
        Wait { among: self.clone(), since }
    }

    pub fn longest(&self) -> Duration {
        self.list().iter().min().map_or(Duration::ZERO, Instant::elapsed)
    }

    fn list(&self) -> MutexGuard<'_, Vec<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut list = self.among.list();
        if let Some(place) = list.iter().position(|&since| since == self.since) {
            list.swap_remove(place);
        }
    }
}
