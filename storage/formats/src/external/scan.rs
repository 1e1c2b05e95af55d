//! Reads one segment's share of an external table.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;

use damson_types::copy::{CopyOptions, ExternalScan, RejectedRow};
use damson_types::text::{self, Context};
use damson_types::{ArrayRef, Batch, ColumnBuilder, ColumnFormatter, Error, Result, SqlState, Type};

use super::Site;
use crate::compression::{Stream, decompressed};
use crate::parquet::ParquetReader;
use crate::store::{Entry, Location, Store, failed, public_url};
use crate::{Parser, Splitter};

const READ_BYTES: u64 = 512 << 10;

/// Text can only be read from its start, so each segment that shares a file reads all of it, and parses its
/// turns. That pays for a large file, and for a few segments.
const SHARED_FILE_BYTES: u64 = 8 << 20;
const MOST_LOCAL_READERS: usize = 8;
const MOST_REMOTE_READERS: usize = 2;

type Batches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

pub struct Scan {
    spec: ExternalScan,
    context: Context,
    /// Until the first step lists the files.
    unlisted: Option<Site>,
    files: VecDeque<Share>,
    reading: Option<Reading>,
    /// For text and CSV. One for all files, since the reject limit is the segment's.
    parser: Option<Parser>,
    rejected: (u64, Vec<RejectedRow>),
}

/// Of a file's chunks or row groups, this segment takes number `turn` and every `readers`th after it.
struct Share {
    store: Arc<dyn Store>,
    file: Entry,
    turn: usize,
    readers: usize,
}

enum Reading {
    Text { share: Share, stream: Stream, splitter: Box<Splitter>, chunks: usize, is_at_start: bool },
    Parquet { name: String, batches: Batches },
}

impl Scan {
    /// Does not block.
    pub fn new(spec: ExternalScan, site: Site, context: Context) -> Scan {
        let table = &spec.table;
        let parser = |options: &CopyOptions| {
            Parser::new(options, &table.name, &table.column_names, &table.types, &context)
        };
        let parser = table.options.as_ref().map(parser);
        Scan {
            spec,
            context,
            unlisted: Some(site),
            files: VecDeque::new(),
            reading: None,
            parser,
            rejected: (0, Vec::new()),
        }
    }

    fn list(&self, site: &Site) -> Result<VecDeque<Share>> {
        let table = &self.spec.table;
        let mut files = VecDeque::new();
        for text in &table.locations {
            let location = Location::parse(text)?;
            let near = site.segments_near(&location)?;
            let Some(place) = near.iter().position(|segment| *segment == site.segment) else { continue };
            let entries = location.store.list(&location.path)?;
            if entries.is_empty()
                && !(location.machine.is_some() && std::path::Path::new(&location.path).is_dir())
            {
                return Err(Error::new(
                    SqlState::UNDEFINED_FILE,
                    format!("no file matches {}", public_url(text)),
                ));
            }
            for file in entries {
                let is_compressed = file.path.ends_with(".gz") || file.path.ends_with(".zst");
                let most = match (&table.options, &location.machine) {
                    (None, _) => near.len(),
                    _ if is_compressed || file.bytes.is_none_or(|bytes| bytes < SHARED_FILE_BYTES) => 1,
                    (_, Some(_)) => MOST_LOCAL_READERS,
                    (_, None) => MOST_REMOTE_READERS,
                };
                let (turn, readers) = (
                    (place + crc32fast::hash(file.path.as_bytes()) as usize) % near.len(),
                    most.min(near.len()),
                );
                files.extend((turn < readers).then(|| Share {
                    store: location.store.clone(),
                    file,
                    turn,
                    readers,
                }));
            }
        }
        Ok(files)
    }

    /// Does a little more work, which may give no rows. `None` at the end.
    pub fn step(&mut self) -> Result<Option<Vec<Batch>>> {
        if let Some(site) = self.unlisted.take() {
            self.files = self.list(&site)?;
        }
        match &mut self.reading {
            Some(Reading::Text { .. }) => self.read_text().map(Some),
            Some(Reading::Parquet { name, batches }) => {
                let batch = batches.next().transpose().map_err(|error| error.context(name.clone()))?;
                self.reading.take_if(|_| batch.is_none());
                Ok(Some(batch.into_iter().collect()))
            }
            None => {
                let Some(share) = self.files.pop_front() else { return Ok(None) };
                self.reading = Some(self.start(share)?);
                Ok(Some(Vec::new()))
            }
        }
    }

    /// How many rows were rejected since the last call, and with `LOG ERRORS` those rows.
    pub fn take_rejected(&mut self) -> (u64, Vec<RejectedRow>) {
        std::mem::take(&mut self.rejected)
    }

