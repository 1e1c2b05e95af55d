//! Disks that hang or fail, and the syncs that durability needs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use damson_control::failover::PROBE_INTERVAL;
use damson_reactor::fs::File;
use damson_reactor::{Driver, block_on};
use futures::FutureExt;
use rustix::process::Signal;

use crate::faulty_disk::{Answer, Call, FaultyDisk};
use crate::harness::{Session, TestCluster, eventually};
use crate::raw::Raw;

const JOURNAL: &str = "master/state.journal";
/// Long enough that a core which only waits for a busy machine does not seem stuck.
const HANG_SECONDS: u64 = 4;
const SUM: &str = "SELECT sum(n) FROM t";

/// A cluster that takes a disk to hang after `HANG_SECONDS`. Its table has 20 rows, in each of which `n` is 0.
fn impatient(options: &str) -> Option<(TestCluster, FaultyDisk, Session)> {
    let (cluster, disk) = (TestCluster::start(options), FaultyDisk::new()?);
    cluster
        .connect()
        .query("CREATE TABLE t AS SELECT id, 0 n FROM generate_series(1, 20) id DISTRIBUTED BY (id)");
    cluster.ok(&["stop"]);
    let config = cluster.directory().join("cluster.toml");
    fs::write(&config, format!("hang_seconds = {HANG_SECONDS}\n{}", fs::read_to_string(&config).unwrap()))
        .unwrap();
    disk.run(|| cluster.ok(&["recover"]));
    let session = cluster.connect();
    Some((cluster, disk, session))
}

/// Makes the calls hang that `is_hung` picks, and tells of them.
fn hang_if(disk: &FaultyDisk, is_hung: impl Fn(Call, &Path) -> bool + Send + 'static) -> mpsc::Receiver<()> {
    let (tell, told) = mpsc::channel();
    disk.set(move |call, path| is_hung(call, path).then_some(Answer::Hang).inspect(|_| _ = tell.send(())));
    told
}

/// Makes these calls hang on all files whose paths have a part of this name.
fn hang(disk: &FaultyDisk, calls: &'static [Call], name: &'static str) -> mpsc::Receiver<()> {
    hang_if(disk, move |call, path| calls.contains(&call) && path.iter().any(|part| part == name))
}

fn until_it_works(session: &Session, sql: &str) {
    eventually(sql, || session.try_query(sql).is_ok());
}

/// The paths that are synced from now on.
fn syncs(disk: &FaultyDisk) -> mpsc::Receiver<PathBuf> {
    let (synced, paths) = mpsc::channel();
    disk.set(move |call, path| {
        if call == Call::Sync {
            _ = synced.send(path.to_owned());
        }
        None
    });
    paths
}

#[test]
fn a_segment_with_no_mirror_fails_commits_while_its_disk_hangs() {
    let Some((cluster, disk, session)) = impatient("--segments 2") else { return };
    // A write that hangs holds up the whole core, and a sync only those who need it.
    for (round, calls) in [&[Call::Sync], &[Call::Write]].into_iter().enumerate() {
        hang(&disk, calls, "segment1");
        session.query("BEGIN; UPDATE t SET n = 100");
        session.fails("COMMIT", "40001");
        let error = session.fails(SUM, "58M01");
        assert!(error.detail().unwrap().contains("its disk"), "{error:?}");
        disk.mend();
        until_it_works(&session, "UPDATE t SET n = n + 1");
        assert_eq!(session.query(SUM), (20 * (round + 1)).to_string());
    }
    cluster.signal("sdw1", Signal::KILL);
    cluster.ok(&["start"]);
    assert_eq!(session.query(SUM), "40");
}

#[test]
fn a_host_whose_disk_hangs_gives_way_to_the_other_and_catches_up() {
    let Some((cluster, disk, session)) = impatient("--mirrors --segments 2") else { return };
    hang(&disk, &[Call::Sync], "sdw1");
    until_it_works(&session, "UPDATE t SET n = n + 1");
    disk.mend();
    cluster.ok(&["recover"]);
    cluster.signal("sdw2", Signal::KILL);
    assert_eq!(session.query(SUM), "20");
}

