//! `information_schema`, which shows a role only what it owns or has a privilege on.

use damson_catalog::{
    Argument, ArgumentMode, Column, ColumnDefault, Function, Grant, Object, Privileges, Referent, Sequence,
    Volatility, oids,
};
use damson_types::ids::{AttributeId, Oid};
use damson_types::{Batch, Type, Value};

use super::cell::{Cell, columns};
use super::registry::Provider;
use super::types::language_of;
use super::walk::{self, AnyConstraint, relation_kind};
use super::{Call, Routine, Scope, Wanted, definitions};

pub const PROVIDERS: &[Provider] = &[
    ("information_schema.information_schema_catalog_name", |scope, wanted| {
        wanted.fill([()], |(), column| place(scope, Oid(0), column))
    }),
    ("information_schema.schemata", schemata),
    ("information_schema.tables", |scope, wanted| relations(scope, wanted, "rpvf")),
    ("information_schema.views", |scope, wanted| relations(scope, wanted, "v")),
    ("information_schema.view_table_usage", view_table_usage),
    ("information_schema.view_column_usage", view_column_usage),
    ("information_schema.constraint_table_usage", constraint_table_usage),
    ("information_schema.character_sets", |scope, wanted| {
        wanted.fill(
            [()],
            columns! { |_: &()|
                character_set_name | form_of_use => "UTF8",
                character_repertoire => "UCS",
                default_collate_catalog => scope.database_name(),
            },
        )
    }),
    ("information_schema.columns", table_columns),
    ("information_schema.table_constraints", |scope, wanted| constraints(scope, wanted, "pufc")),
    ("information_schema.check_constraints", |scope, wanted| constraints(scope, wanted, "c")),
    ("information_schema.referential_constraints", |scope, wanted| constraints(scope, wanted, "f")),
    ("information_schema.key_column_usage", key_column_usage),
    ("information_schema.constraint_column_usage", constraint_column_usage),
    ("information_schema.sequences", sequences),
    ("information_schema.routines", routines),
    ("information_schema.parameters", parameters),
    ("information_schema.table_privileges", table_privileges),
    ("information_schema.role_table_grants", table_privileges),
    ("information_schema.column_privileges", column_privileges),
];

/// A function that gives one of the columns that describe a type, from its oid and its modifier.
macro_rules! type_function {
    ($name:literal, $column:literal) => {
        Routine {
            signatures: &[concat!("information_schema.", $name, "(oid, int4) int4")],
            call: Call::Now(|_, given| Ok(given_type(given).and_then(|ty| type_column(&ty, $column)).cell())),
        }
    };
}

pub const ROUTINES: &[Routine] = &[
    type_function!("_pg_char_max_length", "character_maximum_length"),
    type_function!("_pg_char_octet_length", "character_octet_length"),
    type_function!("_pg_numeric_precision", "numeric_precision"),
    type_function!("_pg_numeric_precision_radix", "numeric_precision_radix"),
    type_function!("_pg_numeric_scale", "numeric_scale"),
    type_function!("_pg_datetime_precision", "datetime_precision"),
];

fn given_type(given: &[Value]) -> Option<Type> {
    let [Value::Int(oid), Value::Int(modifier)] = given else { return None };
    Some(Type::from_oid(*oid as u32)?.with_typmod(*modifier as i32))
}

pub fn yes_or_no(truth: bool) -> &'static str {
    if truth { "YES" } else { "NO" }
}

/// The columns that say where an object is.
fn place(scope: &Scope, schema: Oid, column: &str) -> Option<Value> {
    match column.rsplit_once('_')? {
        (
            "table" | "constraint" | "sequence" | "routine" | "specific" | "udt" | "view"
            | "unique_constraint",
            "catalog",
        )
        | ("catalog", "name") => Some(scope.database_name().cell()),
        ("table" | "constraint" | "sequence" | "routine" | "specific" | "view", "schema") => {
            Some(scope.name_of(schema).cell())
        }
        _ => None,
    }
}

