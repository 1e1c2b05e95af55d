//! Long lists are accepted, deep nesting is refused, and no text panics the parser or the binder.

use damson_types::SqlState;
use proptest::prelude::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::session::Session;

fn session() -> Session {
    let mut session = Session::new();
    session.run("CREATE TABLE t (a int, b text)").unwrap();
    session
}

fn list(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

#[test]
fn lists_may_be_far_longer_than_the_nesting_limit() {
    let count = 10 * damson_sql::MAX_DEPTH;
    for sql in [
        format!("SELECT * FROM t WHERE a IN ({})", list(count, ",", |n| n.to_string())),
        format!("SELECT * FROM t WHERE {}", list(count, " OR ", |n| format!("a = {n}"))),
        format!("INSERT INTO t VALUES {}", list(count, ",", |n| format!("({n}, 'x')"))),
        list(count, " UNION ALL ", |n| format!("SELECT {n}")),
    ] {
        session().run(&sql).unwrap();
    }
}

#[test]
fn deep_nesting_is_refused() {
    let count = 20 * damson_sql::MAX_DEPTH;
    let nested =
        |open: &str, core: &str, close: &str| format!("{}{core}{}", open.repeat(count), close.repeat(count));
    for sql in [
        format!("SELECT {}", nested("(", "1", ")")),
        format!("SELECT {}", nested("(SELECT ", "1", ")")),
        format!("SELECT {}", nested("abs(", "1", ")")),
        format!("SELECT {}", nested("NOT ", "true", "")),
        format!("SELECT {}", nested("", "1", " + 1")),
        format!("SELECT {}", nested("", "1", "::int")),
        format!("SELECT * FROM {}", nested("(SELECT * FROM ", "t", ") s")),
        format!("SELECT 1 FROM {}", list(count, " CROSS JOIN ", |n| format!("t t{n}"))),
        nested("", "SELECT 1", " EXCEPT SELECT 1"),
    ] {
        assert_eq!(session().run(&sql).unwrap_err().state, SqlState::STATEMENT_TOO_COMPLEX, "{}", &sql[..60]);
    }
}

#[test]
fn operands_that_are_read_twice_do_not_double_the_plan() {
    for (open, close) in [
        ("ROW(", ", 1) IS NULL"),
        ("coalesce(ROW(", ", 1)) IS NULL"),
        ("(", " BETWEEN false AND true)"),
        ("(", " IN (true, NULL::bool))"),
        ("nullif(", ", true)"),
        ("greatest(", ", true)"),
        ("CASE ", " WHEN true THEN true WHEN false THEN true END"),
        ("((", ", 1) < (true, 2))"),
    ] {
        session().run(&format!("SELECT {}(a = 1){} FROM t", open.repeat(60), close.repeat(60))).unwrap();
    }
}

#[test]
fn errors_point_at_characters() {
    let error = session().run("SELECT 'é',\n  missing FROM t").unwrap_err();
    assert_eq!(error.position, Some(15));
    let error = session().run("SELECT 'é' FROM t WHERE ORDER BY 1").unwrap_err();
    assert_eq!((error.message.as_str(), error.position), ("syntax error at or near \"ORDER\"", Some(25)));
}

const SCRIPTS: [&str; 4] = [
    include_str!("cases/queries.txt"),
    include_str!("cases/writes.txt"),
    include_str!("cases/objects.txt"),
    include_str!("cases/greenplum.txt"),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, rng_seed: prop::test_runner::RngSeed::Fixed(1), max_shrink_iters: 0, ..ProptestConfig::default() })]

    /// Before each statement of a script runs a copy in which some words are dropped or come from elsewhere.
    #[test]
    fn damaged_statements_fail_cleanly(script in 0..SCRIPTS.len(), seed: u64) {
        let statements: Vec<&str> = SCRIPTS[script].lines().filter_map(|line| Some(line.rsplit_once(" => ")?.0)).collect();
        let vocabulary: Vec<&str> = statements.iter().flat_map(|sql| sql.split_inclusive([' ', '(', ')', ','])).collect();
        let (mut session, mut random) = (Session::new(), StdRng::seed_from_u64(seed));
        let mut choose = |count: usize| random.random_range(0..count);
        for sql in statements {
            let mut words: Vec<&str> = sql.split_inclusive([' ', '(', ')', ',']).collect();
            let (place, other) = (choose(words.len()), vocabulary[choose(vocabulary.len())]);
            words.splice(place..place + choose(2), (choose(3) > 0).then_some(other));
            let (damaged, catalog) = (words.concat(), session.catalog.clone());
            if damson_sql::parse(&damaged).is_ok_and(|parsed| parsed.len() == 1) && let Err(error) = session.run(&damaged) {
                prop_assert_ne!(error.state, SqlState::INTERNAL_ERROR, "{}", damaged);
                prop_assert_ne!(error.state, SqlState::SERIALIZATION_FAILURE, "{}", damaged);
            }
            session.catalog = catalog;
            let _ = session.run(sql);
        }
    }
}
