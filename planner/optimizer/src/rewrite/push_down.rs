//! Moves each condition to the lowest place where it can run, and simplifies the joins that it passes.

use std::cell::RefCell;

use damson_catalog::Catalog;
use damson_expr::{Expr, ExprKind};
use damson_plan::logical::{ColumnIds, JoinKind};
use damson_plan::window::{Window, WindowFunction};
use damson_types::Value;
use damson_types::ids::ColumnId;
use foldhash::HashMap;

use super::fold::Folder;
use super::unique::matches_at_most_one;
use crate::column_set::ColumnSet;
use crate::scalar::{self, cannot_fail, equality_sides, inline, is_volatile, rejects_nulls};
use crate::tree::{Field, Limit, Node, Operator, deep, rename};

/// Projected expressions are not copied into a condition that would then have more nodes than this.
const MAX_INLINED_NODES: usize = 100;

pub fn push_down(root: Node, catalog: &Catalog, folder: &Folder, ids: &mut ColumnIds) -> Node {
    Pusher { catalog, folder, ids: RefCell::new(ids) }.push(root, vec![])
}

struct Pusher<'a> {
    catalog: &'a Catalog,
    folder: &'a Folder<'a>,
    ids: RefCell<&'a mut ColumnIds>,
}

fn take_where(terms: &mut Vec<Expr>, test: impl Fn(&Expr) -> bool) -> Vec<Expr> {
    terms.extract_if(.., |term| test(term)).collect()
}

fn add_new(terms: &mut Vec<Expr>, more: impl IntoIterator<Item = Expr>) {
    for term in more {
        if !terms.contains(&term) {
            terms.push(term);
        }
    }
}

fn is_never_true(term: &Expr) -> bool {
    matches!(term.as_constant(), Some(Value::Null | Value::Bool(false)))
}

