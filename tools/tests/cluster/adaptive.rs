//! What joins learn at run time. Each answer is compared with that of a query that cannot take the quick way.

use crate::harness::TestCluster;

#[test]
fn a_join_builds_from_the_side_that_turns_out_smaller() {
    for options in ["--segments 1", "--segments 1 --memory 2MB"] {
        let cluster = TestCluster::start(options);
        let session = cluster.connect();
        session.query(
            "CREATE TABLE few AS SELECT g AS id, nullif(g % 700, 9) * 3 AS k FROM generate_series(1, 900) g",
        );
        // The planner cannot tell how many rows these have, and guesses ten.
        let many = |guessable: bool| {
            let last = if guessable { "40000" } else { "n" };
            format!(
                "(SELECT nullif(g % 1500, 6) AS k, g FROM (VALUES (40000), (0)) v(n), generate_series(1, {last}) g WHERE n > 0)"
            )
        };
        let joins = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"].map(|join| {
            format!("SELECT count(*), sum(id), sum(g) FROM few {join} MANY m ON m.k = few.k AND g > id")
        });
        let tests = ["EXISTS", "NOT EXISTS"].into_iter().flat_map(|test| {
            [
                format!("SELECT count(*), sum(id) FROM few WHERE {test} (SELECT FROM MANY m WHERE m.k = few.k AND g < 9 * id)"),
                format!("SELECT count(*), sum(g) FROM MANY m WHERE {test} (SELECT FROM few WHERE m.k = few.k)"),
            ]
        });
        for query in joins.into_iter().chain(tests) {
            let [misjudged, foreseen] =
                [false, true].map(|guessable| query.replace("MANY", &many(guessable)));
            assert_eq!(session.query(&misjudged), session.query(&foreseen), "{misjudged}");
            let plan = session.query(&format!("EXPLAIN ANALYZE {misjudged}"));
            assert!(plan.contains("Swapped Sides: 1") || plan.contains("Spilled"), "{plan}");
        }
    }
}

#[test]
fn a_join_looks_up_few_keys_in_an_index() {
    let cluster = TestCluster::start("--segments 2");
    let session = cluster.connect();
    session.query(
        "CREATE TABLE plain AS SELECT g AS id, nullif(g / 2, 4)::smallint AS pair, ('name ' || g)::varchar(20) AS name
             FROM generate_series(1, 30000) g DISTRIBUTED RANDOMLY;
         CREATE TABLE indexed AS SELECT * FROM plain DISTRIBUTED RANDOMLY;
         CREATE INDEX ON indexed (pair, id); CREATE INDEX ON indexed (name);
         DELETE FROM plain WHERE id = 21; DELETE FROM indexed WHERE id = 21;
         CREATE TABLE few (k bigint, name text) DISTRIBUTED REPLICATED;
         INSERT INTO few VALUES (10, 'name 7'), (10, 'name 7 '), (NULL, NULL), (65547, 'name 21'), (4, 'name 29999')",
    );
    for (query, is_looked_up) in [
        ("SELECT count(*), sum(id) FROM few JOIN BIG b ON b.pair = few.k", true),
        ("SELECT count(*), sum(id) FROM few JOIN BIG b ON b.name = few.name WHERE id > 7", true),
        ("SELECT count(*), sum(id) FROM BIG b WHERE pair IN (SELECT k FROM few)", true),
        ("SELECT count(*), sum(id) FROM few JOIN BIG b ON b.pair IS NOT DISTINCT FROM few.k", false),
        ("SELECT count(*), sum(id) FROM BIG b LEFT JOIN few ON b.pair = few.k", false),
        ("SELECT count(*), sum(id) FROM generate_series(1, 2000) g JOIN BIG b ON b.pair = g", false),
    ] {
        let [indexed, plain] = ["indexed", "plain"].map(|table| query.replace("BIG", table));
        assert_eq!(session.query(&indexed), session.query(&plain), "{indexed}");
        let plan = session.query(&format!("EXPLAIN ANALYZE {indexed}"));
        assert_eq!(plan.contains("Join Keys Looked Up"), is_looked_up, "{plan}");
    }
}

