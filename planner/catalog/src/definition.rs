//! Writes objects back as the SQL that would make them.

use damson_types::ids::{AttributeId, Oid};
use damson_types::{Type, Value, text};

use crate::{
    ArgumentMode, Bound, Catalog, Constraint, ConstraintKind, Function, Index, IndexKey, IndexPart, Language,
    Object, Policy, RangeDatum, SearchPath, Strategy, Table, TableKind, Volatility, quote_identifier,
    quote_literal,
};

/// Each method gives `None` for an object of another kind. Names have a schema only where `path` needs it.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub catalog: &'a Catalog,
    pub path: &'a SearchPath,
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

impl Table {
    fn names(&self, ids: &[AttributeId]) -> String {
        list(ids.iter().filter_map(|id| self.column(*id)).map(|column| quote_identifier(&column.name)))
    }

    /// What follows `DISTRIBUTED`.
    pub fn distribution_text(&self) -> String {
        match &self.policy {
            Policy::Hashed(key) => format!("BY ({})", self.names(key)),
            Policy::Random => "RANDOMLY".into(),
            Policy::Replicated => "REPLICATED".into(),
        }
    }

    /// What follows `PARTITION BY`.
    pub fn partition_key_text(&self) -> Option<String> {
        let partitioning = self.partitioning.as_ref()?;
        Some(format!("{} ({})", partitioning.strategy.name().to_uppercase(), self.names(&partitioning.keys)))
    }

    /// The types of the partition key.
    pub fn partition_key_types(&self) -> Vec<Type> {
        let key = self.partitioning.iter().flat_map(|partitioning| &partitioning.keys);
        key.filter_map(|id| self.column(*id)).map(|column| column.ty.clone()).collect()
    }
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Strategy::Range => "range",
            Strategy::List => "list",
            Strategy::Hash => "hash",
        }
    }
}

/// A value of a partition's bound. Times with a zone are in UTC.
pub fn bound_literal(value: &Value, ty: &Type) -> String {
    let written = text::format(value, ty, &text::Context::default());
    match value {
        Value::Bool(truth) => truth.to_string(),
        Value::Null => written,
        Value::Int(0..) if *ty == Type::Int4 => written,
        _ => quote_literal(&written),
    }
}

impl RangeDatum {
    pub fn text(&self, ty: &Type) -> String {
        match self {
            RangeDatum::Min => "MINVALUE".into(),
            RangeDatum::Value(value) => bound_literal(value, ty),
            RangeDatum::Max => "MAXVALUE".into(),
        }
    }
}

impl Catalog {
    /// A partition's `FOR VALUES ...` or `DEFAULT`.
    pub fn bound_text(&self, object: &Object) -> Option<String> {
        let partition = object.table()?.partition.as_ref()?;
        let types = self.table(partition.parent)?.partition_key_types();
        let key = |key: &[RangeDatum]| list(key.iter().zip(&types).map(|(datum, ty)| datum.text(ty)));
        Some(match &partition.bound {
            Bound::Range { from, to } => format!("FOR VALUES FROM ({}) TO ({})", key(from), key(to)),
            Bound::List(values) => format!(
                "FOR VALUES IN ({})",
                list(values.iter().map(|value| bound_literal(value, &types[0])))
            ),
            Bound::Hash { modulus, remainder } => {
                format!("FOR VALUES WITH (modulus {modulus}, remainder {remainder})")
            }
            Bound::Default => "DEFAULT".into(),
        })
    }
}

