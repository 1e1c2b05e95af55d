//! Mirrors: hosts and the master are killed, paused and wiped, and no acknowledged write is lost.
//!
//! `FAILOVER_CYCLES=100` makes the test of faults under load a long one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::{Session, TestCluster, eventually};

const ACCOUNTS: u64 = 64;
const ROWS: &str = "SELECT count(*), sum(id), sum(length(note)) FROM notes";

fn mirrored() -> (TestCluster, Session) {
    let cluster = TestCluster::start("--mirrors --segments 2");
    cluster.ok(&["recover"]);
    let session = cluster.connect();
    session.query("CREATE TABLE notes AS SELECT id, md5(id::text) note FROM generate_series(1, 40000) id DISTRIBUTED BY (id)");
    (cluster, session)
}

fn is_primary_on(cluster: &TestCluster, host: &str) -> bool {
    let status = cluster.status();
    let mut primaries = status["segments"].as_array().unwrap().iter().filter(|copy| copy["role"] == "p");
    primaries.all(|copy| copy["host"] == host && copy["status"] == "u")
}

/// The files of a copy that hold columns, by name.
fn column_files(cluster: &TestCluster, host: &str, segment: u16) -> BTreeMap<String, PathBuf> {
    let entries = fs::read_dir(cluster.directory().join(host).join(format!("segment{segment}"))).unwrap();
    let files = entries.flatten().map(|entry| (entry.file_name().into_string().unwrap(), entry.path()));
    files.filter(|(name, _)| name != "whole" && !name.ends_with(".log")).collect()
}

/// Writers that move money between accounts, each transfer with a receipt.
#[derive(Default)]
pub struct Bank {
    stop: AtomicBool,
    attempts: AtomicU64,
    acknowledged: Mutex<BTreeSet<u64>>,
    refused: Mutex<BTreeSet<u64>>,
}

impl Bank {
    /// Runs `events` while money moves and is summed, then checks the books.
    pub fn run(cluster: &TestCluster, events: impl FnOnce(&Bank)) -> Bank {
        let session = cluster.connect();
        session.query(
            "CREATE TABLE accounts (id int PRIMARY KEY, balance int); CREATE TABLE receipts (id int8)",
        );
        session.query(&format!(
            "INSERT INTO accounts SELECT id, 100 FROM generate_series(0, {ACCOUNTS} - 1) id"
        ));
        let (bank, url) = (Bank::default(), cluster.url());
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| bank.keep(&url, Bank::transfer));
            }
            scope.spawn(|| bank.keep(&url, Bank::sum));
            let _stop = Stop(&bank.stop);
            events(&bank);
        });
        bank.audit(&cluster.connect());
        bank
    }

    /// How long it takes until four transfers that begin after this call are acknowledged.
    pub fn await_writes(&self) -> Duration {
        let (started, first_new) = (Instant::now(), self.attempts.load(Relaxed) + 1);
        eventually("writes go on", || self.acknowledged.lock().unwrap().range(first_new..).count() >= 4);
        started.elapsed()
    }

    pub fn audit(&self, session: &Session) {
        assert_eq!(
            session.query("SELECT sum(balance), count(*) FROM accounts"),
            format!("{} {ACCOUNTS}", ACCOUNTS * 100)
        );
        let receipts: Vec<u64> =
            session.query("SELECT id FROM receipts").lines().map(|id| id.parse().unwrap()).collect();
        let distinct: BTreeSet<_> = receipts.iter().copied().collect();
        assert_eq!(receipts.len(), distinct.len(), "a transfer is there twice");
        assert_eq!(self.acknowledged.lock().unwrap().difference(&distinct).next(), None, "a commit is lost");
        assert_eq!(self.refused.lock().unwrap().intersection(&distinct).next(), None, "an abort is there");
    }

    /// A session must outlive everything but its master.
    fn keep(&self, url: &str, work: fn(&Bank, &Session)) {
        while !self.stop.load(Relaxed) {
            let Ok(session) = Session::connect(url) else {
                thread::sleep(Duration::from_millis(20));
                continue;
            };
            while !self.stop.load(Relaxed) && !session.client.is_closed() {
                work(self, &session);
                thread::sleep(Duration::from_millis(5));
            }
        }
    }

    fn transfer(&self, session: &Session) {
        let receipt = self.attempts.fetch_add(1, Relaxed) + 1;
        let (from, to) = (receipt % ACCOUNTS, receipt * 7 / 3 % ACCOUNTS);
        let outcome = session.try_query(&format!(
            "BEGIN; UPDATE accounts SET balance = balance - 3 WHERE id = {from};
             UPDATE accounts SET balance = balance + 3 WHERE id = {to}; INSERT INTO receipts VALUES ({receipt}); COMMIT"
        ));
        match outcome.as_ref().map_err(|error| error.code().map(|state| state.code())) {
            Ok(_) => drop(self.acknowledged.lock().unwrap().insert(receipt)),
            Err(None) => {}
            Err(Some("40001" | "40P01" | "58M01")) => {
                self.refused.lock().unwrap().insert(receipt);
                session.try_query("ROLLBACK").ok();
            }
            Err(Some(_)) => panic!("a transfer failed with an error that nobody retries: {outcome:?}"),
        }
    }

    fn sum(&self, session: &Session) {
        match session.try_query("SELECT sum(balance) FROM accounts") {
            Ok(reply) => assert_eq!(reply.rows, [[(ACCOUNTS * 100).to_string()]]),
            Err(error) => assert!(error.code().is_none_or(|state| state.code() == "58M01"), "{error:?}"),
        }
    }
}

