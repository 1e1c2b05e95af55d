//! Follows through a whole query the arrays that are made from catalog vectors, and so count from 0.
//!
//! Their values do not say so. One that is printed or sent to the client is given its bound at the last moment. Any
//! other use that would show the bound, or would store the array without it, is refused.

use damson_expr::aggregate::AggregateCall;
use damson_expr::{Expr, ExprKind, resolve};
use damson_plan::logical::{Column, Node, Operator, Query, SetKind};
use damson_plan::window::WindowFunction;
use damson_types::ids::ColumnId;
use damson_types::{Error, Result, Type};
use foldhash::HashMap;

use super::traverse::{each_expression, each_operator, operator as expressions_of};
use super::vectors::is_vector;

/// The functions whose results do not depend on the lower bounds of their arguments.
const IGNORE_BOUNDS: &str = "any all cardinality array_length array_ndims array_to_string trim_array width_bucket \
    @> <@ && arraycontains arraycontained arrayoverlap counted_from_zero to_json to_jsonb array_to_json \
    json_build_array jsonb_build_array json_build_object jsonb_build_object pg_typeof";

/// Those whose results have the lower bound of their first array that is not empty.
const KEEP_BOUNDS: &str = "|| array_append array_prepend array_cat array_remove array_replace";

#[derive(Clone, Copy, PartialEq)]
enum Start {
    One,
    Zero,
    /// It differs between rows.
    Either,
}

impl Start {
    fn or(self, other: Start) -> Start {
        if self == other { self } else { Start::Either }
    }
}

/// With `is_sent`, the query's rows are the statement's result.
pub fn settle(query: &mut Query, is_sent: bool) -> Result<()> {
    let mut has_vectors = false;
    expressions(query, &mut |expr| has_vectors |= mentions_vector(expr));
    if !has_vectors {
        return Ok(());
    }
    give_bounds(query, is_sent);
    let starts = Starts::of(query);
    let mut is_right = query.output.iter().all(|column| starts.start(&column.expr()) == Start::One);
    expressions(query, &mut |expr| is_right &= expr.walk().all(|part| starts.allows_call(part)));
    operators(query, &mut |operator| is_right &= starts.allows(operator));
    if is_right {
        return Ok(());
    }
    Err(Error::unsupported(
        "this use of an array that may be made from an int2vector or oidvector, and so count from 0,",
    )
    .hint("Use the vector itself, or a slice such as indkey[:], which counts from 1."))
}

fn mentions_vector(expr: &Expr) -> bool {
    is_vector(&expr.ty) || expr.args.iter().any(mentions_vector)
}

fn roots(query: &mut Query) -> impl Iterator<Item = &mut Node> {
    query.ctes.iter_mut().map(|cte| &mut cte.body).chain([&mut query.root])
}

fn expressions(query: &mut Query, visit: &mut dyn FnMut(&mut Expr)) {
    roots(query).for_each(|root| each_expression(root, visit));
}

