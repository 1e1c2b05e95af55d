//! The catalogs' vectors, such as `pg_index.indkey`, where they are used as ordinary arrays.
//!
//! In PostgreSQL such an array still counts from 0, but ours have no lower bound of their own. So whatever would show
//! the bound reads the vector itself, and is refused where that is out of reach.

use damson_expr::resolve::{self, Arguments};
use damson_expr::{Expr, ExprKind};
use damson_types::{Error, Result, Type, Value};

use super::{Binder, Output};

impl Binder<'_> {
    /// What to take the subscripts of in place of `array`.
    pub(super) fn with_true_bounds(&self, array: Expr) -> Result<Expr> {
        let mut inner = &array;
        while matches!((&inner.kind, &inner.ty), (ExprKind::Cast(_), Type::Array(_))) {
            inner = &inner.args[0];
        }
        if is_vector(&inner.ty) {
            return Ok(inner.clone());
        }
        let may_come_from_one = self.vector_outputs.contains(&array.ty) && array.columns().next().is_some();
        if may_come_from_one || is_made_from_vector(&array) { Err(unknown_bounds()) } else { Ok(array) }
    }

    /// Prepares a call of a built-in function. Gives the call itself if it takes more than other arguments.
    pub(super) fn call_on_vector(&self, name: &str, arguments: &mut Arguments) -> Result<Option<Expr>> {
        let Some(array) = arguments.values.first_mut() else { return Ok(None) };
        match name {
            "array_lower" | "array_upper" | "array_dims" | "generate_subscripts" => {
                *array = self.with_true_bounds(array.clone())?;
            }
            "array_position" | "array_positions" if is_vector(&self.with_true_bounds(array.clone())?.ty) => {
                if name == "array_positions" || arguments.values.len() > 2 {
                    return Err(unknown_bounds());
                }
                let from_one = resolve::function(name, arguments.clone())?;
                return resolve::operator("-", vec![from_one, Expr::constant(Value::Int(1), Type::Int4)])
                    .map(Some);
            }
            _ => {}
        }
        Ok(None)
    }

    /// Notes the columns of a query that the queries around it cannot tell from ordinary arrays.
    pub(super) fn note_vector_outputs(&mut self, columns: &[Output]) {
        let arrays = columns.iter().map(|column| &column.expr).filter(|expr| is_made_from_vector(expr));
        self.vector_outputs.extend(arrays.map(|array| array.ty.clone()));
    }
}

/// Arrays with different bounds are unequal, whatever their elements.
pub fn check_comparison(expr: &Expr) -> Result<()> {
    match (&expr.kind, &expr.args[..]) {
        (ExprKind::Compare(_), [left, right]) if is_made_from_vector(left) != is_made_from_vector(right) => {
            Err(unknown_bounds())
        }
        _ => Ok(()),
    }
}

fn is_vector(ty: &Type) -> bool {
    matches!(ty, Type::Int2Vector | Type::OidVector)
}

/// A slice always counts from 1.
fn is_made_from_vector(expr: &Expr) -> bool {
    matches!(expr.ty, Type::Array(_))
        && !matches!(expr.kind, ExprKind::Call(function) if function.name() == "slice")
        && expr.args.iter().any(|arg| is_vector(&arg.ty) || is_made_from_vector(arg))
}

fn unknown_bounds() -> Error {
    Error::unsupported(
        "this use of an array that may be made from an int2vector or oidvector, and so count from 0,",
    )
    .hint("Use the vector itself, or a slice such as indkey[:], which counts from 1.")
}
