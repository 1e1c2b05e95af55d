//! Writes the rows of a column in their text or binary form.

use crate::text::Context;
use crate::{ArrayRef, Type};

pub struct ColumnFormatter {}

impl ColumnFormatter {
    pub fn new(_column: &ArrayRef, _ty: &Type, _context: &Context) -> ColumnFormatter {
        todo!()
    }

    pub fn is_null(&self, _row: usize) -> bool {
        todo!()
    }

    /// Appends the text form of a row that is not NULL.
    pub fn write_text(&self, _row: usize, _out: &mut Vec<u8>) {
        todo!()
    }

    /// Appends the binary form of a row that is not NULL, without its length.
    pub fn write_binary(&self, _row: usize, _out: &mut Vec<u8>) {
        todo!()
    }
}
