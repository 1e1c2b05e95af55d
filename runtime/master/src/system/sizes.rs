//! How much the segments store: the size functions, and `gp_toolkit`'s views of size, skew and bloat.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use damson_catalog::{Object, Policy, Privileges};
use damson_control::message::{StorageSize, Work};
use damson_types::ids::{Oid, StorageId};
use damson_types::{Error, Result, SqlState, Type, Value, text};

use super::cell::Cell;
use super::{Call, Relation, Routine, Rows, Scope};

/// Greenplum's page, in which `gp_bloat_diag` counts.
const PAGE_BYTES: u64 = 32 << 10;

pub const RELATIONS: &[Relation] = &[
    Relation {
        oid: 12_220,
        name: "gp_toolkit.gp_skew_coefficients",
        columns: "skcoid oid, skcnamespace name, skcrelname name, skccoeff float8",
        rows: Rows::Whole(|scope| Box::pin(skew(scope, coefficient))),
    },
    Relation {
        oid: 12_221,
        name: "gp_toolkit.gp_skew_idle_fractions",
        columns: "sifoid oid, sifnamespace name, sifrelname name, siffraction float8",
        rows: Rows::Whole(|scope| Box::pin(skew(scope, idle_fraction))),
    },
    Relation {
        oid: 12_222,
        name: "gp_toolkit.gp_size_of_table_disk",
        columns: "sotdoid oid, sotdsize int8, sotdtoastsize int8, sotdadditionalsize int8, sotdschemaname name, \
            sotdtablename name",
        rows: Rows::Whole(|scope| Box::pin(of_tables(scope, false))),
    },
    Relation {
        oid: 12_223,
        name: "gp_toolkit.gp_size_of_table_and_indexes_disk",
        columns: "sotaidoid oid, sotaidtablesize int8, sotaididxsize int8, sotaidschemaname name, sotaidtablename name",
        rows: Rows::Whole(|scope| Box::pin(of_tables(scope, true))),
    },
    Relation {
        oid: 12_224,
        name: "gp_toolkit.gp_size_of_schema_disk",
        columns: "sosdnsp name, sosdschematablesize int8, sosdschemaidxsize int8",
        rows: Rows::Whole(|scope| Box::pin(of_schemas(scope))),
    },
    Relation {
        oid: 12_225,
        name: "gp_toolkit.gp_size_of_database",
        columns: "sodddatname name, sodddatsize int8",
        rows: Rows::Whole(|scope| Box::pin(of_databases(scope))),
    },
    Relation {
        oid: 12_226,
        name: "gp_toolkit.gp_bloat_diag",
        columns: "bdirelid oid, bdinspname name, bdirelname name, bdirelpages int4, bdiexppages int4, bdidiag text",
        rows: Rows::Whole(|scope| Box::pin(bloat(scope))),
    },
    Relation {
        oid: 12_227,
        name: "gp_toolkit.gp_stats_missing",
        columns: "smischema name, smitable name, smisize bool, smicols int8, smirecs int8",
        rows: Rows::Whole(|scope| Box::pin(missing_statistics(scope))),
    },
];

pub const ROUTINES: &[Routine] = &[
    Routine {
        signatures: &["pg_relation_size(regclass) int8", "pg_relation_size(regclass, text) int8"],
        call: Call::Later(|scope, arguments| Box::pin(of_relation(scope, arguments, |table, _| table))),
    },
    Routine {
        signatures: &["pg_table_size(regclass) int8"],
        call: Call::Later(|scope, arguments| Box::pin(of_relation(scope, arguments, |table, _| table))),
    },
    Routine {
        signatures: &["pg_indexes_size(regclass) int8"],
        call: Call::Later(|scope, arguments| Box::pin(of_relation(scope, arguments, |_, indexes| indexes))),
    },
    Routine {
        signatures: &["pg_total_relation_size(regclass) int8"],
        call: Call::Later(|scope, arguments| {
            Box::pin(of_relation(scope, arguments, |table, indexes| table + indexes))
        }),
    },
    Routine {
        signatures: &["pg_database_size(name) int8", "pg_database_size(oid) int8"],
        call: Call::Later(|scope, arguments| Box::pin(of_named_database(scope, &arguments[0]))),
    },
    Routine {
        signatures: &["pg_size_pretty(int8) text", "pg_size_pretty(numeric) text"],
        call: Call::Now(|_, arguments| pretty(&arguments[0])),
    },
];

/// Each segment's part of some tables.
struct Sizes(HashMap<StorageId, Vec<StorageSize>>);

impl Sizes {
    async fn fetch(scope: &Scope, tables: &[&Arc<Object>]) -> Result<Sizes> {
        let storages: Vec<_> = tables.iter().filter_map(|table| storage(table)).collect();
        let mut sizes: HashMap<_, Vec<_>> = HashMap::new();
        if !storages.is_empty() {
            let outcomes = scope.session.on_all_segments(Work::Sizes(storages)).await?;
            for size in outcomes.into_iter().flat_map(|(_, outcome)| outcome.sizes) {
                sizes.entry(size.storage).or_default().push(size);
            }
        }
        Ok(Sizes(sizes))
    }

