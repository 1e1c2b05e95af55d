//! Numbers, arrays and rows as SQL writes them, and the ways to take the last two apart.

use damson_types::{Error, Numeric, RecordField, Result, SqlState, Type, Value};

use super::{coerce, common_type};
use crate::errors::fail;
use crate::function::internal;
use crate::{CastKind, Expr};

/// Each level can double the size of a row's type, and does double the quotes in its text.
const MAX_ROW_DEPTH: usize = 16;
const MAX_ROW_FIELDS: usize = 100_000;

/// A number as written in SQL: an integer, a bigint or a numeric.
pub fn number(text: &str) -> Result<Expr> {
    Ok(match text.parse::<i64>() {
        Ok(integer) => Expr::constant(
            Value::Int(integer),
            if i32::try_from(integer).is_ok() { Type::Int4 } else { Type::Int8 },
        ),
        Err(_) => Expr::constant(Value::Numeric(Numeric::parse(text)?), Type::Numeric(None)),
    })
}

/// `ARRAY[elements]`. `element_type` is that of an enclosing cast, if there is one.
pub fn array(elements: Vec<Expr>, element_type: Option<&Type>) -> Result<Expr> {
    let nested = elements.iter().any(|element| matches!(element.ty, Type::Array(_)));
    let (ty, kind) = match element_type {
        Some(ty) => (if nested { Type::array_of(ty.clone()) } else { ty.clone() }, CastKind::Explicit),
        None if elements.is_empty() => {
            return Err(Error::new(SqlState::INDETERMINATE_DATATYPE, "cannot determine type of empty array")
                .hint("Explicitly cast to the desired type, for example ARRAY[]::integer[]."));
        }
        None => (common_type("ARRAY", elements.iter().map(|element| &element.ty))?, CastKind::Implicit),
    };
    let elements =
        elements.into_iter().map(|element| coerce(element, &ty, kind)).collect::<Result<Vec<_>>>()?;
    let ty = if nested { ty } else { Type::array_of(ty) };
    Ok(match elements.iter().map(|element| element.as_constant().cloned()).collect() {
        Some(values) if !nested => Expr::constant(Value::List(values), ty),
        _ => internal("array", elements, ty),
    })
}

/// `ROW(fields)`.
pub fn row(fields: Vec<(String, Expr)>) -> Result<Expr> {
    let (mut described, mut values) = (Vec::new(), Vec::new());
    for (name, value) in fields {
        let value =
            if value.ty == Type::Unknown { coerce(value, &Type::Text, CastKind::Implicit)? } else { value };
        described.push(RecordField { name, ty: value.ty.clone() });
        values.push(value);
    }
    let ty = Type::Record(described);
    match extent(&ty) {
        (..=MAX_ROW_DEPTH, ..=MAX_ROW_FIELDS) => Ok(internal("row", values, ty)),
        _ => {
            let message = format!(
                "a row may nest {MAX_ROW_DEPTH} levels deep, and have {MAX_ROW_FIELDS} fields in all"
            );
            fail(SqlState::STATEMENT_TOO_COMPLEX, message)
        }
    }
}

/// How deep the rows in a type nest, and how many fields they have in all.
fn extent(ty: &Type) -> (usize, usize) {
    let Type::Record(fields) = ty.element().unwrap_or(ty) else { return (0, 0) };
    let inner = fields.iter().map(|field| extent(&field.ty));
    inner.fold((1, 0), |(depth, count), (below, more)| (depth.max(below + 1), count + more + 1))
}

/// `(record).name`.
pub fn field(record: Expr, name: &str) -> Result<Expr> {
    let Type::Record(fields) = &record.ty else {
        let message = format!(
            "column notation .{name} applied to type {}, which is not a composite type",
            record.ty.name()
        );
        return fail(SqlState::WRONG_OBJECT_TYPE, message);
    };
    let Some(position) = fields.iter().position(|field| field.name == name) else {
        return fail(
            SqlState::UNDEFINED_COLUMN,
            format!("could not identify column \"{name}\" in record data type"),
        );
    };
    let ty = fields[position].ty.clone();
    Ok(internal("field", vec![record, Expr::bigint(position as i64)], ty))
}

