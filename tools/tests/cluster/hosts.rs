//! What a host does when a query fails, memory is short, a core is busy or its files are damaged.

use std::fs;
use std::os::unix::fs::FileExt;
use std::thread;

use rustix::process::Signal;

use crate::harness::{TestCluster, eventually};

const NOTES: &str = "CREATE TABLE notes AS SELECT id, md5(id::text) note FROM generate_series(1, 40000) id DISTRIBUTED BY (id)";

/// The sum of one field of the segments' usage.
pub fn usage(cluster: &TestCluster, field: &str) -> u64 {
    cluster.status()["segments"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|copy| copy["usage"][field].as_u64())
        .sum()
}

#[test]
fn a_failure_on_one_segment_ends_the_query_everywhere() {
    let cluster = TestCluster::start("--hosts 2 --segments 3 --memory 256kB");
    let session = cluster.connect();
    session.query(NOTES);
    let failing = "(SELECT note FROM notes WHERE 1 / (id - 39000) < 2)";
    session.fails(
        &format!("INSERT INTO notes SELECT id, note FROM notes JOIN {failing} f USING (note)"),
        "22012",
    );
    for field in ["queries", "query_memory_bytes", "spill_files"] {
        eventually("the hosts hold nothing of it", || usage(&cluster, field) == 0);
    }
    assert_eq!(session.query("SELECT count(*) FROM notes a JOIN notes b USING (note)"), "40000");
}

#[test]
fn an_endless_query_holds_up_neither_a_lookup_nor_its_cancel() {
    let cluster = TestCluster::start("--segments 1");
    let (session, busy) = (cluster.connect(), cluster.connect());
    session.query(NOTES);
    let pid = busy.query("SELECT pg_backend_pid()");
    thread::scope(|scope| {
        let endless = "SELECT count(*) FROM notes a, notes b, notes c WHERE a.id + b.id < c.id";
        scope.spawn(move || busy.fails(endless, "57014"));
        eventually("it runs", || usage(&cluster, "queries") == 1);
        assert_eq!(session.query("SELECT id FROM notes WHERE id = 7"), "7");
        session.query(&format!("SELECT pg_cancel_backend({pid})"));
    });
    eventually("it has ended", || usage(&cluster, "queries") == 0);
}

#[test]
fn a_silent_host_is_an_error_and_a_second_process_is_refused() {
    let cluster = TestCluster::start("--hosts 2 --segments 2");
    let session = cluster.connect();
    session.query(NOTES);
    cluster.signal("sdw2", Signal::STOP);
    assert!(session.fails("SELECT count(*) FROM notes", "58M01").message().contains("segment 1"));
    cluster.refuses(&["serve", "--data", cluster.directory().join("sdw2").to_str().unwrap()], "in use");
    cluster.signal("sdw2", Signal::CONT);
    cluster.ok(&["recover"]);
    assert_eq!(session.query("SELECT count(*) FROM notes"), "40000");
}

#[test]
fn without_a_mirror_damage_and_loss_are_errors() {
    let cluster = TestCluster::start("--hosts 2 --segments 2");
    cluster.connect().query(NOTES);
    cluster.ok(&["stop"]);
    let files = fs::read_dir(cluster.directory().join("sdw1/segment0")).unwrap().flatten();
    let path =
        files.map(|file| file.path()).find(|path| path.extension().is_some_and(|end| end == "columns"));
    let file = fs::File::options().write(true).open(path.unwrap()).unwrap();
    file.write_all_at(b"damage", file.metadata().unwrap().len() / 2).unwrap();
    cluster.ok(&["start"]);
    let session = cluster.connect();
    session.fails("SELECT sum(id), max(note) FROM notes", "XX001");

    cluster.signal("sdw2", Signal::KILL);
    let home = cluster.directory().join("sdw2");
    fs::remove_dir_all(home.join("segment1")).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| cluster.run(&["serve", "--data", home.to_str().unwrap()], b""));
        eventually("status says so", || cluster.run(&["status"], b"").stdout.contains("empty or incomplete"));
        let refusal = session.try_query("SELECT count(*) FROM notes");
        cluster.signal("sdw2", Signal::TERM);
        assert_eq!(refusal.unwrap_err().code().unwrap().code(), "58M01");
    });
}