/// The columns that describe a type.
fn type_column(ty: &Type, column: &str) -> Option<Value> {
    let length =
        if let Type::Varchar(length) | Type::Char(length) = ty { length.map(i64::from) } else { None };
    let (precision, radix, scale) = match ty {
        Type::Int2 | Type::Int4 | Type::Int8 => (Some(8 * ty.length()), Some(2), Some(0)),
        Type::Float4 => (Some(24), Some(2), None),
        Type::Float8 => (Some(53), Some(2), None),
        Type::Numeric(digits) => {
            (digits.map(|digits| digits.precision as i16), Some(10), digits.map(|digits| digits.scale))
        }
        _ => (None, None, None),
    };
    let describe = columns! { |ty: &Type|
        data_type => if matches!(ty, Type::Array(_)) { "ARRAY".to_owned() } else { ty.name() },
        udt_schema | type_udt_schema => "pg_catalog",
        udt_name | type_udt_name => ty.catalog_name(),
        character_maximum_length => length,
        character_octet_length => (ty.is_string() && *ty != Type::Name).then(|| length.map_or(1 << 30, |length| 4 * length)),
        numeric_precision => precision,
        numeric_precision_radix => radix,
        numeric_scale => scale,
        datetime_precision => match ty {
            Type::Date => Some(0),
            Type::Time(digits) | Type::TimeTz(digits) | Type::Timestamp(digits) | Type::TimestampTz(digits) => Some(digits.map_or(6, i32::from)),
            Type::Interval => Some(6),
            _ => None,
        },
    };
    describe(ty, column)
}

impl Scope {
    fn owns(&self, object: &Object) -> bool {
        self.catalog.acts_as(self.role, object.owner)
    }

    fn may_see(&self, object: &Object) -> bool {
        let has_column = |column: &Column| {
            !column.grants.is_empty() && !self.catalog.column_privileges(self.role, object, column).is_empty()
        };
        let is_anothers = object.temporary
            && self.path.temporary.is_none_or(|own| ![object.oid, object.parent].contains(&own));
        !is_anothers
            && (self.owns(object)
                || !self.catalog.privileges(self.role, object).is_empty()
                || object.columns().iter().any(has_column))
    }

    fn seen_relations<'a>(&'a self, kinds: &'a str) -> impl Iterator<Item = &'a Object> {
        self.relations().filter(|object| kinds.contains(relation_kind(object)) && self.may_see(object))
    }

    fn seen_constraints<'a>(&'a self, letters: &'a str) -> impl Iterator<Item = AnyConstraint<'a>> {
        self.seen_relations("rp")
            .flat_map(|table| self.constraints_of(table))
            .filter(|constraint| letters.contains(constraint.letter()))
    }

    fn seen_functions(&self) -> impl Iterator<Item = (&Object, &Function)> {
        self.members()
            .filter_map(|object| Some((object, object.function()?)))
            .filter(|(object, _)| self.may_see(object))
    }
}

fn schemata(scope: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        scope.schemas().filter(|schema| scope.may_see(schema)),
        columns! { |schema: &&Object|
            catalog_name => scope.database_name(),
            schema_name => &schema.name,
            schema_owner => scope.name_of(schema.owner),
        },
    )
}

fn relations(scope: &Scope, wanted: &Wanted, kinds: &str) -> Batch {
    let own = columns! { |object: &Object|
        table_name => &object.name,
        table_type => match relation_kind(object) {
            _ if object.temporary => "LOCAL TEMPORARY",
            'v' => "VIEW",
            'f' => "FOREIGN",
            _ => "BASE TABLE",
        },
        is_insertable_into => yes_or_no("rp".contains(relation_kind(object))),
        is_typed | is_updatable | is_trigger_updatable | is_trigger_deletable | is_trigger_insertable_into => "NO",
        view_definition => scope.owns(object).then(|| scope.definition("pg_get_viewdef", object)),
        check_option => "NONE",
    };
    wanted.fill(scope.seen_relations(kinds), |object, column| {
        own(object, column).or_else(|| place(scope, object.parent, column))
    })
}

/// A view, a relation of the role's own that it reads, and perhaps a column of that.
type Usage<'a> = (&'a Object, &'a Object, Option<&'a Column>);

fn view_table_usage(scope: &Scope, wanted: &Wanted) -> Batch {
    view_usage(scope, wanted, |_| vec![None])
}

fn view_column_usage(scope: &Scope, wanted: &Wanted) -> Batch {
    view_usage(scope, wanted, |used| used.iter().copied().map(Some).collect())
}

