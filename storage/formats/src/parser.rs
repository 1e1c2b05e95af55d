//! Turns chunks of a `COPY FROM` stream into batches.
//!
//! A block of rows is cut into fields, and then converted a column at a time while it is still in the
//! cache. A bad row is converted with NULLs like any other, and is dropped from the finished batch.

use arrow_buffer::BooleanBufferBuilder;
use damson_types::column::BATCH_ROWS;
use damson_types::copy::{CopyChunk, CopyFormat, CopyOptions, RejectedRow};
use damson_types::text::{self, Context};
use damson_types::{Batch, ColumnBuilder, Error, Result, Type};

use crate::block::{Block, Fault, Field, Row};
use crate::plain::Plain;
use crate::rejects::Rejects;
use crate::spelling::Spelling;
use crate::tokenizer::Tokenizer;
use crate::{bad_format, binary};

const BLOCK_ROWS: usize = BATCH_ROWS / 32;

/// The most of a value or a line that an error quotes, in characters.
const QUOTED_CHARACTERS: usize = 100;

pub struct Parser {
    options: CopyOptions,
    columns: Columns,
}

/// The batch being built, and what is known of the load so far.
struct Columns {
    table: String,
    names: Vec<String>,
    builders: Vec<ColumnBuilder>,
    spellings: Vec<Option<Spelling>>,
    good_rows: BooleanBufferBuilder,
    rows_read: u64,
    rejects: Rejects,
}

impl Parser {
    pub fn new(
        options: &CopyOptions,
        table: &str,
        names: &[String],
        types: &[Type],
        context: &Context,
    ) -> Parser {
        let columns = Columns {
            table: table.to_owned(),
            names: names.to_vec(),
            builders: types.iter().map(|ty| ColumnBuilder::new(ty, context, BATCH_ROWS)).collect(),
            spellings: types.iter().map(|ty| Spelling::of(ty, options)).collect(),
            good_rows: BooleanBufferBuilder::new(BATCH_ROWS),
            rows_read: 0,
            rejects: Rejects::new(options.reject_limit),
        };
        Parser { options: options.clone(), columns }
    }

    /// Fails at the first bad row, or under a reject limit when that is reached.
    pub fn parse(&mut self, chunk: &CopyChunk) -> Result<Vec<Batch>> {
        let Parser { options, columns } = self;
        let mut reader = Reader::new(options, chunk);
        let (mut block, mut batches) = (Block::default(), Vec::new());
        while reader.read_block(&columns.names, &mut block)? {
            columns.convert(options, &chunk.data, reader.valid_text, &mut block);
            columns.judge(options.format, &chunk.data, &mut block)?;
            if columns.good_rows.len() >= BATCH_ROWS {
                batches.extend(columns.finish());
            }
        }
        batches.extend(columns.finish());
        Ok(batches)
    }

    /// Changes what errors call the source of the rows.
    pub fn rename(&mut self, table: String) {
        self.columns.table = table;
    }

    /// How many rows were rejected since the last call, and with `LOG ERRORS` those rows.
    pub fn take_rejected(&mut self) -> (u64, Vec<RejectedRow>) {
        self.columns.rejects.take()
    }
}

/// Fills blocks with rows that have one field for each column. Text and CSV fields are valid UTF-8.
struct Reader<'a> {
    options: &'a CopyOptions,
    chunk: &'a CopyChunk,
    /// `None` for the binary format.
    tokenizer: Option<Tokenizer<'a>>,
    /// The chunk, if it is text or CSV and all of it is valid.
    valid_text: Option<&'a str>,
    /// In the binary format.
    position: usize,
    rows: u64,
}

impl<'a> Reader<'a> {
    fn new(options: &'a CopyOptions, chunk: &'a CopyChunk) -> Reader<'a> {
        let is_text = options.format != CopyFormat::Binary;
        let tokenizer =
            is_text.then(|| Tokenizer::new(options, chunk.line_end, &chunk.data, chunk.first_line));
        // A delimiter outside ASCII could cut a character in two.
        assert!([options.delimiter, options.quote].iter().chain(&options.escape).all(u8::is_ascii));
        let valid_text = is_text.then(|| text::utf8(&chunk.data).ok()).flatten();
        Reader { options, chunk, tokenizer, valid_text, position: 0, rows: 0 }
    }

    /// False at the end of the chunk.
    fn read_block(&mut self, names: &[String], block: &mut Block) -> Result<bool> {
        block.clear();
        match self.tokenizer {
            Some(_) => self.read_delimited(names, block),
            None => self.read_binary(names.len(), block)?,
        }
        Ok(!block.rows.is_empty())
    }

    fn read_delimited(&mut self, names: &[String], block: &mut Block) {
        let tokenizer = self.tokenizer.as_mut().expect("the format is delimited");
        while block.rows.len() < BLOCK_ROWS && !tokenizer.is_done() {
            let (row, first_field) = (block.rows.len(), block.fields.len());
            let outcome = tokenizer.read_row(block);
            let found = block.fields.len() - first_field;
            if self.options.skip_blank_lines && block.rows[row].bytes.is_empty() {
                block.rows.pop();
                block.fields.pop();
                continue;
            }
            if outcome.is_ok() && found == names.len() && self.valid_text.is_some() {
                continue;
            }
            let line = &self.chunk.data[block.rows[row].bytes.clone()];
            let fault = match text::utf8(line).and(outcome) {
                Err(error) => Some((0, error)),
                Ok(()) if found > names.len() && !line.is_empty() => {
                    Some((0, bad_format("extra data after last expected column")))
                }
                Ok(()) if found < names.len() && (line.is_empty() || !self.options.fill_missing_fields) => {
                    Some((found, bad_format(format!("missing data for column \"{}\"", names[found]))))
                }
                Ok(()) => None,
            };
            if let Some((column, error)) = fault {
                block.fields.truncate(first_field + column);
                block.faults.push(Fault { row, column, is_in_value: false, error });
            }
            block.fields.resize(first_field + names.len(), Field::NULL);
        }
    }

    fn read_binary(&mut self, width: usize, block: &mut Block) -> Result<()> {
        while block.rows.len() < BLOCK_ROWS {
            let start = self.position;
            let length = binary::row_length(&self.chunk.data[start..], width, true, |field| {
                block.fields.push(
                    field.map_or(Field::NULL, |field| Field::new(start + field.start..start + field.end)),
                );
            })?;
            let Some(length) = length else { break };
            block.rows.push(Row { bytes: start..start + length, line: self.chunk.first_line + self.rows });
            (self.position, self.rows) = (start + length, self.rows + 1);
        }
        Ok(())
    }
}

