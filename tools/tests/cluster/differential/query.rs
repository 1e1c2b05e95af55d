//! Random queries and writes, each of which has one right answer.

use super::choices::Choices;
use super::expression::{KINDS, settled};
use super::schema::{COLUMNS, Kind, Schema, TABLES};

type Columns = Vec<(String, Kind)>;

/// The columns that an expression may read.
#[derive(Clone)]
pub struct Scope {
    pub own: Columns,
    pub outer: Columns,
    pub takes_subqueries: bool,
}

impl Scope {
    fn of(own: Columns) -> Scope {
        Scope { own, outer: vec![], takes_subqueries: true }
    }

    /// The scope that a subquery starts with.
    pub fn inner(&self) -> Scope {
        Scope { own: vec![], outer: [&self.outer[..], &self.own].concat(), takes_subqueries: true }
    }

    fn with(&self, own: Columns) -> Scope {
        Scope { own, ..self.clone() }
    }
}

/// Statements whose results must all agree.
pub struct Case {
    pub statements: Vec<String>,
    pub is_ordered: bool,
    pub writes: bool,
}

pub struct Generator<'a> {
    pub choices: &'a mut Choices,
    schema: &'a Schema,
    /// How many more choices may be other than the simplest few.
    budget: usize,
    names: usize,
    ctes: Vec<(String, Vec<Kind>)>,
}

pub fn generate(choices: &mut Choices, schema: &Schema) -> Case {
    let budget = choices.pick(&[8, 15, 25, 40]);
    let mut generator = Generator { choices, schema, budget, names: 0, ctes: vec![] };
    if generator.choices.one_in(10) { generator.write() } else { generator.read() }
}

fn numbered(alias: &str, kinds: &[Kind]) -> Columns {
    kinds.iter().enumerate().map(|(place, kind)| (format!("{alias}.x{place}"), *kind)).collect()
}