impl Pusher<'_> {
    /// The rows of `node` that meet `terms`, none of which is volatile.
    fn push(&self, node: Node, terms: Vec<Expr>) -> Node {
        if terms.iter().any(is_never_true) && !node.changes_tables() {
            return Node::leaf(Operator::Values { columns: node.typed_columns(), rows: vec![] });
        }
        deep(|| self.push_into(node, terms))
    }

    fn push_into(&self, node: Node, mut terms: Vec<Expr>) -> Node {
        let Node { operator, mut inputs } = node;
        let passing = match operator {
            Operator::Filter(condition) => {
                let mut condition: Vec<Expr> = condition.into_iter().flat_map(Expr::into_conjuncts).collect();
                let volatile = take_where(&mut condition, is_volatile);
                add_new(&mut condition, terms);
                return self.push(inputs.remove(0), condition).filter(volatile);
            }
            Operator::Join { kind, condition } => {
                let (right, left) = (inputs.remove(1), inputs.remove(0));
                let condition = condition.into_iter().flat_map(Expr::into_conjuncts).collect();
                return self.join(Join { kind, left, right, condition }, terms);
            }
            Operator::Union(ref mapping) if !operator.any_expr(&is_volatile) => {
                for (input, values) in inputs.iter_mut().zip(&mapping.inputs).filter(|_| !terms.is_empty()) {
                    let definitions: Vec<_> =
                        mapping.columns.iter().map(|column| column.id).zip(values.clone()).collect();
                    *input = input.take().filter(self.inlined(terms.clone(), &definitions));
                }
                terms.clear();
                vec![]
            }
            _ if terms.is_empty() => vec![],
            Operator::Project(ref columns) if !operator.any_expr(&is_volatile) => {
                let computed = columns.iter().filter(|(_, expr)| !expr.args.is_empty());
                let sizes: HashMap<ColumnId, usize> =
                    computed.map(|(id, expr)| (*id, expr.walk().count())).collect();
                let stays_small = |term: &Expr| {
                    let added: usize = term.columns().filter_map(|id| sizes.get(&id)).sum();
                    added == 0
                        || added + term.walk().filter(|part| part.as_constant().is_none()).count()
                            <= MAX_INLINED_NODES
                };
                self.inlined(take_where(&mut terms, stays_small), columns)
            }
            Operator::Aggregate(ref aggregate) if !aggregate.keys.is_empty() => {
                let volatile_keys =
                    aggregate.keys.iter().filter(|(_, key)| is_volatile(key)).map(|(id, _)| *id);
                let blocked: ColumnSet =
                    aggregate.calls.iter().map(|(id, _)| *id).chain(volatile_keys).collect();
                self.inlined(take_where(&mut terms, |term| !blocked.read_by(term)), &aggregate.keys)
            }
            Operator::Window(ref window) => {
                if let Some(count) = ranked_rows_needed(window, &terms)
                    .filter(|_| !matches!(inputs[0].operator, Operator::Limit(_)))
                {
                    let ties =
                        if window.calls.iter().all(|(_, call)| call.function == WindowFunction::RowNumber) {
                            vec![]
                        } else {
                            window.order.clone()
                        };
                    let limit = Limit { offset: None, count: Some(Expr::bigint(count)), ties };
                    inputs[0] = inputs[0]
                        .take()
                        .then(Operator::Sort(window.order.clone()))
                        .then(Operator::Limit(limit));
                }
                let keys: ColumnSet = window.partition.iter().filter_map(Expr::as_column).collect();
                take_where(&mut terms, |term| keys.covers(term))
            }
            Operator::Sort(_) => std::mem::take(&mut terms),
            Operator::Expand { .. } | Operator::Repeat { .. } => {
                let mut defined = ColumnSet::default();
                operator.visit_definitions(&mut |id, _| defined.insert(id));
                take_where(&mut terms, |term| !defined.read_by(term))
            }
            _ => vec![],
        };
        let mut passing = Some(passing);
        let inputs =
            inputs.into_iter().map(|input| self.push(input, passing.take().unwrap_or_default())).collect();
        Node { operator, inputs }.filter(terms)
    }

    fn inlined(&self, mut terms: Vec<Expr>, definitions: &[(ColumnId, Expr)]) -> Vec<Expr> {
        let defined: ColumnSet = definitions.iter().map(|(id, _)| *id).collect();
        if !terms.iter().any(|term| defined.read_by(term)) {
            return terms;
        }
        terms.iter_mut().for_each(|term| inline(term, definitions));
        self.folder.fold_all(terms)
    }

    fn join(&self, mut join: Join, mut terms: Vec<Expr>) -> Node {
        let known = self.simplify(&mut join, &terms);
        if !known.is_empty() {
            let node = join.left.join(join.kind, join.right, join.condition).project(known);
            return self.push(node, terms);
        }
        let Join { kind, left, right, mut condition } = join;
        if kind == JoinKind::Full {
            return self.push(left, vec![]).join(kind, self.push(right, vec![]), condition).filter(terms);
        }
        let (left_columns, mut right_columns) = (left.columns(), right.columns());
        if let JoinKind::Mark { mark, .. } = kind {
            right_columns.insert(mark);
        }
        let mut to_left = take_where(&mut terms, |term| !right_columns.read_by(term));
        if kind == JoinKind::Inner {
            add_new(&mut condition, terms.drain(..));
        }
        let filters_left = matches!(kind, JoinKind::Inner | JoinKind::Semi);
        if filters_left {
            to_left.extend(take_where(&mut condition, |term| {
                !right_columns.read_by(term) && !is_volatile(term)
            }));
            to_left.extend(condition.iter().filter_map(|term| self.implied(term, &left_columns)));
            add_new(&mut to_left, needed_not_null(&left, &condition));
        }
        let mut to_right =
            take_where(&mut condition, |term| !left_columns.read_by(term) && !is_volatile(term));
        to_right.extend(condition.iter().filter_map(|term| self.implied(term, &right_columns)));
        add_new(&mut to_right, needed_not_null(&right, &condition));
        to_left.extend(terms.iter().filter_map(|term| self.implied(term, &left_columns)));

        let mut left = self.push(left, to_left);
        add_new(&mut to_right, self.carried(&left, &left_columns, &condition, &right_columns));
        let right = self.push(right, to_right);
        if filters_left {
            let mut back = self.carried(&right, &right_columns, &condition, &left_columns);
            back.retain(|term| !term.columns().any(|id| left.facts(id).contains(&term)));
            if !back.is_empty() {
                left = self.push(left, back);
            }
        }
        left.join(kind, right, condition).filter(terms)
    }

    /// Makes the join a cheaper kind if `terms` allow it. Returns the columns that it then no longer has.
    fn simplify(&self, join: &mut Join, terms: &[Expr]) -> Vec<(ColumnId, Expr)> {
        if join.kind == JoinKind::Single && matches_at_most_one(&join.right, &join.condition, self.catalog) {
            join.kind = JoinKind::Left;
        }
        let rejects = |side: &Node| {
            let columns = side.columns();
            terms.iter().any(|term| rejects_nulls(term, &columns))
        };
        match &mut join.kind {
            _ if terms.is_empty() => {}
            JoinKind::Full => match (rejects(&join.left), rejects(&join.right)) {
                (true, true) => join.kind = JoinKind::Inner,
                (true, false) => join.kind = JoinKind::Left,
                (false, true) => {
                    std::mem::swap(&mut join.left, &mut join.right);
                    join.kind = JoinKind::Left;
                }
                (false, false) => {}
            },
            JoinKind::Left if rejects(&join.right) => join.kind = JoinKind::Inner,
            JoinKind::Left => {
                let right = join.right.columns();
                let only_unmatched = |term: &Expr| {
                    let tested = (term.kind == ExprKind::IsNull).then(|| term.args[0].as_column()).flatten();
                    tested.filter(|id| right.contains(*id)).is_some_and(|id| {
                        join.condition
                            .iter()
                            .any(|matching| rejects_nulls(matching, &ColumnSet::from_iter([id])))
                    })
                };
                // A write needs the identity of its target's scan.
                let is_target = |node: &Node| matches!(&node.operator, Operator::Scan(scan) if scan.id_of(Field::Partition).is_some());
                if terms.iter().any(only_unmatched) && !join.right.walk().any(is_target) {
                    return self.make_anti(join);
                }
            }
            JoinKind::Mark { mark, test } => {
                let marked = Expr::column(*mark, damson_types::Type::Bool);
                let (wanted, mark) = (terms.contains(&marked), *mark);
                if wanted || test.is_none() && terms.contains(&marked.negated()) {
                    join.condition.extend(test.take().into_iter().flat_map(Expr::into_conjuncts));
                    join.kind = if wanted { JoinKind::Semi } else { JoinKind::Anti };
                    return vec![(mark, Expr::boolean(wanted))];
                }
            }
            _ => {}
        }
        vec![]
    }

    /// The right input takes new ids, since its old ones now name NULLs.
    fn make_anti(&self, join: &mut Join) -> Vec<(ColumnId, Expr)> {
        let nulls =
            join.right.typed_columns().into_iter().map(|column| (column.id, Expr::null(column.ty))).collect();
        let (right, renamed) = join.right.renumbered(&mut self.ids.borrow_mut());
        join.condition.iter_mut().for_each(|term| rename(term, &renamed));
        (join.kind, join.right) = (JoinKind::Anti, right);
        nulls
    }

    /// What an `OR` implies of one side alone: the `OR` of what each of its arms says of that side.
    fn implied(&self, term: &Expr, side: &ColumnSet) -> Option<Expr> {
        if term.kind != ExprKind::Or || is_volatile(term) {
            return None;
        }
        let part = |arm: &Expr| {
            let mut parts = arm.clone().into_conjuncts();
            parts.retain(|part| side.covers(part) && side.read_by(part) && cannot_fail(part));
            (!parts.is_empty()).then(|| Expr::all(parts))
        };
        let mut implied = Expr::any(term.args.iter().map(part).collect::<Option<Vec<_>>>()?);
        self.folder.fold(&mut implied);
        Some(implied)
    }

    /// What equalities carry from the conditions within `source` to the other side of a join.
    fn carried(&self, source: &Node, from: &ColumnSet, condition: &[Expr], to: &ColumnSet) -> Vec<Expr> {
        let mut carried = vec![];
        for (here, there) in condition.iter().flat_map(equality_sides) {
            let Some(id) = scalar::without_widening(here).as_column().filter(|id| from.contains(*id)) else {
                continue;
            };
            if !scalar::without_widening(there).as_column().is_some_and(|id| to.contains(id)) {
                continue;
            }
            for fact in source.facts(id) {
                let values = fact.args[1..].iter().map(|value| match here.kind {
                    ExprKind::Cast(kind) if !matches!(value.ty, damson_types::Type::Numeric(_)) => {
                        value.clone().cast(here.ty.clone(), kind)
                    }
                    _ => value.clone(),
                });
                carried.push(Expr::new(
                    fact.kind.clone(),
                    [there.clone()].into_iter().chain(values).collect(),
                    fact.ty.clone(),
                ));
            }
        }
        self.folder.fold_all(carried)
    }
}