fn operators(query: &mut Query, visit: &mut dyn FnMut(&mut Operator)) {
    roots(query).for_each(|root| each_operator(root, visit));
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

/// Whether it is an array that is one of its arguments, perhaps with its elements cast.
fn passes_array_on(expr: &Expr) -> bool {
    matches!(expr.ty, Type::Array(_))
        && match &expr.kind {
            ExprKind::Cast(_) | ExprKind::Case | ExprKind::Coalesce => true,
            ExprKind::SessionCall(function) => function.oid.is_none() && function.name.starts_with("reg"),
            _ => false,
        }
}

fn collects_vectors(call: &AggregateCall) -> bool {
    matches!(call.ty, Type::Array(_)) && call.args.iter().any(|arg| is_vector(&arg.ty))
}

/// Puts the arrays that are printed or sent into the form that has the bound, where that can be done.
fn give_bounds(query: &mut Query, is_sent: bool) {
    let starts = Starts::of(query);
    let mut reads = HashMap::<ColumnId, usize>::default();
    let mut count = |id| *reads.entry(id).or_default() += 1;
    query.output.iter().for_each(|column| count(column.id));
    expressions(query, &mut |expr| expr.columns().for_each(&mut count));

    // The columns that must have their bounds already where they are computed.
    let mut wanted = vec![];
    expressions(query, &mut |expr| {
        expr.rewrite(&mut |part| {
            if matches!(part.kind, ExprKind::Cast(_)) && part.ty.is_string() {
                starts.give_bound(&mut part.args[0], &mut wanted);
            }
        })
    });
    let mut sent = vec![];
    for column in
        query.output.iter_mut().filter(|column| is_sent && starts.start(&column.expr()) != Start::One)
    {
        let mut value = column.expr();
        starts.give_bound(&mut value, &mut wanted);
        column.id = query.ids.fresh();
        sent.push((column.id, value));
    }
    query.root = std::mem::take(&mut query.root).project(sent);
    while let Some(id) = wanted.pop() {
        operators(query, &mut |operator| {
            if let (Operator::Project(columns), 1) = (operator, reads[&id])
                && let Some((_, definition)) = columns.iter_mut().find(|(defined, _)| *defined == id)
            {
                starts.give_bound(definition, &mut wanted);
            }
        });
    }
}

/// Where the columns start that are computed arrays.
struct Starts(HashMap<ColumnId, Start>);

impl Starts {
    fn of(query: &mut Query) -> Starts {
        let outputs: Vec<Vec<Column>> = query.ctes.iter().map(|cte| cte.output.clone()).collect();
        let mut definitions = vec![];
        operators(query, &mut |operator| definitions.extend(definitions_in(operator, &outputs)));
        definitions.retain(|(_, value)| matches!(value.ty, Type::Array(_)));
        // A column is newer than those that it is made from.
        definitions.sort_by_key(|(id, _)| id.0);
        let mut starts = Starts(HashMap::default());
        loop {
            let before = starts.0.clone();
            for (id, value) in &definitions {
                let start = starts.start(value);
                starts.0.entry(*id).and_modify(|known| *known = known.or(start)).or_insert(start);
            }
            if starts.0 == before {
                return starts;
            }
        }
    }

    fn start(&self, expr: &Expr) -> Start {
        let arrays =
            expr.args.iter().filter(|arg| arg.ty.element().is_some() && *arg != &Expr::null(arg.ty.clone()));
        let of_arguments = || {
            let starts = arrays.map(|arg| if is_vector(&arg.ty) { Start::Zero } else { self.start(arg) });
            starts.reduce(Start::or).unwrap_or(Start::One)
        };
        match &expr.kind {
            ExprKind::Column(id) => self.0.get(id).copied().unwrap_or(Start::One),
            ExprKind::Call(function) if is_among(KEEP_BOUNDS, function.name()) => {
                of_arguments().or(Start::One)
            }
            _ if passes_array_on(expr) => of_arguments(),
            _ => Start::One,
        }
    }

    /// Adds to `wanted` the columns for which that must be done earlier.
    fn give_bound(&self, array: &mut Expr, wanted: &mut Vec<ColumnId>) {
        match self.start(array) {
            Start::One => {}
            Start::Zero => *array = resolve::counted_from_zero(array.clone()),
            Start::Either if passes_array_on(array) => {
                array.args.iter_mut().for_each(|arg| self.give_bound(arg, wanted))
            }
            Start::Either => wanted.extend(array.as_column()),
        }
    }

    fn allows_call(&self, expr: &Expr) -> bool {
        expr.args.iter().all(|arg| self.start(arg) == Start::One)
            || match &expr.kind {
                ExprKind::IsNull => true,
                // Arrays with different bounds are unequal, whatever their elements.
                ExprKind::Compare(_) => expr.args.iter().all(|arg| self.start(arg) == Start::Zero),
                ExprKind::Call(function) => {
                    is_among(IGNORE_BOUNDS, function.name()) || is_among(KEEP_BOUNDS, function.name())
                }
                _ => passes_array_on(expr),
            }
    }

    fn allows(&self, operator: &mut Operator) -> bool {
        let is_plain = |expr: &Expr| self.start(expr) == Start::One;
        let compare_alike = |expr: &Expr| self.start(expr) != Start::Either;
        match operator {
            Operator::Project(_) | Operator::Values { .. } => true,
            Operator::Sort(keys) => keys.iter().all(|key| compare_alike(&key.expr)),
            Operator::SetOperation { kind, all, mapping } => {
                *all && *kind == SetKind::Union
                    || mapping.columns.iter().all(|column| compare_alike(&column.expr()))
            }
            Operator::Aggregate(aggregate) => {
                aggregate.keys.iter().all(|(_, key)| compare_alike(key))
                    && aggregate.calls.iter().all(|(_, call)| !collects_vectors(call) && call.args.iter().all(is_plain))
            }
            Operator::Window(window) if window.calls.iter().any(|(_, call)| {
                matches!(&call.function, WindowFunction::Aggregate(call) if collects_vectors(call))
            }) => false,
            Operator::Expand { calls, .. } => {
                let numbering = calls.iter().filter(|call| call.function.name() == "generate_subscripts");
                numbering.flat_map(|call| &call.args).all(is_plain)
            }
            _ => {
                let mut is_allowed = true;
                expressions_of(operator, &mut |expr| is_allowed &= is_plain(expr));
                is_allowed
            }
        }
    }
}

/// The values that an operator gives its columns. `outputs` are those of the `WITH` queries.
fn definitions_in(operator: &Operator, outputs: &[Vec<Column>]) -> Vec<(ColumnId, Expr)> {
    let by_position = |columns: &[Column], rows: &[Vec<Expr>]| {
        rows.iter().flat_map(|row| columns.iter().map(|column| column.id).zip(row.iter().cloned())).collect()
    };
    match operator {
        Operator::Project(columns) => columns.clone(),
        Operator::Aggregate(aggregate) => aggregate.keys.clone(),
        Operator::Values { columns, rows } => by_position(columns, rows),
        Operator::SetOperation { mapping, .. } => by_position(&mapping.columns, &mapping.inputs),
        Operator::CteScan { cte, columns } => {
            by_position(columns, &[outputs[*cte].iter().map(Column::expr).collect()])
        }
        _ => vec![],
    }
}
