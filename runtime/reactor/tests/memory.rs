//! What helper threads hold between jobs. It measures the whole process, so it is a program of its own.

use std::hint::black_box;
use std::sync::{Arc, Barrier};

use damson_reactor::{Driver, block_on, blocking};
use futures::future::join_all;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const HELPERS: usize = 32;

async fn on_each_helper(job: fn()) {
    let all_started = Arc::new(Barrier::new(HELPERS));
    let jobs = std::iter::repeat_n(all_started, HELPERS).map(|all_started| {
        blocking(move || {
            all_started.wait();
            job();
        })
    });
    join_all(jobs).await;
}

/// Leaves out the pages that any thread could take.
fn held_megabytes() -> usize {
    // SAFETY: it takes no pointer, and may be called on any thread at any time outside the allocator.
    unsafe { libmimalloc_sys::mi_collect(true) };
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
    (sizes.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()) >> 20
}

#[test]
fn helpers_do_not_keep_the_pages_of_earlier_jobs() {
    rustix::thread::disable_transparent_huge_pages(true).unwrap();
    let grown = block_on(Driver::Portable, async {
        on_each_helper(|| {}).await;
        let before = held_megabytes();
        on_each_helper(|| (1..50).for_each(|step| drop(black_box(vec![1u8; step * 10_000])))).await;
        for _ in 0..20 {
            on_each_helper(|| {}).await;
        }
        held_megabytes().saturating_sub(before)
    });
    let grown = grown.unwrap();
    assert!(grown < 8, "they keep {grown} MB");
}
