//! `pg_class`, and the catalogs of what relations are made of.

use std::borrow::Cow;

use damson_catalog::{
    Bound, Column, ColumnDefault, ConstraintKind, Index, IndexPart, Object, Policy, Strategy, Table,
    TableKind, oids,
};
use damson_types::ids::{AttributeId, Oid};
use damson_types::{Batch, Type};

use super::cell::columns;
use super::registry::Provider;
use super::walk::{self, AnyConstraint, Form, relation_kind};
use super::{Relation, Rows, Scope, Wanted, access, definitions, types};

const PAGE_BYTES: f64 = 8192.0;
const HEAP: u32 = 2;
const BTREE: u32 = 403;

pub const PROVIDERS: &[Provider] = &[
    ("pg_class", pg_class),
    ("pg_attribute", pg_attribute),
    ("pg_attrdef", pg_attrdef),
    ("pg_index", pg_index),
    ("pg_constraint", pg_constraint),
    ("pg_inherits", pg_inherits),
    ("pg_partitioned_table", pg_partitioned_table),
    ("pg_sequence", pg_sequence),
    ("pg_rewrite", pg_rewrite),
    ("pg_foreign_table", pg_foreign_table),
    ("pg_foreign_server", pg_foreign_server),
    ("pg_am", pg_am),
];

pub const RELATIONS: &[Relation] = &[Relation {
    oid: 7142,
    name: "gp_distribution_policy",
    columns: "localoid oid, policytype char, numsegments int4, distkey int2vector, distclass oidvector",
    rows: Rows::Columns(gp_distribution_policy),
}];

/// Greenplum's stand-in for the server of every external table.
pub const EXTERNAL_SERVER: u32 = 13_050;

impl Scope {
    /// The rows and the bytes of a table, if the planner has asked for them.
    pub fn estimate(&self, object: &Object) -> Option<(f64, f64)> {
        let statistics = self.session.master.statistics.get(object.table()?.storage)?;
        let width: f64 = statistics.columns.iter().map(|column| column.average_bytes).sum();
        Some((statistics.rows as f64, statistics.rows as f64 * width))
    }

    fn kind(&self, object: &Object) -> char {
        let is_partitioned =
            |index: &Index| self.catalog.table(index.table).is_some_and(|table| table.partitioning.is_some());
        if object.index().is_some_and(is_partitioned) { 'I' } else { relation_kind(object) }
    }
}

fn parent(object: &Object) -> Option<Oid> {
    object.table().and_then(|table| Some(table.partition.as_ref()?.parent)).or_else(|| object.index()?.parent)
}

fn pg_class(scope: &Scope, wanted: &Wanted) -> Batch {
    let checks = |table: &Table| {
        table
            .constraints
            .iter()
            .filter(|constraint| matches!(constraint.kind, ConstraintKind::Check(_)))
            .count()
    };
    let has_children =
        |object: &Object| scope.catalog.dependents(object.oid).any(|child| parent(child) == Some(object.oid));
    wanted.fill(scope.relations(), columns! { |object: &&Object|
        oid => object.oid,
        relname => &object.name,
        relnamespace => object.parent,
        relowner => object.owner,
        relam => match relation_kind(object) { 'r' | 'm' => HEAP, 'i' => BTREE, _ => 0 },
        relfilenode => if "rmiS".contains(scope.kind(object)) { object.oid } else { Oid(0) },
        relpages => scope.estimate(object).map_or(0, |(_, bytes)| (bytes / PAGE_BYTES).ceil() as i32),
        reltuples => scope.estimate(object).map_or(-1.0, |(rows, _)| rows),
        relhasindex => scope.catalog.indexes(object.oid).next().is_some(),
        relpersistence => if object.temporary { 't' } else { 'p' },
        relkind => scope.kind(object),
        relnatts => attribute_count(object),
        relchecks => object.table().map_or(0, checks),
        relhasrules => walk::query_of(object).is_some(),
        // Clients look for foreign keys only in tables with triggers.
        relhastriggers => scope.catalog.dependents(object.oid).map(AsRef::as_ref).chain([*object])
            .any(|table| scope.constraints_of(table).any(|key| key.foreign().is_some_and(|to| [to.table, table.oid].contains(&object.oid)))),
        relhassubclass => has_children(object),
        relispopulated => !matches!(object.table().map(|table| &table.kind), Some(TableKind::Materialized { populated: false, .. })),
        relreplident => if "rmp".contains(relation_kind(object)) { 'd' } else { 'n' },
        relispartition => parent(object).is_some(),
        relacl => access::acl(scope, object.grants.as_deref()),
        reloptions => options(object),
        relpartbound => object.table().and_then(|table| table.partition.as_ref()).and_then(|_| definitions::bound_text(&scope.catalog, object)),
    })
}

