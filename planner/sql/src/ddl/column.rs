//! Adding, changing and dropping columns.

use std::sync::Arc;

use damson_catalog::{
    Column, ColumnDefault, Dependency, DependencyKind, Object, Policy, Reference, Referent, Sql,
    quote_literal,
};
use damson_expr::{CastKind, Expr, ExprKind, Volatility, eval, resolve};
use damson_types::ids::{AttributeId, Oid};
use damson_types::{Error, Result, SqlState, Type, Value};

use super::table::check_new_column;
use super::{Editor, table_of};
use crate::bind::{Clause, Scope, assign, fail, places};
use crate::parse::syntax::{ColumnChange, ColumnDefinition, DefaultSyntax, Expression, SequenceOption};

/// `ALTER COLUMN ... TYPE`.
pub struct Retype<'s> {
    pub name: &'s str,
    pub ty: &'s Type,
    pub using: Option<&'s Expression>,
}

pub fn column_named<'o>(object: &'o Object, name: &str) -> Result<&'o Column> {
    Ok(&object.columns()[places(object, &[name.to_owned()])?[0]])
}

impl Editor<'_, '_> {
    /// Gives a new table's columns their defaults and `NOT NULL`.
    pub(super) fn finish_columns(&mut self, oid: Oid, definitions: &[&ColumnDefinition]) -> Result<()> {
        let mut object = Object::clone(&self.get(oid));
        for syntax in definitions {
            let place = places(&object, std::slice::from_ref(&syntax.name))?[0];
            let default = syntax
                .default
                .as_ref()
                .map(|default| self.column_default(&object, &syntax.name, default))
                .transpose()?;
            let column = &mut object.columns_mut()[place];
            column.not_null |= syntax.not_null;
            column.default = default.or(column.default.take());
        }
        self.put(object).map(drop)
    }

    /// Binds an expression on a table's columns, which the catalog will keep.
    pub(super) fn own_expression(
        &mut self,
        object: &Object,
        syntax: &Expression,
        place: &'static str,
    ) -> Result<(Expr, Sql)> {
        let scope = self.own_scope(object);
        self.kept_expression(scope, syntax, place, Ok)
    }

    /// `convert` gives it the type that its place needs.
    pub(super) fn kept_expression(
        &mut self,
        scope: Scope,
        syntax: &Expression,
        place: &'static str,
        convert: impl FnOnce(Expr) -> Result<Expr>,
    ) -> Result<(Expr, Sql)> {
        self.record(&syntax.range, true, |binder| {
            let mark = binder.literal_mark();
            let mut expr =
                convert(binder.in_level(scope, Clause::Bare(place), |binder| binder.expr(&syntax.tree))?)?;
            binder.fix_moments(mark, [&mut expr])?;
            Ok(expr)
        })
    }

    fn column_default(
        &mut self,
        object: &Object,
        name: &str,
        syntax: &DefaultSyntax,
    ) -> Result<ColumnDefault> {
        let (column, oid) = (column_named(object, name)?, self.context.supplier.oid());
        let convert = |value| assign(value, &column.ty, name);
        match syntax {
            DefaultSyntax::Expression(syntax) => {
                let bound = self.kept_expression(Scope::default(), syntax, "DEFAULT expressions", convert);
                let (_, sql) = bound.map_err(|error| match error.state {
                    SqlState::UNDEFINED_COLUMN => {
                        Error::unsupported("a column reference in a DEFAULT expression")
                    }
                    _ => error,
                })?;
                Ok(ColumnDefault::Expression { oid, sql })
            }
            DefaultSyntax::Generated(syntax) => {
                let scope = self.own_scope(object);
                let (value, sql) =
                    self.kept_expression(scope, syntax, "column generation expressions", convert)?;
                let generated = |other: &&Column| {
                    other.id == column.id || matches!(other.default, Some(ColumnDefault::Generated { .. }))
                };
                if object
                    .columns()
                    .iter()
                    .filter(generated)
                    .any(|other| sql.own_columns().contains(&other.id))
                {
                    return fail(
                        SqlState::INVALID_OBJECT_DEFINITION,
                        "a generated column cannot read a generated column",
                    );
                }
                self.require_immutable(&value, "a generation expression")?;
                Ok(ColumnDefault::Generated { oid, sql })
            }
            DefaultSyntax::Identity { always, options } => {
                if !column.ty.is_integer() {
                    return fail(
                        SqlState::INVALID_PARAMETER_VALUE,
                        "identity column type must be smallint, integer, or bigint",
                    );
                }
                Ok(ColumnDefault::Identity {
                    always: *always,
                    sequence: self.column_sequence(object, column, options)?.oid,
                })
            }
            DefaultSyntax::Serial => {
                let sequence = self.column_sequence(object, column, &[])?;
                let (before, literal) = ("nextval(", quote_literal(&self.catalog.qualified_name(&sequence)));
                let reference = Reference {
                    start: before.len(),
                    end: before.len() + literal.len(),
                    referent: Referent::Regclass(sequence.oid),
                };
                Ok(ColumnDefault::Expression {
                    oid,
                    sql: Sql {
                        references: vec![reference],
                        ..Sql::plain(format!("{before}{literal}::regclass)"))
                    },
                })
            }
        }
    }

