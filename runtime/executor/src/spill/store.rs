//! A list of batches that may outgrow memory.

use damson_plan::sliced::Node;
use damson_types::{Batch, Result, Type};

use super::{Coalescer, Held};
use crate::context::Context;
use crate::output::{Sink, flow};
use crate::{Flow, SpillFile};

/// In order: the batches in memory, those in the file, and those waiting to be written.
pub struct RowStore {
    types: Vec<Type>,
    in_memory: Held,
    spilling: bool,
    file: Option<Box<dyn SpillFile>>,
    written: usize,
    unwritten: Coalescer,
    rows: usize,
}

impl RowStore {
    pub fn new(context: &Context, types: Vec<Type>) -> RowStore {
        let in_memory = Held::new(context, 0);
        RowStore {
            types,
            in_memory,
            spilling: false,
            file: None,
            written: 0,
            unwritten: Coalescer::default(),
            rows: 0,
        }
    }

    pub fn on_disk(context: &Context, types: Vec<Type>) -> RowStore {
        RowStore { spilling: true, ..RowStore::new(context, types) }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// `owner` is the node that EXPLAIN ANALYZE charges.
    pub async fn push(&mut self, context: &Context<'_>, owner: &Node, batch: Batch) -> Result<()> {
        self.rows += batch.rows;
        if batch.rows == 0 {
            return Ok(());
        }
        if !self.spilling {
            self.spilling = !self.in_memory.push(batch);
            context.note_memory(owner, self.in_memory.peak_bytes());
            return Ok(());
        }
        match self.unwritten.push(batch, &self.types) {
            Some(full) => self.write(context, owner, full).await,
            None => Ok(()),
        }
    }

    /// Ends the current batch, and returns the number that the next will have.
    pub async fn flush(&mut self, context: &Context<'_>, owner: &Node) -> Result<usize> {
        if let Some(rest) = self.unwritten.take(&self.types) {
            self.write(context, owner, rest).await?;
        }
        Ok(self.in_memory.batches.len() + self.written)
    }

    async fn write(&mut self, context: &Context<'_>, owner: &Node, batch: Batch) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            unopened => unopened.insert(context.environment.spill_file().await?),
        };
        let bytes = file.append(batch).await?;
        self.written += 1;
        context.note(owner, |report| report.spilled_bytes += bytes as u64);
        Ok(())
    }

    pub async fn get(&self, number: usize) -> Result<Option<Batch>> {
        let Some(on_disk) = number.checked_sub(self.in_memory.batches.len()) else {
            return Ok(Some(self.in_memory.batches[number].clone()));
        };
        match &self.file {
            Some(file) if on_disk < self.written => file.read(on_disk).await.map(Some),
            _ => Ok(self.unwritten.waiting().get(on_disk - self.written).cloned()),
        }
    }

    pub async fn replay(&self, sink: &mut dyn Sink) -> Result<Flow> {
        let mut number = 0;
        while let Some(batch) = self.get(number).await? {
            flow!(sink.push(batch).await);
            number += 1;
        }
        Ok(Flow::More)
    }

    pub async fn drain(&self, mut read: impl AsyncFnMut(Batch) -> Result<()>) -> Result<()> {
        self.replay(&mut async |batch| read(batch).await.map(|()| Flow::More)).await.map(drop)
    }
}