fn options(object: &Object) -> Option<Vec<String>> {
    Some(definitions::options(object)).filter(|options| !options.is_empty())
}

fn attribute_count(object: &Object) -> usize {
    match (object.table(), object.index()) {
        (Some(table), _) => table.last_attribute.0 as usize,
        (_, Some(index)) => index.keys.len() + index.include.len(),
        _ => object.columns().len(),
    }
}

/// An index's columns in its table, with 0 for an expression.
fn index_columns(index: &Index) -> Vec<AttributeId> {
    let keys =
        index.keys.iter().map(|key| if let IndexPart::Column(id) = key.part { id } else { AttributeId(0) });
    keys.chain(index.include.iter().copied()).collect()
}

/// Numbered without gaps: a dropped column has the type `Void`.
fn attributes<'a>(scope: &'a Scope, object: &'a Object) -> Vec<Cow<'a, Column>> {
    let ids = (1..=attribute_count(object)).map(|number| AttributeId(number as _));
    if let Some((index, table)) =
        object.index().and_then(|index| Some((index, scope.catalog.get(index.table)?)))
    {
        let column = |(id, of_table)| match walk::column(table, of_table) {
            Some(column) => Cow::Owned(Column::new(id, &column.name, column.ty.clone())),
            None => Cow::Owned(Column::new(id, "expr", Type::Unknown)),
        };
        return ids.zip(index_columns(index)).map(column).collect();
    }
    let mut present = object.columns().iter().peekable();
    let dropped = |id: AttributeId| {
        Cow::Owned(Column::new(id, format!("........pg.dropped.{}........", id.0), Type::Void))
    };
    ids.map(|id| present.next_if(|column| column.id == id).map_or_else(|| dropped(id), Cow::Borrowed))
        .collect()
}

fn pg_attribute(scope: &Scope, wanted: &Wanted) -> Batch {
    let all = scope
        .relations()
        .flat_map(|object| attributes(scope, object).into_iter().map(move |column| (object, column)));
    let is_inherited = |object: &Object| object.table().is_some_and(|table| table.partition.is_some());
    wanted.fill(all, columns! { |(object, column): &(&Object, Cow<Column>)|
        attrelid => object.oid,
        attname => &column.name,
        atttypid => if column.ty == Type::Void { 0 } else { column.ty.oid() },
        attstattarget | attcacheoff => -1,
        attlen => column.ty.length(),
        attnum => column.id,
        attndims => i32::from(matches!(column.ty, Type::Array(_))),
        atttypmod => column.ty.typmod(),
        attbyval => types::is_by_value(&column.ty),
        attalign => types::alignment(&column.ty),
        attstorage => types::storage(&column.ty),
        attnotnull => column.not_null,
        atthasdef => default_oid(column).is_some(),
        attidentity => match column.default { Some(ColumnDefault::Identity { always, .. }) => if always { "a" } else { "d" }, _ => "" },
        attgenerated => if matches!(column.default, Some(ColumnDefault::Generated { .. })) { "s" } else { "" },
        attisdropped => column.ty == Type::Void,
        attislocal => !is_inherited(object),
        attinhcount => i32::from(is_inherited(object)),
        attcollation => types::collation(&column.ty),
        attacl => access::acl(scope, Some(&column.grants[..]).filter(|grants| !grants.is_empty())),
    })
}

