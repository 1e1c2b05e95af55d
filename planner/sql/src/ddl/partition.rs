//! Partitions: their bounds, and creating, attaching and detaching them.

use std::cmp::Ordering;
use std::sync::Arc;

use damson_catalog::{
    Bound, Catalog, Column, ColumnDefault, Definition, Object, Partition, Partitioning, Policy, RangeDatum,
    Strategy, Table, compare_keys,
};
use damson_expr::{Expr, ExprKind, eval};
use damson_types::ids::{AttributeId, Oid};
use damson_types::{Error, Result, SqlState, Type, Value, key};
use sqlparser::ast;

use super::table::{configure, key_columns, policy, translated_policy};
use super::{Editor, table_of};
use crate::LockMode;
use crate::bind::{Clause, Scope, assign, fail};
use crate::parse::syntax::{BoundSyntax, Name, PartitionLevel, Storage};

/// Whether a row of `table`, which has the partition's column names, belongs in the partition.
pub fn belongs(catalog: &Catalog, partition: &Object, table: &Object, row: &[Expr]) -> Result<Expr> {
    let value = |column: &Column| {
        table.columns().iter().position(|other| other.name == column.name).map(|place| row[place].clone())
    };
    let row: Vec<Expr> = partition.columns().iter().filter_map(value).collect();
    Ok(damson_plan::partition::constraint(catalog, partition, &row)?.unwrap_or(Expr::boolean(true)))
}

pub fn replicated() -> Error {
    Error::new(SqlState::INVALID_TABLE_DEFINITION, "a replicated table cannot be partitioned")
}

pub fn partitioning(object: &Object) -> Result<&Partitioning> {
    let unpartitioned =
        || Error::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{}\" is not partitioned", object.name));
    object.table().and_then(|table| table.partitioning.as_ref()).ok_or_else(unpartitioned)
}

pub fn bound_of(partition: &Object) -> &Bound {
    &table_of(partition).partition.as_ref().expect("the table was checked to be a partition").bound
}

pub fn key_types(parent: &Object) -> Result<Vec<Type>> {
    partitioning(parent).map(|_| table_of(parent).partition_key_types())
}

/// Orders a list's values, NULL last.
pub fn compare_listed(left: &Value, right: &Value, ty: &Type) -> Ordering {
    if left.is_null() || right.is_null() {
        left.is_null().cmp(&right.is_null())
    } else {
        key::compare(left, right, ty)
    }
}

impl Editor<'_, '_> {
    pub(super) fn set_partitioning(&mut self, oid: Oid, level: &PartitionLevel) -> Result<()> {
        let object = self.get(oid);
        let keys = key_columns(table_of(&object), &level.keys, "the partition key")?;
        if table_of(&object).policy == Policy::Replicated {
            return Err(replicated());
        }
        if level.strategy == Strategy::List && keys.len() > 1 {
            return fail(
                SqlState::INVALID_OBJECT_DEFINITION,
                "cannot use \"list\" partition strategy with more than one column",
            );
        }
        let partitioning = Partitioning { strategy: level.strategy, keys, template: level.below.clone() };
        let object = self.update_table(oid, |table| table.partitioning = Some(partitioning))?;
        for index in self.catalog.indexes(oid).map(|index| index.oid).collect::<Vec<_>>() {
            self.update(index, |object| {
                object.index_mut().into_iter().for_each(|index| index.storage = None)
            })?;
        }
        self.check_unique_indexes(&object)
    }

    pub(super) fn bound_expression(&mut self, syntax: &ast::Expr) -> Result<Expr> {
        self.in_level(Scope::default(), Clause::Bare("partition bounds"), |binder| binder.expr(syntax))
    }

    pub(super) fn evaluate(&self, expr: Expr, ty: &Type) -> Result<Value> {
        let expr = assign(expr, ty, "partition key")?;
        if expr.walk().any(|part| matches!(part.kind, ExprKind::SessionCall(_) | ExprKind::Parameter(_))) {
            return Err(Error::unsupported("a parameter or a call of this function in a partition bound"));
        }
        eval::constant(&expr, self.context.settings, &[])
    }

    pub(super) fn bound_value(&mut self, syntax: &ast::Expr, ty: &Type) -> Result<Value> {
        let expr = self.bound_expression(syntax)?;
        self.evaluate(expr, ty)
    }

