//! A cluster grows, or gives up a host, under load, and every row is still there exactly once.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::failover::Bank;
use crate::harness::{Session, TestCluster, eventually};

const TABLES: &str = "
    CREATE TABLE hashed (id int PRIMARY KEY, kind int) DISTRIBUTED BY (id);
    CREATE TABLE scattered (id int, kind int) DISTRIBUTED RANDOMLY;
    CREATE TABLE kinds (kind int PRIMARY KEY, weight int) DISTRIBUTED REPLICATED;
    CREATE TABLE parted (id int, kind int) DISTRIBUTED BY (id) PARTITION BY RANGE (kind);
    CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (5);
    CREATE TABLE high PARTITION OF parted FOR VALUES FROM (5) TO (10);
    INSERT INTO kinds SELECT kind, kind * 3 FROM generate_series(0, 9) kind;
    INSERT INTO hashed SELECT id, id % 10 FROM generate_series(1, 4000) id;
    INSERT INTO scattered SELECT * FROM hashed;
    INSERT INTO parted SELECT * FROM hashed";

const JOINED: &str = "
    SELECT count(*), sum(id), sum(weight)
    FROM hashed JOIN parted USING (id, kind) JOIN scattered USING (id, kind) JOIN kinds USING (kind)";
const ANSWER: &str = "4000 8002000 54000";

#[test]
fn growing_under_load_moves_only_the_rows_that_change_owner() {
    let cluster = TestCluster::start("--mirrors --segments 2");
    let (session, old_snapshot) = (cluster.connect(), cluster.connect());
    session.query(TABLES);
    session.query("CREATE TABLE places AS SELECT id, gp_segment_id AS place FROM hashed");
    old_snapshot.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 FROM pg_class");
    Bank::run(&cluster, |bank| {
        for (attempt, victim) in ["master", "sdw1"].into_iter().enumerate() {
            let mut expand = Command::new(env!("CARGO_BIN_EXE_damson"));
            expand.args(["expand", "--segments", "4", "--data"]).arg(cluster.directory());
            let mut expanding = expand.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            thread::sleep(Duration::from_millis(400 + 300 * attempt as u64));
            expanding.kill().and_then(|()| expanding.wait()).unwrap();
            if attempt == 0 {
                assert_eq!(old_snapshot.query(JOINED), ANSWER);
            }
            old_snapshot.try_query("ROLLBACK").ok();
            cluster.signal(victim, Signal::KILL);
            cluster.ok(&["recover"]);
            assert_eq!(cluster.connect().query(JOINED), ANSWER);
        }
        cluster.ok(&["expand", "--segments", "4"]);
        bank.await_writes();
    });
    let session = cluster.connect();
    assert_eq!(session.query(JOINED), ANSWER);
    assert_eq!(session.query("SELECT DISTINCT numsegments FROM gp_distribution_policy"), "4");
    assert_eq!(session.query("SELECT count(DISTINCT gp_segment_id) FROM parted"), "4");
    let moves =
        "SELECT DISTINCT h.gp_segment_id FROM hashed h JOIN places USING (id) WHERE h.gp_segment_id <> place";
    assert_eq!(session.query(&format!("{moves} ORDER BY 1")), "2\n3");
    for id in 1..=20 {
        assert_eq!(session.query(&format!("SELECT kind FROM hashed WHERE id = {id}")), (id % 10).to_string());
        session.fails(&format!("INSERT INTO hashed VALUES ({id}, 0)"), "23505");
    }
    cluster.refuses(&["expand", "--segments", "3"], "can only grow");
}

/// The tables of `TABLES` that have the same rows, and one that is replicated.
const ALIKE: [&str; 4] = ["hashed", "scattered", "parted", "copied"];

fn contents(session: &Session, table: &str) -> String {
    session.query(&format!("SELECT id, kind FROM {table} ORDER BY 1, 2"))
}

/// Inserts, updates, deletes, changes keys and partitions, and rolls back.
fn churn(table: &str, round: i32) -> String {
    let new = 10_000 * round;
    format!(
        "INSERT INTO {table} SELECT id, id % 10 FROM generate_series({new}, {new} + 500) id;
         UPDATE {table} SET kind = (kind + 3) % 10 WHERE id % 7 = {round};
         UPDATE {table} SET id = -id WHERE id % 11 = {round};
         DELETE FROM {table} WHERE id % 13 = {round};
         SAVEPOINT undone; DELETE FROM {table}; ROLLBACK TO undone"
    )
}

