//! Proves that columns identify rows. It trusts unique indexes, and never statistics.

use damson_catalog::Catalog;
use damson_expr::Expr;
use damson_plan::logical::JoinKind;
use damson_types::ids::ColumnId;

use crate::column_set::ColumnSet;
use crate::scalar::{as_integer, equality_sides, is_volatile, without_widening};
use crate::tree::{Field, Limit, Node, Operator, Scan, deep, table_of};

/// Whether at most one row of `node` meets `condition`, for any values of the other columns that it reads.
pub fn matches_at_most_one(node: &Node, condition: &[Expr], catalog: &Catalog) -> bool {
    is_unique(node, &fixed_by(condition, &node.columns(), ColumnSet::default()), catalog)
}

/// Adds those of `own` that the condition equates to something from elsewhere.
fn fixed_by(condition: &[Expr], own: &ColumnSet, mut fixed: ColumnSet) -> ColumnSet {
    for (column, value) in condition.iter().flat_map(equality_sides) {
        if let (Some(id), false) =
            (without_widening(column).as_column(), own.read_by(value) || is_volatile(value))
        {
            fixed.insert(id);
        }
    }
    fixed
}

/// Whether no two rows are equal, and not NULL, in all of `key`.
fn is_unique(node: &Node, key: &ColumnSet, catalog: &Catalog) -> bool {
    let in_input = |key: &ColumnSet| deep(|| is_unique(&node.inputs[0], key, catalog));
    match &node.operator {
        Operator::Scan(scan) => {
            unique_keys(scan, false, catalog).any(|unique| unique.iter().all(|id| key.contains(*id)))
        }
        Operator::Values { rows, .. } => rows.len() <= 1,
        Operator::Aggregate(aggregate) => aggregate.keys.iter().all(|(id, _)| key.contains(*id)),
        Operator::Limit(Limit { count: Some(count), ties, .. })
            if ties.is_empty() && as_integer(count) == Some(1) =>
        {
            true
        }
        Operator::Filter(condition) => in_input(&fixed_by(condition, &node.columns(), key.clone())),
        Operator::Project(columns) => {
            let mut key = key.clone();
            for (id, expr) in columns {
                if let (true, Some(source)) = (key.contains(*id), without_widening(expr).as_column()) {
                    key.insert(source);
                }
            }
            in_input(&key)
        }
        Operator::Sort(_) | Operator::Limit(_) | Operator::Window(_) | Operator::Number(_) => in_input(key),
        Operator::Join { kind: JoinKind::Inner | JoinKind::Left, condition } => {
            in_input(key) && matches_at_most_one(&node.inputs[1], condition, catalog)
        }
        Operator::Join { kind, .. } => *kind != JoinKind::Full && in_input(key),
        _ => false,
    }
}

/// The unique keys of which the scan has every column. With `never_null`, only keys that cannot hold NULL.
pub fn unique_keys<'a>(
    scan: &'a Scan,
    never_null: bool,
    catalog: &'a Catalog,
) -> impl Iterator<Item = Vec<ColumnId>> + 'a {
    let table = table_of(&scan.object);
    let indexes = catalog.indexes(scan.object.oid).filter_map(|object| object.index());
    indexes.filter(move |index| index.unique && index.predicate.is_none() && !scan.every_copy).filter_map(
        move |index| {
            let places = index.key_columns()?.into_iter().map(|id| table.position(id));
            let usable =
                places.map(|place| place.filter(|&place| !never_null || table.columns[place].not_null));
            usable.map(|place| scan.id_of(Field::Column(place?))).collect()
        },
    )
}