    pub(super) fn range_key(&mut self, syntax: &[ast::Expr], types: &[Type]) -> Result<Vec<RangeDatum>> {
        if syntax.len() != types.len() {
            return fail(
                SqlState::INVALID_TABLE_DEFINITION,
                "a range's bound must specify exactly one value per partitioning column",
            );
        }
        let datum = |(syntax, ty): (&ast::Expr, &Type)| match syntax {
            ast::Expr::Identifier(word) if word.value == "minvalue" => Ok(RangeDatum::Min),
            ast::Expr::Identifier(word) if word.value == "maxvalue" => Ok(RangeDatum::Max),
            _ => match self.bound_value(syntax, ty)? {
                Value::Null => {
                    fail(SqlState::INVALID_OBJECT_DEFINITION, "cannot specify NULL in range bound")
                }
                value => Ok(RangeDatum::Value(value)),
            },
        };
        let key: Vec<RangeDatum> = syntax.iter().zip(types).map(datum).collect::<Result<_>>()?;
        if key.windows(2).any(|pair| !matches!(pair[0], RangeDatum::Value(_)) && pair[0] != pair[1]) {
            return fail(
                SqlState::DATATYPE_MISMATCH,
                "every bound following MINVALUE or MAXVALUE must be the same",
            );
        }
        Ok(key)
    }

    pub(super) fn list_values(&mut self, syntax: &[ast::Expr], ty: &Type) -> Result<Vec<Value>> {
        let mut seen = foldhash::HashSet::default();
        let values: Vec<Value> =
            syntax.iter().map(|value| self.bound_value(value, ty)).collect::<Result<_>>()?;
        Ok(values.into_iter().filter(|value| seen.insert(value.clone())).collect())
    }

    fn bound(&mut self, parent: &Object, syntax: &BoundSyntax) -> Result<Bound> {
        let types = key_types(parent)?;
        Ok(match (syntax, partitioning(parent)?.strategy) {
            (BoundSyntax::Range { from, to }, Strategy::Range) => {
                Bound::Range { from: self.range_key(from, &types)?, to: self.range_key(to, &types)? }
            }
            (BoundSyntax::List(values), Strategy::List) => Bound::List(self.list_values(values, &types[0])?),
            (&BoundSyntax::Hash { modulus, remainder }, Strategy::Hash) if remainder < modulus => {
                Bound::Hash { modulus, remainder }
            }
            (BoundSyntax::Default, Strategy::Range | Strategy::List) => Bound::Default,
            _ => return Err(unsuitable_bound(parent)),
        })
    }

    pub(super) fn create_partition_of(
        &mut self,
        schema: &Object,
        name: &str,
        parent: &Name,
        bound: &BoundSyntax,
        storage: &Storage,
    ) -> Result<Arc<Object>> {
        let parent = self.owned_table(parent)?;
        self.lock_with_ancestors(&parent, LockMode::AccessExclusive);
        if let Some(distribution) = &storage.distribution
            && policy(table_of(&parent), distribution)? != table_of(&parent).policy
        {
            return fail(
                SqlState::INVALID_TABLE_DEFINITION,
                "a partition must be distributed as its parent is",
            );
        }
        let partition = Partition { parent: parent.oid, bound: self.bound(&parent, bound)?, name: None };
        let object = self.create_partition(schema, name, partition, storage)?;
        self.check_partitions(&parent)?;
        Ok(object)
    }

    /// Follow it with `check_partitions`.
    pub(super) fn create_partition(
        &mut self,
        schema: &Object,
        name: &str,
        partition: Partition,
        storage: &Storage,
    ) -> Result<Arc<Object>> {
        let parent = self.get(partition.parent);
        require_same_persistence(&parent, schema)?;
        let fresh = |(column, id): (&Column, u16)| Column {
            not_null: column.not_null,
            ..Column::new(AttributeId(id), &column.name, column.ty.clone())
        };
        let mut columns: Vec<Column> = parent.columns().iter().zip(1..).map(fresh).collect();
        for (place, source) in parent.columns().iter().enumerate() {
            columns[place].default = source
                .default
                .as_ref()
                .map(|default| self.inherited_default(default, parent.columns(), &columns));
        }
        let mut table = Table::new(
            columns,
            self.context.supplier.storage(),
            Policy::Random,
            table_of(&parent).map_version,
        );
        (table.policy, table.partition) = (translated_policy(table_of(&parent), &table), Some(partition));
        table.options = table_of(&parent).options.clone();
        configure(&mut table, storage, schema.temporary)?;
        let object = self.put(self.new_object(name, schema, Definition::Table(table)))?;
        self.inherit(&parent, object.oid)?;
        Ok(self.get(object.oid))
    }

