//! Questions about expressions, and small builders.

use damson_expr::aggregate::{AggregateCall, AggregateFunction};
use damson_expr::{Arithmetic, Comparison, Expr, ExprKind, Settings, Volatility, cast};
use damson_plan::window::{Window, WindowFunction};
use damson_types::ids::ColumnId;
use damson_types::{Numeric, Result, Type, Value, hash, key, rows};

use crate::column_set::ColumnSet;

pub fn is_volatile(expr: &Expr) -> bool {
    expr.own_volatility() == Volatility::Volatile || expr.args.iter().any(is_volatile)
}

pub fn reads_columns(expr: &Expr) -> bool {
    matches!(expr.kind, ExprKind::Column(_)) || expr.args.iter().any(reads_columns)
}

/// Whether it has one value throughout the statement.
pub fn is_fixed(expr: &Expr) -> bool {
    !reads_columns(expr) && !is_volatile(expr)
}

pub fn is_integer(ty: &Type) -> bool {
    matches!(ty, Type::Int2 | Type::Int4 | Type::Int8)
}

pub fn integer_range(ty: &Type) -> std::ops::RangeInclusive<i64> {
    match ty {
        Type::Int2 => i16::MIN.into()..=i16::MAX.into(),
        Type::Int4 => i32::MIN.into()..=i32::MAX.into(),
        _ => i64::MIN..=i64::MAX,
    }
}

pub fn as_integer(expr: &Expr) -> Option<i64> {
    if let Some(Value::Int(value)) = expr.as_constant() { Some(*value) } else { None }
}

/// The expression within casts that change neither equality nor order.
pub fn without_widening(expr: &Expr) -> &Expr {
    let ExprKind::Cast(_) = expr.kind else { return expr };
    let widens = match (&expr.args[0].ty, &expr.ty) {
        (Type::Int2, Type::Int4 | Type::Int8) | (Type::Int4, Type::Int8) => true,
        (Type::Numeric(_), Type::Numeric(None)) | (Type::Varchar(_), Type::Text) => true,
        (from, Type::Numeric(None)) => is_integer(from),
        _ => false,
    };
    if widens { without_widening(&expr.args[0]) } else { expr }
}

/// The innermost expression that hashes as this one does.
pub fn hashed_part(expr: &Expr) -> &Expr {
    match expr.kind {
        ExprKind::Cast(_) if hash::cast_keeps_hash(&expr.args[0].ty, &expr.ty) => hashed_part(&expr.args[0]),
        _ => expr,
    }
}

pub fn as_equality(expr: &Expr) -> Option<(&Expr, &Expr)> {
    matches!(expr.kind, ExprKind::Compare(Comparison::Equal)).then(|| (&expr.args[0], &expr.args[1]))
}

/// The two sides of an equality, in both orders.
pub fn equality_sides(expr: &Expr) -> impl Iterator<Item = (&Expr, &Expr)> {
    as_equality(expr).into_iter().flat_map(|(a, b)| [(a, b), (b, a)])
}

/// Whether the expression is NULL whenever all of `nulls` are.
pub fn is_null_with(expr: &Expr, nulls: &ColumnSet) -> bool {
    let any = || expr.args.iter().any(|arg| is_null_with(arg, nulls));
    match &expr.kind {
        ExprKind::Column(id) => nulls.contains(*id),
        ExprKind::Compare(Comparison::Same) => false,
        ExprKind::Compare(_) | ExprKind::Not | ExprKind::Like { .. } => any(),
        ExprKind::Arithmetic(_) | ExprKind::Cast(_) => any(),
        ExprKind::Call(function) => function.is_strict() && any(),
        ExprKind::InList => is_null_with(&expr.args[0], nulls),
        _ => false,
    }
}

/// Whether the condition cannot be true when all of `nulls` are NULL.
pub fn rejects_nulls(condition: &Expr, nulls: &ColumnSet) -> bool {
    match condition.kind {
        ExprKind::And => condition.args.iter().any(|term| rejects_nulls(term, nulls)),
        ExprKind::Or => condition.args.iter().all(|term| rejects_nulls(term, nulls)),
        ExprKind::Not if condition.args[0].kind == ExprKind::IsNull => {
            is_null_with(&condition.args[0].args[0], nulls)
        }
        _ => is_null_with(condition, nulls),
    }
}

/// Whether no row can make it raise an error, short of a numeric with over 131,072 digits.
pub fn cannot_fail(expr: &Expr) -> bool {
    let fits_a_float = |ty: &Type| match ty {
        Type::Numeric(Some(digits)) => digits.precision <= 100 && digits.scale.abs() <= 100,
        _ => is_integer(ty),
    };
    let is_safe = match &expr.kind {
        ExprKind::Call(_) | ExprKind::SessionCall(_) | ExprKind::Raise(_) => false,
        ExprKind::Cast(_) => {
            let from = &expr.args[0].ty;
            cast::keeps_values(from, &expr.ty)
                || without_widening(expr) != expr
                || expr.ty == Type::Float8 && fits_a_float(from)
        }
        ExprKind::Arithmetic(_) if matches!(expr.ty, Type::Float4 | Type::Float8) => false,
        ExprKind::Arithmetic(Arithmetic::Divide | Arithmetic::Remainder) => {
            is_never_zero(&expr.args[1]) && (!is_integer(&expr.ty) || as_integer(&expr.args[1]) > Some(0))
        }
        ExprKind::Arithmetic(_) => matches!(expr.ty, Type::Numeric(_)),
        _ => true,
    };
    is_safe && expr.args.iter().all(cannot_fail)
}

