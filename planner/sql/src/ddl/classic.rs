//! Greenplum's classic partition syntax, on the same partitions as PostgreSQL's.

use std::sync::Arc;

use damson_catalog::{Bound, Object, Partition, RangeDatum, Strategy, compare_keys, quote_identifier};
use damson_expr::{CastKind, Expr, resolve};
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState, Type, Value};
use sqlparser::ast;

use super::naming::unused_name;
use super::partition::{belongs, bound_of, compare_listed, key_types, partitioning, unsuitable_bound};
use super::{Editor, table_of};
use crate::bind::fail;
use crate::parse::syntax::{
    ClassicBound, ClassicPartition, Edge, Name, PartitionAction, PartitionLevel, Selector, Storage,
};
use crate::parse::{self, Deep};

/// How many tables one statement may create.
const MAX_NEW_PARTITIONS: usize = 32_767;

type Key = Vec<RangeDatum>;

fn classic_name(partition: &Object) -> Option<&str> {
    table_of(partition).partition.as_ref()?.name.as_deref()
}

/// The levels under a table's own partitions.
fn levels_below(parent: &Object) -> Result<Deep<Vec<PartitionLevel>>> {
    parse::template(partitioning(parent)?.template.as_deref().unwrap_or_default())
}

fn too_many() -> Error {
    Error::new(
        SqlState::PROGRAM_LIMIT_EXCEEDED,
        format!("a statement may create at most {MAX_NEW_PARTITIONS} partitions"),
    )
}

impl Editor<'_, '_> {
    /// Creates the listed partitions of a table. `below` are the levels under them.
    pub(super) fn create_classic(
        &mut self,
        parent: Oid,
        list: &[ClassicPartition],
        below: &[PartitionLevel],
    ) -> Result<()> {
        let parent = self.get(parent);
        // Greenplum numbers the partitions that have no name, and counts the default partition first.
        let mut number = self.catalog.partitions(parent.oid).count()
            + list.iter().filter(|syntax| matches!(syntax.bound, ClassicBound::Default)).count();
        for (place, syntax) in list.iter().enumerate() {
            let bounds = self.classic_bounds(&parent, list, place)?;
            let stepped = matches!(syntax.bound, ClassicBound::Range { every: Some(_), .. });
            for (step, bound) in bounds.into_iter().enumerate() {
                number += usize::from(bound != Bound::Default);
                let name = syntax
                    .name
                    .as_ref()
                    .map(|name| if stepped { format!("{name}_{}", step + 1) } else { name.clone() });
                let table = syntax
                    .options
                    .iter()
                    .find(|(option, _)| option == "tablename" && !stepped)
                    .map(|(_, table)| table.clone());
                let table = table.map_or_else(|| self.child_name(&parent, name.as_deref(), number), Ok)?;
                let storage = Storage { options: syntax.options.clone(), ..Storage::default() };
                let child = self.create_child(
                    &parent,
                    &table,
                    Partition { parent: parent.oid, bound, name },
                    &storage,
                )?;
                self.create_below(child.oid, &syntax.subpartitions, below)?;
            }
        }
        self.check_partitions(&parent)
    }

    /// Unlike PostgreSQL's partitions, these have their parent's owner and grants.
    fn create_child(
        &mut self,
        parent: &Object,
        name: &str,
        partition: Partition,
        storage: &Storage,
    ) -> Result<Arc<Object>> {
        self.created += 1;
        if self.created > MAX_NEW_PARTITIONS {
            return Err(too_many());
        }
        let child = self.create_partition(&self.get(parent.parent), name, partition, storage)?;
        if (child.owner, &child.grants) == (parent.owner, &parent.grants) {
            return Ok(child);
        }
        self.update(child.oid, |child| (child.owner, child.grants) = (parent.owner, parent.grants.clone()))
    }

