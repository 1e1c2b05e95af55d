//! Input past each limit of `docs/limits.md` is refused, under a cap on memory, while another session goes on.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::harness::{Session, TestCluster, eventually};
use crate::raw::Raw;
use crate::sandbox;

/// Of address space, of which threads' stacks take most.
const MEMORY_CAP: u64 = 6 << 30;

fn list(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (1..=count).map(item).collect::<Vec<_>>().join(separator)
}

fn nested(count: usize, open: &str, core: &str, close: &str) -> String {
    format!("{}{core}{}", open.repeat(count), close.repeat(count))
}

/// Each statement must fail with its SQLSTATE, or succeed if that is empty. Prints how long each took.
fn check(cases: &[(&str, String)]) {
    let cluster = TestCluster::start("--segments 2 --memory 64MB");
    let (session, bystander) = (cluster.connect(), cluster.connect());
    session.query("CREATE TABLE t AS SELECT id, 'x' AS note FROM generate_series(1, 5000) id");
    ["master", "sdw1"].into_iter().for_each(|name| cluster.cap_memory(name, MEMORY_CAP));
    bystander.query("BEGIN; INSERT INTO t VALUES (0, 'x')");
    let mut wrong = Vec::new();
    for (expected, sql) in cases {
        let started = Instant::now();
        let error = session.try_query(sql).err();
        let state = error.as_ref().map_or("", |error| error.code().map_or("lost", |state| state.code()));
        println!("{:>6} ms  {state:5}  {:.90}", started.elapsed().as_millis(), sql.trim());
        wrong.extend((state != *expected).then(|| format!("{sql:.90}: {:.300}", format!("{error:?}"))));
        assert_eq!(bystander.query("SELECT count(*) FROM t"), "5001");
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    bystander.query("COMMIT");
    cluster.assert_no_panics();
}

#[test]
fn statements() {
    let view = |n: usize| {
        format!("CREATE VIEW v{n} AS {}", list(70, " UNION ALL ", |_| format!("TABLE v{}", n - 1)))
    };
    check(&[
        ("", format!("SELECT {} FROM t", nested(900, "abs(", "id", ")"))),
        ("", format!("SELECT count(*) FROM {}", nested(200, "(SELECT * FROM ", "t", " LIMIT 9) s"))),
        ("", format!("SELECT {}", list(1664, ",", |n| format!("(SELECT max(id) FROM t WHERE id < {n})")))),
        ("54001", format!("SELECT {}", nested(20_000, "(", "1", ")"))),
        ("54001", format!("SELECT {}", nested(20_000, "", "1", "+1"))),
        ("54001", format!("SELECT {}", nested(2000, "(SELECT ", "1", ")"))),
        ("54001", format!("SELECT FROM {}", list(2000, " CROSS JOIN ", |n| format!("t t{n}")))),
        (
            "54001",
            format!(
                "SELECT {} FROM t s",
                list(601, ",", |n| format!("(SELECT note FROM t WHERE id = s.id + {n})"))
            ),
        ),
        (
            "54001",
            format!("SELECT FROM ({}) s", list(10_001, " UNION ALL ", |_| "(SELECT FROM t LIMIT 1)".into())),
        ),
        ("54001", format!("SELECT {}", nested(20, "ROW(", "'\"'", ")"))),
        ("", format!("SELECT {}1", "~/**/".repeat(200))),
        ("54001", format!("SELECT FROM t GROUP BY CUBE ({})", list(13, ",", |n| format!("id + {n}")))),
        ("54001", format!("SELECT 1{}", " ".repeat(10_000_000))),
        ("", format!("CREATE VIEW v0 AS SELECT 1; {}", list(3, ";", view))),
        ("54001", "TABLE v3".into()),
        ("54001", list(70, " UNION ALL ", |_| "TABLE v2".into())),
        (
            "",
            format!("CREATE VIEW wide AS SELECT {}", list(1600, ",", |n| format!("id AS c{n}")) + " FROM t"),
        ),
        ("54001", list(700, " UNION ALL ", |_| "SELECT FROM wide".into())),
        ("42P02", "SELECT $65536".into()),
        ("54011", format!("SELECT {}", list(1665, ",", |n| n.to_string()))),
    ]);
}

#[test]
fn objects() {
    let table = |name: &str, columns| {
        format!("CREATE TABLE {name} ({})", list(columns, ",", |n| format!("c{n} int")))
    };
    check(&[
        ("", format!("{}; INSERT INTO wide VALUES (1); SELECT * FROM wide", table("wide", 1600))),
        ("54011", table("wider", 1601)),
        ("54011", "ALTER TABLE wide ADD more int".into()),
        ("54011", format!("CREATE INDEX ON wide ({})", list(33, ",", |n| format!("c{n}")))),
        ("54023", format!("CREATE FUNCTION f({}) RETURNS int RETURN 1", list(101, ",", |_| "int".into()))),
        (
            "54000",
            "CREATE TABLE p (a int) PARTITION BY RANGE (a) (START (0) END (1000000000) EVERY (1))".into(),
        ),
        ("53200", "SELECT count(pg_advisory_xact_lock(n)) FROM generate_series(1, 1000000000) n".into()),
        ("", "SELECT pg_advisory_xact_lock(1)".into()),
        ("", "CREATE TABLE many AS SELECT 0 AS k FROM generate_series(1, 1200000) DISTRIBUTED BY (k)".into()),
        ("53200", "SELECT count(*) FROM (SELECT * FROM many FOR UPDATE) s".into()),
        ("", "SELECT * FROM many LIMIT 1 FOR UPDATE".into()),
    ]);
}

#[test]
fn values() {
    check(&[
        ("", "CREATE TABLE big AS SELECT repeat(repeat('x', 1000), 50000) AS note; SELECT * FROM big".into()),
        ("54000", "SELECT repeat('xx', 1000000000)".into()),
        ("54000", "SELECT format('%2000000000s', 'x')".into()),
        ("54000", "SELECT array_fill(1, ARRAY[100000000])".into()),
        ("54000", "SELECT array_fill(1, ARRAY[10000, 10000])".into()),
        ("54000", "SELECT '{{{{{{{1}}}}}}}'::int[]".into()),
        ("54000", "SELECT max(length(repeat(repeat(note, 10000), 1000 + id))) FROM t".into()),
        ("54000", "SELECT max(length(lpad(note, 10000000 + id))) FROM t".into()),
        ("54000", "SELECT max(length(repeat('x', 10000000) || id)) FROM t".into()),
        ("53200", "SELECT length(string_agg(repeat(a.note, 1000), '')) FROM t a, t b".into()),
        ("22003", "SELECT 1e131072".into()),
        ("22003", "SELECT 9.9 ^ 1000000000".into()),
        ("54001", format!("SELECT '{}'::jsonb", nested(100_000, "[", "", "]"))),
        ("54001", format!("SELECT jsonb_path_exists('1', '${}')", ".a".repeat(201))),
        ("2201B", "SELECT 'a' ~ '((a{255}){255}){255}'".into()),
        ("2201B", r"SELECT repeat('a', 60) ~ '^(a|aa)+\1b'".into()),
        ("2201B", format!("SELECT 'a' ~ '{}'", nested(100_000, "(", "", ")"))),
    ]);
}

/// Nor are the arguments, if they are made from constants.
#[test]
fn results_that_would_be_too_large_are_not_made() {
    let cluster = TestCluster::start("--segments 1 --memory 64MB");
    let session = cluster.connect();
    session.query("CREATE TABLE t AS SELECT id, 'x' AS note FROM generate_series(1, 5000) id");
    let (half, long) = ("repeat('x', 600 * 1024 * 1024)", "repeat('y', 100000)");
    for expression in [
        format!("{half} || {half}"),
        format!("repeat({half}, 2)"),
        format!("concat({half}, NULL, id, {half})"),
        format!("concat_ws({half}, 1, 2, 3)"),
        "rpad('x', 200000000) || repeat('y', 1000000000)".into(),
        format!("replace({long}, 'y', {long})"),
        format!("regexp_replace(repeat('y', 20000), 'y', {long} || '\\&', 'g')"),
        format!("array_to_string(array_fill(1, ARRAY[20000]), {long})"),
        format!("array_to_string(array_fill(NULL::int, ARRAY[20000]), '', {long})"),
        format!("array_replace(array_fill('a'::text, ARRAY[20000]), 'a', {long})::text"),
        "format('%600000000s%600000000s', 'a', 'b')".into(),
        format!("format(repeat('%1$s', 20000), {long})"),
        format!("concat(repeat({long}, 100), id)"),
        format!("concat_ws(repeat({long}, 100), note, id)"),
        format!("repeat({long}, 100)::bytea || id::text::bytea"),
        format!("overlay(repeat({long}, 100) PLACING note FROM id)"),
    ] {
        session.fails(&format!("SELECT max(length({expression})) FROM t"), "54000");
        for name in ["master", "sdw1"] {
            assert!(cluster.memory(name, "VmHWM") < 400 << 20, "{name} began to make {expression}");
        }
    }
    let unreached = format!("SELECT max(CASE WHEN id < 0 THEN {half} || {half} ELSE note END) FROM t");
    assert_eq!(session.query(&unreached), "x");
    assert_eq!(session.query("SELECT max(repeat(nullif(note, 'x'), 2000000000)) FROM t"), "NULL");
}

#[test]
fn functions() {
    let function = |name: &str, returns: &str, body: &str| {
        format!(
            "CREATE FUNCTION {name}(n int) RETURNS {returns} LANGUAGE plpgsql AS $$ {body} $$; SELECT count(*) FROM {name}(900)"
        )
    };
    check(&[
        ("", function("finite", "int", "BEGIN RETURN CASE WHEN n > 0 THEN finite(n - 1) END; END")),
        (
            "",
            format!(
                "DO $$ DECLARE v0 int := 0; {} BEGIN ASSERT v5000 = 5000; END $$",
                list(5000, "", |n| format!("v{n} int := v{} + 1;", n - 1))
            ),
        ),
        ("54001", function("endless", "int", "BEGIN RETURN endless(n); END")),
        ("54001", format!("DO $$ {} $$", nested(100_000, "BEGIN ", "", "END; "))),
        ("54001", "DO $$ DECLARE r record := ROW(1); BEGIN LOOP r := ROW(r, r); END LOOP; END $$".into()),
        ("54000", "DO $$ DECLARE a int[]; BEGIN a[10000001] := 1; END $$".into()),
        (
            "54000",
            function(
                "flood",
                "SETOF text",
                "DECLARE s text := repeat(repeat('x', 1000), 10000); BEGIN LOOP RETURN NEXT s; END LOOP; END",
            ),
        ),
    ]);
}

#[test]
fn sessions_and_messages() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let cluster = TestCluster::start("--segments 1");
    let (url, session) = (cluster.url(), cluster.connect());
    let mut crowd: Vec<Raw> = (1..1000).map(|_| Raw::log_in(&url.parse().unwrap())).collect();
    assert_eq!(Session::connect(&url).err().unwrap().code().unwrap().code(), "53300");
    crowd[0].socket.write_all(&[&b"Q"[..], &((256 << 20) + 5u32).to_be_bytes()].concat()).unwrap();
    assert_eq!(crowd[0].until(0), "E(08P01)");
    eventually("there is room for one more", || Session::connect(&url).is_ok());
    assert_eq!(crowd[1].query(b"SELECT 1", b'Z'), "TDCZ(I)");
    assert_eq!(session.query("SELECT count(*) >= 999 FROM pg_stat_activity"), "t");
}

