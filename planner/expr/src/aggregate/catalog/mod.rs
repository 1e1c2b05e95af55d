//! The aggregates by name, and how each is made of simpler ones.

mod collect;
mod distinct_sketch;
mod moments;
mod ordered;
mod reduce;

use std::sync::LazyLock;

use damson_types::{Error, Result, SqlState, Type};

use super::float_sum::FloatSum;
use super::{Accumulator, AggregateCall, AggregateFunction};
use crate::errors::fail;
use crate::function::{Function, functions, internal};
use crate::resolve::{self, Registry};
use crate::{Arithmetic, CastKind, Expr, ExprKind, Settings, SortKey};

type Make = fn(&AggregateCall, &Settings) -> Box<dyn Accumulator>;

#[derive(Clone, Copy)]
enum Form {
    Basic(AggregateFunction),
    /// An expression of other aggregates.
    Derived(fn(&mut Parts) -> Expr),
    /// An accumulator, and the name of the aggregate that merges its results, if one can.
    Kernel(Make, Option<&'static str>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Plain,
    /// The last parameter is the one in `WITHIN GROUP`.
    WithinGroup,
    Internal,
}

pub(crate) struct Definition(&'static str, Use, Form);

impl Definition {
    pub(crate) fn is_public(&self) -> bool {
        self.1 != Use::Internal
    }
}

const fn plain(declaration: &'static str, form: Form) -> Definition {
    Definition(declaration, Use::Plain, form)
}

const fn hidden(declaration: &'static str, form: Form) -> Definition {
    Definition(declaration, Use::Internal, form)
}

#[rustfmt::skip]
static DEFINITIONS: &[Definition] = &[
    plain("count() int8; count(any) int8", Form::Basic(AggregateFunction::Count)),
    plain("sum($) int8 for int2 int4; sum(int8) numeric; sum($) $ for numeric float4 float8", Form::Basic(AggregateFunction::Sum)),
    plain("sum(interval) interval", Form::Kernel(reduce::interval_sum, Some("sum"))),
    hidden("tentative_sum(float8) float8", Form::Kernel(|_, _| Box::new(FloatSum::tentative()), Some("tentative_sum"))),
    plain("min($) $ for int2 int4 int8 numeric float4 float8 text bpchar date time timetz timestamp timestamptz interval oid inet anyarray", Form::Basic(AggregateFunction::Min)),
    plain("max($) $ for int2 int4 int8 numeric float4 float8 text bpchar date time timetz timestamp timestamptz interval oid inet anyarray", Form::Basic(AggregateFunction::Max)),
    plain("any_value(anyelement) anyelement; bool_and every(bool) bool", Form::Derived(|parts| parts.of_arguments(AggregateFunction::Min))),
    plain("bool_or(bool) bool", Form::Derived(|parts| parts.of_arguments(AggregateFunction::Max))),
    plain("avg($) numeric for int2 int4 int8 numeric; avg($) float8 for float4 float8; avg(interval) interval", Form::Derived(average)),
    plain("bit_and($) $ for int2 int4 int8", Form::Kernel(|call, _| reduce::bits(call, |a, b| a & b), Some("bit_and"))),
    plain("bit_or($) $ for int2 int4 int8", Form::Kernel(|call, _| reduce::bits(call, |a, b| a | b), Some("bit_or"))),
    plain("bit_xor($) $ for int2 int4 int8", Form::Kernel(|call, _| reduce::bits(call, |a, b| a ^ b), Some("bit_xor"))),

    plain("var_pop var_samp variance stddev_pop stddev_samp stddev($) numeric for int2 int4 int8 numeric", Form::Derived(moments::exact_spread)),
    plain("var_pop var_samp variance stddev_pop stddev_samp stddev($) float8 for float4 float8", Form::Derived(moments::statistic)),
    plain("corr covar_pop covar_samp regr_avgx regr_avgy regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy(float8, float8) float8", Form::Derived(moments::statistic)),
    plain("regr_count(float8, float8) int8", Form::Derived(|parts| moments::statistic(parts).cast(Type::Int8, CastKind::Explicit))),
    hidden("sum_of_squares(any) numeric", Form::Kernel(moments::sum_of_squares, Some("sum"))),
    hidden("moments(...any) bytea", Form::Kernel(|_, _| moments::accumulator(false), Some("merge_moments"))),
    hidden("merge_moments(bytea) bytea", Form::Kernel(|_, _| moments::accumulator(true), Some("merge_moments"))),

    plain("approx_count_distinct(any) int8", Form::Derived(|parts| {
        internal("sketch_estimate", vec![parts.named("distinct_sketch", Type::Bytea)], Type::Int8)
    })),
    hidden("distinct_sketch(any) bytea", Form::Kernel(|call, _| distinct_sketch::accumulator(Some(&call.args[0].ty)), Some("merge_sketches"))),
    hidden("merge_sketches(bytea) bytea", Form::Kernel(|_, _| distinct_sketch::accumulator(None), Some("merge_sketches"))),

    plain("string_agg($, $) $ for text bytea", Form::Kernel(collect::strings, None)),
    plain("array_agg(anynonarray) anyarray; array_agg(anyarray) anyarray", Form::Kernel(collect::array, None)),
    plain("json_agg(any) json; jsonb_agg(any) jsonb", Form::Kernel(collect::json_array, None)),
    plain("json_object_agg(any, any) json; jsonb_object_agg(any, any) jsonb", Form::Kernel(collect::json_object, None)),

    Definition("percentile_cont(float8, $) $ for float8 interval; percentile_cont(float8[], $) $[] for float8 interval", Use::WithinGroup, Form::Kernel(ordered::continuous, None)),
    Definition("percentile_cont(float8, $) $ for timestamp timestamptz", Use::WithinGroup, Form::Kernel(ordered::continuous, None)),
    Definition("percentile_disc(float8, anyelement) anyelement; percentile_disc(float8[], anyelement) anyarray", Use::WithinGroup, Form::Kernel(ordered::discrete, None)),
    Definition("mode(anyelement) anyelement", Use::WithinGroup, Form::Kernel(ordered::mode, None)),
    plain("median($) $ for float8 interval timestamp timestamptz; approx_percentile approx_quantile(float8, float8) float8", Form::Kernel(ordered::continuous, None)),
    hidden("rank dense_rank(any) int8; percent_rank cume_dist(any) float8", Form::Derived(ordered::hypothetical)),
];

/// The scalar functions that turn states into results.
pub(crate) const FINISHERS: &[Function] = functions! {
    "float_statistic(text, bytea) float8" [internal] => Float(moments::finish),
    "exact_spread(text, int8, numeric, numeric) numeric" [internal] => Any(moments::finish_exact),
    "sketch_estimate(bytea) int8" [internal] => Int(|r| Ok(distinct_sketch::estimate(r.bytes(0)))),
};

pub(crate) static AGGREGATES: LazyLock<Registry<Definition>> =
    LazyLock::new(|| Registry::new(DEFINITIONS.iter().map(|definition| (definition.0, definition))));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct AggregateId(u16);

impl AggregateId {
    pub fn accumulator(self, call: &AggregateCall, settings: &Settings) -> Result<Box<dyn Accumulator>> {
        match AGGREGATES.get(self.0).entry.2 {
            Form::Kernel(make, _) => Ok(make(call, settings)),
            _ => Err(Error::internal(format!("the aggregate {} was not decomposed", call.name()))),
        }
    }
}

fn new_call(id: u16, args: Vec<Expr>, ty: Type) -> AggregateCall {
    let function = match AGGREGATES.get(id).entry.2 {
        Form::Basic(function) => function,
        _ => AggregateFunction::Other(AggregateId(id)),
    };
    AggregateCall { function, args, distinct: false, filter: None, order: vec![], ty }
}

/// The overload of an aggregate that gives this type.
fn call_giving(name: &str, args: Vec<Expr>, ty: Type) -> AggregateCall {
    let gives =
        |id: &&u16| AGGREGATES.get(**id).signature.result.exact().is_some_and(|result| result.is_like(&ty));
    let id =
        AGGREGATES.named(name).iter().find(gives).unwrap_or_else(|| panic!("no aggregate {name} gives {ty}"));
    new_call(*id, args, ty)
}

fn choose(name: &str, args: Vec<Expr>, wanted: Use) -> Result<AggregateCall> {
    let ids = AGGREGATES.named(name);
    let candidates = match (ids.first().map(|id| AGGREGATES.get(*id).entry.1), wanted) {
        (Some(Use::WithinGroup), Use::Plain) => {
            return fail(
                SqlState::WRONG_OBJECT_TYPE,
                format!("WITHIN GROUP is required for ordered-set aggregate {name}"),
            );
        }
        (Some(Use::Plain), Use::WithinGroup) => {
            let message = format!("{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP");
            return fail(SqlState::WRONG_OBJECT_TYPE, message);
        }
        (Some(Use::Internal), _) => vec![],
        _ => AGGREGATES.candidates(name),
    };
    let chosen = resolve::choose(name, &candidates, args.into())?;
    Ok(new_call(ids[chosen.position], chosen.args, chosen.result))
}

/// `count(*)` has no arguments. The caller sets `distinct`, `filter` and `order`.
pub fn aggregate(name: &str, args: Vec<Expr>) -> Result<AggregateCall> {
    let args = if name.starts_with("json") { resolve::with_names(args)? } else { args };
    let mut call = choose(name, args, Use::Plain)?;
    // The result is one of the values, so it keeps their layout.
    if matches!(name, "min" | "max") && call.ty.is_like(&call.args[0].ty) {
        call.ty = call.args[0].ty.clone();
    }
    Ok(call)
}

/// `name(direct) WITHIN GROUP (ORDER BY order)`. The caller sets `filter` only.
pub fn ordered_aggregate(name: &str, mut direct: Vec<Expr>, order: Vec<SortKey>) -> Result<AggregateCall> {
    if let "rank" | "dense_rank" | "percent_rank" | "cume_dist" = name {
        let ty = if matches!(name, "rank" | "dense_rank") { Type::Int8 } else { Type::Float8 };
        return Ok(call_giving(name, vec![ordered::rows_before(name, direct, order)?], ty));
    }
    let descending = order.iter().any(|key| key.descending);
    direct.extend(order.into_iter().map(|key| key.expr));
    let mut call = choose(name, direct, Use::WithinGroup)?;
    call.args.rotate_right(1);
    if !call.args[0].ty.is_ordered() {
        let message = format!("could not identify an ordering operator for type {}", call.args[0].ty);
        return fail(SqlState::UNDEFINED_FUNCTION, message);
    }
    call.args.push(Expr::boolean(descending));
    Ok(call)
}

/// Makes the parts of a call, each with its `DISTINCT` and `FILTER`.
struct Parts<'a> {
    whole: &'a AggregateCall,
    read: &'a mut dyn FnMut(AggregateCall) -> Expr,
}

impl Parts<'_> {
    fn add(&mut self, part: AggregateCall) -> Expr {
        (self.read)(AggregateCall {
            distinct: self.whole.distinct || part.distinct,
            filter: self.whole.filter.clone(),
            ..part
        })
    }

