//! The SQL dialect and the binder: pure functions from text and a catalog to a [`Bound`] statement.

mod bind;
mod command;
mod context;
mod ddl;
mod parse;
mod statement;

pub use command::{Command, Direction, Discard, ExplainOptions, Isolation, TransactionModes};
pub use context::{Context, NameConflict, Supplier, Variable};
use damson_types::{Result, Type};
pub use parse::{Lexeme, MAX_DEPTH, Parsed, first_lexeme, parse, parse_name, parse_type};
pub use statement::{Bound, Copy, Ddl, LockMode, Move, ResultColumn, Statement, Step};

/// Parameters that are `Type::Unknown`, or beyond `parameters`, take their types from their uses.
pub fn bind(statement: &Parsed, context: &Context, parameters: &[Type]) -> Result<Bound> {
    bind::bind(statement, context, parameters, None)
}

/// Binds a query, and converts its columns to `results` as an assignment does.
pub fn bind_as(
    statement: &Parsed,
    context: &Context,
    parameters: &[Type],
    results: &[Type],
) -> Result<Bound> {
    bind::bind(statement, context, parameters, Some(results))
}

/// What `ON COMMIT` asks for the session's temporary tables. Run it just before each commit.
pub fn before_commit(context: &Context) -> Result<Ddl> {
    ddl::edit(&mut bind::Binder::new(context, "", vec![]), |editor| editor.before_commit())
}

/// Drops the session's temporary schema and all that is in it.
pub fn discard_temporary(context: &Context) -> Result<Ddl> {
    ddl::edit(&mut bind::Binder::new(context, "", vec![]), |editor| {
        editor.drop_all(context.path.temporary.as_slice(), true)
    })
}