    fn create_below(&mut self, child: Oid, own: &[ClassicPartition], below: &[PartitionLevel]) -> Result<()> {
        match below.split_first() {
            None if own.is_empty() => Ok(()),
            None => fail(
                SqlState::INVALID_TABLE_DEFINITION,
                "subpartitions are listed, but there is no SUBPARTITION BY clause for them",
            ),
            Some((level, _)) if own.is_empty() && level.template.is_empty() => fail(
                SqlState::INVALID_TABLE_DEFINITION,
                "a partition needs subpartitions, or a SUBPARTITION TEMPLATE",
            ),
            Some((level, lower)) => {
                self.set_partitioning(child, level)?;
                self.create_classic(child, if own.is_empty() { &level.template } else { own }, lower)
            }
        }
    }

    /// `parent_1_prt_name`, where 1 is the level.
    fn child_name(&self, parent: &Object, name: Option<&str>, number: usize) -> Result<String> {
        let level = self.catalog.ancestors(parent.oid).count() + 1;
        let candidate =
            |label: &str| unused_name(&parent.name, "", &format!("{level}_prt_{label}"), |_| false);
        let free = |name: &String| self.catalog.relation(parent.parent, name).is_none();
        match name {
            Some(name) if self.catalog.relation(parent.parent, &candidate(name)).is_some() => fail(
                SqlState::DUPLICATE_OBJECT,
                format!("partition \"{name}\" of \"{}\" already exists", parent.name),
            ),
            Some(name) => Ok(candidate(name)),
            None => Ok((number..)
                .map(|number| candidate(&number.to_string()))
                .find(free)
                .expect("there are more names than tables")),
        }
    }

    /// A range that lacks a start begins where the one before it ends, and one that lacks an end runs to the next.
    fn classic_bounds(
        &mut self,
        parent: &Object,
        list: &[ClassicPartition],
        place: usize,
    ) -> Result<Vec<Bound>> {
        let types = key_types(parent)?;
        let (start, end, every) = match (&list[place].bound, partitioning(parent)?.strategy) {
            (ClassicBound::Default, Strategy::Range | Strategy::List) => return Ok(vec![Bound::Default]),
            (ClassicBound::List(values), Strategy::List) => {
                return Ok(vec![Bound::List(self.list_values(values, &types[0])?)]);
            }
            (ClassicBound::Range { start, end, every }, Strategy::Range) => {
                (start.as_ref(), end.as_ref(), every)
            }
            _ => return Err(unsuitable_bound(parent)),
        };
        let edges = |place: usize| {
            if let Some(ClassicBound::Range { start, end, .. }) = list.get(place).map(|other| &other.bound) {
                (start.as_ref(), end.as_ref())
            } else {
                (None, None)
            }
        };
        let from = match (start, edges(place.wrapping_sub(1)).1) {
            (Some(start), _) => self.edge(start, true, &types)?,
            (None, Some(end)) => self.edge(end, false, &types)?,
            (None, None) => vec![RangeDatum::Min; types.len()],
        };
        let to = match (end, edges(place + 1).0) {
            (Some(end), _) => self.edge(end, false, &types)?,
            (None, Some(start)) => self.edge(start, true, &types)?,
            (None, None) => vec![RangeDatum::Max; types.len()],
        };
        match every {
            Some(every) => self.steps(from, to, every, &types),
            None => Ok(vec![Bound::Range { from, to }]),
        }
    }

    /// The first key after the edge, where a range includes its start and excludes its end.
    fn edge(&mut self, edge: &Edge, is_start: bool, types: &[Type]) -> Result<Key> {
        let mut key = self.range_key(&edge.values, types)?;
        if edge.inclusive == is_start {
            return Ok(key);
        }
        let counted = matches!(
            types,
            [Type::Int2
                | Type::Int4
                | Type::Int8
                | Type::Date
                | Type::Time(_)
                | Type::Timestamp(_)
                | Type::TimestampTz(_)]
        );
        let largest = match types[0] {
            Type::Int2 => i16::MAX.into(),
            Type::Int4 | Type::Date => i32::MAX.into(),
            _ => i64::MAX,
        };
        key[0] = match key[0] {
            RangeDatum::Value(Value::Int(value)) if counted && value < largest => {
                RangeDatum::Value(Value::Int(value + 1))
            }
            RangeDatum::Value(Value::Int(_)) if counted => RangeDatum::Max,
            _ => {
                return Err(Error::unsupported(format!(
                    "START EXCLUSIVE or END INCLUSIVE on a key of type {}",
                    types[0].name()
                )));
            }
        };
        Ok(key)
    }

