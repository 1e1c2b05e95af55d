//! A run: a file of sorted index entries, in pages.

use std::cell::OnceCell;
use std::rc::Rc;

use damson_types::Result;

use super::key::{Bounds, row_id};
use crate::cache::{Cache, Slot};
use crate::codec::{Input, Put};
use crate::columns::Strings;
use crate::files::{File, FileWriter, Files, Kind, Section};

const PAGE_BYTES: usize = 16 << 10;

pub struct Run {
    pub file: File,
    pub entries: u64,
    /// It covers the row ids from the previous run's end up to this one.
    pub end_row: i64,
    directory: OnceCell<Directory>,
}

#[derive(Default)]
struct Directory {
    pages: Vec<(Section, Slot<Strings>)>,
    first_entry: Vec<u8>,
    last_entries: Strings,
}

impl Run {
    pub fn put(&self, output: &mut Vec<u8>) {
        self.file.put(output);
        output.number(self.entries);
        output.signed(self.end_row);
    }

    pub fn read(input: &mut Input, files: &Rc<Files>) -> Result<Run> {
        let file = File::read(input, files, Kind::Index)?;
        Ok(Run { file, entries: input.number()?, end_row: input.signed()?, directory: OnceCell::new() })
    }

    async fn directory(&self) -> Result<&Directory> {
        if let Some(directory) = self.directory.get() {
            return Ok(directory);
        }
        let parse = |input: &mut Input| {
            let (first_entry, mut last_entries) = (input.string()?.to_vec(), Strings::default());
            let pages = input.list(|input| {
                last_entries.push(input.string()?);
                Ok((Section::read(input)?, Slot::default()))
            })?;
            Ok(Directory { pages, first_entry, last_entries })
        };
        let directory = Box::pin(self.file.footer(parse)).await?;
        Ok(self.directory.get_or_init(|| directory))
    }

    /// Passes the cache by. `None` is the end.
    pub async fn read_page(&self, number: usize) -> Result<Option<Strings>> {
        let Some((section, _)) = self.directory().await?.pages.get(number) else { return Ok(None) };
        Strings::decode(&mut Input(&self.file.section(*section).await?)).map(Some)
    }

    /// Adds the place in `ranges` and the row id of each entry within one of them.
    pub async fn find(
        &self,
        ranges: &[Bounds<'_>],
        cache: &Cache,
        found: &mut Vec<(usize, i64)>,
    ) -> Result<()> {
        let directory = self.directory().await?;
        let last_entry = directory.last_entries.get(directory.pages.len() - 1);
        for (place, range) in ranges.iter().enumerate() {
            if range.low > last_entry || !range.reaches(&directory.first_entry) {
                continue;
            }
            let first_page = directory.last_entries.partition_point(0, |entry| entry < range.low);
            for (number, (_, slot)) in directory.pages.iter().enumerate().skip(first_page) {
                let page = match slot.get() {
                    Some(page) => page,
                    None => {
                        let page = Box::pin(self.read_page(number)).await?.expect("the directory lists it");
                        let bytes = page.memory_bytes();
                        cache.fill(slot, page, bytes)
                    }
                };
                let entries =
                    (page.partition_point(0, |entry| entry < range.low)..page.len()).map(|row| page.get(row));
                found.extend(
                    entries.take_while(|entry| range.reaches(entry)).map(|entry| (place, row_id(entry))),
                );
                if !range.reaches(directory.last_entries.get(number)) {
                    break;
                }
            }
        }
        Ok(())
    }
}

pub struct RunWriter {
    file: FileWriter,
    page: Strings,
    entries: u64,
    directory: Directory,
}

impl RunWriter {
    pub fn new(files: &Rc<Files>) -> RunWriter {
        RunWriter {
            file: files.create(Kind::Index),
            page: Strings::default(),
            entries: 0,
            directory: Directory::default(),
        }
    }

    /// Entries ascend. Returns whether to call `end_page`.
    pub fn push(&mut self, entry: &[u8]) -> bool {
        if self.entries == 0 {
            self.directory.first_entry = entry.to_vec();
        }
        self.entries += 1;
        self.page.push(entry);
        self.page.memory_bytes() >= PAGE_BYTES
    }

    pub async fn end_page(&mut self) -> Result<()> {
        let page = std::mem::take(&mut self.page);
        self.directory.last_entries.push(page.get(page.len() - 1));
        self.directory.pages.push((self.file.section(|output| page.encode(output)).await?, Slot::default()));
        Ok(())
    }

    /// No entries make no run.
    pub async fn finish(mut self, end_row: i64) -> Result<Option<Rc<Run>>> {
        if self.entries == 0 {
            return Ok(None);
        }
        if self.page.len() > 0 {
            self.end_page().await?;
        }
        let directory = self.directory;
        let footer = |output: &mut Vec<u8>| {
            output.string(&directory.first_entry);
            output.count(directory.pages.len());
            for ((section, _), last_entry) in directory.pages.iter().zip(directory.last_entries.iter()) {
                output.string(last_entry);
                section.put(output);
            }
        };
        let file = self.file.finish(footer).await?;
        Ok(Some(Rc::new(Run { file, entries: self.entries, end_row, directory: directory.into() })))
    }
}
