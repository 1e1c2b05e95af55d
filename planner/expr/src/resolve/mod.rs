//! PostgreSQL's rules for types: casts, common types and the choice among overloads.
//!
//! An untyped literal is a `Constant` of `Type::Unknown`, and is read as soon as it is given a type. An untyped
//! parameter is a `Parameter` of `Type::Unknown`, whose `ty` is set in place.

use damson_types::{RecordField, Result, Type};

use crate::aggregate::AggregateCall;
use crate::table_function::TableFunctionId;
use crate::{CastKind, Expr, SortKey};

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

/// One overload's parameters and result.
#[derive(Clone, Debug)]
pub struct Signature {}

impl Signature {
    /// Reads a signature that is written in the program, such as `(regclass, pretty: bool = false) text`.
    /// Types have their `pg_type` names; `any`, `anyelement`, `anyarray`, `text[]` and a last `...text` work too.
    pub fn parse(_text: &str) -> Signature {
        todo!()
    }

    /// A user's function. Each parameter has a name, which may be empty, a type and perhaps a default.
    pub fn new(_parameters: Vec<(String, Type, Option<Expr>)>, _result: Type) -> Signature {
        todo!()
    }
}

pub struct Chosen {
    /// Which of the candidates.
    pub position: usize,
    /// In the order of the parameters, cast to their types, with defaults filled in.
    pub args: Vec<Expr>,
    pub result: Type,
}

/// Chooses among overloads that are not built in. Fails with 42883 or 42725.
pub fn choose(_name: &str, _candidates: &[&Signature], _arguments: Arguments) -> Result<Chosen> {
    todo!()
}

/// What kind of built-in function has this name, if any. Window functions are not known here.
pub fn kind(_name: &str) -> Option<FunctionKind> {
    todo!()
}

/// A scalar function. SQL's special forms have the names that PostgreSQL gives them: `extract(text, x)`,
/// `position(string, sought)`, `substring`, `overlay`, `btrim`, `ltrim`, `rtrim`, `timezone(zone, x)`, `overlaps`,
/// `like_escape`, `similar_to_escape`. Also `coalesce`, `nullif`, `greatest`, `least`, `now` and `current_date`.
pub fn function(_name: &str, _arguments: impl Into<Arguments>) -> Result<Expr> {
    todo!()
}

/// A prefix or infix operator, comparisons and `~~` included.
pub fn operator(_name: &str, _args: Vec<Expr>) -> Result<Expr> {
    todo!()
}

/// `left operator ANY (array)`, or `ALL`.
pub fn quantified(_operator: &str, _left: Expr, _array: Expr, _all: bool) -> Result<Expr> {
    todo!()
}

/// `count(*)` has no arguments. The caller sets `distinct`, `filter` and `order`.
pub fn aggregate(_name: &str, _args: Vec<Expr>) -> Result<AggregateCall> {
    todo!()
}

/// `name(direct) WITHIN GROUP (ORDER BY order)`. The caller sets `filter` only.
pub fn ordered_aggregate(_name: &str, _direct: Vec<Expr>, _order: Vec<SortKey>) -> Result<AggregateCall> {
    todo!()
}

pub fn table_function(_name: &str, _arguments: impl Into<Arguments>) -> Result<ResolvedTable> {
    todo!()
}

/// Whether a cast exists, and is allowed in this context.
pub fn can_cast(_from: &Type, _to: &Type, _kind: CastKind) -> bool {
    todo!()
}

/// The expression as type `to`. Fails with 42846 if `can_cast` does not hold. Casts between strings and
/// `regclass` or its kin become the session calls `regclassin`, `regclassout` and so on.
pub fn coerce(_expr: Expr, _to: &Type, _kind: CastKind) -> Result<Expr> {
    todo!()
}

/// The type that all can take in a `construct` such as `UNION` or `CASE`. Modifiers stay if all agree.
pub fn common_type<'a>(_construct: &str, _types: impl IntoIterator<Item = &'a Type>) -> Result<Type> {
    todo!()
}

/// A number as written in SQL: an integer, a bigint or a numeric.
pub fn number(_text: &str) -> Result<Expr> {
    todo!()
}

/// `ARRAY[elements]`. `element_type` is that of an enclosing cast, if there is one.
pub fn array(_elements: Vec<Expr>, _element_type: Option<&Type>) -> Result<Expr> {
    todo!()
}

/// `ROW(fields)`.
pub fn row(_fields: Vec<(String, Expr)>) -> Result<Expr> {
    todo!()
}

/// `(record).name`.
pub fn field(_record: Expr, _name: &str) -> Result<Expr> {
    todo!()
}

/// `container[a][b]`, of an array or jsonb.
pub fn subscript(_container: Expr, _subscripts: Vec<Expr>) -> Result<Expr> {
    todo!()
}

/// `array[low:high]`, for each dimension.
pub fn slice(_array: Expr, _bounds: Vec<(Option<Expr>, Option<Expr>)>) -> Result<Expr> {
    todo!()
}
