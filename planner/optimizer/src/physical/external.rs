//! External tables, whose rows are in files that every segment can reach.

use damson_catalog::{Object, TableKind};
use damson_expr::{Comparison, Expr, ExprKind};
use damson_plan::logical::{Column, Source};
use damson_types::copy::{ColumnRange, ExternalScan, ExternalTable};
use damson_types::{Result, Type, Value};

use super::{Candidate, Planner};
use crate::tree::{Field, Scan, table_of};

/// `None` for other tables.
pub fn describe(object: &Object) -> Result<Option<ExternalTable>> {
    let table = table_of(object);
    let TableKind::External(external) = &table.kind else { return Ok(None) };
    let column_names: Vec<String> = table.columns.iter().map(|column| column.name.clone()).collect();
    let reject_limit = external.reject_limit;
    let options = ExternalTable::format(
        &external.format,
        &external.options,
        reject_limit,
        external.writable,
        &column_names,
    )?;
    Ok(Some(ExternalTable {
        oid: object.oid,
        name: object.name.clone(),
        column_names,
        types: table.columns.iter().map(|column| column.ty.clone()).collect(),
        locations: external.locations.clone(),
        options,
    }))
}

impl Planner<'_> {
    pub(super) fn external_scan(
        &mut self,
        scan: &Scan,
        table: ExternalTable,
        condition: Vec<Expr>,
    ) -> Result<Candidate> {
        let (mut columns, mut positions, mut ranges, mut constants) = (vec![], vec![], vec![], vec![]);
        for &(id, field) in &scan.fields {
            match field {
                Field::Column(place) => {
                    let column = Column { id, ty: scan.field_type(field).clone() };
                    ranges.extend(condition.iter().filter_map(|term| range(term, &column, place as u32)));
                    positions.push(place as u32);
                    columns.push(column);
                }
                Field::TableOid => {
                    constants.push((id, Expr::constant(Value::Int(table.oid.0.into()), Type::Oid)))
                }
                _ => return Err(damson_types::Error::unsupported("a system column of an external table")),
            }
        }
        let plan =
            self.source(Source::External(Box::new(ExternalScan { table, positions, ranges })), "", columns);
        let plan = self.project(plan, constants);
        Ok(self.filter_all(vec![plan], condition).remove(0))
    }
}

fn range(term: &Expr, column: &Column, position: u32) -> Option<ColumnRange> {
    let (ExprKind::Compare(comparison), [tested, bound]) = (&term.kind, &term.args[..]) else { return None };
    let bound = bound
        .as_constant()
        .filter(|value| !value.is_null() && tested.as_column() == Some(column.id))
        .cloned()?;
    let (low, high) = match comparison {
        Comparison::Equal => (Some(bound.clone()), Some(bound)),
        Comparison::Less | Comparison::LessOrEqual => (None, Some(bound)),
        Comparison::Greater | Comparison::GreaterOrEqual => (Some(bound), None),
        Comparison::NotEqual | Comparison::Same => return None,
    };
    Some(ColumnRange { position, low, high })
}
