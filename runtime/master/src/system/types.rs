//! Types, functions, and the catalogs whose rows are the same in every database.

use damson_catalog::{ArgumentMode, Function, Language, Object, Volatility, oids};
use damson_expr::CastKind;
use damson_expr::resolve::{self, Accepts, FunctionKind};
use damson_types::ids::Oid;
use damson_types::{Batch, Category, Type};

use super::cell::columns;
use super::names::ARRAY_IN;
use super::registry::Provider;
use super::walk::assignments;
use super::{Scope, Wanted, access};

pub const DEFAULT_TABLESPACE: u32 = 1663;
const DEFAULT_COLLATION: u32 = 100;
const LANGUAGES: [(u32, &str, Language); 3] = [
    (12, "internal", Language::Internal),
    (14, "sql", Language::Sql),
    (13_040, "plpgsql", Language::PlPgSql),
];

/// The executor's functions are numbered from here, in the order of their list.
const FIRST_BUILT_IN: u32 = 8000;

pub const PROVIDERS: &[Provider] = &[
    ("pg_type", pg_type),
    ("pg_range", |_, wanted| {
        let ranges = Type::all().filter(|ty| ty.subtype().is_some());
        wanted.fill(
            ranges,
            columns! { |ty: &Type| rngtypid => ty.oid(), rngsubtype => ty.subtype().map(Type::oid) },
        )
    }),
    ("pg_proc", pg_proc),
    ("pg_cast", pg_cast),
    ("pg_language", pg_language),
    ("pg_collation", pg_collation),
    ("pg_tablespace", pg_tablespace),
    ("pg_timezone_names", pg_timezone_names),
];

pub fn is_by_value(ty: &Type) -> bool {
    (1..=8).contains(&ty.length())
}

pub fn alignment(ty: &Type) -> char {
    match ty.length() {
        _ if matches!(ty, Type::Uuid | Type::Name) => 'c',
        1 => 'c',
        2 => 's',
        8 | 12 | 16 => 'd',
        _ => 'i',
    }
}

pub fn storage(ty: &Type) -> char {
    match ty {
        Type::Numeric(_) | Type::Inet | Type::Cidr => 'm',
        _ if ty.length() == -1 => 'x',
        _ => 'p',
    }
}

pub fn collation(ty: &Type) -> u32 {
    if ty.element().unwrap_or(ty).is_string() { DEFAULT_COLLATION } else { 0 }
}

/// 0 if there is no such type.
fn array_oid(ty: &Type) -> u32 {
    if matches!(ty, Type::Array(_)) { 0 } else { Type::array_of(ty.clone()).oid() }
}

fn pg_type(_: &Scope, wanted: &Wanted) -> Batch {
    let arrays = Type::all().filter(|ty| array_oid(ty) != 0).map(Type::array_of);
    wanted.fill(
        Type::all().chain(arrays),
        columns! { |ty: &Type|
            oid => ty.oid(),
            typname => ty.catalog_name(),
            typnamespace => oids::PG_CATALOG,
            typowner => oids::ADMINISTRATOR,
            typlen => ty.length(),
            typbyval => is_by_value(ty),
            typtype => if matches!(ty.category(), Category::Pseudo | Category::Unknown) { 'p' } else if ty.subtype().is_some() { 'r' } else { 'b' },
            typcategory => char::from(ty.category() as u8),
            typispreferred => ty.is_preferred(),
            typisdefined => true,
            typdelim => ',',
            typelem => ty.element().map_or(0, Type::oid),
            typarray => array_oid(ty),
            typinput => if matches!(ty, Type::Array(_)) { ARRAY_IN.0 } else { 0 },
            typalign => alignment(ty),
            typstorage => storage(ty),
            typtypmod => -1,
            typcollation => collation(ty),
        },
    )
}

struct Procedure<'a> {
    oid: Oid,
    name: &'a str,
    kind: char,
    inputs: Vec<u32>,
    result: u32,
    returns_set: bool,
    /// Unless it is the executor's.
    stored: Option<(&'a Object, &'a Function)>,
}

