//! Reads and extends long array variables where they lie. Passing one to each expression would copy it, and so make a
//! loop over it quadratic.

use damson_expr::{Expr, ExprKind, eval};
use damson_types::{Result, Type, Value};

use super::frame::{Frame, Typed};
use super::syntax::{Slot, Sql, Target};

/// Shorter arrays are copied faster than an expression is rewritten.
const LONG_ARRAY: usize = 32;

impl Frame<'_> {
    /// The value of a plain expression that reads a long array. `None` for any other.
    pub(super) async fn evaluate_in_place(&self, sql: &Sql) -> Result<Option<Typed>> {
        let Some(expr) = self.over_long_array(sql).await? else { return Ok(None) };
        let ty = expr.ty.clone();
        Ok(Some(Typed { value: self.value_of(expr)?, ty }))
    }

    /// Carries out `a := a || element` for a long array. Returns false if the assignment is anything else.
    pub(super) async fn append_in_place(&mut self, target: &Target, sql: &Sql) -> Result<bool> {
        let Target { slot, field: None, index: None } = *target else { return Ok(false) };
        let Some(mut expr) = self.over_long_array(sql).await? else { return Ok(false) };
        let is_append = matches!(called(&expr), Some("array_append" | "||"))
            && !matches!(expr.args[1].ty, Type::Array(_))
            && expr.args[0].kind == ExprKind::Parameter(slot as u32)
            && expr.ty == self.variables[slot].ty
            && self
                .long_array(slot)
                .is_some_and(|elements| elements.len() < damson_types::text::compound::MAX_ELEMENTS);
        if !is_append {
            return Ok(false);
        }
        let element = self.value_of(expr.args.remove(1))?;
        if let Value::List(elements) = &mut self.variables[slot].value {
            elements.push(element);
        }
        Ok(true)
    }

    async fn over_long_array(&self, sql: &Sql) -> Result<Option<Expr>> {
        if sql.slots.iter().all(|&slot| self.long_array(slot).is_none()) {
            return Ok(None);
        }
        self.session.plain_expression(&self.prepared(sql)).await
    }

    /// The elements of a variable, if it is a long array of one dimension.
    fn long_array(&self, slot: Slot) -> Option<&[Value]> {
        match self.variables.get(slot)? {
            Typed { value: Value::List(elements), ty: Type::Array(_) } if elements.len() >= LONG_ARRAY => {
                Some(&elements[..]).filter(|elements| !matches!(elements[0], Value::List(_)))
            }
            _ => None,
        }
    }

    fn value_of(&self, mut expr: Expr) -> Result<Value> {
        self.fill_in(&mut expr);
        eval::constant(&expr, &self.session.statement_settings(), &[])
    }

    /// Replaces variables, and the elements and lengths of long arrays, by their values.
    fn fill_in(&self, expr: &mut Expr) {
        match (self.part_of_array(expr), &expr.kind) {
            (Some(value), _) => (expr.kind, expr.args) = (ExprKind::Constant(value), vec![]),
            (None, ExprKind::Parameter(slot)) => {
                expr.kind = ExprKind::Constant(self.variables[*slot as usize].value.clone())
            }
            (None, _) => expr.args.iter_mut().for_each(|arg| self.fill_in(arg)),
        }
    }

    /// An argument that fails is left to fail in its turn, which a `CASE` may spare it.
    fn part_of_array(&self, expr: &Expr) -> Option<Value> {
        let (function, ExprKind::Parameter(slot)) = (called(expr)?, &expr.args.first()?.kind) else {
            return None;
        };
        let elements = self.long_array(*slot as usize)?;
        let number = |arg: &Expr| match self.value_of(arg.clone()) {
            Ok(Value::Int(number)) => Some(number),
            _ => None,
        };
        let length = Value::Int(elements.len() as i64);
        match (function, &expr.args[1..]) {
            ("subscript", [index]) => {
                let place = usize::try_from(number(index)? - 1).ok();
                Some(place.and_then(|place| elements.get(place)).cloned().unwrap_or(Value::Null))
            }
            ("array_length" | "array_upper", [dimension]) => (number(dimension)? == 1).then_some(length),
            ("cardinality", []) => Some(length),
            _ => None,
        }
    }
}

fn called(expr: &Expr) -> Option<&'static str> {
    if let ExprKind::Call(function) = expr.kind { Some(function.name()) } else { None }
}