fn list(count: usize, item: impl FnMut(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

impl Generator<'_> {
    pub fn part<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let opened = self.choices.open();
        let made = make(self);
        self.choices.close(opened);
        made
    }

    /// One of `count` forms, of which the first fifth do not recurse.
    pub fn choose(&mut self, count: usize) -> usize {
        self.budget = self.budget.saturating_sub(1);
        self.choices.below(if self.budget == 0 { count.div_ceil(5) } else { count })
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn kinds(&mut self) -> Vec<Kind> {
        [Kind::Integer]
            .into_iter()
            .chain((0..self.choices.below(4)).map(|_| self.choices.pick(&KINDS)))
            .collect()
    }

    fn read(&mut self) -> Case {
        let mut ctes = vec![];
        for _ in 0..self.choices.pick(&[0, 0, 0, 0, 1, 2]) {
            ctes.push(self.part(Self::cte));
        }
        let with =
            if ctes.is_empty() { String::new() } else { format!("WITH RECURSIVE {} ", ctes.join(", ")) };
        let (kinds, is_ordered) = (self.kinds(), self.choices.one_in(4));
        let query = self.query(&Scope::of(vec![]), &kinds);
        let query =
            if is_ordered { format!("SELECT * FROM ({query}) q {}", self.order(kinds.len())) } else { query };
        Case { statements: vec![with + &query], is_ordered, writes: false }
    }

    fn cte(&mut self) -> String {
        let (name, mut kinds) = (self.name("w"), self.kinds());
        let body = if self.choices.one_in(5) {
            kinds = vec![Kind::Integer; 2];
            let (start, (table, columns)) = (self.select(&Scope::of(vec![]), &kinds[..1]), self.table());
            let (from, to) =
                (self.column_of(&columns, Kind::Integer), self.column_of(&columns, Kind::Integer));
            let step =
                format!("SELECT {to}::bigint, x1 + 1 FROM {name} JOIN {table} ON {from} = x0 WHERE x1 < 2");
            format!("(SELECT x0::bigint, 0 AS x1 FROM ({start}) s UNION {step})")
        } else {
            format!(
                "{}({})",
                self.choices.pick(&["", "", "MATERIALIZED "]),
                self.query(&Scope::of(vec![]), &kinds)
            )
        };
        self.ctes.push((name.clone(), kinds));
        format!("{name} AS {body}")
    }

    /// By every column, so that a limit has one answer.
    fn order(&mut self, columns: usize) -> String {
        format!(
            "ORDER BY {}",
            list(columns, |place| format!(
                "{}{}",
                columns - place,
                self.choices.pick(&["", " DESC", " NULLS FIRST"])
            ))
        )
    }

    /// Its columns are `x0`, `x1` and so on.
    pub fn query(&mut self, scope: &Scope, kinds: &[Kind]) -> String {
        self.part(|generator| match generator.choose(12) {
            0..=8 => generator.select(scope, kinds),
            9 => {
                let (select, order) = (generator.select(scope, kinds), generator.order(kinds.len()));
                let limit =
                    ["LIMIT 3", "LIMIT 1", "LIMIT 4 OFFSET 2", "OFFSET 3", "FETCH FIRST 2 ROWS WITH TIES"];
                format!("{select} {order} {}", generator.choices.pick(&limit))
            }
            _ => {
                let operations =
                    ["UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL"];
                let operation = generator.choices.pick(&operations);
                format!("({}) {operation} ({})", generator.query(scope, kinds), generator.query(scope, kinds))
            }
        })
    }

    pub fn select(&mut self, scope: &Scope, kinds: &[Kind]) -> String {
        let (from, scope) = self.source(scope);
        let style = self.choices.below(10);
        if let 6..=8 = style {
            return self.grouped(&from, &scope, kinds);
        }
        let items = list(kinds.len(), |place| {
            let is_window = kinds[place] == Kind::Integer && style == 5;
            let value = if is_window { self.window(&scope) } else { self.value(&scope, kinds[place]) };
            output(&value, kinds[place], place)
        });
        format!("SELECT {}{items} FROM {from}", if style == 9 { "DISTINCT " } else { "" })
    }

    fn grouped(&mut self, from: &str, scope: &Scope, kinds: &[Kind]) -> String {
        let keys: Columns = (0..self.choices.below(3)).map(|_| self.choices.pick(&scope.own)).collect();
        let grouped = scope.with(keys.clone());
        let item = |generator: &mut Self, kind: Kind| {
            let has_key = keys.iter().any(|(_, other)| *other == kind);
            if has_key && !generator.choices.one_in(2) {
                generator.value(&grouped, kind)
            } else {
                generator.aggregate(scope, kind)
            }
        };
        let items = list(kinds.len(), |place| output(&item(self, kinds[place]), kinds[place], place));
        let names = list(keys.len(), |place| keys[place].0.clone());
        let grouping = match self.choices.below(8) {
            _ if keys.is_empty() => "()".into(),
            0..=5 => names,
            6 => format!("{}({names})", self.choices.pick(&["ROLLUP", "CUBE"])),
            _ => format!("GROUPING SETS (({}), ({names}), ())", keys[0].0),
        };
        let having = match self.choices.one_in(4) {
            true => format!(
                " HAVING {} {} {}",
                item(self, Kind::Integer),
                self.comparison(),
                self.value(&grouped, Kind::Integer)
            ),
            false => String::new(),
        };
        format!("SELECT {items} FROM {from} GROUP BY {grouping}{having}")
    }

    /// `FROM` and `WHERE`, and the scope that they give.
    pub fn source(&mut self, scope: &Scope) -> (String, Scope) {
        let (from, own) = self.joined(scope);
        let (scope, mut terms) = (scope.with(own), vec![]);
        if !scope.outer.is_empty() && self.choices.below(4) > 0 {
            terms.push(self.link(&scope.own, &scope.outer));
        }
        for _ in 0..self.choices.pick(&[0, 0, 1, 1, 2]) {
            terms.push(self.condition(&scope));
        }
        (if terms.is_empty() { from } else { format!("{from} WHERE {}", terms.join(" AND ")) }, scope)
    }

    fn link(&mut self, left: &Columns, right: &Columns) -> String {
        let kind = self.choices.pick(&KINDS[..8]);
        let comparison = if self.choices.one_in(8) { self.comparison() } else { "=" };
        format!("{} {comparison} {}", self.column_of(left, kind), self.column_of(right, kind))
    }

    fn joined(&mut self, scope: &Scope) -> (String, Columns) {
        self.part(|generator| match generator.choose(10) {
            0..=3 => generator.table(),
            4 | 5 => generator.derived(scope),
            _ => generator.join(scope),
        })
    }

    fn join(&mut self, scope: &Scope) -> (String, Columns) {
        let (left, left_columns) = self.joined(scope);
        let kind =
            self.choices.pick(&["JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
        let (right, right_columns) = if matches!(kind, "JOIN" | "LEFT JOIN") && self.choices.one_in(5) {
            let (alias, kinds) = (self.name("l"), self.kinds());
            let query = self.query(&scope.with(left_columns.clone()).inner(), &kinds);
            (format!("LATERAL ({query}) {alias}"), numbered(&alias, &kinds))
        } else {
            self.joined(scope)
        };
        let mut condition = self.link(&left_columns, &right_columns);
        if self.choices.one_in(4) {
            condition += &format!(" AND {}", self.link(&left_columns, &right_columns));
        }
        let columns = [left_columns, right_columns].concat();
        if self.choices.one_in(4) {
            let scope = Scope { takes_subqueries: kind != "FULL JOIN", ..scope.with(columns.clone()) };
            condition += &format!(" AND {}", self.condition(&scope));
        }
        (format!("({left} {kind} {right} ON {condition})"), columns)
    }

    pub fn table(&mut self) -> (String, Columns) {
        let table = self.choices.below(TABLES);
        self.aliased(table)
    }

    fn aliased(&mut self, table: usize) -> (String, Columns) {
        let alias = self.name("r");
        (
            format!("t{table} AS {alias}"),
            COLUMNS.iter().map(|(name, kind)| (format!("{alias}.{name}"), *kind)).collect(),
        )
    }

    fn derived(&mut self, scope: &Scope) -> (String, Columns) {
        let (alias, mut kinds) = (self.name("s"), self.kinds());
        let source = match self.choices.below(10) {
            0..=6 if !self.ctes.is_empty() => {
                let (name, columns) = self.choices.pick(&self.ctes);
                kinds = columns;
                name
            }
            0..=6 => format!("({})", self.query(scope, &kinds)),
            7 => {
                let (select, order) =
                    (self.select(scope, &kinds), list(kinds.len(), |place| format!("x{place}")));
                format!("(SELECT DISTINCT ON (x0) * FROM ({select}) q ORDER BY {order})")
            }
            8 => {
                let scope = Scope { own: scope.outer.clone(), outer: vec![], takes_subqueries: false };
                let rows = 1 + self.choices.below(3);
                format!(
                    "(VALUES {})",
                    list(rows, |_| format!(
                        "({})",
                        list(kinds.len(), |place| self.value(&scope, kinds[place]))
                    ))
                )
            }
            _ => {
                kinds.truncate(1);
                format!("generate_series(1, ({}) % 7)", self.column_of(&scope.outer, Kind::Integer))
            }
        };
        (
            format!("{source} {alias}({})", list(kinds.len(), |place| format!("x{place}"))),
            numbered(&alias, &kinds),
        )
    }

    /// A write, then reads that would show a row on the wrong segment or a copy that differs.
    fn write(&mut self) -> Case {
        let table = self.choices.below(TABLES);
        let (target, columns) = self.aliased(table);
        let (scope, place) = (Scope::of(columns), 1 + self.choices.below(COLUMNS.len() - 1));
        let (column, kind) = COLUMNS[place];
        let returning = format!(" RETURNING {}, {}", scope.own[0].0, scope.own[place].0);
        let returning = self.choices.pick(&["", &returning]);
        let new_rows = |generator: &mut Self| {
            let query = generator.query(&Scope::of(vec![]), &[Kind::Integer, kind]);
            format!("SELECT DISTINCT ON (x0) x0, x1 FROM ({query}) q WHERE x0 IS NOT NULL ORDER BY x0, x1")
        };
        let write = match self.choices.below(7) {
            0 => format!("DELETE FROM {target} WHERE {}{returning}", self.condition(&scope)),
            1 | 2 => format!(
                "UPDATE {target} SET {column} = {} WHERE {}{returning}",
                self.value(&scope, kind),
                self.condition(&scope)
            ),
            3 => {
                let ((other, others), value) = (self.joined(&Scope::of(vec![])), self.value(&scope, kind));
                format!(
                    "UPDATE {target} SET {column} = {value} FROM {other} WHERE {}{returning}",
                    self.link(&scope.own, &others)
                )
            }
            4 | 5 => {
                let update = format!(
                    " ON CONFLICT (id) DO UPDATE SET {column} = excluded.{column} WHERE {}",
                    self.condition(&Scope { takes_subqueries: false, ..scope.clone() })
                );
                let conflict = if self.schema.has_primary_key[table] {
                    self.choices.pick(&[" ON CONFLICT DO NOTHING", &update])
                } else {
                    ""
                };
                format!("INSERT INTO {target} (id, {column}) {}{conflict}{returning}", new_rows(self))
            }
            _ => format!(
                "MERGE INTO {target} USING ({}) m ON {} = m.x0 WHEN MATCHED AND {} THEN DELETE \
                 WHEN MATCHED THEN UPDATE SET {column} = m.x1 WHEN NOT MATCHED THEN INSERT (id, {column}) VALUES (m.x0, m.x1)",
                new_rows(self),
                scope.own[0].0,
                self.condition(&Scope { takes_subqueries: false, ..scope.clone() }),
            ),
        };
        let checks = [
            format!("SELECT * FROM t{table} WHERE id < 100"),
            format!("SELECT {column}, count(*) FROM t{table} GROUP BY 1"),
            format!("SELECT t.* FROM t{table} t JOIN t{} u ON t.id = u.id", (table + 1) % TABLES),
        ];
        Case { statements: [write].into_iter().chain(checks).collect(), is_ordered: false, writes: true }
    }
}

fn output(value: &str, kind: Kind, place: usize) -> String {
    format!("{} AS x{place}", if kind == Kind::Number { settled(value, kind) } else { value.into() })
}