    fn start(&mut self, share: Share) -> Result<Reading> {
        let table = &self.spec.table;
        let name = format!("{} from {}", table.name, public_url(&share.file.path));
        let (Some(options), Some(parser)) = (&table.options, &mut self.parser) else {
            let batches = self.parquet_batches(&share).map_err(|error| error.context(name.clone()))?;
            return Ok(Reading::Parquet { name, batches });
        };
        let stream =
            decompressed(share.store.open(&share.file.path, None)?).map_err(|error| failed(&name, error))?;
        let splitter = Box::new(Splitter::new(options, &name, &table.column_names)?);
        parser.rename(name);
        Ok(Reading::Text { share, stream, splitter, chunks: 0, is_at_start: true })
    }

    fn read_text(&mut self) -> Result<Vec<Batch>> {
        let (Some(Reading::Text { share, stream, splitter, chunks, is_at_start }), Some(parser)) =
            (&mut self.reading, &mut self.parser)
        else {
            unreachable!("text is being read")
        };
        // Reads of one size make every reader cut the same chunks.
        let (mut bytes, name) = (Vec::with_capacity(READ_BYTES as usize), public_url(&share.file.path));
        stream.take(READ_BYTES).read_to_end(&mut bytes).map_err(|error| failed(&name, error))?;
        let has_mark = std::mem::take(is_at_start) && bytes.starts_with("\u{feff}".as_bytes());
        let chunk = if bytes.is_empty() {
            splitter.finish()?
        } else {
            splitter.push(&bytes[if has_mark { 3 } else { 0 }..])?
        };
        let is_ours = *chunks % share.readers == share.turn;
        *chunks += usize::from(chunk.is_some());
        let batches = chunk.filter(|_| is_ours).map_or(Ok(Vec::new()), |chunk| parser.parse(&chunk))?;
        let (count, rows) = parser.take_rejected();
        self.rejected.0 += count;
        self.rejected.1.extend(
            rows.into_iter()
                .map(|row| RejectedRow { source: Some((self.spec.table.oid, name.clone())), ..row }),
        );
        self.reading.take_if(|_| bytes.is_empty());
        let project = |batch: Batch| {
            Batch::new(
                self.spec.positions.iter().map(|at| batch.columns[*at as usize].clone()).collect(),
                batch.rows,
            )
        };
        Ok(batches.into_iter().map(project).collect())
    }

    /// Columns are found by name.
    fn parquet_batches(&self, share: &Share) -> Result<Batches> {
        let (table, mut reader) = (&self.spec.table, ParquetReader::open(share.store.clone(), &share.file)?);
        let names = reader.names();
        let column_of = |position: u32| {
            let name = &table.column_names[position as usize];
            let found = names
                .iter()
                .position(|known| known == name)
                .or_else(|| names.iter().position(|known| known.eq_ignore_ascii_case(name)));
            found.ok_or_else(|| {
                Error::new(SqlState::UNDEFINED_COLUMN, format!("the file has no column \"{name}\""))
                    .detail(format!("It has {}.", names.join(", ")))
            })
        };
        let columns =
            self.spec.positions.iter().map(|position| column_of(*position)).collect::<Result<Vec<_>>>()?;
        for (column, at) in columns.iter().zip(&self.spec.positions) {
            reader.aim(*column, &table.types[*at as usize]);
        }
        let stored_types = reader.types();
        let mut groups: Vec<usize> = (share.turn..reader.row_groups()).step_by(share.readers).collect();
        for range in &self.spec.ranges {
            let (column, ty) = (column_of(range.position)?, &table.types[range.position as usize]);
            // A conversion could move a value into the range.
            if stored_types[column] == *ty || (stored_types[column].is_integer() && ty.is_integer()) {
                let possible = reader.groups_within(column, range)?;
                groups.retain(|group| possible[*group]);
            }
        }
        let types = columns
            .iter()
            .zip(&self.spec.positions)
            .map(|(column, at)| (stored_types[*column].clone(), table.types[*at as usize].clone()));
        let (types, context): (Vec<(Type, Type)>, _) = (types.collect(), self.context.clone());
        Ok(Box::new(reader.batches(groups, columns).map(move |batch| {
            let batch = batch?;
            let columns = batch
                .columns
                .iter()
                .zip(&types)
                .map(|(column, (from, to))| convert(column, from, to, &context));
            Ok(Batch::new(columns.collect::<Result<_>>()?, batch.rows))
        })))
    }
}

/// As `COPY` would read the values' text.
fn convert(column: &ArrayRef, from: &Type, to: &Type, context: &Context) -> Result<ArrayRef> {
    if from == to {
        return Ok(column.clone());
    }
    if (*from == Type::Bytea) != (*to == Type::Bytea) {
        return Err(Error::new(
            SqlState::DATATYPE_MISMATCH,
            format!("a column is {from} in the file, and {to} in the table"),
        ));
    }
    let formatter = ColumnFormatter::new(column, from, &Context::default());
    let (mut builder, mut value) = (ColumnBuilder::new(to, context, column.len()), Vec::new());
    for row in 0..column.len() {
        if formatter.is_null(row) {
            builder.push_null();
        } else {
            value.clear();
            formatter.write_text(row, &mut value);
            builder.push_text(text::utf8(&value)?)?;
        }
    }
    Ok(builder.finish())
}
