//! The client protocol, byte by byte where drivers would hide it, and clients that misbehave or vanish.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
use tokio_postgres::Config;

use crate::crashes::column_files;
use crate::harness::{Session, TestCluster, eventually};

/// A client that sends what it is told to.
struct Raw {
    socket: TcpStream,
    cancel_key: Vec<u8>,
}

impl Raw {
    fn open(config: &Config) -> Raw {
        let socket = TcpStream::connect(("127.0.0.1", config.get_ports()[0])).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        Raw { socket, cancel_key: vec![] }
    }

    fn log_in(config: &Config) -> Raw {
        let mut raw = Raw::open(config);
        let names =
            format!("user\0{}\0database\0{}\0\0", config.get_user().unwrap(), config.get_dbname().unwrap());
        raw.send(b"", &[b"\0\x03\0\0", names.as_bytes()].concat());
        raw.read();
        let mut scram = ScramSha256::new(config.get_password().unwrap(), ChannelBinding::unsupported());
        raw.send(
            b"p",
            &[b"SCRAM-SHA-256\0", &(scram.message().len() as u32).to_be_bytes()[..], scram.message()]
                .concat(),
        );
        scram.update(&raw.read().unwrap().1[4..]).unwrap();
        raw.send(b"p", scram.message());
        scram.finish(&raw.read().unwrap().1[4..]).unwrap();
        raw.cancel_key = std::iter::from_fn(|| raw.read()).find(|(tag, _)| *tag == b'K').unwrap().1;
        raw.until(b'Z');
        raw
    }

    fn send(&mut self, tag: &[u8], body: &[u8]) {
        self.socket.write_all(&[tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat()).unwrap();
    }

    /// `None` once the server has hung up.
    fn read(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut header = [0; 5];
        self.socket.read_exact(&mut header).ok()?;
        let mut body = vec![0; u32::from_be_bytes(header[1..].try_into().unwrap()) as usize - 4];
        self.socket.read_exact(&mut body).ok()?;
        Some((header[0], body))
    }

    /// The tags of the messages up to this one or the end, with each error's SQLSTATE and each `Z`'s status.
    fn until(&mut self, last: u8) -> String {
        let mut seen = String::new();
        while let Some((tag, body)) = self.read() {
            seen.push(tag.into());
            let state = body
                .split(|&byte| byte == 0)
                .find_map(|field| field.strip_prefix(b"C"))
                .filter(|_| tag == b'E');
            seen.extend(
                state.or((tag == b'Z').then_some(&body)).map(|detail| format!("({})", detail.escape_ascii())),
            );
            if tag == last {
                break;
            }
        }
        seen
    }

    fn query(&mut self, sql: &[u8], last: u8) -> String {
        self.send(b"Q", &[sql, b"\0"].concat());
        self.until(last)
    }

    /// Parses and binds the unnamed statement and portal.
    fn bind(&mut self, sql: &str) {
        self.send(b"P", format!("\0{sql}\0\0\0").as_bytes());
        self.send(b"B", &[0; 8]);
    }

    fn execute(&mut self, max_rows: i32) {
        self.send(b"E", &[&[0][..], &max_rows.to_be_bytes()].concat());
    }

    fn sync(&mut self) -> String {
        self.send(b"S", b"");
        self.until(b'Z')
    }
}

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
