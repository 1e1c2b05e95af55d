//! A session that binds statements and applies their catalog changes, but runs nothing. The optimizer's tests use it too.

use std::cell::Cell;

use damson_catalog::{Catalog, Definition, Function, Object, Volatility, oids};
use damson_sql::{Bound, Command, Context, Statement, Supplier};
use damson_types::ids::{IndexId, Oid, StorageId};
use damson_types::{ObjectKind, Result, Type};

pub const SEGMENTS: u16 = 3;

pub struct Session {
    pub catalog: Catalog,
    role: Oid,
    last_id: Cell<u32>,
}

impl Supplier for Session {
    fn oid(&self) -> Oid {
        Oid(self.last_id.replace(self.last_id.get() + 1))
    }

    fn storage(&self) -> StorageId {
        StorageId(self.oid().0.into())
    }

    fn index(&self) -> IndexId {
        IndexId(self.oid().0.into())
    }

    fn password_verifier(&self, password: &str) -> String {
        format!("SCRAM-SHA-256${}", password.len())
    }
}

impl Session {
    pub fn new() -> Session {
        let mut catalog = Catalog::new();
        Catalog::first_objects("postgres", None, "postgres")
            .into_iter()
            .for_each(|object| catalog.put(object));
        let functions = [
            (
                "nextval",
                Function::internal(&[Type::Reg(ObjectKind::Class)], Type::Int8, Volatility::Volatile),
            ),
            ("current_user", Function::internal(&[], Type::Name, Volatility::Stable)),
        ];
        for ((name, function), oid) in functions.into_iter().zip(100..) {
            catalog.put(Object::new(
                Oid(oid),
                name,
                oids::PG_CATALOG,
                oids::ADMINISTRATOR,
                Definition::Function(function),
            ));
        }
        Session { catalog, role: oids::ADMINISTRATOR, last_id: Cell::new(oids::FIRST_USER.0) }
    }

    /// Binds one statement.
    pub fn run(&mut self, sql: &str) -> Result<Bound> {
        let statements = damson_sql::parse(sql)?;
        assert_eq!(statements.len(), 1, "{sql}");
        let context = Context {
            catalog: &self.catalog,
            role: self.role,
            session: 1,
            path: &self.catalog.search_path(oids::FIRST_DATABASE, self.role, 1, &["public".into()]),
            settings: &Default::default(),
            map_version: 0,
            segments: SEGMENTS,
            variables: &[],
            name_conflict: Default::default(),
            check_function_bodies: true,
            supplier: self,
        };
        let bound = damson_sql::bind(&statements[0], &context, &[])?;
        match &bound.statement {
            Statement::Ddl(ddl) => self.catalog = self.catalog.apply(&ddl.changes)?,
            Statement::Command(Command::Set { name, value: Some(role), .. }) if name == "role" => {
                self.role = self.catalog.role_named(role).expect("the script made the role").oid;
            }
            Statement::Command(Command::Reset(_)) => self.role = oids::ADMINISTRATOR,
            _ => {}
        }
        Ok(bound)
    }
}
