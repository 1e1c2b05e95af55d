//! Runs the functions, procedures and blocks that users write, in PL/pgSQL and in SQL.
//!
//! Only the control flow is interpreted here. Each expression and statement is prepared and run by the session,
//! with the function's variables as its parameters.

mod actions;
mod arrays;
mod assign;
mod frame;
mod names;
mod parser;
mod run;
mod scanner;
mod statements;
mod syntax;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use damson_catalog::{Definition, Function, Language, Object, Volatility, oids};
use damson_types::ids::{Oid, StatementNumber};
use damson_types::{Error, RecordField, Result, SqlState, Type, Value};
use frame::{Frame, Typed};
use syntax::Program;

use crate::session::Session;
use crate::settings::Settings;
use crate::snapshots::Snapshot;

/// How deep functions, and the blocks in them that have handlers, may run within one another.
const MAX_DEPTH: u32 = 1000;

/// A session's parsed functions, which keep the plans of their statements.
#[derive(Default)]
pub struct Routines(RefCell<HashMap<Oid, Loaded>>);

type Loaded = (Arc<Object>, Rc<Program>);

impl Routines {
    pub fn clear(&self) {
        self.0.take();
    }
}

/// Calls a function once for each row of arguments. A set is returned as an array.
pub async fn call_function(
    session: &Rc<Session>,
    oid: Oid,
    rows: Vec<Vec<Value>>,
    types: &[Type],
    result: &Type,
    view: (&Snapshot, StatementNumber),
) -> Result<Vec<Value>> {
    let (mut object, program) = load(session, oid)?;
    if definition(&object).is_polymorphic() {
        Arc::make_mut(&mut object).definition = Definition::Function(definition(&object).for_inputs(types));
    }
    let function = definition(&object);
    let mut nested = Nested::enter(session, false)?;
    nested.assume(&object)?;
    if function.volatility != Volatility::Volatile {
        session.inherited_view.replace(Some((view.0.clone(), view.1)));
    }
    let result = if function.returns_set { result.element().unwrap_or(result) } else { result };
    let mut results = Vec::with_capacity(rows.len());
    for arguments in rows {
        let is_skipped = function.strict && arguments.iter().any(Value::is_null);
        let mut values = if is_skipped {
            vec![]
        } else {
            invoke(session, &object, &program, arguments, types, result).await?
        };
        results.push(if function.returns_set {
            Value::List(values)
        } else {
            values.pop().unwrap_or(Value::Null)
        });
    }
    Ok(results)
}

/// Returns its output arguments.
pub async fn call_procedure(session: &Rc<Session>, oid: Oid, arguments: Vec<Value>) -> Result<Vec<Value>> {
    let (object, program) = load(session, oid)?;
    let function = definition(&object);
    let mut nested = Nested::enter(session, !function.security_definer && function.settings.is_empty())?;
    nested.assume(&object)?;
    let outputs = function.arguments.iter().filter(|argument| argument.is_output());
    let fields: Vec<_> =
        outputs.map(|output| RecordField { name: String::new(), ty: output.ty.clone() }).collect();
    let result = if fields.is_empty() { Type::Void } else { Type::Record(fields) };
    match invoke(session, &object, &program, arguments, &function.signature(), &result).await?.pop() {
        Some(Value::List(outputs)) => Ok(outputs),
        _ => Ok(vec![]),
    }
}

/// `DO`.
pub async fn run_block(session: &Rc<Session>, body: &str) -> Result<()> {
    let function = Function {
        body: body.into(),
        language: Language::PlPgSql,
        ..Function::internal(&[], Type::Void, Volatility::Volatile)
    };
    let object = Object::new(
        Oid(0),
        "inline_code_block",
        oids::CLUSTER,
        oids::ADMINISTRATOR,
        Definition::Function(function),
    );
    let (program, _nested) =
        (parser::parse(&object.name, definition(&object))?, Nested::enter(session, true)?);
    invoke(session, &object, &program, vec![], &[], &Type::Void).await.map(drop)
}

/// Checks the syntax of a function that is being created.
pub fn check(object: &Object) -> Result<()> {
    match object.function() {
        Some(function) if function.language == Language::PlPgSql => {
            parser::parse(&object.name, function).map(drop)
        }
        _ => Ok(()),
    }
}

fn definition(object: &Object) -> &Function {
    object.function().expect("only functions are loaded")
}

