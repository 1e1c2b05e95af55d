//! `damson backup`, `restore`, `config` and `top`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use serde_json::Value;

use crate::harness::{Session, TestCluster, eventually};
use crate::slt::entries;

const OBJECTS: &str = "
    CREATE ROLE clerk LOGIN PASSWORD 'secret';
    CREATE SCHEMA shop;
    CREATE TABLE shop.items (id serial PRIMARY KEY, price int, doubled int GENERATED ALWAYS AS (price * 2) STORED);
    INSERT INTO shop.items (price) SELECT i FROM generate_series(-1, 98) i;
    ALTER TABLE shop.items ADD CHECK (price > 0) NOT VALID;
    CREATE MATERIALIZED VIEW shop.stale AS SELECT count(*) AS items FROM shop.items;
    DELETE FROM shop.items WHERE price > 48;
    CREATE VIEW shop.total AS SELECT sum(doubled) FROM shop.items;
    GRANT USAGE ON SCHEMA shop TO clerk;
    GRANT SELECT ON shop.total TO clerk;
    CREATE TABLE days (day int) PARTITION BY RANGE (day) (START (0) END (30) EVERY (10));
    INSERT INTO days SELECT generate_series(0, 29);
    CREATE TABLE colours AS SELECT 'plum' AS name DISTRIBUTED REPLICATED";

fn with_database(url: &str, database: &str) -> Session {
    Session::connect(&format!("{}/{database}", url.rsplit_once('/').unwrap().0)).unwrap()
}

fn json(output: String) -> Value {
    serde_json::from_str(&output).unwrap()
}

#[test]
fn a_backup_under_load_restores_whole_onto_more_segments() {
    let (source, copy) = (TestCluster::start("--segments 2"), TestCluster::start("--hosts 2 --segments 3"));
    source.connect().query(OBJECTS);
    source.connect().query("CREATE DATABASE bank");
    let (bank, is_done) = (with_database(&source.url(), "bank"), &AtomicBool::new(false));
    for table in ["current", "savings"] {
        bank.query(&format!(
            "CREATE TABLE {table} AS SELECT i AS id, 100 AS balance FROM generate_series(0, 49) i"
        ));
    }
    let path = source.path("backups").display().to_string();
    thread::scope(|scope| {
        scope.spawn(move || {
            for turn in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let (from, to) = (turn % 50, turn * 7 % 50);
                bank.query(&format!("UPDATE current SET balance = balance - 1 WHERE id = {from}; UPDATE savings SET balance = balance + 1 WHERE id = {to}"));
            }
        });
        let ran = source.run(&["backup", &path], b"");
        is_done.store(true, Ordering::Relaxed);
        assert!(ran.is_ok, "{ran:?}");
    });

    copy.ok(&["restore", &path]);
    copy.restart();
    let sum = "SELECT sum(balance) FROM (SELECT * FROM current UNION ALL SELECT * FROM savings) AS accounts";
    assert_eq!(with_database(&copy.url(), "bank").query(sum), "10000");
    let session = copy.connect();
    assert_eq!(session.query("SELECT * FROM shop.total, shop.stale, colours"), "2350 100 plum");
    assert_eq!(session.query("SELECT count(*), count(DISTINCT gp_segment_id) FROM days"), "30 3");
    assert_eq!(session.query("INSERT INTO shop.items (price) VALUES (5) RETURNING id, doubled"), "101 10");
    session.fails("INSERT INTO shop.items (id, price) VALUES (7, 1)", "23505");
    session.fails("INSERT INTO shop.items (price) VALUES (0)", "23514");
    session.query("CREATE TABLE later AS SELECT 1 AS one");
    let clerk =
        Session::connect(&format!("postgresql://clerk:secret@{}", copy.url().split_once('@').unwrap().1))
            .unwrap();
    assert_eq!(clerk.query("SELECT * FROM shop.total"), "2360");
    clerk.fails("SELECT * FROM shop.items", "42501");
    clerk.fails("SELECT damson_catalog()", "42501");
    clerk.fails("SELECT damson_replace_catalog('')", "42501");

    copy.refuses(&["restore", &path], "--overwrite");
    copy.ok(&["restore", &path, "--overwrite"]);
    assert_eq!(session.query("SELECT * FROM shop.total"), "2350");
    session.fails("SELECT * FROM later", "42P01");
}

#[test]
fn a_later_backup_adds_little_and_a_damaged_one_is_refused() {
    let cluster = TestCluster::start("--segments 2");
    let session = cluster.connect();
    session.query("CREATE TABLE big AS SELECT i, md5(i::text) AS hash FROM generate_series(1, 20000) i");
    let backup = || json(cluster.ok(&["backup", "backups", "--json"]))["bytes_written"].as_u64().unwrap();
    let first = backup();
    session.query("CREATE TABLE small AS SELECT 1 AS one");
    assert!(backup() < first / 20);
    assert_eq!(cluster.ok(&["restore", "backups", "--list"]).lines().count(), 2);

    let mut files =
        [entries(&cluster.path("backups/data")), entries(&cluster.path("backups/backups")).split_off(1)]
            .concat();
    for file in &files {
        let mut bytes = fs::read(file).unwrap();
        let middle = bytes.len() * 3 / 4;
        bytes[middle] ^= 1;
        fs::write(file, &bytes).unwrap();
        cluster.refuses(&["restore", "backups", "--overwrite"], "is damaged");
        bytes[middle] ^= 1;
        fs::write(file, &bytes).unwrap();
    }
    fs::remove_file(files.swap_remove(0)).unwrap();
    cluster.refuses(&["restore", "backups", "--overwrite"], "nothing was restored");
    cluster.refuses(&["restore", "elsewhere"], "no complete backup");
    assert_eq!(session.query("SELECT count(*) FROM big, small"), "20000");
    backup();
    cluster.ok(&["restore", "backups", "--verify"]);
}

#[test]
fn a_setting_holds_for_new_sessions_and_after_a_restart() {
    let cluster = TestCluster::start("--segments 1");
    assert_eq!(cluster.ok(&["config", "set", "statement_timeout", "90s"]), "statement_timeout = 90s\n");
    cluster.refuses(&["config", "set", "statement_timeout", "soon"], "invalid value");
    cluster.refuses(&["config", "set", "no_such_setting", "1"], "unrecognized");
    cluster.restart();
    assert_eq!(cluster.connect().query("SHOW statement_timeout"), "90s");
    assert!(cluster.ok(&["config"]).contains("90s"));
    assert_eq!(cluster.ok(&["config", "reset", "statement_timeout"]), "statement_timeout = 0\n");
}

#[test]
fn top_shows_a_waiting_query() {
    let cluster = TestCluster::start("--segments 2");
    let (holder, waiter) = (cluster.connect(), cluster.connect());
    holder.query("CREATE TABLE t (a int)");
    holder.query("BEGIN; LOCK TABLE t");
    let waiting = thread::spawn(move || waiter.query("SELECT count(*) FROM t"));
    eventually("top shows it", || {
        let view = json(cluster.ok(&["top", "--json", "--interval", "0.1"]));
        assert_eq!(view["segments"].as_array().unwrap().len(), 2);
        view["queries"]
            .as_array()
            .unwrap()
            .iter()
            .any(|query| query["state"] == "waiting: Lock" && query["text"] == "SELECT count(*) FROM t")
    });
    holder.query("COMMIT");
    assert_eq!(waiting.join().unwrap(), "0");
}
