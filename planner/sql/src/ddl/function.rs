//! `CREATE FUNCTION`, `CREATE PROCEDURE` and their `ALTER`.

use damson_catalog::{
    Argument, ArgumentMode, Definition, Dependency, Function, Language, Object, SearchPath, Volatility,
};
use damson_types::{Error, Polymorph, RecordField, Result, SqlState, Type};

use super::Editor;
use super::column::column_named;
use crate::bind::{Scope, fail, typed};
use crate::parse::syntax::{self, CreateFunction, FunctionOption, Target, TypeReference};

const MAX_ARGUMENTS: usize = 100;

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    fail(SqlState::INVALID_FUNCTION_DEFINITION, message)
}

impl Editor<'_, '_> {
    pub(super) fn create_function(&mut self, create: &CreateFunction) -> Result<()> {
        let schema = self.creation_schema(&create.name, false)?;
        let arguments: Vec<Argument> =
            create.arguments.iter().map(|argument| self.argument(argument)).collect::<Result<_>>()?;
        check_arguments(&arguments)?;
        let declared = create.returns.as_ref().map(|ty| self.referenced_type(ty)).transpose()?;
        let returns = result_type(&arguments, declared, create.procedure)?;
        let mut function = Function {
            arguments,
            returns_set: create.returns_set,
            procedure: create.procedure,
            ..Function::internal(&[], returns, Volatility::Volatile)
        };
        check_polymorphism(&function)?;
        apply(&mut function, &create.options)?;
        if function.language == Language::Internal
            || !create.options.iter().any(|option| matches!(option, FunctionOption::Body(_)))
        {
            return invalid("a function needs a LANGUAGE and a body");
        }
        let mut object = self.new_object(create.name.last(), &schema, Definition::Function(function));
        if let Some(old) = self.catalog.namesake(&object).filter(|_| create.replace) {
            self.require_owner(old)?;
            check_replacement(old, &object)?;
            object = Object { definition: object.definition, ..Object::clone(old) };
        }
        let types = create.arguments.iter().map(|argument| &argument.ty).chain(&create.returns);
        let tables = types.filter_map(|ty| if let TypeReference::Row(name) = ty { Some(name) } else { None });
        object.dependencies =
            tables.map(|name| Ok(Dependency::normal(self.relation(name)?.oid))).collect::<Result<_>>()?;
        let object = self.put(object)?;
        if self.context.check_function_bodies { self.check_body(&object) } else { Ok(()) }
    }

    pub(super) fn alter_function(&mut self, target: &Target, options: &[FunctionOption]) -> Result<()> {
        let mut object =
            Object::clone(&*self.owned(target, false)?.ok_or_else(|| target.kind.missing(&target.name))?);
        if options.is_empty()
            || options
                .iter()
                .any(|option| matches!(option, FunctionOption::Body(_) | FunctionOption::Language(_)))
        {
            return fail(
                SqlState::SYNTAX_ERROR,
                "ALTER FUNCTION changes a function's properties, but not its body or language",
            );
        }
        object.function_mut().map_or(Ok(()), |function| apply(function, options))?;
        self.put(object).map(drop)
    }

    /// Gives the functions that take or return a relation's row the columns that it now has.
    pub(super) fn follow_row_type(&mut self, old: &Object) -> Result<()> {
        let (before, after) = (row_type(old), row_type(&self.get(old.oid)));
        let functions = self
            .catalog
            .dependents(old.oid)
            .filter(|dependent| before != after && dependent.function().is_some());
        for mut object in functions.map(|function| Object::clone(function)).collect::<Vec<_>>() {
            let Some(Function { arguments, returns, .. }) = object.function_mut() else { continue };
            let types = arguments.iter_mut().map(|argument| &mut argument.ty).chain([returns]);
            types.filter(|ty| **ty == before).for_each(|ty| *ty = after.clone());
            self.put(object)?;
        }
        Ok(())
    }

    fn argument(&mut self, syntax: &syntax::Argument) -> Result<Argument> {
        let (ty, mut default) = (self.referenced_type(&syntax.ty)?, None);
        if let Some(syntax) = &syntax.default {
            if let Type::Polymorphic(_) = ty {
                return Err(Error::unsupported(format_args!("a default for an argument of type {ty}")));
            }
            let convert = |value| typed(value, &ty, "DEFAULT");
            let (_, sql) = self.kept_expression(Scope::default(), syntax, "DEFAULT expressions", convert)?;
            default = Some(sql.render(&self.catalog, &SearchPath::system(self.frame.path.database), &[]));
        }
        Ok(Argument { name: syntax.name.clone(), ty, mode: syntax.mode, default })
    }

    /// As in PostgreSQL, a function's types have no modifiers.
    pub(super) fn referenced_type(&self, reference: &TypeReference) -> Result<Type> {
        match reference {
            TypeReference::Type(ty) => Ok(ty.bare()),
            TypeReference::Row(name) => {
                let missing =
                    || Error::new(SqlState::UNDEFINED_OBJECT, format!("type \"{name}\" does not exist"));
                let object = self.find_relation(name)?.ok_or_else(missing)?;
                Ok(row_type(&object))
            }
            TypeReference::Column(name) => {
                let Some((table, column)) = name.split_last() else {
                    return fail(SqlState::SYNTAX_ERROR, "%TYPE takes table.column");
                };
                Ok(column_named(&*self.relation(&table)?, column)?.ty.bare())
            }
        }
    }
}