struct Join {
    kind: JoinKind,
    left: Node,
    right: Node,
    condition: Vec<Expr>,
}

/// How many rows a ranking of the whole input needs, if a term keeps only its first.
fn ranked_rows_needed(window: &Window, terms: &[Expr]) -> Option<i64> {
    let (count, dense) = scalar::highest_rank(window, terms)?;
    (window.partition.is_empty() && !dense).then_some(count)
}

/// That a column is not NULL, for each that an outer join within `side` may leave so and that `condition` needs.
/// Such a term makes that join an inner one.
fn needed_not_null(side: &Node, condition: &[Expr]) -> Vec<Expr> {
    let (mut extended, mut pending) = (ColumnSet::default(), vec![side]);
    while let Some(node) = pending.pop() {
        match node.operator {
            Operator::Join { kind: JoinKind::Left, .. } => {
                extended.add_all(&node.inputs[1].columns());
                pending.push(&node.inputs[0]);
            }
            Operator::Join { kind: JoinKind::Full, .. } => extended.add_all(&node.columns()),
            Operator::Join { .. } | Operator::Filter(_) | Operator::Project(_) => {
                pending.extend(node.visible_inputs())
            }
            _ => {}
        }
    }
    let needed = condition.iter().flat_map(|term| {
        let is_needed =
            |id: ColumnId| extended.contains(id) && rejects_nulls(term, &ColumnSet::from_iter([id]));
        term.walk().filter(move |part| part.as_column().is_some_and(is_needed))
    });
    needed.map(|column| scalar::not_null(column.clone())).collect()
}
