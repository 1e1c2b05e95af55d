//! Scans: which partitions, on which segments, and through which index.

use std::rc::Rc;
use std::sync::Arc;

use damson_catalog::{Object, Policy};
use damson_expr::{CastKind, Comparison, Expr, ExprKind};
use damson_plan::logical::Column;
use damson_plan::sliced::{self, IndexLookup, JoinIndex, KeyBounds};
use damson_types::ids::ColumnId;
use damson_types::scan::Index;
use damson_types::statistics::hull;
use damson_types::{Error, Result, Type, Value};

use super::distribution::{Distribution, HashKey, Site};
use super::{Candidate, Physical, Planner, Step, cost};
use crate::estimate::{Profile, Stored, width};
use crate::partition::{self, Pruned};
use crate::scalar::{self, equality_sides, hashed_part, is_fixed, is_volatile};
use crate::tree::{Field, Scan, table_of};

/// Assumed of a table with no statistics.
const UNKNOWN_ROWS: f64 = 1_000.0;
/// An index lookup has at most this many ranges.
const MAX_RANGES: usize = 10_000;

/// A table or partition that a scan reads, with its place among those that it reads.
type Leaf<'a> = (usize, &'a Arc<Object>);

impl Planner<'_> {
    pub(super) fn scan(&mut self, scan: Scan, mut condition: Vec<Expr>) -> Result<Candidate> {
        self.name_columns(&scan);
        if let Some(table) = super::external::describe(&scan.object)? {
            return self.external_scan(&scan, table, condition);
        }
        let computed = |id| scan.fields.iter().any(|&(other, field)| other == id && is_constant(field));
        let later =
            condition.extract_if(.., |term| is_volatile(term) || term.columns().any(computed)).collect();
        let leaves = self.leaves(&scan, &condition);
        if leaves.iter().any(|(_, leaf)| !table_of(leaf).is_stored()) {
            return Err(Error::unsupported("an external table as a partition"));
        }
        let columns: Vec<Column> = scan
            .fields
            .iter()
            .map(|&(id, field)| Column { id, ty: scan.field_type(field).clone() })
            .collect();
        leaves.iter().for_each(|(_, leaf)| self.note_policy(leaf, scan.every_copy));
        if leaves.is_empty() {
            return Ok(self.values(columns, vec![]));
        }
        let distribution = self.scan_distribution(&scan, &leaves, &condition);
        let stored_rows = self.profile_columns(&scan, &leaves);
        let divisor = if let Distribution::Single(Site::Holder(_)) = distribution {
            self.context.segments.into()
        } else {
            self.shares(distribution)
        };
        let lookups: Vec<_> =
            leaves.iter().map(|(_, leaf)| self.choose_index(&scan, leaf, &condition)).collect();
        let share = self.estimator.restrict(&condition, stored_rows);
        let rows = (stored_rows * share).max(1.0);
        let local = rows / self.shares(distribution);
        columns.iter().for_each(|column| self.estimator.thin(column.id, stored_rows, rows));

        let filter_reads = |id| condition.iter().flat_map(Expr::columns).filter(|read| *read == id).count();
        let is_returned = |column: &&Column| {
            self.reads
                .get(column.id.0 as usize)
                .is_none_or(|&reads| reads as usize != filter_reads(column.id))
        };
        let width: f64 = columns.iter().filter(is_returned).map(|column| width(&column.ty)).sum();
        let (mut cost, mut parts) = (0.0, vec![]);
        for (leaf, lookup) in leaves.iter().zip(lookups) {
            let leaf_rows = self.stored_rows(leaf.1);
            let whole = leaf_rows / divisor * cost::TEST * condition.len().min(2) as f64;
            cost += lookup.as_ref().map_or(whole, |(_, cost)| cost / self.shares(distribution));
            let lookup = lookup.map(|(lookup, _)| lookup);
            let join_indexes = if lookup.is_none() { self.join_indexes(&scan, leaf.1) } else { vec![] };
            let rows = local * leaf_rows / stored_rows;
            parts.push(scan_leaf(&scan, *leaf, condition.clone(), (lookup, join_indexes), rows));
        }
        let node = if parts.len() == 1 { parts.remove(0) } else { append(parts, columns, local) };
        let flow = local * width.max(1.0) * cost::COPY;
        let plan = Candidate { node, distribution, rows, width, cost: cost + flow, flow, order: vec![] };
        Ok(self.filter_all(vec![plan], later).remove(0))
    }

    fn leaves<'s>(&mut self, scan: &'s Scan, condition: &[Expr]) -> Vec<Leaf<'s>>
    where
        Self: 's,
    {
        let Pruned { leaves, lacked_values } = partition::prune(self.context.catalog, scan, condition);
        self.reusable &= !lacked_values;
        if let Some(partition) = scan.id_of(Field::Partition) {
            self.scanned_leaves.insert(partition, leaves.iter().copied().cloned().collect());
        }
        leaves.into_iter().enumerate().collect()
    }

    pub(super) fn note_policy(&mut self, leaf: &Object, every_copy: bool) {
        let table = table_of(leaf);
        let policy = Some((table.policy.clone(), table.map_version)).filter(|_| !every_copy);
        let noted = self.policies.entry(table.storage).or_insert_with(|| policy.clone());
        noted.take_if(|noted| Some(&*noted) != policy.as_ref());
    }

    fn name_columns(&mut self, scan: &Scan) {
        let qualifier = scan.alias.as_ref().unwrap_or(&scan.object.name);
        for &(id, field) in &scan.fields {
            let name = match field {
                Field::Column(place) => &table_of(&scan.object).columns[place].name,
                Field::RowId => "ctid",
                Field::SegmentId => "gp_segment_id",
                Field::TableOid => "tableoid",
                Field::Partition => "partition",
                Field::ReplicaKey => "replica_key",
            };
            self.names.insert(id, [qualifier, name].join("."));
        }
    }

    pub(super) fn stored_rows(&self, leaf: &Object) -> f64 {
        let statistics = self.context.catalog.statistics(table_of(leaf).storage);
        statistics.map_or(UNKNOWN_ROWS, |statistics| statistics.rows.max(1) as f64)
    }

    /// Describes the columns by the largest partition, and returns the rows of all.
    fn profile_columns(&mut self, scan: &Scan, leaves: &[Leaf]) -> f64 {
        let sizes = leaves.iter().map(|(_, leaf)| (self.stored_rows(leaf), *leaf));
        let rows: f64 = sizes.clone().map(|(rows, _)| rows).sum();
        let (_, largest) = sizes.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a leaf");
        let statistics = self.context.catalog.statistics(table_of(largest).storage);
        for &(id, field) in &scan.fields {
            let stored = statistics.and_then(|table| {
                let Field::Column(field_place) = field else { return None };
                let attribute = stored_column(&scan.object, largest, field_place).id;
                let place = table.columns.iter().position(|column| column.attribute == attribute)?;
                let range = table.columns[place].range.and_then(|_| self.range(scan, leaves, field_place));
                Some(Stored { table: table.clone(), place, rows, range })
            });
            let profile = Profile::new(stored, scan.fields[0].0, rows);
            self.estimator.set(
                id,
                if field == Field::SegmentId {
                    profile.with_domain(self.context.segments.into())
                } else {
                    profile
                },
            );
        }
        rows
    }

    /// The least and greatest value of the column at this place, in all the leaves.
    fn range(&self, scan: &Scan, leaves: &[Leaf], place: usize) -> Option<(i64, i64)> {
        let ranges = leaves.iter().filter_map(|(_, leaf)| {
            let statistics = self.context.catalog.statistics(table_of(leaf).storage)?;
            statistics.column(stored_column(&scan.object, leaf, place).id)?.range
        });
        hull(ranges)
    }

    fn scan_distribution(&mut self, scan: &Scan, leaves: &[Leaf], condition: &[Expr]) -> Distribution {
        let table = table_of(&scan.object);
        let map_version = table_of(leaves[0].1).map_version;
        let key = match &table.policy {
            _ if self.context.segments == 1 => return self.scattered(),
            // Each copy has its own row ids, so the leader's stand for all.
            Policy::Replicated if !scan.every_copy => {
                let differs =
                    scan.fields.iter().any(|(_, field)| matches!(field, Field::RowId | Field::SegmentId));
                let predates_some = map_version != self.context.map_version;
                return if differs || predates_some {
                    Distribution::Single(Site::Leader)
                } else {
                    Distribution::Replicated
                };
            }
            Policy::Hashed(key)
                if leaves.iter().all(|(_, leaf)| table_of(leaf).map_version == map_version) =>
            {
                key
            }
            _ => return Distribution::Scattered,
        };
        let columns = || key.iter().map(|attribute| scan.id_of(Field::Column(table.position(*attribute)?)));
        let fixed = |id: Option<ColumnId>| {
            let mut sides = condition.iter().flat_map(equality_sides);
            let fixes = |(column, value): &(&Expr, &Expr)| {
                hashed_part(column).as_column() == id && self.is_known_at_dispatch(value)
            };
            id.and_then(|_| sides.find(fixes)).map(|(_, value)| value)
        };
        match columns().map(fixed).collect::<Option<Vec<&Expr>>>() {
            Some(values) => Distribution::Single(self.holder(&values, map_version)),
            None => Distribution::hashed(HashKey::new(map_version, columns())),
        }
    }

    /// The indexes that could serve a join to a few rows.
    fn join_indexes(&self, scan: &Scan, leaf: &Object) -> Vec<JoinIndex> {
        let rows = self.stored_rows(leaf);
        let copies =
            if table_of(leaf).policy == Policy::Replicated { 1.0 } else { self.context.segments.into() };
        let usable = self.context.catalog.stored_indexes(leaf.oid).into_iter().filter_map(|index| {
            let column = key_column(scan, index.key_names.first()?)?;
            let found = rows / copies / self.estimator.whole_domain(&column, rows);
            let max_keys = (rows / copies * cost::TEST / ((1.0 + found) * cost::INDEX_ROW))
                .min(MAX_RANGES as f64) as u32;
            (max_keys > 0).then_some(JoinIndex { index, column: column.as_column()?, max_keys })
        });
        usable.collect()
    }

    /// The cheapest lookup and its cost, if it beats reading the whole leaf.
    fn choose_index(&self, scan: &Scan, leaf: &Object, condition: &[Expr]) -> Option<(IndexLookup, f64)> {
        if condition.is_empty() {
            return None;
        }
        let rows = self.stored_rows(leaf);
        let lookups = self.context.catalog.stored_indexes(leaf.oid).into_iter().filter_map(|index| {
            let (ranges, used) = key_ranges(scan, &index, condition)?;
            let is_point = index.unique && ranges[0].prefix.len() == index.key.len();
            let found = if is_point { 0.0 } else { rows * self.estimator.selectivity_of_all(&used, rows) };
            let cost = (found + ranges.len() as f64) * cost::INDEX_ROW;
            // A table may grow while the plan is cached, so one row of a unique key is always looked up.
            (is_point && ranges.len() == 1 || cost < rows * cost::TEST)
                .then_some((IndexLookup { index, ranges }, cost))
        });
        lookups.min_by(|a, b| a.1.total_cmp(&b.1))
    }
}

