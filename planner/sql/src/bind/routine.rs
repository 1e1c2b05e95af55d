//! Calls of the functions and procedures in the catalog.
//!
//! A SQL function whose body is one query becomes part of the calling query where that keeps its meaning. The
//! master runs every other.

use std::borrow::Cow;
use std::sync::Arc;

use damson_catalog::{ArgumentMode, Definition, Function, Language, Object, Privileges};
use damson_expr::resolve::{self, Arguments, ResolvedTable, Signature};
use damson_expr::{CastKind, Expr, ExprKind, SessionFunction, Volatility};
use damson_plan::logical::{Node, Operator};
use damson_types::{Error, RecordField, Result, SqlState, Type};
use sqlparser::ast::{self, Ident};

use super::call::{Written, no_such_function};
use super::scope::{Clause, Scope};
use super::traverse::is_volatile;
use super::{Binder, Frame, Located, Origin, Output, Relation, fail};
use crate::parse::syntax::{Name, Syntax};
use crate::{ResultColumn, Statement, parse};

/// A chosen function, and a value for each of its inputs.
pub struct Invocation {
    object: Arc<Object>,
    pub(super) args: Vec<Expr>,
    /// With the columns that the query defines, for a function that returns any record.
    pub returns: Type,
}

/// The arguments of the function whose body is being bound.
pub struct Inlined {
    name: String,
    arguments: Vec<(Option<String>, Expr)>,
}

impl Inlined {
    pub fn argument(&self, number: usize) -> Option<Expr> {
        self.arguments.get(number).map(|(_, value)| value.clone())
    }
}

impl Invocation {
    pub fn function(&self) -> &Function {
        self.object.function().expect("only functions are invoked")
    }

    /// The name of its column in `FROM`, if it has only one and names it.
    pub fn column_name(&self) -> Option<String> {
        self.function().arguments.iter().find(|argument| argument.is_output())?.name.clone()
    }

    fn session_call(&self) -> Expr {
        let function = self.function();
        let volatility = match function.volatility {
            damson_catalog::Volatility::Immutable => Volatility::Immutable,
            damson_catalog::Volatility::Stable => Volatility::Stable,
            damson_catalog::Volatility::Volatile => Volatility::Volatile,
        };
        let oid = (function.language != Language::Internal).then_some(self.object.oid);
        let ty =
            if function.returns_set { Type::array_of(self.returns.clone()) } else { self.returns.clone() };
        Expr::new(
            ExprKind::SessionCall(SessionFunction { name: self.object.name.clone(), oid, volatility }),
            self.args.clone(),
            ty,
        )
    }

    /// The master gives a set as one array.
    pub fn unnested(&self) -> Result<ResolvedTable> {
        if let Type::Array(_) = self.function().returns {
            return Err(Error::unsupported("a function that returns a set of arrays"));
        }
        resolve::table_function("unnest", vec![self.session_call()])
    }

    /// A condition under which a strict function is called at all.
    fn guard(&self) -> Expr {
        Expr::all(
            self.args.iter().filter(|_| self.function().strict).map(|arg| arg.clone().null_test().negated()),
        )
    }
}

