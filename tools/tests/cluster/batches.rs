//! A batch of inserts is answered as if each ran by itself, though the master merges them.

use std::io::Write;

use crate::harness::TestCluster;
use crate::raw::Raw;

/// Sends all the executions at once, with one parameter each. Gives each one's count, then any error.
fn run_batch(raw: &mut Raw, sql: &str, values: &[&str]) -> String {
    let message = |tag: u8, body: &[u8]| [&[tag], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat();
    let mut bytes = message(b'P', format!("\0{sql}\0\0\0").as_bytes());
    for value in values {
        let bind = [b"\0\0\0\0\0\x01", &(value.len() as u32).to_be_bytes()[..], value.as_bytes(), b"\0\0"];
        bytes.extend([message(b'B', &bind.concat()), message(b'D', b"P\0"), message(b'E', &[0; 5])].concat());
    }
    raw.socket.write_all(&[bytes, message(b'S', b"")].concat()).unwrap();
    let (mut tags, mut outcomes) = (String::new(), Vec::new());
    while let Some((tag, body)) = raw.read().filter(|(tag, _)| *tag != b'Z') {
        tags.push(tag.into());
        let text = String::from_utf8_lossy(&body).into_owned();
        let start = if tag == b'E' { "C" } else { "INSERT 0 " };
        outcomes.extend(text.split('\0').find_map(|field| field.strip_prefix(start)).map(str::to_owned));
    }
    assert!(tags.starts_with(&format!("1{}", "2nC".repeat(tags.matches('C').count()))), "{tags}");
    outcomes.join(" ")
}

#[test]
fn each_insert_gets_its_own_answer() {
    let cluster = TestCluster::start("--segments 2");
    let (session, raw) = (cluster.connect(), &mut Raw::log_in(&cluster.url().parse().unwrap()));
    session.query(
        "CREATE TABLE t (id int PRIMARY KEY CHECK (id < 100), seen int); CREATE TABLE log (n serial, id int)",
    );
    let rows = || session.query("SELECT string_agg(id || ':' || seen, ' ' ORDER BY id) FROM t");

    let insert = "INSERT INTO t VALUES ($1, 1)";
    assert_eq!(run_batch(raw, insert, &["1", "2", "3"]), "1 1 1");
    assert_eq!(run_batch(raw, insert, &["4", "5", "4", "6"]), "1 1 23505");
    assert_eq!(run_batch(raw, insert, &["4", "100", "1"]), "1 23514");
    assert_eq!(run_batch(raw, insert, &["4", "5", "six", "7"]), "1 1 22P02");
    assert_eq!(rows(), "1:1 2:1 3:1");

    let skip = format!("{insert} ON CONFLICT DO NOTHING");
    assert_eq!(run_batch(raw, &skip, &["1", "2"]), "0 0");
    assert_eq!(run_batch(raw, &skip, &["4", "1", "5", "4"]), "1 0 1 0");
    let count = format!("{insert} ON CONFLICT (id) DO UPDATE SET seen = t.seen + 1");
    assert_eq!(run_batch(raw, &count, &["1", "6"]), "1 1");
    assert_eq!(run_batch(raw, &count, &["2", "2", "2"]), "1 1 1");
    assert_eq!(rows(), "1:2 2:4 3:1 4:1 5:1 6:1");

    let numbers: Vec<String> = (1..=5000).map(|number| number.to_string()).collect();
    let numbers: Vec<&str> = numbers.iter().map(String::as_str).collect();
    assert_eq!(run_batch(raw, "INSERT INTO log (id) VALUES ($1)", &numbers), ["1"; 5000].join(" "));
    assert_eq!(session.query("SELECT count(*) FROM log WHERE n = id"), "5000");

    // Each sees the rows of those before it.
    assert_eq!(run_batch(raw, "INSERT INTO t VALUES ($1, (SELECT count(*) FROM t))", &["7", "8"]), "1 1");
    session
        .query("CREATE FUNCTION size() RETURNS int8 LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM t; END'");
    assert_eq!(run_batch(raw, "INSERT INTO t VALUES ($1, size())", &["9", "10"]), "1 1");
    assert!(rows().ends_with("7:6 8:7 9:8 10:9"), "{}", rows());
}
