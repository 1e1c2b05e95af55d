//! Batches that did not fit in memory, as frames in a file that has no name.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;

use damson_executor::{Pending, SpillFile};
use damson_interconnect::frame;
use damson_reactor::fs::File;
use damson_types::{Batch, Error, Result, SqlState};

/// Where a segment, the master or one query spills, and how much it has there now.
pub struct SpillArea {
    directory: PathBuf,
    /// Counts this area's files too.
    whole: Option<Rc<SpillArea>>,
    files: Cell<u32>,
    bytes: Cell<u64>,
}

impl SpillArea {
    pub fn new(directory: PathBuf) -> Rc<SpillArea> {
        Rc::new(SpillArea { directory, whole: None, files: 0.into(), bytes: 0.into() })
    }

    /// A part of this area, with counts of its own.
    pub fn part(self: &Rc<Self>) -> Rc<SpillArea> {
        let (directory, whole) = (self.directory.clone(), Some(self.clone()));
        Rc::new(SpillArea { directory, whole, files: 0.into(), bytes: 0.into() })
    }

    fn count(&self, files: i32, bytes: i64) {
        self.files.update(|total| total.strict_add_signed(files));
        self.bytes.update(|total| total.strict_add_signed(bytes));
        self.whole.iter().for_each(|whole| whole.count(files, bytes));
    }

    pub fn files(&self) -> u32 {
        self.files.get()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.get()
    }

    pub async fn create(self: &Rc<Self>) -> Result<Spill> {
        let file = File::temporary(&self.directory).await.map_err(|error| self.failure(error))?;
        self.count(1, 0);
        Ok(Spill { area: self.clone(), file, frames: Vec::new(), size: 0 })
    }

    fn failure(&self, error: std::io::Error) -> Error {
        let mut error = Error::from(error);
        error.message = format!("cannot spill to {}: {}", self.directory.display(), error.message);
        error
    }
}

pub struct Spill {
    area: Rc<SpillArea>,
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
    pub fn batches(&self) -> usize {
        self.frames.len()
    }
}

impl SpillFile for Spill {
    fn append(&mut self, batch: Batch) -> Pending<'_, usize> {
        Box::pin(async move {
            let bytes = frame::encode(&batch)?;
            self.file.write_at(self.size, &bytes).await.map_err(|error| self.area.failure(error))?;
            self.frames.push(Frame {
                offset: self.size,
                length: bytes.len(),
                checksum: crc32fast::hash(&bytes),
            });
            self.size += bytes.len() as u64;
            self.area.count(0, bytes.len() as i64);
            Ok(bytes.len())
        })
    }

    fn read(&self, number: usize) -> Pending<'_, Batch> {
        Box::pin(async move {
            let Frame { offset, length, checksum } = self.frames[number];
            let bytes = self.file.read_at(offset, length).await.map_err(|error| self.area.failure(error))?;
            if crc32fast::hash(&bytes) != checksum {
                let message =
                    format!("a spill file in {} failed its checksum", self.area.directory.display());
                return Err(Error::new(SqlState::DATA_CORRUPTED, message));
            }
            frame::decode(bytes.into())
        })
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        self.area.count(-1, -(self.size as i64));
    }
}