impl<'a> Binder<'a> {
    /// A function's argument or variable, and the names of the fields that follow it.
    pub(super) fn variable<'p>(&self, parts: &'p [Ident]) -> Option<(Expr, &'p [Ident])> {
        let find = |block: Option<&str>, name: &str| match &self.frame.origin {
            Origin::Function(inlined) if block.is_none_or(|block| block == inlined.name) => inlined
                .arguments
                .iter()
                .find(|(known, _)| known.as_deref() == Some(name))
                .map(|(_, value)| value.clone()),
            Origin::Statement if self.frame.recording.is_none() => {
                let mut variables = self.context.variables.iter();
                let found = variables.rfind(|known| {
                    known.name == name && block.is_none_or(|block| known.block.as_deref() == Some(block))
                })?;
                Some(Expr::new(
                    ExprKind::Parameter(found.parameter),
                    vec![],
                    self.parameters.get(found.parameter as usize)?.clone(),
                ))
            }
            _ => None,
        };
        let qualified =
            parts.get(1).and_then(|name| Some((find(Some(&parts[0].value), &name.value)?, &parts[2..])));
        let plain = || {
            find(None, &parts[0].value)
                .filter(|value| parts.len() == 1 || matches!(value.ty, Type::Record(_)))
        };
        qualified.or_else(|| Some((plain()?, &parts[1..])))
    }

    pub(super) fn invocation(
        &mut self,
        name: &Name,
        routines: &[Arc<Object>],
        arguments: Arguments,
        procedure: bool,
    ) -> Result<Invocation> {
        if routines.is_empty() {
            return Err(no_such_function(name.last(), &arguments.values));
        }
        let signatures =
            routines.iter().map(|routine| self.signature(routine, &arguments)).collect::<Result<Vec<_>>>()?;
        let (spread, written) = (!arguments.variadic, arguments.values.len());
        let chosen = resolve::choose(
            &name.to_string(),
            &Vec::from_iter(&signatures),
            Arguments { variadic: false, ..arguments },
        )?;
        let mut invocation =
            Invocation { object: routines[chosen.position].clone(), args: chosen.args, returns: Type::Void };
        if invocation.function().is_polymorphic() {
            let function = invocation.function().for_inputs(invocation.args.iter().map(|arg| &arg.ty));
            Arc::make_mut(&mut invocation.object).definition = Definition::Function(function);
        }
        let function = invocation.function().clone();
        invocation.returns = function.returns.clone();
        if function.procedure != procedure {
            let problem = if procedure { "is not a procedure" } else { "is a procedure" };
            return fail(SqlState::WRONG_OBJECT_TYPE, format!("{name} {problem}"));
        }
        if let Some((place, element)) = variadic(&function).filter(|(place, _)| spread && written > *place) {
            let packed = resolve::array(invocation.args.split_off(place), Some(element))?;
            invocation.args.push(packed);
        }
        if procedure {
            let mut inputs = function.arguments.iter().map(|argument| argument.is_input());
            invocation.args.retain(|_| inputs.next().unwrap_or(true));
        }
        invocation.args.iter_mut().try_for_each(|arg| self.settle_relations(arg))?;
        self.catalog.require(self.invoker, &invocation.object, Privileges::EXECUTE)?;
        self.record_function(name, &invocation.object);
        Ok(invocation)
    }

    /// A variadic parameter is repeated for as many arguments as the call has. A procedure also takes its outputs.
    fn signature(&mut self, routine: &Object, arguments: &Arguments) -> Result<Signature> {
        let function = routine.function().expect("only functions are invoked");
        let mut parameters = vec![];
        for argument in function.arguments.iter().filter(|argument| argument.is_input() || function.procedure)
        {
            let default = argument
                .default
                .as_ref()
                .map(|text| self.argument_default(text, &argument.ty))
                .transpose()?;
            parameters.push((argument.name.clone().unwrap_or_default(), argument.ty.clone(), default));
        }
        if let Some((place, element)) =
            variadic(function).filter(|(place, _)| !arguments.variadic && arguments.values.len() > *place)
        {
            parameters.truncate(place);
            parameters.resize(arguments.values.len(), (String::new(), element.clone(), None));
        }
        Ok(Signature::new(parameters, function.returns.clone()))
    }

    fn argument_default(&mut self, text: &str, ty: &Type) -> Result<Expr> {
        let frame = Frame::new(Cow::Owned(self.stored_path()), self.frame.role, Origin::Stored(vec![]));
        let syntax = parse::expression(text)?;
        let bind = |binder: &mut Self| {
            binder.in_level(Scope::default(), Clause::Bare("DEFAULT expressions"), |binder| {
                binder.expr(&syntax)
            })
        };
        super::expr::typed(self.in_frame(frame, bind)?, ty, "DEFAULT")
    }

    pub(super) fn scalar_routine(&mut self, mut invocation: Invocation) -> Result<Expr> {
        let first_cte = self.ctes.len();
        let bare = matches!(self.level().clause, Clause::Bare(_));
        let Some(relation) = self.inline(&mut invocation)? else { return Ok(invocation.session_call()) };
        let function = invocation.function();
        let Relation { node, columns } = relation;
        let value = if let Type::Record(_) = function.returns {
            super::expr::row(columns)?
        } else {
            columns[0].expr.clone()
        };
        let (mut node, value) = flatten(node, value);
        let value = if matches!(&node.operator, Operator::Values { columns, rows } if columns.is_empty() && rows.len() == 1)
        {
            value
        } else if bare || value.volatility() == Volatility::Volatile || is_volatile(&mut node) {
            return Ok(invocation.session_call());
        } else {
            let first =
                node.then(Operator::Limit { offset: None, count: Some(Expr::bigint(1)), ties: vec![] });
            self.single(Relation { node: first, columns: vec![Output::new("", value)] }, first_cte)?.remove(0)
        };
        let (guard, ty) = (invocation.guard(), value.ty.clone());
        Ok(if guard == Expr::boolean(true) {
            value
        } else {
            Expr::new(ExprKind::Case, vec![guard, value, Expr::null(ty.clone())], ty)
        })
    }

    /// A set-returning SQL function as a subquery in `FROM`.
    pub(super) fn inline_rows(&mut self, invocation: &mut Invocation) -> Result<Option<Relation>> {
        let Some(Relation { mut node, columns }) = self.inline(invocation)? else { return Ok(None) };
        node = node.filter(invocation.guard());
        if !self.level().pending.is_empty() {
            node = self.provide(Node::unit(), &invocation.args)?.join(
                damson_plan::logical::JoinKind::Inner,
                node,
                Expr::boolean(true),
            );
        }
        Ok(Some(Relation { node, columns }))
    }

    /// The function's one query, with the columns of its result.
    fn inline(&mut self, invocation: &mut Invocation) -> Result<Option<Relation>> {
        let object = invocation.object.clone();
        let function = object.function().expect("only functions are invoked");
        let apart =
            function.security_definer || !function.settings.is_empty() || function.returns == Type::Void;
        // While text is recorded it is only checked, and a function's body is no part of it.
        let skipped = self.expanding.contains(&object.oid) || self.frame.recording.is_some();
        if function.language != Language::Sql || apart || skipped || function.returns == Type::Record(vec![])
        {
            return Ok(None);
        }
        let statements = parse::parse(&function.body).map_err(parse::without_position)?;
        let [statement] = statements.as_slice() else { return Ok(None) };
        let Syntax::Query(query) = statement.syntax() else { return Ok(None) };
        if statement.tag() != "SELECT" || query.tree.with.as_ref().is_some_and(writes) {
            return Ok(None);
        }
        for arg in &mut invocation.args {
            *arg = self.share(super::expr::known(arg.clone())?)?;
        }
        let names = function.inputs().map(|argument| argument.name.clone());
        let inlined =
            Inlined { name: object.name.clone(), arguments: names.zip(invocation.args.clone()).collect() };
        let frame = Frame::new(Cow::Borrowed(self.context.path), self.invoker, Origin::Function(inlined));
        self.expanding.push(object.oid);
        let relation = self.in_frame(frame, |binder| binder.query(&query.tree));
        self.expanding.pop();
        conform(relation?, function).map(Some)
    }

    /// Checks that a new SQL function's body binds, and gives what the function declares.
    pub fn check_body(&mut self, object: &Arc<Object>) -> Result<()> {
        let function = object.function().expect("only functions have bodies");
        if function.language != Language::Sql {
            return Ok(());
        }
        parse::parse(&function.body).map_err(parse::without_position)?;
        if function.is_polymorphic() {
            return Ok(());
        }
        let inputs = function.inputs().zip(0..);
        let args = inputs
            .map(|(argument, number)| Expr::new(ExprKind::Parameter(number), vec![], argument.ty.clone()))
            .collect();
        let mut invocation = Invocation { object: object.clone(), args, returns: function.returns.clone() };
        let inline = |binder: &mut Self| binder.inline(&mut invocation).map(drop);
        self.without_running(|binder| binder.in_level(Scope::default(), Clause::Plain("a function"), inline))
    }

    pub(super) fn call_procedure(
        &mut self,
        call: &ast::Expr,
        columns: &mut Option<Vec<ResultColumn>>,
    ) -> Result<Statement> {
        let ast::Expr::Function(call) = call else {
            return fail(SqlState::SYNTAX_ERROR, "CALL takes a procedure and its arguments");
        };
        let written = Written::of(call)?;
        super::refuse(written.aggregate_clause().is_some() || written.over.is_some(), "this CALL")?;
        let invocation = self.in_level(Scope::default(), Clause::Bare("CALL arguments"), |binder| {
            let arguments = binder.arguments(written.args)?;
            binder
                .invocation(&written.name, &binder.routines(&written.name)?, arguments, true)
                .at(written.name.position())
        })?;
        let outputs = invocation.function().arguments.iter().filter(|argument| argument.is_output());
        let outputs = outputs.map(|output| ResultColumn {
            name: output.name.clone().unwrap_or_default(),
            ty: output.ty.clone(),
            origin: None,
        });
        *columns = Some(outputs.collect::<Vec<_>>()).filter(|outputs| !outputs.is_empty());
        let row = Relation {
            node: Node::unit(),
            columns: invocation.args.into_iter().map(|arg| Output::new("", arg)).collect(),
        };
        Ok(Statement::Call { procedure: invocation.object.oid, arguments: self.finish(row)? })
    }
}

