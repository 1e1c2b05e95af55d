//! Cuts a `COPY FROM` stream into chunks of whole rows, for segments to parse independently.

use damson_types::copy::{CopyChunk, CopyFormat, CopyOptions, Header, LineEnd};
use damson_types::{Error, Result, SqlState, text};

use crate::block::Block;
use crate::boundaries::{Boundaries, count, last_byte};
use crate::encoding::{Decoder, Encoding};
use crate::tokenizer::Tokenizer;
use crate::{bad_format, binary};

/// Large enough to make messages cheap, and small enough to stay in a core's cache.
const CHUNK_BYTES: usize = 512 << 10;

/// A longer row fails the load.
pub const MAX_ROW_BYTES: usize = 256 << 20;

pub struct Splitter {
    options: CopyOptions,
    table: String,
    columns: Vec<String>,
    decoder: Decoder,
    chunk_bytes: usize,
    /// Begins at the start of a row.
    pending: Vec<u8>,
    /// The length of `pending` at which to look for rows again. It doubles while a long row is incomplete.
    next_cut: usize,
    next_line: u64,
    awaits_header: bool,
    saw_end_marker: bool,
}

impl Splitter {
    pub fn new(options: &CopyOptions, table: &str, columns: &[String]) -> Result<Splitter> {
        let is_binary = options.format == CopyFormat::Binary;
        Ok(Splitter {
            options: options.clone(),
            table: table.to_owned(),
            columns: columns.to_vec(),
            decoder: Decoder::new(if is_binary { Encoding::Utf8 } else { Encoding::of(&options.encoding)? }),
            chunk_bytes: CHUNK_BYTES,
            pending: Vec::new(),
            next_cut: CHUNK_BYTES,
            next_line: 1,
            awaits_header: is_binary || options.header != Header::Absent,
            saw_end_marker: false,
        })
    }

    /// Cuts as soon as this many bytes have arrived.
    pub fn with_chunk_bytes(self, bytes: usize) -> Splitter {
        Splitter { chunk_bytes: bytes, next_cut: bytes, ..self }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<Option<CopyChunk>> {
        self.take(bytes, false).map_err(|error| self.locate(error))
    }

    /// The last rows, at the end of the stream.
    pub fn finish(&mut self) -> Result<Option<CopyChunk>> {
        self.take(&[], true).map_err(|error| self.locate(error))
    }

    fn locate(&self, error: Error) -> Error {
        let is_encoding = error.state == SqlState::CHARACTER_NOT_IN_REPERTOIRE && !self.awaits_header;
        let line = self.next_line + if is_encoding { count(b'\n', &self.pending) } else { 0 };
        error.context(format!("COPY {}, line {line}", self.table))
    }

    fn take(&mut self, bytes: &[u8], is_last: bool) -> Result<Option<CopyChunk>> {
        let is_binary = self.options.format == CopyFormat::Binary;
        if self.saw_end_marker {
            return if is_binary && !bytes.is_empty() { Err(binary::data_after_end()) } else { Ok(None) };
        }
        self.decoder.decode(bytes, is_last, &mut self.pending)?;
        if self.pending.len() < self.next_cut && !is_last {
            return Ok(None);
        }
        let (length, lines) =
            if is_binary { self.binary_rows(is_last)? } else { self.delimited_rows(is_last)? };
        if self.pending.len() - length > MAX_ROW_BYTES {
            let message = format!("a row is longer than the limit of {} MB", MAX_ROW_BYTES >> 20);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Is a quote left open?"));
        }
        self.next_cut = self.chunk_bytes.max(2 * (self.pending.len() - length)).min(MAX_ROW_BYTES + 1);
        Ok((length > 0).then(|| self.cut(length, lines)))
    }

    fn cut(&mut self, length: usize, lines: u64) -> CopyChunk {
        let mut rest = Vec::with_capacity(self.chunk_bytes + self.chunk_bytes / 2);
        rest.extend_from_slice(&self.pending[length..]);
        let mut data = std::mem::replace(&mut self.pending, rest);
        data.truncate(length);
        self.next_line += lines;
        CopyChunk {
            first_line: self.next_line - lines,
            line_end: self.options.line_end.unwrap_or(LineEnd::Lf),
            data,
        }
    }

    /// The bytes and the lines that can be cut off now.
    fn delimited_rows(&mut self, is_last: bool) -> Result<(usize, u64)> {
        let boundaries = Boundaries::new(&self.options);
        let line_end = self.options.line_end.or_else(|| boundaries.line_end(&self.pending, is_last));
        let Some(line_end) = line_end.or(is_last.then_some(LineEnd::Lf)) else { return Ok((0, 0)) };
        self.options.line_end = Some(line_end);
        let newline = last_byte(line_end);
        let mut length =
            if is_last { self.pending.len() } else { boundaries.complete_rows(newline, &self.pending) };
        if let Some(marker) = boundaries.end_marker(newline, &self.pending[..length]) {
            self.pending.truncate(marker);
            (length, self.saw_end_marker) = (marker, true);
        }
        if self.awaits_header && length > 0 {
            let header = boundaries.first_row(newline, &self.pending[..length]).unwrap_or(length);
            text::utf8(&self.pending[..header])?;
            if self.options.header == Header::Match {
                self.match_header(&self.pending[..header], line_end)?;
            }
            self.next_line += count(newline, &self.pending[..header]);
            self.pending.drain(..header);
            (length, self.awaits_header) = (length - header, false);
        }
        Ok((length, count(newline, &self.pending[..length])))
    }

    fn match_header(&self, line: &[u8], line_end: LineEnd) -> Result<()> {
        let mut block = Block::default();
        Tokenizer::new(&self.options, line_end, line, 1).read_row(&mut block)?;
        let (found, expected) = (block.fields.len(), self.columns.len());
        if found != expected {
            return Err(bad_format(format!(
                "wrong number of fields in header line: got {found}, expected {expected}"
            )));
        }
        for (number, (field, column)) in (1..).zip(block.fields.iter().zip(&self.columns)) {
            let name = block.bytes(*field, line).map(text::utf8).transpose()?;
            if name != Some(column) {
                let name = name.map_or("null value".to_owned(), |name| format!("\"{name}\""));
                let difference = format!("got {name}, expected \"{column}\"");
                return Err(bad_format(format!(
                    "column name mismatch in header line field {number}: {difference}"
                )));
            }
        }
        Ok(())
    }

    fn binary_rows(&mut self, is_last: bool) -> Result<(usize, u64)> {
        if self.awaits_header {
            let Some(header) = binary::header_length(&self.pending, is_last)? else { return Ok((0, 0)) };
            self.pending.drain(..header);
            self.awaits_header = false;
        }
        let (mut length, mut rows) = (0, 0);
        loop {
            match binary::row_length(&self.pending[length..], self.columns.len(), is_last, |_| ()) {
                Ok(Some(row)) => (length, rows) = (length + row, rows + 1),
                Ok(None) => break,
                Err(error) => {
                    self.next_line += rows;
                    return Err(error);
                }
            }
        }
        self.saw_end_marker = self.pending[length..] == binary::TRAILER;
        Ok((length, rows))
    }
}
