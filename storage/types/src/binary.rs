//! The binary forms of values in PostgreSQL's protocol and `COPY`.

use crate::{Result, Type, Value};

pub fn read(_bytes: &[u8], _ty: &Type) -> Result<Value> {
    todo!()
}

/// Appends a value that is not NULL, without its length.
pub fn write(_value: &Value, _ty: &Type, _out: &mut Vec<u8>) {
    todo!()
}
