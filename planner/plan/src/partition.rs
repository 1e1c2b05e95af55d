//! Partition bounds as expressions.

use damson_catalog::{Bound, Catalog, Object, RangeDatum, Table};
use damson_expr::{Arithmetic, Comparison, Expr, ExprKind, resolve};
use damson_types::{Result, Type, Value};

pub fn table_of(object: &Object) -> &Table {
    object.table().expect("plans scan and write only tables")
}

pub fn bound_of(partition: &Object) -> &Bound {
    &table_of(partition).partition.as_ref().expect("a partition has a bound").bound
}

/// The places, among the columns of `root`, of the key by which `parent` is partitioned.
pub fn key_places(parent: &Object, root: &Object) -> Vec<usize> {
    let (parent, root) = (table_of(parent), table_of(root));
    let key = parent.partitioning.iter().flat_map(|partitioning| &partitioning.keys);
    let names = key.filter_map(|id| parent.column(*id)).map(|column| &column.name);
    names.filter_map(|name| root.columns.iter().position(|column| column.name == *name)).collect()
}

pub fn key_of(parent: &Object, root: &Object, row: &[Expr]) -> Vec<Expr> {
    key_places(parent, root).into_iter().map(|place| row[place].clone()).collect()
}

pub fn at_least(key: &[Expr], bound: &[RangeDatum]) -> Expr {
    let value = match bound.first() {
        None | Some(RangeDatum::Min) => return Expr::boolean(true),
        Some(RangeDatum::Max) => return Expr::boolean(false),
        Some(RangeDatum::Value(value)) => Expr::constant(value.clone(), key[0].ty.clone()),
    };
    let compare = |comparison| key[0].clone().compare(comparison, value.clone());
    match key {
        [_] => compare(Comparison::GreaterOrEqual),
        _ => Expr::any([
            compare(Comparison::Greater),
            Expr::all([compare(Comparison::Equal), at_least(&key[1..], &bound[1..])]),
        ]),
    }
}

/// Whether a bound holds a key. Never NULL.
pub fn holds(bound: &Bound, key: &[Expr]) -> Result<Expr> {
    Ok(match bound {
        Bound::Range { from, to } => {
            let not_null = key.iter().map(|column| column.clone().null_test().negated());
            Expr::all(not_null.chain([at_least(key, from), at_least(key, to).negated()]))
        }
        Bound::List(values) => {
            let is = |value: &Value| match value {
                Value::Null => key[0].clone().null_test(),
                _ => key[0]
                    .clone()
                    .compare(Comparison::Equal, Expr::constant(value.clone(), key[0].ty.clone())),
            };
            Expr::new(
                ExprKind::Coalesce,
                vec![Expr::any(values.iter().map(is)), Expr::boolean(false)],
                Type::Bool,
            )
        }
        Bound::Hash { modulus, remainder } => {
            let args = vec![resolve::function("damson_hash", key.to_vec())?, Expr::bigint((*modulus).into())];
            let place = Expr::new(ExprKind::Arithmetic(Arithmetic::Remainder), args, Type::Int8);
            place.compare(Comparison::Equal, Expr::bigint((*remainder).into()))
        }
        Bound::Default => Expr::boolean(false),
    })
}

/// The condition that a row of a partition must meet. `None` for other tables.
pub fn constraint(catalog: &Catalog, object: &Object, row: &[Expr]) -> Result<Option<Expr>> {
    let (mut terms, mut member) = (vec![], object);
    while let Some(parent) =
        table_of(member).partition.as_ref().and_then(|partition| catalog.get(partition.parent))
    {
        let key = key_of(parent, object, row);
        terms.push(match bound_of(member) {
            Bound::Default => {
                let siblings = catalog.partitions(parent.oid).map(|sibling| holds(bound_of(sibling), &key));
                Expr::any(siblings.collect::<Result<Vec<_>>>()?).negated()
            }
            bound => holds(bound, &key)?,
        });
        member = parent;
    }
    Ok((!terms.is_empty()).then(|| Expr::all(terms)))
}