/// `parts` makes the rows for a relation, given the columns of it that are read.
fn view_usage(
    scope: &Scope,
    wanted: &Wanted,
    parts: fn(&[AttributeId]) -> Vec<Option<AttributeId>>,
) -> Batch {
    let mut uses: Vec<Usage> = Vec::new();
    for (view, query) in scope.members().filter_map(|object| Some((object, &object.view()?.query))) {
        for reference in &query.references {
            if let Referent::Relation { oid, used, .. } = &reference.referent
                && let Some(table) = scope.catalog.get(*oid).filter(|table| scope.owns(table))
            {
                uses.extend(
                    parts(used)
                        .into_iter()
                        .map(|id| (view, &**table, id.and_then(|id| walk::column(table, id)))),
                );
            }
        }
    }
    let identity = |(view, table, column): &Usage| (view.oid, table.oid, column.map(|column| column.id));
    uses.sort_by_key(identity);
    uses.dedup_by_key(|usage| identity(usage));
    wanted.fill(
        uses,
        columns! { |(view, table, column): &Usage|
            view_catalog | table_catalog => scope.database_name(),
            view_schema => scope.name_of(view.parent),
            view_name => &view.name,
            table_schema => scope.name_of(table.parent),
            table_name => &table.name,
            column_name => column.map(|column| &column.name),
        },
    )
}

fn table_columns(scope: &Scope, wanted: &Wanted) -> Batch {
    let all = scope.seen_relations("rpvf").flat_map(|table| {
        let sees_all = scope.owns(table) || !scope.catalog.privileges(scope.role, table).is_empty();
        let seen = table.columns().iter().filter(move |column| {
            sees_all || !scope.catalog.column_privileges(scope.role, table, column).is_empty()
        });
        seen.map(move |column| (table, column))
    });
    let identity = |column: &Column| match column.default {
        Some(ColumnDefault::Identity { always, sequence }) => {
            Some((always, scope.catalog.get(sequence)?.sequence()?))
        }
        _ => None,
    };
    let is_generated = |column: &Column| matches!(column.default, Some(ColumnDefault::Generated { .. }));
    let own = columns! { |(table, column): &(&Object, &Column)|
        table_name => &table.name,
        column_name => &column.name,
        ordinal_position => column.id,
        dtd_identifier => column.id.0.to_string(),
        column_default => definitions::default_text(&scope.catalog, &scope.path, table, column).filter(|_| !is_generated(column)),
        generation_expression => definitions::default_text(&scope.catalog, &scope.path, table, column).filter(|_| is_generated(column)),
        is_generated => if is_generated(column) { "ALWAYS" } else { "NEVER" },
        is_nullable => yes_or_no(!column.not_null),
        is_self_referencing => "NO",
        is_updatable => yes_or_no("rp".contains(relation_kind(table))),
        is_identity => yes_or_no(identity(column).is_some()),
        identity_generation => identity(column).map(|(always, _)| if always { "ALWAYS" } else { "BY DEFAULT" }),
        identity_start => identity(column).map(|(_, sequence)| sequence.start.to_string()),
        identity_increment => identity(column).map(|(_, sequence)| sequence.increment.to_string()),
        identity_maximum => identity(column).map(|(_, sequence)| sequence.max.to_string()),
        identity_minimum => identity(column).map(|(_, sequence)| sequence.min.to_string()),
        identity_cycle => yes_or_no(identity(column).is_some_and(|(_, sequence)| sequence.cycle)),
    };
    wanted.fill(all, |item, name| {
        own(item, name)
            .or_else(|| place(scope, item.0.parent, name))
            .or_else(|| type_column(&item.1.ty, name))
    })
}

