//! The life of a local cluster through the command line, and bad input to it.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::harness::{Session, TestCluster, eventually};

#[test]
fn a_cluster_keeps_its_rows_through_stop_and_start() {
    let cluster = TestCluster::start("--hosts 2 --segments 3");
    cluster.connect().query("CREATE TABLE t AS SELECT i FROM generate_series(1, 1000) i DISTRIBUTED BY (i)");
    let status = cluster.status();
    assert_eq!(status["hosts"].as_array().unwrap().len(), 2);
    assert_eq!(status["segments"].as_array().unwrap().len(), 3);
    assert!(cluster.ok(&["start"]).contains("already running"));
    assert_eq!(cluster.status()["master"]["pid"], status["master"]["pid"]);
    cluster.refuses(&["start", "--segments", "4"], "damson expand");

    cluster.ok(&["stop"]);
    let stopped = cluster.run(&["status"], b"");
    assert!(!stopped.is_ok && stopped.stdout.contains("the master is not running"), "{stopped:?}");
    cluster.refuses(&["sql", "-c", "SELECT 1"], "damson start");
    cluster.ok(&["start"]);
    cluster.ok(&["status"]);
    assert_eq!(cluster.connect().query("SELECT count(*), sum(i) FROM t"), "1000 500500");
}

#[test]
fn a_dead_host_is_an_error_until_start_replaces_it() {
    let cluster = TestCluster::start("--hosts 2 --segments 2");
    let session = cluster.connect();
    session.query("CREATE TABLE t AS SELECT i FROM generate_series(1, 100) i DISTRIBUTED BY (i)");
    cluster.signal("sdw2", Signal::KILL);
    assert!(session.try_query("SELECT count(*) FROM t").unwrap_err().as_db_error().is_some());
    eventually("status says so", || !cluster.run(&["status"], b"").is_ok);
    cluster.ok(&["start"]);
    assert_eq!(session.query("SELECT count(*) FROM t"), "100");
}

#[test]
fn a_bad_start_creates_nothing() {
    let (cluster, taken) = (TestCluster::empty(), TcpListener::bind("127.0.0.1:0").unwrap());
    cluster.refuses(&["start", "--port", &taken.local_addr().unwrap().port().to_string()], "already in use");
    cluster.refuses(&["start", "--port", "0", "--hosts", "1", "--mirrors"], "two or more hosts");
    cluster.refuses(&["start", "--memory", "lots"], "not a size");
    fs::write(cluster.path("cluster.toml"), "mirrors = false\nmirorrs = true\n").unwrap();
    cluster.refuses(&["init", "--config", "cluster.toml"], "line 2");
    cluster.refuses(&["url"], "there is no cluster");
    assert!(!cluster.directory().exists());
}

#[test]
fn only_its_owner_can_get_in() {
    let cluster = TestCluster::start("--segments 1");
    let url = cluster.url();
    assert!(url.contains("@127.0.0.1:"), "{url}");
    let refusal = Session::connect(&url.replace('@', "x@")).err().unwrap();
    assert_eq!(refusal.code().unwrap().code(), "28P01");
    assert_eq!(cluster.directory().metadata().unwrap().permissions().mode() & 0o077, 0);
    let master = cluster.directory().join("master");
    cluster.refuses(&["serve", "--data", master.to_str().unwrap()], "in use by another process");
}

#[test]
fn the_shell_runs_scripts_and_stops_at_an_error() {
    let cluster = TestCluster::start("--segments 2");
    let script = "CREATE TABLE t (a int, b text) DISTRIBUTED BY (a);\nCOPY t FROM stdin;\n1\tx;y\n2\t\\N\n\\.\n\
        INSERT INTO t VALUES (3, ''), (4, 'a,\"b');\nSELECT nothing;\nDROP TABLE t;\n";
    let ran = cluster.run(&["sql"], script.as_bytes());
    assert!(
        !ran.is_ok && ran.stderr.contains("stdin:7: ERROR:  column \"nothing\" does not exist"),
        "{ran:?}"
    );
    let print =
        |format: &[&str]| cluster.ok(&[&["sql", "-c", "SELECT * FROM t ORDER BY a"], format].concat());
    assert_eq!(print(&["--csv"]), "a,b\n1,x;y\n2,\n3,\"\"\n4,\"a,\"\"b\"\n");
    assert_eq!(print(&["-tA"]), "1|x;y\n2|\n3|\n4|a,\"b\n");
    assert_eq!(print(&[]), " a | b\n---+------\n 1 | x;y\n 2 |\n 3 |\n 4 | a,\"b\n(4 rows)\n\n");
    let rows: serde_json::Value = serde_json::from_str(&print(&["--json"])).unwrap();
    assert_eq!(rows[1], serde_json::json!({ "a": "2", "b": null }));

    fs::write(cluster.path("dump.sql"), "\\restrict k\n-- two\rSELECT 2;\n\\unrestrict k\n").unwrap();
    assert_eq!(cluster.ok(&["sql", "-tAc", "SELECT 1", "-f", "dump.sql", "-c", "SELECT 3"]), "1\n2\n3\n");
    cluster.refuses(&["sql", "-c", "\\restrict k", "-c", "\\i dump.sql"], "not allowed");
}

#[test]
fn a_bad_copy_row_is_named_and_nothing_is_loaded() {
    let cluster = TestCluster::start("--hosts 2 --segments 3");
    let session = cluster.connect();
    session.query("CREATE TABLE t (a int, b text) DISTRIBUTED BY (a)");
    let good: String = (0..60_000).map(|n| format!("{n},\"two\nlines, {n}\"\n")).collect();
    let error = session
        .copy_in("COPY t FROM STDIN (FORMAT csv)", format!("{good}x,y\n{good}").as_bytes())
        .unwrap_err();
    assert_eq!(error.as_db_error().unwrap().where_(), Some("COPY t, line 120001, column a: \"x\""));
    assert_eq!(session.query("SELECT count(*) FROM t"), "0");

    assert_eq!(session.copy_in("COPY t FROM STDIN (FORMAT csv)", good.as_bytes()).unwrap(), 60_000);
    assert!(session.copy_out("COPY (SELECT * FROM t ORDER BY a) TO STDOUT (FORMAT csv)") == good.as_bytes());
}

#[test]
fn the_demo_runs_all_queries_and_leaves_the_cluster_up() {
    let cluster = TestCluster::empty();
    let output = cluster.ok(&["demo", "--scale", "0.002", "--port", "0", "--segments", "2"]);
    assert!(output.contains("\n22 ") && output.contains(&cluster.url()), "{output}");
    assert_eq!(cluster.connect().query("SELECT count(*) FROM orders"), "3000");
}

#[test]
fn a_running_process_bounds_its_log() {
    let cluster = TestCluster::start("--segments 1");
    let log = cluster.directory().join("master/log");
    std::fs::File::options().append(true).open(&log).unwrap().set_len(17 << 20).unwrap();
    cluster.signal("sdw1", rustix::process::Signal::KILL);
    let size = |path: &std::path::Path| std::fs::metadata(path).map_or(0, |found| found.len());
    crate::harness::eventually("the master has logged the loss afresh", || {
        (1..1 << 20).contains(&size(&log))
    });
    assert!(size(&log.with_extension("old")) >= 17 << 20);
}
