//! Plans, motions included, for the statements in `cases`. Review a change with `cargo insta review`.

mod database;
#[path = "../../../sql/tests/binder/session.rs"]
mod session;

use self::database::Database;

/// Each statement of a file, with the comments before it, followed by its plan on three segments.
fn plans(cases: &str) -> String {
    let mut database = Database::new();
    let statements = cases.split_terminator(";\n").map(str::trim);
    statements.map(|statement| format!("{statement};\n{}\n\n", database.explain(statement))).collect()
}

macro_rules! topics {
    ($($topic:ident),*) => {$(
        #[test]
        fn $topic() {
            let plans = plans(include_str!(concat!("cases/", stringify!($topic), ".sql")));
            insta::assert_snapshot!(plans);
        }
    )*};
}
topics!(scans, joins, subqueries, aggregates, writes);

/// A star, a chain and a clique are each joined by hash alone, however the search gets there.
#[test]
fn wide_joins_have_no_cross_product() {
    let mut database = Database::new();
    let shapes: [fn(usize) -> String; 3] = [
        |table| format!("t0.quantity + {table} = t{table}.id"),
        |table| format!("t{}.customer = t{table}.id", table - 1),
        |table| format!("t0.customer = t{table}.customer"),
    ];
    for (tables, shape) in [10, 20, 70].into_iter().flat_map(|tables| shapes.map(|shape| (tables, shape))) {
        let joins: String =
            (1..tables).map(|table| format!(" JOIN sales t{table} ON {}", shape(table))).collect();
        let plan = database.explain(&format!("SELECT count(*) FROM sales t0{joins}"));
        assert_eq!(plan.matches("Hash Join").count(), tables - 1, "{plan}");
    }
}

#[test]
fn deep_and_doubling_statements_are_planned() {
    let mut database = Database::new();
    let excepts = format!("SELECT id FROM regions{}", " EXCEPT SELECT 2".repeat(100));
    assert_eq!(database.explain(&excepts).matches("Anti Join").count(), 100);

    let doubled = |level| {
        format!(
            ", c{} AS NOT MATERIALIZED (SELECT * FROM c{level} UNION ALL SELECT * FROM c{level})",
            level + 1
        )
    };
    let ctes: String = (0..40).map(doubled).collect();
    assert!(
        database
            .explain(&format!("WITH c0 AS (SELECT 1 AS a){ctes} SELECT * FROM c40"))
            .contains("Shared Scan")
    );

    let tripled = (0..40).fold("SELECT id FROM sales".to_owned(), |inner, _| {
        format!("SELECT id + id - id AS id FROM ({inner}) s WHERE id > 0")
    });
    assert!(database.explain(&tripled).contains("Seq Scan on sales"));
}