pub fn default_oid(column: &Column) -> Option<Oid> {
    match column.default.as_ref()? {
        ColumnDefault::Expression { oid, .. } | ColumnDefault::Generated { oid, .. } => Some(*oid),
        ColumnDefault::Identity { .. } => None,
    }
}

fn pg_attrdef(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        scope.columns().filter(|(_, column)| default_oid(column).is_some()),
        columns! { |(object, column): &(&Object, &Column)|
            oid => default_oid(column),
            adrelid => object.oid,
            adnum => column.id,
            adbin => definitions::default_text(&scope.catalog, &scope.path, object, column),
        },
    )
}

fn pg_index(scope: &Scope, wanted: &Wanted) -> Batch {
    let render = |index: &Index, sql: &damson_catalog::Sql| {
        sql.render(
            &scope.catalog,
            &scope.path,
            scope.catalog.get(index.table).map_or(&[], |table| table.columns()),
        )
    };
    let expressions = |index: &Index| {
        let texts = index.keys.iter().filter_map(|key| {
            if let IndexPart::Expression(sql) = &key.part { Some(render(index, sql)) } else { None }
        });
        Some(texts.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
    };
    wanted.fill(scope.indexes(), columns! { |(object, index): &(&Object, &Index)|
        indexrelid => object.oid,
        indrelid => index.table,
        indnatts => attribute_count(object),
        indnkeyatts => index.keys.len(),
        indisunique => index.unique,
        indisprimary => index.is_primary(),
        indimmediate | indisvalid | indisready | indislive => true,
        indkey => index_columns(index),
        indcollation | indclass => vec![0; index.keys.len()],
        indoption => index.keys.iter().map(|key| i32::from(key.descending) + 2 * i32::from(key.nulls_first)).collect::<Vec<_>>(),
        indexprs => expressions(index),
        indpred => index.predicate.as_ref().map(|sql| render(index, sql)),
    })
}

fn pg_constraint(scope: &Scope, wanted: &Wanted) -> Batch {
    let inherited = |constraint: &AnyConstraint| match constraint.form {
        Form::Key(_, index) => Some(scope.catalog.get(index.parent?)?.index()?.constraint.as_ref()?.oid),
        Form::Listed(own) => Some(
            scope
                .catalog
                .table(parent(constraint.table)?)?
                .constraints
                .iter()
                .find(|other| other.name == own.name)?
                .oid,
        ),
    };
    wanted.fill(
        scope.constraints(),
        columns! { |constraint: &AnyConstraint|
            oid => constraint.oid,
            conname => constraint.name,
            connamespace => constraint.table.parent,
            contype => constraint.letter(),
            convalidated => !matches!(constraint.form, Form::Listed(listed) if !listed.validated),
            conrelid => constraint.table.oid,
            conindid => match constraint.form {
                Form::Key(index, _) => index.oid,
                Form::Listed(_) => scope.referenced_index(constraint).map_or(Oid(0), |index| index.oid),
            },
            conparentid => inherited(constraint).filter(|_| constraint.letter() != 'c').unwrap_or_default(),
            confrelid => constraint.foreign().map_or(Oid(0), |foreign| foreign.table),
            confupdtype => constraint.foreign().map_or(' ', |foreign| foreign.on_update),
            confdeltype => constraint.foreign().map_or(' ', |foreign| foreign.on_delete),
            confmatchtype => constraint.foreign().map_or(' ', |_| 's'),
            conislocal => inherited(constraint).is_none(),
            coninhcount => i32::from(inherited(constraint).is_some()),
            connoinherit => constraint.letter() != 'c',
            conkey => constraint.columns.clone(),
            confkey => constraint.foreign().map(|foreign| foreign.columns.to_vec()),
            conbin => scope.check_text(constraint),
        },
    )
}

impl Scope {
    pub fn check_text(&self, constraint: &AnyConstraint) -> Option<String> {
        let Form::Listed(damson_catalog::Constraint { kind: ConstraintKind::Check(sql), .. }) =
            constraint.form
        else {
            return None;
        };
        Some(format!("({})", sql.render(&self.catalog, &self.path, constraint.table.columns())))
    }
}

fn pg_inherits(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        scope.relations().filter(|object| parent(object).is_some()),
        columns! { |object: &&Object|
            inhrelid => object.oid,
            inhparent => parent(object),
            inhseqno => 1,
        },
    )
}

