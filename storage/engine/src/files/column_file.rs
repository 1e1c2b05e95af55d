//! The file of one row group: a section for each column, then its statistics.

use std::cell::OnceCell;
use std::rc::Rc;

use damson_types::ids::AttributeId;
use damson_types::scan::{Block, MAX_GROUP_ROWS};
use damson_types::{Result, Type};

use super::{File, Files, Kind, Section};
use crate::cache::{Cache, Slot};
use crate::codec::{Input, Put};
use crate::columns::encoding::{self, Decoded};
use crate::columns::summary::{Summary, count_distinct, put_range, read_range};
use crate::columns::{Rows, relative};

pub struct ColumnFile {
    pub file: File,
    pub attributes: Rc<[AttributeId]>,
    pub rows: usize,
    /// The size of its rows when decoded.
    pub memory_bytes: usize,
    footer: OnceCell<Footer>,
}

struct Footer {
    columns: Vec<Column>,
    summary: Section,
}

struct Column {
    section: Section,
    range: Option<(i64, i64)>,
    /// The place of the column that is read with it, or else its own. Only a hint: the section says what holds.
    base: usize,
    block: Slot<Block>,
}

impl ColumnFile {
    pub async fn write(files: &Rc<Files>, rows: &Rows, table_rows: usize) -> Result<ColumnFile> {
        let mut writer = files.create(Kind::Columns);
        let (mut columns, mut distinct, mut bases) = (Vec::new(), Vec::new(), Vec::new());
        for values in &rows.columns {
            let base = relative::choose_base(&rows.columns, &bases);
            bases.push(base);
            let encode = |output: &mut Vec<u8>| match base {
                None => encoding::encode(values, output),
                Some(base) => {
                    encoding::encode(&relative::subtract(values, &rows.columns, base, output), output);
                    count_distinct(values)
                }
            };
            let section = writer.section(|output| distinct.push(encode(output))).await?;
            let base = base.unwrap_or(columns.len());
            columns.push(Column { section, base, range: values.range(), block: Slot::default() });
        }
        let summary =
            writer.section(|output| Summary::new(rows, distinct, table_rows).encode(output)).await?;
        let footer = |output: &mut Vec<u8>| {
            for column in &columns {
                column.section.put(output);
                put_range(column.range, output);
            }
            summary.put(output);
            columns.iter().for_each(|column| output.count(column.base));
        };
        Ok(ColumnFile {
            file: writer.finish(footer).await?,
            attributes: rows.attributes.clone(),
            rows: rows.count,
            memory_bytes: rows.memory_bytes(),
            footer: Footer { columns, summary }.into(),
        })
    }

    pub fn put(&self, output: &mut Vec<u8>) {
        self.file.put(output);
        Rows::put_attributes(&self.attributes, output);
        output.count(self.rows);
        output.count(self.memory_bytes);
    }

    pub fn read(input: &mut Input, files: &Rc<Files>) -> Result<ColumnFile> {
        Ok(ColumnFile {
            file: File::read(input, files, Kind::Columns)?,
            attributes: Rows::read_attributes(input)?,
            rows: input.count(MAX_GROUP_ROWS)?,
            memory_bytes: input.small()?,
            footer: OnceCell::new(),
        })
    }

    pub fn is_open(&self) -> bool {
        self.footer.get().is_some()
    }

    /// Reads the footer, which `range` and `read_ahead` need.
    pub async fn open(&self) -> Result<()> {
        self.footer().await.map(drop)
    }

    async fn footer(&self) -> Result<&Footer> {
        if let Some(footer) = self.footer.get() {
            return Ok(footer);
        }
        let parse = |input: &mut Input| {
            let column = |place| {
                Ok(Column {
                    section: Section::read(input)?,
                    range: read_range(input)?,
                    base: place,
                    block: Slot::default(),
                })
            };
            let mut columns: Vec<_> = (0..self.attributes.len()).map(column).collect::<Result<_>>()?;
            let summary = Section::read(input)?;
            if !input.0.is_empty() {
                for column in &mut columns {
                    column.base = input.count(column.base)?;
                }
            }
            Ok(Footer { columns, summary })
        };
        let footer = self.file.footer(parse).await?;
        Ok(self.footer.get_or_init(|| footer))
    }

    pub fn range(&self, place: usize) -> Option<(i64, i64)> {
        self.footer.get()?.columns[place].range
    }

    pub fn read_ahead(&self, place: usize) {
        let Some(Footer { columns, .. }) = self.footer.get() else { return };
        let Column { section, base, block, .. } = &columns[place];
        if !block.is_filled() {
            self.file.read_ahead(*section);
            if *base != place {
                self.file.read_ahead(columns[*base].section);
            }
        }
    }

    pub fn read_summary_ahead(&self) {
        self.footer.get().inspect(|footer| self.file.read_ahead(footer.summary));
    }

    pub fn cached_block(&self, place: usize) -> Option<Rc<Block>> {
        self.footer.get()?.columns[place].block.get()
    }

    pub async fn load_block(&self, place: usize, ty: &Type, cache: &Cache) -> Result<Rc<Block>> {
        let block = self.decode(place).await?.into_block(ty);
        let bytes = block.memory_bytes();
        Ok(cache.fill(&self.footer().await?.columns[place].block, block, bytes))
    }

    pub async fn decode(&self, place: usize) -> Result<Decoded> {
        let columns = &self.footer().await?.columns;
        let bytes = self.file.section(columns[place].section).await?;
        let (base, bytes) = relative::split(&bytes, place)?;
        let decoded = encoding::decode(bytes, self.rows)?;
        let Some(base) = base else { return Ok(decoded) };
        let base = encoding::decode(&self.file.section(columns[base].section).await?, self.rows)?;
        Ok(Decoded::Flat(relative::add(decoded.into_values(), &base.into_values())))
    }

    pub async fn summary(&self) -> Result<Summary> {
        Summary::decode(&self.file.section(self.footer().await?.summary).await?)
    }
}
