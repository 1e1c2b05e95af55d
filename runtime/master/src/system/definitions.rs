//! Objects written back as SQL, and Greenplum's views of partitions and external tables.

use damson_catalog::{
    Bound, Catalog, Column, ColumnDefault, External, Object, Partition, Partitioning, RangeDatum, SearchPath,
    TableKind, Writer, bound_literal, compare_keys,
};
use damson_types::ids::Oid;
use damson_types::{Batch, Error, ObjectKind, Result, SqlState, Type, Value};

use super::cell::{Cell, columns};
use super::{Call, Relation, Routine, Rows, Scope, Wanted, names};

pub const RELATIONS: &[Relation] = &[
    Relation {
        oid: 12300,
        name: "pg_partitions",
        columns: "schemaname name, tablename name, partitionschemaname name, partitiontablename name, \
            partitionname name, parentpartitiontablename name, parentpartitionname name, partitiontype text, \
            partitionlevel int2, partitionrank int8, partitionposition int2, partitionlistvalues text, \
            partitionrangestart text, partitionstartinclusive bool, partitionrangeend text, \
            partitionendinclusive bool, partitioneveryclause text, partitionisdefault bool, partitionboundary text, \
            parenttablespace name, partitiontablespace name",
        rows: Rows::Columns(pg_partitions),
    },
    Relation {
        oid: 12301,
        name: "pg_exttable",
        columns: "reloid oid, urilocation _text, execlocation _text, fmttype char, fmtopts text, options _text, \
            command text, rejectlimit int4, rejectlimittype char, logerrors bool, encoding int4, writable bool",
        rows: Rows::Columns(pg_exttable),
    },
];

/// A routine whose first argument is an object's oid, and which gives NULL if there is no such object.
macro_rules! describing {
    ([$($signature:literal),*], |$writer:pat_param, $object:ident, $more:pat_param| $text:expr) => {
        Routine {
            signatures: &[$($signature),*],
            call: Call::Now(|scope, given| {
                let describe = |$writer: Writer, $object: &Object, $more: &[Value]| -> Option<String> { $text };
                let object = scope.catalog.get(oid(scope, &given[0])?);
                Ok(object.and_then(|object| describe(writer(scope), object, &given[1..])).cell())
            }),
        }
    };
}

pub const ROUTINES: &[Routine] = &[
    describing!(
        [
            "pg_get_viewdef(oid) text",
            "pg_get_viewdef(oid, bool) text",
            "pg_get_viewdef(oid, int4) text",
            "pg_get_viewdef(text) text",
            "pg_get_viewdef(text, bool) text"
        ],
        |writer, object, _| writer.query(object).map(|query| format!(" {query};"))
    ),
    describing!(
        ["pg_get_indexdef(oid) text", "pg_get_indexdef(oid, int4, bool) text"],
        |writer, object, more| match more {
            [Value::Int(number @ 1..), _] => writer.index_column(object, *number as usize - 1),
            _ => writer.index(object, !is_pretty(more)),
        }
    ),
    describing!(["pg_get_partkeydef(oid) text"], |_, object, _| object.table()?.partition_key_text()),
    describing!(["pg_get_table_distributedby(oid) text"], |_, object, _| Some(format!(
        "DISTRIBUTED {}",
        object.table()?.distribution_text()
    ))),
    describing!(["pg_get_functiondef(oid) text"], |writer, object, _| writer.function(object)),
    describing!(["pg_get_function_arguments(oid) text"], |writer, object, _| writer.arguments(object, true)),
    describing!(["pg_get_function_identity_arguments(oid) text"], |writer, object, _| writer
        .arguments(object, false)),
    describing!(["pg_get_function_result(oid) text"], |writer, object, _| writer.result(object)),
    describing!(["pg_get_partition_constraintdef(oid) text"], |writer, object, _| partition_condition(
        writer.catalog,
        object
    )),
    Routine {
        signatures: &["pg_get_constraintdef(oid) text", "pg_get_constraintdef(oid, bool) text"],
        call: Call::Now(constraint),
    },
    Routine { signatures: &["pg_get_serial_sequence(text, text) text"], call: Call::Now(serial_sequence) },
    // The columns that hold expression trees in PostgreSQL hold SQL here.
    Routine {
        signatures: &["pg_get_expr(text, oid) text", "pg_get_expr(text, oid, bool) text"],
        call: Call::Now(|_, given| Ok(given[0].clone())),
    },
];

fn writer(scope: &Scope) -> Writer<'_> {
    Writer { catalog: &scope.catalog, path: &scope.path }
}

/// An oid, or a relation's name.
fn oid(scope: &Scope, given: &Value) -> Result<Oid> {
    match given {
        Value::Text(name) => names::find(&scope.catalog, &scope.path, ObjectKind::Class, name),
        Value::Int(oid) => Ok(Oid(*oid as u32)),
        _ => Err(Error::internal("an object is named by an oid or by text")),
    }
}

fn is_pretty(given: &[Value]) -> bool {
    given.last() == Some(&Value::Bool(true))
}

