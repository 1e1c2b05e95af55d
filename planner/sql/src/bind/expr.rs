//! Scalar expressions.

use damson_expr::{CastKind, Comparison, Expr, ExprKind, resolve};
use damson_types::{Error, Result, SqlState, Type, Value};
use sqlparser::ast::{self, AccessExpr, BinaryOperator, Subscript, UnaryOperator};

use super::{Binder, Located, Output, fail, refuse};
use crate::parse::KEYWORD_CALL;
use crate::parse::syntax::Name;

/// The most parameters that the protocol can send.
const MAX_PARAMETERS: usize = 65_535;

impl Binder<'_> {
    pub fn expr(&mut self, syntax: &ast::Expr) -> Result<Expr> {
        let mark = self.literal_mark();
        let mut expr = self.nested(|binder| binder.expr_unsettled(syntax))?;
        if expr.ty != Type::Unknown {
            self.fix_moments(mark, [&mut expr])?;
        }
        self.settle_relations(&mut expr)?;
        Ok(expr)
    }

    pub fn expressions(&mut self, list: &[ast::Expr]) -> Result<Vec<Expr>> {
        list.iter().map(|syntax| self.expr(syntax)).collect()
    }

    /// An argument of `construct`, which must be a boolean.
    pub fn condition(&mut self, syntax: &ast::Expr, construct: &str) -> Result<Expr> {
        typed(self.expr(syntax)?, &Type::Bool, construct)
    }

    fn expr_unsettled(&mut self, syntax: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Is;
        match syntax {
            Is::Identifier(_) if is_default(syntax) => {
                fail(SqlState::SYNTAX_ERROR, "DEFAULT is not allowed in this context")
            }
            Is::Identifier(name) => Ok(self.name(std::slice::from_ref(name)).at_span(name.span)?.expr),
            Is::CompoundIdentifier(parts) => Ok(self.name(parts).at_span(parts[0].span)?.expr),
            Is::Value(literal) => self.literal(literal).at_span(literal.span),
            Is::Nested(inner) => self.expr(inner),
            Is::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.connective(syntax, op)
            }
            Is::BinaryOp { left, op: BinaryOperator::Overlaps, right } => self.overlaps(left, right),
            Is::BinaryOp { left, op: op @ (BinaryOperator::AtQuestion | BinaryOperator::AtAt), right } => {
                resolve::operator(&op.to_string(), vec![self.expr(left)?, self.path_or_expr(right)?])
            }
            Is::BinaryOp { left, op, right } => self.infix(&symbol(op)?, left, right),
            Is::UnaryOp { op, expr } => self.prefix(op, expr),
            Is::Cast { kind: _, expr, data_type, format: _ } => self.cast(expr, data_type),
            Is::Function(_)
                if let Some(items) = call_of(syntax, None, "decode").filter(|items| items.len() > 2) =>
            {
                self.decode(&items)
            }
            Is::Function(call) => match call_of(syntax, None, "coalesce") {
                Some(items) => self.coalesce(&items),
                _ => self.call(call),
            },
            Is::Case { case_token: _, end_token: _, operand, conditions, else_result } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Is::IsNull(operand) => self.null_test(operand, false),
            Is::IsNotNull(operand) => self.null_test(operand, true),
            Is::IsTrue(operand) => self.truth_test(operand, Some(true)),
            Is::IsFalse(operand) => self.truth_test(operand, Some(false)),
            Is::IsUnknown(operand) => self.truth_test(operand, None),
            Is::IsNotTrue(operand) => self.truth_test(operand, Some(true)).map(Expr::negated),
            Is::IsNotFalse(operand) => self.truth_test(operand, Some(false)).map(Expr::negated),
            Is::IsNotUnknown(operand) => self.truth_test(operand, None).map(Expr::negated),
            Is::IsNormalized { expr, form, negated } => {
                let form = form.iter().map(|form| Expr::text(form.to_string()));
                let args: Vec<Expr> = [self.expr(expr)?].into_iter().chain(form).collect();
                resolve::function("is_normalized", args).map(negated_if(*negated))
            }
            Is::IsNotDistinctFrom(left, right) => self.same(left, right),
            Is::IsDistinctFrom(left, right) => self.same(left, right).map(Expr::negated),
            Is::In { expr, target, negated, global: _ } => self.is_in(expr, target).map(negated_if(*negated)),
            Is::Between { expr, negated, low, high } => {
                self.between(expr, low, high).map(negated_if(*negated))
            }
            Is::AnyOp { left, compare_op, right, is_some: _ } => {
                self.quantified(&symbol(compare_op)?, left, right, false)
            }
            Is::AllOp { left, compare_op, right } => self.quantified(&symbol(compare_op)?, left, right, true),
            Is::Like { negated, any: _, expr, pattern, escape_char } => {
                self.pattern(if *negated { "!~~" } else { "~~" }, expr, pattern, escape_char.as_deref())
            }
            Is::ILike { negated, any: _, expr, pattern, escape_char } => {
                self.pattern(if *negated { "!~~*" } else { "~~*" }, expr, pattern, escape_char.as_deref())
            }
            Is::SimilarTo { negated, expr, pattern, escape_char } => {
                self.pattern(if *negated { "!~" } else { "~" }, expr, pattern, escape_char.as_deref())
            }
            Is::AtTimeZone { timestamp, time_zone } => {
                let timestamp = self.expr(timestamp)?;
                resolve::function("timezone", vec![self.expr(time_zone)?, timestamp])
            }
            Is::Collate { expr, collation } => self.collate(expr, &collation.into()),
            Is::Exists { subquery, negated } => {
                self.repeatable(syntax, |binder| binder.exists(subquery).map(negated_if(*negated)))
            }
            Is::Subquery(query) => self.repeatable(syntax, |binder| binder.scalar_subquery(query)),
            Is::Tuple(items) if !items.is_empty() => self.row_constructor(items.iter()),
            Is::QualifiedWildcard(table, _) => self.star_row(&idents(table)),
            Is::Array(array) => self.array(&array.elem, None),
            Is::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            // sqlparser wraps a window frame's quoted offset.
            Is::Interval(ast::Interval { value, leading_field: None, .. }) => self.expr(value),
            Is::Prefixed { prefix, value: _ } => {
                fail(SqlState::SYNTAX_ERROR, format!("syntax error at or near \"{prefix}\""))
                    .at_span(prefix.span)
            }
            Is::Tuple(_) | Is::Wildcard(_) => {
                fail(SqlState::SYNTAX_ERROR, format!("syntax error at or near \"{syntax}\""))
            }
            other => Err(Error::unsupported(format!("the expression {other}"))),
        }
    }

    fn literal(&mut self, literal: &ast::ValueWithSpan) -> Result<Expr> {
        match &literal.value {
            ast::Value::Number(digits, _) => resolve::number(digits),
            ast::Value::SingleQuotedString(text) => {
                self.note_literal(text, literal.span);
                Ok(Expr::constant(Value::Text(text.clone()), Type::Unknown))
            }
            ast::Value::Boolean(value) => Ok(Expr::boolean(*value)),
            ast::Value::Null => Ok(Expr::null(Type::Unknown)),
            ast::Value::Placeholder(name) => self.parameter(name),
            other => Err(Error::unsupported(format!("the literal {other}"))),
        }
    }

    fn parameter(&mut self, name: &str) -> Result<Expr> {
        let missing = || Error::new(SqlState::UNDEFINED_PARAMETER, format!("there is no parameter {name}"));
        let number = name[1..].parse::<usize>().ok().filter(|number| (1..=MAX_PARAMETERS).contains(number));
        let number = number.ok_or_else(missing)? - 1;
        match &self.frame.origin {
            super::Origin::Function(inlined) => inlined.argument(number).ok_or_else(missing),
            super::Origin::Statement if self.frame.recording.is_none() => {
                self.parameters.resize(self.parameters.len().max(number + 1), Type::Unknown);
                let declared = Some(&self.parameters[number]).filter(|ty| **ty != Type::Unknown);
                let ty = declared.or(self.inferred.get(number)).cloned().unwrap_or(Type::Unknown);
                Ok(Expr::new(ExprKind::Parameter(number as u32), vec![], ty))
            }
            _ => Err(missing()),
        }
    }

    /// A chain of `AND` or of `OR`, of any length, as one flat list.
    fn connective(&mut self, chain: &ast::Expr, connective: &BinaryOperator) -> Result<Expr> {
        let is_and = *connective == BinaryOperator::And;
        let (mut pending, mut terms) = (vec![chain], vec![]);
        while let Some(next) = pending.pop() {
            match next {
                ast::Expr::BinaryOp { left, op, right } if op == connective => {
                    pending.extend([&**right, &**left])
                }
                ast::Expr::Nested(inner) => pending.push(inner),
                term => terms.push(self.condition(term, if is_and { "AND" } else { "OR" })?),
            }
        }
        Ok(if is_and { Expr::all(terms) } else { Expr::any(terms) })
    }

    fn prefix(&mut self, operator: &UnaryOperator, operand: &ast::Expr) -> Result<Expr> {
        match (operator, unnested(operand)) {
            (UnaryOperator::Not, _) => Ok(self.condition(operand, "NOT")?.negated()),
            (
                UnaryOperator::Minus,
                ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }),
            ) => resolve::number(&format!("-{digits}")),
            _ => resolve::operator(&operator.to_string(), vec![self.expr(operand)?]),
        }
    }

    pub(super) fn array(&mut self, elements: &[ast::Expr], element_type: Option<&Type>) -> Result<Expr> {
        let bind = |element: &ast::Expr| match element {
            ast::Expr::Array(inner) => self.nested(|binder| binder.array(&inner.elem, element_type)),
            _ => self.expr(element),
        };
        resolve::array(elements.iter().map(bind).collect::<Result<_>>()?, element_type)
    }

    /// `IS NULL` or `IS NOT NULL`, which for a record must hold of every field.
    fn null_test(&mut self, syntax: &ast::Expr, negated: bool) -> Result<Expr> {
        let operands = match row_items(syntax) {
            Some(items) => self.row_values(items.into_iter())?,
            None => match self.expr(syntax)? {
                record @ Expr { ty: Type::Record(_), .. } => {
                    fields(self.share(record)?)?.into_iter().map(|field| field.expr).collect()
                }
                operand => vec![operand],
            },
        };
        let tests =
            operands.into_iter().map(|operand| known(operand).map(Expr::null_test).map(negated_if(negated)));
        Ok(Expr::all(tests.collect::<Result<Vec<_>>>()?))
    }

    fn truth_test(&mut self, operand: &ast::Expr, truth: Option<bool>) -> Result<Expr> {
        let operand = self.condition(operand, "IS")?;
        Ok(match truth {
            Some(truth) => operand.compare(Comparison::Same, Expr::boolean(truth)),
            None => operand.null_test(),
        })
    }

    /// `LIKE`, `ILIKE` and `SIMILAR TO`, as their operators.
    fn pattern(
        &mut self,
        operator: &str,
        text: &ast::Expr,
        pattern: &ast::Expr,
        escape: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let (text, mut args) = (self.expr(text)?, vec![self.expr(pattern)?]);
        args.extend(escape.map(|escape| self.expr(escape)).transpose()?);
        let pattern = match (operator.contains("~~"), args.len()) {
            (true, 1) => args.remove(0),
            (true, _) => resolve::function("like_escape", args)?,
            (false, _) => resolve::function("similar_to_escape", args)?,
        };
        resolve::operator(operator, vec![text, pattern])
    }

    fn collate(&mut self, operand: &ast::Expr, collation: &Name) -> Result<Expr> {
        check_collation(collation)?;
        let expr = self.expr(operand)?;
        if expr.ty != Type::Unknown && !expr.ty.element().unwrap_or(&expr.ty).is_string() {
            return fail(
                SqlState::DATATYPE_MISMATCH,
                format!("collations are not supported by type {}", expr.ty.name()),
            );
        }
        Ok(expr)
    }

    fn access(&mut self, root: &ast::Expr, mut chain: &[AccessExpr]) -> Result<Expr> {
        let mut expr = self.expr(root)?;
        self.check_depth(chain.len())?;
        while let Some(first) = chain.first() {
            let subscripts = chain
                .iter()
                .map_while(|access| if let AccessExpr::Subscript(next) = access { Some(next) } else { None });
            let subscripts: Vec<&Subscript> = subscripts.collect();
            expr = match first {
                AccessExpr::Dot(ast::Expr::Identifier(field)) => {
                    resolve::field(expr, &field.value).at_span(field.span)?
                }
                AccessExpr::Dot(_) => {
                    return Err(Error::unsupported("row expansion with \"*\" in this place"));
                }
                AccessExpr::Subscript(_) => self.subscripts(expr, &subscripts)?,
            };
            chain = &chain[subscripts.len().max(1)..];
        }
        Ok(expr)
    }

    fn subscripts(&mut self, container: Expr, subscripts: &[&Subscript]) -> Result<Expr> {
        let (mut bounds, mut sliced) = (vec![], false);
        for subscript in subscripts {
            let mut bound =
                |bound: &Option<ast::Expr>| bound.as_ref().map(|bound| self.expr(bound)).transpose();
            bounds.push(match subscript {
                Subscript::Slice { lower_bound, upper_bound, stride: _ } => {
                    sliced = true;
                    (bound(lower_bound)?, bound(upper_bound)?)
                }
                // Among slices, `[n]` is `[1:n]`.
                Subscript::Index { index } => {
                    (Some(Expr::constant(Value::Int(1), Type::Int4)), Some(self.expr(index)?))
                }
            });
        }
        if let (Type::Name, false, [(_, Some(index))]) = (&container.ty, sliced, bounds.as_slice()) {
            return letter(container, index.clone());
        }
        let written = container.ty.clone();
        let container = super::vectors::vector_in(&container).cloned().unwrap_or(container);
        let is_uncast = container.ty != written;
        let (part, ty) = if sliced {
            (resolve::slice(container, bounds)?, &written)
        } else {
            let indexes = bounds.into_iter().filter_map(|(_, index)| index).collect();
            (resolve::subscript(container, indexes)?, written.element().unwrap_or(&written))
        };
        if is_uncast { resolve::coerce(part, ty, CastKind::Explicit) } else { Ok(part) }
    }

    /// The columns of `table.*` or `(record).*`, if it is one of those.
    pub(super) fn expanded(&mut self, syntax: &ast::Expr) -> Result<Option<Vec<Output>>> {
        match syntax {
            ast::Expr::QualifiedWildcard(table, _) => self.star(&idents(table)).map(Some),
            ast::Expr::CompoundFieldAccess { root, access_chain } => match access_chain.split_last() {
                Some((AccessExpr::Dot(ast::Expr::Wildcard(_)), chain)) => {
                    let record = self.access(root, chain)?;
                    fields(self.share(record)?).map(Some)
                }
                _ => Ok(None),
            },
            _ => Ok(None),
        }
    }

    /// The values of a list in which `table.*` stands for its columns.
    pub(super) fn row_values<'s>(&mut self, items: impl Iterator<Item = &'s ast::Expr>) -> Result<Vec<Expr>> {
        let mut values = vec![];
        for item in items {
            match self.expanded(item)? {
                Some(columns) => values.extend(columns.into_iter().map(|column| column.expr)),
                None => values.push(self.expr(item)?),
            }
        }
        Ok(values)
    }

    pub(super) fn row_constructor<'s>(&mut self, items: impl Iterator<Item = &'s ast::Expr>) -> Result<Expr> {
        resolve::row(
            self.row_values(items)?
                .into_iter()
                .zip(1..)
                .map(|(value, number)| (format!("f{number}"), value))
                .collect(),
        )
    }
}