#[test]
fn copied_rows_logins_and_segments() {
    TestCluster::empty().refuses(&["start", "--port", "0", "--segments", "1025"], "1024");
    let cluster = TestCluster::start("--segments 1");
    let session = cluster.connect();
    session.query("CREATE TABLE t (note text)");
    cluster.cap_memory("master", MEMORY_CAP);
    let error = session.copy_in("COPY t FROM STDIN", &vec![b'x'; 257 << 20]).unwrap_err();
    assert_eq!(error.code().map(|state| state.code()), Some("54000"), "{error:?}");

    let mut stranger = Raw::open(&cluster.url().parse().unwrap());
    stranger.socket.write_all(&10_005u32.to_be_bytes()).unwrap();
    assert_eq!(stranger.until(0), "E(08P01)");
    assert_eq!(session.query("SELECT count(*) FROM t"), "0");
}

/// In one test, so that the reruns pass the time that the login takes.
#[test]
fn reruns_and_silent_logins_end() {
    let cluster = TestCluster::start("--segments 1");
    let mut silent = Raw::open(&cluster.url().parse().unwrap());
    let holders = [cluster.connect(), cluster.connect()];
    holders[0].query("CREATE TABLE t AS SELECT id, 0 AS n FROM generate_series(0, 5000) id");
    holders[0].query("CREATE SEQUENCE attempts; CREATE TABLE wanted AS SELECT 0 AS id");
    let hold = |id: usize| holders[id % 2].query(&format!("BEGIN; UPDATE t SET n = 1 WHERE id = {id}"));
    hold(0);
    let mut loser = Raw::log_in(&cluster.url().parse().unwrap());
    loser
        .send(b"Q", b"UPDATE t SET n = 2 WHERE id = (SELECT id FROM wanted WHERE nextval('attempts') > 0)\0");
    // Each attempt finds that another row is wanted, which somebody else is changing.
    let attempts = || holders[0].query("SELECT last_value * is_called::int FROM attempts");
    for id in 0..=1000 {
        let deadline = Instant::now() + Duration::from_secs(60);
        while attempts() != (id + 1).to_string() {
            assert!(Instant::now() < deadline, "attempt {id} does not start");
        }
        hold(id + 1);
        holders[id % 2].query("UPDATE wanted SET id = id + 1; COMMIT");
    }
    assert_eq!(loser.until(b'Z'), "E(40001)Z(I)");
    assert_eq!(attempts(), "1001");
    assert_eq!(holders[0].query("SELECT count(*) FROM t WHERE n = 2"), "0");

    assert_eq!(silent.socket.read(&mut [0]).expect("the master hangs up"), 0);
}

