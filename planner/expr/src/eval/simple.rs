//! Evaluates the commonest expressions on single values without making columns of them: integers, comparisons and
//! conditions. A loop in PL/pgSQL is little else.

use damson_types::Value;
use damson_types::text::number::integer_range;

use crate::{Arithmetic, Comparison, Expr, ExprKind};

/// `None` for any other expression, and for one that fails. Those are left to a `Program`.
pub fn simple(expr: &Expr, parameter: &impl Fn(u32) -> Option<Value>) -> Option<Value> {
    let arg = |place: usize| simple(&expr.args[place], parameter);
    let fitted = |integer: i64| integer_range(&expr.ty).contains(&integer).then_some(Value::Int(integer));
    match &expr.kind {
        ExprKind::Constant(value) => Some(value.clone()),
        ExprKind::Parameter(number) => parameter(*number),
        ExprKind::IsNull => Some(Value::Bool(arg(0)?.is_null())),
        ExprKind::Not => Some(Value::Bool(!truth(arg(0)?)?)),
        ExprKind::And | ExprKind::Or => {
            let decisive = expr.kind == ExprKind::Or;
            for place in 0..expr.args.len() {
                if truth(arg(place)?)? == decisive {
                    return Some(Value::Bool(decisive));
                }
            }
            Some(Value::Bool(!decisive))
        }
        ExprKind::Compare(comparison) => compare(*comparison, arg(0)?, arg(1)?),
        ExprKind::Cast(_) if expr.ty.is_integer() && expr.args[0].ty.is_integer() => {
            fitted(integer(arg(0)?)?)
        }
        ExprKind::Arithmetic(operation) if expr.ty.is_integer() => {
            fitted(calculate(*operation, integer(arg(0)?)?, integer(arg(1)?)?)?)
        }
        _ => None,
    }
}

fn truth(value: Value) -> Option<bool> {
    if let Value::Bool(truth) = value { Some(truth) } else { None }
}

fn integer(value: Value) -> Option<i64> {
    if let Value::Int(integer) = value { Some(integer) } else { None }
}

/// Every type that is held as an integer orders as that does.
fn compare(comparison: Comparison, left: Value, right: Value) -> Option<Value> {
    Some(Value::Bool(comparison.holds(integer(left)?.cmp(&integer(right)?))))
}

fn calculate(operation: Arithmetic, left: i64, right: i64) -> Option<i64> {
    match operation {
        Arithmetic::Add => left.checked_add(right),
        Arithmetic::Subtract => left.checked_sub(right),
        Arithmetic::Multiply => left.checked_mul(right),
        Arithmetic::Divide => left.checked_div(right),
        Arithmetic::Remainder => left.checked_rem(right),
    }
}