pub fn idents(name: &ast::ObjectName) -> Vec<ast::Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

pub fn unnested(mut syntax: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = syntax {
        syntax = inner;
    }
    syntax
}

pub fn is_default(syntax: &ast::Expr) -> bool {
    matches!(unnested(syntax), ast::Expr::Identifier(name) if name.quote_style.is_none() && name.value == "default")
}

/// The arguments of a plain call of `name`, whose schema is `schema`.
pub fn call_of<'s>(syntax: &'s ast::Expr, schema: Option<&str>, name: &str) -> Option<Vec<&'s ast::Expr>> {
    let ast::Expr::Function(ast::Function {
        name: called,
        args: ast::FunctionArguments::List(list),
        over: None,
        filter: None,
        within_group,
        ..
    }) = syntax
    else {
        return None;
    };
    if list.duplicate_treatment.is_some() || !list.clauses.is_empty() || !within_group.is_empty() {
        return None;
    }
    let parts = called.0.iter().filter_map(|part| part.as_ident()).map(|part| part.value.as_str());
    let plain = |arg: &'s ast::FunctionArg| match arg {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    };
    parts.eq(schema.into_iter().chain([name])).then(|| list.args.iter().map(plain).collect())?
}

/// The items of `(a, b)` or `ROW(a, b)`.
pub fn row_items(syntax: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    match unnested(syntax) {
        ast::Expr::Tuple(items) if !items.is_empty() => Some(items.iter().collect()),
        other => call_of(other, Some(KEYWORD_CALL), "row"),
    }
}