fn pg_partitioned_table(scope: &Scope, wanted: &Wanted) -> Batch {
    let is_default = |child: &Object| {
        child
            .table()
            .and_then(|table| table.partition.as_ref())
            .is_some_and(|partition| partition.bound == Bound::Default)
    };
    let partitioned =
        scope.tables().filter_map(|(object, table)| Some((object, table.partitioning.as_ref()?)));
    wanted.fill(partitioned, columns! { |(object, partitioning): &(&Object, &damson_catalog::Partitioning)|
        partrelid => object.oid,
        partstrat => match partitioning.strategy { Strategy::Range => 'r', Strategy::List => 'l', Strategy::Hash => 'h' },
        partnatts => partitioning.keys.len(),
        partdefid => scope.catalog.partitions(object.oid).find(|child| is_default(child)).map_or(Oid(0), |child| child.oid),
        partattrs => partitioning.keys.clone(),
        partclass | partcollation => vec![0; partitioning.keys.len()],
    })
}

fn pg_sequence(scope: &Scope, wanted: &Wanted) -> Batch {
    let sequences = scope.members().filter_map(|object| Some((object, object.sequence()?)));
    wanted.fill(
        sequences,
        columns! { |(object, sequence): &(&Object, &damson_catalog::Sequence)|
            seqrelid => object.oid,
            seqtypid => sequence.ty.oid(),
            seqstart => sequence.start,
            seqincrement => sequence.increment,
            seqmax => sequence.max,
            seqmin => sequence.min,
            seqcache => sequence.cache,
            seqcycle => sequence.cycle,
        },
    )
}

/// A view's rule has the view's own oid.
fn pg_rewrite(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        scope.members().filter(|object| walk::query_of(object).is_some()),
        columns! { |view: &&Object|
            oid | ev_class => view.oid,
            rulename => "_RETURN",
            ev_type => '1',
            ev_enabled => 'O',
            is_instead => true,
            ev_qual => "<>",
            ev_action => scope.query_text(view),
        },
    )
}

impl Scope {
    pub fn query_text(&self, view: &Object) -> Option<String> {
        Some(walk::query_of(view)?.render(&self.catalog, &self.path, &[]))
    }
}

pub fn externals(scope: &Scope) -> impl Iterator<Item = (&Object, &damson_catalog::External)> {
    scope.tables().filter_map(|(object, table)| {
        if let TableKind::External(external) = &table.kind { Some((object, external)) } else { None }
    })
}

fn pg_foreign_table(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        externals(scope),
        columns! { |(object, external): &(&Object, &damson_catalog::External)|
            ftrelid => object.oid,
            ftserver => EXTERNAL_SERVER,
            ftoptions => definitions::foreign_options(scope, object, external),
        },
    )
}

fn pg_foreign_server(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        externals(scope).take(1).map(drop),
        columns! { |(): &()|
            oid => EXTERNAL_SERVER,
            srvname => "gp_exttable_server",
            srvowner => oids::ADMINISTRATOR,
        },
    )
}

fn pg_am(_: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        [(HEAP, "heap", 't'), (BTREE, "btree", 'i')],
        columns! { |(oid, name, kind): &(u32, &str, char)|
            oid => *oid,
            amname => *name,
            amtype => *kind,
        },
    )
}

fn gp_distribution_policy(scope: &Scope, wanted: &Wanted) -> Batch {
    let topology = scope.session.master.monitor.topology();
    let key = |table: &Table| if let Policy::Hashed(key) = &table.policy { key.clone() } else { Vec::new() };
    wanted.fill(scope.tables(), columns! { |(object, table): &(&Object, &Table)|
        localoid => object.oid,
        policytype => if table.policy == Policy::Replicated { 'r' } else { 'p' },
        numsegments => topology.bucket_maps.get(table.map_version as usize).map(|count| u32::from(*count)),
        distkey => key(table),
        distclass => vec![0; key(table).len()],
    })
}