    /// `EVERY`: each bound is the start plus a multiple of the step, so months keep their day.
    fn steps(&mut self, mut from: Key, to: Key, every: &ast::Expr, types: &[Type]) -> Result<Vec<Bound>> {
        let ([RangeDatum::Value(start)], [RangeDatum::Value(_)], [ty]) =
            (from.as_slice(), to.as_slice(), types)
        else {
            return fail(
                SqlState::INVALID_TABLE_DEFINITION,
                "EVERY needs a START and an END, and a key of one column",
            );
        };
        let (start, mut step) = (Expr::constant(start.clone(), ty.clone()), self.bound_expression(every)?);
        if step.ty == Type::Unknown {
            let timed = matches!(ty, Type::Date | Type::Time(_) | Type::Timestamp(_) | Type::TimestampTz(_));
            step =
                resolve::coerce(step, &if timed { Type::Interval } else { ty.bare() }, CastKind::Explicit)?;
        }
        let mut bounds = vec![];
        while compare_keys(&from, &to, types).is_lt() {
            if bounds.len() == MAX_NEW_PARTITIONS {
                return Err(too_many());
            }
            let offset = resolve::operator(
                "*",
                vec![step.clone(), Expr::constant(Value::Int(bounds.len() as i64 + 1), Type::Int4)],
            )?;
            let next = match self.evaluate(resolve::operator("+", vec![start.clone(), offset])?, ty) {
                Err(error) if error.state == SqlState::NUMERIC_VALUE_OUT_OF_RANGE => to.clone(),
                value => vec![RangeDatum::Value(value?)],
            };
            if next[0] == RangeDatum::Value(Value::Null) || compare_keys(&next, &from, types).is_le() {
                return fail(SqlState::INVALID_PARAMETER_VALUE, "EVERY must be a step that advances the key");
            }
            let end = if compare_keys(&next, &to, types).is_lt() { next } else { to.clone() };
            bounds.push(Bound::Range { from: std::mem::replace(&mut from, end.clone()), to: end });
        }
        Ok(if bounds.is_empty() { vec![Bound::Range { from, to }] } else { bounds })
    }

    fn select(&mut self, parent: &Object, selector: &Selector) -> Result<Arc<Object>> {
        let (types, mut partitions) =
            (key_types(parent)?, self.catalog.partitions(parent.oid).cloned().collect::<Vec<_>>());
        let default = partitions.iter().find(|partition| *bound_of(partition) == Bound::Default).cloned();
        let found = match selector {
            Selector::Default => default,
            Selector::Named(name) => {
                let labelled = |partition: &Object| {
                    partition.name == *name
                        || partition.name.strip_suffix(name).is_some_and(|rest| rest.ends_with("_prt_"))
                };
                partitions.into_iter().find(|partition| {
                    classic_name(partition).map_or_else(|| labelled(partition), |own| own == name)
                })
            }
            Selector::Rank(rank) => {
                let start = |partition: &Object| {
                    if let Bound::Range { from, .. } = bound_of(partition) { from.clone() } else { vec![] }
                };
                partitions.retain(|partition| matches!(bound_of(partition), Bound::Range { .. }));
                partitions.sort_by(|left, right| compare_keys(&start(left), &start(right), &types));
                partitions.get(rank.wrapping_sub(1)).cloned()
            }
            Selector::For(values) => {
                let key = self.range_key(values, &types)?;
                partitions.into_iter().find(|partition| match (bound_of(partition), &key[0]) {
                    (Bound::Range { from, to }, _) => {
                        compare_keys(from, &key, &types).is_le() && compare_keys(&key, to, &types).is_lt()
                    }
                    (Bound::List(listed), RangeDatum::Value(value)) => {
                        listed.iter().any(|own| compare_listed(own, value, &types[0]).is_eq())
                    }
                    _ => false,
                })
            }
        };
        found.ok_or_else(|| {
            Error::new(
                SqlState::UNDEFINED_OBJECT,
                format!("relation \"{}\" has no such partition", parent.name),
            )
        })
    }

