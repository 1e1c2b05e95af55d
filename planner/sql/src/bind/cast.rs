//! Casts, with those to types that exist here only as a step in an expression.

use damson_expr::{CastKind, Expr, ExprKind, resolve};
use damson_types::{Error, RecordField, Result, SqlState, Type, Value, text};
use sqlparser::ast::{self, DataType};

use super::expr::unnested;
use super::{Binder, Located};
use crate::LockMode;
use crate::parse::syntax::Name;
use crate::parse::{self, written_type};

impl Binder<'_> {
    pub(super) fn cast(&mut self, operand: &ast::Expr, target: &DataType) -> Result<Expr> {
        if let Some((name, modifiers)) = written_type(target)
            && let Some(fields) = name
                .strip_prefix("interval")
                .filter(|rest| rest.is_empty() && !modifiers.is_empty() || rest.starts_with(' '))
        {
            return limited_interval(self.expr(operand)?, fields, modifiers.first().copied());
        }
        let ty = self.cast_target(target)?;
        let expr = match (unnested(operand), &ty) {
            (ast::Expr::Array(array), Type::Array(element)) => self.array(&array.elem, Some(element))?,
            (ast::Expr::Cast { expr, data_type, .. }, Type::Int4 | Type::Int8)
                if let Some(("bit", length)) = written_type(data_type) =>
            {
                return resolve::integer_of_bits(self.expr(expr)?, length.first().copied().unwrap_or(1), &ty);
            }
            _ => self.expr(operand)?,
        };
        // The uses that follow see an untyped parameter as what it is first cast to.
        if let (&ExprKind::Parameter(number), Type::Unknown) = (&expr.kind, &expr.ty) {
            self.inferred.resize(self.parameters.len(), Type::Unknown);
            self.inferred[number as usize] = ty.bare();
        }
        let cast = resolve::coerce(expr, &ty, CastKind::Explicit);
        if let ast::Expr::Value(literal) = operand { cast.at_span(literal.span) } else { cast }
    }

    /// A type, or the row of a relation.
    fn cast_target(&mut self, target: &DataType) -> Result<Type> {
        let (error, name) = match (parse::resolve_type(target), written_type(target)) {
            (Err(error), Some((name, _))) if error.state == SqlState::UNDEFINED_OBJECT => (error, name),
            (known, _) => return known,
        };
        let name = Name { parts: name.split('.').map(String::from).collect(), range: 0..0 };
        let relation =
            self.find_relation(&name)?.filter(|relation| !relation.columns().is_empty()).ok_or(error)?;
        if self.frame.recording.is_some() {
            return Err(Error::unsupported("a cast to a table's row type in a view or a table's definition"));
        }
        self.lock(&relation, LockMode::AccessShare);
        let fields = relation
            .columns()
            .iter()
            .map(|column| RecordField { name: column.name.clone(), ty: column.ty.clone() });
        Ok(Type::Record(fields.collect()))
    }

    /// An operand in whose place a path may stand. Paths are text here, so a cast to `jsonpath` is one to text.
    pub(super) fn path_or_expr(&mut self, syntax: &ast::Expr) -> Result<Expr> {
        match unnested(syntax) {
            ast::Expr::Cast { expr, data_type, .. }
                if matches!(written_type(data_type), Some(("jsonpath", _))) =>
            {
                resolve::coerce(self.expr(expr)?, &Type::Text, CastKind::Explicit)
            }
            _ => self.expr(syntax),
        }
    }
}

/// `fields` is what follows `interval` in a name such as `interval day to minute`. They also say how to read a
/// literal.
fn limited_interval(mut value: Expr, fields: &str, digits: Option<i64>) -> Result<Expr> {
    let fields: Vec<&str> = fields.split_whitespace().collect();
    let [first, last] = [fields.first(), fields.last()].map(|field| field.copied().unwrap_or("second"));
    if let (Some(Value::Text(literal)), Type::Unknown) = (value.as_constant(), &value.ty) {
        value = Expr::constant(
            Value::Interval(text::parse_interval_fields(literal, first, Some(last))?),
            Type::Interval,
        );
        if digits.is_none() {
            return Ok(value);
        }
    }
    resolve::limited_interval(value, last, digits.unwrap_or(6))
}
