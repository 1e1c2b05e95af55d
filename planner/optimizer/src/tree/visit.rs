//! The expressions that an operator reads, and the columns that it defines.

use damson_expr::Expr;
use damson_expr::aggregate::AggregateCall;
use damson_plan::logical::{JoinKind, Mapping};
use damson_plan::window::{FrameBound, Window, WindowFunction};
use damson_types::Type;
use damson_types::ids::ColumnId;

use super::{Aggregate, Claims, Limit, Operator, Store};

/// Defines functions that visit expressions, by shared or by mutable reference.
macro_rules! expression_visitors {
    ($call:ident, $window:ident, $operator:ident $(, $mutable:tt)?) => {
        pub fn $call(call: &$($mutable)? AggregateCall, visit: &mut dyn FnMut(&$($mutable)? Expr)) {
            for arg in &$($mutable)? call.args { visit(arg) }
            if let Some(filter) = &$($mutable)? call.filter { visit(filter) }
            for key in &$($mutable)? call.order { visit(&$($mutable)? key.expr) }
        }

        pub fn $window(window: &$($mutable)? Window, visit: &mut dyn FnMut(&$($mutable)? Expr)) {
            for key in &$($mutable)? window.partition { visit(key) }
            for key in &$($mutable)? window.order { visit(&$($mutable)? key.expr) }
            for (_, call) in &$($mutable)? window.calls {
                for arg in &$($mutable)? call.args { visit(arg) }
                if let WindowFunction::Aggregate(aggregate) = &$($mutable)? call.function {
                    $call(aggregate, visit)
                }
                for bound in [&$($mutable)? call.frame.start, &$($mutable)? call.frame.end] {
                    if let FrameBound::Preceding(offset) | FrameBound::Following(offset) = bound { visit(offset) }
                }
            }
        }

        impl Operator {
            pub fn $operator(&$($mutable)? self, visit: &mut dyn FnMut(&$($mutable)? Expr)) {
                match self {
                    Operator::Scan(_) | Operator::Source { .. } | Operator::ReadShared { .. } => {}
                    Operator::WorkTable { .. } | Operator::Number(_) => {}
                    Operator::Values { rows, .. }
                    | Operator::Repeat { variants: rows, .. }
                    | Operator::Union(Mapping { inputs: rows, .. })
                    | Operator::Recursive { mapping: Mapping { inputs: rows, .. }, .. } => {
                        for row in rows { for expr in row { visit(expr) } }
                    }
                    Operator::Filter(condition) => for term in condition { visit(term) },
                    Operator::Project(columns) => for (_, expr) in columns { visit(expr) },
                    Operator::Join { kind, condition } => {
                        for term in condition { visit(term) }
                        if let JoinKind::Mark { test: Some(test), .. } = kind { visit(test) }
                    }
                    Operator::Aggregate(Aggregate { keys, calls }) => {
                        for (_, key) in keys { visit(key) }
                        for (_, call) in calls { $call(call, visit) }
                    }
                    Operator::Window(window) => $window(window, visit),
                    Operator::Sort(keys) => for key in keys { visit(&$($mutable)? key.expr) },
                    Operator::Limit(Limit { offset, count, ties }) => {
                        for bound in [offset, count].into_iter().flatten() { visit(bound) }
                        for key in ties { visit(&$($mutable)? key.expr) }
                    }
                    Operator::Expand { calls, .. } => {
                        for call in calls { for arg in &$($mutable)? call.args { visit(arg) } }
                    }
                    Operator::Change(change) => {
                        if let Some(Claims { lock, delete, replace, .. }) = &$($mutable)? change.claims {
                            for when in [lock, delete, replace] { visit(when) }
                        }
                        if let Some(Store { when, values, key, route, checks, .. }) = &$($mutable)? change.store {
                            for expr in [when].into_iter().chain(route).chain(values).chain(key) { visit(expr) }
                            for check in checks { visit(&$($mutable)? check.condition) }
                        }
                    }
                }
            }
        }
    };
}
expression_visitors!(visit_call, visit_window, visit_exprs);
expression_visitors!(rewrite_call, rewrite_window, rewrite_exprs, mut);