/// The place of a function's variadic input among a call's arguments, and the type of its elements.
fn variadic(function: &Function) -> Option<(usize, &Type)> {
    let passed = function.arguments.iter().filter(|argument| argument.is_input() || function.procedure);
    let (place, argument) =
        passed.enumerate().find(|(_, argument)| argument.mode == ArgumentMode::Variadic)?;
    Some((place, argument.ty.element()?))
}

fn writes(with: &ast::With) -> bool {
    with.cte_tables.iter().any(|cte| super::is_write(&cte.query.body))
}

/// Folds into `value` the projection of a body that has no `FROM`, if `value` reads each column once.
fn flatten(mut node: Node, mut value: Expr) -> (Node, Expr) {
    if let Operator::Project(columns) = &node.operator
        && matches!(node.inputs[0].operator, Operator::Values { .. })
        && columns.iter().all(|(id, _)| value.columns().filter(|column| column == id).count() <= 1)
    {
        value.rewrite(&mut |expr| {
            if let Some((_, definition)) = columns.iter().find(|(id, _)| expr.as_column() == Some(*id)) {
                *expr = definition.clone();
            }
        });
        node = node.inputs.remove(0);
    }
    (node, value)
}

/// Converts a body's columns to those that the function declares.
fn conform(mut relation: Relation, function: &Function) -> Result<Relation> {
    let declared = function.result_columns("");
    if let [Output { expr: Expr { ty: Type::Record(fields), .. }, .. }] = relation.columns.as_slice()
        && matches!(function.returns, Type::Record(_))
        && fields.len() == declared.len()
    {
        relation.columns = super::expr::fields(relation.columns.remove(0).expr)?;
    }
    let fits = |(column, field): (&Output, &RecordField)| {
        resolve::can_cast(&column.expr.ty, &field.ty, CastKind::Assignment)
    };
    if relation.columns.len() != declared.len() || !relation.columns.iter().zip(&declared).all(fits) {
        let message =
            format!("return type mismatch in function declared to return {}", function.returns.name());
        return fail(SqlState::INVALID_FUNCTION_DEFINITION, message);
    }
    for (column, field) in relation.columns.iter_mut().zip(declared) {
        *column =
            Output::new(field.name, resolve::coerce(column.expr.clone(), &field.ty, CastKind::Assignment)?);
    }
    Ok(relation)
}
