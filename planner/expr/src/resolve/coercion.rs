//! Which casts exist, where they are allowed, and the type that several values have in common.

use damson_types::{Category, Error, RecordField, Result, SqlState, Subtype, Type, Value, rows};

use crate::errors::fail;
use crate::{CastKind, Expr, ExprKind, SessionFunction, Settings, Volatility, cast};

/// Numbers widen implicitly in this order.
pub(super) fn number_rank(ty: &Type) -> Option<usize> {
    [Type::Int2, Type::Int4, Type::Int8, Type::Numeric(None), Type::Float4, Type::Float8]
        .iter()
        .position(|number| number.is_like(ty))
}

/// The least explicit context that allows the cast.
fn context(from: &Type, to: &Type) -> Option<CastKind> {
    use CastKind::{Assignment, Explicit, Implicit};
    if let (Some(from), Some(to)) = (number_rank(from), number_rank(to)) {
        return Some(if from <= to { Implicit } else { Assignment });
    }
    Some(match (from, to) {
        (Type::Record(from), Type::Record(to)) if !to.is_empty() && !from.is_empty() => {
            let contexts = from.iter().zip(to).map(|(from, to)| context(&from.ty, &to.ty));
            contexts.collect::<Option<Vec<_>>>()?.into_iter().max().filter(|_| from.len() == to.len())?
        }
        (_, Type::Array(to)) if let Some(from) = from.element() => context(from, to)?,
        _ if from.is_like(to) || *from == Type::Unknown => Implicit,
        (Type::Name, Type::Varchar(_) | Type::Char(_)) => Assignment,
        _ if from.is_string() && to.is_string() => Implicit,
        (Type::InternalChar, Type::Text) => Implicit,
        (Type::Text | Type::Varchar(_), Type::Reg(damson_types::ObjectKind::Class)) => Implicit,
        (Type::Int2 | Type::Int4 | Type::Int8 | Type::Reg(_), Type::Oid) => Implicit,
        (Type::Int2 | Type::Int4 | Type::Int8 | Type::Oid | Type::Reg(_), Type::Reg(_)) => Implicit,
        (Type::Oid | Type::Reg(_), Type::Int4 | Type::Int8) => Assignment,
        (Type::Date, Type::Timestamp(_) | Type::TimestampTz(_)) => Implicit,
        (Type::Timestamp(_), Type::TimestampTz(_)) | (Type::Time(_), Type::Interval) => Implicit,
        (Type::Timestamp(_) | Type::TimestampTz(_), Type::Date | Type::Time(_) | Type::Timestamp(_)) => {
            Assignment
        }
        (Type::Time(_), Type::TimeTz(_)) | (Type::Cidr, Type::Inet) => Implicit,
        (Type::TimeTz(_), Type::Time(_))
        | (Type::TimestampTz(_), Type::TimeTz(_))
        | (Type::Inet, Type::Cidr) => Assignment,
        (Type::Interval, Type::Time(_)) | (Type::Json, Type::Jsonb) | (Type::Jsonb, Type::Json) => Assignment,
        (Type::Bool | Type::InternalChar, Type::Int4) | (Type::Int4, Type::Bool | Type::InternalChar) => {
            Explicit
        }
        (Type::Jsonb, _) if *to == Type::Bool || number_rank(to).is_some() => Explicit,
        _ if to.is_string() || from.is_string() && *to == Type::InternalChar => Assignment,
        _ if from.is_string() => Explicit,
        _ => return None,
    })
}

/// Whether a cast exists, and is allowed in this context.
pub fn can_cast(from: &Type, to: &Type, kind: CastKind) -> bool {
    context(from, to).is_some_and(|needed| needed <= kind)
}

/// The expression as type `to`. Fails with 42846 if `can_cast` does not hold. Casts between strings and
/// `regclass` or its kin become the session calls `regclassin`, `regclassout` and so on.
pub fn coerce(mut expr: Expr, to: &Type, kind: CastKind) -> Result<Expr> {
    if expr.ty == *to || expr.ty.is_like(to) && *to == Type::Record(vec![]) {
        return Ok(expr);
    }
    if !can_cast(&expr.ty, to, kind) {
        return fail(
            SqlState::CANNOT_COERCE,
            format!("cannot cast type {} to {}", expr.ty.name(), to.name()),
        );
    }
    let is_text = expr.ty == Type::Unknown || expr.ty.is_string();
    match (&expr.kind, &expr.ty, to) {
        (ExprKind::Constant(Value::Null), ..) => Ok(Expr::null(to.clone())),
        (ExprKind::Parameter(_), Type::Unknown, _) => {
            expr.ty = if let Type::Char(Some(_)) = to { Type::Char(None) } else { to.bare() };
            Ok(expr.cast(to.clone(), kind))
        }
        (_, _, Type::Reg(_)) if is_text => {
            Ok(session_call(format!("{to}in"), coerce(expr, &Type::Text, kind)?, to))
        }
        (_, from @ Type::Reg(_), _) if to.is_string() => {
            Ok(session_call(format!("{from}out"), expr, &Type::Text).cast(to.clone(), kind))
        }
        (_, _, Type::Array(element))
            if matches!(**element, Type::Reg(_))
                && (is_text || expr.ty.element().is_some_and(Type::is_string)) =>
        {
            Ok(session_call(format!("{element}in"), coerce(expr, &Type::array_of(Type::Text), kind)?, to))
        }
        (_, from, _) if holds_oids(from) && to.element().unwrap_or(to).is_string() => {
            coerce(named(expr)?, to, kind)
        }
        (ExprKind::Constant(value), from, _) if is_fixed(value, from, to) => {
            let column = rows::column(from, std::slice::from_ref(value));
            match cast::apply(&column, from, to, kind, &Settings::default()) {
                Ok(column) if cast::volatility(from, to) == Volatility::Immutable || is_text => {
                    Ok(match (to.element().unwrap_or(to), is_text) {
                        (
                            Type::TimestampTz(_)
                            | Type::TimeTz(_)
                            | Type::Range(Subtype::TimestampTz)
                            | Type::Record(_),
                            true,
                        ) => expr.cast(to.clone(), kind),
                        _ => Expr::constant(rows::get(&column, to, 0), to.clone()),
                    })
                }
                // As in PostgreSQL, a literal that its type cannot read fails even if no row reaches it.
                Err(error) if *from == Type::Unknown => Err(error),
                _ => Ok(expr.cast(to.clone(), kind)),
            }
        }
        _ => Ok(expr.cast(to.clone(), kind)),
    }
}

