//! Rows that nobody may see yet, or that must outlive their query.

use damson_control::spill::Spill;
use damson_executor::SpillFile;
use damson_types::{Batch, Result};

use super::Sink;
use crate::Master;

/// What a `Held` keeps in memory. The rest goes to a file.
const HELD_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Held {
    first: Vec<Batch>,
    bytes: usize,
    rest: Option<Spill>,
}

impl Held {
    pub async fn push(&mut self, master: &Master, batch: Batch) -> Result<()> {
        self.bytes += batch.bytes();
        match &mut self.rest {
            None if self.bytes <= HELD_BYTES => self.first.push(batch),
            None => drop(self.rest.insert(master.spill_area.create().await?).append(batch).await?),
            Some(spill) => drop(spill.append(batch).await?),
        }
        Ok(())
    }

    pub async fn release(self, sink: &Sink) -> Result<()> {
        for batch in self.first {
            sink.send(batch).await;
        }
        if let Some(spill) = self.rest {
            for number in 0..spill.batches() {
                sink.send(spill.read(number).await?).await;
            }
        }
        Ok(())
    }
}
