//! Turns a logical plan into the tree that rewrites work on, and decides which `WITH` queries to share.

mod change;
mod grouping;

use damson_catalog::Catalog;
use damson_expr::{Arithmetic, CastKind, Comparison, Expr, resolve};
use damson_plan::logical::{self, Column, ColumnIds, JoinKind, Mapping, Query, Sample, SetKind};
use damson_types::ids::ColumnId;
use damson_types::{Error, Result, SqlState, Type, Value};

pub use self::grouping::numbering;
use crate::scalar::{arithmetic, as_integer, case};
use crate::tree::{
    Aggregate, Field, Forest, Limit, Node, Operator, Scan, Shared, Subplan, check_size, deep, table_of,
};

/// A larger `WITH` query is shared even if it is `NOT MATERIALIZED`.
const MAX_COPIED_NODES: usize = 200;

pub fn lower(query: Query, catalog: &Catalog) -> Result<Forest> {
    let mut readers = vec![0; query.ctes.len()];
    query
        .ctes
        .iter()
        .map(|cte| &cte.body)
        .chain([&query.root])
        .for_each(|root| count_readers(root, &mut readers));
    let mut lowering = Lowering { catalog, ids: query.ids, ctes: vec![], shared: vec![] };
    for (cte, readers) in query.ctes.into_iter().zip(readers) {
        lowering.add_cte(cte, readers)?;
    }
    let main = Subplan { root: lowering.node(query.root)?, output: query.output };
    let Lowering { ids, shared, .. } = lowering;
    Ok(Forest { main, shared, scalars: vec![], ids, client_parameters: query.parameter_count })
}

fn count_readers(root: &logical::Node, readers: &mut [usize]) {
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        if let logical::Operator::CteScan { cte, .. } = node.operator {
            readers[cte] += 1;
        }
        pending.extend(&node.inputs);
    }
}

struct Lowering<'a> {
    catalog: &'a Catalog,
    ids: ColumnIds,
    ctes: Vec<Cte>,
    shared: Vec<Shared>,
}

enum Cte {
    Inlined { plan: Box<Subplan>, readers: usize },
    Shared(usize),
}

fn is_recursion(root: &Node) -> bool {
    let below_projections = root.walk().find(|node| !matches!(node.operator, Operator::Project(_)));
    below_projections.is_some_and(|node| matches!(node.operator, Operator::Recursive { .. }))
}

