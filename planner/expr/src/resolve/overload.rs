//! The choice among overloads, by the steps in the "Type Conversion" chapter of PostgreSQL's manual.

use damson_types::{Category, Error, Result, SqlState, Type, Value};

use super::signature::{Accepts, Signature};
use super::{Arguments, can_cast, coerce, common_type, is_operator};
use crate::errors::fail;
use crate::{CastKind, Expr, ExprKind};

pub struct Chosen {
    /// Which of the candidates.
    pub position: usize,
    /// In the order of the parameters, cast to their types, with defaults filled in.
    pub args: Vec<Expr>,
    pub result: Type,
}

struct Candidate<'a> {
    position: usize,
    signature: &'a Signature,
    /// The parameter of each argument.
    places: Vec<usize>,
}

/// Chooses among overloads that are not built in. Fails with 42883 or 42725.
pub fn choose(name: &str, candidates: &[&Signature], mut arguments: Arguments) -> Result<Chosen> {
    if arguments.variadic && candidates.iter().any(|signature| signature.variadic) {
        spread(&mut arguments)?;
    }
    let types: Vec<&Type> = arguments.values.iter().map(|value| &value.ty).collect();
    let possible = candidates.iter().enumerate().filter_map(|(position, signature)| {
        let candidate = Candidate { position, signature, places: places(signature, &arguments)? };
        candidate.takes(&types).then_some(candidate)
    });
    let mut possible: Vec<Candidate> = possible.collect();
    narrow(&mut possible, &types, is_operator(name));
    match possible.as_slice() {
        [only] => only.bind(arguments.values),
        others => Err(no_choice(name, &types, &arguments.names, !others.is_empty())),
    }
}

/// Replaces a `VARIADIC` array by its elements.
fn spread(arguments: &mut Arguments) -> Result<()> {
    let Some(array) = arguments.values.pop() else { return Ok(()) };
    let Some(element) = array.ty.element().cloned() else {
        return fail(SqlState::DATATYPE_MISMATCH, "VARIADIC argument must be an array");
    };
    match array.kind {
        ExprKind::Constant(Value::List(values))
            if !values.iter().any(|value| matches!(value, Value::List(_))) =>
        {
            arguments.values.extend(values.into_iter().map(|value| Expr::constant(value, element.clone())));
        }
        ExprKind::Call(function) if function.name() == "array" => arguments.values.extend(array.args),
        _ => return Err(Error::unsupported("VARIADIC with an array that is not written out")),
    }
    Ok(())
}

fn places(signature: &Signature, arguments: &Arguments) -> Option<Vec<usize>> {
    let (parameters, positional) = (&signature.parameters, arguments.values.len() - arguments.names.len());
    if positional > parameters.len() && !signature.variadic {
        return None;
    }
    let mut places: Vec<usize> = (0..positional).map(|place| place.min(parameters.len() - 1)).collect();
    for name in &arguments.names {
        places.push(
            parameters
                .iter()
                .position(|parameter| parameter.name == *name)
                .filter(|place| !places.contains(place))?,
        );
    }
    let given = |place: usize| place < positional || places[positional..].contains(&place);
    (0..parameters.len()).all(|place| given(place) || parameters[place].default.is_some()).then_some(places)
}

