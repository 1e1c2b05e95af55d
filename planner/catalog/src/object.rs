//! What every catalog object has: a name within a parent, an owner, grants and dependencies.

use damson_types::Type;
use damson_types::ids::{AttributeId, Oid, StorageId};
use serde::{Deserialize, Serialize};

use crate::{Column, Function, Grant, Index, ObjectClass, ResourceGroup, Role, Sql, Table, TableKind};

/// The oids that are the same in every cluster.
pub mod oids {
    use damson_types::ids::Oid;

    /// The parent of roles, databases, and the schemas that all databases share.
    pub const CLUSTER: Oid = Oid(0);
    /// The grantee that stands for every role.
    pub const PUBLIC: Oid = Oid(0);
    pub const FIRST_DATABASE: Oid = Oid(5);
    pub const ADMINISTRATOR: Oid = Oid(10);
    pub const PG_CATALOG: Oid = Oid(11);
    pub const FIRST_PUBLIC_SCHEMA: Oid = Oid(2200);
    pub const INFORMATION_SCHEMA: Oid = Oid(13000);
    pub const GP_TOOLKIT: Oid = Oid(13001);
    /// Objects that users create count from here.
    pub const FIRST_USER: Oid = Oid(16384);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub oid: Oid,
    pub name: String,
    /// The schema of a relation or function, the database of a schema, or else `oids::CLUSTER`.
    pub parent: Oid,
    pub owner: Oid,
    /// `None` until the first `GRANT` or `REVOKE`: PostgreSQL's defaults.
    pub grants: Option<Vec<Grant>>,
    pub comment: Option<String>,
    /// A session's temporary schema, or something in it. It does not outlive the master.
    pub temporary: bool,
    /// Those that `definition` does not already state. See [`Object::requirements`].
    pub dependencies: Vec<Dependency>,
    pub definition: Definition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Definition {
    Database(Database),
    Schema,
    Role(Role),
    ResourceGroup(ResourceGroup),
    /// The object's `grants` are what its `owner` gives on the objects that it creates.
    DefaultGrants(DefaultGrants),
    Table(Table),
    View(View),
    /// Rows that the master makes from its own state.
    SystemTable(Vec<Column>),
    Index(Index),
    Sequence(Sequence),
    Function(Function),
}

/// Within one parent and namespace, only functions may share a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Namespace {
    Database,
    Schema,
    Role,
    ResourceGroup,
    DefaultGrants,
    Relation,
    Function,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Database {
    pub connection_limit: Option<u32>,
    pub allow_connections: bool,
    /// From `ALTER DATABASE ... SET`.
    pub settings: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DefaultGrants {
    pub class: ObjectClass,
    pub schema: Option<Oid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub columns: Vec<Column>,
    pub query: Sql,
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    pub ty: Type,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cache: i64,
    pub cycle: bool,
    /// Names the counter, which the master keeps outside transactions. `RESTART` takes a new one.
    pub counter: StorageId,
    /// The first value of a counter that has not been used.
    pub first: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    pub object: Oid,
    pub column: Option<AttributeId>,
    pub kind: DependencyKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DependencyKind {
    /// Dropping what is needed takes `CASCADE`.
    Normal,
    /// The dependent is dropped with what it needs, as an index is with its table.
    Automatic,
}

impl Default for Database {
    fn default() -> Database {
        Database { connection_limit: None, allow_connections: true, settings: vec![] }
    }
}

impl Dependency {
    pub fn normal(object: Oid) -> Dependency {
        Dependency { object, column: None, kind: DependencyKind::Normal }
    }

    pub fn automatic(object: Oid) -> Dependency {
        Dependency { object, column: None, kind: DependencyKind::Automatic }
    }
}

impl Object {
    pub fn new(oid: Oid, name: impl Into<String>, parent: Oid, owner: Oid, definition: Definition) -> Object {
        Object {
            oid,
            name: name.into(),
            parent,
            owner,
            grants: None,
            comment: None,
            temporary: false,
            dependencies: vec![],
            definition,
        }
    }

    pub fn is_system(&self) -> bool {
        [self.oid, self.parent]
            .iter()
            .any(|oid| [oids::PG_CATALOG, oids::INFORMATION_SCHEMA, oids::GP_TOOLKIT].contains(oid))
    }

    pub fn namespace(&self) -> Namespace {
        match &self.definition {
            Definition::Database(_) => Namespace::Database,
            Definition::Schema => Namespace::Schema,
            Definition::Role(_) => Namespace::Role,
            Definition::ResourceGroup(_) => Namespace::ResourceGroup,
            Definition::DefaultGrants(_) => Namespace::DefaultGrants,
            Definition::Function(_) => Namespace::Function,
            Definition::Table(_) | Definition::View(_) | Definition::SystemTable(_) => Namespace::Relation,
            Definition::Index(_) | Definition::Sequence(_) => Namespace::Relation,
        }
    }

    /// What messages call this kind of object.
    pub fn noun(&self) -> &'static str {
        match &self.definition {
            Definition::Database(_) => "database",
            Definition::Schema => "schema",
            Definition::Role(_) => "role",
            Definition::ResourceGroup(_) => "resource group",
            Definition::DefaultGrants(_) => "default privileges",
            Definition::Table(Table { kind: TableKind::Materialized { .. }, .. }) => "materialized view",
            Definition::Table(Table { kind: TableKind::External(_), .. }) => "foreign table",
            Definition::Table(_) | Definition::SystemTable(_) => "table",
            Definition::View(_) => "view",
            Definition::Index(_) => "index",
            Definition::Sequence(_) => "sequence",
            Definition::Function(function) if function.procedure => "procedure",
            Definition::Function(_) => "function",
        }
    }

    /// The columns of a table or view of any kind. Other objects have none.
    pub fn columns(&self) -> &[Column] {
        match &self.definition {
            Definition::Table(Table { columns, .. })
            | Definition::View(View { columns, .. })
            | Definition::SystemTable(columns) => columns,
            _ => &[],
        }
    }

    pub fn columns_mut(&mut self) -> &mut [Column] {
        match &mut self.definition {
            Definition::Table(Table { columns, .. })
            | Definition::View(View { columns, .. })
            | Definition::SystemTable(columns) => columns,
            _ => &mut [],
        }
    }

    /// All the objects and columns that this one needs, other than its parent and roles.
    pub fn requirements(&self) -> Vec<Dependency> {
        let mut needed = self.dependencies.clone();
        match &self.definition {
            Definition::Table(table) => table.add_requirements(&mut needed),
            Definition::View(view) => view.query.add_requirements(&mut needed),
            Definition::Index(index) => index.add_requirements(&mut needed),
            Definition::DefaultGrants(defaults) => needed.extend(defaults.schema.map(Dependency::automatic)),
            Definition::Role(role) => needed.extend(role.resource_group.map(Dependency::normal)),
            _ => {}
        }
        needed.retain(|dependency| dependency.object != self.oid);
        needed
    }
}

macro_rules! accessors {
    ($($variant:ident $get:ident $get_mut:ident;)*) => {
        impl Object {$(
            pub fn $get(&self) -> Option<&$variant> {
                if let Definition::$variant(inner) = &self.definition { Some(inner) } else { None }
            }

            pub fn $get_mut(&mut self) -> Option<&mut $variant> {
                if let Definition::$variant(inner) = &mut self.definition { Some(inner) } else { None }
            }
        )*}
    };
}

accessors! {
    Database database database_mut;
    Role role role_mut;
    ResourceGroup resource_group resource_group_mut;
    Table table table_mut;
    View view view_mut;
    Index index index_mut;
    Sequence sequence sequence_mut;
    Function function function_mut;
}