impl Lowering<'_> {
    fn add_cte(&mut self, cte: logical::Cte, readers: usize) -> Result<()> {
        let plan = Subplan { root: self.node(cte.body)?, output: cte.output };
        let volatile = || plan.root.any_expr(&crate::scalar::is_volatile);
        let share = plan.root.changes_tables()
            || plan.root.is_closed()
                && match cte.materialized {
                    _ if volatile() || readers > 1 && plan.root.walk().nth(MAX_COPIED_NODES).is_some() => {
                        true
                    }
                    // No condition moves into a recursion anyway, and only its one reader can end it early.
                    _ if readers == 1 && is_recursion(&plan.root) => false,
                    Some(materialized) => materialized,
                    None => readers > 1 && !plan.root.only_scans(),
                };
        if share {
            self.ctes.push(Cte::Shared(self.shared.len()));
            self.shared.push(Shared { plan, prunable: true });
        } else {
            self.ctes.push(Cte::Inlined { plan: Box::new(plan), readers });
        }
        Ok(())
    }

    fn read_cte(&mut self, cte: usize, columns: Vec<Column>) -> Node {
        match &mut self.ctes[cte] {
            Cte::Shared(shared) => {
                let sources = self.shared[*shared].plan.output.iter().map(|column| column.id);
                Node::leaf(Operator::ReadShared {
                    shared: *shared,
                    columns: columns.into_iter().zip(sources).collect(),
                })
            }
            Cte::Inlined { plan, readers } => {
                *readers -= 1;
                let (root, renamed) = if *readers == 0 {
                    (plan.root.take(), Default::default())
                } else {
                    plan.root.renumbered(&mut self.ids)
                };
                let mut output: Vec<Expr> = plan.output.iter().map(Column::expr).collect();
                output.iter_mut().for_each(|expr| crate::tree::rename(expr, &renamed));
                root.project(define(&columns, output))
            }
        }
    }

    fn node(&mut self, node: logical::Node) -> Result<Node> {
        use logical::Operator as Logical;
        check_size(&self.ids)?;
        let mut inputs =
            deep(|| node.inputs.into_iter().map(|input| self.node(input)).collect::<Result<Vec<Node>>>())?;
        let operator = match node.operator {
            Logical::Scan(scan) => return self.scan(scan),
            Logical::Values { columns, mut rows } if rows.len() == 1 => {
                return Ok(Node::unit().project(define(&columns, rows.remove(0))));
            }
            Logical::CteScan { cte, columns } => return Ok(self.read_cte(cte, columns)),
            Logical::Join { kind, condition } => {
                let (right, left) = (inputs.remove(1), inputs.remove(0));
                return Ok(join(left, kind, right, condition.into_conjuncts()));
            }
            Logical::Aggregate(aggregate) => return self.aggregate(inputs.remove(0), aggregate),
            Logical::Window(window) => return Ok(self.window(inputs.remove(0), window)),
            Logical::DistinctOn { keys, order } => {
                return Ok(self.distinct_on(inputs.remove(0), keys, order));
            }
            Logical::Limit { offset, count, ties } => {
                return Ok(limit(inputs.remove(0), Limit { offset, count, ties }));
            }
            Logical::SetOperation { kind, all, mapping } => {
                return Ok(self.set_operation(inputs, kind, all, mapping));
            }
            Logical::Lock { table, identity } => return Ok(change::lock(inputs.remove(0), table, identity)),
            Logical::Write(write) => return self.write(inputs.remove(0), *write),
            Logical::Source { source, label, columns } => Operator::Source { source, label, columns },
            Logical::Values { columns, rows } => Operator::Values { columns, rows },
            Logical::Filter(condition) => Operator::Filter(condition.into_conjuncts()),
            Logical::Project(columns) => Operator::Project(columns),
            Logical::Sort(keys) => Operator::Sort(keys),
            Logical::Expand { calls, ordinality } => Operator::Expand { calls, ordinality },
            Logical::Recursive { work_table, distinct, mapping } => {
                Operator::Recursive { work_table, distinct, mapping }
            }
            Logical::WorkTable { work_table, columns } => Operator::WorkTable { work_table, columns },
            Logical::Number(id) => Operator::Number(id),
        };
        Ok(Node { operator, inputs })
    }

    fn scan(&mut self, scan: logical::Scan) -> Result<Node> {
        let field = |field| match field {
            logical::Field::Column(position) => Field::Column(position),
            logical::Field::RowId => Field::RowId,
            logical::Field::SegmentId => Field::SegmentId,
            logical::Field::TableOid => Field::TableOid,
        };
        let mut fields: Vec<_> = scan.fields.into_iter().map(|(id, logical)| (id, field(logical))).collect();
        if let Some(identity) = scan.identity {
            fields.extend([(identity.row_id, Field::RowId), (identity.segment, Field::SegmentId)]);
            fields.push((identity.partition, Field::Partition));
            fields
                .extend(table_of(&scan.table).replica_key().map(|_| (identity.copy_key, Field::ReplicaKey)));
        }
        let mut lowered = Scan { object: scan.table, alias: scan.alias, fields, every_copy: scan.every_copy };
        let condition = scan.sample.map(|sample| self.sampling(&mut lowered, *sample)).transpose()?;
        Ok(Node::leaf(Operator::Scan(lowered)).filter(Vec::from_iter(condition)))
    }

    /// The condition that keeps each row with the sample's probability.
    fn sampling(&mut self, scan: &mut Scan, sample: Sample) -> Result<Expr> {
        const STEPS: i64 = 1 << 30;
        let float = |value: f64| Expr::constant(Value::Float(value), Type::Float8);
        let draw = match sample.seed {
            None => resolve::function("random", vec![])?,
            Some(seed) => {
                let mut args = vec![seed];
                let replicated = table_of(&scan.object).replica_key().is_some();
                let name: &[Field] = if replicated {
                    &[Field::ReplicaKey]
                } else {
                    &[Field::RowId, Field::SegmentId, Field::Partition]
                };
                for &field in name {
                    let column = self.ids.column(scan.field_type(field).clone());
                    scan.fields.push((column.id, field));
                    args.push(column.expr());
                }
                let step = arithmetic(
                    resolve::function("damson_hash", args)?,
                    Arithmetic::Remainder,
                    Expr::bigint(STEPS),
                );
                arithmetic(
                    step.cast(Type::Float8, CastKind::Implicit),
                    Arithmetic::Divide,
                    float(STEPS as f64),
                )
            }
        };
        let bounds = [(Comparison::GreaterOrEqual, 0.0), (Comparison::LessOrEqual, 100.0)];
        let valid = Expr::all(
            bounds.map(|(comparison, bound)| sample.percent.clone().compare(comparison, float(bound))),
        );
        let invalid =
            Error::new(SqlState::INVALID_TABLESAMPLE_ARGUMENT, "sample percentage must be between 0 and 100");
        let share = arithmetic(sample.percent, Arithmetic::Divide, float(100.0));
        Ok(draw.compare(Comparison::Less, case([(valid, share)], Expr::raise(&invalid, Type::Float8))))
    }

    fn set_operation(
        &mut self,
        mut inputs: Vec<Node>,
        kind: SetKind,
        all: bool,
        mut mapping: Mapping,
    ) -> Node {
        let columns = mapping.columns.clone();
        if kind == SetKind::Union {
            if all {
                return union(inputs, mapping);
            }
            mapping.columns.iter_mut().for_each(|column| column.id = self.ids.fresh());
            let values = mapping.columns.iter().map(Column::expr).collect();
            return self.distinct(union(inputs, mapping), define(&columns, values));
        }
        let (mut right, mut left) = (inputs.remove(1), inputs.remove(0));
        let (right_values, left_values) = (mapping.inputs.remove(1), mapping.inputs.remove(0));
        let pairs = left_values.iter().zip(&right_values);
        let mut condition: Vec<Expr> =
            pairs.map(|(left, right)| left.clone().compare(Comparison::Same, right.clone())).collect();
        if all {
            // Numbering the copies of each row makes a bag into a set.
            let numbers = [self.ids.column(Type::Int8), self.ids.column(Type::Int8)];
            left = numbering(left, numbers[0].id, left_values.clone(), vec![], false);
            right = numbering(right, numbers[1].id, right_values, vec![], false);
            condition.push(numbers[0].expr().compare(Comparison::Equal, numbers[1].expr()));
        }
        let kept = left.join(
            if kind == SetKind::Intersect { JoinKind::Semi } else { JoinKind::Anti },
            right,
            condition,
        );
        if all {
            kept.project(define(&columns, left_values))
        } else {
            self.distinct(kept, define(&columns, left_values))
        }
    }

    fn distinct(&mut self, input: Node, mut keys: Vec<(ColumnId, Expr)>) -> Node {
        if keys.is_empty() {
            keys.push((self.ids.fresh(), Expr::boolean(true)));
        }
        input.then(Operator::Aggregate(Aggregate { keys, calls: vec![] }))
    }
}