    fn basic(&mut self, function: AggregateFunction, args: Vec<Expr>, ty: Type) -> Expr {
        self.add(AggregateCall { function, args, distinct: false, filter: None, order: vec![], ty })
    }

    fn of_arguments(&mut self, function: AggregateFunction) -> Expr {
        self.basic(function, self.whole.args.clone(), self.whole.ty.clone())
    }

    fn named(&mut self, name: &str, ty: Type) -> Expr {
        self.add(call_giving(name, self.whole.args.clone(), ty))
    }

    fn count(&mut self) -> Expr {
        self.basic(AggregateFunction::Count, self.whole.args.clone(), Type::Int8)
    }

    /// The sum of the argument, as the type of the whole.
    fn sum(&mut self) -> Expr {
        let (arg, ty) = (self.whole.args[0].clone(), self.whole.ty.clone());
        match arg.ty {
            Type::Int2 | Type::Int4 => {
                self.basic(AggregateFunction::Sum, vec![arg], Type::Int8).cast(ty, CastKind::Implicit)
            }
            Type::Float4 => {
                self.basic(AggregateFunction::Sum, vec![arg.cast(Type::Float8, CastKind::Implicit)], ty)
            }
            _ => self.named("sum", ty),
        }
    }
}

fn average(parts: &mut Parts) -> Expr {
    let (sum, count, ty) = (parts.sum(), parts.count(), parts.whole.ty.clone());
    if ty == Type::Interval {
        return resolve::operator("/", vec![sum, count]).expect("an interval can be divided");
    }
    Expr::new(
        ExprKind::Arithmetic(Arithmetic::Divide),
        vec![sum, count.cast(ty.clone(), CastKind::Implicit)],
        ty,
    )
}

