//! Turns subquery tests that would compare every pair of rows into ones that do not.

use damson_expr::aggregate::AggregateFunction;
use damson_expr::{Comparison, Expr, ExprKind};
use damson_plan::logical::{ColumnIds, JoinKind};
use damson_types::Type;

use crate::column_set::ColumnSet;
use crate::scalar::{as_equality, case, equal, is_volatile, simple_call};
use crate::tree::{Aggregate, Forest, Node, Operator, Shared, rename};

/// Returns whether there are new conditions to push down.
pub fn simplify_tests(forest: &mut Forest) -> bool {
    let (mut ids, first_shared, mut shared) = (std::mem::take(&mut forest.ids), forest.shared.len(), vec![]);
    for plan in forest.subplans() {
        plan.root.rewrite(&mut |node| {
            keep_extremes(node, &mut ids);
            shared.extend(split_row_test(node, first_shared + shared.len(), &mut ids));
        });
    }
    forest.ids = ids;
    forest.shared.extend(shared);
    forest.shared.len() > first_shared
}

/// The comparison, with the side that reads the right input second.
fn oriented<'a>(term: &'a Expr, right: &ColumnSet) -> Option<(&'a Expr, Comparison, &'a Expr)> {
    let (ExprKind::Compare(comparison), [a, b], false) = (&term.kind, &term.args[..], is_volatile(term))
    else {
        return None;
    };
    let orders = [(a, *comparison, b), (b, comparison.mirrored(), a)];
    orders
        .into_iter()
        .find(|(outer, _, inner)| !right.read_by(outer) && right.read_by(inner) && right.covers(inner))
}

/// For an inequality, only the least and greatest values matter, and whether there is a NULL.
fn keep_extremes(node: &mut Node, ids: &mut ColumnIds) {
    let Operator::Join { kind, condition } = &mut node.operator else { return };
    let test = match (kind, &mut condition[..]) {
        (JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { test: None, .. }, [test]) => test,
        (JoinKind::Mark { test: Some(test), .. }, []) => test,
        _ => return,
    };
    let Some((outer, comparison, inner)) = oriented(test, &node.inputs[1].columns()) else { return };
    let functions: &[AggregateFunction] = match comparison {
        Comparison::Less | Comparison::LessOrEqual => &[AggregateFunction::Max],
        Comparison::Greater | Comparison::GreaterOrEqual => &[AggregateFunction::Min],
        Comparison::NotEqual => &[AggregateFunction::Min, AggregateFunction::Max],
        Comparison::Equal | Comparison::Same => return,
    };
    let calls: Vec<_> = functions
        .iter()
        .map(|function| (ids.fresh(), simple_call(*function, vec![inner.clone()], inner.ty.clone())))
        .collect();
    let keys = vec![(ids.fresh(), inner.clone().null_test())];
    *test = Expr::any(
        calls.iter().map(|(id, call)| outer.clone().compare(comparison, Expr::column(*id, call.ty.clone()))),
    );
    node.inputs[1] = node.inputs[1].take().then(Operator::Aggregate(Aggregate { keys, calls }));
}

/// Makes `(a, b) IN (SELECT x, y ...)` a hash join. Its result is NULL if no row is equal and some row might be,
/// which takes a NULL on one side: only rows that have one go through the joins that look for such a row.
fn split_row_test(node: &mut Node, shared: usize, ids: &mut ColumnIds) -> Option<Shared> {
    let Operator::Join { kind: JoinKind::Mark { mark, test: Some(test) }, condition } = &node.operator else {
        return None;
    };
    let right = &node.inputs[1];
    if test.kind != ExprKind::And || condition.iter().any(is_volatile) || !right.is_closed() {
        return None;
    }
    let (columns, mark, equalities) = (right.columns(), *mark, test.args.clone());
    let pairs = equalities.iter().map(|term| as_equality(term).and(oriented(term, &columns)));
    let pairs: Vec<(&Expr, Comparison, &Expr)> = pairs.collect::<Option<_>>()?;
    let outer_has_null = Expr::any(pairs.iter().map(|(outer, ..)| (*outer).clone().null_test()));
    let inner_has_null = Expr::any(pairs.iter().map(|(.., inner)| (*inner).clone().null_test()));
    let may_be_equal =
        |term: &Expr| Expr::any(term.args.iter().cloned().map(Expr::null_test).chain([term.clone()]));
    let possible = |first: Vec<Expr>| first.into_iter().chain(equalities.iter().map(may_be_equal)).collect();
    // As a key, it leaves outer rows without NULLs no row to compare with.
    let is_whole = inner_has_null.clone().negated();
    let conditions: [Vec<Expr>; 3] = [
        equalities.clone(),
        possible(vec![inner_has_null]),
        possible(vec![is_whole.clone(), equal(outer_has_null, is_whole)]),
    ];
    let conditions = conditions.map(|own| [condition.clone(), own].concat());

    let (mut right, mut joined) = (node.inputs.remove(1), node.inputs.remove(0));
    let plan = right.share(shared, ids);
    let [equal_row, null_inside, null_outside] = conditions.map(|mut condition| {
        let ((copy, renamed), found) = (right.renumbered(ids), ids.column(Type::Bool));
        condition.iter_mut().for_each(|term| rename(term, &renamed));
        joined = joined.take().join(JoinKind::Mark { mark: found.id, test: None }, copy, condition);
        found.expr()
    });
    let unknown = Expr::any([null_inside, null_outside]);
    *node = joined.project(vec![(
        mark,
        case([(equal_row, Expr::boolean(true)), (unknown, Expr::null(Type::Bool))], Expr::boolean(false)),
    )]);
    Some(plan)
}
