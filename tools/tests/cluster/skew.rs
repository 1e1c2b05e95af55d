//! A hot or NULL join key does not pile onto one segment.

use crate::harness::TestCluster;

/// The rows that a node returned on its fullest segment, over the mean, for each motion that divides rows.
fn imbalances(plan: &str) -> Vec<f64> {
    let number_after = |text: &str, label: &str| -> f64 {
        let (_, rest) = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in {text}"));
        rest.split([' ', ')']).next().unwrap().parse().unwrap()
    };
    let motions = plan.split("->").filter(|node| node.contains("Redistribute Motion"));
    motions.map(|node| number_after(node, " rows=") / (number_after(node, "Rows: ") / 4.0)).collect()
}

#[test]
fn no_segment_gets_twice_the_mean() {
    let cluster = TestCluster::start("--segments 4");
    let session = cluster.connect();
    session.query(
        "CREATE TABLE facts AS SELECT g AS id, CASE WHEN g % 5 < 3 THEN 7 ELSE g END AS hot,
             CASE WHEN g % 5 >= 3 THEN g END AS holes FROM generate_series(1, 40000) g DISTRIBUTED BY (id);
         CREATE TABLE others AS SELECT g AS id, 40001 - g AS k FROM generate_series(1, 40000) g DISTRIBUTED BY (id)",
    );
    for (join, key, rows) in [
        ("JOIN", "hot", 40_000),
        ("LEFT JOIN", "hot", 40_000),
        ("JOIN", "holes", 16_000),
        ("LEFT JOIN", "holes", 40_000),
        ("FULL JOIN", "holes", 64_000),
    ] {
        let query =
            format!("SELECT count(*), max(f.id + o.id) FROM facts f {join} others o ON o.k = f.{key}");
        assert!(session.query(&query).starts_with(&format!("{rows} ")), "{query}");
        let plan = session.query(&format!("EXPLAIN ANALYZE {query}"));
        let imbalances = imbalances(&plan);
        assert!(imbalances.iter().all(|imbalance| *imbalance <= 2.0), "{plan}");
        assert!(!imbalances.is_empty() || plan.contains("Broadcast Motion"), "{plan}");
    }
}