fn zero(ty: &Type) -> Option<Value> {
    match ty {
        Type::Numeric(_) => Some(Value::Numeric(Numeric::from_scaled(0, 0))),
        Type::Float4 | Type::Float8 => Some(Value::Float(0.0)),
        _ => is_integer(ty).then_some(Value::Int(0)),
    }
}

/// The number, or NULL if it is zero.
pub fn unless_zero(number: Expr) -> Expr {
    let Some(zero) = zero(&number.ty).filter(|_| number.as_constant().is_none()) else { return number };
    let (null, zero) = (Expr::null(number.ty.clone()), Expr::constant(zero, number.ty.clone()));
    case([(number.clone().compare(Comparison::NotEqual, zero), number)], null)
}

fn is_never_zero(number: &Expr) -> bool {
    let is_zero = |expr: &Expr| {
        expr.as_constant()
            .zip(zero(&expr.ty))
            .map(|(value, zero)| !value.is_null() && key::compare(value, &zero, &expr.ty).is_eq())
    };
    match (&number.kind, &number.args[..]) {
        (ExprKind::Case, [when, then, otherwise]) => {
            let tests_it = when.kind == ExprKind::Compare(Comparison::NotEqual)
                && without_widening(&when.args[0]) == without_widening(then);
            tests_it && is_zero(&when.args[1]) == Some(true) && is_never_zero(otherwise)
        }
        _ => is_zero(number) == Some(false),
    }
}

/// Replaces columns for which `with` has an expression.
pub fn substitute(expr: &mut Expr, with: &dyn Fn(ColumnId) -> Option<Expr>) {
    match expr.kind {
        ExprKind::Column(id) => {
            if let Some(replacement) = with(id) {
                *expr = replacement;
            }
        }
        _ => expr.args.iter_mut().for_each(|arg| substitute(arg, with)),
    }
}

/// Replaces the columns that `definitions` define.
pub fn inline(expr: &mut Expr, definitions: &[(ColumnId, Expr)]) {
    substitute(expr, &|id| definitions.iter().find(|(defined, _)| *defined == id).map(|(_, by)| by.clone()));
}

pub fn integer(value: usize) -> Expr {
    Expr::constant(Value::Int(value as i64), Type::Int4)
}

pub fn equal(left: Expr, right: Expr) -> Expr {
    left.compare(Comparison::Equal, right)
}

pub fn not_null(expr: Expr) -> Expr {
    expr.null_test().negated()
}

pub fn coalesce(first: Expr, second: Expr) -> Expr {
    let ty = first.ty.clone();
    Expr::new(ExprKind::Coalesce, vec![first, second], ty)
}

pub fn case(arms: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Expr) -> Expr {
    let mut args: Vec<Expr> = arms.into_iter().flat_map(|(when, then)| [when, then]).collect();
    if args.is_empty() {
        return otherwise;
    }
    let ty = otherwise.ty.clone();
    args.push(otherwise);
    Expr::new(ExprKind::Case, args, ty)
}

pub fn arithmetic(left: Expr, operation: Arithmetic, right: Expr) -> Expr {
    let ty = left.ty.clone();
    Expr::new(ExprKind::Arithmetic(operation), vec![left, right], ty)
}

pub fn simple_call(function: AggregateFunction, args: Vec<Expr>, ty: Type) -> AggregateCall {
    AggregateCall { function, args, distinct: false, filter: None, order: vec![], ty }
}

/// Makes the call skip rows for which `condition` is not true.
pub fn restrict_call(call: &mut AggregateCall, condition: Expr) {
    call.filter = Some(Expr::all([condition].into_iter().chain(call.filter.take())));
}

/// What an aggregate returns for no rows.
pub fn empty_result(call: &AggregateCall) -> Result<Value> {
    Ok(match call.function {
        AggregateFunction::Count | AggregateFunction::SumOfCounts => Value::Int(0),
        AggregateFunction::Other(id) => {
            rows::get(&id.accumulator(call, &Settings::default())?.finish(1)?, &call.ty, 0)
        }
        _ => Value::Null,
    })
}

/// Whether the result is the same for any order of the rows.
pub fn ignores_order(call: &AggregateCall) -> bool {
    match call.function {
        AggregateFunction::Other(_) => false,
        AggregateFunction::Sum => !matches!(call.ty, Type::Float4 | Type::Float8),
        _ => true,
    }
}

/// The highest rank that a term lets through, if a window only ranks. Also says whether that rank is dense.
pub fn highest_rank(window: &Window, terms: &[Expr]) -> Option<(i64, bool)> {
    use WindowFunction::{DenseRank, Rank, RowNumber};
    let bound = |term: &Expr| {
        let ExprKind::Compare(Comparison::Less | Comparison::LessOrEqual | Comparison::Equal) = term.kind
        else {
            return None;
        };
        let (_, call) = window.calls.iter().find(|(id, _)| term.args[0].as_column() == Some(*id))?;
        Some((as_integer(&term.args[1]).filter(|bound| *bound > 0)?, call.function == DenseRank))
    };
    let only_ranks =
        window.calls.iter().all(|(_, call)| matches!(call.function, RowNumber | Rank | DenseRank));
    let mut keys = window.partition.iter().chain(window.order.iter().map(|key| &key.expr));
    (only_ranks && !window.order.is_empty() && !keys.any(is_volatile))
        .then(|| terms.iter().filter_map(bound).min())?
}