fn load(session: &Session, oid: Oid) -> Result<Loaded> {
    let catalog = session.catalog()?;
    let missing =
        || Error::new(SqlState::UNDEFINED_FUNCTION, format!("function with OID {oid} does not exist"));
    let object = catalog.get(oid).filter(|object| object.function().is_some()).ok_or_else(missing)?;
    let mut known = session.routines.0.borrow_mut();
    if known.get(&oid).is_none_or(|(parsed, _)| !Arc::ptr_eq(parsed, object)) {
        known.retain(|oid, _| catalog.get(*oid).is_some());
        known.insert(oid, (object.clone(), Rc::new(parser::parse(&object.name, definition(object))?)));
    }
    Ok(known[&oid].clone())
}

/// Returns the rows of a set, or else at most one value.
async fn invoke(
    session: &Rc<Session>,
    object: &Object,
    program: &Program,
    arguments: Vec<Value>,
    types: &[Type],
    result_type: &Type,
) -> Result<Vec<Value>> {
    let (function, slots) = (definition(object), program.slots.len());
    let (variables, declared) = (vec![Typed::null(Type::Text); slots], vec![Type::Text; slots]);
    let mut frame = Frame {
        session,
        object,
        program,
        variables,
        declared,
        result_type,
        results: vec![],
        result_bytes: 0,
        row_count: 0,
        caught: vec![],
    };
    let mut given = arguments.into_iter().zip(types);
    for (slot, argument) in
        function.arguments.iter().filter(|argument| !program.is_sql || argument.is_input()).enumerate()
    {
        frame.declare(slot, argument.ty.clone());
        if argument.is_input()
            && let Some((value, ty)) = given.next()
        {
            frame.set(slot, Typed { value, ty: ty.clone() })?;
        }
    }
    frame.declare(program.found, Type::Bool);
    frame.variables[program.found].value = Value::Bool(false);
    frame.run(&program.body).await?;
    if *result_type == Type::Void {
        frame.results = vec![if program.is_sql { Value::Null } else { Value::Text(String::new()) }];
    } else if frame.results.is_empty() && !function.returns_set && !program.is_sql {
        if !function.arguments.iter().any(|argument| argument.is_output()) {
            return Err(Error::new(
                SqlState::FUNCTION_EXECUTED_NO_RETURN_STATEMENT,
                "control reached end of function without RETURN",
            ));
        }
        frame.add_result(frame.outputs())?;
    }
    Ok(frame.results)
}

/// Until the result is dropped, the session has an owner's rights, as in a `SECURITY DEFINER` function.
pub fn act_as(session: &Session, owner: Oid) -> Result<impl Drop> {
    let (mut nested, mut settings) = (Nested::enter(session, false)?, session.settings());
    nested.settings = Some(settings.clone());
    settings.become_definer(owner);
    session.replace_settings(settings);
    Ok(nested)
}

/// The session's state within a function. Dropping it puts back what was outside, however the function ends.
struct Nested<'a> {
    session: &'a Session,
    may_commit: bool,
    view: Option<(Snapshot, StatementNumber)>,
    settings: Option<Settings>,
}

impl<'a> Nested<'a> {
    /// A transaction may end within it only if `may_commit`, and the same holds all the way out.
    fn enter(session: &'a Session, may_commit: bool) -> Result<Nested<'a>> {
        if session.depth.get() == MAX_DEPTH {
            let detail = format!("Functions may call one another {MAX_DEPTH} deep.");
            return Err(
                Error::new(SqlState::STATEMENT_TOO_COMPLEX, "stack depth limit exceeded").detail(detail)
            );
        }
        let may_commit =
            session.may_commit.replace(may_commit && (session.stands_alone() || session.may_commit.get()));
        session.depth.update(|depth| depth + 1);
        Ok(Nested { session, may_commit, view: session.inherited_view.borrow().clone(), settings: None })
    }

    /// Takes on a function's own settings and, if it is a `SECURITY DEFINER`, its owner's rights.
    fn assume(&mut self, object: &Object) -> Result<()> {
        let (function, mut settings) = (definition(object), self.session.settings());
        if function.volatility == Volatility::Volatile {
            self.session.inherited_view.take();
        }
        if function.security_definer || !function.settings.is_empty() {
            self.settings = Some(settings.clone());
            if function.security_definer {
                settings.become_definer(object.owner);
            }
            self.session.replace_settings(settings);
            function
                .settings
                .iter()
                .try_for_each(|(name, value)| self.session.set(name, Some(value), true))?;
        }
        Ok(())
    }
}

impl Drop for Nested<'_> {
    fn drop(&mut self) {
        self.session.depth.update(|depth| depth - 1);
        self.session.may_commit.set(self.may_commit);
        self.session.inherited_view.replace(self.view.take());
        self.settings.take().into_iter().for_each(|settings| self.session.replace_settings(settings));
    }
}
