//! PostgreSQL's readable views of relations, and its small functions about the server.

use damson_catalog::{Column, Index, Namespace, Object, Privileges, Sequence, TableKind};
use damson_types::ids::Oid;
use damson_types::statistics::ColumnStatistics;
use damson_types::{Batch, Error, Result, Type, Value};

use super::cell::{Cell, columns};
use super::registry::Provider;
use super::roles::UTF8;
use super::walk::relation_kind;
use super::{Call, Routine, Scope, Wanted, registry};

pub const PROVIDERS: &[Provider] = &[
    ("pg_tables", |scope, wanted| relations(scope, wanted, "rp")),
    ("pg_views", |scope, wanted| relations(scope, wanted, "v")),
    ("pg_matviews", |scope, wanted| relations(scope, wanted, "m")),
    ("pg_indexes", pg_indexes),
    ("pg_sequences", pg_sequences),
    ("pg_stat_user_tables", table_statistics),
    ("pg_stat_all_tables", table_statistics),
    ("pg_statio_user_tables", table_statistics),
    ("pg_statio_all_tables", table_statistics),
    ("pg_stat_user_indexes", index_statistics),
    ("pg_stat_all_indexes", index_statistics),
    ("pg_statio_user_indexes", index_statistics),
    ("pg_statio_all_indexes", index_statistics),
    ("pg_stats", pg_stats),
    ("pg_stat_database", database_statistics),
];

const fn now(signatures: &'static [&'static str], call: fn(&Scope, &[Value]) -> Result<Value>) -> Routine {
    Routine { signatures, call: Call::Now(call) }
}

pub const ROUTINES: &[Routine] = &[
    now(&["pg_table_is_visible(oid) bool"], is_visible),
    now(&["pg_function_is_visible(oid) bool"], is_visible),
    now(&["pg_type_is_visible(oid) bool"], |_, given| Ok(Type::from_oid(oid(given).0).map(|_| true).cell())),
    now(&["pg_collation_is_visible(oid) bool"], |_, _| Ok(true.cell())),
    now(&["pg_get_userbyid(oid) name"], |scope, given| {
        Ok(scope
            .catalog
            .role(oid(given))
            .and(scope.name_of(oid(given)))
            .cloned()
            .unwrap_or(format!("unknown (OID={})", oid(given)))
            .cell())
    }),
    now(&["pg_encoding_to_char(int4) name"], |_, given| {
        Ok(if given[0] == UTF8.cell() { "UTF8" } else { "" }.cell())
    }),
    now(&["pg_char_to_encoding(name) int4"], |_, given| {
        Ok(if given[0] == "UTF8".cell() { UTF8 } else { -1 }.cell())
    }),
    now(&["getdatabaseencoding() name"], |_, _| Ok("UTF8".cell())),
    now(&["pg_client_encoding() name"], |scope, _| scope.session.show("client_encoding").map(Cell::cell)),
    now(&["pg_is_in_recovery() bool"], |_, _| Ok(false.cell())),
    now(&["inet_client_addr() inet"], |scope, _| Ok(scope.session.login.peer.ip().cell())),
    now(&["inet_client_port() int4"], |scope, _| Ok(u32::from(scope.session.login.peer.port()).cell())),
    now(&["pg_index_column_has_property(regclass, int4, text) bool"], index_column_property),
    now(&["pg_my_temp_schema() oid"], |scope, _| Ok(scope.path.temporary.unwrap_or_default().cell())),
    now(&["pg_is_other_temp_schema(oid) bool"], |scope, given| {
        Ok(scope
            .catalog
            .get(oid(given))
            .is_some_and(|schema| schema.temporary && Some(schema.oid) != scope.path.temporary)
            .cell())
    }),
    now(&["pg_partition_ancestors(regclass) setof {relid: regclass}"], ancestors),
    now(&["pg_partition_root(regclass) regclass"], |scope, given| {
        Ok(if let Value::List(mut chain) = ancestors(scope, given)? { chain.pop() } else { None }.cell())
    }),
    now(
        &[
            "pg_partition_tree(regclass) setof {relid: regclass, parentrelid: regclass, isleaf: bool, level: int4}",
        ],
        tree,
    ),
    now(&["pg_options_to_table(text[]) setof {option_name: text, option_value: text}"], options_to_table),
    now(
        &[
            "pg_get_keywords() setof {word: text, catcode: char, barelabel: bool, catdesc: text, baredesc: text}",
        ],
        keywords,
    ),
    now(&["pg_tablespace_location(oid) text"], |_, _| Ok("".cell())),
    // Clients call these in queries on catalogs that have no rows here.
    now(&["pg_relation_is_publishable(regclass) bool"], |_, _| Ok(false.cell())),
    now(&["pg_get_triggerdef(oid) text", "pg_get_triggerdef(oid, bool) text"], nothing),
    now(&["pg_get_ruledef(oid) text", "pg_get_ruledef(oid, bool) text"], nothing),
    now(&["pg_get_statisticsobjdef(oid) text"], nothing),
    now(&["pg_get_statisticsobjdef_columns(oid) text"], nothing),
    now(&["pg_get_function_sqlbody(oid) text"], nothing),
    now(&["pg_operator_is_visible(oid) bool"], nothing),
    now(&["pg_opclass_is_visible(oid) bool"], nothing),
    now(&["pg_conversion_is_visible(oid) bool"], nothing),
    now(&["pg_statistics_obj_is_visible(oid) bool"], nothing),
    now(&["pg_ts_config_is_visible(oid) bool"], nothing),
];

