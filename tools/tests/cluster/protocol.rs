//! The client protocol, byte by byte where drivers would hide it, and clients that misbehave or vanish.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use tokio_postgres::Config;

use crate::crashes::column_files;
use crate::harness::{Session, TestCluster, eventually};
use crate::raw::Raw;

fn started() -> (TestCluster, Config, Session) {
    let cluster = TestCluster::start("--hosts 2 --segments 2");
    let (config, session) = (cluster.url().parse().unwrap(), cluster.connect());
    session
        .query("CREATE TABLE numbers (n int PRIMARY KEY); INSERT INTO numbers SELECT generate_series(1, 5)");
    (cluster, config, session)
}

#[test]
fn portals_pipelines_and_errors() {
    let (_cluster, config, session) = started();
    let mut raw = Raw::log_in(&config);
    raw.bind("SELECT * FROM numbers");
    [2, 2, i32::MAX, 1].into_iter().for_each(|max_rows| raw.execute(max_rows));
    assert_eq!(raw.sync(), "12DDsDDsDCCZ(I)");
    raw.execute(0);
    assert_eq!(raw.sync(), "E(34000)Z(I)");

    for value in [6, 1, 7] {
        raw.bind(&format!("INSERT INTO numbers VALUES ({value})"));
        raw.execute(0);
    }
    assert_eq!(raw.sync(), "12C12E(23505)Z(I)");
    raw.bind("DELETE FROM numbers WHERE n > 3 RETURNING n");
    raw.execute(1);
    assert_eq!(raw.sync(), "12DsZ(I)");
    assert_eq!(session.query("SELECT count(*) FROM numbers"), "3");

    raw.bind("");
    raw.execute(0);
    raw.bind("SELECT $1::int");
    assert_eq!(raw.sync(), "12I1E(08P01)Z(I)");
    assert_eq!(raw.query(b"BEGIN; SET TIME ZONE 'Asia/Tokyo'", b'Z'), "CCSZ(T)");
    assert_eq!(raw.query(b"SELECT '\xe9'", b'Z'), "E(22021)SZ(E)");
    assert_eq!(raw.query(b"COMMIT; DO 'BEGIN RAISE NOTICE ''hi''; END'", b'Z'), "CNCZ(I)");

    assert_eq!(raw.query(b"COPY numbers FROM STDIN", b'G'), "G");
    raw.send(b"d", b"10\n1");
    raw.send(b"f", b"changed my mind\0");
    raw.send(b"d", b"1\n");
    assert_eq!(raw.until(b'Z'), "E(57014)Z(I)");
    assert_eq!(raw.query(b"COPY numbers TO STDOUT", b'Z'), "HdddcCZ(I)");

    let statement =
        session.wait(session.client.prepare("SELECT n, $2::text FROM numbers WHERE n = $1")).unwrap();
    for n in [1, 2, 3, 1] {
        let row = session.wait(session.client.query_one(&statement, &[&n, &"é"])).unwrap();
        assert_eq!((row.get::<_, i32>(0), row.get::<_, &str>(1)), (n, "é"));
    }
}

#[test]
fn a_named_portal_sees_the_rows_of_when_it_was_bound() {
    let (_cluster, config, session) = started();
    let mut raw = Raw::log_in(&config);
    raw.query(b"BEGIN", b'Z');
    raw.send(b"P", b"\0TABLE numbers\0\0\0");
    raw.send(b"B", b"p\0\0\0\0\0\0\0\0");
    assert_eq!(raw.sync(), "12Z(T)");
    raw.query(b"DELETE FROM numbers WHERE n > 2", b'Z');
    session.query("INSERT INTO numbers VALUES (6)");
    raw.send(b"E", b"p\0\0\0\0\0");
    assert_eq!(raw.sync(), "DDDDDCZ(T)");

    raw.query(b"SELECT nothing", b'Z');
    raw.send(b"E", b"p\0\0\0\0\0");
    assert_eq!(raw.sync(), "E(25P02)Z(E)");
}

#[test]
fn a_statement_that_must_stand_alone_does_so_in_a_pipeline() {
    let (_cluster, config, session) = started();
    let mut raw = Raw::log_in(&config);
    let mut pipeline = |statements: [&str; 2]| {
        for statement in statements {
            raw.bind(statement);
            raw.execute(0);
        }
        raw.sync()
    };
    assert_eq!(pipeline(["DELETE FROM numbers", "VACUUM numbers"]), "12C12E(25001)Z(I)");
    assert_eq!(pipeline(["CREATE DATABASE kept", "INSERT INTO numbers VALUES (1)"]), "12C12E(23505)Z(I)");
    session.query("DROP DATABASE kept");
}

#[test]
fn drivers_are_told_to_prepare_a_stale_statement_again() {
    let (_cluster, _, session) = started();
    let statement = session.wait(session.client.prepare("TABLE numbers")).unwrap();
    session.query("ALTER TABLE numbers ADD m int");
    let error = session.wait(session.client.query(&statement, &[])).unwrap_err();
    assert_eq!(error.as_db_error().unwrap().routine(), Some("RevalidateCachedQuery"));
}