#[test]
fn a_master_whose_disk_hangs_says_which_commits_are_in_doubt_and_refuses_the_rest() {
    let Some((cluster, disk, session)) = impatient("--segments 2") else { return };
    let (mut doubter, leaver) = (Raw::log_in(&cluster.url().parse().unwrap()), cluster.connect());
    session.query("CREATE SEQUENCE numbers; CREATE TABLE notes (id int)");
    leaver.query("CREATE TEMP TABLE scratch (id int)");
    doubter.query(b"BEGIN; UPDATE t SET n = 1; CREATE SCHEMA doubted", b'Z');
    // Only from the write of that commit on, or the commit might wait behind another write, and be refused.
    let mut is_hung = false;
    disk.set(move |call, path| {
        is_hung |= call == Call::Sync && path.ends_with(JOURNAL) && has(&fs::read(path).unwrap(), b"doubted");
        (is_hung && path.iter().any(|part| part == "master")).then_some(Answer::Hang)
    });
    assert_eq!(doubter.query(b"COMMIT; CREATE SCHEMA later", b'Z'), "E(08007)");
    for refused in ["INSERT INTO notes VALUES (1)", "CREATE SCHEMA refused", "SELECT nextval('numbers')"] {
        session.fails(refused, "58030");
    }
    drop(leaver);
    assert_eq!(session.query(SUM), "0");
    session.fails("SET lock_timeout = 300; UPDATE t SET n = 5", "55P03");

    disk.mend();
    until_it_works(&session, "UPDATE t SET n = n + 1");
    let leftovers =
        "SELECT count(*), (SELECT count(*) FROM pg_class WHERE relname = 'scratch') FROM pg_stat_activity";
    eventually("the other sessions have ended", || session.query(leftovers) == "1 0");
    cluster.signal("master", Signal::KILL);
    cluster.ok(&["start"]);
    let schemas =
        "SELECT string_agg(nspname, ' ') FROM pg_namespace WHERE nspname IN ('doubted', 'later', 'refused')";
    let found =
        cluster.connect().query(&format!("SELECT ({SUM}), (SELECT count(*) FROM notes), ({schemas})"));
    assert_eq!(found, "40 0 doubted");
}

#[test]
fn a_commit_ends_when_every_disk_hangs() {
    let Some((cluster, disk, session)) = impatient("--mirrors --segments 2") else { return };
    hang(&disk, &[Call::Sync], "data");
    session.query("BEGIN; UPDATE t SET n = 100");
    session.fails("COMMIT", "40001");
    disk.mend();
    until_it_works(&session, "UPDATE t SET n = n + 1");
    cluster.ok(&["recover"]);
    assert_eq!(session.query(SUM), "20");
}

#[test]
fn a_cluster_that_was_paused_does_not_blame_its_disk() {
    let Some((cluster, disk, session)) = impatient("--segments 1") else { return };
    session.query("BEGIN; UPDATE t SET n = 1");
    let hung = hang(&disk, &[Call::Sync], "segment0");
    let commit = thread::spawn(move || session.query("COMMIT"));
    eventually("the segment syncs", || hung.try_recv().is_ok());
    ["master", "sdw1"].into_iter().for_each(|name| cluster.signal(name, Signal::STOP));
    thread::sleep(Duration::from_secs(HANG_SECONDS));
    ["sdw1", "master"].into_iter().for_each(|name| cluster.signal(name, Signal::CONT));
    thread::sleep(3 * PROBE_INTERVAL);
    disk.mend();
    commit.join().unwrap();
    assert_eq!(cluster.connect().query(SUM), "20");
}

#[test]
fn alter_system_in_a_write_that_hangs_is_in_doubt_and_later_ones_never_take_effect() {
    let Some((cluster, disk, session)) = impatient("--segments 1") else { return };
    let behind = cluster.connect();
    let hung = hang_if(&disk, |call, path| {
        call == Call::Sync && path.ends_with(JOURNAL) && has(&fs::read(path).unwrap(), b"11min")
    });
    let doubter = thread::spawn(move || session.fails("ALTER SYSTEM SET lock_timeout = '11min'", "08007"));
    eventually("the master syncs", || hung.try_recv().is_ok());
    behind.fails("ALTER SYSTEM SET statement_timeout = '12min'", "58030");
    behind.fails("ALTER SYSTEM RESET ALL", "58030");
    doubter.join().unwrap();
    let settings = || {
        cluster
            .connect()
            .query("SELECT current_setting('lock_timeout'), current_setting('statement_timeout')")
    };
    assert_eq!(settings(), "0 0");
    disk.mend();
    until_it_works(&behind, "CREATE SCHEMA later");
    assert_eq!(settings(), "11min 0");
    cluster.signal("master", Signal::KILL);
    cluster.ok(&["start"]);
    assert_eq!(settings(), "11min 0");
}

