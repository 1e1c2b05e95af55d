//! Immutable files: their names, their checksums and their lives.
//!
//! A file is sections, then a footer. The log holds the footer's checksum and the footer holds the sections', so
//! a whole file in the wrong place is noticed too. A file is removed once nothing holds it, unless it is published.

mod column_file;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use damson_types::{Error, Result};
use futures::future::{join_all, try_join_all};

pub use self::column_file::ColumnFile;
use crate::Disk;
use crate::codec::{FORMAT_VERSION, Input, Put, check_version, corrupt, malformed};
use crate::log::Position;

/// The files that are synced or removed together. Each may hold a descriptor.
const AT_ONCE: usize = 32;
/// Files that are synced together also end together. With many more bytes, a slow disk would seem to hang.
const SYNC_BYTES: u64 = 128 << 20;
const FOOTER_MAGIC: &[u8] = b"DAMSONFT";
/// A writer holds at most about this many bytes, and one section.
const WRITE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    pub epoch: u64,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Log,
    Columns,
    Index,
}

impl Kind {
    fn extension(self) -> &'static str {
        match self {
            Kind::Log => "log",
            Kind::Columns => "columns",
            Kind::Index => "index",
        }
    }
}

impl FileId {
    pub fn name(self, kind: Kind) -> String {
        format!("{:06}-{:09}.{}", self.epoch, self.number, kind.extension())
    }

    pub fn parse(name: &str) -> Option<(FileId, Kind)> {
        let (stem, extension) = name.split_once('.')?;
        let (epoch, number) = stem.split_once('-')?;
        let kind =
            [Kind::Log, Kind::Columns, Kind::Index].into_iter().find(|kind| kind.extension() == extension)?;
        Some((FileId { epoch: epoch.parse().ok()?, number: number.parse().ok()? }, kind))
    }
}

/// A checksummed part of a file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Section {
    offset: u64,
    length: u32,
    checksum: u32,
}

impl Section {
    pub fn put(self, output: &mut Vec<u8>) {
        [self.offset, self.length.into(), self.checksum.into()]
            .into_iter()
            .for_each(|number| output.number(number));
    }

    pub fn read(input: &mut Input) -> Result<Section> {
        Ok(Section {
            offset: input.count(i64::MAX as usize)? as u64,
            length: input.small()?,
            checksum: input.small()?,
        })
    }
}

pub struct Files {
    pub disk: Rc<dyn Disk>,
    next: Cell<FileId>,
    /// Published, but not yet known to be durable. Each has its size.
    unsynced: RefCell<Vec<(Rc<Name>, u64)>>,
    /// Files that nothing holds.
    garbage: RefCell<BTreeMap<String, Removal>>,
}

/// When a file may go.
#[derive(Clone, Copy)]
pub enum Removal {
    Now,
    /// Once the log is durable up to here.
    After(Position),
    /// The same, or sooner if the log has no room: a recovery may name the file, but no one would read it.
    Unread(Position),
}

struct Name {
    text: String,
    /// `None` while the log names the file.
    removal: Cell<Option<Removal>>,
    files: std::rc::Weak<Files>,
}

impl Drop for Name {
    fn drop(&mut self) {
        if let Some((removal, files)) = self.removal.get().zip(self.files.upgrade()) {
            files.discard(std::mem::take(&mut self.text), removal);
        }
    }
}

impl Files {
    pub fn new(disk: Rc<dyn Disk>, first: FileId) -> Rc<Files> {
        Rc::new(Files {
            disk,
            next: Cell::new(first),
            unsynced: RefCell::default(),
            garbage: RefCell::default(),
        })
    }

    pub fn new_id(&self) -> FileId {
        self.next.replace(FileId { number: self.next.get().number + 1, ..self.next.get() })
    }

    fn file(self: &Rc<Files>, id: FileId, kind: Kind, footer: Section, removal: Option<Removal>) -> File {
        let name = Name { text: id.name(kind), removal: Cell::new(removal), files: Rc::downgrade(self) };
        File { files: self.clone(), id, name: Rc::new(name), footer }
    }

    pub fn create(self: &Rc<Files>, kind: Kind) -> FileWriter {
        let file = self.file(self.new_id(), kind, Section::default(), Some(Removal::Now));
        FileWriter { file, buffer: Vec::new(), written: 0 }
    }

    pub fn discard(&self, name: String, removal: Removal) {
        self.garbage.borrow_mut().insert(name, removal);
    }

    /// Makes durable the files that are published by now, as a record that names them requires.
    pub fn sync_published(&self) -> impl Future<Output = std::io::Result<()>> {
        let names = self.unsynced.take();
        async move {
            for names in synced_together(&names) {
                try_join_all(names.iter().map(|(name, _)| self.disk.sync(&name.text))).await?;
            }
            Ok(())
        }
    }

    pub fn has_garbage(&self) -> bool {
        !self.garbage.borrow().is_empty()
    }

    /// A name stays listed until its file is gone, since this future may be dropped.
    pub async fn remove_garbage(&self, durable: Position, is_log_stuck: bool) {
        let is_due = |removal: Removal| match removal {
            Removal::Now => true,
            Removal::After(position) => position <= durable,
            Removal::Unread(position) => position <= durable || is_log_stuck,
        };
        let due: Vec<_> = self
            .garbage
            .borrow()
            .iter()
            .filter(|(_, removal)| is_due(**removal))
            .map(|(name, _)| name.clone())
            .collect();
        let remove = async |name: &str| {
            if let Err(error) = self.disk.remove(name).await {
                tracing::warn!("could not remove \"{name}\", which stays until the next start: {error}");
            }
            self.garbage.borrow_mut().remove(name);
        };
        for names in due.chunks(AT_ONCE) {
            join_all(names.iter().map(|name| remove(name))).await;
        }
    }
}

