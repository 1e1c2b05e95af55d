//! Evaluates expressions over batches.

use damson_types::{ArrayRef, Result, Type, Value, column};
use futures::future::LocalBoxFuture;

use crate::{Expr, SessionFunction, Settings};

/// What an expression may ask of the statement that it runs in.
pub trait Session {
    fn settings(&self) -> &Settings;

    fn parameter(&self, number: u32) -> Result<Value>;

    /// Runs a function on the master.
    fn call<'a>(&'a self, call: SessionCall<'a>) -> LocalBoxFuture<'a, Result<ArrayRef>>;
}

pub struct SessionCall<'a> {
    pub function: &'a SessionFunction,
    /// Flat columns.
    pub args: damson_types::Batch,
    pub arg_types: &'a [Type],
    pub result: &'a Type,
}

/// A column, or one value that stands for every row.
#[derive(Clone, Debug)]
pub struct Operand {
    /// Has one row if `constant`.
    pub values: ArrayRef,
    pub constant: bool,
}

impl Operand {
    /// Where `values` holds a row.
    #[inline]
    pub fn position(&self, row: usize) -> usize {
        if self.constant { 0 } else { row }
    }

    pub fn to_column(&self, rows: usize) -> ArrayRef {
        if self.constant && rows != 1 { column::repeat(&self.values, rows) } else { self.values.clone() }
    }
}

/// The value of an expression that reads no column and calls no session function.
pub fn constant(_expr: &Expr, _settings: &Settings, _parameters: &[Value]) -> Result<Value> {
    todo!()
}
