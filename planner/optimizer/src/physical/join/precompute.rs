//! Computes on a small leaf, before its joins repeat its rows, the parts of expressions that read only that leaf.

use damson_expr::{Expr, ExprKind};
use damson_types::ids::ColumnId;

use super::Leaves;
use super::graph::{Graph, members};
use crate::physical::{Planner, cost};
use crate::scalar::{cannot_fail, is_volatile};
use crate::tree::{Aggregate, rewrite_call};

/// It pays if each row of the leaf would otherwise be computed on this many times.
const MIN_REPEATS: f64 = 4.0;

impl Planner<'_> {
    pub(super) fn precompute(&mut self, graph: &mut Graph, aggregate: Option<&mut Aggregate>) {
        if graph.has_full_join() {
            return;
        }
        let mut added = vec![vec![]; graph.leaves.len()];
        let (result_rows, mut predicates) = (
            graph.rows(graph.all()),
            graph.predicates.iter().map(|predicate| predicate.expr.clone()).collect::<Vec<_>>(),
        );
        for (expr, predicate) in
            predicates.iter_mut().zip(&graph.predicates).filter(|(_, predicate)| predicate.equality.is_none())
        {
            let tested = graph.rows(predicate.leaves) / predicate.selectivity.max(1e-9);
            self.extract(expr, graph, graph.core, tested, &mut added);
        }
        graph.predicates.iter_mut().zip(predicates).for_each(|(predicate, expr)| predicate.expr = expr);
        for place in members(graph.all() & !graph.core) {
            let Some(mut join) = graph.leaves[place].attachment.take() else { continue };
            let outer_rows = members(join.requires).map(|outer| graph.leaf_rows(outer)).fold(1.0, f64::max);
            let tested = outer_rows * graph.leaf_rows(place) * join.selectivity;
            join.residual
                .iter_mut()
                .for_each(|term| self.extract(term, graph, graph.core | 1 << place, tested, &mut added));
            graph.leaves[place].attachment = Some(join);
        }
        if let Some(Aggregate { keys, calls }) = aggregate {
            let mut extract =
                |expr: &mut Expr| self.extract(expr, graph, graph.core, result_rows, &mut added);
            keys.iter_mut().for_each(|(_, key)| extract(key));
            calls.iter_mut().for_each(|(_, call)| rewrite_call(call, &mut extract));
        }
        for (leaf, columns) in graph.leaves.iter_mut().zip(added).filter(|(_, columns)| !columns.is_empty()) {
            let candidates = std::mem::take(&mut leaf.candidates);
            leaf.candidates =
                candidates.into_iter().map(|plan| self.project(plan, columns.clone())).collect();
        }
    }

    /// Replaces the largest such parts of an expression that is computed `times`. They then also run for rows that
    /// the joins drop, so they must not be able to fail.
    fn extract(
        &mut self,
        expr: &mut Expr,
        graph: &Graph,
        allowed: Leaves,
        times: f64,
        added: &mut [Vec<(ColumnId, Expr)>],
    ) {
        if times < cost::LIGHT_ROWS
            || expr.walk().all(|part| part.args.is_empty() || matches!(part.kind, ExprKind::Cast(_)))
        {
            return;
        }
        let is_home =
            |place: &usize| graph.columns(*place).read_by(expr) && graph.columns(*place).covers(expr);
        let home =
            members(allowed).find(is_home).filter(|place| graph.leaf_rows(*place) * MIN_REPEATS <= times);
        let Some(place) = home.filter(|_| cannot_fail(expr) && !is_volatile(expr)) else {
            return expr.args.iter_mut().for_each(|arg| self.extract(arg, graph, allowed, times, added));
        };
        let id =
            added[place].iter().find(|(_, other)| other == expr).map(|(id, _)| *id).unwrap_or_else(|| {
                let id = self.ids.fresh();
                added[place].push((id, expr.clone()));
                id
            });
        *expr = Expr::column(id, expr.ty.clone());
    }
}