#[test]
fn an_error_log_that_is_truncated_while_the_disk_hangs_stays_empty() {
    let Some((cluster, disk, session)) = impatient("--segments 1") else { return };
    session.query("CREATE TABLE loaded (id int)");
    session.copy_in("COPY loaded FROM STDIN LOG ERRORS SEGMENT REJECT LIMIT 5", b"1\nbad\n").unwrap();
    let behind = cluster.connect();
    hang(&disk, &[Call::Sync], "state.journal");
    session.fails("CREATE SCHEMA stuck", "08007");
    assert_eq!(behind.query("SELECT gp_truncate_error_log('loaded')"), "t");
    behind.fails("ALTER SYSTEM RESET ALL", "58030");
    disk.mend();
    until_it_works(&behind, "CREATE SCHEMA later");
    cluster.signal("master", Signal::KILL);
    cluster.ok(&["start"]);
    assert_eq!(cluster.connect().query("SELECT count(*) FROM gp_read_error_log('loaded')"), "0");
}

#[test]
fn a_process_that_stops_waits_for_a_slow_disk_to_take_its_last_lines() {
    let (cluster, Some(disk)) = (TestCluster::empty(), FaultyDisk::new()) else { return };
    disk.run(|| cluster.ok(&["start", "--port", "0", "--segments", "1"]));
    hang(&disk, &[Call::Write], "log");
    cluster.signal("sdw1", Signal::TERM);
    thread::sleep(Duration::from_millis(1500));
    disk.mend();
    eventually("the host's last line is written", || cluster.times_logged("host has stopped") == 1);
}

fn has(bytes: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(bytes, part).is_some()
}

/// As in Linux, a failed sync leaves the bytes in the cache, and no later one writes them.
#[test]
fn a_commit_whose_sync_failed_is_not_believed_from_the_cache() {
    let (cluster, Some(disk)) = (TestCluster::empty(), FaultyDisk::new()) else { return };
    disk.run(|| cluster.ok(&["start", "--port", "0", "--segments", "1"]));
    let journal = cluster.directory().join(JOURNAL);
    let durable = Arc::new(Mutex::new(fs::read(&journal).unwrap()));
    let (on_disk, mut is_dirty, mut has_failed) = (durable.clone(), false, false);
    disk.set(move |call, path| {
        match path.ends_with(JOURNAL).then_some(call)? {
            Call::Write => is_dirty = true,
            Call::Sync if std::mem::take(&mut is_dirty) => {
                let cached = fs::read(path).unwrap();
                if has(&cached, b"promised") && !std::mem::replace(&mut has_failed, true) {
                    return Some(Answer::Fail(libc::ENOSPC));
                }
                *on_disk.lock().unwrap() = cached;
            }
            Call::Advise => fs::write(path, &*on_disk.lock().unwrap()).unwrap(),
            _ => {}
        }
        None
    });
    // The reserve makes room for a second try.
    eventually("there is a reserve", || cluster.directory().join("master/reserve").exists());
    cluster.connect().query("CREATE SCHEMA promised");
    cluster.signal("master", Signal::KILL);
    fs::write(&journal, &*durable.lock().unwrap()).unwrap();
    cluster.ok(&["start"]);
    cluster.connect().fails("CREATE SCHEMA promised", "42P06");
}

#[test]
fn a_deletion_that_waits_for_the_next_write_outlasts_one_that_fails() {
    let (cluster, Some(disk)) = (TestCluster::empty(), FaultyDisk::new()) else { return };
    disk.run(|| cluster.ok(&["start", "--port", "0", "--segments", "1"]));
    let session = cluster.connect();
    session.query("CREATE SEQUENCE numbers; SELECT nextval('numbers')");
    session.query("DROP SEQUENCE numbers");
    disk.set(|call, path| {
        (call == Call::Write && path.ends_with(JOURNAL)).then_some(Answer::Fail(libc::ENOSPC))
    });
    session.fails("CREATE SCHEMA next", "53100");
    disk.mend();
    session.query("CREATE SCHEMA next");
    let journal = fs::read(cluster.directory().join(JOURNAL)).unwrap();
    let key = memchr::memmem::rfind(&journal, b"sequence/").unwrap() + "sequence/".len();
    let value_length: Vec<_> =
        journal[key..].iter().skip_while(|byte| byte.is_ascii_digit()).take(4).collect();
    assert_eq!(value_length, [&0xff; 4], "the counter's last edit is not a deletion");
}