    /// Gives a partition its parent's constraints and indexes.
    fn inherit(&mut self, parent: &Object, partition: Oid) -> Result<()> {
        for constraint in &table_of(parent).constraints {
            self.tree(partition)
                .iter()
                .try_for_each(|member| self.inherit_constraint(member.oid, parent, constraint))?;
        }
        self.catalog
            .indexes(parent.oid)
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .try_for_each(|index| self.inherit_index(index, partition))
    }

    /// No key may fit two partitions, and no row of the default partition may now belong elsewhere.
    pub(super) fn check_partitions(&mut self, parent: &Object) -> Result<()> {
        let partitions: Vec<&Arc<Object>> = self.catalog.partitions(parent.oid).collect();
        if let Some((one, other)) = overlap(&partitions, &key_types(parent)?)? {
            let (newer, older) = if one.oid > other.oid { (one, other) } else { (other, one) };
            return fail(
                SqlState::INVALID_OBJECT_DEFINITION,
                format!("partition \"{}\" would overlap partition \"{}\"", newer.name, older.name),
            );
        }
        let default =
            partitions.into_iter().find(|partition| *bound_of(partition) == Bound::Default).cloned();
        default.map_or(Ok(()), |default| self.verify_default(parent, &default))
    }

    /// Rows that were in the default partition already can only fit the partitions that are new.
    fn verify_default(&mut self, parent: &Object, default: &Arc<Object>) -> Result<()> {
        self.lock_tree(default, LockMode::AccessExclusive);
        if self.context.catalog.get(default.oid) != Some(default) {
            return self.verify_bound(default);
        }
        let changed: foldhash::HashSet<Oid> = self.ddl.changes.iter().map(|change| change.oid).collect();
        let new: Vec<Arc<Object>> = self
            .catalog
            .partitions(parent.oid)
            .filter(|partition| changed.contains(&partition.oid))
            .cloned()
            .collect();
        self.refuse_rows(default, |catalog, table, row| {
            new.iter()
                .map(|partition| belongs(catalog, partition, table, row))
                .collect::<Result<Vec<_>>>()
                .map(Expr::any)
        })
    }

    fn verify_bound(&mut self, partition: &Object) -> Result<()> {
        self.refuse_rows(partition, |catalog, table, row| {
            Ok(belongs(catalog, partition, table, row)?.negated())
        })
    }

    /// Makes the statement fail if the partition, or a table within it, has a row that is `misplaced`.
    fn refuse_rows(
        &mut self,
        partition: &Object,
        misplaced: impl Fn(&Catalog, &Object, &[Expr]) -> Result<Expr>,
    ) -> Result<()> {
        for member in self.tree(partition.oid) {
            let error = Error::new(
                SqlState::CHECK_VIOLATION,
                format!("partition constraint of relation \"{}\" is violated by some row", member.name),
            );
            self.verify(&member, error, |binder, row| misplaced(&binder.catalog, &member, row))?;
        }
        Ok(())
    }

    pub(super) fn attach_named(&mut self, parent: &Object, name: &Name, bound: &BoundSyntax) -> Result<()> {
        let (table, bound) = (self.owned_table(name)?, self.bound(parent, bound)?);
        self.attach(&table, Partition { parent: parent.oid, bound, name: None })
    }

    /// A table that is distributed otherwise than its new parent is rewritten.
    pub(super) fn attach(&mut self, object: &Object, partition: Partition) -> Result<()> {
        let parent = self.get(partition.parent);
        self.lock_tree(object, LockMode::AccessExclusive);
        if table_of(object).partition.is_some() {
            return fail(SqlState::WRONG_OBJECT_TYPE, format!("\"{}\" is already a partition", object.name));
        }
        if object.oid == parent.oid
            || self.catalog.ancestors(parent.oid).any(|ancestor| ancestor.oid == object.oid)
        {
            return fail(SqlState::DUPLICATE_TABLE, "circular inheritance not allowed");
        }
        require_same_persistence(&parent, object)?;
        check_columns(&parent, object)?;
        self.place_like(object.oid, table_of(&parent), false)?;
        for column in parent.columns().iter().filter(|column| column.not_null) {
            self.tree(object.oid)
                .iter()
                .try_for_each(|member| self.set_not_null(member.oid, &column.name, true))?;
        }
        self.inherit(&parent, object.oid)?;
        let attached = self.update_table(object.oid, |table| table.partition = Some(partition))?;
        self.check_partitions(&parent)?;
        if *bound_of(&attached) == Bound::Default { Ok(()) } else { self.verify_bound(&attached) }
    }

