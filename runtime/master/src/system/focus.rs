//! Narrows a scan to one object, when the filter above it names one. Tools ask about tables one at a time, which
//! would otherwise walk the whole catalog for each. The filter still runs, so more rows than match do no harm.

use std::sync::Arc;

use damson_catalog::{Namespace, Object};
use damson_expr::{Comparison, Expr, ExprKind, Settings, eval};
use damson_plan::sliced::{Column, Node, Operator, Source};
use damson_types::ids::Oid;
use damson_types::{Type, Value};

use super::Scope;

/// Relations, with the columns that hold the oid or the name of the member of a schema that a row comes from, or of
/// the table if that member is an index.
const KEYS: [(&str, &[&str]); 19] = [
    ("pg_class", &["oid", "relname"]),
    ("pg_attribute", &["attrelid"]),
    ("pg_attrdef", &["adrelid"]),
    ("pg_index", &["indexrelid", "indrelid"]),
    ("pg_constraint", &["conrelid"]),
    ("pg_inherits", &["inhrelid"]),
    ("pg_partitioned_table", &["partrelid"]),
    ("pg_sequence", &["seqrelid"]),
    ("pg_rewrite", &["ev_class"]),
    ("pg_proc", &["oid", "proname"]),
    ("gp_distribution_policy", &["localoid"]),
    ("pg_tables", &["tablename"]),
    ("pg_views", &["viewname"]),
    ("pg_indexes", &["tablename", "indexname"]),
    ("pg_stats", &["tablename"]),
    ("information_schema.tables", &["table_name"]),
    ("information_schema.columns", &["table_name"]),
    ("information_schema.table_constraints", &["table_name"]),
    ("information_schema.key_column_usage", &["table_name"]),
];

/// The values that the filter directly above a scan demands, each with its place among the scan's columns.
pub fn demands(
    root: &Node,
    source: &Source,
    columns: &[Column],
    settings: &Settings,
    parameters: &[Value],
) -> Vec<(usize, Value)> {
    let is_scan = |node: &Node| {
        matches!(&node.operator, Operator::Source(other) if other == source) && node.columns == columns
    };
    let mut readers = root.walk().filter(|node| node.inputs.iter().any(is_scan));
    let (Some(Node { operator: Operator::Filter(condition), .. }), None) = (readers.next(), readers.next())
    else {
        return vec![];
    };
    let demand = |term: &Expr| {
        let (ExprKind::Compare(Comparison::Equal), [tested, wanted]) = (&term.kind, &term.args[..]) else {
            return None;
        };
        let keeps_value =
            matches!((&tested.kind, &tested.ty), (ExprKind::Cast(_), Type::Oid | Type::Reg(_) | Type::Int8))
                && matches!(tested.args[0].ty, Type::Oid)
                || matches!((&tested.kind, &tested.ty), (ExprKind::Cast(_), Type::Text))
                    && tested.args[0].ty == Type::Name;
        let id = if keeps_value { &tested.args[0] } else { tested }.as_column()?;
        let is_known = wanted.walk().all(|part| {
            matches!(part.kind, ExprKind::Constant(_) | ExprKind::Parameter(_) | ExprKind::Cast(_))
        });
        let value = is_known.then(|| eval::constant(wanted, settings, parameters).ok())??;
        Some((columns.iter().position(|column| column.id == id)?, value))
    };
    let terms =
        if condition.kind == ExprKind::And { &condition.args[..] } else { std::slice::from_ref(condition) };
    terms.iter().filter_map(demand).collect()
}

impl Scope {
    /// The only members whose rows can have this value, if the column tells.
    pub(super) fn members_with(
        &self,
        relation: &str,
        column: &str,
        value: &Value,
    ) -> Option<Vec<Arc<Object>>> {
        KEYS.iter().find(|(name, keys)| *name == relation && keys.contains(&column))?;
        let mut found: Vec<&Arc<Object>> = match value {
            Value::Int(oid) => {
                let is_member =
                    |object: &&Arc<Object>| self.schemas().any(|schema| schema.oid == object.parent);
                Vec::from_iter(self.catalog.get(Oid((*oid).try_into().ok()?)).filter(is_member))
            }
            Value::Text(name) => {
                let named = |schema: &Object| {
                    [Namespace::Relation, Namespace::Function]
                        .map(|kind| self.catalog.named(schema.oid, kind, name))
                };
                self.schemas().flat_map(named).flatten().collect()
            }
            _ => return None,
        };
        found.extend(found.clone().into_iter().flat_map(|table| self.catalog.indexes(table.oid)));
        found.sort_by_key(|object| object.oid);
        found.dedup_by_key(|object| object.oid);
        Some(found.into_iter().cloned().collect())
    }
}
