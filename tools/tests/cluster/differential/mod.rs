//! Generated schemas, data and queries, compared with PostgreSQL.
//!
//! With `ORACLE=postgresql://...` (an empty database with the C collation), each case runs there too, and one
//! that differs is shrunk and printed. `SEEDS=100..200` chooses the schemas. Without it, answers are compared
//! with checksums of PostgreSQL's, which `RECORD_FROM=postgresql://...` writes anew.

mod choices;
mod compare;
mod expression;
mod query;
mod schema;

use std::{env, fs};

use self::compare::Round;
use crate::harness::{Session, TestCluster};

const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/differential/recorded.txt");
const RECORDED_SEEDS: std::ops::Range<u64> = 1..7;

#[test]
fn generated_queries_agree_with_postgresql() {
    if let Ok(url) = env::var("RECORD_FROM") {
        let postgres = Session::connect(&url).unwrap();
        fs::write(
            RECORDED,
            RECORDED_SEEDS.map(|seed| Round::new(seed).record(&postgres) + "\n").collect::<String>(),
        )
        .unwrap();
    }
    let clusters = ["--segments 1", "--segments 3"].map(TestCluster::start);
    let sessions = clusters.each_ref().map(TestCluster::connect);
    let differences: Vec<String> = match env::var("ORACLE") {
        Ok(url) => {
            let (postgres, seeds) =
                (Session::connect(&url).unwrap(), env::var("SEEDS").unwrap_or("0..20".into()));
            let (first, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..20");
            let seeds = first.parse().unwrap()..end.parse().unwrap();
            let findings: Vec<_> = seeds.map(|seed| Round::new(seed).compare(&postgres, &sessions)).collect();
            let compared: usize = findings.iter().map(|found| found.compared).sum();
            let too_slow: usize = findings.iter().map(|found| found.too_slow).sum();
            println!("{compared} cases were compared, and {too_slow} more took too long");
            findings.into_iter().flat_map(|found| found.differences).collect()
        }
        Err(_) => {
            let recorded = fs::read_to_string(RECORDED).unwrap();
            assert_eq!(recorded.lines().count(), RECORDED_SEEDS.count());
            RECORDED_SEEDS
                .zip(recorded.lines())
                .flat_map(|(seed, line)| Round::new(seed).check(line, &sessions))
                .collect()
        }
    };
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}
