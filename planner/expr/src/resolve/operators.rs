//! Operators that the evaluator has built in: arithmetic on numbers, comparisons and `LIKE`.
//!
//! Where the meaning allows, the cast goes on the side that reads no column, so that scans can use the other.

use damson_types::calendar::DAY;
use damson_types::text::number::integer_range;
use damson_types::{Category, Error, Result, SqlState, Type, Value};

use super::coercion::number_rank;
use super::overload::no_choice;
use super::{can_cast, coerce, common_type};
use crate::errors::fail;
use crate::function::{self, arrays};
use crate::{Arithmetic, CastKind, Comparison, Expr, ExprKind};

pub(crate) fn comparison_named(name: &str) -> Option<Comparison> {
    Some(match name {
        "=" => Comparison::Equal,
        "<>" | "!=" => Comparison::NotEqual,
        "<" => Comparison::Less,
        "<=" => Comparison::LessOrEqual,
        ">" => Comparison::Greater,
        ">=" => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

fn arithmetic_named(name: &str) -> Option<Arithmetic> {
    Some(match name {
        "+" => Arithmetic::Add,
        "-" => Arithmetic::Subtract,
        "*" => Arithmetic::Multiply,
        "/" => Arithmetic::Divide,
        "%" => Arithmetic::Remainder,
        _ => return None,
    })
}

/// A prefix or infix operator, comparisons and `~~` included.
pub fn operator(name: &str, args: Vec<Expr>) -> Result<Expr> {
    if matches!(name, "~" | "&" | "|") && args.iter().any(is_network) && (name != "~" || args.len() == 1) {
        return Err(Error::unsupported(format_args!("operator {name} on network addresses")));
    }
    if matches!(name, "~~" | "!~~") && args.iter().any(|arg| arg.ty == Type::Bytea) {
        return Err(Error::unsupported("LIKE on bytea"));
    }
    let [left, right] = match <[Expr; 2]>::try_from(args) {
        Ok(pair) => pair,
        Err(args) => return super::function(name, args),
    };
    if let Some(comparison) = comparison_named(name) {
        return compare(name, comparison, left, right);
    }
    if arithmetic_named(name).is_some() && left.ty == Type::Unknown && right.ty == Type::Unknown {
        return Err(no_choice(name, &[&left.ty, &right.ty], &[], true));
    }
    match arithmetic_named(name).zip(number_type(&left.ty, &right.ty)) {
        Some((Arithmetic::Remainder, Type::Float4 | Type::Float8)) | None => {
            super::function(name, vec![left, right])
        }
        Some((operation, ty)) => {
            Ok(Expr::new(ExprKind::Arithmetic(operation), vec![widen(left, &ty)?, widen(right, &ty)?], ty))
        }
    }
}

fn is_network(expr: &Expr) -> bool {
    matches!(expr.ty, Type::Inet | Type::Cidr)
}

/// The type in which two numbers meet.
fn number_type(left: &Type, right: &Type) -> Option<Type> {
    let (left, right) = match (left, right) {
        (Type::Unknown, known) | (known, Type::Unknown) => (known, known),
        both => both,
    };
    let wider = if number_rank(left)? < number_rank(right)? { right } else { left };
    Some(if *wider == Type::Float4 && left != right { Type::Float8 } else { wider.bare() })
}

/// Casts, unless only modifiers differ.
fn widen(expr: Expr, ty: &Type) -> Result<Expr> {
    if expr.ty.is_like(ty) && !matches!(ty, Type::Record(_) | Type::Array(_)) {
        return Ok(expr);
    }
    coerce(expr, ty, CastKind::Implicit)
}

/// The type in which two values are compared.
fn comparison_type(left: &Type, right: &Type) -> Option<Type> {
    let is_text = |ty: &Type| ty.is_string() || matches!(ty, Type::Unknown | Type::InternalChar);
    let is_oid = |ty: &Type| matches!(ty, Type::Oid | Type::Reg(_));
    let implicit = |from: &Type, to: &Type| can_cast(from, to, CastKind::Implicit);
    let ty = match (left, right) {
        (Type::Char(_), other) | (other, Type::Char(_))
            if matches!(other, Type::Char(_) | Type::Varchar(_) | Type::Unknown) =>
        {
            Type::Char(None)
        }
        (ty @ (Type::InternalChar | Type::Name), Type::Unknown)
        | (Type::Unknown, ty @ (Type::InternalChar | Type::Name)) => ty.clone(),
        (Type::Cidr, Type::Unknown) | (Type::Unknown, Type::Cidr) => Type::Inet,
        _ if is_text(left) && is_text(right) => Type::Text,
        _ if is_oid(left) || is_oid(right) => {
            Some(Type::Oid).filter(|oid| implicit(left, oid) && implicit(right, oid))?
        }
        _ if let Some(number) = number_type(left, right) => number,
        (Type::Unknown, ty) | (ty, Type::Unknown) => ty.bare(),
        (Type::Record(_), Type::Record(_)) => common_type("comparison", [left, right]).ok()?,
        _ if left.category() == Category::Array && !left.element()?.is_like(right.element()?) => return None,
        _ if left == right => left.clone(),
        _ if implicit(left, right) => right.bare(),
        _ => implicit(right, left).then(|| left.bare())?,
    };
    ty.is_ordered().then_some(ty)
}

fn compare(name: &str, comparison: Comparison, left: Expr, right: Expr) -> Result<Expr> {
    let ty = comparison_type(&left.ty, &right.ty)
        .ok_or_else(|| no_choice(name, &[&left.ty, &right.ty], &[], false))?;
    if let Some(right) = narrowed(&right, &left.ty, comparison) {
        return Ok(left.compare(comparison, right));
    }
    if let Some(left) = narrowed(&left, &right.ty, comparison.mirrored()) {
        return Ok(left.compare(comparison, right));
    }
    Ok(comparand(left, &ty)?.compare(comparison, comparand(right, &ty)?))
}

/// Strings of all types but `bpchar` compare as they are held.
fn comparand(expr: Expr, ty: &Type) -> Result<Expr> {
    match (&expr.ty, ty) {
        (Type::Char(Some(_)), Type::Char(_) | Type::Text) | (Type::Varchar(_) | Type::Name, Type::Text) => {
            Ok(expr)
        }
        (_, Type::Char(_)) => coerce(coerce(expr, ty, CastKind::Implicit)?, &Type::Text, CastKind::Implicit),
        _ => widen(expr, ty),
    }
}

/// A right side of the left's narrower type that gives the same answers, if there is one.
fn narrowed(right: &Expr, left: &Type, comparison: Comparison) -> Option<Expr> {
    match (right.as_constant(), &right.ty, left) {
        (Some(Value::Int(value)), ty, _)
            if ty.is_integer() && left.is_integer() && integer_range(left).contains(value) =>
        {
            Some(Expr::constant(Value::Int(*value), left.clone()))
        }
        (Some(Value::Int(micros)), Type::Timestamp(_), Type::Date) if micros % DAY == 0 => {
            Some(Expr::constant(Value::Int(micros / DAY), Type::Date))
        }
        (_, Type::Timestamp(_), Type::Date) if right.columns().next().is_none() => match comparison {
            Comparison::LessOrEqual | Comparison::Greater => {
                Some(right.clone().cast(Type::Date, CastKind::Explicit))
            }
            Comparison::Less | Comparison::GreaterOrEqual => {
                Some(function::internal("date_ceiling", vec![right.clone()], Type::Date))
            }
            _ => None,
        },
        _ => None,
    }
}

/// `LIKE` sees the padding of a `char(n)`, which is only added if the pattern could notice it.
pub(crate) fn like(mut args: Vec<Expr>, ignore_case: bool) -> Result<Expr> {
    let ends_open = matches!(args[1].as_constant(), Some(Value::Text(pattern))
        if pattern.ends_with('%') && !pattern.trim_end_matches('%').ends_with([' ', '_', '\\']));
    let text = match args.remove(0) {
        text if matches!(text.ty, Type::Char(Some(_))) && !ends_open => {
            text.cast(Type::Char(None), CastKind::Implicit)
        }
        text => text,
    };
    Ok(Expr::new(ExprKind::Like { ignore_case }, vec![text, args.remove(0)], Type::Bool))
}

/// `left operator ANY (array)`, or `ALL`.
pub fn quantified(name: &str, left: Expr, array: Expr, all: bool) -> Result<Expr> {
    let Some(element) = array.ty.element().or(Some(&array.ty).filter(|ty| **ty == Type::Unknown)) else {
        return fail(SqlState::WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires array on right side");
    };
    let mismatch = || no_choice(name, &[&left.ty, element], &[], false);
    let comparison = comparison_named(name);
    let ty = match comparison {
        Some(_) => comparison_type(&left.ty, element).ok_or_else(mismatch)?,
        None if *element == Type::Unknown && left.ty.category() != Category::String => left.ty.bare(),
        None => element.bare(),
    };
    let ty = if matches!(ty, Type::Unknown | Type::Varchar(_)) { Type::Text } else { ty };
    if ty.element().is_some() {
        return Err(mismatch());
    }
    let array = coerce(array, &Type::array_of(ty.clone()), CastKind::Implicit)?;
    let is_membership = comparison == Some(if all { Comparison::NotEqual } else { Comparison::Equal });
    if is_membership && let Some(members) = written_elements(&array) {
        let members = [left].into_iter().chain(members).map(|member| comparand(member, &ty));
        let found = Expr::new(ExprKind::InList, members.collect::<Result<_>>()?, Type::Bool);
        return Ok(if all { found.negated() } else { found });
    }
    let left = if comparison.is_some() { coerce(left, &ty, CastKind::Implicit)? } else { left };
    let left = if left.ty == Type::Unknown { coerce(left, &ty, CastKind::Implicit)? } else { left };
    if arrays::element_test(name, &left.ty, &ty)?.ty != Type::Bool {
        return fail(SqlState::WRONG_OBJECT_TYPE, "op ANY/ALL (array) requires operator to yield boolean");
    }
    Ok(function::internal(if all { "all" } else { "any" }, vec![left, array, Expr::text(name)], Type::Bool))
}

/// The elements of an array that is written out, if it has any.
fn written_elements(array: &Expr) -> Option<Vec<Expr>> {
    let element = array.ty.element()?;
    let members = match &array.kind {
        ExprKind::Constant(Value::List(values)) => {
            let leaves = damson_types::text::compound::leaves(values, element).into_iter();
            leaves.map(|value| Expr::constant(value.clone(), element.clone())).collect()
        }
        ExprKind::Call(function)
            if function.name() == "array" && array.args.iter().all(|arg| arg.ty.is_like(element)) =>
        {
            array.args.clone()
        }
        _ => vec![],
    };
    Some(members).filter(|members| !members.is_empty())
}
