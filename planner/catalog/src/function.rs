//! Functions and procedures: those that users create, and the signatures of the master's own.

use damson_types::{Polymorph, RecordField, Type};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub arguments: Vec<Argument>,
    /// A record of the output arguments if there are several.
    pub returns: Type,
    pub returns_set: bool,
    pub language: Language,
    /// Its names are resolved at each call.
    pub body: String,
    pub volatility: Volatility,
    pub strict: bool,
    pub security_definer: bool,
    pub procedure: bool,
    /// `SET` clauses, which hold while it runs.
    pub settings: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Argument {
    pub name: Option<String>,
    /// `Type::Unknown` takes any type.
    pub ty: Type,
    pub mode: ArgumentMode,
    /// An expression.
    pub default: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ArgumentMode {
    In,
    Out,
    InOut,
    Variadic,
    /// A column of `RETURNS TABLE`.
    Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Language {
    /// The master implements it, and finds it by name.
    Internal,
    Sql,
    PlPgSql,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Volatility {
    Immutable,
    Stable,
    Volatile,
}

impl Argument {
    pub fn is_input(&self) -> bool {
        matches!(self.mode, ArgumentMode::In | ArgumentMode::InOut | ArgumentMode::Variadic)
    }

    pub fn is_output(&self) -> bool {
        matches!(self.mode, ArgumentMode::Out | ArgumentMode::InOut | ArgumentMode::Table)
    }
}

impl Function {
    /// A scalar function that the master implements. It is not strict.
    pub fn internal(arguments: &[Type], returns: Type, volatility: Volatility) -> Function {
        let input =
            |ty: &Type| Argument { name: None, ty: ty.clone(), mode: ArgumentMode::In, default: None };
        Function {
            arguments: arguments.iter().map(input).collect(),
            returns,
            returns_set: false,
            language: Language::Internal,
            body: String::new(),
            volatility,
            strict: false,
            security_definer: false,
            procedure: false,
            settings: vec![],
        }
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| argument.is_input())
    }

    /// What tells it from other functions of its name.
    pub fn signature(&self) -> Vec<Type> {
        self.inputs().map(|argument| argument.ty.clone()).collect()
    }

    pub fn is_polymorphic(&self) -> bool {
        self.inputs().any(|input| matches!(input.ty, Type::Polymorphic(_)))
    }

    /// With the types that `anyelement` and its kin stand for in a call whose inputs have these types.
    pub fn for_inputs<'t>(&self, given: impl IntoIterator<Item = &'t Type>) -> Function {
        let element = self.inputs().zip(given).find_map(|(input, given)| match input.ty {
            Type::Polymorphic(Polymorph::Array | Polymorph::CompatibleArray) => given.element(),
            Type::Polymorphic(_) => Some(given),
            _ => None,
        });
        let mut function = self.clone();
        if let Some(element) = element.map(Type::bare) {
            let types = function.arguments.iter_mut().map(|argument| &mut argument.ty);
            types.chain([&mut function.returns]).for_each(|ty| settle(ty, &element));
        }
        function
    }

    /// Its columns in `FROM`, where a lone value without a name takes `name`.
    pub fn result_columns(&self, name: &str) -> Vec<RecordField> {
        if let Type::Record(fields) = &self.returns {
            return fields.clone();
        }
        let output = self.arguments.iter().find(|argument| argument.is_output());
        let name = output.and_then(|argument| argument.name.as_deref()).unwrap_or(name);
        vec![RecordField { name: name.to_owned(), ty: self.returns.clone() }]
    }
}

fn settle(ty: &mut Type, element: &Type) {
    match ty {
        Type::Polymorphic(Polymorph::Array | Polymorph::CompatibleArray)
            if !matches!(element, Type::Array(_)) =>
        {
            *ty = Type::array_of(element.clone())
        }
        Type::Polymorphic(_) => *ty = element.clone(),
        Type::Record(outputs) => outputs.iter_mut().for_each(|output| settle(&mut output.ty, element)),
        _ => {}
    }
}
