//! Function calls: tells scalar, aggregate, window and set-returning ones apart, and built-in ones from those
//! in the catalog.

use std::sync::Arc;

use damson_catalog::Object;
use damson_expr::resolve::{self, Arguments, FunctionKind};
use damson_expr::{CastKind, Expr};
use damson_types::{Error, Result, SqlState, Type, Value};
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};

use super::routine::Invocation;
use super::{Binder, Located, fail, refuse};
use crate::parse::KEYWORD_CALL;
use crate::parse::syntax::Name;

/// A call as it is written.
pub struct Written<'s> {
    pub name: Name,
    pub args: &'s [FunctionArg],
    pub distinct: bool,
    pub order: &'s [ast::OrderByExpr],
    pub within_group: &'s [ast::OrderByExpr],
    pub filter: Option<&'s ast::Expr>,
    pub over: Option<&'s ast::WindowType>,
}

/// What a name and its arguments turned out to mean.
pub enum Callee {
    Scalar(Expr),
    Table(resolve::ResolvedTable),
    Routine(Invocation),
}

impl<'s> Written<'s> {
    pub fn of(call: &'s ast::Function) -> Result<Written<'s>> {
        let ast::Function {
            name,
            uses_odbc_syntax,
            parameters,
            args,
            within_group,
            filter,
            null_treatment,
            over,
        } = call;
        refuse(
            *uses_odbc_syntax || null_treatment.is_some() || *parameters != FunctionArguments::None,
            "this call",
        )?;
        let (name, filter, over) = (name.into(), filter.as_deref(), over.as_ref());
        let mut written =
            Written { name, args: &[], distinct: false, order: &[], within_group, filter, over };
        if let FunctionArguments::List(ast::FunctionArgumentList { duplicate_treatment, args, clauses }) =
            args
        {
            (written.args, written.distinct) =
                (args, *duplicate_treatment == Some(DuplicateTreatment::Distinct));
            for clause in clauses {
                match clause {
                    FunctionArgumentClause::OrderBy(order) => written.order = order,
                    other => refuse(true, &other.to_string())?,
                }
            }
        }
        Ok(written)
    }

    pub fn is_star(&self) -> bool {
        matches!(self.args, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)])
    }

    /// The first clause that only an aggregate may have.
    pub fn aggregate_clause(&self) -> Option<&'static str> {
        let clauses = [
            (self.is_star(), "*"),
            (self.distinct, "DISTINCT"),
            (!self.order.is_empty(), "ORDER BY"),
            (!self.within_group.is_empty(), "WITHIN GROUP"),
            (self.filter.is_some(), "FILTER"),
        ];
        clauses.into_iter().find(|(present, _)| *present).map(|(_, clause)| clause)
    }
}