    pub(super) fn detach_named(&mut self, parent: &Object, name: &Name) -> Result<()> {
        let object = self.relation(name)?;
        partitioning(parent)?;
        if object
            .table()
            .and_then(|table| table.partition.as_ref())
            .is_none_or(|partition| partition.parent != parent.oid)
        {
            return fail(
                SqlState::UNDEFINED_TABLE,
                format!("relation \"{}\" is not a partition of relation \"{}\"", object.name, parent.name),
            );
        }
        self.detach(object.oid)
    }

    pub(super) fn detach(&mut self, oid: Oid) -> Result<()> {
        self.catalog
            .indexes(oid)
            .map(|index| index.oid)
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|index| self.set_index_parent(index, None))?;
        let own_sequences: Vec<Oid> = self.owned_sequences(oid).iter().map(|sequence| sequence.oid).collect();
        let free = |table: &mut Table| {
            table.partition = None;
            for column in &mut table.columns {
                column.default.take_if(|default| matches!(default, ColumnDefault::Identity { sequence, .. } if !own_sequences.contains(sequence)));
            }
        };
        self.update_table(oid, free).map(drop)
    }
}

pub fn unsuitable_bound(parent: &Object) -> Error {
    Error::new(
        SqlState::INVALID_TABLE_DEFINITION,
        format!("invalid bound specification for a partition of \"{}\"", parent.name),
    )
}

fn require_same_persistence(parent: &Object, other: &Object) -> Result<()> {
    if parent.temporary == other.temporary {
        Ok(())
    } else {
        fail(SqlState::WRONG_OBJECT_TYPE, "a partition must be temporary if and only if its parent is")
    }
}

fn check_columns(parent: &Object, table: &Object) -> Result<()> {
    let lacking = |one: &Object, other: &Object| {
        let differs = |column: &&Column| {
            table_of(other).column_named(&column.name).is_none_or(|same| same.ty != column.ty)
        };
        one.columns().iter().find(differs).map(|column| column.name.clone())
    };
    match lacking(parent, table).or_else(|| lacking(table, parent)) {
        Some(name) => fail(
            SqlState::DATATYPE_MISMATCH,
            format!("tables \"{}\" and \"{}\" differ in column \"{name}\"", table.name, parent.name),
        ),
        None => Ok(()),
    }
}

/// Two partitions that one key would fit.
fn overlap<'p>(partitions: &[&'p Arc<Object>], types: &[Type]) -> Result<Option<(&'p Object, &'p Object)>> {
    let (mut ranges, mut values, mut hashes, mut defaults) = (vec![], vec![], vec![], vec![]);
    for partition in partitions.iter().map(|partition| &***partition) {
        match bound_of(partition) {
            Bound::Range { from, to } if compare_keys(from, to, types).is_ge() => {
                return fail(
                    SqlState::INVALID_OBJECT_DEFINITION,
                    format!("empty range bound specified for partition \"{}\"", partition.name),
                );
            }
            Bound::Range { from, to } => ranges.push((from, to, partition)),
            Bound::List(listed) => values.extend(listed.iter().map(|value| (value, partition))),
            Bound::Hash { modulus, remainder } => hashes.push((*modulus, *remainder, partition)),
            Bound::Default => defaults.push(partition),
        }
    }
    ranges.sort_by(|left, right| compare_keys(left.0, right.0, types));
    values.sort_by(|left, right| compare_listed(left.0, right.0, &types[0]));
    hashes.sort_by_key(|(modulus, ..)| *modulus);
    if hashes.windows(2).any(|pair| pair[1].0 % pair[0].0 != 0) {
        return fail(
            SqlState::INVALID_OBJECT_DEFINITION,
            "every hash partition modulus must be a factor of the next larger modulus",
        );
    }
    let in_ranges = ranges
        .windows(2)
        .find(|pair| compare_keys(pair[0].1, pair[1].0, types).is_gt())
        .map(|pair| (pair[0].2, pair[1].2));
    let in_lists = values.windows(2).find(|pair| {
        pair[0].1.oid != pair[1].1.oid && compare_listed(pair[0].0, pair[1].0, &types[0]).is_eq()
    });
    let (mut moduli, mut taken) = (vec![], foldhash::HashMap::default());
    let in_hashes = hashes.into_iter().find_map(|(modulus, remainder, partition)| {
        moduli.extend(Some(modulus).filter(|_| moduli.last() != Some(&modulus)));
        let other = moduli.iter().find_map(|smaller| taken.get(&(*smaller, remainder % smaller)).copied());
        taken.insert((modulus, remainder), partition);
        Some((partition, other?))
    });
    let in_defaults = defaults.get(1).map(|second| (defaults[0], *second));
    Ok(in_ranges.or(in_lists.map(|pair| (pair[0].1, pair[1].1))).or(in_hashes).or(in_defaults))
}