#[test]
fn writes_go_on_while_a_table_moves() {
    let cluster = TestCluster::start("--segments 2");
    let [session, straggler, mover, reader] = [(); 4].map(|()| cluster.connect());
    session.query(TABLES);
    session.query("CREATE TABLE copied AS SELECT * FROM hashed DISTRIBUTED REPLICATED");
    for segments in [3, 5] {
        let settings = cluster.directory().join("cluster.toml");
        let grown = std::fs::read_to_string(&settings).unwrap().replace(
            &format!("segments = {}", if segments == 3 { 2 } else { 3 }),
            &format!("segments = {segments}"),
        );
        std::fs::write(cluster.path("grown.toml"), grown).unwrap();
        cluster.ok(&["init", "--config", "grown.toml"]);
        eventually("the segments are in use", || cluster.status()["active_segments"] == segments);
        for table in ALIKE {
            session.query(&format!("CREATE TABLE model AS SELECT * FROM {table}"));
            reader.query("BEGIN ISOLATION LEVEL REPEATABLE READ");
            let lookups = format!("SELECT sum(kind) FROM {table} JOIN kinds USING (kind) WHERE id = ");
            let read = || {
                [
                    contents(&reader, table),
                    (1..20).map(|id| reader.query(&format!("{lookups} {id}"))).collect(),
                ]
            };
            let before = read();
            let change = |session: &Session, round| {
                session.query(&format!("BEGIN; {}; {}", churn(table, round), churn("model", round)));
            };
            // The move cannot end before this transaction does, so all that follows meets it under way.
            straggler.query(&format!("BEGIN; LOCK {table} IN ROW EXCLUSIVE MODE"));
            thread::scope(|scope| {
                scope.spawn(|| mover.query(&format!("ALTER TABLE {table} EXPAND TABLE")));
                let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
                eventually("the rows are copied", || session.query(waiting) == "1");
                change(&session, segments - 2);
                session.query("COMMIT");
                assert_eq!(contents(&session, table), contents(&session, "model"), "{table}");
                change(&straggler, segments - 1);
                straggler.query("COMMIT");
            });
            assert_eq!(contents(&session, table), contents(&session, "model"), "{table}");
            assert_eq!(read(), before, "an older snapshot of {table}");
            reader.fails(&format!("INSERT INTO {table} VALUES (0, 0)"), "40001");
            reader.query("ROLLBACK");
            let spread =
                format!("SELECT count(DISTINCT gp_segment_id), count(*) FROM gp_dist_random('{table}')");
            let copies = if table == "copied" { segments } else { 1 };
            let expected = session.query(&format!("SELECT {segments}, {copies} * count(*) FROM model"));
            assert_eq!(session.query(&spread), expected, "{table}");
            session.query("DROP TABLE model");
        }
        for table in ["hashed", "parted"] {
            let astray = format!("FROM {table} WHERE gp_segment_id <> damson_segment({segments}, id)");
            assert_eq!(session.query(&format!("SELECT count(*) {astray}")), "0");
        }
    }
    let before = ALIKE.map(|table| contents(&session, table));
    cluster.restart();
    assert_eq!(ALIKE.map(|table| contents(&cluster.connect(), table)), before);
}

#[test]
fn from_elsewhere_it_does_what_the_master_s_settings_say_or_fails() {
    let cluster = TestCluster::start("--segments 2");
    cluster.connect().query(TABLES);
    let (url, settings) = (cluster.url(), cluster.directory().join("master/cluster.toml"));
    let before = std::fs::read_to_string(&settings).unwrap();
    cluster.refuses(&["expand", "--url", &url, "--segments", "3"], "does not have this change");
    std::fs::write(&settings, before.replace("segments = 2", "segmnts = 3")).unwrap();
    cluster.refuses(&["expand", "--url", &url], "unknown field `segmnts`");
    assert_eq!(cluster.status()["healthy"], false);
    std::fs::write(&settings, before.replace("segments = 2", "segments = 3")).unwrap();
    assert_eq!(cluster.ok(&["expand", "--url", &url]), "The cluster has 3 segments; 4 tables moved.\n");
}

#[test]
fn a_host_of_another_release_is_refused_by_name() {
    let (cluster, host) = (TestCluster::start("--segments 1"), TcpListener::bind("127.0.0.1:0").unwrap());
    let settings = cluster.directory().join("master/cluster.toml");
    let added = format!("[[host]]\nname = 'old'\naddress = '{}'\nsegments = 1\n", host.local_addr().unwrap());
    std::fs::write(&settings, std::fs::read_to_string(&settings).unwrap() + &added).unwrap();
    let mut greeted = Vec::new();
    eventually("the master says why", || {
        let mut master = host.accept().unwrap().0;
        master.write_all(format!("DAMSON\0\0{:\0<24}", "0.0.9").as_bytes()).unwrap();
        greeted.push(master);
        cluster.status()["problems"].to_string().contains("the other end runs Damson 0.0.9")
    });
}

#[test]
fn a_retired_host_can_be_switched_off() {
    for shape in ["--hosts 3 --segments 3 --mirrors", "--hosts 2 --segments 2"] {
        let cluster = TestCluster::start(shape);
        cluster.connect().query(TABLES);
        Bank::run(&cluster, |bank| {
            cluster.ok(&["expand", "--retire", "sdw1"]);
            cluster.signal("sdw1", Signal::KILL);
            bank.await_writes();
        });
        cluster.ok(&["status"]);
        cluster.restart();
        assert_eq!(cluster.connect().query(JOINED), ANSWER);
    }
}