/// Sets the flag on drop, so also in a panic.
pub struct Stop<'a>(pub &'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn transfers_survive_cycles_of_failure_recovery_and_rebalancing() {
    let cycles = std::env::var("FAILOVER_CYCLES").map_or(4, |cycles| cycles.parse().unwrap());
    let cluster = mirrored().0;
    let bank = Bank::run(&cluster, |bank| {
        for cycle in 0..cycles {
            let (host, signal) = (["sdw1", "sdw2"][cycle % 2], [Signal::KILL, Signal::STOP][cycle / 2 % 2]);
            bank.await_writes();
            cluster.signal(host, signal);
            println!("cycle {cycle}: writes resumed {:?} after {signal:?}", bank.await_writes());
            if signal == Signal::STOP {
                cluster.signal(host, Signal::CONT);
            }
            if cycle % 3 == 2 {
                // A second fault, at some point of the resynchronisation.
                if signal == Signal::STOP {
                    cluster.signal(host, Signal::KILL);
                }
                let mut serve = Command::new(env!("CARGO_BIN_EXE_damson"));
                let mut returning = serve
                    .args(["serve", "--data"])
                    .arg(cluster.directory().join(host))
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap();
                thread::sleep(Duration::from_millis(cycle as u64 * 37 % 400));
                returning.kill().and_then(|()| returning.wait()).unwrap();
            }
            cluster.ok(&["recover"]);
            cluster.ok(&["rebalance"]);
        }
    });
    for (lost, survivor) in [("sdw1", "sdw2"), ("sdw2", "sdw1")] {
        cluster.signal(lost, Signal::KILL);
        eventually("one host has all the primaries", || is_primary_on(&cluster, survivor));
        bank.audit(&cluster.connect());
        cluster.ok(&["recover"]);
    }
}

#[test]
fn sessions_survive_and_a_stale_mirror_is_never_promoted() {
    let (cluster, session) = mirrored();
    let (before, writer) = (session.query(ROWS), cluster.connect());
    writer.query("BEGIN; INSERT INTO notes SELECT id, 'lost' FROM generate_series(1, 20) id");
    session.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM notes");
    cluster.connect().query("INSERT INTO notes SELECT id, 'newer' FROM generate_series(1, 20) id");
    // The read is under way, waiting for the paused host, when that is given up.
    cluster.signal("sdw1", Signal::STOP);
    assert_eq!(session.query(ROWS), before);
    session.query("COMMIT");
    writer.fails("COMMIT", "40001");
    writer.query("DELETE FROM notes WHERE note = 'newer'");
    assert_eq!(writer.query(ROWS), before);
    assert!(session.query("SELECT \"desc\" FROM gp_configuration_history").contains("host sdw1 is down"));

    cluster.signal("sdw2", Signal::KILL);
    cluster.signal("sdw1", Signal::CONT);
    eventually("sdw1 is back", || cluster.status()["hosts"][0]["up"] == true);
    let error = session.fails(ROWS, "58M01");
    assert!(error.message().contains("segment") && error.detail().unwrap().contains("is stale"), "{error:?}");
    assert!(cluster.run(&["status"], b"").stdout.contains("host sdw2"));
    cluster.ok(&["recover"]);
    cluster.ok(&["rebalance"]);
    cluster.ok(&["status"]);
    assert_eq!(session.query(ROWS), before);
}