fn nothing(_: &Scope, _: &[Value]) -> Result<Value> {
    Ok(Value::Null)
}

fn oid(given: &[Value]) -> Oid {
    if let [Value::Int(oid), ..] = given { Oid(*oid as u32) } else { Oid(0) }
}

/// The executor's own functions are in no catalog, and always visible.
fn is_visible(scope: &Scope, given: &[Value]) -> Result<Value> {
    Ok(match scope.catalog.get(oid(given)) {
        Some(object) => Some(scope.catalog.is_visible(object, &scope.path)),
        None => (oid(given) < damson_catalog::oids::FIRST_USER).then_some(true),
    }
    .cell())
}

fn index_column_property(scope: &Scope, given: &[Value]) -> Result<Value> {
    let [_, Value::Int(number @ 1..), Value::Text(property)] = given else { return Ok(Value::Null) };
    let key = scope.catalog.get(oid(given)).and_then(|object| object.index()?.keys.get(*number as usize - 1));
    Ok(match property.to_ascii_lowercase().as_str() {
        "asc" => key.map(|key| !key.descending),
        "desc" => key.map(|key| key.descending),
        "nulls_first" => key.map(|key| key.nulls_first),
        "nulls_last" => key.map(|key| !key.nulls_first),
        "orderable" => key.map(|_| true),
        other => return Err(Error::unsupported(format_args!("the index property \"{other}\""))),
    }
    .cell())
}

/// The table itself comes first. A table that takes no part in partitioning has none.
fn ancestors(scope: &Scope, given: &[Value]) -> Result<Value> {
    let takes_part = scope
        .catalog
        .table(oid(given))
        .is_some_and(|table| table.partition.is_some() || table.partitioning.is_some());
    let chain = std::iter::once(oid(given)).chain(scope.catalog.ancestors(oid(given)).map(|table| table.oid));
    Ok(chain.filter(|_| takes_part).collect::<Vec<_>>().cell())
}

fn tree(scope: &Scope, given: &[Value]) -> Result<Value> {
    let depth = |oid| scope.catalog.ancestors(oid).count();
    let rows = scope.catalog.partition_tree(oid(given)).into_iter().filter_map(|object| {
        let table =
            object.table().filter(|table| table.partition.is_some() || table.partitioning.is_some())?;
        let (parent, level) = (
            table.partition.as_ref().map(|partition| partition.parent),
            depth(object.oid) - depth(oid(given)),
        );
        Some(vec![object.oid.cell(), parent.cell(), table.partitioning.is_none().cell(), level.cell()])
    });
    Ok(rows.collect::<Vec<_>>().cell())
}

fn options_to_table(_: &Scope, given: &[Value]) -> Result<Value> {
    let [Value::List(options)] = given else { return Ok(Value::Null) };
    let pair = |option: &Value| {
        let Value::Text(option) = option else { return None };
        Some(
            option
                .split_once('=')
                .map_or(vec![Some(option.as_str()), None], |(name, value)| vec![Some(name), Some(value)])
                .cell(),
        )
    };
    Ok(options.iter().filter_map(pair).collect::<Vec<_>>().cell())
}

fn keywords(_: &Scope, _: &[Value]) -> Result<Value> {
    let row =
        |word: &str| vec![word.cell(), 'R'.cell(), false.cell(), "reserved".cell(), "requires AS".cell()];
    Ok(damson_catalog::RESERVED.split(' ').map(row).collect::<Vec<_>>().cell())
}

