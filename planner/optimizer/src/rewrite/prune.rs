//! Removes the columns, sorts and joins that nothing needs.

use damson_catalog::Catalog;
use damson_expr::aggregate::AggregateFunction;
use damson_expr::{Expr, ExprKind};
use damson_plan::logical::{Column, JoinKind};

use super::unique::{matches_at_most_one, unique_keys};
use crate::column_set::ColumnSet;
use crate::scalar::{is_volatile, simple_call};
use crate::tree::{Aggregate, Forest, Node, Operator, Subplan, deep};

pub fn prune(forest: &mut Forest, catalog: &Catalog) {
    let mut pruner = Pruner { catalog, needed: ColumnSet::default() };
    pruner.subplan(&mut forest.main, true);
    forest.scalars.iter_mut().for_each(|scalar| pruner.subplan(&mut scalar.plan, false));
    for shared in forest.shared.iter_mut().filter(|shared| !shared.prunable) {
        pruner.subplan(&mut shared.plan, false);
    }
    for shared in forest.shared.iter_mut().rev().filter(|shared| shared.prunable) {
        shared.plan.output.retain(|column| pruner.needed.contains(column.id));
        pruner.subplan(&mut shared.plan, false);
    }
}

struct Pruner<'a> {
    catalog: &'a Catalog,
    /// What the nodes visited so far read. A node is visited after all that can read its columns.
    needed: ColumnSet,
}

impl Pruner<'_> {
    fn subplan(&mut self, plan: &mut Subplan, ordered: bool) {
        plan.output.iter().for_each(|column| self.needed.insert(column.id));
        self.visit(&mut plan.root, ordered);
    }

    /// `ordered` says whether the order of the node's rows matters.
    fn visit(&mut self, node: &mut Node, ordered: bool) {
        self.trim(node);
        while self.is_useless(node, ordered) {
            *node = node.inputs.swap_remove(0);
            self.trim(node);
        }
        node.operator.visit_exprs(&mut |expr| self.needed.add_reads(expr));
        let ordered = match &node.operator {
            Operator::ReadShared { columns, .. } => {
                return columns.iter().for_each(|(_, id)| self.needed.insert(*id));
            }
            Operator::Change(change) => {
                if let Some(identity) = change.claims.as_ref().map(|claims| claims.identity) {
                    let ids = [identity.row_id, identity.segment, identity.partition, identity.copy_key];
                    ids.into_iter().for_each(|id| self.needed.insert(id));
                }
                true
            }
            Operator::Limit(_) => true,
            Operator::Project(columns) => ordered || columns.iter().any(|(_, expr)| has_effect(expr)),
            operator => ordered && operator.keeps_order(),
        };
        deep(|| node.inputs.iter_mut().for_each(|input| self.visit(input, ordered)));
    }

    fn trim(&mut self, node: &mut Node) {
        let needed = &self.needed;
        match &mut node.operator {
            Operator::Scan(scan) => scan.fields.retain(|(id, _)| needed.contains(*id)),
            Operator::ReadShared { columns, .. } => columns.retain(|(column, _)| needed.contains(column.id)),
            Operator::Values { columns, rows } => trim_rows(columns, rows, needed),
            Operator::Union(mapping) => trim_rows(&mut mapping.columns, &mut mapping.inputs, needed),
            Operator::Project(columns) => {
                columns.retain(|(id, expr)| needed.contains(*id) || has_effect(expr))
            }
            Operator::Window(window) => window.calls.retain(|(id, _)| needed.contains(*id)),
            Operator::Aggregate(aggregate) => {
                drop_determined_keys(aggregate, &node.inputs[0], self.catalog);
                aggregate.calls.retain(|(id, _)| needed.contains(*id));
                if aggregate.keys.is_empty() && aggregate.calls.is_empty() {
                    *node = Node::unit();
                }
            }
            Operator::Expand { ordinality, .. } => *ordinality = ordinality.filter(|id| needed.contains(*id)),
            _ => {}
        }
    }

    /// Whether its first input would do as well.
    fn is_useless(&self, node: &Node, ordered: bool) -> bool {
        match &node.operator {
            Operator::Project(columns) => columns.is_empty(),
            Operator::Window(window) => window.calls.is_empty(),
            Operator::Sort(keys) => !ordered || keys.is_empty(),
            Operator::Number(id) | Operator::Join { kind: JoinKind::Mark { mark: id, .. }, .. } => {
                !self.needed.contains(*id)
            }
            Operator::Join { kind: kind @ (JoinKind::Left | JoinKind::Single), condition } => {
                !self.needed.intersects(&node.inputs[1].columns())
                    && (*kind == JoinKind::Single
                        || matches_at_most_one(&node.inputs[1], condition, self.catalog))
            }
            _ => false,
        }
    }
}

/// Whether it should run even if its value is not used, as `nextval` should.
fn has_effect(expr: &Expr) -> bool {
    is_volatile(expr) && expr.walk().any(|part| matches!(part.kind, ExprKind::SessionCall(_)))
}

fn trim_rows(columns: &mut Vec<Column>, rows: &mut [Vec<Expr>], needed: &ColumnSet) {
    if columns.iter().all(|column| needed.contains(column.id)) {
        return;
    }
    for row in rows {
        let mut columns = columns.iter();
        row.retain(|_| columns.next().is_some_and(|column| needed.contains(column.id)));
    }
    columns.retain(|column| needed.contains(column.id));
}

/// Where the keys hold a table's primary key, its other columns need not be compared.
fn drop_determined_keys(aggregate: &mut Aggregate, input: &Node, catalog: &Catalog) {
    if aggregate.keys.len() < 2 {
        return;
    }
    for node in input.walk() {
        let Operator::Scan(scan) = &node.operator else { continue };
        let keys: ColumnSet = aggregate.keys.iter().filter_map(|(_, key)| key.as_column()).collect();
        let Some(unique) =
            unique_keys(scan, true, catalog).find(|key| key.iter().all(|id| keys.contains(*id)))
        else {
            continue;
        };
        let determined: ColumnSet =
            scan.fields.iter().map(|(id, _)| *id).filter(|id| !unique.contains(id)).collect();
        let is_determined =
            |(_, key): &mut (_, Expr)| key.as_column().is_some_and(|id| determined.contains(id));
        for (id, key) in aggregate.keys.extract_if(.., is_determined) {
            let ty = key.ty.clone();
            aggregate.calls.push((id, simple_call(AggregateFunction::First, vec![key], ty)));
        }
    }
}