fn define(columns: &[Column], values: Vec<Expr>) -> Vec<(ColumnId, Expr)> {
    columns.iter().map(|column| column.id).zip(values).collect()
}

fn join(left: Node, kind: JoinKind, mut right: Node, condition: Vec<Expr>) -> Node {
    let only_asks_for_a_row = condition.is_empty()
        && matches!(kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { test: None, .. });
    if only_asks_for_a_row {
        loop {
            match &right.operator {
                Operator::Project(_) | Operator::Sort(_) => {}
                Operator::Limit(Limit { offset: None, count: Some(count), .. })
                    if as_integer(count) > Some(0) => {}
                _ => break,
            }
            right = right.inputs.remove(0);
        }
        if right.is_closed() {
            right = right.then(Operator::Limit(Limit {
                offset: None,
                count: Some(Expr::bigint(1)),
                ties: vec![],
            }));
        }
    }
    match kind {
        JoinKind::Right => right.join(JoinKind::Left, left, condition),
        kind => left.join(kind, right, condition),
    }
}

/// Puts the limit below projections, so that they run for fewer rows and it meets its sort.
fn limit(mut input: Node, limit: Limit) -> Node {
    let mut place = &mut input;
    while limit.ties.is_empty() && matches!(place.operator, Operator::Project(_)) {
        place = &mut place.inputs[0];
    }
    *place = place.take().then(Operator::Limit(limit));
    input
}

/// Merges unions among the inputs into one.
fn union(inputs: Vec<Node>, mapping: Mapping) -> Node {
    let (mut branches, mut values) = (vec![], vec![]);
    for (input, exprs) in inputs.into_iter().zip(mapping.inputs) {
        match input.operator {
            Operator::Union(inner) if inner.columns.iter().map(Column::expr).eq(exprs.iter().cloned()) => {
                branches.extend(input.inputs);
                values.extend(inner.inputs);
            }
            operator => {
                branches.push(Node { operator, inputs: input.inputs });
                values.push(exprs);
            }
        }
    }
    Node { operator: Operator::Union(Mapping { columns: mapping.columns, inputs: values }), inputs: branches }
}
