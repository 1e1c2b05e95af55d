//! Writes batches in the formats of `COPY TO`.

use damson_types::copy::{CopyFormat, CopyOptions, Header, LineEnd};
use damson_types::text::Context;
use damson_types::{Batch, ColumnFormatter, Result, Type};

use crate::binary;
use crate::encoding::Encoding;
use crate::tokenizer::LETTER_ESCAPES;

pub struct Writer {
    options: CopyOptions,
    types: Vec<Type>,
    context: Context,
    encoding: Encoding,
    /// The bytes that make a value need quotes or escapes.
    is_special: [bool; 256],
}

impl Writer {
    pub fn new(options: &CopyOptions, types: &[Type], context: &Context) -> Result<Writer> {
        let mut is_special = [false; 256];
        let special = match (options.format, options.escape) {
            (CopyFormat::Csv, _) => vec![options.delimiter, options.quote, b'\n', b'\r'],
            (_, Some(escape)) => {
                [options.delimiter, escape].into_iter().chain(LETTER_ESCAPES.map(|(_, byte)| byte)).collect()
            }
            (_, None) => Vec::new(),
        };
        special.into_iter().for_each(|byte| is_special[usize::from(byte)] = true);
        let encoding = Encoding::of(&options.encoding)?;
        Ok(Writer {
            options: options.clone(),
            types: types.to_vec(),
            context: context.clone(),
            encoding,
            is_special,
        })
    }

    /// Appends what comes before the rows, which may be nothing.
    pub fn header(&self, names: &[String], out: &mut Vec<u8>) -> Result<()> {
        if self.options.format == CopyFormat::Binary {
            out.extend_from_slice(binary::HEADER);
        } else if self.options.header != Header::Absent {
            let row_start = out.len();
            for (column, name) in names.iter().enumerate() {
                out.extend((column > 0).then_some(self.options.delimiter));
                out.extend_from_slice(name.as_bytes());
                self.protect(out.len() - name.len(), false, out);
            }
            self.end_line(row_start, out)?;
        }
        Ok(())
    }

    /// Appends the rows to `out`, and to `row_ends` the length of `out` after each.
    pub fn rows(&self, batch: &Batch, out: &mut Vec<u8>, row_ends: &mut Vec<usize>) -> Result<()> {
        let columns = batch.columns.iter().zip(&self.types);
        let columns: Vec<_> =
            columns.map(|(column, ty)| ColumnFormatter::new(column, ty, &self.context)).collect();
        for row in 0..batch.rows {
            match self.options.format {
                CopyFormat::Binary => binary_row(&columns, row, out),
                CopyFormat::Text | CopyFormat::Csv => self.delimited_row(&columns, row, out)?,
            }
            row_ends.push(out.len());
        }
        Ok(())
    }

    /// Appends what comes after the rows, which may be nothing.
    pub fn trailer(&self, out: &mut Vec<u8>) {
        if self.options.format == CopyFormat::Binary {
            out.extend_from_slice(&binary::TRAILER);
        }
    }

    fn delimited_row(&self, columns: &[ColumnFormatter], row: usize, out: &mut Vec<u8>) -> Result<()> {
        let row_start = out.len();
        for (position, column) in columns.iter().enumerate() {
            if position > 0 {
                out.push(self.options.delimiter);
            }
            if column.is_null(row) {
                out.extend_from_slice(self.options.null.as_bytes());
            } else {
                let start = out.len();
                column.write_text(row, out);
                self.protect(start, self.options.force_quote.contains(&(position as u16)), out);
            }
        }
        self.end_line(row_start, out)
    }

    fn end_line(&self, row_start: usize, out: &mut Vec<u8>) -> Result<()> {
        match self.options.line_end {
            None | Some(LineEnd::Lf) => out.push(b'\n'),
            Some(LineEnd::CrLf) => out.extend_from_slice(b"\r\n"),
            Some(LineEnd::Cr) => out.push(b'\r'),
        }
        self.encoding.encode_from(row_start, out)
    }

    /// Quotes or escapes the value at `out[start..]`, if it would not read back as it is.
    #[inline]
    fn protect(&self, start: usize, force_quote: bool, out: &mut Vec<u8>) {
        let value = &out[start..];
        let has_special = value.iter().fold(false, |found, byte| found | self.is_special[usize::from(*byte)]);
        if self.options.format == CopyFormat::Csv {
            let is_end_marker = self.types.len() == 1 && value == b"\\.";
            if force_quote || has_special || is_end_marker || value == self.options.null.as_bytes() {
                let (quote, value) = (self.options.quote, out.split_off(start));
                push_quoted(&value, quote, self.options.escape.unwrap_or(quote), out);
            }
        } else if has_special {
            self.escape(start, out);
        }
    }

    fn escape(&self, start: usize, out: &mut Vec<u8>) {
        for byte in out.split_off(start) {
            if self.is_special[usize::from(byte)] {
                out.extend(self.options.escape);
                out.push(
                    LETTER_ESCAPES
                        .iter()
                        .find(|(_, control)| *control == byte)
                        .map_or(byte, |(letter, _)| *letter),
                );
            } else {
                out.push(byte);
            }
        }
    }
}

pub fn push_quoted(value: &[u8], quote: u8, escape: u8, out: &mut Vec<u8>) {
    out.push(quote);
    for byte in value {
        if *byte == quote || *byte == escape {
            out.push(escape);
        }
        out.push(*byte);
    }
    out.push(quote);
}

fn binary_row(columns: &[ColumnFormatter], row: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
    for column in columns {
        out.extend_from_slice(&(-1i32).to_be_bytes());
        if !column.is_null(row) {
            let start = out.len();
            column.write_binary(row, out);
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
}
