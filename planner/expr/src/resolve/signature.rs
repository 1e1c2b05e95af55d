//! Signatures, and lists of built-in overloads.

use std::collections::HashMap;

use damson_types::text::{self, Context};
use damson_types::{Category, Polymorph, RecordField, Type};

use crate::Expr;

/// What a parameter accepts.
#[derive(Clone, Debug, PartialEq)]
pub enum Accepts {
    Type(Type),
    Any,
    /// All of a call's `Element`s and the elements of its `Array`s have one type.
    Element,
    Array,
    NonArray,
    /// Likewise, but the arguments are cast to their common type.
    Compatible,
    CompatibleArray,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    /// May be empty.
    pub name: String,
    pub accepts: Accepts,
    pub default: Option<Expr>,
}

/// One overload's parameters and result.
#[derive(Clone, Debug)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    /// The last parameter takes one or more arguments.
    pub variadic: bool,
    pub result: Accepts,
}

impl Accepts {
    fn parse(name: &str) -> Accepts {
        match name {
            "any" => Accepts::Any,
            _ => Accepts::of(Type::polymorphic(name).unwrap_or_else(|| parse_type(name))),
        }
    }

    fn of(ty: Type) -> Accepts {
        match ty {
            Type::Polymorphic(Polymorph::Element) => Accepts::Element,
            Type::Polymorphic(Polymorph::Array) => Accepts::Array,
            Type::Polymorphic(Polymorph::NonArray) => Accepts::NonArray,
            Type::Polymorphic(Polymorph::Compatible) => Accepts::Compatible,
            Type::Polymorphic(Polymorph::CompatibleArray) => Accepts::CompatibleArray,
            exact => Accepts::Type(exact),
        }
    }

    pub fn exact(&self) -> Option<&Type> {
        if let Accepts::Type(ty) = self { Some(ty) } else { None }
    }

    pub(super) fn category(&self) -> Category {
        self.exact().map_or(Category::Pseudo, Type::category)
    }
}

/// A record is written `{name: type, ...}`.
fn parse_type(name: &str) -> Type {
    if let Some(fields) = name.strip_prefix('{') {
        let fields = fields.trim_end_matches('}').split(", ").filter_map(|field| field.split_once(": "));
        return Type::Record(
            fields.map(|(name, ty)| RecordField { name: name.into(), ty: parse_type(ty) }).collect(),
        );
    }
    match name.strip_suffix("[]") {
        Some(element) => Type::array_of(parse_type(element)),
        None => Type::named(name, &[]).unwrap_or_else(|error| panic!("in a signature: {error}")),
    }
}

impl Signature {
    /// Reads a signature that is written in the program, such as `(regclass, pretty: bool = false) text`.
    /// Types have their `pg_type` names; `any`, `anyelement`, `anyarray`, `text[]` and a last `...text` work too.
    pub fn parse(text: &str) -> Signature {
        let inside = text.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')'));
        let (list, result) = inside.unwrap_or_else(|| panic!("{text} is not a signature"));
        let parameters =
            list.split(',').map(str::trim).filter(|written| !written.is_empty()).map(|written| {
                let (name, rest) = written.split_once(": ").unwrap_or(("", written));
                let (ty, default) =
                    rest.split_once(" = ").map_or((rest, None), |(ty, default)| (ty, Some(default)));
                let accepts = Accepts::parse(ty.trim_start_matches("..."));
                let default = default.zip(accepts.exact()).map(|(default, ty)| match default {
                    "NULL" => Expr::null(ty.clone()),
                    _ => {
                        let value = text::parse(default.trim_matches('\''), ty, &Context::default());
                        Expr::constant(value.expect("a default has its parameter's type"), ty.clone())
                    }
                });
                Parameter { name: name.into(), accepts, default }
            });
        Signature {
            parameters: parameters.collect(),
            variadic: list.contains("..."),
            result: Accepts::parse(result.trim()),
        }
    }

    /// A user's function. Each parameter has a name, which may be empty, a type and perhaps a default.
    pub fn new(parameters: Vec<(String, Type, Option<Expr>)>, result: Type) -> Signature {
        let parameter = |(name, ty, default)| Parameter { name, accepts: Accepts::of(ty), default };
        Signature {
            parameters: parameters.into_iter().map(parameter).collect(),
            variadic: false,
            result: Accepts::of(result),
        }
    }
}

pub(crate) struct Overload<T: 'static> {
    pub name: &'static str,
    pub signature: Signature,
    pub entry: &'static T,
}

/// All overloads of one kind of function. An overload's position is its id.
pub(crate) struct Registry<T: 'static> {
    pub overloads: Vec<Overload<T>>,
    by_name: HashMap<&'static str, Vec<u16>, foldhash::fast::FixedState>,
}

impl<T> Registry<T> {
    /// An entry's declaration is signatures separated by `;`, each after the names that it has. If it ends in
    /// `for` and some types, it stands once for each, with that type in place of `$`.
    pub fn new(entries: impl Iterator<Item = (&'static str, &'static T)>) -> Registry<T> {
        let mut registry = Registry { overloads: Vec::new(), by_name: HashMap::default() };
        for (declaration, entry) in entries {
            for (name, signature) in declared(declaration) {
                registry.by_name.entry(name).or_default().push(registry.overloads.len() as u16);
                registry.overloads.push(Overload { name, signature, entry });
            }
        }
        registry
    }

    pub fn named(&self, name: &str) -> &[u16] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn candidates(&self, name: &str) -> Vec<&Signature> {
        self.named(name).iter().map(|id| &self.overloads[usize::from(*id)].signature).collect()
    }

    pub fn get(&self, id: u16) -> &Overload<T> {
        &self.overloads[usize::from(id)]
    }
}

fn declared(declaration: &'static str) -> Vec<(&'static str, Signature)> {
    let mut found = Vec::new();
    for written in declaration.split(';') {
        let (written, types) = written.split_once(" for ").unwrap_or((written, "$"));
        let names = written.split('(').next().unwrap_or_default();
        for ty in types.split_whitespace() {
            let signature = Signature::parse(&written.replace('$', ty));
            found.extend(names.split_whitespace().map(|name| (name, signature.clone())));
        }
    }
    found
}
