//! Sequences, those of serial and identity columns included.

use std::sync::Arc;

use damson_catalog::{Column, Definition, Dependency, Object, Sequence};
use damson_types::ids::Oid;
use damson_types::{Result, SqlState, Type};

use super::Editor;
use super::column::column_named;
use crate::LockMode;
use crate::bind::fail;
use crate::parse::syntax::{Kind, Name, NewRelation, SequenceOption, Target};

impl Editor<'_, '_> {
    pub(super) fn create_sequence(&mut self, new: &NewRelation, options: &[SequenceOption]) -> Result<()> {
        let Some(schema) = self.place(new)? else { return Ok(()) };
        let sequence = self.new_sequence(Type::Int8, options)?;
        let object = self.put(self.new_object(new.name.last(), &schema, Definition::Sequence(sequence)))?;
        self.set_owning_column(&object, options)
    }

    fn new_sequence(&self, ty: Type, options: &[SequenceOption]) -> Result<Sequence> {
        let (counter, max) = (self.context.supplier.storage(), limits(&ty)?.1);
        let mut sequence =
            Sequence { ty, start: 1, increment: 1, min: 1, max, cache: 1, cycle: false, counter, first: 1 };
        apply(&mut sequence, options, true)?;
        Ok(sequence)
    }

    /// A sequence that lives and dies with a column.
    pub(super) fn column_sequence(
        &mut self,
        table: &Object,
        column: &Column,
        options: &[SequenceOption],
    ) -> Result<Arc<Object>> {
        let sequence = self.new_sequence(column.ty.clone(), options)?;
        let named = options.iter().find_map(|option| {
            if let SequenceOption::Name(name) = option { Some(name.last()) } else { None }
        });
        self.put_column_sequence(table, column, named, sequence)
    }

    fn put_column_sequence(
        &mut self,
        table: &Object,
        column: &Column,
        name: Option<&str>,
        sequence: Sequence,
    ) -> Result<Arc<Object>> {
        let name = name.map_or_else(
            || self.relation_name(table.parent, &table.name, &column.name, "seq"),
            str::to_owned,
        );
        let object = self.new_object(&name, &self.get(table.parent), Definition::Sequence(sequence));
        let dependencies = vec![Dependency { column: Some(column.id), ..Dependency::automatic(table.oid) }];
        self.put(Object { owner: table.owner, dependencies, ..object })
    }

    /// A fresh sequence like `source`, for a column of a table.
    pub(super) fn copy_sequence(&mut self, source: Oid, table: Oid, column: &str) -> Result<Oid> {
        let (source, table) = (self.get(source), self.get(table));
        let source = source.sequence().expect("an identity column has a sequence");
        let sequence =
            Sequence { counter: self.context.supplier.storage(), first: source.start, ..source.clone() };
        Ok(self.put_column_sequence(&table, column_named(&table, column)?, None, sequence)?.oid)
    }

    pub(super) fn owned_sequences(&self, table: Oid) -> Vec<Arc<Object>> {
        self.catalog.dependents(table).filter(|object| object.sequence().is_some()).cloned().collect()
    }

    pub(super) fn alter_sequence(
        &mut self,
        name: &Name,
        if_exists: bool,
        options: &[SequenceOption],
    ) -> Result<()> {
        let target = Target { kind: Kind::Sequence, name: name.clone(), signature: None };
        self.owned(&target, if_exists)?.map_or(Ok(()), |object| self.change_sequence(&object, options))
    }

    pub(super) fn change_sequence(&mut self, object: &Object, options: &[SequenceOption]) -> Result<()> {
        self.lock(object, LockMode::ShareRowExclusive);
        let mut sequence = object.sequence().expect("the object was checked to be a sequence").clone();
        apply(&mut sequence, options, false)?;
        if options.iter().any(|option| matches!(option, SequenceOption::Restart(_))) {
            sequence.counter = self.context.supplier.storage();
        }
        let object = self.update(object.oid, |object| object.definition = Definition::Sequence(sequence))?;
        self.set_owning_column(&object, options)
    }

