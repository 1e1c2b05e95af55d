//! The catalogs' vectors, such as `pg_index.indkey`, where they are used as ordinary arrays.
//!
//! In PostgreSQL such an array still counts from 0, but ours have no lower bound of their own. So subscripts and bounds
//! read the vector itself where it is in sight. [`super::lower_bounds`] sees to all other uses.

use damson_expr::resolve::{self, Arguments};
use damson_expr::{CastKind, Expr, ExprKind};
use damson_types::{Result, Type, Value};

pub fn is_vector(ty: &Type) -> bool {
    matches!(ty, Type::Int2Vector | Type::OidVector)
}

/// The vector that `array` is, under any casts to arrays.
pub fn vector_in(mut array: &Expr) -> Option<&Expr> {
    while matches!((&array.kind, &array.ty), (ExprKind::Cast(_), Type::Array(_))) {
        array = &array.args[0];
    }
    is_vector(&array.ty).then_some(array)
}

/// Prepares a call of a built-in function. Gives the call itself if it takes more than other arguments.
pub fn call_on_vector(name: &str, arguments: &mut Arguments) -> Result<Option<Expr>> {
    let Some(vector) = arguments.values.first().and_then(vector_in).cloned() else { return Ok(None) };
    match (name, &mut arguments.values[..]) {
        ("array_lower" | "array_upper" | "array_dims" | "generate_subscripts", [array, ..]) => {
            *array = vector
        }
        ("array_position", [array, _]) => {
            let whole = resolve::slice(vector, vec![(None, None)])?;
            *array =
                if is_vector(&array.ty) { whole } else { whole.cast(array.ty.clone(), CastKind::Explicit) };
            let from_one = resolve::function(name, arguments.clone())?;
            return resolve::operator("-", vec![from_one, Expr::constant(Value::Int(1), Type::Int4)])
                .map(Some);
        }
        _ => {}
    }
    Ok(None)
}
