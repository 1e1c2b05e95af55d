//! Routes rows to partitions, and finds the partitions that a scan can skip.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use damson_catalog::{Bound, Catalog, Object, RangeDatum, compare_keys};
use damson_expr::{Comparison, Expr, ExprKind, Settings, eval};
use damson_plan::partition::{at_least, bound_of, holds, key_of, key_places};
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState, Type, Value, key};
use foldhash::HashMap;

use crate::scalar::{self, case, coalesce, integer};
use crate::tree::{Node, Operator, Scan, table_of};

/// The tables that hold a table's rows: itself, or its lowest partitions. Plans name them by place here.
pub fn leaves<'a>(catalog: &'a Catalog, object: &'a Arc<Object>) -> Vec<&'a Arc<Object>> {
    if table_of(object).partitioning.is_none() {
        return vec![object];
    }
    let mut tree = catalog.partition_tree(object.oid);
    tree.retain(|member| table_of(member).partitioning.is_none());
    tree
}

/// The places of the columns by which a table is partitioned, at any level.
pub fn all_key_places(catalog: &Catalog, root: &Object) -> Vec<usize> {
    if table_of(root).partitioning.is_none() {
        return vec![];
    }
    let parents =
        catalog.partition_tree(root.oid).into_iter().filter(|member| table_of(member).partitioning.is_some());
    let mut places: Vec<usize> = parents.flat_map(|parent| key_places(parent, root)).collect();
    places.sort_unstable();
    places.dedup();
    places
}

/// The place in `leaves` of the table that takes a row.
pub fn route(catalog: &Catalog, object: &Arc<Object>, row: &[Expr]) -> Result<Expr> {
    let places = leaves(catalog, object).iter().enumerate().map(|(place, leaf)| (leaf.oid, place)).collect();
    Router { catalog, root: object, row, places }.route(object)
}

struct Router<'a> {
    catalog: &'a Catalog,
    root: &'a Object,
    row: &'a [Expr],
    places: HashMap<Oid, usize>,
}

impl Router<'_> {
    fn route(&self, object: &Object) -> Result<Expr> {
        if let Some(&place) = self.places.get(&object.oid) {
            return Ok(integer(place));
        }
        let key = key_of(object, self.root, self.row);
        let (defaults, mut bounded): (Vec<&Object>, Vec<&Object>) = self
            .catalog
            .partitions(object.oid)
            .map(|partition| &**partition)
            .partition(|partition| *bound_of(partition) == Bound::Default);
        let types = table_of(object).partition_key_types();
        bounded
            .sort_by(|a, b| compare_keys(&start(bound_of(a), &types), &start(bound_of(b), &types), &types));
        let otherwise = match defaults.first() {
            Some(default) => self.route(default)?,
            None => {
                let message = format!("no partition of relation \"{}\" found for row", object.name);
                Expr::raise(&Error::new(SqlState::CHECK_VIOLATION, message), Type::Int4)
            }
        };
        Ok(coalesce(self.search(&bounded, &key, &types)?, otherwise))
    }

    /// Bisects partitions that are sorted by their starts, as far as those divide them, and tries the rest in turn.
    /// NULL if none holds the key.
    fn search(&self, partitions: &[&Object], key: &[Expr], types: &[Type]) -> Result<Expr> {
        let (lower, upper) = partitions.split_at(partitions.len() / 2);
        if let ([_, ..], [first, ..]) = (lower, upper)
            && let from = start(bound_of(first), types)
            && lower.iter().all(|partition| ends_before(bound_of(partition), &from, types))
        {
            let in_upper = (at_least(key, &from), self.search(upper, key, types)?);
            return Ok(case([in_upper], self.search(lower, key, types)?));
        }
        let arms =
            partitions.iter().map(|partition| Ok((holds(bound_of(partition), key)?, self.route(partition)?)));
        Ok(case(arms.collect::<Result<Vec<_>>>()?, Expr::null(Type::Int4)))
    }
}

/// The least key of a range or a list. NULL comes first, since it is at least no other key.
fn start<'b>(bound: &'b Bound, types: &[Type]) -> Cow<'b, [RangeDatum]> {
    let least = match bound {
        Bound::Range { from, .. } => return from.into(),
        Bound::List(values) if !values.contains(&Value::Null) => {
            values.iter().min_by(|a, b| key::compare(a, b, &types[0]))
        }
        _ => None,
    };
    vec![least.cloned().map_or(RangeDatum::Min, RangeDatum::Value)].into()
}

/// Whether all the keys of a bound come before `next`, where a later one starts. Lists may interleave.
fn ends_before(bound: &Bound, next: &[RangeDatum], types: &[Type]) -> bool {
    match (bound, next) {
        (Bound::List(values), [RangeDatum::Value(next)]) => {
            values.iter().all(|value| value.is_null() || key::compare(value, next, &types[0]).is_lt())
        }
        _ => matches!(bound, Bound::Range { .. }),
    }
}

pub struct Pruned<'a> {
    pub leaves: Vec<&'a Arc<Object>>,
    /// Set if knowing the parameters or the time might have pruned more.
    pub lacked_values: bool,
}

/// Finds the leaves that may hold rows for which a filter is true.
pub fn prune<'a>(catalog: &'a Catalog, scan: &'a Scan, filter: &[Expr]) -> Pruned<'a> {
    let mut leaves = leaves(catalog, &scan.object);
    if table_of(&scan.object).partitioning.is_none() || filter.is_empty() {
        return Pruned { leaves, lacked_values: false };
    }
    let mut pruner = Pruner { catalog, scan, filter, kept: Default::default(), lacked_values: false };
    pruner.visit(&scan.object);
    leaves.retain(|leaf| pruner.kept.contains(&leaf.oid));
    Pruned { leaves, lacked_values: pruner.lacked_values }
}

