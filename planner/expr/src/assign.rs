//! Finds the part of an array or a record that an assignment replaces.

use damson_types::text::compound;
use damson_types::{Error, Result, SqlState, Type, Value};

/// Makes it a list of at least this length, by adding NULLs.
pub fn at_least(list: &mut Value, length: usize) -> &mut Vec<Value> {
    match list {
        Value::List(items) => {
            items.resize(items.len().max(length), Value::Null);
            items
        }
        null => {
            *null = Value::List(vec![]);
            at_least(null, length)
        }
    }
}

/// Only an array of one dimension grows. An empty one would start at the subscripts, so those must all be 1.
pub fn element<'v>(array: &'v mut Value, subscripts: &[i64], ty: &Type) -> Result<&'v mut Value> {
    let lengths = if let Value::List(items) = array { compound::dimensions(items, ty) } else { vec![] };
    let is_within = |(subscript, length): (&i64, &usize)| (1..=*length as i64).contains(subscript);
    let wrong = |message| Err(Error::new(SqlState::ARRAY_SUBSCRIPT_ERROR, message));
    compound::check_dimensions(subscripts.len(), ty)?;
    if let [last @ (0..)] = subscripts {
        compound::check_elements(*last as usize)?;
    }
    match (&lengths[..], subscripts) {
        ([], _) if subscripts.iter().any(|subscript| *subscript != 1) => Err(compound::other_lower_bound()),
        ([_], [..1]) => Err(compound::other_lower_bound()),
        ([_, ..], _) if lengths.len() != subscripts.len() => wrong("wrong number of array subscripts"),
        ([_, _, ..], _) if !subscripts.iter().zip(&lengths).all(is_within) => {
            wrong("array subscript out of range")
        }
        _ => Ok(subscripts
            .iter()
            .fold(array, |list, &subscript| &mut at_least(list, subscript as usize)[subscript as usize - 1])),
    }
}

pub fn null_subscript() -> Error {
    Error::new(SqlState::NULL_VALUE_NOT_ALLOWED, "array subscript in assignment must not be null")
}
