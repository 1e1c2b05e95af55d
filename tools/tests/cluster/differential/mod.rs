//! Generated schemas, data and queries, compared with PostgreSQL.
//!
//! With `ORACLE=postgresql://...` (an empty database with the C collation), each case runs there too, and one
//! that differs is shrunk and printed. `SEEDS=100..200` chooses the schemas, and `QUERIES=500` how many
//! cases each has. Without it, answers are compared with checksums of PostgreSQL's, which
//! `RECORD_FROM=postgresql://...` writes anew.

mod choices;
mod compare;
mod expression;
mod query;
mod schema;

use std::{env, fs};

use self::compare::{Findings, Round};
use crate::harness::{Session, TestCluster};

const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/differential/recorded.txt");
const RECORDED_SEEDS: std::ops::Range<u64> = 1..7;
const USUAL_CASES: u64 = 100;

#[test]
fn generated_queries_agree_with_postgresql() {
    if let Ok(url) = env::var("RECORD_FROM") {
        let postgres = Session::connect(&url).unwrap();
        fs::write(
            RECORDED,
            RECORDED_SEEDS
                .map(|seed| Round::new(seed, USUAL_CASES).record(&postgres) + "\n")
                .collect::<String>(),
        )
        .unwrap();
    }
    let clusters = ["--segments 1", "--segments 3"].map(TestCluster::start);
    let sessions = clusters.each_ref().map(TestCluster::connect);
    match env::var("ORACLE") {
        Ok(url) => compare_with(&Session::connect(&url).unwrap(), &sessions),
        Err(_) => check_recorded(&sessions),
    }
}

fn compare_with(postgres: &Session, clusters: &[Session]) {
    let seeds = env::var("SEEDS").unwrap_or("0..20".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..20");
    let cases = env::var("QUERIES").map_or(USUAL_CASES, |count| count.parse().unwrap());
    let mut findings = Findings::default();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        Round::new(seed, cases).compare(postgres, clusters, &mut findings);
        println!("up to seed {seed}: {findings:?}");
    }
    assert_eq!(findings.differences, 0);
}

fn check_recorded(clusters: &[Session]) {
    let recorded = fs::read_to_string(RECORDED).unwrap();
    assert_eq!(recorded.lines().count(), RECORDED_SEEDS.count());
    let differences: Vec<String> = RECORDED_SEEDS
        .zip(recorded.lines())
        .flat_map(|(seed, line)| Round::new(seed, USUAL_CASES).check(line, clusters))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}
