//! Batches that did not fit in memory, as frames in a file that has no name.

use std::rc::Rc;

use damson_executor::{Pending, SpillFile};
use damson_interconnect::frame;
use damson_reactor::fs::File;
use damson_types::{Batch, Error, Result, SqlState};

use crate::replica::Replica;

pub struct Spill {
    replica: Rc<Replica>,
    file: File,
    frames: Vec<Frame>,
    size: u64,
}

struct Frame {
    offset: u64,
    length: usize,
    checksum: u32,
}

impl Spill {
    pub async fn create(replica: Rc<Replica>) -> Result<Spill> {
        let file = File::temporary(&replica.path).await.map_err(|error| failure(&replica, error))?;
        replica.usage.borrow_mut().spill_files += 1;
        Ok(Spill { replica, file, frames: Vec::new(), size: 0 })
    }
}

impl SpillFile for Spill {
    fn append(&mut self, batch: Batch) -> Pending<'_, usize> {
        Box::pin(async move {
            let bytes = frame::encode(&batch)?;
            self.file.write_at(self.size, &bytes).await.map_err(|error| failure(&self.replica, error))?;
            self.frames.push(Frame {
                offset: self.size,
                length: bytes.len(),
                checksum: crc32fast::hash(&bytes),
            });
            self.size += bytes.len() as u64;
            self.replica.usage.borrow_mut().spill_bytes += bytes.len() as u64;
            Ok(bytes.len())
        })
    }

    fn read(&self, number: usize) -> Pending<'_, Batch> {
        Box::pin(async move {
            let Frame { offset, length, checksum } = self.frames[number];
            let bytes =
                self.file.read_at(offset, length).await.map_err(|error| failure(&self.replica, error))?;
            if crc32fast::hash(&bytes) != checksum {
                let message = format!("a spill file of segment {} failed its checksum", self.replica.id);
                return Err(Error::new(SqlState::DATA_CORRUPTED, message));
            }
            frame::decode(bytes.into())
        })
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        let mut usage = self.replica.usage.borrow_mut();
        usage.spill_files -= 1;
        usage.spill_bytes -= self.size;
    }
}

fn failure(replica: &Replica, error: std::io::Error) -> Error {
    let mut error = Error::from(error);
    error.message =
        format!("segment {} cannot spill to {}: {}", replica.id, replica.path.display(), error.message);
    error
}
