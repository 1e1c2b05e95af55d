//! Runs the scripts in `interleavings.txt`. With `INTERLEAVINGS_URL` it runs them on that server instead, which
//! is how they are checked against PostgreSQL.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use crate::harness::{Session, TestCluster, eventually};

const SETUP: &str =
    "DROP TABLE IF EXISTS accounts, other; CREATE TABLE accounts (id int PRIMARY KEY, balance int);
    INSERT INTO accounts SELECT id, 100 FROM generate_series(1, 4) id";

/// A session on a thread of its own, so that it can wait.
struct Actor {
    pid: String,
    statements: Sender<String>,
    outcomes: Receiver<String>,
}

impl Actor {
    fn connect(url: &str) -> Actor {
        let session = Session::connect(url).unwrap();
        let pid = session.query("SELECT pg_backend_pid()");
        let ((statements, inbox), (outbox, outcomes)) = (channel::<String>(), channel());
        thread::spawn(move || inbox.iter().try_for_each(|sql| outbox.send(outcome(&session, &sql))));
        Actor { pid, statements, outcomes }
    }

    fn run(&self, sql: &str, expected: Option<&str>, observer: &Session) -> String {
        if sql != "..." {
            self.statements.send(sql.into()).unwrap();
        }
        let is_blocked = || observer.query(&format!("SELECT pg_blocking_pids({})", self.pid)) != "{}";
        let mut outcome = None;
        eventually(sql, || {
            outcome = self.outcomes.try_recv().ok();
            outcome.is_some() || expected == Some("waits") && is_blocked()
        });
        outcome.unwrap_or("waits".into())
    }
}

fn outcome(session: &Session, sql: &str) -> String {
    match session.try_query(sql) {
        Ok(reply) if reply.width == 0 => format!("changed {}", reply.count),
        Ok(reply) => reply.rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join(", "),
        Err(error) => format!("error {}", error.code().map_or("with no SQLSTATE", |state| state.code())),
    }
}

#[test]
fn outcomes_are_postgresql_s() {
    let given = std::env::var("INTERLEAVINGS_URL").ok();
    let cluster = given.is_none().then(|| TestCluster::start("--hosts 2 --segments 3"));
    let url = given.or(cluster.as_ref().map(TestCluster::url)).unwrap();
    let observer = Session::connect(&url).unwrap();
    for script in include_str!("interleavings.txt").split("\n## ").skip(1) {
        observer.query(SETUP);
        let (title, steps) = script.split_once('\n').unwrap();
        let mut actors = BTreeMap::new();
        for step in steps.lines() {
            let (name, rest) = step.split_once(": ").unwrap();
            let (sql, expected) =
                rest.split_once(" -> ").map_or((rest, None), |(sql, expected)| (sql, Some(expected)));
            let outcome =
                actors.entry(name).or_insert_with(|| Actor::connect(&url)).run(sql, expected, &observer);
            assert!(
                expected.map_or(!outcome.starts_with("error"), |expected| outcome == expected),
                "{title}: {step}: got {outcome}"
            );
        }
    }
}