#[test]
fn bad_logins_and_messages_end_only_their_own_connection() {
    let (cluster, config, session) = started();
    let refusal = |url: String| Session::connect(&url).err().unwrap().code().unwrap().code().to_owned();
    let url = |login: &str, database: &str| {
        format!("postgresql://{login}@127.0.0.1:{}/{database}", config.get_ports()[0])
    };
    session.query("CREATE DATABASE shop");
    session
        .query("CREATE ROLE ann LOGIN PASSWORD 'right' CONNECTION LIMIT 1; CREATE ROLE bob PASSWORD 'right'");
    session.query("CREATE ROLE old LOGIN PASSWORD 'right' VALID UNTIL '2001-01-01'; CREATE ROLE open LOGIN");
    let logins = ["ann:wrong", "nobody:right", "old:right", "open:x", "bob:right"];
    assert_eq!(
        logins.map(|login| refusal(url(login, "shop"))),
        ["28P01", "28P01", "28P01", "28P01", "28000"]
    );
    assert_eq!(refusal(url("ann:right", "none")), "3D000");
    let ann = Session::connect(&url("ann:right", "shop")).unwrap();
    assert_eq!(refusal(url("ann:right", "shop")), "53300");
    ann.fails(&format!("SELECT pg_terminate_backend({})", session.query("SELECT pg_backend_pid()")), "42501");
    session.fails("DROP DATABASE shop", "55006");

    let mut raw = Raw::open(&config);
    raw.socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(raw.until(0), "E(08P01)");
    for bytes in [&b"Q\x7f\xff\xff\xff"[..], b"Q\0\0\0\x01", b"?\0\0\0\x04"] {
        let mut raw = Raw::log_in(&config);
        raw.socket.write_all(bytes).unwrap();
        assert_eq!(raw.until(0), "E(08P01)");
    }
    assert_eq!(cluster.connect().query("SELECT count(*) FROM numbers"), "5");
}

#[test]
fn a_cancel_or_a_lost_client_leaves_no_rows_locks_or_files() {
    let (cluster, config, session) = started();
    let before = column_files(&cluster);
    let endless = b"INSERT INTO numbers SELECT n + 5 FROM generate_series(1, 2000000000) n";
    for vanishes in [false, true] {
        let mut raw = Raw::log_in(&config);
        raw.query(b"BEGIN; DELETE FROM numbers", b'Z');
        raw.send(b"Q", &[&endless[..], b"\0"].concat());
        eventually("it has written a file", || column_files(&cluster) > before);
        if vanishes {
            drop(raw);
        } else {
            Raw::open(&config).send(b"", &[&80877102u32.to_be_bytes()[..], &raw.cancel_key].concat());
            assert_eq!(raw.until(b'Z'), "E(57014)Z(E)");
        }
        assert_eq!(session.query("BEGIN; LOCK TABLE numbers; SELECT count(*) FROM numbers"), "5");
        session.query("COMMIT");
        eventually("its files are gone", || column_files(&cluster) == before);
    }
}

#[test]
fn a_client_that_stops_reading_holds_up_nobody_and_can_be_ended() {
    let (_cluster, config, session) = started();
    let mut raw = Raw::log_in(&config);
    assert_eq!(
        raw.query(b"SELECT repeat('x', 1000), g FROM numbers, generate_series(1, 2000000000) g", b'D'),
        "TD"
    );
    thread::sleep(Duration::from_millis(300));
    session.query("INSERT INTO numbers VALUES (6)");
    let pid = i32::from_be_bytes(raw.cancel_key[..4].try_into().unwrap());
    session.query(&format!("SELECT pg_terminate_backend({pid})"));
    session.query("DROP TABLE numbers");
}

#[test]
fn a_full_resource_group_queues_and_is_seen_to() {
    let (cluster, _, session) = started();
    session.query("CREATE RESOURCE GROUP small WITH (CONCURRENCY = 1)");
    session.query("CREATE ROLE ann RESOURCE GROUP small");
    let [first, second] = [(); 2].map(|()| cluster.connect());
    first.query("SET ROLE ann; BEGIN; SELECT 'secret'");
    second.query("SET ROLE ann");
    let waiter = thread::spawn(move || second.query("SELECT 2"));
    let waits = "SELECT rsgname, query FROM pg_stat_activity WHERE waiting_reason = 'resgroup'";
    eventually("it queues", || session.query(waits) == "small SELECT 2");
    assert_eq!(
        first.query("SELECT DISTINCT query, state FROM pg_stat_activity"),
        "<insufficient privilege> NULL"
    );

    let url = session.query("SHOW damson.metrics");
    let mut http = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
    http.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let page = std::io::read_to_string(http).unwrap();
    assert!(page.contains("damson_group_transactions{group=\"small\",state=\"queueing\"} 1\n"), "{page}");

    first.query("COMMIT");
    assert_eq!(waiter.join().unwrap(), "2");
    assert_eq!(session.query("SELECT num_running, num_queued FROM gp_toolkit.gp_resgroup_status"), "0 1");
}