/// With PostgreSQL's oids for the pseudo-types.
fn type_oid(accepts: &Accepts) -> u32 {
    match accepts {
        Accepts::Type(ty) => ty.oid(),
        Accepts::Any => 2276,
        Accepts::Array => 2277,
        Accepts::Element => 2283,
        Accepts::NonArray => 2776,
        Accepts::Compatible => 5077,
        Accepts::CompatibleArray => 5078,
    }
}

fn procedures(scope: &Scope) -> impl Iterator<Item = Procedure<'_>> {
    let built_in = (FIRST_BUILT_IN..)
        .zip(resolve::built_in())
        .filter(|(_, (name, ..))| name.starts_with(char::is_alphabetic));
    let built_in = built_in.map(|(oid, (name, kind, signature))| Procedure {
        oid: Oid(oid),
        name,
        kind: if kind == FunctionKind::Aggregate { 'a' } else { 'f' },
        inputs: signature.parameters.iter().map(|parameter| type_oid(&parameter.accepts)).collect(),
        result: type_oid(&signature.result),
        returns_set: kind == FunctionKind::Table,
        stored: None,
    });
    let stored =
        scope.members().filter_map(|object| Some((object, object.function()?))).map(|(object, function)| {
            Procedure {
                oid: object.oid,
                name: &object.name,
                kind: if function.procedure { 'p' } else { 'f' },
                inputs: function.inputs().map(|argument| argument.ty.oid()).collect(),
                result: function.returns.oid(),
                returns_set: function.returns_set,
                stored: Some((object, function)),
            }
        });
    stored.chain(built_in.collect::<Vec<Procedure>>())
}

pub fn language_of(function: &Function) -> (u32, &'static str) {
    LANGUAGES
        .iter()
        .find(|(.., language)| *language == function.language)
        .map_or((0, ""), |(oid, name, _)| (*oid, name))
}

fn pg_proc(scope: &Scope, wanted: &Wanted) -> Batch {
    fn function<'a>(procedure: &Procedure<'a>) -> Option<&'a Function> {
        procedure.stored.map(|(_, function)| function)
    }
    let has_modes =
        |function: &&Function| function.arguments.iter().any(|argument| argument.mode != ArgumentMode::In);
    let has_names = |function: &&Function| function.arguments.iter().any(|argument| argument.name.is_some());
    let defaults = |function: &Function| {
        function.arguments.iter().filter_map(|argument| argument.default.clone()).collect::<Vec<_>>()
    };
    let variadic = |function: &Function| {
        function
            .arguments
            .iter()
            .find(|argument| argument.mode == ArgumentMode::Variadic)?
            .ty
            .element()
            .map(Type::oid)
    };
    wanted.fill(procedures(scope), columns! { |procedure: &Procedure|
        oid => procedure.oid,
        proname => procedure.name,
        pronamespace => procedure.stored.map_or(oids::PG_CATALOG, |(object, _)| object.parent),
        proowner => procedure.stored.map_or(oids::ADMINISTRATOR, |(object, _)| object.owner),
        prolang => function(procedure).map_or(LANGUAGES[0].0, |function| language_of(function).0),
        procost => if function(procedure).is_some_and(|function| function.language != Language::Internal) { 100.0 } else { 1.0 },
        prorows => if procedure.returns_set { 1000.0 } else { 0.0 },
        provariadic => function(procedure).and_then(variadic).unwrap_or(0),
        prokind => procedure.kind,
        prosecdef => function(procedure).is_some_and(|function| function.security_definer),
        proisstrict => function(procedure).is_some_and(|function| function.strict),
        proretset => procedure.returns_set,
        provolatile => match function(procedure).map(|function| function.volatility) {
            Some(Volatility::Immutable) => 'i',
            Some(Volatility::Stable) | None => 's',
            Some(Volatility::Volatile) => 'v',
        },
        proparallel => 'u',
        pronargs => procedure.inputs.len(),
        pronargdefaults => function(procedure).map_or(0, |function| defaults(function).len()),
        prorettype => procedure.result,
        proargtypes => procedure.inputs.clone(),
        proallargtypes => function(procedure).filter(has_modes).map(|function| function.arguments.iter().map(|argument| argument.ty.oid()).collect::<Vec<_>>()),
        proargmodes => function(procedure).filter(has_modes).map(|function| function.arguments.iter().map(|argument| mode_letter(argument.mode)).collect::<Vec<_>>()),
        proargnames => function(procedure).filter(has_names).map(|function| function.arguments.iter().map(|argument| argument.name.clone().unwrap_or_default()).collect::<Vec<_>>()),
        proargdefaults => function(procedure).map(|function| defaults(function).join(", ")).filter(|text| !text.is_empty()),
        prosrc => function(procedure).filter(|function| function.language != Language::Internal).map_or(procedure.name, |function| &function.body),
        proconfig => function(procedure).and_then(|function| assignments(&function.settings)),
        proacl => access::acl(scope, procedure.stored.and_then(|(object, _)| object.grants.as_deref())),
    })
}