fn constraint(scope: &Scope, given: &[Value]) -> Result<Value> {
    let wanted = oid(scope, &given[0])?;
    let text = scope.catalog.constraint_holder(wanted).and_then(|holder| match holder.table() {
        Some(table) => writer(scope).constraint(
            table,
            table.constraints.iter().find(|own| own.oid == wanted)?,
            is_pretty(given),
        ),
        None => writer(scope).key(holder.index()?),
    });
    Ok(text.cell())
}

fn serial_sequence(scope: &Scope, given: &[Value]) -> Result<Value> {
    let (Some(table), Value::Text(name)) = (scope.catalog.get(oid(scope, &given[0])?), &given[1]) else {
        return Ok(Value::Null);
    };
    let Some(column) = table.columns().iter().find(|column| column.name == *name) else {
        return Err(Error::new(
            SqlState::UNDEFINED_COLUMN,
            format!("column \"{name}\" of relation \"{}\" does not exist", table.name),
        ));
    };
    Ok(writer(scope).owned_sequence(table.oid, column.id).cell())
}

/// What psql shows as a partition's constraint.
fn partition_condition(catalog: &Catalog, object: &Object) -> Option<String> {
    let key = catalog.table(object.table()?.partition.as_ref()?.parent)?.partition_key_text()?;
    Some(format!("{key} {}", catalog.bound_text(object)?))
}

/// A partition's `FOR VALUES ...` or `DEFAULT`.
pub fn bound_text(catalog: &Catalog, partition: &Object) -> Option<String> {
    catalog.bound_text(partition)
}

/// The expression of a column's default, or of a generated column.
pub fn default_text(catalog: &Catalog, path: &SearchPath, table: &Object, column: &Column) -> Option<String> {
    match column.default.as_ref()? {
        ColumnDefault::Expression { sql, .. } | ColumnDefault::Generated { sql, .. } => {
            Some(sql.render(catalog, path, table.columns()))
        }
        ColumnDefault::Identity { .. } => None,
    }
}

/// A relation's options as `name=value`. They include its distribution, which is how PostgreSQL's `pg_dump` keeps it.
pub fn options(object: &Object) -> Vec<String> {
    let stored = object.table().map(|table| &table.options).or(object.view().map(|view| &view.options));
    let placed = object.table().filter(|table| !matches!(table.kind, TableKind::External(_)));
    let distribution = placed.map(|table| format!("distributed={}", table.distribution_text()));
    stored.into_iter().flatten().map(|(name, value)| format!("{name}={value}")).chain(distribution).collect()
}

/// A partition, and its place among its parent's.
struct Member<'a> {
    root: &'a Object,
    parent: &'a Object,
    object: &'a Object,
    level: usize,
    /// Counted from 1. Ranges are in order, and the default partition is last.
    position: usize,
    types: Vec<Type>,
}

fn partition_of(object: &Object) -> Option<&Partition> {
    object.table()?.partition.as_ref()
}

fn partitioning_of(object: &Object) -> Option<&Partitioning> {
    object.table()?.partitioning.as_ref()
}

impl Member<'_> {
    fn bound(&self) -> &Bound {
        partition_of(self.object).map_or(&Bound::Default, |partition| &partition.bound)
    }

    /// A range's start or end, unless it is open.
    fn edge(&self, is_start: bool) -> Option<String> {
        let Bound::Range { from, to } = self.bound() else { return None };
        let key =
            Some(if is_start { from } else { to }).filter(|key| matches!(key[0], RangeDatum::Value(_)))?;
        Some(self.literals(key.iter().zip(&self.types).map(|(datum, ty)| (datum.text(ty), ty))))
    }

    fn listed(&self) -> Option<String> {
        let Bound::List(values) = self.bound() else { return None };
        Some(self.literals(values.iter().map(|value| (bound_literal(value, &self.types[0]), &self.types[0]))))
    }

    /// Scripts paste these into queries, so they carry their types.
    fn literals<'t>(&self, values: impl Iterator<Item = (String, &'t Type)>) -> String {
        let typed = values
            .map(|(text, ty)| if text.starts_with('\'') { format!("{text}::{}", ty.name()) } else { text });
        typed.collect::<Vec<_>>().join(", ")
    }

    fn boundary(&self, catalog: &Catalog) -> Option<String> {
        let name = partition_of(self.object)?
            .name
            .as_ref()
            .map(|name| format!("PARTITION {}", damson_catalog::quote_identifier(name)));
        let clauses = match self.bound() {
            Bound::Default => vec![Some("DEFAULT".into()), name],
            Bound::List(_) => vec![name, self.listed().map(|values| format!("VALUES({values})"))],
            Bound::Range { .. } => vec![
                name,
                self.edge(true).map(|key| format!("START ({key})")),
                self.edge(false).map(|key| format!("END ({key})")),
            ],
            Bound::Hash { .. } => vec![catalog.bound_text(self.object)],
        };
        Some(clauses.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}

/// The objects in the schemas of this database.
fn own_objects(scope: &Scope) -> impl Iterator<Item = &Object> {
    scope
        .catalog
        .children(scope.path.database)
        .flat_map(|schema| scope.catalog.children(schema.oid))
        .map(|object| &**object)
}

fn members(scope: &Scope) -> Vec<Member<'_>> {
    let mut members = vec![];
    for parent in own_objects(scope).filter(|object| partitioning_of(object).is_some()) {
        let types = parent.table().map(|table| table.partition_key_types()).unwrap_or_default();
        let (root, level) = (
            scope.catalog.ancestors(parent.oid).last().map_or(parent, |root| root),
            scope.catalog.ancestors(parent.oid).count(),
        );
        let member = |object| Member { root, parent, object, level, position: 0, types: types.clone() };
        let mut own: Vec<Member> =
            scope.catalog.partitions(parent.oid).map(|object| member(object)).collect();
        own.sort_by(|left, right| match (left.bound(), right.bound()) {
            (Bound::Range { from: left, .. }, Bound::Range { from: right, .. }) => {
                compare_keys(left, right, &types)
            }
            (left, right) => (*left == Bound::Default).cmp(&(*right == Bound::Default)),
        });
        members.extend(own.into_iter().zip(1..).map(|(member, position)| Member { position, ..member }));
    }
    members
}