    pub(super) fn require_immutable(&self, expr: &Expr, place: &str) -> Result<()> {
        let mutable = expr.walk().any(|part| match &part.kind {
            ExprKind::SessionCall(function) => function.volatility != Volatility::Immutable,
            _ => part.own_volatility() != Volatility::Immutable,
        });
        if mutable {
            fail(
                SqlState::INVALID_OBJECT_DEFINITION,
                format!("functions in {place} must be marked IMMUTABLE"),
            )
        } else {
            Ok(())
        }
    }

    /// A default of `from` as a partition of it has it.
    pub(super) fn inherited_default(
        &self,
        default: &ColumnDefault,
        from: &[Column],
        to: &[Column],
    ) -> ColumnDefault {
        let oid = self.context.supplier.oid();
        match default {
            ColumnDefault::Expression { sql, .. } => ColumnDefault::Expression { oid, sql: sql.clone() },
            ColumnDefault::Generated { sql, .. } => {
                ColumnDefault::Generated { oid, sql: sql.translated(from, to) }
            }
            identity => identity.clone(),
        }
    }

    fn set_default(
        &mut self,
        tree: &[Arc<Object>],
        name: &str,
        default: Option<ColumnDefault>,
    ) -> Result<()> {
        let root = self.get(tree[0].oid);
        for member in tree {
            let own = default.as_ref().map(|default| {
                self.inherited_default(default, root.columns(), self.get(member.oid).columns())
            });
            self.update_column(member.oid, name, |column| column.default = own)?;
        }
        Ok(())
    }

    /// With a default that is the same for all rows, no row is rewritten.
    pub(super) fn add_column(&mut self, tree: &[Arc<Object>], syntax: &ColumnDefinition) -> Result<()> {
        let (root, name) = (tree[0].oid, &syntax.name);
        for member in tree {
            let id = AttributeId(table_of(member).last_attribute.0 + 1);
            let column = Column {
                not_null: syntax.not_null,
                ..Column::new(id, name, syntax.ty.clone().unwrap_or(Type::Unknown))
            };
            check_new_column(member.columns(), &column)?;
            self.update_table(member.oid, |table| {
                table.last_attribute = id;
                table.columns.push(column);
            })?;
        }
        if let Some(default) = &syntax.default {
            let default = self.column_default(&self.get(root), name, default)?;
            self.set_default(tree, name, Some(default))?;
        }
        let column = column_named(&self.get(root), name)?.clone();
        let value = self.default_value(&column)?;
        let per_row = matches!(column.default, Some(ColumnDefault::Generated { .. }))
            || value.walk().any(|part| {
                matches!(part.kind, ExprKind::SessionCall(_)) || part.own_volatility() == Volatility::Volatile
            });
        let missing = if per_row { Value::Null } else { eval::constant(&value, self.context.settings, &[])? };
        for old in tree {
            if per_row {
                self.rewrite(old, |_, values| {
                    values[values.len() - 1] = value.clone();
                    Ok(())
                })?;
            } else if !missing.is_null() {
                self.update_column(old.oid, name, |column| column.missing = missing.clone())?;
            } else if column.not_null {
                self.verify(old, null_values(old, name), |_, _| Ok(Expr::boolean(true)))?;
            }
        }
        syntax.constraints.iter().try_for_each(|constraint| self.add_constraint(root, constraint, false))
    }

    pub(super) fn drop_column(&mut self, tree: &[Arc<Object>], name: &str, cascade: bool) -> Result<()> {
        for member in tree {
            let member = self.get(member.oid);
            let id = column_named(&member, name)?.id;
            refuse_partition_key(&member, id, "drop")?;
            for reader in generated_from(&member, id) {
                if !cascade {
                    return fail(
                        SqlState::DEPENDENT_OBJECTS_STILL_EXIST,
                        format!("cannot drop column {name} because column {reader} depends on it"),
                    );
                }
                self.drop_column(std::slice::from_ref(&member), reader, true)?;
            }
            self.update_column(member.oid, name, |column| column.default = None)?;
            self.drop_dependents(&member, id, cascade)?;
            let was_key = matches!(&table_of(&member).policy, Policy::Hashed(key) if key.contains(&id));
            self.update_table(member.oid, |table| {
                table.columns.retain(|column| column.id != id);
                table.constraints.retain(|constraint| !constraint.columns().contains(&id));
                table.policy = if was_key { Policy::Random } else { table.policy.clone() };
            })?;
            if was_key && table_of(&member).partition.is_none() {
                self.notice("dropping a column of the distribution key makes the table randomly distributed");
            }
        }
        Ok(())
    }