fn symbol(operator: &BinaryOperator) -> Result<String> {
    let BinaryOperator::PGCustomBinaryOperator(parts) = operator else { return Ok(operator.to_string()) };
    match parts.as_slice() {
        [symbol] => Ok(symbol.clone()),
        [schema, symbol] if schema == "pg_catalog" => Ok(symbol.clone()),
        _ => fail(SqlState::UNDEFINED_FUNCTION, format!("operator does not exist: {}", parts.join("."))),
    }
}

/// A `name` can be subscripted, from 0, as `pg_dump` does.
fn letter(name: Expr, index: Expr) -> Result<Expr> {
    let one = Expr::constant(Value::Int(1), Type::Int4);
    let position = resolve::operator("+", vec![typed(index, &Type::Int4, "a subscript")?, one.clone()])?;
    resolve::coerce(
        resolve::function("substr", vec![name, position, one])?,
        &Type::InternalChar,
        CastKind::Explicit,
    )
}

fn negated_if(negated: bool) -> impl Fn(Expr) -> Expr {
    move |expr| if negated { expr.negated() } else { expr }
}

pub fn row(columns: Vec<Output>) -> Result<Expr> {
    resolve::row(columns.into_iter().map(|column| (column.name, column.expr)).collect())
}

pub fn fields(record: Expr) -> Result<Vec<Output>> {
    let Type::Record(fields) = &record.ty else {
        return fail(SqlState::WRONG_OBJECT_TYPE, format!("type {} is not composite", record.ty.name()));
    };
    fields
        .iter()
        .map(|field| Ok(Output::new(&field.name, resolve::field(record.clone(), &field.name)?)))
        .collect()
}

