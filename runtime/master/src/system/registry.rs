//! Gathers every module's relations and routines, and makes catalog objects of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use damson_catalog::{
    Argument, ArgumentMode, Column, Definition, Function, Object, Privileges, Volatility, oids,
};
use damson_expr::resolve::{Accepts, Signature};
use damson_types::ids::Oid;
use damson_types::{RecordField, Type};

use super::{
    Relation, Routine, Rows, Scope, Wanted, access, activity, cluster, definitions, links, names, roles,
    sizes, standard, summaries, tables, types, usage,
};

const FIRST_ROUTINE: u32 = 14_000;

/// They hold password hashes.
const SECRET: [&str; 2] = ["pg_authid", "pg_shadow"];

/// The rows of one of the relations in `standard.txt`. Those without any are of things that we do not have.
pub type Provider = (&'static str, fn(&Scope, &Wanted) -> damson_types::Batch);

const PROVIDERS: &[&[Provider]] = &[
    links::PROVIDERS,
    roles::PROVIDERS,
    standard::PROVIDERS,
    summaries::PROVIDERS,
    tables::PROVIDERS,
    types::PROVIDERS,
];
const OWN_RELATIONS: &[&[Relation]] = &[
    activity::RELATIONS,
    cluster::RELATIONS,
    definitions::RELATIONS,
    sizes::RELATIONS,
    tables::RELATIONS,
    usage::RELATIONS,
];
const ROUTINES: &[&[Routine]] = &[
    activity::ROUTINES,
    cluster::ROUTINES,
    definitions::ROUTINES,
    names::ROUTINES,
    access::ROUTINES,
    links::ROUTINES,
    sizes::ROUTINES,
    standard::ROUTINES,
    summaries::ROUTINES,
];

static RELATIONS: LazyLock<BTreeMap<u32, Relation>> = LazyLock::new(|| {
    let standard = |line: &'static str| {
        let ((oid, name), columns) =
            line.split_once(": ").and_then(|(head, columns)| Some((head.split_once(' ')?, columns)))?;
        let provider = PROVIDERS.iter().copied().flatten().find(|(known, _)| *known == name);
        let rows =
            Rows::Columns(provider.map_or(|_, wanted| wanted.fill([(); 0], |(), _| None), |(_, rows)| *rows));
        Some(Relation { oid: oid.parse().ok()?, name, columns, rows })
    };
    let mut relations = BTreeMap::new();
    for relation in include_str!("standard.txt").lines().filter_map(standard).chain(OWN_RELATIONS.concat()) {
        assert!(relations.insert(relation.oid, relation).is_none(), "the oid of {} is taken", relation.name);
    }
    relations
});

static ROUTINES_BY_NAME: LazyLock<HashMap<&str, &Routine>> =
    LazyLock::new(|| routines().map(|routine| (locate(head(routine.signatures[0])).1, routine)).collect());

fn routines() -> impl Iterator<Item = &'static Routine> {
    ROUTINES.iter().copied().flatten()
}

pub fn relation(oid: Oid) -> Option<&'static Relation> {
    RELATIONS.get(&oid.0)
}

pub fn routine(name: &str) -> Option<&'static Routine> {
    ROUTINES_BY_NAME.get(name).copied()
}

impl Routine {
    pub(super) fn is_strict(&self) -> bool {
        !self.signatures[0].starts_with("lax ")
    }
}

fn head(signature: &str) -> &str {
    signature.trim_start_matches("lax ").split('(').next().unwrap_or(signature)
}

fn locate(name: &str) -> (Oid, &str) {
    match name.split_once('.') {
        Some(("information_schema", name)) => (oids::INFORMATION_SCHEMA, name),
        Some(("gp_toolkit", name)) => (oids::GP_TOOLKIT, name),
        _ => (oids::PG_CATALOG, name),
    }
}

/// What the catalog holds at each start, besides the stored objects.
pub fn objects() -> impl Iterator<Item = Object> {
    let object = |oid, name, definition| {
        let (schema, name) = locate(name);
        Object::new(Oid(oid), name, schema, oids::ADMINISTRATOR, definition)
    };
    let relations = RELATIONS.values().map(move |relation| {
        let column = |column: &'static str| {
            let (name, ty) = column.trim().split_once(' ').expect("a column has a type");
            (name, Type::named(ty, &[]).unwrap_or_else(|error| panic!("in {}: {error}", relation.name)))
        };
        let table = object(
            relation.oid,
            relation.name,
            Definition::SystemTable(Column::list(relation.columns.split(',').map(column))),
        );
        if SECRET.contains(&relation.name) { table } else { table.granted_to_public(Privileges::SELECT) }
    });
    let signatures = (FIRST_ROUTINE..).zip(routines().flat_map(|routine| routine.signatures));
    relations.chain(
        signatures.map(move |(oid, signature)| {
            object(oid, head(signature), Definition::Function(function(signature)))
        }),
    )
}

/// A result that is a record of one field is a named output.
fn function(written: &str) -> Function {
    let signature = Signature::parse(&written.replace("setof ", ""));
    let ty = |accepts: &Accepts| accepts.exact().cloned().unwrap_or(Type::Unknown);
    let arguments: Vec<Type> = signature.parameters.iter().map(|parameter| ty(&parameter.accepts)).collect();
    let mut function = Function::internal(&arguments, ty(&signature.result), Volatility::Stable);
    function.returns_set = written.contains("setof ");
    if let Type::Record(fields) = ty(&signature.result)
        && let [RecordField { name, ty }] = &fields[..]
    {
        function.arguments.push(Argument {
            name: Some(name.clone()),
            ty: ty.clone(),
            mode: ArgumentMode::Out,
            default: None,
        });
        function.returns = ty.clone();
    }
    function
}