impl Operator {
    pub fn any_expr(&self, test: &dyn Fn(&Expr) -> bool) -> bool {
        let mut found = false;
        self.visit_exprs(&mut |expr| found = found || test(expr));
        found
    }

    pub fn visit_definitions(&self, visit: &mut dyn FnMut(ColumnId, &Type)) {
        match self {
            Operator::Scan(scan) => {
                scan.fields.iter().for_each(|&(id, field)| visit(id, scan.field_type(field)))
            }
            Operator::Source { columns, .. }
            | Operator::Values { columns, .. }
            | Operator::WorkTable { columns, .. }
            | Operator::Union(Mapping { columns, .. })
            | Operator::Recursive { mapping: Mapping { columns, .. }, .. } => {
                columns.iter().for_each(|column| visit(column.id, &column.ty))
            }
            Operator::ReadShared { columns, .. } => {
                columns.iter().for_each(|(column, _)| visit(column.id, &column.ty))
            }
            Operator::Project(columns) => columns.iter().for_each(|(id, expr)| visit(*id, &expr.ty)),
            Operator::Join { kind: JoinKind::Mark { mark, .. }, .. } => visit(*mark, &Type::Bool),
            Operator::Aggregate(Aggregate { keys, calls }) => {
                keys.iter().for_each(|(id, key)| visit(*id, &key.ty));
                calls.iter().for_each(|(id, call)| visit(*id, &call.ty));
            }
            Operator::Window(window) => window.calls.iter().for_each(|(id, call)| visit(*id, &call.ty)),
            Operator::Repeat { ids, variants } => {
                ids.iter().zip(&variants[0]).for_each(|(id, expr)| visit(*id, &expr.ty))
            }
            Operator::Expand { calls, ordinality } => {
                calls.iter().flat_map(|call| &call.columns).for_each(|column| visit(column.id, &column.ty));
                ordinality.iter().for_each(|id| visit(*id, &Type::Int8));
            }
            Operator::Number(id) => visit(*id, &Type::Int8),
            Operator::Filter(_) | Operator::Join { .. } | Operator::Sort(_) => {}
            Operator::Limit(_) | Operator::Change(_) => {}
        }
    }

    pub(super) fn rewrite_definitions(&mut self, visit: &mut dyn FnMut(&mut ColumnId)) {
        match self {
            Operator::Scan(scan) => scan.fields.iter_mut().for_each(|(id, _)| visit(id)),
            Operator::Source { columns, .. }
            | Operator::Values { columns, .. }
            | Operator::WorkTable { columns, .. }
            | Operator::Union(Mapping { columns, .. })
            | Operator::Recursive { mapping: Mapping { columns, .. }, .. } => {
                columns.iter_mut().for_each(|column| visit(&mut column.id))
            }
            Operator::ReadShared { columns, .. } => {
                columns.iter_mut().for_each(|(column, _)| visit(&mut column.id))
            }
            Operator::Project(columns) => columns.iter_mut().for_each(|(id, _)| visit(id)),
            Operator::Join { kind: JoinKind::Mark { mark: id, .. }, .. } | Operator::Number(id) => visit(id),
            Operator::Aggregate(Aggregate { keys, calls }) => {
                keys.iter_mut().for_each(|(id, _)| visit(id));
                calls.iter_mut().for_each(|(id, _)| visit(id));
            }
            Operator::Window(window) => window.calls.iter_mut().for_each(|(id, _)| visit(id)),
            Operator::Repeat { ids, .. } => ids.iter_mut().for_each(visit),
            Operator::Expand { calls, ordinality } => {
                calls.iter_mut().flat_map(|call| &mut call.columns).for_each(|column| visit(&mut column.id));
                ordinality.iter_mut().for_each(visit);
            }
            Operator::Filter(_) | Operator::Join { .. } | Operator::Sort(_) => {}
            Operator::Limit(_) | Operator::Change(_) => {}
        }
    }

    /// Whether its rows come in the order of its input's.
    pub fn keeps_order(&self) -> bool {
        use Operator::{Change, Expand, Filter, Limit, Number, Project};
        matches!(self, Filter(_) | Project(_) | Expand { .. } | Limit(_) | Number(_) | Change(_))
    }
}
