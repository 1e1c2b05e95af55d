//! Sends a statement's rows to the client, no faster than it reads them.

use bytes::BufMut;
use damson_types::{Batch, ColumnFormatter, Result, Type};

use super::Session;
use crate::query::{Completion, Rows};
use crate::system;
use crate::wire::backend;
use crate::wire::frontend::{Format, Formats};

impl Session {
    /// Sends up to `limit` rows, and returns how many. If they are fewer, the statement has ended.
    pub(super) async fn send_rows(&self, rows: &mut Rows, formats: &Formats, limit: usize) -> Result<u64> {
        let mut sent = 0;
        while sent < limit
            && let Some(mut batch) = rows.next(limit - sent).await?
        {
            let mut types = rows.types();
            self.name_objects(&mut batch, &mut types, formats)?;
            let context = self.text_context();
            let column =
                |(place, ty)| (ColumnFormatter::new(&batch.columns[place], ty, &context), formats.get(place));
            let columns: Vec<_> = types.iter().enumerate().map(column).collect();
            let mut row = 0;
            while row < batch.rows {
                row = write_rows(&mut self.client.output(), &columns, row..batch.rows);
                self.client.flush_if_full().await?;
                damson_reactor::yield_if_needed().await;
            }
            sent += batch.rows;
        }
        Ok(sent as u64)
    }

    /// Turns the `regclass` columns and their kin that go out as text into names.
    pub(super) fn name_objects(
        &self,
        batch: &mut Batch,
        types: &mut [Type],
        formats: &Formats,
    ) -> Result<()> {
        for (place, (column, ty)) in batch.columns.iter_mut().zip(types).enumerate() {
            if formats.get(place) == Format::Text && matches!(ty.element().unwrap_or(ty), Type::Reg(_)) {
                (*column, *ty) = system::name_objects(self, column, ty)?;
            }
        }
        Ok(())
    }

    pub(super) fn complete(&self, completion: Completion, returned: u64) {
        self.transaction.borrow_mut().has_completed = true;
        match completion.rows(returned) {
            Some(count) => {
                backend::command_complete(&mut self.client.output(), &format!("{} {count}", completion.tag))
            }
            None => backend::command_complete(&mut self.client.output(), completion.tag),
        }
    }
}

/// Writes rows until there is enough to send, and returns the first that is left.
fn write_rows(
    out: &mut Vec<u8>,
    columns: &[(ColumnFormatter, Format)],
    rows: std::ops::Range<usize>,
) -> usize {
    for row in rows.clone() {
        backend::message(out, b'D', |out| {
            out.put_u16(columns.len() as u16);
            columns.iter().for_each(|(column, format)| write_value(out, column, *format, row));
        });
        if out.len() >= crate::wire::CHUNK_BYTES {
            return row + 1;
        }
    }
    rows.end
}

#[inline]
fn write_value(out: &mut Vec<u8>, column: &ColumnFormatter, format: Format, row: usize) {
    out.extend_from_slice(&(-1i32).to_be_bytes());
    if !column.is_null(row) {
        let start = out.len();
        match format {
            Format::Text => column.write_text(row, out),
            Format::Binary => column.write_binary(row, out),
        }
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
}
