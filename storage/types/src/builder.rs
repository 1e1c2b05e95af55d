//! Builds a column a value at a time.

use crate::text::Context;
use crate::{ArrayRef, Result, Type, Value};

pub struct ColumnBuilder {}

impl ColumnBuilder {
    pub fn new(_ty: &Type, _context: &Context, _capacity: usize) -> ColumnBuilder {
        todo!()
    }

    pub fn rows(&self) -> usize {
        todo!()
    }

    pub fn push_null(&mut self) {
        todo!()
    }

    /// Adds a value that is already of the column's type.
    pub fn push(&mut self, _value: &Value) {
        todo!()
    }

    /// Adds the value with this text form. The text must have passed `text::utf8`. An error adds nothing.
    pub fn push_text(&mut self, _text: &str) -> Result<()> {
        todo!()
    }

    /// Adds the value with this binary form. An error adds nothing.
    pub fn push_binary(&mut self, _bytes: &[u8]) -> Result<()> {
        todo!()
    }

    /// Drops all but the first `rows` rows.
    pub fn truncate(&mut self, _rows: usize) {
        todo!()
    }

    /// Takes the rows, and leaves the builder empty.
    pub fn finish(&mut self) -> ArrayRef {
        todo!()
    }
}
