//! A catalog with made-up statistics, and no rows.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use damson_catalog::Column;
use damson_optimizer::optimize;
use damson_plan::explain::Explain;
use damson_sql::Statement;
use damson_types::statistics::{ColumnStatistics, DistinctCounter, SAMPLE_ROWS, TableStatistics};
use damson_types::{Type, Value};

use crate::session::{SEGMENTS, Session};

/// Each table's definition, its rows, and the distinct values of each column. With 0, most rows are NULL.
const TABLES: [(&str, u64, &[u64]); 10] = [
    (
        "sales (id int, customer int, product int, quantity int, day date, coupon int) DISTRIBUTED BY (id)",
        3_000_000,
        &[3_000_000, 100_000, 2_000, 50, 1_000, 0],
    ),
    (
        "refunds (sale bigint, customer int, amount int) DISTRIBUTED BY (sale)",
        600_000,
        &[500_000, 90_000, 300],
    ),
    (
        "customers (id int PRIMARY KEY, region int, name varchar(20), age int) DISTRIBUTED BY (id)",
        100_000,
        &[100_000, 25, 100_000, 80],
    ),
    ("products (id int PRIMARY KEY, brand int) DISTRIBUTED BY (id)", 2_000, &[2_000, 100]),
    ("coupons (id int, percent int) DISTRIBUTED BY (id)", 2_000_000, &[2_000_000, 50]),
    ("regions (id int PRIMARY KEY, name text) DISTRIBUTED REPLICATED", 25, &[25, 25]),
    ("visits (customer int, page int) DISTRIBUTED RANDOMLY", 1_000_000, &[100_000, 500]),
    ("events (id int, day date) PARTITION BY RANGE (day) DISTRIBUTED BY (id)", 0, &[]),
    ("january PARTITION OF events FOR VALUES FROM ('2024-01-01') TO ('2024-02-01')", 50_000, &[50_000, 31]),
    ("february PARTITION OF events FOR VALUES FROM ('2024-02-01') TO ('2024-03-01')", 50_000, &[50_000, 29]),
];

pub struct Database(Session);

impl Database {
    pub fn new() -> Database {
        let mut database = Session::new();
        for (definition, rows, distinct) in TABLES {
            database.run(&format!("CREATE TABLE {definition}")).unwrap();
            let object =
                database.catalog.objects().find(|object| definition.split(' ').next() == Some(&object.name));
            let table = object.unwrap().table().unwrap();
            let columns = table
                .columns
                .iter()
                .zip(distinct)
                .map(|(column, distinct)| statistics(column, *distinct))
                .collect();
            database.catalog.set_statistics(table.storage, Some(Arc::new(TableStatistics { rows, columns })));
        }
        Database(database)
    }

    pub fn explain(&mut self, sql: &str) -> String {
        let bound = self.0.run(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let Statement::Query(query) = bound.statement else { panic!("not a query: {sql}") };
        let context = damson_optimizer::Context {
            catalog: &self.0.catalog,
            segments: SEGMENTS,
            map_version: 0,
            execution: None,
        };
        let optimized = optimize(query, &context).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let (plan, names) = (&optimized.plan, &optimized.names);
        Explain { plan, names, segments: SEGMENTS, costs: false, verbose: false, runs: None }
            .lines()
            .join("\n")
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn statistics(column: &Column, distinct: u64) -> ColumnStatistics {
    let (null_fraction, distinct) = if distinct == 0 { (0.6, 1_000_000) } else { (0.0, distinct) };
    // Of many values, only those whose hashes end in many zeros can be the best of their registers.
    let zeros = (distinct / 20_000).max(1).ilog2();
    let mut counter = DistinctCounter::default();
    (0..distinct >> zeros).for_each(|value| counter.add(hash(value) & u64::MAX << zeros));
    let value = |row: usize| match hash((column.id, row)) % distinct {
        _ if (row as f64) < null_fraction * SAMPLE_ROWS as f64 => Value::Null,
        number if matches!(column.ty, Type::Text | Type::Varchar(_)) => Value::Text(format!("n{number}")),
        number => Value::Int(number as i64),
    };
    ColumnStatistics {
        attribute: column.id,
        null_fraction,
        average_bytes: 8.0,
        range: Some((0, distinct as i64 - 1)),
        distinct: counter.finish(),
        sample: (0..SAMPLE_ROWS).map(value).collect(),
    }
}