/// Makes text of what has no type yet.
pub fn known(expr: Expr) -> Result<Expr> {
    if expr.ty == Type::Unknown { resolve::coerce(expr, &Type::Text, CastKind::Implicit) } else { Ok(expr) }
}

/// An argument of `construct`, which must have or convert to this type.
pub fn typed(expr: Expr, ty: &Type, construct: &str) -> Result<Expr> {
    if !resolve::can_cast(&expr.ty, ty, CastKind::Assignment) {
        let message =
            format!("argument of {construct} must be type {}, not type {}", ty.name(), expr.ty.name());
        return fail(SqlState::DATATYPE_MISMATCH, message);
    }
    resolve::coerce(expr, ty, CastKind::Assignment)
}

/// The value that a column of this type stores.
pub fn assign(expr: Expr, ty: &Type, column: &str) -> Result<Expr> {
    if !resolve::can_cast(&expr.ty, ty, CastKind::Assignment) {
        let message = format!(
            "column \"{column}\" is of type {} but expression is of type {}",
            ty.name(),
            expr.ty.name()
        );
        return Err(Error::new(SqlState::DATATYPE_MISMATCH, message)
            .hint("You will need to rewrite or cast the expression."));
    }
    resolve::coerce(expr, ty, CastKind::Assignment)
}

/// Text sorts by its bytes, so only the collations that do the same are accepted.
pub fn check_collation(name: &Name) -> Result<()> {
    refuse(name.parts.len() > 2, "a collation in another database")?;
    match name.last() {
        "C" | "POSIX" | "default" | "ucs_basic" | "C.utf8" | "C.UTF-8" => Ok(()),
        other => Err(Error::unsupported(format!("collation \"{other}\""))),
    }
}