impl Writer<'_> {
    /// The query of a view or a materialized view, with the column names that it has now.
    pub fn query(self, object: &Object) -> Option<String> {
        let query = match object.table().map(|table| &table.kind) {
            Some(TableKind::Materialized { query, .. }) => query,
            _ => &object.view()?.query,
        };
        let (text, names) =
            (query.render(self.catalog, self.path, &[]), object.columns().iter().map(|column| &column.name));
        if query.outputs.is_empty() || names.clone().eq(&query.outputs) {
            return Some(text);
        }
        Some(format!(
            "SELECT * FROM ({text}) {} ({})",
            quote_identifier(&object.name),
            list(names.map(|name| quote_identifier(name)))
        ))
    }

    /// `CREATE INDEX ...`. With `qualified`, the table has its schema in any case.
    pub fn index(self, object: &Object, qualified: bool) -> Option<String> {
        let (index, name) = (object.index()?, quote_identifier(&object.name));
        let owner = self.catalog.get(index.table)?;
        let table = owner.table()?;
        let key = |key: &IndexKey| {
            let order = match (key.descending, key.nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, true) => " DESC",
                (true, false) => " DESC NULLS LAST",
            };
            format!("{}{order}", self.index_part(table, &key.part))
        };
        let (unique, only) = (
            if index.unique { "UNIQUE " } else { "" },
            if table.partitioning.is_some() { "ONLY " } else { "" },
        );
        let on = if qualified {
            self.catalog.qualified_name(owner)
        } else {
            self.catalog.visible_name(owner, self.path)
        };
        let (method, keys, include) =
            (&index.method, list(index.keys.iter().map(key)), included(table, index));
        let predicate = index.predicate.as_ref().map(|sql| {
            format!(" WHERE {}", parenthesized(&sql.render(self.catalog, self.path, &table.columns)))
        });
        Some(format!(
            "CREATE {unique}INDEX {name} ON {only}{on} USING {method} ({keys}){include}{}",
            predicate.unwrap_or_default()
        ))
    }

    /// One of an index's columns, counted from 0.
    pub fn index_column(self, object: &Object, place: usize) -> Option<String> {
        let index = object.index()?;
        let mut parts = index
            .keys
            .iter()
            .map(|key| key.part.clone())
            .chain(index.include.iter().map(|id| IndexPart::Column(*id)));
        let table = self.catalog.table(index.table)?;
        Some(parts.nth(place).map(|part| self.index_part(table, &part)).unwrap_or_default())
    }

    fn index_part(self, table: &Table, part: &IndexPart) -> String {
        match part {
            IndexPart::Column(id) => table.names(&[*id]),
            IndexPart::Expression(sql) => sql.render(self.catalog, self.path, &table.columns),
        }
    }

    /// `PRIMARY KEY (...)` or `UNIQUE (...)`.
    pub fn key(self, index: &Index) -> Option<String> {
        let (table, kind) =
            (self.catalog.table(index.table)?, if index.is_primary() { "PRIMARY KEY" } else { "UNIQUE" });
        Some(format!("{kind} ({}){}", table.names(&index.key_columns()?), included(table, index)))
    }

    /// `CHECK (...)` or `FOREIGN KEY ...`.
    pub fn constraint(self, table: &Table, constraint: &Constraint, pretty: bool) -> Option<String> {
        let rule = match &constraint.kind {
            ConstraintKind::Check(sql) if pretty => {
                format!("CHECK ({})", sql.render(self.catalog, self.path, &table.columns))
            }
            ConstraintKind::Check(sql) => {
                format!("CHECK ({})", parenthesized(&sql.render(self.catalog, self.path, &table.columns)))
            }
            ConstraintKind::ForeignKey { columns, table: other, referenced, on_update, on_delete } => {
                let other = self.catalog.get(*other)?;
                let (name, referenced) =
                    (self.catalog.visible_name(other, self.path), other.table()?.names(referenced));
                let actions = action("UPDATE", *on_update) + &action("DELETE", *on_delete);
                format!("FOREIGN KEY ({}) REFERENCES {name}({referenced}){actions}", table.names(columns))
            }
        };
        Some(if constraint.validated { rule } else { rule + " NOT VALID" })
    }

    /// A record has the name of the table whose row it is, which the function depends on.
    fn type_name(self, function: &Object, ty: &Type) -> String {
        let Type::Record(fields) = ty else {
            return if *ty == Type::Unknown { "\"any\"".into() } else { ty.name() };
        };
        let tables = || function.dependencies.iter().filter_map(|needed| self.catalog.get(needed.object));
        let same = tables().find(|table| {
            table.columns().iter().map(|column| &column.name).eq(fields.iter().map(|field| &field.name))
        });
        same.map_or_else(|| "record".into(), |table| self.catalog.visible_name(table, self.path))
    }

    pub fn arguments(self, object: &Object, with_defaults: bool) -> Option<String> {
        let function = object.function()?;
        let listed = function.arguments.iter().filter(|argument| argument.mode != ArgumentMode::Table);
        Some(list(listed.map(|argument| {
            let mode = match argument.mode {
                ArgumentMode::In if function.procedure => "IN ",
                ArgumentMode::In | ArgumentMode::Table => "",
                ArgumentMode::Out => "OUT ",
                ArgumentMode::InOut => "INOUT ",
                ArgumentMode::Variadic => "VARIADIC ",
            };
            let name = argument.name.as_ref().map(|name| quote_identifier(name) + " ").unwrap_or_default();
            let default = argument
                .default
                .as_ref()
                .filter(|_| with_defaults)
                .map(|default| format!(" DEFAULT {default}"));
            format!("{mode}{name}{}{}", self.type_name(object, &argument.ty), default.unwrap_or_default())
        })))
    }

    /// What follows `RETURNS`.
    pub fn result(self, object: &Object) -> Option<String> {
        let function = object.function().filter(|function| !function.procedure)?;
        let columns = function.arguments.iter().filter(|argument| argument.mode == ArgumentMode::Table);
        let columns = list(columns.map(|column| {
            format!(
                "{} {}",
                quote_identifier(column.name.as_deref().unwrap_or_default()),
                self.type_name(object, &column.ty)
            )
        }));
        Some(match function.returns_set {
            true if !columns.is_empty() => format!("TABLE({columns})"),
            true => format!("SETOF {}", self.type_name(object, &function.returns)),
            false => self.type_name(object, &function.returns),
        })
    }

    /// `CREATE OR REPLACE FUNCTION ...`.
    pub fn function(self, object: &Object) -> Option<String> {
        let (function, noun) = (object.function()?, object.noun());
        let (name, arguments) = (self.catalog.qualified_name(object), self.arguments(object, true)?);
        let mut lines = vec![format!("CREATE OR REPLACE {} {name}({arguments})", noun.to_uppercase())];
        lines.extend(self.result(object).map(|result| format!(" RETURNS {result}")));
        lines.extend(properties(function).into_iter().filter(|line| !line.is_empty()));
        let delimiters = (0..).map(|extra| format!("${noun}{}", "x".repeat(extra)));
        let delimiter = delimiters.into_iter().find(|delimiter| !function.body.contains(delimiter))?;
        Some(format!("{}\nAS {delimiter}${}{delimiter}$\n", lines.join("\n"), function.body))
    }

    /// The sequence that a column owns.
    pub fn owned_sequence(self, table: Oid, column: AttributeId) -> Option<String> {
        let owned = |sequence: &Object| {
            sequence.dependencies.iter().any(|needed| (needed.object, needed.column) == (table, Some(column)))
        };
        let mut sequences = self.catalog.dependents(table).filter(|object| object.sequence().is_some());
        sequences.find(|sequence| owned(sequence)).map(|sequence| self.catalog.qualified_name(sequence))
    }
}