    pub(super) fn alter_column(
        &mut self,
        tree: &[Arc<Object>],
        name: &str,
        change: &ColumnChange,
    ) -> Result<()> {
        let (root, column) = (&tree[0], column_named(&tree[0], name)?);
        let wrong_state = |problem: &str| {
            fail(
                SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("column \"{name}\" of relation \"{}\" {problem}", root.name),
            )
        };
        match (change, &column.default) {
            (ColumnChange::NotNull(not_null), _) => {
                tree.iter().try_for_each(|member| self.set_not_null(member.oid, name, *not_null))
            }
            (ColumnChange::Default(Some(DefaultSyntax::Identity { .. })), Some(_)) => {
                wrong_state("already has a default value")
            }
            (ColumnChange::Default(Some(DefaultSyntax::Identity { .. })), _) if !column.not_null => {
                wrong_state("must be declared NOT NULL before identity can be added")
            }
            (
                ColumnChange::Default(_),
                Some(ColumnDefault::Identity { .. } | ColumnDefault::Generated { .. }),
            ) => fail(
                SqlState::SYNTAX_ERROR,
                format!("column \"{name}\" of relation \"{}\" is an identity or generated column", root.name),
            ),
            (ColumnChange::Default(syntax), _) => {
                let default =
                    syntax.as_ref().map(|syntax| self.column_default(root, name, syntax)).transpose()?;
                self.set_default(tree, name, default)
            }
            (ColumnChange::DropExpression { .. }, Some(ColumnDefault::Generated { .. })) => {
                self.set_default(tree, name, None)
            }
            (ColumnChange::DropExpression { if_exists: true }, _) => Ok(()),
            (ColumnChange::DropExpression { .. }, _) => wrong_state("is not a stored generated column"),
            (ColumnChange::DropIdentity { .. }, Some(ColumnDefault::Identity { sequence, .. })) => {
                self.set_default(tree, name, None)?;
                self.drop_all(&[*sequence], false)
            }
            (
                ColumnChange::Identity { always: choice, options },
                Some(ColumnDefault::Identity { always, sequence }),
            ) => {
                self.set_default(
                    tree,
                    name,
                    Some(ColumnDefault::Identity { always: choice.unwrap_or(*always), sequence: *sequence }),
                )?;
                self.change_sequence(&self.get(*sequence), options)
            }
            (ColumnChange::DropIdentity { if_exists: true }, _) => Ok(()),
            (ColumnChange::DropIdentity { .. } | ColumnChange::Identity { .. }, _) => {
                wrong_state("is not an identity column")
            }
        }
    }

    pub(super) fn set_not_null(&mut self, oid: Oid, name: &str, not_null: bool) -> Result<()> {
        let object = self.get(oid);
        let place = places(&object, &[name.to_owned()])?[0];
        let column = &object.columns()[place];
        if column.not_null == not_null {
            return Ok(());
        }
        if not_null {
            self.verify(&object, null_values(&object, name), |_, row| Ok(row[place].clone().null_test()))?;
        } else {
            let primary =
                self.catalog.indexes(oid).filter_map(|index| index.index()).find(|index| index.is_primary());
            if primary.and_then(|index| index.key_columns()).is_some_and(|key| key.contains(&column.id)) {
                return fail(
                    SqlState::INVALID_TABLE_DEFINITION,
                    format!("column \"{name}\" is in a primary key"),
                );
            }
            if self
                .catalog
                .ancestors(oid)
                .take(1)
                .any(|parent| column_named(parent, name).is_ok_and(|column| column.not_null))
            {
                return fail(
                    SqlState::INVALID_TABLE_DEFINITION,
                    format!("column \"{name}\" is marked NOT NULL in parent table"),
                );
            }
            if let Some(ColumnDefault::Identity { .. }) = column.default {
                return fail(SqlState::SYNTAX_ERROR, format!("column \"{name}\" is an identity column"));
            }
        }
        self.update_column(oid, name, |column| column.not_null = not_null).map(drop)
    }

