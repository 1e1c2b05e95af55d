//! Chooses the order of joins and the motions between them, together.
//!
//! A tree of joins becomes a graph. Its core leaves are joined by inner joins, in any order. Each other leaf is
//! the right input of an outer, semi, anti or mark join, and is attached to any set of leaves that has the
//! columns that its condition reads.

mod alternatives;
mod build;
mod defer;
mod graph;
mod movement;
mod precompute;
mod reduce;
mod search;

use damson_expr::Expr;
use damson_plan::logical::JoinKind;
use damson_types::Result;

use self::graph::Graph;
use super::{Candidates, Planner};
use crate::scalar::is_volatile;
use crate::tree::{Aggregate, Node, Operator, deep};

/// A set of leaves, as bits.
type Leaves = u64;

/// The kind and condition of a join that is not inner.
type OuterJoin = (JoinKind, Vec<Expr>);

pub fn is_join_tree(node: &Node) -> bool {
    match &node.operator {
        Operator::Join { .. } => true,
        Operator::Filter(_) => {
            // The graph applies a term on one core leaf to that leaf, which a full join may yet extend with NULLs.
            matches!(&node.inputs[0].operator, Operator::Join { kind, .. } if *kind != JoinKind::Full)
                && !node.operator.any_expr(&is_volatile)
        }
        _ => false,
    }
}

/// A tree of joins, taken apart.
#[derive(Default)]
struct Parts {
    leaves: Vec<Part>,
    terms: Vec<Expr>,
}

struct Part {
    node: Node,
    /// Set if the leaf is not in the core.
    attachment: Option<OuterJoin>,
}

impl Parts {
    fn of(root: Node) -> Parts {
        let mut parts = Parts::default();
        parts.add(root, true, &mut (Leaves::BITS - 1));
        parts
    }

    /// `joins_left` is how many more joins the graph has room for.
    fn add(&mut self, mut node: Node, is_root: bool, joins_left: &mut u32) {
        // A full join cannot change places. Nor can a scalar subquery: it might fail for rows that never reach it.
        let is_fixed =
            matches!(node.operator, Operator::Join { kind: JoinKind::Full | JoinKind::Single, .. })
                || node.operator.any_expr(&is_volatile);
        if !is_join_tree(&node) || *joins_left == 0 || is_fixed && !is_root {
            return self.leaves.push(Part { node, attachment: None });
        }
        match node.operator {
            Operator::Filter(terms) => {
                self.terms.extend(terms);
                self.add(node.inputs.remove(0), is_root, joins_left);
            }
            Operator::Join { kind, condition } => {
                *joins_left = if is_fixed { 0 } else { *joins_left - 1 };
                let (right, left) = (node.inputs.remove(1), node.inputs.remove(0));
                deep(|| self.add(left, false, joins_left));
                if kind == JoinKind::Inner {
                    self.terms.extend(condition);
                    deep(|| self.add(right, false, joins_left));
                } else {
                    self.leaves.push(Part { node: right, attachment: Some((kind, condition)) });
                }
            }
            _ => unreachable!("a join tree has only filters and joins"),
        }
    }
}

impl Planner<'_> {
    pub(super) fn join_tree(&mut self, node: Node) -> Result<Candidates> {
        let inputs = self.plan_leaves(Parts::of(node))?;
        let mut graph = Graph::new(self, inputs);
        self.precompute(&mut graph, None);
        self.solve(graph)
    }

    /// Plans the input of an aggregate. It may do a part of the aggregate's work, and then changes its calls.
    pub(super) fn aggregate_input(&mut self, node: Node, aggregate: &mut Aggregate) -> Result<Candidates> {
        if !is_join_tree(&node) {
            return self.plan(node);
        }
        let inputs = self.plan_leaves(Parts::of(node))?;
        let spare = defer::wide_keys(aggregate).next().is_some().then(|| inputs.clone());
        let mut graph = Graph::new(self, inputs);
        if let Some(inputs) = spare
            && let Some(inputs) = self.defer_wide_keys(&graph, inputs, aggregate)?
        {
            graph = Graph::new(self, inputs);
            return self.solve(graph);
        }
        self.precompute(&mut graph, Some(aggregate));
        self.aggregate_early(&mut graph, aggregate);
        self.solve(graph)
    }

    fn solve(&mut self, graph: Graph) -> Result<Candidates> {
        let (entries, best) = search::search(self, &graph);
        let plans =
            best.into_iter().map(|entry| self.build(&graph, &entries, entry)).collect::<Result<_>>()?;
        graph.record(self);
        Ok(self.filter_all(plans, graph.last_terms))
    }
}