impl AggregateCall {
    pub fn name(&self) -> &'static str {
        match self.function {
            AggregateFunction::Count | AggregateFunction::SumOfCounts => "count",
            AggregateFunction::Sum => "sum",
            AggregateFunction::Min => "min",
            AggregateFunction::Max => "max",
            AggregateFunction::First => "first",
            AggregateFunction::Other(id) => AGGREGATES.get(id.0).name,
        }
    }

    fn form(&self) -> Form {
        match self.function {
            AggregateFunction::Other(id) => AGGREGATES.get(id.0).entry.2,
            basic => Form::Basic(basic),
        }
    }

    /// The same value from simpler aggregates, as `avg` from `sum` and `count`. `part` takes each of
    /// them and returns the expression that reads it. A simple call is its own only part.
    /// Every plan must do this: only parts have accumulators.
    pub fn decompose(&self, part: &mut dyn FnMut(AggregateCall) -> Expr) -> Expr {
        match self.form() {
            Form::Derived(derive) => derive(&mut Parts { whole: self, read: part }),
            _ => part(self.clone()),
        }
    }

    /// The same aggregate for rows that may yet be dropped: only what combines its results can overflow. `None` if there
    /// is no such form.
    pub fn tentative(&self) -> Option<AggregateFunction> {
        match (self.name(), &self.ty) {
            ("sum", Type::Float8) => Some(call_giving("tentative_sum", vec![], Type::Float8).function),
            ("sum", Type::Float4 | Type::Interval) => None,
            _ => Some(self.function),
        }
    }

    /// The aggregate, of the same type, that merges this one's results over subsets of the rows.
    /// `None` if there is none, as with `DISTINCT` or `ORDER BY`.
    pub fn combine(&self, partial: Expr) -> Option<AggregateCall> {
        let function = match self.form() {
            _ if self.distinct || !self.order.is_empty() => return None,
            Form::Basic(AggregateFunction::Count) => AggregateFunction::SumOfCounts,
            Form::Basic(function) => function,
            Form::Kernel(_, merger) => return Some(call_giving(merger?, vec![partial], self.ty.clone())),
            Form::Derived(_) => return None,
        };
        Some(AggregateCall {
            function,
            args: vec![partial],
            distinct: false,
            filter: None,
            order: vec![],
            ty: self.ty.clone(),
        })
    }
}