    pub(super) fn classic_action(&mut self, parent: &Arc<Object>, action: &PartitionAction) -> Result<()> {
        match action {
            PartitionAction::Add(syntax) => {
                self.create_classic(parent.oid, std::slice::from_ref(syntax), &levels_below(parent)?)
            }
            PartitionAction::Template(list) => self.set_template(parent, &self.source[list.clone()]),
            PartitionAction::Drop { partition, if_exists, cascade } => match self.select(parent, partition) {
                Err(error) if error.state == SqlState::UNDEFINED_OBJECT => self.skip(*if_exists, error),
                found => self.drop_all(&[found?.oid], *cascade),
            },
            PartitionAction::Truncate(partition) => {
                self.select(parent, partition).and_then(|partition| self.truncate_tree(&partition))
            }
            PartitionAction::Rename { partition, to } => {
                let (partition, table) =
                    (self.select(parent, partition)?, self.child_name(parent, Some(to), 0)?);
                self.update_table(partition.oid, |table| {
                    table.partition.iter_mut().for_each(|partition| partition.name = Some(to.clone()))
                })?;
                self.update(partition.oid, |object| object.name = table).map(drop)
            }
            PartitionAction::Exchange { partition, table } => {
                self.select(parent, partition).and_then(|partition| self.exchange(&partition, table))
            }
            PartitionAction::Split { partition, at, into } => self
                .select(parent, partition)
                .and_then(|partition| self.split(parent, &partition, at, into.as_ref())),
            PartitionAction::Within(partition, action) => {
                self.select(parent, partition).and_then(|partition| self.classic_action(&partition, action))
            }
        }
    }

    fn set_template(&mut self, parent: &Object, list: &str) -> Result<()> {
        let levels = levels_below(parent)?;
        let Some(PartitionLevel { strategy, keys, below, .. }) = levels.first() else {
            return fail(
                SqlState::INVALID_TABLE_DEFINITION,
                format!("\"{}\" has no SUBPARTITION BY clause", parent.name),
            );
        };
        let (keys, below) = (
            keys.iter().map(|key| quote_identifier(key)).collect::<Vec<_>>().join(", "),
            below.as_deref().unwrap_or_default(),
        );
        let text = format!("SUBPARTITION BY {strategy:?} ({keys}) SUBPARTITION TEMPLATE {list} {below}");
        self.update_table(parent.oid, |table| {
            table.partitioning.iter_mut().for_each(|own| own.template = Some(text.clone()))
        })
        .map(drop)
    }

    /// The table takes the partition's place and name, and the partition the table's.
    fn exchange(&mut self, old: &Object, name: &Name) -> Result<()> {
        let new = self.owned_table(name)?;
        let place = table_of(old).partition.clone().expect("a selected table is a partition");
        self.detach(old.oid)?;
        self.attach(&new, place)?;
        let spare = self.relation_name(old.parent, &old.name, "", "exchanged");
        for (oid, schema, name) in [
            (old.oid, old.parent, &spare),
            (new.oid, old.parent, &old.name),
            (old.oid, new.parent, &new.name),
        ] {
            self.update(oid, |object| (object.parent, object.name) = (schema, name.clone()))?;
            for index in
                self.catalog.indexes(oid).filter(|index| index.parent != schema).cloned().collect::<Vec<_>>()
            {
                let name = if self.catalog.relation(schema, &index.name).is_none() {
                    index.name.clone()
                } else {
                    self.relation_name(schema, name, "", "idx")
                };
                self.update(index.oid, |index| (index.parent, index.name) = (schema, name))?;
            }
        }
        Ok(())
    }

