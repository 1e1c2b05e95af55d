//! A run: a file of sorted index entries, in pages.

use std::cell::OnceCell;
use std::rc::Rc;

use damson_types::Result;

use super::key::{Bounds, is_less, row_id, seek};
use crate::cache::{Cache, Slot};
use crate::codec::{Input, Put};
use crate::columns::Strings;
use crate::files::{File, FileWriter, Files, Kind, Section};
use crate::table::row_ids::valid_id;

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
        Ok(Run {
            file,
            entries: input.number()?,
            end_row: valid_id(input.signed()?)?,
            directory: OnceCell::new(),
        })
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
        // Where the last range began. A statement checks its keys in order, so the next is usually near.
        let mut last: Option<(&[u8], usize, usize)> = None;
        for (place, range) in ranges.iter().enumerate() {
            if is_less(last_entry, range.low) || !range.reaches(&directory.first_entry) {
                continue;
            }
            let near = last.filter(|(low, ..)| !is_less(range.low, low));
            let mut number = seek(&directory.last_entries, range.low, near.map(|(_, page, _)| page));
            let mut page = self.page(directory, number, cache).await?;
            let mut row = seek(&page, range.low, near.filter(|near| near.1 == number).map(|(.., row)| row));
            last = Some((range.low, number, row));
            while range.reaches(page.get(row)) {
                found.push((place, row_id(page.get(row))));
                row += 1;
                if row == page.len() {
                    (number, row) = (number + 1, 0);
                    if number == directory.pages.len() {
                        break;
                    }
                    page = self.page(directory, number, cache).await?;
                }
            }
        }
        Ok(())
    }

    async fn page(&self, directory: &Directory, number: usize, cache: &Cache) -> Result<Rc<Strings>> {
        let slot = &directory.pages[number].1;
        if let Some(page) = slot.get() {
            return Ok(page);
        }
        let page = Box::pin(self.read_page(number)).await?.expect("the directory lists it");
        let bytes = page.memory_bytes();
        Ok(cache.fill(slot, page, bytes))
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
