//! Each test runs on both drivers, where both work.

use std::cell::Cell;
use std::future::pending;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::*;

fn on_each_driver(test: impl AsyncFn()) {
    for driver in [Driver::detect(), Driver::Portable] {
        block_on(driver, test()).unwrap();
    }
}

#[test]
fn a_task_starts_later_and_is_cancelled_by_drop() {
    on_each_driver(async || {
        let started = Rc::new(Cell::new(false));
        let held = started.clone();
        let task = spawn_local(async move {
            held.set(true);
            pending::<()>().await;
        });
        assert!(!started.get());
        assert_eq!(spawn_local(async { 7 }).await, 7);
        assert!(started.get());
        drop(task);
        sleep(Duration::from_millis(2)).await;
        assert_eq!(Rc::strong_count(&started), 1);
    });
}

#[test]
fn a_busy_task_lets_timers_fire() {
    on_each_driver(async || {
        let _busy = spawn_local(async {
            loop {
                yield_if_needed().await;
            }
        });
        assert_eq!(timeout(Duration::from_millis(5), pending::<()>()).await, None);
    });
}

#[test]
fn a_timer_never_ends_early() {
    on_each_driver(async || {
        for micros in [0, 1, 300, 999, 1500, 7000] {
            let deadline = Instant::now() + Duration::from_micros(micros);
            sleep_until(deadline).await;
            assert!(Instant::now() >= deadline);
        }
    });
}

#[test]
fn the_queue_with_more_shares_gets_more_turns() {
    on_each_driver(async || {
        let turns = Rc::new([Cell::new(0), Cell::new(0)]);
        let work = |queue: usize, shares| {
            let turns = turns.clone();
            TaskQueue::with_shares(shares).spawn(async move {
                while turns[0].get() + turns[1].get() < 300 {
                    while !should_yield() {}
                    turns[queue].update(|count| count + 1);
                    yield_now().await;
                }
            })
        };
        futures::join!(work(0, 900), work(1, 100));
        assert!(turns[0].get() > 2 * turns[1].get(), "{turns:?}");
    });
}

#[test]
fn a_mailbox_loses_no_wake_up() {
    on_each_driver(async || {
        let (to_core, mut on_core) = mailbox();
        let (to_me, mut mine) = mailbox();
        let cpu = allowed_cpus().unwrap()[0];
        let echo = async move || {
            while let Some(number) = on_core.recv().await {
                to_me.send(number);
            }
        };
        let core = spawn_core("echo", Some(cpu), echo).unwrap();
        for number in 0..5000 {
            to_core.send(Some(number));
            assert_eq!(mine.recv().await, number);
        }
        to_core.send(None);
        core.join().unwrap();
        assert!(to_core.is_closed());
    });
}

#[test]
#[should_panic = "a task of this thread has panicked"]
fn a_panic_in_any_task_ends_its_thread() {
    on_each_driver(async || {
        spawn_local(async { panic!("on purpose") }).detach();
        sleep(Duration::from_secs(60)).await;
    });
}

#[test]
fn the_helpers_of_a_pinned_core_may_run_anywhere() {
    let (cpus, (report, found)) = (allowed_cpus().unwrap(), std::sync::mpsc::channel());
    let ask = async move || report.send(blocking(allowed_cpus).await.unwrap()).unwrap();
    spawn_core("pinned", Some(cpus[0]), ask).unwrap();
    assert_eq!(found.recv().unwrap(), cpus);
}

#[test]
fn more_syncs_than_the_ring_holds_all_finish() {
    on_each_driver(async || {
        let file = tempfile::tempfile().unwrap();
        let sync = async |_| fs::File::new(file.try_clone()?, Default::default()).sync().await;
        let syncs = futures::future::join_all((0..500).map(sync)).await;
        assert!(syncs.iter().all(Result::is_ok));
    });
}

#[test]
fn a_cpu_that_is_not_there_is_an_error() {
    assert!(spawn_core("nowhere", Some(100_000), async || {}).is_err());
}

#[test]
fn files_are_written_read_from_the_disk_and_removed() {
    on_each_driver(async || {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        let bytes: Vec<u8> = (0..3_000_000u32).map(|at| (at % 251) as u8).collect();
        let opened = std::fs::File::create_new(&path).unwrap();
        let file = fs::File::new(opened.try_clone().unwrap(), Default::default());
        file.write_at(10, &bytes).await.unwrap();
        file.sync().await.unwrap();
        fs::sync_directory(directory.path()).await.unwrap();
        assert_eq!(fs::list(directory.path()).await.unwrap(), ["file"]);

        for cached_bytes in [2 << 20, 0] {
            rustix::fs::fadvise(&opened, cached_bytes, None, rustix::fs::Advice::DontNeed).unwrap();
            assert!(file.read_at(10, bytes.len()).await.unwrap() == bytes);
        }
        assert_eq!(file.read_at(3_000_000, 11).await.unwrap_err().kind(), ErrorKind::UnexpectedEof);
        fs::remove(&path).await.unwrap();
        assert!(!path.exists());
    });
}
