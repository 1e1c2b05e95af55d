//! Conversions between types.

use damson_types::{ArrayRef, Result, Type};

use crate::{CastKind, Settings, Volatility};

/// Converts a flat column. NULL rows hold anything, and must raise no error.
pub fn apply(
    _column: &ArrayRef,
    _from: &Type,
    _to: &Type,
    _kind: CastKind,
    _settings: &Settings,
) -> Result<ArrayRef> {
    todo!()
}

/// Whether `apply` returns its input, as from varchar or `char(n)` to text, or to bare numeric.
pub fn keeps_values(_from: &Type, _to: &Type) -> bool {
    todo!()
}

pub fn volatility(_from: &Type, _to: &Type) -> Volatility {
    todo!()
}