fn row_type(relation: &Object) -> Type {
    Type::Record(
        relation
            .columns()
            .iter()
            .map(|column| RecordField { name: column.name.clone(), ty: column.ty.clone() })
            .collect(),
    )
}

fn check_arguments(arguments: &[Argument]) -> Result<()> {
    if arguments.len() > MAX_ARGUMENTS {
        return fail(
            SqlState::TOO_MANY_ARGUMENTS,
            format!("functions cannot have more than {MAX_ARGUMENTS} arguments"),
        );
    }
    for (place, argument) in arguments.iter().enumerate() {
        let earlier = &arguments[..place];
        let clashes = |other: &Argument| {
            (other.is_input() && argument.is_input()) || (other.is_output() && argument.is_output())
        };
        if let Some(name) = argument
            .name
            .as_ref()
            .filter(|_| earlier.iter().any(|other| other.name == argument.name && clashes(other)))
        {
            return invalid(format!("parameter name \"{name}\" used more than once"));
        }
        if argument.is_input() && earlier.iter().any(|other| other.mode == ArgumentMode::Variadic) {
            return invalid("VARIADIC parameter must be the last input parameter");
        }
        if argument.mode == ArgumentMode::Variadic
            && !matches!(argument.ty, Type::Array(_) | Type::Polymorphic(_))
        {
            return invalid("VARIADIC parameter must be an array");
        }
        if argument.is_input()
            && argument.default.is_none()
            && earlier.iter().any(|other| other.default.is_some())
        {
            return invalid("input parameters after one with a default value must also have defaults");
        }
    }
    Ok(())
}

fn check_polymorphism(function: &Function) -> Result<()> {
    let types = function.arguments.iter().map(|argument| &argument.ty).chain([&function.returns]);
    let families = types.filter_map(|ty| match ty {
        Type::Polymorphic(kind) => Some(matches!(kind, Polymorph::Compatible | Polymorph::CompatibleArray)),
        _ => None,
    });
    let families: Vec<bool> = families.collect();
    let is_variadic = |input: &Argument| input.mode == ArgumentMode::Variadic;
    let lacking = match families.first() {
        None => return Ok(()),
        _ if !function.is_polymorphic() => return invalid("cannot determine result data type"),
        _ if function.procedure => "a polymorphic procedure",
        _ if function.inputs().any(is_variadic) => "VARIADIC in a polymorphic function",
        Some(first) if families.contains(&!first) => {
            "a function with both anyelement's and anycompatible's kin"
        }
        _ => return Ok(()),
    };
    Err(Error::unsupported(lacking))
}

fn result_type(arguments: &[Argument], declared: Option<Type>, procedure: bool) -> Result<Type> {
    let outputs = arguments.iter().filter(|argument| argument.is_output()).zip(1..);
    let field = |(output, number): (&Argument, usize)| RecordField {
        name: output.name.clone().unwrap_or(format!("column{number}")),
        ty: output.ty.clone(),
    };
    let implied = match outputs.map(field).collect::<Vec<_>>().as_slice() {
        [] if procedure => Type::Void,
        [] => return declared.map_or_else(|| invalid("function result type must be specified"), Ok),
        [only] if !procedure => only.ty.clone(),
        fields => Type::Record(fields.to_vec()),
    };
    if declared.is_some_and(|declared| !declared.is_like(&implied)) {
        return invalid(format!("function result type must be {} because of OUT parameters", implied.name()));
    }
    Ok(implied)
}

fn apply(function: &mut Function, options: &[FunctionOption]) -> Result<()> {
    for option in options {
        match option {
            FunctionOption::Language(name) => {
                function.language = match name.as_str() {
                    "sql" => Language::Sql,
                    "plpgsql" => Language::PlPgSql,
                    _ => return Err(Error::unsupported(format!("language \"{name}\""))),
                }
            }
            FunctionOption::Body(body) => function.body = body.clone(),
            FunctionOption::Volatility(volatility) => function.volatility = *volatility,
            FunctionOption::Strict(strict) => function.strict = *strict,
            FunctionOption::SecurityDefiner(definer) => function.security_definer = *definer,
            FunctionOption::Setting(name, value) => {
                function.settings.retain(|(known, _)| name.as_ref().is_some_and(|name| name != known));
                function.settings.extend(name.clone().zip(value.clone()));
            }
            FunctionOption::Hint => {}
        }
    }
    Ok(())
}

/// The callers that the catalog keeps must mean the same afterwards.
fn check_replacement(old: &Object, new: &Object) -> Result<()> {
    let (Some(old), Some(new)) = (old.function(), new.function()) else { return Ok(()) };
    if old.procedure != new.procedure {
        return fail(SqlState::WRONG_OBJECT_TYPE, "cannot change routine kind");
    }
    if (&old.returns, old.returns_set) != (&new.returns, new.returns_set) {
        return invalid("cannot change return type of existing function");
    }
    for (old, new) in old.inputs().zip(new.inputs()) {
        if let Some(name) = old.name.as_ref().filter(|_| old.name != new.name) {
            return invalid(format!("cannot change name of input parameter \"{name}\""));
        }
        if old.default.is_some() && new.default.is_none() {
            return invalid("cannot remove parameter defaults from existing function");
        }
    }
    Ok(())
}
