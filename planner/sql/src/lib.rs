//! The SQL dialect and the binder: pure functions from text and a catalog to a [`Bound`] statement.

mod command;
mod context;
mod statement;

pub use command::{Command, Direction, Discard, ExplainOptions, Isolation, TransactionModes};
pub use context::{Context, Supplier, Variable};
use damson_types::{Error, Result, Type};
pub use statement::{Bound, Copy, Ddl, LockMode, ResultColumn, Statement, Step};

/// One statement, parsed. Clones share it.
#[derive(Clone, Debug)]
pub struct Parsed {}

impl Parsed {
    /// Its own part of the text.
    pub fn text(&self) -> &str {
        ""
    }

    /// The same as `Bound::tag`.
    pub fn tag(&self) -> &'static str {
        ""
    }

    /// Set if it needs no binding.
    pub fn command(&self) -> Option<&Command> {
        None
    }
}

/// Parses statements that semicolons separate.
pub fn parse(_text: &str) -> Result<Vec<Parsed>> {
    Err(Error::unsupported("SQL"))
}

/// Parses a type's name, as in `numeric(10, 2)[]`.
pub fn parse_type(_text: &str) -> Result<Type> {
    Err(Error::unsupported("SQL"))
}

/// Splits a name such as `public."Orders"` into its parts, as `regclass` reads it.
pub fn parse_name(_text: &str) -> Result<Vec<String>> {
    Err(Error::unsupported("SQL"))
}

/// Parameters that are `Type::Unknown`, or beyond `parameters`, take their types from their uses.
pub fn bind(_statement: &Parsed, _context: &Context, _parameters: &[Type]) -> Result<Bound> {
    Err(Error::unsupported("SQL"))
}

/// Binds a query, and converts its columns to `results` as an assignment does.
pub fn bind_as(
    _statement: &Parsed,
    _context: &Context,
    _parameters: &[Type],
    _results: &[Type],
) -> Result<Bound> {
    Err(Error::unsupported("SQL"))
}

/// What `ON COMMIT` asks for the session's temporary tables. Run it just before each commit.
pub fn before_commit(_context: &Context) -> Result<Ddl> {
    Ok(Ddl::default())
}

/// Drops the session's temporary schema and all that is in it.
pub fn discard_temporary(_context: &Context) -> Result<Ddl> {
    Ok(Ddl::default())
}
