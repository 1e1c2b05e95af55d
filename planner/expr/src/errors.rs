//! The errors that many functions share.

use damson_types::{Error, Result, SqlState, Type};

pub fn fail<T>(state: SqlState, message: impl Into<String>) -> Result<T> {
    Err(Error::new(state, message))
}

pub fn bad_argument<T>(message: impl Into<String>) -> Result<T> {
    fail(SqlState::INVALID_PARAMETER_VALUE, message)
}

pub fn out_of_range(ty: &Type) -> Error {
    let name = if matches!(ty, Type::Oid | Type::Reg(_)) { "OID".to_owned() } else { ty.name() };
    Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("{name} out of range"))
}

/// `how` is `overflow` or `underflow`.
pub fn float_out_of_range(how: &str) -> Error {
    Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("value out of range: {how}"))
}

/// Fails if a value of this many bytes is too large.
#[inline]
pub fn check_size(bytes: usize) -> Result<()> {
    match bytes {
        ..=damson_types::view_builder::MAX_VALUE_BYTES => Ok(()),
        _ => fail(SqlState::PROGRAM_LIMIT_EXCEEDED, "requested length too large"),
    }
}

/// Likewise, and if the values of one batch, whose bytes so far are `total`, are too large together.
#[inline]
pub fn check_sizes(bytes: usize, total: &mut usize) -> Result<()> {
    const MAX_BATCH_BYTES: usize = 2 << 30;
    check_size(bytes)?;
    *total += bytes;
    match *total {
        ..=MAX_BATCH_BYTES => Ok(()),
        _ => {
            fail(SqlState::PROGRAM_LIMIT_EXCEEDED, "a function's results for one batch of rows are over 2 GB")
        }
    }
}