    fn parts(&self, table: &Object) -> &[StorageSize] {
        storage(table).and_then(|storage| self.0.get(&storage)).map_or(&[], Vec::as_slice)
    }

    /// Of its rows, and of its indexes.
    fn bytes(&self, table: &Object) -> (u64, u64) {
        let indexes = self.parts(table).iter().flat_map(|part| &part.index_bytes).map(|(_, bytes)| bytes);
        (self.parts(table).iter().map(|part| part.table_bytes).sum(), indexes.sum())
    }
}

/// In the largest unit that leaves a number of at least 10.
fn pretty(size: &Value) -> Result<Value> {
    let ty = if let Value::Int(_) = size { Type::Int8 } else { Type::Numeric(None) };
    let written = text::format(size, &ty, &text::Context::default());
    let whole = written.split('.').next().and_then(|whole| whole.parse::<i128>().ok());
    let bytes =
        whole.ok_or_else(|| Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "size is out of range"))?;
    if bytes.unsigned_abs() < 10 << 10 {
        return Ok(format!("{written} bytes").cell());
    }
    let (mut halves, mut units) = (bytes / 512, &["kB", "MB", "GB", "TB", "PB"][..]);
    while halves.abs() >= (20 << 10) - 1 && units.len() > 1 {
        (halves, units) = (halves / 1024, &units[1..]);
    }
    Ok(format!("{} {}", (halves + halves.signum()) / 2, units[0]).cell())
}

fn storage(object: &Object) -> Option<StorageId> {
    object.table().filter(|table| table.is_stored()).map(|table| table.storage)
}

fn tables_of(scope: &Scope, database: Oid) -> Vec<&Arc<Object>> {
    let objects = scope.catalog.children(database).flat_map(|schema| scope.catalog.children(schema.oid));
    objects
        .filter(|object| {
            object.table().is_some_and(|table| table.is_stored() || table.partitioning.is_some())
        })
        .collect()
}

/// The tables of this database that the role may read.
fn readable_tables(scope: &Scope) -> Vec<&Arc<Object>> {
    let mut tables = tables_of(scope, scope.path.database);
    tables.retain(|table| scope.catalog.privileges(scope.role, table).contains(Privileges::SELECT));
    tables
}

async fn of_relation(scope: &Scope, arguments: &[Value], choose: fn(u64, u64) -> u64) -> Result<Value> {
    let Value::Int(oid) = arguments[0] else { return Ok(Value::Null) };
    let Some(object) = scope.catalog.get(Oid(oid as u32)) else { return Ok(Value::Null) };
    if arguments.get(1).is_some_and(|fork| *fork != "main".cell()) {
        return Ok(Value::Int(0));
    }
    let table = object.index().and_then(|index| scope.catalog.get(index.table)).unwrap_or(object);
    let sizes = Sizes::fetch(scope, &[table]).await?;
    let (own, indexes) = object.index().map_or(sizes.bytes(table), |index| {
        let all = sizes.parts(table).iter().flat_map(|part| &part.index_bytes);
        (all.filter(|(id, _)| Some(*id) == index.storage).map(|(_, bytes)| bytes).sum(), 0)
    });
    Ok(choose(own, indexes).cell())
}

async fn of_named_database(scope: &Scope, which: &Value) -> Result<Value> {
    let database = match which {
        Value::Text(name) => scope.catalog.database_named(name),
        Value::Int(oid) => scope.catalog.get(Oid(*oid as u32)).filter(|object| object.database().is_some()),
        _ => None,
    };
    let database =
        database.ok_or_else(|| Error::new(SqlState::INVALID_CATALOG_NAME, "the database does not exist"))?;
    scope.catalog.require(scope.role, database, Privileges::CONNECT)?;
    of_database(scope, database.oid).await
}

async fn of_database(scope: &Scope, database: Oid) -> Result<Value> {
    let tables = tables_of(scope, database);
    let sizes = Sizes::fetch(scope, &tables).await?;
    Ok(tables
        .iter()
        .map(|table| sizes.bytes(table))
        .map(|(rows, indexes)| rows + indexes)
        .sum::<u64>()
        .cell())
}

async fn of_databases(scope: &Scope) -> Result<Vec<Vec<Value>>> {
    let mut rows = vec![];
    for database in
        scope.catalog.children(damson_catalog::oids::CLUSTER).filter(|object| object.database().is_some())
    {
        if scope.catalog.privileges(scope.role, database).contains(Privileges::CONNECT) {
            rows.push(vec![(&database.name).cell(), of_database(scope, database.oid).await?]);
        }
    }
    Ok(rows)
}

