//! The benchmark suites at a small scale, against answers recorded from PostgreSQL.
//!
//! To record them again: `RECORD_FROM=postgresql://... cargo test -p damson --test cluster tpch`.

use std::fs;
use std::path::Path;

use damson_bench::answer::{Answer, Row};
use damson_bench::engines::{Engine, Server};
use damson_bench::measure;
use damson_bench::suites::{Suite, star, tpch, weblog};

use crate::harness::TestCluster;

fn load(url: &str, suite: &Suite) -> Server {
    let mut server = Server::connect(url).unwrap();
    measure::load(&mut server, suite).unwrap();
    server
}

/// A line of JSON for each query.
fn answers(suite: &Suite) -> Vec<Answer> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/answers/{}.jsonl", suite.name));
    if let Ok(url) = std::env::var("RECORD_FROM") {
        let mut postgres = load(&url, suite);
        assert_eq!(postgres.name(), "PostgreSQL");
        let lines = suite
            .queries
            .iter()
            .map(|query| serde_json::to_string(&postgres.rows(&query.sql).unwrap()).unwrap() + "\n");
        fs::write(&path, lines.collect::<String>()).unwrap();
    }
    let answer = |line| Answer::exact(serde_json::from_str::<Vec<Row>>(line).unwrap());
    fs::read_to_string(path).unwrap().lines().map(answer).collect()
}

fn check(server: &mut Server, suite: &Suite, answers: &[Answer]) {
    assert_eq!(suite.queries.len(), answers.len());
    let faults = suite.queries.iter().zip(answers).filter_map(|(query, answer)| {
        let rows = server.rows(&query.sql);
        let fault = rows
            .map_or_else(|error| Some(format!("{error:#}")), |rows| answer.difference(&rows, query.ties_on));
        Some(format!("query {}: {}", query.name, fault?))
    });
    assert_eq!(faults.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn tpch_is_right_before_and_after_a_restart() {
    let suite = tpch::suite(0.02, None);
    let answers = answers(&suite);
    for shape in ["--segments 2", "--hosts 2 --segments 4"] {
        let cluster = TestCluster::start(shape);
        check(&mut load(&cluster.url(), &suite), &suite, &answers);
        cluster.restart();
        check(&mut Server::connect(&cluster.url()).unwrap(), &suite, &answers);
    }
}

#[test]
fn the_web_log_and_star_suites_are_right() {
    let suites = [weblog::suite(0.005), star::suite(0.005)].map(|suite| (answers(&suite), suite));
    let cluster = TestCluster::start("--hosts 2 --segments 3");
    for (answers, suite) in &suites {
        check(&mut load(&cluster.url(), suite), suite, answers);
    }
}