impl Candidate<'_> {
    fn accepts(&self, argument: usize) -> &Accepts {
        &self.signature.parameters[self.places[argument]].accepts
    }

    fn is_exact(&self, argument: usize, ty: &Type) -> bool {
        self.accepts(argument).exact().is_some_and(|wanted| wanted.is_like(ty))
    }

    fn is_preferred(&self, argument: usize, category: Category) -> bool {
        self.accepts(argument)
            .exact()
            .is_some_and(|wanted| wanted.is_preferred() && wanted.category() == category)
    }

    fn takes(&self, types: &[&Type]) -> bool {
        let fits = |(argument, ty): (usize, &&Type)| match self.accepts(argument) {
            _ if **ty == Type::Unknown => true,
            Accepts::Type(wanted) => wanted.is_like(ty) || can_cast(ty, wanted, CastKind::Implicit),
            Accepts::Array | Accepts::CompatibleArray => ty.element().is_some(),
            Accepts::NonArray => ty.element().is_none(),
            _ => true,
        };
        types.iter().enumerate().all(fits) && self.element(types).is_ok()
    }

    /// The type that polymorphic parameters stand for, if the arguments tell.
    fn element(&self, types: &[&Type]) -> Result<Option<Type>> {
        let (mut elements, mut compatible) = (Vec::new(), false);
        for (argument, ty) in types.iter().enumerate() {
            compatible |= matches!(self.accepts(argument), Accepts::Compatible | Accepts::CompatibleArray);
            match self.accepts(argument) {
                Accepts::Type(_) | Accepts::Any => {}
                Accepts::Array | Accepts::CompatibleArray => elements.extend(ty.element()),
                _ => elements.extend(Some(*ty).filter(|ty| **ty != Type::Unknown)),
            }
        }
        if elements.is_empty() && !compatible {
            return Ok(None);
        }
        let common = common_type("function", elements.iter().copied())?;
        let has_array = self
            .signature
            .parameters
            .iter()
            .any(|parameter| matches!(parameter.accepts, Accepts::Array | Accepts::CompatibleArray));
        if !compatible && !elements.iter().all(|element| element.is_like(&common))
            || has_array && matches!(common, Type::Array(_))
        {
            return fail(SqlState::DATATYPE_MISMATCH, "polymorphic arguments are not all alike");
        }
        // A literal is not cut to the length or the scale of the other arguments.
        let is_polymorphic = |argument| !matches!(self.accepts(argument), Accepts::Type(_) | Accepts::Any);
        let has_literal =
            (0..types.len()).any(|argument| *types[argument] == Type::Unknown && is_polymorphic(argument));
        Ok(Some(if has_literal { common.bare() } else { common }))
    }

    fn bind(&self, values: Vec<Expr>) -> Result<Chosen> {
        let element = self.element(&values.iter().map(|value| &value.ty).collect::<Vec<_>>())?;
        let concrete = |accepts: &Accepts| match (accepts, &element) {
            (Accepts::Type(ty), _) => Ok(ty.clone()),
            (Accepts::Any, _) | (Accepts::NonArray, None) => Ok(Type::Text),
            (_, None) => fail(
                SqlState::DATATYPE_MISMATCH,
                "could not determine polymorphic type because input has type unknown",
            ),
            (Accepts::Array | Accepts::CompatibleArray, Some(Type::Array(inner))) => {
                Ok(Type::Array(inner.clone()))
            }
            (Accepts::Array | Accepts::CompatibleArray, Some(element)) => Ok(Type::array_of(element.clone())),
            (_, Some(element)) => Ok(element.clone()),
        };
        let parameters = &self.signature.parameters;
        let mut args: Vec<Option<Expr>> =
            parameters.iter().map(|parameter| parameter.default.clone()).collect();
        for (argument, value) in values.into_iter().enumerate() {
            let (accepts, place) = (self.accepts(argument), self.places[argument]);
            let as_it_is = value.ty != Type::Unknown && matches!(accepts, Accepts::Any | Accepts::Array);
            let value = match as_it_is || self.is_exact(argument, &value.ty) {
                true => value,
                false => coerce(value, &concrete(accepts)?, CastKind::Implicit)?,
            };
            if self.signature.variadic && argument > place {
                args.push(Some(value))
            } else {
                args[place] = Some(value)
            }
        }
        let args = args.into_iter().flatten().collect();
        Ok(Chosen { position: self.position, args, result: concrete(&self.signature.result)? })
    }
}

/// Keeps the candidates with the highest score.
fn keep_best(candidates: &mut Vec<Candidate>, score: &dyn Fn(&Candidate) -> usize) {
    if candidates.len() > 1 {
        let best = candidates.iter().map(score).max();
        candidates.retain(|candidate| Some(score(candidate)) == best);
    }
}

