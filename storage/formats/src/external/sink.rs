//! Writes one segment's rows of a writable external table, as new files under its location.

use damson_types::copy::{CopyFormat, ExternalTable};
use damson_types::text::Context;
use damson_types::{Batch, Error, Result};

use super::Site;
use crate::Writer;
use crate::parquet::ParquetWriter;
use crate::store::Location;

/// A file is held in memory, and written whole when it has this many bytes.
const FILE_BYTES: usize = 32 << 20;

pub struct Sink {
    table: ExternalTable,
    context: Context,
    location: Location,
    /// Unique to this statement and this segment.
    stem: String,
    files_written: usize,
    draft: Option<Draft>,
}

enum Draft {
    Text(Box<Writer>, Vec<u8>),
    Parquet(Box<ParquetWriter<Vec<u8>>>),
}

impl Sink {
    pub fn open(table: ExternalTable, site: &Site, context: Context) -> Result<Sink> {
        let location = Location::parse(&table.locations[0])?;
        if site.segments_near(&location)?.len() < site.hosts.len() {
            return Err(Error::unsupported("writing to file:// from segments on several machines")
                .hint("Use s3://, or `damson export`."));
        }
        let stem = format!("{}-{}", uuid::Uuid::new_v4().simple(), site.segment);
        Ok(Sink { table, context, location, stem, files_written: 0, draft: None })
    }

    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        let draft = match self.draft.take() {
            Some(draft) => draft,
            None => self.new_draft()?,
        };
        let bytes = match self.draft.insert(draft) {
            Draft::Text(writer, bytes) => writer.rows(batch, bytes, &mut Vec::new()).map(|()| bytes.len())?,
            Draft::Parquet(writer) => writer.write(batch).map(|()| writer.bytes())?,
        };
        if bytes >= FILE_BYTES { self.flush() } else { Ok(()) }
    }

    /// Stores the rows that are still in memory.
    pub fn flush(&mut self) -> Result<()> {
        let (bytes, ending) =
            match (self.draft.take(), self.table.options.as_ref().map(|options| options.format)) {
                (None, _) => return Ok(()),
                (Some(Draft::Text(_, bytes)), Some(CopyFormat::Csv)) => (bytes, "csv"),
                (Some(Draft::Text(_, bytes)), _) => (bytes, "txt"),
                (Some(Draft::Parquet(writer)), _) => (writer.finish()?, "parquet"),
            };
        self.files_written += 1;
        self.location
            .store
            .put(&self.location.child(&format!("{}-{:05}.{ending}", self.stem, self.files_written)), &bytes)
    }

    fn new_draft(&self) -> Result<Draft> {
        let ExternalTable { column_names, types, options, .. } = &self.table;
        let Some(options) = options else {
            return Ok(Draft::Parquet(Box::new(ParquetWriter::new(Vec::new(), column_names, types)?)));
        };
        let (writer, mut bytes) = (Writer::new(options, types, &self.context)?, Vec::new());
        writer.header(column_names, &mut bytes)?;
        Ok(Draft::Text(Box::new(writer), bytes))
    }
}
