//! `COPY`.

use damson_catalog::{ColumnDefault, Object};
use damson_plan::logical::{Action, ActionKind, Column, Node, Operator, Source};
use damson_types::copy::{CopyDirection, CopyOptions};
use damson_types::{Error, Result, SqlState};
use sqlparser::ast::InsertOverriding;

use super::insert::Inserted;
use super::scope::{Clause, Item, Named, Scope};
use super::target::places;
use super::{Binder, Relation, fail};
use crate::parse::syntax::{self, CopySource, Name};
use crate::{Copy, Statement};

impl Binder<'_> {
    pub(super) fn copy(&mut self, copy: &syntax::Copy) -> Result<Statement> {
        if copy.file.is_some() && !self.catalog.is_superuser(self.context.role) {
            let error =
                Error::new(SqlState::INSUFFICIENT_PRIVILEGE, "must be superuser to COPY to or from a file");
            return Err(error.hint(
                "Anyone can COPY to stdout or from stdin. psql's \\copy command also works for anyone.",
            ));
        }
        let relation = match &copy.source {
            CopySource::Table { name, columns } if copy.from => return self.copy_from(copy, name, columns),
            CopySource::Table { name, columns } => {
                let object = self.relation(name)?;
                let (node, item) = self.named_relation(name, &Default::default(), &mut vec![])?;
                let columns = copied(&object, columns)?
                    .into_iter()
                    .map(|place| self.read(&item.columns[place]))
                    .collect();
                Relation { node, columns }
            }
            CopySource::Query(query) => self.top_query(&query.tree)?,
        };
        if matches!(relation.node.operator, Operator::Write(_)) && relation.columns.is_empty() {
            return fail(SqlState::FEATURE_NOT_SUPPORTED, "COPY query must have a RETURNING clause");
        }
        let column_names = relation.names();
        let options = CopyOptions::parse(&copy.options, CopyDirection::To, &column_names)?;
        Ok(Statement::CopyTo(Copy {
            query: self.finish(relation)?,
            options,
            column_names,
            file: copy.file.clone(),
        }))
    }

    fn copy_from(&mut self, copy: &syntax::Copy, name: &Name, names: &[String]) -> Result<Statement> {
        let target = self.target_table(name, None)?;
        target.require_table("COPY FROM")?;
        let places = copied(&target.object, names)?;
        let column_names: Vec<String> =
            places.iter().map(|place| target.columns()[*place].name.clone()).collect();
        let mut options = CopyOptions::parse(&copy.options, CopyDirection::From, &column_names)?;
        options.reject_limit = copy.reject_limit;
        let columns: Vec<Column> =
            places.iter().map(|place| self.ids.column(target.columns()[*place].ty.clone())).collect();
        let table = target.object.name.clone();
        let source = Source::Copy {
            options: options.clone(),
            table: table.clone(),
            column_names: column_names.clone(),
        };
        let node = Node::leaf(Operator::Source { source, label: table.clone(), columns: columns.clone() });
        let visible = column_names.iter().zip(&columns).map(|(name, column)| Named::new(name, column.expr()));
        let inserted =
            Inserted { target: &target, places, listed: true, overriding: Some(InsertOverriding::System) };
        let relation =
            self.in_level(Item::new(table, visible.collect()).into(), Clause::Plain("COPY"), |binder| {
                let node = binder.filter(node, copy.filter.as_ref().map(|filter| &*filter.tree))?;
                let kind = ActionKind::Insert(
                    binder.complete_row(&inserted, columns.iter().map(Column::expr).collect())?,
                );
                let write =
                    binder.write_of(&target.object, &target.row, None, vec![Action { when: None, kind }])?;
                binder.returning(node, write, Scope::default(), None)
            })?;
        Ok(Statement::CopyFrom(Copy {
            query: self.finish(relation)?,
            options,
            column_names,
            file: copy.file.clone(),
        }))
    }
}

/// The places of the named columns, or of all that are not generated.
fn copied(object: &Object, names: &[String]) -> Result<Vec<usize>> {
    let mut places = places(object, names)?;
    let generated =
        |place: &usize| matches!(object.columns()[*place].default, Some(ColumnDefault::Generated { .. }));
    if let Some(place) = places.iter().find(|place| !names.is_empty() && generated(place)) {
        return fail(
            SqlState::INVALID_COLUMN_REFERENCE,
            format!("column \"{}\" is a generated column", object.columns()[*place].name),
        );
    }
    places.retain(|place| !generated(place));
    Ok(places)
}
