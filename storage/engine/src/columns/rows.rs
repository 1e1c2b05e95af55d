//! Rows in memory, a column at a time.

use std::rc::Rc;

use damson_types::ids::AttributeId;
use damson_types::scan::MAX_GROUP_ROWS;
use damson_types::{Batch, Result};

use super::Values;
use crate::codec::{Input, Put};

#[derive(Clone, Debug)]
pub struct Rows {
    pub attributes: Rc<[AttributeId]>,
    pub columns: Vec<Values>,
    pub count: usize,
}

impl Rows {
    pub fn new(attributes: Rc<[AttributeId]>) -> Rows {
        Rows { columns: vec![Values::default(); attributes.len()], attributes, count: 0 }
    }

    pub fn place(attributes: &[AttributeId], attribute: AttributeId) -> Option<usize> {
        attributes
            .binary_search(&attribute)
            .ok()
            .or_else(|| attributes.iter().position(|id| *id == attribute))
    }

    pub fn column(&self, attribute: AttributeId) -> Option<&Values> {
        Some(&self.columns[Rows::place(&self.attributes, attribute)?])
    }

    pub fn memory_bytes(&self) -> usize {
        self.columns.iter().map(Values::memory_bytes).sum()
    }

    pub fn append_batch(&mut self, batch: &Batch) {
        assert_eq!(batch.columns.len(), self.columns.len(), "a batch has a column for each attribute");
        self.columns.iter_mut().zip(&batch.columns).for_each(|(values, column)| values.append_array(column));
        self.count += batch.rows;
    }

    pub fn append(&mut self, other: &Rows) {
        self.columns.iter_mut().zip(&other.columns).for_each(|(values, more)| values.append(more));
        self.count += other.count;
    }

    pub fn take(&self, rows: &[u16]) -> Rows {
        let columns =
            self.columns.iter().map(|values| values.take(rows.iter().map(|&row| row.into()))).collect();
        Rows { attributes: self.attributes.clone(), columns, count: rows.len() }
    }

    pub fn put_attributes(attributes: &[AttributeId], output: &mut Vec<u8>) {
        output.count(attributes.len());
        attributes.iter().for_each(|id| output.number(id.0.into()));
    }

    pub fn read_attributes(input: &mut Input) -> Result<Rc<[AttributeId]>> {
        Ok(input.list(|input| input.small().map(AttributeId))?.into())
    }

    pub fn put(&self, output: &mut Vec<u8>) {
        Rows::put_attributes(&self.attributes, output);
        output.count(self.count);
        self.columns.iter().for_each(|values| values.put(output));
    }

    pub fn read(input: &mut Input) -> Result<Rows> {
        let (attributes, count) = (Rows::read_attributes(input)?, input.count(MAX_GROUP_ROWS)?);
        let columns = attributes.iter().map(|_| Values::read(input, count)).collect::<Result<_>>()?;
        Ok(Rows { attributes, columns, count })
    }
}