/// Adds parentheses unless one pair already encloses all, so that dumping and restoring does not pile them up.
fn parenthesized(text: &str) -> String {
    let mut depth = 0;
    let closed = text.char_indices().find(|(_, next)| {
        depth += i32::from(*next == '(') - i32::from(*next == ')');
        depth == 0
    });
    // Within quotes, a parenthesis could deceive the count.
    let enclosed = text.starts_with('(') && closed.is_some_and(|(end, _)| end + 1 == text.len());
    let quoted = text.split(['\'', '"', '$']).skip(1).step_by(2).any(|piece| piece.contains(['(', ')']));
    if enclosed && !quoted { text.to_owned() } else { format!("({text})") }
}

fn included(table: &Table, index: &Index) -> String {
    if index.include.is_empty() {
        String::new()
    } else {
        format!(" INCLUDE ({})", table.names(&index.include))
    }
}

fn action(event: &str, letter: char) -> String {
    let actions = [('r', "RESTRICT"), ('c', "CASCADE"), ('n', "SET NULL"), ('d', "SET DEFAULT")];
    actions
        .iter()
        .find(|(known, _)| *known == letter)
        .map(|(_, action)| format!(" ON {event} {action}"))
        .unwrap_or_default()
}

fn properties(function: &Function) -> Vec<String> {
    let language = match function.language {
        Language::Internal => "internal",
        Language::Sql => "sql",
        Language::PlPgSql => "plpgsql",
    };
    let flags = [
        (function.volatility == Volatility::Immutable, " IMMUTABLE"),
        (function.volatility == Volatility::Stable, " STABLE"),
        (function.strict, " STRICT"),
        (function.security_definer, " SECURITY DEFINER"),
    ];
    let flags = flags.into_iter().filter(|(present, _)| *present).map(|(_, flag)| flag).collect();
    // A search path is already a list of SQL names.
    let value = |name: &str, value: &str| {
        if name == "search_path" && value != "\"\"" {
            value.to_owned()
        } else {
            quote_literal(value.trim_matches('"'))
        }
    };
    let settings = function
        .settings
        .iter()
        .map(|(name, setting)| format!(" SET {} TO {}", quote_identifier(name), value(name, setting)));
    [format!(" LANGUAGE {language}"), flags].into_iter().chain(settings).collect()
}
