//! The text forms of values.

use crate::{Interval, Result, Type, Value, Zone};

/// What the text form of a value depends on. The default is UTC.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub zone: Zone,
    /// The `timestamptz` that `now` and `today` stand for.
    pub now: i64,
}

/// Reads a value, and fits it to the type's modifiers as an assignment does.
pub fn parse(_text: &str, _ty: &Type, _context: &Context) -> Result<Value> {
    todo!()
}

/// NULL is written `NULL`, and a `Type::Reg` as its number.
pub fn format(_value: &Value, _ty: &Type, _context: &Context) -> String {
    todo!()
}

/// Reads `INTERVAL 'text' first [TO last]`, where the fields are lower-case words such as `day`.
pub fn parse_interval_fields(_text: &str, _first: &str, _last: Option<&str>) -> Result<Interval> {
    todo!()
}

/// The name in double quotes, if SQL needs them to read it back.
pub fn quote_identifier(_name: &str) -> String {
    todo!()
}

pub fn quote_literal(_text: &str) -> String {
    todo!()
}

/// The system's time as a `timestamptz`.
pub fn now() -> i64 {
    todo!()
}

/// Checks that the bytes are UTF-8 without a zero byte. Fails with 22021.
pub fn utf8(_bytes: &[u8]) -> Result<&str> {
    todo!()
}
