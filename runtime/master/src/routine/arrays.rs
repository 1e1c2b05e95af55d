//! Reads and extends long array variables where they lie. Passing one to each expression would copy it, and so make a
//! loop over it quadratic.

use damson_expr::{Expr, ExprKind};
use damson_types::{Result, Type, Value};

use super::frame::{Frame, Typed};
use super::syntax::{Slot, Sql, Target};

/// Shorter arrays are copied faster than an expression is rewritten.
const LONG_ARRAY: usize = 32;

impl Frame<'_> {
    /// Carries out `a := a || element` for a long array. Returns false if the assignment is anything else.
    pub(super) async fn append_in_place(&mut self, target: &Target, sql: &Sql) -> Result<bool> {
        let slot = target.slot;
        if !target.path.is_empty() || self.long_array(slot).is_none() {
            return Ok(false);
        }
        let Some(expr) = self.session.plain_expression(&self.prepared(sql)).await? else { return Ok(false) };
        let is_append = matches!(called(&expr), Some("array_append" | "||"))
            && !matches!(expr.args[1].ty, Type::Array(_))
            && slot_of(&expr.args[0], sql) == Some(slot)
            && expr.ty == self.variables[slot].ty
            && self
                .long_array(slot)
                .is_some_and(|elements| elements.len() < damson_types::text::compound::MAX_ELEMENTS);
        if !is_append {
            return Ok(false);
        }
        let element = self.value_of(&expr.args[1], sql)?;
        if let Value::List(elements) = &mut self.variables[slot].value {
            elements.push(element);
        }
        Ok(true)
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

    /// Replaces variables, and the elements and lengths of long arrays, by their values.
    pub(super) fn fill_in(&self, expr: &mut Expr, sql: &Sql) {
        let variable = slot_of(expr, sql).map(|slot| self.variables[slot].value.clone());
        match variable.or_else(|| self.part_of_array(expr, sql)) {
            Some(value) => (expr.kind, expr.args) = (ExprKind::Constant(value), vec![]),
            None => expr.args.iter_mut().for_each(|arg| self.fill_in(arg, sql)),
        }
    }

    /// An argument that fails is left to fail in its turn, which a `CASE` may spare it.
    fn part_of_array(&self, expr: &Expr, sql: &Sql) -> Option<Value> {
        let (function, elements) = (called(expr)?, self.long_array(slot_of(expr.args.first()?, sql)?)?);
        let number = |arg: &Expr| match self.value_of(arg, sql) {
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

fn slot_of(expr: &Expr, sql: &Sql) -> Option<Slot> {
    if let ExprKind::Parameter(number) = expr.kind { Some(sql.slots[number as usize]) } else { None }
}
