//! Errors that wait until something needs the rows that they stand for.
//!
//! Scalar subqueries and shared plans run whether or not the statement comes to use them. When one fails, its error
//! goes where its rows would have gone: down motions, into spools, and at last into parameters.

use damson_plan::sliced::Slice;
use damson_types::{Batch, Error, Result, SqlState, Type, Value, rows};

use crate::context::{Context, writes};

/// Whether the data caused it, and so would have caused nothing if left unread.
pub fn is_about_data(error: &Error) -> bool {
    matches!(error.state.0, [b'2', b'1' | b'2', ..])
}

/// Gives back an error that may wait, and fails with any other. A slice that had effects cannot stop halfway.
pub fn defer(context: &Context, slice: &Slice, error: Error) -> Result<Error> {
    let may_wait =
        slice.defers_errors && is_about_data(&error) && !context.has_called.get() && !writes(&slice.root);
    if may_wait { Ok(error) } else { Err(error) }
}

/// An error in a motion of `width` columns is a row with more: its SQLSTATE, then its texts.
pub fn as_batch(error: &Error, width: usize) -> Batch {
    let state = Value::Text(String::from_utf8_lossy(&error.state.0).into());
    let values = std::iter::repeat_n(state, width + 1).chain(error.texts());
    Batch::new(values.map(|value| rows::column(&Type::Text, &[value])).collect(), 1)
}

/// Raises the error that a batch from a motion of `width` columns may be.
pub fn check(batch: &Batch, width: usize) -> Result<()> {
    let mut values = batch.columns.iter().skip(width).map(|column| rows::get(column, &Type::Text, 0));
    match values.next() {
        None => Ok(()),
        Some(Value::Text(state)) if let Ok(state) = state.as_bytes().try_into() => {
            Err(Error::from_texts(SqlState(state), values))
        }
        _ => Err(Error::internal("a motion brought too many columns")),
    }
}
