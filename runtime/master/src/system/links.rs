//! What points at objects: dependencies, extensions, first grants and comments.

use damson_catalog::{ColumnDefault, Dependency, DependencyKind, Namespace, Object, Referent, Sql, oids};
use damson_types::ids::{AttributeId, Oid};
use damson_types::{Batch, Result, Value};

use super::cell::{Cell, columns};
use super::registry::Provider;
use super::tables::{EXTERNAL_SERVER, default_oid, externals};
use super::walk::{self, AnyConstraint, Form};
use super::{Call, Routine, Scope, Wanted, access};

/// The oids of the catalogs in which objects are rows.
const CLASS: u32 = 1259;
const PROC: u32 = 1255;
const NAMESPACE: u32 = 2615;
const CONSTRAINT: u32 = 2606;
const DEFAULT: u32 = 2604;
const RULE: u32 = 2618;
const SERVER: u32 = 1417;
const EXTENSION: u32 = 3079;
const ROLE: u32 = 1260;
const DATABASE: u32 = 1262;

/// As in Greenplum, these are built-in extensions, whose members `pg_dump` leaves out.
const EXTERNAL_TABLES: (Oid, &str) = (Oid(13_051), "gp_exttable_fdw");
const TOOLKIT: (Oid, &str) = (Oid(13_052), "gp_toolkit");

pub const PROVIDERS: &[Provider] = &[
    ("pg_depend", pg_depend),
    ("pg_extension", pg_extension),
    ("pg_init_privs", pg_init_privs),
    ("pg_description", pg_description),
    ("pg_shdescription", pg_shdescription),
];

pub const ROUTINES: &[Routine] = &[
    Routine {
        signatures: &["obj_description(oid) text", "obj_description(oid, name) text"],
        call: Call::Now(description),
    },
    Routine { signatures: &["shobj_description(oid, name) text"], call: Call::Now(description) },
    Routine { signatures: &["col_description(oid, int4) text"], call: Call::Now(column_description) },
];

/// A catalog, a row of it, and a column or 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Address(u32, Oid, AttributeId);

const WHOLE: AttributeId = AttributeId(0);

fn address(object: &Object) -> Address {
    let catalog = match object.namespace() {
        Namespace::Function => PROC,
        Namespace::Schema => NAMESPACE,
        Namespace::Role => ROLE,
        Namespace::Database => DATABASE,
        _ => CLASS,
    };
    Address(catalog, object.oid, WHOLE)
}

/// A dependent, what it needs, and PostgreSQL's letter for the kind of need.
type Link = (Address, Address, char);

struct Links<'a> {
    scope: &'a Scope,
    all: Vec<Link>,
}

impl Links<'_> {
    fn add(&mut self, dependent: Address, needed: Oid, column: AttributeId, kind: char) {
        let needed =
            self.scope.catalog.get(needed).filter(|needed| !needed.is_system()).map(|needed| address(needed));
        self.all
            .extend(needed.map(|Address(catalog, oid, _)| (dependent, Address(catalog, oid, column), kind)));
    }

    fn add_stated(&mut self, dependent: Address, needs: &[Dependency]) {
        for need in needs {
            self.add(
                dependent,
                need.object,
                need.column.unwrap_or(WHOLE),
                if need.kind == DependencyKind::Automatic { 'a' } else { 'n' },
            );
        }
    }

    fn add_object(&mut self, object: &Object) {
        let own = address(object);
        if let Some(query) = walk::query_of(object) {
            self.add_rule(object, query);
        }
        match object.index() {
            Some(index) if let Some(key) = &index.constraint => {
                self.all.push((own, Address(CONSTRAINT, key.oid, WHOLE), 'i'))
            }
            Some(_) => self.add_stated(own, &object.requirements()),
            None => self.add(own, object.parent, WHOLE, 'n'),
        }
        for need in &object.dependencies {
            // A view that groups by a primary key needs the constraint.
            if let Some(key) = self
                .scope
                .catalog
                .get(need.object)
                .and_then(|index| index.index()?.constraint.as_ref())
                .filter(|_| object.index().is_none())
            {
                self.all.push((Address(RULE, object.oid, WHOLE), Address(CONSTRAINT, key.oid, WHOLE), 'n'));
                continue;
            }
            let column = self
                .scope
                .catalog
                .get(need.object)
                .zip(need.column)
                .and_then(|(table, id)| walk::column(table, id));
            match column.and_then(|column| column.default.as_ref()) {
                Some(ColumnDefault::Identity { sequence, .. }) if *sequence == object.oid => {
                    self.add(own, need.object, need.column.unwrap_or(WHOLE), 'i')
                }
                _ => self.add_stated(own, &[*need]),
            }
        }
        if let Some(partition) = object.table().and_then(|table| table.partition.as_ref()) {
            self.add(own, partition.parent, WHOLE, 'a');
        }
        for (column, oid) in object.columns().iter().filter_map(|column| Some((column, default_oid(column)?)))
        {
            self.add(Address(DEFAULT, oid, WHOLE), object.oid, column.id, 'a');
            self.add_stated(Address(DEFAULT, oid, WHOLE), &column.requirements());
        }
    }

    fn add_rule(&mut self, view: &Object, query: &Sql) {
        let rule = Address(RULE, view.oid, WHOLE);
        self.add(rule, view.oid, WHOLE, 'i');
        for reference in &query.references {
            match &reference.referent {
                Referent::Relation { oid, used, .. } if !used.is_empty() => {
                    used.iter().for_each(|id| self.add(rule, *oid, *id, 'n'))
                }
                Referent::Relation { oid, .. } | Referent::Function(oid) | Referent::Regclass(oid) => {
                    self.add(rule, *oid, WHOLE, 'n')
                }
                Referent::Column(_) => {}
            }
        }
    }

    fn add_constraint(&mut self, constraint: &AnyConstraint) {
        let own = Address(CONSTRAINT, constraint.oid, WHOLE);
        constraint.columns.iter().for_each(|id| self.add(own, constraint.table.oid, *id, 'a'));
        if let Form::Listed(listed) = constraint.form {
            self.add_stated(own, &listed.requirements());
        }
        if let Some(index) = self.scope.referenced_index(constraint) {
            self.add(own, index.oid, WHOLE, 'n');
        }
    }
}

