//! All that the engine asks of the machine: one flat directory of files.

use std::io;

use bytes::Bytes;
use futures::future::{LocalBoxFuture, ready};

pub type Io<'a, T> = LocalBoxFuture<'a, io::Result<T>>;

/// A copy that is told of every `write`, `sync` and `remove` is a mirror: opening it promotes it.
///
/// Each name is used for one file only, and starts with its epoch. A `.log` file grows; any other is written
/// from start to end and then only read. Any of these futures may be dropped.
pub trait Disk {
    /// The name and size of each file.
    fn list(&self) -> Io<'_, Vec<(String, u64)>>;

    /// Exactly `length` bytes, or an error.
    fn read<'a>(&'a self, name: &'a str, offset: u64, length: usize) -> Io<'a, Vec<u8>>;

    /// Creates the file if it is missing. An error means that some of the bytes were not written.
    fn write<'a>(&'a self, name: &'a str, offset: u64, bytes: Bytes) -> Io<'a, ()>;

    /// Makes the file's contents and its name durable. An error stops the engine.
    fn sync<'a>(&'a self, name: &'a str) -> Io<'a, ()>;

    /// The file may come back after a crash. A missing file is no error.
    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()>;

    /// The same bytes from the other copy, if there is one. The engine checks them, and writes them back.
    fn read_other_copy<'a>(
        &'a self,
        _name: &'a str,
        _offset: u64,
        _length: usize,
    ) -> LocalBoxFuture<'a, Option<Vec<u8>>> {
        Box::pin(ready(None))
    }

    /// A hint that these bytes will soon be read.
    fn read_ahead(&self, _name: &str, _offset: u64, _length: usize) {}

    /// Awaited between steps of long work, so that others can have the core.
    fn pause(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(ready(()))
    }
}
