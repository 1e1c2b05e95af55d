//! Space comes back by itself.

use std::fs;

use crate::harness::{TestCluster, eventually};

fn segment_bytes(cluster: &TestCluster) -> u64 {
    let files = fs::read_dir(cluster.directory().join("sdw1/segment0")).unwrap();
    files.flatten().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
fn replaced_aborted_and_dropped_rows_leave_the_disk() {
    let cluster = TestCluster::start("--segments 1");
    let session = cluster.connect();
    let fill = "INSERT INTO t SELECT i, md5(i::text) FROM generate_series(1, 9000) i";
    session.query("CREATE TABLE t (k int PRIMARY KEY, v text)");
    session.query(fill);
    let live = segment_bytes(&cluster);
    for _ in 0..6 {
        session.query(&format!("BEGIN; DELETE FROM t; {fill}; COMMIT"));
        session.query("BEGIN; UPDATE t SET v = upper(v); ROLLBACK");
    }
    eventually("the dead rows are gone", || segment_bytes(&cluster) < 2 * live);
    assert_eq!(session.query("SELECT count(*) FROM t WHERE v = md5(k::text)"), "9000");
    session.query("DROP TABLE t");
    eventually("the table's files are gone", || segment_bytes(&cluster) < live / 2);
}