fn pg_depend(scope: &Scope, wanted: &Wanted) -> Batch {
    let mut links = Links { scope, all: Vec::new() };
    scope.members().filter(|object| !object.is_system()).for_each(|object| links.add_object(object));
    scope.constraints().for_each(|constraint| links.add_constraint(&constraint));
    let toolkit =
        scope.catalog.get(oids::GP_TOOLKIT).into_iter().chain(scope.catalog.children(oids::GP_TOOLKIT));
    let server =
        externals(scope).next().map(|_| (Address(SERVER, Oid(EXTERNAL_SERVER), WHOLE), EXTERNAL_TABLES));
    let members = toolkit.map(|object| (address(object), TOOLKIT)).chain(server);
    links
        .all
        .extend(members.map(|(member, (extension, _))| (member, Address(EXTENSION, extension, WHOLE), 'e')));
    links.all.sort_unstable();
    links.all.dedup();
    wanted.fill(
        links.all,
        columns! { |(dependent, needed, kind): &Link|
            classid => dependent.0,
            objid => dependent.1,
            refclassid => needed.0,
            refobjid => needed.1,
            refobjsubid => needed.2,
            deptype => *kind,
        },
    )
}

fn pg_extension(_: &Scope, wanted: &Wanted) -> Batch {
    wanted.fill(
        [EXTERNAL_TABLES, TOOLKIT],
        columns! { |(oid, name): &(Oid, &str)|
            oid => *oid,
            extname => *name,
            extowner => oids::ADMINISTRATOR,
            extnamespace => oids::PG_CATALOG,
            extversion => "1.0",
        },
    )
}

/// The grants on system objects never change.
fn pg_init_privs(scope: &Scope, wanted: &Wanted) -> Batch {
    let system =
        scope.schemas().chain(scope.members()).filter(|object| object.is_system() && object.grants.is_some());
    wanted.fill(
        system,
        columns! { |object: &&Object|
            objoid => object.oid,
            classoid => address(object).0,
            privtype => 'i',
            initprivs => access::acl(scope, object.grants.as_deref()),
        },
    )
}

fn comment_of(object: &Object) -> Option<(Address, &String)> {
    Some((address(object), object.comment.as_ref()?))
}

fn comments<'a>(wanted: &Wanted, all: impl Iterator<Item = (Address, &'a String)>) -> Batch {
    wanted.fill(
        all,
        columns! { |(address, text): &(Address, &String)|
            classoid => address.0,
            objoid => address.1,
            objsubid => address.2,
            description => *text,
        },
    )
}

fn pg_description(scope: &Scope, wanted: &Wanted) -> Batch {
    let on_columns = scope
        .columns()
        .filter_map(|(table, column)| Some((Address(CLASS, table.oid, column.id), column.comment.as_ref()?)));
    let on_constraints = scope
        .constraints()
        .filter_map(|constraint| Some((Address(CONSTRAINT, constraint.oid, WHOLE), constraint.comment?)));
    comments(
        wanted,
        scope.schemas().chain(scope.members()).filter_map(comment_of).chain(on_columns).chain(on_constraints),
    )
}

fn pg_shdescription(scope: &Scope, wanted: &Wanted) -> Batch {
    comments(
        wanted,
        scope.shared(Namespace::Role).chain(scope.shared(Namespace::Database)).filter_map(comment_of),
    )
}

fn description(scope: &Scope, given: &[Value]) -> Result<Value> {
    let [Value::Int(oid), catalog @ ..] = given else { return Ok(Value::Null) };
    let is_in = |oid: u32| catalog.iter().all(|name| scope.name_of(Oid(oid)).cell() == *name);
    Ok(match scope.catalog.get(Oid(*oid as u32)) {
        Some(object) => object.comment.as_ref().filter(|_| is_in(address(object).0)),
        None if is_in(CONSTRAINT) => scope
            .constraints()
            .find(|constraint| i64::from(constraint.oid.0) == *oid)
            .and_then(|found| found.comment),
        None => None,
    }
    .cell())
}

fn column_description(scope: &Scope, given: &[Value]) -> Result<Value> {
    let [Value::Int(oid), number] = given else { return Ok(Value::Null) };
    let mut columns = scope.catalog.get(Oid(*oid as u32)).into_iter().flat_map(|table| table.columns());
    Ok(columns.find(|column| column.id.cell() == *number).and_then(|column| column.comment.as_ref()).cell())
}