impl Scope {
    /// What one of the functions that write definitions says of an object.
    pub fn definition(&self, function: &str, object: &Object) -> Value {
        match registry::routine(function).map(|routine| &routine.call) {
            Some(Call::Now(call)) => call(self, &[object.oid.cell()]).unwrap_or(Value::Null),
            _ => Value::Null,
        }
    }
}

fn relations(scope: &Scope, wanted: &Wanted, kinds: &str) -> Batch {
    wanted.fill(scope.relations().filter(|object| kinds.contains(relation_kind(object))), columns! { |object: &&Object|
        schemaname => scope.name_of(object.parent),
        tablename | viewname | matviewname => &object.name,
        tableowner | viewowner | matviewowner => scope.name_of(object.owner),
        hasindexes => scope.catalog.indexes(object.oid).next().is_some(),
        hasrules | hastriggers | rowsecurity => false,
        ispopulated => matches!(object.table().map(|table| &table.kind), Some(TableKind::Materialized { populated: true, .. })),
        definition => scope.definition("pg_get_viewdef", object),
    })
}

fn pg_indexes(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        scope.indexes(),
        columns! { |(object, index): &(&Object, &Index)|
            schemaname => scope.name_of(object.parent),
            tablename => scope.name_of(index.table),
            indexname => &object.name,
            indexdef => scope.definition("pg_get_indexdef", object),
        },
    )
}

fn pg_sequences(scope: &Scope, wanted: &Wanted) -> Batch {
    let may_read = |object| {
        !(scope.catalog.privileges(scope.role, object) & (Privileges::SELECT | Privileges::USAGE)).is_empty()
    };
    wanted.fill(scope.members().filter_map(|object| Some((object, object.sequence()?, may_read(object)))), columns! {
        |(object, sequence, may_read): &(&Object, &Sequence, bool)|
        schemaname => scope.name_of(object.parent),
        sequencename => &object.name,
        sequenceowner => scope.name_of(object.owner),
        data_type => sequence.ty.oid(),
        start_value => sequence.start,
        min_value => sequence.min,
        max_value => sequence.max,
        increment_by => sequence.increment,
        cycle => sequence.cycle,
        cache_size => sequence.cache,
        last_value => Some(scope.session.master.sequences.position(sequence)).filter(|position| position.called && *may_read).map(|position| position.last),
    })
}

/// Scans and changes are not counted, so those columns are NULL.
fn table_statistics(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        scope.tables().map(|(object, _)| object).filter(|object| relation_kind(object) != 'f'),
        columns! { |object: &&Object|
            relid => object.oid,
            schemaname => scope.name_of(object.parent),
            relname => &object.name,
            n_live_tup => scope.estimate(object).map_or(0, |(rows, _)| rows as i64),
        },
    )
}

/// Likewise.
fn index_statistics(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        scope.indexes(),
        columns! { |(object, index): &(&Object, &Index)|
            relid => index.table,
            indexrelid => object.oid,
            schemaname => scope.name_of(object.parent),
            relname => scope.name_of(index.table),
            indexrelname => &object.name,
        },
    )
}

fn pg_stats(scope: &Scope, wanted: &Wanted) -> Batch {
    let readable = scope.columns().filter(|(table, column)| {
        scope.catalog.column_privileges(scope.role, table, column).contains(Privileges::SELECT)
    });
    let known = readable.filter_map(|(table, column)| {
        let statistics = scope.session.master.statistics.get(table.table()?.storage)?;
        let ColumnStatistics { null_fraction, average_bytes, distinct, .. } =
            statistics.columns.iter().find(|of| of.attribute == column.id)?;
        Some((table, column, [*null_fraction, *average_bytes, distinct.estimate().round()]))
    });
    wanted.fill(
        known,
        columns! { |(table, column, [nulls, bytes, distinct]): &(&Object, &Column, [f64; 3])|
            schemaname => scope.name_of(table.parent),
            tablename => &table.name,
            attname => &column.name,
            inherited => false,
            null_frac => *nulls,
            avg_width => bytes.round() as i32,
            n_distinct => *distinct,
        },
    )
}

fn database_statistics(scope: &Scope, wanted: &Wanted) -> Batch {
    let sessions = scope.session.master.sessions();
    wanted.fill(
        scope.shared(Namespace::Database),
        columns!(|database: &&Object|
            datid => database.oid,
            datname => &database.name,
            numbackends => sessions.iter().filter(|session| session.login.database == database.oid).count() as i64,
        ),
    )
}