impl Columns {
    fn convert(&mut self, options: &CopyOptions, data: &[u8], valid_text: Option<&str>, block: &mut Block) {
        let (width, mut faults) = (self.builders.len(), std::mem::take(&mut block.faults));
        for (column, builder) in self.builders.iter_mut().enumerate() {
            let spelling = self.spellings[column];
            let null_as =
                options.force_not_null.contains(&(column as u16)).then_some(options.null.as_bytes());
            let null_if = options.force_null.contains(&(column as u16)).then_some(options.null.as_bytes());
            let plain = Plain::of(builder.ty(), spelling).filter(|_| null_if.is_none_or(<[u8]>::is_empty));
            let mut row = 0;
            while row < block.rows.len() {
                if let Some((plain, text)) = plain.zip(valid_text) {
                    row += plain.push(builder, text, &block.fields[row * width + column..], width);
                }
                let Some(&field) = block.fields.get(row * width + column) else { break };
                let pushed = match block.bytes(field, data) {
                    Some(bytes) if null_if != Some(bytes) => push(builder, options.format, spelling, bytes),
                    None if let Some(bytes) = null_as => push(builder, options.format, spelling, bytes),
                    _ => {
                        builder.push_null();
                        Ok(())
                    }
                };
                if let Err(error) = pushed {
                    builder.push_null();
                    faults.push(Fault { row, column, is_in_value: true, error });
                }
                row += 1;
            }
        }
        block.faults = faults;
    }

    /// Takes each bad row's first fault, in the order of the file.
    fn judge(&mut self, format: CopyFormat, data: &[u8], block: &mut Block) -> Result<()> {
        let (mut faults, first_row) = (std::mem::take(&mut block.faults), self.good_rows.len());
        faults.sort_by_key(|fault| (fault.row, fault.column));
        faults.dedup_by_key(|fault| fault.row);
        self.good_rows.append_n(block.rows.len(), true);
        for fault in faults {
            let (row, number) = (&block.rows[fault.row], self.rows_read + fault.row as u64 + 1);
            self.good_rows.set_bit(first_row + fault.row, false);
            self.rejects.add(
                self.locate(fault, format, data, block),
                row.line,
                &data[row.bytes.clone()],
                number,
            )?;
        }
        self.rows_read += block.rows.len() as u64;
        Ok(())
    }

    fn locate(&self, fault: Fault, format: CopyFormat, data: &[u8], block: &Block) -> Error {
        let row = &block.rows[fault.row];
        let mut place = format!("COPY {}, line {}", self.table, row.line);
        let mut shown = Some(&data[row.bytes.clone()]);
        if fault.is_in_value {
            place += &format!(", column {}", self.names[fault.column]);
            shown = block.bytes(block.fields[fault.row * self.names.len() + fault.column], data);
        }
        if let Some(Ok(shown)) = shown.filter(|_| format != CopyFormat::Binary).map(text::utf8) {
            place += &match shown.char_indices().nth(QUOTED_CHARACTERS) {
                Some((end, _)) => format!(": \"{}...\"", &shown[..end]),
                None => format!(": \"{shown}\""),
            };
        }
        fault.error.context(place)
    }

    fn finish(&mut self) -> Option<Batch> {
        if self.good_rows.is_empty() {
            return None;
        }
        let good_rows = self.good_rows.finish();
        let batch = Batch::new(
            self.builders.iter_mut().map(ColumnBuilder::finish_and_reserve).collect(),
            good_rows.len(),
        );
        Some(batch.filter(&good_rows)).filter(|batch| batch.rows > 0)
    }
}

#[inline(always)]
fn push(
    builder: &mut ColumnBuilder,
    format: CopyFormat,
    spelling: Option<Spelling>,
    bytes: &[u8],
) -> Result<()> {
    if format == CopyFormat::Binary {
        return builder.push_binary(bytes);
    }
    // SAFETY: `Reader` keeps only fields of valid rows, cut at ASCII bytes, and the tokenizer checks escapes.
    let text = unsafe { str::from_utf8_unchecked(bytes) };
    match spelling {
        Some(spelling) => builder.push_text(&spelling.standard(text)?),
        None => builder.push_text(text),
    }
}
