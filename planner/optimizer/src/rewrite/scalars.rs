//! Takes uncorrelated scalar subqueries out of the tree, and puts parameters in their place.

use damson_expr::{Expr, ExprKind};
use damson_plan::logical::JoinKind;
use damson_types::ids::ColumnId;

use crate::tree::{Forest, Node, Operator, Scalar, Subplan};

pub fn hoist(forest: &mut Forest) {
    if !forest.subplans().any(|plan| plan.root.walk().any(is_scalar_subquery)) {
        return;
    }
    let mut reads = forest.count_reads();
    let (mut scalars, mut next_parameter) = (vec![], forest.client_parameters);
    let mut hoist_one = |node: &mut Node| {
        if !is_scalar_subquery(node) || !node.inputs[1].is_closed() {
            return;
        }
        let root = node.inputs.remove(1);
        root.visit_reads(&mut |id| reads[id.0 as usize] -= 1);
        let mut output = root.typed_columns();
        output.retain(|column| reads[column.id.0 as usize] > 0);
        let parameters = output.iter().zip(next_parameter..).map(|(column, number)| {
            (column.id, Expr::new(ExprKind::Parameter(number), vec![], column.ty.clone()))
        });
        *node = node.inputs.remove(0);
        match &mut node.operator {
            Operator::Project(earlier) if earlier.iter().all(is_parameter) => earlier.extend(parameters),
            _ => *node = node.take().project(parameters.collect()),
        }
        let first_parameter = next_parameter;
        next_parameter += output.len() as u32;
        scalars.push(Scalar { plan: Subplan { root, output }, first_parameter });
    };
    forest.subplans().for_each(|plan| plan.root.rewrite(&mut hoist_one));
    // The old ids now name the parameters.
    for Scalar { plan, .. } in &mut scalars {
        let (root, renamed) = plan.root.renumbered(&mut forest.ids);
        plan.root = root;
        plan.output.iter_mut().for_each(|column| column.id = renamed[&column.id]);
    }
    forest.scalars = scalars;
}

/// Its condition can only be that of a `CASE` around it. A parameter needs none, since it fails only where it is used.
fn is_scalar_subquery(node: &Node) -> bool {
    matches!(node.operator, Operator::Join { kind: JoinKind::Single, .. })
}

fn is_parameter((_, definition): &(ColumnId, Expr)) -> bool {
    matches!(definition.kind, ExprKind::Parameter(_))
}