    /// Changes the types of some columns with at most one rewrite. Each `USING` reads the old row.
    pub(super) fn retype(&mut self, old: &Arc<Object>, changes: &[Retype]) -> Result<()> {
        let mut rewritten = vec![];
        for change @ Retype { name, ty, using } in changes {
            let place = places(old, &[name.to_string()])?[0];
            let column = &old.columns()[place];
            self.check_retype(old, column, ty)?;
            if using.is_none() && !resolve::can_cast(&column.ty, ty, CastKind::Assignment) {
                let message = format!("column \"{name}\" cannot be cast automatically to type {}", ty.name());
                return Err(Error::new(SqlState::DATATYPE_MISMATCH, message)
                    .hint(format!("You might need to specify \"USING {name}::{ty}\".")));
            }
            let alike = using.is_none() && stores_alike(&column.ty, ty);
            let new = self.update_column(old.oid, name, |column| {
                column.ty = Type::clone(ty);
                column.missing = if alike { column.missing.clone() } else { Value::Null };
            })?;
            if let Some(ColumnDefault::Identity { sequence, .. }) = column.default {
                self.change_sequence(&self.get(sequence), &[SequenceOption::Type(Type::clone(ty))])?;
            }
            self.default_value(&new.columns()[place])?;
            rewritten.extend((!alike).then_some((place, change)));
        }
        if rewritten.is_empty() {
            return Ok(());
        }
        self.rewrite(old, |binder, values| {
            for (place, Retype { name, ty, using }) in &rewritten {
                let value =
                    using.map_or_else(|| Ok(values[*place].clone()), |using| binder.expr(&using.tree))?;
                values[*place] = assign(value, ty, name)?;
            }
            Ok(())
        })?;
        let changed = |id: &AttributeId| rewritten.iter().any(|(place, _)| old.columns()[*place].id == *id);
        let mut reading = table_of(old)
            .constraints
            .iter()
            .filter(|constraint| constraint.validated && constraint.columns().iter().any(changed));
        reading.try_for_each(|constraint| self.verify_constraint(&self.get(old.oid), constraint))
    }

    fn check_retype(&self, object: &Object, column: &Column, ty: &Type) -> Result<()> {
        refuse_partition_key(object, column.id, "alter")?;
        check_new_column(&[], &Column { ty: ty.clone(), ..column.clone() })?;
        let needs = |dependent: &Object, kind| {
            dependent.requirements().contains(&Dependency {
                object: object.oid,
                column: Some(column.id),
                kind,
            })
        };
        let is_view = |dependent: &Object| dependent.noun().ends_with("view");
        if generated_from(object, column.id).next().is_some()
            || self
                .catalog
                .dependents(object.oid)
                .any(|dependent| is_view(dependent) && needs(dependent, DependencyKind::Normal))
        {
            return fail(
                SqlState::FEATURE_NOT_SUPPORTED,
                "cannot alter type of a column used by a view or a generated column",
            );
        }
        let in_key = matches!(&table_of(object).policy, Policy::Hashed(key) if key.contains(&column.id))
            || self.catalog.indexes(object.oid).any(|index| needs(index, DependencyKind::Automatic));
        if in_key && !ty.is_ordered() {
            return fail(
                SqlState::UNDEFINED_OBJECT,
                format!("a column of type {} cannot be in a key", ty.name()),
            );
        }
        Ok(())
    }
}

/// Whether every stored value of one type is the same value of the other.
fn stores_alike(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Type::Varchar(_) | Type::Text, Type::Varchar(None) | Type::Text) => true,
        (Type::Varchar(Some(from)), Type::Varchar(Some(to))) => from <= to,
        _ => from == to,
    }
}

/// The names of the generated columns that read a column.
fn generated_from(object: &Object, id: AttributeId) -> impl Iterator<Item = &str> {
    let reads = move |column: &&Column| matches!(&column.default, Some(ColumnDefault::Generated { sql, .. }) if sql.own_columns().contains(&id));
    object.columns().iter().filter(reads).map(|column| column.name.as_str())
}

fn refuse_partition_key(object: &Object, id: AttributeId, verb: &str) -> Result<()> {
    if table_of(object).partitioning.as_ref().is_some_and(|partitioning| partitioning.keys.contains(&id)) {
        return fail(
            SqlState::INVALID_TABLE_DEFINITION,
            format!("cannot {verb} a column of the partition key of relation \"{}\"", object.name),
        );
    }
    Ok(())
}

fn null_values(object: &Object, column: &str) -> Error {
    Error::new(
        SqlState::NOT_NULL_VIOLATION,
        format!("column \"{column}\" of relation \"{}\" contains null values", object.name),
    )
}