fn mode_letter(mode: ArgumentMode) -> char {
    match mode {
        ArgumentMode::In => 'i',
        ArgumentMode::Out => 'o',
        ArgumentMode::InOut => 'b',
        ArgumentMode::Variadic => 'v',
        ArgumentMode::Table => 't',
    }
}

/// As in PostgreSQL, the casts through text that every type has are left out.
fn pg_cast(_: &Scope, wanted: &Wanted) -> Batch {
    let real = || Type::all().filter(|ty| !matches!(ty.category(), Category::Pseudo | Category::Unknown));
    let pairs = real()
        .flat_map(|from| real().map(move |to| (from.clone(), to)))
        .filter(|(from, to)| from != to && from.is_string() == to.is_string());
    let casts = pairs.filter_map(|(from, to)| {
        let kinds = [(CastKind::Implicit, 'i'), (CastKind::Assignment, 'a'), (CastKind::Explicit, 'e')];
        kinds
            .into_iter()
            .find(|(kind, _)| resolve::can_cast(&from, &to, *kind))
            .map(|(_, context)| (from.oid(), to.oid(), context))
    });
    wanted.fill(
        (11_000..).zip(casts),
        columns! { |(oid, (from, to, context)): &(u32, (u32, u32, char))|
            oid => *oid,
            castsource => *from,
            casttarget => *to,
            castcontext => *context,
            castmethod => 'i',
        },
    )
}

fn pg_language(_: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        LANGUAGES,
        columns! { |(oid, name, language): &(u32, &str, Language)|
            oid => *oid,
            lanname => *name,
            lanowner => oids::ADMINISTRATOR,
            lanpltrusted => *language != Language::Internal,
        },
    )
}

fn pg_collation(_: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        [(DEFAULT_COLLATION, "default"), (950, "C"), (951, "POSIX")],
        columns! { |(oid, name): &(u32, &str)|
            oid => *oid,
            collname => *name,
            collnamespace => oids::PG_CATALOG,
            collowner => oids::ADMINISTRATOR,
            collprovider => if *oid == DEFAULT_COLLATION { 'd' } else { 'c' },
            collisdeterministic => true,
            collencoding => -1,
            collcollate | collctype => (*oid != DEFAULT_COLLATION).then_some(*name),
        },
    )
}

fn pg_tablespace(_: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        [(DEFAULT_TABLESPACE, "pg_default"), (1664, "pg_global")],
        columns! { |(oid, name): &(u32, &str)|
            oid => *oid,
            spcname => *name,
            spcowner => oids::ADMINISTRATOR,
        },
    )
}

fn pg_timezone_names(_: &Scope, wanted: &Wanted) -> Batch {
    let zones = jiff::tz::db()
        .available()
        .filter_map(|name| Some((name.to_string(), jiff::tz::db().get(name.as_str()).ok()?)));
    let now = jiff::Timestamp::now();
    wanted.fill(zones, columns! { |(name, zone): &(String, jiff::tz::TimeZone)|
        name => name,
        abbrev => zone.to_offset_info(now).abbreviation(),
        utc_offset => damson_types::Value::Interval(damson_types::Interval { months: 0, days: 0, micros: i64::from(zone.to_offset(now).seconds()) * 1_000_000 }),
        is_dst => zone.to_offset_info(now).dst().is_dst(),
    })
}