fn is_constant(field: Field) -> bool {
    matches!(field, Field::TableOid | Field::Partition)
}

fn key_column(scan: &Scan, name: &str) -> Option<Expr> {
    scan.column_at(table_of(&scan.object).columns.iter().position(|column| column.name == name)?)
}

/// A leaf's column for the one at a place in its root table.
pub fn stored_column<'a>(root: &Object, leaf: &'a Object, place: usize) -> &'a damson_catalog::Column {
    let (name, columns) = (&table_of(root).columns[place].name, &table_of(leaf).columns);
    let in_place = columns.get(place).filter(|column| column.name == *name);
    in_place.or_else(|| table_of(leaf).column_named(name)).expect("a partition has its parent's columns")
}

fn scan_leaf(
    scan: &Scan,
    (place, leaf): Leaf,
    filter: Vec<Expr>,
    (lookup, join_indexes): (Option<IndexLookup>, Vec<JoinIndex>),
    rows: f64,
) -> Rc<Physical> {
    let (mut fields, mut constants) = (vec![], vec![]);
    for &(id, field) in &scan.fields {
        match field {
            Field::Column(place) => fields
                .push((id, sliced::Field::Attribute(stored_column(&scan.object, leaf, place).attribute()))),
            Field::RowId => fields.push((id, sliced::Field::RowId)),
            Field::SegmentId => fields.push((id, sliced::Field::SegmentId)),
            Field::ReplicaKey => {
                fields.extend(table_of(leaf).replica_key().map(|key| (id, sliced::Field::Attribute(key))))
            }
            Field::TableOid => constants.push((id, Expr::constant(Value::Int(leaf.oid.0.into()), Type::Oid))),
            Field::Partition => constants.push((id, scalar::integer(place))),
        }
    }
    let label = match &scan.alias {
        Some(alias) if *alias != leaf.name => format!("{} {alias}", leaf.name),
        _ => leaf.name.clone(),
    };
    let columns = fields.iter().map(|(id, _)| *id).collect();
    let operator = sliced::Operator::Scan(sliced::Scan {
        storage: table_of(leaf).storage,
        label,
        fields,
        filter,
        lookup,
        join_indexes,
    });
    let node = Rc::new(Physical { step: Step::Operator(operator), inputs: vec![], columns, rows });
    if constants.is_empty() {
        return node;
    }
    let columns = scan.fields.iter().map(|(id, _)| *id).collect();
    Rc::new(Physical {
        step: Step::Operator(sliced::Operator::Project(constants)),
        inputs: vec![node],
        columns,
        rows,
    })
}

