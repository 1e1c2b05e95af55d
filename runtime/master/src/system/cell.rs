//! Turns Rust values into the values of system relations and functions.

use std::net::IpAddr;

use damson_types::ids::{AttributeId, Oid};
use damson_types::{Network, Value};

pub trait Cell {
    fn cell(self) -> Value;
}

macro_rules! cells {
    ($($ty:ty: |$value:ident| $cell:expr;)*) => {$(
        impl Cell for $ty {
            fn cell(self) -> Value {
                let $value = self;
                $cell
            }
        }
    )*};
}

cells! {
    Value: |value| value;
    bool: |truth| Value::Bool(truth);
    i16: |number| Value::Int(number.into());
    i32: |number| Value::Int(number.into());
    u32: |number| Value::Int(number.into());
    i64: |number| Value::Int(number);
    u64: |number| Value::Int(number as i64);
    usize: |number| Value::Int(number as i64);
    f64: |number| Value::Float(number);
    Oid: |oid| Value::Int(oid.0.into());
    AttributeId: |id| Value::Int(id.0.into());
    IpAddr: |address| Value::Bytes(Network::from(address).encode());
    char: |letter| Value::Text(letter.into());
    &str: |text| Value::Text(text.into());
    &String: |text| Value::Text(text.clone());
    String: |text| Value::Text(text);
}

impl<T: Cell> Cell for Option<T> {
    fn cell(self) -> Value {
        self.map_or(Value::Null, Cell::cell)
    }
}

impl<T: Cell> Cell for Vec<T> {
    fn cell(self) -> Value {
        Value::List(self.into_iter().map(Cell::cell).collect())
    }
}

/// A function from an item and a column's name to that column's value, for `Wanted::fill`.
/// A column that it does not list has its default.
macro_rules! columns {
    (|$item:tt: $ty:ty| $($($name:ident)|+ => $value:expr),* $(,)?) => {
        |$item: $ty, column: &str| match column {
            $($(stringify!($name))|+ => Some($crate::system::cell::Cell::cell($value)),)*
            _ => None,
        }
    };
}
pub(super) use columns;
