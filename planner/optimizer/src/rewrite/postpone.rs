//! Computes above a sort and its limit what the sort does not need, so that it runs for few rows.

use crate::column_set::ColumnSet;
use crate::scalar::{as_integer, is_volatile};
use crate::tree::{Limit, Node, Operator};

/// With a higher limit, the work is better left on the segments.
const MAX_ROWS: i64 = 5_000;

pub fn postpone_projections(node: &mut Node) {
    let Operator::Limit(Limit { count: Some(count), .. }) = &node.operator else { return };
    if as_integer(count).is_none_or(|count| count > MAX_ROWS)
        || !matches!(node.inputs[0].operator, Operator::Sort(_))
    {
        return;
    }
    let (mut needed, mut layers) = (ColumnSet::default(), vec![]);
    let mut below = &mut node.inputs[0];
    below.operator.visit_exprs(&mut |key| needed.add_reads(key));
    loop {
        below = &mut below.inputs[0];
        let Operator::Project(columns) = &mut below.operator else { break };
        layers
            .push(columns.extract_if(.., |(id, expr)| !needed.contains(*id) && !is_volatile(expr)).collect());
        columns.iter().for_each(|(_, expr)| needed.add_reads(expr));
    }
    *node = layers.into_iter().rfold(node.take(), Node::project);
}