    fn split(
        &mut self,
        parent: &Object,
        old: &Arc<Object>,
        at: &ClassicBound,
        into: Option<&[Option<String>; 2]>,
    ) -> Result<()> {
        let (below, leaves) = (levels_below(parent)?, self.tree(old.oid));
        if leaves.len() > 1 && below.is_empty() {
            return Err(Error::unsupported(
                "splitting a partition that has subpartitions but no SUBPARTITION TEMPLATE",
            ));
        }
        let (bounds, old_name) =
            (self.split_bounds(parent, bound_of(old), at)?, classic_name(old).map(str::to_owned));
        let mut names = into.cloned().unwrap_or([None, old_name.clone()]);
        if bounds[1] == Bound::Default && into.is_some() && (names[0].is_none() || names[0] == old_name) {
            names.reverse();
        }
        self.drop_all(&[old.oid], false)?;
        let mut parts = vec![];
        for (bound, name) in bounds.into_iter().zip(names) {
            let name = name.or(old_name.clone().filter(|_| bound == Bound::Default));
            let table = match &name {
                None if bound == Bound::Default => old.name.clone(),
                name => {
                    self.child_name(parent, name.as_deref(), self.catalog.partitions(parent.oid).count() + 1)?
                }
            };
            parts.push(self.create_child(
                parent,
                &table,
                Partition { parent: parent.oid, bound, name },
                &Storage::default(),
            )?);
        }
        self.check_partitions(parent)?;
        for part in parts {
            self.create_below(part.oid, &[], &below)?;
            for leaf in leaves.iter().filter(|leaf| table_of(leaf).is_stored()) {
                let rows = self.rows_of(leaf);
                let (values, wanted) =
                    (rows.values_for(leaf, &part), belongs(&self.catalog, &part, leaf, &rows.values)?);
                self.fill_step(&self.get(part.oid), rows.node.filter(wanted), values, false)?;
            }
        }
        Ok(())
    }

    /// The two bounds that together are `whole`. What stays of a list or of the default comes second.
    fn split_bounds(&mut self, parent: &Object, whole: &Bound, at: &ClassicBound) -> Result<[Bound; 2]> {
        let types = key_types(parent)?;
        match (whole, at, partitioning(parent)?.strategy) {
            (Bound::Range { from, to }, ClassicBound::List(key), _) => {
                let middle = self.range_key(key, &types)?;
                Ok([
                    Bound::Range { from: from.clone(), to: middle.clone() },
                    Bound::Range { from: middle, to: to.clone() },
                ])
            }
            (Bound::List(listed), ClassicBound::List(values), _) => {
                let leaving = self.list_values(values, &types[0])?;
                let leaves =
                    |own: &Value| leaving.iter().any(|value| compare_listed(own, value, &types[0]).is_eq());
                let (gone, staying): (Vec<Value>, Vec<Value>) = listed.iter().cloned().partition(leaves);
                if gone.len() != leaving.len() || staying.is_empty() {
                    return fail(
                        SqlState::INVALID_PARAMETER_VALUE,
                        "AT must list some, but not all, of the partition's values",
                    );
                }
                Ok([Bound::List(gone), Bound::List(staying)])
            }
            (Bound::Default, ClassicBound::List(values), Strategy::List) => {
                Ok([Bound::List(self.list_values(values, &types[0])?), Bound::Default])
            }
            (
                Bound::Default,
                ClassicBound::Range { start: Some(start), end: Some(end), every: None },
                Strategy::Range,
            ) => Ok([
                Bound::Range { from: self.edge(start, true, &types)?, to: self.edge(end, false, &types)? },
                Bound::Default,
            ]),
            _ => Err(unsuitable_bound(parent)),
        }
    }
}