#[test]
fn a_master_with_a_full_disk_refuses_commits_and_loses_none() {
    sandbox::run(|sandbox| {
        let (Some(sandbox), cluster) = (sandbox, TestCluster::empty()) else { return };
        sandbox.give_disks(&cluster, &["master"], 64);
        cluster.ok(&["start", "--port", "0", "--segments", "2"]);
        let session = cluster.connect();
        session.query("CREATE TABLE t (id int)");
        let commit = |session: &Session, id: usize| {
            let padding = "x".repeat(200_000);
            session.try_query(&format!(
                "INSERT INTO t VALUES ({id}); CREATE SCHEMA s{id}; COMMENT ON SCHEMA s{id} IS '{padding}'"
            ))
        };
        let refusal = |id| {
            sandbox.fill_disk(&cluster, "master", 0);
            Some((id, commit(&session, id).err()?))
        };
        let (kept, error) = (0..100).find_map(refusal).expect("the disk fills");
        assert_eq!(error.code().map(|state| state.code()), Some("53100"), "{error:?}");
        let counts = "SELECT count(*), (SELECT count(*) FROM pg_namespace WHERE nspname ~ '^s\\d') FROM t";
        assert_eq!(session.query(counts), format!("{kept} {kept}"));

        cluster.signal("master", Signal::KILL);
        cluster.ok(&["start"]);
        let session = cluster.connect();
        assert_eq!(session.query(counts), format!("{kept} {kept}"));
        sandbox.free_disk(&cluster, "master");
        commit(&session, kept).unwrap();
        cluster.restart();
        assert_eq!(cluster.connect().query(counts), format!("{0} {0}", kept + 1));
        cluster.assert_no_panics();
    });
}

#[test]
fn a_mirror_with_a_full_disk_is_tried_seldom_and_catches_up() {
    sandbox::run(|sandbox| {
        let (Some(sandbox), cluster) = (sandbox, TestCluster::empty()) else { return };
        sandbox.give_disks(&cluster, &["sdw2"], 64);
        cluster.ok(&["start", "--port", "0", "--mirrors", "--segments", "2"]);
        cluster.ok(&["recover"]);
        cluster.signal("sdw2", Signal::KILL);
        let session = cluster.connect();
        let load = "CREATE TABLE t AS SELECT id, md5(id::text) FROM generate_series(1, 20000) id";
        eventually("sdw1 has taken over", || session.try_query(load).is_ok());
        sandbox.fill_disk(&cluster, "sdw2", 16 << 10);
        // This gives the mirrors some seconds to come into sync.
        cluster.ok(&["start"]);
        let tries = cluster.times_logged("lost the mirror");
        assert!((1..40).contains(&tries), "{tries} tries");
        sandbox.free_disk(&cluster, "sdw2");
        cluster.ok(&["recover"]);
        cluster.signal("sdw1", Signal::KILL);
        assert_eq!(session.query("SELECT count(*) FROM t"), "20000");
    });
}