fn constraint_column(scope: &Scope, constraint: &AnyConstraint, column: &str) -> Option<Value> {
    let rule = |letter| match letter {
        'r' => "RESTRICT",
        'c' => "CASCADE",
        'n' => "SET NULL",
        'd' => "SET DEFAULT",
        _ => "NO ACTION",
    };
    let own = columns! { |constraint: &AnyConstraint|
        constraint_name => constraint.name,
        table_name => &constraint.table.name,
        constraint_type => match constraint.letter() { 'p' => "PRIMARY KEY", 'u' => "UNIQUE", 'f' => "FOREIGN KEY", _ => "CHECK" },
        is_deferrable | initially_deferred => "NO",
        enforced => yes_or_no(constraint.letter() != 'f'),
        nulls_distinct => (constraint.letter() == 'u').then_some("YES"),
        check_clause => scope.check_text(constraint),
        unique_constraint_schema => scope.referenced_index(constraint).and_then(|index| scope.name_of(index.parent)),
        unique_constraint_name => scope.referenced_index(constraint).map(|index| &index.name),
        match_option => "NONE",
        update_rule => constraint.foreign().map(|foreign| rule(foreign.on_update)),
        delete_rule => constraint.foreign().map(|foreign| rule(foreign.on_delete)),
    };
    own(constraint, column).or_else(|| place(scope, constraint.table.parent, column))
}

fn constraints(scope: &Scope, wanted: &Wanted, letters: &str) -> Batch {
    wanted.fill(scope.seen_constraints(letters), |constraint, column| {
        constraint_column(scope, constraint, column)
    })
}

fn key_column_usage(scope: &Scope, wanted: &Wanted) -> Batch {
    let keys: Vec<AnyConstraint> = scope.seen_constraints("puf").collect();
    let in_unique = |key: &AnyConstraint, at: usize| {
        let (referenced, unique) =
            (key.foreign()?.columns[at], scope.referenced_index(key)?.index()?.key_columns()?);
        Some(unique.iter().position(|id| *id == referenced)? + 1)
    };
    let own = columns! { |(key, at): &(&AnyConstraint, usize)|
        column_name => walk::column(key.table, key.columns[*at]).map(|column| &column.name),
        ordinal_position => at + 1,
        position_in_unique_constraint => in_unique(key, *at),
    };
    let parts = keys.iter().flat_map(|key| (0..key.columns.len()).map(move |at| (key, at)));
    wanted.fill(parts, |part, column| own(part, column).or_else(|| constraint_column(scope, part.0, column)))
}

/// For a foreign key, the columns that it refers to.
fn constraint_column_usage(scope: &Scope, wanted: &Wanted) -> Batch {
    let (all, mut uses) = (scope.constraints().collect::<Vec<_>>(), Vec::new());
    for constraint in &all {
        let (table, ids) = constraint
            .foreign()
            .map_or((constraint.table.oid, &constraint.columns[..]), |to| (to.table, to.columns));
        let Some(table) = scope.catalog.get(table).filter(|table| scope.owns(table)) else { continue };
        uses.extend(
            ids.iter().filter_map(|id| Some((constraint, table.as_ref(), walk::column(table, *id)?))),
        );
    }
    let own = columns! { |(_, table, column): &(&AnyConstraint, &Object, &Column)|
        table_schema => scope.name_of(table.parent),
        table_name => &table.name,
        column_name => &column.name,
    };
    wanted.fill(uses, |item, column| own(item, column).or_else(|| constraint_column(scope, item.0, column)))
}

/// For a foreign key, the table that it refers to.
fn constraint_table_usage(scope: &Scope, wanted: &Wanted) -> Batch {
    let uses = scope.constraints().filter(|constraint| constraint.letter() != 'c').filter_map(|key| {
        let table = scope.catalog.get(key.foreign().map_or(key.table.oid, |to| to.table))?;
        scope.owns(table).then_some((key, table.as_ref()))
    });
    let own = columns! { |(_, table): &(AnyConstraint, &Object)|
        table_schema => scope.name_of(table.parent),
        table_name => &table.name,
    };
    wanted.fill(uses, |item, column| own(item, column).or_else(|| constraint_column(scope, &item.0, column)))
}

fn sequences(scope: &Scope, wanted: &Wanted) -> Batch {
    let own = columns! { |(object, sequence): &(&Object, &Sequence)|
        sequence_name => &object.name,
        start_value => sequence.start.to_string(),
        minimum_value => sequence.min.to_string(),
        maximum_value => sequence.max.to_string(),
        increment => sequence.increment.to_string(),
        cycle_option => yes_or_no(sequence.cycle),
    };
    let all = scope.seen_relations("S").filter_map(|object| Some((object, object.sequence()?)));
    wanted.fill(all, |item, column| {
        own(item, column)
            .or_else(|| place(scope, item.0.parent, column))
            .or_else(|| type_column(&item.1.ty, column))
    })
}

