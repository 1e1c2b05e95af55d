//! Lowers aggregates, grouping sets, windows and `DISTINCT ON`.

use damson_expr::aggregate::{AggregateCall, AggregateFunction};
use damson_expr::{Arithmetic, Comparison, Expr, ExprKind, SortKey};
use damson_plan::logical::{self, Column, GroupingSets, JoinKind, Mapping};
use damson_plan::window::{Exclusion, Frame, FrameBound, FrameUnit, Window, WindowCall, WindowFunction};
use damson_types::ids::ColumnId;
use damson_types::{Result, Type};

use super::Lowering;
use crate::scalar::{equal, integer, is_volatile, restrict_call, unless_zero};
use crate::tree::{Aggregate, Node, Operator, rename, rewrite_call};

impl Lowering<'_> {
    pub(super) fn aggregate(&mut self, input: Node, aggregate: logical::Aggregate) -> Result<Node> {
        let (mut calls, mut results) = (vec![], vec![]);
        for (id, mut call) in aggregate.calls {
            // `array_agg` over a sorted subquery is expected to follow its order.
            if matches!(call.function, AggregateFunction::Other(_)) && call.order.is_empty() && !call.distinct
            {
                let collects =
                    matches!(call.ty, Type::Array(_) | Type::Text | Type::Bytea | Type::Json | Type::Jsonb);
                call.order = if collects { input.order().to_vec() } else { vec![] };
            }
            let mut result = call.decompose(&mut |mut part| {
                part.distinct &= !matches!(part.function, AggregateFunction::Min | AggregateFunction::Max);
                let ty = part.ty.clone();
                Expr::column(self.id_for(part, &mut calls), ty)
            });
            // An average divides by zero only when its sum is NULL. This shows later passes that it cannot fail.
            if let (ExprKind::Arithmetic(Arithmetic::Divide), "avg") = (&result.kind, call.name()) {
                result.args[1] = unless_zero(result.args[1].clone());
            }
            results.push((id, result));
        }
        let lowered = Aggregate { keys: aggregate.keys, calls };
        let node = match aggregate.sets {
            None => self.one_scan_for_each_distinct(input, lowered),
            Some(sets) => self.grouping_sets(input, lowered, sets),
        };
        Ok(node.project(results))
    }

    /// With several `DISTINCT` arguments, reading a table once for each is cheaper than repeating its rows.
    fn one_scan_for_each_distinct(&mut self, input: Node, mut aggregate: Aggregate) -> Node {
        let distinct_args =
            || aggregate.calls.iter().filter(|(_, call)| call.distinct).map(|(_, call)| &call.args);
        let other_args = distinct_args().find(|args| Some(*args) != distinct_args().next()).cloned();
        let is_cheap = || {
            input.only_scans()
                && input.is_repeatable()
                && !aggregate.keys.iter().any(|(_, key)| is_volatile(key))
        };
        let Some(args) = other_args.filter(|_| is_cheap()) else {
            return input.then(Operator::Aggregate(aggregate));
        };
        let (copy, renamed) = input.renumbered(&mut self.ids);
        let keys = aggregate.keys.iter().map(|(_, key)| (self.ids.fresh(), key.clone())).collect();
        let calls = aggregate.calls.extract_if(.., |(_, call)| call.distinct && call.args == args).collect();
        let other = Aggregate { keys, calls };
        let same = aggregate.keys.iter().zip(&other.keys).map(|((id, key), (other, _))| {
            Expr::column(*id, key.ty.clone()).compare(Comparison::Same, Expr::column(*other, key.ty.clone()))
        });
        let (condition, mut other) = (same.collect(), Operator::Aggregate(other));
        other.rewrite_exprs(&mut |expr| rename(expr, &renamed));
        self.one_scan_for_each_distinct(input, aggregate).join(JoinKind::Inner, copy.then(other), condition)
    }

    /// The id of an equal call, which is added if there is none.
    fn id_for<Call: PartialEq>(&mut self, call: Call, calls: &mut Vec<(ColumnId, Call)>) -> ColumnId {
        calls.iter().find(|(_, other)| *other == call).map(|(id, _)| *id).unwrap_or_else(|| {
            let id = self.ids.fresh();
            calls.push((id, call));
            id
        })
    }

    /// Groups by all keys first if the calls allow it. Then repeats each row for each set, and groups again.
    fn grouping_sets(&mut self, input: Node, aggregate: Aggregate, sets: GroupingSets) -> Node {
        let Aggregate { keys, mut calls } = aggregate;
        let values: Vec<Column> = keys.iter().map(|(_, key)| self.ids.column(key.ty.clone())).collect();
        let computed = super::define(&values, keys.iter().map(|(_, key)| key.clone()).collect());
        let partials: Vec<Column> = calls.iter().map(|(_, call)| self.ids.column(call.ty.clone())).collect();
        let combined: Option<Vec<AggregateCall>> =
            calls.iter().zip(&partials).map(|((_, call), partial)| call.combine(partial.expr())).collect();
        let input = match combined {
            Some(combined) if !keys.is_empty() => {
                let replaced =
                    calls.iter_mut().zip(combined).map(|((_, call), new)| std::mem::replace(call, new));
                let calls = partials.iter().map(|partial| partial.id).zip(replaced).collect();
                input.then(Operator::Aggregate(Aggregate { keys: computed, calls }))
            }
            _ => input.project(computed),
        };
        let variant = |(index, set): (usize, &Vec<usize>)| -> Vec<Expr> {
            let key = |(place, value): (usize, &Column)| {
                if set.contains(&place) { value.expr() } else { Expr::null(value.ty.clone()) }
            };
            values.iter().enumerate().map(key).chain([integer(index)]).collect()
        };
        let variants: Vec<Vec<Expr>> = sets.sets.iter().enumerate().map(variant).collect();
        let empty_sets: Vec<Vec<Expr>> = sets
            .sets
            .iter()
            .zip(&variants)
            .filter(|(set, _)| set.is_empty())
            .map(|(_, row)| row.clone())
            .collect();
        let mut repeated: Vec<Column> =
            variants[0].iter().map(|value| self.ids.column(value.ty.clone())).collect();
        let mut node =
            input.then(Operator::Repeat { ids: repeated.iter().map(|column| column.id).collect(), variants });
        if !empty_sets.is_empty() {
            node = self.add_placeholders(node, empty_sets, &mut repeated, &mut calls);
        }
        let ids = keys.iter().map(|(id, _)| *id).chain([sets.index]);
        node.then(Operator::Aggregate(Aggregate {
            keys: ids.zip(repeated.iter().map(Column::expr)).collect(),
            calls,
        }))
    }

    /// Adds rows with these keys, which no call counts, so that an empty set has a group even with no input.
    fn add_placeholders(
        &mut self,
        input: Node,
        rows: Vec<Vec<Expr>>,
        keys: &mut [Column],
        calls: &mut [(ColumnId, AggregateCall)],
    ) -> Node {
        let placeholder: Vec<Column> = keys.iter().map(|key| self.ids.column(key.ty.clone())).collect();
        let mut real: Vec<Expr> = keys.iter().map(Column::expr).collect();
        keys.iter_mut().for_each(|key| key.id = self.ids.fresh());
        let mut columns = keys.to_vec();
        let is_real = self.ids.column(Type::Bool);
        for (_, call) in calls {
            rewrite_call(call, &mut |expr| {
                if expr.as_constant().is_none() {
                    let column = self.ids.column(expr.ty.clone());
                    real.push(std::mem::replace(expr, column.expr()));
                    columns.push(column);
                }
            });
            let skips_nulls = !matches!(call.function, AggregateFunction::Other(_))
                && call.args.first().is_some_and(|arg| arg.as_column().is_some());
            if !skips_nulls {
                restrict_call(call, is_real.expr());
            }
        }
        let nulls = columns[keys.len()..].iter().map(|column| Expr::null(column.ty.clone()));
        let unreal =
            placeholder.iter().map(Column::expr).chain(nulls).chain([Expr::boolean(false)]).collect();
        real.push(Expr::boolean(true));
        columns.push(is_real);
        let values = Node::leaf(Operator::Values { columns: placeholder, rows });
        Node {
            operator: Operator::Union(Mapping { columns, inputs: vec![real, unreal] }),
            inputs: vec![input, values],
        }
    }

    pub(super) fn window(&mut self, input: Node, mut window: Window) -> Node {
        let follows_input = |(_, call): &(ColumnId, WindowCall)| {
            use WindowFunction::{Lag, Lead, Ntile, RowNumber};
            matches!(call.function, RowNumber | Lag | Lead | Ntile)
        };
        if window.order.is_empty() && window.calls.iter().all(follows_input) {
            window.order = input.order().to_vec();
        }
        let (mut calls, mut results) = (vec![], vec![]);
        for (id, call) in window.calls {
            let WindowFunction::Aggregate(aggregate) = &call.function else {
                calls.push((id, call));
                continue;
            };
            let result = aggregate.decompose(&mut |part| {
                let ty = part.ty.clone();
                let function = WindowFunction::Aggregate(part);
                let part = WindowCall { function, args: vec![], frame: call.frame.clone(), ty: ty.clone() };
                Expr::column(self.id_for(part, &mut calls), ty)
            });
            results.push((id, result));
        }
        input.then(Operator::Window(Window { calls, ..window })).project(results)
    }

    pub(super) fn distinct_on(&mut self, input: Node, keys: Vec<Expr>, mut order: Vec<SortKey>) -> Node {
        order.retain(|key| !keys.contains(&key.expr));
        order.extend_from_slice(input.order());
        let number = self.ids.column(Type::Int8);
        numbering(input, number.id, keys, order, false).filter(vec![equal(number.expr(), Expr::bigint(1))])
    }
}

/// Numbers the rows of each partition from 1. With `ties`, peers get the number of the first of them.
pub fn numbering(input: Node, id: ColumnId, partition: Vec<Expr>, order: Vec<SortKey>, ties: bool) -> Node {
    let (start, end) = (FrameBound::Unbounded, FrameBound::CurrentRow);
    let frame = Frame { unit: FrameUnit::Range, start, end, exclusion: Exclusion::NoOthers };
    let function = if ties { WindowFunction::Rank } else { WindowFunction::RowNumber };
    let call = WindowCall { function, args: vec![], frame, ty: Type::Int8 };
    input.then(Operator::Window(Window { partition, order, calls: vec![(id, call)] }))
}
