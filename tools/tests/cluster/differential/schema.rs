//! Random tables: their types, keys, partitions, distribution policies and rows.

use super::choices::Choices;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Integer,
    Number,
    Text,
    Date,
    Boolean,
}

pub const TABLES: usize = 4;

/// Every table has these. `id` is unique.
pub const COLUMNS: [(&str, Kind); 8] = [
    ("id", Kind::Integer),
    ("a", Kind::Integer),
    ("b", Kind::Integer),
    ("c", Kind::Integer),
    ("n", Kind::Number),
    ("s", Kind::Text),
    ("d", Kind::Date),
    ("f", Kind::Boolean),
];

#[derive(Default)]
pub struct Schema {
    /// Each statement, with the clause that only Damson takes.
    pub statements: Vec<(String, String)>,
    pub has_primary_key: Vec<bool>,
}

impl Schema {
    /// With `is_large`, the first table has enough rows to change plans.
    pub fn generate(choices: &mut Choices, is_large: bool) -> Schema {
        let mut schema = Schema::default();
        for table in 0..TABLES {
            let rows =
                if is_large && table == 0 { 60_000 } else { choices.pick(&[0, 1, 5, 9, 14, 20, 30, 45]) };
            schema.add_table(choices, &format!("t{table}"), rows);
        }
        schema
    }

    fn add(&mut self, statement: String) {
        self.statements.push((statement, String::new()));
    }

    fn add_table(&mut self, choices: &mut Choices, name: &str, rows: usize) {
        let policy = choices.pick(&[
            "BY (id)",
            "BY (id)",
            "BY (a)",
            "BY (a)",
            "BY (b)",
            "BY (a, b)",
            "BY (s)",
            "BY (n)",
            "RANDOMLY",
            "REPLICATED",
            "REPLICATED",
        ]);
        let is_partitioned = policy != "REPLICATED" && choices.one_in(5);
        let has_key = matches!(policy, "BY (id)" | "REPLICATED") && !is_partitioned && !choices.one_in(4);
        let [a, b, c] = [(); 3].map(|()| choices.pick(&["int", "int", "int", "bigint", "smallint"]));
        let (n, s) = (
            choices.pick(&["numeric(9,2)", "numeric(7,1)", "numeric(24,2)"]),
            choices.pick(&["text", "varchar(20)"]),
        );
        let key = if has_key { " PRIMARY KEY" } else { "" };
        let partitioning = if is_partitioned {
            choices.pick(&[" PARTITION BY RANGE (c)", " PARTITION BY LIST (c)"])
        } else {
            ""
        };
        let create = format!(
            "CREATE TABLE {name} (id int{key}, a {a}, b {b}, c {c}, n {n}, s {s}, d date, f boolean){partitioning}"
        );
        self.add(format!("DROP TABLE IF EXISTS {name}"));
        self.statements.push((create, format!(" DISTRIBUTED {policy}")));
        if is_partitioned {
            let bounds = if partitioning.contains("RANGE") {
                ["FROM (0) TO (2)", "FROM (3) TO (7)"]
            } else {
                ["IN (0, 1)", "IN (2, 5, NULL)"]
            };
            for (place, bound) in bounds.iter().enumerate() {
                self.add(format!("CREATE TABLE {name}_{place} PARTITION OF {name} FOR VALUES {bound}"));
            }
            self.add(format!("CREATE TABLE {name}_rest PARTITION OF {name} DEFAULT"));
        }
        if choices.one_in(3) {
            self.add(format!("CREATE INDEX ON {name} ({})", choices.pick(&["a", "b, a", "s", "d", "n"])));
        }
        let mut value = |counts: &[usize]| {
            let (step, count, gap) =
                (choices.pick(&[1, 7, 11, 13]), choices.pick(counts), choices.pick(&[3, 5, 8, 99_999]));
            format!("CASE WHEN g % {gap} <> 2 THEN g * {step} % 1009 % {count} END")
        };
        let wide: &[usize] = if rows > 1000 { &[4, 50, 1000] } else { &[2, 5, 9, 20] };
        let (a, b, c, n, s, d, f) =
            (value(wide), value(wide), value(&[3, 8]), value(wide), value(&[3, 8]), value(wide), value(&[2]));
        self.add(format!(
            "INSERT INTO {name} SELECT g, {a}, {b}, {c}, {n} * 0.5, 'k' || {s}, DATE '2024-01-25' + {d}, {f} = 1 FROM generate_series(1, {rows}) g"
        ));
        self.has_primary_key.push(has_key);
    }
}