fn narrow(candidates: &mut Vec<Candidate>, types: &[&Type], is_operator: bool) {
    let known = || types.iter().copied().enumerate().filter(|(_, ty)| **ty != Type::Unknown);
    let first_known = known().next().map(|(_, ty)| ty);
    let only_known = first_known.filter(|first| known().all(|(_, ty)| ty.is_like(first)));
    if let Some(ty) = only_known.filter(|_| is_operator) {
        keep_best(candidates, &|candidate| {
            (0..types.len()).all(|argument| candidate.is_exact(argument, ty)).into()
        });
    }
    keep_best(candidates, &|candidate| {
        known().filter(|(argument, ty)| candidate.is_exact(*argument, ty)).count()
    });
    keep_best(candidates, &|candidate| {
        known()
            .filter(|(at, ty)| candidate.is_exact(*at, ty) || candidate.is_preferred(*at, ty.category()))
            .count()
    });
    if candidates.len() > 1 {
        narrow_by_literals(candidates, types);
    }
    if let Some(ty) = only_known.filter(|_| candidates.len() > 1) {
        let assumed = vec![ty; types.len()];
        if candidates.iter().filter(|candidate| candidate.takes(&assumed)).count() == 1 {
            candidates.retain(|candidate| candidate.takes(&assumed));
        }
    }
    // Between overloads that take the same types, one that is not variadic wins, and then the earlier.
    let same = |a: &Candidate, b: &Candidate| {
        (0..types.len()).all(|argument| a.accepts(argument) == b.accepts(argument))
    };
    if candidates.len() > 1 && candidates.windows(2).all(|pair| same(&pair[0], &pair[1])) {
        keep_best(candidates, &|candidate| (!candidate.signature.variadic).into());
        if candidates
            .windows(2)
            .all(|pair| pair[0].signature.parameters.len() == pair[1].signature.parameters.len())
        {
            candidates.truncate(1);
        }
    }
}

/// An untyped argument leans to strings, or else to the one category that all candidates want there.
fn narrow_by_literals(candidates: &mut Vec<Candidate>, types: &[&Type]) {
    let mut wanted = Vec::new();
    for argument in (0..types.len()).filter(|argument| *types[*argument] == Type::Unknown) {
        let mut categories = candidates.iter().map(|candidate| candidate.accepts(argument).category());
        let category = match categories.clone().next() {
            _ if categories.clone().any(|category| category == Category::String) => Category::String,
            Some(first) if categories.all(|category| category == first) => first,
            _ => return,
        };
        wanted.push((
            argument,
            category,
            candidates.iter().any(|candidate| candidate.is_preferred(argument, category)),
        ));
    }
    keep_best(candidates, &|candidate| {
        let suits = |&(argument, category, preferred): &(usize, Category, bool)| {
            candidate.accepts(argument).category() == category
                && (!preferred || candidate.is_preferred(argument, category))
        };
        wanted.iter().all(suits).into()
    });
}

pub(super) fn no_choice(name: &str, types: &[&Type], names: &[String], ambiguous: bool) -> Error {
    let problem = if ambiguous { "is not unique" } else { "does not exist" };
    let mut written: Vec<String> = types.iter().map(|ty| ty.name()).collect();
    let (what, message) = if is_operator(name) {
        written.insert(types.len().saturating_sub(1), name.to_owned());
        ("operator", format!("operator {problem}: {}", written.join(" ")))
    } else {
        written
            .iter_mut()
            .rev()
            .zip(names.iter().rev())
            .for_each(|(ty, name)| *ty = format!("{name} => {ty}"));
        ("function", format!("function {name}({}) {problem}", written.join(", ")))
    };
    let (state, cause) = match ambiguous {
        true => (SqlState::AMBIGUOUS_FUNCTION, format!("Could not choose a best candidate {what}.")),
        false => {
            (SqlState::UNDEFINED_FUNCTION, format!("No {what} matches the given name and argument types."))
        }
    };
    Error::new(state, message).hint(format!("{cause} You might need to add explicit type casts."))
}
