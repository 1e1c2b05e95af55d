//! Gives the Parquet decoder the bytes of a file in any store, with one request for each run of columns.

use std::ops::Range;
use std::sync::Arc;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

use crate::store::Store;

#[derive(Clone)]
pub struct Fetcher {
    store: Arc<dyn Store>,
    path: String,
    length: u64,
    /// Each with its position in the file.
    held: Vec<(u64, Bytes)>,
}

impl Fetcher {
    pub fn new(store: Arc<dyn Store>, path: &str, length: u64) -> Fetcher {
        Fetcher { store, path: path.to_owned(), length, held: Vec::new() }
    }

    /// A copy that has these ranges in memory.
    pub fn holding(&self, ranges: impl IntoIterator<Item = Range<u64>>) -> Result<Fetcher> {
        let mut runs: Vec<Range<u64>> = Vec::new();
        for range in ranges {
            match runs.last_mut() {
                Some(run) if run.end == range.start => run.end = range.end,
                _ => runs.push(range),
            }
        }
        let held = runs.into_iter().map(|run| Ok((run.start, self.fetch(run)?))).collect::<Result<_>>()?;
        Ok(Fetcher { held, ..self.clone() })
    }

    fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        let cut_short = || ParquetError::EOF("the file is cut short".to_owned());
        if range.end > self.length {
            return Err(cut_short());
        }
        let bytes =
            if range.is_empty() { Ok(Vec::new()) } else { self.store.read(&self.path, Some(range.clone())) };
        let bytes = bytes.map_err(|error| ParquetError::External(Box::new(error)))?;
        if bytes.len() as u64 == range.end.saturating_sub(range.start) {
            Ok(bytes.into())
        } else {
            Err(cut_short())
        }
    }

    /// What is held from `start` on.
    fn held_from(&self, start: u64) -> Option<Bytes> {
        let (at, bytes) =
            self.held.iter().find(|(at, bytes)| (*at..at + bytes.len() as u64).contains(&start))?;
        Some(bytes.slice((start - at) as usize..))
    }
}

impl Length for Fetcher {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Fetcher {
    type T = Reader<Bytes>;

    /// Outside what is held, only the file's last few bytes are read this way.
    fn get_read(&self, start: u64) -> Result<Reader<Bytes>> {
        self.held_from(start).map_or_else(|| self.fetch(start..self.length), Ok).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        match self.held_from(start).filter(|held| held.len() >= length) {
            Some(held) => Ok(held.slice(..length)),
            None => self.fetch(start..start.saturating_add(length as u64)),
        }
    }
}