#[test]
fn directories_are_synced_when_they_gain_a_name_and_when_a_segment_opens() {
    let (cluster, Some(disk)) = (TestCluster::empty(), FaultyDisk::new()) else { return };
    let (synced, scratch) = (syncs(&disk), cluster.path("").canonicalize().unwrap());
    disk.run(|| cluster.ok(&["start", "--port", "0", "--segments", "1"]));
    assert!(synced.try_iter().any(|path| path == scratch), "the cluster's own name is not durable");

    cluster.connect().query("CREATE TABLE t AS SELECT 1 n");
    disk.run(|| cluster.ok(&["export", "t", "t.csv"]));
    assert!(synced.try_iter().any(|path| path == scratch), "the export's name is not durable");

    cluster.signal("sdw1", Signal::KILL);
    let (synced, segment) = (syncs(&disk), scratch.join("data/sdw1/segment0"));
    disk.run(|| cluster.ok(&["start"]));
    let first = synced.try_iter().find(|path| path.starts_with(&segment));
    assert_eq!(first, Some(segment), "a killed process's names were relied on before they were durable");
}

#[test]
fn a_draft_that_a_crash_left_goes_with_the_next_write() {
    let (cluster, Some(disk)) = (TestCluster::start("--segments 1"), FaultyDisk::new()) else { return };
    let is_draft =
        |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let home = cluster.directory().join("sdw1");
    let drafts = || fs::read_dir(&home).unwrap().flatten().filter(|entry| is_draft(&entry.path())).count();
    cluster.ok(&["stop"]);
    // The host records each new master.
    disk.set(move |call, path| (call == Call::Sync && is_draft(path)).then_some(Answer::Hang));
    thread::scope(|scope| {
        scope.spawn(|| disk.run(|| cluster.run(&["start"], b"")));
        eventually("the host writes", || drafts() == 1);
        cluster.signal("sdw1", Signal::KILL);
    });
    cluster.ok(&["start"]);
    assert_eq!(drafts(), 0);
}

/// Two syncs of a file at once, on a disk that fails the first such call as `fault`.
fn sync_twice(disk: &FaultyDisk, driver: Driver, fault: (Call, i32)) -> [bool; 2] {
    let mut fault = Some(fault);
    disk.set(move |call, _| {
        Some(
            fault
                .take_if(|(faulty, _)| *faulty == call)
                .map_or(Answer::Pass, |(_, errno)| Answer::Fail(errno)),
        )
    });
    let syncs = || async {
        let file = File::temporary(&std::env::temp_dir()).await.unwrap();
        let (first, second) = futures::join!(file.sync(), file.sync());
        [first.is_ok(), second.is_ok()]
    };
    disk.run(|| block_on(driver, syncs()).unwrap())
}

#[test]
fn no_sync_succeeds_beside_one_that_fails() {
    let Some(disk) = FaultyDisk::new() else { return };
    assert_eq!(sync_twice(&disk, Driver::Portable, (Call::Sync, libc::EIO)), [false; 2]);
}

#[test]
fn a_sync_that_fails_after_its_caller_has_gone_fails_the_next() {
    let Some(disk) = FaultyDisk::new() else { return };
    let (mut fault, (begin, begun)) = (Some(Answer::Fail(libc::EIO)), mpsc::channel());
    disk.set(move |call, _| fault.take_if(|_| call == Call::Sync).inspect(|_| _ = begin.send(())));
    let syncs = move || async move {
        let file = File::temporary(&std::env::temp_dir()).await.unwrap();
        _ = file.sync().now_or_never();
        begun.recv().unwrap();
        file.sync().await
    };
    assert!(disk.run(|| block_on(Driver::Portable, syncs()).unwrap()).is_err());
}

#[test]
fn a_sync_is_submitted_again_when_the_kernel_is_short_of_memory() {
    let Some(disk) = FaultyDisk::new() else { return };
    assert_eq!(sync_twice(&disk, Driver::detect(), (Call::Submit, libc::EAGAIN)), [true; 2]);
}