impl Binder<'_> {
    pub(super) fn call(&mut self, call: &ast::Function) -> Result<Expr> {
        if let FunctionArguments::Subquery(query) = &call.args {
            return self.array_subquery(query);
        }
        let written = Written::of(call)?;
        let bind = |binder: &mut Self| binder.written_call(&written).at(written.name.position());
        if resolve::kind(written.name.last()).is_some() { bind(self) } else { self.repeatable(call, bind) }
    }

    fn written_call(&mut self, call: &Written) -> Result<Expr> {
        let name = call.name.last();
        if call.name.parts[0] == KEYWORD_CALL {
            return self.keyword_call(call);
        }
        if let Some(window) = call.over {
            return self.window_call(call, window);
        }
        let built_in = self.may_be_built_in(&call.name);
        if built_in && name == "grouping" {
            return self.grouping(call);
        }
        let hypothetical = super::window::is_window_function(name) && !call.within_group.is_empty();
        if built_in && (hypothetical || resolve::kind(name) == Some(FunctionKind::Aggregate)) {
            return self.aggregate(call);
        }
        if built_in && super::window::is_window_function(name) && self.routines(&call.name)?.is_empty() {
            return fail(
                SqlState::WRONG_OBJECT_TYPE,
                format!("window function {name} requires an OVER clause"),
            );
        }
        if let Some(clause) = call.aggregate_clause() {
            return fail(
                SqlState::WRONG_OBJECT_TYPE,
                format!("{clause} specified, but {name} is not an aggregate function"),
            );
        }
        match self.callee(&call.name, call.args)? {
            Callee::Scalar(expr) => Ok(expr),
            Callee::Routine(invocation) if !invocation.function().returns_set => {
                self.scalar_routine(invocation)
            }
            Callee::Routine(invocation) => self.defer_set(invocation.unnested()?),
            Callee::Table(table) => self.defer_set(table),
        }
    }

    pub(super) fn callee(&mut self, name: &Name, args: &[FunctionArg]) -> Result<Callee> {
        let mark = self.literal_mark();
        let mut callee = self.choose_callee(name, args)?;
        let typed = match &mut callee {
            Callee::Scalar(call) => std::slice::from_mut(call),
            Callee::Routine(invocation) => &mut invocation.args,
            Callee::Table(table) => &mut table.args,
        };
        self.fix_moments(mark, typed)?;
        Ok(callee)
    }

    /// Built-in functions come first, unless one in the catalog takes exactly these types.
    fn choose_callee(&mut self, name: &Name, args: &[FunctionArg]) -> Result<Callee> {
        let takes_path = name.last().starts_with("jsonb_path_");
        let mut arguments =
            self.arguments_by(args, if takes_path { Self::path_or_expr } else { Self::expr })?;
        let routines = self.routines(name)?;
        let kind = resolve::kind(name.last()).filter(|_| self.may_be_built_in(name));
        // A range's constructor has the name of its type.
        let is_cast =
            || arguments.values.len() == 1 && matches!(Type::named(name.last(), &[]), Ok(Type::Range(_)));
        if routines.is_empty() && (kind.is_none() || name.last().ends_with("range") && is_cast()) {
            return self.function_style_cast(name, arguments).map(Callee::Scalar);
        }
        if routines.is_empty()
            && let Some(call) = super::vectors::call_on_vector(name.last(), &mut arguments)?
        {
            return Ok(Callee::Scalar(call));
        }
        if kind.is_some() && name.last() == "nullif" && !arguments.values.is_empty() {
            arguments.values[0] = self.share(arguments.values[0].clone())?;
        }
        let built_in = |arguments: Arguments| match kind {
            Some(FunctionKind::Table) => resolve::table_function(name.last(), arguments).map(Callee::Table),
            _ => resolve::function(name.last(), arguments).map(Callee::Scalar),
        };
        if routines.is_empty() {
            return built_in(arguments);
        }
        if kind.is_some() {
            match built_in(arguments.clone()) {
                Err(error) if error.state == SqlState::UNDEFINED_FUNCTION => {}
                Ok(callee) if !takes_as_given(&callee, &arguments) && has_exact(&routines, &arguments) => {}
                other => return other,
            }
        }
        self.invocation(name, &routines, arguments, false).map(Callee::Routine)
    }

    pub(super) fn arguments(&mut self, args: &[FunctionArg]) -> Result<Arguments> {
        self.arguments_by(args, Self::expr)
    }

    fn arguments_by(
        &mut self,
        args: &[FunctionArg],
        bind: fn(&mut Self, &ast::Expr) -> Result<Expr>,
    ) -> Result<Arguments> {
        let mut arguments = Arguments::default();
        for arg in args {
            let (name, value) = match arg {
                FunctionArg::Unnamed(value) => (None, value),
                FunctionArg::Named { name, arg, operator: _ }
                | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, operator: _ } => {
                    (Some(name), arg)
                }
                FunctionArg::ExprNamed { .. } => {
                    return fail(SqlState::SYNTAX_ERROR, "an argument's name must be an identifier");
                }
            };
            if arguments.variadic || (name.is_none() && !arguments.names.is_empty()) {
                return fail(
                    SqlState::SYNTAX_ERROR,
                    "positional argument cannot follow named or variadic argument",
                );
            }
            arguments.names.extend(name.map(|name| name.value.clone()));
            arguments.values.push(match value {
                FunctionArgExpr::Expr(ast::Expr::Prefixed { prefix, value })
                    if prefix.value == "variadic" =>
                {
                    arguments.variadic = true;
                    self.expr(value)?
                }
                FunctionArgExpr::Expr(value) => bind(self, value)?,
                FunctionArgExpr::QualifiedWildcard(table) => self.star_row(&super::expr::idents(table))?,
                _ => return fail(SqlState::SYNTAX_ERROR, "syntax error at or near \"*\""),
            });
        }
        Ok(arguments)
    }

    /// `date(x)`, `int4(x)` or `field(row)`, where no function has that name.
    fn function_style_cast(&mut self, name: &Name, mut arguments: Arguments) -> Result<Expr> {
        if let ([row @ Expr { ty: Type::Record(_), .. }], [field]) = (&arguments.values[..], &name.parts[..])
        {
            return resolve::field(row.clone(), field)
                .map_err(|_| no_such_function(field, &arguments.values));
        }
        match Type::named(name.last(), &[]) {
            Ok(ty)
                if self.may_be_built_in(name)
                    && arguments.values.len() == 1
                    && resolve::can_cast(&arguments.values[0].ty, &ty, CastKind::Explicit) =>
            {
                resolve::coerce(arguments.values.remove(0), &ty, CastKind::Explicit)
            }
            _ if self.may_be_built_in(name) && resolve::is_missing(name.last()) => {
                Err(Error::unsupported(format_args!("function {name}")))
            }
            _ => Err(no_such_function(&name.to_string(), &arguments.values)),
        }
    }

    fn keyword_call(&mut self, call: &Written) -> Result<Expr> {
        let items = call.args.iter().filter_map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(item)) => Some(item),
            _ => None,
        });
        if call.name.last() == "row" {
            return self.row_constructor(items);
        }
        let args: Vec<Expr> = items.map(|item| self.expr(item)).collect::<Result<_>>()?;
        let constants: Vec<&Value> = args.iter().filter_map(Expr::as_constant).collect();
        let now_as = |ty: &str| {
            let precision = constants
                .iter()
                .filter_map(|value| if let Value::Int(digits) = value { Some(*digits) } else { None });
            let ty = Type::named(ty, &precision.collect::<Vec<_>>())?;
            resolve::coerce(resolve::function("now", vec![])?, &ty, CastKind::Explicit)
        };
        let session_function = match call.name.last() {
            "current_date" => return resolve::function("current_date", args),
            "current_timestamp" => return now_as("timestamptz"),
            "localtimestamp" => return now_as("timestamp"),
            "localtime" => return now_as("time"),
            "current_time" => return now_as("timetz"),
            "current_user" | "current_role" | "user" => "current_user",
            "current_catalog" => "current_database",
            name @ ("session_user" | "current_schema") => name,
            _ => return fail(SqlState::SYNTAX_ERROR, "GROUPING SETS belongs in GROUP BY"),
        };
        self.system_call(session_function, args)
    }

    /// Calls one of the master's own functions.
    pub fn system_call(&mut self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let name = Name { parts: vec!["pg_catalog".into(), name.into()], range: 0..0 };
        let routines = self.routines(&name)?;
        let invocation = self.invocation(&name, &routines, args.into(), false)?;
        self.scalar_routine(invocation)
    }
}

fn has_exact(routines: &[Arc<Object>], arguments: &Arguments) -> bool {
    let given: Vec<Type> = arguments.values.iter().map(|value| value.ty.bare()).collect();
    routines.iter().any(|routine| routine.function().is_some_and(|function| function.signature() == given))
}

fn takes_as_given(callee: &Callee, arguments: &Arguments) -> bool {
    match callee {
        Callee::Scalar(Expr { args, .. }) | Callee::Table(resolve::ResolvedTable { args, .. }) => {
            *args == arguments.values
        }
        Callee::Routine(_) => false,
    }
}

pub fn no_such_function(name: &str, args: &[Expr]) -> Error {
    let types: Vec<String> = args.iter().map(|arg| arg.ty.name()).collect();
    Error::new(SqlState::UNDEFINED_FUNCTION, format!("function {name}({}) does not exist", types.join(", ")))
        .hint("No function matches the given name and argument types. You might need to add explicit type casts.")
}
