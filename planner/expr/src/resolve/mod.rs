//! PostgreSQL's rules for types: casts, common types and the choice among overloads.
//!
//! An untyped literal is a `Constant` of `Type::Unknown`, and is read as soon as it is given a type. An untyped
//! parameter is a `Parameter` of `Type::Unknown`, whose `ty` is set in place.

mod coercion;
mod constructors;
mod missing;
mod operators;
mod overload;
mod signature;

use damson_types::{RecordField, Result, Type, Value};

pub(crate) use self::coercion::with_names;
pub use self::coercion::{can_cast, coerce, common_type};
pub use self::constructors::{
    array, counted_from_zero, field, integer_of_bits, limited_interval, number, row, slice, subscript,
    with_element,
};
pub use self::missing::is_missing;
pub(crate) use self::operators::like;
pub use self::operators::{operator, quantified};
pub use self::overload::{Chosen, choose};
pub(crate) use self::signature::Registry;
pub use self::signature::{Accepts, Parameter, Signature};
use crate::Expr;
use crate::aggregate::AGGREGATES;
pub use crate::aggregate::{aggregate, ordered_aggregate};
use crate::function::FUNCTIONS;
use crate::table_function::{TABLE_FUNCTIONS, TableFunctionId};

/// The arguments of a call, as written.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    pub values: Vec<Expr>,
    /// The names of the last `names.len()` values.
    pub names: Vec<String>,
    /// The last value was marked `VARIADIC`.
    pub variadic: bool,
}

impl From<Vec<Expr>> for Arguments {
    fn from(values: Vec<Expr>) -> Arguments {
        Arguments { values, ..Arguments::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Scalar,
    Aggregate,
    Table,
}

pub struct ResolvedTable {
    pub function: TableFunctionId,
    pub args: Vec<Expr>,
    /// Empty if the query must define them. A lone column with an empty name is named by the alias or the function.
    pub columns: Vec<RecordField>,
}

impl ResolvedTable {
    /// Gives it the columns that the query defines, if it has none of its own.
    pub fn define_columns(&mut self, columns: Vec<RecordField>) {
        let names = columns.iter().map(|column| Value::Text(column.name.clone())).collect();
        self.args.push(Expr::constant(Value::List(names), Type::array_of(Type::Text)));
        self.columns = columns;
    }
}

pub fn is_operator(name: &str) -> bool {
    name.bytes().all(|byte| b"+-*/<>=~!@#%^&|`?".contains(&byte))
}

/// What kind of built-in function has this name, if any. Window functions are not known here.
pub fn kind(name: &str) -> Option<FunctionKind> {
    match name {
        _ if AGGREGATES.named(name).iter().any(|id| AGGREGATES.get(*id).entry.is_public()) => {
            Some(FunctionKind::Aggregate)
        }
        _ if FUNCTIONS.named(name).iter().any(|id| FUNCTIONS.get(*id).entry.is_public()) => {
            Some(FunctionKind::Scalar)
        }
        _ => (!TABLE_FUNCTIONS.named(name).is_empty()).then_some(FunctionKind::Table),
    }
}

/// Every built-in function and operator that a query may call.
pub fn built_in() -> impl Iterator<Item = (&'static str, FunctionKind, &'static Signature)> {
    let scalars = FUNCTIONS.overloads.iter().filter(|one| one.entry.is_public());
    let aggregates = AGGREGATES.overloads.iter().filter(|one| one.entry.is_public());
    (scalars.map(|one| (one.name, FunctionKind::Scalar, &one.signature)))
        .chain(aggregates.map(|one| (one.name, FunctionKind::Aggregate, &one.signature)))
        .chain(TABLE_FUNCTIONS.overloads.iter().map(|one| (one.name, FunctionKind::Table, &one.signature)))
}

/// A scalar function. SQL's special forms have the names that PostgreSQL gives them: `extract(text, x)`,
/// `position(string, sought)`, `substring`, `overlay`, `btrim`, `ltrim`, `rtrim`, `timezone(zone, x)`, `overlaps`,
/// `like_escape`, `similar_to_escape`. Also `coalesce`, `nullif`, `greatest`, `least`, `now` and `current_date`.
pub fn function(name: &str, arguments: impl Into<Arguments>) -> Result<Expr> {
    crate::function::resolve(name, arguments.into())
}

pub fn table_function(name: &str, arguments: impl Into<Arguments>) -> Result<ResolvedTable> {
    crate::table_function::resolve(name, arguments.into())
}
