//! Visits the expressions of a logical plan.

use damson_expr::aggregate::AggregateCall;
use damson_expr::{Expr, SortKey, Volatility};
use damson_plan::logical::{ActionKind, JoinKind, Node, OnConflict, Operator, Write};
use damson_plan::window::{FrameBound, Window, WindowFunction};
use damson_types::ids::ColumnId;
use foldhash::HashMap;

type Visit<'v> = &'v mut dyn FnMut(&mut Expr);

/// Visits the expressions of a node and of all below it.
pub fn each_expression(node: &mut Node, visit: Visit) {
    each_operator(node, &mut |found| operator(found, visit));
}

pub fn each_operator(node: &mut Node, visit: &mut dyn FnMut(&mut Operator)) {
    let mut pending = vec![node];
    while let Some(node) = pending.pop() {
        visit(&mut node.operator);
        pending.extend(&mut node.inputs);
    }
}

/// Over each node that defines a key of `witnesses`, defines that key's value as true.
pub fn add_witnesses(node: &mut Node, witnesses: &HashMap<ColumnId, ColumnId>) {
    let mut pending = vec![node];
    while let Some(mut node) = pending.pop() {
        let defined: Vec<ColumnId> = match &node.operator {
            Operator::Project(columns) => columns.iter().map(|(id, _)| *id).collect(),
            Operator::Scan(scan) => scan.fields.iter().map(|(id, _)| *id).collect(),
            Operator::CteScan { columns, .. }
            | Operator::WorkTable { columns, .. }
            | Operator::Source { columns, .. } => columns.iter().map(|column| column.id).collect(),
            _ => vec![],
        };
        if let Some(witness) = defined.iter().find_map(|id| witnesses.get(id)) {
            *node = std::mem::take(node).project(vec![(*witness, Expr::boolean(true))]);
            node = &mut node.inputs[0];
        }
        pending.extend(&mut node.inputs);
    }
}

pub fn is_volatile(node: &mut Node) -> bool {
    let mut volatile = false;
    each_expression(node, &mut |expr| volatile |= expr.volatility() == Volatility::Volatile);
    volatile
}

pub fn operator(operator: &mut Operator, visit: Visit) {
    match operator {
        Operator::Source { .. } | Operator::CteScan { .. } | Operator::WorkTable { .. } => {}
        Operator::Number(_) | Operator::Lock { .. } => {}
        Operator::Scan(scan) => scan
            .sample
            .iter_mut()
            .flat_map(|sample| [&mut sample.percent].into_iter().chain(&mut sample.seed))
            .for_each(visit),
        Operator::Values { rows, .. } => rows.iter_mut().flatten().for_each(visit),
        Operator::Filter(condition) => visit(condition),
        Operator::Project(columns) => columns.iter_mut().for_each(|(_, expr)| visit(expr)),
        Operator::Join { kind: JoinKind::Mark { test: Some(test), .. }, condition } => {
            [test, condition].into_iter().for_each(visit)
        }
        Operator::Join { condition, .. } => visit(condition),
        Operator::Aggregate(grouping) => {
            grouping.keys.iter_mut().for_each(|(_, key)| visit(key));
            grouping.calls.iter_mut().for_each(|(_, call)| aggregate(call, visit));
        }
        Operator::Window(inner) => window(inner, visit),
        Operator::Sort(order) => keys(order).for_each(visit),
        Operator::Limit { offset, count, ties } => {
            offset.iter_mut().chain(count).chain(keys(ties)).for_each(visit)
        }
        Operator::DistinctOn { keys: distinct, order } => {
            distinct.iter_mut().chain(keys(order)).for_each(visit)
        }
        Operator::SetOperation { mapping, .. } | Operator::Recursive { mapping, .. } => {
            mapping.inputs.iter_mut().flatten().for_each(visit)
        }
        Operator::Expand { calls, .. } => calls.iter_mut().flat_map(|call| &mut call.args).for_each(visit),
        Operator::Write(inner) => write(inner, visit),
    }
}

fn keys(order: &mut [SortKey]) -> impl Iterator<Item = &mut Expr> {
    order.iter_mut().map(|key| &mut key.expr)
}

fn aggregate(call: &mut AggregateCall, visit: Visit) {
    call.args.iter_mut().chain(&mut call.filter).chain(keys(&mut call.order)).for_each(visit);
}

pub fn window(window: &mut Window, visit: Visit) {
    window.partition.iter_mut().chain(keys(&mut window.order)).for_each(&mut *visit);
    for (_, call) in &mut window.calls {
        call.args.iter_mut().for_each(&mut *visit);
        if let WindowFunction::Aggregate(inner) = &mut call.function {
            aggregate(inner, visit);
        }
        for bound in [&mut call.frame.start, &mut call.frame.end] {
            if let FrameBound::Preceding(expr) | FrameBound::Following(expr) = bound {
                visit(expr);
            }
        }
    }
}

fn write(write: &mut Write, visit: Visit) {
    for action in &mut write.actions {
        action.when.iter_mut().for_each(&mut *visit);
        if let ActionKind::Insert(values) | ActionKind::Update(values) = &mut action.kind {
            values.iter_mut().for_each(&mut *visit);
        }
    }
    write.checks.iter_mut().for_each(|check| visit(&mut check.condition));
    if let Some(OnConflict::Update(upsert)) = &mut write.on_conflict {
        upsert.values.iter_mut().chain(&mut upsert.when).for_each(visit);
    }
}
