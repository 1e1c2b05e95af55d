//! The views that show what queries, groups and tables use, and the ids that tie queries to the log.

use std::{fs, thread};

use crate::harness::{TestCluster, eventually};

#[test]
fn a_running_query_shows_its_progress_its_spill_and_its_group() {
    let cluster = TestCluster::start("--segments 2 --memory 16MB");
    let (watcher, session) = (cluster.connect(), cluster.connect());
    watcher.query(
        "CREATE TABLE wide AS SELECT id, repeat(md5(id::text), 20) note FROM generate_series(1, 60000) id;
         CREATE RESOURCE GROUP etl WITH (concurrency = 3, memory_limit = 50);
         CREATE ROLE loader SUPERUSER RESOURCE GROUP etl; CREATE ROLE stranger",
    );
    // A cursor that is not read on keeps its sort's files.
    session.query("SET ROLE loader");
    session.query("BEGIN; DECLARE sorted CURSOR FOR SELECT * FROM wide ORDER BY note; FETCH sorted");
    let progress = "SELECT sum(rows_read), sum(rows_to_read) FROM gp_toolkit.gp_query_progress
                    JOIN pg_stat_activity USING (pid, query_id)";
    eventually("the scan is reported", || watcher.query(progress) == "60000 60000");
    let spills =
        "SELECT segid, size > 1000000, numfiles > 0, command_cnt FROM gp_toolkit.gp_workfile_usage_per_query";
    assert_eq!(watcher.query(&format!("{spills} ORDER BY 1")), "0 t t 2\n1 t t 2");
    assert!(cluster.ok(&["top", "--once", "--interval", "0.1"]).contains("100%"));
    let queue = "SELECT rsqname, rsqcountlimit, rsqholders, rsqwaiters, round(rsqmemorylimit / 2^20),
                 rsqmemoryvalue > 0 FROM gp_toolkit.gp_resqueue_status";
    assert!(watcher.query(queue).starts_with("etl 3 1 0 6"));
    // The result must be too large for any buffer, or the join would end and free its table.
    let join = "SELECT * FROM wide a JOIN wide b ON a.id % 20 = b.id % 20 WHERE b.id <= 1000";
    session.query(&format!("DECLARE joined CURSOR FOR {join}; FETCH joined"));
    eventually("the join's memory is reported", || watcher.query(queue) == "etl 3 1 0 6 t");
    let group =
        "SELECT (cpu_usage->>'1')::float BETWEEN 0 AND 101, (memory_usage->'0'->>'available')::int <= 6
                 FROM gp_toolkit.gp_resgroup_status";
    assert_eq!(watcher.query(group), "t t");
    watcher.query("SET ROLE stranger");
    assert_eq!(watcher.query(spills), "");
    watcher.query("RESET ROLE");
    session.query("COMMIT");
    assert_eq!(watcher.query(spills), "");
}

#[test]
fn bloat_and_missing_statistics_are_listed_while_they_last() {
    let cluster = TestCluster::start("--segments 2");
    let (session, reader) = (cluster.connect(), cluster.connect());
    session.query("CREATE TABLE notes (id int, note text)");
    let missing = "SELECT * FROM gp_toolkit.gp_stats_missing";
    assert_eq!(session.query(missing), "public notes f 2 0");
    session.query("INSERT INTO notes SELECT id, md5(id::text) FROM generate_series(1, 40000) id");
    assert_eq!(session.query(missing), "");

    let bloat = "SELECT bdirelname, bdirelpages > 10 * bdiexppages, bdidiag FROM gp_toolkit.gp_bloat_diag";
    assert_eq!(session.query(bloat), "");
    reader.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM notes");
    session.query("DELETE FROM notes WHERE id > 100");
    assert_eq!(session.query(bloat), "notes t significant amount of bloat suspected");
    reader.query("COMMIT");
    eventually("the table is compacted", || session.query(bloat).is_empty());
}

#[test]
fn the_log_names_a_slow_query_by_its_id() {
    let cluster = TestCluster::start("--segments 1");
    let (watcher, session) = (cluster.connect(), cluster.connect());
    session.query("SET log_min_duration_statement = 50; CREATE TABLE held AS SELECT 1 id");
    watcher.query("BEGIN; UPDATE held SET id = 2");
    let id = thread::scope(|scope| {
        scope.spawn(|| session.query("DELETE FROM held WHERE id = 1"));
        let waiting = "SELECT query_id FROM pg_stat_activity WHERE waiting";
        eventually("it waits", || !watcher.query(waiting).is_empty());
        let id = watcher.query(waiting);
        watcher.query("SELECT pg_sleep(0.05); ROLLBACK");
        id
    });
    let slow = format!("SELECT query FROM gp_toolkit.gp_slow_queries WHERE query_id = {id}");
    assert_eq!(watcher.query(&slow), "DELETE FROM held WHERE id = 1");
    let log = fs::read_to_string(cluster.directory().join("master/log")).unwrap();
    assert!(log.contains(&format!("query_id={id}")), "{log}");
}
