//! SQL and PL/pgSQL from `tests/cases`, through the parsers, the binder, the planner and the executor.

use std::path::Path;

use rand::RngExt;

use super::{Fuzzer, words};
use crate::slt;

const FILES_PER_ROUND: u64 = 2;
const COPIES_PER_STATEMENT: usize = 4;

/// Statements with these could reach beyond the cluster, or lock the test out of it.
const SHUNNED: [&str; 8] = ["copy", "external", "foreign table", "://", "system", "role", "user", "database"];

const EXTREMES: [&str; 10] = [
    "NULL ",
    "0 ",
    "-1 ",
    "2147483647 ",
    "9223372036854775807 ",
    "1e308 ",
    "'' ",
    "ROW() ",
    "(SELECT 1) ",
    "'é' ",
];

fn is_shunned(sql: &str) -> bool {
    SHUNNED.iter().any(|word| sql.to_lowercase().contains(word))
}

#[test]
fn damaged_statements_fail_cleanly() {
    let topics = slt::entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases"));
    // The others spend their time on large tables.
    let quick = [
        "analytics",
        "binder",
        "catalogs",
        "functions",
        "jobs",
        "routines",
        "semantics",
        "sessions",
        "transactions",
    ];
    let topics = topics.iter().filter(|topic| quick.iter().any(|name| topic.ends_with(name)));
    let scripts: Vec<Vec<String>> =
        topics.flat_map(|topic| slt::entries(topic)).map(|path| slt::statements(&path)).collect();
    let all_words: Vec<&str> = scripts.iter().flatten().flat_map(|sql| words(sql)).collect();
    let mut fuzzer = Fuzzer::start();
    for _ in 0..fuzzer.rounds * FILES_PER_ROUND {
        let script = fuzzer.choose(&scripts);
        let own_words: Vec<&str> = script.iter().flat_map(|sql| words(sql)).collect();
        for sql in script.iter().filter(|sql| !is_shunned(sql)) {
            for _ in 0..COPIES_PER_STATEMENT {
                let spares = *fuzzer.choose(&[&own_words[..], &own_words, &all_words, &EXTREMES]);
                let damaged = match fuzzer.random.random_bool(0.5) {
                    true => fuzzer.damage(&words(sql), spares),
                    false => exchange_alike(&mut fuzzer, words(sql), &own_words),
                };
                Some(damaged.concat())
                    .filter(|sql| !is_shunned(sql))
                    .inspect(|sql| run_and_undo(&mut fuzzer, sql));
            }
            fuzzer.run(sql);
        }
        fuzzer.session.try_query("ROLLBACK").ok();
        fuzzer.session = super::connect(&fuzzer.cluster);
        let schemas = "SELECT string_agg(quote_ident(nspname), ', ') FROM pg_namespace WHERE nspname !~ '^([pg][gp]_|information)'";
        let schemas = fuzzer.session.query(schemas);
        fuzzer.run(&format!("DROP SCHEMA IF EXISTS {schemas} CASCADE; CREATE SCHEMA public"));
    }
    fuzzer.finish();
}

/// Puts a name in the place of a name, or an extreme in that of a number. That mostly still parses.
fn exchange_alike<'a>(fuzzer: &mut Fuzzer, mut words: Vec<&'a str>, spares: &[&'a str]) -> Vec<&'a str> {
    let is_name = |word: &str| word.starts_with(|first: char| first.is_ascii_lowercase());
    for _ in 0..words.len() {
        let (at, spare) = (fuzzer.random.random_range(0..words.len()), *fuzzer.choose(spares));
        if words[at].starts_with(|first: char| first.is_ascii_digit()) {
            words[at] = *fuzzer.choose(&EXTREMES);
            break;
        } else if is_name(words[at]) && is_name(spare) {
            words.splice(at..=at, [spare, " "]);
            break;
        }
    }
    words
}

fn run_and_undo(fuzzer: &mut Fuzzer, sql: &str) {
    let is_in_transaction = fuzzer.session.try_query("SAVEPOINT undamaged").is_ok();
    if !is_in_transaction {
        fuzzer.session.try_query("BEGIN").ok();
    }
    fuzzer.session.try_query("SET statement_timeout = '500ms'").ok();
    fuzzer.run(sql);
    fuzzer.session.try_query(if is_in_transaction { "ROLLBACK TO undamaged" } else { "ROLLBACK" }).ok();
}