fn synced_together<T>(mut files: &[(T, u64)]) -> impl Iterator<Item = &[(T, u64)]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = files.iter().take(AT_ONCE).take_while(|(_, size)| {
            bytes += size;
            bytes <= SYNC_BYTES
        });
        let count = fitting.count().max(1);
        files.split_off(..count)
    })
}

pub fn write_error(name: &str, error: std::io::Error) -> Error {
    let mut error = Error::from(error);
    error.message = format!("could not write to file \"{name}\": {}", error.message);
    error
}

pub struct File {
    files: Rc<Files>,
    id: FileId,
    name: Rc<Name>,
    footer: Section,
}

impl File {
    pub fn name(&self) -> &str {
        &self.name.text
    }

    pub fn size(&self) -> u64 {
        self.footer.offset + u64::from(self.footer.length)
    }

    /// Keeps the file. The record that names it must be logged before the next wait.
    pub fn publish(&self) {
        self.name.removal.set(None);
        self.files.unsynced.borrow_mut().push((self.name.clone(), self.size()));
    }

    /// The file stays for as long as something holds it.
    pub fn retire(&self, removal: Removal) {
        self.name.removal.set(Some(removal));
    }

    pub fn put(&self, output: &mut Vec<u8>) {
        output.number(self.id.epoch);
        output.number(self.id.number);
        self.footer.put(output);
    }

    pub fn read(input: &mut Input, files: &Rc<Files>, kind: Kind) -> Result<File> {
        let id = FileId { epoch: input.number()?, number: input.number()? };
        Ok(files.file(id, kind, Section::read(input)?, None))
    }

    pub fn read_ahead(&self, section: Section) {
        self.files.disk.read_ahead(self.name(), section.offset, section.length as usize);
    }

    pub async fn footer<T>(&self, parse: impl FnOnce(&mut Input) -> Result<T>) -> Result<T> {
        let bytes = self.section(self.footer).await?;
        let input = &mut Input(bytes.strip_prefix(FOOTER_MAGIC).ok_or_else(malformed)?);
        check_version(input.number()?, self.name())?;
        parse(input)
    }

    /// Repairs a damaged section from the other copy, if that has it whole.
    pub async fn section(&self, section: Section) -> Result<Vec<u8>> {
        let (disk, name, Section { offset, length, checksum }) = (&self.files.disk, self.name(), section);
        let is_whole = |bytes: &Vec<u8>| bytes.len() == length as usize && crc32fast::hash(bytes) == checksum;
        let fault = match disk.read(name, offset, length as usize).await {
            Ok(bytes) if is_whole(&bytes) => return Ok(bytes),
            Ok(_) => corrupt("a stored block failed its checksum"),
            Err(error)
                if matches!(
                    error.kind(),
                    std::io::ErrorKind::UnexpectedEof | std::io::ErrorKind::NotFound
                ) =>
            {
                corrupt("a stored block is missing")
            }
            Err(error) => error.into(),
        };
        let fault = fault.detail(format!("File \"{name}\", {length} bytes at offset {offset}."));
        let Some(bytes) = disk.read_other_copy(name, offset, length as usize).await.filter(is_whole) else {
            return Err(fault);
        };
        match disk.write(name, offset, Bytes::from(bytes.clone())).await {
            Ok(()) => {
                self.files.unsynced.borrow_mut().push((self.name.clone(), self.size()));
                tracing::warn!("repaired from the other copy: {fault}");
            }
            Err(error) => tracing::warn!("read from the other copy, but not repaired ({error}): {fault}"),
        }
        Ok(bytes)
    }
}

pub struct FileWriter {
    file: File,
    buffer: Vec<u8>,
    written: u64,
}

impl FileWriter {
    pub async fn section(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Result<Section> {
        let start = self.buffer.len();
        fill(&mut self.buffer);
        let bytes = &self.buffer[start..];
        let section = Section {
            offset: self.written + start as u64,
            length: bytes.len() as u32,
            checksum: crc32fast::hash(bytes),
        };
        if self.buffer.len() >= WRITE_BYTES {
            self.flush().await?;
        }
        self.file.files.disk.pause().await;
        Ok(section)
    }

    async fn flush(&mut self) -> Result<()> {
        let bytes = Bytes::from(std::mem::take(&mut self.buffer));
        let offset = self.written;
        self.written += bytes.len() as u64;
        let name = self.file.name();
        self.file.files.disk.write(name, offset, bytes).await.map_err(|error| write_error(name, error))
    }

    pub async fn finish(mut self, footer: impl FnOnce(&mut Vec<u8>)) -> Result<File> {
        let fill = |output: &mut Vec<u8>| {
            output.extend_from_slice(FOOTER_MAGIC);
            output.number(FORMAT_VERSION.into());
            footer(output);
        };
        self.file.footer = self.section(fill).await?;
        if !self.buffer.is_empty() {
            self.flush().await?;
        }
        Ok(self.file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_files_are_synced_a_few_at_a_time() {
        let counts =
            |files, size| synced_together(&vec![((), size); files]).map(<[_]>::len).collect::<Vec<_>>();
        assert_eq!(counts(AT_ONCE + 1, 100), [AT_ONCE, 1]);
        assert_eq!(counts(5, SYNC_BYTES / 2), [2, 2, 1]);
        assert_eq!(counts(2, SYNC_BYTES + 1), [1, 1]);
        assert!(counts(0, 0).is_empty());
    }
}
