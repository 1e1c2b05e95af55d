//! A few hundred rows of a chunk, cut into fields but not yet converted.

use std::ops::Range;

use damson_types::Error;

/// A range of the chunk. Positions past the chunk's end continue into the block's `unescaped`.
#[derive(Clone, Copy, PartialEq)]
pub struct Field {
    start: u32,
    end: u32,
}

impl Field {
    pub const NULL: Field = Field { start: u32::MAX, end: u32::MAX };

    pub fn new(range: Range<usize>) -> Field {
        Field { start: range.start as u32, end: range.end as u32 }
    }

    #[inline(always)]
    pub fn start(self) -> usize {
        self.start as usize
    }

    #[inline(always)]
    pub fn length(self) -> usize {
        (self.end - self.start) as usize
    }
}

pub struct Row {
    /// Its place in the chunk.
    pub bytes: Range<usize>,
    /// The last of its lines, as PostgreSQL counts.
    pub line: u64,
}

pub struct Fault {
    pub row: usize,
    /// The first column that could not be read.
    pub column: usize,
    pub is_in_value: bool,
    pub error: Error,
}

#[derive(Default)]
pub struct Block {
    pub rows: Vec<Row>,
    /// Row after row, one for each column.
    pub fields: Vec<Field>,
    /// The values that differ from their bytes in the chunk.
    pub unescaped: Vec<u8>,
    pub faults: Vec<Fault>,
}

impl Block {
    pub fn clear(&mut self) {
        self.rows.clear();
        self.fields.clear();
        self.unescaped.clear();
        self.faults.clear();
    }

    #[inline]
    pub fn bytes<'a>(&'a self, field: Field, chunk: &'a [u8]) -> Option<&'a [u8]> {
        let (start, end) = (field.start as usize, field.end as usize);
        match chunk.get(start..end) {
            Some(bytes) => Some(bytes),
            None if field == Field::NULL => None,
            None => Some(&self.unescaped[start - chunk.len()..end - chunk.len()]),
        }
    }
}
