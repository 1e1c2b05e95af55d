//! Runs sqllogictest files whose answers were recorded from PostgreSQL.
//!
//! Records are `statement ok`, `statement count N`, `query TYPES [rowsort]` and `statement|query error
//! (SQLSTATE)`. A row is its values joined by spaces. `I` and `T` columns must match exactly, and `R` columns to
//! a relative 1e-12. Each file has a connection of its own.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Reply, Session};

const TOLERANCE: f64 = 1e-12;

struct Record<'a> {
    line: usize,
    header: Vec<&'a str>,
    sql: String,
    rows: Vec<&'a str>,
}

/// The entries of a directory, in order.
pub fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Runs every file of these directories, and fails at the end if any record did.
pub fn run(url: &str, directories: &[PathBuf]) {
    let files = directories.iter().flat_map(|directory| entries(directory));
    let (mut records, mut failures) = (0, 0);
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "slt")) {
        let (text, session) = (fs::read_to_string(&path).unwrap(), Session::connect(url).unwrap());
        for record in parse(&text) {
            let outcome = session.try_query(&record.sql);
            records += 1;
            if !record.accepts(&outcome) {
                failures += 1;
                let (expected, got) =
                    (format!("{} {:?}", record.header.join(" "), record.rows), format!("{outcome:?}"));
                eprintln!(
                    "{}:{}\n  {:.300}\n  expected: {expected:.300}\n  got: {got:.400}",
                    path.display(),
                    record.line,
                    record.sql
                );
            }
        }
    }
    assert!(records > 0 && failures == 0, "{failures} of {records} records failed");
}

/// The SQL of each record of a file.
pub fn statements(path: &Path) -> Vec<String> {
    parse(&fs::read_to_string(path).unwrap()).into_iter().map(|record| record.sql).collect()
}

fn parse(text: &str) -> Vec<Record<'_>> {
    let (mut lines, mut records) = ((1..).zip(text.split('\n')), Vec::new());
    while let Some((line, header)) = lines.find(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'))
    {
        let mut body = lines
            .by_ref()
            .map(|(_, line)| line)
            .take_while(|line| !line.is_empty())
            .collect::<Vec<_>>()
            .into_iter();
        let sql = body.by_ref().take_while(|line| *line != "----").collect::<Vec<_>>().join("\n");
        records.push(Record { line, header: header.split_whitespace().collect(), sql, rows: body.collect() });
    }
    records
}

impl Record<'_> {
    fn accepts(&self, outcome: &Result<Reply, tokio_postgres::Error>) -> bool {
        match (&self.header[..], outcome) {
            ([_, "error", state], Err(error)) => {
                error.code().is_some_and(|code| *state == format!("({})", code.code()))
            }
            ([_, "error", _], Ok(_)) | (_, Err(_)) => false,
            (["statement", "ok"], Ok(_)) => true,
            (["statement", "count", count], Ok(reply)) => *count == reply.count.to_string(),
            (["query", types] | ["query", types, "nosort"], Ok(reply)) => {
                self.has_shape(types, reply)
                    && self.rows.iter().zip(&reply.rows).all(|(line, row)| is_same_row(types, line, row))
            }
            (["query", types, "rowsort"], Ok(reply)) => {
                self.has_shape(types, reply) && self.pairs_up(types, reply)
            }
            (header, _) => panic!("line {}: unsupported record {header:?}", self.line),
        }
    }

    fn has_shape(&self, types: &str, reply: &Reply) -> bool {
        types.len() == reply.width && self.rows.len() == reply.rows.len()
    }

    /// Equal `R` values can be spelled, and so sort, differently.
    fn pairs_up(&self, types: &str, reply: &Reply) -> bool {
        let mut unmatched: Vec<&Vec<String>> = reply.rows.iter().collect();
        unmatched.sort();
        self.rows.iter().all(|line| {
            let partner = unmatched.iter().position(|row| is_same_row(types, line, row));
            partner.map(|at| unmatched.remove(at)).is_some()
        })
    }
}

fn is_same_row(types: &str, line: &str, row: &[String]) -> bool {
    let line = format!("{line} ");
    let rest = types.chars().zip(row).try_fold(line.as_str(), |rest, (ty, value)| match ty {
        'R' => {
            rest.split_once(' ').filter(|(expected, _)| is_same_number(expected, value)).map(|(_, rest)| rest)
        }
        _ => rest.strip_prefix(value.as_str())?.strip_prefix(' '),
    });
    rest == Some("")
}

fn is_same_number(expected: &str, got: &str) -> bool {
    match (expected.parse::<f64>(), got.parse::<f64>()) {
        (Ok(a), Ok(b)) if a.is_finite() && b.is_finite() => (a - b).abs() <= TOLERANCE * a.abs().max(b.abs()),
        _ => expected == got,
    }
}

#[test]
fn rows_differ_unless_only_an_inexact_number_does() {
    let row = ["a b", "0.3333333333333333", "7"].map(str::to_owned);
    assert!(is_same_row("TRI", "a b 0.33333333333333333333 7", &row));
    for line in [
        "a b 0.33333333 7",
        "a b 0.3333333333333333 7.0",
        "a b 0.3333333333333333 7 8",
        "a 0.3333333333333333 7",
    ] {
        assert!(!is_same_row("TRI", line, &row), "{line}");
    }
}
