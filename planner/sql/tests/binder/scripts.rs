//! Runs the scripts in `cases`. Each line is a statement, ` => `, and its SQLSTATE, or else its parameters'
//! types and its result's columns, or `ok`. But for `greenplum.txt`, the answers are PostgreSQL 15's.

use damson_sql::Bound;
use damson_types::Result;

use crate::session::Session;

fn describe(outcome: &Result<Bound>) -> String {
    let bound = match outcome {
        Ok(bound) => bound,
        Err(error) => return error.state.as_str().to_owned(),
    };
    let parameters = bound.parameters.iter().map(|ty| format!("$ {}", ty.name()));
    let columns = bound.columns.iter().flatten().map(|column| format!("{} {}", column.name, column.ty));
    let parts: Vec<String> = parameters.chain(columns).collect();
    if parts.is_empty() { "ok".into() } else { parts.join(", ") }
}

fn run(script: &str) {
    let (mut session, mut failures) = (Session::new(), vec![]);
    for line in script.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (sql, expected) = line.rsplit_once(" => ").expect("each line has an answer");
        let outcome = session.run(sql);
        if describe(&outcome) != expected {
            let message = outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
            failures.push(format!("{line}\n    got {} {message}", describe(&outcome)));
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[test]
fn queries() {
    run(include_str!("cases/queries.txt"));
}

#[test]
fn writes() {
    run(include_str!("cases/writes.txt"));
}

#[test]
fn objects() {
    run(include_str!("cases/objects.txt"));
}

#[test]
fn privileges() {
    run(include_str!("cases/privileges.txt"));
}

#[test]
fn greenplum() {
    run(include_str!("cases/greenplum.txt"));
}