fn specific_name(function: &Object) -> String {
    format!("{}_{}", function.name, function.oid)
}

fn routines(scope: &Scope, wanted: &Wanted) -> Batch {
    let own = columns! { |(object, function): &(&Object, &Function)|
        specific_name => specific_name(object),
        routine_name => &object.name,
        routine_type => if function.procedure { "PROCEDURE" } else { "FUNCTION" },
        routine_body => if language_of(function).1 == "sql" { "SQL" } else { "EXTERNAL" },
        routine_definition => scope.owns(object).then_some(&function.body),
        external_language => language_of(function).1.to_uppercase(),
        is_deterministic => yes_or_no(function.volatility == Volatility::Immutable),
        is_null_call => yes_or_no(function.strict),
        security_type => if function.security_definer { "DEFINER" } else { "INVOKER" },
    };
    wanted.fill(scope.seen_functions(), |item, column| {
        let result = || type_column(&item.1.returns, column).filter(|_| !item.1.procedure);
        own(item, column).or_else(|| place(scope, item.0.parent, column)).or_else(result)
    })
}

fn parameters(scope: &Scope, wanted: &Wanted) -> Batch {
    let own = columns! { |(object, number, argument): &(&Object, usize, &Argument)|
        specific_name => specific_name(object),
        ordinal_position => *number,
        parameter_mode => match argument.mode { ArgumentMode::InOut => "INOUT", _ if argument.is_input() => "IN", _ => "OUT" },
        parameter_name => argument.name.as_ref(),
        parameter_default => argument.default.as_ref(),
        is_result | as_locator => "NO",
    };
    let all = scope.seen_functions().flat_map(|(object, function)| {
        (1..).zip(&function.arguments).map(move |(number, argument)| (object, number, argument))
    });
    wanted.fill(all, |item, column| {
        own(item, column)
            .or_else(|| place(scope, item.0.parent, column))
            .or_else(|| type_column(&item.2.ty, column))
    })
}

/// One privilege that the session's role gave, or holds.
type Given<'a> = (&'a Object, Option<&'a Column>, Grant, (Privileges, &'static str, char));

fn given<'a>(
    scope: &'a Scope,
    table: &'a Object,
    column: Option<&'a Column>,
) -> impl Iterator<Item = Given<'a>> {
    let grants = table
        .effective_grants()
        .into_iter()
        .chain(column.into_iter().flat_map(|column| column.grants.clone()));
    let concerns = |grant: &Grant| {
        grant.grantee == oids::PUBLIC
            || [grant.grantee, grant.grantor].iter().any(|role| scope.catalog.acts_as(scope.role, *role))
    };
    grants.filter(concerns).flat_map(move |grant| {
        grant.privileges.members().map(move |member| (table, column, grant.clone(), member))
    })
}

fn privileges<'a>(scope: &Scope, wanted: &Wanted, all: impl Iterator<Item = Given<'a>>) -> Batch {
    let own = columns! { |(table, column, grant, (privilege, name, _)): &Given|
        grantor => scope.name_of(grant.grantor),
        grantee => scope.name_of(grant.grantee).map_or("PUBLIC", String::as_str),
        table_name => &table.name,
        column_name => column.map(|column| &column.name),
        privilege_type => *name,
        is_grantable => yes_or_no(grant.grantee == table.owner || grant.grantable.contains(*privilege)),
        with_hierarchy => yes_or_no(*privilege == Privileges::SELECT),
    };
    wanted.fill(all, |item, column| own(item, column).or_else(|| place(scope, item.0.parent, column)))
}

fn table_privileges(scope: &Scope, wanted: &Wanted) -> Batch {
    privileges(scope, wanted, scope.seen_relations("rpvf").flat_map(|table| given(scope, table, None)))
}

fn column_privileges(scope: &Scope, wanted: &Wanted) -> Batch {
    let all = scope
        .seen_relations("rpvf")
        .flat_map(|table| table.columns().iter().flat_map(move |column| given(scope, table, Some(column))));
    privileges(scope, wanted, all.filter(|(.., (_, _, letter))| "arwx".contains(*letter)))
}
