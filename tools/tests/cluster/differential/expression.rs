//! Random expressions, whose values do not depend on the order in which rows are read.

use super::query::{Generator, Scope};
use super::schema::Kind;

pub const KINDS: [Kind; 9] = {
    use Kind::{Boolean, Date, Integer, Number, Text};
    [Integer, Integer, Integer, Integer, Integer, Number, Text, Date, Boolean]
};

const COMPARISONS: [&str; 8] = ["=", "=", "=", "<", "<=", ">", ">=", "<>"];

impl Generator<'_> {
    pub fn constant(&mut self, kind: Kind) -> String {
        let value = self.choices.below(8);
        match kind {
            Kind::Integer => value.to_string(),
            Kind::Number => format!("{}.{}", value / 2, value % 2 * 5),
            Kind::Text => format!("'k{value}'::text"),
            Kind::Date => format!("DATE '2024-01-{}'", 24 + value),
            Kind::Boolean => (value % 3 != 2).to_string(),
        }
    }

    /// A column of the innermost query, or now and then of an outer one.
    pub fn column(&mut self, scope: &Scope, kind: Kind) -> String {
        let columns =
            if !scope.outer.is_empty() && self.choices.one_in(6) { &scope.outer } else { &scope.own };
        self.column_of(columns, kind)
    }

    pub fn column_of(&mut self, columns: &[(String, Kind)], kind: Kind) -> String {
        let fitting: Vec<&String> =
            columns.iter().filter(|(_, other)| *other == kind).map(|(name, _)| name).collect();
        if fitting.is_empty() { self.constant(kind) } else { self.choices.pick(&fitting).clone() }
    }

    pub fn value(&mut self, scope: &Scope, kind: Kind) -> String {
        self.part(|generator| generator.any_value(scope, kind))
    }

    fn any_value(&mut self, scope: &Scope, kind: Kind) -> String {
        match self.choose(20) {
            0..=11 => self.column(scope, kind),
            12 => self.constant(kind),
            13 => format!("coalesce({}, {})", self.value(scope, kind), self.value(scope, kind)),
            14 => format!("CASE WHEN {} THEN {} END", self.condition(scope), self.value(scope, kind)),
            15 => format!("nullif({}, {})", self.value(scope, kind), self.constant(kind)),
            16 | 17 if scope.takes_subqueries => self.scalar_subquery(scope, kind),
            _ => self.operation(scope, kind),
        }
    }

    fn operation(&mut self, scope: &Scope, kind: Kind) -> String {
        let first = self.value(scope, kind);
        match (kind, self.choices.below(4)) {
            (Kind::Boolean, _) => format!("({})", self.condition(scope)),
            (_, 3) => {
                format!("{}({first}, {})", self.choices.pick(&["least", "greatest"]), self.value(scope, kind))
            }
            (Kind::Integer, 2) => {
                format!("({first} {} {})", self.choices.pick(&["%", "/"]), 2 + self.choices.below(3))
            }
            (Kind::Integer | Kind::Number, _) => {
                format!(
                    "({first} {} {})",
                    self.choices.pick(&["+", "-", "*"]),
                    self.value(scope, Kind::Integer)
                )
            }
            (Kind::Text, 2) => format!("({first} || {})", self.value(scope, Kind::Integer)),
            (Kind::Text, _) => format!("substr({first}, {})", 1 + self.choices.below(2)),
            (Kind::Date, 2) => format!("date_trunc('month', {first})::date"),
            (Kind::Date, _) => format!("({first} + {})", self.choices.below(3)),
        }
    }

    pub fn condition(&mut self, scope: &Scope) -> String {
        self.part(|generator| generator.any_condition(scope))
    }

    fn any_condition(&mut self, scope: &Scope) -> String {
        let (kind, not) = (self.choices.pick(&KINDS), self.choices.pick(&["", "", "NOT "]));
        match self.choose(28) {
            0 => "true".into(),
            1 => format!("{} IS {not}NULL", self.column(scope, kind)),
            2..=4 => format!("{} {} {}", self.column(scope, kind), self.comparison(), self.constant(kind)),
            5..=7 => format!("{} {} {}", self.value(scope, kind), self.comparison(), self.value(scope, kind)),
            8 => format!(
                "{} {} {}",
                self.value(scope, Kind::Integer),
                self.comparison(),
                self.value(scope, Kind::Number)
            ),
            9 => format!("{} IS {not}NULL", self.value(scope, kind)),
            10 => format!("{} IS {not}DISTINCT FROM {}", self.value(scope, kind), self.value(scope, kind)),
            11 => format!(
                "{} {not}IN ({}, {})",
                self.value(scope, kind),
                self.constant(kind),
                self.value(scope, kind)
            ),
            12 => format!(
                "{} {not}BETWEEN {} AND {}",
                self.column(scope, kind),
                self.constant(kind),
                self.value(scope, kind)
            ),
            13 | 14 => format!("{not}({} AND {})", self.condition(scope), self.condition(scope)),
            15..=17 => format!("{not}({} OR {})", self.condition(scope), self.condition(scope)),
            24 => format!("{} IS NULL", self.any_column(scope)),
            25 => format!("({}) IS {not}{}", self.condition(scope), self.choices.pick(&["TRUE", "FALSE"])),
            26 => format!(
                "coalesce({}, {1}) {2} {1}",
                self.column(scope, kind),
                self.constant(kind),
                self.comparison()
            ),
            _ if !scope.takes_subqueries => {
                format!("{} {not}LIKE 'k{}%'", self.value(scope, Kind::Text), self.choices.below(3))
            }
            18 | 19 => format!("{not}EXISTS ({})", self.query(&scope.inner(), &[kind])),
            20 | 21 => {
                format!("{} {not}IN ({})", self.value(scope, kind), self.query(&scope.inner(), &[kind]))
            }
            22 => {
                let row = format!("({}, {})", self.value(scope, kind), self.value(scope, Kind::Integer));
                format!("{row} {not}IN ({})", self.query(&scope.inner(), &[kind, Kind::Integer]))
            }
            _ => {
                let test = format!(
                    "{} {} {}",
                    self.value(scope, kind),
                    self.comparison(),
                    self.choices.pick(&["ANY", "ALL"])
                );
                format!("{test} (SELECT * FROM ({}) q)", self.query(&scope.inner(), &[kind]))
            }
        }
    }

    pub fn comparison(&mut self) -> &'static str {
        self.choices.pick(&COMPARISONS)
    }

    fn scalar_subquery(&mut self, scope: &Scope, kind: Kind) -> String {
        match self.choices.below(5) {
            0..=2 => {
                let (from, inner) = self.source(&scope.inner());
                format!("(SELECT {} FROM {from})", self.aggregate(&inner, kind))
            }
            3 => format!("(({}) ORDER BY 1 DESC LIMIT 1)", self.select(&scope.inner(), &[kind])),
            _ => {
                let (table, columns) = self.table();
                let (value, key) = (self.column_of(&columns, kind), self.column(scope, Kind::Integer));
                format!("(SELECT {value} FROM {table} WHERE {} = {key})", columns[0].0)
            }
        }
    }

    /// It reads only the innermost query, to which it therefore belongs.
    pub fn aggregate(&mut self, scope: &Scope, kind: Kind) -> String {
        let scope = &Scope { outer: vec![], ..scope.clone() };
        self.part(|generator| {
            let (value, distinct) =
                (generator.value(scope, kind), generator.choices.pick(&["", "", "", "DISTINCT "]));
            let call = match (kind, generator.choices.below(5)) {
                (Kind::Integer, 0) => "count(*)".into(),
                (Kind::Integer, 1) => format!("count({distinct}{})", generator.any_column(scope)),
                (Kind::Date, 0) => format!("percentile_disc(0.5) WITHIN GROUP (ORDER BY {value})"),
                (Kind::Number, 0) => format!("avg({distinct}{value})"),
                (Kind::Integer | Kind::Number, 2) => format!("sum({distinct}{value})"),
                (Kind::Text, 2) => {
                    format!("string_agg({distinct}{0}, '' ORDER BY {0})", generator.column(scope, kind))
                }
                (Kind::Boolean, _) => {
                    format!("{}({value})", generator.choices.pick(&["bool_or", "bool_and"]))
                }
                _ => format!("{}({value})", generator.choices.pick(&["min", "max"])),
            };
            let filter = if generator.choices.one_in(8) {
                format!(" FILTER (WHERE {})", generator.condition(scope))
            } else {
                String::new()
            };
            settled(&format!("{call}{filter}"), kind)
        })
    }

    pub fn any_column(&mut self, scope: &Scope) -> String {
        if scope.own.is_empty() { "(0 + 1)".into() } else { self.choices.pick(&scope.own).0 }
    }

    pub fn window(&mut self, scope: &Scope) -> String {
        let value = self.column_of(&scope.own, Kind::Integer);
        let calls = [
            "rank()".into(),
            "dense_rank()".into(),
            "count(*)".into(),
            format!("sum({value})"),
            format!("max({value})"),
            format!("min({value})"),
            format!("count({value}) FILTER (WHERE {} > 2)", self.column_of(&scope.own, Kind::Integer)),
        ];
        let call = self.choices.pick(&calls);
        let partition = if self.choices.one_in(3) {
            String::new()
        } else {
            format!("PARTITION BY {}", self.any_column(scope))
        };
        let frames = [
            "",
            " DESC",
            " NULLS FIRST",
            " GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING",
            " DESC RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING EXCLUDE GROUP",
            " RANGE UNBOUNDED PRECEDING EXCLUDE TIES",
        ];
        let ranges =
            [" RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING", " DESC RANGE BETWEEN 1 FOLLOWING AND 3 FOLLOWING"];
        let order = match self.choices.below(4) {
            0 => String::new(),
            1 => format!(
                " ORDER BY {} + 0{}",
                self.column_of(&scope.own, Kind::Integer),
                self.choices.pick(&ranges)
            ),
            _ => format!(" ORDER BY {}{}", self.any_column(scope), self.choices.pick(&frames)),
        };
        format!("({call} OVER ({partition}{order}))::bigint")
    }
}

/// Gives a result one type and scale, so that equal values are written alike.
pub fn settled(value: &str, kind: Kind) -> String {
    match kind {
        Kind::Integer => format!("({value})::bigint"),
        Kind::Number => format!("({value})::numeric(30,2)"),
        _ => value.into(),
    }
}