/// What is left of each of a tree's scans, once it is pruned by the filter on it.
pub fn leaves_read<'a>(catalog: &'a Catalog, tree: &'a Node) -> Vec<&'a Arc<Object>> {
    let (mut pending, mut leaves) = (vec![(tree, &[][..])], vec![]);
    while let Some((node, filter)) = pending.pop() {
        match &node.operator {
            Operator::Scan(scan) => leaves.extend(prune(catalog, scan, filter).leaves),
            Operator::Filter(condition) => pending.push((&node.inputs[0], condition)),
            _ => pending.extend(node.inputs.iter().map(|input| (input, &[][..]))),
        }
    }
    leaves
}

struct Pruner<'a> {
    catalog: &'a Catalog,
    scan: &'a Scan,
    filter: &'a [Expr],
    kept: foldhash::HashSet<Oid>,
    lacked_values: bool,
}

impl Pruner<'_> {
    fn visit(&mut self, object: &Object) {
        if table_of(object).partitioning.is_none() {
            self.kept.insert(object.oid);
            return;
        }
        let key: Vec<Option<Expr>> = key_places(object, &self.scan.object)
            .into_iter()
            .map(|place| self.scan.column_at(place))
            .collect();
        if let Some(Some(first)) = key.first() {
            let unknown = |term: &Expr| {
                term.args.first() == Some(first)
                    && term.args.iter().any(|arg| scalar::is_fixed(arg) && arg.as_constant().is_none())
            };
            self.lacked_values |= self.filter.iter().flat_map(Expr::walk).any(unknown);
        }
        let fixed: Option<Vec<Expr>> = key.iter().map(|column| self.fixed_value(column.as_ref()?)).collect();
        let (mut default, mut found) = (None, false);
        for partition in self.catalog.partitions(object.oid) {
            let bound = bound_of(partition);
            if *bound == Bound::Default {
                default = Some(partition);
                continue;
            }
            let first = key.first().and_then(Option::as_ref);
            if first.is_some_and(|first| !self.filter.iter().all(|term| may_be_true(term, first, bound))) {
                continue;
            }
            let exact = fixed
                .as_ref()
                .and_then(|fixed| eval::constant(&holds(bound, fixed).ok()?, &Settings::default(), &[]).ok());
            found |= exact == Some(Value::Bool(true));
            if exact != Some(Value::Bool(false)) {
                self.visit(partition);
            }
        }
        if let (Some(default), false) = (default, found) {
            self.visit(default);
        }
    }

    fn fixed_value(&self, column: &Expr) -> Option<Expr> {
        let mut equalities = self.filter.iter().filter_map(scalar::as_equality);
        let (_, value) = equalities.find(|(left, right)| *left == column && right.as_constant().is_some())?;
        // Bounds are given this value's type, and its scale would round them.
        let ty = if let Type::Numeric(_) = value.ty { value.ty.bare() } else { value.ty.clone() };
        Some(Expr::constant(value.as_constant()?.clone(), ty))
    }
}

/// False only if the condition is true for no row within the bound, whose key starts with `column`.
fn may_be_true(condition: &Expr, column: &Expr, bound: &Bound) -> bool {
    let args = &condition.args;
    let may_compare = |comparison, other: &Expr| {
        other.as_constant().is_none_or(|value| may_compare(bound, comparison, value, &column.ty))
    };
    match condition.kind {
        ExprKind::And => args.iter().all(|term| may_be_true(term, column, bound)),
        ExprKind::Or => args.iter().any(|term| may_be_true(term, column, bound)),
        ExprKind::Compare(Comparison::Same) => true,
        ExprKind::Compare(comparison) if args[0] == *column => may_compare(comparison, &args[1]),
        ExprKind::InList if args[0] == *column => {
            args[1..].iter().any(|item| may_compare(Comparison::Equal, item))
        }
        ExprKind::IsNull if args[0] == *column => match bound {
            Bound::Range { .. } => false,
            Bound::List(values) => values.contains(&Value::Null),
            _ => true,
        },
        _ => true,
    }
}

fn may_compare(bound: &Bound, comparison: Comparison, value: &Value, ty: &Type) -> bool {
    let order = |datum: &RangeDatum| match datum {
        RangeDatum::Min => Ordering::Less,
        RangeDatum::Value(datum) => key::compare(datum, value, ty),
        RangeDatum::Max => Ordering::Greater,
    };
    match bound {
        _ if value.is_null() => false,
        Bound::List(values) => {
            values.iter().any(|listed| !listed.is_null() && comparison.holds(key::compare(listed, value, ty)))
        }
        Bound::Range { from, to } => {
            // With more key columns, the first may reach its upper bound.
            let reaches = if to.len() > 1 { order(&to[0]).is_ge() } else { order(&to[0]).is_gt() };
            match comparison {
                Comparison::Less => order(&from[0]).is_lt(),
                Comparison::LessOrEqual => order(&from[0]).is_le(),
                Comparison::Greater | Comparison::GreaterOrEqual => reaches,
                Comparison::Equal => order(&from[0]).is_le() && reaches,
                Comparison::NotEqual | Comparison::Same => true,
            }
        }
        Bound::Hash { .. } | Bound::Default => true,
    }
}