fn pg_partitions(scope: &Scope, wanted: &Wanted) -> Batch {
    let schema = |object: &Object| scope.catalog.get(object.parent).map(|schema| schema.name.clone());
    let is_range = |member: &Member| matches!(member.bound(), Bound::Range { .. });
    wanted.fill(
        members(scope),
        columns! { |member: &Member|
            schemaname => schema(member.root),
            tablename => &member.root.name,
            partitionschemaname => schema(member.object),
            partitiontablename => &member.object.name,
            partitionname => partition_of(member.object).and_then(|partition| partition.name.as_ref()),
            parentpartitiontablename => (member.level > 0).then_some(&member.parent.name),
            parentpartitionname => partition_of(member.parent).and_then(|partition| partition.name.as_ref()),
            partitiontype => partitioning_of(member.parent).map(|partitioning| partitioning.strategy.name()),
            partitionlevel => member.level,
            partitionrank => is_range(member).then_some(member.position),
            partitionposition => member.position,
            partitionlistvalues => member.listed(),
            partitionrangestart => member.edge(true),
            partitionstartinclusive => is_range(member).then_some(true),
            partitionrangeend => member.edge(false),
            partitionendinclusive => is_range(member).then_some(false),
            partitionisdefault => *member.bound() == Bound::Default,
            partitionboundary => member.boundary(&scope.catalog),
            parenttablespace | partitiontablespace => "pg_default",
        },
    )
}

/// A location may hold a secret, so only the table's owner sees it.
fn locations<'a>(scope: &Scope, object: &Object, external: &'a External) -> Option<&'a [String]> {
    scope.catalog.acts_as(scope.role, object.owner).then_some(&external.locations)
}

/// An external table's definition as the options of a foreign table, which is how Greenplum 7 dumps it.
pub fn foreign_options(scope: &Scope, object: &Object, external: &External) -> Vec<String> {
    let mut options =
        vec![format!("format={}", external.format), format!("is_writable={}", external.writable)];
    options.extend(
        locations(scope, object, external).map(|locations| format!("location_uris={}", locations.join("|"))),
    );
    options.extend(external.options.iter().map(|(name, value)| format!("{name}={value}")));
    if let Some(limit) = external.reject_limit {
        let unit = if limit.is_percent { "percentage" } else { "rows" };
        let log = if limit.log_errors { "enable" } else { "disable" };
        options.extend([
            format!("reject_limit={}", limit.count),
            format!("reject_limit_type={unit}"),
            format!("log_errors={log}"),
        ]);
    }
    options
}

fn pg_exttable(scope: &Scope, wanted: &Wanted) -> Batch {
    const UTF8: i32 = 6;
    let externals = own_objects(scope).filter_map(|object| match &object.table()?.kind {
        TableKind::External(external) => Some((object, external)),
        _ => None,
    });
    let written = |external: &External| {
        let options = external
            .options
            .iter()
            .map(|(name, value)| format!("{name} {}", damson_catalog::quote_literal(value)));
        options.collect::<Vec<_>>().join(" ")
    };
    let is_utf8 = |(name, value): &(String, String)| {
        name != "encoding" || value.replace('-', "").eq_ignore_ascii_case("utf8")
    };
    wanted.fill(
        externals,
        columns! { |(object, external): &(&Object, &External)|
            reloid => object.oid,
            urilocation => locations(scope, object, external).map(<[String]>::to_vec),
            execlocation => vec!["ALL_SEGMENTS"],
            fmttype => match external.format.as_str() { "text" => 't', "csv" => 'c', _ => 'b' },
            fmtopts => written(external),
            options => Vec::<String>::new(),
            rejectlimit => external.reject_limit.map(|limit| limit.count),
            rejectlimittype => external.reject_limit.map(|limit| if limit.is_percent { 'p' } else { 'r' }),
            logerrors => external.reject_limit.is_some_and(|limit| limit.log_errors),
            encoding => external.options.iter().all(is_utf8).then_some(UTF8),
            writable => external.writable,
        },
    )
}
