//! Money moves between segments while the master, a host or both are killed at random moments.
//!
//! `CRASHES=200` makes it a long test.

use std::thread;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::failover::Bank;
use crate::harness::{TestCluster, eventually};

const VICTIMS: [&[&str]; 6] = [
    &["master"],
    &["sdw1"],
    &["master", "sdw2"],
    &["sdw2"],
    &["sdw1", "master"],
    &["sdw1", "sdw2", "master"],
];

#[test]
fn every_sum_is_the_same_and_no_acknowledged_commit_is_lost() {
    let crashes = std::env::var("CRASHES").map_or(VICTIMS.len(), |crashes| crashes.parse().unwrap());
    let mut random = rand::rngs::StdRng::seed_from_u64(crashes as u64);
    let cluster = TestCluster::start("--hosts 2 --segments 3");
    Bank::run(&cluster, |bank| {
        for victims in VICTIMS.iter().cycle().take(crashes) {
            bank.await_writes();
            for victim in *victims {
                thread::sleep(Duration::from_micros(random.random_range(0..50_000)));
                cluster.signal(victim, Signal::KILL);
            }
            cluster.ok(&["start"]);
        }
        bank.await_writes();
    });
}

#[test]
fn a_crash_keeps_committed_ddl_and_nothing_of_the_rest() {
    let cluster = TestCluster::start("--segments 2");
    let (session, before) = (cluster.connect(), column_files(&cluster));
    session.query("CREATE SEQUENCE numbers; CREATE TABLE kept AS SELECT nextval('numbers') n");
    session.query("CREATE TEMP TABLE scratch AS SELECT * FROM generate_series(1, 200000) n");
    session.query(
        "BEGIN; DROP TABLE kept; CREATE TABLE lost AS SELECT * FROM scratch; SELECT nextval('numbers')",
    );
    assert!(column_files(&cluster) > before);
    cluster.signal("master", Signal::KILL);
    cluster.ok(&["start"]);
    let session = cluster.connect();
    assert_eq!(session.query("SELECT n, nextval('numbers') > 2 FROM kept"), "1 t");
    session.fails("SELECT * FROM lost", "42P01");
    eventually("the orphans' files are gone", || column_files(&cluster) == before);
    let last: u64 = session.query("SELECT nextval('numbers')").parse().unwrap();
    cluster.restart();
    assert_eq!(cluster.connect().query("SELECT nextval('numbers')"), (last + 1).to_string());
}

#[test]
fn a_dead_host_is_an_error_and_the_session_outlives_it() {
    let cluster = TestCluster::start("--hosts 2 --segments 2");
    let (reader, writer) = (cluster.connect(), cluster.connect());
    writer.query("CREATE TABLE numbers AS SELECT * FROM generate_series(1, 100) n");
    writer.query("BEGIN; DELETE FROM numbers");
    cluster.signal("sdw2", Signal::KILL);
    assert!(reader.fails("SELECT count(*) FROM numbers", "58M01").message().contains("segment 1"));
    cluster.ok(&["start"]);
    writer.fails("COMMIT", "40001");
    assert_eq!(
        [&reader, &writer].map(|session| session.query("SELECT count(*) FROM numbers")),
        ["100", "100"]
    );
}

/// How many the first segment has.
pub fn column_files(cluster: &TestCluster) -> usize {
    let entries = std::fs::read_dir(cluster.directory().join("sdw1/segment0")).unwrap().flatten();
    entries.filter(|entry| entry.path().extension().is_some_and(|extension| extension == "columns")).count()
}