    fn set_owning_column(&mut self, sequence: &Object, options: &[SequenceOption]) -> Result<()> {
        let Some(owner) = options
            .iter()
            .find_map(|option| if let SequenceOption::OwnedBy(name) = option { Some(name) } else { None })
        else {
            return Ok(());
        };
        let mut dependencies = vec![];
        if let Some(name) = owner {
            let Some((table, column)) = name.split_last() else {
                return fail(SqlState::SYNTAX_ERROR, "OWNED BY takes table.column or NONE");
            };
            let table = self.relation(&table)?;
            if (table.owner, table.parent) != (sequence.owner, sequence.parent) {
                return fail(
                    SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "sequence must have same owner and schema as table it is linked to",
                );
            }
            dependencies.push(Dependency {
                column: Some(column_named(&table, column)?.id),
                ..Dependency::automatic(table.oid)
            });
        }
        self.update(sequence.oid, |object| object.dependencies = dependencies).map(drop)
    }
}

fn limits(ty: &Type) -> Result<(i64, i64)> {
    match ty {
        Type::Int2 => Ok((i16::MIN.into(), i16::MAX.into())),
        Type::Int4 => Ok((i32::MIN.into(), i32::MAX.into())),
        Type::Int8 => Ok((i64::MIN, i64::MAX)),
        _ => fail(SqlState::INVALID_PARAMETER_VALUE, "sequence type must be smallint, integer, or bigint"),
    }
}

/// What the options leave out takes its default in a `new` sequence, and stays in an old one.
fn apply(sequence: &mut Sequence, options: &[SequenceOption], new: bool) -> Result<()> {
    let (old_low, old_high) = limits(&sequence.ty)?;
    // `Some(None)` asks for the default.
    let mut min =
        (new || sequence.min == old_low).then_some(None).filter(|_| new || options.iter().any(is_type));
    let mut max =
        (new || sequence.max == old_high).then_some(None).filter(|_| new || options.iter().any(is_type));
    let (mut start, mut restart) = (None, new.then_some(None));
    for option in options {
        match option {
            SequenceOption::Type(ty) => sequence.ty = ty.clone(),
            SequenceOption::Increment(increment) => sequence.increment = *increment,
            SequenceOption::Min(value) => min = Some(*value),
            SequenceOption::Max(value) => max = Some(*value),
            SequenceOption::Start(value) => start = Some(*value),
            SequenceOption::Restart(value) => restart = Some(*value),
            SequenceOption::Cache(cache) => sequence.cache = *cache,
            SequenceOption::Cycle(cycle) => sequence.cycle = *cycle,
            SequenceOption::OwnedBy(_) | SequenceOption::Name(_) => {}
        }
    }
    let ((low, high), ascending) = (limits(&sequence.ty)?, sequence.increment > 0);
    sequence.min = min.map_or(sequence.min, |min| min.unwrap_or(if ascending { 1 } else { low }));
    sequence.max = max.map_or(sequence.max, |max| max.unwrap_or(if ascending { high } else { -1 }));
    sequence.start = start
        .or(new.then_some(if ascending { sequence.min } else { sequence.max }))
        .unwrap_or(sequence.start);
    sequence.first = restart.map_or(sequence.first, |first| first.unwrap_or(sequence.start));
    let range = sequence.min..=sequence.max;
    let problems = [
        (sequence.increment == 0, "INCREMENT must not be zero"),
        (
            sequence.min < low || sequence.max > high,
            "MINVALUE or MAXVALUE is out of range for the sequence's data type",
        ),
        (sequence.min >= sequence.max, "MINVALUE must be less than MAXVALUE"),
        (!range.contains(&sequence.start), "START value must be between MINVALUE and MAXVALUE"),
        (
            restart.is_some() && !range.contains(&sequence.first),
            "RESTART value must be between MINVALUE and MAXVALUE",
        ),
        (sequence.cache < 1, "CACHE must be greater than zero"),
    ];
    problems
        .into_iter()
        .find(|(present, _)| *present)
        .map_or(Ok(()), |(_, problem)| fail(SqlState::INVALID_PARAMETER_VALUE, problem))
}

fn is_type(option: &SequenceOption) -> bool {
    matches!(option, SequenceOption::Type(_))
}