fn append(parts: Vec<Rc<Physical>>, columns: Vec<Column>, rows: f64) -> Rc<Physical> {
    let set = columns.iter().map(|column| column.id).collect();
    let step = Step::Merge {
        operator: sliced::Operator::Append,
        inputs: vec![columns.clone(); parts.len()],
        columns,
    };
    Rc::new(Physical { step, inputs: parts, columns: set, rows })
}

/// The ranges of an index that hold all rows that meet the condition, and the terms that bound them.
fn key_ranges<'a>(
    scan: &Scan,
    index: &Index,
    condition: &'a [Expr],
) -> Option<(Vec<KeyBounds>, Vec<&'a Expr>)> {
    let (mut ranges, mut used) = (vec![KeyBounds { prefix: vec![], low: None, high: None }], vec![]);
    for name in &index.key_names {
        let Some(column) = key_column(scan, name) else { break };
        let terms =
            || condition.iter().filter(|term| term.args.len() > 1 && term.args[1..].iter().all(is_fixed));
        let listed = terms().find_map(|term| Some((term, listed_values(term, &column)?)));
        if let Some((term, values)) = listed.filter(|(_, values)| values.len() * ranges.len() <= MAX_RANGES) {
            let extend = |range: &KeyBounds, value: &Expr| KeyBounds {
                prefix: range.prefix.iter().chain([value]).cloned().collect(),
                ..range.clone()
            };
            ranges = ranges
                .iter()
                .flat_map(|range| values.iter().map(move |value| extend(range, value)))
                .collect();
            used.push(term);
            continue;
        }
        // The index keys of lists do not sort as their comparisons do.
        let is_ordered = !matches!(column.ty, Type::Array(_) | Type::Record(_));
        for term in terms().filter(|term| is_ordered && term.args[0] == column) {
            let bound = || Some(term.args[1].clone());
            match term.kind {
                ExprKind::Compare(Comparison::Less | Comparison::LessOrEqual) => {
                    ranges.iter_mut().for_each(|range| range.high = bound())
                }
                ExprKind::Compare(Comparison::Greater | Comparison::GreaterOrEqual) => {
                    ranges.iter_mut().for_each(|range| range.low = bound())
                }
                _ => continue,
            }
            used.push(term);
        }
        break;
    }
    (!used.is_empty()).then_some((ranges, used))
}

/// The values, in the column's own type, of which the term says that the column has one.
fn listed_values(term: &Expr, column: &Expr) -> Option<Vec<Expr>> {
    if !matches!(term.kind, ExprKind::InList | ExprKind::Compare(Comparison::Equal)) {
        return None;
    }
    let (tested, values) = term.args.split_first()?;
    if tested == column {
        return Some(values.to_vec());
    }
    if !scalar::is_integer(&tested.ty) || scalar::without_widening(tested) != column {
        return None;
    }
    // A value that is too large is replaced by any other: the scan's filter rejects what that finds.
    let range = scalar::integer_range(&column.ty);
    let narrowed = values.iter().map(|value| {
        let bounds = [(Comparison::GreaterOrEqual, range.start()), (Comparison::LessOrEqual, range.end())];
        let fits = bounds.map(|(comparison, bound)| {
            value.clone().compare(comparison, Expr::constant(Value::Int(*bound), value.ty.clone()))
        });
        let cast = value.clone().cast(column.ty.clone(), CastKind::Assignment);
        scalar::case([(Expr::all(fits), cast)], Expr::constant(Value::Int(0), column.ty.clone()))
    });
    Some(narrowed.collect())
}