#[test]
fn a_returning_host_fetches_only_what_it_lacks_and_a_wiped_one_everything() {
    let (cluster, session) = mirrored();
    let modified = |files: BTreeMap<String, PathBuf>| -> Vec<_> {
        files.into_iter().map(|(name, path)| (name, path.metadata().unwrap().modified().unwrap())).collect()
    };
    let held = modified(column_files(&cluster, "sdw1", 0));
    assert!(!held.is_empty());
    cluster.signal("sdw1", Signal::KILL);
    eventually("sdw2 has taken over", || is_primary_on(&cluster, "sdw2"));
    session.query("INSERT INTO notes SELECT id, 'meanwhile' FROM generate_series(1, 50) id");
    let rows = session.query(ROWS);
    cluster.ok(&["recover"]);
    let now_held = modified(column_files(&cluster, "sdw1", 0));
    assert!(held.iter().all(|file| now_held.contains(file)), "{held:?} {now_held:?}");

    // The wiped host has the primaries, and is back before the master could miss it.
    cluster.ok(&["stop"]);
    fs::remove_dir_all(cluster.directory().join("sdw2")).unwrap();
    cluster.ok(&["recover"]);
    assert_eq!(cluster.connect().query(ROWS), rows);
    cluster.signal("sdw1", Signal::KILL);
    eventually("sdw2 has taken over", || is_primary_on(&cluster, "sdw2"));
    assert_eq!(cluster.connect().query(ROWS), rows);
}

#[test]
fn a_damaged_block_and_a_lost_file_are_repaired_from_the_mirror() {
    let (cluster, session) = mirrored();
    let rows = session.query(ROWS);
    cluster.ok(&["stop"]);
    let path = column_files(&cluster, "sdw1", 0)
        .into_values()
        .max_by_key(|path| path.metadata().unwrap().len())
        .unwrap();
    let sound = fs::read(&path).unwrap();
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .write_all_at(b"damage", sound.len() as u64 / 2)
        .unwrap();
    cluster.ok(&["recover"]);
    cluster.ok(&["rebalance"]);
    assert_eq!(cluster.connect().query(ROWS), rows);
    assert!(fs::read(&path).unwrap() == sound, "the block was not mended");

    cluster.ok(&["stop"]);
    fs::remove_file(&path).unwrap();
    cluster.ok(&["recover"]);
    assert_eq!(cluster.connect().query(ROWS), rows);
    assert!(fs::read(&path).unwrap() == sound, "the file was not restored");
}

#[test]
fn a_lost_master_is_rebuilt_and_the_old_one_is_fenced() {
    let (cluster, session) = mirrored();
    session.query("CREATE ROLE clerk; INSERT INTO notes VALUES (0, 'last')");
    let rows = session.query(ROWS);
    cluster.refuses(&["recover", "--master"], "stop it first");
    cluster.signal("master", Signal::KILL);
    let (home, old) = (cluster.directory().join("master"), cluster.directory().join("old"));
    fs::rename(&home, &old).unwrap();
    cluster.refuses(&["start"], "recover --master");
    cluster.ok(&["recover", "--master"]);
    let session = cluster.connect();
    assert_eq!(session.query(ROWS), rows);
    session.fails("CREATE ROLE clerk", "42710");

    let mut config = damson_control::config::ClusterConfig::load(&old.join("cluster.toml")).unwrap();
    config.master.listen.port = 0;
    fs::write(old.join("cluster.toml"), config.to_toml().unwrap()).unwrap();
    cluster.refuses(&["serve", "--data", old.to_str().unwrap()], "a newer one has taken over");
    assert_eq!(session.query(ROWS), rows);
}

#[test]
fn mirrors_are_added_to_a_running_cluster() {
    let cluster = TestCluster::start("--hosts 2 --segments 3");
    let session = cluster.connect();
    session.query(
        "CREATE TABLE notes AS SELECT id, 'x' note FROM generate_series(1, 100) id DISTRIBUTED BY (id)",
    );
    cluster.signal("sdw2", Signal::KILL);
    assert!(session.fails(ROWS, "58M01").message().contains("segment 2"));
    cluster.ok(&["start", "--mirrors"]);
    eventually("there are mirrors", || cluster.status()["segments"].as_array().unwrap().len() == 6);
    cluster.ok(&["recover"]);
    cluster.signal("sdw2", Signal::KILL);
    assert_eq!(session.query(ROWS), "100 5050 100");
}