fn element_of(container: &Expr) -> Result<Type> {
    container.ty.element().cloned().ok_or_else(|| {
        let message =
            format!("cannot subscript type {} because it does not support subscripting", container.ty.name());
        Error::new(SqlState::DATATYPE_MISMATCH, message)
    })
}

fn index(subscript: Expr) -> Result<Expr> {
    coerce(subscript, &Type::Int4, CastKind::Assignment).or_else(|error| match error.state {
        SqlState::CANNOT_COERCE => {
            fail(SqlState::DATATYPE_MISMATCH, "array subscript must have type integer")
        }
        _ => Err(error),
    })
}

/// `container[a][b]`, of an array or jsonb.
pub fn subscript(container: Expr, subscripts: Vec<Expr>) -> Result<Expr> {
    if container.ty == Type::Jsonb {
        let steps = subscripts.into_iter().map(|step| coerce(step, &Type::Text, CastKind::Assignment));
        let path = array(steps.collect::<Result<_>>()?, Some(&Type::Text))?;
        return super::operator("#>", vec![container, path]);
    }
    let element = element_of(&container)?;
    let args = [Ok(container)].into_iter().chain(subscripts.into_iter().map(index));
    Ok(internal("subscript", args.collect::<Result<_>>()?, element))
}

/// A copy of the array with one element replaced. `value` is told the type that it must give.
pub fn with_element(
    array: Expr,
    subscripts: Vec<Expr>,
    value: impl FnOnce(&Type) -> Result<Expr>,
) -> Result<Expr> {
    if matches!(array.ty, Type::Jsonb | Type::Int2Vector | Type::OidVector) {
        return Err(Error::unsupported(format_args!("assigning to a part of a value of type {}", array.ty)));
    }
    let (value, ty) = (value(&element_of(&array)?), array.ty.clone());
    let args = [Ok(array), value].into_iter().chain(subscripts.into_iter().map(index));
    Ok(internal("with_element", args.collect::<Result<_>>()?, ty))
}

/// `array[low:high]`, for each dimension.
pub fn slice(array: Expr, bounds: Vec<(Option<Expr>, Option<Expr>)>) -> Result<Expr> {
    let ty = Type::array_of(element_of(&array)?);
    let mut args = vec![array];
    for (bound, open) in bounds.into_iter().flat_map(|(low, high)| [(low, i32::MIN), (high, i32::MAX)]) {
        args.push(bound.map_or(Ok(Expr::constant(Value::Int(open.into()), Type::Int4)), index)?);
    }
    Ok(internal("slice", args, ty))
}

/// The array in the form that is printed and sent with a lower bound of 0. No other function can read it.
pub fn counted_from_zero(array: Expr) -> Expr {
    let ty = array.ty.clone();
    internal("counted_from_zero", vec![array], ty)
}

/// A cast to an interval whose smallest field is `last`, and whose seconds have this many digits.
pub fn limited_interval(value: Expr, last: &str, digits: i64) -> Result<Expr> {
    let digits = Expr::constant(Value::Int(digits.clamp(0, 6)), Type::Int4);
    let args = vec![coerce(value, &Type::Interval, CastKind::Explicit)?, Expr::text(last), digits];
    Ok(internal("interval_cut", args, Type::Interval))
}

/// `text::bit(length)::to`. There is no bit string in between, since we lack that type.
pub fn integer_of_bits(text: Expr, length: i64, to: &Type) -> Result<Expr> {
    let most = if *to == Type::Int4 { 32 } else { 64 };
    if !(text.ty.is_string() || text.ty == Type::Unknown) || !(1..=most).contains(&length) {
        return Err(Error::unsupported("type bit"));
    }
    let args =
        vec![coerce(text, &Type::Text, CastKind::Implicit)?, Expr::constant(Value::Int(length), Type::Int4)];
    Ok(internal("bits_as_integer", args, to.clone()))
}