#[test]
fn the_keys_of_a_wide_side_filter_the_other_before_its_motion() {
    let cluster = TestCluster::start("--segments 3");
    let session = cluster.connect();
    let texts: String = ('a'..='j').map(|name| format!(", '{name}' || g AS {name}")).collect();
    session.query(&format!(
        "CREATE TABLE wide AS SELECT g AS id, nullif(g / 2, 5) * 7 AS k {texts} FROM generate_series(1, 6000) g;
         CREATE TABLE facts AS SELECT g AS id, nullif(g, 14) AS k FROM generate_series(1, 150000) g"
    ));
    for tables in ["wide JOIN facts", "facts JOIN wide"] {
        let query = format!(
            "SELECT count(*), sum(facts.id), max(concat(a, b, c, d, e, f, g, h, i, j)) < 'b' FROM {tables} USING (k)"
        );
        // Each of 1 to 2999 but for 2 and 5 twice, and 3000 once.
        assert_eq!(session.query(&query), format!("5995 {} t", 7 * (2999 * 3000 - 14 + 3000)));
        let plan = session.query(&format!("EXPLAIN {query}"));
        assert!(plan.contains("Hash Semi Join"), "{plan}");
    }
}

#[test]
fn of_many_partitions_only_those_that_are_read_have_their_statistics_fetched() {
    let cluster = TestCluster::start("--segments 2");
    let session = cluster.connect();
    session.query(
        "CREATE TABLE days (id int, day int) PARTITION BY RANGE (day) (START (0) END (100) EVERY (1));
         INSERT INTO days SELECT n, n % 100 FROM generate_series(1, 3000) n",
    );
    let plan = session.query("EXPLAIN SELECT * FROM days WHERE day IN (7, 8)");
    assert!(plan.lines().next().unwrap().contains("rows=60"), "{plan}");
    assert_eq!(session.query("SELECT count(*) FROM pg_stats WHERE attname = 'day'"), "2");
}

#[test]
fn a_window_totals_more_rows_and_more_partitions_than_memory_holds() {
    let cluster = TestCluster::start("--segments 1 --memory 16MB");
    let session = cluster.connect();
    for (partition, sum) in
        [("", "360000000000"), ("PARTITION BY n % 2", "180000000000"), ("PARTITION BY n * 1000", "600000")]
    {
        let counts =
            format!("SELECT n, count(*) OVER ({partition}) AS c FROM generate_series(1::bigint, 600000) n");
        assert_eq!(
            session.query(&format!("SELECT sum(c), max(n) FROM ({counts}) s")),
            format!("{sum} 600000")
        );
    }
}

#[test]
fn a_join_prefers_a_narrow_band_to_the_wide_arms_of_an_or() {
    let cluster = TestCluster::start("--segments 1");
    let session = cluster.connect();
    session.query("CREATE TABLE t AS SELECT g AS id, g % 2 AS x, g % 3 AS y FROM generate_series(1, 1000) g");
    // The quotient comes first, and fails for any pair that is far outside the band.
    let query = "SELECT count(*) FROM t a WHERE NOT EXISTS (SELECT FROM t b WHERE 1 / (500 / (abs(a.id - b.id) + 1)) = 0
        AND b.id BETWEEN a.id + 1 AND a.id + 20 AND (a.x = b.x OR a.y = b.y))";
    assert_eq!(session.query(query), "2");
}

#[test]
fn an_error_that_waits_for_a_row_keeps_its_detail() {
    let cluster = TestCluster::start("--segments 2");
    let session = cluster.connect();
    session.query("CREATE TABLE t AS SELECT g AS id FROM generate_series(1, 200) g");
    for query in ["SELECT (SELECT max(id::numeric(2)) FROM t)", "SELECT (50 + 50)::numeric(2) FROM t"] {
        let error = session.fails(query, "22003");
        assert!(error.detail().is_some_and(|detail| detail.contains("precision 2")), "{error:?}");
    }
}

#[test]
fn the_one_reader_of_a_materialized_recursion_ends_it() {
    let cluster = TestCluster::start("--segments 2");
    let session = cluster.connect();
    let endless = "WITH RECURSIVE r(n) AS MATERIALIZED (SELECT 1 UNION ALL SELECT n + 1 FROM r)";
    for reader in ["SELECT 1 WHERE EXISTS (SELECT FROM r)", "SELECT n FROM r LIMIT 1"] {
        assert_eq!(session.query(&format!("{endless} {reader}")), "1");
    }
}