async fn of_tables(scope: &Scope, with_indexes: bool) -> Result<Vec<Vec<Value>>> {
    let tables = readable_tables(scope);
    let sizes = Sizes::fetch(scope, &tables).await?;
    let row = |table: &&Arc<Object>| {
        let (own, indexes) = sizes.bytes(table);
        let numbers = if with_indexes { vec![own, indexes] } else { vec![own, 0, 0] };
        let names = [scope.object_name(table.parent).cell(), (&table.name).cell()];
        [table.oid.cell()].into_iter().chain(numbers.into_iter().map(Cell::cell)).chain(names).collect()
    };
    Ok(tables.iter().map(row).collect())
}

async fn of_schemas(scope: &Scope) -> Result<Vec<Vec<Value>>> {
    let tables = readable_tables(scope);
    let sizes = Sizes::fetch(scope, &tables).await?;
    let mut totals: BTreeMap<_, _> = scope
        .catalog
        .children(scope.path.database)
        .filter(|schema| schema.namespace() == damson_catalog::Namespace::Schema)
        .map(|schema| (schema.oid, (0, 0)))
        .collect();
    for table in tables {
        let (own, indexes) = sizes.bytes(table);
        totals.entry(table.parent).and_modify(|total| *total = (total.0 + own, total.1 + indexes));
    }
    Ok(totals
        .into_iter()
        .map(|(schema, (own, indexes))| vec![scope.object_name(schema).cell(), own.cell(), indexes.cell()])
        .collect())
}

/// The tables that take at least four times the room that their rows need, as when a snapshot holds old versions.
async fn bloat(scope: &Scope) -> Result<Vec<Vec<Value>>> {
    let tables = readable_tables(scope);
    let sizes = Sizes::fetch(scope, &tables).await?;
    let row = |table: &&Arc<Object>| {
        let needed = |part: &StorageSize| {
            part.table_bytes as f64 * part.rows as f64 / (part.rows + part.deleted_rows).max(1) as f64
        };
        let needed = sizes.parts(table).iter().map(needed).sum::<f64>() as u64;
        let [pages, expected] = [sizes.bytes(table).0, needed].map(|bytes| bytes.div_ceil(PAGE_BYTES).max(1));
        let amount = match pages / expected {
            ..4 => return None,
            4..10 => "moderate",
            10.. => "significant",
        };
        let names = [table.oid.cell(), scope.object_name(table.parent).cell(), (&table.name).cell()];
        let diagnosis = format!("{amount} amount of bloat suspected");
        Some([names, [pages.cell(), expected.cell(), diagnosis.cell()]].concat())
    };
    Ok(tables.iter().filter_map(row).collect())
}

/// Asks for statistics as the planner would, and lists the tables that it would still know too little of.
async fn missing_statistics(scope: &Scope) -> Result<Vec<Vec<Value>>> {
    let tables: Vec<_> =
        readable_tables(scope).into_iter().filter(|table| storage(table).is_some()).cloned().collect();
    scope.session.refresh_statistics(&tables).await?;
    let row = |table: &Arc<Object>| {
        let statistics = scope.session.master.statistics.get(storage(table)?);
        let has_rows = statistics.as_ref().is_some_and(|statistics| statistics.rows > 0);
        let is_known = |id| has_rows && statistics.as_ref().is_some_and(|known| known.column(id).is_some());
        let (columns, known) =
            (table.columns(), table.columns().iter().filter(|column| is_known(column.id)).count());
        let names = [scope.object_name(table.parent).cell(), (&table.name).cell()];
        let counts = [has_rows.cell(), columns.len().cell(), known.cell()];
        (known < columns.len()).then(|| [&names[..], &counts].concat())
    };
    Ok(tables.iter().filter_map(row).collect())
}

/// A measure of how unevenly each table's rows, its partitions' included, lie on the segments.
async fn skew(scope: &Scope, measure: fn(&[f64], f64) -> f64) -> Result<Vec<Vec<Value>>> {
    let sizes = Sizes::fetch(scope, &tables_of(scope, scope.path.database)).await?;
    let segments = scope.session.master.monitor.topology().segment_count();
    let row = |table: &Arc<Object>| {
        let mut counts = vec![0.0; segments.into()];
        for part in scope.catalog.partition_tree(table.oid).into_iter().flat_map(|leaf| sizes.parts(leaf)) {
            counts
                .get_mut(usize::from(part.segment.0))
                .into_iter()
                .for_each(|count| *count += part.rows as f64);
        }
        let mean = counts.iter().sum::<f64>() / counts.len() as f64;
        let is_even = mean == 0.0
            || segments == 1
            || table.table().is_some_and(|table| table.policy == Policy::Replicated);
        let measured = if is_even { 0.0 } else { measure(&counts, mean) };
        vec![table.oid.cell(), scope.object_name(table.parent).cell(), (&table.name).cell(), measured.cell()]
    };
    Ok(readable_tables(scope).into_iter().map(row).collect())
}

fn coefficient(counts: &[f64], mean: f64) -> f64 {
    let variance = counts.iter().map(|count| (count - mean).powi(2)).sum::<f64>() / (counts.len() - 1) as f64;
    100.0 * variance.sqrt() / mean
}

fn idle_fraction(counts: &[f64], mean: f64) -> f64 {
    1.0 - mean / counts.iter().copied().fold(mean, f64::max)
}
