//! The objects of the session's database, by kind.

use damson_catalog::{Column, Constraint, ConstraintKind, Index, Namespace, Object, Table, TableKind, oids};
use damson_types::ids::{AttributeId, Oid};

use super::Scope;

/// A check, a foreign key, or the primary key or unique constraint that an index stands for.
pub struct AnyConstraint<'a> {
    pub oid: Oid,
    pub name: &'a str,
    pub table: &'a Object,
    pub columns: Vec<AttributeId>,
    pub comment: Option<&'a String>,
    pub form: Form<'a>,
}

#[derive(Clone, Copy)]
pub enum Form<'a> {
    Listed(&'a Constraint),
    Key(&'a Object, &'a Index),
}

pub struct ForeignKey<'a> {
    pub table: Oid,
    pub columns: &'a [AttributeId],
    pub on_update: char,
    pub on_delete: char,
}

impl<'a> AnyConstraint<'a> {
    /// As in `pg_constraint.contype`.
    pub fn letter(&self) -> char {
        match self.form {
            Form::Key(_, index) if index.is_primary() => 'p',
            Form::Key(..) => 'u',
            Form::Listed(_) if self.foreign().is_some() => 'f',
            Form::Listed(_) => 'c',
        }
    }

    pub fn foreign(&self) -> Option<ForeignKey<'a>> {
        match self.form {
            Form::Listed(Constraint {
                kind: ConstraintKind::ForeignKey { table, referenced, on_update, on_delete, .. },
                ..
            }) => Some(ForeignKey {
                table: *table,
                columns: referenced,
                on_update: *on_update,
                on_delete: *on_delete,
            }),
            _ => None,
        }
    }
}

impl Scope {
    pub fn schemas(&self) -> impl Iterator<Item = &Object> {
        self.catalog.schemas(self.path.database).map(AsRef::as_ref)
    }

    /// Roles, databases or resource groups.
    pub fn shared(&self, namespace: Namespace) -> impl Iterator<Item = &Object> {
        self.catalog
            .children(oids::CLUSTER)
            .map(AsRef::as_ref)
            .filter(move |object| object.namespace() == namespace)
    }

    /// Relations and functions.
    pub fn members(&self) -> impl Iterator<Item = &Object> {
        let schemas = self.focus.is_none().then(|| self.schemas()).into_iter().flatten();
        let all = schemas.flat_map(|schema| self.catalog.children(schema.oid));
        all.chain(self.focus.iter().flatten()).map(AsRef::as_ref)
    }

    pub fn relations(&self) -> impl Iterator<Item = &Object> {
        self.members().filter(|object| object.namespace() == Namespace::Relation)
    }

    /// Of every kind that has a `Table`.
    pub fn tables(&self) -> impl Iterator<Item = (&Object, &Table)> {
        self.members().filter_map(|object| Some((object, object.table()?)))
    }

    pub fn indexes(&self) -> impl Iterator<Item = (&Object, &Index)> {
        self.members().filter_map(|object| Some((object, object.index()?)))
    }

    pub fn columns(&self) -> impl Iterator<Item = (&Object, &Column)> {
        self.members().flat_map(|object| object.columns().iter().map(move |column| (object, column)))
    }

    pub fn constraints(&self) -> impl Iterator<Item = AnyConstraint<'_>> {
        self.tables().flat_map(|(table, _)| self.constraints_of(table))
    }

    pub fn constraints_of<'a>(&'a self, table: &'a Object) -> impl Iterator<Item = AnyConstraint<'a>> {
        let keys = self.catalog.indexes(table.oid).filter_map(move |object| {
            let (index, name) = (object.index()?, &object.name);
            let (key, columns) = (index.constraint.as_ref()?, index.key_columns()?);
            Some(AnyConstraint {
                oid: key.oid,
                name,
                table,
                columns,
                comment: key.comment.as_ref(),
                form: Form::Key(object, index),
            })
        });
        keys.chain(table.table().into_iter().flat_map(|table| &table.constraints).map(move |listed| {
            AnyConstraint {
                oid: listed.oid,
                name: &listed.name,
                table,
                columns: listed.columns(),
                comment: listed.comment.as_ref(),
                form: Form::Listed(listed),
            }
        }))
    }

    /// The unique index that a foreign key refers to.
    pub fn referenced_index(&self, constraint: &AnyConstraint) -> Option<&Object> {
        let foreign = constraint.foreign()?;
        let is_on_them = |key: Vec<AttributeId>| {
            key.len() == foreign.columns.len() && key.iter().all(|id| foreign.columns.contains(id))
        };
        let fits = |object: &&Object| {
            object.index().is_some_and(|index| index.unique && index.key_columns().is_some_and(is_on_them))
        };
        self.catalog.indexes(foreign.table).map(AsRef::as_ref).find(fits)
    }

    pub fn name_of(&self, oid: Oid) -> Option<&String> {
        self.catalog.get(oid).map(|object| &object.name)
    }

    pub fn database_name(&self) -> Option<&String> {
        self.name_of(self.path.database)
    }
}

/// As in `pg_class.relkind`.
pub fn relation_kind(object: &Object) -> char {
    use damson_catalog::Definition;
    match &object.definition {
        Definition::Table(Table { kind: TableKind::Materialized { .. }, .. }) => 'm',
        Definition::Table(Table { kind: TableKind::External(_), .. }) => 'f',
        Definition::Table(Table { partitioning: Some(_), .. }) => 'p',
        Definition::SystemTable(_) if object.oid.0 >= super::FIRST_VIEW => 'v',
        Definition::View(_) => 'v',
        Definition::Index(_) => 'i',
        Definition::Sequence(_) => 'S',
        _ => 'r',
    }
}

pub fn column(relation: &Object, id: AttributeId) -> Option<&Column> {
    relation.columns().iter().find(|column| column.id == id)
}

/// The query of a view or of a materialized view.
pub fn query_of(object: &Object) -> Option<&damson_catalog::Sql> {
    match object.table().map(|table| &table.kind) {
        Some(TableKind::Materialized { query, .. }) => Some(query),
        _ => object.view().map(|view| &view.query),
    }
}

pub fn assignments(pairs: &[(String, String)]) -> Option<Vec<String>> {
    (!pairs.is_empty()).then(|| pairs.iter().map(|(name, value)| format!("{name}={value}")).collect())
}
