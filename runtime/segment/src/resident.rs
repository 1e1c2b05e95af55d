//! The memory that the process really holds, which is more than its budgets count: the allocator keeps freed pages
//! for a while, and eviction leaves pages partly used.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The process itself needs some memory, however small its budgets.
const LEAST_ALLOWANCE_BYTES: usize = 128 << 20;

/// Huge pages leave about 70 MB unused on each core, which only a larger budget than this can spare.
const HUGE_PAGE_BUDGET_BYTES: usize = 1 << 30;

/// The sum over the open primaries.
static BUDGETS: AtomicUsize = AtomicUsize::new(0);

/// One primary's part of what the process may hold.
pub struct Allowance {
    bytes: usize,
}

impl Allowance {
    pub fn new(bytes: usize) -> Allowance {
        if bytes < HUGE_PAGE_BUDGET_BYTES
            && let Err(error) = rustix::thread::disable_transparent_huge_pages(true)
        {
            tracing::debug!(%error, "cannot turn huge pages off");
        }
        BUDGETS.fetch_add(bytes, Relaxed);
        Allowance { bytes }
    }

    /// This primary's share of what the process holds past its budgets, once free pages are given back.
    pub fn excess(&self) -> usize {
        let budgets = BUDGETS.load(Relaxed);
        let excess = || resident_bytes().saturating_sub(budgets.max(LEAST_ALLOWANCE_BYTES));
        if excess() == 0 {
            return 0;
        }
        // SAFETY: it takes no pointer, and may be called on any thread at any time outside the allocator.
        unsafe { libmimalloc_sys::mi_collect(true) };
        (excess() as f64 * self.bytes as f64 / budgets as f64) as usize
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        BUDGETS.fetch_sub(self.bytes, Relaxed);
    }
}

fn resident_bytes() -> usize {
    let pages = std::fs::read_to_string("/proc/self/statm").ok();
    let pages = pages.and_then(|fields| fields.split(' ').nth(1)?.parse::<usize>().ok());
    pages.unwrap_or(0) * rustix::param::page_size()
}