/// Whether the type is `regclass` or its kin, or has them as elements or fields. Only the master can print those.
fn holds_oids(ty: &Type) -> bool {
    match ty {
        Type::Record(fields) => fields.iter().any(|field| holds_oids(&field.ty)),
        Type::Array(element) => holds_oids(element),
        _ => matches!(ty, Type::Reg(_)),
    }
}

/// Arguments that are to be printed, with names in place of `regclass` and its kin.
pub(crate) fn with_names(args: Vec<Expr>) -> Result<Vec<Expr>> {
    args.into_iter().map(named).collect()
}

fn named(expr: Expr) -> Result<Expr> {
    match expr.ty.clone() {
        ty if !holds_oids(&ty) => Ok(expr),
        Type::Record(fields) => {
            let field = |field: RecordField| {
                Ok((field.name.clone(), named(super::field(expr.clone(), &field.name)?)?))
            };
            let row = super::row(fields.into_iter().map(field).collect::<Result<_>>()?)?;
            let ty = row.ty.clone();
            Ok(Expr::new(ExprKind::Case, vec![expr.null_test(), Expr::null(ty.clone()), row], ty))
        }
        Type::Array(element) if matches!(*element, Type::Reg(_)) => {
            Ok(session_call(format!("{element}out"), expr, &Type::array_of(Type::Text)))
        }
        Type::Array(_) => Err(Error::unsupported("printing an array of rows that hold regclass or its kin")),
        _ => coerce(expr, &Type::Text, CastKind::Explicit),
    }
}

/// False for text such as `today`, which reads differently in each transaction, and for a catalog vector, which must
/// stay in sight since it counts from 0.
fn is_fixed(value: &Value, from: &Type, to: &Type) -> bool {
    match value {
        Value::Text(text) if cast::volatility(from, to) != Volatility::Immutable => {
            let text = text.to_ascii_lowercase();
            !["now", "today", "tomorrow", "yesterday"].iter().any(|word| text.contains(word))
        }
        _ => !matches!(from, Type::Int2Vector | Type::OidVector),
    }
}

fn session_call(name: String, arg: Expr, result: &Type) -> Expr {
    let function = SessionFunction { name, oid: None, volatility: Volatility::Stable };
    Expr::new(ExprKind::SessionCall(function), vec![arg], result.clone())
}

/// The type that all can take in a `construct` such as `UNION` or `CASE`. Modifiers stay if all agree.
pub fn common_type<'a>(construct: &str, types: impl IntoIterator<Item = &'a Type>) -> Result<Type> {
    common_of(construct, &types.into_iter().collect::<Vec<_>>())
}

fn common_of(construct: &str, types: &[&Type]) -> Result<Type> {
    let known = || types.iter().copied().filter(|ty| **ty != Type::Unknown);
    let Some(mut common) = known().next() else { return Ok(Type::Text) };
    if types.iter().all(|ty| *ty == common) {
        return Ok(common.clone());
    }
    for ty in known() {
        if ty.category() != common.category() {
            let message = format!("{construct} types {} and {} cannot be matched", common.name(), ty.name());
            return fail(SqlState::DATATYPE_MISMATCH, message);
        }
        let implicit = |from, to| can_cast(from, to, CastKind::Implicit);
        if !common.is_preferred() && implicit(common, ty) && !implicit(ty, common) {
            common = ty;
        }
    }
    let common = match common {
        Type::Record(fields) => common_record(construct, fields, types)?,
        _ => common.bare(),
    };
    match known().find(|ty| !can_cast(ty, &common, CastKind::Implicit)) {
        Some(ty) => fail(
            SqlState::CANNOT_COERCE,
            format!("{construct} could not convert type {} to {}", ty.name(), common.name()),
        ),
        None => Ok(common),
    }
}

fn common_record(construct: &str, first: &[RecordField], types: &[&Type]) -> Result<Type> {
    let mut fields = first.to_vec();
    for ty in types.iter().filter(|ty| ty.category() == Category::Pseudo) {
        let others = match ty {
            Type::Record(others) if others.len() == fields.len() => others,
            _ => {
                return fail(
                    SqlState::DATATYPE_MISMATCH,
                    "cannot compare record types with different numbers of columns",
                );
            }
        };
        for (field, other) in fields.iter_mut().zip(others) {
            field.ty = common_of(construct, &[&field.ty, &other.ty])?;
        }
    }
    Ok(Type::Record(fields))
}
